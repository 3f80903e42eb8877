//! Plans edited text with the kernels and tensors of an earlier run, touching no file.

use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Failure};
use crate::kernel::{Artifact, Source};
use crate::lab::Prepared;
use crate::plan::{self, KernelRequest, Materials, Plan, Request, StoredTensor, TensorRequest};
use crate::store::record::TensorOrigin;

/// The materials that a plan was made from.
#[derive(Debug, Default)]
pub struct Gathered {
    pub kernels: Vec<(KernelRequest, Arc<Artifact>)>,
    pub tensors: Vec<(TensorOrigin, StoredTensor)>,
}

/// The file and its key, or the buffer that a command wrote.
fn label(origin: &TensorOrigin) -> [&str; 2] {
    match origin {
        TensorOrigin::File { path, key } => [path, key.as_deref().unwrap_or_default()],
        TensorOrigin::Command { output, .. } => ["", output],
    }
}

impl Gathered {
    pub fn remember(&mut self, wanted: &TensorRequest, tensor: &StoredTensor) {
        self.tensors.push(((&wanted.origin).into(), tensor.clone()));
    }
}

impl Prepared {
    /// For checking as the user types, never for running: files and commands may give something else by now.
    /// An error without diagnostics means that only a real preparation can tell.
    pub fn replan(&self, path: &Path, text: &str, request: &Request) -> Result<Plan, Vec<Diagnostic>> {
        let planned = plan::plan(&path.display().to_string(), text, request, &mut &self.gathered);
        planned.map(|planned| planned.plan).map_err(|failure| failure.diagnostics)
    }
}

impl Materials for &Gathered {
    fn kernel(&mut self, wanted: &KernelRequest) -> Result<Arc<Artifact>, Failure> {
        let same_source = |asked: &KernelRequest| match (&asked.source, &wanted.source) {
            (Source::Inline { text: old, .. }, Source::Inline { text: new, .. }) => old == new,
            (old, new) => old == new,
        };
        let has_entries = |artifact: &Artifact| {
            wanted.entries.iter().all(|entry| !entry.contains('<') || artifact.entry(Some(entry)).is_ok())
        };
        // Other macros may give other bounds and sizes, which would be blamed on the edit.
        let found = self.kernels.iter().find(|(asked, artifact)| {
            same_source(asked)
                && (&asked.defines, &asked.flags) == (&wanted.defines, &wanted.flags)
                && has_entries(artifact)
        });
        found.map(|(_, artifact)| artifact.clone()).ok_or_else(|| Vec::new().into())
    }

    fn tensor(&mut self, wanted: &TensorRequest) -> Result<StoredTensor, Failure> {
        let origin = TensorOrigin::from(&wanted.origin);
        let suits = |tensor: &StoredTensor| {
            wanted.dtype.is_none_or(|dtype| dtype == tensor.dtype)
                && wanted.shape.is_none_or(|shape| shape == tensor.shape)
        };
        let found = self.tensors.iter().find(|(from, tensor)| label(from) == label(&origin) && suits(tensor));
        found.map(|(_, tensor)| tensor.clone()).ok_or_else(|| Vec::new().into())
    }
}
