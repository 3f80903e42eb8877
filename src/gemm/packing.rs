//! *Packs* an operand that a kernel cannot read where it is: copies it into scratch memory, in rows that start on lines
//! of the cache. The copy is a step of the candidate, so it counts in the time.

use serde_json::{Value, json};

use super::matrix::{LINE_BYTES, Matrix};
use super::step::{CandidateStep, Stored};
use crate::workspace::model::Scratch;

const THREADS: u64 = 256;
/// In pack.cuh, a block of `pad` copies this many bytes of this many rows, and one of `transpose` a square of this side.
const PAD_BYTES: u64 = 1024;
const PAD_ROWS: u64 = 8;
const TRANSPOSE_SIDE: u64 = 64;

/// Returns the layout that packing gives a matrix.
pub fn packed(matrix: Matrix) -> Matrix {
    let pitch = matrix.columns.next_multiple_of(LINE_BYTES / matrix.dtype.size());
    Matrix::with_pitch(matrix.dtype, [matrix.rows, matrix.columns], pitch)
}

/// The operands that one candidate packs.
#[derive(Default)]
pub struct Packing {
    operands: Vec<PackedOperand>,
    is_overlapped: bool,
}

struct PackedOperand {
    from: Stored,
    to: Stored,
}

impl Packing {
    /// Returns a packing for sm_90 whose steps may let the next kernel start early.
    pub fn overlapped() -> Self {
        Self { is_overlapped: true, ..Self::default() }
    }

    /// Adds a copy of `from` into a scratch buffer of this name, and returns the result.
    pub fn add(&mut self, from: Stored, buffer: &str) -> Stored {
        let to = Stored::new(buffer, packed(from.matrix));
        self.operands.push(PackedOperand { from, to: to.clone() });
        to
    }

    /// Returns the steps that make the copies. Two that need the same kernel share a launch.
    pub fn steps(&self) -> Vec<CandidateStep> {
        let step = |operands: &[PackedOperand]| {
            let (first, last) = (&operands[0], &operands[operands.len() - 1]);
            let keys = json!({
                "grid": operands.iter().map(PackedOperand::blocks).sum::<u64>(),
                "block": THREADS,
                "args": [first.argument(), last.argument()],
            });
            let scratch = Vec::from_iter(operands.iter().map(PackedOperand::scratch));
            let mut entry = first.entry();
            // Only the usual case has a kernel for it.
            if self.is_overlapped && entry == "pad_2" {
                entry = "overlapped_pad_2".into();
            }
            CandidateStep::built_in(entry, keys).with_scratch(&scratch)
        };
        self.operands.chunk_by(|one, other| one.entry() == other.entry()).map(step).collect()
    }
}

impl PackedOperand {
    fn transposes(&self) -> bool {
        let matrix = self.from.matrix;
        matrix.pitch().is_none() && matrix.strides[0] == 1
    }

    fn entry(&self) -> String {
        format!("{}_{}", if self.transposes() { "transpose" } else { "pad" }, self.from.matrix.dtype.size())
    }

    fn blocks(&self) -> u64 {
        let Matrix { dtype, rows, columns, .. } = self.from.matrix;
        let [height, width] =
            if self.transposes() { [TRANSPOSE_SIDE; 2] } else { [PAD_ROWS, PAD_BYTES / dtype.size()] };
        rows.div_ceil(height) * columns.div_ceil(width)
    }

    fn scratch(&self) -> Scratch {
        let Matrix { dtype, rows, strides: [pitch, _], .. } = self.to.matrix;
        Scratch::new(&self.to.buffer, dtype, rows * pitch)
    }

    /// Returns the argument for the `Copy` struct of pack.cuh.
    fn argument(&self) -> Value {
        let Matrix { rows, columns, strides: [row_stride, column_stride], .. } = self.from.matrix;
        let sizes = [rows, columns, row_stride, column_stride, self.to.matrix.strides[0], self.blocks()];
        let buffers = [&self.from, &self.to].map(|stored| json!(stored.buffer));
        json!({"struct": Vec::from_iter(buffers.into_iter().chain(sizes.map(|size| json!({"i32": size}))))})
    }
}
