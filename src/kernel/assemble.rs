//! NVIDIA's command-line tools, where they are installed: ptxas for register counts, nvdisasm for SASS.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::compile::Compiled;
use super::cubin::Cubin;
use super::{Artifact, Entry, Format, amd, cache, log, read, target, toolkit};
use crate::blob::Blob;
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::gpu::{Arch, Gpu};

pub const INSTALL_PTXAS: &str = "install a CUDA toolkit, or run: pip install 'nvidia-cuda-nvcc==13.0.*'";
pub const INSTALL_NVDISASM: &str = "install a CUDA toolkit, or run: pip install nvidia-cuda-nvdisasm";

/// Gives the entries of PTX their real resources, and returns ptxas's warnings.
/// Without a ptxas that knows this GPU and this version of PTX, they stay unknown.
pub fn add_resources(artifact: &mut Artifact, arch: &Arch) -> Result<Vec<Diagnostic>, Failure> {
    let compiled = match ptxas(artifact, arch) {
        Err(failure) if failure.status == Status::Unavailable => return Ok(Vec::new()),
        result => result?,
    };
    let cubin = Cubin::parse(compiled.image.bytes())?;
    for entry in &mut artifact.entries {
        entry.resources = cubin.resources(&entry.name).unwrap_or(entry.resources);
    }
    read::note_spills(artifact, &compiled.log);
    Ok(compiled.warnings)
}

/// The machine code of one entry, as text.
pub fn disassemble(artifact: &Artifact, entry: &Entry, gpu: &Gpu) -> Result<String, Failure> {
    let image = match artifact.format {
        Format::Ptx => ptxas(artifact, &gpu.arch)?.image,
        Format::Cubin => artifact.image.clone(),
        Format::CodeObject => {
            let processor = artifact.target.as_deref().unwrap_or_default();
            return amd::llvm::disassemble(artifact.image.bytes(), processor, &entry.name);
        }
        Format::Library => {
            let error = Diagnostic::error("klab does not disassemble a shared library");
            return Err(Failure::unavailable(error.help("`cuobjdump -sass FILE` does")));
        }
    };
    let nvdisasm = toolkit::program("nvdisasm").ok_or_else(|| missing("nvdisasm", INSTALL_NVDISASM))?;
    let output = run_on(Command::new(&nvdisasm).args(["--print-code", "--print-line-info"]), image.bytes())?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let start = format!(".text.{}:", entry.name);
    let code = listing.lines().skip_while(|line| line.trim() != start).skip(1);
    let code =
        code.take_while(|line| !line.starts_with("//-----")).map(str::trim).filter(|line| !line.is_empty());
    let code = code.filter(|line| !line.ends_with("NOP;")).collect::<Vec<_>>().join("\n");
    if code.is_empty() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Failure::unavailable(Diagnostic::error(format!(
            "nvdisasm gave no code: {}",
            said.trim()
        ))));
    }
    Ok(code)
}

fn ptxas(artifact: &Artifact, arch: &Arch) -> Result<Compiled, Failure> {
    let own = artifact.target.as_deref().unwrap_or_default();
    let keeps_own = own.ends_with(['a', 'f']) || !target::suits(own, true, arch);
    let target = if keeps_own { own.into() } else { arch.to_string() };
    let label = artifact.ptx.as_ref().map_or(&artifact.name, |ptx| &ptx.name);
    first_able("ptxas", toolkit::programs("ptxas"), INSTALL_PTXAS, |ptxas| {
        let assemble = || run_ptxas(ptxas, &target, label, &artifact.image);
        cache::remembered(ptxas, &(artifact.image.id(), &target, label), assemble)
    })
}

/// Tries each copy of a tool until one is up to the job: the first may be too old for the target.
pub(super) fn first_able<T>(
    tool: &str,
    copies: impl Iterator<Item = PathBuf>,
    remedy: &str,
    attempt: impl Fn(&Path) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut first_failure = None;
    for copy in copies {
        match attempt(&copy) {
            Err(failure) if failure.status == Status::Unavailable => {
                first_failure = first_failure.or(Some(failure))
            }
            result => return result,
        }
    }
    Err(first_failure.unwrap_or_else(|| missing(tool, remedy)))
}

fn run_ptxas(ptxas: &Path, target: &str, label: &str, ptx: &Blob) -> Result<Compiled, Failure> {
    let cubin = tempfile::NamedTempFile::new().map_err(cannot_run)?;
    let output =
        run_on(Command::new(ptxas).args(["-v", "-arch", target, "-o"]).arg(cubin.path()), ptx.bytes())?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    let diagnostics = log::diagnostics(&log, label);
    if output.status.success() {
        let image = Blob::new(std::fs::read(cubin.path()).map_err(cannot_run)?);
        return Ok(Compiled { image, ptx: None, symbols: Vec::new(), log, warnings: diagnostics });
    }
    let errors: Vec<_> = diagnostics.into_iter().filter(Diagnostic::is_error).collect();
    let beyond_this_ptxas = ["Unsupported .version", "Unsupported .target", "is not defined for option"];
    if errors.is_empty() || beyond_this_ptxas.iter().any(|words| log.contains(words)) {
        let message = format!("{} cannot assemble {label} for {target}: {}", ptxas.display(), log.trim());
        return Err(Failure::unavailable(Diagnostic::error(message)));
    }
    Err(errors.into())
}

/// Runs a tool with a file of these bytes as its last argument.
pub(super) fn run_on(command: &mut Command, bytes: &[u8]) -> Result<Output, Failure> {
    let mut file = tempfile::NamedTempFile::new().map_err(cannot_run)?;
    file.write_all(bytes).map_err(cannot_run)?;
    command.arg(file.path()).stdin(Stdio::null()).output().map_err(cannot_run)
}

pub(super) fn missing(tool: &str, remedy: &str) -> Failure {
    Failure::unavailable(Diagnostic::error(format!("{tool} was not found")).help(remedy))
}

pub(super) fn cannot_run(error: std::io::Error) -> Failure {
    Failure::unavailable(Diagnostic::error(format!("cannot run a compiler tool: {error}")))
}
