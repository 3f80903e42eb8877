//! Follows a value through tensor memory. No access to it is reported, so each op is asked about each wanted cell.

use super::super::places::{Byte, Holder};
use super::super::tape::Step;
use super::explanation::{Explanation, Origin, Part, Source};
use super::matrix::{A, B, C, SharedFactor, dtype_of};
use crate::device::cpu::execute::WARPS_PER_WARPGROUP;
use crate::device::cpu::matrix::{Descriptor, Element, ROW_BITS, SharedMatrix};
use crate::device::cpu::program::{Address, Class, FactorA, Reg, Tcgen05, Tcgen05Mma, Transfer};
use crate::device::cpu::registers::{LANES, lanes};
use crate::device::cpu::tcgen05::{Cell, CopyShape, Instruction, QUARTER, Quarter, ROWS, ZeroColumns};
use crate::tensor::DType;
use crate::trace::{Kind, Value};

pub const CELL_BYTES: u64 = 4;
/// The position of the scale factors among a product's operands.
const SCALES: u8 = 3;
/// The bits of an address that name a cell. Kernels keep other things in the rest.
const CELL_BITS: u32 = 0x3fff_ffff;

/// Wanted bytes within one cell.
#[derive(Clone, Copy)]
pub struct Wanted {
    rank: u32,
    cell: Cell,
    within: u8,
    value: Value,
}

impl Wanted {
    pub fn new(at: Byte, value: Value) -> Option<Self> {
        let Holder::Tensor(_, rank) = at.holder else { return None };
        let index = (at.offset / CELL_BYTES) as usize;
        Some(Self {
            rank,
            cell: Cell { row: index % ROWS, column: index / ROWS },
            within: (at.offset % CELL_BYTES) as u8,
            value,
        })
    }
}

impl Step<'_> {
    fn first_cell(self, address: &Address, lane: usize) -> Option<Cell> {
        Some(Cell::at(self.get(address.base, lane)?.wrapping_add_signed(address.offset) as u32 & CELL_BITS))
    }

    fn cell_byte(self, rank: u32, row: usize, column: usize) -> Byte {
        Byte {
            holder: Holder::Tensor(self.record.warp.cluster, rank),
            offset: (column * ROWS + row) as u64 * CELL_BYTES,
        }
    }

    /// Returns whether an instruction for this many blocks works on the block with this rank.
    fn reaches(self, rank: u32, blocks: usize) -> bool {
        rank as usize / blocks == self.launched.rank(self.record.warp) as usize / blocks
    }

    /// Returns where `tcgen05.ld` or `tcgen05.st` has a byte of a lane's nth register.
    fn transferred(self, transfer: &Transfer, lane: usize, nth: usize, byte: u8) -> Option<Byte> {
        let first = self.first_cell(&transfer.address, 0)?;
        let warp = self.record.warp.index % self.launched.setup.shape.warps_per_block() % WARPS_PER_WARPGROUP;
        let Cell { row, column } = transfer.shape.cell(lane, nth, 1 + usize::from(transfer.packed));
        let (further, byte) = if transfer.packed { (usize::from(byte / 2), byte % 2) } else { (0, byte) };
        let row = warp as usize * QUARTER + first.row % QUARTER + row;
        Some(
            self.cell_byte(self.launched.rank(self.record.warp), row, first.column + column + further)
                .plus(byte.into()),
        )
    }
}

/// Explains a register that `tcgen05.ld` wrote.
pub fn explain_load(
    step: Step,
    Part { reg, lane, offset, value }: Part,
    transfer: &Transfer,
) -> Option<Explanation> {
    let Some(nth) = transfer.slots.iter().position(|slot| *slot == reg.slot) else {
        // This is the result of `.red`, which combines all that the lane loaded.
        let loaded = |nth| {
            Some(Source::operand(
                0,
                Value { bits: None, ..value },
                Origin::Memory(step.transferred(transfer, lane, nth, offset)?),
            ))
        };
        return Some(Explanation::new(
            Kind::Operation,
            value,
            (0..transfer.slots.len()).map(loaded).collect::<Option<_>>()?,
        ));
    };
    let size = if transfer.packed { value.bytes.min(2) } else { value.bytes };
    let piece = |start: u8| {
        let at = step.transferred(transfer, lane, nth, offset + start)?;
        Some(Source::operand(0, value.part(start, size.min(value.bytes - start)), Origin::Memory(at)))
    };
    let sources = (0..value.bytes).step_by(size.into()).map(piece).collect::<Option<_>>()?;
    Some(Explanation::new(Kind::Load, value, sources).at(step.transferred(transfer, lane, nth, offset)?))
}

/// Explains wanted bytes, with the lane that is behind them. Returns `None` if the op did not write them.
pub fn explain_write(step: Step, action: &Tcgen05, wanted: Wanted) -> Option<(usize, Explanation)> {
    let Wanted { rank, cell, within, value } = wanted;
    let lane = lanes(step.record.active).last()?;
    match action {
        Tcgen05::Transfer(transfer) if transfer.stores => {
            let at = step.cell_byte(rank, cell.row, cell.column).plus(within.into());
            let bytes = if transfer.packed { vec![within, within + 2] } else { vec![within] };
            for (nth, &slot) in transfer.slots.iter().enumerate() {
                let mut places = (0..LANES).flat_map(|lane| bytes.iter().map(move |byte| (lane, *byte)));
                if let Some((lane, byte)) =
                    places.find(|&(lane, byte)| step.transferred(transfer, lane, nth, byte) == Some(at))
                {
                    let source = step.source(0, Reg { slot, class: Class::Narrow }, lane, byte, value.dtype);
                    return Some((lane, Explanation::new(Kind::Store, source.value, vec![source])));
                }
            }
            None
        }
        Tcgen05::Mma(mma) if step.reaches(rank, mma.form.blocks) => {
            Some((lane, product(step, mma, lane, wanted)?))
        }
        &Tcgen05::Copy { ref to, descriptor, shape, padded_bits, blocks } if step.reaches(rank, blocks) => {
            let first = step.first_cell(to, lane)?;
            let CopyShape { rows, row_bytes, source_row } = shape;
            let row = source_row(cell.row.checked_sub(first.row % QUARTER)?)?;
            let byte = cell.column.checked_sub(first.column)? * CELL_BYTES as usize + usize::from(within);
            if byte >= row_bytes {
                return None;
            }
            let element = Element::Integer { bits: 8, signed: false };
            let matrix = SharedMatrix { element, outer: 0..rows, k: row_bytes, transposed: false };
            let descriptor = Descriptor::of_tcgen05(step.get(descriptor, lane)?, &matrix).ok()?;
            let from =
                SharedFactor::new(step, matrix, &descriptor, Some(rank), padded_bits).byte(row, byte)?;
            Some((lane, Explanation::transfer(Kind::Copy, value, Origin::Memory(from))))
        }
        &Tcgen05::Shift { ref address, blocks } if step.reaches(rank, blocks) => {
            let first = step.first_cell(address, lane)?;
            let is_shifted = (first.column..first.column + ROW_BITS / 32).contains(&cell.column)
                && cell.row % QUARTER < QUARTER - 1;
            let from = step.cell_byte(rank, cell.row + 1, cell.column).plus(within.into());
            is_shifted.then(|| (lane, Explanation::transfer(Kind::Copy, value, Origin::Memory(from))))
        }
        _ => None,
    }
}

/// Explains a cell of D in `tcgen05.mma`, or returns `None` if the cell is not one.
fn product(
    step: Step,
    mma: &Tcgen05Mma,
    lane: usize,
    Wanted { rank, cell, value, .. }: Wanted,
) -> Option<Explanation> {
    let instruction = Instruction::decode(mma.form, step.get(mma.instruction, lane)? as u32).ok()?;
    let d = step.first_cell(&mma.d, lane)?;
    let quarter = Quarter::new(mma.form, &instruction, d.row, cell.row / QUARTER);
    let nth_column = cell.column.checked_sub(d.column).filter(|nth| *nth < quarter.n.len())?;
    let disabled =
        mma.disabled_rows.get(rank as usize % mma.form.blocks * (ROWS / QUARTER) + cell.row / QUARTER);
    if !quarter.rows.contains(&cell.row)
        || disabled
            .and_then(|mask| step.get(*mask, lane))
            .is_some_and(|mask| mask >> (cell.row % QUARTER) & 1 != 0)
    {
        return None;
    }
    let arithmetic = &instruction.arithmetic;
    let k = ROW_BITS / arithmetic.a.bits();
    let in_cell = |position, dtype, row, column, byte: usize| {
        Source::operand(
            position,
            Value::new(None, dtype),
            Origin::Memory(step.cell_byte(rank, row, column).plus(byte as u64)),
        )
    };
    let in_shared = |position, matrix: SharedMatrix, descriptor, rank, outer| {
        let descriptor = Descriptor::of_tcgen05(step.get(descriptor, lane)?, &matrix).ok()?;
        let padded_bits = matrix.element.padded_bits();
        SharedFactor::new(step, matrix, &descriptor, Some(rank), padded_bits).line(position, outer)
    };
    let mut sources = match mma.a {
        FactorA::Descriptor(descriptor) => {
            let matrix = SharedMatrix {
                element: arithmetic.a,
                outer: quarter.m.clone(),
                k,
                transposed: instruction.transposed[0],
            };
            in_shared(A, matrix, descriptor, rank, cell.row - quarter.rows.start)?
        }
        FactorA::TensorMemory(address) => {
            let first = step.first_cell(&address, lane)?.column;
            let bytes = (0..k).map(|term| term * arithmetic.a.bits() / 8);
            bytes
                .map(|byte| in_cell(A, dtype_of(arithmetic.a), cell.row, first + byte / 4, byte % 4))
                .collect()
        }
    };
    let zero_columns = ZeroColumns(mma.zero_columns.and_then(|reg| step.get(reg, lane)).unwrap_or(0));
    if !zero_columns.zeroes(quarter.n.start / quarter.n.len(), nth_column) {
        // Each block of a pair holds half of the columns of B.
        let (column, width) = (quarter.n.start + nth_column, instruction.n / mma.form.blocks);
        let holder = rank - rank % mma.form.blocks as u32 + (column / width) as u32;
        let outer = zero_columns.shift()..zero_columns.shift() + width;
        let matrix = SharedMatrix {
            element: arithmetic.b,
            outer,
            k: k << u32::from(mma.form.sparse),
            transposed: instruction.transposed[1],
        };
        sources.extend(in_shared(B, matrix, mma.b_descriptor, holder, column % width)?);
    }
    let value = value.read_as(Some(dtype_of(arithmetic.d)));
    if step.get(mma.accumulates, lane)? != 0 {
        sources.push(in_cell(C, dtype_of(arithmetic.d), cell.row, cell.column, 0));
    }
    if let Some([a, b]) = &mma.scales {
        let a_column = step.first_cell(a, lane)?.column + quarter.a_scale_column();
        let b_cell = quarter.b_scale_cell(nth_column);
        let b_column = step.first_cell(b, lane)?.column + b_cell.column;
        for block in 0..mma.form.scales {
            sources.push(in_cell(SCALES, DType::U8, cell.row, a_column, instruction.scale_bytes[0] + block));
            sources.push(in_cell(
                SCALES + 1,
                DType::U8,
                b_cell.row,
                b_column,
                instruction.scale_bytes[1] + block,
            ));
        }
    }
    Some(Explanation::new(Kind::Operation, value, sources))
}

/// Lists the registers that say which cells an instruction works on.
pub fn operands(action: &Tcgen05) -> Vec<Reg> {
    match action {
        Tcgen05::Transfer(transfer) => vec![transfer.address.base],
        Tcgen05::Copy { to, descriptor, .. } => vec![to.base, *descriptor],
        Tcgen05::Shift { address, .. } => vec![address.base],
        Tcgen05::Mma(mma) => {
            let (FactorA::Descriptor(a) | FactorA::TensorMemory(Address { base: a, .. })) = mma.a;
            let scales = mma.scales.iter().flatten().map(|address| address.base);
            let always = [mma.d.base, a, mma.b_descriptor, mma.instruction, mma.accumulates];
            always
                .into_iter()
                .chain(scales)
                .chain(mma.zero_columns)
                .chain(mma.disabled_rows.iter().copied())
                .collect()
        }
        _ => Vec::new(),
    }
}
