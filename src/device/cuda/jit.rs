//! Compiles PTX to a cubin with the driver's linker. The driver's loader can compile too, but does not return the
//! machine code.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option as Jit, CUresult};
use rayon::prelude::*;

use super::Mode;
use super::driver::Driver;
use super::errors::{self, call, succeeded};
use super::handles::Module;
use crate::blob::Blob;
use crate::cache::CacheUse;
use crate::diagnostic::{Code, Diagnostic, Failure, Place};
use crate::gpu::Arch;
use crate::kernel::compile::Compiled;
use crate::kernel::ptx::{self, Function, Linkage, Space};
use crate::kernel::ptx_version::{self, Lowered};
use crate::kernel::{cached_compile, compiler_log};
use crate::log::LogFailure;
use crate::toolkit::Release;

const LOG_BYTES: usize = 1 << 16;

/// The driver's JIT compiler, set up for one GPU.
pub struct Assembler {
    /// The path of libcuda, which identifies the compiler in cache keys.
    library: PathBuf,
    pub arch: Arch,
    pub release: Release,
    line_info: bool,
}

/// The logs of one compile, which the driver writes as C strings.
struct Logs {
    info: Vec<u8>,
    errors: Vec<u8>,
}

/// The driver's options for one compile. The values point into `Logs`.
struct Options<'a> {
    names: Vec<Jit>,
    values: Vec<*mut c_void>,
    _logs: &'a mut Logs,
}

/// Returns whether the linker would make other code than the loader, which programs use. It ignores `setmaxnreg`, and
/// the alignment of dynamic shared memory.
pub fn needs_whole_program(ptx: &Blob) -> bool {
    let text = ptx::clean(ptx.bytes());
    text.contains("setmaxnreg.")
        || (text.contains(".extern") && ptx::parse("", &text).is_ok_and(|module| pads_shared_memory(&module)))
}

/// Returns whether dynamic shared memory follows some variable, and asks for more alignment than it gets anyway.
fn pads_shared_memory(module: &ptx::Module) -> bool {
    const LINKERS_ALIGNMENT: u64 = 16;
    let locals = module.functions.iter().flat_map(Function::variables);
    let shared = module.variables.iter().chain(locals).filter(|variable| variable.space == Space::Shared);
    let (dynamic, fixed): (Vec<_>, Vec<_>) = shared.partition(|variable| variable.linkage == Linkage::Extern);
    !fixed.is_empty() && dynamic.iter().any(|variable| variable.alignment() > LINKERS_ALIGNMENT)
}

/// Returns whether the linker refused PTX that the loader takes. A function that returns several values in registers,
/// for one, does not follow the calling convention that linking needs.
pub fn is_unlinkable(failure: &Failure) -> bool {
    failure.diagnostics.iter().any(|diagnostic| diagnostic.message.contains("requires ABI"))
}

impl Assembler {
    pub fn new(driver: &Driver, mode: Mode) -> Self {
        Self {
            library: driver.library_path(),
            arch: driver.gpu.arch.clone(),
            line_info: mode != Mode::Normal,
            release: driver.release,
        }
    }

    /// Compiles PTX, or takes the cubin from the cache. Errors name the file `label`.
    pub fn assemble(&self, ptx: &Blob, label: &str) -> Result<Compiled, Failure> {
        let key = (&self.arch, self.release, self.line_info, ptx.id());
        cached_compile(&self.library, &key, CacheUse::Reuse, || {
            let (cubin, log) = self.compile(ptx, label, link)?;
            Ok(Compiled {
                image: Blob::new(cubin),
                ptx: None,
                symbols: Vec::new(),
                log,
                warnings: Vec::new(),
            })
        })
    }

    /// Has the loader compile PTX, which gives no cubin to cache. Returns the module with the compiler's log.
    pub fn load_unlinked(&self, ptx: &Blob, label: &str) -> Result<(Module, String), Failure> {
        // SAFETY: `Options::new` gives each option its value, and the logs outlive the call.
        self.compile(ptx, label, |text, options| unsafe {
            Module::load_ptx(text, &mut options.names, &mut options.values)
        })
    }

    /// Calls `jit` with the PTX, at a version that this driver reads. Returns its output with the log.
    fn compile<T>(
        &self,
        ptx: &Blob,
        label: &str,
        jit: impl FnOnce(&[u8], &mut Options) -> Result<T, CUresult>,
    ) -> Result<(T, String), Failure> {
        let lowered = ptx_version::lower(ptx, self.release);
        let text = lowered.as_ref().map_or(ptx, |lowered| &lowered.text);
        let mut logs = Logs { info: vec![0; LOG_BYTES], errors: vec![0; LOG_BYTES] };
        let output = jit(text.bytes(), &mut Options::new(&mut logs, self.line_info));
        let read =
            |log: &[u8]| CStr::from_bytes_until_nul(log).unwrap_or_default().to_string_lossy().into_owned();
        let failure = match output {
            Ok(output) => return Ok((output, read(&logs.info))),
            Err(code) => self.to_failure(code, &read(&logs.errors), label),
        };
        match lowered {
            Some(lowered) if ptx_version::may_be_too_new(&failure) => {
                ptx_version::validate(label, ptx)?;
                Err(self.too_new(&lowered, failure))
            }
            _ => Err(failure),
        }
    }

    /// Blames the driver's age for its errors in PTX in which klab finds none.
    fn too_new(&self, lowered: &Lowered, refusal: Failure) -> Failure {
        let ((major, minor), (own_major, own_minor)) = (lowered.declared, self.release.newest_ptx());
        let mut errors = refusal.diagnostics.into_iter().filter(Diagnostic::is_error);
        let (reason, place) = errors.next().map(|first| (first.message, first.place)).unwrap_or_default();
        let message = format!(
            "the PTX is version {major}.{minor}, and newer than this driver, which supports CUDA {} and \
             PTX {own_major}.{own_minor}: {reason}",
            self.release
        );
        let help = "update the driver, build the PTX with an older toolkit, or give klab a cubin of it";
        Failure::unavailable(Diagnostic { place, ..Diagnostic::error(Code::Compiler, message).help(help) })
    }

    /// Compiles several texts on as many threads as there are cores, and leaves the cubins in the cache.
    pub fn fill_cache(&self, texts: &[&Blob]) -> Result<(), Failure> {
        let mut context = null_mut();
        // SAFETY: it writes to this local.
        unsafe { call!(cuCtxGetCurrent(&mut context))? };
        let context = context.expose_provenance();
        texts.par_iter().filter(|text| !needs_whole_program(text)).try_for_each(|text| {
            // SAFETY: this is the primary context, which is never released, and threads may share it.
            unsafe { call!(cuCtxSetCurrent(std::ptr::with_exposed_provenance_mut(context)))? };
            self.assemble(text, "").or_log("compile PTX ahead of loading it");
            Ok(())
        })
    }

    /// Turns the linker's error code and log into diagnostics.
    fn to_failure(&self, code: CUresult, error_log: &str, label: &str) -> Failure {
        let with_log = |what: String| {
            Diagnostic::error(Code::Compiler, format!("{what}: {}", error_log.trim())).at(Place::file(label))
        };
        let located = compiler_log::diagnostics(error_log, label);
        let failure = match code {
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Failure::unavailable(
                with_log(format!("the PTX is newer than this driver, which supports CUDA {}", self.release))
                    .help("compile it with a toolkit no newer than the driver, whichever is on the PATH, or update the driver"),
            ),
            _ if located.iter().any(Diagnostic::is_error) => located.into(),
            CUresult::CUDA_ERROR_INVALID_PTX => with_log("the driver refused the PTX".into()).into(),
            _ => Failure::unavailable(with_log(format!("the driver could not compile the PTX ({})", errors::name(code)))),
        };
        failure.or_at(&Place::file(label))
    }
}

impl<'a> Options<'a> {
    fn new(logs: &'a mut Logs, line_info: bool) -> Self {
        let number = |value: usize| value as *mut c_void;
        let (names, values) = [
            (Jit::CU_JIT_INFO_LOG_BUFFER, logs.info.as_mut_ptr().cast()),
            (Jit::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, number(logs.info.len() - 1)),
            (Jit::CU_JIT_ERROR_LOG_BUFFER, logs.errors.as_mut_ptr().cast()),
            (Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, number(logs.errors.len() - 1)),
            (Jit::CU_JIT_LOG_VERBOSE, number(1)),
            (Jit::CU_JIT_GENERATE_LINE_INFO, number(line_info.into())),
        ]
        .into_iter()
        .unzip();
        Self { names, values, _logs: logs }
    }
}

/// Links one PTX file into a cubin.
fn link(ptx: &[u8], Options { names, values, .. }: &mut Options) -> Result<Vec<u8>, CUresult> {
    let mut source = [ptx, &[0]].concat();
    let mut state = null_mut();
    let mut cubin = null_mut();
    let mut length = 0;
    // SAFETY: the options, their logs and the source outlive the link state, and the cubin is copied before that is destroyed.
    unsafe {
        succeeded(sys::cuLinkCreate_v2(
            names.len() as u32,
            names.as_mut_ptr(),
            values.as_mut_ptr(),
            &mut state,
        ))?;
        let kind = sys::CUjitInputType::CU_JIT_INPUT_PTX;
        let text = source.as_mut_ptr().cast();
        let linked = succeeded(sys::cuLinkAddData_v2(
            state,
            kind,
            text,
            source.len(),
            c"kernel".as_ptr(),
            0,
            null_mut(),
            null_mut(),
        ))
        .and_then(|()| succeeded(sys::cuLinkComplete(state, &mut cubin, &mut length)))
        .map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), length).to_vec());
        sys::cuLinkDestroy(state);
        linked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligned_dynamic_shared_memory_after_a_variable_is_left_to_the_loader() {
        for (alignment, fixed, expected) in
            [(128, ".shared .u32 flag;", true), (16, ".shared .u32 flag;", false), (1024, "", false)]
        {
            let text = format!(
                ".version 7.0\n.target sm_70\n.address_size 64\n.extern .shared .align {alignment} .b8 dynamic[];\n\
                 .visible .entry k() {{ {fixed} ret; }}"
            );
            assert_eq!(needs_whole_program(&Blob::new(text)), expected, "{alignment} {fixed}");
        }
    }
}
