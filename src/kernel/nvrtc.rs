//! Compiles CUDA C++ with NVRTC, to a cubin and to PTX with line info.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::compile::{Compiled, Request, ptx_label};
use super::rtc::Rtc;
use super::{Language, SourceFile, log, ptx, toolkit};
use crate::blob::Blob;
use crate::diagnostic::{Diagnostic, Failure, Place};
use crate::gpu::Arch;

pub const INSTALL: &str = "install a CUDA toolkit, or run: pip install 'nvidia-cuda-nvrtc==13.0.*' \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'";

/// NVRTC has no C or C++ library. These stand in for the headers that kernels commonly include.
const STANDARD_HEADERS: &str = include_str!("../../assets/standard-headers.h");

/// nvcc's options that NVRTC refuses, though it does what they ask.
const IMPLIED: [&str; 6] = [
    "-O2",
    "-O3",
    "--expt-relaxed-constexpr",
    "-expt-relaxed-constexpr",
    "--expt-extended-lambda",
    "--extended-lambda",
];

/// Words of code that needs, or chooses its path by, a target such as `sm_90a`.
const ARCH_SPECIFIC: [&str; 5] =
    ["wgmma", "setmaxnreg", "tcgen05", "__CUDA_ARCH_FEAT_", "__CUDA_ARCH_SPECIFIC__"];

pub struct Nvrtc {
    rtc: Rtc,
    _builtins: Option<Rtc>,
    pub version: (i32, i32),
    /// The toolkit's own, of the same version.
    pub include_dirs: Vec<PathBuf>,
}

pub fn locate() -> Option<&'static Path> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        // A driver before 580 cannot load what CUDA 13 compiles.
        let driver = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
        let old_driver =
            driver.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|n: u32| n < 580);
        let too_new = |path: &PathBuf| old_driver && path.to_string_lossy().contains(".so.13");
        toolkit::library("nvrtc").into_iter().min_by_key(too_new)
    };
    PATH.get_or_init(find).as_deref()
}

pub fn load() -> Result<&'static Nvrtc, Failure> {
    static NVRTC: OnceLock<Result<Nvrtc, Failure>> = OnceLock::new();
    NVRTC.get_or_init(|| Nvrtc::open(locate().ok_or_else(missing)?)).as_ref().map_err(Failure::clone)
}

pub(super) fn compile(request: &Request) -> Result<Compiled, Failure> {
    request.cached(locate().ok_or_else(missing)?, || load()?.compile(request))
}

pub(super) fn warm_up() {
    let request = Request {
        language: Language::Cuda,
        source: SourceFile::new("empty.cu", "__global__ void empty() {}"),
        headers: Vec::new(),
        options: Vec::new(),
        instances: Vec::new(),
        arch: Arch::Nvidia(80),
        incomplete: true,
    };
    // A missing compiler is reported to the first real request.
    let _ = compile(&request);
}

fn missing() -> Failure {
    Failure::unavailable(
        Diagnostic::error("compiling CUDA C++ needs NVRTC, and libnvrtc was not found").help(INSTALL),
    )
}

impl Nvrtc {
    fn open(path: &Path) -> Result<Self, Failure> {
        let folder = path.parent().unwrap_or(path);
        // NVRTC opens its built-ins by bare name, which finds a pip install only once they are loaded.
        let builtins = toolkit::children(folder, "libnvrtc-builtins.so");
        let builtins = builtins.first().and_then(|path| Rtc::load(path, "").ok());
        let rtc = Rtc::load(path, "nvrtc").map_err(|error| {
            Failure::unavailable(Diagnostic::error(toolkit::cannot_load(path, &error)).help(INSTALL))
        })?;
        Ok(Self { version: rtc.version()?, rtc, _builtins: builtins, include_dirs: include_dirs(folder) })
    }

    fn compile(&self, request: &Request) -> Result<Compiled, Failure> {
        let mentions = |words: &[&str]| {
            request.files().map(SourceFile::text).any(|text| words.iter().any(|word| text.contains(word)))
        };
        let mut options =
            ["-lineinfo", "-Xptxas=-v", "-default-device", "--device-int128"].map(String::from).to_vec();
        if self.version >= (12, 4) && !mentions(&["include", "cuda", "tex", "surf"]) {
            // Leaves out the declarations of those, which are a fifth of a small kernel's compile time.
            options.push("-minimal".into());
        }
        if self.version >= (12, 9) {
            // Its own cache starts the driver, and a hit has no log.
            options.push("--no-cache".into());
        }
        if request.options.iter().any(|option| option == "-G" || option == "--device-debug") {
            options.retain(|option| option != "-lineinfo");
        }
        options.extend(request.options.iter().filter(|option| !IMPLIED.contains(&option.as_str())).cloned());
        options.extend(self.include_dirs.iter().map(|folder| format!("-I{}", folder.display())));
        if options
            .iter()
            .any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture"))
        {
            return self.attempt(request, &options);
        }

        let target = self.target(&request.arch)?;
        let attempt =
            |suffix| self.attempt(request, &[&options[..], &[format!("-arch={target}{suffix}")]].concat());
        let has_specific = target.starts_with("sm_") && matches!(request.arch, Arch::Nvidia(90..));
        if has_specific && mentions(&ARCH_SPECIFIC) {
            return attempt("a");
        }
        // Without the `a`, the PTX also runs on later GPUs.
        attempt("").or_else(|failure| {
            let wants_specific =
                failure.diagnostics.iter().any(|d| d.message.contains("not supported on .target"));
            if has_specific && wants_specific { attempt("a") } else { Err(failure) }
        })
    }

    /// The GPU's own, or for a GPU newer than NVRTC the newest PTX, for the driver to finish.
    fn target(&self, arch: &Arch) -> Result<String, Failure> {
        let known = self.rtc.architectures()?;
        let newest =
            known.into_iter().rfind(|&known| matches!(arch, Arch::Nvidia(wanted) if known <= *wanted));
        match newest {
            Some(newest) if Arch::Nvidia(newest) == *arch => Ok(arch.to_string()),
            Some(newest) => Ok(format!("compute_{newest}")),
            None => Err(Failure::unavailable(
                Diagnostic::error(format!(
                    "NVRTC {}.{} cannot compile for {arch}",
                    self.version.0, self.version.1
                ))
                .help(format!(
                    "CUDA 12 reaches back to sm_50: install it, and point {} at it",
                    toolkit::OVERRIDE
                )),
            )),
        }
    }

    fn attempt(&self, request: &Request, options: &[String]) -> Result<Compiled, Failure> {
        let standard = standard_headers();
        let standard =
            standard.iter().filter(|header| request.headers.iter().all(|own| own.name != header.name));
        let program =
            self.rtc.program(&request.source, &request.headers.iter().chain(standard).collect::<Vec<_>>())?;
        let compiled = program.compile(&request.instances, options)?;
        let (log, ptx) = (program.text("ProgramLog")?, with_relative_paths(&program.text("PTX")?));
        let diagnostics = explained(request, &log, &ptx);
        if !compiled {
            let mut errors: Vec<_> = diagnostics.into_iter().filter(Diagnostic::is_error).collect();
            if errors.is_empty() {
                errors.push(Diagnostic::error(format!(
                    "NVRTC failed on {}: {}",
                    request.source.name,
                    log.trim()
                )));
            }
            return Err(errors.into());
        }
        let (cubin, ptx) = (program.bytes("CUBIN")?, Blob::new(ptx));
        Ok(Compiled {
            image: if cubin.is_empty() { ptx.clone() } else { Blob::new(cubin) },
            ptx: Some(ptx),
            symbols: request
                .instances
                .iter()
                .map(|instance| program.symbol(instance))
                .collect::<Result<_, _>>()?,
            log,
            warnings: diagnostics,
        })
    }
}

/// The layouts of a toolkit, of conda, of Debian, and of pip's packages for CUDA 13 and 12.
fn include_dirs(library_folder: &Path) -> Vec<PathBuf> {
    let near = [
        "../include",
        "../targets/x86_64-linux/include",
        "../targets/sbsa-linux/include",
        "../../include",
        "../../cuda_runtime/include",
        "../../cuda_nvcc/include",
        "../../cuda_cccl/include",
    ];
    let folders = near.iter().filter_map(|folder| library_folder.join(folder).canonicalize().ok());
    let holds_headers =
        |folder: &PathBuf| ["cuda_fp16.h", "crt", "cuda/std"].iter().any(|f| folder.join(f).exists());
    folders.flat_map(|folder| [folder.join("cccl"), folder]).filter(holds_headers).collect()
}

/// Each part of the file starts with `//# ` and the names that it goes by.
pub(super) fn standard_headers() -> &'static [SourceFile] {
    static HEADERS: OnceLock<Vec<SourceFile>> = OnceLock::new();
    HEADERS.get_or_init(|| {
        let parts = STANDARD_HEADERS.split("//# ").skip(1).filter_map(|part| part.split_once('\n'));
        parts
            .flat_map(|(names, text)| names.split(' ').map(move |name| SourceFile::new(name, text)))
            .collect()
    })
}

/// NVRTC puts this process's folder before each relative name in the line info.
fn with_relative_paths(ptx: &str) -> String {
    std::env::current_dir()
        .map_or_else(|_| ptx.into(), |here| ptx.replace(&format!(" \"{}/", here.display()), " \""))
}

/// The log's messages, moved to the user's own lines and given remedies.
fn explained(request: &Request, log: &str, ptx: &str) -> Vec<Diagnostic> {
    let label = ptx_label(&request.source.name);
    let mut diagnostics = log::diagnostics(log, &label);
    let in_ptx = |diagnostic: &Diagnostic| diagnostic.place.as_ref().is_some_and(|place| place.file == label);
    let module = diagnostics.iter().any(in_ptx).then(|| ptx::parse(&label, ptx).ok()).flatten();
    let in_entry_name = |d: &Diagnostic| d.place.as_ref().is_some_and(|place| place.file == "__nv_name_map");
    diagnostics.dedup_by(|next, first| {
        in_entry_name(first) && next.place.as_ref().map(|p| p.line) == first.place.as_ref().map(|p| p.line)
    });
    for diagnostic in &mut diagnostics {
        if in_entry_name(diagnostic) {
            diagnostic.place = None;
            diagnostic.message =
                format!("in the entry `{}`: {}", request.instances.join("`, `"), diagnostic.message);
        } else if let Some(place) = diagnostic.place.clone().filter(|_| in_ptx(diagnostic)) {
            let source = module.as_ref().and_then(|module| source_line(module, place.line));
            diagnostic.place = Some(source.unwrap_or_else(|| Place::file(&request.source.name)));
            diagnostic.related.extend((place.line > 0).then(|| ("in the PTX".into(), place)));
        } else if diagnostic.message.contains("open source file") {
            diagnostic.help = Some(format!(
                "add its folder with `flags: [-I DIR]`, or keep host code behind `#ifndef __CUDACC_RTC__`. \
                 For one of CUDA's own headers, {INSTALL}"
            ));
        }
    }
    let has_host_code = request.source.text().contains("<<<");
    if let Some(first) =
        diagnostics.iter_mut().find(|diagnostic| diagnostic.is_error()).filter(|_| has_host_code)
    {
        first.help = Some(
            "NVRTC compiles device code only: keep host code behind `#ifndef __CUDACC_RTC__`, \
             or use `build: {run: nvcc -ptx -lineinfo FILE.cu -o ${out}}`"
                .into(),
        );
    }
    diagnostics
}

fn source_line(module: &ptx::Module, ptx_line: u32) -> Option<Place> {
    let instructions = module.functions.iter().flat_map(ptx::Function::instructions);
    let instruction = instructions.take_while(|instruction| instruction.position.line <= ptx_line).last()?;
    module.source(instruction.location?).map(|(file, line)| Place::line(file, line))
}
