//! A kernel decoded for execution: names are slots, labels are positions and modifiers are choices made.

use std::sync::Arc;

use super::alu::{Run, Slots};
use super::matrix::{Fragment, Product, Sparsity};
use super::registers::{Mask, Registers, Slot};
use super::special::Special;
use crate::diagnostic::Place;

/// The predicate that holds in every lane.
pub const ALWAYS: Slot = 0;
pub const CARRY: Slot = 1;
/// Where the current call's frame begins in each lane's local memory.
pub const FRAME: Reg = Reg { slot: 0, class: Class::Narrow };

/// A GPU's limit on a thread's local memory.
pub const MAX_LOCAL: u64 = 512 << 10;

/// A position in `Program::ops`.
pub type Pc = u32;

#[derive(Default)]
pub struct Program {
    /// Blocks of code are ordered so that running a warp's lowest position first makes its lanes meet again.
    pub ops: Vec<Op>,
    /// One for each op.
    pub origins: Vec<Origin>,
    /// The PTX file as diagnostics name it.
    pub file: String,
    /// By position among the module's functions; `None` where the kernel cannot reach one.
    pub callees: Vec<Option<Callee>>,
    pub start: Pc,
    /// The kernel's own local memory, in bytes a thread.
    pub frame: u32,
    pub rows: u32,
    pub predicates: u32,
    /// The registers that are filled before a warp starts.
    pub presets: Vec<(Reg, Preset)>,
    pub shared: Vec<SharedVariable>,
    /// Shared addresses must fit the 18 bits of a matrix descriptor.
    pub uses_descriptors: bool,
}

pub struct Op {
    pub guard: Slot,
    pub action: Action,
}

#[derive(Clone, Default)]
pub struct Origin {
    pub line: u32,
    pub source: Option<(Arc<str>, u32)>,
    /// `None` for an op that only prepares or finishes an instruction.
    pub mnemonic: Option<Arc<str>>,
}

pub enum Action {
    Alu(Run, Slots),
    Load(Box<Transfer>),
    Store(Box<Transfer>),
    Branch(Pc),
    BranchTable(Reg, Vec<Pc>),
    Call(Box<Call>),
    Return,
    Exit,
    Collective(Box<Collective>),
    /// Waits until the whole warp is here. It comes before every `.aligned` matrix instruction.
    Converge,
    ClusterWait,
    Rare(Box<Rare>),
}

/// What neither changes the flow of control nor is worth a place in the innermost loop.
pub enum Rare {
    Nothing,
    Trap,
    ActiveMask(Reg),
    /// Wall-clock nanoseconds, times a factor and then shifted right.
    Clock(Reg, f64, u32),
    Fence(Scope),
    Atomic(Atomic),
    Mbarrier(Mbarrier),
    ClusterArrive,
    Copy(Copy),
    TensorCopy(TensorCopy),
    CopyTensorMap {
        to: Address,
        from: Address,
    },
    Matrix(Matrix),
    Commit(Queue),
    /// Until at most so many committed groups are pending.
    Wait(Queue, u32),
    Alloca {
        result: Reg,
        bytes: Reg,
        align: u32,
    },
    StackSave(Reg),
    StackRestore(Reg),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg {
    pub slot: Slot,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Pred,
    Narrow,
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    Literal(u64),
    Special(Special),
    /// Bytes of the kernel's parameters.
    Param {
        offset: u32,
        bytes: u32,
        signed: bool,
    },
    /// The address of one of `Program::shared`, and an offset.
    Shared(usize, i64),
}

pub struct SharedVariable {
    pub name: String,
    /// `None` is the launch's dynamic shared memory.
    pub bytes: Option<u32>,
    pub align: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    /// Of this block, or of any in its cluster.
    Shared,
    Local,
    /// Constants, and the kernel's parameters.
    Const,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i64,
}

/// A load or a store.
pub struct Transfer {
    pub address: Address,
    pub registers: Vec<Reg>,
    /// Bytes for each register.
    pub width: u32,
    pub signed: bool,
    /// Volatile, relaxed or stronger: it may be how threads signal each other.
    pub strong: bool,
}

/// Who is sure to see a thread's earlier writes after a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Device,
}

/// Asynchronous work that is committed in groups and waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Copies,
    BulkCopies,
    Matrix,
}

/// A read-modify-write of one element.
#[derive(Clone, Copy)]
pub struct Update {
    pub width: u32,
    /// From the old value and the operand.
    pub apply: fn(u64, u64) -> u64,
    /// The same in global memory, where `add.f32` flushes subnormals.
    pub apply_global: fn(u64, u64) -> u64,
}

pub struct Atomic {
    pub address: Address,
    pub update: Update,
    /// Empty for `red`.
    pub results: Vec<Reg>,
    pub values: Vec<Reg>,
    /// Not empty for `cas`.
    pub compared: Vec<Reg>,
    /// The elements are the halves of one 128-bit value.
    pub indivisible: bool,
}

pub struct Mbarrier {
    pub address: Address,
    pub kind: MbarrierKind,
}

pub enum MbarrierKind {
    Init(Reg),
    Invalidate,
    ExpectBytes(Reg),
    CompleteBytes(Reg),
    Arrive {
        state: Reg,
        count: Reg,
        bytes: Reg,
        drop: bool,
    },
    /// `cp.async.mbarrier.arrive`; with `.noinc` it counts as one of the expected arrivals.
    ArriveAfterCopies {
        counts: bool,
    },
    Test {
        result: Reg,
        phase: Reg,
        parity: bool,
    },
}

/// An asynchronous copy, issued by each active lane.
pub struct Copy {
    pub to: Address,
    pub bytes: Reg,
    pub kind: CopyKind,
}

pub enum CopyKind {
    /// `cp.async`: what lies beyond `filled` bytes, or everything where `ignored` holds, becomes zero.
    Small {
        from: Address,
        filled: Reg,
        ignored: Slot,
    },
    Bulk {
        from: Address,
        mbarrier: Option<Address>,
        multicast: Option<Reg>,
        reduce: Option<Update>,
    },
    /// `st.async` and `red.async`.
    Registers {
        values: Vec<Reg>,
        mbarrier: Address,
        reduce: Option<Update>,
    },
    /// `st.bulk`.
    Zeros,
}

pub struct TensorCopy {
    pub map: Address,
    pub corner: Vec<Reg>,
    pub tile: Address,
    pub flow: TensorFlow,
}

pub enum TensorFlow {
    Load {
        mbarrier: Address,
        multicast: Option<Reg>,
    },
    Store,
    /// For each type of element that a map can have.
    Reduce(Vec<Option<Update>>),
}

pub enum Matrix {
    /// `ldmatrix` and `stmatrix`: each lane gives the address of a row.
    Tiles {
        address: Address,
        fragment: Fragment,
        slots: Vec<Slot>,
        stores: bool,
    },
    Lines(MatrixLines),
    Group(Box<GroupProduct>),
}

/// `wmma.load` and `wmma.store`.
pub struct MatrixLines {
    pub address: Address,
    /// In elements.
    pub stride: Reg,
    pub by_columns: bool,
    pub fragment: Fragment,
    pub slots: Vec<Slot>,
    pub stores: bool,
}

/// `wgmma.mma_async`.
pub struct GroupProduct {
    pub product: Product,
    pub sums: Vec<Slot>,
    /// Without one, A is in `a_slots`.
    pub a_descriptor: Option<Reg>,
    pub a_slots: Vec<Slot>,
    pub b_descriptor: Reg,
    pub sparsity: Option<Sparsity>,
    pub accumulates: Slot,
    pub negates: bool,
    /// For A and for B.
    pub transposed: [bool; 2],
    /// Scratch.
    pub addresses: Reg,
}

/// An instruction that waits for the lanes that `members` names.
pub struct Collective {
    pub kind: CollectiveKind,
    /// `None`, as before `.sync` existed, is whichever lanes are here.
    pub members: Option<Reg>,
    pub value: Reg,
    pub result: Reg,
    pub flag: Slot,
}

#[derive(Clone, Copy)]
pub enum CollectiveKind {
    Sync,
    Shuffle {
        mode: Shuffle,
        lane: Reg,
        clamp: Reg,
    },
    Vote(Vote),
    MatchAny,
    MatchAll,
    Reduce(fn(u32, u32) -> u32),
    Elect,
    /// With no `id`, it is the warpgroup's own.
    Barrier {
        id: Option<Reg>,
        threads: Option<Reg>,
        waits: bool,
        vote: Option<Vote>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
    Count,
}

pub struct Call {
    /// Holds the function's address.
    pub target: Reg,
    pub arguments: Vec<Cell>,
    pub results: Vec<Cell>,
}

/// Where an argument or a result lies.
#[derive(Clone, Copy, Debug)]
pub enum Cell {
    Register(Reg),
    Frame { offset: u32, bytes: u32 },
}

pub enum Callee {
    Code(Function),
    /// Declared only, as `vprintf` is.
    External(String),
}

pub struct Function {
    pub start: Pc,
    pub frame: u32,
    pub frame_align: u32,
    pub params: Vec<Cell>,
    pub returns: Vec<Cell>,
    /// All its own, which a recursive call has to save.
    pub registers: Vec<Reg>,
}

impl Program {
    /// The user's source line where there is line info, else the PTX line.
    pub fn place(&self, pc: Pc) -> Place {
        match &self.origins[pc as usize].source {
            Some((file, line)) => Place::line(&**file, *line),
            None => self.ptx_place(pc),
        }
    }

    pub fn ptx_place(&self, pc: Pc) -> Place {
        Place::line(&self.file, self.origins[pc as usize].line)
    }

    /// `kernel.cu:9 (kernel.ptx:41)`
    pub fn describe(&self, pc: Pc) -> String {
        match self.origins[pc as usize].source {
            Some(_) => format!("{} ({})", self.place(pc), self.ptx_place(pc)),
            None => self.ptx_place(pc).to_string(),
        }
    }
}

impl Reg {
    #[inline(always)]
    pub fn get(self, registers: &Registers, lane: usize) -> u64 {
        match self.class {
            Class::Pred => (registers.predicate(self.slot) >> lane & 1).into(),
            Class::Narrow => registers.narrow(self.slot)[lane].into(),
            Class::Wide => registers.wide(self.slot)[lane],
        }
    }

    #[inline(always)]
    pub fn set(self, registers: &mut Registers, lane: usize, value: u64) {
        match self.class {
            Class::Pred => registers.set_predicate(self.slot, Mask::from(value != 0) << lane, 1 << lane),
            Class::Narrow => registers.narrow_mut(self.slot)[lane] = value as u32,
            Class::Wide => registers.wide_mut(self.slot)[lane] = value,
        }
    }

    /// Gives the same value to the `active` lanes.
    #[inline(always)]
    pub fn fill(self, registers: &mut Registers, value: u64, active: Mask) {
        match self.class {
            Class::Pred => registers.set_predicate(self.slot, if value != 0 { Mask::MAX } else { 0 }, active),
            Class::Narrow => registers.set_narrow(self.slot, &[value as u32; _], active),
            Class::Wide => registers.set_wide(self.slot, &[value; _], active),
        }
    }
}

impl Address {
    #[inline(always)]
    pub fn of(&self, registers: &Registers, lane: usize) -> u64 {
        self.base.get(registers, lane).wrapping_add_signed(self.offset)
    }
}

impl SharedVariable {
    pub fn label(&self) -> String {
        format!("{}shared `{}`", if self.bytes.is_none() { "dynamic " } else { "" }, self.name)
    }
}
