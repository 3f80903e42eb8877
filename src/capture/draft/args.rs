//! Writes a launch's parameters as `args`.

use std::fmt::Write;

use super::text::{Renderer, list};
use super::{Step, types};
use crate::intercept::launch::{Param, is_zero};
use crate::intercept::tensor_map::{self, TensorMap};
use crate::kernel::ParamType;
use crate::kernel::inference::ParamKind;
use crate::plan::Im2col;
use crate::tensor::DType;

impl Renderer<'_, '_> {
    /// Returns the items of `args`, a line to an item.
    pub fn args(&mut self, step: &Step) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, param) in step.launch.params.iter().enumerate() {
            let name = step.param_names.get(index).filter(|name| !name.starts_with("param_"));
            let declared = step.kernel.inferred.cpp_types.as_ref().map(|types| &types[index]);
            let about =
                declared.into_iter().chain(name).map(|text| format!(" {text:.80}")).collect::<String>();
            let whole = self.whole(step, index, param, name);
            let says_more = !about.is_empty()
                && !whole.as_ref().is_some_and(|arg| arg.trim_end_matches('}').ends_with(about.trim()));
            let about =
                if says_more { format!("  #{}", crate::scaffold::comment(&about)) } else { String::new() };
            match whole {
                Some(arg) => lines.push(format!("- {arg}{about}")),
                None => {
                    lines.extend([format!("- size: {}{about}", param.bytes.len()), "  struct:".into()]);
                    let members = self.members(param, &step.kernel.inferred.param_kinds[index]);
                    for (at, member) in members {
                        lines.push(format!(
                            "    - {{at: {at}, {member}}}{}",
                            self.short_map_note(param, at).unwrap_or_default()
                        ));
                    }
                }
            }
        }
        lines
    }

    /// Describes the tensor map that starts at a member, if it is one that stays as members.
    fn short_map_note(&self, param: &Param, at: usize) -> Option<String> {
        let map = TensorMap::decode_short(&param.bytes[at..]).filter(|_| param.pointers.contains(&at))?;
        let buffer = &self.draft.buffers[self.draft.buffer_at(map.buffer)?];
        let (shape, tile) =
            (Vec::from_iter(map.dims.iter().rev()), Vec::from_iter(map.box_dims.iter().rev()));
        (map.span() <= buffer.length())
            .then(|| format!("  # starts a 64-byte tensor map of {}, box {}", list(&shape), list(&tile)))
    }

    /// Writes a parameter that is one pointer, one number or one tensor map.
    fn whole(&mut self, step: &Step, index: usize, param: &Param, name: Option<&String>) -> Option<String> {
        let bytes = &param.bytes;
        if let ([(0, map)], tensor_map::BYTES) = (&param.tensor_maps[..], bytes.len()) {
            return Some(format!("{{{}}}", self.tensor_map(map)?));
        }
        if let (Some(texture), 8) = (param.texture_at(0), bytes.len()) {
            return Some(format!("{{{}}}", self.texture(param.word(0), texture)?));
        }
        if bytes.len() == 8 && param.pointers == [0] {
            return Some(match self.pointer(param.word(0))? {
                (buffer, 0) => buffer,
                (buffer, offset) => format!("{{pointer: {buffer}, byte_offset: {offset}}}"),
            });
        }
        let kernel = &step.kernel;
        let ty = kernel.entry.params[index].ty;
        let is_typed = kernel.inferred.cpp_types.is_some() || kernel.facts.is_some();
        let may_be_pointer = match &kernel.inferred.cpp_types {
            Some(types) => {
                types[index].trim_end_matches(" restrict").trim_end_matches(" const").ends_with('*')
            }
            None => is_typed || ty != ParamType::Bits,
        };
        let dtype = match &kernel.inferred.param_kinds[index] {
            ParamKind::Pointer(_) | ParamKind::Unused if bytes == &[0; 8] && may_be_pointer => {
                return Some("null".into());
            }
            ParamKind::Number(dtype) if dtype.is_float() && ty == ParamType::Integer => integer(bytes.len())?,
            ParamKind::Number(dtype) if is_typed && dtype.size() == bytes.len() as u64 => *dtype,
            ParamKind::Struct(_) => return None,
            _ if ty == ParamType::Bits && bytes.len() == 4 => guess(bytes),
            _ => integer(bytes.len())?,
        };
        Some(match (number(dtype, bytes), name) {
            (Some(value), Some(name)) => format!("{{{dtype}: {}}}", self.var(name, value)),
            (Some(value), None) => format!("{{{dtype}: {value}}}"),
            (None, _) => format!("{{{}}}", raw(bytes)),
        })
    }

    /// Writes a struct's members, each with its offset. Where the kernel's code does not show them, they are its pointers
    /// and its other 32-bit words that are not zero.
    fn members(&mut self, param: &Param, kind: &ParamKind) -> Vec<(usize, String)> {
        let known = if let ParamKind::Struct(members) = kind { &members[..] } else { &[] };
        let mut members = Vec::new();
        let mut at = 0;
        while at < param.bytes.len() {
            let rest = &param.bytes[at..];
            let map = param.tensor_maps.iter().find(|(offset, _)| *offset == at);
            let stated = known.iter().find(|(offset, _)| *offset as usize == at).map(|(_, kind)| kind);
            let later =
                known.iter().map(|(offset, _)| *offset as usize).chain(param.pointers.iter().copied());
            let room =
                later.filter(|offset| *offset > at).map(|offset| offset - at).fold(rest.len(), usize::min);
            let (size, member) = if let Some(member) = map.and_then(|(_, map)| self.tensor_map(map)) {
                (tensor_map::BYTES, Some(member))
            } else if let Some(texture) = param.texture_at(at) {
                (8, self.texture(param.word(at), texture))
            } else if param.pointers.contains(&at)
                && let Some((buffer, offset)) = self.pointer(param.word(at))
            {
                let offset = if offset == 0 { String::new() } else { format!(", byte_offset: {offset}") };
                (8, Some(format!("pointer: {buffer}{offset}")))
            } else if let Some(ParamKind::Number(dtype)) = stated
                && dtype.size() as usize <= room
            {
                (dtype.size() as usize, Some(scalar(*dtype, &rest[..dtype.size() as usize])))
            } else {
                let bytes = &rest[..room.min(4 - at % 4)];
                let member = if bytes.len() == 4 { scalar(guess(bytes), bytes) } else { raw(bytes) };
                (bytes.len(), (at == 0 || !is_zero(bytes)).then_some(member))
            };
            members.extend(member.map(|member| (at, member)));
            at += size;
        }
        members
    }

    /// Returns the name of the buffer that an address is in, and its offset there.
    fn pointer(&self, address: u64) -> Option<(String, u64)> {
        let index = self.draft.buffer_at(address)?;
        Some((self.buffer_names[index].clone(), address - self.draft.buffers[index].start))
    }

    /// Returns the name of a buffer or a view that is the tensor of a map, with elements of `dtype`.
    pub fn mapped_buffer(&mut self, map: &TensorMap, dtype: DType) -> Option<String> {
        let index = self.draft.buffer_at(map.buffer)?;
        let buffer = &self.draft.buffers[index];
        let (offset, size) = (map.buffer - buffer.start, dtype.size());
        if offset.saturating_add(map.span()) > buffer.length() || map.strides.contains(&0) {
            return None;
        }
        let mut shape: Vec<u64> = map.dims.iter().rev().copied().collect();
        *shape.last_mut()? = map.row_bytes() / size;
        let strides: Vec<u64> = map.strides.iter().rev().map(|stride| stride / size).chain([1]).collect();
        let is_dense = (1..shape.len()).all(|axis| strides[axis - 1] == strides[axis] * shape[axis]);
        if is_dense && shape == buffer.shape() && dtype == buffer.dtype {
            return Some(self.buffer_names[index].clone());
        }
        let mut keys =
            format!("offset: {}, type: {dtype}, shape: {}", offset / buffer.dtype.size(), list(&shape));
        if !is_dense {
            write!(keys, ", strides: {}", list(&strides)).ok()?;
        }
        Some(self.view(index, "mapped", &keys))
    }

    /// Writes a tensor map, if a view of its buffer can describe it.
    fn tensor_map(&mut self, map: &TensorMap) -> Option<String> {
        if !self.draft.style.names_tensor_maps {
            return None;
        }
        let name = self.mapped_buffer(map, map.dtype)?;
        let reversed = |sizes: &[u32]| list(&Vec::from_iter(sizes.iter().rev()));
        let copied = match &map.im2col {
            None => format!("box: {}", reversed(&map.box_dims)),
            Some(Im2col { pixels, lower_corner, upper_corner }) => {
                let [lower, upper] =
                    [lower_corner, upper_corner].map(|it| list(&Vec::from_iter(it.iter().rev())));
                let channels = map.box_dims[0];
                format!(
                    "im2col: {{channels: {channels}, pixels: {pixels}, lower_corner: {lower}, upper_corner: {upper}}}"
                )
            }
        };
        let mut keys = vec![format!("buffer: {name}"), copied];
        for (key, bytes, default) in [
            ("swizzle", map.swizzle, 0),
            ("swizzle_atom", map.swizzle_atom, 16),
            ("interleave", map.interleave, 0),
            ("l2_promotion", map.l2_promotion, 0),
        ] {
            keys.extend((bytes != default).then(|| format!("{key}: {bytes}")));
        }
        if map.element_strides.iter().any(|stride| *stride != 1) {
            keys.push(format!("element_strides: {}", reversed(&map.element_strides)));
        }
        keys.extend(map.nan_fill.then(|| "oob_fill: nan".into()));
        keys.extend(map.tf32.then(|| "type: tf32".into()));
        keys.extend(map.packing.map(|packing| format!("type: {}", packing.name())));
        Some(format!("tensor_map: {{{}}}", keys.join(", ")))
    }
}

fn integer(bytes: usize) -> Option<DType> {
    [DType::U8, DType::I16, DType::I32, DType::I64].into_iter().find(|dtype| dtype.size() == bytes as u64)
}

/// Chooses how to show a 32-bit word. Either way it has the same bits.
fn guess(bytes: &[u8]) -> DType {
    if types::looks_like(bytes, DType::F32) { DType::F32 } else { DType::I32 }
}

/// Writes a number, unless its text would not give the same bits back.
pub fn number(dtype: DType, bytes: &[u8]) -> Option<String> {
    let value = dtype.load(bytes, 0);
    let is_negative_zero = value.as_f64() == 0.0 && !is_zero(bytes);
    let is_odd_bool = dtype == DType::Bool && bytes[0] > 1;
    (value.as_f64().is_finite() && !is_negative_zero && !is_odd_bool).then(|| dtype.show(value))
}

fn scalar(dtype: DType, bytes: &[u8]) -> String {
    number(dtype, bytes).map_or_else(|| raw(bytes), |value| format!("{dtype}: {value}"))
}

fn raw(bytes: &[u8]) -> String {
    format!("bytes: \"{}\"", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}
