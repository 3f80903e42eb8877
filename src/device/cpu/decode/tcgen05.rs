//! Decodes the `tcgen05` instructions, and binds their operands.

use super::operand::Binding;
use super::reduction::reduction;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::matrix::Kind;
use crate::device::cpu::matrix::packing::padded_bits;
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{
    Action, Address, Allocation, AllocationKind, FactorA, RareAction, Reduction, Space, Tcgen05, Tcgen05Mma,
    Transfer,
};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::device::cpu::tcgen05::{COLUMNS, CopyShape, Form, QUARTERS, TransferShape};
use crate::kernel::ptx::Operand;

/// The most registers that a load or a store moves for each lane.
const MAX_TRANSFER_REGISTERS: usize = 128;

impl Decoder<'_> {
    pub(super) fn decode_tcgen05(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        self.program.uses_descriptors = true;
        let operation = modifiers.take_with(Some).unwrap_or_default();
        if matches!(
            operation,
            "alloc" | "dealloc" | "relinquish_alloc_permit" | "ld" | "st" | "wait::ld" | "wait::st"
        ) {
            modifiers.ignore(&["sync", "aligned", "b32"]);
            self.emit(Action::Converge);
        }
        let blocks = self.take_cta_group(modifiers);
        let action = match (operation, operands) {
            ("alloc" | "dealloc", [address, columns]) => {
                let kind = match operation {
                    "alloc" => AllocationKind::Allocate(self.address(address, modifiers.take_space())?),
                    _ => AllocationKind::Free(self.source(address, "b32")?),
                };
                let columns = self.source(columns, "u32")?;
                return Ok(Action::Allocation(Box::new(Allocation { kind, columns, blocks })));
            }
            ("relinquish_alloc_permit", []) => Tcgen05::Relinquish,
            ("ld" | "st", _) => {
                Tcgen05::Transfer(self.decode_transfer(operation == "st", modifiers, operands)?)
            }
            ("wait::ld", []) => Tcgen05::WaitForLoads,
            ("wait::st", []) => Tcgen05::WaitForStores,
            ("fence::before_thread_sync", []) => Tcgen05::FenceBefore,
            ("fence::after_thread_sync", []) => Tcgen05::FenceAfter,
            ("cp", [to, descriptor]) => {
                let multicast = modifiers.take_with(|word| word.starts_with("warpx").then_some(word));
                let Some(shape) = modifiers.take_with(|word| CopyShape::named(word, multicast)) else {
                    return invalid("it needs a shape, and the multicast that goes with it");
                };
                let padded_bits =
                    if modifiers.take("b8x16") { modifiers.take_with(padded_bits) } else { None };
                let (to, descriptor) = (self.cell_address(to)?, self.source(descriptor, "b64")?);
                Tcgen05::Copy { to, descriptor, shape, padded_bits, blocks }
            }
            ("shift", [address]) if modifiers.take("down") => {
                Tcgen05::Shift { address: self.cell_address(address)?, blocks }
            }
            ("mma", _) => {
                Tcgen05::Mma(Box::new(self.bind_tcgen05_mma(take_form(modifiers, blocks)?, operands)?))
            }
            ("commit", [mbarrier, mask @ ..]) => {
                modifiers.ignore(&["mbarrier::arrive::one", "b64"]);
                // A product takes long on a GPU. Kernels count on the other warps to have seen by its end the phase of
                // an mbarrier that came before it, and then start the next phase.
                self.emit(Action::Pause);
                let multicast = self.multicast_mask(modifiers, mask)?;
                let mut mbarrier = self.address(mbarrier, modifiers.take_space())?;
                // Triton gives a shared address with no state space, which a GPU takes because it reads only the low
                // half of a generic one.
                mbarrier.space = Space::Shared;
                Tcgen05::Commit { mbarrier, multicast }
            }
            _ => return unsupported("this operation with these operands"),
        };
        Ok(RareAction::Tcgen05(action).into())
    }

    /// Takes `.cta_group`, and returns the number of blocks that it names, which is 1 without it.
    pub(super) fn take_cta_group(&mut self, modifiers: &mut Modifiers) -> usize {
        let is_pair = modifiers.take_one_of(&["cta_group::1", "cta_group::2"]) == Some("cta_group::2");
        self.program.uses_pairs |= is_pair;
        1 + usize::from(is_pair)
    }

    /// Decodes an address in tensor memory.
    fn cell_address(&mut self, operand: &Operand) -> Decoded<Address> {
        self.address(operand, Space::Generic)
    }

    /// Decodes `tcgen05.ld` or `tcgen05.st`.
    fn decode_transfer(
        &mut self,
        stores: bool,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Transfer> {
        let repeats = modifiers.take_with(|word| word.strip_prefix('x')?.parse::<u8>().ok());
        let (Some(mut shape), Some(repeats)) = (modifiers.take_with(TransferShape::named), repeats) else {
            return invalid("it needs a shape and a number of repeats");
        };
        let count = shape.registers() * usize::from(repeats);
        if !count.is_power_of_two() || count > MAX_TRANSFER_REGISTERS {
            return invalid(format!("this shape cannot have `.x{repeats}`"));
        }
        let reduction =
            if !stores && modifiers.take("red") { Some(take_reduction(modifiers)?) } else { None };
        let (registers, reduced, address, offset) = match (stores, operands) {
            (true, [address, offset @ .., registers]) => (registers, None, address, offset),
            (false, [registers, reduced, address, offset @ ..]) if reduction.is_some() => {
                (registers, Some(reduced), address, offset)
            }
            (false, [registers, address, offset @ ..]) if reduction.is_none() => {
                (registers, None, address, offset)
            }
            _ => return invalid("it has too few operands"),
        };
        match (&mut shape, offset) {
            (TransferShape::Halves(columns), &[Operand::Int(offset)])
                if (0..COLUMNS as i64).contains(&offset) =>
            {
                *columns = offset as usize;
            }
            (TransferShape::Halves(_), _) => {
                return unsupported("an offset between the halves that is not a number of columns");
            }
            (_, offset) => _ = exact_operands::<0>(offset)?,
        }
        let registers = self.vector_operand(
            registers,
            "b32",
            count,
            if stores { Binding::Source } else { Binding::Result },
        )?;
        let reduced = reduced.map(|operand| self.result(operand, "b32")).transpose()?;
        Ok(Transfer {
            address: self.cell_address(address)?,
            shape,
            slots: registers.iter().map(|reg| reg.slot).collect(),
            stores,
            packed: modifiers.take(if stores { "unpack::16b" } else { "pack::16b" }),
            reduction: reduced.map(|reg| reg.slot).zip(reduction),
        })
    }

    /// Binds the operands of `tcgen05.mma`.
    fn bind_tcgen05_mma(&mut self, form: Form, operands: &[Operand]) -> Decoded<Tcgen05Mma> {
        let ([d, a, b], mut rest) = split_operands(operands)?;
        let mut next = || match rest.split_off_first() {
            Some(operand) => Ok(operand),
            None => invalid("it has too few operands"),
        };
        let metadata = if form.sparse { Some(self.cell_address(next()?)?) } else { None };
        let instruction = self.source(next()?, "b32")?;
        let mut scales = None;
        if form.scales > 0 {
            scales = Some([self.cell_address(next()?)?, self.cell_address(next()?)?]);
        }
        let mut accumulates = next()?;
        let mut disabled_rows = Vec::new();
        if let Operand::Vector(_) = accumulates {
            disabled_rows =
                self.vector_operand(accumulates, "b32", QUARTERS * form.blocks, Binding::Source)?;
            accumulates = next()?;
        }
        let (c_shift, zero_columns) = match rest {
            [] => (0, None),
            [descriptor] if form.stationary => (0, Some(self.source(descriptor, "b64")?)),
            &[Operand::Int(shift @ 0..16)] if matches!(form.kind, Kind::F16 | Kind::Tf32) => {
                (shift as i32, None)
            }
            _ => return invalid("it has the wrong number or kind of operands"),
        };
        Ok(Tcgen05Mma {
            form,
            d: self.cell_address(d)?,
            a: match a {
                Operand::Address(_) => FactorA::TensorMemory(self.cell_address(a)?),
                _ => FactorA::Descriptor(self.source(a, "b64")?),
            },
            b_descriptor: self.source(b, "b64")?,
            metadata,
            instruction,
            scales,
            disabled_rows,
            accumulates: self.source(accumulates, "pred")?,
            c_shift,
            zero_columns,
        })
    }
}

/// Takes the modifiers of `tcgen05.mma`.
fn take_form(modifiers: &mut Modifiers, blocks: usize) -> Decoded<Form> {
    let Some(kind) = modifiers.take_with(Kind::named) else { return unsupported("this kind") };
    let Some(scales) = kind.take_scale_count(modifiers) else {
        return invalid("its kind does not go with this size of scale vector");
    };
    // A collector only lets a GPU reuse a factor that has not changed, so it makes no difference here.
    modifiers.take_with(|word| word.strip_prefix("collector::"));
    let form = Form { kind, blocks, sparse: modifiers.take("sp"), stationary: modifiers.take("ws"), scales };
    if form.stationary && (blocks > 1 || scales > 0) {
        return invalid("`.ws` goes with neither `.cta_group::2` nor block scaling");
    }
    Ok(form)
}

/// Takes the operation and the type of `tcgen05.ld.red`.
fn take_reduction(modifiers: &mut Modifiers) -> Decoded<Reduction> {
    let ty = modifiers.take_type_name()?;
    let mut words = vec![modifiers.take_one_of(&["min", "max"]).unwrap_or_default()];
    words.extend(["abs", "NaN"].into_iter().filter(|word| modifiers.take(word)));
    reduction(&words, ty)
}
