//! Guesses contents for the module variables that the host would have set before the launch.

use super::arguments::add_target;
use super::draft::Draft;
use super::source::ModuleVariable;
use crate::kernel::names;

const POINTER_BYTES: u64 = 8;

/// One item of `globals`, with the entry of `buffers` that it names.
#[derive(Clone)]
pub struct FilledVariable {
    pub symbol: String,
    pub buffer: String,
    /// The buffer's keys, as YAML.
    pub keys: String,
}

/// Fills each variable whose type is known, and notes the others.
pub fn fill(draft: &mut Draft, variables: &[ModuleVariable]) {
    let mut left = Vec::new();
    for ModuleVariable { global, dtype, is_pointer } in variables {
        let name = names::base(&global.display);
        let buffer = format!("{name}_value");
        let is_taken = draft.buffers.iter().any(|other| other.name == buffer)
            || draft.globals.iter().any(|other| other.buffer == buffer);
        let keys = match dtype {
            _ if is_taken => None,
            _ if *is_pointer => {
                let target = add_target(&mut draft.buffers, format!("{name}_target"), *dtype);
                let count = global.size / POINTER_BYTES;
                Some(format!(
                    "type: ptr, shape: {count}, init: {{pointers: {{buffer: {target}, offset: 0}}}}"
                ))
            }
            None => None,
            Some(dtype) => {
                let count = global.size / dtype.size();
                let init = match (dtype.is_float(), count) {
                    (true, 1) => "ones",
                    (true, _) => "{uniform: [0, 1]}",
                    (false, 1) if dtype.size() >= 4 => "{fill: n}",
                    (false, _) => "{uniform: [0, 1]}",
                };
                Some(format!("type: {dtype}, shape: {count}, init: {init}"))
            }
        };
        match keys {
            Some(keys) => draft.globals.push(FilledVariable { symbol: global.display.clone(), buffer, keys }),
            None => left.push(format!("`{name}`")),
        }
    }
    if !left.is_empty() {
        draft
            .notes
            .push(format!("The kernel reads zeros from {}. Use `globals` to set that.", left.join(", ")));
    }
}
