//! Questions about the inside of a launch, and their answers. The CPU device repeats the launch to answer them.
//!
//! A *trace* follows one value back to its sources. A *stop* is one warp, halted before an instruction.

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Fault, Place, ThreadPosition};
use crate::ids::BufferId;
use crate::tensor::{DType, Number};

/// The threads of a warp.
pub const LANES: usize = 32;

/// One cluster of one launch. A launch without clusters has one block in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterId {
    /// The launch's position among the variant's launches, fills and copies.
    pub command: u32,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WarpId {
    pub cluster: ClusterId,
    /// Warps are numbered through the whole cluster.
    pub index: u32,
}

/// One thread at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub warp: WarpId,
    pub lane: u8,
    /// How much all the warps of all the steps have executed so far.
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Trace(TraceQuery),
    Stop(StopQuery),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Insight {
    Trace(Box<Trace>),
    Stop(Box<Stop>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceQuery {
    pub subject: Subject,
    /// The addresses of loads and stores are followed too, beside the values that they move.
    pub addresses: bool,
    /// The rows start at this `Row::node` of an earlier answer, in place of the subject.
    pub root: Option<u32>,
    /// The answer has about this many rows at most.
    pub rows: usize,
}

/// The value that a trace starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    /// An element, by its flat index, at the end or after the first round of a step.
    Element { buffer: BufferId, index: u64, after_step: Option<usize> },
    /// The register that `Register::id` names.
    Register(Moment, u32),
    /// The address that an instruction accesses.
    Address(Location),
}

/// A way to name a moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Moment(Moment),
    /// Where a fault or a finding happened. A GPU's fault may have no details, and then stands for the CPU device's.
    Incident(Box<Fault>),
    /// The first instruction of a step.
    Step(usize),
    /// The first instruction of a thread, in the launch of this moment.
    Thread(Moment, ThreadPosition),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopQuery {
    pub from: Location,
    pub motion: Option<Motion>,
    /// Only the registers whose names hold this text are listed.
    pub register_filter: String,
    /// The answer holds the bytes of shared memory.
    pub with_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Motion {
    pub backward: bool,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Instruction,
    Line,
    /// The nearest of these lines of source or PTX, or else the warp's first or last instruction.
    Breakpoint(Vec<Place>),
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// This names the subject, as in `y[12, 40]`.
    pub subject: String,
    pub dtype: DType,
    /// This is the subject's value on the CPU device.
    pub value: Option<Number>,
    /// If the subject is an address, this names the element there.
    pub address: Option<String>,
    /// The last instruction that wrote the subject or, for an address, the one that uses it.
    pub writer: Option<Execution>,
    pub maker: Option<Maker>,
    /// This is a tree in reading order, in which a row's sources follow it one level deeper.
    pub rows: Vec<Row>,
    /// These are all the initial data that the first row depends on.
    pub inputs: Vec<Elements>,
    /// The first row depends on this many executed instructions, without those that only move a register.
    pub operations: u64,
    /// If no thread wrote the subject, these are the nearest elements that one did write.
    pub neighbours: Vec<Neighbour>,
    /// These say what the trace leaves out, and why.
    pub left_out: Vec<String>,
    /// This is the fault that ended the launch on the CPU device, if one did.
    pub fault: Option<Diagnostic>,
}

/// One instruction, as one thread executed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub moment: Moment,
    pub thread: ThreadPosition,
    /// This names the thread as messages do, as in `thread (3, 1) of block 7`.
    pub thread_name: String,
    /// This is the line of source if the PTX has line info, and else the line of PTX.
    pub place: Place,
    pub ptx: Place,
    pub instruction: String,
    pub stage: Stage,
}

/// One step in one round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub step: usize,
    /// A variant of one step needs no name for it.
    pub name: Option<String>,
    /// This counts from 0. A step outside the groups has none.
    pub round: Option<u32>,
}

/// Where a NaN or an infinity first appeared. The trace's rows start there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maker {
    /// This is `NaN` or `infinity`.
    pub made: String,
    pub row: Row,
    /// The value passed through these lines on its way from there to the subject.
    pub route: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub depth: usize,
    pub kind: RowKind,
    pub value: Option<String>,
    pub text: String,
    /// A row that stands for many instructions has the latest.
    pub execution: Option<Execution>,
    /// The row stands for this many executed instructions that have no row of their own.
    pub folded: u64,
    pub node: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowKind {
    Operation,
    /// A load, a store, a copy or a shuffle.
    Transfer,
    /// Initial data, a parameter or a constant.
    Input,
    /// Memory or a register that was read before anything wrote it.
    Unwritten,
    /// The earlier rounds of a loop, or further values that were made as another row's was.
    Fold,
    Unfollowed,
}

/// Some elements of one buffer or variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Elements {
    pub name: String,
    /// This is written as NumPy slices, as in `a[3, 0:4096]`.
    pub text: String,
    pub count: u64,
    /// They have no initial value, and nothing had written them.
    pub unwritten: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    pub element: String,
    pub value: String,
    pub writer: Execution,
}

/// A warp that is halted. Its masks have a bit for each lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    /// This is the instruction that the warp executes next, or waits in. A warp that has exited has its last.
    pub at: Execution,
    /// This names the thread in each lane. The last warp of a block may have fewer than 32.
    pub threads: Vec<String>,
    /// The lanes that have not exited.
    pub live: u32,
    /// The lanes that are at this instruction.
    pub present: u32,
    /// Those of the present lanes whose guard holds.
    pub active: u32,
    /// This names the element that each active lane accesses, if the instruction has an address.
    pub accessed: Vec<Option<String>>,
    /// The instruction's sources come first, and then the registers that were written most recently.
    pub registers: Vec<Register>,
    /// This many older registers are not listed.
    pub more_registers: usize,
    /// These are the calls that the moment's lane is in, inlined or not, the latest first.
    pub callers: Vec<Place>,
    /// These are all the warps of the cluster.
    pub warps: Vec<WarpState>,
    pub shared: Vec<SharedVariable>,
    /// This says why the warp stopped short of where it was sent, or what is about to go wrong.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Register {
    pub id: u32,
    pub name: String,
    /// This is the type that the kernel's instructions use it as.
    pub dtype: DType,
    /// A lane that has not written the register has `None`.
    pub bits: [Option<u64>; LANES],
    /// If it holds addresses of buffers, this names each lane's element.
    pub targets: Vec<Option<String>>,
    /// The instruction reads it.
    pub is_source: bool,
    /// The warp's previous instruction wrote it.
    pub is_new: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarpState {
    /// This counts within its block.
    pub index: u32,
    /// This is the block's position in its cluster, if that has several.
    pub rank: Option<u32>,
    /// A divergent warp has several, and one that has exited has none.
    pub paths: Vec<PathState>,
}

/// The lanes of a warp that are at one instruction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathState {
    pub lanes: u32,
    pub place: Place,
    /// This says what they wait for, unless they can run.
    pub waiting: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedVariable {
    pub name: String,
    pub size: u32,
    /// This is empty unless it was asked for.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// The instruction accesses the variable at these offsets.
    pub accessed: Vec<u32>,
}

impl StopQuery {
    pub fn at(from: Location) -> Self {
        Self { from, motion: None, register_filter: String::new(), with_shared: false }
    }
}

impl Trace {
    /// Lists every place that the trace names.
    pub fn places_mut(&mut self) -> Vec<&mut Place> {
        let mut places = Vec::new();
        let mut executions = Vec::from_iter(&mut self.writer);
        if let Some(Maker { row, route, .. }) = &mut self.maker {
            executions.extend(&mut row.execution);
            places.extend(route);
        }
        executions.extend(self.rows.iter_mut().flat_map(|row| &mut row.execution));
        executions.extend(self.neighbours.iter_mut().map(|neighbour| &mut neighbour.writer));
        for Execution { place, ptx, .. } in executions {
            places.extend([place, ptx]);
        }
        places.extend(self.fault.iter_mut().flat_map(Diagnostic::places_mut));
        places
    }
}

impl Stop {
    /// Lists every place that the stop names.
    pub fn places_mut(&mut self) -> Vec<&mut Place> {
        let paths = self.warps.iter_mut().flat_map(|warp| &mut warp.paths).map(|path| &mut path.place);
        [&mut self.at.place, &mut self.at.ptx].into_iter().chain(&mut self.callers).chain(paths).collect()
    }
}
