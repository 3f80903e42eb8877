//! Writes a launch of a Triton kernel as a call: `args` by name, and `options`.

use std::slice::Iter;

use super::Step;
use super::args::number;
use super::text::{Renderer, list, literal, section};
use crate::intercept::launch::Param;
use crate::intercept::triton::{TritonCall, TritonValue};
use crate::tensor::DType;

/// The launch's parameters that no argument has taken yet.
type Params<'a> = Iter<'a, Param>;

impl Renderer<'_, '_> {
    /// Returns the keys, or says which argument cannot be written.
    pub fn triton_keys(&mut self, step: &Step, call: &TritonCall) -> Result<Vec<String>, String> {
        let mut params = step.launch.params.iter();
        let mut args = Vec::new();
        for (name, value) in &call.args {
            let written = self.triton_value(name, value, &mut params);
            let written = written.ok_or_else(|| format!("klab cannot write its argument `{name}`"))?;
            if !call.derived.contains(name) {
                args.push(format!("{}: {written}", literal(name)));
            }
        }
        let mut keys = section("args", args);
        let mut options = Vec::new();
        for (name, value) in &call.options {
            options
                .extend(self.triton_value(name, value, &mut params).map(|value| format!("{name}: {value}")));
        }
        keys.push(format!("options: {{{}}}", options.join(", ")));
        Ok(keys)
    }

    fn triton_value(&mut self, name: &str, value: &TritonValue, params: &mut Params) -> Option<String> {
        Some(match value {
            TritonValue::Plain(text) => text.clone(),
            TritonValue::Text(text) => format!("{{text: {}}}", literal(text)),
            TritonValue::Constexpr(text) => format!("{{constexpr: {}}}", literal(text)),
            TritonValue::Tuple { fields, items } => {
                let mut written = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let field = fields.as_ref().and_then(|fields| fields.get(index));
                    let item = self.triton_value(&format!("{name}_{index}"), item, params)?;
                    written.push(field.map_or(item.clone(), |field| format!("{}: {item}", literal(field))));
                }
                let items =
                    if fields.is_some() { format!("{{{}}}", written.join(", ")) } else { list(&written) };
                format!("{{tuple: {items}}}")
            }
            TritonValue::Passed(kind) => {
                let param = params.next()?;
                if let Some(element) = kind.strip_prefix('*') {
                    self.triton_tensor(param, element_type(element.trim_start_matches('k'))?)?
                } else if let Some(descriptor) = kind.strip_prefix("tensordesc<") {
                    self.triton_descriptor(param, descriptor, params)?
                } else {
                    self.triton_number(name, param, element_type(kind)?)?
                }
            }
        })
    }

    /// Triton takes a pointer's type from its tensor, so a buffer of another type is passed as a view.
    fn triton_tensor(&mut self, param: &Param, dtype: DType) -> Option<String> {
        let address = param.addresses().next()?;
        let index = self.draft.buffer_at(address)?;
        let buffer = &self.draft.buffers[index];
        let name = if buffer.dtype == dtype {
            self.buffer_names[index].clone()
        } else {
            self.view(
                index,
                dtype.name(),
                &format!("type: {dtype}, shape: {}", buffer.length() / dtype.size()),
            )
        };
        Some(match address - buffer.start {
            0 => name,
            offset => format!("{{pointer: {name}, byte_offset: {offset}}}"),
        })
    }

    fn triton_number(&mut self, name: &str, param: &Param, dtype: DType) -> Option<String> {
        // An address that is passed as an integer would mean nothing in a replay.
        if !param.pointers.is_empty() {
            return None;
        }
        let bytes = param.bytes.get(..dtype.size() as usize)?;
        Some(match number(dtype, bytes) {
            _ if dtype == DType::Bool => (bytes[0] != 0).to_string(),
            // As in Python, a number without a point would be an integer.
            Some(value) if !dtype.is_float() || value.contains(['.', 'e']) => self.var(name, value),
            _ => format!("{{constexpr: \"float('{}')\"}}", dtype.load(bytes, 0).as_f64()),
        })
    }

    /// `kind` is as in `fp16[64, 64]>`, with a layout after the box in Gluon. The tensor map is followed by a parameter
    /// for each size and each stride, which the workspace takes from the buffer.
    fn triton_descriptor(&mut self, param: &Param, kind: &str, params: &mut Params) -> Option<String> {
        let [(0, map)] = &param.tensor_maps[..] else { return None };
        let (element, rest) = kind.split_once('[')?;
        let (sizes, layout) = rest.split_once(']')?;
        params.nth(2 * map.dims.len() - 1)?;
        let mut keys =
            format!("buffer: {}, box: [{sizes}]", self.mapped_buffer(map, element_type(element)?)?);
        if layout != ">" {
            keys += &format!(", swizzle: {}", map.swizzle);
        }
        if map.nan_fill {
            keys += ", oob_fill: nan";
        }
        Some(format!("{{triton_descriptor: {{{keys}}}}}"))
    }
}

/// Reads a type as Triton's signatures spell it.
fn element_type(kind: &str) -> Option<DType> {
    match kind {
        "i1" | "u1" => Some(DType::Bool),
        "fp8e4nv" => Some(DType::F8E4M3),
        "fp8e5" => Some(DType::F8E5M2),
        _ => DType::parse(&kind.replace("fp", "f")).ok(),
    }
}
