//! Describes a texture or a surface, apart from where its memory is. A *texel* is one element, of 1, 2 or 4 channels.

use serde::{Deserialize, Serialize};

use crate::tensor::DType;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Texture {
    /// The type of one channel.
    pub dtype: DType,
    pub channels: u32,
    pub shape: TextureShape,
    /// The width, the height and the depth in texels. Layers and the faces of cubes count as depth.
    pub size: [u64; 3],
    /// The bytes from one row to the next. Each slice follows the last row of the one before.
    pub pitch: u64,
    /// This is `None` for a surface.
    pub sampling: Option<Sampling>,
}

/// Which instructions a texture is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TextureShape {
    /// Plain memory, for `tex1Dfetch`.
    Linear,
    /// A line, a plane or a volume, by its number of axes.
    Plain(u8),
    /// Layers of lines or of planes.
    Layered(u8),
    Cube,
    LayeredCube,
}

impl TextureShape {
    pub fn is_cube(self) -> bool {
        matches!(self, Self::Cube | Self::LayeredCube)
    }

    pub fn is_layered(self) -> bool {
        matches!(self, Self::Layered(_) | Self::LayeredCube)
    }

    /// Returns how many axes one layer or face has.
    pub fn axes(self) -> usize {
        match self {
            Self::Linear => 1,
            Self::Plain(axes) | Self::Layered(axes) => axes.into(),
            Self::Cube | Self::LayeredCube => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sampling {
    /// Fetches interpolate between texels.
    pub is_linear: bool,
    pub address: [AddressMode; 3],
    /// Coordinates run from 0 to 1.
    pub has_normalized_coordinates: bool,
    /// Integers of 8 and 16 bits are read as floats from 0 or -1 to 1.
    pub has_normalized_values: bool,
    /// The bits of CUDA's `borderColor`, which lies outside a texture whose mode is `Border`. They are floats only if
    /// fetches give floats.
    pub border: [u32; 4],
}

impl Sampling {
    pub fn has_border(&self) -> bool {
        self.address.contains(&AddressMode::Border)
    }
}

/// What a coordinate outside a texture means. The values are CUDA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AddressMode {
    Wrap = 0,
    Clamp = 1,
    Mirror = 2,
    Border = 3,
}

impl Texture {
    /// The types that a channel can have.
    pub const TYPES: [DType; 8] =
        [DType::U8, DType::U16, DType::U32, DType::I8, DType::I16, DType::I32, DType::F16, DType::F32];

    pub fn texel_bytes(&self) -> u64 {
        self.dtype.size() * u64::from(self.channels)
    }

    /// Returns the integer that a channel of a border colour is, where fetches give integers. Only its low bits count.
    pub fn border_integer(&self, bits: u32) -> i128 {
        match self.dtype {
            DType::U8 => (bits as u8).into(),
            DType::I8 => (bits as i8).into(),
            DType::U16 => (bits as u16).into(),
            DType::I16 => (bits as i16).into(),
            DType::I32 => (bits as i32).into(),
            _ => bits.into(),
        }
    }

    /// Returns whether fetches give floats, as they must to interpolate.
    pub fn gives_floats(&self) -> bool {
        let is_normalized = self.sampling.is_some_and(|sampling| sampling.has_normalized_values);
        self.dtype.is_float() || is_normalized && self.dtype.size() < 4
    }
}
