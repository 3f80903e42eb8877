//! Writes a texture or a surface as an argument.

use super::text::{Renderer, list};
use crate::plan::{AddressMode, Sampling, Texture, TextureShape};

const FACES: u64 = 6;

/// Returns the shape of a buffer that holds a texture's texels.
pub fn buffer_shape(texture: &Texture) -> Vec<u64> {
    let [x, y, z] = texture.size;
    let mut shape = match texture.shape {
        TextureShape::Linear | TextureShape::Plain(1) => vec![x],
        TextureShape::Plain(2) => vec![y, x],
        TextureShape::Layered(1) => vec![z, x],
        TextureShape::LayeredCube => vec![z / FACES, FACES, y, x],
        TextureShape::Plain(_) | TextureShape::Layered(_) | TextureShape::Cube => vec![z, y, x],
    };
    shape.extend((texture.channels > 1).then_some(u64::from(texture.channels)));
    shape
}

impl Renderer<'_, '_> {
    /// Writes the object whose texels start at `address`.
    pub fn texture(&mut self, address: u64, texture: &Texture) -> Option<String> {
        let index = self.draft.buffer_at(address)?;
        let (buffer, shape) = (&self.draft.buffers[index], buffer_shape(texture));
        let name = if shape == buffer.shape() && texture.dtype == buffer.dtype {
            self.buffer_names[index].clone()
        } else {
            let offset = (address - buffer.start) / buffer.dtype.size();
            self.view(
                index,
                "texels",
                &format!("offset: {offset}, type: {}, shape: {}", texture.dtype, list(&shape)),
            )
        };
        let mut keys = vec![format!("buffer: {name}")];
        keys.extend((texture.channels > 1).then(|| format!("channels: {}", texture.channels)));
        match texture.shape {
            TextureShape::Layered(_) => keys.push("layout: layered".into()),
            TextureShape::Cube | TextureShape::LayeredCube => keys.push("layout: cubemap".into()),
            TextureShape::Linear | TextureShape::Plain(_) => {}
        }
        let Some(sampling) = texture.sampling else {
            return Some(format!("surface: {{{}}}", keys.join(", ")));
        };
        keys.extend(sampling_keys(sampling, texture));
        Some(format!("texture: {{{}}}", keys.join(", ")))
    }
}

fn sampling_keys(sampling: Sampling, texture: &Texture) -> Vec<String> {
    let mut keys = Vec::from_iter(sampling.has_normalized_values.then(|| "read: normalized".into()));
    if texture.shape == TextureShape::Linear {
        return keys;
    }
    // A GPU keeps a line as a plane of one row, so a border above and below it takes part in its filtering.
    let has_border_rows =
        texture.shape == TextureShape::Plain(1) && sampling.address[1] == AddressMode::Border;
    let axes = if has_border_rows { 2 } else { texture.shape.axes() };
    keys.push(format!("filter: {}", if sampling.is_linear { "linear" } else { "point" }));
    // Without normalized coordinates, CUDA clamps where a program asks to wrap or to mirror. A cubemap always has them.
    let is_normalized = sampling.has_normalized_coordinates || texture.shape.is_cube();
    let word = |mode: &AddressMode| match mode {
        AddressMode::Border => "border",
        AddressMode::Wrap if is_normalized => "wrap",
        AddressMode::Mirror if is_normalized => "mirror",
        _ => "clamp",
    };
    let modes = Vec::from_iter(sampling.address[..axes].iter().rev().map(word));
    let are_alike = !has_border_rows && modes.iter().all(|mode| *mode == modes[0]);
    keys.push(format!("address: {}", if are_alike { modes[0].into() } else { list(&modes) }));
    let colour = &sampling.border[..texture.channels as usize];
    if modes.contains(&"border") && colour.iter().any(|bits| *bits != 0) {
        let number = |&bits: &u32| {
            if texture.gives_floats() { float(bits) } else { texture.border_integer(bits).to_string() }
        };
        keys.push(format!("border: {}", list(&Vec::from_iter(colour.iter().map(number)))));
    }
    keys.extend(is_normalized.then(|| "normalized: true".into()));
    keys
}

/// Writes the float with these bits. A workspace reads it as an `f64`, so it gets all the digits that make that exact.
fn float(bits: u32) -> String {
    match f64::from(f32::from_bits(bits)) {
        f64::INFINITY => ".inf".into(),
        f64::NEG_INFINITY => "-.inf".into(),
        value if value.is_nan() => ".nan".into(),
        value => format!("{value:?}"),
    }
}
