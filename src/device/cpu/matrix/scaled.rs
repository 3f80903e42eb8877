//! Computes block-scaled products, rounded as the published model of Blackwell's tensor cores in MMA-Sim rounds them.

use super::kind::BlockScales;
use super::terms::{Factors, FloatMatrix, power_of_two, round_sums};
use crate::device::cpu::alu::Format;

/// The number of neighbouring products of fp4 that are added exactly.
const GROUP_TERMS: usize = 16;
/// The bits after the point that the aligned sum of the groups keeps.
const GROUPED_FRACTION_BITS: i32 = 35;

/// Multiplies each row of A and each column of B by its one scale factor, which is a power of two.
pub fn apply_scales(scales: &BlockScales, a: &mut FloatMatrix, b: &mut FloatMatrix) {
    let k = a.values.len() / scales.a.len();
    a.scale(|index| scales.ty.decode(scales.a[index / k]));
    b.scale(|index| scales.ty.decode(scales.b[index % scales.b.len()]));
}

/// Does `Summation::Grouped`. The sum of a group is scaled, and has the exponent of its two scale factors together.
#[inline(always)]
pub fn add_grouped(factors: &Factors, [a, b, c]: [&FloatMatrix; 3], sums: &mut [u32]) {
    let Factors { k, n, .. } = *factors;
    let groups = k / GROUP_TERMS;
    let scale = |of: fn(&BlockScales) -> &[u32], index: usize, group: usize| {
        factors.scales.map_or((1.0, 0), |scales| {
            scales.ty.decode(of(scales)[index] >> (8 * (group * scales.blocks / groups)))
        })
    };
    let b_scales: Vec<_> =
        (0..groups * n).map(|index| scale(|scales| &scales.b, index % n, index / n)).collect();
    let mut exact = Vec::with_capacity(sums.len());
    // For the current row, these hold each group's sum in each column, and its exponent.
    let mut values = vec![0.0; groups * n];
    let mut exponents = vec![0; groups * n];
    for row in 0..sums.len() / n {
        values.fill(0.0);
        for (group, values) in values.chunks_mut(n).enumerate() {
            for term in group * GROUP_TERMS..(group + 1) * GROUP_TERMS {
                let a = a.values[row * k + term];
                for (value, b) in values.iter_mut().zip(&b.values[factors.b_row(row, term) * n..]) {
                    *value += a * b;
                }
            }
            let (a_scale, a_exponent) = scale(|scales| &scales.a, row, group);
            for (column, value) in values.iter_mut().enumerate() {
                let (b_scale, b_exponent) = b_scales[group * n + column];
                *value *= a_scale * b_scale;
                exponents[group * n + column] = a_exponent + b_exponent;
            }
        }
        for column in 0..n {
            let in_groups = || (column..groups * n).step_by(n);
            let c_exponent = c.exponents[row * n + column].max(Format::F32.min_exponent());
            let largest = in_groups().map(|index| exponents[index]).fold(c_exponent, i32::max);
            let unit = power_of_two(GROUPED_FRACTION_BITS - largest);
            let terms = in_groups().map(|index| values[index]).chain([c.values[row * n + column]]);
            exact.push(terms.map(|term| (term * unit).trunc()).sum::<f64>() / unit);
        }
    }
    round_sums(&exact, GROUPED_FRACTION_BITS, Format::F32, sums);
}
