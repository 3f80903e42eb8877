//! Does the additions of `Summation::Aligned` with values in 32-bit lanes and exponents in 8-bit ones, which is several
//! times as quick as in 64-bit lanes. It gives the same bits, but only for factors of ordinary size.

use std::ops::Range;

use super::fragment::Element;
use super::terms::{
    Factors, GROUP_COLUMNS, NO_EXPONENT, exponent_floor, exponent_of, format, kept_bits, power_of_two,
    round_sums,
};
use crate::device::cpu::alu::Format;

/// A factor has at most 11 significant bits, so with an exponent up to this size each product is exact in an f32.
pub const MAX_EXPONENT: i32 = 40;
/// The exponent of a factor that is zero. Added to any other, it stays below that of every real product.
const ZERO_EXPONENT: i8 = i8::MIN;
/// A sum that is aligned to an exponent up to this size is zero or a normal f32.
const MAX_SUM_EXPONENT: i32 = 100;
/// A group of this many columns spends less of its time on the loop over terms.
const WIDE_GROUP_COLUMNS: usize = 32;

/// Finite factors whose products are exact in an f32, and whose aligned sums fit an i32.
pub struct NarrowFactors<'a> {
    factors: &'a Factors<'a>,
    a: NarrowMatrix,
    b: NarrowMatrix,
    fraction_bits: i32,
}

/// One addition of products to the accumulator.
pub struct Addition {
    pub terms: Range<usize>,
    /// The format of the accumulator before it.
    pub c: Format,
    /// The accumulator is first divided by 2 to the power of this.
    pub c_shift: i32,
    /// The format of the accumulator after it.
    pub d: Format,
}

struct NarrowMatrix {
    values: Vec<f32>,
    exponents: Vec<i8>,
}

impl<'a> NarrowFactors<'a> {
    /// Returns `None` unless the factors suit additions of up to `terms` products.
    #[inline(always)]
    pub fn new(factors: &'a Factors, [a, b]: [Element; 2], terms: usize, fraction_bits: i32) -> Option<Self> {
        // An aligned product has two bits before the point.
        let sums_fit = terms << (fraction_bits + 2) <= 1 << 31;
        if !sums_fit || factors.scales.is_some() {
            return None;
        }
        let a = NarrowMatrix::new(factors.a, a)?;
        let b = NarrowMatrix::new(factors.b, b)?;
        Some(Self { factors, a, b, fraction_bits })
    }

    /// Adds products to `sums`.
    #[inline(always)]
    pub fn add(&self, addition: &Addition, sums: &mut [u32]) {
        if self.factors.n.is_multiple_of(WIDE_GROUP_COLUMNS) {
            self.add_in_groups::<WIDE_GROUP_COLUMNS>(addition, sums);
        } else {
            self.add_in_groups::<GROUP_COLUMNS>(addition, sums);
        }
    }

    #[inline(always)]
    fn add_in_groups<const COLUMNS: usize>(&self, addition: &Addition, sums: &mut [u32]) {
        let Addition { ref terms, c: c_format, c_shift, d } = *addition;
        let fraction_bits = self.fraction_bits;
        let mut largest = vec![ZERO_EXPONENT; sums.len()];
        self.fold_terms::<_, _, _, COLUMNS>(
            terms,
            [&self.a.exponents, &self.b.exponents],
            &mut largest,
            #[inline(always)]
            |_| [(); COLUMNS],
            #[inline(always)]
            |largest, a, b, ()| largest.max(a.saturating_add(b)),
        );

        // From here on, `sums` hold C as an f32.
        if c_format != Format::F32 {
            for bits in &mut *sums {
                *bits = c_format.decode(*bits).to_bits();
            }
        }
        let mut exponents = vec![0; sums.len()];
        for ((exponent, &c), &largest) in exponents.iter_mut().zip(&*sums).zip(&largest) {
            let of_c = exponent_of(f32::from_bits(c), c_format) - c_shift;
            let of_products =
                if i32::from(largest) < -2 * MAX_EXPONENT { NO_EXPONENT } else { largest.into() };
            *exponent = of_c.max(of_products).max(exponent_floor(d));
        }

        // A scale past the range of f32 is needed only where every product is zero.
        let scale = |exponent: i32| single_power_of_two((fraction_bits - exponent).min(127));
        let mut totals = vec![0; sums.len()];
        self.fold_terms::<_, _, _, COLUMNS>(
            terms,
            [&self.a.values, &self.b.values],
            &mut totals,
            #[inline(always)]
            |group| {
                let mut scales = [0.0; COLUMNS];
                for (own, &exponent) in scales.iter_mut().zip(&exponents.as_chunks::<COLUMNS>().0[group]) {
                    *own = scale(exponent);
                }
                scales
            },
            // SAFETY: the factors are finite, and the scale leaves a product below 2^(fraction_bits + 2).
            #[inline(always)]
            |total, a, b, scale: f32| total + unsafe { (a * b * scale).to_int_unchecked::<i32>() },
        );

        if d == Format::F32 && c_shift == 0 && truncate_sums(&totals, &exponents, fraction_bits, sums) {
            return;
        }
        let mut exact = vec![0.0; sums.len()];
        for (((exact, &c), &exponent), &total) in exact.iter_mut().zip(&*sums).zip(&exponents).zip(&totals) {
            let aligned_c =
                (f64::from(f32::from_bits(c)) * power_of_two(fraction_bits - exponent - c_shift)).trunc();
            *exact = (aligned_c + f64::from(total)) * power_of_two(exponent - fraction_bits);
        }
        round_sums(&exact, fraction_bits, d, sums);
    }

    /// Folds into each of `results`, which are laid out as D is, the elements of A and B in each of its `terms`. `step`
    /// is also given a value of the result's own, which `own_values` returns for the group with a given index.
    #[inline(always)]
    fn fold_terms<T: Copy, R: Copy, V: Copy, const COLUMNS: usize>(
        &self,
        terms: &Range<usize>,
        [a, b]: [&[T]; 2],
        results: &mut [R],
        own_values: impl Fn(usize) -> [V; COLUMNS],
        step: impl Fn(R, T, T, V) -> R,
    ) {
        let Factors { k, n, .. } = *self.factors;
        let (b, groups) = (b.as_chunks::<COLUMNS>().0, n / COLUMNS);
        for (row, results) in results.as_chunks_mut::<COLUMNS>().0.chunks_mut(groups).enumerate() {
            let a = &a[row * k..][terms.clone()];
            for (group, results) in results.iter_mut().enumerate() {
                let own = own_values(row * groups + group);
                let mut folded = *results;
                for (&a, term) in a.iter().zip(terms.start..) {
                    let b = &b[self.factors.b_row(row, term) * groups + group];
                    for i in 0..COLUMNS {
                        folded[i] = step(folded[i], a, b[i], own[i]);
                    }
                }
                *results = folded;
            }
        }
    }
}

impl NarrowMatrix {
    /// Returns `None` if an element is not of ordinary size.
    #[inline(always)]
    fn new(matrix: &[u32], element: Element) -> Option<Self> {
        let mut values = vec![0.0; matrix.len()];
        let mut exponents = vec![0; matrix.len()];
        let (format, ignored_bits) = (format(element), element.ignored_bits());
        for (value, &bits) in values.iter_mut().zip(matrix) {
            *value = format.decode(bits >> ignored_bits);
        }
        for (exponent, &value) in exponents.iter_mut().zip(&values) {
            *exponent = exponent_of(value, format).clamp(ZERO_EXPONENT.into(), i8::MAX.into()) as i8;
        }
        // Unlike `all`, a fold compiles to vector instructions.
        let is_ordinary = exponents.iter().fold(true, |all, &exponent| {
            all & ((exponent.unsigned_abs() <= MAX_EXPONENT as u8) | (exponent == ZERO_EXPONENT))
        });
        is_ordinary.then_some(Self { values, exponents })
    }
}

/// Aligns C, which is in `sums`, to `exponents`, adds `totals`, and truncates as `round_sums` does for an f32. Returns
/// `false`, and writes nothing, if a sum is too large or too small for that to be done in 32 bits.
#[inline(always)]
fn truncate_sums(totals: &[i32], exponents: &[i32], fraction_bits: i32, sums: &mut [u32]) -> bool {
    // An aligned C has one bit before the point. As much again is left for rounding the sum up.
    let max_total = i32::MAX - (4 << fraction_bits);
    let mut misfits = 0;
    for ((&c, total), exponent) in sums.iter().zip(totals).zip(exponents) {
        let is_in_range = (exponent.abs() <= MAX_SUM_EXPONENT) | (f32::from_bits(c) == 0.0);
        misfits |= u32::from(!is_in_range | (total.abs() > max_total));
    }
    if misfits != 0 {
        return false;
    }
    for ((result, total), &exponent) in sums.iter_mut().zip(totals).zip(exponents) {
        // Only a sum of zeros has a lower exponent.
        let exponent = exponent.max(-MAX_SUM_EXPONENT);
        let scaled_c = f32::from_bits(*result) * single_power_of_two(fraction_bits - exponent);
        // SAFETY: C is finite, since its exponent is in range, and the scale leaves it below 2^(fraction_bits + 1).
        let sum = total + unsafe { scaled_c.to_int_unchecked::<i32>() };
        let nearest = sum as f32;
        // SAFETY: `max_total` keeps the rounded sum within an i32.
        let rounded_up = unsafe { nearest.to_int_unchecked::<i32>() }.abs() > sum.abs();
        let truncated = f32::from_bits(nearest.to_bits() - u32::from(rounded_up));
        *result =
            (truncated * single_power_of_two(exponent - fraction_bits)).to_bits() & kept_bits(fraction_bits);
    }
    true
}

#[inline(always)]
fn single_power_of_two(exponent: i32) -> f32 {
    f32::from_bits((127 + exponent).cast_unsigned() << 23)
}
