//! Compiles HIP with hiprtc.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::blob::Blob;
use crate::diagnostic::{Diagnostic, Failure};
use crate::kernel::assemble::missing;
use crate::kernel::compile::{Compiled, Request};
use crate::kernel::rtc::Rtc;
use crate::kernel::{SourceFile, log, nvrtc, toolkit};

pub const INSTALL: &str = "install ROCm, or conda-forge's hip-runtime-amd and rocm-device-libs";

pub fn locate() -> Option<PathBuf> {
    toolkit::library("hiprtc").into_iter().next()
}

pub fn compile(request: &Request) -> Result<Compiled, Failure> {
    let path = locate().ok_or_else(|| missing("hiprtc, which compiles HIP,", INSTALL))?;
    request.cached(&path, || compile_with(load(&path)?, request))
}

fn load(path: &Path) -> Result<&'static Rtc, Failure> {
    static HIPRTC: OnceLock<Result<Rtc, String>> = OnceLock::new();
    HIPRTC
        .get_or_init(|| Rtc::load(path, "hiprtc").map_err(|error| toolkit::cannot_load(path, &error)))
        .as_ref()
        .map_err(|error| Failure::unavailable(Diagnostic::error(error).help(INSTALL)))
}

fn compile_with(rtc: &Rtc, request: &Request) -> Result<Compiled, Failure> {
    let files = with_plain_names(request);
    // The host's would clash with hiprtc's own integer types.
    let integers = nvrtc::standard_headers().iter().filter(|header| header.name.contains("stdint"));
    let program = rtc.program(&files[0], &files[1..].iter().chain(integers).collect::<Vec<_>>())?;
    let options = [&[format!("--offload-arch={}", request.arch)], &request.options[..]].concat();
    let compiled = program.compile(&request.instances, &options)?;
    let log = program.text("ProgramLog")?;
    let diagnostics = log::diagnostics(&log, &request.source.name);
    if !compiled {
        let mut errors: Vec<_> = diagnostics.into_iter().filter(Diagnostic::is_error).collect();
        if errors.is_empty() {
            errors.push(Diagnostic::error(format!(
                "hiprtc failed on {}: {}",
                request.source.name,
                log.trim()
            )));
        }
        return Err(errors.into());
    }
    let symbols =
        request.instances.iter().map(|instance| program.symbol(instance)).collect::<Result<_, _>>()?;
    Ok(Compiled { image: Blob::new(program.bytes("Code")?), ptx: None, symbols, log, warnings: diagnostics })
}

/// hiprtc writes each file under its name into a scratch folder, out of which a `..` would lead.
fn with_plain_names(request: &Request) -> Vec<SourceFile> {
    let plain = |index: usize| format!("klab{index}.hip");
    let renamed = |(index, file): (usize, &SourceFile)| {
        let mut text = format!("#line 1 {}\n{}", serde_json::Value::from(file.name.as_str()), file.text());
        for (index, header) in request.files().enumerate().skip(1) {
            text = text
                .replace(&format!("#include \"{}\"", header.name), &format!("#include \"{}\"", plain(index)));
        }
        SourceFile::new(plain(index), text)
    };
    request.files().enumerate().map(renamed).collect()
}
