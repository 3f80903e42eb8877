//! Holds the factors of a product, and rounds its sums, for each way of adding.
//!
//! A *term* is an index along K, and so one of the products that are added into an element of D.

use super::fragment::Element;
use super::kind::BlockScales;
use crate::device::cpu::alu::{Format, Rounding};

/// The number of neighbouring columns, a *group*, that are computed at once with vector instructions. Every
/// shape's N is a multiple of it.
pub const GROUP_COLUMNS: usize = 8;

/// The exponent given to zero. It is less than any real exponent, even after another has been added to it.
pub const NO_EXPONENT: i32 = -4096;

/// A and B, as row-major lists of words.
pub struct Factors<'a> {
    pub a: &'a [u32],
    pub b: &'a [u32],
    /// The number of columns of A.
    pub k: usize,
    /// The number of columns of B.
    pub n: usize,
    /// For each element of a sparse A, the row of B that it multiplies.
    pub b_rows: Option<&'a [u8]>,
    pub scales: Option<&'a BlockScales>,
    /// C is divided by 2 to the power of this.
    pub c_shift: i32,
}

impl Factors<'_> {
    /// Returns the row of B that an element of A multiplies.
    #[inline(always)]
    pub fn b_row(&self, row: usize, term: usize) -> usize {
        self.b_rows.map_or(term, |b_rows| b_rows[row * self.k + term].into())
    }

    /// Iterates over the indices in A and in B of the elements whose products are added into one element of D.
    pub fn pairs(&self, element: usize) -> impl Iterator<Item = (usize, usize)> {
        let (row, column) = (element / self.n, element % self.n);
        (0..self.k).map(move |term| (row * self.k + term, self.b_row(row, term) * self.n + column))
    }
}

/// Returns the format of a float element. An integer element gets a placeholder that is never used.
pub fn format(element: Element) -> Format {
    match element {
        Element::Float(format) | Element::Padded(format) => format,
        Element::Integer { .. } => Format::F32,
    }
}

/// Returns a value's exponent as the hardware sees it: a subnormal has the format's smallest exponent, and zero has
/// `NO_EXPONENT`.
#[inline(always)]
pub fn exponent_of(value: f32, format: Format) -> i32 {
    let stored = (value.to_bits() >> 23 & 0xff).cast_signed() - 127;
    if value == 0.0 { NO_EXPONENT } else { stored.max(format.min_exponent()) }
}

/// A matrix's values, with their exponents.
pub struct FloatMatrix {
    pub values: Vec<f64>,
    pub exponents: Vec<i32>,
}

impl FloatMatrix {
    /// Decodes a matrix whose elements the hardware multiplies in the format `multiplied`.
    #[inline(always)]
    pub fn new(matrix: &[u32], element: Element, multiplied: Format) -> Self {
        let mut values = vec![0.0; matrix.len()];
        let mut exponents = vec![0; matrix.len()];
        let (stored, ignored_bits) = (format(element), element.ignored_bits());
        for ((&bits, value), exponent) in matrix.iter().zip(&mut values).zip(&mut exponents) {
            let single = stored.decode(bits >> ignored_bits);
            *value = single.into();
            *exponent = exponent_of(single, multiplied);
        }
        Self { values, exponents }
    }

    /// Multiplies each element by a power of two. Given the element's index, `factor` returns that and its exponent.
    pub fn scale(&mut self, factor: impl Fn(usize) -> (f64, i32)) {
        for (index, (value, exponent)) in self.values.iter_mut().zip(&mut self.exponents).enumerate() {
            let (factor, shift) = factor(index);
            *value *= factor;
            *exponent += shift;
        }
    }
}

#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(u64::from((1023 + exponent).cast_unsigned()) << 52)
}

/// Returns the least exponent that terms are aligned to, however small they all are.
#[inline(always)]
pub fn exponent_floor(result: Format) -> i32 {
    result.min_exponent() - 7
}

/// Returns the mask of the bits that a sum keeps in an f32. With fewer fraction bits than 23, it leaves the low bits zero.
#[inline(always)]
pub fn kept_bits(fraction_bits: i32) -> u32 {
    u32::MAX << (23 - fraction_bits).max(0)
}

/// Rounds exact sums into the format `result`. An f16 is rounded to nearest. An f32 is truncated, but
/// overflows to infinity. A zero is always positive.
#[inline(always)]
pub fn round_sums(exact: &[f64], fraction_bits: i32, result: Format, sums: &mut [u32]) {
    let positive_zero = |bits: u32| if bits == result.sign_bit() { 0 } else { bits };
    if result == Format::F16 {
        for (sum, &value) in sums.iter_mut().zip(exact) {
            *sum = positive_zero(Format::F16.encode(value, Rounding::Nearest));
        }
        return;
    }
    for (sum, &value) in sums.iter_mut().zip(exact) {
        let value = if value.abs() >= 2f64.powi(128) { value * f64::INFINITY } else { value };
        let bits = Format::F32.encode(value, Rounding::Zero);
        *sum = positive_zero(if value.is_nan() { bits } else { bits & kept_bits(fraction_bits) });
    }
}
