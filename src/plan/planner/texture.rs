//! Plans a texture or a surface of a buffer, and checks it against what a GPU allows.

use super::Planner;
use crate::diagnostic::{Code, Diagnostic};
use crate::plan::{AddressMode, Buffer, BufferId, Element, Sampling, Texture, TextureShape};
use crate::tensor::Layout;
use crate::workspace::{Located, Span, Text, model};

const FACES: u64 = 6;

impl Planner<'_, '_> {
    /// Returns a texture's buffer, the texture, and its description for reports.
    pub fn texture(&mut self, declared: &model::Texture, span: Span) -> Option<(BufferId, Texture, String)> {
        let channels = self.optional(declared.channels.as_ref(), |planner, text: &Text| {
            let number = planner.number(text)?;
            match number.as_integer() {
                Some(count @ (1 | 2 | 4)) => Some(count as u32),
                _ => planner
                    .refuse(text.span, invalid(format!("a texel has 1, 2 or 4 channels, not {number}"))),
            }
        });
        let (id, buffer) = self.buffer_named(&declared.buffer)?;
        if self.gpu.arch.is_amd() {
            return self.refuse(span, invalid("klab passes textures and surfaces only to NVIDIA's kernels"));
        }
        let mut texture = self.accept(span, describe(declared, &buffer, channels?.unwrap_or(1)))?;
        if let Some(colour) = &declared.border
            && let Some(sampling) = texture.sampling
        {
            if !sampling.has_border() {
                return self.refuse(colour.span, invalid("`border` needs `address: border`"));
            }
            texture.sampling = Some(Sampling { border: self.border_colour(colour, &texture)?, ..sampling });
        }
        let kind = if declared.is_surface { "surface" } else { "texture" };
        Some((id, texture, format!("{kind} of {} {}", buffer.name, buffer.signature())))
    }

    fn border_colour(&mut self, colour: &Located<Vec<Text>>, texture: &Texture) -> Option<[u32; 4]> {
        let channels = texture.channels as usize;
        let numbers = self.each(&colour.value, Self::number)?;
        if numbers.len() != 1 && numbers.len() != channels {
            let error =
                invalid(format!("`border` has {} numbers, and `channels` is {channels}", numbers.len()));
            return self.refuse(colour.span, error.help("give one number, or one for each channel"));
        }
        let mut bits = [0; 4];
        for (bits, number) in bits[..channels].iter_mut().zip(numbers.iter().cycle()) {
            *bits = match number.as_integer() {
                _ if texture.gives_floats() => (number.as_f64() as f32).to_bits(),
                Some(value) if texture.border_integer(value as u32) == value => value as u32,
                _ => {
                    let error = invalid(format!("a border of {} texels cannot be {number}", texture.dtype));
                    return self.refuse(colour.span, error);
                }
            };
        }
        Some(bits)
    }
}

fn invalid(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::InvalidArgument, message)
}

fn describe(declared: &model::Texture, buffer: &Buffer, channels: u32) -> Result<Texture, Diagnostic> {
    let name = &buffer.name;
    let dtype = match buffer.element {
        Element::Scalar(dtype) if Texture::TYPES.contains(&dtype) => dtype,
        _ => {
            let types = Texture::TYPES.map(|dtype| dtype.name()).join(", ");
            return Err(invalid(format!(
                "`{name}` is {}, and a texel's type is one of {types}",
                buffer.signature()
            )));
        }
    };
    let mut axes = buffer.shape.clone();
    if channels > 1 && axes.pop() != Some(channels.into()) {
        return Err(invalid(format!("the last axis of `{name}` must hold the {channels} channels")));
    }
    let (shape, size) = match (declared.layout, &axes[..]) {
        ("plain", &[x]) if !declared.is_surface && !declared.has_coordinate_options() => {
            (TextureShape::Linear, [x, 1, 1])
        }
        ("plain", &[x]) => (TextureShape::Plain(1), [x, 1, 1]),
        ("plain", &[y, x]) => (TextureShape::Plain(2), [x, y, 1]),
        ("plain", &[z, y, x]) => (TextureShape::Plain(3), [x, y, z]),
        ("layered", &[layers, x]) => (TextureShape::Layered(1), [x, 1, layers]),
        ("layered", &[layers, y, x]) => (TextureShape::Layered(2), [x, y, layers]),
        ("cubemap", &[FACES, y, x]) if x == y => (TextureShape::Cube, [x, y, FACES]),
        ("cubemap", &[layers, FACES, y, x]) if x == y => (TextureShape::LayeredCube, [x, y, layers * FACES]),
        (layout, _) => {
            let help = "the shape is [x], [y, x] or [z, y, x]; with `layout: layered`, [layers, x] or [layers, y, x]; \
                        with `layout: cubemap`, [6, x, x] or [layers, 6, x, x]. Channels come after these";
            return Err(invalid(format!("`{name}` is {}, which is no {layout} texture", buffer.signature()))
                .help(help));
        }
    };
    let limit = largest(shape, declared.is_surface);
    if size.iter().zip(limit).any(|(length, limit)| !(1..=limit).contains(length)) {
        return Err(invalid(format!(
            "`{name}` has a width, height and depth of {size:?}, and the limit is {limit:?}"
        )));
    }
    let strides = |strides| Layout::new(&buffer.shape, strides, 1).strides;
    if strides(buffer.strides.as_deref()) != strides(None) {
        return Err(invalid(format!("`{name}` has `strides`, and a texture's buffer must be contiguous")));
    }
    let sampling = if declared.is_surface { None } else { Some(sampling(declared, shape)?) };
    let pitch = size[0] * dtype.size() * u64::from(channels);
    let texture = Texture { dtype, channels, shape, size, pitch, sampling };
    if declared.has_normalized_values && (dtype.is_float() || dtype.size() == 4) {
        return Err(invalid(format!(
            "`read: normalized` is for integers of 8 or 16 bits, and `{name}` is {dtype}"
        )));
    }
    if declared.is_linear == Some(true) && !texture.gives_floats() {
        return Err(invalid(format!("linear filtering needs floats, and `{name}` is {dtype}"))
            .help("for integers of 8 or 16 bits, add `read: normalized`"));
    }
    Ok(texture)
}

fn sampling(declared: &model::Texture, shape: TextureShape) -> Result<Sampling, Diagnostic> {
    let has_normalized_coordinates = declared.has_normalized_coordinates == Some(true);
    let mut address = [AddressMode::Clamp; 3];
    // A single mode is for every axis that the texture has. A list has the buffer's order, in which x comes last.
    let count = match declared.address.len() {
        0 | 1 => shape.axes(),
        // A GPU keeps a line as a plane of one row.
        2 if shape == TextureShape::Plain(1) => 2,
        count if count == shape.axes() => count,
        count => {
            let message =
                format!("`address` has {count} modes, and the texture is {}-dimensional", shape.axes());
            return Err(invalid(message).help("give one mode, or one for each axis"));
        }
    };
    let given = declared.address.iter().rev().cycle().take(count);
    for (mode, &word) in address.iter_mut().zip(given) {
        *mode = match word {
            "clamp" => AddressMode::Clamp,
            "border" => AddressMode::Border,
            _ if !has_normalized_coordinates => {
                return Err(invalid(format!("`address: {word}` needs normalized coordinates"))
                    .help("add `normalized: true`"));
            }
            "wrap" => AddressMode::Wrap,
            _ => AddressMode::Mirror,
        };
    }
    Ok(Sampling {
        is_linear: declared.is_linear == Some(true),
        address,
        has_normalized_coordinates,
        has_normalized_values: declared.has_normalized_values,
        border: [0; 4],
    })
}

/// Returns the largest width, height and depth, from the programming guide's table of limits.
fn largest(shape: TextureShape, is_surface: bool) -> [u64; 3] {
    match shape {
        TextureShape::Linear => [1 << 28, 1, 1],
        TextureShape::Plain(1) if is_surface => [32_768, 1, 1],
        TextureShape::Plain(1 | 2) => [131_072, 65_536, 1],
        TextureShape::Plain(_) => [16_384; 3],
        TextureShape::Layered(_) => [32_768, 32_768, 2048],
        TextureShape::Cube | TextureShape::LayeredCube => [32_768, 32_768, 2046],
    }
}
