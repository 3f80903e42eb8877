//! Defines a *program*: a kernel decoded for execution, together with every function that it can call.
//!
//! In a program, register names have become slots, labels have become positions, and modifiers have been
//! resolved, so that the executor never looks at text.
//!
//! - An *op* is one unit of execution: a guard predicate and an *action*. Each PTX instruction becomes one
//!   op, and sometimes *helper ops* before or after it.
//! - An op's *origin* says which instruction it came from.
//! - A *preset* is a register that is filled before a warp starts, such as a literal or `%tid.x`.
//! - A *frame* is the local memory of one call of a function.

mod action;
mod dataflow;
mod semantics;
mod spelling;
mod tcgen05;
mod texture;

use std::sync::Arc;

pub use self::action::{
    Action, AsyncQueue, Atomic, AtomicOperation, Collective, CollectiveKind, Copy, CopyKind, LoadStore,
    Matrix, Mbarrier, MbarrierKind, RareAction, Reduction, Shuffle, TensorCopy, TensorCopyKind,
    TensorCopyMode, Vote, WgmmaOperands, WmmaLoadStore,
};
pub use self::dataflow::{Dataflow, ProductFlow, Propagation, RegisterName};
pub use self::semantics::{OpKind, Scope, Semantics};
pub use self::spelling::{NamedRegister, Spelling, Term};
pub use self::tcgen05::{Allocation, AllocationKind, FactorA, Tcgen05, Tcgen05Mma, Transfer};
pub use self::texture::{CoordinateKind, Outside, TextureAction, TextureActionKind};
use super::registers::{Mask, NEGATED, Registers, Slot};
use super::special::Special;
use crate::diagnostic::{Diagnostic, Place};

/// The predicate that holds in every lane.
pub const ALWAYS: Slot = 0;
/// The predicate that holds in no lane.
pub const NEVER: Slot = ALWAYS | NEGATED;
/// The predicate that holds the carry flag of `add.cc` and its relatives.
pub const CARRY: Slot = 1;
/// The register that holds where the current frame begins in each lane's local memory.
pub const FRAME: Reg = Reg { slot: 0, class: Class::Narrow };

/// A GPU's limit on a thread's local memory, in bytes.
pub const MAX_LOCAL: u64 = 512 << 10;

/// The name of the zeroed shared variable that the driver sets aside in every block.
pub const RESERVED_SHARED: &str = "%reserved_smem";

/// A position in `Program::ops`.
pub type Pc = u32;

/// A kernel that is ready to execute.
#[derive(Default)]
pub struct Program {
    /// Basic blocks are ordered so that a warp reconverges if it always executes its lowest position first.
    pub ops: Vec<Op>,
    /// The origin of each op, by position.
    pub origins: Vec<Origin>,
    /// The PTX file as diagnostics name it.
    pub file: String,
    /// The module's functions, in its order. One that the kernel cannot call is `None`.
    pub callees: Vec<Option<Callee>>,
    /// The kernel's first op.
    pub start: Pc,
    /// The size of the kernel's own frame, in bytes per thread.
    pub frame: u32,
    /// The bytes of padding before the kernel's parameters. A cubin's offsets are aligned within its constant bank,
    /// in which the parameters do not start at an aligned address.
    pub params_start: u32,
    /// The number of register rows that a warp needs.
    pub rows: u32,
    /// The number of predicate registers that a warp needs.
    pub predicates: u32,
    /// The registers that are filled before a warp starts.
    pub presets: Vec<(Reg, Preset)>,
    pub shared: Vec<SharedVariable>,
    /// These are the PTX's own registers, in a program that is decoded for the debugger.
    pub names: Option<Vec<NamedRegister>>,
    /// Whether the kernel uses `wgmma` or `tcgen05`, so that shared addresses must fit the 18 bits of a matrix descriptor.
    pub uses_descriptors: bool,
    /// Whether the kernel uses `.cta_group::2`. Such kernels reach the even block of a pair by clearing a bit of their
    /// own shared addresses, so those must hold their rank.
    pub uses_pairs: bool,
    /// Whether the kernel uses `clusterlaunchcontrol.try_cancel`.
    pub cancels_clusters: bool,
}

/// An action, and the predicate that selects the lanes that perform it.
pub struct Op {
    pub guard: Slot,
    pub action: Action,
}

/// The instruction that an op came from, for diagnostics, the profile and the sanitizer.
#[derive(Default)]
pub struct Origin {
    /// The line in the PTX file.
    pub line: u32,
    /// The source file and line, if the PTX has line info.
    pub source: Option<(Arc<str>, u32)>,
    /// The calls through which `source` was inlined, innermost first.
    pub inlined_at: Option<InlinedCalls>,
    /// The instruction's mnemonic, or `None` for a helper op.
    pub mnemonic: Option<Arc<str>>,
    /// This is present only if the program has `names`, and never for a helper op.
    pub spelling: Option<Box<Spelling>>,
    /// The registers that the whole instruction reads and writes. It is empty for a helper op.
    pub flow: Dataflow,
    /// The instruction's place in the memory model. A helper op has none.
    pub semantics: Semantics,
}

/// The file and line of each call in a chain of inlined calls.
pub type InlinedCalls = Arc<[(Arc<str>, u32)]>;

/// A register of the decoded program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg {
    pub slot: Slot,
    pub class: Class,
}

/// How a register is stored. The classes are ordered by size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Pred,
    /// Up to 32 bits.
    Narrow,
    /// 64 bits.
    Wide,
}

/// The value that a register is filled with before a warp starts.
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
    /// The address of the variable at this index of `Program::shared`, plus an offset.
    Shared(usize, i64),
}

/// A variable in shared memory that the kernel mentions.
pub struct SharedVariable {
    pub name: String,
    /// The size, or `None` for the launch's dynamic shared memory.
    pub bytes: Option<u32>,
    pub align: u32,
}

/// A PTX state space that an address can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    /// The shared memory of this block, or of any block in its cluster.
    Shared,
    Local,
    /// Constants, and the kernel's parameters.
    Const,
}

/// An address operand, `[base + offset]`.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i64,
}

/// The operands of a `call`.
pub struct Call {
    /// The register that holds the function's address.
    pub target: Reg,
    pub arguments: Vec<Cell>,
    pub results: Vec<Cell>,
}

/// The place that holds an argument or a result of a call.
#[derive(Clone, Copy, Debug)]
pub enum Cell {
    Register(Reg),
    Frame { offset: u32, bytes: u32 },
}

/// A function that the kernel can call.
pub enum Callee {
    Code(Function),
    /// A function that is only declared, as `vprintf` is.
    External(String),
}

/// A decoded device function.
pub struct Function {
    pub start: Pc,
    /// The size of its frame, in bytes per thread.
    pub frame: u32,
    pub frame_align: u32,
    pub params: Vec<Cell>,
    pub returns: Vec<Cell>,
    /// Every register that the function uses, which a recursive call has to save.
    pub registers: Vec<Reg>,
}

impl Program {
    /// Returns an op's source line if there is line info, and otherwise its PTX line.
    pub fn place(&self, pc: Pc) -> Place {
        match &self.origins[pc as usize].source {
            Some((file, line)) => Place::line(&**file, *line),
            None => self.ptx_place(pc),
        }
    }

    pub fn ptx_place(&self, pc: Pc) -> Place {
        Place::line(&self.file, self.origins[pc as usize].line)
    }

    /// Returns the places of the calls through which an op was inlined, innermost first.
    pub fn inlined_calls(&self, pc: Pc) -> impl Iterator<Item = Place> {
        let calls = self.origins[pc as usize].inlined_at.as_deref().unwrap_or_default();
        calls.iter().map(|(file, line)| Place::line(&**file, *line))
    }

    /// Adds an op's inlined calls to a diagnostic's related places, each with this label.
    pub fn relate_inlined_calls(&self, diagnostic: Diagnostic, pc: Pc, label: &str) -> Diagnostic {
        self.inlined_calls(pc).fold(diagnostic, |diagnostic, call| diagnostic.related(label, call))
    }

    /// Describes an op's place by both lines, as in `kernel.cu:9 (kernel.ptx:41)`.
    pub fn describe(&self, pc: Pc) -> String {
        match self.origins[pc as usize].source {
            Some(_) => format!("{} ({})", self.place(pc), self.ptx_place(pc)),
            None => self.ptx_place(pc).to_string(),
        }
    }
}

impl Origin {
    /// Returns the origin of a helper op of the same instruction.
    pub fn for_helper_op(&self) -> Self {
        Self {
            line: self.line,
            source: self.source.clone(),
            inlined_at: self.inlined_at.clone(),
            ..Self::default()
        }
    }
}

impl Reg {
    pub const fn predicate(slot: Slot) -> Self {
        Self { slot, class: Class::Pred }
    }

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

    /// Writes the same value to all the `active` lanes.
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
    /// Computes the address that `lane` accesses.
    #[inline(always)]
    pub fn of(&self, registers: &Registers, lane: usize) -> u64 {
        self.base.get(registers, lane).wrapping_add_signed(self.offset)
    }
}

impl SharedVariable {
    /// Returns the variable's name as diagnostics show it.
    pub fn label(&self) -> String {
        format!("{}shared `{}`", if self.bytes.is_none() { "dynamic " } else { "" }, self.name)
    }
}
