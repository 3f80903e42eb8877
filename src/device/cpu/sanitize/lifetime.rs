//! Checks that shared memory and mbarriers exist when they are used. An mbarrier exists for the threads that know
//! of its initialisation, and a block's shared memory from the block's start to its exit.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::clocks::Clocks;
use super::epochs::Agent;
use super::findings::{Finding, Reporter, Thread, Topic, object_at};
use super::knowledge::{Grade, Grades, Moment};
use crate::device::cpu::observer::{AccessKind, AccessOrder, Area, MbarrierId};
use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::Mask;
use crate::diagnostic::{Code, Diagnostic, Severity};

/// Some lanes of a warp at one op.
#[derive(Clone, Copy)]
pub struct Actor {
    pub warp: u32,
    pub lanes: Mask,
    pub pc: Pc,
}

/// A use of a block's shared memory that the block's own threads must outlast.
#[derive(Clone, Copy)]
pub struct Visit {
    pub actor: Actor,
    pub at: Moment,
    pub rank: u32,
    pub offset: u64,
    /// It is the block's own copy to global memory, which GPUs are seen to finish even after the block's exit.
    pub is_own_store: bool,
}

pub struct Lifetimes {
    warps_per_block: u32,
    /// The number of each block's warps that have not exited.
    running: Vec<u32>,
    inits: HashMap<MbarrierId, (Actor, Moment)>,
    /// The latest visit to each block, by its agent, warp and lanes.
    visits: BTreeMap<(u32, Agent, u32, Mask), Visit>,
}

impl Actor {
    fn thread(self, cluster: u32) -> Thread {
        Thread { cluster, warp: self.warp as u16, lane: self.lanes.trailing_zeros() as u8 }
    }
}

impl Lifetimes {
    pub fn new(ranks: u32, warps_per_block: u32) -> Self {
        Self {
            warps_per_block,
            running: vec![0; ranks as usize],
            inits: HashMap::default(),
            visits: BTreeMap::new(),
        }
    }

    pub fn restart(&mut self) {
        self.running.fill(self.warps_per_block);
        self.inits.clear();
        self.visits.clear();
    }

    pub fn has_cluster_exited(&self) -> bool {
        self.running.iter().all(|running| *running == 0)
    }

    pub fn initialise(&mut self, clocks: &mut Clocks, actor: Actor, id: MbarrierId) {
        self.inits.insert(id, (actor, clocks.stamp(actor.warp, AccessOrder::Weak, AccessKind::Write)));
    }

    /// Checks that the lanes which use an mbarrier know of its initialisation.
    pub fn check_initialised(&self, reporter: &mut Reporter, clocks: &Clocks, actor: Actor, id: MbarrierId) {
        const VISIBLE: Grades = Grades::of(&[Grade::Complete, Grade::Shared, Grade::Inits]);
        let Some(&(init, at)) = self.inits.get(&id) else { return };
        // An SM runs the instructions on its own shared memory in order, so within a block any barrier will do.
        let is_remote = clocks.rank_of(actor.warp) != id.rank;
        let grades = if is_remote { VISIBLE } else { Grades::ALL };
        if clocks.knows(actor.warp, actor.lanes, grades, at, init.lanes) {
            return;
        }
        // CUTLASS's products for Blackwell initialise one more mbarrier after their last fence.
        let is_late = reporter.sanitizer.survey.fences_inits
            && clocks.knows(actor.warp, actor.lanes, Grades::ALL, at, init.lanes);
        let severity = if is_late { Severity::Warning } else { Severity::Error };
        reporter.report(Topic::Order(actor.pc, Some(init.pc)), severity, |grid| {
            let unaware = |lane: &u32| !clocks.knows(actor.warp, actor.lanes & 1 << lane, grades, at, init.lanes);
            let lane = (0..Mask::BITS).find(unaware).unwrap_or(0);
            let thread = Actor { lanes: 1 << lane, ..actor }.thread(at.cluster);
            let (object, offset) = object_at(grid, Area::Shared(id.rank), id.offset.into());
            let message = format!(
                "race on the mbarrier at offset {offset} of {}: {} initialises it at {}, and {} uses it at {}, \
                 before the initialisation is sure to be visible",
                object.label,
                init.thread(at.cluster).describe(grid),
                grid.program.describe(init.pc),
                thread.describe(grid),
                grid.program.describe(actor.pc)
            );
            let help = if is_remote {
                "put `cluster.sync()` after `mbarrier.init`; a relaxed arrival needs \
                 `fence.mbarrier_init.release.cluster` before it"
            } else {
                "put a barrier, `__syncthreads()`, between `mbarrier.init` and the first use"
            };
            Finding::new(grid, Diagnostic::new(Code::Race, severity, message).help(help), thread, actor.pc)
                .with_access(object.access(offset as i64, size_of::<u64>() as u32))
                .with_other(grid, "the initialisation", init.pc)
        });
    }

    /// Notes a visit, and checks that its block has started and has not exited.
    pub fn visit(&mut self, reporter: &mut Reporter, clocks: &Clocks, visit: Visit) {
        let Visit { actor, at, rank, .. } = visit;
        if self.running[rank as usize] == 0 {
            return report_exited(reporter, visit);
        }
        self.visits.insert((rank, at.agent, actor.warp, actor.lanes), visit);
        let has_started = |warp: u32| {
            let start = Moment { agent: warp as Agent, epoch: 1, ..at };
            clocks.knows(actor.warp, actor.lanes, Grades::ALL, start, Mask::MAX)
        };
        let mut warps = rank * self.warps_per_block..(rank + 1) * self.warps_per_block;
        if clocks.rank_of(actor.warp) != rank && !warps.any(has_started) {
            let help = "put `cluster.sync()` before the first access to another block's shared memory";
            report(reporter, visit, Diagnostic::warning(Code::Race, "which may not have started").help(help));
        }
    }

    /// Notes a warp's exit. If it is its block's last, every visit to the block must be known to be over.
    pub fn exit(&mut self, reporter: &mut Reporter, clocks: &Clocks, warp: u32) {
        let rank = clocks.rank_of(warp);
        self.running[rank as usize] -= 1;
        if self.running[rank as usize] > 0 {
            return;
        }
        for &visit in self.visits.values().filter(|visit| visit.rank == rank) {
            let known = clocks.exited(rank).lanes_known(visit.at.cluster, Grades::ALL, visit.at);
            if visit.actor.lanes & !known != 0 {
                report_exited(reporter, visit);
            }
        }
    }
}

fn report_exited(reporter: &mut Reporter, visit: Visit) {
    let diagnostic = if visit.is_own_store {
        Diagnostic::warning(Code::Race, "which may exit before the copy has read it")
            .help("wait for the copy with `cp.async.bulk.wait_group.read 0` before the block exits")
    } else {
        Diagnostic::error(Code::Race, "which may have exited").help(
            "keep each block alive until the others are done with its shared memory: end the kernel with \
             `cluster.sync()`",
        )
    };
    report(reporter, visit, diagnostic);
}

/// Reports a visit. The diagnostic's message is a clause about the block, which this completes.
fn report(reporter: &mut Reporter, Visit { actor, at, rank, offset, .. }: Visit, mut diagnostic: Diagnostic) {
    reporter.report(Topic::Order(actor.pc, None), diagnostic.severity, |grid| {
        let (object, offset) = object_at(grid, Area::Shared(rank), offset);
        let thread = actor.thread(at.cluster);
        diagnostic.message = format!(
            "{}, at {}, accesses offset {offset} of {} in the block of rank {rank}, {}",
            thread.describe(grid),
            grid.program.describe(actor.pc),
            object.label,
            diagnostic.message
        );
        Finding::new(grid, diagnostic, thread, actor.pc)
    });
}
