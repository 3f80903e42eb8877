//! Checks the order of the operations on a cluster's tensor memory, and that cells are written before they are read.
//!
//! A load or a store is over once its warp has waited for it. Products, copies and shifts go through the *tensor
//! core*, which runs those of one warp in order. They are over for the threads that have waited for their commit.

mod operation;
mod report;

use std::rc::Rc;

use self::operation::Operation;
pub use self::report::UnwrittenCells;
use super::clocks::Clocks;
use super::findings::{Reporter, Topic};
use super::knowledge::{Grade, Grades, Knowledge};
use super::lifetime::Actor;
use super::taint::{Source, Taint};
use crate::device::cpu::observer::{AccessKind, AccessOrder};
use crate::device::cpu::program::{Action, Class, Op, OpKind, Pc, Program, RareAction, Reg, Tcgen05};
use crate::device::cpu::registers::{LANES, Mask};
use crate::device::cpu::tcgen05::{COLUMNS, Cell, CellAccess, CellUse, RowMask};

#[derive(Default)]
struct Column {
    written: RowMask,
    /// The operations that a later one could race with, each with its rows.
    records: Vec<(RowMask, Rc<Operation>)>,
}

#[derive(Default)]
struct WarpState {
    /// The operations that await a wait or, on the tensor core, a commit or a fence.
    open: Vec<Rc<Operation>>,
    /// The load that fills each register, by slot. It is emptied by each wait.
    loads: Vec<Option<Rc<Operation>>>,
}

/// The shadow of the tensor memory of all the blocks of a cluster.
pub struct TensorShadow {
    /// The columns of each block, one after another.
    columns: Vec<Column>,
    warps: Vec<WarpState>,
    /// What each block had done when it last allocated or freed columns as one of a pair.
    meetings: Vec<Knowledge>,
    /// The latest operation of the running instruction, which may touch many sets of cells.
    current: Option<Rc<Operation>>,
}

pub fn tcgen05_of(op: &Op) -> Option<&Tcgen05> {
    let Action::Rare(rare) = &op.action else { return None };
    let RareAction::Tcgen05(action) = &**rare else { return None };
    Some(action)
}

impl TensorShadow {
    pub fn new(ranks: usize, warps: usize) -> Self {
        Self {
            columns: (0..ranks * COLUMNS).map(|_| Column::default()).collect(),
            warps: (0..warps).map(|_| WarpState::default()).collect(),
            meetings: vec![Knowledge::default(); ranks],
            current: None,
        }
    }

    /// Follows an op that these lanes are about to run.
    #[inline(never)]
    pub fn step(&mut self, clocks: &mut Clocks, program: &Program, actor: Actor) {
        let origin = &program.origins[actor.pc as usize];
        self.current = None;
        let state = &mut self.warps[actor.warp as usize];
        let now = clocks.stamp(actor.warp, AccessOrder::Weak, AccessKind::Read);
        if !state.loads.is_empty() {
            let mut moved = None;
            for source in origin.flow.sources.iter().filter(|source| source.class != Class::Pred) {
                match state.loads.get(source.slot as usize) {
                    // ptxas removes most copies between registers, so they need not wait for the value.
                    Some(Some(load)) if origin.semantics.kind == OpKind::Move => moved = Some(load.clone()),
                    Some(Some(load)) => load.reach_milestone(now),
                    _ => {}
                }
            }
            for &result in origin.flow.results.iter().filter(|result| result.class != Class::Pred) {
                state.set_load(result, moved.clone());
            }
        }
        match tcgen05_of(&program.ops[actor.pc as usize]) {
            Some(Tcgen05::WaitForLoads) => {
                state.close(|open| matches!(open.purpose, CellUse::Load(_)), |load| load.end.set(Some(now)));
                state.loads.clear();
            }
            Some(Tcgen05::WaitForStores) => {
                state.close(|open| open.purpose == CellUse::Store, |store| store.end.set(Some(now)));
            }
            Some(Tcgen05::FenceBefore | Tcgen05::Commit { .. }) => state.close(
                |open| open.is_on_core() && open.actor.lanes & actor.lanes != 0,
                |issued| issued.reach_milestone(now),
            ),
            Some(Tcgen05::FenceAfter) => {
                clocks.warps[actor.warp as usize].regrade(actor.lanes, Grades::ALL, Grade::TensorFenced);
            }
            _ => {}
        }
    }

    /// Notes that a warp has allocated or freed columns as one of a pair.
    pub fn arrive_in_pair(&mut self, clocks: &mut Clocks, warp: u32) {
        let meeting = &mut self.meetings[clocks.rank_of(warp) as usize];
        clocks.warps[warp as usize].release_limited(Mask::MAX, Grade::Executed, meeting);
    }

    /// Tells a warp how far the other block of its pair has come.
    pub fn pass_in_pair(&self, clocks: &mut Clocks, warp: u32) {
        let meeting = &self.meetings[clocks.rank_of(warp) as usize ^ 1];
        clocks.warps[warp as usize].clock_of(Mask::MAX).seen.join(meeting);
    }

    /// Checks an access by a warp's op, and records it.
    pub fn access(
        &mut self,
        reporter: &mut Reporter,
        clocks: &mut Clocks,
        taint: &mut Taint,
        (warp, pc): (u32, Pc),
        access: &CellAccess,
    ) {
        let &CellAccess { cells, purpose, .. } = access;
        let new = self.operation(clocks, (warp, pc), access);
        let block = &mut self.columns[cells.rank as usize * COLUMNS..][..COLUMNS];
        match purpose {
            CellUse::Load(_) => {
                for &result in &reporter.sanitizer.grid.program.origins[pc as usize].flow.results {
                    self.warps[warp as usize].set_load(result, Some(new.clone()));
                }
                taint_unwritten(reporter, taint, block, &new, access);
            }
            CellUse::Operand | CellUse::Accumulate => {
                if let Some(cell) = first_unwritten(block, access) {
                    report::unwritten(reporter, &new, cell, access.lane);
                }
            }
            _ => {}
        }

        let mut checked: Vec<Rc<Operation>> = Vec::new();
        for index in cells.columns.clone() {
            let column = &mut block[index];
            if purpose == CellUse::Allocate {
                *column = Column::default();
            } else if new.writes() {
                column.written |= cells.rows;
            }
            column.records.retain_mut(|(rows, old)| {
                let shared = *rows & cells.rows;
                if shared != 0
                    && (old.writes() || new.writes())
                    && !checked.iter().any(|seen| Rc::ptr_eq(seen, old))
                {
                    checked.push(old.clone());
                    if let Some(lack) =
                        new.lack_after(old, clocks, reporter.sanitizer.survey.uses_tensor_fences)
                    {
                        report::race(
                            reporter,
                            [old, &new],
                            Cell { row: shared.trailing_zeros() as usize, column: index },
                            lack,
                        );
                    }
                }
                if new.stands_for(old) {
                    *rows &= !cells.rows;
                }
                *rows != 0
            });
            column.records.push((cells.rows, new.clone()));
        }
    }

    /// Returns the operation that an access belongs to.
    fn operation(
        &mut self,
        clocks: &mut Clocks,
        (warp, pc): (u32, Pc),
        access: &CellAccess,
    ) -> Rc<Operation> {
        let new = Operation::new(clocks, warp, pc, access);
        if let Some(current) = &self.current
            && (current.purpose, current.actor.lanes) == (new.purpose, new.actor.lanes)
        {
            return current.clone();
        }
        let new = Rc::new(new);
        if new.is_asynchronous() {
            let open = &mut self.warps[warp as usize].open;
            open.retain(|operation| Rc::strong_count(operation) > 1);
            open.push(new.clone());
        }
        self.current.insert(new).clone()
    }
}

impl WarpState {
    fn set_load(&mut self, register: Reg, load: Option<Rc<Operation>>) {
        let slot = register.slot as usize;
        self.loads.resize(self.loads.len().max(slot + 1), None);
        self.loads[slot] = load;
    }

    /// Hands each open operation that is `chosen` to `finish`.
    fn close(&mut self, chosen: impl Fn(&Operation) -> bool, finish: impl Fn(&Operation)) {
        for operation in self.open.extract_if(.., |operation| chosen(operation)) {
            finish(&operation);
        }
    }
}

fn first_unwritten(block: &[Column], CellAccess { cells, .. }: &CellAccess) -> Option<Cell> {
    cells.columns.clone().find_map(|column| {
        let rows = cells.rows & !block[column].written;
        (rows != 0).then(|| Cell { row: rows.trailing_zeros() as usize, column })
    })
}

/// Taints the registers that a load fills from unwritten cells. A kernel may load a wider shape than it uses.
fn taint_unwritten(
    reporter: &Reporter,
    taint: &mut Taint,
    block: &[Column],
    load: &Rc<Operation>,
    access: &CellAccess,
) {
    let op = &reporter.sanitizer.grid.program.ops[load.actor.pc as usize];
    let (Some(Tcgen05::Transfer(transfer)), CellUse::Load(first)) = (tcgen05_of(op), access.purpose) else {
        return;
    };
    if first_unwritten(block, access).is_none() || reporter.has_reported(Topic::Unwritten(load.actor.pc)) {
        return;
    }
    for (nth, &slot) in transfer.slots.iter().enumerate() {
        let cells: [Cell; LANES] = std::array::from_fn(|lane| {
            let Cell { row, column } = transfer.shape.cell(lane, nth, 1 + usize::from(transfer.packed));
            Cell { row: first.row + row, column: first.column + column }
        });
        let is_unwritten = |Cell { row, column }: Cell| block[column].written >> row & 1 == 0;
        let lanes = (0..LANES).fold(0, |found, lane| found | Mask::from(is_unwritten(cells[lane])) << lane);
        let source = Rc::new(Source::UnwrittenCells(Box::new(UnwrittenCells { load: load.clone(), cells })));
        for slot in [slot].into_iter().chain(transfer.reduction.map(|(result, _)| result)) {
            taint.add(Reg { slot, class: Class::Narrow }, lanes, source.clone());
        }
    }
}
