//! How far rounding may move a sum that a kernel adds up in its own order.

use super::operators::Binary;
use crate::tensor::DType;

/// Of one addition in a kernel whose results are `dtype`: narrow floats are taken to be added up in f32.
pub fn roundoff(dtype: DType) -> f64 {
    (if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }) / 2.0
}

/// In roundoffs, for a sum whose running total reaches `peak` and whose terms have the 2-norm `norm`. docs/expressions.md has the reasoning.
pub fn summation_error(terms: u64, peak: f64, norm: f64) -> f64 {
    terms.clamp(16, 2048) as f64 * (peak + norm)
}

/// What is known of the terms so far, beside their total.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub squares: f64,
    pub peak: f64,
    /// The error that the terms themselves bring.
    pub inherited: f64,
}

impl Sizes {
    pub fn error(self, operator: Binary, terms: u64, roundoff: f64) -> f64 {
        self.inherited
            + if operator == Binary::Add {
                roundoff * summation_error(terms, self.peak, self.squares.sqrt())
            } else {
                0.0
            }
    }
}

/// Joins the errors of two terms.
pub fn inherit(operator: Binary, a: f64, b: f64) -> f64 {
    if operator == Binary::Add { a + b } else { a.max(b) }
}
