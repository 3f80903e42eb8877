//! Hands a cluster's accesses to shared and global memory to the rules that check them.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::ClusterObserver;
use crate::device::cpu::observer::{Access, AccessKind, AccessOrder, Area};
use crate::device::cpu::program::{Action, AsyncQueue, OpKind};
use crate::device::cpu::sanitize::detector::Detector;
use crate::device::cpu::sanitize::flags::{Signal, Tracking};
use crate::device::cpu::sanitize::global::{BufferShadow, raise};
use crate::device::cpu::sanitize::knowledge::Moment;
use crate::device::cpu::sanitize::lifetime::{Actor, Visit};
use crate::device::cpu::sanitize::record::{AccessRecord, LINE_BYTES, split_by_line};
use crate::device::cpu::sanitize::shared::Screening;
use crate::device::cpu::sanitize::survey::flag_read;
use crate::device::cpu::sanitize::taint::Source;
use crate::device::cpu::sanitize::undefined::note_unwritten_read;

/// After this many reads of a buffer that the launch has not written, an observer takes it for an input and stops
/// recording them. If a write comes after all, the launch is repeated.
const MAX_INPUT_READS: u32 = 1 << 11;

/// After this many strong writes, they no longer relay the progress of other clusters. With scattered atomics, every
/// flag would come to hold the whole grid.
const MAX_RELAYED_SIGNALS: u32 = 1 << 14;

impl ClusterObserver<'_> {
    #[inline(always)]
    pub(super) fn check_access(&mut self, warp: u32, access: &Access) {
        if !matches!(access.area, Area::Shared(_) | Area::Global(_)) {
            return;
        }
        let sanitizer = self.sanitizer;
        if sanitizer.plan.follows_loads() {
            self.follow_load(warp, access);
        }
        let at = self.clocks.stamp(warp, access.order, access.kind);
        if sanitizer.has_peers || !matches!(access.order, AccessOrder::Weak | AccessOrder::Strong) {
            self.check_lifetimes(warp, at, access);
        }
        // What a read acquires also orders the read itself, as when a flag was set up with a plain store.
        if access.order == AccessOrder::Strong {
            self.signal_through_memory(warp, access);
        }
        match access.area {
            Area::Shared(rank) => {
                let taint = &mut self.taint[warp as usize];
                if !self.staged.is_empty() || !taint.is_empty() {
                    self.staged.access(&mut self.reporter, taint, rank, access);
                }
                let screening = self.shared.screen(rank, (warp, at.epoch), access);
                if screening.may_race || (screening.unwritten && access.kind != AccessKind::Write) {
                    self.check_shared(warp, at, rank, access, screening);
                }
            }
            Area::Global(window) => {
                if let Some(buffer) = &sanitizer.buffers[window]
                    && self.is_worth_recording(window, buffer, access.kind)
                {
                    self.check_global(warp, at, buffer, access);
                }
                // `tensormap.cp_fenceproxy` is a copy and then a fence, by the whole warp.
                if access.kind == AccessKind::Write && sanitizer.survey.uses_async_proxy {
                    let semantics = sanitizer.semantics(access.pc);
                    if semantics.kind == OpKind::TensorMapFence {
                        let clock = &mut self.clocks.warps[warp as usize];
                        clock.meet(self.active);
                        clock.fence(self.active, semantics);
                    }
                }
            }
            _ => {}
        }
    }

    /// Taints the registers of a load that is known to race.
    #[inline(never)]
    fn follow_load(&mut self, warp: u32, access: &Access) {
        if let Action::Load(load) = &self.sanitizer.grid.program.ops[access.pc as usize].action
            && self.sanitizer.spare_loads.lock().is_followed(access.pc)
        {
            let source = Rc::new(Source::RacingLoad(access.pc));
            for &reg in &load.registers {
                self.taint[warp as usize].add(reg, access.lanes, source.clone());
            }
        }
    }

    /// Releases into, and acquires from, the flags that a strong access touches. The lanes of one atomic may see
    /// each other's updates, so all of them release first.
    #[inline(never)]
    fn signal_through_memory(&mut self, warp: u32, access: &Access) {
        let sanitizer = self.sanitizer;
        let mut global_flags;
        let flags = match access.area {
            Area::Global(_) if sanitizer.survey.reads_global_flags || sanitizer.plan.watches_streams => {
                global_flags = sanitizer.flags.lock();
                &mut *global_flags
            }
            Area::Shared(_) if sanitizer.survey.reads_shared_flags => &mut self.shared_flags,
            _ => return,
        };
        let tracking = if !sanitizer.plan.explains || access.kind == AccessKind::Read {
            Tracking::Off
        } else if sanitizer.tracked_signals.load(Relaxed) < MAX_RELAYED_SIGNALS {
            sanitizer.tracked_signals.fetch_add(1, Relaxed);
            Tracking::Relayed
        } else {
            Tracking::Direct
        };
        let signal = Signal {
            access,
            semantics: sanitizer.semantics(access.pc),
            rank: self.clocks.rank_of(warp),
            scopes_used: sanitizer.survey.scopes_used,
            tracking,
        };
        let clock = &mut self.clocks.warps[warp as usize];
        if access.kind != AccessKind::Read {
            // A compare-and-swap that fails writes nothing.
            let is_swap = signal.semantics.kind == OpKind::CompareAndSwap;
            flags.write(clock, &signal, if is_swap { access.changed } else { access.lanes });
        }
        if flag_read(&sanitizer.grid.program.ops[access.pc as usize].action).is_some() {
            flags.read(clock, &signal);
        }
    }

    /// Checks an access to shared memory that its screening did not clear.
    #[inline(never)]
    fn check_shared(&mut self, warp: u32, at: Moment, rank: u32, access: &Access, screening: Screening) {
        let record = AccessRecord::of(self.sanitizer.grid.program, warp, at, access);
        if screening.unwritten && access.kind != AccessKind::Write {
            let offsets = |lane| self.shared.unwritten(rank, access, lane);
            note_unwritten_read(&mut self.reporter, &mut self.taint[warp as usize], access, &record, offsets);
        }
        if screening.may_race {
            self.shared.replay();
            let detector = Detector::new(self.sanitizer, &self.clocks, warp, access);
            split_by_line(record, access, |number, record| {
                let line = self.shared.line(rank, number);
                // The marks know which bytes hold a value. The line needs that only to tell a first write.
                line.valid = if screening.unwritten { line.written } else { !0 };
                detector.check_and_record(&mut self.reporter, number, line, record);
            });
        }
    }

    #[inline(never)]
    fn check_global(&mut self, warp: u32, at: Moment, buffer: &BufferShadow, access: &Access) {
        let detector = Detector::new(self.sanitizer, &self.clocks, warp, access);
        let record = AccessRecord::of(self.sanitizer.grid.program, warp, at, access);
        split_by_line(record, access, |number, record| {
            let line = &mut *buffer.line(number as usize);
            let unwritten = record.live & !line.valid;
            if unwritten != 0 && access.kind != AccessKind::Write {
                let offsets = |lane: usize| {
                    let bytes =
                        if record.lanes >> lane & 1 != 0 { record.bytes_of(lane) & unwritten } else { 0 };
                    let span = bytes.trailing_zeros()..bytes.checked_ilog2().map_or(0, |last| last + 1);
                    span.filter(move |byte| bytes >> byte & 1 != 0)
                        .map(move |byte| number * LINE_BYTES + u64::from(byte))
                };
                note_unwritten_read(
                    &mut self.reporter,
                    &mut self.taint[warp as usize],
                    access,
                    record,
                    offsets,
                );
                // An exchange gives the bytes a value even if they happened to hold it already.
                if self.sanitizer.is_exchange(access.pc) {
                    record.kind = AccessKind::Update;
                }
            }
            detector.check_and_record(&mut self.reporter, number, line, record);
        });
    }

    /// Returns whether an access to global memory must be recorded. Most reads are of inputs that nothing writes.
    #[inline]
    fn is_worth_recording(&mut self, window: usize, buffer: &BufferShadow, kind: AccessKind) -> bool {
        if kind != AccessKind::Read {
            raise(&buffer.has_writes);
        } else if !buffer.needs_all_reads && !buffer.has_writes.load(Relaxed) {
            if self.input_reads[window] == MAX_INPUT_READS {
                raise(&buffer.has_skipped_reads);
                return false;
            }
            self.input_reads[window] += 1;
        }
        true
    }

    /// Follows an asynchronous access, or one in a cluster of several blocks, to the mbarrier and the block that
    /// it depends on.
    #[inline(never)]
    fn check_lifetimes(&mut self, warp: u32, at: Moment, access: &Access) {
        let actor = Actor { warp, lanes: access.lanes, pc: access.pc };
        let own_rank = self.clocks.rank_of(warp);
        let mut signals_peer = false;
        if let AccessOrder::Signalled(id) = access.order {
            signals_peer = id.rank != own_rank;
            if self.signalled.replace((id, access.lanes)) != Some((id, access.lanes)) {
                self.use_mbarrier(actor, at, id);
                self.clocks.signal(warp, access.lanes, id);
            }
        }
        let Area::Shared(rank) = access.area else { return };
        let is_own_store = access.order == AccessOrder::Queued(AsyncQueue::BulkCopies);
        if rank != own_rank || signals_peer || is_own_store {
            let offset = access.start + u64::from(access.offsets[access.lanes.trailing_zeros() as usize]);
            self.lifetimes.visit(
                &mut self.reporter,
                &self.clocks,
                Visit { actor, at, rank, offset, is_own_store },
            );
        }
    }
}
