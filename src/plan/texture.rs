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
    /// The bits of CUDA's `borderColor`, whose four floats lie outside a texture whose mode is `Border`.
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

    /// Returns whether fetches give floats, as they must to interpolate.
    pub fn gives_floats(&self) -> bool {
        let is_normalized = self.sampling.is_some_and(|sampling| sampling.has_normalized_values);
        self.dtype.is_float() || is_normalized && self.dtype.size() < 4
    }
}
