//! Defines what a step that klab generated may have, and a user's step may not. Records store these as JSON.

use serde::{Deserialize, Serialize};

use crate::tensor::DType;

/// A buffer of scratch memory that klab allocates for a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    pub name: String,
    #[serde(rename = "type")]
    pub dtype: String,
    pub elements: u64,
}

impl Scratch {
    pub fn new(name: &str, dtype: DType, elements: u64) -> Self {
        Self { name: name.into(), dtype: dtype.name().into(), elements }
    }
}

/// The axes that a tensor map has in place of its buffer's. Strides count elements.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapLayout {
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}
