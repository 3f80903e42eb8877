//! Collects what the sanitizer finds, and keeps the most useful finding for each pair of source lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::Sanitizer;
use super::race::Race;
use super::record::{AccessRecord, Mode};
use crate::device::cpu::execute::Grid;
use crate::device::cpu::object::NamedObject;
use crate::device::cpu::observer::{AccessKind, Area};
use crate::device::cpu::program::{Pc, Scope};
use crate::diagnostic::{Code, Diagnostic, Fault, FaultyAccess, Severity, ThreadPosition};

/// One thread of the grid. Its warp is numbered through its cluster.
#[derive(Clone, Copy)]
pub struct Thread {
    pub cluster: u32,
    pub warp: u16,
    pub lane: u8,
}

/// One thread's access.
#[derive(Clone, Copy)]
pub struct ThreadAccess {
    pub pc: Pc,
    pub thread: Thread,
    pub kind: AccessKind,
    is_asynchronous: bool,
}

/// The smallest group that has both of two threads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Warp,
    Block,
    Cluster,
    Grid,
}

/// A diagnostic about one op, or about two.
pub struct Finding {
    pc: Pc,
    other: Option<Pc>,
    /// How far apart the two threads are. The remedy for the furthest pair mends the nearer ones too.
    pub distance: Distance,
    diagnostic: Diagnostic,
}

/// What a finding other than a `Race` is about. Each topic is worded once, or again if it becomes more severe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// An op lacks some synchronisation, which may be with another op.
    Order(Pc, Option<Pc>),
    /// An op reads what nothing wrote.
    Unwritten(Pc),
    /// A shuffle reads a lane that takes no part.
    AbsentLane(Pc),
}

/// The best finding for each op, other op and code.
#[derive(Default)]
pub struct Findings(BTreeMap<(Pc, Option<Pc>, &'static str), Finding>);

/// Reports the findings of one resident cluster, and spares it the work of wording one twice.
pub struct Reporter<'a> {
    pub sanitizer: &'a Sanitizer<'a>,
    /// The worst race that has been reported for each earlier and later op.
    races: HashMap<(Pc, Pc), (Severity, Distance)>,
    /// The worst that has been reported on each topic.
    topics: HashMap<Topic, Severity>,
}

impl Thread {
    fn position(self, grid: &Grid) -> ThreadPosition {
        grid.shape.position(self.cluster.into(), self.warp.into(), self.lane.into())
    }

    pub fn describe(self, grid: &Grid) -> String {
        grid.shape.describe(self.position(grid))
    }
}

impl ThreadAccess {
    pub fn of(record: &AccessRecord, lane: usize) -> Self {
        let AccessRecord { pc, cluster, warp, kind, mode, .. } = *record;
        let thread = Thread { cluster, warp, lane: lane as u8 };
        Self { pc, thread, kind, is_asynchronous: mode == Mode::Asynchronous }
    }

    pub fn describe(self, grid: &Grid) -> String {
        let verb = match (self.kind, self.is_asynchronous) {
            (AccessKind::Read, false) => "reads it",
            (AccessKind::Write, false) => "writes it",
            (AccessKind::Update, false) => "updates it atomically",
            (AccessKind::Read, true) => "starts an asynchronous read of it",
            (_, true) => "starts an asynchronous copy into it",
        };
        format!("{} {verb} at {}", self.thread.describe(grid), grid.program.describe(self.pc))
    }
}

impl Distance {
    /// Returns the distance between two warps, each given with its cluster.
    pub fn between(grid: &Grid, a: (u32, u16), b: (u32, u16)) -> Self {
        let warps_per_block = grid.shape.warps_per_block() as u16;
        if a.0 != b.0 {
            Self::Grid
        } else if a.1 / warps_per_block != b.1 / warps_per_block {
            Self::Cluster
        } else if a.1 != b.1 {
            Self::Block
        } else {
            Self::Warp
        }
    }

    /// Returns the narrowest scope that spans this distance.
    pub fn scope(self) -> Scope {
        match self {
            Self::Warp | Self::Block => Scope::Block,
            Self::Cluster => Scope::Cluster,
            Self::Grid => Scope::Device,
        }
    }
}

/// Returns the buffer or variable that an offset in an area belongs to, and the offset from its start.
pub fn object_at(grid: &Grid, area: Area, offset: u64) -> (NamedObject, u64) {
    if let Area::Global(window) = area {
        let region = grid.memory.region(window).expect("an access that succeeded lies in a region");
        return (NamedObject::global(region), offset);
    }
    let (variable, start) = grid.layout.nearest(grid.program, offset as u32);
    (variable, offset.saturating_sub(start.into()))
}

impl Finding {
    /// Places a diagnostic at a thread's op.
    pub fn new(grid: &Grid, diagnostic: Diagnostic, thread: Thread, pc: Pc) -> Self {
        let program = grid.program;
        let fault = Fault {
            access: None,
            thread: Some(thread.position(grid)),
            instruction: Some(program.ptx_place(pc)),
        };
        let diagnostic = diagnostic.at(program.place(pc)).with_fault(fault);
        let diagnostic = program.relate_inlined_calls(diagnostic, pc, "inlined at");
        Self { pc, other: None, distance: Distance::Warp, diagnostic }
    }

    pub fn with_access(mut self, access: FaultyAccess) -> Self {
        self.diagnostic.fault.get_or_insert_default().access = Some(access);
        self
    }

    /// Adds the second op that the finding is about.
    pub fn with_other(self, grid: &Grid, label: &str, pc: Pc) -> Self {
        let diagnostic = self.diagnostic.related(label, grid.program.place(pc));
        let diagnostic = grid.program.relate_inlined_calls(diagnostic, pc, "which is inlined at");
        Self { other: Some(pc), diagnostic, ..self }
    }

    pub fn into_diagnostic(self) -> Diagnostic {
        self.diagnostic
    }

    fn weight(&self) -> (Severity, Distance) {
        (self.diagnostic.severity, self.distance)
    }
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, finding: Finding) {
        let key = (finding.pc, finding.other, finding.diagnostic.code.name());
        if self.0.get(&key).is_none_or(|kept| finding.weight() > kept.weight()) {
            self.0.insert(key, finding);
        }
    }

    /// Returns the diagnostics: errors before warnings, and races before what may only follow from them.
    pub fn into_diagnostics(self, grid: &Grid) -> Vec<Diagnostic> {
        let mut findings: Vec<Finding> = self.0.into_values().collect();
        let is_race = |finding: &Finding| finding.diagnostic.code == Code::Race;
        // A read that races with the write that it needs often comes first. That is one bug, not two.
        let races = findings.iter().filter(|finding| is_race(finding) && finding.diagnostic.is_error());
        let racing: HashSet<Pc> = races.flat_map(|race| race.other.into_iter().chain([race.pc])).collect();
        findings.retain(|finding| {
            finding.diagnostic.code != Code::UninitializedRead || !racing.contains(&finding.pc)
        });
        findings.sort_by_key(|finding| {
            (Reverse(finding.diagnostic.severity), !is_race(finding), Reverse(finding.distance))
        });

        // Each pair of lines is shown once, whichever of the two came first.
        let program = grid.program;
        let call_stack = |pc: Pc| -> Vec<String> {
            [program.place(pc)]
                .into_iter()
                .chain(program.inlined_calls(pc))
                .map(|place| place.to_string())
                .collect()
        };
        let mut seen = HashSet::default();
        findings.retain(|finding| {
            let mut stacks = [Some(call_stack(finding.pc)), finding.other.map(call_stack)];
            stacks.sort();
            seen.insert((finding.diagnostic.code, stacks))
        });
        findings.into_iter().map(Finding::into_diagnostic).collect()
    }
}

impl<'a> Reporter<'a> {
    pub fn new(sanitizer: &'a Sanitizer<'a>) -> Self {
        Self { sanitizer, races: HashMap::default(), topics: HashMap::default() }
    }

    /// Returns whether two ops are already known to race, over at least this distance.
    pub fn has_error(&self, earlier: Pc, later: Pc, distance: Distance) -> bool {
        self.races.get(&(earlier, later)).is_some_and(|worst| *worst >= (Severity::Error, distance))
    }

    /// Reports a race, unless it must first be seen whether a thread uses the value that it loaded. Returns
    /// whether there is nothing more to learn from these two records.
    pub fn report_race(&mut self, race: Race) -> bool {
        let grid = self.sanitizer.grid;
        let key = (race.earlier.pc, race.later.pc);
        let weight = (race.severity(), race.distance(grid));
        if self.races.get(&key).is_none_or(|worst| *worst < weight) {
            if race.load(grid).is_some_and(|load| self.sanitizer.spare_loads.lock().holds_back(load, race)) {
                return false;
            }
            self.races.insert(key, weight);
            self.sanitizer.findings.lock().add(race.finding(grid));
        }
        race.severity() == Severity::Error
    }

    pub fn has_reported(&self, topic: Topic) -> bool {
        self.topics.contains_key(&topic)
    }

    /// Reports any other finding, unless its topic already has one of this severity or worse.
    pub fn report(&mut self, topic: Topic, severity: Severity, word: impl FnOnce(&Grid) -> Finding) {
        if self.topics.get(&topic).is_none_or(|worst| *worst < severity) {
            self.topics.insert(topic, severity);
            self.sanitizer.findings.lock().add(word(self.sanitizer.grid));
        }
    }
}
