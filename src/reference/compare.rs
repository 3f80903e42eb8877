//! Comparing results with expected values.

use serde::{Deserialize, Serialize};

use crate::tensor::Number;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub compared: u64,
    pub failed: u64,
    pub first: Option<Mismatch>,
    /// The failure furthest from its expected value; the earliest of equals. A wrong NaN or infinity is furthest.
    pub worst: Option<Mismatch>,
    /// Over the elements where both are finite.
    pub max_abs_error: f64,
    /// The least `atol` that would pass them at this `rtol`, and the least `rtol` at this `atol`.
    pub passing_atol: f64,
    pub passing_rtol: f64,
    /// Failures that no tolerance mends: a NaN or an infinity on one side only.
    pub non_finite: u64,
    pub squared_error: f64,
    pub squared_expected: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    pub index: u64,
    pub got: Number,
    pub want: Number,
}
