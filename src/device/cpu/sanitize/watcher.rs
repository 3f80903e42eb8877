//! Watches one cluster, and holds each of its accesses against those that came before.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::clocks::{Agent, Clock, Clocks, HORIZON, WarpClock};
use super::findings::{Finding, Party};
use super::shadow::{LINE, Line, Record, split};
use super::{Sanitizer, locked};
use crate::device::cpu::observer::{Access, Area, Event, Kind, Observer, Order};
use crate::device::cpu::program::{Pc, Scope};
use crate::device::cpu::registers::{Mask, lanes};

/// The readers that a line remembers.
const SHARED_READERS: usize = 64;
const GLOBAL_READERS: usize = 8;
/// After so many, reads of a buffer that the launch has not written are no longer remembered.
const READS_OF_INPUTS: u32 = 1 << 13;
const SLOTS: usize = 64;

pub struct Watcher<'a> {
    clocks: Clocks,
    judge: Judge<'a>,
    /// Each block's lines in turn.
    shared: Vec<Line>,
    /// Counts the barriers that the whole cluster has passed; records from before the last are ordered with everything.
    interval: u32,
    /// The cluster has used an asynchronous operation, which a barrier does not finish.
    asynchronous: bool,
    /// By a hash of its address, what a strong write has handed on within the cluster.
    signals: [Clock; SLOTS],
    signalled: u64,
    reads_left: u32,
}

struct Judge<'a> {
    all: &'a Sanitizer<'a>,
    cluster: u64,
    /// Global addresses that the cluster read strongly, so that their earlier strong accesses are behind it.
    witnessed: [(usize, u64); SLOTS],
    /// The last answer of `fenced_epoch`.
    fenced: (u32, Agent, u32),
    fenced_for: u32,
    reported: HashSet<(Pc, Pc)>,
}

fn slot(offset: u64) -> usize {
    offset as usize / 4 % SLOTS
}

fn addresses(access: &Access) -> impl Iterator<Item = u64> {
    lanes(access.lanes).map(|lane| access.start + u64::from(access.offsets[lane]))
}

impl<'a> Watcher<'a> {
    pub fn new(all: &'a Sanitizer<'a>) -> Self {
        let shape = &all.grid.shape;
        let lines = shape.ranks() as usize * all.grid.layout.bytes() / LINE as usize;
        let judge = Judge {
            all,
            cluster: 0,
            witnessed: [(0, 0); SLOTS],
            fenced: (0, 0, 0),
            fenced_for: 0,
            reported: HashSet::new(),
        };
        Self {
            clocks: Clocks::new(shape.ranks(), shape.warps_per_block()),
            judge,
            shared: (0..lines).map(|_| Line::default()).collect(),
            interval: 0,
            asynchronous: false,
            signals: std::array::from_fn(|_| Clock::default()),
            signalled: 0,
            reads_left: READS_OF_INPUTS,
        }
    }

    /// A strong read learns what was handed on through its addresses.
    fn acquire(&mut self, warp: u32, access: &Access) {
        let known = &mut self.clocks.warps[warp as usize].known;
        let (mut slots, mut horizon) = (0u64, 0);
        for offset in addresses(access) {
            slots |= 1 << slot(offset);
            if let Area::Global(window) = access.area {
                self.judge.witnessed[slot(offset)] = (window, offset / 16);
                horizon = horizon.max(self.judge.all.signal(window, offset).load(SeqCst));
            }
        }
        known.raise(HORIZON, horizon);
        if slots & self.signalled != 0 {
            (0..SLOTS).filter(|slot| slots >> slot & 1 != 0).for_each(|slot| known.join(&self.signals[slot]));
        }
    }

    #[inline(always)]
    fn remember(&mut self, warp: u32, access: &Access) {
        let Access { pc, area, kind, order, .. } = *access;
        let (agent, epoch) = self.clocks.stamp(warp, order);
        let (strong, asynchronous) =
            (order == Order::Strong || kind == Kind::Update, !matches!(order, Order::Weak | Order::Strong));
        let (live, lanes, base, step, size, redundant, changed) = Default::default();
        let (cluster, warp) = (self.judge.cluster as u32, warp as u16);
        let mut record = Record {
            live,
            lanes,
            cluster,
            epoch,
            pc,
            agent,
            warp,
            base,
            step,
            size,
            kind,
            strong,
            asynchronous,
            redundant,
            changed,
        };
        let (judge, own) = (&mut self.judge, &self.clocks.warps[usize::from(warp)]);
        match area {
            Area::Shared(rank) => {
                self.asynchronous |= asynchronous;
                let first = rank as usize * judge.all.grid.layout.bytes() / LINE as usize;
                split(access, &mut record, |number, record| {
                    let line = &mut self.shared[first + number as usize];
                    if std::mem::replace(&mut line.interval, self.interval) != self.interval {
                        if self.asynchronous { line.retain(|old| old.asynchronous) } else { line.forget() }
                    }
                    judge.visit(own, access, (number, line), record, SHARED_READERS);
                });
            }
            Area::Global(window) => {
                let Some(buffer) = &judge.all.buffers[window] else { return };
                split(access, &mut record, |number, record| {
                    judge.visit(
                        own,
                        access,
                        (number, &mut buffer.line(number as usize)),
                        record,
                        GLOBAL_READERS,
                    );
                });
            }
            Area::Local | Area::Const => {}
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn remember_with_avx2(&mut self, warp: u32, access: &Access) {
        self.remember(warp, access);
    }

    fn matters(&mut self, access: &Access) -> bool {
        let Area::Global(window) = access.area else { return matches!(access.area, Area::Shared(_)) };
        let Some(buffer) = &self.judge.all.buffers[window] else { return false };
        if buffer.has_writes.load(Relaxed) {
            return true;
        }
        if access.kind != Kind::Read {
            buffer.has_writes.store(true, Relaxed);
            return true;
        }
        self.reads_left = self.reads_left.saturating_sub(1);
        self.reads_left > 0 || !buffer.before.gaps.is_empty()
    }
}

impl Observer for Watcher<'_> {
    fn begin(&mut self, cluster: u64) -> bool {
        (self.judge.cluster, self.judge.witnessed) = (cluster, [(0, 0); SLOTS]);
        self.clocks.restart();
        for line in &mut self.shared {
            line.forget();
            line.valid = 0;
        }
        if std::mem::take(&mut self.signalled) != 0 {
            self.signals.iter_mut().for_each(Clock::clear);
        }
        true
    }

    fn access(&mut self, warp: u32, access: &Access) {
        if access.order == Order::Strong && access.kind != Kind::Write {
            self.acquire(warp, access);
        }
        if !self.matters(access) {
            return;
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
        {
            // SAFETY: the processor has just been found to have these features.
            return unsafe { self.remember_with_avx2(warp, access) };
        }
        self.remember(warp, access);
    }

    fn publish(&mut self, warp: u32, access: &Access) {
        let Some((fenced, _)) = &self.clocks.warps[warp as usize].fenced else { return };
        let mut slots = 0u64;
        for offset in addresses(access) {
            if slots & 1 << slot(offset) == 0 {
                self.signals[slot(offset)].join(fenced);
            }
            slots |= 1 << slot(offset);
            if let Area::Global(window) = access.area {
                self.judge.all.signal(window, offset).fetch_max(fenced.get(HORIZON), SeqCst);
            }
        }
        self.signalled |= slots;
    }

    fn event(&mut self, warp: u32, event: Event) {
        self.clocks.event(warp, event);
        match event {
            Event::Fence(Scope::Device) => {
                if let Some((fenced, _)) = &mut self.clocks.warps[warp as usize].fenced {
                    fenced.raise(HORIZON, self.judge.all.fence(self.judge.cluster as u32, fenced));
                }
            }
            Event::BarrierRelease { warps, .. } if warps.count_ones() as usize == self.clocks.warps.len() => {
                self.interval += 1
            }
            _ => {}
        }
    }
}

impl Judge<'_> {
    #[inline(always)]
    fn visit(
        &mut self,
        own: &WarpClock,
        access: &Access,
        (number, line): (u64, &mut Line),
        new: &mut Record,
        readers: usize,
    ) {
        let fresh = new.live & !line.valid;
        if fresh != 0 && new.kind != Kind::Write {
            self.unwritten(access.area, number, &Record { live: fresh, ..*new });
        }
        // A write that leaves memory as it was disturbs nobody.
        let acting =
            if new.kind == Kind::Read || fresh != 0 { new.lanes } else { new.lanes & access.changed };
        (new.redundant, new.changed) = (false, new.lanes & access.changed != 0);
        if line.written & new.live != 0 {
            new.redundant = self.compare(own, access.area, number, line.writes(), new, acting);
        }
        if new.kind == Kind::Read {
            return line.add_read(new, readers);
        }
        if line.read & new.live != 0 && acting != 0 {
            self.compare(own, access.area, number, line.reads(), new, acting);
        }
        if new.step == 0 && !new.lanes.is_power_of_two() && !new.strong {
            self.collision(access, number, new);
            new.redundant = true;
        }
        line.valid |= new.live;
        line.add_write(new);
    }

    /// Reports the races of the `acting` lanes. Says whether one of the others is unordered with an earlier access.
    fn compare(
        &mut self,
        own: &WarpClock,
        area: Area,
        number: u64,
        earlier: &[Record],
        new: &Record,
        acting: Mask,
    ) -> bool {
        let mut redundant = false;
        for old in earlier {
            if old.live & new.live == 0
                || (old.strong && new.strong)
                || self.is_behind(own, old, area, number)
            {
                continue;
            }
            let same_warp = (old.cluster, old.warp, old.asynchronous) == (new.cluster, new.warp, false);
            if (same_warp && old.has_lanes_of(new)) || (old.redundant && new.kind == Kind::Read) {
                redundant |= old.redundant;
                continue;
            }
            // Of two host threads that store one value, the second to store may be the first to be heard of.
            let overtaken = old.cluster != new.cluster
                && (old.kind, new.kind, old.changed) == (Kind::Write, Kind::Write, false);
            redundant |= acting != new.lanes || overtaken;
            let clash = |lane: usize| {
                let meeting = lanes(old.lanes).filter(|&other| old.bytes_of(other) & new.bytes_of(lane) != 0);
                let known = |other: &usize| same_warp && own.lane_knows(lane, *other, old.epoch);
                let (mut first, mut excused) = (None, false);
                for other in meeting {
                    first = first.or(Some(other).filter(|other| !known(other)));
                    // Of lanes that were merged, any one may be the lane that made the access.
                    excused |= old.size == 0 && known(&other) && old.kind != Kind::Read;
                }
                Some((lane, first.filter(|_| !excused)?))
            };
            if !overtaken
                && !self.reported.contains(&(old.pc, new.pc))
                && let Some((lane, other)) = lanes(acting).find_map(clash)
            {
                let byte = (old.bytes_of(other) & new.bytes_of(lane)).trailing_zeros();
                self.report(
                    area,
                    number * LINE + u64::from(byte),
                    Some(Party::of(old, other)),
                    Party::of(new, lane),
                );
            }
        }
        redundant
    }

    #[inline]
    fn is_behind(&mut self, own: &WarpClock, old: &Record, area: Area, number: u64) -> bool {
        if old.cluster == self.cluster as u32 {
            return old.epoch <= own.known.get(old.agent);
        }
        let offset = number * LINE + u64::from(old.live.trailing_zeros());
        if old.strong
            && matches!(area, Area::Global(window) if self.witnessed[slot(offset)] == (window, offset / 16))
        {
            return true;
        }
        let question = (old.cluster, old.agent, own.known.get(HORIZON));
        if question.2 != 0 && std::mem::replace(&mut self.fenced, question) != question {
            self.fenced_for = self.all.fenced_epoch(question.0, question.1, question.2);
        }
        question.2 != 0 && old.epoch <= self.fenced_for
    }

    /// Several lanes of one store have the same address; that is harmless if they store the same value.
    #[cold]
    fn collision(&mut self, access: &Access, number: u64, new: &Record) {
        let first = new.lanes.trailing_zeros() as usize;
        if let Some(lane) = lanes(access.changed & new.lanes & !(1 << first)).next() {
            let offset = number * LINE + u64::from(new.live.trailing_zeros());
            self.report(access.area, offset, Some(Party::of(new, first)), Party::of(new, lane));
        }
    }

    #[cold]
    fn unwritten(&mut self, area: Area, number: u64, read: &Record) {
        if let Some(lane) = lanes(read.lanes).find(|&lane| read.bytes_of(lane) != 0) {
            let offset = number * LINE + u64::from(read.bytes_of(lane).trailing_zeros());
            self.report(area, offset, None, Party::of(read, lane));
        }
    }

    fn report(&mut self, area: Area, offset: u64, earlier: Option<Party>, later: Party) {
        if self.reported.insert((earlier.map_or(Pc::MAX, |earlier| earlier.pc), later.pc)) {
            locked(&self.all.findings).add(Finding { area, offset, earlier, later });
        }
    }
}
