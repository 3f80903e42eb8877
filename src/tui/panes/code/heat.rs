//! Shows a line profile in the margin of one file, as each line's share of the kernel's work.
//!
//! A line's *weight* is its cost as `Counts::weight` estimates it, and the *heat* is that weight drawn as a
//! bar.

use std::collections::HashMap;

use ratatui::style::Stylize;
use ratatui::text::Span;

use crate::diagnostic::Place;
use crate::outcome::{Counts, LineCounts, Profile};
use crate::report::profile::at_most;
use crate::text::rate;
use crate::tui::theme;

/// The width of the margin, in columns.
pub const MARGIN: usize = 6;

/// The profile's counts for the lines of one file.
pub struct Heat<'a> {
    lines: HashMap<u32, &'a Counts>,
    /// The weight of the whole kernel.
    total: u64,
    /// The weight of the kernel's busiest line.
    max: u64,
}

/// Returns the place of the line with the greatest weight.
pub fn busiest(lines: &[LineCounts]) -> Option<&Place> {
    lines.iter().max_by_key(|line| line.counts.weight()).map(|line| &line.place)
}

/// Returns a margin whose bar sets a line's weight against the greatest, and whose percentage is of the total.
pub fn bar(weight: Option<u64>, max: u64, total: u64) -> Span<'static> {
    let Some(weight) = weight else { return " ".repeat(MARGIN).into() };
    let levels = [("▁", theme::MUTED), ("▃", theme::VALUE), ("▅", theme::WARNING), ("█", theme::BAD)];
    let level = (weight as f64 / max as f64 * levels.len() as f64) as usize;
    let (bar, color) = levels[level.min(levels.len() - 1)];
    format!("{bar}{:>3.0}% ", weight as f64 / total as f64 * 100.0).fg(color)
}

impl<'a> Heat<'a> {
    /// Returns the counts for a file, or `None` if the profile has no line in it.
    pub fn of(profile: &'a Profile, file: &str) -> Option<Self> {
        let all = [&profile.ptx, &profile.source]
            .into_iter()
            .find(|all| all.iter().any(|line| line.place.file == file))?;
        let own = all.iter().filter(|line| line.place.file == file);
        let weights = || all.iter().map(|line| line.counts.weight());
        let lines = own.map(|line| (line.place.line, &line.counts)).collect();
        Some(Self { lines, total: weights().sum::<u64>().max(1), max: weights().max()?.max(1) })
    }

    fn counts_of(&self, line: Option<u32>) -> Option<&Counts> {
        self.lines.get(&line?).copied()
    }

    /// Returns a line's bar and percentage.
    pub fn margin(&self, line: Option<u32>) -> Span<'static> {
        bar(self.counts_of(line).map(|counts| counts.weight()), self.max, self.total)
    }

    /// Describes a line's counts in words. Any bank conflicts come first, since a narrow pane shows only one count.
    pub fn counts(&self, line: Option<u32>) -> String {
        let Some(counts) = self.counts_of(line) else { return "this line did not run".into() };
        let global = counts.global;
        let abbreviated =
            |count: u64| if count < 10_000 { count.to_string() } else { rate(count as f64, "") };
        let mut parts = Vec::new();
        if global.requests > 0 {
            let (taken, ideal) = (global.units_per_request(), global.ideal_per_request());
            parts.push(format!("{taken:.1} sectors a request ({ideal:.1} would do)"));
        }
        if counts.shared.requests > 0 {
            let conflicts = counts.bank_conflicts();
            let position = if conflicts > 0 { 0 } else { parts.len() };
            parts.insert(position, format!("{}{} bank conflicts", at_most(counts), abbreviated(conflicts)));
        }
        parts.push(format!(
            "{} executions of {:.1} lanes",
            abbreviated(counts.executions),
            counts.lanes_per_execution()
        ));
        if counts.flops > 0 {
            parts.push(format!("{} flops", abbreviated(counts.flops)));
        }
        parts.join(" · ")
    }
}
