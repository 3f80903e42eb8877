//! Decodes `atom`, `red`, `fence` and `membar`.

use super::atomic_operation::{take_update, update_named};
use super::operand::Binding;
use super::semantics::scope_named;
use super::{Decoder, split_operands};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Atomic, RareAction, Scope};
use crate::device::cpu::refusal::{Decoded, invalid};
use crate::kernel::ptx::Operand;

pub fn decode_fence(modifiers: &mut Modifiers) -> RareAction {
    let scope = modifiers.peek(scope_named).unwrap_or_default();
    // This device has only one path to memory, so a proxy fence matters only to an observer.
    let is_proxy_fence = modifiers.take_rest().contains(&"proxy");
    RareAction::Fence(if is_proxy_fence { Scope::Block } else { scope })
}

impl Decoder<'_> {
    /// Decodes `atom`, or `red`, which has no result.
    pub(super) fn decode_atomic(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let (result, operands) = if modifiers.opcode == "atom" {
            let ([result], rest) = split_operands(operands)?;
            (Some(result), rest)
        } else {
            (None, operands)
        };
        let ([address, first], rest) = split_operands(operands)?;
        let space = modifiers.take_space();
        let ordering = modifiers.take_ordering();
        modifiers.take_cache_hints();
        let vector_length = modifiers.take_vector_length();
        let is_cas = modifiers.take("cas");
        let (ty, bytes) = modifiers.take_sized_type()?;
        // A compare-and-swap is an exchange that happens only if the `compared` values match.
        let update =
            if is_cas { update_named("exch", ty, bytes)? } else { take_update(modifiers, ty, bytes)? };

        // A 128-bit element takes two registers.
        let count = vector_length * bytes.div_ceil(8) as usize;
        let (compared, value) = if is_cas {
            let Some(value) = rest.first() else {
                return invalid("it needs a value to compare and one to store");
            };
            (self.vector_operand(first, ty, count, Binding::SourceOfAnyClass)?, value)
        } else {
            (Vec::new(), first)
        };
        let values = self.vector_operand(value, ty, count, Binding::SourceOfAnyClass)?;
        let mut results = Vec::new();
        if let Some(result) = result {
            results = self.vector_operand(result, ty, count, Binding::ResultOfAnyClass)?;
            // An `atom` whose result nothing reads is a `red`, through which blocks cannot communicate.
            if self.is_unread(result) {
                results.clear();
            }
        }
        let address = self.address(address, space)?;
        if let Some(scope) = ordering.release_fence {
            self.emit(RareAction::Fence(scope).into());
        }
        let atomic = Atomic { address, update, results, values, compared, is_128_bit: bytes == 16 };
        Ok(RareAction::Atomic(atomic).into())
    }
}
