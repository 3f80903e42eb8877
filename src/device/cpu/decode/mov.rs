//! Decodes `mov`, which copies a scalar or a vector, or packs or unpacks the parts of a register.

use std::sync::Arc;

use super::arithmetic::{RegisterFit, alu_action, flatten, per_lane_action};
use super::operand::Binding;
use super::{Decoder, exact_operands};
use crate::device::cpu::alu::{self, Slots};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Class, Propagation, Reg};
use crate::device::cpu::refusal::{Decoded, invalid};
use crate::device::cpu::registers::{Registers, lanes};
use crate::kernel::ptx::{Operand, Space, Symbol};

/// The most elements that a vector has, as in `.v8`.
const MAX_VECTOR: usize = 8;

impl Decoder<'_> {
    pub(super) fn decode_mov(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let [to, from] = exact_operands(operands)?;
        let count = modifiers.take_vector_length();
        let (ty, bytes) = modifiers.take_sized_type()?;
        self.body.origin.flow.rule = Propagation::Computes;
        if count > 1 {
            let to = self.vector_operand(to, ty, count, Binding::Result)?;
            let from = self.vector_operand(from, ty, count, Binding::Source)?;
            return Ok(move_vector(to, from));
        }
        let [to_names, from_names] = [self.element_names(to, bytes)?, self.element_names(from, bytes)?];
        let [to_list, from_list] = [&to_names, &from_names].map(|names| names.as_deref().map(as_list));
        let (to, from) = (to_list.as_ref().unwrap_or(to), from_list.as_ref().unwrap_or(from));
        if bytes == 16 {
            return self.decode_mov_128(to, from);
        }
        match (flatten(to), flatten(from)) {
            ([to], [from]) => move_register(self.result(to, ty)?, self.source(from, ty)?),
            ([_], parts) => self.bind_operation(
                alu::pack(bytes * 8, parts.len())?,
                flatten(to),
                parts,
                RegisterFit::Exact,
            ),
            (parts, _) => self.bind_operation(
                alu::unpack(bytes * 8, parts.len())?,
                parts,
                flatten(from),
                RegisterFit::Exact,
            ),
        }
    }

    /// Returns the names of a vector register's elements, or `None` for any other operand. A `mov` of `bytes` bytes
    /// packs or unpacks such a register as it would a list of them.
    fn element_names(&self, operand: &Operand, bytes: u32) -> Decoded<Option<Vec<String>>> {
        let Operand::Name(name) = operand else { return Ok(None) };
        let Some(Symbol::Variable(variable, _)) = self.scopes.get(name) else { return Ok(None) };
        if name.contains('.') || variable.space != Space::Reg || variable.vector == 1 {
            return Ok(None);
        }
        if variable.scalar_bytes() * u64::from(variable.vector) != u64::from(bytes) {
            return invalid(format!("`{name}` does not have {} bits", bytes * 8));
        }
        let components = ["x", "y", "z", "w"].iter().take(variable.vector as usize);
        Ok(Some(components.map(|component| format!("{name}.{component}")).collect()))
    }

    /// Decodes `mov.b128`. A 128-bit register is stored as two wide ones.
    fn decode_mov_128(&mut self, to: &Operand, from: &Operand) -> Decoded<Action> {
        let join_halves = |[low, high]: [u64; 2]| low | high << 32;
        match (flatten(to).len(), flatten(from).len()) {
            (1, 4) => {
                let to = self.vector_operand(to, "b64", 2, Binding::Result)?;
                let from = self.vector_operand(from, "b32", 4, Binding::Source)?;
                self.emit(per_lane_action(to[0], [from[0], from[1]], join_halves));
                Ok(per_lane_action(to[1], [from[2], from[3]], join_halves))
            }
            (4, 1) => {
                let to = self.vector_operand(to, "b32", 4, Binding::Result)?;
                let from = self.vector_operand(from, "b64", 2, Binding::Source)?;
                self.emit(alu_action(alu::unpack(64, 2)?, [to[0], to[1], from[0]]));
                Ok(alu_action(alu::unpack(64, 2)?, [to[2], to[3], from[1]]))
            }
            _ => Ok(move_vector(
                self.vector_operand(to, "b64", 2, Binding::Result)?,
                self.vector_operand(from, "b64", 2, Binding::Source)?,
            )),
        }
    }
}

fn as_list(names: &[String]) -> Operand<'_> {
    Operand::Vector(names.iter().map(|name| Operand::Name(name)).collect())
}

/// Makes an action that copies one register to another of the same class.
pub fn move_register(to: Reg, from: Reg) -> Decoded<Action> {
    let mov = match to.class {
        Class::Pred => "mov.pred",
        Class::Narrow => "mov.b32",
        Class::Wide => "mov.b64",
    };
    Ok(alu_action(alu::from_mnemonic(mov)?, [to, from]))
}

/// Makes an action that copies a vector. It reads every source before it writes, as the two may overlap.
fn move_vector(to: Vec<Reg>, from: Vec<Reg>) -> Action {
    let execute = move |registers: &mut Registers, _: &Slots, active| {
        for lane in lanes(active) {
            let mut values = [0; MAX_VECTOR];
            for (value, reg) in values.iter_mut().zip(&from) {
                *value = reg.get(registers, lane);
            }
            for (reg, value) in to.iter().zip(values) {
                reg.set(registers, lane, value);
            }
        }
    };
    Action::Alu(Arc::new(execute), Slots::default())
}
