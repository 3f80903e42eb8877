//! Defines the record, which is the stored form of a run. docs/formats.md describes each field.
//!
//! Every later release must read these types from JSON, so their field names never change, and they are kept
//! separate from klab's internal types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counters::{StoredCounters, StoredStalls};
pub use super::recordings::Recording;
pub use super::status::RecordStatus;
use crate::blob::ContentId;
use crate::diagnostic::Code;
use crate::kernel::CudaCompiler;
use crate::measure::{CoarseTimer, Summary};

/// The version of the record format.
pub const VERSION: u64 = 1;

/// All that is stored about one run, except for the bytes of its objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    /// The version of the klab that wrote the record.
    pub klab: String,
    /// When the record was made, in RFC 3339.
    pub time: String,
    pub git_commit: Option<String>,
    /// The last components of the path of the workspace's folder. There are as many as any file's path has leading
    /// `..`, so that all files fit under one root when they are unpacked.
    pub folder: Vec<String>,
    pub workspace: File,
    /// The name and the value of each `--set`.
    pub overrides: Vec<(String, String)>,
    /// The files that the run read, other than the workspace, the kernels' sources and the tensors.
    pub files: Vec<File>,
    pub kernels: Vec<Kernel>,
    pub tensors: Vec<Tensor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<Recording>,
    pub device: Option<Device>,
    pub status: RecordStatus,
    /// The messages of the errors that belong to no single variant.
    pub problems: Vec<String>,
    pub variants: Vec<Variant>,
}

/// The BLAKE3 hash that names an object. It is stored in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hash(pub ContentId);

/// A file's path, with the hash of its contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// The path relative to the workspace's folder.
    pub path: String,
    pub hash: Hash,
}

/// One build of a kernel: what was asked for, and what the compiler produced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub from: KernelOrigin,
    pub defines: Vec<(String, String)>,
    pub flags: Vec<String>,
    /// The workspace's `compiler`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiler: Option<CudaCompiler>,
    /// The compiler that was used, if the source is CUDA C++.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiled_with: Option<CudaCompiler>,
    pub entries: Vec<String>,
    /// The code that was loaded, such as a cubin or PTX.
    pub image: File,
    pub ptx: Option<File>,
    pub sources: Vec<File>,
    /// Each C++ template instance as the workspace wrote it, with its symbol.
    pub instances: Vec<(String, String)>,
    /// The spilled bytes of each entry. They are stored because only the assembler's log gives them.
    pub spill_bytes: BTreeMap<String, u32>,
    pub triton: Option<Triton>,
}

/// How the workspace specified a kernel: by a path, by inline source, by a build command or by a call in Python.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelOrigin {
    File(String),
    Inline(Hash),
    Build(String),
    /// A Python file, and the JSON of the arguments and options that Triton compiled its kernel for.
    Triton {
        path: String,
        call: String,
    },
}

/// The launch settings from a Triton kernel's metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Triton {
    pub block: [u32; 3],
    pub shared: u32,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub scratch: Vec<Scratch>,
    pub descriptors: Vec<Descriptor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<Assumption>,
    /// The parameters that are not compiled in, if the kernel came from a Python file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Vec<JitParameter>>,
}

/// What a prebuilt Triton kernel assumes of one parameter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assumption {
    pub element: Option<String>,
    pub multiple_of: u32,
}

/// A parameter of a kernel in a Python file. `number` is its type and value, unless it takes a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JitParameter {
    pub name: String,
    pub number: Option<(String, String)>,
}

/// Scratch memory that a Triton kernel gets through an extra pointer parameter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    pub bytes_per_block: u64,
    pub align: u32,
}

/// A tensor descriptor that a Triton kernel takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub box_shape: Vec<u32>,
    pub element_bytes: u32,
    pub swizzle: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded_fp4: bool,
}

/// Data that came from outside the workspace, for an `init` or an `expect`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub from: TensorOrigin,
    #[serde(rename = "type")]
    pub dtype: String,
    pub shape: Vec<u64>,
    pub hash: Hash,
}

/// A Python function that the workspace names, as `FILE:NAME`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// Whether it has a default value.
    pub optional: bool,
}

/// Where a tensor came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TensorOrigin {
    /// A file, with `path` as the workspace wrote it. `key` names one tensor in a file of several.
    File { path: String, key: Option<String> },
    /// The tensor named `output` from the shell command `run`, which was given `vars` as a JSON object.
    Command { run: String, output: String, vars: String },
    /// The array for the buffer `output` from the Python function `name`. `vars` is as for a command.
    Function { name: String, output: String, vars: String },
}

/// The device that a run used. For the CPU device, `gpu` and the fields after it describe the modelled GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub kind: String,
    pub name: String,
    pub gpu: String,
    pub arch: String,
    pub sms: u32,
    pub memory: u64,
    pub l2: u64,
    pub driver: Option<String>,
}

/// The stored result of one variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variant {
    pub name: Option<String>,
    pub status: RecordStatus,
    pub vars: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gemms: Vec<Gemm>,
    pub launches: Vec<StoredLaunch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
    pub checks: Vec<Check>,
    pub buffers: Vec<Buffer>,
    pub timing: Option<Timing>,
    pub problems: Vec<String>,
}

/// The candidate that one `gemm` of the workspace used in a variant. `variant`, `step` and `sizes` identify the
/// `gemm`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gemm {
    pub variant: Option<String>,
    pub step: usize,
    pub sizes: [u64; 3],
    pub candidate: String,
    /// The candidate's launches. A plug-in has none.
    pub launches: Vec<GemmLaunch>,
}

/// One launch of a GEMM candidate: a kernel from the catalogue, or a call of cuBLAS.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GemmLaunch {
    /// A call of cuBLAS needs no PTX, though the first release stored some with it.
    pub ptx: Option<File>,
    pub cublas: bool,
    /// The launch keys, in the form that a step of a workspace has.
    pub keys: serde_json::Value,
}

/// The launch of one step. It is stored for display and comparison; a replay plans the workspace again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredLaunch {
    pub name: String,
    pub entry: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared: u32,
    pub carveout: Option<u8>,
    pub cooperative: bool,
    pub args: Vec<String>,
    pub registers: Option<u32>,
    pub spill_bytes: Option<u32>,
    pub static_shared: u32,
    pub blocks_per_sm: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<StoredCounters>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalls: Option<StoredStalls>,
}

/// How one group of steps ran in the checked launch. Like a launch, it is stored only for display and comparison.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// The positions of its steps among the variant's launches.
    pub steps: Vec<usize>,
    pub repeat: u32,
    pub until: Option<String>,
    pub rounds: u32,
}

/// The outcome of comparing one buffer with its `expect`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub buffer: String,
    pub passed: bool,
    /// A wrong kernel would have passed too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub weak: bool,
    pub compared: u64,
    pub failed: u64,
    /// The largest error, or `None` if that is not finite, which JSON cannot hold.
    pub max_abs_error: Option<f64>,
}

/// A buffer as it was after the checked launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    #[serde(rename = "type")]
    pub dtype: String,
    pub shape: Vec<u64>,
    /// Whether the buffer is compared between runs: the kernel wrote it or a check reads it, and it holds neither
    /// scratch data nor pointers.
    pub output: bool,
    /// A short checksum of the contents, in hexadecimal.
    pub digest: String,
    /// The hash of the object that holds the contents. Only bundles store that object.
    pub hash: Option<Hash>,
}

/// The timed launches of one variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub method: String,
    pub cache: String,
    pub median_us: f64,
    pub samples_us: Vec<f64>,
    /// These two are present only for a coarse timer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tick_us: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset_error_us: Option<f64>,
}

impl Timing {
    /// Summarises the samples as the run did.
    pub fn summary(&self) -> Option<Summary> {
        let offset_error_us = self.offset_error_us.unwrap_or(0.0).abs();
        let timer = self.tick_us.map(|tick_us| CoarseTimer { tick_us: tick_us.abs(), offset_error_us });
        Summary::with_timer(&self.samples_us, timer)
    }
}

/// Why a record could not be read.
pub struct ReadError {
    pub code: Code,
    /// The rest of a sentence whose subject is the record, such as "is damaged: ...".
    pub reason: String,
}

impl Record {
    /// Reads a record from JSON. The version is checked first, because another version may have other fields.
    pub fn parse(json: &[u8]) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let damaged = |error| ReadError { code: Code::DamagedRecord, reason: format!("is damaged: {error}") };
        let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
        if version != VERSION {
            let reason = format!(
                "has format version {version}, and klab {} reads version {VERSION}: it needs a newer klab",
                env!("CARGO_PKG_VERSION")
            );
            return Err(ReadError { code: Code::UnsupportedVersion, reason });
        }
        serde_json::from_slice(json).map_err(damaged)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("records have only string keys")
    }

    /// Returns each file that existed on disk during the run once, starting with the workspace.
    pub fn files_on_disk(&self) -> impl Iterator<Item = &File> {
        let sources = self.kernels.iter().flat_map(|kernel| &kernel.sources);
        let mut seen = std::collections::HashSet::new();
        // An inline source has the workspace's own path, so it is skipped as a repeat. A build's `${out}` was
        // temporary.
        let all = std::iter::once(&self.workspace).chain(&self.files).chain(sources);
        all.filter(move |file| !file.path.contains("${out}") && seen.insert(&file.path))
    }

    /// Returns the hash of each object that the record names, as often as it names it.
    pub fn object_ids(&self) -> impl Iterator<Item = ContentId> {
        let kernel_files = self
            .kernels
            .iter()
            .flat_map(|kernel| kernel.sources.iter().chain([&kernel.image]).chain(&kernel.ptx));
        let gemms = self.variants.iter().flat_map(|variant| &variant.gemms);
        let gemm_files = gemms.flat_map(|gemm| &gemm.launches).flat_map(|launch| &launch.ptx);
        let files = std::iter::once(&self.workspace).chain(&self.files).chain(kernel_files).chain(gemm_files);
        let tensors = self.tensors.iter().map(|tensor| tensor.hash);
        let outputs =
            self.variants.iter().flat_map(|variant| &variant.buffers).filter_map(|buffer| buffer.hash);
        let recordings = self.recordings.iter().flat_map(Recording::objects);
        files.map(|file| file.hash).chain(tensors).chain(recordings).chain(outputs).map(|hash| hash.0)
    }

    pub fn variant(&self, name: Option<&str>) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.name.as_deref() == name)
    }
}

impl TensorOrigin {
    /// Returns the command or function that made the tensor, and the buffer that it was made for.
    pub fn maker(&self) -> Option<(&str, &str)> {
        match self {
            Self::File { .. } => None,
            Self::Command { run: maker, output, .. } | Self::Function { name: maker, output, .. } => {
                Some((maker, output))
            }
        }
    }

    pub fn path(&self) -> Option<&str> {
        if let Self::File { path, .. } = self { Some(path) } else { None }
    }
}

impl Device {
    /// Returns the device's name as reports show it.
    pub fn title(&self) -> String {
        if self.kind == "cpu" { format!("CPU, modelling {}", self.gpu) } else { self.name.clone() }
    }
}

impl Timing {
    /// Returns a caveat if `other` was timed by another method or with another cache state.
    pub fn differs_in_method(&self, other: &Self) -> Option<String> {
        let [before, after] = [self, other].map(|timing| format!("{}, {} L2", timing.method, timing.cache));
        (before != after).then(|| format!("timed differently: {before}, then {after}"))
    }
}

impl TryFrom<String> for Hash {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(|hash| Self(ContentId(hash.into())))
    }
}

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        hash.0.to_string()
    }
}
