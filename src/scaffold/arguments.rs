//! Guesses an argument for each of a kernel's parameters, and a buffer for each pointer.

use super::numba;
use super::values::{Argument, Buffer, PADDED, Shape, Value};
use crate::kernel::flow::{Pointee, TensorUse, TextureUse};
use crate::kernel::inference::{InferredEntry, ParamKind};
use crate::kernel::{Artifact, Declaration, Entry, Param, ParamType, TensorDescriptor};
use crate::tensor::DType;

/// The size of a `CUtensorMap` parameter.
const TENSOR_MAP_BYTES: u32 = 128;
const TENSOR_MAP_ALIGN: u32 = 64;
const POINTER_BYTES: u32 = 8;
const MAX_NAME_LENGTH: usize = 24;
/// A longer run of zero bytes is written by its size.
const MAX_SPELLED_BYTES: u32 = 16;

/// Adds a buffer for a pointer that is no argument, and returns its name.
pub fn add_target(buffers: &mut Vec<Buffer>, name: String, dtype: Option<DType>) -> String {
    let mut builder =
        ArgumentBuilder { buffers: std::mem::take(buffers), next_buffer_name: Some(name), box_bytes: 0 };
    let name = builder.add_buffer(Pointee { dtype, ..Pointee::default() }, None);
    *buffers = builder.buffers;
    name
}

/// Returns the items of `args` for an entry, and the buffers that they name.
pub fn guess(artifact: &Artifact, entry: &Entry, reading: &InferredEntry) -> (Vec<Argument>, Vec<Buffer>) {
    let hints = artifact.hints.as_ref();
    // Triton's scratch pointers come last, and klab passes them itself.
    let user_params = entry.params.len().saturating_sub(hints.map_or(0, |hints| hints.scratch.len()));
    let mut descriptors = hints.into_iter().flat_map(|hints| &hints.descriptors);
    let arrays = numba::arrays(&entry.name, entry.params.len());
    let mut args = Vec::new();
    let mut builder = ArgumentBuilder::default();
    let mut index = 0;
    while index < user_params {
        let param = &entry.params[index];
        builder.next_buffer_name = source_name(param, entry);
        let Guess { value, remark, param_count } =
            if let Some(array) = arrays.iter().find(|array| array.first_param == index) {
                builder.numba_array(array, &reading.param_kinds[index + numba::DATA_POINTER_PARAM])
            } else if param.size == TENSOR_MAP_BYTES
                && let Some(descriptor) = descriptors.next()
            {
                builder.triton_descriptor(descriptor, &reading.param_kinds[index])
            } else {
                builder.single_param(param, reading, index)
            };
        let position = if param_count == 1 {
            index.to_string()
        } else {
            format!("{index} to {}", index + param_count - 1)
        };
        args.push(Argument { value, remark: format!("{position}: {remark}") });
        index += param_count;
    }
    (args, builder.buffers)
}

/// One guessed argument, which fills `param_count` parameters.
struct Guess {
    value: Value,
    remark: String,
    param_count: usize,
}

/// Returns a parameter's name in the source, if the compiler kept it and it can name a buffer.
fn source_name(param: &Param, entry: &Entry) -> Option<String> {
    let name =
        param.source_name().trim_start_matches("__cudaparm_").trim_start_matches(&format!("{}_", entry.name));
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let reserved = [
        "n", "e", "pi", "null", "true", "false", "and", "or", "not", "if", "inf", "nan", "got", "device",
        "kernel",
    ];
    let is_index = name.strip_prefix('i').is_some_and(|axis| axis.bytes().all(|byte| byte.is_ascii_digit()));
    let is_free = !is_index
        && !reserved.contains(&name.to_lowercase().as_str())
        && (param.declaration.is_some() || !name.contains("param"))
        && !name.ends_with(PADDED);
    (is_word && is_free && name.len() <= MAX_NAME_LENGTH).then(|| name.into())
}

/// Makes arguments, and collects the buffers that they need.
#[derive(Default)]
struct ArgumentBuilder {
    buffers: Vec<Buffer>,
    /// The name that the next buffer gets, unless it is taken.
    next_buffer_name: Option<String>,
    /// The bytes of the last tensor map's box.
    box_bytes: u64,
}

impl ArgumentBuilder {
    fn numba_array(&mut self, array: &numba::Array, data_pointer: &ParamKind) -> Guess {
        let pointee = match data_pointer {
            ParamKind::Pointer(pointee) => *pointee,
            _ => Pointee::default(),
        };
        let name = self.add_buffer(Pointee { dtype: Some(array.dtype), ..pointee }, Some(array.rank));
        Guess {
            value: Value::Fixed(format!("{{numba_array: {name}}}")),
            remark: format!("a {}-D array", array.rank),
            param_count: array.param_count(),
        }
    }

    fn triton_descriptor(&mut self, descriptor: &TensorDescriptor, meaning: &ParamKind) -> Guess {
        // Triton gives only the element's size, so this takes the likeliest type of that size.
        let inferred = if let ParamKind::TensorMap(tensor) = meaning { tensor.dtype } else { None };
        let mut candidates = inferred.into_iter().chain([DType::F32, DType::F16]).chain(DType::ALL);
        let dtype = candidates.find(|dtype| dtype.size() == u64::from(descriptor.element_bytes));
        let rank = descriptor.box_shape.len();
        let name = self.add_buffer(Pointee { dtype, ..Pointee::default() }, Some(rank as u32));
        Guess {
            value: Value::Fixed(format!("{{triton_descriptor: {{buffer: {name}}}}}")),
            remark: "a tensor descriptor".into(),
            // A size and a stride for each axis follow the tensor map.
            param_count: 1 + 2 * rank,
        }
    }

    fn single_param(&mut self, param: &Param, reading: &InferredEntry, index: usize) -> Guess {
        let meaning = &reading.param_kinds[index];
        let remark = match &reading.cpp_types {
            _ if let Some(Declaration { name, ty }) = &param.declaration => format!("{ty} {name}"),
            Some(types) => types[index].clone(),
            None if matches!(param.ty, ParamType::Float(_)) || *meaning == ParamKind::Unused => {
                meaning.to_string()
            }
            None => format!("guess: {meaning}"),
        };
        Guess { value: self.argument(meaning, param.size, param.ty), remark, param_count: 1 }
    }

    /// Returns an argument or a struct member of `size` bytes.
    fn argument(&mut self, meaning: &ParamKind, size: u32, ty: ParamType) -> Value {
        match meaning {
            ParamKind::Pointer(pointee) if size == POINTER_BYTES => {
                Value::Fixed(self.add_buffer(*pointee, None))
            }
            ParamKind::Number(dtype) if dtype.is_float() => Value::Float(*dtype),
            ParamKind::Number(dtype) => Value::Integer(*dtype, (dtype.size() < 4).then_some(1)),
            ParamKind::Struct(members) if !members.is_empty() => self.struct_argument(members, size),
            ParamKind::TensorMap(tensor) => self.tensor_map(tensor),
            ParamKind::Texture(texture) => self.texture(texture),
            ParamKind::Unused if size == POINTER_BYTES => Value::Fixed("null".into()),
            ParamKind::Unused if ty == ParamType::Integer => Value::Fixed("0".into()),
            _ => zero_bytes(size),
        }
    }

    /// Returns a struct with the members that the kernel reads, given by offset. Zero bytes fill the gaps between
    /// them.
    fn struct_argument(&mut self, members: &[(u32, ParamKind)], size: u32) -> Value {
        let mut items = Vec::new();
        let mut end = 0u32;
        let mut align = 1;
        for (offset, member) in members {
            let (bytes, member_align) = match member {
                ParamKind::Number(dtype) => (dtype.size() as u32, dtype.size() as u32),
                ParamKind::TensorMap(_) => (TENSOR_MAP_BYTES, TENSOR_MAP_ALIGN),
                _ => (POINTER_BYTES, POINTER_BYTES),
            };
            if *offset < end
                || offset + bytes > size
                || !offset.is_multiple_of(member_align)
                || !size.is_multiple_of(member_align)
            {
                continue;
            }
            if end.next_multiple_of(member_align) < *offset {
                items.push(zero_bytes(offset - end));
            }
            items.push(self.argument(member, bytes, ParamType::Bits));
            end = offset + bytes;
            align = align.max(member_align);
        }
        if end.next_multiple_of(align) < size {
            items.push(zero_bytes(size - end));
        }
        Value::Struct(items)
    }

    /// Returns a tensor map whose box has the number of bytes that the kernel waits for. Nothing shows the box of a
    /// store, so it is taken to be like the one before.
    fn tensor_map(&mut self, tensor: &TensorUse) -> Value {
        let dtype = tensor.dtype.unwrap_or(DType::F32);
        let rank = tensor.rank.clamp(1, 5);
        let pointee =
            Pointee { dtype: Some(dtype), read: tensor.read, written: tensor.written, ..Pointee::default() };
        // With more axes of length `n`, a buffer would be too large unless `n` were smaller than a tile.
        let buffer = self.add_buffer(pointee, Some(rank.min(2) as u32));
        if let Some(added) = self.buffers.last_mut() {
            added.shape.outer = &[1; 3][..rank.saturating_sub(2)];
        }
        self.box_bytes = tensor.box_bytes.unwrap_or(self.box_bytes);
        Value::TensorMap { buffer, dtype, rank, box_bytes: self.box_bytes }
    }

    /// Returns a texture or a surface with one layer.
    fn texture(&mut self, texture: &TextureUse) -> Value {
        let TextureUse { dtype, axes, channels, written, .. } = *texture;
        // A surface may be written only in part, so it counts as read too.
        let pointee = Pointee { dtype: Some(dtype), read: true, written, ..Pointee::default() };
        let mut keys = format!("buffer: {}", self.add_buffer(pointee, Some(axes)));
        let (outer, layout): (&[u64], _) = match (texture.is_layered, texture.is_cube) {
            (false, false) => (&[], None),
            (true, false) => (&[1], Some("layered")),
            (false, true) => (&[6], Some("cubemap")),
            (true, true) => (&[1, 6], Some("cubemap")),
        };
        if let Some(added) = self.buffers.last_mut() {
            added.shape = Shape { outer, channels, ..added.shape };
        }
        keys.extend(layout.map(|layout| format!(", layout: {layout}")));
        keys.extend((channels > 1).then(|| format!(", channels: {channels}")));
        // Without a filter, a texture of one axis would be linear memory.
        keys.extend(texture.has_float_coordinates.then_some(", filter: point"));
        Value::Fixed(format!("{{{}: {{{keys}}}}}", texture.noun()))
    }

    /// Adds a buffer that suits how the kernel uses `pointee`, and returns its name. `rank` is given if the
    /// argument fixes it.
    fn add_buffer(&mut self, pointee: Pointee, rank: Option<u32>) -> String {
        let role = match (pointee.read, pointee.written) {
            (true, false) => "in",
            (false, true) => "out",
            _ => "data",
        };
        let is_free = |name: &String| self.buffers.iter().all(|buffer| buffer.name != *name);
        let mut names =
            self.next_buffer_name.take().into_iter().chain((0..).map(|number| format!("{role}{number}")));
        let name = names.find(is_free).unwrap_or_default();
        let dtype = if pointee.holds_pointers { DType::U64 } else { pointee.dtype.unwrap_or(DType::F32) };
        // Random integers are kept small, so that they are also valid as indices.
        let init = match dtype {
            _ if pointee.atomic => Some("zeros"),
            _ if pointee.access() == Some("write") => None,
            _ if dtype.is_float() || dtype == DType::Bool => Some("{uniform: [0, 1]}"),
            _ => Some("{uniform: [0, 15]}"),
        };
        self.buffers.push(Buffer {
            name: name.clone(),
            dtype,
            shape: Shape {
                factor: 1,
                divisor: 1,
                outer: &[],
                channels: 1,
                rank: rank.unwrap_or((!pointee.only_first_element).into()),
                fixed_rank: rank.is_some(),
            },
            access: pointee.access(),
            init,
            margin: 0,
            points_to: None,
        });
        if pointee.holds_pointers {
            let position = self.buffers.len() - 1;
            self.next_buffer_name = Some(format!("{name}_target"));
            let target = self.add_buffer(
                Pointee { dtype: pointee.dtype.filter(|dtype| dtype.size() != 8), ..Pointee::default() },
                None,
            );
            self.buffers[position].points_to = Some(target);
        }
        name
    }
}

fn zero_bytes(bytes: u32) -> Value {
    Value::Fixed(if bytes <= MAX_SPELLED_BYTES {
        format!("{{bytes: \"{}\"}}", "00".repeat(bytes as usize))
    } else {
        format!("{{struct: [{{u8: 0}}], size: {bytes}}}")
    })
}
