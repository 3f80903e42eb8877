//! Words the findings about tensor memory.

use std::rc::Rc;

use super::operation::{Lack, Operation};
use crate::device::cpu::execute::Grid;
use crate::device::cpu::registers::LANES;
use crate::device::cpu::sanitize::findings::{Finding, Reporter, Thread, Topic};
use crate::device::cpu::tcgen05::{Cell, CellUse};
use crate::diagnostic::{Code, Diagnostic, Severity};

/// A load that filled a register from cells, of which some are unwritten.
pub struct UnwrittenCells {
    pub(super) load: Rc<Operation>,
    /// The cell that each lane read.
    pub(super) cells: [Cell; LANES],
}

impl UnwrittenCells {
    /// Reports that the value which this lane loaded has been used.
    pub fn report(&self, reporter: &mut Reporter, lane: usize) {
        unwritten(reporter, &self.load, self.cells[lane], lane);
    }
}

impl Operation {
    fn thread(&self, lane: usize) -> Thread {
        Thread { cluster: self.cluster, warp: self.actor.warp as u16, lane: lane as u8 }
    }

    fn first_thread(&self) -> Thread {
        self.thread(self.actor.lanes.trailing_zeros() as usize)
    }

    fn describe(&self, grid: &Grid, thread: Thread) -> String {
        let deed = match self.purpose {
            CellUse::Allocate => "allocates it",
            CellUse::Free => "frees it",
            CellUse::Load(_) => "starts a load from it",
            CellUse::Store => "starts a store to it",
            CellUse::Operand => "starts a product that reads it",
            CellUse::Accumulate => "starts a product that adds to it",
            CellUse::Overwrite => "has the tensor core write it",
        };
        let thread = thread.describe(grid);
        let actor = if self.is_on_core() { thread } else { format!("the warp of {thread}") };
        format!("{actor} {deed} at {}", grid.program.describe(self.actor.pc))
    }
}

fn name(Cell { row, column }: Cell) -> String {
    format!("lane {row}, column {column} of tensor memory")
}

#[cold]
pub fn unwritten(reporter: &mut Reporter, read: &Operation, cell: Cell, lane: usize) {
    reporter.report(Topic::Unwritten(read.actor.pc), Severity::Error, |grid| {
        let thread = read.thread(lane);
        let message = format!("nothing wrote {}, and {}", name(cell), read.describe(grid, thread));
        let help = match read.purpose {
            CellUse::Accumulate => {
                "tensor memory starts with arbitrary values; clear `enable-input-d` in the first product"
            }
            _ => "tensor memory starts with arbitrary values; write it first",
        };
        Finding::new(
            grid,
            Diagnostic::error(Code::UninitializedRead, message).help(help),
            thread,
            read.actor.pc,
        )
    });
}

#[cold]
pub fn race(reporter: &mut Reporter, [old, new]: [&Operation; 2], cell: Cell, lack: Lack) {
    let severity =
        if matches!(lack, Lack::Fence | Lack::WaitAfterUse) { Severity::Warning } else { Severity::Error };
    reporter.report(Topic::Order(new.actor.pc, Some(old.actor.pc)), severity, |grid| {
        let wait = if old.purpose == CellUse::Store { "`tcgen05.wait::st`" } else { "`tcgen05.wait::ld`" };
        let (clause, help) = match lack {
            Lack::Wait => ("before the wait for that", format!("run {wait} after the first, and before any barrier that follows it")),
            Lack::WaitAfterUse => (
                "with no wait for that load",
                format!("its value has been used, but PTX asks for {wait} before the cells are handed to another warp"),
            ),
            Lack::Commit => (
                "before that is known to be complete",
                "the thread that starts the first must run `tcgen05.commit` after it, and the second must come after a \
                 wait for that phase of the mbarrier".into(),
            ),
            Lack::Barrier => ("with nothing to order them", "put a barrier or an mbarrier between the two, after the first is over".into()),
            Lack::PipelineFence | Lack::Fence => (
                "with no fence between them",
                "run `tcgen05.fence::after_thread_sync` after the wait or the barrier, and before the second".into(),
            ),
        };
        let [earlier, later] = [old, new].map(|operation| operation.describe(grid, operation.first_thread()));
        let message = format!("race on {}: {earlier}, and {later}, {clause}", name(cell));
        Finding::new(grid, Diagnostic::new(Code::Race, severity, message).help(help), new.first_thread(), new.actor.pc)
            .with_other(grid, "the other access", old.actor.pc)
    });
}
