//! Words a race, with the synchronisation that would order its two threads.

use super::findings::{Distance, Finding, ThreadAccess, object_at};
use crate::device::cpu::execute::Grid;
use crate::device::cpu::observer::{AccessKind, Area};
use crate::device::cpu::program::Action;
use crate::diagnostic::{Code, Diagnostic, Severity};

/// Two accesses to the same bytes that nothing orders.
#[derive(Clone, Copy)]
pub struct Race {
    pub area: Area,
    /// The offset in `area` of the first byte at fault.
    pub offset: u64,
    /// How many bytes in a row are at fault from there.
    pub bytes: u32,
    pub earlier: ThreadAccess,
    pub later: ThreadAccess,
    pub cause: Cause,
}

/// What is missing between the two accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unordered,
    /// They are lanes of one store, with different values.
    Collision,
    /// The earlier one is asynchronous, and has not been waited for.
    NoWait,
    /// The earlier one is asynchronous, and only the thread that started it has waited.
    OthersWait,
    /// Both are strong, but the scope of one leaves out the other's thread.
    NarrowScope,
    /// The later thread has seen a release, and has not acquired it.
    NoAcquire,
    /// The threads have signalled each other in a way that orders no memory.
    NoRelease,
    ProxyFence,
    /// The same, before a `tcgen05` instruction. The first of CUTLASS's tutorials for those has no such fence.
    TensorCoreProxyFence,
    /// A copy may overtake a load. If the thread has used the value by then, only ptxas could bring that about.
    LoadFence {
        is_awaited: bool,
    },
    MapFence,
    /// Both are strong, so PTX allows it, but the result depends on their order.
    Volatile,
    /// The write stores the value that is already there.
    EqualValue,
    /// The later one reads through a cache that need not see the earlier one.
    ReadOnlyCache,
}

impl Race {
    pub fn severity(&self) -> Severity {
        match self.cause {
            Cause::Volatile
            | Cause::EqualValue
            | Cause::ReadOnlyCache
            | Cause::TensorCoreProxyFence
            | Cause::LoadFence { is_awaited: true } => Severity::Warning,
            _ => Severity::Error,
        }
    }

    pub fn distance(&self, grid: &Grid) -> Distance {
        let [earlier, later] =
            [self.earlier, self.later].map(|access| (access.thread.cluster, access.thread.warp));
        Distance::between(grid, earlier, later)
    }

    /// Returns the side of the race that is an `ld`, if either is.
    pub fn load(&self, grid: &Grid) -> Option<ThreadAccess> {
        let is_load =
            |access: &ThreadAccess| matches!(grid.program.ops[access.pc as usize].action, Action::Load(_));
        [self.earlier, self.later].into_iter().find(is_load)
    }

    pub fn finding(&self, grid: &Grid) -> Finding {
        let Self { earlier, later, .. } = *self;
        let (object, offset) = object_at(grid, self.area, self.offset);
        let message = format!(
            "race on offset {offset} of {}: {}, and {}, {}",
            object.label,
            earlier.describe(grid),
            later.describe(grid),
            self.lack()
        );
        let distance = self.distance(grid);
        let diagnostic = Diagnostic::new(Code::Race, self.severity(), message).help(self.remedy(distance));
        let mut finding = Finding::new(grid, diagnostic, later.thread, later.pc)
            .with_access(object.access(offset as i64, self.bytes))
            .with_other(grid, "the other access", earlier.pc);
        finding.distance = distance;
        finding
    }

    fn lack(&self) -> &'static str {
        match self.cause {
            Cause::Unordered => "with nothing to order them",
            Cause::Collision => "with different values in one instruction",
            Cause::NoWait => "before the wait for that",
            Cause::OthersWait => "with no barrier after the wait for that",
            Cause::NarrowScope => "and the scope of one does not include the other thread",
            Cause::NoAcquire => "after it has seen a signal that it has not acquired",
            Cause::NoRelease => "with only a relaxed or too narrow signal between them",
            Cause::ProxyFence | Cause::TensorCoreProxyFence | Cause::LoadFence { .. } => {
                "with no proxy fence between them"
            }
            Cause::MapFence => "as a tensor map, with no proxy fence between them",
            Cause::Volatile => "in either order: `volatile` does not order threads",
            Cause::EqualValue => "with nothing to order them, though the write leaves the value as it was",
            Cause::ReadOnlyCache => "through the read-only cache, which may still hold the old value",
        }
    }

    fn remedy(&self, distance: Distance) -> String {
        let (scope, fence) = match distance {
            Distance::Warp | Distance::Block => ("cta", "`__threadfence_block()`"),
            Distance::Cluster => ("cluster", "`fence.acq_rel.cluster`"),
            Distance::Grid => ("gpu", "`__threadfence()`"),
        };
        let barrier = match distance {
            Distance::Warp => "a warp's lanes do not run in step: put `__syncwarp()` between the two",
            Distance::Block => "put a barrier, `__syncthreads()`, between the two",
            Distance::Cluster => "put a cluster barrier, `cluster.sync()`, between the two",
            Distance::Grid => {
                "blocks run in any order: use atomics, a second launch, or a flag with a `__threadfence()` on each \
                 side; the threads that do not touch the flag need a barrier too"
            }
        };
        match self.cause {
            Cause::Unordered | Cause::Volatile => barrier.into(),
            Cause::Collision => "give each lane an address of its own, let one lane store, or use an atomic".into(),
            Cause::NoWait if self.area.is_global() && self.earlier.kind != AccessKind::Read => {
                "wait for it with `cp.async.bulk.wait_group`; with `.read`, that waits only until the source is read".into()
            }
            Cause::NoWait => {
                "wait for it (`wait_group`, or its mbarrier); if another thread does the waiting, a barrier must follow".into()
            }
            Cause::OthersWait => format!("`wait_group` covers only its own thread's copies; {barrier}"),
            Cause::NarrowScope => format!(
                "give both the scope `.{scope}`; an atomic such as `atomicAdd_block` is atomic only within its block"
            ),
            Cause::NoAcquire => format!(
                "put {fence} after the read of the flag, or read the flag or wait with `.acquire.{scope}`"
            ),
            Cause::NoRelease if distance == Distance::Grid => format!(
                "put {fence} before the write of the flag, or write it with `.release.gpu`, and acquire it at the \
                 same scope"
            ),
            Cause::NoRelease => {
                format!("signal or arrive with `.release.{scope}` or after {fence}, and acquire at the same scope; or {barrier}")
            }
            Cause::ProxyFence | Cause::TensorCoreProxyFence => {
                let space = if self.area.is_global() { "global" } else { "shared::cta" };
                format!("run `fence.proxy.async.{space}` after the store, and before the barrier that follows it")
            }
            Cause::LoadFence { .. } => "the copy can overtake the load: run `fence.proxy.async.shared::cta` between \
                                        the two, or a `__syncthreads()`".into(),
            Cause::MapFence => "run `fence.proxy.tensormap::generic.release` after the store, or copy the map with \
                                `tensormap.cp_fenceproxy`; then run `fence.proxy.tensormap::generic.acquire`"
                .into(),
            Cause::EqualValue => format!("with other data the result could vary; {barrier}"),
            Cause::ReadOnlyCache => "no barrier updates that cache: read what the kernel writes with a plain load, and \
                not with `__ldg`, a `const __restrict__` pointer or a texture"
                .into(),
        }
    }
}
