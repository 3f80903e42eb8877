//! Compiles CUDA C++ with NVRTC where that serves, because it is far quicker, and with nvcc where it does not.
//!
//! NVRTC has neither host code nor the host's headers. If it refuses a file, `blame` decides whether nvcc could do
//! better. If nvcc refuses it too, `remedies` looks for flags that are missing. `memory` keeps what both found, so that
//! the next save goes straight to the compile that works.

mod blame;
pub mod compile_commands;
mod header_search;
mod includers;
mod makefile;
mod memory;
mod nvcc;
mod nvcc_process;
mod older_cuda;
mod project;
mod remedies;
mod switches;
mod symbol_search;

use std::path::Path;
use std::sync::atomic::AtomicBool;

pub use includers::includers;
use memory::{Memory, Obstacle};
pub use nvcc::NVCC_WHEELS;
use nvcc::Nvcc;
use remedies::Additions;

use super::attempt::Attempt;
use super::compile::Compiler;
use super::headers::KnownHeaders;
use super::instances::Instance;
use super::request::Request;
use super::{CudaCompiler, Provenance, compiler_log, cpp, flags, source_log};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::toolkit::{self, Wheel};

/// A file may need this many include folders and options that its workspace does not give.
const MAX_REMEDIES: usize = 16;

/// One compile of a CUDA C++ file.
pub struct CudaBuild<'a> {
    /// This asks for the plain expression of each of `instances`.
    pub request: &'a Request,
    pub instances: &'a [Instance],
    /// The workspace's folder.
    pub folder: &'a Path,
    pub headers: &'a KnownHeaders,
    /// This runs NVRTC.
    pub compiler: &'a mut dyn Compiler,
    pub cancel: &'a AtomicBool,
}

impl CudaBuild<'_> {
    /// Compiles with the compiler that is wanted, or else chooses one.
    pub fn run(&mut self, wanted: Option<CudaCompiler>) -> Result<Attempt, Failure> {
        self.compiler.check_allowed(&self.request.source.name)?;
        match wanted {
            Some(CudaCompiler::Nvrtc) => {
                let mut attempt = self.with_nvrtc()?;
                advise(&mut attempt, "nvcc may compile this: remove `compiler: nvrtc`");
                Ok(attempt)
            }
            Some(CudaCompiler::Nvcc) => self.with_nvcc(&self.nvcc(), Memory::recall(self.request), None),
            None if self.request.options.iter().any(|option| needs_linking(option))
                && let nvcc = self.nvcc()
                && nvcc.is_installed() =>
            {
                self.with_nvcc(&nvcc, Memory::recall(self.request), None)
            }
            None => self.choose(),
        }
    }

    fn choose(&mut self) -> Result<Attempt, Failure> {
        let memory = Memory::recall(self.request);
        if let Some(obstacle) = memory.obstacle.clone()
            && let nvcc = self.nvcc()
            && nvcc.is_installed()
        {
            return self.with_nvcc(&nvcc, memory, Some(obstacle));
        }
        let mut first = self.with_nvrtc();
        let error = match &first {
            Ok(attempt) => attempt.doubtful_error(),
            // A lost connection or a cancelled run is no reason to try another compiler.
            Err(failure) if failure.status == Status::Unavailable => failure
                .diagnostics
                .first()
                .filter(|error| matches!(error.code, Code::MissingTool | Code::ToolFailed)),
            Err(_) => None,
        };
        let Some(error) = error else { return first };
        let nvcc = self.nvcc();
        let advice = if nvcc.is_installed() {
            match self.with_nvcc(&nvcc, memory, Some(Obstacle::of(error, self.request))) {
                Err(failure) if failure.status == Status::Unavailable && first.is_ok() => {
                    format!("nvcc may compile this with a g++ that it supports, but {failure}")
                }
                result => return result,
            }
        } else {
            format!(
                "host code and the host's headers need nvcc, on this machine even under `--via`: {}",
                nvcc::how_to_install(&self.request.arch)
            )
        };
        match &mut first {
            Ok(attempt) => advise(attempt, &advice),
            Err(failure) => advise_both_compilers(failure, self.request),
        }
        first
    }

    fn nvcc(&self) -> Nvcc<'_> {
        Nvcc::find(&self.request.arch, self.folder, self.cancel)
    }

    fn with_nvrtc(&mut self) -> Result<Attempt, Failure> {
        let attempt = instantiate(self.request, self.instances, |request| {
            let agreed = self.headers.compile(request.clone(), self.folder, self.compiler)?;
            Ok(Attempt::read(request, self.instances, agreed))
        })?;
        Ok(attempt.made_by(Provenance::new(CudaCompiler::Nvrtc)))
    }

    /// `obstacle` is why NVRTC does not serve, unless the workspace asks for nvcc.
    fn with_nvcc(&self, nvcc: &Nvcc, known: Memory, obstacle: Option<Obstacle>) -> Result<Attempt, Failure> {
        let mut additions = known.additions.clone();
        let mut attempt = self.nvcc_attempt(nvcc, &additions)?;
        for _ in 0..MAX_REMEDIES {
            let Attempt { result: Err(failure), sources, .. } = &mut attempt else { break };
            let Some(error) = failure.diagnostics.first_mut() else { break };
            if source_log::is_about_entry(error) || !additions.remedy(error, self.request, sources) {
                break;
            }
            attempt = self.nvcc_attempt(nvcc, &additions)?;
        }
        attempt.dependencies.list.extend(additions.dependencies(self.request, self.folder));
        let reason = obstacle.as_ref().map(|obstacle| obstacle.reason.clone());
        let mut learned = Memory { additions, ..known.clone() };
        if attempt.result.is_ok() {
            learned.obstacle = obstacle.or(learned.obstacle);
        } else {
            // If both compilers refuse a file, the mistake may be the only thing that kept NVRTC from it.
            learned.additions.keep_options_of(&known.additions);
        }
        if learned != known {
            learned.store(self.request);
        }
        let added_flags = learned.additions.describe();
        Ok(attempt.made_by(Provenance { reason, added_flags, ..Provenance::new(CudaCompiler::Nvcc) }))
    }

    fn nvcc_attempt(&self, nvcc: &Nvcc, additions: &Additions) -> Result<Attempt, Failure> {
        // The file's host code may have made the instances in a compile that asked for none, as `klab new` does.
        let whole_file = Request { instances: Vec::new(), ..self.request.clone() };
        if !self.instances.is_empty()
            && let Some(agreed) = nvcc.cached(&whole_file, additions)
            && let attempt = Attempt::read(&whole_file, &[], agreed)
            && attempt.has(self.instances)
        {
            return Ok(attempt);
        }
        instantiate(self.request, self.instances, |request| {
            Ok(Attempt::read(request, self.instances, nvcc.compile(request, additions)?))
        })
    }
}

fn needs_linking(option: &str) -> bool {
    flags::is_linked_source(option) || flags::is_relocatable(option)
}

/// Compiles a request. If the compiler cannot make sense of an instance's name, it is asked again with the parameters,
/// and then for no instance, because the file itself may make the one that the name means.
fn instantiate(
    request: &Request,
    instances: &[Instance],
    mut compile: impl FnMut(&Request) -> Result<Attempt, Failure>,
) -> Result<Attempt, Failure> {
    let first = compile(request)?;
    if !first.result.as_ref().is_err_and(|failure| failure.diagnostics.iter().all(source_log::is_about_entry))
    {
        return Ok(first);
    }
    for expressions in [instances.iter().map(Instance::with_cast).collect(), Vec::new()] {
        if expressions != request.instances {
            let attempt = compile(&Request { instances: expressions, ..request.clone() })?;
            if attempt.has(instances) {
                return Ok(attempt);
            }
        }
    }
    Ok(first)
}

/// Adds advice to NVRTC's first error, unless nvcc would report that too.
fn advise(attempt: &mut Attempt, advice: &str) {
    if attempt.doubtful_error().is_some()
        && let Err(failure) = &mut attempt.result
        && let Some(error) = failure.diagnostics.first_mut()
    {
        error.help = Some(match &error.help {
            Some(help)
                if error.code == Code::WrongArchitecture || compiler_log::missing_header(error).is_some() =>
            {
                format!("{help}. Otherwise, {advice}")
            }
            _ => advice.into(),
        });
    }
}

/// Where there is no compiler at all, names all that a file with host code needs, so that one installation is enough.
fn advise_both_compilers(failure: &mut Failure, request: &Request) {
    let text = request.source.text();
    let has_host_code = text.contains("<<<") || cpp::tokens(&text).iter().any(|token| token.text == "main");
    if let Some(error) = failure.diagnostics.first_mut()
        && error.code == Code::MissingTool
        && has_host_code
    {
        let wheels = [&NVCC_WHEELS[..], &[Wheel::Nvrtc]].concat();
        error.message =
            format!("{} has host code, so it needs nvcc, which was not found", request.source.name);
        error.help = Some(toolkit::cuda::how_to_install(&wheels, Some(&request.arch)));
    }
}

impl Attempt {
    /// Returns NVRTC's first error, if nvcc may not have it.
    fn doubtful_error(&self) -> Option<&Diagnostic> {
        let error = self.result.as_ref().err()?.diagnostics.first()?;
        (!blame::is_plain(error, &self.sources)).then_some(error)
    }
}
