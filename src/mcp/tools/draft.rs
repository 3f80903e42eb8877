//! The tool `draft`, which is `klab new`.

use std::path::{Path, PathBuf};

use rmcp::schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bench, Progress, Tool, Vars, findings, named_file};
use crate::device::DeviceError;
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::files::join_normalized;
use crate::gpu::Gpu;
use crate::kernel::{self, OpenOptions};
use crate::mcp::bench::checked_history;
use crate::report::json::Document;
use crate::report::json::brief::Finding;
use crate::{boundary, scaffold, workspace};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub struct Draft {
    /// The kernel's file: CUDA C++, PTX, a cubin, HIP, or Python with a Triton kernel.
    kernel: PathBuf,
    /// Which kernel of the file. A template needs its arguments, as in "gemm<128>".
    entry: Option<String>,
    /// Macros to define when compiling, as in {"TILE": 32}.
    #[serde(default)]
    defines: Vars,
    /// Folders to search for headers.
    #[serde(default)]
    include: Vec<String>,
    /// The workspace to write. The default is the kernel's path, ending in .yaml.
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct Drafted {
    workspace: String,
    text: String,
    warnings: Vec<Finding>,
}

impl Tool for Draft {
    const NAME: &str = "draft";
    const DESCRIPTION: &str = "Writes a first workspace for a kernel file, and returns its text. The launch, the buffers \
        and the arguments are guessed from the kernel's signature and code. A draft checks nothing until you give each \
        output an `expect`. It never replaces a file.";

    fn call(self, bench: &mut Bench, progress: Progress) -> Result<Document<impl Serialize>, Failure> {
        let source = named_file(&self.kernel)?;
        let path =
            join_normalized(Path::new(""), self.output.unwrap_or_else(|| source.with_extension("yaml")));
        boundary::check_write(&path)?;
        // The schema for editors is written there.
        checked_history(&path)?;
        if path.symlink_metadata().is_ok() {
            let error = Diagnostic::error(Code::WouldOverwrite, format!("{} exists", path.display()));
            return Err(error.help("name another file with `output`").into());
        }
        for folder in &self.include {
            boundary::check_compiler_input(folder.as_ref())?;
        }
        let choice = OpenOptions {
            gpu: Some(bench.session.options.gpu.clone()).filter(|gpu| gpu != Gpu::DEFAULT),
            entry: self.entry,
            defines: self.defines.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
            include_dirs: self.include,
        };
        let folder = path.parent().unwrap_or(Path::new(""));
        progress("drafting");
        if kernel::is_python(&source) {
            boundary::check_host_code(&source.display().to_string())?;
        }
        let scaffold::Drafted { text, warnings, .. } = scaffold::draft_workspace(&source, &choice, folder)?;
        let warnings = findings(&warnings);
        // A draft cannot be interrupted, but one that was cancelled leaves no file.
        if bench.session.handle().is_cancelled() {
            return Err(DeviceError::Cancelled.into());
        }
        scaffold::write_workspace(&path, &text)?;
        let text = workspace::read_file(&path)?;
        Ok(Document::new(Status::Passed, Drafted { workspace: path.display().to_string(), text, warnings }))
    }
}
