//! Defines one step of a candidate, and writes the parts of its keys that several kinds of kernel need.

use std::sync::Arc;

use serde_json::{Value, json};

use super::matrix::{Matrix, VECTOR_BYTES};
use super::problem::Slabs;
use super::ptx::ptx_of;
use crate::workspace::model::{MapLayout, Scratch};

/// The bytes in one row of a tensor map's box, which is also the width of its swizzle.
pub const BOX_ROW_BYTES: u64 = 128;

/// One step of a candidate. It is self-contained, so that a record can be replayed after the catalogue changes.
#[derive(Clone, Debug, PartialEq)]
pub struct CandidateStep {
    /// The name of the PTX in messages.
    pub file: String,
    pub ptx: Arc<str>,
    /// The keys of a workspace's step, except `kernel`, with the additions that `read_generated` lists.
    pub keys: Value,
}

impl CandidateStep {
    /// Returns the step that launches `entry` of this PTX.
    pub(super) fn new(entry: String, ptx: Arc<str>, mut keys: Value) -> Self {
        let file = format!("gemm/{entry}.ptx");
        keys["entry"] = entry.into();
        Self { file, ptx, keys }
    }

    /// Returns the step that launches an entry of the PTX that is kept in kernels/gemm/.
    pub(super) fn built_in(entry: String, keys: Value) -> Self {
        // An entry that the catalogue lacks gets an empty module, and planning then reports the problem.
        let ptx = ptx_of(&entry).unwrap_or_default();
        Self::new(entry, ptx, keys)
    }

    /// Has klab allocate these buffers, for this step and those after it.
    pub(super) fn with_scratch(mut self, scratch: &[Scratch]) -> Self {
        if !scratch.is_empty() {
            self.keys["scratch"] = json!(scratch);
        }
        self
    }
}

/// A matrix, with the name of the buffer that starts at its first element.
#[derive(Clone)]
pub struct Stored {
    pub buffer: String,
    pub matrix: Matrix,
}

impl Stored {
    pub fn new(buffer: &str, matrix: Matrix) -> Self {
        Self { buffer: buffer.into(), matrix }
    }

    pub fn transposed(&self) -> Self {
        Self::new(&self.buffer, self.matrix.transposed())
    }

    /// Returns the argument for a map that loads boxes of this many rows. The rows must be aligned.
    pub fn load_map(&self, box_rows: u64) -> Value {
        let Matrix { dtype, rows, columns, .. } = self.matrix;
        let layout = MapLayout { shape: vec![rows, columns], strides: vec![self.map_pitch(), 1] };
        self.tensor_map(layout, &[box_rows, BOX_ROW_BYTES / dtype.size()])
    }

    /// Returns the argument for a map that stores boxes in any of `slabs`. The rows must be aligned.
    pub fn store_map(&self, slabs: Option<Slabs>, [box_rows, box_columns]: [u64; 2]) -> Value {
        let Matrix { rows, columns, .. } = self.matrix;
        let Slabs { count, stride } = match slabs {
            Some(slabs) if slabs.count > 1 => slabs,
            _ => Slabs { count: 1, stride: rows * self.map_pitch() },
        };
        let layout =
            MapLayout { shape: vec![count, rows, columns], strides: vec![stride, self.map_pitch(), 1] };
        self.tensor_map(layout, &[1, box_rows, box_columns])
    }

    /// Returns the pitch as the driver takes it, which is aligned even if there is only one row.
    fn map_pitch(&self) -> u64 {
        self.matrix.pitch().unwrap_or_default().next_multiple_of(VECTOR_BYTES / self.matrix.dtype.size())
    }

    fn tensor_map(&self, layout: MapLayout, box_shape: &[u64]) -> Value {
        json!({"tensor_map": {
            "buffer": self.buffer,
            "layout": layout,
            "box": box_shape,
            "swizzle": BOX_ROW_BYTES,
            // Fetching 256 bytes at a time was never faster, even for weights that are read only once.
            "l2_promotion": BOX_ROW_BYTES,
        }})
    }
}
