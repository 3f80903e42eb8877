//! Finds the texels that a coordinate means on one axis of a texture.

use super::{FULL_WEIGHT, WEIGHT_BITS};
use crate::plan::{AddressMode, Sampling, Texture, TextureShape};

/// A *position* counts halves of a weight's step from the start of an axis, which is enough to round a weight.
const POSITION_BITS: u32 = WEIGHT_BITS + 1;
const HALF_TEXEL: i64 = 1 << (POSITION_BITS - 1);
/// A coordinate beyond this is outside every texture, and is an even number.
const FAR: f64 = (1 << 30) as f64;

/// The two texels around a coordinate. An index is `None` in the border.
#[derive(Clone, Copy)]
pub struct Neighbours {
    pub indices: [Option<u64>; 2],
    /// The weight of the second, which is less than `FULL_WEIGHT`.
    pub weight: u32,
}

impl Neighbours {
    pub fn exactly(index: Option<u64>) -> Self {
        Self { indices: [index; 2], weight: 0 }
    }
}

pub struct Axis {
    size: i64,
    mode: AddressMode,
    /// How many bits of a normalized coordinate's fraction count. This is `None` if coordinates count texels.
    fraction_bits: Option<u32>,
}

impl Axis {
    pub fn new(texture: &Texture, sampling: &Sampling, axis: usize) -> Self {
        let is_normalized = sampling.has_normalized_coordinates || texture.shape.is_cube();
        let mode = match sampling.address[axis] {
            AddressMode::Wrap | AddressMode::Mirror if !is_normalized => AddressMode::Clamp,
            mode => mode,
        };
        let fraction_bits = is_normalized.then(|| fraction_bits(texture, axis));
        Self { size: texture.size[axis] as i64, mode, fraction_bits }
    }

    /// Returns the texel that holds a coordinate.
    pub fn nearest(&self, coordinate: f32) -> Neighbours {
        Neighbours::exactly(self.address(self.position(coordinate) >> POSITION_BITS))
    }

    /// Returns the texels that linear filtering blends. Past a clamped edge, all the weight goes to one.
    pub fn blended(&self, coordinate: f32) -> Neighbours {
        let mut position = self.position(coordinate);
        if self.mode == AddressMode::Clamp {
            position = position.clamp(HALF_TEXEL, (self.size << POSITION_BITS) - HALF_TEXEL);
        }
        self.around(position)
    }

    /// Returns the texels that `tld4` gathers. Past a clamped edge, both are the one at the edge.
    pub fn gathered(&self, coordinate: f32) -> Neighbours {
        self.around(self.position(coordinate))
    }

    fn around(&self, position: i64) -> Neighbours {
        // A texel's centre is at its index plus a half. A weight's tie rounds up.
        let steps = (position - HALF_TEXEL + 1) >> 1;
        let first = steps >> WEIGHT_BITS;
        Neighbours {
            indices: [first, first + 1].map(|index| self.address(index)),
            weight: steps.rem_euclid(FULL_WEIGHT.into()) as u32,
        }
    }

    fn position(&self, coordinate: f32) -> i64 {
        let counts_as_zero = coordinate.is_nan() || coordinate.is_subnormal();
        let coordinate = if counts_as_zero { 0.0 } else { f64::from(coordinate).clamp(-FAR, FAR) };
        let fixed = |bits: u32| (coordinate * f64::from(1 << bits)).floor() as i64;
        match self.fraction_bits {
            Some(bits) => {
                ((i128::from(fixed(bits)) * i128::from(self.size)) >> (bits - POSITION_BITS)) as i64
            }
            None => fixed(POSITION_BITS),
        }
    }

    /// Brings an index into the axis.
    fn address(&self, index: i64) -> Option<u64> {
        let size = self.size;
        let inside = match self.mode {
            AddressMode::Wrap => index.rem_euclid(size),
            AddressMode::Clamp => index.clamp(0, size - 1),
            AddressMode::Mirror => {
                let folded = index.rem_euclid(2 * size);
                folded.min(2 * size - 1 - folded)
            }
            AddressMode::Border => (0..size).contains(&index).then_some(index)?,
        };
        Some(inside as u64)
    }
}

/// Returns how many bits of a normalized coordinate's fraction count. A large texture gets one or two more.
fn fraction_bits(texture: &Texture, axis: usize) -> u32 {
    let [width, height, depth] = texture.size;
    // The step for a depth lies between 2049 and 3000, and no recording says where.
    let for_depth = if texture.shape == TextureShape::Plain(3) && depth > 2049 { 22 } else { 21 };
    if axis == 2 {
        return for_depth;
    }
    match width.max(height) {
        ..=8192 => for_depth,
        8193..=16_384 => 22,
        16_385..=65_536 if !texture.shape.is_layered() => 22,
        _ => 23,
    }
}
