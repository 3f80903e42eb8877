//! Shows a launch's line profile as text: its findings, then a table of the counts for each line of the kernel.

use crate::outcome::{Counts, LineCounts, Profile};
use crate::text;

const MAX_ROWS: usize = 24;
const HEADINGS: [&str; 7] =
    ["line", "executed", "lanes", "sectors/request", "bank conflicts", "bytes", "flops"];

/// Describes how much of the grid was counted, such as `sampled: 256 of 16384 blocks, scaled to the grid`.
pub fn coverage(profile: &Profile) -> String {
    if profile.sampled_blocks < profile.blocks {
        format!("sampled: {} of {} blocks, scaled to the grid", profile.sampled_blocks, profile.blocks)
    } else {
        format!("counted in {}", text::counted(profile.blocks, "block"))
    }
}

/// Returns the findings and the table. Its rows are source lines if the kernel has line info, and PTX lines
/// otherwise.
pub fn lines(profile: &Profile) -> Vec<String> {
    let mut out = vec![coverage(profile)];
    for finding in &profile.findings {
        out.push(format!("! {}", finding.message));
        out.extend(finding.help.iter().map(|help| format!("  {help}")));
    }
    let all = if profile.source.is_empty() { &profile.ptx } else { &profile.source };
    // The busiest lines are shown, in the order of the file.
    let mut shown: Vec<_> = all.iter().enumerate().collect();
    shown.sort_by_key(|(_, line)| std::cmp::Reverse(line.counts.weight()));
    shown.truncate(MAX_ROWS);
    shown.sort_by_key(|(index, _)| *index);
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(shown.iter().map(|(_, line)| row(label(line), &line.counts)));
    rows.push(row("total".into(), &profile.total));
    let widths: [usize; 7] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    out.extend(rows.iter().map(|[label, cells @ ..]| {
        let cells: String =
            cells.iter().zip(&widths[1..]).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        format!("{label:<width$}{cells}", width = widths[0]).trim_end().into()
    }));
    if all.len() > MAX_ROWS {
        out.push(format!("these are the busiest {MAX_ROWS} of {} lines; --json has them all", all.len()));
    }
    out
}

/// Returns the words that go before a count of bank conflicts that ptxas may lower.
pub fn at_most(counts: &Counts) -> &'static str {
    if counts.conflicts_are_at_most() { "at most " } else { "" }
}

fn label(LineCounts { place, instruction, .. }: &LineCounts) -> String {
    let instruction = instruction.as_ref().map(|instruction| format!(" {instruction:.24}"));
    place.without_folder() + &instruction.unwrap_or_default()
}

fn row(label: String, counts: &Counts) -> [String; 7] {
    let bytes = counts.global.bytes + counts.shared.bytes + counts.local_bytes;
    let unless_zero = |count: u64, cell: String| if count > 0 { cell } else { String::new() };
    [
        label,
        counts.executions.to_string(),
        format!("{:.1}", counts.lanes_per_execution()),
        unless_zero(counts.global.requests, format!("{:.1}", counts.global.units_per_request())),
        unless_zero(counts.shared.requests, format!("{}{}", at_most(counts), counts.bank_conflicts())),
        unless_zero(bytes, text::bytes(bytes)),
        unless_zero(counts.flops, counts.flops.to_string()),
    ]
}
