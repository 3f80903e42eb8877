//! Builds a record, and collects its objects, from what a run read and found.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use super::convert::error_messages;
use super::record::{self, File, Hash, KernelOrigin, Record, RecordStatus, TensorOrigin};
use super::{LoadedRecord, paths};
use crate::blob::{Blob, Blobs};
use crate::diagnostic::{Diagnostic, Status};
use crate::files::join_normalized;
use crate::gemm::Implementation;
use crate::kernel::{self, Artifact, Format, Source, SourceFile};
use crate::log::LogFailure;
use crate::outcome::{DeviceInfo, VariantResult};
use crate::plan::{KernelRequest, Recorded, Signature, StoredTensor, Variant};

/// A record under construction, with the objects that it names so far.
pub struct RecordBuilder {
    /// The workspace's folder, which the record's paths are relative to.
    folder: PathBuf,
    record: Record,
    blobs: Blobs,
}

impl RecordBuilder {
    /// Starts the record of the workspace at this path, whose contents are `text`.
    pub fn new(workspace: &Path, text: &[u8], status: RecordStatus) -> Self {
        let folder = paths::folder_of(workspace).to_owned();
        let mut blobs = Blobs::default();
        let path = workspace.file_name().unwrap_or_default().display().to_string();
        let record = Record {
            version: record::VERSION,
            klab: env!("CARGO_PKG_VERSION").into(),
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            git_commit: git_commit(&folder),
            folder: Vec::new(),
            workspace: File { path, hash: Hash(blobs.insert(Blob::new(text))) },
            overrides: Vec::new(),
            files: Vec::new(),
            kernels: Vec::new(),
            tensors: Vec::new(),
            functions: Vec::new(),
            recordings: Vec::new(),
            device: None,
            status,
            problems: Vec::new(),
            variants: Vec::new(),
        };
        Self { folder, record, blobs }
    }

    /// Records the device, the `--set` values, and the errors that belong to no single variant.
    pub fn set_context(
        &mut self,
        device: Option<&DeviceInfo>,
        overrides: &[(String, String)],
        diagnostics: &[Diagnostic],
    ) {
        self.record.device = device.map(record::Device::from);
        self.record.overrides = overrides.to_vec();
        self.record.problems = error_messages(diagnostics);
    }

    /// Records one build of a kernel, with its image and its sources.
    pub fn add_kernel(&mut self, request: &KernelRequest, artifact: &Artifact) {
        let spills = |entry: &kernel::Entry| Some((entry.name.clone(), entry.resources.spill_bytes()?));
        let kernel = record::Kernel {
            from: KernelOrigin::from(&request.source),
            defines: request.defines.clone(),
            flags: request.flags.clone(),
            compiler: request.compiler,
            compiled_with: artifact.provenance.as_ref().map(|provenance| provenance.compiler),
            entries: request.entries.clone(),
            image: self.add_object(&SourceFile { name: artifact.name.clone(), text: artifact.image.clone() }),
            ptx: artifact.ptx.as_ref().map(|ptx| self.add_object(ptx)),
            sources: artifact.sources.iter().map(|source| self.add_object(source)).collect(),
            instances: artifact.instances.clone(),
            spill_bytes: artifact.entries.iter().filter_map(spills).collect(),
            triton: artifact.hints.as_ref().map(record::Triton::from),
        };
        self.record.kernels.push(kernel);
        if matches!(request.source, Source::File(_)) && artifact.sources.is_empty() {
            self.add_file(artifact.name.as_ref(), original_file(artifact));
        }
    }

    /// Records a tensor, unless the same one is already recorded.
    pub fn add_tensor(&mut self, from: &TensorOrigin, tensor: &StoredTensor) {
        let hash = Hash(self.blobs.insert(tensor.bytes.clone()));
        let dtype = tensor.dtype.name().into();
        let shape = tensor.shape.clone();
        let tensor = record::Tensor { from: from.clone(), dtype, shape, hash };
        if !self.record.tensors.contains(&tensor) {
            self.record.tensors.push(tensor);
        }
    }

    pub fn add_function(&mut self, name: &str, signature: &Signature) {
        self.record.functions.push(record::Function::of(name, signature));
    }

    pub fn add_recording(&mut self, function: &str, vars: &str, recorded: &Recorded) {
        self.record.recordings.push(record::Recording::of(function, vars, recorded, &mut self.blobs));
    }

    /// Records a file, unless one with its path is already recorded.
    pub fn add_file(&mut self, path: &Path, text: Blob) {
        let file = self.add_object(&SourceFile { name: path.display().to_string(), text });
        if self.record.files.iter().all(|known| known.path != file.path) {
            self.record.files.push(file);
        }
    }

    /// Works like `add_files`, but leaves out the tensor files whose arrays are recorded.
    pub fn add_watched_files(&mut self, watched: &[PathBuf], max_bytes: u64) {
        let tensors = self.record.tensors.iter().filter_map(|tensor| tensor.from.path());
        let others = self.without(watched, tensors);
        self.add_files(&others, max_bytes);
    }

    /// Reads and records each of these files that is not yet recorded and has at most `max_bytes`.
    pub fn add_files(&mut self, paths: &[PathBuf], max_bytes: u64) {
        for path in self.without(paths, self.record.files_on_disk().map(|file| file.path.as_str())) {
            if fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() <= max_bytes)
                && let Some(bytes) = fs::read(&path).or_log("read a watched file for its record")
            {
                self.add_file(&path, Blob::new(bytes));
            }
        }
    }

    /// Returns `paths` without those in `recorded`, which start from the workspace's folder.
    fn without<'a>(&self, paths: &[PathBuf], recorded: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
        let recorded: Vec<_> = recorded.map(|path| join_normalized(&self.folder, path)).collect();
        paths
            .iter()
            .filter(|path| !recorded.contains(&join_normalized(Path::new(""), path)))
            .cloned()
            .collect()
    }

    /// Records the result of one variant, with the PTX of its GEMM candidates.
    pub fn add_result(&mut self, variant: &Variant, result: &VariantResult, status: Status) {
        for gemm in &variant.gemms {
            if let Implementation::Kernels(steps) = &gemm.candidate.implementation {
                for step in steps {
                    self.blobs.insert(Blob::new(step.ptx.as_bytes()));
                }
            }
        }
        self.record.variants.push(record::Variant::of(variant, result, status));
    }

    /// Completes the record. `label` is what messages will call it.
    pub fn finish(mut self, label: String) -> LoadedRecord {
        let files = self.record.files_on_disk().map(|file| file.path.as_str());
        let tensors = self.record.tensors.iter().filter_map(|tensor| tensor.from.path());
        self.record.folder = paths::enclosing_folders(&self.folder, files.chain(tensors));
        // A build may name files that must never be unpacked or restored, such as those in `.git`.
        self.record.files.retain(|file| paths::from_bundle_root(&self.record.folder, &file.path).is_some());
        LoadedRecord { label, record: self.record, blobs: self.blobs, trusted: true }
    }

    /// Keeps a file's bytes as an object, and returns the record's reference to it.
    fn add_object(&mut self, file: &SourceFile) -> File {
        let path = if file.name.contains(kernel::BUILD_OUTPUT) {
            file.name.replace(kernel::BUILD_OUTPUT, "${out}")
        } else {
            paths::relative(&self.folder, file.name.as_ref())
        };
        File { path, hash: Hash(self.blobs.insert(file.text.clone())) }
    }
}

/// Returns the contents of the file that a kernel was loaded from without compiling.
///
/// The loaded image can differ from the file: PTX is cleaned, and only one member of a fatbin is loaded. So the file
/// is read again, but the image stands in if a PTX file has changed since.
fn original_file(artifact: &Artifact) -> Blob {
    if let Some(bytes) = fs::read(&artifact.name).or_log("read a kernel file again for its record") {
        let is_fatbin = !artifact.members.is_empty();
        if is_fatbin
            || (artifact.format == Format::Ptx
                && kernel::ptx::clean(&bytes).as_bytes() == artifact.image.bytes())
        {
            return Blob::new(bytes);
        }
    }
    artifact.image.clone()
}

/// Returns the commit that is checked out in `folder`, if that is in a git repository.
fn git_commit(folder: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["rev-parse", "HEAD"]).current_dir(Path::new(".").join(folder)).stdin(Stdio::null());
    let output = git.output().or_log("ask git for the current commit")?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
