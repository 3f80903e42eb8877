//! Decodes the instructions for textures and surfaces: `tex`, `tld4`, `txq`, `suld`, `sust` and `suq`.

use super::operand::Binding;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{
    Action, CoordinateKind, Outside, RareAction, Reg, TextureAction, TextureActionKind,
};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::kernel::ptx::{Operand, type_bytes};

/// An instruction's geometry, such as `.a2d`.
#[derive(Clone, Copy)]
struct Geometry {
    axes: usize,
    is_layered: bool,
    is_cube: bool,
}

fn take_geometry(modifiers: &mut Modifiers) -> Decoded<Geometry> {
    let Some(name) = modifiers.take_one_of(&["1d", "2d", "3d", "a1d", "a2d", "cube", "acube"]) else {
        return unsupported("this geometry");
    };
    let axes = match name.trim_start_matches('a') {
        "1d" => 1,
        "2d" => 2,
        _ => 3,
    };
    Ok(Geometry { axes, is_layered: name.starts_with('a'), is_cube: name.ends_with("cube") })
}

impl Decoder<'_> {
    pub(super) fn decode_texture(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let action = match modifiers.opcode {
            "tex" | "tld4" => self.decode_fetch(modifiers, operands)?,
            "txq" | "suq" => self.decode_size_query(modifiers, operands)?,
            _ => self.decode_surface_access(modifiers, operands)?,
        };
        Ok(RareAction::Texture(action).into())
    }

    fn decode_fetch(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<TextureAction> {
        let ([results, address], rest) = split_operands(operands)?;
        // No texture has mipmaps, so the operands that choose a level make no difference.
        let level_operands = match modifiers.take_one_of(&["base", "level", "grad"]) {
            Some("level") => 1,
            Some("grad") => 2,
            _ => 0,
        };
        if rest.len() > level_operands {
            return unsupported("an offset or a depth comparison");
        }
        let gathered_channel =
            modifiers.take_with(|word| ["r", "g", "b", "a"].iter().position(|name| *name == word));
        if gathered_channel.is_some() != (modifiers.opcode == "tld4") {
            return invalid("`tld4`, and no other instruction, needs a channel");
        }
        let geometry = take_geometry(modifiers)?;
        let (result_type, coordinate_type) = (modifiers.take_type_name()?, modifiers.take_type_name()?);
        if !modifiers.take("v4") || type_bytes(result_type) != Some(4) {
            return unsupported("results in half precision");
        }
        let coordinates = match coordinate_type {
            "f32" if geometry.is_cube => CoordinateKind::Direction,
            "f32" => CoordinateKind::Float,
            "s32" if !geometry.is_cube => CoordinateKind::Integer,
            _ => return invalid(format!("its coordinates cannot be `.{coordinate_type}`")),
        };
        let (results, flag) = match results {
            Operand::Pair(pair) => (&pair[0], &pair[1]),
            _ => (results, &Operand::Sink),
        };
        let registers = self.vector_operand(results, result_type, 4, Binding::Result)?;
        let kind = TextureActionKind::Fetch {
            coordinates,
            gathered_channel,
            is_resident: self.result(flag, "pred")?.slot,
        };
        self.with_address(address, geometry, coordinate_type, registers, kind)
    }

    fn decode_surface_access(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<TextureAction> {
        if !modifiers.take("b") {
            return unsupported("a formatted store");
        }
        let stores = modifiers.opcode == "sust";
        let [first, second] = exact_operands(operands)?;
        let (address, data) = if stores { (first, second) } else { (second, first) };
        let geometry = take_geometry(modifiers)?;
        modifiers.ignore(&["ca", "cg", "cs", "cv", "wb", "wt"]);
        let count = match modifiers.take_one_of(&["v2", "v4"]) {
            Some("v2") => 2,
            Some(_) => 4,
            None => 1,
        };
        let outside = match modifiers.take_one_of(&["trap", "clamp", "zero"]) {
            Some("clamp") => Outside::Clamps,
            Some("zero") => Outside::IsIgnored,
            _ => Outside::Traps,
        };
        let ty = modifiers.take_type_name()?;
        let Some(width) = type_bytes(ty).filter(|width| *width <= 8 && *width as usize * count <= 16) else {
            return invalid("it moves more than 16 bytes");
        };
        let binding = if stores { Binding::SourceOfAnyClass } else { Binding::ResultOfAnyClass };
        let registers = self.vector_operand(data, ty, count, binding)?;
        self.with_address(
            address,
            geometry,
            "s32",
            registers,
            TextureActionKind::Surface { stores, width, outside },
        )
    }

    fn decode_size_query(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<TextureAction> {
        let Some(axis) =
            modifiers.take_with(|word| ["width", "height", "depth"].iter().position(|name| *name == word))
        else {
            return unsupported("a query of anything but a size");
        };
        modifiers.ignore(&["b32"]);
        let [result, Operand::Address(address)] = exact_operands(operands)? else {
            return invalid("it needs a handle in brackets");
        };
        let [object] = exact_operands(address)?;
        let (object, registers) = (self.source(object, "u64")?, vec![self.result(result, "b32")?]);
        Ok(TextureAction {
            object,
            layer: None,
            coordinates: Vec::new(),
            registers,
            kind: TextureActionKind::Size(axis),
        })
    }

    /// Binds `[handle, {layer, x, y}]`, and completes the action.
    fn with_address(
        &mut self,
        address: &Operand,
        geometry: Geometry,
        ty: &str,
        registers: Vec<Reg>,
        kind: TextureActionKind,
    ) -> Decoded<TextureAction> {
        let Operand::Address(address) = address else {
            return invalid("it needs a handle and coordinates in brackets");
        };
        let [object, items] = &address[..] else { return unsupported("a separate sampler") };
        let object = self.source(object, "u64")?;
        let mut items = match items {
            Operand::Vector(items) => items.iter(),
            scalar => std::slice::from_ref(scalar).iter(),
        };
        // A list of three is padded to four, and the last is ignored.
        if items.len() < geometry.axes + usize::from(geometry.is_layered) {
            return invalid("it has too few coordinates");
        }
        let mut layer = None;
        if geometry.is_layered
            && let Some(item) = items.next()
        {
            layer = Some(self.source(item, "u32")?);
        }
        let coordinates =
            items.take(geometry.axes).map(|item| self.source(item, ty)).collect::<Decoded<_>>()?;
        Ok(TextureAction { object, layer, coordinates, registers, kind })
    }
}
