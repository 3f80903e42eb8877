//! Defines `LoadedRecord`, a record together with its objects, and plans it again for a replay.
//!
//! Planning takes every kernel, tensor and GEMM candidate from the record. It reads no file, and runs no compiler
//! or command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{self, File, KernelOrigin, Record, TensorOrigin};
use crate::blob::{Blob, Blobs};
use crate::cache::CacheUse;
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::files::join_normalized;
use crate::gemm::{Candidate, CandidateRequest};
use crate::gpu::{Gpu, VendorResources};
use crate::kernel::{self, Artifact, LaunchHints, SourceFile};
use crate::outcome::DeviceInfo;
use crate::plan::{
    self, FunctionCall, FunctionRequest, GemmSite, KernelRequest, Materials, Planned, Recorded, Request,
    Signature, StoredTensor, TensorRequest,
};
use crate::tensor::{DType, element_count};
use crate::text;

/// A record together with its objects, from a history or a bundle.
#[derive(Clone, Debug)]
pub struct LoadedRecord {
    /// What messages call the record, such as `run 13` or `base/saxpy.klab`.
    pub label: String,
    pub record: Record,
    /// The objects. Some may be absent, because a history does not keep large tensors.
    pub blobs: Blobs,
    /// Whether the record may pass the size limits and load shared libraries.
    pub trusted: bool,
}

impl LoadedRecord {
    /// Returns the bytes of one of the record's files.
    pub fn content(&self, file: &File) -> Result<&Blob, Diagnostic> {
        let lost = || {
            Diagnostic::error(
                Code::DamagedRecord,
                format!("{} has lost its copy of {}", self.label, file.path),
            )
        };
        self.blobs.get(file.hash.0).ok_or_else(lost)
    }

    /// Returns the text of the workspace.
    pub fn workspace_text(&self) -> Result<String, Diagnostic> {
        Ok(String::from_utf8_lossy(self.content(&self.record.workspace)?.bytes()).into_owned())
    }

    /// Returns the workspace's path relative to the bundle root.
    pub fn workspace_path(&self) -> PathBuf {
        self.record.folder.iter().collect::<PathBuf>().join(&self.record.workspace.path)
    }

    /// Returns the name under which klab knows the record's GPU, so that the CPU device can model it.
    pub fn gpu_name(&self) -> Option<String> {
        let device = self.record.device.as_ref()?;
        [&device.gpu, &device.arch].into_iter().find(|name| Gpu::named(name).is_ok()).cloned()
    }

    /// Plans the recorded workspace for `device`. `extra_blobs` may supply the tensors that a history left out.
    pub fn plan(&self, device: &DeviceInfo, extra_blobs: &Blobs) -> Result<Planned, Failure> {
        let _limit = self.memory_limit();
        let gpu = &device.gpu;
        let text = self.workspace_text()?;
        let path = self.workspace_path();
        let request = Request { gpu: self.with_saved_sizes(gpu), overrides: self.record.overrides.clone() };
        let folder = super::paths::folder_of(&path);
        let mut materials = RecordedMaterials {
            saved: self,
            folder,
            gpu,
            assemble: !device.is_gpu(),
            extra_blobs,
            loaded: Vec::new(),
            variable_bytes: 0,
            left_out: Vec::new(),
        };
        let planned = plan::plan(&path.display().to_string(), &text, &request, &mut materials);
        let mut left_out = materials.left_out;
        let mut planned = planned.map_err(|mut failure| {
            // The failure may be that `expect` names a candidate that cannot run here, which is not the user's
            // mistake.
            if !left_out.is_empty() {
                failure.status = Status::Unavailable;
            }
            failure.diagnostics.append(&mut left_out);
            failure
        })?;
        planned.warnings.append(&mut left_out);
        self.restrict(&mut planned)?;
        Ok(planned)
    }

    /// Returns `gpu` with the SM count, memory and L2 size of the record's device, so that sizes computed from
    /// `device.sms` and similar values stay the same.
    fn with_saved_sizes(&self, gpu: &Gpu) -> Gpu {
        let Some(saved) = &self.record.device else { return gpu.clone() };
        let mut launches = self.record.variants.iter().flat_map(|variant| &variant.launches);
        // A cooperative grid must fit the GPU that it really runs on.
        let sms = if launches.any(|launch| launch.cooperative) { gpu.sms } else { saved.sms.max(1) };
        Gpu { sms, memory: saved.memory, l2: saved.l2, ..gpu.clone() }
    }

    /// Returns the build that was made for exactly this request.
    pub fn kernel_for(&self, wanted: &KernelRequest) -> Option<&record::Kernel> {
        self.builds_of(wanted).find(|kernel| {
            (&kernel.defines, &kernel.flags, kernel.compiler)
                == (&wanted.defines, &wanted.flags, wanted.compiler)
        })
    }

    /// Returns the build for this request or, failing that, the only build of the same source. A request can differ
    /// on another GPU, because macros may use values such as `device.cc`.
    pub fn nearest_kernel(&self, wanted: &KernelRequest) -> Option<&record::Kernel> {
        if let Some(kernel) = self.kernel_for(wanted) {
            return Some(kernel);
        }
        match self.builds_of(wanted).collect::<Vec<_>>()[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Returns the builds of the requested source and entries, whatever their macros and flags.
    fn builds_of(&self, wanted: &KernelRequest) -> impl Iterator<Item = &record::Kernel> + use<'_> {
        let from = KernelOrigin::from(&wanted.source);
        let source = wanted.source.clone();
        let has_source = move |kernel: &record::Kernel| match (&kernel.from, &source) {
            (KernelOrigin::Build(recorded), kernel::Source::Command { run, .. }) => {
                run.is_recorded_as(recorded)
            }
            (recorded, _) => *recorded == from,
        };
        let entries = wanted.entries.clone();
        self.record.kernels.iter().filter(move |kernel| has_source(kernel) && kernel.entries == entries)
    }

    /// Rebuilds a recorded kernel's artifact, with its files named as if the workspace were in `folder`. If its
    /// machine code cannot run on `gpu`, its PTX is used instead.
    pub fn artifact(
        &self,
        kernel: &record::Kernel,
        folder: &Path,
        gpu: &Gpu,
    ) -> Result<Arc<Artifact>, Failure> {
        let source = |file: &File| {
            let name = join_normalized(folder, file.path.replace("${out}", kernel::BUILD_OUTPUT))
                .display()
                .to_string();
            self.content(file).map(|text| SourceFile { name, text: text.clone() })
        };
        let image = source(&kernel.image)?;
        let ptx = kernel.ptx.as_ref().map(source).transpose()?;
        let mut artifact = kernel::from_image(&image, ptx.as_ref(), &gpu.arch)?;
        for entry in &mut artifact.entries {
            if let VendorResources::Nvidia { registers: Some(_), spill_bytes } = &mut entry.resources.vendor {
                *spill_bytes = kernel.spill_bytes.get(&entry.name).copied();
            }
        }
        if let Some(ptx) = ptx
            && artifact.runs_on(gpu).is_err()
        {
            artifact = kernel::from_image(&ptx, None, &gpu.arch)?;
        }
        self.check_kernel(&artifact, 0)?;
        artifact.runs_on(gpu).map_err(Failure::unavailable)?;
        Ok(Arc::new(
            Artifact {
                name: image.name,
                sources: kernel.sources.iter().map(source).collect::<Result<_, _>>()?,
                instances: kernel.instances.clone(),
                hints: kernel.triton.as_ref().map(LaunchHints::from),
                provenance: kernel.compiled_with.map(kernel::Provenance::new),
                ..artifact
            }
            .with_declarations(),
        ))
    }

    /// Returns the tensor that was recorded for exactly this request.
    pub fn tensor_for(&self, wanted: &TensorRequest) -> Option<&record::Tensor> {
        let from = TensorOrigin::from(&wanted.origin);
        let has_origin = |tensor: &record::Tensor| match (&tensor.from, &from, &wanted.origin) {
            (
                TensorOrigin::Command { run, output, vars },
                TensorOrigin::Command { output: wanted_output, vars: wanted_vars, .. },
                plan::Origin::Command { call, .. },
            ) => call.command.is_recorded_as(run) && output == wanted_output && vars == wanted_vars,
            (recorded, ..) => *recorded == from,
        };
        self.record.tensors.iter().find(|tensor| has_origin(tensor) && has_type_and_shape(tensor, wanted))
    }

    /// Returns the tensor for this request or, failing that, the output of the same command or function with the same name, type and
    /// shape. A request can differ on another GPU, because vars may depend on the device.
    pub fn nearest_tensor(&self, wanted: &TensorRequest) -> Option<&record::Tensor> {
        let from = TensorOrigin::from(&wanted.origin);
        let is_same_output = |tensor: &&record::Tensor| {
            from.maker().is_some()
                && tensor.from.maker() == from.maker()
                && has_type_and_shape(tensor, wanted)
        };
        self.tensor_for(wanted).or_else(|| self.record.tensors.iter().find(is_same_output))
    }

    /// Returns a recorded tensor with its bytes, which come from the record's objects or from `extra_blobs`.
    pub fn tensor(&self, tensor: &record::Tensor, extra_blobs: &Blobs) -> Result<StoredTensor, Diagnostic> {
        let name = match &tensor.from {
            TensorOrigin::File { path, .. } => path,
            TensorOrigin::Command { output, .. } | TensorOrigin::Function { output, .. } => output,
        };
        let bytes = self.blobs.get(tensor.hash.0).or(extra_blobs.get(tensor.hash.0)).ok_or_else(|| {
            let largest = text::bytes(super::history::MAX_INPUT_BYTES);
            Diagnostic::error(Code::DamagedRecord, format!("{} has no copy of the data `{name}`", self.label))
                .help(format!("history copies inputs of up to {largest}; `klab save` keeps any"))
        })?;
        let dtype = DType::parse(&tensor.dtype)?;
        let size = element_count(&tensor.shape).and_then(|count| count.checked_mul(dtype.size()));
        if size != Some(bytes.bytes().len() as u64) {
            return Err(Diagnostic::error(
                Code::DamagedRecord,
                format!("{} is damaged: `{name}` does not fit its shape", self.label),
            ));
        }
        Ok(StoredTensor { dtype, shape: tensor.shape.clone(), bytes: bytes.clone() })
    }

    /// Returns the error for a workspace that asks for something that the record does not hold.
    pub fn missing_error(&self, what: &str) -> Diagnostic {
        Diagnostic::error(Code::DamagedRecord, format!("{} does not hold this {what}", self.label))
    }
}

fn has_type_and_shape(tensor: &record::Tensor, wanted: &TensorRequest) -> bool {
    wanted.dtype.is_none_or(|dtype| dtype.name() == tensor.dtype)
        && wanted.shape.is_none_or(|shape| shape == tensor.shape)
}

/// Answers the planner's requests from a record.
struct RecordedMaterials<'a> {
    saved: &'a LoadedRecord,
    folder: &'a Path,
    gpu: &'a Gpu,
    /// Whether to check PTX and find its registers, which a GPU's driver would do itself.
    assemble: bool,
    extra_blobs: &'a Blobs,
    /// The artifacts rebuilt so far, so that variants with the same kernel share one.
    loaded: Vec<(&'a record::Kernel, Arc<Artifact>)>,
    /// The size of their variables, if the record is untrusted.
    variable_bytes: u64,
    /// A warning for each GEMM candidate that cannot run here.
    left_out: Vec<Diagnostic>,
}

impl Materials for RecordedMaterials<'_> {
    fn kernel(&mut self, wanted: &KernelRequest) -> Result<Arc<Artifact>, Failure> {
        let kernel = self.saved.nearest_kernel(wanted).ok_or_else(|| self.saved.missing_error("kernel"))?;
        if let Some((_, artifact)) = self.loaded.iter().find(|(loaded, _)| std::ptr::eq(*loaded, kernel)) {
            return Ok(artifact.clone());
        }
        let mut artifact = self.saved.artifact(kernel, self.folder, self.gpu)?;
        // An assembler writes out every variable that has an initialiser, so this comes first.
        self.variable_bytes = self.saved.check_kernel(&artifact, self.variable_bytes)?;
        if self.assemble && artifact.format == kernel::Format::Ptx {
            kernel::add_resources(Arc::make_mut(&mut artifact), &self.gpu.arch, CacheUse::Reuse)?;
        }
        self.loaded.push((kernel, artifact.clone()));
        Ok(artifact)
    }

    fn tensor(&mut self, wanted: &TensorRequest) -> Result<StoredTensor, Failure> {
        let tensor = self.saved.nearest_tensor(wanted).ok_or_else(|| self.saved.missing_error("data"))?;
        Ok(self.saved.tensor(tensor, self.extra_blobs)?)
    }

    fn function(&mut self, wanted: &FunctionRequest) -> Result<Signature, Failure> {
        Ok(self.saved.signature(&wanted.name)?)
    }

    fn recording(&mut self, call: &FunctionCall, _: &[String], _: &Blobs) -> Result<Arc<Recorded>, String> {
        self.saved.recording(call, self.gpu)
    }

    fn gemm(&mut self, site: &GemmSite, _: &CandidateRequest) -> Result<Vec<Candidate>, Failure> {
        self.saved.candidates(site, self.gpu, &mut self.left_out)
    }
}
