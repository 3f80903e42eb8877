//! Finds the texels behind a texture or a surface object, and asks a GPU's driver how one is made.
//!
//! From here on a capture treats the object as a pointer to its texels. Where those are not side by side in plain
//! memory, it takes a *copy* of them, which gets an address that no real memory has.

use std::mem::offset_of;
use std::ops::Range;

use cudarc::driver::sys::{
    self, CUDA_ARRAY3D_DESCRIPTOR as ArrayDescription, CUDA_MEMCPY3D as Transfer,
    CUDA_RESOURCE_DESC as Resource, CUDA_TEXTURE_DESC as Description, CUarray_format as Format, CUmemorytype,
    CUresourcetype,
};

use super::borders::BorderColours;
use super::launch::Contents;
use super::memory::ProgramMemory;
use super::thread::{Memory, Thread, array, space, word};
use super::{Result, refusal};
use crate::blob::ContentId;
use crate::plan::{AddressMode, Sampling, Texture, TextureShape};
use crate::tensor::DType;

const FORMATS: [(Format, DType); 8] = [
    (Format::CU_AD_FORMAT_UNSIGNED_INT8, DType::U8),
    (Format::CU_AD_FORMAT_UNSIGNED_INT16, DType::U16),
    (Format::CU_AD_FORMAT_UNSIGNED_INT32, DType::U32),
    (Format::CU_AD_FORMAT_SIGNED_INT8, DType::I8),
    (Format::CU_AD_FORMAT_SIGNED_INT16, DType::I16),
    (Format::CU_AD_FORMAT_SIGNED_INT32, DType::I32),
    (Format::CU_AD_FORMAT_HALF, DType::F16),
    (Format::CU_AD_FORMAT_FLOAT, DType::F32),
];

/// A texture or a surface of a program's.
pub struct Object {
    pub texture: Texture,
    pub texels: Texels,
}

#[derive(Clone, Copy, serde::Serialize)]
pub enum Texels {
    /// They are in plain memory, from this address on.
    At(u64),
    /// They are in the CUDA array with this handle.
    InArray(u64),
}

impl Object {
    /// Refuses what a workspace cannot describe.
    pub fn check_is_describable(&self) -> Result<()> {
        let has_payload = |bits: &u32| f32::from_bits(*bits).is_nan() && *bits != f32::NAN.to_bits();
        if self.texture.gives_floats()
            && self.texture.sampling.is_some_and(|it| it.has_border() && it.border.iter().any(has_payload))
        {
            return Err(refusal("its texture's border colour is a NaN with a sign or a payload"));
        }
        Ok(())
    }

    fn row_bytes(&self) -> u64 {
        self.texture.size[0] * self.texture.texel_bytes()
    }

    pub fn needs_copy(&self) -> bool {
        matches!(self.texels, Texels::InArray(_))
            || self.texture.size[1] > 1 && self.texture.pitch != self.row_bytes()
    }

    /// Returns where a capture has the texels. Every launch that uses the same texels finds them at the same addresses.
    pub fn addresses(&self) -> Range<u64> {
        let bytes = texel_bytes(&self.texture);
        let start = match self.texels {
            Texels::At(address) if !self.needs_copy() => address,
            texels => {
                let hash = ContentId::of_value(&(texels, self.texture.pitch, bytes));
                1 << 62 | crate::bytes::little_endian(&hash.0[..3]) << 38
            }
        };
        start..start + bytes
    }

    /// Reads the texels side by side.
    pub fn read(&self, memory: &mut dyn ProgramMemory) -> Result<Contents> {
        let start = match self.texels {
            Texels::InArray(handle) => return memory.read_array(handle, &self.texture),
            Texels::At(start) => start,
        };
        let (pitch, row) = (self.texture.pitch, self.row_bytes());
        let rows = self.texture.size[1] * self.texture.size[2];
        let spread = memory.read_device(start..start + (rows - 1) * pitch + row)?;
        Ok(Contents((0..rows).flat_map(|y| spread.slice(y * pitch..y * pitch + row)).collect()))
    }
}

/// Returns the size of a texture's texels when they are side by side.
pub fn texel_bytes(texture: &Texture) -> u64 {
    texture.size.iter().product::<u64>() * texture.texel_bytes()
}

fn element(format: u32) -> Result<DType> {
    let known = FORMATS.iter().find(|(known, _)| *known as u32 == format);
    known.map(|(_, dtype)| *dtype).ok_or_else(|| refusal(format!("its texture has the format {format:#x}")))
}

impl Thread<'_> {
    /// Returns the object that has this handle.
    pub fn texture(&mut self, handle: u64, is_surface: bool, borders: &BorderColours) -> Result<Object> {
        let function = if is_surface { "cuSurfObjectGetResourceDesc" } else { "cuTexObjectGetResourceDesc" };
        let resource = self.description(function, size_of::<Resource>(), handle)?;
        // Each member of the union starts with its memory. The two kinds of plain memory go on alike.
        let union = offset_of!(Resource, res);
        let (memory, kind) = (resource.u64(union), resource.u32(offset_of!(Resource, resType)));
        let mut object = if kind == CUresourcetype::CU_RESOURCE_TYPE_ARRAY as u32 {
            Object { texture: self.array(memory)?, texels: Texels::InArray(memory) }
        } else if kind == CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY as u32 {
            return Err(refusal("its texture has mipmaps"));
        } else {
            let (dtype, channels) = (element(resource.u32(union + 8))?, resource.u32(union + 12));
            let [length, height, pitch] = [16, 24, 32].map(|offset| resource.u64(union + offset));
            let (shape, size, pitch) = if kind == CUresourcetype::CU_RESOURCE_TYPE_LINEAR as u32 {
                (TextureShape::Linear, [length / (dtype.size() * u64::from(channels.max(1))), 1, 1], length)
            } else {
                (TextureShape::Plain(2), [length, height, 1], pitch)
            };
            let texture = Texture { dtype, channels, shape, size, pitch, sampling: None };
            Object { texture, texels: Texels::At(memory) }
        };
        if !is_surface {
            let mut sampling = self.sampling(handle, &object.texture)?;
            if sampling.has_border() {
                sampling.border = borders.of(self, handle)?;
            }
            object.texture.sampling = Some(sampling);
        }
        Ok(object)
    }

    /// Calls a function whose parameters are a struct that it fills, and a handle.
    fn description(&mut self, function: &'static str, bytes: usize, handle: u64) -> Result<Memory> {
        Ok(Memory(self.driver(function, vec![space(bytes), word(handle)])?.buffers.remove(0)))
    }

    fn array(&mut self, handle: u64) -> Result<Texture> {
        let given = self.description("cuArray3DGetDescriptor_v2", size_of::<ArrayDescription>(), handle)?;
        let extent = [
            offset_of!(ArrayDescription, Width),
            offset_of!(ArrayDescription, Height),
            offset_of!(ArrayDescription, Depth),
        ];
        let extent @ [width, height, depth] = extent.map(|offset| given.u64(offset));
        let has = |flag: u32| given.u32(offset_of!(ArrayDescription, Flags)) & flag != 0;
        let axes = if height == 0 { 1 } else { 2 };
        let shape = match (has(sys::CUDA_ARRAY3D_LAYERED), has(sys::CUDA_ARRAY3D_CUBEMAP)) {
            (false, false) => TextureShape::Plain(if depth == 0 { axes } else { 3 }),
            (true, false) => TextureShape::Layered(axes),
            (false, true) => TextureShape::Cube,
            (true, true) => TextureShape::LayeredCube,
        };
        let dtype = element(given.u32(offset_of!(ArrayDescription, Format)))?;
        let channels = given.u32(offset_of!(ArrayDescription, NumChannels));
        let pitch = width * dtype.size() * u64::from(channels);
        Ok(Texture {
            dtype,
            channels,
            shape,
            size: extent.map(|length| length.max(1)),
            pitch,
            sampling: None,
        })
    }

    fn sampling(&mut self, handle: u64, texture: &Texture) -> Result<Sampling> {
        let given = self.description("cuTexObjectGetTextureDesc", size_of::<Description>(), handle)?;
        let has = |flag: u32| given.u32(offset_of!(Description, flags)) & flag != 0;
        let is_linear = given.u32(offset_of!(Description, filterMode)) == 1;
        if has(sys::CU_TRSF_SRGB) || is_linear && has(sys::CU_TRSF_SEAMLESS_CUBEMAP) {
            return Err(refusal("its texture is in sRGB, or filters across the faces of a cubemap"));
        }
        let modes = [AddressMode::Wrap, AddressMode::Clamp, AddressMode::Mirror, AddressMode::Border];
        let mode =
            |axis: usize| modes[given.u32(offset_of!(Description, addressMode) + 4 * axis) as usize % 4];
        let is_narrow_integer = !texture.dtype.is_float() && texture.dtype.size() < 4;
        Ok(Sampling {
            is_linear,
            address: std::array::from_fn(mode),
            has_normalized_coordinates: has(sys::CU_TRSF_NORMALIZED_COORDINATES),
            has_normalized_values: is_narrow_integer && !has(sys::CU_TRSF_READ_AS_INTEGER),
            border: [0; 4],
        })
    }

    pub fn read_array(&mut self, handle: u64, texture: &Texture) -> Result<Contents> {
        let bytes = texel_bytes(texture);
        // The driver is given the destination inside a struct, so that must be memory of the program's own.
        let host = self.call("malloc", vec![word(bytes)])?.value;
        if host == 0 {
            return Err(refusal("the program has no room for a copy of its texture"));
        }
        let mut transfer = vec![0u64; size_of::<Transfer>() / 8];
        // Each of these fields has a word of its own.
        for (offset, value) in [
            (offset_of!(Transfer, srcMemoryType), CUmemorytype::CU_MEMORYTYPE_ARRAY as u64),
            (offset_of!(Transfer, srcArray), handle),
            (offset_of!(Transfer, dstMemoryType), CUmemorytype::CU_MEMORYTYPE_HOST as u64),
            (offset_of!(Transfer, dstHost), host),
            (offset_of!(Transfer, dstPitch), texture.pitch),
            (offset_of!(Transfer, dstHeight), texture.size[1]),
            (offset_of!(Transfer, WidthInBytes), texture.pitch),
            (offset_of!(Transfer, Height), texture.size[1]),
            (offset_of!(Transfer, Depth), texture.size[2]),
        ] {
            transfer[offset / 8] = value;
        }
        let copied = self.driver("cuMemcpy3D_v2", vec![array(&transfer)]);
        let texels = copied.and_then(|_| self.read(host, bytes as usize));
        self.call("free", vec![word(host)])?;
        Ok(Contents(texels?.0))
    }
}
