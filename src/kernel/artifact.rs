//! A built kernel file: the image a device loads, and what it declares.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::LaunchHints;
use crate::blob::Blob;
use crate::diagnostic::Place;
use crate::gpu::{Dim3, Resources};
use crate::tensor::DType;

#[derive(Clone, Debug)]
pub struct Artifact {
    /// The file as diagnostics name it.
    pub name: String,
    pub format: Format,
    pub image: Blob,
    /// Cleaned for the assembler, its lines unmoved. The same as `image` when that is PTX.
    pub ptx: Option<SourceFile>,
    /// As `sm_90a` or `gfx942`.
    pub target: Option<String>,
    pub ptx_version: Option<(u32, u32)>,
    pub entries: Vec<Entry>,
    pub globals: Vec<Global>,
    /// What it was compiled from, the main file first.
    pub sources: Vec<SourceFile>,
    /// Each template instance that was asked for, as it was written, and its symbol.
    pub instances: Vec<(String, String)>,
    /// What a fatbin or a bundle holds, as `sm_80` and `compute_90`; `image` is the one of them that suits the GPU.
    pub members: Vec<String>,
    pub hints: Option<LaunchHints>,
}

impl Artifact {
    /// With nothing declared yet.
    pub(super) fn new(name: &str, format: Format, image: Blob) -> Self {
        Self {
            name: name.into(),
            format,
            image,
            ptx: None,
            target: None,
            ptx_version: None,
            entries: Vec::new(),
            globals: Vec::new(),
            sources: Vec::new(),
            instances: Vec::new(),
            members: Vec::new(),
            hints: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Ptx,
    Cubin,
    /// AMD's.
    CodeObject,
    /// A shared library: host code, which a worker loads and so runs.
    Library,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceFile {
    pub name: String,
    pub text: Blob,
}

impl SourceFile {
    pub fn new(name: impl Into<String>, text: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), text: Blob::new(text) }
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.text.bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The symbol.
    pub name: String,
    /// The C++ name without its parameter list, as `sgemm<32>`; else the symbol.
    pub display: String,
    pub params: Vec<Param>,
    pub bounds: Bounds,
    pub resources: Resources,
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    /// In the packed parameter block.
    pub offset: u32,
    pub size: u32,
    pub align: u32,
    pub ty: ParamType,
    /// The kernel reads what it points to through the non-coherent cache (`ld.global.nc`).
    pub read_only_cached: bool,
}

/// What the signature settles about a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParamType {
    /// PTX declares signed integers as `.u32` too, so this does not settle the sign; a `.u64` may also be a pointer.
    Integer,
    Float(DType),
    /// `align` is what `.ptr .align` asks of the address.
    Pointer {
        align: Option<u32>,
    },
    /// Only the size is known: `.b32`, or any parameter of a cubin.
    Bits,
    /// A struct or an array by value.
    Bytes,
}

/// The dimensions that a kernel insists on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub required_block: Option<Dim3>,
    pub max_threads: Option<u32>,
    pub required_cluster: Option<Dim3>,
    pub explicit_cluster: bool,
    pub max_cluster_blocks: Option<u32>,
}

/// A `__constant__` or `__device__` variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Global {
    pub name: String,
    pub display: String,
    pub size: u64,
    pub constant: bool,
    /// Its initial value, when it is a single number.
    pub value: Option<crate::tensor::Number>,
}
