//! Decodes tensor copies (`cp.async.bulk.tensor`), and the `tensormap` instructions that edit tensor maps.

use super::atomic_operation::update_named;
use super::copy::{COMPLETE_TX, strip_cache_hints};
use super::operand::Binding;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::matrix::tensor_map::{ELEMENTS, Field, MAP_BYTES};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{
    Action, AtomicOperation, LoadStore, RareAction, Space, TensorCopy, TensorCopyKind, TensorCopyMode,
};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::kernel::ptx::Operand;

impl Decoder<'_> {
    /// Decodes a tensor copy, which is a load if its destination is shared memory, and otherwise a store or a
    /// reduction.
    pub(super) fn decode_tensor_copy(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let mode = modifiers
            .take_with(|word| (word.starts_with("im2col") || word.starts_with("tile")).then_some(word));
        let operands = strip_cache_hints(modifiers, operands);
        let rank = modifiers.take_with(|word| {
            ["1d", "2d", "3d", "4d", "5d"].iter().position(|rank| *rank == word).map(|index| index + 1)
        });
        let loads = modifiers.take_space() == Space::Shared;
        // The source's space follows from the destination's, so it is only taken.
        modifiers.take_space();
        modifiers.ignore(&[if loads { COMPLETE_TX } else { "bulk_group" }]);
        let ([to, from], mut rest) = split_operands(operands)?;
        let (tile, tensor) = if loads { (to, from) } else { (from, to) };
        let (Operand::Address(tensor), Some(rank)) = (tensor, rank) else {
            return invalid("it needs a rank, and a tensor map with coordinates");
        };
        let [map, coordinates] = exact_operands(tensor)?;
        let mbarrier = if loads { rest.split_off_first() } else { None };
        let mode = match (mode, loads, rank) {
            (None | Some("tile"), ..) => TensorCopyMode::Tile,
            (Some("tile::gather4"), true, 2) | (Some("tile::scatter4"), false, 2) => TensorCopyMode::FourRows,
            (Some("im2col_no_offs"), false, 3..) => TensorCopyMode::Im2col(Vec::new()),
            (Some("im2col"), true, 3..) => {
                let Some(offsets) = rest.split_off_first() else { return invalid("it needs im2col offsets") };
                TensorCopyMode::Im2col(self.vector_operand(offsets, "b16", rank - 2, Binding::Source)?)
            }
            (Some(mode), ..) => return unsupported(format!("the mode `.{mode}` in this copy")),
        };
        let flow = if loads {
            let Some(mbarrier) = mbarrier else { return invalid("it needs an mbarrier") };
            TensorCopyKind::Load {
                mbarrier: self.address(mbarrier, Space::Shared)?,
                multicast: self.multicast_mask(modifiers, rest)?,
                signals_pair: self.take_cta_group(modifiers) == 2,
            }
        } else if modifiers.take("reduce") {
            let Some(operation) = modifiers.take_with(Some) else {
                return invalid("it needs an operation such as `.add`");
            };
            TensorCopyKind::Reduce(
                ELEMENTS.iter().map(|&(element, size)| reduction(operation, element, size)).collect(),
            )
        } else {
            TensorCopyKind::Store
        };
        let map = self.bare_address(map, Space::Generic)?;
        let count = if matches!(mode, TensorCopyMode::FourRows) { 5 } else { rank };
        let coordinates = self.vector_operand(coordinates, "s32", count, Binding::Source)?;
        let tile = self.address(tile, Space::Shared)?;
        Ok(RareAction::TensorCopy(TensorCopy { map, coordinates, tile, flow, mode }).into())
    }

    /// Decodes `tensormap.cp_fenceproxy`, and `tensormap.replace`, which becomes a store to one field of the
    /// map.
    pub(super) fn decode_tensor_map(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        if modifiers.take("cp_fenceproxy") {
            modifiers.take_rest();
            let [to, from, Operand::Int(128)] = exact_operands(operands)? else {
                return invalid(format!("its size must be {MAP_BYTES} bytes"));
            };
            self.emit(Action::Converge);
            return Ok(RareAction::CopyTensorMap {
                to: self.address(to, Space::Global)?,
                from: self.address(from, Space::Shared)?,
            }
            .into());
        }
        modifiers.ignore(&["replace", "tile", "b1024"]);
        let space = modifiers.take_space();
        let ty = modifiers.take_type_name()?;
        let (map, axis, value) = match operands {
            [map, value] => (map, None, value),
            [map, Operand::Int(axis), value] => (map, Some(*axis as usize), value),
            _ => return invalid("it takes a map, an optional axis, and a value"),
        };
        let Some(field) = modifiers.take_with(|name| Field::named(name, axis)) else {
            return unsupported("this field");
        };
        let mut address = self.address(map, space)?;
        let registers = vec![self.source(value, ty)?];
        address.offset = address.offset.wrapping_add(field.bytes().start as i64);
        let width = field.bytes().len() as u32;
        Ok(Action::Store(Box::new(LoadStore {
            is_word: false,
            address,
            registers,
            width,
            signed: false,
            strong: false,
        })))
    }
}

/// Returns a tensor copy's reduction for one element type, if it has one. Unlike `red`, it flushes subnormals
/// only if the type ends in `.ftz`.
fn reduction(operation: &str, element: &str, size: u64) -> Option<AtomicOperation> {
    let ty = element.trim_end_matches(".ftz").replace("tf32", "f32");
    let update = update_named(operation, &ty, size as u32).ok()?;
    // A copy uses `apply` in every space.
    Some(if element.ends_with(".ftz") {
        AtomicOperation { apply: update.apply_global, ..update }
    } else {
        update
    })
}
