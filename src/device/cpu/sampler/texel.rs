//! Converts texels from memory or from a border colour, and to the registers that a fetch gives.

use half::f16;

use crate::bytes::little_endian;
use crate::plan::Texture;
use crate::tensor::DType;

/// The bits of each channel, in the texture's own type. A channel that the texture does not have is 0.
#[derive(Clone, Copy, Default)]
pub struct Texel(pub [u32; 4]);

impl Texel {
    pub fn from_bytes(texture: &Texture, bytes: &[u8]) -> Self {
        let mut channels = [0; 4];
        for (channel, bytes) in channels.iter_mut().zip(bytes.chunks(texture.dtype.size() as usize)) {
            *channel = little_endian(bytes) as u32;
        }
        Self(channels)
    }

    /// Converts a border colour to the texture's type, as a GPU does before it filters.
    pub fn of_border(texture: &Texture, colour: [u32; 4]) -> Self {
        let mut channels = [0; 4];
        for (channel, bits) in channels[..texture.channels as usize].iter_mut().zip(colour) {
            *channel = match texture.dtype {
                DType::F32 => bits,
                DType::F16 => truncated_half(f32::from_bits(bits)).into(),
                dtype if texture.gives_floats() => normalized_integer(dtype, f32::from_bits(bits)) as u32,
                _ => bits,
            };
        }
        Self(channels)
    }

    /// Returns what a fetch gives with no filtering.
    pub fn unfiltered(self, texture: &Texture) -> [u32; 4] {
        self.0.map(|bits| match texture.dtype {
            DType::F32 => bits,
            DType::F16 => widened_half(bits as u16),
            dtype if texture.gives_floats() => fraction_of(integer(dtype, bits), largest(dtype)),
            dtype => integer(dtype, bits) as u32,
        })
    }
}

pub fn integer(dtype: DType, bits: u32) -> i32 {
    match dtype {
        DType::U8 => (bits as u8).into(),
        DType::I8 => (bits as i8).into(),
        DType::U16 => (bits as u16).into(),
        DType::I16 => (bits as i16).into(),
        _ => bits as i32,
    }
}

/// Returns the integer that is read as 1.
fn largest(dtype: DType) -> i32 {
    match dtype {
        DType::U8 => u8::MAX.into(),
        DType::I8 => i8::MAX.into(),
        DType::U16 => u16::MAX.into(),
        _ => i16::MAX.into(),
    }
}

/// Returns the bits of the float that a normalized integer stands for.
pub fn fraction_of(value: i32, largest: i32) -> u32 {
    (value as f32 / largest as f32).max(-1.0).to_bits()
}

/// Converts a float to a normalized integer. A GPU keeps four more bits while it scales, and rounds a tie towards zero.
fn normalized_integer(dtype: DType, value: f32) -> i32 {
    let bits = largest(dtype).count_ones();
    let lowest = if matches!(dtype, DType::I8 | DType::I16) { -1.0 } else { 0.0 };
    let fixed = (value.clamp(lowest, 1.0) * (16 << bits) as f32) as i32;
    fixed.signum() * ((fixed.abs() - (fixed.abs() >> bits) + 7) >> 4)
}

fn truncated_half(value: f32) -> u16 {
    if value.is_nan() {
        // The high bits of its payload stay, and it does not become an infinity.
        let (sign_and_exponent, payload) = (value.to_bits() >> 16 & 0xfc00, value.to_bits() >> 13 & 0x3ff);
        return (sign_and_exponent | payload.max(1)) as u16;
    }
    let nearest = f16::from_f32(value);
    nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs())
}

/// Converts an `f16` to the bits of an `f32`. A signalling NaN stays one.
fn widened_half(bits: u16) -> u32 {
    let value = f16::from_bits(bits);
    if value.is_nan() {
        return u32::from(bits & 0x8000) << 16 | f32::INFINITY.to_bits() | u32::from(bits & 0x3ff) << 13;
    }
    value.to_f32().to_bits()
}
