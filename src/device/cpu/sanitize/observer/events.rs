//! Hands a cluster's barriers, fences, waits and exits to the rules that they affect.

use super::ClusterObserver;
use crate::device::cpu::execute::BARRIERS;
use crate::device::cpu::memory::{region_start, window_of};
use crate::device::cpu::observer::{AccessKind, AccessOrder, Event, MbarrierId};
use crate::device::cpu::program::{AsyncQueue, Semantics};
use crate::device::cpu::registers::Mask;
use crate::device::cpu::sanitize::knowledge::Moment;
use crate::device::cpu::sanitize::lifetime::{Actor, Visit};

impl ClusterObserver<'_> {
    pub(super) fn use_mbarrier(&mut self, actor: Actor, at: Moment, id: MbarrierId) {
        self.lifetimes.check_initialised(&mut self.reporter, &self.clocks, actor, id);
        if id.rank != self.clocks.rank_of(actor.warp) {
            let visit = Visit { actor, at, rank: id.rank, offset: id.offset.into(), is_own_store: false };
            self.lifetimes.visit(&mut self.reporter, &self.clocks, visit);
        }
    }

    /// Takes any step of synchronisation but the commonest, which is that of a warp's lanes.
    #[inline(never)]
    pub(super) fn synchronise(&mut self, warp: u32, group: Mask, event: Event) {
        let actor = Actor { warp, lanes: group, pc: self.pc };
        let semantics = match event {
            // A wait at the cluster barrier may end in a later turn than its op ran in.
            Event::ClusterWait | Event::BarrierArrive(_) | Event::BarrierRelease { .. } => {
                Semantics::default()
            }
            _ => self.sanitizer.semantics(self.pc),
        };
        match event {
            Event::MbarrierInit(id) => self.lifetimes.initialise(&mut self.clocks, actor, id),
            Event::MbarrierUse(id) => {
                let at = self.clocks.stamp(warp, AccessOrder::Weak, AccessKind::Update);
                self.use_mbarrier(actor, at, id);
            }
            Event::Commit(AsyncQueue::Matrix) if !self.accumulators.is_empty() => {
                self.accumulators[warp as usize].commit()
            }
            Event::Wait(AsyncQueue::Matrix, pending) if !self.accumulators.is_empty() => {
                self.accumulators[warp as usize].wait(pending);
            }
            Event::PairArrive if let Some(shadow) = &mut self.tensor_memory => {
                shadow.arrive_in_pair(&mut self.clocks, warp)
            }
            Event::PairPass if let Some(shadow) = &self.tensor_memory => {
                shadow.pass_in_pair(&mut self.clocks, warp)
            }
            Event::Allocate { address, bytes } => {
                let window = window_of(address);
                if let Some(Some(heap)) = self.sanitizer.buffers.get(window) {
                    let start = address - region_start(window);
                    heap.renew(start..start + bytes);
                }
            }
            // Only a barrier that holds every warp of the cluster orders all the earlier accesses.
            Event::BarrierRelease { id, warps, .. }
                if (id as usize) < BARRIERS && warps.count_ones() as usize == self.clocks.warps.len() =>
            {
                self.shared.pass_barrier();
            }
            _ => {}
        }
        if self.sanitizer.survey.uses_async_proxy {
            let clock = &mut self.clocks.warps[warp as usize];
            match event {
                Event::BarrierArrive(_) => clock.complete_loads(Mask::MAX),
                Event::ClusterArrive | Event::Fence if semantics.releases => clock.complete_loads(group),
                _ => {}
            }
        }
        self.clocks.event(warp, group, semantics, event);
        if let Event::Exit = event {
            self.lifetimes.exit(&mut self.reporter, &self.clocks, warp);
            if self.sanitizer.plan.follows_loads() && self.lifetimes.has_cluster_exited() {
                self.sanitizer.spare_loads.lock().end(self.cluster);
            }
        }
    }
}
