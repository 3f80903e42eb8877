//! Defines a kernel's arguments as they were written.

use super::overlay;
use crate::workspace::{Located, Text};

/// The value of `args`.
#[derive(Clone, Debug)]
pub enum Args {
    /// The arguments in the order of the kernel's parameters.
    Listed(Vec<Located<Arg>>),
    Named {
        /// The innermost map. Each of its names must be a parameter of some step that has this map.
        own: Vec<(Text, Located<Arg>)>,
        /// The maps around it. They may be meant for other kernels too, so they only fill in what `own` leaves out.
        inherited: Vec<(Text, Located<Arg>)>,
    },
}

impl Args {
    pub(super) fn with_defaults(
        args: Option<&Located<Self>>,
        defaults: Option<&Located<Self>>,
    ) -> Option<Located<Self>> {
        let mut args = args.or(defaults)?.clone();
        if let (Self::Named { inherited, .. }, Some(Self::Named { own: outer, inherited: outermost })) =
            (&mut args.value, defaults.map(|defaults| &defaults.value))
        {
            *inherited = overlay(&overlay(outermost, outer), inherited);
        }
        Some(args)
    }
}

/// One kernel argument, or one member of a struct argument.
#[derive(Clone, Debug)]
pub enum Arg {
    Null,
    /// A buffer's name or an expression.
    Bare(Text),
    Scalar {
        dtype: Text,
        value: Text,
    },
    /// The address of a buffer, moved by some bytes.
    Pointer {
        buffer: Text,
        byte_offset: Option<Text>,
    },
    Struct(StructArg),
    Bytes(Vec<u8>),
    TensorMap(Box<TensorMap>),
    TritonDescriptor(Box<TensorMap>),
    /// A texture or a surface.
    Texture(Box<Texture>),
    NumbaArray(Text),
    /// A string, for a constexpr of a Python kernel.
    Text(Text),
    /// A Python expression, likewise.
    Constexpr(Text),
    /// A tuple of arguments, for a Python kernel. The items of a named tuple have names.
    Tuple(Vec<(Option<Text>, Located<Arg>)>),
}

/// A struct that is passed by value.
#[derive(Clone, Debug)]
pub struct StructArg {
    pub members: Vec<Member>,
    pub align: Option<Text>,
    pub size: Option<Text>,
}

/// One member of a struct argument. Without `at`, it lies where C would put it.
#[derive(Clone, Debug)]
pub struct Member {
    pub at: Option<Text>,
    pub arg: Located<Arg>,
}

/// The description of a TMA tensor map.
#[derive(Clone, Debug)]
pub struct TensorMap {
    pub buffer: Text,
    /// Whether the buffer gets leading axes of length 1 to match the rank of `box`. The GEMM kernels in older
    /// records need this to accept both one matrix and a stack of them.
    pub takes_rank_of_box: bool,
    /// Only a generated step has this.
    pub layout: Option<super::MapLayout>,
    pub box_shape: Option<Located<Vec<Text>>>,
    pub dtype: Option<Text>,
    pub element_strides: Option<Located<Vec<Text>>>,
    pub swizzle: Option<Text>,
    pub interleave: Option<Text>,
    pub l2_promotion: Option<Text>,
    /// Whether `oob_fill` is `nan` rather than `zero`.
    pub nan_fill: Option<Located<bool>>,
    pub swizzle_atom: Option<Text>,
    pub im2col: Option<Located<Im2col>>,
}

/// The `im2col` of a tensor map. A corner has an offset for each axis between the first and the last.
#[derive(Clone, Debug)]
pub struct Im2col {
    pub channels: Text,
    pub pixels: Text,
    pub lower_corner: Option<Located<Vec<Text>>>,
    pub upper_corner: Option<Located<Vec<Text>>>,
}

/// The description of a texture or a surface.
#[derive(Clone, Debug)]
pub struct Texture {
    pub buffer: Text,
    pub is_surface: bool,
    pub channels: Option<Text>,
    /// One of `keys::TEXTURE_LAYOUTS`.
    pub layout: &'static str,
    pub is_linear: Option<bool>,
    /// One of `keys::ADDRESS_MODES` for every axis, or one for each.
    pub address: Vec<&'static str>,
    /// One number for every channel, or one for each.
    pub border: Option<Located<Vec<Text>>>,
    pub has_normalized_coordinates: Option<bool>,
    pub has_normalized_values: bool,
}

impl Texture {
    /// Returns whether it has a key that means something only for coordinates that are floats.
    pub fn has_coordinate_options(&self) -> bool {
        self.is_linear.is_some() || !self.address.is_empty() || self.has_normalized_coordinates.is_some()
    }
}
