//! Works out, once for each kernel, what tracing and stepping need to know about each op and each register.

use std::collections::HashSet;
use std::sync::Arc;

use super::types::{Type, unsigned};
use crate::device::cpu::program::{
    Action, Address, CARRY, Callee, Class, CollectiveKind, CopyKind, FRAME, Matrix, Op, Origin, Pc, Program,
    RareAction, Reg, TensorCopyMode, Term,
};
use crate::device::cpu::registers::NEGATED;
use crate::tensor::DType;
use crate::trace::Instruction;

pub struct Listing {
    /// There is one for each op.
    pub ops: Vec<Listed>,
    pub registers: Vec<ListedRegister>,
    positions: foldhash::HashMap<Reg, usize>,
    /// The kernel calls functions that have code.
    pub has_calls: bool,
}

pub struct Listed {
    pub instruction: Arc<Instruction>,
    /// The instruction's own op, of which this may be a helper.
    pub own: Pc,
    /// A step by line stops here, and so does a breakpoint on the line.
    pub starts_line: bool,
    /// The registers whose values a tape keeps.
    pub reads: Vec<Reg>,
    pub writes: Vec<Reg>,
    /// The types in the mnemonic.
    pub types: Vec<Type>,
}

pub struct ListedRegister {
    pub reg: Reg,
    pub name: String,
    pub dtype: DType,
    /// The ops that write it.
    pub writers: Vec<Pc>,
}

impl Listing {
    pub fn new(program: &Program) -> Self {
        let has_calls = program.callees.iter().flatten().any(|callee| matches!(callee, Callee::Code(_)));
        let mut ops: Vec<Listed> =
            (0..program.ops.len() as Pc).map(|pc| list(program, pc, has_calls)).collect();
        mark_line_starts(program, &mut ops);
        let named = program.names.as_deref().unwrap_or_default();
        let positions: foldhash::HashMap<Reg, usize> =
            named.iter().enumerate().map(|(position, named)| (named.reg, position)).collect();
        let mut writers = vec![Vec::new(); named.len()];
        let mut uses: Vec<Option<Type>> = vec![None; named.len()];
        for (pc, op) in ops.iter().enumerate() {
            for &position in op.writes.iter().filter_map(|reg| positions.get(reg)) {
                writers[position].push(pc as Pc);
            }
            let typed = op.writes.iter().map(|reg| (reg, op.types.first()));
            for (reg, ty) in typed.chain(op.reads.iter().map(|reg| (reg, op.types.last()))) {
                // An address has nothing to do with the type that is loaded through it.
                let is_address = address_of(&program.ops[pc]).is_some_and(|address| address.base == *reg);
                if let (Some(&position), Some(ty), false) = (positions.get(reg), ty, is_address)
                    && ty.dtype.is_some()
                    && uses[position].is_none_or(|known| ty.is_float() && !known.is_float())
                {
                    uses[position] = Some(*ty);
                }
            }
        }
        let registers = named.iter().zip(writers).zip(uses).map(|((named, writers), used)| ListedRegister {
            reg: named.reg,
            name: named.name.clone(),
            dtype: register_type(named.reg, Type::named(&named.ty), used),
            writers,
        });
        Self { ops, registers: registers.collect(), positions, has_calls }
    }

    /// Returns a register's position in `registers`, unless it is one that the PTX does not name.
    pub fn position_of(&self, reg: Reg) -> Option<usize> {
        self.positions.get(&plain(reg)).copied()
    }

    /// Returns whether instructions write a register. The others hold constants, or last for one instruction.
    pub fn is_variable(&self, reg: Reg) -> bool {
        self.position_of(reg).is_some() || reg == Reg::predicate(CARRY)
    }
}

/// Returns a register without the negation that a predicate may be read with.
pub fn plain(reg: Reg) -> Reg {
    Reg { slot: reg.slot & !NEGATED, ..reg }
}

/// Returns the address that an op accesses. For a copy it is that of the source.
pub fn address_of(op: &Op) -> Option<&Address> {
    match &op.action {
        Action::Load(transfer) | Action::Store(transfer) => Some(&transfer.address),
        Action::Rare(rare) => match &**rare {
            RareAction::Atomic(atomic) => Some(&atomic.address),
            RareAction::Mbarrier(mbarrier) => Some(&mbarrier.address),
            RareAction::Copy(copy) => match &copy.kind {
                CopyKind::NonBulk { from, .. }
                | CopyKind::Bulk { from, .. }
                | CopyKind::Masked { from, .. } => Some(from),
                _ => Some(&copy.to),
            },
            RareAction::TensorCopy(copy) => Some(&copy.tile),
            RareAction::Matrix(Matrix::Tiles { address, .. }) => Some(address),
            RareAction::Matrix(Matrix::Wmma(transfer)) => Some(&transfer.address),
            _ => None,
        },
        _ => None,
    }
}

/// Chooses how to show a register, from the type that it is declared with and one that it is used as.
fn register_type(reg: Reg, declared: Option<Type>, used: Option<Type>) -> DType {
    let bytes = declared.map_or(if reg.class == Class::Wide { 8 } else { 4 }, |ty| ty.bytes);
    let fitting = |ty: Option<Type>| ty?.dtype.filter(|dtype| dtype.size() == u64::from(bytes));
    match reg.class {
        Class::Pred => DType::Bool,
        _ => fitting(declared).or(fitting(used)).unwrap_or(unsigned(bytes)),
    }
}

fn list(program: &Program, pc: Pc, has_calls: bool) -> Listed {
    let (op, origin) = (&program.ops[pc as usize], &program.origins[pc as usize]);
    let own = own_op(program, pc);
    let Origin { mnemonic, spelling, source, .. } = &program.origins[own as usize];
    // A function that runs off its end has an op that no instruction stands for.
    let mnemonic = mnemonic.clone().unwrap_or_else(|| "ret".into());
    let instruction = Instruction {
        text: spelling.as_ref().map_or(&*mnemonic, |spelling| &spelling.text).into(),
        source: source.is_some().then(|| program.place(own)),
        ptx: program.ptx_place(own),
        mnemonic,
    };
    let registers = |terms: &[Term]| -> Vec<Reg> {
        terms
            .iter()
            .filter_map(|term| if let Term::Register(reg) = term { Some(*reg) } else { None })
            .collect()
    };
    let operands = origin.spelling.as_ref().map_or(&[][..], |spelling| &spelling.operands);
    let mut writes = origin.flow.results.clone();
    let mut reads = origin.flow.sources.clone();
    // A trace asks for a predicate as it is spelt, and the data flow may have only its negation.
    if let (Action::Alu(..), [_, sources @ ..]) = (&op.action, operands) {
        reads.extend(sources.iter().flat_map(|terms| registers(terms)));
    }
    reads.extend(address_of(op).map(|address| address.base));
    reads.extend(other_operands(op));
    reads.extend(has_calls.then_some(FRAME));
    for list in [&mut reads, &mut writes] {
        let mut seen = HashSet::new();
        list.retain(|reg| seen.insert(*reg));
    }
    let types = Type::all_in(&instruction.mnemonic);
    Listed { instruction: instruction.into(), own, starts_line: false, reads, writes, types }
}

/// Lists the operands that a tape needs even where they are literals.
fn other_operands(op: &Op) -> Vec<Reg> {
    match &op.action {
        Action::Store(store) => store.registers.clone(),
        Action::Call(call) => vec![call.target, FRAME],
        Action::Collective(collective) => match collective.kind {
            CollectiveKind::Shuffle { lane, clamp, .. } => vec![collective.value, lane, clamp],
            _ => [collective.value].into_iter().chain(collective.members).collect(),
        },
        Action::Rare(rare) => match &**rare {
            RareAction::Atomic(atomic) => atomic.values.clone(),
            RareAction::Copy(copy) => match &copy.kind {
                CopyKind::Registers { values, .. } => values.clone(),
                _ => vec![copy.to.base],
            },
            RareAction::TensorCopy(copy) => match &copy.mode {
                TensorCopyMode::Im2col(offsets) => [&copy.coordinates[..], offsets].concat(),
                _ => copy.coordinates.clone(),
            },
            RareAction::Tcgen05(action) => super::slice::tensor_memory::operands(action),
            RareAction::Matrix(Matrix::Wmma(transfer)) => vec![transfer.stride],
            RareAction::Matrix(Matrix::Wgmma(group)) => {
                let always = [group.b_descriptor, Reg::predicate(group.accumulates)];
                always.into_iter().chain(group.a_descriptor).collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// Returns the op that has the mnemonic of the instruction which the op at `pc` belongs to, or else `pc`.
fn own_op(program: &Program, pc: Pc) -> Pc {
    let line = program.origins[pc as usize].line;
    let is_on_line = |at: &usize| program.origins[*at].line == line;
    let ahead = (pc as usize..program.ops.len()).take_while(is_on_line);
    let behind = (0..pc as usize).rev().take_while(is_on_line);
    ahead.chain(behind).find(|&at| program.origins[at].mnemonic.is_some()).map_or(pc, |at| at as Pc)
}

/// Marks the first instruction of each run of one line, and each instruction that a branch or a call leads to.
fn mark_line_starts(program: &Program, ops: &mut [Listed]) {
    let mut targets = HashSet::from([program.start]);
    for op in &program.ops {
        match &op.action {
            Action::Branch(target) => targets.extend([*target]),
            Action::BranchTable(_, table) => targets.extend(table),
            _ => {}
        }
    }
    for callee in program.callees.iter().flatten() {
        if let Callee::Code(function) = callee {
            targets.insert(function.start);
        }
    }
    let has_line_info = program.origins.iter().any(|origin| origin.source.is_some());
    let mut line = None;
    for (pc, op) in (0..).zip(ops) {
        if targets.contains(&pc) {
            line = None;
        }
        // An instruction that belongs to no line of the source is no place to stop.
        if op.own == pc && (op.instruction.source.is_some() || !has_line_info) {
            let place = op.instruction.place().clone();
            op.starts_line = line.as_ref() != Some(&place);
            line = Some(place);
        }
    }
}
