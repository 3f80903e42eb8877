//! Defines one step of a plan: what it runs, its launch geometry and its parameter block.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{BufferId, RoundLaunch};
use crate::blob::ContentId;
use crate::diagnostic::Place;
use crate::expr::Formula;
use crate::gemm::{Scale, VendorFunction};
use crate::gpu::Geometry;
use crate::kernel::{Entry, Format};
use crate::tensor::DType;

/// One planned entry of `steps`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub kind: StepKind,
    /// A library call and a plug-in choose their own geometry when they are loaded, and have one thread here.
    pub geometry: Geometry,
    /// This replaces `geometry.grid` once the kernel's occupancy is known.
    pub late_grid: Option<LateGrid>,
    /// The packed parameter block, with zeros where `patches` go.
    pub params: Vec<u8>,
    pub patches: Vec<Patch>,
    pub args: Vec<Argument>,
    /// If the launch depends on the round of its group, the fields above describe round 0, and these the others.
    pub later_rounds: Vec<RoundLaunch>,
    /// The module variables to fill from buffers whenever the buffers are given their initial contents.
    pub globals: Vec<(String, BufferId)>,
    /// The module variables to copy into buffers after the last step.
    pub global_outputs: Vec<(String, BufferId)>,
    /// Streams are numbered in order of first use, and 0 is the default stream.
    pub stream: u32,
    pub repeat: u32,
    /// The buffers to zero before this step, as part of every launch.
    pub zero: Vec<BufferId>,
    pub place: Place,
    /// Where `grid` and `block` were set, for errors that appear only once the kernel is loaded.
    pub grid_place: Place,
    pub block_place: Place,
}

/// What a step runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepKind {
    /// A kernel that klab launches as the workspace says.
    Kernel { image: Image, entry: Entry },
    /// A call of the vendor's GEMM library.
    LibraryCall(VendorCall),
    /// A GEMM whose kernel, geometry and first parameter come from the shared library in `image`.
    Plugin { image: Image, entry: Entry, operands: Plugin },
}

/// A function of the vendor's GEMM library, and the buffers that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VendorCall {
    pub function: VendorFunction,
    /// The buffers lhs, rhs and out.
    pub matrices: [BufferId; 3],
    /// The scales of lhs and rhs.
    pub scales: [Option<(BufferId, Scale)>; 2],
}

/// The buffers that a plug-in is given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    /// The buffers lhs, rhs and out.
    pub matrices: [BufferId; 3],
    pub workspace: Option<BufferId>,
    pub slice: Option<BufferId>,
}

impl Plugin {
    /// The size of the opaque first parameter, which the plug-in fills.
    pub const PARAMS_BYTES: u32 = 1024;
}

/// The compiled code that a device loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// The file as diagnostics name it.
    pub name: String,
    pub format: Format,
    pub code: ContentId,
    /// The PTX's label for diagnostics, and its text.
    pub ptx: Option<(String, ContentId)>,
    pub ptx_version: Option<(u32, u32)>,
}

/// A grid whose size depends on `kernel.blocks_per_sm` or `kernel.max_clusters`, which are known only once the kernel
/// is loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateGrid {
    pub axes: Vec<Formula>,
    /// The axes count threads (`threads:`) rather than blocks (`grid:`).
    pub counts_threads: bool,
}

/// A part of the parameter block that depends on an address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub offset: u32,
    pub value: PatchValue,
}

/// What the worker writes at a patch's offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PatchValue {
    /// The address of a buffer, plus this many bytes.
    Address(BufferId, i64),
    TensorMap(TensorMap),
    /// The handle of a texture or a surface of this buffer.
    Texture(BufferId, super::Texture),
}

/// A tensor map as the driver takes it: every list has the innermost axis first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap<Buffer = BufferId> {
    /// Where the tensor starts. In a map that a program made, this is a device address.
    pub buffer: Buffer,
    pub dtype: DType,
    /// Loads round f32 to tf32.
    pub tf32: bool,
    pub dims: Vec<u64>,
    /// The stride in bytes of each axis but the innermost.
    pub strides: Vec<u64>,
    pub box_dims: Vec<u32>,
    pub element_strides: Vec<u32>,
    /// The interleave, the swizzle and the L2 promotion are in bytes. As in the driver, 0 means none.
    pub interleave: u32,
    pub swizzle: u32,
    pub l2_promotion: u32,
    /// Out-of-bounds elements read as NaN, not zero.
    pub nan_fill: bool,
    /// The bytes that the swizzle keeps together: 16, or with a swizzle of 128 also 32 or 64.
    pub swizzle_atom: u32,
    /// With this, `dtype` is a byte, and `dims` and `box_dims` count the packed elements.
    pub packing: Option<Packing>,
    /// With this, the box has the channels of one pixel.
    pub im2col: Option<Im2col>,
}

/// How a tensor map copies elements of less than a byte, which global memory holds with no gaps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Packing {
    /// Shared memory has no gaps either.
    Four,
    /// In shared memory, each 16 elements are padded to 16 bytes.
    FourPadded,
    SixPadded,
}

/// What an im2col tensor map has beyond a tiled one. A corner has an offset for each spatial axis, innermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Im2col {
    /// The number of pixels that one copy moves.
    pub pixels: u32,
    /// The first position of the filter, from the image's first pixel.
    pub lower_corner: Vec<i32>,
    /// The last position of the filter, from the image's last pixel.
    pub upper_corner: Vec<i32>,
}

impl Im2col {
    pub const MAX_PIXELS: u32 = 1024;

    /// Returns the offsets that a corner may have along each of this many spatial axes, which share 16 bits.
    pub fn corner_range(axes: usize) -> RangeInclusive<i32> {
        let limit = 1 << (16 / axes - 1);
        -limit..=limit - 1
    }

    pub fn is_within_limits(&self) -> bool {
        let range = Self::corner_range(self.lower_corner.len());
        let mut offsets = self.lower_corner.iter().chain(&self.upper_corner);
        (1..=Self::MAX_PIXELS).contains(&self.pixels) && offsets.all(|offset| range.contains(offset))
    }
}

impl Packing {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Four, Self::FourPadded, Self::SixPadded].into_iter().find(|packing| packing.name() == name)
    }

    /// Returns the name that PTX gives the element type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Four => "b4x16",
            Self::FourPadded => "b4x16_p64",
            Self::SixPadded => "b6x16_p32",
        }
    }

    /// Returns the bits of an element in global memory.
    pub fn bits(self) -> u64 {
        if self == Self::SixPadded { 6 } else { 4 }
    }
}

/// One item of `args`, for reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    /// The index of its first kernel parameter. With `dedup`, a repeated argument shares the first one's.
    pub index: usize,
    /// The parameter's name, if `args` gave it by name.
    pub name: Option<String>,
    pub value: ArgValue,
    /// The kernel reads it through the non-coherent cache.
    pub read_only_cached: bool,
    pub place: Place,
}

/// An argument's value, as reports show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArgValue {
    Buffer(BufferId),
    /// Any other value as text, such as `i32 4096`, with the buffers that it points into.
    Other {
        text: String,
        buffers: Vec<BufferId>,
    },
}

/// A range of bytes in the parameter block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParamBytes {
    pub offset: u32,
    pub size: u32,
    /// The index of the kernel parameter, or `None` for padding.
    pub param: Option<usize>,
}

impl TensorMap {
    pub const BYTES: usize = 128;

    /// Returns the same map over the memory at a device address.
    pub fn at(self, address: u64) -> TensorMap<u64> {
        TensorMap {
            buffer: address,
            dtype: self.dtype,
            tf32: self.tf32,
            dims: self.dims,
            strides: self.strides,
            box_dims: self.box_dims,
            element_strides: self.element_strides,
            interleave: self.interleave,
            swizzle: self.swizzle,
            l2_promotion: self.l2_promotion,
            nan_fill: self.nan_fill,
            swizzle_atom: self.swizzle_atom,
            packing: self.packing,
            im2col: self.im2col,
        }
    }
}

impl Step {
    /// Returns the code that the step loads. A library call has none.
    pub fn image(&self) -> Option<&Image> {
        match &self.kind {
            StepKind::Kernel { image, .. } | StepKind::Plugin { image, .. } => Some(image),
            StepKind::LibraryCall { .. } => None,
        }
    }

    /// Returns the signature of the step's kernel. A library call has none.
    pub fn entry(&self) -> Option<&Entry> {
        match &self.kind {
            StepKind::Kernel { entry, .. } | StepKind::Plugin { entry, .. } => Some(entry),
            StepKind::LibraryCall { .. } => None,
        }
    }

    /// Returns the symbol of the step's kernel, or the name of the library function that it calls.
    pub fn symbol(&self) -> &str {
        match &self.kind {
            StepKind::Kernel { entry, .. } | StepKind::Plugin { entry, .. } => &entry.name,
            StepKind::LibraryCall(call) => call.function.name(),
        }
    }

    /// Describes the launch on one line, such as `saxpy  grid 4×2  block 32×8  cluster 2  shared 48 KiB`.
    pub fn describe_launch(&self, geometry: &Geometry) -> String {
        if *geometry == self.geometry {
            let chooser = match &self.kind {
                StepKind::Kernel { .. } => None,
                StepKind::LibraryCall { .. } => Some("the library"),
                StepKind::Plugin { image, .. } => Some(image.name.as_str()),
            };
            if let Some(chooser) = chooser {
                return format!("{}  with the dimensions that {chooser} gives", self.name);
            }
        }
        let mut parts =
            vec![self.name.clone(), format!("grid {}", geometry.grid), format!("block {}", geometry.block)];
        if let Some(axes) = geometry.threads {
            let launched = u128::from(geometry.grid.count()) * u128::from(geometry.block.count());
            let requested = axes.into_iter().map(u128::from).fold(1, u128::saturating_mul);
            if launched > requested {
                parts.push(format!("surplus threads {}", launched - requested));
            }
        }
        if let Some(cluster) = geometry.cluster {
            parts.push(format!("cluster {cluster}"));
        }
        if geometry.shared > 0 {
            parts.push(format!("shared {}", crate::text::bytes(geometry.shared.into())));
        }
        if let Some(percent) = geometry.carveout {
            parts.push(format!("carveout {percent}%"));
        }
        if geometry.cooperative {
            parts.push("cooperative".into());
        }
        if self.stream > 0 {
            parts.push(format!("stream {}", self.stream));
        }
        if self.repeat > 1 {
            parts.push(format!("repeat {}", self.repeat));
        }
        parts.join("  ")
    }

    /// Returns the ranges of the parameter block in order, including padding.
    pub fn layout(&self) -> Vec<ParamBytes> {
        let mut layout = Vec::new();
        let mut end = 0;
        for (index, param) in self.entry().iter().flat_map(|entry| &entry.params).enumerate() {
            if param.offset > end {
                layout.push(ParamBytes { offset: end, size: param.offset - end, param: None });
            }
            layout.push(ParamBytes { offset: param.offset, size: param.size, param: Some(index) });
            end = param.offset + param.size;
        }
        layout
    }
}
