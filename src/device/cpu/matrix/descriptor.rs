//! Finds the elements of a matrix in shared memory from its descriptor, for `wgmma` and `tcgen05`.
//!
//! A *line* is a row or a column of the matrix, whichever has its elements next to each other in memory.

use std::ops::Range;

use super::fragment::Element;
use super::{BANK_ROW_BYTES, CHUNK, Swizzle};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};

/// The addresses that a descriptor gives wrap round at this.
const ADDRESS_RANGE: u32 = 1 << 18;

/// A decoded matrix descriptor. Its addresses and offsets are in bytes.
pub struct Descriptor {
    start: u32,
    leading_offset: u32,
    stride_offset: u32,
    swizzle: Swizzle,
    /// The row of banks at which the swizzle's pattern starts.
    base_row: u32,
}

impl Descriptor {
    pub fn of_wgmma(bits: u64) -> Self {
        // The start address and the two byte offsets are 14-bit fields that count chunks.
        let field = |first_bit: u32| (bits >> first_bit) as u32 % (1 << 14) * CHUNK as u32;
        Self {
            start: field(0),
            leading_offset: field(16),
            stride_offset: field(32),
            swizzle: Swizzle::of_chunks([16, 128, 64, 32][(bits >> 62) as usize]),
            base_row: (bits >> 49) as u32 & 7,
        }
    }

    /// Decodes the descriptor of `tcgen05`, which has a version and one more swizzle, and checks that it suits `matrix`.
    pub fn of_tcgen05(bits: u64, matrix: &SharedMatrix) -> Decoded<Self> {
        if bits >> 46 & 7 != 1 {
            return invalid("its bits 46 to 48 must hold 1, unlike those of a descriptor for `wgmma`");
        }
        if bits >> 52 & 1 != 0 {
            return unsupported("an absolute leading address");
        }
        let mut descriptor = Self::of_wgmma(bits);
        let needs_wide_units = matrix.transposed && matrix.element.bits() == 32;
        match bits >> 61 {
            mode @ (3 | 5 | 7) => return invalid(format!("there is no swizzle mode {mode}")),
            1 if needs_wide_units => descriptor.swizzle = Swizzle { width: 128, unit: 32 },
            1 if !matrix.transposed => {
                return unsupported("swizzle mode 1 for a matrix that is not transposed");
            }
            mode if mode == 1 || needs_wide_units => {
                return invalid("a transposed matrix has swizzle mode 1 exactly if it is of tf32");
            }
            _ => {}
        }
        Ok(descriptor)
    }
}

/// A part of a factor: some rows of A, or some columns of B.
pub struct SharedMatrix {
    pub element: Element,
    /// The indices along M for A, or along N for B.
    pub outer: Range<usize>,
    pub k: usize,
    /// Whether lines run along M or N, rather than along K.
    pub transposed: bool,
}

impl SharedMatrix {
    /// Returns the shared addresses of the matrix's chunks, line by line.
    pub fn chunk_addresses(&self, descriptor: &Descriptor) -> Vec<u32> {
        let Descriptor { start, leading_offset, stride_offset, swizzle, base_row } = *descriptor;
        let swizzle_bytes = swizzle.width;
        // This many lines of `swizzle_bytes` bytes make what the ISA calls a swizzle atom. One offset leads to
        // the next atom along the lines, and the other to the next atom across them.
        let atom_lines = BANK_ROW_BYTES / swizzle.unit;
        let (along, across) = if self.transposed && swizzle_bytes == CHUNK as u32 {
            (stride_offset, leading_offset)
        } else {
            (leading_offset, stride_offset)
        };
        let (lines, elements) =
            if self.transposed { (0..self.k, self.outer.clone()) } else { (self.outer.clone(), 0..self.k) };
        let byte = |element: usize| (element * self.element.bits() / 8) as u32;
        let offsets_in_line = (byte(elements.start)..byte(elements.end))
            .step_by(CHUNK)
            .map(|byte| byte / swizzle_bytes * along + byte % swizzle_bytes);
        let offsets_in_line: Vec<u32> = offsets_in_line.collect();
        let mut chunks = Vec::with_capacity(lines.len() * offsets_in_line.len());
        for line in lines.map(|line| line as u32) {
            let line_address = start + line / atom_lines * across + line % atom_lines * swizzle_bytes;
            chunks.extend(
                offsets_in_line
                    .iter()
                    .map(|offset| swizzle.apply((line_address + offset) % ADDRESS_RANGE, base_row)),
            );
        }
        chunks
    }

    /// Reads A from the bytes of its chunks. Its rows run along K, so transposed lines are its columns.
    pub fn unpack_a(&self, bytes: &[u8]) -> Vec<u32> {
        self.element.unpack(bytes, self.line_count(), self.transposed)
    }

    /// Reads B from the bytes of its chunks. Its columns run along K, so transposed lines are its rows.
    pub fn unpack_b(&self, bytes: &[u8]) -> Vec<u32> {
        self.element.unpack(bytes, self.line_count(), !self.transposed)
    }

    fn line_count(&self) -> usize {
        if self.transposed { self.k } else { self.outer.len() }
    }
}
