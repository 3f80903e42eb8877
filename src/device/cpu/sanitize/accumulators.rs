//! Checks that a warp leaves the registers of a `wgmma` alone until it has waited for it.
//!
//! Compilers copy accumulators that are in flight from one PTX register to another, and ptxas removes those copies.
//! So a `mov` only passes a register's state on.

use super::findings::{Finding, Reporter, Thread, Topic};
use crate::device::cpu::program::{
    Action, Class, Matrix, OpKind, Origin, Pc, Program, RareAction, Reg, RegisterName, WgmmaOperands,
};
use crate::device::cpu::registers::Slot;
use crate::diagnostic::{Code, Diagnostic, Severity};

/// A register that a `wgmma` works on.
#[derive(Clone, Copy)]
struct Operand {
    wgmma: Pc,
    /// The number of the group that the `wgmma` belongs to, from 1.
    group: u32,
    is_accumulator: bool,
    /// The PTX register, as long as no `mov` has given ptxas the choice of another.
    name: Option<RegisterName>,
}

/// The `wgmma` instructions of one warp.
#[derive(Default)]
pub struct Accumulators {
    /// The state of each register, by slot. An entry is void once its group is complete.
    operands: Vec<Option<Operand>>,
    committed: u32,
    complete: u32,
    /// The group of the latest `wgmma`.
    latest: u32,
    has_fenced: bool,
}

impl Accumulators {
    pub fn commit(&mut self) {
        self.committed += 1;
    }

    pub fn wait(&mut self, pending: u32) {
        self.complete = self.complete.max(self.committed.saturating_sub(pending));
    }

    fn in_flight(&self, reg: Reg) -> Option<Operand> {
        let operand = self.operands.get(reg.slot as usize).copied().flatten()?;
        (reg.class != Class::Pred && operand.group > self.complete).then_some(operand)
    }

    fn set(&mut self, slot: Slot, operand: Option<Operand>) {
        self.operands.resize(self.operands.len().max(slot as usize + 1), None);
        self.operands[slot as usize] = operand;
    }

    /// Checks an op that `thread`, among others, is about to run.
    #[inline(never)]
    pub fn check(&mut self, reporter: &mut Reporter, program: &Program, thread: Thread, pc: Pc) {
        let origin = &program.origins[pc as usize];
        if let Action::Rare(rare) = &program.ops[pc as usize].action
            && let RareAction::Matrix(Matrix::Wgmma(operands)) = &**rare
        {
            return self.start(reporter, operands, origin, thread, pc);
        }
        self.has_fenced |= origin.semantics.kind == OpKind::MatrixFence;
        if self.latest <= self.complete {
            return;
        }
        let mut moved = None;
        for &source in &origin.flow.sources {
            let Some(operand) = self.in_flight(source) else { continue };
            if origin.semantics.kind == OpKind::Move {
                moved = Some(Operand { name: None, ..operand });
                self.set(source.slot, moved);
            } else if operand.is_accumulator {
                report_early(reporter, thread, pc, "reads an accumulator", operand.wgmma);
            }
        }
        for &result in origin.flow.results.iter().filter(|result| result.class != Class::Pred) {
            if let Some(operand) = self.in_flight(result)
                && operand.name.is_some()
                && operand.name == origin.flow.name_of(result.slot)
            {
                let deed =
                    if operand.is_accumulator { "writes an accumulator" } else { "writes a register of A" };
                report_early(reporter, thread, pc, deed, operand.wgmma);
            }
            self.set(result.slot, moved);
        }
    }

    fn start(
        &mut self,
        reporter: &mut Reporter,
        operands: &WgmmaOperands,
        origin: &Origin,
        thread: Thread,
        pc: Pc,
    ) {
        if !self.has_fenced {
            reporter.report(Topic::Order(pc, None), Severity::Error, |grid| {
                let message = format!(
                    "{} starts a `wgmma` at {}, and no `wgmma.fence` has ordered its registers",
                    thread.describe(grid),
                    grid.program.describe(pc)
                );
                let help =
                    "run `wgmma.fence` before the first `wgmma`, and again after any change to its registers";
                Finding::new(grid, Diagnostic::error(Code::Race, message).help(help), thread, pc)
            });
        }
        self.latest = self.committed + 1;
        let group = self.latest;
        let operand = |slot, is_accumulator| {
            Some(Operand { wgmma: pc, group, is_accumulator, name: origin.flow.name_of(slot) })
        };
        for &slot in &operands.a_slots {
            match self.in_flight(Reg { slot, class: Class::Narrow }) {
                Some(earlier) if earlier.is_accumulator => {
                    report_early(reporter, thread, pc, "reads an accumulator", earlier.wgmma);
                }
                _ => self.set(slot, operand(slot, false)),
            }
        }
        for &slot in &operands.accumulators {
            self.set(slot, operand(slot, true));
        }
    }
}

#[cold]
fn report_early(reporter: &mut Reporter, thread: Thread, pc: Pc, deed: &str, wgmma: Pc) {
    reporter.report(Topic::Order(pc, Some(wgmma)), Severity::Error, |grid| {
        let message = format!(
            "{} {deed} at {}, before the wait for the `wgmma` at {}",
            thread.describe(grid),
            grid.program.describe(pc),
            grid.program.describe(wgmma)
        );
        let help = "run `wgmma.commit_group`, and then a `wgmma.wait_group` that leaves no such group pending; \
                    in C++, make the registers operands of the wait's `asm`";
        Finding::new(grid, Diagnostic::error(Code::Race, message).help(help), thread, pc)
            .with_other(grid, "the `wgmma`", wgmma)
    });
}
