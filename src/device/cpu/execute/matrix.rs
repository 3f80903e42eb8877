//! Executes the matrix instructions that touch memory: `ldmatrix`, `stmatrix`, `wmma.load`, `wmma.store` and
//! `wgmma`.

use super::access::{Chunks, Span};
use super::fault::{ExecResult, ThreadFault};
use super::{Executor, WARPS_PER_WARPGROUP};
use crate::device::cpu::matrix::packing::{packed_bytes, spread};
use crate::device::cpu::matrix::{CHUNK, Descriptor, SharedMatrix};
use crate::device::cpu::observer::{AccessOrder, Observer};
use crate::device::cpu::program::{Address, AsyncQueue, Matrix, Reg, Space, WgmmaOperands, WmmaLoadStore};
use crate::device::cpu::registers::{LANES, Mask};
use crate::diagnostic::Code;

/// The number of rows of a `wgmma` that each warp of the warpgroup computes.
const WGMMA_ROWS_PER_WARP: usize = 16;

impl<O: Observer + ?Sized> Executor<'_, O> {
    /// Fails unless all 32 lanes are `active`. `what` names the instruction.
    pub(super) fn require_whole_warp(&self, active: Mask, what: &str) -> ExecResult {
        if active == Mask::MAX {
            return Ok(());
        }
        let message = format!("{what} in only {} of a warp's 32 threads", active.count_ones());
        Err(ThreadFault::new(Code::InvalidSynchronization, active.trailing_zeros() as usize, message)
            .help("every thread of the warp must run it"))
    }

    /// Executes a matrix instruction, which all 32 lanes must take part in.
    pub(super) fn matrix(&mut self, matrix: &Matrix, active: Mask) -> ExecResult {
        self.require_whole_warp(active, "a matrix instruction")?;
        match matrix {
            Matrix::Tiles { address, fragment, slots, stores, padded_bits } => {
                let mut rows = Chunks::default();
                // The first lanes each supply the address of one row.
                let lanes = Mask::MAX >> (LANES - fragment.rows);
                let by_columns = false;
                let used = fragment.rows * CHUNK;
                if *stores {
                    let bytes = fragment.element.pack(
                        &fragment.read(&self.warp.registers, slots),
                        fragment.rows,
                        by_columns,
                    );
                    rows.as_flattened_mut()[..used].copy_from_slice(&bytes);
                    return self.scatter(address, CHUNK as u32, AccessOrder::Weak, lanes, &rows);
                }
                match *padded_bits {
                    Some(bits) => self.gather_padded(address, bits, &mut rows[..fragment.rows])?,
                    None => self.gather(address, CHUNK as u32, AccessOrder::Weak, lanes, &mut rows)?,
                }
                let tiles = fragment.element.unpack(&rows.as_flattened()[..used], fragment.rows, by_columns);
                fragment.write(&mut self.warp.registers, slots, &tiles);
                Ok(())
            }
            Matrix::Wmma(lines) => self.wmma_load_or_store(lines),
            Matrix::Wgmma(group) => self.wgmma(group),
        }
    }

    /// Reads a row of packed elements for each of the first lanes, and spreads them. Nothing need have written the
    /// padding, so it is not read.
    fn gather_padded(&mut self, address: &Address, bits: usize, rows: &mut [[u8; CHUNK]]) -> ExecResult {
        for (lane, row) in rows.iter_mut().enumerate() {
            self.read_span(
                self.span(address, lane, CHUNK as u32),
                AccessOrder::Weak,
                &mut row[..packed_bytes(bits)],
            )?;
            *row = spread(*row, bits);
        }
        Ok(())
    }

    /// Executes a `wmma.load` or `wmma.store`. A *line* is a row or a column, whichever is contiguous. The
    /// observer sees each line as an access by a lane of its own, unless the load is one that a GPU does with
    /// `ldmatrix`.
    fn wmma_load_or_store(&mut self, transfer: &WmmaLoadStore) -> ExecResult {
        let WmmaLoadStore {
            ref address,
            stride,
            align,
            by_columns,
            ref fragment,
            ref slots,
            stores,
            ldmatrix_scratch,
        } = *transfer;
        let element = fragment.element;
        let lines = if by_columns { fragment.columns } else { fragment.rows };
        let first = self.span(address, 0, align);
        let stride = stride.get(&self.warp.registers, 0) * element.bits() as u64 / 8;
        let span = |line: usize| Span {
            lane: line % LANES,
            address: first.address.wrapping_add(line as u64 * stride),
            ..first
        };
        let line_bytes = fragment.rows * fragment.columns / lines * element.bits() / 8;
        if stores {
            let bytes = element.pack(&fragment.read(&self.warp.registers, slots), fragment.rows, by_columns);
            for (line, bytes) in bytes.chunks(line_bytes).enumerate() {
                self.write_span(span(line), AccessOrder::Weak, bytes)?;
            }
            return Ok(());
        }
        let mut bytes = vec![0; lines * line_bytes];
        if let Some(scratch) = ldmatrix_scratch {
            // The eight rows of a tile go to neighbouring lanes, as in `ldmatrix`.
            let places: Vec<_> = (0..line_bytes)
                .step_by(CHUNK)
                .flat_map(|byte| (0..lines).map(move |line| (line, byte)))
                .collect();
            let address =
                |&(line, byte): &(usize, usize)| (span(line).address as u32).wrapping_add(byte as u32);
            let chunks = self.read_chunks(
                &places.iter().map(address).collect::<Vec<_>>(),
                AccessOrder::Weak,
                scratch,
            )?;
            for ((line, byte), chunk) in places.into_iter().zip(chunks.chunks(CHUNK)) {
                bytes[line * line_bytes + byte..][..CHUNK].copy_from_slice(chunk);
            }
        } else {
            for (line, bytes) in bytes.chunks_mut(line_bytes).enumerate() {
                self.read_span(span(line), AccessOrder::Weak, bytes)?;
            }
        }
        fragment.write(&mut self.warp.registers, slots, &element.unpack(&bytes, lines, by_columns));
        Ok(())
    }

    /// Computes this warp's 16 rows of a `wgmma`, at once rather than asynchronously.
    fn wgmma(&mut self, group: &WgmmaOperands) -> ExecResult {
        let product = &group.product;
        let first_row = (self.warp.index_in_block % WARPS_PER_WARPGROUP) as usize * WGMMA_ROWS_PER_WARP;
        let mut a = match group.a_descriptor {
            Some(descriptor) => {
                let element = product.a.element;
                let outer = first_row..first_row + WGMMA_ROWS_PER_WARP;
                let k = product.a.columns;
                let matrix = SharedMatrix { element, outer, k, transposed: group.transposed[0] };
                matrix.unpack_a(&self.read_by_descriptor(&matrix, descriptor, group.addresses)?)
            }
            None => product.a.read(&self.warp.registers, &group.a_slots),
        };
        if group.negates {
            product.a.element.negate(&mut a);
        }
        let element = product.arithmetic.b;
        // A sparse A holds only half of its columns, so B has twice as many rows.
        let k = product.a.columns << u32::from(product.sparse);
        let matrix =
            SharedMatrix { element, outer: 0..product.d.columns, k, transposed: group.transposed[1] };
        let b = matrix.unpack_b(&self.read_by_descriptor(&matrix, group.b_descriptor, group.addresses)?);
        let registers = &mut self.warp.registers;
        // The `scale-d` predicate, taken from lane 0, says whether the product adds to the accumulators or
        // replaces them.
        let c = match registers.predicate(group.accumulates) & 1 {
            0 => vec![0; product.d.rows * product.d.columns],
            _ => product.c.read(registers, &group.accumulators),
        };
        product.execute(registers, &group.accumulators, [a, b, c], group.sparsity, None);
        Ok(())
    }

    /// Reads the matrix in shared memory that a `wgmma` descriptor points to.
    fn read_by_descriptor(
        &mut self,
        matrix: &SharedMatrix,
        descriptor: Reg,
        scratch: Reg,
    ) -> ExecResult<Vec<u8>> {
        let addresses =
            matrix.chunk_addresses(&Descriptor::of_wgmma(descriptor.get(&self.warp.registers, 0)));
        self.read_chunks(&addresses, AccessOrder::Queued(AsyncQueue::Matrix), scratch)
    }

    /// Reads 16 bytes from each address in shared memory, 32 addresses at a time. `scratch` is a register to
    /// hold them.
    fn read_chunks(&mut self, addresses: &[u32], order: AccessOrder, scratch: Reg) -> ExecResult<Vec<u8>> {
        let mut bytes = Vec::with_capacity(addresses.len() * CHUNK);
        let mut chunks = Chunks::default();
        for batch in addresses.chunks(LANES) {
            self.warp.registers.narrow_mut(scratch.slot)[..batch.len()].copy_from_slice(batch);
            let address = Address { space: Space::Shared, base: scratch, offset: 0 };
            let lanes = Mask::MAX >> (LANES - batch.len());
            self.gather(&address, CHUNK as u32, order, lanes, &mut chunks)?;
            bytes.extend_from_slice(chunks[..batch.len()].as_flattened());
        }
        Ok(bytes)
    }
}
