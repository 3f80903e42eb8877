//! Decodes the asynchronous copies, `st.async`, `red.async` and `st.bulk`. Tensor copies are in `tensor`.
//!
//! A *non-bulk* copy is plain `cp.async`, in which each thread copies 4, 8 or 16 bytes from global to shared
//! memory. A *bulk* copy is `cp.async.bulk`, in which one thread copies any multiple of 16 bytes.

use super::atomic_operation::take_update;
use super::operand::Binding;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{
    Action, Address, AsyncQueue, Class, Copy, CopyKind, Mbarrier, MbarrierKind, NEVER, RareAction, Reg, Space,
};
use crate::device::cpu::refusal::{Decoded, invalid};
use crate::kernel::ptx::Operand;

/// The largest number that `wait_group` takes.
const MAX_PENDING_GROUPS: i64 = 0xffff;

/// The modifier of a copy that reports its bytes to an mbarrier.
pub const COMPLETE_TX: &str = "mbarrier::complete_tx::bytes";

/// Decodes `commit_group` or `wait_group` for `queue`. Returns `None` if the instruction is neither.
pub fn decode_commit_or_wait(
    queue: AsyncQueue,
    modifiers: &mut Modifiers,
    operands: &[Operand],
) -> Option<Decoded<Action>> {
    Some(match (modifiers.take_one_of(&["commit_group", "wait_group"])?, operands) {
        ("commit_group", []) => Ok(RareAction::Commit(queue).into()),
        ("wait_group", &[Operand::Int(pending @ 0..=MAX_PENDING_GROUPS)]) => {
            Ok(RareAction::Wait(queue, pending as u32).into())
        }
        _ => invalid("it has the wrong number or kind of operands"),
    })
}

/// Takes the cache hints, and returns the operands without the cache policy that may end them.
pub fn strip_cache_hints<'o, 'm>(
    modifiers: &mut Modifiers,
    operands: &'o [Operand<'m>],
) -> &'o [Operand<'m>] {
    let has_policy = modifiers.take_cache_hints();
    match operands {
        [rest @ .., _policy] if has_policy => rest,
        _ => operands,
    }
}

impl Decoder<'_> {
    /// Decodes every instruction whose opcode is `cp`.
    pub(super) fn decode_copy(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        modifiers.ignore(&["async", "read"]);
        let bulk = modifiers.take("bulk");
        let queue = if bulk { AsyncQueue::BulkCopies } else { AsyncQueue::Copies };
        if let Some(action) = decode_commit_or_wait(queue, modifiers, operands) {
            return action;
        }
        // A prefetch only warms a GPU's L2 cache, so it does nothing here.
        if modifiers.take("prefetch") {
            modifiers.take_rest();
            return Ok(RareAction::Nothing.into());
        }
        if modifiers.take("tensor") {
            return self.decode_tensor_copy(modifiers, operands);
        }
        // `wait_all` commits the open group, and then waits until no group is pending.
        if modifiers.take("wait_all") {
            self.emit(RareAction::Commit(AsyncQueue::Copies).into());
            return Ok(RareAction::Wait(AsyncQueue::Copies, 0).into());
        }
        if modifiers.take("mbarrier") {
            modifiers.ignore(&["arrive", "b64"]);
            let kind = MbarrierKind::ArriveAfterCopies { counts_as_arrival: modifiers.take("noinc") };
            let [address] = exact_operands(operands)?;
            let address = self.address(address, modifiers.take_space())?;
            return Ok(RareAction::Mbarrier(Mbarrier { address, kind }).into());
        }
        // The mask of `.cp_mask` comes last, even after a cache policy.
        let (operands, mask) = match operands {
            [rest @ .., mask] if modifiers.take("cp_mask") => (rest, Some(self.source(mask, "b16")?)),
            _ => (operands, None),
        };
        let ([to, from, bytes], rest) = split_operands(strip_cache_hints(modifiers, operands))?;
        // The mnemonic names the destination's space first, and then the source's.
        let to = self.address(to, modifiers.take_space())?;
        let from = self.address(from, modifiers.take_space())?;
        if !bulk && !matches!(bytes, Operand::Int(4 | 8 | 16)) {
            return invalid("its size must be 4, 8 or 16 bytes");
        }
        let bytes = self.source(bytes, "u32")?;
        let kind = if let Some(mask) = mask {
            modifiers.ignore(&["bulk_group"]);
            CopyKind::Masked { from, mask }
        } else if bulk {
            self.bulk_copy(from, modifiers, rest)?
        } else {
            self.non_bulk_copy(from, bytes, rest)?
        };
        Ok(RareAction::Copy(Copy { to, bytes, kind }).into())
    }

    /// Decodes the optional last operand of `cp.async`: either `src-size` or the predicate `ignore-src`.
    /// Without one, all `bytes` are read from the source.
    fn non_bulk_copy(&mut self, from: Address, bytes: Reg, operands: &[Operand]) -> Decoded<CopyKind> {
        let mut source_bytes = bytes;
        let mut ignore_source = NEVER;
        if let Some(operand) = operands.first() {
            let reg = self.source_of_any_class(operand, "u32")?;
            if reg.class == Class::Pred {
                ignore_source = reg.slot;
            } else {
                source_bytes = reg;
            }
        }
        Ok(CopyKind::NonBulk { from, source_bytes, ignore_source })
    }

    /// Decodes the reduction of a bulk copy, and the operands that follow its size.
    fn bulk_copy(
        &mut self,
        from: Address,
        modifiers: &mut Modifiers,
        mut operands: &[Operand],
    ) -> Decoded<CopyKind> {
        modifiers.ignore(&["bulk_group"]);
        let mut mbarrier = None;
        if modifiers.take(COMPLETE_TX) {
            let ([address], rest) = split_operands(operands)?;
            mbarrier = Some(self.address(address, Space::Shared)?);
            operands = rest;
        }
        let multicast = self.multicast_mask(modifiers, operands)?;
        let mut reduce = None;
        if modifiers.take("reduce") {
            let (ty, size) = modifiers.take_sized_type()?;
            reduce = Some(take_update(modifiers, ty, size)?);
        }
        Ok(CopyKind::Bulk { from, mbarrier, multicast, reduce })
    }

    /// Binds the mask of blocks that is the only one of `operands`, if the instruction has `.multicast::cluster`.
    pub(super) fn multicast_mask(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Option<Reg>> {
        if !modifiers.take("multicast::cluster") {
            return Ok(None);
        }
        let [mask] = exact_operands(operands)?;
        self.source(mask, "b16").map(Some)
    }

    /// Decodes `st.async` and `red.async`. Without an mbarrier, they are an ordinary store and an ordinary
    /// reduction.
    pub(super) fn decode_store_async(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let opcode = modifiers.opcode;
        if !modifiers.take(COMPLETE_TX) {
            return if opcode == "st" {
                self.decode_store(modifiers, operands)
            } else {
                self.decode_atomic(modifiers, operands)
            };
        }
        let [to, values, mbarrier] = exact_operands(operands)?;
        let space = modifiers.take_space();
        modifiers.take_ordering();
        let count = modifiers.take_vector_length();
        let (ty, size) = modifiers.take_sized_type()?;
        if !matches!(size, 4 | 8) {
            return invalid("its elements must have 32 or 64 bits");
        }
        let reduce = if opcode == "red" { Some(take_update(modifiers, ty, size)?) } else { None };
        let values = self.vector_operand(values, ty, count, Binding::Source)?;
        let kind = CopyKind::Registers { values, mbarrier: self.address(mbarrier, space)?, reduce };
        let bytes = self.literal(count as u64 * u64::from(size), Class::Narrow);
        Ok(RareAction::Copy(Copy { to: self.address(to, space)?, bytes, kind }).into())
    }

    /// Decodes `st.bulk`, which can only store zeros.
    pub(super) fn decode_store_bulk(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let [to, bytes, _zero] = exact_operands(operands)?;
        modifiers.ignore(&["weak"]);
        let to = self.address(to, modifiers.take_space())?;
        let bytes = self.source_of_any_class(bytes, "u32")?;
        Ok(RareAction::Copy(Copy { to, bytes, kind: CopyKind::Zeros }).into())
    }
}
