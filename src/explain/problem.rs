//! Decides whether two variants work on the same problem. If they do not, what differs in their figures may all be due to
//! that, and so shows no cause.

use crate::ids::BufferId;
use crate::plan::{Access, Buffer, Init, Variant};

/// Returns a clause on the first difference in the inputs or the sizes, such as `` `x` went from f32[64] to f32[128]``.
pub fn difference(before: &Variant, now: &Variant) -> Option<String> {
    let mut has_namesake = false;
    let mut other_values = None;
    for (id, buffer) in BufferId::enumerate(&now.buffers) {
        let Ok(old_id) = before.buffer_named(&buffer.name) else { continue };
        has_namesake = true;
        if is_scratch(now, id) && is_scratch(before, old_id) {
            continue;
        }
        let (name, old) = (&buffer.name, &before.buffers[old_id]);
        if differ_only_in_transform([(before, old_id), (now, id)]) {
            continue;
        }
        if (&old.element, &old.shape) != (&buffer.element, &buffer.shape) {
            return Some(format!("`{name}` went from {} to {}", old.signature(), buffer.signature()));
        }
        let key = |variant: &Variant, buffer: &Buffer| variant.allocations[buffer.slice.allocation].key;
        if key(before, old) != key(now, buffer) && !(is_blank(before, old) && is_blank(now, buffer)) {
            other_values.get_or_insert_with(|| format!("`{name}` starts with other values"));
        }
    }
    if !has_namesake && !now.buffers.is_empty() {
        return Some("the two have no buffer in common".into());
    }
    other_values
}

fn is_blank(variant: &Variant, buffer: &Buffer) -> bool {
    match &variant.allocations[buffer.slice.allocation].init {
        Init::Poison => true,
        Init::Fill(value) => value.as_f64() == 0.0,
        _ => false,
    }
}

/// Returns whether a buffer is only a means to the result, as the partial sums of a reduction are. Its size may follow
/// the grid. In a workspace with no checks, nothing tells it from an output.
fn is_scratch(variant: &Variant, id: BufferId) -> bool {
    let buffer = &variant.buffers[id];
    let is_unchecked = !variant.checks.is_empty() && variant.checks.iter().all(|check| check.buffer != id);
    buffer.access == Some(Access::Workspace)
        || (is_blank(variant, buffer) && is_unchecked && buffer.access != Some(Access::Read))
}

/// Returns whether a `transform` is all that two buffers differ in.
fn differ_only_in_transform(buffers: [(&Variant, BufferId); 2]) -> bool {
    let has_transform = buffers.iter().any(|(variant, id)| variant.transform_of(*id).is_some());
    let [old, new] = buffers.map(|(variant, id)| {
        let buffer = &variant.buffers[id];
        match &variant.allocations[buffer.slice.allocation].init {
            Init::Transformed { init, shape, .. } => (&buffer.element, init.as_ref(), shape),
            init => (&buffer.element, init, &buffer.shape),
        }
    });
    has_transform && old == new
}
