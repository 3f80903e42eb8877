//! Reports values that nothing has defined: those read from unwritten memory, and those shuffled from a lane that
//! takes no part.

use std::rc::Rc;

use super::findings::{Finding, Reporter, Thread, ThreadAccess, Topic, object_at};
use super::fragments::{Part, parts_of};
use super::record::{AccessRecord, first_run};
use super::taint::{Provenance, Source, Taint};
use crate::device::cpu::observer::{Access, Area};
use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::{LANES, lanes};
use crate::diagnostic::{Code, Diagnostic, Severity};

/// A load that read unwritten bytes.
pub struct UnwrittenLoad {
    area: Area,
    record: AccessRecord,
    /// Where each lane's access starts in `area`.
    starts: [u64; LANES],
    /// For each lane, a bit for each unwritten byte of its access.
    missing: [u32; LANES],
}

/// A shuffle in which some lanes read one that takes no part.
pub struct AbsentLanes {
    pub pc: Pc,
    /// The lane that each lane read.
    pub sources: [u32; LANES],
}

/// Notes a read of unwritten bytes, whose `offsets` are given for each lane. A load taints its registers, and any
/// other access is a finding at once.
#[cold]
pub fn note_unwritten_read<I: Iterator<Item = u64>>(
    reporter: &mut Reporter,
    taint: &mut Taint,
    access: &Access,
    record: &AccessRecord,
    offsets: impl Fn(usize) -> I,
) {
    // An exchange is often used as a plain store.
    if reporter.has_reported(Topic::Unwritten(access.pc)) || reporter.sanitizer.is_exchange(access.pc) {
        return;
    }
    let Some(parts) = parts_of(&reporter.sanitizer.grid.program.ops[access.pc as usize].action, access)
    else {
        if let Some((lane, offset)) = lanes(access.lanes).find_map(|lane| Some((lane, offsets(lane).next()?)))
        {
            let run = offsets(lane).zip(offset..).take_while(|(unwritten, next)| unwritten == next);
            report_unwritten(
                reporter,
                access.area,
                offset,
                run.count() as u32,
                ThreadAccess::of(record, lane),
            );
        }
        return;
    };
    let starts = access.offsets.map(|offset| access.start + u64::from(offset));
    let mut missing = [0u32; LANES];
    for lane in lanes(access.lanes) {
        missing[lane] = offsets(lane).fold(0, |bytes, offset| bytes | 1 << (offset - starts[lane]));
    }
    for parts in parts.chunk_by(|a, b| a.reg == b.reg) {
        // These are the missing bytes that go into this one register.
        let mut own = [0; LANES];
        let missing_of =
            |part: &Part| missing[part.reader] & ((1 << part.bytes.len()) - 1) << part.bytes.start;
        for part in parts {
            own[part.reader] |= missing_of(part);
        }
        let load = UnwrittenLoad { area: access.area, record: *record, starts, missing: own };
        let source = Rc::new(Source::Unwritten(load.into()));
        for part in parts.iter().filter(|part| missing_of(part) != 0) {
            taint.add_lane(
                part.reg,
                part.lane,
                Provenance { source: source.clone(), holder: part.reader as u8 },
            );
        }
    }
}

fn report_unwritten(reporter: &mut Reporter, area: Area, offset: u64, bytes: u32, read: ThreadAccess) {
    reporter.report(Topic::Unwritten(read.pc), Severity::Error, |grid| {
        let (object, offset) = object_at(grid, area, offset);
        let help = match area {
            Area::Shared(_) => "shared memory starts with arbitrary bytes; store to it first",
            _ => "store to it first, or give the buffer an `init`",
        };
        let message =
            format!("nothing wrote offset {offset} of {}, and {}", object.label, read.describe(grid));
        Finding::new(
            grid,
            Diagnostic::error(Code::UninitializedRead, message).help(help),
            read.thread,
            read.pc,
        )
        .with_access(object.access(offset as i64, bytes))
    });
}

impl UnwrittenLoad {
    /// Reports that the value which this lane loaded has been used.
    pub fn report(&self, reporter: &mut Reporter, lane: usize) {
        let (first, bytes) = first_run(self.missing[lane].into());
        let offset = self.starts[lane] + u64::from(first);
        report_unwritten(reporter, self.area, offset, bytes, ThreadAccess::of(&self.record, lane));
    }
}

impl AbsentLanes {
    /// Reports that the value which this thread received has been used at `user`.
    pub fn report(&self, reporter: &mut Reporter, thread: Thread, user: Pc) {
        reporter.report(Topic::AbsentLane(self.pc), Severity::Error, |grid| {
            let message = format!(
                "{} shuffles from lane {} at {}, and the value is used; that lane has exited, does not exist or is \
                 not in the member mask",
                thread.describe(grid),
                self.sources[usize::from(thread.lane)],
                grid.program.describe(self.pc)
            );
            let help = "the value is undefined: use it only where the source lane takes part, or let every lane \
                        take part with a neutral value";
            Finding::new(grid, Diagnostic::error(Code::AbsentLane, message).help(help), thread, self.pc)
                .with_other(grid, "it is used here", user)
        });
    }
}
