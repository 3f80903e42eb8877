//! Follows a value back in time, and builds the graph of all that it depends on.
//!
//! A *want* is a few bytes of a register or of memory whose origin is not known yet. The ops are read backwards. One
//! that writes wanted bytes becomes a node, and its own sources become wants in turn. Stretches of time that cannot
//! meet a want are skipped.
//!
//! If the value is a NaN or an infinity, its wants are *hunted*: only sources that are the same are followed, until an
//! op is found that has none. From there everything is followed again.

mod arithmetic;
mod calls;
mod explanation;
mod matrix;
mod reads;
mod sweep;
pub mod tensor_memory;
mod wants;
mod writes;

use std::collections::HashSet;
use std::ops::ControlFlow;

use self::explanation::{Origin, Source};
use self::sweep::Sweep;
use self::wants::Wants;
use super::Replayer;
use super::checkpoints::Page;
use super::listing::address_of;
use super::places::{Byte, Holder};
use super::tape::Tape;
use super::watch::{Executing, Reader, Watcher};
use crate::bytes::little_endian;
use crate::device::cpu::observer::{Access, AccessKind, Area};
use crate::device::cpu::program::Class;
use crate::device::cpu::registers::lanes;
use crate::device::{DeviceMemory, Reach, Result, Start};
use crate::diagnostic::{Code, Diagnostic};
use crate::outcome::{ClusterId, Moment};
use crate::tensor::DType;
use crate::trace::{Executed, Graph, Kind, Role, Value};

/// One tape covers at most this many ops.
const TAPE_OPS: u64 = 1 << 15;
/// A trace ends once it has this many nodes, or has read this many ops.
const MAX_NODES: usize = 400_000;
const MAX_OPS: u64 = 30_000_000;

/// The value that a trace starts from.
struct Subject {
    value: Value,
    origin: Origin,
    time: u64,
    /// The thread that a register belongs to.
    thread: Option<Moment>,
    /// The instruction that uses an address.
    user: Option<Executed>,
    name: Option<String>,
}

/// When an op ran.
#[derive(Clone, Copy, Default)]
struct OpTime {
    time: u64,
    /// The time of its cluster's first op.
    cluster_start: u64,
}

/// Finds the last op of a stretch that may meet a want.
struct Scan<'a> {
    wants: &'a Wants,
    /// The clusters whose own registers or memory are wanted.
    clusters: &'a HashSet<ClusterId>,
    latest: OpTime,
    found: Option<OpTime>,
}

impl Watcher for Scan<'_> {
    fn op(&mut self, op: &Executing) -> ControlFlow<()> {
        self.latest = OpTime { time: op.time, cluster_start: op.cluster_start };
        if self.clusters.contains(&op.warp.cluster) {
            self.found = Some(self.latest);
        }
        ControlFlow::Continue(())
    }

    fn access(&mut self, access: &Access, _memory: &Reader) {
        let Area::Global(window) = access.area else { return };
        let start = Byte { holder: Holder::Global(window), offset: access.start };
        let is_wanted =
            |lane: usize| self.wants.overlap(start.plus(access.offsets[lane].into()), access.bytes.into());
        if access.kind != AccessKind::Read && lanes(access.lanes).any(is_wanted) {
            self.found = Some(self.latest);
        }
    }

    fn host_command(&mut self, time: u64, _command: usize) {
        self.found = Some(OpTime { time, cluster_start: time });
    }
}

impl Replayer<'_> {
    pub fn follow(&mut self, start: Start, reach: Reach) -> Result<(Graph, Option<String>)> {
        let Subject { value, origin, mut time, thread, user, name } = self.subject(start)?;
        let mut sweep = Sweep::new(self.recording, reach, value, user);
        sweep.want_subject(&self.cpu.memory, Source { role: Role::Operand(0), value, origin }, thread);
        let mut ops_read = 0;
        let is_cut = loop {
            let is_done = reach == Reach::Writer && sweep.graph.writer().is_some();
            if is_done || sweep.graph.nodes.len() >= MAX_NODES || ops_read >= MAX_OPS {
                break true;
            }
            let Some(OpTime { time: last, cluster_start }) = self.last_that_matters(&sweep.wants, time)?
            else {
                break false;
            };
            let first = cluster_start.max(last.saturating_sub(TAPE_OPS));
            let mut tape = Tape::default();
            self.play(first..last + 1, first, &mut tape)?;
            ops_read += tape.entries.len() as u64;
            time = tape.entries.front().map_or(first, |(time, _)| *time);
            for (time, entry) in tape.entries.iter().rev() {
                sweep.read(&self.cpu.memory, *time, entry);
            }
        };
        let rest = if is_cut { Kind::Unfollowed("the trace reached its limit") } else { Kind::Initial };
        Ok((sweep.finish(&self.cpu.memory, &rest), name))
    }

    /// Finds the last op before `end` that may meet a want.
    fn last_that_matters(&mut self, wants: &Wants, mut end: u64) -> Result<Option<OpTime>> {
        let clusters = wants.clusters();
        while end > 0 && !wants.is_empty() {
            let start = self.player.checkpoints.at_or_before(end - 1);
            let is_wanted = |page: Page| {
                let offsets = page.offsets();
                let first = Byte { holder: Holder::Global(page.window), offset: offsets.start };
                wants.overlap(first, offsets.end - offsets.start)
            };
            if !clusters.is_empty() || self.player.checkpoints.pages_written(start, end).any(is_wanted) {
                let mut scan = Scan { wants, clusters: &clusters, latest: OpTime::default(), found: None };
                self.play(start..end, end, &mut scan)?;
                if scan.found.is_some() {
                    return Ok(scan.found);
                }
            }
            end = start;
        }
        Ok(None)
    }

    fn subject(&mut self, start: Start) -> Result<Subject> {
        let (moment, id) = match start {
            Start::Memory { address, dtype, time } => {
                self.seek(time)?;
                let mut bytes = vec![0; dtype.size() as usize];
                self.cpu.read(address, &mut bytes)?;
                let value = Value::new(Some(little_endian(&bytes)), dtype);
                let origin = Origin::Memory(Byte::global(address));
                return Ok(Subject { value, origin, time, thread: None, user: None, name: None });
            }
            Start::Register(moment, id) => (moment, Some(id)),
            Start::Address(moment) => (moment, None),
        };
        let halted = self.halt(moment)?;
        let (listing, pc) = (&halted.launched.listing, halted.pc() as usize);
        let instruction = listing.ops[pc].instruction.clone();
        let missing = |message: String| Diagnostic::error(Code::NoResult, message);
        let (reg, dtype, name) = match id {
            Some(id) => {
                let found = listing.registers.get(id as usize);
                let register = found.ok_or_else(|| missing("there is no such register".into()))?;
                (register.reg, register.dtype, register.name.clone())
            }
            None => {
                let address = address_of(&halted.launched.setup.program.ops[pc]);
                let base = address
                    .ok_or_else(|| missing(format!("`{}` has no address", instruction.mnemonic)))?
                    .base;
                let dtype = if base.class == Class::Wide { DType::U64 } else { DType::U32 };
                (base, dtype, format!("the address of `{}`", instruction.text))
            }
        };
        let lane = usize::from(moment.lane);
        Ok(Subject {
            value: Value::new(Some(halted.get(reg, lane)), dtype),
            origin: Origin::register(listing, reg, lane, 0),
            time: moment.time,
            thread: Some(moment),
            user: id.is_none().then_some(Executed { moment, instruction }),
            name: Some(name),
        })
    }
}
