//! Executes the instructions for textures and surfaces. Their texels lie in global memory, row after row, so each is
//! checked and observed like any other access.

use super::Executor;
use super::access::Span;
use super::fault::{ExecResult, ThreadFault};
use crate::bytes::little_endian;
use crate::device::cpu::memory::BoundTexture;
use crate::device::cpu::observer::{AccessOrder, Observer};
use crate::device::cpu::program::{CoordinateKind, Outside, Space, TextureAction, TextureActionKind};
use crate::device::cpu::registers::{Mask, lanes};
use crate::device::cpu::sampler::{self, Axis, Neighbours, Sample, Texel};
use crate::diagnostic::Code;
use crate::plan::{Sampling, Texture, TextureShape};

const FACES: u64 = 6;

/// Where one lane's instruction points.
struct Position {
    lane: usize,
    layer: Option<u64>,
    /// The bits of each coordinate. One that the instruction does not have is `None`.
    coordinates: [Option<u32>; 3],
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    pub(super) fn texture(&mut self, action: &TextureAction, active: Mask) -> ExecResult {
        for lane in lanes(active) {
            let registers = &self.warp.registers;
            let handle = action.object.get(registers, lane);
            let position = Position {
                lane,
                layer: action.layer.map(|layer| layer.get(registers, lane) & u64::from(u32::MAX)),
                coordinates: [0, 1, 2]
                    .map(|axis| Some(action.coordinates.get(axis)?.get(registers, lane) as u32)),
            };
            let unknown = |kind: &str| {
                ThreadFault::new(
                    Code::IllegalAddress,
                    lane,
                    format!("{handle:#x} is not the handle of a {kind}"),
                )
            };
            let bound = self.grid.memory.texture(handle);
            let results = match action.kind {
                TextureActionKind::Size(axis) => {
                    [queried_size(&bound.ok_or_else(|| unknown("texture"))?.texture)[axis]; 4]
                }
                TextureActionKind::Fetch { coordinates, gathered_channel, is_resident } => {
                    let sampled = bound.and_then(|bound| Some((bound, bound.texture.sampling?)));
                    let (bound, sampling) = sampled.ok_or_else(|| unknown("texture"))?;
                    self.warp.registers.set_predicate(is_resident, Mask::MAX, 1 << lane);
                    self.fetch(bound, sampling, &position, coordinates, gathered_channel)?.map(u64::from)
                }
                TextureActionKind::Surface { stores, width, outside } => {
                    let bound = bound
                        .filter(|bound| bound.texture.sampling.is_none())
                        .ok_or_else(|| unknown("surface"))?;
                    let mut bytes = [0; 16];
                    let bytes = &mut bytes[..width as usize * action.registers.len()];
                    let span = surface_span(bound, &position, bytes.len() as u32, outside)?;
                    if stores {
                        for (bytes, register) in bytes.chunks_mut(width as usize).zip(&action.registers) {
                            bytes.copy_from_slice(
                                &register.get(registers, lane).to_le_bytes()[..width as usize],
                            );
                        }
                        if let Some(span) = span {
                            self.write_span(span, AccessOrder::Weak, bytes)?;
                        }
                        continue;
                    }
                    if let Some(span) = span {
                        self.read_span(span, AccessOrder::Weak, bytes)?;
                    }
                    let mut values = bytes.chunks(width as usize).map(little_endian);
                    [(); 4].map(|()| values.next().unwrap_or_default())
                }
            };
            for (register, value) in action.registers.iter().zip(results) {
                register.set(&mut self.warp.registers, lane, value);
            }
        }
        Ok(())
    }

    fn fetch(
        &mut self,
        bound: &BoundTexture,
        sampling: Sampling,
        position: &Position,
        kind: CoordinateKind,
        gathered_channel: Option<usize>,
    ) -> ExecResult<[u32; 4]> {
        let texture = &bound.texture;
        check_geometry(texture.shape, position, kind)
            .map_err(|why| ThreadFault::new(Code::KernelFault, position.lane, why))?;
        let mut read = |index: Option<[u64; 3]>| -> ExecResult<Texel> {
            let Some([x, y, z]) = index else { return Ok(Texel::of_border(texture, sampling.border)) };
            let mut bytes = [0; 16];
            let bytes = &mut bytes[..texture.texel_bytes() as usize];
            let span = span_at(bound, position.lane, [x * bytes.len() as u64, y, z], 1);
            self.read_span(span, AccessOrder::Weak, bytes)?;
            Ok(Texel::from_bytes(texture, bytes))
        };
        if kind == CoordinateKind::Integer {
            // Outside the texture, these give zeros in every address mode.
            let Some(index) = index_inside(texture, position) else { return Ok([0; 4]) };
            return Ok(read(Some(index))?.unfiltered(texture));
        }
        if let Some(channel) = gathered_channel {
            let mut results = [0; 4];
            let indices = sampler::gathered(neighbours(texture, &sampling, position, Axis::gathered));
            for (result, index) in results.iter_mut().zip(indices) {
                // Each float goes through the filter alone, which drops a NaN's payload and an `f32` subnormal.
                let sample = Sample { texel: read(index)?, weight: sampler::FULL_WEIGHT, slice: 0 };
                *result = if texture.gives_floats() {
                    sampler::blend(texture, &[sample])[channel]
                } else {
                    sample.texel.unfiltered(texture)[channel]
                };
            }
            return Ok(results);
        }
        let find = if sampling.is_linear { Axis::blended } else { Axis::nearest };
        let mut samples = [Sample::default(); 8];
        let mut count = 0;
        for tap in sampler::footprint(neighbours(texture, &sampling, position, find)) {
            samples[count] = Sample { texel: read(tap.index)?, weight: tap.weight, slice: tap.slice };
            count += 1;
        }
        if sampling.is_linear {
            Ok(sampler::blend(texture, &samples[..count]))
        } else {
            Ok(samples[0].texel.unfiltered(texture))
        }
    }
}

/// Says why an instruction does not suit a texture. A GPU reports none of these, and for most it gives zeros.
fn check_geometry(
    shape: TextureShape,
    position: &Position,
    kind: CoordinateKind,
) -> Result<(), &'static str> {
    let axes = position.coordinates.iter().flatten().count();
    if shape.is_cube() != (kind == CoordinateKind::Direction) {
        return Err("a cubemap must be read with `texCubemap`, and no other texture may be");
    }
    if shape.is_layered() != position.layer.is_some() {
        return Err("a layered texture must be read with a layer, and no other texture may be");
    }
    if (shape == TextureShape::Linear)
        != (kind == CoordinateKind::Integer && axes == 1 && !shape.is_layered())
    {
        return Err("a texture of linear memory must be read with `tex1Dfetch`, and no other texture may be");
    }
    match shape {
        TextureShape::Plain(own) if (own == 3) != (axes == 3) => {
            Err("a texture of three axes must be read with `tex3D`, and no other texture may be")
        }
        TextureShape::Layered(own) if usize::from(own) != axes => {
            Err("a layered texture must be read with as many coordinates as a layer has axes")
        }
        _ => Ok(()),
    }
}

/// Returns the texel that integer coordinates name, if there is one.
fn index_inside(texture: &Texture, position: &Position) -> Option<[u64; 3]> {
    // A negative index is a large one.
    let [x, y, z] = position.coordinates.map(|index| u64::from(index.unwrap_or_default()));
    let index = [x, y, position.layer.unwrap_or(z)];
    index.iter().zip(texture.size).all(|(index, size)| *index < size).then_some(index)
}

/// Finds the texels for a position on each axis, with one of the methods of `Axis`.
fn neighbours(
    texture: &Texture,
    sampling: &Sampling,
    position: &Position,
    find: fn(&Axis, f32) -> Neighbours,
) -> [Neighbours; 3] {
    let along = |axis: usize, coordinate: f32| find(&Axis::new(texture, sampling, axis), coordinate);
    let only = |index: u64| Neighbours::exactly(Some(index));
    let layer = |count: u64| position.layer.unwrap_or_default().min(count - 1);
    let [x, y, z] = position.coordinates.map(|bits| f32::from_bits(bits.unwrap_or_default()));
    let depth = texture.size[2];
    match texture.shape {
        TextureShape::Cube | TextureShape::LayeredCube => {
            let (face, [s, t]) = sampler::cube_face([x, y, z]);
            [along(0, s), along(1, t), only(layer(depth / FACES) * FACES + face)]
        }
        TextureShape::Plain(3) => [along(0, x), along(1, y), along(2, z)],
        TextureShape::Layered(1) => [along(0, x), only(0), only(layer(depth))],
        // A line is a plane of one row, which `tex1D` reads at y = 0.
        _ => [along(0, x), along(1, y), only(layer(depth))],
    }
}

/// Returns the width, height and depth that `txq` and `suq` give. Layers count as the first axis that a layer lacks.
fn queried_size(texture: &Texture) -> [u64; 3] {
    let [width, height, depth] = texture.size;
    let is_texture = texture.sampling.is_some();
    match texture.shape {
        TextureShape::Linear => [width, 0, 0],
        TextureShape::Plain(1) => [width, is_texture.into(), 0],
        TextureShape::Layered(1) => [width, depth, 0],
        TextureShape::Plain(2) => [width, height, 0],
        TextureShape::Cube if is_texture => [width, height, 0],
        TextureShape::LayeredCube if is_texture => [width, height, depth / FACES],
        _ => texture.size,
    }
}

/// Returns the span at a byte of a row of a slice.
fn span_at(
    BoundTexture { texture, base }: &BoundTexture,
    lane: usize,
    [x, y, z]: [u64; 3],
    align: u32,
) -> Span {
    Span { lane, space: Space::Global, address: base + x + (y + z * texture.size[1]) * texture.pitch, align }
}

/// Returns the span of an access to a surface, or `None` if it is outside and is to be ignored.
fn surface_span(
    bound: &BoundTexture,
    position: &Position,
    bytes: u32,
    outside: Outside,
) -> ExecResult<Option<Span>> {
    let [x, y, z] = position.coordinates.map(|bits| i64::from(bits.unwrap_or_default() as i32));
    // Only 16 bits of a layer count.
    let at = [x, y, position.layer.map_or(z, |layer| (layer as u16).into())];
    let [width, height, depth] = bound.texture.size.map(|size| size as i64);
    let (length, row_bytes) = (i64::from(bytes), width * bound.texture.texel_bytes() as i64);
    if x % length != 0 {
        let message = format!("misaligned access of {bytes} bytes at byte {x} of a surface's row");
        return Err(ThreadFault::new(Code::MisalignedAccess, position.lane, message)
            .help("a surface's x coordinate counts bytes, so multiply it by the size of an element"));
    }
    let last = [(row_bytes / length - 1) * length, height - 1, depth - 1];
    let clamped = [0, 1, 2].map(|axis| at[axis].min(last[axis]).max(0));
    let is_inside = clamped == at && row_bytes >= length;
    if !is_inside && outside == Outside::Traps {
        let message = format!(
            "out-of-bounds access at byte {x} of row {y} of slice {} of a surface of {row_bytes} bytes × {height} × {depth}",
            at[2]
        );
        return Err(ThreadFault::new(Code::OutOfBounds, position.lane, message));
    }
    let is_made = is_inside || outside == Outside::Clamps;
    Ok(is_made.then(|| span_at(bound, position.lane, clamped.map(|index| index as u64), 1)))
}
