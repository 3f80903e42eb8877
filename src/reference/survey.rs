//! What one pass over a buffer finds.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub elements: u64,
    /// Of the finite elements, as are `max` and `sum`.
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub sum: f64,
    pub nans: u64,
    pub infinities: u64,
    /// Of every element's bits and index; the same on every device.
    pub digest: u64,
}
