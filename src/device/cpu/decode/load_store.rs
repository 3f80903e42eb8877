//! Decodes `ld`, `ldu` and `st`.

use super::modifiers::MemoryOrdering;
use super::mov::move_register;
use super::operand::Binding;
use super::{Decoder, split_operands};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Class, LoadStore, Preset, RareAction, Reg, Space};
use crate::device::cpu::refusal::{Decoded, invalid};
use crate::kernel::ptx::Operand;

/// The size of the widest access, such as `.v8.b32`.
const MAX_ACCESS_BYTES: usize = 32;

impl Decoder<'_> {
    pub(super) fn decode_load(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let ([result, address], _policy) = split_operands(operands)?;
        let transfer = self.decode_access(modifiers, address, result, Binding::ResultOfAnyClass)?;
        let LoadStore { address, ref registers, width, signed, .. } = transfer;
        // The `if` below recognises a load of one scalar from a fixed place in the parameters.
        let params_end =
            self.entry.params.last().map_or(0, |last| self.program.params_start + last.offset + last.size);
        if let [result] = registers[..]
            && let Ok(offset) = u32::try_from(address.offset)
            && offset.saturating_add(width) <= params_end
            && address.space == Space::Const
            && address.base == self.params_base()
        {
            // A kernel parameter is the same for every thread, so it becomes a preset.
            let param = self.preset(Preset::Param { offset, bytes: width, signed }, result.class);
            return move_register(result, param);
        }
        Ok(Action::Load(Box::new(transfer)))
    }

    pub(super) fn decode_store(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let ([address, value], _policy) = split_operands(operands)?;
        let transfer = self.decode_access(modifiers, address, value, Binding::SourceOfAnyClass)?;
        if transfer.address.space == Space::Const {
            return invalid("constants and a kernel's parameters are read-only");
        }
        Ok(Action::Store(Box::new(transfer)))
    }

    /// Decodes what loads and stores have in common. `binding` applies to the registers of `data`.
    fn decode_access(
        &mut self,
        modifiers: &mut Modifiers,
        address: &Operand,
        data: &Operand,
        binding: Binding,
    ) -> Decoded<LoadStore> {
        // A device function's parameters lie in its frame.
        let space = if !self.body.is_entry && modifiers.take("param") {
            Space::Local
        } else {
            modifiers.take_space()
        };
        let MemoryOrdering { strong, release_fence } = modifiers.take_ordering();
        modifiers.take_cache_hints();
        let count = modifiers.take_vector_length();
        let (ty, bytes) = modifiers.take_sized_type()?;
        if count * bytes as usize > MAX_ACCESS_BYTES || ty == "pred" {
            return invalid(format!("it cannot access a predicate, or more than {MAX_ACCESS_BYTES} bytes"));
        }
        // A 128-bit element takes two registers.
        let registers = self.vector_operand(data, ty, count * bytes.div_ceil(8) as usize, binding)?;
        let address = self.address(address, space)?;
        if let Some(scope) = release_fence {
            self.emit(RareAction::Fence(scope).into());
        }
        let is_word = bytes == 4 && !strong && matches!(registers[..], [Reg { class: Class::Narrow, .. }]);
        Ok(LoadStore {
            is_word,
            address,
            registers,
            width: bytes.min(8),
            signed: ty.starts_with('s'),
            strong,
        })
    }
}
