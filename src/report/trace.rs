//! Writes a trace as text, for `klab trace` and for the UI.

use super::diagnostics::SourceFiles;
use super::warps;
use crate::diagnostic::Place;
use crate::lab::Traced;
use crate::outcome::{Execution, Row, RowKind, Trace};
use crate::tensor::Number;
use crate::text::{columns, counted};

/// The way from a NaN's maker to the subject names at most this many lines.
const MAX_ROUTE: usize = 6;

/// The columns of one row of a trace's tree.
pub struct TreeLine {
    pub value: String,
    pub place: String,
    /// These are the lines that lead to the row from the one that it is a source of.
    pub branches: String,
    /// This names the thread and the step, where they are not those of that row.
    pub context: String,
}

/// Returns all that `klab trace` prints on standard output.
pub fn lines(traced: &Traced) -> Vec<String> {
    let mut sources = SourceFiles::default();
    let mut lines = Vec::from_iter(traced.variant.iter().map(|name| format!("variant `{name}`")));
    if let Some((diagnostic, stop)) = &traced.incident {
        lines.push(stop.note.as_ref().unwrap_or(&diagnostic.message).clone());
        lines.extend(diagnostic.help.iter().map(|help| format!("help: {help}")));
        lines.push(String::new());
        if traced.trace.is_none() {
            lines.extend(quoted(&stop.at.place, &mut sources));
            lines.extend([String::new(), "the warps of its block:".into()]);
            lines.extend(warps::lines(stop).into_iter().map(|line| format!("  {line}")));
        }
    }
    if let Some(trace) = &traced.trace {
        lines.extend(trace_lines(
            trace,
            traced.element.as_ref().and_then(|element| element.want),
            &mut sources,
        ));
    }
    lines
}

/// Writes a trace of a value that should be `want`.
pub fn trace_lines(trace: &Trace, want: Option<Number>, sources: &mut SourceFiles) -> Vec<String> {
    let mut lines = heading(trace, want, |place| quoted(place, sources));
    lines.push(String::new());
    if trace.writer.is_some() {
        let cells = tree(&trace.rows).into_iter().zip(&trace.rows).map(|(line, row)| {
            [line.value, line.place, format!("{}{}{}", line.branches, row.text, line.context)]
        });
        lines.extend(columns(&Vec::from_iter(cells)));
        lines.push(String::new());
        lines.extend(summary(trace));
    } else {
        let cells = trace.neighbours.iter().map(|neighbour| {
            [neighbour.element.clone(), neighbour.value.clone(), written_by(&neighbour.writer)]
        });
        lines.push(neighbours_heading(trace).into());
        lines.extend(columns(&Vec::from_iter(cells)).into_iter().map(|line| format!("  {line}")));
    }
    lines
}

/// Says what the subject is, who wrote it, and where a NaN in it was made. `quote` may give a line to follow each place.
pub fn heading(
    trace: &Trace,
    want: Option<Number>,
    mut quote: impl FnMut(&Place) -> Option<String>,
) -> Vec<String> {
    let value = trace.value.map_or("?".into(), |value| trace.dtype.show(value));
    let is_unwritten = trace.writer.is_none() && trace.rows.iter().all(|row| row.kind == RowKind::Unwritten);
    let mut first = match &trace.address {
        _ if is_unwritten => format!("{} was never written", trace.subject),
        Some(target) => format!("{} is that of {target}", trace.subject),
        None => format!("{} is {value}", trace.subject),
    };
    first.extend(want.map(|want| format!("; expected {}", trace.dtype.show(want))));
    let mut lines = vec![first];
    match &trace.writer {
        Some(writer) => {
            lines.push(format!(
                "{} {}",
                if trace.address.is_some() { "used" } else { "written" },
                written_by(writer)
            ));
            if trace.maker.is_none() {
                lines.extend(quote(&writer.place));
            }
        }
        None if is_unwritten => {}
        None => lines.extend(trace.rows.first().map(|row| format!("no thread wrote it: {}", row.text))),
    }
    if let (Some(maker), Some(_)) = (&trace.maker, &trace.writer) {
        let (made, row) = (&maker.made, &maker.row);
        match &row.execution {
            Some(at) => {
                let verb = if row.kind == RowKind::Operation { "made" } else { "read" };
                lines.push(format!("the {made} was first {verb} {}", written_by(at)));
                lines.extend(quote(&at.place));
            }
            None => lines.push(format!("the {made} comes from {}", row.text)),
        }
        let mut route = Vec::from_iter(maker.route.iter().take(MAX_ROUTE).map(Place::without_folder));
        if maker.route.len() > MAX_ROUTE {
            route.push(counted((maker.route.len() - MAX_ROUTE) as u64, "more line"));
        }
        if !route.is_empty() {
            lines.push(format!("from there it passed through {}", route.join(", ")));
        }
    }
    lines
}

pub fn neighbours_heading(trace: &Trace) -> &'static str {
    if trace.neighbours.is_empty() {
        "no thread changed any element of its buffer"
    } else {
        "the nearest elements that were written:"
    }
}

/// Lists the inputs, and what was left out.
pub fn summary(trace: &Trace) -> Vec<String> {
    let count = counted(trace.operations, "instruction");
    let mut lines = vec![match (&trace.inputs[..], &trace.left_out[..]) {
        ([], []) => format!("{count}, and no element of any input"),
        ([], _) => count,
        _ => format!("{count}, from:"),
    }];
    let inputs = trace.inputs.iter().map(|input| {
        let remark = if input.unwritten { "read before anything wrote there" } else { "" };
        [input.text.clone(), counted(input.count, "element"), remark.into()]
    });
    lines.extend(columns(&Vec::from_iter(inputs)).into_iter().map(|line| format!("  {line}")));
    lines.extend(trace.left_out.iter().map(|what| format!("left out: {what}")));
    lines
}

/// Lays out the rows. A row's only source stands straight below it, so that a long chain does not drift to the right.
pub fn tree(rows: &[Row]) -> Vec<TreeLine> {
    let mut lines = Vec::new();
    // For each row above the current one, this has its position and the indent of its sources.
    let mut ancestors: Vec<(usize, String)> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        ancestors.truncate(row.depth);
        let later = rows[index + 1..].iter().take_while(|other| other.depth >= row.depth);
        let has_later_sibling = later.into_iter().any(|other| other.depth == row.depth);
        let is_first = ancestors.last().map_or(index == 0, |(parent, _)| parent + 1 == index);
        let (branch, continuation) = match (is_first, has_later_sibling) {
            (_, true) => ("├ ", "│ "),
            (true, false) => ("", ""),
            (false, false) => ("└ ", "  "),
        };
        let indent = ancestors.last().map_or("", |(_, indent)| indent).to_owned();
        let user = ancestors.iter().rev().find_map(|(parent, _)| rows[*parent].execution.as_ref());
        lines.push(TreeLine {
            value: row.value.clone().unwrap_or_default(),
            place: row.execution.as_ref().map_or(String::new(), |at| at.place.without_folder()),
            branches: format!("{indent}{branch}"),
            context: match (&row.execution, user) {
                (Some(at), Some(user)) if row.kind != RowKind::Fold => context(at, user),
                _ => String::new(),
            },
        });
        ancestors.push((index, indent + continuation));
    }
    lines
}

/// Says how the thread and the step of an instruction differ from those of the one that uses its value.
fn context(at: &Execution, user: &Execution) -> String {
    let is_same_launch = at.moment.warp.cluster.command == user.moment.warp.cluster.command;
    match at.thread_name.split_once(" of ") {
        _ if is_same_launch && at.thread == user.thread => String::new(),
        Some((thread, _)) if is_same_launch && at.thread.block == user.thread.block => {
            format!(", by {thread}")
        }
        _ if is_same_launch => format!(", by {}", at.thread_name),
        _ => format!(", by {}{}", at.thread_name, stage(at)),
    }
}

fn written_by(at: &Execution) -> String {
    format!("by {}{}, at {}", at.thread_name, stage(at), at.place)
}

/// Names an instruction's step and round, as in `` in step `scan`, round 3``.
pub fn stage(at: &Execution) -> String {
    match (&at.stage.name, at.stage.round) {
        (Some(name), Some(round)) => format!(" in round {round} of step `{name}`"),
        (Some(name), None) => format!(" in step `{name}`"),
        (None, Some(round)) => format!(" in round {round}"),
        (None, None) => String::new(),
    }
}

fn quoted(place: &Place, sources: &mut SourceFiles) -> Option<String> {
    sources.line(place).map(|line| format!("    {}", line.trim()))
}
