//! Executes the `tcgen05` instructions that move the cells of tensor memory. Each completes at once.

use std::ops::Range;

use super::access::Span;
use super::copy::in_rank;
use super::fault::{ExecResult, ThreadFault};
use super::mbarrier::MBARRIER_BYTES;
use super::{Executor, WARPS_PER_WARPGROUP};
use crate::device::cpu::matrix::packing::{packed_bytes, spread_for_product};
use crate::device::cpu::matrix::{CHUNK, Descriptor, Element, SharedMatrix};
use crate::device::cpu::observer::{AccessOrder, Event, Observer};
use crate::device::cpu::program::{Address, AsyncQueue, Reg, Space, Tcgen05, Transfer};
use crate::device::cpu::refusal::Refusal;
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::device::cpu::tcgen05::{
    Cell, CellAccess, CellUse, Cells, CopyShape, QUARTER, ROWS, RowMask, TensorMemory,
};
use crate::diagnostic::Code;
use crate::text::counted;

/// The number of columns that `tcgen05.shift` moves.
const SHIFTED_COLUMNS: usize = 8;

/// Returns the fault of a lane that broke a rule of tensor memory.
pub fn misuse(lane: usize, message: impl Into<String>) -> Box<ThreadFault> {
    ThreadFault::new(Code::InvalidTensorMemory, lane, message)
}

/// Returns the fault for a descriptor that cannot be used. `name` says which it is.
pub fn bad_descriptor(lane: usize, name: &str, bits: u64, refusal: Refusal) -> Box<ThreadFault> {
    match refusal {
        Refusal::Invalid(why) => ThreadFault::new(
            Code::KernelFault,
            lane,
            format!("the {name} descriptor {bits:#x} is invalid: {why}"),
        ),
        other => ThreadFault::refused(lane, &format!("the {name} descriptor {bits:#x}"), other),
    }
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    pub(super) fn tcgen05(&mut self, action: &Tcgen05, active: Mask) -> ExecResult {
        match *action {
            Tcgen05::Relinquish => {
                self.require_whole_warp(active, "`tcgen05.relinquish_alloc_permit`")?;
                self.tensor_memory(self.warp.rank).relinquished = true;
            }
            Tcgen05::Transfer(ref transfer) => return self.transfer_cells(transfer, active),
            // Only the sanitizer has a use for these.
            Tcgen05::WaitForLoads | Tcgen05::WaitForStores | Tcgen05::FenceBefore | Tcgen05::FenceAfter => {}
            Tcgen05::Copy { ref to, descriptor, shape, padded_bits, blocks } => {
                for lane in lanes(active) {
                    for rank in self.ranks_in_group(blocks, lane)? {
                        self.copy_to_cells(to, descriptor, (shape, padded_bits), rank, lane)?;
                    }
                }
            }
            Tcgen05::Shift { ref address, blocks } => {
                for lane in lanes(active) {
                    for rank in self.ranks_in_group(blocks, lane)? {
                        self.shift_cells(address, rank, lane)?;
                    }
                }
            }
            Tcgen05::Mma(ref mma) => {
                for lane in lanes(active) {
                    self.tcgen05_mma(mma, lane)?;
                }
            }
            Tcgen05::Commit { ref mbarrier, multicast } => {
                for lane in lanes(active) {
                    let mbarrier = self.span(mbarrier, lane, MBARRIER_BYTES);
                    let Some(ranks) = multicast else {
                        self.arrive_after_tensor_core(mbarrier)?;
                        continue;
                    };
                    for rank in lanes(ranks.get(&self.warp.registers, lane) as u16 as Mask) {
                        self.arrive_after_tensor_core(in_rank(mbarrier, rank))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Arrives at an mbarrier once the lane's earlier work on the tensor core is complete.
    fn arrive_after_tensor_core(&mut self, at: Span) -> ExecResult {
        let mbarrier = self.locate_mbarrier(at)?;
        self.notify_in_lanes(1 << at.lane, Event::MbarrierUse(mbarrier.id));
        self.notify_in_lanes(1 << at.lane, Event::MbarrierTrackQueue(mbarrier.id, AsyncQueue::TensorCore));
        self.arrive_asynchronously(mbarrier)
    }

    /// Executes `tcgen05.ld` or `tcgen05.st`.
    fn transfer_cells(&mut self, transfer: &Transfer, active: Mask) -> ExecResult {
        let Transfer { ref address, shape, ref slots, stores, packed, reduction } = *transfer;
        self.require_whole_warp(active, if stores { "`tcgen05.st`" } else { "`tcgen05.ld`" })?;
        let first = Cell::at(self.uniform(address.base, "address")?.wrapping_add(address.offset as u32));
        let rows = self.own_rows(first.row, shape.rows())?;
        let width = 1 + usize::from(packed);
        let purpose = if stores { CellUse::Store } else { CellUse::Load(Cell { row: rows.start, ..first }) };
        for columns in shape.columns(first.column, slots.len() * width) {
            self.use_cells(&Cells::new(self.warp.rank, rows.clone(), columns), purpose, 0)?;
        }
        let columns = &mut self.cluster.tensor_memory[self.warp.rank as usize].columns[first.column..];
        let registers = &mut self.warp.registers;
        for (nth, &slot) in slots.iter().enumerate() {
            for (lane, value) in registers.narrow_mut(slot).iter_mut().enumerate() {
                let Cell { row, column } = shape.cell(lane, nth, width);
                let row = rows.start + row;
                match (stores, packed) {
                    (true, false) => columns[column][row] = *value,
                    (true, true) => {
                        (columns[column][row], columns[column + 1][row]) = (*value & 0xffff, *value >> 16)
                    }
                    (false, false) => *value = columns[column][row],
                    (false, true) => *value = columns[column][row] & 0xffff | columns[column + 1][row] << 16,
                }
            }
        }
        if let Some((result, reduction)) = reduction {
            *registers.narrow_mut(result) = std::array::from_fn(|lane| {
                reduction.of(slots.iter().map(|&slot| registers.narrow(slot)[lane]))
            });
        }
        self.warp.spin.made_progress |= stores;
        Ok(())
    }

    /// Returns the `count` rows that a load or a store reaches, if its address gives the row `first`.
    fn own_rows(&self, first: usize, count: usize) -> ExecResult<Range<usize>> {
        let own = (self.warp.index_in_block % WARPS_PER_WARPGROUP) as usize * QUARTER;
        // A GPU takes the quarter from the warp, so kernels often leave it out of the address.
        if first >= QUARTER && first % ROWS / QUARTER * QUARTER != own {
            let message = format!(
                "lane {first} of tensor memory, from a warp that reaches only lanes {own} to {}",
                own + 31
            );
            return Err(misuse(0, format!("an access to {message}"))
                .help("a warp's lanes start at 32 times the remainder of its index divided by 4"));
        }
        self.check_first_row(first, count, 0)?;
        Ok(own + first % QUARTER..own + first % QUARTER + count)
    }

    fn check_first_row(&self, row: usize, align: usize, lane: usize) -> ExecResult {
        if row.is_multiple_of(align) {
            return Ok(());
        }
        Err(ThreadFault::new(
            Code::MisalignedAccess,
            lane,
            format!("misaligned access to lane {row} of tensor memory"),
        )
        .help(format!("its lane must be a multiple of {align}")))
    }

    /// Executes one lane's `tcgen05.cp` in the block with this rank.
    fn copy_to_cells(
        &mut self,
        to: &Address,
        descriptor: Reg,
        (shape, padded_bits): (CopyShape, Option<usize>),
        rank: u32,
        lane: usize,
    ) -> ExecResult {
        let first = self.cell(to, lane);
        // The few rows of `.4x256b` can go to any place within their quarters.
        self.check_first_row(
            if shape.rows < QUARTER { first.row / QUARTER * QUARTER } else { first.row },
            ROWS,
            lane,
        )?;
        let source_row = |row: usize| (shape.source_row)(row.checked_sub(first.row % QUARTER)?);
        let rows = (0..ROWS).map(|row| RowMask::from(source_row(row).is_some()) << row).sum();
        let cells = Cells { rank, rows, columns: first.column..first.column + shape.row_bytes / 4 };
        self.use_cells(&cells, CellUse::Overwrite, lane)?;
        let element = Element::Integer { bits: 8, signed: false };
        let matrix = SharedMatrix { element, outer: 0..shape.rows, k: shape.row_bytes, transposed: false };
        let bytes = self.read_shared_matrix(&matrix, descriptor, padded_bits, rank, lane)?;
        let words = bytes.as_chunks().0;
        for (nth, column) in self.tensor_memory(rank).columns[cells.columns].iter_mut().enumerate() {
            for (row, cell) in column.iter_mut().enumerate() {
                if let Some(source) = source_row(row) {
                    *cell = u32::from_le_bytes(words[source * shape.row_bytes / 4 + nth]);
                }
            }
        }
        Ok(())
    }

    /// Executes one lane's `tcgen05.shift` in the block with this rank. In each quarter, every row but the last gets the
    /// cells of the next.
    fn shift_cells(&mut self, address: &Address, rank: u32, lane: usize) -> ExecResult {
        let first = self.cell(address, lane);
        self.check_first_row(first.row, QUARTER, lane)?;
        let cells = Cells::new(rank, 0..ROWS, first.column..first.column + SHIFTED_COLUMNS);
        self.use_cells(&cells, CellUse::Overwrite, lane)?;
        for quarter in self.tensor_memory(rank).columns[cells.columns].as_flattened_mut().chunks_mut(QUARTER)
        {
            quarter.copy_within(1.., 0);
        }
        Ok(())
    }

    /// Reads the chunks of a matrix in the shared memory of the block with this rank. With `padded_bits`, it reads only
    /// the packed elements of each chunk, and spreads them.
    pub(super) fn read_shared_matrix(
        &mut self,
        matrix: &SharedMatrix,
        descriptor: Reg,
        padded_bits: Option<usize>,
        rank: u32,
        lane: usize,
    ) -> ExecResult<Vec<u8>> {
        let bits = descriptor.get(&self.warp.registers, lane);
        let descriptor = Descriptor::of_tcgen05(bits, matrix)
            .map_err(|refusal| bad_descriptor(lane, "matrix", bits, refusal))?;
        let addresses = matrix.chunk_addresses(&descriptor);
        let mut chunks = vec![[0; CHUNK]; addresses.len()];
        let mut next = 0;
        for stretch in addresses.chunk_by(|a, b| padded_bits.is_none() && a + CHUNK as u32 == *b) {
            let at = Span { lane, space: Space::Shared, address: stretch[0].into(), align: CHUNK as u32 };
            let length = padded_bits.map_or(stretch.len() * CHUNK, packed_bytes);
            let into = &mut chunks[next..].as_flattened_mut()[..length];
            self.read_span(in_rank(at, rank as usize), AccessOrder::Queued(AsyncQueue::TensorCore), into)?;
            next += stretch.len();
        }
        if let Some(bits) = padded_bits {
            for chunk in &mut chunks {
                *chunk = spread_for_product(*chunk, bits);
            }
        }
        Ok(chunks.into_flattened())
    }

    /// Checks that the cells are allocated, and tells the observer of their use.
    pub(super) fn use_cells(&mut self, cells: &Cells, purpose: CellUse, lane: usize) -> ExecResult {
        let memory = &self.cluster.tensor_memory[cells.rank as usize];
        if memory.holds(&cells.columns) {
            self.observer.access_cells(self.warp.index_in_cluster, &CellAccess { cells, purpose, lane });
            return Ok(());
        }
        let holder = if cells.rank == self.warp.rank { "its block" } else { "the other block of its pair" };
        let held = counted(memory.allocated() as u64, "column");
        Err(misuse(lane, format!("an access to {cells}, outside the {held} that {holder} holds")).help(
            "use tensor memory only between `tcgen05.alloc` and `tcgen05.dealloc`, and within its size",
        ))
    }

    /// Returns the ranks of the blocks that an instruction works on: this one, or both of its pair.
    pub(super) fn ranks_in_group(&self, blocks: usize, lane: usize) -> ExecResult<Range<u32>> {
        let first = self.warp.rank - self.warp.rank % blocks as u32;
        if first as usize + blocks > self.cluster.blocks.len() {
            return Err(misuse(lane, "`.cta_group::2` in a block that has no pair")
                .help("launch clusters with an even number of blocks"));
        }
        Ok(first..first + blocks as u32)
    }

    pub(super) fn tensor_memory(&mut self, rank: u32) -> &mut TensorMemory {
        &mut self.cluster.tensor_memory[rank as usize]
    }

    pub(super) fn cell(&self, address: &Address, lane: usize) -> Cell {
        Cell::at(address.of(&self.warp.registers, lane) as u32)
    }

    /// Returns an operand that all lanes must agree on. `name` says what it is.
    pub(super) fn uniform(&self, operand: Reg, name: &str) -> ExecResult<u32> {
        let value = |lane| operand.get(&self.warp.registers, lane) as u32;
        match (1..LANES).find(|&lane| value(lane) != value(0)) {
            Some(lane) => {
                let message = format!(
                    "the {name} is {:#x} here and {:#x} in the warp's first thread",
                    value(lane),
                    value(0)
                );
                Err(misuse(lane, message).help("every thread of the warp must give the same value"))
            }
            None => Ok(value(0)),
        }
    }
}
