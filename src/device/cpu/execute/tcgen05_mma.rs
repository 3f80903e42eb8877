//! Executes `tcgen05.mma`, at once and one quarter of tensor memory at a time.

use std::ops::Range;

use super::Executor;
use super::fault::{ExecResult, ThreadFault};
use super::tcgen05::{bad_descriptor, misuse};
use crate::device::cpu::alu::with_vector_units;
use crate::device::cpu::matrix::{BlockScales, Element, Factors, ROW_BITS, SharedMatrix, sparse_rows};
use crate::device::cpu::observer::Observer;
use crate::device::cpu::program::{Address, FactorA, Reg, Tcgen05Mma};
use crate::device::cpu::refusal::Refusal;
use crate::device::cpu::tcgen05::{
    Cell, CellUse, Cells, Instruction, QUARTER, QUARTERS, Quarter, RowMask, ZeroColumns,
};

/// The columns of tensor memory that A takes up.
const A_COLUMNS: usize = ROW_BITS / 32;

/// CUTLASS keeps the id of the scale factors in these bits of their address, which a GPU ignores.
const SCALE_ID_BITS: u32 = 0xc000_0000;

/// One thread's product, as all its quarters see it.
struct Issue<'a> {
    mma: &'a Tcgen05Mma,
    instruction: Instruction,
    lane: usize,
    /// The first cell of D.
    d: Cell,
    /// The number of elements that are stored for each row of A.
    k: usize,
    zero_columns: ZeroColumns,
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    pub(super) fn tcgen05_mma(&mut self, mma: &Tcgen05Mma, lane: usize) -> ExecResult {
        let value = |reg: Reg| reg.get(&self.warp.registers, lane);
        let bits = value(mma.instruction) as u32;
        let instruction = Instruction::decode(mma.form, bits)
            .map_err(|refusal| bad_descriptor(lane, "instruction", bits.into(), refusal))?;
        let d = self.cell(&mma.d, lane);
        if d.row != 0 && !(d.row == QUARTER / 2 && mma.form.uses_half_rows(&instruction)) {
            return Err(misuse(lane, format!("an accumulator of this shape cannot start at lane {}", d.row)));
        }
        let zero_columns = ZeroColumns(mma.zero_columns.map_or(0, value));
        let issue =
            Issue { mma, k: ROW_BITS / instruction.arithmetic.a.bits(), instruction, lane, d, zero_columns };
        let ranks = self.ranks_in_group(mma.form.blocks, lane)?;
        let b = self.read_b(&issue, ranks.clone())?;
        for rank in ranks {
            for index in 0..QUARTERS {
                self.multiply_quarter(
                    &issue,
                    &b,
                    rank,
                    &Quarter::new(mma.form, &issue.instruction, d.row, index),
                )?;
            }
        }
        let Instruction { m, n, .. } = issue.instruction;
        self.observer.multiply(self.pc, (m * n * b.len()) as u64);
        self.warp.spin.made_progress = true;
        Ok(())
    }

    /// Returns the rows of B. Each block of a pair holds half of its columns.
    fn read_b(&mut self, issue: &Issue, ranks: Range<u32>) -> ExecResult<Vec<Vec<u32>>> {
        let Issue { mma, instruction, lane, .. } = issue;
        let (shift, width) = (issue.zero_columns.shift(), instruction.n / ranks.len());
        let transposed = instruction.transposed[1];
        if shift > 0 && transposed {
            let refusal = Refusal::Unsupported("a shift of a transposed B".into());
            return Err(ThreadFault::refused(*lane, "`tcgen05.mma.ws`", refusal));
        }
        // A sparse A holds only half of its columns, so B has twice as many rows.
        let k = issue.k << u32::from(mma.form.sparse);
        let element = instruction.arithmetic.b;
        let matrix = SharedMatrix { element, outer: shift..shift + width, k, transposed };
        let mut rows = vec![Vec::with_capacity(instruction.n); k];
        for rank in ranks {
            let bytes =
                self.read_shared_matrix(&matrix, mma.b_descriptor, element.padded_bits(), rank, *lane)?;
            for (row, part) in rows.iter_mut().zip(matrix.unpack_b(&bytes).chunks(width)) {
                row.extend_from_slice(part);
            }
        }
        Ok(rows)
    }

    /// Computes one quarter's share of D in the block with this rank.
    fn multiply_quarter(
        &mut self,
        issue: &Issue,
        b: &[Vec<u32>],
        rank: u32,
        quarter: &Quarter,
    ) -> ExecResult {
        let Issue { mma, ref instruction, lane, d, k, zero_columns } = *issue;
        let n = quarter.n.len();
        let mut b: Vec<u32> = b.iter().map(|row| &row[quarter.n.clone()]).collect::<Vec<_>>().concat();
        for column in (0..n).filter(|&column| zero_columns.zeroes(quarter.n.start / n, column)) {
            for row in b.chunks_mut(n) {
                row[column] = 0;
            }
        }
        let mut a = self.read_a(issue, rank, quarter)?;
        if instruction.negates {
            instruction.arithmetic.a.negate(&mut a);
        }
        let b_rows = mma.metadata.map(|at| self.read_metadata(issue, &at, rank, quarter)).transpose()?;
        let scales = mma.scales.map(|at| self.read_scales(issue, &at, rank, quarter)).transpose()?;

        let mut cells = Cells::new(rank, quarter.rows.clone(), d.column..d.column + n);
        let index = quarter.rows.start / QUARTER;
        if let Some(disabled) = mma.disabled_rows.get(rank as usize % mma.form.blocks * QUARTERS + index) {
            cells.rows &=
                !(RowMask::from(disabled.get(&self.warp.registers, lane) as u32) << (index * QUARTER));
        }
        let accumulates = mma.accumulates.get(&self.warp.registers, lane) != 0;
        self.use_cells(&cells, if accumulates { CellUse::Accumulate } else { CellUse::Overwrite }, lane)?;
        let columns = &mut self.tensor_memory(rank).columns[cells.columns];
        let mut sums = vec![0; quarter.rows.len() * n];
        if accumulates {
            for (sums, row) in sums.chunks_mut(n).zip(quarter.rows.clone()) {
                for (sum, column) in sums.iter_mut().zip(&*columns) {
                    *sum = column[row];
                }
            }
        }
        let factors = Factors {
            a: &a,
            b: &b,
            k,
            n,
            b_rows: b_rows.as_deref(),
            scales: scales.as_ref(),
            c_shift: mma.c_shift,
        };
        with_vector_units(
            #[inline(always)]
            || instruction.arithmetic.accumulate(&factors, &mut sums),
        );
        for (sums, row) in
            sums.chunks(n).zip(quarter.rows.clone()).filter(|(_, row)| cells.rows >> row & 1 != 0)
        {
            for (&sum, column) in sums.iter().zip(&mut *columns) {
                column[row] = sum;
            }
        }
        Ok(())
    }

    /// Returns the quarter's rows of A.
    fn read_a(&mut self, issue: &Issue, rank: u32, quarter: &Quarter) -> ExecResult<Vec<u32>> {
        let Issue { mma, ref instruction, lane, k, .. } = *issue;
        let (element, transposed) = (instruction.arithmetic.a, instruction.transposed[0]);
        match mma.a {
            FactorA::Descriptor(descriptor) => {
                let matrix = SharedMatrix { element, outer: quarter.m.clone(), k, transposed };
                Ok(matrix.unpack_a(&self.read_shared_matrix(
                    &matrix,
                    descriptor,
                    element.padded_bits(),
                    rank,
                    lane,
                )?))
            }
            FactorA::TensorMemory(_) if transposed => {
                Err(misuse(lane, "an A in tensor memory cannot be transposed"))
            }
            FactorA::TensorMemory(address) => {
                let first = self.column_beside_d(issue, self.cell(&address, lane), "A")?;
                let columns = first..first + A_COLUMNS;
                self.use_cells(
                    &Cells::new(rank, quarter.rows.clone(), columns.clone()),
                    CellUse::Operand,
                    lane,
                )?;
                let memory = self.tensor_memory(rank);
                let bytes: Vec<u8> =
                    quarter.rows.clone().flat_map(|row| memory.row_bytes(row, columns.clone())).collect();
                Ok(element.unpack(&bytes, quarter.rows.len(), false))
            }
        }
    }

    /// Returns, for each element of the quarter's rows of a sparse A, the row of B that it multiplies.
    fn read_metadata(
        &mut self,
        issue: &Issue,
        at: &Address,
        rank: u32,
        quarter: &Quarter,
    ) -> ExecResult<Vec<u8>> {
        let element: Element = issue.instruction.arithmetic.a;
        let first = self.column_beside_d(issue, self.cell(at, issue.lane), "the sparsity metadata")?
            + issue.instruction.selector;
        let count = if element.bits() >= 16 { 1 } else { 2 };
        self.use_cells(
            &Cells::new(rank, quarter.rows.clone(), first..first + count),
            CellUse::Operand,
            issue.lane,
        )?;
        let memory = self.tensor_memory(rank);
        Ok(sparse_rows(element, quarter.rows.len(), issue.k, |unit_bits, row, unit| {
            quarter.sparse_place(memory, first, unit_bits, (row, unit))
        }))
    }

    /// Returns the scale factors of the quarter's rows of A and columns of B.
    fn read_scales(
        &mut self,
        issue: &Issue,
        at: &[Address; 2],
        rank: u32,
        quarter: &Quarter,
    ) -> ExecResult<BlockScales> {
        let Issue { mma, ref instruction, lane, .. } = *issue;
        let [a, b] = at.map(|at| Cell::at(at.of(&self.warp.registers, lane) as u32 & !SCALE_ID_BITS));
        let a_column = self.column_beside_d(issue, a, "the scale factors of A")? + quarter.a_scale_column();
        let b_column = self.column_beside_d(issue, b, "the scale factors of B")?;
        self.use_cells(
            &Cells::new(rank, quarter.rows.clone(), a_column..a_column + 1),
            CellUse::Operand,
            lane,
        )?;
        let n = quarter.n.len();
        for nth in (0..n).step_by(QUARTER) {
            let Cell { row, column } = quarter.b_scale_cell(nth);
            let rows = row..row + QUARTER.min(n - nth);
            self.use_cells(
                &Cells::new(rank, rows, b_column + column..b_column + column + 1),
                CellUse::Operand,
                lane,
            )?;
        }
        let columns = &self.tensor_memory(rank).columns;
        let [a_shift, b_shift] = instruction.scale_bytes.map(|byte| 8 * byte);
        let b_cells = (0..n).map(|nth| quarter.b_scale_cell(nth));
        Ok(BlockScales {
            ty: instruction.scale_type,
            blocks: mma.form.scales,
            a: quarter.rows.clone().map(|row| columns[a_column][row] >> a_shift).collect(),
            b: b_cells.map(|Cell { row, column }| columns[b_column + column][row] >> b_shift).collect(),
        })
    }

    /// Returns the column of an operand in tensor memory, which must start at the same row as D.
    fn column_beside_d(&self, issue: &Issue, first: Cell, name: &str) -> ExecResult<usize> {
        if first.row != issue.d.row {
            let message = format!(
                "{name} must start at lane {} of tensor memory, as D does, not at {}",
                issue.d.row, first.row
            );
            return Err(misuse(issue.lane, message));
        }
        Ok(first.column)
    }
}
