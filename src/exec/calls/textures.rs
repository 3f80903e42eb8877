//! Texture and surface objects.

use super::Table;
use super::properties::{PITCH_ALIGNMENT, TEXTURE_ALIGNMENT};
use crate::exec::caller::{Caller, Struct};
use crate::exec::error::{CudaError, Result, unserved};
use crate::exec::process::Process;
use crate::exec::textures::ChannelFormat;
use crate::plan::{AddressMode, Sampling, Texture, TextureShape};

/// The bytes of a `cudaResourceDesc` that mean anything, in every release.
const RESOURCE_BYTES: u64 = 64;
/// The bytes of a `cudaTextureDesc` up to `seamlessCubemap`, which came with CUDA 11.6.
const SAMPLING_BYTES: u64 = 68;
/// An array needs this flag to be a surface.
const SURFACE_LOAD_STORE: u32 = 2;

pub const CALLS: Table = &[
    ("cudaCreateTextureObject", create_texture),
    ("cudaCreateTextureObject_v2", create_texture),
    ("cudaCreateSurfaceObject", create_surface),
    ("cudaDestroyTextureObject", destroy),
    ("cudaDestroySurfaceObject", destroy),
    ("cudaGetTextureObjectResourceDesc", describe),
    ("cudaGetTextureObjectTextureDesc", describe),
    ("cudaGetSurfaceObjectResourceDesc", describe),
];

fn create_texture(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, resource, sampling, view] = caller.words();
    if view != 0 {
        return Err(unserved("`cudaCreateTextureObject` with a resource view"));
    }
    let has_seamless = caller.cuda_major() >= 12 || caller.function.ends_with("_v2");
    let resource = caller.read(resource, RESOURCE_BYTES)?;
    let description = caller.read(sampling, SAMPLING_BYTES + if has_seamless { 4 } else { 0 })?;
    let (mut texture, base) = read_resource(process, &resource)?;
    let sampling = read_sampling(&description)?;
    texture.sampling = Some(sampling);
    if sampling.is_linear && !texture.gives_floats() {
        return Err(
            CudaError::InvalidFilterSetting.because("linear filtering needs a texture that gives floats")
        );
    }
    if sampling.has_normalized_values && texture.dtype.size() == 4 {
        return Err(CudaError::InvalidNormSetting.because("only integers of 8 or 16 bits can be normalized"));
    }
    // CUDA checks the filter of linear memory too, and then ignores it.
    if texture.shape == TextureShape::Linear {
        texture.sampling = Some(Sampling { is_linear: false, ..sampling });
    }
    create(process, caller, out, &texture, base, [resource.0, description.0])
}

fn create_surface(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, resource] = caller.words();
    let resource = caller.read(resource, RESOURCE_BYTES)?;
    let (texels, base) = read_resource(process, &resource)?;
    if process.textures.arrays.get(&base).is_none_or(|array| array.flags & SURFACE_LOAD_STORE == 0) {
        return Err(CudaError::InvalidValue
            .because("a surface needs an array with the flag cudaArraySurfaceLoadStore"));
    }
    create(process, caller, out, &texels, base, [resource.0, Vec::new()])
}

fn create(
    process: &mut Process,
    caller: &mut Caller,
    out: u64,
    texture: &Texture,
    base: u64,
    given: [Vec<u8>; 2],
) -> Result {
    let handle = process.device.bind_new_texture(texture, base);
    process.allocations.expose(base);
    process.textures.objects.insert(handle, given);
    caller.write_word(out, handle)
}

/// Reads a `cudaResourceDesc`. Returns its texels, and the address of the first.
fn read_resource(process: &Process, resource: &Struct) -> Result<(Texture, u64)> {
    let base = resource.word(8);
    let is_pitched = match resource.int(0) {
        0 => return Ok((process.textures.array(base)?.texels.clone(), base)),
        1 => return Err(unserved("textures with mipmaps")),
        2 => false,
        3 => true,
        other => return Err(CudaError::InvalidValue.because(format!("{other} is no cudaResourceType"))),
    };
    let (dtype, channels) = ChannelFormat(resource.ints(16)).texel()?;
    let texel_bytes = dtype.size() * u64::from(channels);
    let (shape, size, pitch) = match resource.words(40) {
        [width, height, pitch] if is_pitched => (TextureShape::Plain(2), [width, height, 1], pitch),
        [bytes, ..] => (TextureShape::Linear, [bytes / texel_bytes, 1, 1], bytes),
    };
    let refuse = |reason: String| Err(CudaError::InvalidValue.because(reason));
    if process.allocations.at(base).is_none()
        || size.contains(&0)
        || size.iter().any(|length| *length > 1 << 28)
    {
        return refuse("its memory is not allocated, or its size is 0 or too large".into());
    }
    if !base.is_multiple_of(TEXTURE_ALIGNMENT.into()) {
        return refuse(format!("its address must be a multiple of {TEXTURE_ALIGNMENT}"));
    }
    if is_pitched
        && (!pitch.is_multiple_of(PITCH_ALIGNMENT.into())
            || !(size[0] * texel_bytes..1 << 21).contains(&pitch))
    {
        return refuse(format!(
            "its pitch must hold a row, and be a multiple of {PITCH_ALIGNMENT} below 2 MiB"
        ));
    }
    Ok((Texture { dtype, channels, shape, size, pitch, sampling: None }, base))
}

/// Reads a `cudaTextureDesc`.
fn read_sampling(description: &Struct) -> Result<Sampling> {
    let [modes @ .., filter, read_mode, is_srgb] = description.ints::<6>(0);
    let is_linear = filter == 1;
    if is_srgb != 0 || is_linear && description.int(SAMPLING_BYTES as usize) != 0 {
        return Err(unserved("textures in sRGB, or filtering across the faces of a cubemap"));
    }
    if modes.iter().any(|mode| *mode > 3) || filter > 1 || read_mode > 1 {
        return Err(CudaError::InvalidValue.because("one of its modes does not exist"));
    }
    let address = [AddressMode::Wrap, AddressMode::Clamp, AddressMode::Mirror, AddressMode::Border];
    Ok(Sampling {
        is_linear,
        address: modes.map(|mode| address[mode as usize]),
        has_normalized_coordinates: description.int(40) != 0,
        has_normalized_values: read_mode == 1,
        border: description.ints(24),
    })
}

fn destroy(process: &mut Process, caller: &mut Caller) -> Result {
    let handle = caller.word();
    if handle != 0 && process.textures.objects.remove(&handle).is_none() {
        return Err(CudaError::InvalidValue.because("that object does not exist, or was destroyed"));
    }
    process.device.unbind_texture(handle);
    Ok(())
}

fn describe(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, handle] = caller.words();
    let [resource, sampling] = process.textures.objects.get(&handle).ok_or(CudaError::InvalidValue)?;
    caller.write(out, if caller.function.ends_with("ResourceDesc") { &resource[..] } else { sampling })
}
