//! Says where a kernel comes from, reads its files, and detects its language.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Call, SourceFile, triton};
use crate::dependencies::WatchList;
use crate::diagnostic::{Code, Diagnostic, Place};
use crate::files::cannot_read;
use crate::gpu::Arch;
use crate::log::LogFailure;
use crate::shell::Script;
use crate::{boundary, text};

/// The largest file that klab reads or decompresses as a kernel.
pub const MAX_FILE_BYTES: u64 = 512 << 20;

/// Where a workspace takes a kernel from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(PathBuf),
    /// Text within the workspace. `place` is that of its first character.
    Inline {
        language: Language,
        text: String,
        place: Place,
    },
    /// A Python file, and the call that Triton compiles its kernel for.
    Triton {
        path: PathBuf,
        call: Call,
    },
    /// A shell command that writes `output`, by default `${out}`.
    Command {
        run: Script,
        watch: Vec<String>,
        output: Option<String>,
    },
}

/// The language of a kernel's source text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Ptx,
    Cuda,
    Amdgpu,
    Hip,
}

/// A kernel file, with what Triton may have left beside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub file: SourceFile,
    /// The folder in which its quoted includes are looked for.
    pub folder: PathBuf,
    /// The language that the workspace states. Without one, the name and the content decide.
    pub language: Option<Language>,
    /// The `.json` file of the same name.
    pub metadata: Option<SourceFile>,
    /// The `.ptx` file of the same name, which is read only if there is metadata.
    pub ptx: Option<SourceFile>,
    /// The `.ttgir` or `.ttir` file of the same name, likewise.
    pub triton_ir: Option<SourceFile>,
}

impl Input {
    /// Reads a kernel file. Adds its path to `watch`, whether it exists or not, and those of the files read beside
    /// it.
    pub fn read(path: &Path, watch: &mut WatchList) -> Result<Self, Diagnostic> {
        boundary::check_read(path)?;
        watch.files.insert(path.into());
        let file = read_file(path)?;
        let mut read_sibling = |extension| {
            let sibling = path.with_extension(extension);
            if sibling == path || !sibling.is_file() || !boundary::may_read(&sibling) {
                return None;
            }
            let file = read_file(&sibling).or_log("read a file beside the kernel");
            watch.files.insert(sibling);
            file
        };
        let metadata = read_sibling("json");
        // Only Triton writes all of these at once. Any other PTX of the same name may be of an older build.
        let is_tritons =
            metadata.as_ref().is_some_and(|json| matches!(triton::hints(json.text.bytes()), Ok(Some(_))));
        let (ptx, triton_ir) = if is_tritons {
            (read_sibling("ptx"), read_sibling("ttgir").or_else(|| read_sibling("ttir")))
        } else {
            (None, None)
        };
        let folder = path.parent().unwrap_or(path).into();
        Ok(Self { file, folder, language: None, metadata, ptx, triton_ir })
    }

    /// Wraps text from a workspace. Blank lines in front make every compiler count lines as the workspace does.
    pub fn inline(language: Language, text: &str, place: &Place, folder: &Path) -> Self {
        let text = "\n".repeat(place.line.saturating_sub(1) as usize) + text;
        let file = SourceFile::new(&place.file, text);
        Self {
            file,
            folder: folder.into(),
            language: Some(language),
            metadata: None,
            ptx: None,
            triton_ir: None,
        }
    }

    /// Detects the language of a file that is not a known binary.
    pub fn language(&self, arch: &Arch) -> Result<Language, Diagnostic> {
        let cpp = if arch.is_amd() { Language::Hip } else { Language::Cuda };
        let name = &self.file.name;
        let refused = |what: &str, help: &str| {
            Err(Diagnostic::error(Code::InvalidKernelFile, format!("{name} {what}"))
                .help(help)
                .at(Place::file(name)))
        };
        let extension =
            Path::new(name).extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let bytes = self.file.text.bytes();
        match (self.language, extension.as_deref()) {
            (Some(language), _) => return Ok(language),
            _ if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
                return refused("is saved as UTF-16", "save it as UTF-8");
            }
            (_, Some("ptx")) => return Ok(Language::Ptx),
            (_, Some("hip")) => return Ok(Language::Hip),
            (_, Some("cu" | "cuh" | "cpp" | "cc" | "cxx" | "h" | "hpp")) => return Ok(cpp),
            (_, Some("py")) => {
                let help = "Triton compiles a kernel for its arguments; `klab new` drafts a workspace that gives them";
                return refused("can be compiled only as the `kernel` of a workspace", help);
            }
            (_, Some("jl" | "rs")) => {
                let help = "give the PTX that it compiles to, or a `build` command that writes it";
                return refused("needs a compiler of its own", help);
            }
            _ => {}
        }
        let text = self.file.text();
        let markers = [
            (".amdhsa_", Language::Amdgpu),
            (".amdgcn_", Language::Amdgpu),
            (".version", Language::Ptx),
            ("__global__", cpp),
        ];
        match markers.into_iter().find(|(marker, _)| text.contains(marker)) {
            Some((_, language)) => Ok(language),
            None if bytes.is_empty() => refused("is empty", "build or save it again"),
            None => refused(
                "is no kernel file",
                "klab reads PTX, cubins, fatbins and CUDA C++; AMDGPU assembly, code objects and HIP",
            ),
        }
    }
}

/// Reads a regular file of at most `MAX_FILE_BYTES`.
pub fn read_file(path: &Path) -> Result<SourceFile, Diagnostic> {
    let name = path.display().to_string();
    let failed = |why: String| Diagnostic::error(Code::CannotRead, format!("cannot read {name}: {why}"));
    match std::fs::metadata(path) {
        Ok(file) if !file.is_file() => return Err(failed("it is not a file".into())),
        Ok(file) if file.len() > MAX_FILE_BYTES => {
            return Err(failed(format!(
                "it is {}, and the limit is {}",
                text::bytes(file.len()),
                text::bytes(MAX_FILE_BYTES)
            )));
        }
        _ => {}
    }
    Ok(SourceFile::new(&name, std::fs::read(path).map_err(|error| cannot_read(path, &error))?))
}
