//! Compiles a request with nvcc, and caches the result for as long as every file that nvcc used is unchanged.
//!
//! Unlike NVRTC, nvcc runs on this machine under `--via` too, because it needs the project's files and a host compiler.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::nvcc_process::{Job, Output, PTX_FILE, Target};
use super::remedies::Additions;
use crate::blob::Blob;
use crate::cache::Entry;
use crate::dependencies::{Project, Role, content_id};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Arch;
use crate::kernel::headers::Agreed;
use crate::kernel::paths::{normalized, shortest_spelling};
use crate::kernel::request::{Compiled, Request, ptx_label};
use crate::kernel::source::read_file;
use crate::kernel::tool::try_each_install;
use crate::kernel::{flags, line_info, source_log};
use crate::log::LogFailure;
use crate::toolkit::{self, Wheel};
use crate::{shell, text};

/// The packages that nvcc needs to compile a file.
pub const NVCC_WHEELS: [Wheel; 5] = [Wheel::Nvcc, Wheel::Nvvm, Wheel::Runtime, Wheel::Crt, Wheel::Cccl];
/// The starts of the names of the environment variables that nvcc gets. The rest would only spoil the cache.
const VARIABLES: [&str; 13] = [
    "PATH",
    "HOME",
    "LD_",
    "CPATH",
    "CPLUS_",
    "NVCC_",
    "CUDA",
    "GCC_",
    "COMPILER_PATH",
    "CONDA_",
    "NIX_",
    "CCACHE_",
    "SCCACHE_",
];
/// NVRTC's options that nvcc refuses, and has no need of.
const NVRTC_OPTIONS: [&str; 5] =
    ["-default-device", "--device-as-default-execution-space", "--device-int128", "-minimal", "--minimal"];
/// Words in the log which mean that this copy of nvcc cannot work here, and the source is not to blame.
const UNFIT_MARKERS: [&str; 4] = [
    "Unsupported gpu architecture",
    "host compiler properties",
    "unsupported GNU version",
    "unsupported clang version",
];

/// The copies of nvcc on this machine, for one workspace.
pub struct Nvcc<'a> {
    installs: Vec<PathBuf>,
    /// The workspace's folder.
    folder: &'a Path,
    cancel: &'a AtomicBool,
}

pub fn how_to_install(arch: &Arch) -> String {
    toolkit::cuda::how_to_install(&NVCC_WHEELS, Some(arch))
}

impl<'a> Nvcc<'a> {
    pub fn find(arch: &Arch, folder: &'a Path, cancel: &'a AtomicBool) -> Self {
        Self { installs: toolkit::cuda::programs("nvcc", Some(arch)), folder, cancel }
    }

    pub fn is_installed(&self) -> bool {
        !self.installs.is_empty()
    }

    /// Returns the result of an earlier compile of this request, if it is still right.
    pub fn cached(&self, request: &Request, additions: &Additions) -> Option<Agreed> {
        let job = job(request, additions);
        self.installs.iter().find_map(|nvcc| {
            let output: Output = cache_entry(nvcc, &job).load(request.cache_use)?;
            let is_current = output.image.as_ref()?.is_intact() && output.dependencies.allow_reuse();
            is_current.then(|| Agreed { is_from_cache: true, ..self.explain(request, output) })
        })
    }

    pub fn compile(&self, request: &Request, additions: &Additions) -> Result<Agreed, Failure> {
        if let Some(agreed) = self.cached(request, additions) {
            return Ok(agreed);
        }
        let job = job(request, additions);
        let remedy =
            format!("nvcc needs a g++ that it supports. For nvcc itself, {}", how_to_install(&request.arch));
        try_each_install("nvcc", self.installs.iter().cloned(), &remedy, |nvcc| {
            let mut output = job.run(nvcc, self.folder, self.cancel)?;
            if let Target::Specific(capability) = job.target
                && output.log.contains(UNFIT_MARKERS[0])
            {
                // CUDA 11.8 has sm_90, but no sm_90a.
                let general =
                    Job { target: Target::Exactly(capability.to_string()), ..self::job(request, additions) };
                output = general.run(nvcc, self.folder, self.cancel)?;
            }
            if output.image.is_none() && UNFIT_MARKERS.iter().any(|marker| output.log.contains(marker)) {
                let message = format!(
                    "{} cannot compile for {}:{}",
                    nvcc.display(),
                    request.arch,
                    shell::tail(&output.log)
                );
                return Err(Failure::unavailable(Diagnostic::error(Code::ToolFailed, message)));
            }
            if output.image.is_some() && output.dependencies.incomplete.is_none() {
                cache_entry(nvcc, &job).store(&output);
            }
            Ok(self.explain(request, output))
        })
    }

    /// Spells the paths in nvcc's output as the user would, and reads its messages.
    fn explain(&self, request: &Request, output: Output) -> Agreed {
        let Output { log, ptx, image, symbols, included, mut dependencies } = output;
        let source = normalized(request.source.name.as_ref());
        let project = Project::around(self.folder);
        // From outside, a repository that has `bin` and `lib` looks like an installation.
        let sources_project = Project::around(&source.with_file_name(""));
        let role = |path: &Path| match project.role(path) {
            Role::Installed if sources_project.role(path) == Role::Project => Role::Private,
            role => role,
        };
        // The result may have been cached for a workspace in another folder.
        for dependency in &mut dependencies.list {
            dependency.role = role(&dependency.path);
        }
        let is_installed = |path: &Path| path.is_absolute() && role(path) == Role::Installed;
        let respell = |name: &str| match Path::new(name) {
            path if path == source => request.source.name.clone(),
            path if path.is_relative() => name.into(),
            path if is_installed(path) || Path::new(&request.source.name).is_absolute() => {
                normalized(path).display().to_string()
            }
            path => shortest_spelling(path).display().to_string(),
        };
        let own = included.iter().filter(|path| **path != source && !is_installed(path));
        let mut names: Vec<_> = own.map(|path| respell(&path.to_string_lossy())).collect();
        names.sort();
        names.dedup();
        let headers =
            names.iter().filter_map(|name| read_file(name.as_ref()).or_log("read a header")).collect();

        let log =
            log.replace(&format!("ptxas {PTX_FILE}"), &format!("ptxas {}", ptx_label(&request.source.name)));
        let is_ptx_only = image.as_ref().is_some_and(|image| image.bytes() == ptx.as_bytes());
        let ptx = line_info::rename_files(&ptx, respell);
        let mut diagnostics = source_log::diagnostics(request, &log, &ptx);
        diagnostics.retain(|found| {
            found.is_error()
                || !found
                    .place
                    .as_ref()
                    .is_some_and(|at| is_installed(at.file.as_ref()) && Path::new(&at.file) != source)
        });
        for diagnostic in &mut diagnostics {
            for place in
                diagnostic.place.iter_mut().chain(diagnostic.related.iter_mut().map(|(_, place)| place))
            {
                place.file = respell(&place.file);
            }
        }
        let ptx = Blob::new(ptx);
        let output = match image {
            Some(image) => {
                let image = if is_ptx_only { ptx.clone() } else { image };
                Ok(Compiled { image, ptx: Some(ptx), symbols, log, warnings: diagnostics })
            }
            None => Err(failure(request, diagnostics, &log)),
        };
        Agreed { output, is_from_cache: false, dependencies, headers }
    }
}

fn cache_entry(nvcc: &Path, job: &Job) -> Entry {
    Entry::new("nvcc", &(nvcc.as_os_str(), job))
}

/// Explains a failed compile with its errors, or else with the end of its log.
fn failure(request: &Request, mut diagnostics: Vec<Diagnostic>, log: &str) -> Failure {
    diagnostics.retain(Diagnostic::is_error);
    if diagnostics.is_empty() {
        let tail = shell::tail(&text::abbreviate_templates(log));
        diagnostics.push(Diagnostic::error(
            Code::Compiler,
            format!("nvcc failed on {}:{tail}", request.source.name),
        ));
    }
    diagnostics.into()
}

fn job(request: &Request, additions: &Additions) -> Job {
    // The user's own macros come last, so they win.
    let all = Vec::from_iter(additions.options().chain(request.options.clone()));
    let (macros, given) = flags::split_macros(&all);
    let mut options: Vec<String> =
        ["--expt-relaxed-constexpr", "--extended-lambda", "-Wno-deprecated-gpu-targets"]
            .map(String::from)
            .into();
    if !given.iter().any(|option| flags::is_dialect(option)) {
        options.push("-std=c++17".into());
    }
    if !given.iter().any(|option| option == "-G" || option == "--device-debug") {
        options.push("-lineinfo".into());
    }
    let mut preprocessor = Vec::new();
    let mut target = match request.arch {
        Arch::Nvidia(capability @ 90..) => Target::Specific(capability),
        _ => Target::Exactly(request.arch.to_string().replace("sm_", "")),
    };
    let mut linked = Vec::new();
    let mut is_relocatable = false;
    let mut given = given.into_iter();
    while let Some(option) = given.next() {
        let (name, value) = option
            .split_once('=')
            .map_or((option.as_str(), None), |(name, value)| (name, Some(value.to_owned())));
        if let Some(folder) = option.strip_prefix("-I") {
            preprocessor.extend(["-I".into(), path_text(folder.as_ref())]);
        } else if option.starts_with("-D") || option.starts_with("-U") {
            preprocessor.push(option);
        } else if ["-arch", "--gpu-architecture", "-gencode", "--generate-code"].contains(&name) {
            // A list of targets is for a fatbin. klab compiles for the one GPU in use.
            let value = value.or_else(|| given.next()).unwrap_or_default();
            if let Some(arch) = value.strip_prefix("sm_") {
                target = Target::Exactly(arch.into());
            } else if let Some(arch) = value.strip_prefix("compute_") {
                target = Target::Virtual(arch.into());
            }
        } else if flags::is_linked_source(&option) {
            linked.push(format!("{macros}#include \"{}\"", path_text(option.as_ref())));
        } else if flags::is_relocatable(&option) {
            is_relocatable = true;
        } else if !NVRTC_OPTIONS.contains(&name) {
            options.push(option);
        }
    }
    for (option, folder) in additions.folders() {
        preprocessor.extend([option.into(), path_text(folder)]);
    }
    let text = format!("{macros}{}", source_text(request, &mut preprocessor));
    Job {
        text,
        is_relocatable: is_relocatable || !linked.is_empty(),
        linked,
        instances: request.instances.clone(),
        preprocessor,
        options,
        target,
        environment: environment(),
    }
}

/// Returns the lines that bring the source into the unit. A file is included where it lies, if it is just as on disk.
fn source_text(request: &Request, preprocessor: &mut Vec<String>) -> String {
    let source = &request.source;
    let path = normalized(source.name.as_ref());
    let name = path.display().to_string();
    if content_id(&path) == Some(source.text.id()) && !name.contains(['"', '\n']) {
        return format!("// {}\n#include \"{name}\"", source.text.id());
    }
    preprocessor.extend(["-iquote".into(), path_text(&path.with_file_name(""))]);
    format!("#line 1 {}\n{}", serde_json::Value::from(name), source.text())
}

fn path_text(path: &Path) -> String {
    normalized(path).display().to_string()
}

fn environment() -> BTreeMap<String, String> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let is_passed =
        |name: &str| VARIABLES.iter().any(|start| name.starts_with(start)) && name != "CUDA_VISIBLE_DEVICES";
    variables.filter(|(name, _)| is_passed(name)).collect()
}
