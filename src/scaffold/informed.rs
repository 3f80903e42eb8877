//! Improves on a draft with what the source says: the author's own launch, and the names of the parameters.

use super::draft::{Draft, LINEAR_N};
use super::sizes::lower_n;
use super::source::{HostLaunch, evaluate, uses_n};
use super::values::Value;
use crate::kernel::Entry;
use crate::tensor::Number;

/// The host's grid may be for a far larger problem than a first run should take on.
const MAX_THREADS: u64 = 1 << 20;
/// Words in the name of an integer that is no size, with a value that suits it.
const INTEGERS: [(&[&str], &str); 3] = [
    (&["offset", "start", "begin", "first", "pad", "padding", "min", "low", "lo"], "0"),
    (&["dilation", "groups", "incx", "incy", "border", "halo", "iteration"], "1"),
    (&["radius", "ksize", "iterations", "iters", "repeat", "repeats"], "3"),
];
const FLOATS: [(&[&str], &str); 3] = [
    (&["min", "minvalue", "minval", "low", "lo", "lower"], "0.0"),
    (&["eps", "epsilon"], "1e-5"),
    (&["p", "prob", "dropout", "threshold", "beta1", "beta2", "momentum", "lr", "dt"], "0.5"),
];

/// Returns the drafts to try, the best informed first. The last is the one that variations start from.
pub fn guesses(plain: Draft, entry: &Entry, host: Option<&HostLaunch>) -> Vec<Draft> {
    let mut base = plain.clone();
    let mut guesses = Vec::new();
    let mut suits_grid = false;
    if let Some(host) = host {
        suits_grid = host.block.is_none_or(|block| base.launch.take_block(block, &host.place));
    }
    let mut with_values = base.clone();
    set_arguments(&mut with_values, entry, host);
    if let Some(host) = host.filter(|_| suits_grid) {
        guesses.extend(with_grid(&with_values, host));
    }
    guesses.push(with_values);
    if plain.launch.block != base.launch.block {
        guesses.extend([base.clone(), plain]);
    }
    guesses.push(base);
    guesses
}

/// Gives each number the value that the host passes, or else one that suits its name.
fn set_arguments(draft: &mut Draft, entry: &Entry, host: Option<&HostLaunch>) {
    if draft.args.len() != entry.params.len() {
        return;
    }
    for (index, (arg, param)) in draft.args.iter_mut().zip(&entry.params).enumerate() {
        let (dtype, usual) = match arg.value {
            Value::Integer(dtype, _) => (dtype, INTEGERS),
            Value::Float(dtype) => (dtype, FLOATS),
            _ => continue,
        };
        let words = param.declaration.as_ref().map_or(Vec::new(), |declared| words_of(&declared.name));
        let by_name = usual.iter().find(|(names, _)| words.iter().any(|word| names.contains(&word.as_str())));
        let passed = host.and_then(|host| Some((host.args.get(index)?.as_ref()?, &host.place)));
        match (passed, by_name) {
            (Some((value, place)), _) if value != "n" && (dtype.size() >= 4 || !uses_n(value)) => {
                arg.value = Value::Expression(dtype, value.clone());
                arg.remark += &format!(", from {place}");
            }
            (_, Some((_, value))) if dtype.size() >= 4 => {
                arg.value = Value::Expression(dtype, value.to_string())
            }
            _ => {}
        }
    }
}

/// Splits `rowOffset` or `row_offset` into words in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (c, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        if c.is_uppercase() && before.is_lowercase() {
            spaced.push('_');
        }
        spaced.push(c.to_ascii_lowercase());
    }
    spaced.split('_').map(String::from).collect()
}

/// Gives a draft the host's grid, and an `n` for which that is neither empty nor huge.
fn with_grid(draft: &Draft, host: &HostLaunch) -> Option<Draft> {
    let grid = host.grid.as_ref()?;
    let mut draft = draft.clone();
    let block = draft.launch.block.count();
    let threads = |n| {
        grid.iter().try_fold(block, |threads, axis| {
            let blocks = evaluate(axis, n).and_then(Number::as_integer)?;
            Some(threads.saturating_mul(blocks.try_into().ok()?))
        })
    };
    while threads(draft.n)? == 0 && draft.n < LINEAR_N {
        draft.n *= 4;
    }
    while threads(draft.n)? > MAX_THREADS && lower_n(&mut draft) {}
    let total = threads(draft.n).filter(|total| (1..=MAX_THREADS).contains(total))?;
    if !draft.takes_sizes() && !grid.iter().any(|axis| uses_n(axis)) {
        draft.n = total;
    }
    draft.launch.take_grid(grid, &host.place).then_some(draft)
}
