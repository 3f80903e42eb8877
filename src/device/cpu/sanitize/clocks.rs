//! Moves knowledge between a cluster's warps, through its barriers, mbarriers and queues.

use foldhash::HashMap;

use super::epochs::Agent;
use super::knowledge::{Clock, Grade, Grades, Knowledge, Moment};
use super::queue::Queue;
use super::warp::WarpClock;
use crate::device::cpu::execute::{ALL_BARRIERS, BARRIERS, WARPS_PER_WARPGROUP};
use crate::device::cpu::observer::{AccessKind, AccessOrder, Event, MbarrierId};
use crate::device::cpu::program::{AsyncQueue, OpKind, Scope, Semantics};
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::device::cpu::special::LaunchShape;

/// The index in a block's `barriers` of the clock that gathers what its exited warps did.
const EXITED: usize = ALL_BARRIERS;

/// What the arrivals at an mbarrier have passed on.
#[derive(Clone, Default)]
struct Arrivals {
    /// What a wait of any scope acquires.
    near: Clock,
    /// What other blocks have released, which only a wait with the scope `.cluster` acquires.
    far: Knowledge,
}

#[derive(Default)]
struct Mbarrier {
    /// The agent of the copies that signal it. Each phase is one of its epochs.
    agent: Agent,
    phases: u32,
    gathering: Arrivals,
    /// What a warp learns by waiting for the last completed phase.
    complete: Arrivals,
}

/// One of a warp's queues. A bulk copy is in two, because a thread can wait for its reads alone.
#[derive(Clone, Copy)]
enum QueueId {
    Whole(AsyncQueue),
    BulkSources,
}

/// The clocks of one cluster's warps and barriers.
pub struct Clocks {
    pub warps: Vec<WarpClock>,
    warps_per_block: u32,
    /// What each block's barriers have gathered, followed by what its exited warps did.
    barriers: Vec<[Clock; EXITED + 1]>,
    cluster_gathering: Clock,
    cluster_complete: Clock,
    mbarriers: HashMap<MbarrierId, Box<Mbarrier>>,
    /// The agent of each warpgroup's matrix queue, by its first warp.
    matrix_agents: HashMap<u32, Agent>,
    last_agent: Agent,
}

impl Clocks {
    pub fn new(shape: &LaunchShape) -> Self {
        let warps_per_block = shape.warps_per_block();
        let threads = shape.geometry.block.count() as u32;
        let warps = (0..shape.ranks() * warps_per_block).map(|warp| {
            let present = threads - warp % warps_per_block * LANES as u32;
            WarpClock::new(warp as Agent, Mask::MAX.checked_shl(present).unwrap_or(0))
        });
        Self {
            warps: warps.collect(),
            warps_per_block,
            barriers: vec![Default::default(); shape.ranks() as usize],
            cluster_gathering: Clock::default(),
            cluster_complete: Clock::default(),
            mbarriers: HashMap::default(),
            matrix_agents: HashMap::default(),
            last_agent: 0,
        }
    }

    pub fn restart(&mut self, cluster: u32) {
        for warp in &mut self.warps {
            warp.restart(cluster);
        }
        for clock in self.barriers.iter_mut().flatten().filter(|clock| !clock.seen.is_empty()) {
            clock.clear();
        }
        self.cluster_gathering.clear();
        self.cluster_complete.clear();
        self.mbarriers.clear();
        self.matrix_agents.clear();
        self.last_agent = self.warps.len() as Agent - 1;
    }

    pub fn rank_of(&self, warp: u32) -> u32 {
        warp / self.warps_per_block
    }

    /// Returns what the exited warps of a block knew.
    pub fn exited(&self, rank: u32) -> &Knowledge {
        &self.barriers[rank as usize][EXITED].seen
    }

    /// Returns the moment of an access that a warp makes now.
    #[inline]
    pub fn stamp(&mut self, warp: u32, order: AccessOrder, kind: AccessKind) -> Moment {
        let &WarpClock { cluster, agent, epoch, .. } = &self.warps[warp as usize];
        let (agent, epoch) = match order {
            AccessOrder::Weak | AccessOrder::Strong => (agent, epoch),
            AccessOrder::Queued(queue) => {
                let is_source = queue == AsyncQueue::BulkCopies && kind == AccessKind::Read;
                let queue =
                    self.queue(warp, if is_source { QueueId::BulkSources } else { QueueId::Whole(queue) });
                (queue.agent, queue.epoch)
            }
            AccessOrder::Signalled(id) => {
                let (mbarrier, _) = self.mbarrier(id, warp);
                (mbarrier.agent, mbarrier.phases + 1)
            }
        };
        Moment { cluster, agent, epoch }
    }

    /// Returns whether each lane of `group` knows, at one of these grades, what one of the lanes `by` did at a
    /// moment.
    pub fn knows(&self, warp: u32, group: Mask, grades: Grades, at: Moment, by: Mask) -> bool {
        let clock = &self.warps[warp as usize];
        clock.known_to_all(grades, at) & by != 0
            || lanes(group).all(|lane| clock.known_to(lane, grades, at) & by != 0)
    }

    fn new_agent(&mut self) -> Agent {
        self.last_agent = self.last_agent.saturating_add(1);
        self.last_agent
    }

    /// Returns one of a warp's queues. The matrix queues of a warpgroup have one agent.
    fn queue(&mut self, warp: u32, id: QueueId) -> &mut Queue {
        let index = match id {
            QueueId::BulkSources => 0,
            QueueId::Whole(queue) => 1 + queue as usize,
        };
        let mut agent = 0;
        if self.warps[warp as usize].queues.get(index).is_none_or(Option::is_none) {
            agent = self.new_agent();
            if let QueueId::Whole(AsyncQueue::Matrix) = id {
                let first_warp = warp - warp % self.warps_per_block % WARPS_PER_WARPGROUP;
                agent = *self.matrix_agents.entry(first_warp).or_insert(agent);
            }
        }
        let queues = &mut self.warps[warp as usize].queues;
        queues.resize_with(queues.len().max(index + 1), || None);
        queues[index].get_or_insert_with(|| Queue::new(agent))
    }

    /// Returns an mbarrier, which gets an agent on its first use, and the clock of a warp that uses it.
    fn mbarrier(&mut self, id: MbarrierId, warp: u32) -> (&mut Mbarrier, &mut WarpClock) {
        let mbarrier = self.mbarriers.entry(id).or_insert_with(|| {
            self.last_agent = self.last_agent.saturating_add(1);
            Box::new(Mbarrier { agent: self.last_agent, ..Mbarrier::default() })
        });
        (mbarrier, &mut self.warps[warp as usize])
    }

    /// Tells an mbarrier how far the lanes that start asynchronous work on it have come. That releases none of
    /// their stores.
    pub fn signal(&mut self, warp: u32, group: Mask, id: MbarrierId) {
        let (mbarrier, clock) = self.mbarrier(id, warp);
        clock.release_limited(group, Grade::Reads, &mut mbarrier.gathering.near.seen);
    }

    /// Takes one step of synchronisation by these lanes of a warp, in an instruction with these semantics.
    #[inline]
    pub fn event(&mut self, warp: u32, group: Mask, semantics: Semantics, event: Event) {
        let rank = self.rank_of(warp) as usize;
        let clock = &mut self.warps[warp as usize];
        match event {
            Event::BarrierArrive(id) if (id as usize) < BARRIERS => {
                clock.release(Mask::MAX, &mut self.barriers[rank][id as usize]);
            }
            // `wgmma.wait_group` holds a warpgroup together, but it is no fence.
            Event::BarrierArrive(id) => {
                clock.release_limited(Mask::MAX, Grade::Reads, &mut self.barriers[rank][id as usize].seen);
            }
            Event::BarrierRelease { id, warps, counts_exits } => {
                // A barrier that got all its arrivals says nothing of the warps that have exited.
                if counts_exits && (id as usize) < BARRIERS {
                    let (barriers, exited) = self.barriers[rank].split_at_mut(EXITED);
                    barriers[id as usize].join(&exited[0]);
                }
                self.leave_barrier(rank, id as usize, warps);
            }
            Event::Exit => clock.release(Mask::MAX, &mut self.barriers[rank][EXITED]),
            Event::ClusterArrive if semantics.releases => clock.release(group, &mut self.cluster_gathering),
            Event::ClusterArrive => {
                clock.release_fenced(group, Scope::Cluster, &mut self.cluster_gathering.seen);
                clock.release_limited(group, Grade::Executed, &mut self.cluster_gathering.seen);
            }
            Event::ClusterRelease => {
                self.cluster_complete.join(&self.cluster_gathering);
                for block in &self.barriers {
                    self.cluster_complete.join(&block[EXITED]);
                }
            }
            Event::ClusterWait => clock.clock_of(group).join(&self.cluster_complete),
            Event::Fence => clock.fence(group, semantics),
            Event::Commit(queue) => {
                self.queue(warp, QueueId::Whole(queue)).commit(group);
                if queue == AsyncQueue::BulkCopies {
                    self.queue(warp, QueueId::BulkSources).commit(group);
                }
            }
            Event::Wait(queue, pending) => {
                clock.has_waited = true;
                if semantics.kind != OpKind::SourceWait {
                    self.queue(warp, QueueId::Whole(queue)).wait(group, pending);
                }
                if queue == AsyncQueue::BulkCopies {
                    self.queue(warp, QueueId::BulkSources).wait(group, pending);
                }
            }
            Event::MbarrierArrive(id) => self.arrive(warp, group, semantics, id),
            Event::MbarrierTrack(id) => self.track(warp, group, id, AsyncQueue::Copies),
            Event::MbarrierTrackQueue(id, queue) => self.track(warp, group, id, queue),
            Event::MbarrierPhase(id) => {
                let (mbarrier, _) = self.mbarrier(id, warp);
                mbarrier.phases += 1;
                let Arrivals { near, far } = &mut mbarrier.gathering;
                near.seen.own_mut(Grade::Complete).raise(mbarrier.agent, Mask::MAX, mbarrier.phases);
                mbarrier.complete.near.join(near);
                mbarrier.complete.far.join(far);
            }
            Event::MbarrierPass(id) => self.pass(warp, group, semantics, id),
            // An instruction such as `mbarrier.expect_tx` is relaxed, but a block that sees its effect knows that it
            // has run.
            Event::MbarrierUse(id) if id.rank as usize != rank => {
                let (mbarrier, clock) = self.mbarrier(id, warp);
                clock.release_limited(group, Grade::Executed, &mut mbarrier.gathering.near.seen);
            }
            _ => {}
        }
    }

    /// Gives the warps that a block's barrier held all that it has gathered.
    fn leave_barrier(&mut self, rank: usize, id: usize, held: u32) {
        let gathered = &mut self.barriers[rank][id];
        for warp in lanes(held) {
            self.warps[rank * self.warps_per_block as usize + warp].clock_of(Mask::MAX).join(gathered);
        }
        gathered.clear();
    }

    /// Makes these lanes' earlier operations in a queue complete with an mbarrier's current phase.
    fn track(&mut self, warp: u32, group: Mask, id: MbarrierId, queue: AsyncQueue) {
        self.signal(warp, group, id);
        let queue = self.queue(warp, QueueId::Whole(queue));
        let (agent, epoch) = (queue.agent, queue.close());
        let (mbarrier, _) = self.mbarrier(id, warp);
        mbarrier.gathering.near.seen.own_mut(Grade::Complete).raise(agent, group, epoch);
    }

    /// Arrives at an mbarrier. From another block, a release with the default scope, `.cta`, makes no stores
    /// visible. But it does end the thread's reads, which is how pipelines hand a stage back to a peer.
    fn arrive(&mut self, warp: u32, group: Mask, semantics: Semantics, id: MbarrierId) {
        let is_remote = id.rank != self.rank_of(warp);
        let (mbarrier, clock) = self.mbarrier(id, warp);
        let Arrivals { near, far } = &mut mbarrier.gathering;
        match (is_remote, semantics.releases) {
            (false, true) => clock.release(group, near),
            (false, false) => {
                clock.release_fenced(group, Scope::Block, &mut near.seen);
                clock.release_limited(group, Grade::Executed, &mut near.seen);
            }
            (true, releases) => {
                clock.release_fenced(group, Scope::Cluster, far);
                if releases && semantics.scope >= Scope::Cluster {
                    clock.release_limited(group, Grade::Complete, far);
                }
                near.seen.join_limited(far, Grade::Reads);
                let limit = if releases { Grade::Reads } else { Grade::Executed };
                clock.release_limited(group, limit, &mut near.seen);
            }
        }
    }

    /// Ends a wait for an mbarrier. What the wait does not acquire is left for a fence.
    fn pass(&mut self, warp: u32, group: Mask, semantics: Semantics, id: MbarrierId) {
        let (mbarrier, clock) = self.mbarrier(id, warp);
        let Arrivals { near, far } = &mbarrier.complete;
        let clock = clock.clock_of(group);
        if semantics.acquires {
            clock.join(near);
        } else {
            clock.seen.join_limited(&near.seen, Grade::Executed);
            clock.observed[Scope::Block as usize].add(&near.seen);
        }
        if semantics.acquires && semantics.scope >= Scope::Cluster {
            clock.seen.join(far);
        } else {
            clock.observed[Scope::Cluster as usize].add(far);
        }
    }
}
