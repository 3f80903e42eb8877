//! What is remembered of each 128-byte line of memory: which bytes hold a value, and who last wrote and read them.

use super::clocks::Agent;
use crate::device::cpu::observer::{Access, Kind};
use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::{LANES, Mask, lanes};

pub const LINE: u64 = 128;

/// A bit for each byte of a line.
pub type Bytes = u128;

/// The part of one warp's access that falls in one line, at evenly spaced addresses.
#[derive(Clone, Copy)]
pub struct Record {
    /// Those that no later write has replaced.
    pub live: Bytes,
    pub lanes: Mask,
    pub cluster: u32,
    pub epoch: u32,
    pub pc: Pc,
    pub agent: Agent,
    pub warp: u16,
    /// Lane `l` begins at `base + l * step`.
    pub base: i16,
    pub step: i16,
    /// Bytes for each lane; 0 once records are merged, when any lane may have touched any byte.
    pub size: u8,
    pub kind: Kind,
    pub strong: bool,
    pub asynchronous: bool,
    /// A write of the value that an unordered write had just left: whoever reads gets it either way.
    pub redundant: bool,
    pub changed: bool,
}

#[derive(Default)]
pub struct Line {
    pub valid: Bytes,
    /// The bytes of `records`' writes and reads.
    pub written: Bytes,
    pub read: Bytes,
    /// The writes come first.
    records: Vec<Record>,
    writes: u32,
    /// Of shared memory: the barrier interval that the records belong to.
    pub interval: u32,
}

#[inline]
pub fn span(start: u32, length: u32) -> Bytes {
    Bytes::MAX >> (LINE as u32 - length) << start
}

impl Record {
    /// Where `lane` meets the live bytes.
    pub fn bytes_of(&self, lane: usize) -> Bytes {
        match self.size {
            0 => self.live,
            size => self.live & span((self.base + lane as i16 * self.step) as u32, size.into()),
        }
    }

    /// Each byte belongs to the same lane in both.
    #[inline]
    pub fn has_lanes_of(&self, other: &Self) -> bool {
        let apart = self.size > 0 && self.step.unsigned_abs() >= self.size.into();
        (apart && (self.base, self.step, self.size) == (other.base, other.step, other.size))
            || (self.lanes == other.lanes && self.lanes.is_power_of_two())
    }

    #[inline]
    fn absorb(&mut self, other: &Self) -> bool {
        let alike = (self.pc, self.epoch, self.agent, self.warp, self.cluster)
            == (other.pc, other.epoch, other.agent, other.warp, other.cluster)
            && self.redundant == other.redundant
            && (self.lanes == other.lanes || self.strong || self.asynchronous);
        if alike {
            self.changed |= other.changed;
            let same = (self.base, self.step, self.size) == (other.base, other.step, other.size);
            (self.live, self.lanes, self.size) =
                (self.live | other.live, self.lanes | other.lanes, if same { self.size } else { 0 });
        }
        alike
    }
}

impl Line {
    #[inline]
    pub fn writes(&self) -> &[Record] {
        &self.records[..self.writes as usize]
    }

    #[inline]
    pub fn reads(&self) -> &[Record] {
        &self.records[self.writes as usize..]
    }

    /// Past `most` readers, a later one takes the place of an earlier.
    #[inline]
    pub fn add_read(&mut self, record: &Record, most: usize) {
        self.read |= record.live;
        let reads = &mut self.records[self.writes as usize..];
        if reads.last_mut().is_some_and(|last| last.absorb(record)) {
            return;
        }
        if reads.len() < most {
            self.push(record);
        } else {
            reads.swap(
                1 + (record.pc + record.cluster + u32::from(record.warp)) as usize % (most - 1),
                most - 1,
            );
            reads[most - 1] = *record;
        }
    }

    /// A strong write replaces only strong ones, since the next strong write must still meet the others.
    #[inline]
    pub fn add_write(&mut self, record: &Record) {
        if (self.written | self.read) & record.live != 0 {
            self.retain(|old| {
                old.live &= if old.strong || !record.strong { !record.live } else { Bytes::MAX };
                old.live != 0
            });
        }
        self.written |= record.live;
        let writes = self.writes as usize;
        if !self.records[..writes].last_mut().is_some_and(|last| last.absorb(record)) {
            self.push(record);
            let last = self.records.len() - 1;
            self.records.swap(writes, last);
            self.writes += 1;
        }
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Record) -> bool) {
        (self.written, self.read, self.writes) = (0, 0, 0);
        self.records.retain_mut(|record| {
            let kept = keep(record);
            match record.kind {
                _ if !kept => {}
                Kind::Read => self.read |= record.live,
                _ => (self.written, self.writes) = (self.written | record.live, self.writes + 1),
            }
            kept
        });
    }

    #[inline]
    pub fn forget(&mut self) {
        (self.written, self.read, self.writes) = (0, 0, 0);
        self.records.clear();
    }

    #[inline]
    fn push(&mut self, record: &Record) {
        // Most lines of a large buffer only ever hold one.
        if self.records.capacity() == 0 {
            self.records.reserve_exact(1);
        }
        self.records.push(*record);
    }
}

/// Cuts an access into records, and gives each with its line's number. `record` brings what they have in common.
#[inline(always)]
pub fn split(access: &Access, record: &mut Record, mut visit: impl FnMut(u64, &mut Record)) {
    let Access { offsets, start, bytes, .. } = *access;
    if !bytes.is_power_of_two() || bytes > 32 || (start as u32).wrapping_add(offsets[0]) & (bytes - 1) != 0 {
        return lanes(access.lanes)
            .for_each(|lane| split_run(start + u64::from(offsets[lane]), bytes, lane, record, &mut visit));
    }
    let mut steps = [0; LANES];
    for lane in 0..LANES - 1 {
        steps[lane] = offsets[lane + 1].wrapping_sub(offsets[lane]);
    }
    let mut bends = 0;
    for lane in 0..LANES - 1 {
        bends |= Mask::from(steps[lane] != steps[lane + 1]) << lane;
    }
    record.size = bytes as u8;
    let mut rest = access.lanes;
    while rest != 0 {
        let lane = rest.trailing_zeros();
        let address = start + u64::from(offsets[lane as usize % LANES]);
        let (within, step) = ((address % LINE) as u32, steps[lane as usize % LANES]);
        let fitting = match step {
            0 => LANES as u32,
            1..128 if step.is_power_of_two() => ((127 - within) >> step.trailing_zeros()) + 1,
            1..128 => (127 - within) / step + 1,
            _ => 1,
        };
        let count = fitting.min((rest >> lane).trailing_ones()).min((bends >> lane).trailing_zeros() + 2);
        let step = if count == 1 { 0 } else { step };
        record.live = match step {
            0 => span(within, bytes),
            _ if step == bytes => span(within, count * bytes),
            _ => (0..count).fold(0, |live, index| live | span(within + index * step, bytes)),
        };
        (record.base, record.step) = (within as i16 - (lane * step) as i16, step as i16);
        record.lanes = Mask::MAX >> (32 - count) << lane;
        rest &= !record.lanes;
        visit(address / LINE, record);
    }
}

fn split_run(
    start: u64,
    bytes: u32,
    lane: usize,
    record: &mut Record,
    visit: &mut impl FnMut(u64, &mut Record),
) {
    let (mut at, end) = (start, start + u64::from(bytes));
    (record.lanes, record.size, record.base, record.step) = (1 << lane, 0, 0, 0);
    while at < end {
        let length = (end - at).min(LINE - at % LINE);
        record.live = span((at % LINE) as u32, length as u32);
        visit(at / LINE, record);
        at += length;
    }
}
