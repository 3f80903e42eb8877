//! Detects races, by comparing an access with the records in its line's shadow.

mod cause;

use super::Sanitizer;
use super::clocks::Clocks;
use super::findings::{Distance, Reporter, ThreadAccess};
use super::knowledge::{Grade, Grades};
use super::race::{Cause, Race};
use super::record::{AccessRecord, LINE_BYTES, Mode, first_run};
use super::shadow::{Circumstances, ShadowLine};
use super::warp::WarpClock;
use crate::device::cpu::observer::{Access, AccessKind, AccessOrder, Area};
use crate::device::cpu::program::{OpKind, Semantics};
use crate::device::cpu::registers::lanes;

/// Checks one warp's access, a line at a time.
pub struct Detector<'a> {
    sanitizer: &'a Sanitizer<'a>,
    clocks: &'a Clocks,
    clock: &'a WarpClock,
    access: &'a Access<'a>,
    /// The grade at which the access must know earlier stores, if it goes through another proxy than they do.
    proxy: Option<Grade>,
    is_atomic: bool,
    is_read_only_load: bool,
}

/// Two accesses to one line, of which at least one writes.
#[derive(Clone, Copy)]
struct Pair<'a> {
    line_number: u64,
    line: &'a ShadowLine,
    old: &'a AccessRecord,
    new: &'a AccessRecord,
}

impl<'a> Detector<'a> {
    #[inline]
    pub fn new(sanitizer: &'a Sanitizer<'a>, clocks: &'a Clocks, warp: u32, access: &'a Access<'a>) -> Self {
        let kind = sanitizer.semantics(access.pc).kind;
        let proxy = match (access.order, access.area) {
            _ if kind != OpKind::AsyncProxy => None,
            // The only weak access of a tensor copy is to its map.
            (AccessOrder::Weak, _) => Some(Grade::MapsAcquired),
            (_, Area::Global(_)) => Some(Grade::GlobalProxy),
            _ => Some(Grade::SharedProxy),
        };
        let is_strong = access.order == AccessOrder::Strong || access.kind == AccessKind::Update;
        let is_atomic = is_strong && sanitizer.is_atomic(access.pc, access.area);
        let is_read_only_load = kind == OpKind::ReadOnlyLoad;
        Self {
            sanitizer,
            clocks,
            clock: &clocks.warps[warp as usize],
            access,
            proxy,
            is_atomic,
            is_read_only_load,
        }
    }

    /// Checks `new`, the part of the access that falls in one line, against that line's shadow, and then records
    /// it there.
    #[inline]
    pub fn check_and_record(
        &self,
        reporter: &mut Reporter,
        line_number: u64,
        line: &mut ShadowLine,
        new: &mut AccessRecord,
    ) {
        let writes = new.kind != AccessKind::Read;
        // The first write gives bytes their value, whatever they held.
        new.changed |= writes && new.live & !line.valid != 0;
        let mut is_contested = false;
        if line.has_plain_access || !self.is_atomic {
            let earlier = match (line.written & new.live != 0, writes && line.read & new.live != 0) {
                (true, true) => line.records(),
                (true, false) => line.writes(),
                (false, true) => line.reads(),
                (false, false) => &[],
            };
            for old in earlier {
                if old.live & new.live != 0 && !self.is_plainly_ordered(old, new) {
                    is_contested |= self.examine(reporter, Pair { line_number, line, old, new });
                }
            }
        }
        if self.is_read_only_load && line.written & new.live != 0 {
            self.check_read_only_load(reporter, line_number, line, new);
        }
        if writes {
            if new.is_collision() && new.mode == Mode::Weak {
                self.check_collision(reporter, line_number, new);
            }
            // A copy that is not waited for is a bug even if it brings the same data again.
            new.changed |= new.mode == Mode::Asynchronous && !is_contested;
            line.valid |= new.live;
        }
        let clusters_are_isolated = !self.sanitizer.survey.reads_global_flags;
        line.add(new, Circumstances { is_contested, is_atomic: self.is_atomic, clusters_are_isolated });
    }

    /// Returns the grades at which knowing an access orders it before this one.
    #[inline]
    fn grades_for(&self, old: &AccessRecord) -> Grades {
        const GLOBAL_STORE: Grades = Grades::of(&[Grade::Complete]);
        const SHARED_STORE: Grades = Grades::of(&[Grade::Complete, Grade::Shared]);
        match self.access.area {
            _ if old.kind == AccessKind::Read && old.mode != Mode::Asynchronous => Grades::LOADS_OVER,
            // The proxy fence, which is checked separately, is what makes a store visible to another proxy.
            _ if !old.is_store() || self.proxy.is_some() => Grades::OVER,
            Area::Global(_) => GLOBAL_STORE,
            _ => SHARED_STORE,
        }
    }

    /// Returns the grade of the proxy fence that must lie between an access and this one, if any must.
    #[inline]
    fn fence_for(&self, old: &AccessRecord) -> Option<Grades> {
        match self.proxy? {
            // Triton lets a copy overwrite the address that `tcgen05.alloc` has stored, with no fence.
            _ if self.semantics(old).kind == OpKind::TensorAllocation => None,
            grade if old.is_store() => Some(Grades::of(&[grade])),
            Grade::SharedProxy if old.mode != Mode::Asynchronous => Some(Grades::of(&[Grade::Loaded])),
            _ => None,
        }
    }

    /// Returns `true` in the common cases in which `old` happens before `new`, without looking at single lanes.
    #[inline]
    fn is_plainly_ordered(&self, old: &AccessRecord, new: &AccessRecord) -> bool {
        let is_known = |grades| old.lanes & !self.clock.known_to_all(grades, old.moment()) == 0;
        let is_own = (old.cluster, old.agent) == (self.clock.cluster, self.clock.agent);
        ((is_own && old.has_same_lanes_as(new)) || is_known(self.grades_for(old)))
            && self.fence_for(old).is_none_or(is_known)
    }

    fn semantics(&self, record: &AccessRecord) -> Semantics {
        self.sanitizer.semantics(record.pc)
    }

    fn distance(&self, a: &AccessRecord, b: &AccessRecord) -> Distance {
        Distance::between(self.sanitizer.grid, (a.cluster, a.warp), (b.cluster, b.warp))
    }

    /// Returns whether both accesses are strong, with scopes that include each other's threads.
    fn are_morally_strong(&self, a: &AccessRecord, b: &AccessRecord) -> bool {
        a.is_strong()
            && b.is_strong()
            && self.semantics(a).scope.min(self.semantics(b).scope) >= self.distance(a, b).scope()
    }

    /// Looks for a race between each lane of the new access and the lanes of the old one. Returns whether any two
    /// of them are unordered.
    #[inline(never)]
    fn examine(&self, reporter: &mut Reporter, pair: Pair) -> bool {
        let Pair { old, new, .. } = pair;
        if self.is_deliberate(old, new) || reporter.has_error(old.pc, new.pc, self.distance(old, new)) {
            return true;
        }
        let mut is_contested = false;
        for lane in lanes(new.lanes) {
            let bytes = new.bytes_of(lane) & old.live;
            if bytes == 0 {
                continue;
            }
            let touching = old.lanes_touching(bytes);
            let unordered = touching & !self.clock.known_to(lane, self.grades_for(old), old.moment());
            // The lanes of one store to one address have one value, or have been reported.
            let shares_store = old.kind == AccessKind::Write && unordered != touching;
            let (racing, cause) = if unordered != 0 && !shares_store {
                is_contested = true;
                (unordered, self.cause(pair, lane, unordered, bytes))
            } else if let Some(fence) = self.fence_for(old) {
                (touching & !self.clock.told_to(lane, fence, old.moment()), Some(self.missing_fence(old)))
            } else {
                continue;
            };
            let Some(cause) = cause else { continue };
            for other in lanes(racing) {
                let race = self.race(pair.line_number, (old, other), (new, lane), cause);
                if reporter.report_race(race) {
                    return true;
                }
            }
        }
        is_contested
    }

    /// Checks a store in which several lanes have the same address. That is harmless if they store the same
    /// value.
    #[inline(never)]
    fn check_collision(&self, reporter: &mut Reporter, line_number: u64, new: &AccessRecord) {
        let first = new.lanes.trailing_zeros() as usize;
        if let Some(lane) = lanes(self.access.changed & new.lanes & !(1 << first)).next() {
            reporter.report_race(self.race(line_number, (new, first), (new, lane), Cause::Collision));
        }
    }

    /// Checks a load through the read-only cache of bytes that the launch has written. No synchronisation helps it.
    #[inline(never)]
    fn check_read_only_load(
        &self,
        reporter: &mut Reporter,
        line_number: u64,
        line: &ShadowLine,
        new: &AccessRecord,
    ) {
        for old in line.writes().iter().filter(|old| old.changed) {
            for lane in lanes(new.lanes_touching(old.live)) {
                let other = old.lanes_touching(new.bytes_of(lane)).trailing_zeros() as usize;
                reporter.report_race(self.race(line_number, (old, other), (new, lane), Cause::ReadOnlyCache));
            }
        }
    }

    fn race(
        &self,
        line_number: u64,
        (old, other): (&AccessRecord, usize),
        (new, lane): (&AccessRecord, usize),
        cause: Cause,
    ) -> Race {
        let (first, bytes) = first_run(old.bytes_of(other) & new.bytes_of(lane));
        Race {
            area: self.access.area,
            offset: line_number * LINE_BYTES + u64::from(first),
            bytes,
            earlier: ThreadAccess::of(old, other),
            later: ThreadAccess::of(new, lane),
            cause,
        }
    }
}
