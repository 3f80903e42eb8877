//! Describes a halted warp: its registers, its block's shared memory, and where the cluster's other warps are.

use std::cmp::Reverse;

use super::Replayer;
use super::listing::{address_of, plain};
use super::places::{Byte, Holder};
use super::player::Resident;
use super::recording::Launched;
use super::watch::LastRun;
use crate::device::Result;
use crate::device::cpu::execute::{Grid, PathView};
use crate::device::cpu::memory::Memory;
use crate::device::cpu::program::{Action, Class, Pc, Reg};
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::diagnostic::{Code, Diagnostic, Place};
use crate::outcome::{Destination, Moment, PathState, Register, SharedVariable, Stop, StopQuery, WarpState};
use crate::trace::{self, Arrays, Executed, Site};

const MAX_REGISTERS: usize = 200;

/// One warp of a cluster that is halted.
pub struct Halted<'a> {
    pub moment: Moment,
    pub launched: &'a Launched,
    pub resident: &'a mut Resident,
    grid: Grid<'a>,
    /// The path that runs next or, if all wait, the one with the moment's lane. A warp that has exited has none.
    pub path: Option<PathView>,
}

impl Replayer<'_> {
    pub fn halt(&mut self, moment: Moment) -> Result<Halted<'_>> {
        self.seek(moment.time)?;
        let absent = || Diagnostic::error(Code::NoResult, "that warp is not running at this time");
        let launched = self.recording.find_launch(moment.warp.cluster).ok_or_else(absent)?;
        let resident = self.player.resident(moment.warp.cluster).ok_or_else(absent)?;
        if moment.warp.index >= resident.cluster.warp_count() || usize::from(moment.lane) >= LANES {
            return Err(absent().into());
        }
        let grid = self.cpu.grid(&launched.setup);
        let paths = resident.cluster.paths(&grid, moment.warp.index).into_iter();
        let path = paths.min_by_key(|path| {
            (
                !path.is_ready,
                !path.is_ready && path.lanes >> moment.lane & 1 == 0,
                Reverse(path.depth),
                path.pc,
            )
        });
        Ok(Halted { moment, launched, resident, grid, path })
    }

    pub fn stop(&mut self, query: &StopQuery, arrays: &Arrays) -> Result<Stop> {
        let mut moment = self.locate(&query.from, arrays)?;
        let mut note = None;
        if let Some(motion) = &query.motion {
            let halted = self.halt(moment)?;
            if let Destination::Breakpoint(places) = &motion.to {
                refuse_unreachable(places, halted.launched)?;
            }
            let next = halted.path.as_ref().is_some_and(|path| path.is_ready).then(|| halted.pc());
            if halted.path.is_some() || motion.backward {
                (moment, note) = self.travel(moment, next, motion)?;
            }
        }
        let incident = self.recording.fault.as_ref();
        let incident = incident.filter(|incident| incident.moment.is_some_and(|at| at.time == moment.time));
        let note = incident.map(|incident| incident.diagnostic.message.clone()).or(note.map(String::from));
        Ok(Stop { note, ..self.halt(moment)?.describe(query, arrays) })
    }
}

/// Refuses a breakpoint in the kernel's own files that has no instruction, since the warp would run past it.
fn refuse_unreachable(breakpoints: &[Place], launched: &Launched) -> Result<()> {
    let instructions = launched.listing.ops.iter().map(|op| &op.instruction);
    let places = || instructions.clone().flat_map(|instruction| [instruction.place(), &instruction.ptx]);
    let is_here = |breakpoint: &&Place| places().any(|place| place.file == breakpoint.file);
    // One that can be reached is enough, because the others may be meant for another kernel of the same file.
    match breakpoints.iter().find(is_here) {
        Some(first) if !places().any(|place| breakpoints.contains(place)) => {
            let error =
                Diagnostic::error(Code::NoResult, format!("this kernel has no instruction at {first}"));
            Err(error.help("the compiler may have merged the line into another; move the breakpoint").into())
        }
        _ => Ok(()),
    }
}

impl Halted<'_> {
    /// Returns the instruction that the warp is at or, if it has exited, its last.
    pub fn pc(&self) -> Pc {
        let last = || (0..).zip(self.last_runs()).max_by_key(|(_, run)| run.time).map_or(0, |(pc, _)| pc);
        self.launched.listing.ops[self.path.as_ref().map_or_else(last, |path| path.pc) as usize].own
    }

    fn last_runs(&self) -> &[LastRun] {
        let ops = self.launched.listing.ops.len();
        &self.resident.last_runs[self.moment.warp.index as usize * ops..][..ops]
    }

    pub fn get(&self, reg: Reg, lane: usize) -> u64 {
        reg.get(self.resident.cluster.registers(self.moment.warp.index), lane)
    }

    fn describe(&mut self, query: &StopQuery, arrays: &Arrays) -> Stop {
        let Self { moment, launched, .. } = *self;
        let (pc, warp) = (self.pc(), moment.warp.index);
        let op = &self.grid.program.ops[pc as usize];
        let present = self.path.as_ref().map_or(0, |path| path.lanes);
        let active = present & self.resident.cluster.registers(warp).predicate(op.guard);
        let mut accessed = [None; LANES];
        if let Some(address) = address_of(op) {
            for lane in lanes(active) {
                let value = self.get(address.base, lane).wrapping_add_signed(address.offset);
                accessed[lane] = Some(Byte::at(address.space, value, launched, moment.warp, lane));
            }
        }
        let width = match &op.action {
            Action::Load(transfer) | Action::Store(transfer) => transfer.width,
            _ => launched.listing.ops[pc as usize].types.last().map_or(1, |ty| ty.bytes.into()),
        };
        let name = |byte: &Option<Byte>| Some(self.name_of((*byte)?, width, arrays));
        let mut registers = self.registers(pc, &query.register_filter);
        let more_registers = registers.len().saturating_sub(MAX_REGISTERS);
        registers.truncate(MAX_REGISTERS);
        let instruction = launched.listing.ops[pc as usize].instruction.clone();
        let shape = &self.grid.shape;
        let threads = shape.geometry.block.count() - u64::from(warp % shape.warps_per_block()) * LANES as u64;
        let calls =
            self.resident.cluster.calls(warp, moment.lane.into()).map(|call| self.grid.program.place(call));
        Stop {
            at: trace::execution(&Executed { moment, instruction }, arrays, &|moment| {
                launched.thread(moment)
            }),
            threads: (0..threads.min(LANES as u64) as u8)
                .map(|lane| launched.thread(Moment { lane, ..moment }).1)
                .collect(),
            live: self.resident.cluster.live_lanes(warp),
            present,
            active,
            accessed: if address_of(op).is_some() { accessed.iter().map(name).collect() } else { Vec::new() },
            registers: registers.into_iter().map(|listed| self.register(listed, arrays)).collect(),
            more_registers,
            callers: self.grid.program.inlined_calls(pc).chain(calls).collect(),
            shared: self.shared(&accessed, query.with_shared),
            warps: (0..self.resident.cluster.warp_count()).map(|warp| self.warp_state(warp)).collect(),
            note: None,
        }
    }

    /// Names the element of `width` bytes at a byte.
    fn name_of(&self, byte: Byte, width: u32, arrays: &Arrays) -> String {
        let memory: &Memory = self.grid.memory;
        match byte.site(Some(self.launched), memory) {
            Site::Buffer(address) => {
                arrays.name_at(address, self.moment.time).unwrap_or(format!("{address:#x}"))
            }
            Site::TensorMemory { lane, column } => format!("[{lane}, {column}]"),
            Site::Variable(name, offset) => {
                format!("{}[{}]", name.trim_start_matches("shared "), offset.cast_signed() / i64::from(width))
            }
        }
    }

    /// Lists the registers to show, in order, with their values left out.
    fn registers(&self, pc: Pc, filter: &str) -> Vec<ShownRegister> {
        let listing = &self.launched.listing;
        let last_runs = self.last_runs();
        let guard = Reg::predicate(self.grid.program.ops[pc as usize].guard);
        let sources =
            Vec::from_iter([guard].iter().chain(&listing.ops[pc as usize].reads).copied().map(plain));
        let previous = (0..).zip(last_runs).filter(|(pc, _)| listing.ops[*pc as usize].own == *pc);
        let previous = previous.map(|(_, run): (Pc, _)| run.time).max();
        let mut listed = Vec::new();
        for (id, register) in
            listing.registers.iter().enumerate().filter(|(_, found)| found.name.contains(filter))
        {
            let runs = register.writers.iter().map(|&pc| last_runs[pc as usize]).filter(|run| run.lanes != 0);
            let (time, written) =
                runs.fold((0, 0), |(time, lanes), run| (run.time.max(time), lanes | run.lanes));
            let source = sources.iter().position(|source| *source == register.reg);
            // A function's parameter has a value although no instruction writes it.
            let written = if register.writers.is_empty() && source.is_some() { Mask::MAX } else { written };
            if written != 0 || source.is_some() {
                listed.push(ShownRegister {
                    id,
                    time,
                    written,
                    source,
                    is_new: written != 0 && Some(time) == previous,
                });
            }
        }
        listed.sort_by_key(|listed| (listed.source.unwrap_or(usize::MAX), Reverse(listed.time)));
        listed
    }

    fn register(
        &self,
        ShownRegister { id, written, source, is_new, .. }: ShownRegister,
        arrays: &Arrays,
    ) -> Register {
        let register = &self.launched.listing.registers[id];
        let bits =
            std::array::from_fn(|lane| (written >> lane & 1 != 0).then(|| self.get(register.reg, lane)));
        let mut targets = Vec::new();
        if register.reg.class == Class::Wide && !register.dtype.is_float() {
            targets.extend(bits.map(|bits: Option<u64>| arrays.name_at(bits?, self.moment.time)));
        }
        if targets.iter().all(Option::is_none) {
            targets.clear();
        }
        let (name, dtype) = (register.name.clone(), register.dtype);
        Register { id: id as u32, name, dtype, bits, targets, is_source: source.is_some(), is_new }
    }

    fn shared(&self, accessed: &[Option<Byte>], with_bytes: bool) -> Vec<SharedVariable> {
        let Grid { layout, program, .. } = &self.grid;
        let rank = self.launched.rank(self.moment.warp);
        // SAFETY: the cluster is halted.
        let block = &unsafe { self.resident.cluster.shared().view() }[rank as usize * layout.bytes()..];
        let own = accessed
            .iter()
            .flatten()
            .filter(|byte| byte.holder == Holder::Shared(self.moment.warp.cluster, rank));
        let mut variables: Vec<SharedVariable> = Vec::new();
        for (index, extent) in layout.variables.iter().enumerate().filter(|(_, extent)| extent.bytes > 0) {
            let offsets = own.clone().filter_map(|byte| (byte.offset as u32).checked_sub(extent.start));
            variables.push(SharedVariable {
                name: program.shared.get(index).map_or("dynamic".into(), |variable| variable.name.clone()),
                size: extent.bytes,
                bytes: if with_bytes {
                    block[extent.start as usize..][..extent.bytes as usize].to_vec()
                } else {
                    Vec::new()
                },
                accessed: offsets.filter(|offset| *offset < extent.bytes).collect(),
            });
        }
        variables
    }

    fn warp_state(&mut self, warp: u32) -> WarpState {
        let shape = &self.grid.shape;
        let index = warp % shape.warps_per_block();
        let rank = (shape.ranks() > 1).then_some(warp / shape.warps_per_block());
        let mut paths = self.resident.cluster.paths(&self.grid, warp);
        paths.sort_by_key(|path| path.lanes.trailing_zeros());
        let state = |path: PathView| PathState {
            lanes: path.lanes,
            place: self.grid.program.place(path.waiting.as_ref().map_or(path.pc, |(_, pc)| *pc)),
            waiting: path.waiting.map(|(what, _)| what),
        };
        WarpState { index, rank, paths: paths.into_iter().map(state).collect() }
    }
}

/// A register that is to be shown.
struct ShownRegister {
    id: usize,
    /// This is when it was last written.
    time: u64,
    written: Mask,
    /// This is its position among the instruction's sources.
    source: Option<usize>,
    is_new: bool,
}
