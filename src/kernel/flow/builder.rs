//! Builds the graph of values from an entry and the functions that it calls.
//!
//! A *slot* is a place that holds a value: a register, or a byte offset in a parameter or a local variable. Each
//! slot has a *merged* value, which all its definitions flow into. Until the next label, a register's name means
//! its latest definition. After a label, a branch may have come from anywhere, so the name means the merged value.

use foldhash::{HashMap, HashSet};

use super::boxes;
use super::graph::{
    Access, Edge, Graph, ParamRead, SHARED_MEMORY, TensorCopy, TexelAccess, ValueId, element_type,
};
use super::textures::TextureUse;
use crate::kernel::ptx::{Function, Instruction, Module, Operand, Position, Space, Statement, type_bytes};
use crate::tensor::DType;

/// The size of an access whose instruction names no type.
const DEFAULT_ACCESS_BYTES: u32 = 4;

/// The name of a register, a parameter or a local variable, and a byte offset in it. A register's offset is 0.
type Slot<'a> = (&'a str, i64);

/// Whether an instruction moves values from memory or to it.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Load,
    Store,
}

/// Builds the graph of an entry.
pub fn graph<'a>(module: &Module<'a>, entry: &Function<'a>) -> Graph {
    let mut builder = Builder {
        graph: Graph::new(),
        module,
        function: entry,
        merged: HashMap::default(),
        latest: HashMap::default(),
        slot_pointers: HashMap::default(),
        indexed: HashSet::default(),
        call_arguments: Vec::new(),
        call_results: HashMap::default(),
        load_bytes: HashMap::default(),
    };
    for function in module.reachable(entry) {
        builder.add_function(function);
    }
    for (&(function, (variable, _)), &value) in &builder.merged {
        builder.graph.values[value].escapes |= builder.indexed.contains(&(function, variable));
    }
    builder.graph
}

/// The graph so far, and what is known of the names in the current function.
struct Builder<'ptx, 'a> {
    graph: Graph,
    module: &'ptx Module<'a>,
    function: &'ptx Function<'a>,
    /// For each function and slot, the value that all definitions of the slot flow into.
    merged: HashMap<(&'a str, Slot<'a>), ValueId>,
    /// The latest definition of each register since the last label.
    latest: HashMap<&'a str, ValueId>,
    /// The slot that each name points to, for names that hold the address of a parameter or a local variable.
    slot_pointers: HashMap<&'a str, Slot<'a>>,
    /// Each function and variable that is indexed by a number that is not constant. Such an access may reach any slot.
    indexed: HashSet<(&'a str, &'a str)>,
    /// The values that were stored as arguments of the next call.
    call_arguments: Vec<(Slot<'a>, ValueId)>,
    /// For each result of the last call, the callee and its own name for that result.
    call_results: HashMap<&'a str, (&'a str, &'a str)>,
    /// The bytes of the current function's tensor loads.
    load_bytes: HashMap<Position, u64>,
}

impl<'ptx, 'a> Builder<'ptx, 'a> {
    fn add_function(&mut self, function: &'ptx Function<'a>) {
        self.function = function;
        self.load_bytes = boxes::load_bytes(function);
        self.latest = HashMap::default();
        let variables = function.params.iter().chain(&function.returns).chain(function.variables());
        let in_memory = variables.filter(|variable| matches!(variable.space, Space::Param | Space::Local));
        self.slot_pointers = in_memory.map(|variable| (variable.name, (variable.name, 0))).collect();
        for statement in function.body.iter().flatten() {
            match statement {
                // A branch may arrive here with other definitions.
                Statement::Label(name, _) if !is_line_marker(name) => self.latest = HashMap::default(),
                Statement::Instruction(instruction) => self.add_instruction(instruction),
                _ => {}
            }
        }
    }

    /// Adds what an instruction does to values. One that only steers or synchronises threads adds nothing.
    fn add_instruction(&mut self, instruction: &Instruction<'a>) {
        let operands = &instruction.operands[..];
        let is_store = matches!(instruction.opcode(), "st" | "stmatrix") || instruction.has("store");
        let has_address = operands.iter().any(|operand| matches!(operand, Operand::Address(_)));
        match (instruction.opcode(), operands) {
            ("call", _) => self.add_call(operands),
            ("cp", _) if instruction.has("prefetch") => {}
            ("cp", [to, from, ..]) if instruction.has("global") => self.add_copy(instruction, to, from),
            ("st" | "stmatrix" | "red" | "wmma", [address, values, ..])
                if is_store || instruction.opcode() == "red" =>
            {
                let values = self.operand_values(values);
                self.add_memory_instruction(instruction, address, values, Direction::Store);
            }
            ("ld" | "ldu" | "ldmatrix" | "atom" | "wmma", [values, address, ..]) if has_address => {
                // The address may be the very register that the result replaces.
                let loaded: Vec<_> = names(values).iter().map(|_| self.graph.add_value()).collect();
                self.add_memory_instruction(instruction, address, loaded.clone(), Direction::Load);
                for (name, value) in names(values).into_iter().zip(loaded) {
                    self.define(instruction, name, value);
                }
            }
            ("tex" | "tld4" | "suld", [results, address, ..]) => {
                self.add_texel_access(instruction, address, &names(results));
            }
            ("sust", [address, ..]) => self.add_texel_access(instruction, address, &[]),
            ("bra" | "bar" | "barrier" | "mbarrier" | "prefetch" | "prefetchu", _) => {}
            (_, [result, sources @ ..]) if !has_address => self.add_computation(instruction, result, sources),
            _ => self.add_unknown_access(operands),
        }
    }

    /// Adds an instruction that does not touch memory. Its result is linked to the sources that it passes on, and
    /// each source records how it was used.
    fn add_computation(
        &mut self,
        instruction: &Instruction<'a>,
        result: &Operand<'a>,
        sources: &[Operand<'a>],
    ) {
        let opcode = instruction.opcode();
        let types: Vec<_> = instruction.modifiers().filter_map(element_type).collect();
        let has_vector_operand =
            std::iter::once(result).chain(sources).any(|operand| names(operand).len() > 1);
        // A `cvt` names the type of its result first, and then that of its source.
        let is_same_width_to_integer =
            types.first().map(|ty| (ty.size(), ty.is_float())) == types.get(1).map(|ty| (ty.size(), false));
        let value = self.graph.add_value();
        for (position, source) in sources.iter().enumerate() {
            let edges: &[Edge] = match (opcode, position) {
                ("mov", _) if has_vector_operand => &[Edge::Repack],
                ("mov" | "cvta", _) | ("selp", 0 | 1) | ("shfl", 0) => &[Edge::Copy],
                ("cvt", _) if is_same_width_to_integer => &[Edge::Copy],
                // Masking may align a pointer, or take elements out of a word.
                ("and" | "or", _) => &[Edge::Offset, Edge::Repack],
                ("add", _) | ("sub", 0) | ("mad", 2) => &[Edge::Offset],
                ("prmt", 0 | 1) | ("movmatrix", _) => &[Edge::Repack],
                // Half a word, moved up, is how bf16 becomes f32.
                ("shl", 0) if sources.get(1) == Some(&Operand::Int(16)) => &[Edge::Repack],
                _ => &[],
            };
            // A copy with an integer type only moves bits, so it says nothing of what they are.
            let read_as =
                source_type(opcode, &types, position).filter(|ty| ty.is_float() || edges != [Edge::Copy]);
            for used in self.operand_values(source) {
                for &edge in edges {
                    self.graph.link(used, value, edge);
                }
                let used = &mut self.graph.values[used];
                used.read_as.extend(read_as);
                used.converted_to_global |= opcode == "cvta" && instruction.has("global");
                used.scaled |=
                    matches!((opcode, position), ("mul" | "shl" | "div" | "rem", _) | ("mad", 0 | 1));
            }
        }
        // Its matrices are in shared memory, behind descriptors.
        if opcode == "wgmma" {
            self.graph.values[SHARED_MEMORY].read_as.extend(types.get(1));
        }
        let made_as = match opcode {
            "mov" | "selp" => types.first().filter(|ty| ty.is_float()),
            "setp" => None,
            _ => types.first(),
        };
        self.graph.values[value].made_as = made_as.copied();

        // A copy of the address of a slot, or that address plus a constant, also points to a slot.
        let address = match (opcode, sources) {
            ("mov" | "cvta", [source]) => self.slot(source),
            ("add", [source, Operand::Int(added)]) => {
                self.slot(source).map(|(name, at)| (name, at.wrapping_add(*added)))
            }
            _ => None,
        };
        if address.is_none() {
            for source in sources {
                self.indexed.extend(self.slot(source).map(|(variable, _)| (self.function.name, variable)));
            }
        }
        for name in names(result) {
            self.define(instruction, name, value);
            self.slot_pointers.extend(address.map(|address| (name, address)));
        }
    }

    /// Adds a load, a store or an atomic operation. Values are followed through slots and through shared memory;
    /// any other memory gets an `Access`.
    fn add_memory_instruction(
        &mut self,
        instruction: &Instruction<'a>,
        address: &Operand<'a>,
        values: Vec<ValueId>,
        direction: Direction,
    ) {
        let loads = direction == Direction::Load;
        let bytes = instruction.modifiers().rev().find_map(type_bytes).unwrap_or(DEFAULT_ACCESS_BYTES);
        let dtype = instruction.modifiers().rev().find_map(element_type);
        let link = |graph: &mut Graph, value, place, edge| {
            if loads { graph.link(place, value, edge) } else { graph.link(value, place, edge) }
        };
        // A slot is a parameter of the entry, an argument or a result of a call, or a local variable.
        if let Some((name, start)) = self.slot(address) {
            for (position, value) in values.into_iter().enumerate() {
                let slot = (name, start.wrapping_add(position as i64 * i64::from(bytes)));
                let param = self.entry_param(name).zip(u32::try_from(slot.1).ok());
                if loads && let Some((param, offset)) = param {
                    self.graph.param_reads.push(ParamRead { param, offset, bytes, dtype, value });
                    continue;
                }
                let is_result = self.function.returns.iter().any(|result| result.name == name);
                if !loads && instruction.has("param") && !is_result {
                    self.call_arguments.push((slot, value));
                    continue;
                }
                let (function, name) =
                    self.call_results.get(name).copied().unwrap_or((self.function.name, name));
                let place = self.merged(function, (name, slot.1));
                link(&mut self.graph, value, place, Edge::Copy);
            }
        } else if instruction
            .modifiers()
            .any(|modifier| modifier.starts_with("shared") || modifier == "local")
        {
            for value in values {
                link(&mut self.graph, value, SHARED_MEMORY, Edge::ViaShared);
            }
        } else {
            let atomic = matches!(instruction.opcode(), "atom" | "red");
            let has_no_offset = matches!(address, Operand::Address(at) if matches!(at[..], [Operand::Name(_) | Operand::Offset(_, 0)]));
            for &value in &values {
                self.graph.values[value].escapes |= !loads;
            }
            let access = Access {
                reads: loads || atomic,
                writes: !loads || atomic,
                atomic,
                non_coherent: instruction.has("nc"),
                is_scalar_at_address: has_no_offset && values.len() <= 1,
                dtype,
                bytes: Some(bytes.into()),
                values,
            };
            self.add_access(address, access);
        }
    }

    /// Adds an instruction such as `multimem.st`, which may do anything at its addresses.
    fn add_unknown_access(&mut self, operands: &[Operand<'a>]) {
        for address in operands.iter().filter(|operand| matches!(operand, Operand::Address(_))) {
            for value in self.operand_values(address) {
                self.graph.values[value].escapes = true;
            }
        }
    }

    /// Adds a copy between global and shared memory.
    fn add_copy(&mut self, instruction: &Instruction<'a>, to: &Operand<'a>, from: &Operand<'a>) {
        // The destination's space is named first.
        let writes =
            instruction.modifiers().find(|modifier| modifier.starts_with("shared") || *modifier == "global")
                == Some("global");
        let address = if writes { to } else { from };
        if instruction.has("tensor") {
            let param =
                self.slot(address).and_then(|(name, at)| self.entry_param(name).zip(at.try_into().ok()));
            let dimensions =
                instruction.modifiers().find_map(|modifier| modifier.strip_suffix('d')?.parse().ok());
            if let (Some((param, offset)), Some(dimensions)) = (param, dimensions) {
                let box_bytes = self.load_bytes.get(&instruction.position).copied();
                self.graph.tensor_copies.push(TensorCopy { param, offset, dimensions, box_bytes, writes });
            }
            return;
        }
        let value = self.graph.add_value();
        let (source, target) = if writes { (SHARED_MEMORY, value) } else { (value, SHARED_MEMORY) };
        self.graph.link(source, target, Edge::ViaShared);
        self.add_access(address, Access { reads: !writes, writes, values: vec![value], ..Access::default() });
    }

    /// Records an access on the value that is the handle of its texture or surface.
    fn add_texel_access(
        &mut self,
        instruction: &Instruction<'a>,
        address: &Operand<'a>,
        results: &[&'a str],
    ) {
        let fetched: Vec<_> = results.iter().map(|_| self.graph.add_value()).collect();
        if let Some(&handle) = self.operand_values(address).first()
            && let Some(texture) = TextureUse::of(instruction)
        {
            self.graph.values[handle].texel_accesses.push(TexelAccess { texture, fetched: fetched.clone() });
        }
        for (name, value) in results.iter().zip(fetched) {
            self.define(instruction, name, value);
        }
    }

    /// Records an access on the value that is its address.
    fn add_access(&mut self, address: &Operand<'a>, access: Access) {
        if let Some(&address) = self.operand_values(address).first() {
            self.graph.values[address].access_indices.push(self.graph.accesses.len());
            self.graph.accesses.push(access);
        }
    }

    /// Links a call's arguments to the callee's parameters. Those of a callee outside the module escape.
    fn add_call(&mut self, operands: &[Operand<'a>]) {
        let stored = std::mem::take(&mut self.call_arguments);
        // The operands are `(results), callee, (arguments)`, and either list may be missing.
        let Some(at) = operands.iter().position(|operand| matches!(operand, Operand::Name(_))) else {
            return;
        };
        let list =
            |position: Option<usize>| position.and_then(|at| operands.get(at)).map(names).unwrap_or_default();
        let (results, arguments) = (list(at.checked_sub(1)), list(Some(at + 1)));
        let Some(callee) = names(&operands[at]).first().and_then(|name| self.module.definition(name)) else {
            for (_, value) in stored {
                self.graph.values[value].escapes = true;
            }
            self.call_results.clear();
            return;
        };
        for (argument, param) in arguments.into_iter().zip(&callee.params) {
            let parts =
                stored.iter().filter(|(slot, _)| slot.0 == argument).map(|&(slot, value)| (slot.1, value));
            let in_register = (param.space == Space::Reg).then(|| (0, self.current_value(argument)));
            for (offset, value) in parts.chain(in_register) {
                let inside = self.merged(callee.name, (param.name, offset));
                self.graph.link(value, inside, Edge::Copy);
            }
        }
        self.call_results = results
            .into_iter()
            .zip(&callee.returns)
            .map(|(in_caller, in_callee)| (in_caller, (callee.name, in_callee.name)))
            .collect();
    }

    /// Returns the index of a parameter, if the current function is the entry.
    fn entry_param(&self, name: &str) -> Option<usize> {
        if !self.function.is_entry {
            return None;
        }
        self.function.params.iter().position(|param| param.name == name)
    }

    /// Returns where in a parameter or a local variable an operand points, if that is known.
    fn slot(&self, operand: &Operand<'a>) -> Option<Slot<'a>> {
        match operand {
            Operand::Address(parts) => self.slot(parts.first()?),
            Operand::Name(name) => self.slot_pointers.get(name).copied(),
            Operand::Offset(name, added) => {
                self.slot_pointers.get(name).map(|&(name, at)| (name, at.wrapping_add(*added)))
            }
            _ => None,
        }
    }

    /// Records that an instruction sets a register. Under a guard, the register may also keep an earlier value.
    fn define(&mut self, instruction: &Instruction, name: &'a str, value: ValueId) {
        let merged = self.merged(self.function.name, (name, 0));
        self.graph.link(value, merged, Edge::Copy);
        self.latest.insert(name, if instruction.guard.is_some() { merged } else { value });
        self.slot_pointers.remove(name);
    }

    /// Returns the current value of each name in an operand.
    fn operand_values(&mut self, operand: &Operand<'a>) -> Vec<ValueId> {
        names(operand).into_iter().map(|name| self.current_value(name)).collect()
    }

    /// Returns a register's latest definition, or its merged value if there has been none since the last label.
    fn current_value(&mut self, name: &'a str) -> ValueId {
        self.latest.get(name).copied().unwrap_or_else(|| self.merged(self.function.name, (name, 0)))
    }

    /// Returns the merged value of a slot, which is added when it is first asked for.
    fn merged(&mut self, function: &'a str, slot: Slot<'a>) -> ValueId {
        *self.merged.entry((function, slot)).or_insert_with(|| self.graph.add_value())
    }
}

/// Returns the names in an operand, such as each register of a vector.
fn names<'a>(operand: &Operand<'a>) -> Vec<&'a str> {
    let mut names = Vec::new();
    operand.for_each_name(&mut |name| names.push(name));
    names
}

/// Returns whether only debug information refers to a label, so that no branch arrives there.
fn is_line_marker(label: &str) -> bool {
    label.starts_with("$L__tmp") || label.starts_with("Ltmp")
}

/// Returns the type that an instruction reads its source at `position` as.
fn source_type(opcode: &str, types: &[DType], position: usize) -> Option<DType> {
    match (opcode, position) {
        ("mma", _) => types.get(position + 1),
        // The short form leaves out its f16 operands.
        ("wmma", 0 | 1) if types.len() == 2 => Some(&DType::F16),
        ("wmma" | "wgmma", 0 | 1) => types.get(1),
        ("dp4a", 0 | 1) => Some(&DType::I8),
        ("selp", 2) | ("shr", 1) => None,
        _ => types.last(),
    }
    .copied()
}
