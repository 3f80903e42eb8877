//! Computes D = A × B + C, rounded as Hopper's and Blackwell's tensor cores round it.

use super::fragment::Element;
use super::narrow::{Addition, NarrowFactors};
use super::scaled::{add_grouped, apply_scales};
use super::terms::{Factors, FloatMatrix, GROUP_COLUMNS, exponent_floor, format, power_of_two, round_sums};
use crate::device::cpu::alu::{Format, Rounding, fused_multiply_add};

/// The bits after the point that an aligned sum keeps.
pub const FRACTION_BITS: i32 = 25;
/// The bits after the point that an aligned sum keeps in a `wgmma` of fp8.
pub const FP8_FRACTION_BITS: i32 = 13;

/// The way in which products are added to the accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summation {
    /// The hardware takes `terms` exact products at a time. It aligns them and the accumulator to the largest
    /// exponent among them, truncates each to `fraction_bits` bits after the point, and adds them.
    Aligned {
        terms: usize,
        fraction_bits: i32,
    },
    /// Block-scaled fp4 is added exactly in groups of terms, and the groups' sums are then aligned.
    Grouped,
    /// `mma` on fp8 is computed as two f16 products, followed by an ordinary addition of C.
    ThroughF16,
    /// Volta's `m8n8k4` is computed with ordinary f32 instructions on later GPUs.
    PlainF32,
    /// An f64 product is a chain of fused multiply-adds.
    FusedF64(Rounding),
    Integers {
        saturating: bool,
    },
    /// `.xor.popc` counts the bits that differ.
    Xor,
}

/// The element types of a product's four matrices, and the way in which it adds.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    pub a: Element,
    pub b: Element,
    pub c: Element,
    pub d: Element,
    pub summation: Summation,
}

impl Arithmetic {
    /// Adds A × B to `sums`, which hold C before the call and D after it.
    #[inline(always)]
    pub fn accumulate(&self, factors: &Factors, sums: &mut [u32]) {
        match (self.summation, [format(self.a), format(self.b), format(self.c), format(self.d)]) {
            (Summation::Aligned { terms, fraction_bits }, _) => {
                match NarrowFactors::new(factors, [self.a, self.b], terms, fraction_bits) {
                    Some(narrow) => {
                        for addition in self.additions(factors, terms) {
                            narrow.add(&addition, sums);
                        }
                    }
                    None => self.accumulate_wide(factors, terms, fraction_bits, sums),
                }
            }
            (Summation::Grouped, [a, b, c, _]) => {
                let (a, b) = (FloatMatrix::new(factors.a, self.a, a), FloatMatrix::new(factors.b, self.b, b));
                add_grouped(factors, [&a, &b, &FloatMatrix::new(sums, self.c, c)], sums);
            }
            (Summation::ThroughF16, [_, _, c, d]) => {
                let a = FloatMatrix::new(factors.a, self.a, Format::F16);
                let b = FloatMatrix::new(factors.b, self.b, Format::F16);
                let mut products = vec![0; sums.len()];
                for half in 0..2 {
                    let partial_sums = FloatMatrix::new(&products, self.d, d);
                    // The two products take alternate pairs of terms.
                    let terms = (0..factors.k).filter(|term| term / 2 % 2 == half);
                    add_aligned(factors, [&a, &b, &partial_sums], terms, FRACTION_BITS, d, &mut products);
                }
                for (sum, product) in sums.iter_mut().zip(products) {
                    *sum = encode_nearest(d, c.decode(*sum) + d.decode(product));
                }
            }
            (Summation::PlainF32, [a, b, c, d]) => {
                for (element, sum) in sums.iter_mut().enumerate() {
                    let mut products =
                        factors.pairs(element).map(|(x, y)| a.decode(factors.a[x]) * b.decode(factors.b[y]));
                    // K is 4. The order of the additions, which affects the rounding, depends on the format
                    // of D.
                    let [p, q, r, s] = [(); 4].map(|()| products.next().unwrap_or(0.0));
                    let c = c.decode(*sum);
                    *sum = encode_nearest(
                        d,
                        if d == Format::F16 { c + (p + q) + (r + s) } else { p + q + r + s + c },
                    );
                }
            }
            (Summation::FusedF64(rounding), _) => {
                let [a, b] = [factors.a, factors.b].map(|words| words.as_chunks().0);
                let value = |words: [u32; 2]| bytemuck::cast::<_, f64>(words);
                for (element, sum) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                    let add = |sum, (x, y): (usize, usize)| {
                        fused_multiply_add(value(a[x]), value(b[y]), sum, rounding)
                    };
                    *sum = bytemuck::cast(factors.pairs(element).fold(value(*sum), add));
                }
            }
            (Summation::Integers { saturating }, _) => {
                self.accumulate_integers(factors, sums, saturating, |x, y| x * y)
            }
            (Summation::Xor, _) => self.accumulate_integers(factors, sums, false, |x, y| x ^ y),
        }
    }

    /// Iterates over the additions of `Summation::Aligned`.
    #[inline(always)]
    fn additions(&self, factors: &Factors, terms: usize) -> impl Iterator<Item = Addition> {
        let d = format(self.d);
        (0..factors.k).step_by(terms).map(move |first| {
            // After the first addition, the accumulator holds partial results in the format of D.
            let (c, c_shift) = if first == 0 { (format(self.c), factors.c_shift) } else { (d, 0) };
            Addition { terms: first..factors.k.min(first + terms), c, c_shift, d }
        })
    }

    /// Does `Summation::Aligned` for any factors.
    #[inline(always)]
    fn accumulate_wide(&self, factors: &Factors, terms: usize, fraction_bits: i32, sums: &mut [u32]) {
        let mut a = FloatMatrix::new(factors.a, self.a, format(self.a));
        let mut b = FloatMatrix::new(factors.b, self.b, format(self.b));
        if let Some(scales) = factors.scales {
            apply_scales(scales, &mut a, &mut b);
        }
        for Addition { terms, c, c_shift, d } in self.additions(factors, terms) {
            let mut c = FloatMatrix::new(sums, Element::Float(c), c);
            if c_shift != 0 {
                c.scale(|_| (power_of_two(-c_shift), -c_shift));
            }
            add_aligned(factors, [&a, &b, &c], terms, fraction_bits, d, sums);
        }
    }

    /// Accumulates a product of integer matrices, in which `product` multiplies two elements.
    #[inline(always)]
    fn accumulate_integers(
        &self,
        factors: &Factors,
        sums: &mut [u32],
        saturating: bool,
        product: impl Fn(i32, i32) -> i32,
    ) {
        let (a, b) = (integer_values(factors.a, self.a), integer_values(factors.b, self.b));
        let b = b.as_chunks::<GROUP_COLUMNS>().0;
        let groups = factors.n / GROUP_COLUMNS;
        for (row, sums) in sums.chunks_mut(factors.n).enumerate() {
            for (group, sums) in sums.as_chunks_mut::<GROUP_COLUMNS>().0.iter_mut().enumerate() {
                let mut totals = [0; GROUP_COLUMNS];
                for term in 0..factors.k {
                    let a = a[row * factors.k + term];
                    let b = &b[factors.b_row(row, term) * groups + group];
                    (0..GROUP_COLUMNS).for_each(|i| totals[i] += product(a, b[i]));
                }
                for (sum, total) in sums.iter_mut().zip(totals) {
                    let c = sum.cast_signed();
                    *sum = (if saturating { c.saturating_add(total) } else { c.wrapping_add(total) })
                        .cast_unsigned();
                }
            }
        }
    }
}

fn encode_nearest(format: Format, value: f32) -> u32 {
    format.encode(value.into(), Rounding::Nearest)
}

/// Returns the values of a matrix of integers.
#[inline(always)]
fn integer_values(matrix: &[u32], element: Element) -> Vec<i32> {
    let sign = match element {
        Element::Integer { bits, signed: true } => 1 << (bits - 1),
        _ => 0,
    };
    // Flipping the sign bit and then subtracting it extends the sign.
    matrix.iter().map(|&bits| (bits.cast_signed() ^ sign) - sign).collect()
}

/// Does one addition of `Summation::Aligned`, over the given terms. Every operation in it is exact in f64, so
/// infinities and NaNs need no special handling.
#[inline(always)]
fn add_aligned(
    factors: &Factors,
    [a, b, c]: [&FloatMatrix; 3],
    terms: impl Iterator<Item = usize>,
    fraction_bits: i32,
    result: Format,
    sums: &mut [u32],
) {
    let exponent_floor = exponent_floor(result);
    let b_values = b.values.as_chunks::<GROUP_COLUMNS>().0;
    let b_exponents = b.exponents.as_chunks::<GROUP_COLUMNS>().0;
    let c_values = c.values.as_chunks::<GROUP_COLUMNS>().0;
    let c_exponents = c.exponents.as_chunks::<GROUP_COLUMNS>().0;
    let groups = factors.n / GROUP_COLUMNS;
    let mut exact = vec![[0.0; GROUP_COLUMNS]; c_values.len()];
    let terms: Vec<usize> = terms.collect();
    // For each term of the current row, this holds A's value, A's exponent and where the row of B starts.
    let mut row_terms = vec![(0.0, 0, 0); terms.len()];
    for row in 0..sums.len() / factors.n {
        for (&term, row_term) in terms.iter().zip(&mut row_terms) {
            let index = row * factors.k + term;
            *row_term = (a.values[index], a.exponents[index], factors.b_row(row, term) * groups);
        }
        for group in 0..groups {
            let index = row * groups + group;
            let mut max_exponents = c_exponents[index].map(|exponent| exponent.max(exponent_floor));
            for &(_, exponent, b_row) in &row_terms {
                let b_group = &b_exponents[b_row + group];
                (0..GROUP_COLUMNS)
                    .for_each(|i| max_exponents[i] = max_exponents[i].max(exponent + b_group[i]));
            }
            // Scaling puts the last bit that is kept at the units, so that `trunc` drops the rest.
            let scales = max_exponents.map(|exponent| power_of_two(fraction_bits - exponent));
            let mut totals: [f64; GROUP_COLUMNS] =
                std::array::from_fn(|i| (c_values[index][i] * scales[i]).trunc());
            for &(value, _, b_row) in &row_terms {
                let b_group = &b_values[b_row + group];
                (0..GROUP_COLUMNS).for_each(|i| totals[i] += (value * b_group[i] * scales[i]).trunc());
            }
            exact[index] =
                std::array::from_fn(|i| totals[i] * power_of_two(max_exponents[i] - fraction_bits));
        }
    }
    round_sums(exact.as_flattened(), fraction_bits, result, sums);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::narrow::MAX_EXPONENT;
    use super::*;

    /// Returns a float with any sign and fraction, whose exponent is within `spread` of 0.
    fn float(format: Format, random: u32, spread: i32) -> u32 {
        let bias = 1 - format.min_exponent();
        let exponent = bias + (random >> 24).cast_signed() % (2 * spread + 1) - spread;
        let sign = if random >> 23 & 1 == 0 { 0 } else { format.sign_bit() };
        let magnitude = exponent.max(0).cast_unsigned() << format.fraction_bits
            | random & ((1 << format.fraction_bits) - 1);
        sign | magnitude.min(format.max_finite())
    }

    fn assert_narrow_matches_wide(arithmetic: Arithmetic, factors: &Factors, c: &[u32]) {
        let Summation::Aligned { terms, fraction_bits } = arithmetic.summation else { unreachable!() };
        assert!(NarrowFactors::new(factors, [arithmetic.a, arithmetic.b], terms, fraction_bits).is_some());
        let (mut wide, mut narrow) = (c.to_vec(), c.to_vec());
        arithmetic.accumulate_wide(factors, terms, fraction_bits, &mut wide);
        arithmetic.accumulate(factors, &mut narrow);
        assert_eq!(narrow, wide);
    }

    fn aligned(factor: Format, sum: Format, terms: usize) -> Arithmetic {
        let fraction_bits = if factor.bits() == 8 { FP8_FRACTION_BITS } else { FRACTION_BITS };
        let (a, c) = (Element::Float(factor), Element::Float(sum));
        Arithmetic { a, b: a, c, d: c, summation: Summation::Aligned { terms, fraction_bits } }
    }

    #[test]
    fn the_largest_narrow_sums_do_not_overflow() {
        // Each factor is just under 2, and C is just under 2 or -2.
        for (a, c) in [(0x3fff, 0x3fff_ffff), (0xbfff, 0xbfff_ffff), (0x3fff, 0xbfff_ffff)] {
            let factors = Factors {
                a: &[a; 16],
                b: &[0x3fff; 128],
                k: 16,
                n: 8,
                b_rows: None,
                scales: None,
                c_shift: 0,
            };
            assert_narrow_matches_wide(aligned(Format::F16, Format::F32, 16), &factors, &[c; 8]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn narrow_additions_give_the_same_bits(
            factor in prop::sample::select(vec![Format::F16, Format::BF16, Format::E4M3]),
            sum in prop::sample::select(vec![Format::F32, Format::F32, Format::F16]),
            spread in prop::sample::select(vec![0, 3, MAX_EXPONENT]),
            random in prop::collection::vec(prop::option::weighted(0.9, any::<u32>()), 16 * 33),
            c_spread in prop::sample::select(vec![0, 10, 100, 127]),
            c in prop::collection::vec(prop::option::weighted(0.9, any::<u32>()), 32),
            odd_c in prop::sample::select(vec![None, None, None, Some(1), Some(0x8000_0000), Some(0x7f80_0000), Some(0x7fff_ffff)]),
            (n, terms, c_shift) in prop::sample::select(vec![(8, 16, 0), (32, 16, 0), (32, 4, 0), (32, 16, 3)]),
            b_rows in prop::option::weighted(0.2, prop::collection::vec(0..16u8, 16)),
            has_zero_row in prop::bool::weighted(0.2),
        ) {
            let floats = |format, random: &[Option<u32>], spread| -> Vec<u32> {
                random.iter().map(|random| random.map_or(0, |random| float(format, random, spread))).collect()
            };
            let elements = floats(factor, &random[..16 * (1 + n)], spread);
            let (a, b) = elements.split_at(16);
            let a = if has_zero_row { &[0; 16] } else { a };
            let mut c = floats(sum, &c[..n], c_spread);
            if let Some(bits) = odd_c {
                c[0] = bits >> (32 - sum.bits());
            }
            let factors = Factors { a, b, k: 16, n, b_rows: b_rows.as_deref(), scales: None, c_shift };
            assert_narrow_matches_wide(aligned(factor, sum, terms), &factors, &c);
        }
    }
}
