//! Binds operands to registers.
//!
//! Every source becomes a register: a literal, the address of a symbol and most special registers become
//! presets, which are filled before a warp starts. Binding a register also records it in the instruction's
//! data flow. The parameter `ty` is always the name of a PTX type, such as `b32`.

use super::Decoder;
use super::address::RESERVED_SHARED_BYTES;
use super::register_allocation::new_register;
use crate::device::cpu::module::literal_bits;
use crate::device::cpu::program::{Class, Preset, RareAction, Reg, Space};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::device::cpu::registers::{NEGATED, Slot};
use crate::device::cpu::special::Special;
use crate::kernel::ptx::{Operand, Symbol, type_bytes};

/// `%clock` counts wall-clock time at this many cycles per nanosecond.
const CLOCK_RATE: f64 = 1.755;

/// How the elements of a vector are bound. Each way has the method of its name.
#[derive(Clone, Copy)]
pub enum Binding {
    Source,
    SourceOfAnyClass,
    Result,
    ResultOfAnyClass,
}

/// Returns the class of the smallest register that holds a type. A 128-bit type takes two wide registers.
pub fn class_of(ty: &str) -> Class {
    if ty == "pred" {
        Class::Pred
    } else if type_bytes(ty).is_some_and(|bytes| bytes >= 8) {
        Class::Wide
    } else {
        Class::Narrow
    }
}

impl Decoder<'_> {
    /// Returns the registers that `name` stands for, or `None` if it does not name a register.
    ///
    /// A vector or a 128-bit register has several parts, and a suffix such as `.x` or `.r` picks one. Any
    /// other suffix, such as a video selector, is left to the caller.
    pub(super) fn register_parts(&self, name: &str) -> Option<&[Reg]> {
        let (name, suffix) = name.split_once('.').unwrap_or((name, ""));
        let Symbol::Variable(variable, number) = self.scopes.get(name)? else { return None };
        let parts = self.body.allocation.registers.get(&(variable.position, number))?;
        let component = match suffix {
            "x" | "r" => 0,
            "y" | "g" => 1,
            "z" | "b" => 2,
            "w" | "a" => 3,
            _ => return Some(parts),
        };
        parts.get(component..=component)
    }

    /// Returns whether nothing reads what the instruction writes to `result`.
    pub(super) fn is_unread(&self, result: &Operand) -> bool {
        match result {
            Operand::Sink => true,
            Operand::Vector(items) => items.iter().all(|item| self.is_unread(item)),
            Operand::Name(name) if let Some(Symbol::Variable(variable, number)) = self.scopes.get(name) => {
                self.body.allocation.unread.contains(&(variable.position, number))
            }
            _ => false,
        }
    }

    /// Binds a source of type `ty`, and accepts a register of any class.
    pub(super) fn source_of_any_class(&mut self, operand: &Operand, ty: &str) -> Decoded<Reg> {
        let class = class_of(ty);
        if let Some(bits) = literal_bits(operand, ty) {
            return Ok(self.literal(bits, class));
        }
        match *operand {
            Operand::Not(name) => {
                let reg = self.source(&Operand::Name(name), "pred")?;
                Ok(Reg { slot: reg.slot ^ NEGATED, ..reg })
            }
            Operand::Name(name) | Operand::Negated(name) if self.register_parts(name).is_some() => {
                self.read_register(name)
            }
            Operand::Name(name) if name.starts_with('%') && self.scopes.get(name).is_none() => {
                self.special_register(name, class)
            }
            Operand::Name(_) | Operand::Offset(..) | Operand::Element(..) => {
                let address = self.bare_address(operand, Space::Generic)?;
                Ok(self.address_as_value(address, class))
            }
            _ => invalid("an operand is neither a register nor a number"),
        }
    }

    /// Binds a source, and refuses a register whose class does not match `ty`.
    pub(super) fn source(&mut self, operand: &Operand, ty: &str) -> Decoded<Reg> {
        self.source_of_any_class(operand, ty).and_then(|reg| check_class(reg, operand, ty))
    }

    /// Binds a predicate source, which may be negated.
    pub(super) fn predicate(&mut self, operand: &Operand) -> Decoded<Slot> {
        Ok(self.source(operand, "pred")?.slot)
    }

    /// Binds a result, and accepts a register of any class. The sink `_` becomes a temporary.
    pub(super) fn result_of_any_class(&mut self, operand: &Operand, ty: &str) -> Decoded<Reg> {
        match operand {
            Operand::Sink => Ok(self.temporary(class_of(ty))),
            Operand::Name(name) => {
                let reg = self.scalar_register(name)?;
                self.body.origin.flow.results.push(reg);
                Ok(reg)
            }
            _ => invalid("its result is not a register"),
        }
    }

    /// Binds a result, and refuses a register whose class does not match `ty`.
    pub(super) fn result(&mut self, operand: &Operand, ty: &str) -> Decoded<Reg> {
        self.result_of_any_class(operand, ty).and_then(|reg| check_class(reg, operand, ty))
    }

    /// Binds a result that is written `d` or `d|p`. If `p` is left out, it becomes a temporary.
    pub(super) fn result_and_flag(&mut self, operand: &Operand, ty: &str) -> Decoded<(Reg, Slot)> {
        let (result, flag) = match operand {
            Operand::Pair(pair) => (&pair[0], &pair[1]),
            _ => (operand, &Operand::Sink),
        };
        Ok((self.result(result, ty)?, self.result(flag, "pred")?.slot))
    }

    fn bind(&mut self, operand: &Operand, ty: &str, binding: Binding) -> Decoded<Reg> {
        match binding {
            Binding::Source => self.source(operand, ty),
            Binding::SourceOfAnyClass => self.source_of_any_class(operand, ty),
            Binding::Result => self.result(operand, ty),
            Binding::ResultOfAnyClass => self.result_of_any_class(operand, ty),
        }
    }

    /// Binds the `count` elements of a list `{a, b}`, of a vector register or of a scalar.
    pub(super) fn vector_operand(
        &mut self,
        operand: &Operand,
        ty: &str,
        count: usize,
        binding: Binding,
    ) -> Decoded<Vec<Reg>> {
        let registers = match operand {
            Operand::Vector(items) => {
                items.iter().map(|item| self.bind(item, ty, binding)).collect::<Decoded<_>>()?
            }
            Operand::Name(name) if let Some(parts @ [_, _, ..]) = self.register_parts(name) => {
                let parts = parts.to_vec();
                let flow = &mut self.body.origin.flow;
                match binding {
                    Binding::Source | Binding::SourceOfAnyClass => flow.sources.extend(&parts),
                    Binding::Result | Binding::ResultOfAnyClass => flow.results.extend(&parts),
                }
                parts
            }
            // A special register such as `%tid` may be read as a vector of four.
            Operand::Name(name) if count == 4 && Special::named(&format!("{name}.x")).is_some() => {
                let component = |axis| self.bind(&Operand::Name(&format!("{name}.{axis}")), ty, binding);
                ["x", "y", "z", "w"].map(component).into_iter().collect::<Decoded<_>>()?
            }
            Operand::Sink => (0..count).map(|_| self.temporary(class_of(ty))).collect(),
            _ => vec![self.bind(operand, ty, binding)?],
        };
        if registers.len() != count {
            return invalid(format!("an operand needs {count} registers, but has {}", registers.len()));
        }
        if registers.iter().any(|reg| reg.class < class_of(ty)) {
            return invalid(format!("a register is too small to hold `.{ty}`"));
        }
        Ok(registers)
    }

    /// Returns the register that `name` stands for, and records it as a source.
    pub(super) fn read_register(&mut self, name: &str) -> Decoded<Reg> {
        let reg = self.scalar_register(name)?;
        self.body.origin.flow.sources.push(reg);
        Ok(reg)
    }

    /// Returns the register that `name` stands for, and refuses one that has several parts.
    fn scalar_register(&self, name: &str) -> Decoded<Reg> {
        match self.register_parts(name) {
            Some([reg]) => Ok(*reg),
            Some(_) => invalid(format!("`{name}` is too wide")),
            None => invalid(format!("`{name}` is not a register")),
        }
    }

    /// Returns a register that is free until the end of the current instruction.
    pub(super) fn temporary(&mut self, class: Class) -> Reg {
        self.temporaries.take(class, &mut self.program)
    }

    /// Returns a register that holds `bits` in every lane.
    pub(super) fn literal(&mut self, bits: u64, class: Class) -> Reg {
        self.preset(Preset::Literal(if class == Class::Narrow { bits & 0xffff_ffff } else { bits }), class)
    }

    /// Returns the register that holds a preset, adding it to the program at its first use.
    pub(super) fn preset(&mut self, preset: Preset, class: Class) -> Reg {
        *self.presets.entry((preset, class)).or_insert_with(|| {
            let reg = new_register(class, &mut self.program);
            self.program.presets.push((reg, preset));
            reg
        })
    }

    /// Binds a special register. A clock is read by a helper op, and the others are presets.
    fn special_register(&mut self, name: &str, class: Class) -> Decoded<Reg> {
        // `rate` is ticks per nanosecond, and a shift of 32 selects the high half.
        let (rate, shift) = match name {
            "%clock" | "%clock64" => (CLOCK_RATE, 0),
            "%clock_hi" => (CLOCK_RATE, 32),
            "%globaltimer" | "%globaltimer_lo" => (1.0, 0),
            "%globaltimer_hi" => (1.0, 32),
            "%reserved_smem_offset_begin" | "%reserved_smem_offset_1" => {
                return Ok(self.reserved_shared(0, class));
            }
            "%reserved_smem_offset_end" => return Ok(self.reserved_shared(RESERVED_SHARED_BYTES, class)),
            "%reserved_smem_offset_cap" => return Ok(self.literal(RESERVED_SHARED_BYTES.into(), class)),
            _ => {
                let Some(special) = Special::named(name) else { return unsupported(format!("`{name}`")) };
                return Ok(self.preset(Preset::Special(special), class));
            }
        };
        let reg = self.temporary(class);
        self.emit(RareAction::Clock { result: reg, rate, shift }.into());
        Ok(reg)
    }
}

/// Returns `reg` if its class is that of `ty`, and otherwise refuses the instruction.
fn check_class(reg: Reg, operand: &Operand, ty: &str) -> Decoded<Reg> {
    if reg.class == class_of(ty) {
        return Ok(reg);
    }
    let mut name = "an operand".to_string();
    operand.for_each_name(&mut |found| name = format!("`{found}`"));
    let description = match reg.class {
        Class::Pred => "is a predicate",
        Class::Narrow => "has 32 bits or fewer",
        Class::Wide => "has 64 bits",
    };
    invalid(format!("{name} {description}, which does not match `.{ty}`"))
}
