//! Executes the barriers of a block and of a cluster, and the exits of threads, for which no barrier waits.

use super::fault::{ExecResult, ThreadFault};
use super::{Executor, State, WARPS_PER_WARPGROUP};
use crate::device::cpu::observer::{Event, Observer};
use crate::device::cpu::program::{Action, CollectiveKind, Vote};
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::diagnostic::Code;

/// The number of barriers that a kernel can name.
pub const BARRIERS: usize = 16;
/// The most warpgroups in a block. Each has a barrier of its own, numbered after those that a kernel can
/// name.
const WARPGROUPS: usize = 8;
pub const ALL_BARRIERS: usize = BARRIERS + WARPGROUPS;
/// The threads that a barrier counts for each warp, however many of its lanes are live.
const WARP_THREADS: u32 = LANES as u32;

/// The barriers of one block. Its masks have a bit for each of the block's warps.
#[derive(Clone, Default)]
pub struct Block {
    /// The warps that have not exited.
    pub running: u32,
    /// The warps that wait at a barrier.
    pub held: u32,
    /// The number of warps.
    warps: u32,
    pub barriers: [Barrier; ALL_BARRIERS],
    /// The votes at the barrier that each warp last waited at.
    tallies: [Tally; LANES],
}

/// One barrier of a block, since it last released its warps.
#[derive(Clone, Copy, Default)]
pub struct Barrier {
    /// The number of threads that have arrived, where each warp counts as 32.
    pub arrived: u32,
    pub expected: u32,
    /// The warps that have arrived and wait, as a mask.
    pub waiting: u32,
    /// All the warps that have arrived, as a mask.
    arrived_warps: u32,
    tally: Tally,
}

/// The votes at a `bar.red`.
#[derive(Clone, Copy, Default)]
struct Tally {
    yes: u32,
    voters: u32,
}

/// One warp's lanes at the cluster barrier.
#[derive(Clone, Copy)]
struct WarpArrivals {
    live: Mask,
    /// The live lanes that have not arrived in this phase.
    missing: Mask,
}

impl Block {
    pub fn new(warps: u32) -> Self {
        Self { running: u32::MAX >> (32 - warps), warps, ..Self::default() }
    }
}

/// The barrier behind `barrier.cluster`.
#[derive(Clone, Default)]
pub struct ClusterBarrier {
    warps: Vec<WarpArrivals>,
    warps_missing: u32,
}

impl ClusterBarrier {
    /// Starts the first phase, given each warp's live lanes.
    pub fn start(&mut self, live: impl Iterator<Item = Mask>) {
        self.warps.clear();
        self.warps.extend(live.map(|live| WarpArrivals { live, missing: live }));
        self.warps_missing = self.warps.len() as u32;
    }

    /// Records that `lanes` have arrived, and returns whether that completed the phase.
    fn arrive(&mut self, warp: u32, lanes: Mask) -> bool {
        let missing = &mut self.warps[warp as usize].missing;
        let completes_warp = *missing != 0 && *missing & !lanes == 0;
        self.warps_missing -= u32::from(completes_warp);
        *missing &= !lanes;
        if self.warps_missing != 0 {
            return false;
        }
        for warp in &mut self.warps {
            warp.missing = warp.live;
            self.warps_missing += u32::from(warp.live != 0);
        }
        true
    }

    /// Records that `lanes` have exited, which counts as an arrival. Returns whether that completed the phase.
    fn exit(&mut self, warp: u32, lanes: Mask) -> bool {
        self.warps[warp as usize].live &= !lanes;
        self.arrive(warp, lanes)
    }
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    /// Makes the warp arrive at barrier `id`, or with `None` at its warpgroup's own. The barrier expects
    /// `threads` threads, or the whole block if that is `None` or 0. `waits` is false for `bar.arrive`, and
    /// `lane` is blamed for a fault.
    pub(super) fn arrive_at_barrier(
        &mut self,
        lane: usize,
        id: Option<u32>,
        threads: Option<u32>,
        waits: bool,
    ) -> ExecResult {
        let block = &mut self.cluster.blocks[self.warp.rank as usize];
        let warp_bit = 1 << self.warp.index_in_block;
        let warpgroup = self.warp.index_in_block / WARPS_PER_WARPGROUP;
        let (id, threads) = match id {
            Some(id) if id as usize >= BARRIERS => {
                return Err(ThreadFault::new(
                    Code::InvalidSynchronization,
                    lane,
                    format!("there is no barrier {id}: a block has {BARRIERS}"),
                ));
            }
            Some(id) => (id, threads),
            None => {
                // The block's last warpgroup may be short.
                let warps = (block.warps - WARPS_PER_WARPGROUP * warpgroup).min(WARPS_PER_WARPGROUP);
                (BARRIERS as u32 + warpgroup, Some(warps * WARP_THREADS))
            }
        };
        let barrier = &mut block.barriers[id as usize];
        let expected = threads.filter(|threads| *threads > 0).unwrap_or(block.warps * WARP_THREADS);
        if !expected.is_multiple_of(WARP_THREADS) {
            return Err(ThreadFault::new(
                Code::InvalidSynchronization,
                lane,
                format!("barrier {id} counts {expected} threads, which is not a multiple of 32"),
            ));
        }
        let waiting = if waits { warp_bit } else { 0 };
        barrier.expected = expected;
        barrier.arrived += WARP_THREADS;
        barrier.arrived_warps |= warp_bit;
        barrier.waiting |= waiting;
        barrier.tally.yes += (self.warp.exchange.predicates & self.warp.live).count_ones();
        barrier.tally.voters += self.warp.live.count_ones();
        block.held |= waiting;
        self.warp.spin.made_progress = true;
        self.notify(Event::WarpSync(Mask::MAX));
        self.notify(Event::BarrierArrive(id));
        self.release_if_complete(id);
        Ok(())
    }

    /// Releases the warps at barrier `id` if enough threads have arrived, or if all the warps that have not
    /// arrived have exited.
    fn release_if_complete(&mut self, id: u32) {
        let block = &mut self.cluster.blocks[self.warp.rank as usize];
        let Barrier { arrived, expected, waiting, arrived_warps, tally } = block.barriers[id as usize];
        // A barrier that expects more threads than the block has stays shut, so that it is reported as a
        // deadlock.
        let rest_exited = block.running & !arrived_warps == 0 && expected <= block.warps * WARP_THREADS;
        if arrived > 0 && (arrived >= expected || rest_exited) {
            block.barriers[id as usize] = Barrier::default();
            block.held &= !waiting;
            for warp in lanes(waiting) {
                block.tallies[warp] = tally;
            }
            self.notify(Event::BarrierRelease { id, warps: waiting, counts_exits: arrived < expected });
        }
    }

    /// Resumes the paths that waited at a barrier. It is called only when the block does not hold this warp.
    pub(super) fn leave_barrier(&mut self) {
        while let Some(path) = self.warp.paths.take(State::AtBarrier, Mask::MAX) {
            if let Action::Collective(collective) = &self.grid.program.ops[path.pc as usize].action
                && let CollectiveKind::Barrier { vote: Some(vote), .. } = collective.kind
            {
                let Tally { yes, voters } =
                    self.cluster.blocks[self.warp.rank as usize].tallies[self.warp.index_in_block as usize];
                let value = match vote {
                    Vote::All => (yes == voters).into(),
                    // `.popc` gives the count, and the predicate of `.or` takes any count but 0 as true.
                    _ => yes,
                };
                collective.result.fill(&mut self.warp.registers, value.into(), path.mask);
            }
            self.warp.paths.insert(path.resumed());
        }
    }

    pub(super) fn arrive_at_cluster_barrier(&mut self, active: Mask) {
        self.warp.spin.made_progress = true;
        self.notify(Event::ClusterArrive);
        if self.cluster.barrier.arrive(self.warp.index_in_cluster, active) {
            self.notify(Event::ClusterRelease);
        }
    }

    /// Resumes the lanes whose phase of the cluster barrier is over. A new phase marks every live lane as
    /// missing, so a waiting lane that is missing has seen its phase end.
    pub(super) fn leave_cluster_barrier(&mut self) {
        let missing = self.cluster.barrier.warps[self.warp.index_in_cluster as usize].missing;
        while let Some(path) = self.warp.paths.take(State::AtClusterBarrier, missing) {
            self.notify_in_lanes(path.mask, Event::ClusterWait);
            self.warp.paths.insert(path.resumed());
        }
    }

    /// Ends the `leaving` lanes, and releases whatever was waiting only for them.
    pub(super) fn exit(&mut self, leaving: Mask) -> ExecResult {
        self.warp.live &= !leaving;
        if self.warp.live == 0 {
            self.notify(Event::Exit);
        }
        if self.cluster.barrier.exit(self.warp.index_in_cluster, leaving) {
            self.notify(Event::ClusterRelease);
        }
        if self.warp.live != 0 {
            self.leave_cluster_barrier();
            return self.release_waiting_lanes();
        }
        let block = &mut self.cluster.blocks[self.warp.rank as usize];
        block.running &= !(1 << self.warp.index_in_block);
        if block.held != 0 {
            for id in 0..ALL_BARRIERS as u32 {
                self.release_if_complete(id);
            }
        }
        Ok(())
    }
}
