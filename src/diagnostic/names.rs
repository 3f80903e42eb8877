//! Says what a name that nothing has was probably meant to be.

use super::{Code, Diagnostic};

const MAX_NAMES_LISTED: usize = 20;

/// Returns an error such as "no buffer is called `z`", which suggests the nearest known name or lists them.
pub fn unknown_name<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Diagnostic {
    let help = match nearest(name, known.clone()) {
        Some(meant) if name.len() > 1 => format!("did you mean `{meant}`?"),
        _ if known.clone().next().is_none() => format!("the workspace has no {kind}s"),
        _ => format!("the {kind}s are {}", known.take(MAX_NAMES_LISTED).collect::<Vec<_>>().join(", ")),
    };
    Diagnostic::error(Code::UnknownName, format!("no {kind} is called `{name}`")).help(help)
}

/// Returns the candidate that a misspelt name most likely meant.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
