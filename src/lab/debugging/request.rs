//! Finds the variant and the element that a request for a trace names, or says what is wrong with it.

use crate::diagnostic::{Code, Diagnostic, Failure, Status, unknown_name};
use crate::ids::{BufferId, VariantId};
use crate::lab::Report;
use crate::outcome::VariantResult;
use crate::plan::Variant;

/// Returns the variant of this name or, with none, the one that ended worst.
pub fn choose_variant<'a>(
    report: &'a Report,
    name: Option<&str>,
) -> Result<(VariantId, &'a Variant, &'a VariantResult), Failure> {
    if report.results.is_empty() {
        return Err(Failure {
            status: report.status.max(Status::Invalid),
            diagnostics: report.diagnostics.clone(),
        });
    }
    let mut variants =
        VariantId::enumerate(report.variants()).map(|(id, (variant, result))| (id, variant, result));
    let chosen = match name {
        Some(name) => variants.find(|(_, variant, _)| variant.name.as_deref() == Some(name)),
        None => variants
            .min_by_key(|(_, variant, result)| (variant.rival.is_some(), std::cmp::Reverse(result.status))),
    };
    let Some((id, variant, result)) = chosen else {
        let names = Vec::from_iter(report.variants().filter_map(|(variant, _)| variant.name.as_deref()));
        return Err(unknown_name("variant", name.unwrap_or_default(), names.into_iter()).into());
    };
    if result.launches.is_empty() && result.status > Status::Failed {
        return Err(Failure { status: result.status, diagnostics: result.diagnostics.clone() });
    }
    Ok((id, variant, result))
}

pub fn nothing_to_trace(variant: &Variant, result: &VariantResult) -> Failure {
    let output =
        result.buffers.iter().position(|report| report.changed).and_then(|id| variant.buffers.get(id));
    let example = output
        .map_or("y[0]".into(), |buffer| format!("{}{:?}", buffer.name, vec![0; buffer.scalar_shape().len()]));
    let error = Diagnostic::error(Code::Usage, "no element is known to be wrong, so say which one to trace");
    let mut failure = Failure::invalid(error.help(format!("add `--element '{example}'`")));
    failure.diagnostics.splice(..0, result.diagnostics.iter().filter(|found| found.is_error()).cloned());
    failure
}

/// Reads an element such as `y[12, 40]`. A single index counts through the whole buffer, row by row.
pub fn parse_element(text: &str, variant: &Variant) -> Result<(BufferId, u64), Diagnostic> {
    let malformed = || {
        Diagnostic::error(Code::Usage, format!("`{text}` is not an element"))
            .help("write a buffer and its indices, as in `y[12, 40]`")
    };
    let (name, indices) = match text.trim().split_once('[') {
        Some((name, rest)) => (name.trim(), Some(rest.strip_suffix(']').ok_or_else(malformed)?)),
        None => (text.trim(), None),
    };
    let id = variant.buffer_named(name)?;
    let buffer = &variant.buffers[id];
    let shape = buffer.scalar_shape();
    let count = shape.iter().product();
    let indices: Vec<i64> = match indices {
        Some(list) => list
            .split(',')
            .map(|index| index.trim().parse().map_err(|_| malformed()))
            .collect::<Result<_, _>>()?,
        None if count == 1 => vec![0],
        None => return Err(malformed()),
    };
    let shape = if indices.len() == 1 { vec![count] } else { shape };
    let outside = || {
        Diagnostic::error(
            Code::Usage,
            format!("`{text}` is not in `{name}`, which is {}", buffer.signature()),
        )
    };
    if indices.len() != shape.len() {
        return Err(
            outside().help("give an index for each axis, or one that counts through the whole buffer")
        );
    }
    let mut flat = 0;
    for (index, length) in indices.into_iter().zip(shape) {
        // As in NumPy, a negative index counts from the end.
        let index = if index < 0 { length.checked_add_signed(index) } else { Some(index as u64) };
        flat = flat * length
            + index.filter(|index| *index < length).ok_or_else(|| outside().help("indices count from 0"))?;
    }
    Ok((id, flat))
}
