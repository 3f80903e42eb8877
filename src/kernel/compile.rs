//! Compiling source text. It happens in a child of the supervisor, so the request holds every file it needs.

use serde::{Deserialize, Serialize};

use super::SourceFile;
use crate::blob::Blob;
use crate::diagnostic::{Diagnostic, Failure};
use crate::gpu::Arch;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub source: SourceFile,
    pub headers: Vec<SourceFile>,
    pub options: Vec<String>,
    /// Template instances to emit, as `gemm<128, 64>`.
    pub instances: Vec<String>,
    pub arch: Arch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compiled {
    pub image: Blob,
    pub ptx: Option<Blob>,
    /// The symbol of each requested instance.
    pub symbols: Vec<String>,
    pub log: String,
    pub warnings: Vec<Diagnostic>,
}

/// Wherever requests are served.
pub trait Compiler {
    fn compile(&mut self, request: Request) -> Result<Compiled, Failure>;
}
