//! Questions about a buffer after the checked launch. Only the answer leaves the worker.

use serde::{Deserialize, Serialize};

use crate::plan::{BufferId, VariantId};
use crate::reference::Comparison;
use crate::tensor::{DType, Number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub target: Target,
    pub query: Query,
}

/// The buffer that a question is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub variant: VariantId,
    pub buffer: BufferId,
    pub layer: Layer,
    /// Each cell is compared with this layer.
    pub against: Option<Layer>,
    /// With this, the same bytes are read as another type, and indices count elements of that type.
    pub reinterpret: Option<DType>,
}

impl Target {
    /// Names a buffer as the checked launch left it.
    pub fn result(variant: VariantId, buffer: BufferId, against: Option<Layer>) -> Self {
        Self { variant, buffer, layer: Layer::Result, against, reinterpret: None }
    }
}

/// One version of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    Result,
    Initial,
    /// This is the initial contents before the buffer's `transform`, in the shape that they had then.
    Untransformed,
    AfterStep(usize),
    Expected,
    /// This is the baseline's result.
    Baseline,
}

/// A question about a buffer. Indices are flat and row-major.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// This asks for the elements `start + r * rows.stride + c * columns.stride`, pooled into cells.
    Cells {
        start: u64,
        rows: Axis,
        columns: Axis,
    },
    Histogram {
        bins: usize,
    },
    /// This asks for the nearest mismatch at or beyond `from`, wrapping round.
    NextMismatch {
        from: u64,
        backward: bool,
    },
    Bytes {
        offset: u64,
        length: u64,
    },
    /// This compares the buffer with these bytes, as its own check would.
    Compare(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// One direction of a picture: `length` elements, shared evenly among at most `cells` cells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub length: u64,
    pub stride: u64,
    pub cells: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// The cells come row by row.
    Cells(Vec<Cell>),
    Histogram(Histogram),
    Index(Option<u64>),
    Compared {
        close: bool,
        comparison: Comparison,
    },
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// One cell of a picture, which may stand for many elements. It shows the one that most needs to be seen, and each of
/// its flags is set if any of them deserves it, so pooling never hides an error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub index: u64,
    pub value: Number,
    pub against: Option<Number>,
    pub mismatch: bool,
    pub unwritten: bool,
    pub not_finite: bool,
}

/// Counts of the finite values, in bins of equal width.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub low: f64,
    pub high: f64,
    pub counts: Vec<u64>,
    /// Of a large buffer, only evenly spread stretches of elements are counted.
    pub sampled: bool,
    /// The number of NaNs and infinities in the whole buffer.
    pub not_finite: u64,
}
