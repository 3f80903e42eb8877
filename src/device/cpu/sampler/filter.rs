//! Adds up weighted texels as a texture unit does: in fixed point, and to about the precision of the texels' own type.

use super::texel::{Texel, fraction_of, integer};
use super::{FULL_WEIGHT, WEIGHT_BITS};
use crate::plan::Texture;
use crate::tensor::DType;

/// A float keeps this many more bits when it is aligned with a larger one.
const GUARD_BITS: i32 = 4;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub texel: Texel,
    pub weight: u32,
    /// Which of a volume's two neighbouring slices it is from.
    pub slice: usize,
}

/// Returns the bits of the four floats that a filtered fetch gives.
pub fn blend(texture: &Texture, samples: &[Sample]) -> [u32; 4] {
    let mut results = [0; 4];
    for (channel, result) in results[..texture.channels as usize].iter_mut().enumerate() {
        *result = match texture.dtype {
            DType::F32 => Format::F32.blend(samples, channel),
            DType::F16 => Format::F16.blend(samples, channel),
            dtype => blend_integers(dtype, samples, channel),
        };
    }
    results
}

/// Blends normalized integers. The result is one of 16 bits, even for texels of 8.
fn blend_integers(dtype: DType, samples: &[Sample], channel: usize) -> u32 {
    let sum: i32 = samples.iter().map(|it| integer(dtype, it.texel.0[channel]) * it.weight as i32).sum();
    let rounded = |sum: i32| (sum + FULL_WEIGHT as i32 / 2) >> WEIGHT_BITS;
    match dtype {
        DType::U8 => fraction_of(sum + rounded(sum), u16::MAX.into()),
        DType::U16 => fraction_of(rounded(sum), u16::MAX.into()),
        // This is close to multiplying by 32767 / (127 × 256).
        DType::I8 => fraction_of(sum + (((sum >> 4) + (sum >> 12) + 4) >> 3), i16::MAX.into()),
        _ => fraction_of(rounded(sum), i16::MAX.into()),
    }
}

struct Format {
    fraction_bits: i32,
    exponent_bits: i32,
    has_subnormals: bool,
    /// The bits of the `f32` that a fetch gives for any NaN.
    nan: u32,
}

/// A float's fields. A subnormal has the exponent 1, and no leading bit.
#[derive(Clone, Copy)]
struct Parts {
    is_negative: bool,
    exponent: i32,
    significand: i64,
}

impl Format {
    const F32: Self = Self { fraction_bits: 23, exponent_bits: 8, has_subnormals: false, nan: 0x7fff_ffff };
    const F16: Self = Self { fraction_bits: 10, exponent_bits: 5, has_subnormals: true, nan: 0x7fff_e000 };

    fn blend(&self, samples: &[Sample], channel: usize) -> u32 {
        let terms = || samples.iter().map(|sample| (self.parts(sample.texel.0[channel]), sample));
        if let Some(sum) = terms().filter_map(|(parts, _)| self.non_finite(parts)).reduce(|a, b| a + b) {
            return if sum.is_nan() { self.nan } else { sum.to_bits() };
        }
        if terms().all(|(parts, _)| parts.is_negative && parts.significand == 0) {
            return (-0f32).to_bits();
        }
        // Each slice's texels are aligned with its largest, and lose the bits that this shifts out.
        let slices = [0, 1].map(|slice| {
            let terms = || terms().filter(|(_, sample)| sample.slice == slice && sample.weight > 0);
            let exponent = terms().map(|(parts, _)| parts.exponent).max().unwrap_or(1);
            let weighted = terms().map(|(parts, sample)| {
                let aligned = scaled(parts.significand, GUARD_BITS + parts.exponent - exponent);
                i64::from(sample.weight) * if parts.is_negative { -aligned } else { aligned }
            });
            (weighted.sum::<i64>(), exponent)
        });
        // The sum of the slices has an exponent that is a multiple of 4.
        let common = slices[0].1.max(slices[1].1) / 4 * 4;
        let sum = slices.into_iter().map(|(sum, exponent)| scaled(sum, exponent - common)).sum();
        self.rounded(sum, common - GUARD_BITS - WEIGHT_BITS as i32).to_bits()
    }

    fn parts(&self, bits: u32) -> Parts {
        let leading_bit = 1 << self.fraction_bits;
        let exponent = (bits >> self.fraction_bits) as i32 & self.top_exponent();
        let fraction = i64::from(bits) % leading_bit;
        let significand = match exponent {
            0 if self.has_subnormals => fraction,
            0 => 0,
            _ => leading_bit + fraction,
        };
        let is_negative = bits >> (self.fraction_bits + self.exponent_bits) & 1 == 1;
        Parts { is_negative, exponent: exponent.max(1), significand }
    }

    fn top_exponent(&self) -> i32 {
        (1 << self.exponent_bits) - 1
    }

    fn non_finite(&self, parts: Parts) -> Option<f32> {
        let magnitude = if parts.significand == 1 << self.fraction_bits { f32::INFINITY } else { f32::NAN };
        (parts.exponent == self.top_exponent()).then_some(if parts.is_negative {
            -magnitude
        } else {
            magnitude
        })
    }

    /// Rounds a significand that may be too long, and has this biased exponent. A tie goes away from zero.
    fn rounded(&self, significand: i64, exponent: i32) -> f32 {
        let length = (i64::BITS - significand.abs().leading_zeros()) as i32;
        let mut excess = (length - 1 - self.fraction_bits).max(0);
        if self.has_subnormals {
            excess = excess.max(1 - exponent);
        }
        let kept = (scaled(significand.abs(), 1 - excess) + 1) >> 1;
        let bias = self.top_exponent() / 2;
        let magnitude = libm::ldexp(kept as f64, exponent + excess - bias - self.fraction_bits);
        let flushed = if magnitude < f32::MIN_POSITIVE.into() { 0.0 } else { magnitude as f32 };
        if significand < 0 { -flushed } else { flushed }
    }
}

/// Multiplies by a power of two, and rounds down.
fn scaled(value: i64, power: i32) -> i64 {
    if power >= 0 { value << power } else { value >> (-power).min(63) }
}
