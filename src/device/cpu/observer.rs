//! Defines what a running cluster reports to the sanitizer or the profiler. Warps are numbered through the
//! whole cluster.

use super::program::{AsyncQueue, Pc};
use super::registers::{LANES, Mask, Registers};
use super::rows::Pattern;
use super::tcgen05::CellAccess;
use crate::diagnostic::Diagnostic;

/// Receives the instructions, accesses and synchronisation of one cluster at a time. The executor is generic
/// over it, so `Unobserved` costs nothing.
pub trait Observer {
    /// Returns whether the executor should do the extra work that only an observer needs.
    fn enabled(&self) -> bool {
        true
    }

    /// Prepares for another cluster, and returns whether this observer wants to see it.
    fn begin(&mut self, _cluster: u64) -> bool {
        true
    }

    /// Is called before an op runs. The `present` lanes have reached it, and its guard holds in the `active`
    /// ones.
    fn instruction(&mut self, _warp: u32, _pc: Pc, _present: Mask, _active: Mask, _registers: &Registers) {}

    /// Is called after an access. An asynchronous one is reported when it is issued, with the way it
    /// completes.
    fn access(&mut self, _warp: u32, _access: &Access) {}

    /// Is called just before an atomic, while memory still has the old values.
    fn before_atomic(&mut self, _warp: u32, _access: &Access) {}

    /// Is called when an instruction uses tensor memory.
    fn access_cells(&mut self, _warp: u32, _access: &CellAccess) {}

    /// Is called for a product whose size is not in its mnemonic.
    fn multiply(&mut self, _pc: Pc, _multiply_adds: u64) {}

    /// Is called before every write to the global region in this window.
    fn before_global_write(&self, _window: usize) {}

    /// Returns whether the warp goes on after an out-of-bounds access, which then reads zeros or writes nothing.
    /// `describe` gives the fault.
    fn survives_overrun(&self, _describe: &dyn Fn() -> Diagnostic) -> bool {
        false
    }

    fn event(&mut self, _warp: u32, _event: Event) {}

    /// Returns what the clock registers read, if that must be the same each time that the launch is repeated.
    fn nanoseconds(&self) -> Option<u64> {
        None
    }

    /// Is called for an event that concerns other lanes than the active ones of the warp's latest instruction.
    fn event_in_lanes(&mut self, warp: u32, _lanes: Mask, event: Event) {
        self.event(warp, event);
    }

    /// Is called when lanes have received their values from a `shfl`.
    fn shuffle(&mut self, _warp: u32, _shuffled: &Shuffled) {}
}

/// The observer that ignores everything.
pub struct Unobserved;

impl Observer for Unobserved {
    #[inline(always)]
    fn enabled(&self) -> bool {
        false
    }
}

/// One warp's access to one area. Each of `lanes` touches `bytes` bytes from `start + offsets[lane]`.
pub struct Access<'a> {
    pub pc: Pc,
    pub area: Area,
    pub start: u64,
    pub offsets: &'a [u32; LANES],
    pub lanes: Mask,
    pub bytes: u32,
    pub kind: AccessKind,
    pub pattern: Pattern,
    pub order: AccessOrder,
    /// The lanes whose write changed memory.
    pub changed: Mask,
}

/// The lanes that a `shfl` has served.
pub struct Shuffled<'a> {
    pub pc: Pc,
    pub receivers: Mask,
    /// The lane that each receiver read.
    pub sources: &'a [u32; LANES],
    /// The lanes that took part. The value of any other lane is undefined.
    pub members: Mask,
}

/// The memory that an access's offsets are relative to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    /// The region in the window with this number.
    Global(usize),
    /// The shared memory of the block with this rank.
    Shared(u32),
    Local,
    Const,
}

impl Area {
    #[inline(always)]
    pub fn is_global(self) -> bool {
        matches!(self, Self::Global(_))
    }
}

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    /// An atomic read-modify-write.
    Update,
}

/// How an access is ordered with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessOrder {
    Weak,
    Strong,
    /// The access is asynchronous, and is complete once the warp has waited for the group that it commits
    /// next.
    Queued(AsyncQueue),
    /// The access is asynchronous, and completes with the current phase of this mbarrier.
    Signalled(MbarrierId),
}

/// An mbarrier's place in a cluster's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MbarrierId {
    pub rank: u32,
    pub offset: u32,
}

/// A step of synchronisation by one warp.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// These lanes met in a warp-wide instruction. Those of its members that have exited count as present.
    WarpSync(Mask),
    /// The warp arrived at its block's barrier with this number.
    BarrierArrive(u32),
    /// A barrier of this warp's block released the warps in the mask `warps`.
    BarrierRelease {
        id: u32,
        warps: u32,
        /// The barrier opened only because the warps that it lacked had exited.
        counts_exits: bool,
    },
    ClusterArrive,
    /// The cluster barrier completed a phase.
    ClusterRelease,
    /// The warp's wait at the cluster barrier ended.
    ClusterWait,
    /// The warp reached an allocation or a deallocation of tensor memory for a pair of blocks.
    PairArrive,
    /// The warp saw that the other block has done so too.
    PairPass,
    /// The warp ran a fence, whose origin says which kind.
    Fence,
    MbarrierInit(MbarrierId),
    /// The warp is about to run any other instruction on the mbarrier.
    MbarrierUse(MbarrierId),
    MbarrierArrive(MbarrierId),
    /// The warp's earlier `cp.async` copies complete with the current phase.
    MbarrierTrack(MbarrierId),
    /// The warp's earlier operations in this queue complete with the current phase.
    MbarrierTrackQueue(MbarrierId, AsyncQueue),
    /// The mbarrier completed a phase.
    MbarrierPhase(MbarrierId),
    /// The warp saw that the last phase is complete.
    MbarrierPass(MbarrierId),
    /// The warp closed a group of asynchronous operations.
    Commit(AsyncQueue),
    /// The warp waited until at most this many of its latest groups were pending.
    Wait(AsyncQueue, u32),
    /// `malloc` has given a lane this memory.
    Allocate {
        address: u64,
        bytes: u64,
    },
    /// The warp's last lane exited.
    Exit,
}
