//! Supplies a workspace that was unpacked from an untrusted bundle.
//!
//! The *seal* is the copy of the bundle that lies at the top of the unpacked folder. It answers in place of the
//! workspace's commands and compiles, which may not run, and the workspace may read files only under that folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Supplier;
use crate::blob::{Blobs, ContentId};
use crate::dependencies::content_id;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::files::join_normalized;
use crate::kernel::compile::{self, Compilation, Compiler};
use crate::kernel::{Artifact, Source};
use crate::lab::confinement::Confinement;
use crate::plan::{KernelRequest, Origin, Signature, StoredTensor, TensorRequest};
use crate::python;
use crate::store::{self, LoadedRecord, record};
use crate::workspace::Document;

/// An opened seal.
pub struct Seal {
    pub path: PathBuf,
    pub saved: LoadedRecord,
    /// The workspace's text as it was unpacked.
    text: String,
    /// The hash of each file as it was unpacked, by its path from the seal's folder.
    unpacked: HashMap<PathBuf, ContentId>,
}

/// A seal, and what has been edited under it.
pub struct SealedWorkspace {
    pub seal: Arc<Seal>,
    /// The files besides the workspace that differ from the bundle's, with their links resolved.
    edited_files: Vec<PathBuf>,
    /// Whether nothing has changed, so that whatever the bundle cannot answer is the bundle's own fault.
    pub is_unedited: bool,
    /// Whether the workspace's `buffers` are as they were, so that its commands would get the same inputs.
    has_same_buffers: bool,
}

impl Seal {
    pub fn open(path: PathBuf) -> Result<Self, Diagnostic> {
        let saved = store::bundle::open(&path, false)?;
        let unpacked = saved.unpacked_files()?.into_iter().map(|(path, bytes)| (path, ContentId::of(&bytes)));
        Ok(Self { unpacked: unpacked.collect(), text: saved.text_with_overrides()?, path, saved })
    }
}

impl SealedWorkspace {
    pub fn new(seal: Arc<Seal>, text: Option<&str>, overrides: &[(String, String)]) -> Self {
        let own = seal.saved.workspace_path();
        let others = seal.unpacked.iter().filter(|(path, _)| **path != own);
        let placed = others.map(|(path, content)| (seal.path.with_file_name(path), content));
        let edited_files: Vec<_> = placed
            .filter(|(path, content)| content_id(path) != Some(**content))
            .map(|(path, _)| path)
            .collect();
        let buffers = |text| Some(Document::parse("", text).ok()?.get(&["buffers"])?.text.to_owned());
        Self {
            is_unedited: text == Some(&seal.text) && overrides.is_empty() && edited_files.is_empty(),
            has_same_buffers: text.map(buffers) == Some(buffers(&seal.text)),
            edited_files,
            seal,
        }
    }

    /// Makes the error for an action that needs trust. `action` completes "it may not ...".
    fn refuse(&self, action: String) -> Failure {
        let message = format!("this workspace came from a bundle, so it may not {action}");
        let help = format!("once you have read it, give `--trust`, or delete {}", self.seal.path.display());
        Diagnostic::error(Code::UntrustedBundle, message).help(help).into()
    }

    /// Returns the bundle's signature of a function. It holds the arrays that one returned, but a judge would have to run.
    pub fn signature(&self, name: &str) -> Result<Signature, Failure> {
        match self.seal.saved.recorded_signature(name) {
            Some(signature) if !python::is_judge(&signature.parameters) => Ok(signature),
            _ => Err(self.refuse(format!("run the function `{name}`"))),
        }
    }

    fn check_inside(&self, path: &Path) -> Result<(), Failure> {
        if Confinement::Seal(self.seal.path.clone()).allows(path) {
            return Ok(());
        }
        Err(self.refuse(format!("read {}, which is outside its folder", path.display())))
    }

    fn is_edited(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.edited_files.contains(&path))
    }

    /// Returns what a command or a function gave, if nothing that it may have read was edited. Otherwise refuses `action`.
    fn saved_output<'a>(
        &self,
        recorded: Option<&'a record::Tensor>,
        folder: &Path,
        action: impl FnOnce() -> String,
    ) -> Result<&'a record::Tensor, Failure> {
        match recorded {
            Some(recorded) if self.has_same_buffers && !self.commands_are_stale(folder) => Ok(recorded),
            _ => Err(self.refuse(action())),
        }
    }

    /// Returns whether an edited file belongs to no kernel, and so may be one that a command reads.
    fn commands_are_stale(&self, folder: &Path) -> bool {
        let kernels = self.seal.saved.record.kernels.iter();
        let own: Vec<_> = kernels
            .flat_map(|kernel| own_files(kernel, folder))
            .flat_map(|file| file.canonicalize())
            .collect();
        self.edited_files.iter().any(|path| !own.contains(path))
    }
}

/// C++ can make its compiler read any file, so a stranger's is not compiled.
impl Compiler for &SealedWorkspace {
    fn compile(&mut self, request: compile::Request) -> Result<Compilation, Failure> {
        Err(self.refuse(format!("compile {}", request.source.name)))
    }

    fn check_allowed(&self, file: &str) -> Result<(), Failure> {
        Err(self.refuse(format!("compile {file}")))
    }
}

/// Lists the paths of a kernel's sources and image.
fn own_files<'a>(kernel: &'a record::Kernel, folder: &'a Path) -> impl Iterator<Item = PathBuf> {
    kernel.sources.iter().chain([&kernel.image]).map(move |file| join_normalized(folder, &file.path))
}

impl Supplier<'_> {
    /// Returns the bundle's build of a kernel, or `None` if it is to be built from the files.
    pub(super) fn sealed_kernel(&mut self, wanted: &KernelRequest) -> Result<Option<Arc<Artifact>>, Failure> {
        let Some(sealed) = &self.sealed else { return Ok(None) };
        let saved = &sealed.seal.saved;
        let folder = self.folder;
        self.watched
            .files
            .extend(saved.record.files_on_disk().map(|file| join_normalized(folder, &file.path)));
        let is_current = |kernel: &&record::Kernel| {
            let is_built = matches!(wanted.source, Source::Command { .. } | Source::Triton { .. });
            let is_edited = own_files(kernel, folder).any(|path| sealed.is_edited(&path));
            !(is_edited || is_built && sealed.commands_are_stale(folder))
        };
        let recorded =
            if sealed.is_unedited { saved.nearest_kernel(wanted) } else { saved.kernel_for(wanted) };
        match (recorded.filter(is_current), &wanted.source) {
            (Some(kernel), _) => saved.artifact(kernel, folder, &self.request.gpu).map(Some),
            (None, Source::File(path)) if !sealed.is_unedited => {
                sealed.check_inside(&join_normalized(folder, path)).map(|()| None)
            }
            (None, Source::Inline { .. }) if !sealed.is_unedited => Ok(None),
            (None, Source::Triton { path, .. }) => Err(sealed.refuse(format!("run {}", path.display()))),
            (None, Source::Command { run, .. }) => Err(sealed.refuse(format!("run the build `{run}`"))),
            (None, _) => Err(sealed.refuse("use a kernel that the bundle does not hold".into())),
        }
    }

    /// Returns the bundle's copy of a tensor, or `None` if it is to be read from its file.
    pub(super) fn sealed_tensor(&mut self, wanted: &TensorRequest) -> Result<Option<StoredTensor>, Failure> {
        let Some(sealed) = &self.sealed else { return Ok(None) };
        let saved = &sealed.seal.saved;
        let recorded =
            if sealed.is_unedited { saved.nearest_tensor(wanted) } else { saved.tensor_for(wanted) };
        let recorded = match wanted.origin {
            Origin::File { path, .. } => {
                let path = join_normalized(self.folder, path);
                self.watched.files.insert(path.clone());
                match recorded {
                    Some(recorded) if !sealed.is_edited(&path) => recorded,
                    _ if !sealed.is_unedited => return sealed.check_inside(&path).map(|()| None),
                    _ => {
                        return Err(sealed.refuse(format!("read {}, which it did not hold", path.display())));
                    }
                }
            }
            Origin::Command { call, .. } => sealed
                .saved_output(recorded, self.folder, || format!("run the command `{}`", call.command))?,
            Origin::Function { call, .. } => sealed.saved_output(recorded, self.folder, || {
                format!("run the function `{}`", call.function.name)
            })?,
        };
        Ok(Some(saved.tensor(recorded, &Blobs::default())?))
    }
}
