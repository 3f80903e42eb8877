//! Observes one cluster for the sanitizer, and hands its instructions, accesses and events to each rule.

mod accesses;
mod events;

use super::Sanitizer;
use super::accumulators::Accumulators;
use super::clocks::Clocks;
use super::findings::{Reporter, Thread};
use super::flags::Flags;
use super::lifetime::{Actor, Lifetimes};
use super::shared::SharedShadow;
use super::staged::StagedValues;
use super::taint::{Source, Step, Taint};
use super::tensor_memory::TensorShadow;
use crate::device::cpu::observer::{Access, Event, MbarrierId, Observer, Shuffled};
use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::{Mask, Registers};
use crate::device::cpu::tcgen05::CellAccess;
use crate::diagnostic::Diagnostic;

/// The sanitizer's state for one resident cluster.
pub struct ClusterObserver<'a> {
    sanitizer: &'a Sanitizer<'a>,
    reporter: Reporter<'a>,
    cluster: u32,
    /// The op that is running.
    pc: Pc,
    /// The lanes that run it.
    active: Mask,
    clocks: Clocks,
    shared: SharedShadow<'a>,
    shared_flags: Flags,
    lifetimes: Lifetimes,
    taint: Vec<Taint>,
    staged: StagedValues,
    /// Each warp's `wgmma` instructions. It is empty if the program has none.
    accumulators: Vec<Accumulators>,
    tensor_memory: Option<TensorShadow>,
    /// The mbarrier that the running copy last signalled, and its lanes. One copy makes many accesses.
    signalled: Option<(MbarrierId, Mask)>,
    /// The reads that count towards `MAX_INPUT_READS`, by window.
    input_reads: Vec<u32>,
}

impl<'a> ClusterObserver<'a> {
    pub fn new(sanitizer: &'a Sanitizer<'a>) -> Self {
        let shape = &sanitizer.grid.shape;
        let clocks = Clocks::new(shape);
        Self {
            sanitizer,
            reporter: Reporter::new(sanitizer),
            cluster: 0,
            pc: 0,
            active: 0,
            taint: clocks.warps.iter().map(|_| Taint::default()).collect(),
            clocks,
            shared: SharedShadow::new(sanitizer),
            shared_flags: Flags::default(),
            staged: StagedValues::default(),
            lifetimes: Lifetimes::new(shape.ranks(), shape.warps_per_block()),
            accumulators: Vec::new(),
            tensor_memory: None,
            signalled: None,
            input_reads: vec![0; sanitizer.buffers.len()],
        }
    }

    fn thread(&self, warp: u32, group: Mask) -> Thread {
        Thread { cluster: self.cluster, warp: warp as u16, lane: group.trailing_zeros() as u8 }
    }

    /// Passes a warp's taint through an op, and reports the tainted values that it uses.
    #[inline(never)]
    fn follow_taint(&mut self, warp: u32, step: &Step) {
        for used in self.taint[warp as usize].propagate(self.sanitizer.grid.program, step) {
            let thread = self.thread(warp, used.first_holders);
            match &*used.source {
                Source::Unwritten(load) => load.report(&mut self.reporter, thread.lane.into()),
                Source::UnwrittenCells(load) => load.report(&mut self.reporter, thread.lane.into()),
                Source::Absent(shuffle) => shuffle.report(&mut self.reporter, thread, step.pc),
                &Source::RacingLoad(pc) => {
                    let races = self.sanitizer.spare_loads.lock().note_use(
                        self.cluster,
                        thread.warp,
                        pc,
                        used.first_holders,
                    );
                    for race in races {
                        self.reporter.report_race(race);
                    }
                }
            }
        }
    }
}

impl Observer for ClusterObserver<'_> {
    fn begin(&mut self, cluster: u64) -> bool {
        self.cluster = cluster as u32;
        self.clocks.restart(self.cluster);
        self.shared.restart(self.cluster);
        self.shared_flags.clear();
        self.staged.clear();
        self.lifetimes.restart();
        for taint in &mut self.taint {
            taint.clear();
        }
        if self.sanitizer.survey.uses_wgmma {
            self.accumulators = self.taint.iter().map(|_| Accumulators::default()).collect();
        }
        if self.sanitizer.survey.uses_tensor_memory {
            self.tensor_memory =
                Some(TensorShadow::new(self.sanitizer.grid.shape.ranks() as usize, self.taint.len()));
        }
        if self.sanitizer.plan.follows_loads() {
            self.sanitizer.spare_loads.lock().begin(self.cluster);
        }
        true
    }

    fn instruction(&mut self, warp: u32, pc: Pc, present: Mask, active: Mask, registers: &Registers) {
        (self.pc, self.active, self.signalled) = (pc, active, None);
        if !self.taint[warp as usize].is_empty() {
            self.follow_taint(warp, &Step { pc, present, active, registers });
        }
        if let Some(shadow) = &mut self.tensor_memory
            && active != 0
        {
            shadow.step(&mut self.clocks, self.sanitizer.grid.program, Actor { warp, lanes: active, pc });
        }
        if !self.accumulators.is_empty() && active != 0 {
            let thread = self.thread(warp, active);
            self.accumulators[warp as usize].check(
                &mut self.reporter,
                self.sanitizer.grid.program,
                thread,
                pc,
            );
        }
    }

    fn access(&mut self, warp: u32, access: &Access) {
        self.check_access(warp, access);
    }

    fn access_cells(&mut self, warp: u32, access: &CellAccess) {
        if let Some(shadow) = &mut self.tensor_memory {
            let taint = &mut self.taint[warp as usize];
            shadow.access(&mut self.reporter, &mut self.clocks, taint, (warp, self.pc), access);
        }
    }

    fn before_global_write(&self, window: usize) {
        self.sanitizer.backup.keep(window);
    }

    fn survives_overrun(&self, describe: &dyn Fn() -> Diagnostic) -> bool {
        self.sanitizer.survives_overrun(describe)
    }

    fn event(&mut self, warp: u32, event: Event) {
        self.event_in_lanes(warp, self.active, event);
    }

    fn event_in_lanes(&mut self, warp: u32, group: Mask, event: Event) {
        match event {
            Event::WarpSync(group) => self.clocks.warps[warp as usize].meet(group),
            _ => self.synchronise(warp, group, event),
        }
    }

    fn shuffle(&mut self, warp: u32, shuffled: &Shuffled) {
        self.taint[warp as usize].shuffle(self.sanitizer.grid.program, shuffled);
    }
}
