//! Gives buffers their types and shapes, from PyTorch, the signature, tensor maps and the PTX, or else from their values.

use super::textures::buffer_shape;
use super::{Buffer, Draft, Pointer};
use crate::intercept::launch::KnownTensor;
use crate::intercept::tensor_map::TensorMap;
use crate::kernel::flow::Pointee;
use crate::kernel::inference::ParamKind;
use crate::plan::Texture;
use crate::tensor::{DType, element_count};

const SAMPLES: usize = 4096;
/// Nearly all of a real tensor's values have a magnitude in this range, and few random bit patterns do.
const USUAL_MAGNITUDES: std::ops::Range<f64> = 1e-12..1e9;

impl Draft<'_> {
    /// Types each buffer that has only a guess. A buffer that has been cut may get a better one, having lost other data.
    pub fn assign_types(&mut self) {
        assign_stated(self);
        assign_guesses(self);
    }

    /// Returns whether the program's framework has a tensor in a buffer.
    pub fn has_tensor(&self, buffer: usize) -> bool {
        !tensors_in(self, &self.buffers[buffer]).is_empty()
    }
}

fn assign_stated(draft: &mut Draft) {
    for index in 0..draft.buffers.len() {
        let buffer = &draft.buffers[index];
        if !buffer.can_be_retyped() {
            continue;
        }
        let Some(dtype) = stated_type(draft, index).filter(|dtype| fits(buffer, *dtype)) else { continue };
        let shape = stated_shape(draft, index, dtype);
        let buffer = &mut draft.buffers[index];
        (buffer.dtype, buffer.is_type_guessed, buffer.shape) = (dtype, false, shape);
    }
}

fn assign_guesses(draft: &mut Draft) {
    let typed = draft.buffers.iter().filter(|buffer| !buffer.is_type_guessed);
    let peers: Vec<_> = typed.map(|buffer| (buffer.dtype, buffer.length(), buffer.shape.clone())).collect();
    for buffer in draft.buffers.iter_mut().filter(|buffer| buffer.can_be_retyped()) {
        let mut candidates = peers.iter().map(|(dtype, ..)| *dtype).chain([DType::Bf16, DType::F32]);
        let guess = if buffer.holds_pointers {
            Some(DType::U64)
        } else {
            candidates.find(|dtype| fits(buffer, *dtype) && looks_like(buffer.after.bytes(), *dtype))
        };
        let single_number =
            [DType::I32, DType::I64].into_iter().find(|dtype| dtype.size() == buffer.length());
        buffer.dtype = guess.or(single_number).filter(|dtype| fits(buffer, *dtype)).unwrap_or(DType::U8);
        let twin =
            peers.iter().find(|(dtype, length, _)| (*dtype, *length) == (buffer.dtype, buffer.length()));
        buffer.shape = twin.and_then(|(.., shape)| shape.clone());
    }
}

fn fits(buffer: &Buffer, dtype: DType) -> bool {
    [buffer.length(), buffer.first - buffer.start].iter().all(|bytes| bytes.is_multiple_of(dtype.size()))
}

/// Lists the tensors in a buffer, those with a name first.
pub fn tensors_in<'d>(draft: &'d Draft, buffer: &Buffer) -> Vec<&'d KnownTensor> {
    let all = draft.steps.iter().flat_map(|step| &step.launch.tensors);
    let mut tensors: Vec<_> =
        all.filter(|tensor| (buffer.first..buffer.end()).contains(&tensor.address)).collect();
    tensors.sort_by_key(|tensor| tensor.name.is_none());
    tensors
}

/// Returns the type that the best witnesses agree on.
fn stated_type(draft: &Draft, index: usize) -> Option<DType> {
    let buffer = &draft.buffers[index];
    let pointers: Vec<_> = draft.pointers_into(index).collect();
    let declared: Vec<_> = pointers.iter().filter_map(Pointer::declared_type).collect();
    let of_tensors = tensors_in(draft, buffer).iter().map(|tensor| tensor.dtype).collect();
    // Code often moves values as another type of their size, so these count only if the values agree.
    let used = pointers
        .iter()
        .filter_map(|pointer| pointer.tensor_map().map(|map| map.dtype).or_else(|| pointer.pointee()?.dtype));
    let used = used.filter(|dtype| dtype.is_float() && looks_like(buffer.after.bytes(), *dtype)).collect();
    let witnesses: [Vec<DType>; 3] = [of_tensors, declared, used];
    let best = witnesses.iter().find(|types| !types.is_empty())?;
    // A tolerance must not be applied to pointers.
    best.iter()
        .all(|dtype| *dtype == best[0])
        .then_some(best[0])
        .filter(|dtype| !(buffer.holds_pointers && dtype.is_float()))
}

fn stated_shape(draft: &Draft, index: usize, dtype: DType) -> Option<Vec<u64>> {
    let buffer = &draft.buffers[index];
    let of_tensors = tensors_in(draft, buffer).into_iter().map(|tensor| tensor.shape.clone());
    let maps = draft.pointers_into(index).filter_map(|pointer| pointer.tensor_map());
    let maps = maps.filter(|map| map.buffer == buffer.start && map.strides.is_sorted());
    let textures = draft.pointers_into(index).filter_map(|pointer| pointer.texture().map(buffer_shape));
    let mut shapes = of_tensors
        .chain(textures)
        .chain(maps.map(|map| map.dims.iter().rev().copied().skip_while(|length| *length == 1).collect()));
    shapes.find(|shape: &Vec<u64>| {
        !shape.is_empty() && element_count(shape) == Some(buffer.length() / dtype.size())
    })
}

/// Returns whether bytes could well be floats of this type. Integers and other floats, read as these, seldom are.
pub fn looks_like(bytes: &[u8], dtype: DType) -> bool {
    let count = bytes.len() / dtype.size() as usize;
    if !dtype.is_float() || dtype.size() == 1 {
        return false;
    }
    // An odd step visits both halves of a wider type.
    let indices = (0..count).step_by((count / SAMPLES) | 1);
    let sample: Vec<_> = indices
        .map(|index| (index, dtype.load(bytes, index).as_f64().abs()))
        .filter(|(_, size)| *size != 0.0)
        .collect();
    // Small integers are an f16's subnormal numbers.
    let smallest = if dtype == DType::F16 { half::f16::MIN_POSITIVE.to_f64() } else { 0.0 };
    let usual =
        sample.iter().filter(|(_, size)| USUAL_MAGNITUDES.contains(size) && *size >= smallest).count();
    // The low halves of round f32 numbers are zero.
    let has_even_elements = dtype.size() > 2 || sample.iter().any(|(index, _)| index % 2 == 0);
    usual > 0
        && usual * 100 >= sample.len() * 99
        && has_even_elements
        && !sample.iter().any(|(_, size)| size.is_nan())
}

impl Pointer<'_, '_> {
    /// Returns what the signature and the PTX say that the kernel does with the pointer.
    pub fn pointee(&self) -> Option<Pointee> {
        let kind = match &self.step.kernel.inferred.param_kinds[self.param] {
            ParamKind::Struct(members) => &members.iter().find(|(at, _)| *at as usize == self.offset)?.1,
            kind => kind,
        };
        if let ParamKind::Pointer(pointee) = kind { Some(*pointee) } else { None }
    }

    /// Returns whether the PTX shows that nothing is written through the pointer.
    pub fn is_only_read(&self) -> bool {
        self.pointee().is_some_and(|pointee| pointee.access() == Some("read"))
            || self.texture().is_some_and(|texture| texture.sampling.is_some())
    }

    fn texture(&self) -> Option<&Texture> {
        self.step.launch.params[self.param].texture_at(self.offset)
    }

    fn declared_type(&self) -> Option<DType> {
        if let Some(texture) = self.texture() {
            return Some(texture.dtype);
        }
        let kernel = &self.step.kernel;
        if let Some(triton) = &kernel.triton {
            return triton.params.get(self.param)?.1;
        }
        let declaration = kernel.inferred.cpp_types.as_ref()?[self.param]
            .trim_end_matches(" restrict")
            .trim_end_matches(" const");
        crate::kernel::inference::element_type(declaration.strip_suffix('*')?)
    }

    fn tensor_map(&self) -> Option<TensorMap> {
        let param = &self.step.launch.params[self.param];
        let whole = param.tensor_maps.iter().find(|(at, _)| *at == self.offset).map(|(_, map)| map.clone());
        whole.or_else(|| TensorMap::decode_short(&param.bytes[self.offset..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_look_like_their_own_type_only() {
        let floats: Vec<f32> = (1..2000).map(|i| (i as f32).sin()).collect();
        let round: Vec<f32> = (1..100).map(|i| i as f32).collect();
        let halves: Vec<u16> = floats.iter().map(|value| (value.to_bits() >> 16) as u16).collect();
        let integers: Vec<i32> = (-1000..1000).collect();
        let guesses =
            |bytes: &[u8]| [DType::Bf16, DType::F32].into_iter().find(|dtype| looks_like(bytes, *dtype));
        assert_eq!(guesses(bytemuck::cast_slice(&floats)), Some(DType::F32));
        assert_eq!(guesses(bytemuck::cast_slice(&round)), Some(DType::F32));
        assert_eq!(guesses(bytemuck::cast_slice(&halves)), Some(DType::Bf16));
        assert_eq!(guesses(bytemuck::cast_slice(&integers)), None);
        assert!(!looks_like(&132u32.to_le_bytes(), DType::F16));
    }
}
