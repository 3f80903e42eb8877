//! Decodes a PTX module's syntax tree into the program of one kernel, with every function that it can call.
//!
//! Each function is decoded in three stages: `register_allocation` assigns its registers, each instruction
//! becomes ops, and `block_order` lays those ops out. This file dispatches on the opcode, and each family of
//! instructions adds its methods to `Decoder` in a file of its own.
//!
//! A `decode_*` method returns the instruction's own action. It may first *emit* helper ops, which execute
//! before that action under the same guard. *Sources* are the operands that an instruction reads, *results*
//! are those that it writes, and *temporaries* are registers that last for one instruction.
//!
//! To *bind* an operand is to find the register that stands for it. A register's *class* is its size: a
//! predicate, *narrow* (up to 32 bits) or *wide* (64 bits). A *preset* is a register that is filled before a
//! warp starts.

mod address;
mod address_space;
mod arithmetic;
mod atomic;
mod atomic_operation;
mod block_order;
mod collective;
mod control;
mod copy;
mod function;
mod launch_control;
mod load_store;
mod matrix;
mod mbarrier;
mod modifiers;
mod mov;
mod operand;
mod reduction;
mod register_allocation;
mod semantics;
mod spelling;
mod tcgen05;
mod tensor;
mod texture;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::register_allocation::{Allocation, Pool};
use super::modifiers::Modifiers;
use super::module::Resident;
use super::program::{
    ALWAYS, Action, CARRY, Class, FRAME, InlinedCalls, Op, Origin, Preset, Program, RareAction, Reg,
};
use super::refusal::{Decoded, Refusal, invalid};
use super::registers::Slot;
use crate::diagnostic::{Code, Diagnostic, Failure, nearest};
use crate::kernel::Entry;
use crate::kernel::ptx::{self, Instruction, Operand, Position, Scopes};

/// Decodes the kernel `entry`. `residents` holds the module's variables in global and constant memory. With
/// `keeps_names`, each register has a slot of its own, and the program knows how the PTX spells everything.
pub fn decode(
    module: &ptx::Module,
    residents: &HashMap<Position, Resident>,
    entry: &Entry,
    keeps_names: bool,
) -> Result<Program, Failure> {
    let index =
        module.functions.iter().rposition(|function| function.name == entry.name && function.body.is_some());
    let index = index.ok_or_else(|| {
        Diagnostic::error(Code::UnknownSymbol, format!("{} has no entry `{}`", module.name, entry.name))
    })?;
    let most_aligned = entry.params.iter().max_by_key(|param| param.align);
    let program = Program {
        params_start: most_aligned.map_or(0, |param| param.offset.wrapping_neg() % param.align.max(1)),
        file: module.name.into(),
        rows: FRAME.slot + 1,
        predicates: CARRY + 1,
        names: keeps_names.then(Vec::new),
        ..Program::default()
    };
    let mut decoder = Decoder {
        module,
        residents,
        entry,
        scopes: Scopes::new(module),
        program,
        storage: HashMap::new(),
        presets: HashMap::new(),
        temporaries: Pool::default(),
        strings: HashSet::new(),
        call_chains: HashMap::new(),
        pending_functions: vec![index],
        calls_indirectly: false,
        body: CurrentFunction::default(),
    };
    decoder.program.callees.resize_with(module.functions.len(), || None);
    while let Some(index) = decoder.pending_functions.pop() {
        if decoder.program.callees[index].is_none() {
            decoder.decode_function(index)?;
        }
    }
    Ok(decoder.program)
}

/// The state of decoding one kernel.
struct Decoder<'m> {
    module: &'m ptx::Module<'m>,
    residents: &'m HashMap<Position, Resident>,
    entry: &'m Entry,
    scopes: Scopes<'m>,
    program: Program,
    /// Where each variable in local, parameter or shared memory is stored, by the position of its
    /// declaration.
    storage: HashMap<Position, Storage>,
    /// The presets made so far, so that equal ones share a register.
    presets: HashMap<(Preset, Class), Reg>,
    /// The temporaries, which are all released before each instruction.
    temporaries: Pool,
    /// The mnemonics and file names seen so far, so that origins can share them.
    strings: HashSet<Arc<str>>,
    /// The inlined calls of each `.loc` seen so far.
    call_chains: HashMap<u32, Option<InlinedCalls>>,
    /// The indices of functions that are called and may not be decoded yet.
    pending_functions: Vec<usize>,
    /// Whether an indirect call has been seen, so that its possible targets are already queued.
    calls_indirectly: bool,
    body: CurrentFunction<'m>,
}

/// The function being decoded.
#[derive(Default)]
struct CurrentFunction<'m> {
    is_entry: bool,
    has_wgmma: bool,
    allocation: Allocation,
    /// The ops so far. Their branch targets are still indices into `statements`.
    ops: Vec<(Op, Origin)>,
    /// The function's statements, among which `brx.idx` finds its list of targets.
    statements: &'m [ptx::Statement<'m>],
    /// The guard of the current instruction.
    guard: Slot,
    /// The origin of the current instruction.
    origin: Origin,
    /// The helper ops that must follow the current instruction's own.
    trailing_actions: Vec<Action>,
}

/// Where a variable is stored.
#[derive(Clone, Copy)]
enum Storage {
    /// At this offset in the function's frame.
    Frame(u32),
    /// At this offset in the kernel's parameters.
    Param(u32),
    /// In the variable at this index of `Program::shared`.
    Shared(usize),
}

/// Splits off the first `N` operands, which are required, from any that follow them.
fn split_operands<'o, 'm, const N: usize>(
    operands: &'o [Operand<'m>],
) -> Decoded<(&'o [Operand<'m>; N], &'o [Operand<'m>])> {
    match operands.split_first_chunk() {
        Some(parts) => Ok(parts),
        None => invalid(format!("it needs {N} operands, not {}", operands.len())),
    }
}

/// Returns the operands as an array, or refuses the instruction if there are not exactly `N`.
fn exact_operands<'o, 'm, const N: usize>(operands: &'o [Operand<'m>]) -> Decoded<&'o [Operand<'m>; N]> {
    operands.try_into().or_else(|_| invalid(format!("it takes {N} operands, not {}", operands.len())))
}

impl From<RareAction> for Action {
    fn from(rare: RareAction) -> Self {
        Self::Rare(Box::new(rare))
    }
}

impl<'m> Decoder<'m> {
    /// Appends an instruction's ops to the current function.
    fn decode_instruction(&mut self, instruction: &'m Instruction<'m>) -> Result<(), Failure> {
        let source = instruction.location.and_then(|location| self.module.source(location));
        let source = source.map(|(file, line)| (self.source_path(file), line));
        let inlined_at = instruction.location.and_then(|location| self.inlined_calls(location));
        self.body.origin =
            Origin { line: instruction.position.line, source, inlined_at, ..Origin::default() };
        self.temporaries.release_all();
        let action = self
            .decode_guard_and_action(instruction)
            .map_err(|refusal| self.failure(instruction, refusal))?;

        // Only the instruction's own op gets the mnemonic and the data flow.
        self.body.origin.mnemonic = Some(self.intern(&instruction.mnemonic));
        if self.program.names.is_some() {
            self.body.origin.spelling = Some(Box::new(self.spell(instruction)));
        }
        if self.body.has_wgmma {
            self.name_registers(instruction);
        }
        let helper_origin = self.body.origin.for_helper_op();
        let origin = std::mem::replace(&mut self.body.origin, helper_origin);
        self.body.ops.push((Op { guard: self.body.guard, action }, origin));
        for action in std::mem::take(&mut self.body.trailing_actions) {
            self.emit(action);
        }
        Ok(())
    }

    /// Sets the current guard, and returns the instruction's own action.
    fn decode_guard_and_action(&mut self, instruction: &'m Instruction<'m>) -> Decoded<Action> {
        self.body.guard = match instruction.guard {
            Some(guard) if guard.negated => self.predicate(&Operand::Not(guard.predicate))?,
            Some(guard) => self.predicate(&Operand::Name(guard.predicate))?,
            None => ALWAYS,
        };
        // The sanitizer reads the guard from the op, so it must not also count as a source.
        self.body.origin.flow.sources.clear();
        let mut modifiers = Modifiers::new(&instruction.mnemonic);
        self.body.origin.semantics = semantics::semantics_of(&modifiers);
        let action = self.decode_action(&mut modifiers, &instruction.operands)?;
        modifiers.finish(Some(action))
    }

    fn decode_action(&mut self, modifiers: &mut Modifiers, operands: &'m [Operand<'m>]) -> Decoded<Action> {
        let opcode = modifiers.opcode;
        match opcode {
            "mov" => self.decode_mov(modifiers, operands),
            "ld" | "ldu" => self.decode_load(modifiers, operands),
            "st" | "red" if modifiers.take("async") => self.decode_store_async(modifiers, operands),
            "st" if modifiers.take("bulk") => self.decode_store_bulk(modifiers, operands),
            "st" => self.decode_store(modifiers, operands),
            "atom" | "red" => self.decode_atomic(modifiers, operands),
            "fence" | "membar" => Ok(atomic::decode_fence(modifiers).into()),
            "cvta" | "isspacep" | "mapa" | "getctarank" => self.decode_address_space(modifiers, operands),
            "cp" => self.decode_copy(modifiers, operands),
            "tensormap" => self.decode_tensor_map(modifiers, operands),
            "ldmatrix" | "stmatrix" | "movmatrix" | "mma" | "wmma" | "wgmma" => {
                self.decode_matrix(modifiers, operands)
            }
            "tcgen05" => self.decode_tcgen05(modifiers, operands),
            "clusterlaunchcontrol" => self.decode_launch_control(modifiers, operands),
            "tex" | "tld4" | "txq" | "suld" | "sust" | "suq" => self.decode_texture(modifiers, operands),
            "mbarrier" => self.decode_mbarrier(modifiers, operands),
            "bar" | "barrier" => self.decode_barrier(modifiers, operands),
            "shfl" | "vote" | "match" | "redux" | "elect" => self.decode_collective(modifiers, operands),
            "activemask" => {
                modifiers.ignore(&["b32"]);
                let [result] = exact_operands(operands)?;
                Ok(RareAction::ActiveMask(self.result(result, "b32")?).into())
            }
            "bra" | "brx" | "call" | "ret" | "exit" => self.decode_control(modifiers, operands),
            "alloca" | "stacksave" | "stackrestore" => self.decode_stack(modifiers, operands),
            "trap" | "brkpt" => Ok(RareAction::Trap.into()),
            // These only hint to a GPU's caches and schedulers, so they do nothing here.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" | "nanosleep"
            | "pmevent" | "setmaxnreg" | "griddepcontrol" => {
                modifiers.take_rest();
                Ok(RareAction::Nothing.into())
            }
            _ => self.decode_arithmetic(modifiers, operands),
        }
    }

    /// Appends a helper op, under the current instruction's guard.
    fn emit(&mut self, action: Action) {
        self.body.ops.push((Op { guard: self.body.guard, action }, self.body.origin.for_helper_op()));
    }

    /// Returns the calls through which the source line of a `.loc` was inlined, if there are any.
    fn inlined_calls(&mut self, location: u32) -> Option<InlinedCalls> {
        let module = self.module;
        module.locations.get(location as usize)?.inlined_at?;
        if !self.call_chains.contains_key(&location) {
            let calls: InlinedCalls =
                module.callers(location).map(|(file, line)| (self.source_path(file), line)).collect();
            self.call_chains.insert(location, (!calls.is_empty()).then_some(calls));
        }
        self.call_chains[&location].clone()
    }

    /// Returns the path of a file that line info names. A bare name means a file beside the PTX.
    fn source_path(&mut self, file: &str) -> Arc<str> {
        let is_bare_name = !file.contains(['/', '\\']);
        match self.module.name.rsplit_once('/') {
            Some((folder, _)) if is_bare_name => self.intern(&format!("{folder}/{file}")),
            _ => self.intern(file),
        }
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        if let Some(interned) = self.strings.get(text) {
            return interned.clone();
        }
        let interned = Arc::<str>::from(text);
        self.strings.insert(interned.clone());
        interned
    }

    /// Turns a refusal into the failure that the user sees.
    fn failure(&self, instruction: &Instruction, refusal: Refusal) -> Failure {
        let mnemonic = &instruction.mnemonic;
        let place = self.module.place(instruction.position);
        let message = match refusal {
            Refusal::Invalid(why) => {
                let error = Diagnostic::error(Code::InvalidPtx, format!("`{mnemonic}` is not valid: {why}"));
                return error.at(place).into();
            }
            Refusal::Unsupported(part) => {
                format!("the CPU device cannot run `{mnemonic}` at {place}: {part}")
            }
            Refusal::UnknownInstruction => format!("the CPU device cannot run `{mnemonic}` at {place}"),
        };
        let help = match nearest(instruction.opcode(), ptx::OPCODES.iter().copied()) {
            Some(near) if near != instruction.opcode() => format!("did you mean `{near}`?"),
            _ => "run it on a GPU, with `--device cuda`".into(),
        };
        Failure::unavailable(Diagnostic::error(Code::Unsupported, message).help(help).at(place))
    }
}
