//! The `+` and `-` commands, which move a field to the nearest value that still gives a legal launch.

use super::{Path, schema, selected};
use crate::report::diagnostics::message_with_help;
use crate::tui::app::App;
use crate::tui::file;
use crate::tui::motion::Direction::{self, Backward, Forward};
use crate::tui::trial_plan::TrialPlanner;
use crate::workspace::{Document, edit};

/// How many values are tried before giving up.
const MAX_ATTEMPTS: usize = 12;
/// How many vars are followed at most, since vars may name each other in a cycle.
const MAX_VAR_CHAIN: usize = 8;

/// Moves the selected field to its next or previous value, and saves the file.
pub fn step(app: &mut App, direction: Direction) {
    let Some(row) = selected(app) else { return };
    let outcome = next_value(app, row.path, direction).and_then(|(path, value)| {
        file::change(app, |text| edit::set(text, &path, &value))?;
        Ok(format!("{}: {value}", path.join(".")))
    });
    app.notify_outcome(outcome);
}

/// Returns the path to write to, and the nearest value there that adds no error.
fn next_value(app: &App, path: Path, direction: Direction) -> Result<(Path, String), String> {
    let file = app.file.as_ref().ok_or(file::NONE_OPEN)?;
    let document = file.document().ok_or(file::NOT_YAML)?;
    let selection = app.results.planned();
    let path =
        defining_path(document, path, selection.and_then(|selection| selection.variant.name.as_deref()));
    if let Some(name) = var_name(&path)
        && app.options.overrides.iter().any(|(var, _)| var == name)
    {
        return Err(format!("`{name}` is fixed by --set"));
    }
    let current = document.get(&path).and_then(|found| found.value).unwrap_or_default();
    let candidates = if path.ends_with(&["entry".into()])
        && let Some(selection) = selection
        && let Some(artifact) = selection.artifact()
        && let Some(entry) = selection.step().and_then(|step| step.entry())
    {
        let names = artifact.entries.iter().map(|entry| entry.display.clone()).collect();
        choices_after(names, &entry.display, direction)
    } else {
        candidates(document, &path, current, direction)?
    };

    let planner = TrialPlanner::of(app);
    let existing_errors = planner.plan(file.text()).errors;
    let mut error = None;
    for value in candidates.into_iter().take(MAX_ATTEMPTS) {
        let edited = edit::set(file.text(), &path, &value).map_err(|error| message_with_help(&error))?;
        let errors = planner.plan(&edited).errors;
        // Only new errors count, so that a workspace which already has some can be stepped out of them.
        if errors.len() <= existing_errors.len() {
            return Ok((path, value));
        }
        error.get_or_insert_with(|| errors[0].message.clone());
    }
    let end = if direction == Forward { "last" } else { "first" };
    Err(error.unwrap_or_else(|| format!("{} is at its {end} value", path.join("."))))
}

/// Returns the path of the scalar that a field's value comes from, following first members and the vars that
/// they name.
fn defining_path(document: &Document, mut path: Path, variant: Option<&str>) -> Path {
    for _ in 0..MAX_VAR_CHAIN {
        let written = document.get(&path).and_then(|found| found.value).unwrap_or_default();
        let member = document.children(&path).into_iter().next().map(|first| [&path[..], &[first]].concat());
        let var = || var(document, &path, substituted(written).unwrap_or(written), variant);
        match member.or_else(var) {
            Some(next) => path = next,
            None => break,
        }
    }
    path
}

/// Returns the path of a var's text, if the field at `path` consists of just `${var}`.
pub fn text_var(document: &Document, path: &[String], variant: Option<&str>) -> Option<Path> {
    let mut var = var(document, path, substituted(document.get(path)?.value?)?, variant)?;
    var.push("text".into());
    document.get(&var).is_some().then_some(var)
}

/// Returns the name in `${name}`.
fn substituted(written: &str) -> Option<&str> {
    written.strip_prefix("${")?.strip_suffix('}')
}

/// Returns the path that defines the var which the field at `from` means by `name`.
fn var(document: &Document, from: &[String], name: &str, selected_variant: Option<&str>) -> Option<Path> {
    let variant = match from {
        [variants, own, ..] if variants == "variants" => Some(own.as_str()),
        _ => selected_variant,
    };
    let places = [variant.map(|variant| vec!["variants", variant, "vars", name]), Some(vec!["vars", name])];
    let place = places.into_iter().flatten().find(|place| document.get(place).is_some())?;
    Some(place.into_iter().map(String::from).collect())
}

/// Returns the name of the var whose value or text is at the path.
fn var_name(path: &[String]) -> Option<&str> {
    match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["vars", name, ..] | ["variants", _, "vars", name, ..] => Some(name),
        _ => None,
    }
}

/// Returns the values beyond `current`, nearest first: the sweep's values, the field's fixed choices, or else
/// numbers.
fn candidates(
    document: &Document,
    path: &[String],
    current: &str,
    direction: Direction,
) -> Result<Vec<String>, String> {
    let name = path.last().map_or("", String::as_str);
    let var = var_name(path).unwrap_or_default();
    let swept = document.children(&["sweep", "over", var]).into_iter();
    let swept = swept.filter_map(|at| Some(document.get(&["sweep", "over", var, &at])?.value?.to_owned()));
    for choices in [swept.collect::<Vec<_>>(), schema::words_at(path).into_iter().map(String::from).collect()]
    {
        if choices.iter().any(|choice| choice == current) {
            return Ok(choices_after(choices, current, direction));
        }
    }
    // An absent key starts from a usual value.
    let current = match (name, current) {
        ("cluster", "") => "1",
        ("shared", "") => "0",
        ("block", "") => "128",
        _ => current,
    };
    let next = |text: &String| neighbour(name, text, direction);
    match next(&current.to_owned()) {
        Some(first) => Ok(std::iter::successors(Some(first), next).take(MAX_ATTEMPTS).collect()),
        // It is a number, but already at its limit.
        None if neighbour(name, current, Forward).is_some() => Ok(Vec::new()),
        None => {
            Err(format!("`{current}` is not a plain number: step one of its vars, or press enter to edit it"))
        }
    }
}

/// Returns the choices that come after `current` in a direction, nearest first.
fn choices_after(mut choices: Vec<String>, current: &str, direction: Direction) -> Vec<String> {
    if direction == Backward {
        choices.reverse();
    }
    choices.into_iter().skip_while(|choice| choice != current).skip(1).collect()
}

/// Returns the number next to `text` in the field named `key`, or `None` if it is not a number or is at its
/// limit.
fn neighbour(key: &str, text: &str, direction: Direction) -> Option<String> {
    // In `1 << 20` or `2**20`, the exponent moves.
    for operator in ["<<", "**"] {
        if let Some((base, exponent)) = text.rsplit_once(operator) {
            let moved = moved_by(exponent.trim().parse().ok()?, 1, direction).filter(|moved| *moved >= 0)?;
            return Some(format!(
                "{base}{operator}{}",
                exponent.replace(exponent.trim(), &moved.to_string())
            ));
        }
    }
    if text.parse::<i128>().is_err()
        && let Ok(float) = text.parse::<f64>()
    {
        return Some(format!("{:?}", next_float(float, direction)));
    }
    // A unit, as in `48KiB`, or a factor, as in `4 * device.sms`, is kept.
    let suffix =
        text.strip_prefix('-').unwrap_or(text).trim_start_matches(|c: char| c.is_ascii_digit() || c == '_');
    // Hexadecimal, binary and octal numbers, and floats inside an expression, are not stepped.
    if suffix.starts_with(['x', 'X', '.', 'b', 'o']) {
        return None;
    }
    let number: i128 = text[..text.len() - suffix.len()].replace('_', "").parse().ok()?;
    Some(format!("{}{suffix}", next_integer(key, number, suffix, direction)?))
}

/// Doubles or halves a float, whichever moves it in `direction`. Zero moves to 1 or -1.
fn next_float(float: f64, direction: Direction) -> f64 {
    let up = direction == Forward;
    if float == 0.0 {
        if up { 1.0 } else { -1.0 }
    } else if up == (float > 0.0) {
        float * 2.0
    } else {
        float / 2.0
    }
}

/// Doubles or halves a power of two, moves other multiples of 1024 or of a warp by that much, and the rest by one.
fn next_integer(key: &str, number: i128, suffix: &str, direction: Direction) -> Option<i128> {
    const KIB: i128 = 1024;
    const WARP: i128 = 32;
    const CARVEOUT_STEP: i128 = 25;
    // Shared memory goes straight between none and 1 KiB.
    if key == "shared" && suffix.is_empty() {
        match direction {
            Forward if number < KIB => return Some(KIB),
            Backward if number <= 0 => return None,
            Backward if number <= KIB => return Some(0),
            _ => {}
        }
    }
    if key == "carveout" {
        return moved_by(number, CARVEOUT_STEP, direction).filter(|percent| (0..=100).contains(percent));
    }
    let distance = match number {
        2.. if number.count_ones() == 1 && direction == Forward => number,
        2.. if number.count_ones() == 1 => number / 2,
        1.. if number % KIB == 0 => KIB,
        1.. if number % WARP == 0 => WARP,
        _ => 1,
    };
    moved_by(number, distance, direction)
}

fn moved_by(number: i128, distance: i128, direction: Direction) -> Option<i128> {
    match direction {
        Forward => number.checked_add(distance),
        Backward => number.checked_sub(distance),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_moves_as_its_kind_suggests() {
        let cases = [
            ("block", "256", Some("128"), Some("512")),
            ("block", "96", Some("64"), Some("128")),
            ("n", "1", Some("0"), Some("2")),
            ("n", "-3", Some("-4"), Some("-2")),
            ("n", "1_000", Some("999"), Some("1001")),
            ("n", "1 << 20", Some("1 << 19"), Some("1 << 21")),
            ("n", "2**0", None, Some("2**1")),
            ("grid", "4 * device.sms", Some("2 * device.sms"), Some("8 * device.sms")),
            ("shared", "0", None, Some("1024")),
            ("shared", "1024", Some("0"), Some("2048")),
            ("shared", "16KiB", Some("8KiB"), Some("32KiB")),
            ("carveout", "100", Some("75"), None),
            ("f32", "2.0", Some("1.0"), Some("4.0")),
            ("f32", "-1e-3", Some("-0.002"), Some("-0.0005")),
            ("grid", "cdiv(n, 32)", None, None),
            ("mask", "0x40", None, None),
        ];
        for (key, text, down, up) in cases {
            let moved = [Backward, Forward].map(|direction| neighbour(key, text, direction));
            assert_eq!(moved, [down, up].map(|value| value.map(String::from)), "{key}: {text}");
        }
    }
}
