//! Sets a step's counters and stalls beside the baseline's, in columns that fit the pane.

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::explain;
use crate::outcome::{Counters, Explanation, Figures};
use crate::report::{counters, explanation};
use crate::tui::{theme, widgets};

/// The column of changes is left out unless the labels then keep this many columns.
const MIN_LABEL_WIDTH: usize = 30;

/// A table's heading, and its rows in the form of `counters::rows`.
pub struct Table {
    heading: &'static str,
    rows: Vec<[String; 4]>,
    has_baseline: bool,
}

/// Returns the tables of one step. Unless `shows_all`, those with a baseline have only the rows that changed.
pub fn of_step(found: &Explanation, step: usize, shows_all: bool) -> Vec<Table> {
    let Some(own) = found.figures.get(step) else { return Vec::new() };
    let baseline = found.baseline_of(step);
    let profiled = |figures: &Figures| figures.profile.as_deref().map(explain::as_counters);
    let mut tables = Vec::new();
    if let Some(counted) = &own.counters {
        let earlier = baseline.and_then(|baseline| baseline.counters.as_ref());
        tables.push(Table::of_counters("counters", counted, earlier, shows_all));
    } else if let Some(counted) = profiled(own) {
        let earlier = baseline.and_then(profiled);
        tables.push(Table::of_counters("counted on the CPU", &counted, earlier.as_ref(), shows_all));
    }
    let mut rows = explanation::stall_rows(own, baseline);
    let has_baseline = rows.iter().any(|[_, _, earlier, _]| !earlier.is_empty());
    rows.retain(|[.., change]| shows_all || !has_baseline || !change.is_empty());
    if !rows.is_empty() {
        tables.push(Table { heading: "warps were", rows, has_baseline });
    }
    tables
}

impl Table {
    fn of_counters(
        heading: &'static str,
        own: &Counters,
        baseline: Option<&Counters>,
        shows_all: bool,
    ) -> Self {
        let rows = match baseline {
            Some(baseline) if !shows_all => explanation::largest_changes(own, baseline),
            _ => counters::rows(own, baseline),
        };
        Self { heading, rows, has_baseline: baseline.is_some() }
    }

    /// Lays the table out in the same columns as the others in `all`. Its labels also get any that it leaves empty.
    pub fn lines(&self, all: &[Self], baseline_name: &str, width: usize) -> Vec<Line<'static>> {
        let name = if self.has_baseline { widgets::clipped(baseline_name, 12) } else { String::new() };
        let heading =
            [self.heading.into(), if self.has_baseline { "now" } else { "" }.into(), name, String::new()];
        let rows = || all.iter().flat_map(|table| &table.rows).chain([&heading]);
        let [label, now, before, mut change] =
            [0, 1, 2, 3].map(|column| rows().map(|row| widgets::width(&row[column])).max().unwrap_or(0));
        let gapped = |width: usize| if width > 0 { width + 2 } else { 0 };
        if MIN_LABEL_WIDTH.min(label) + gapped(now) + gapped(before) + gapped(change) > width {
            change = 0;
        }
        let [now, before, change] = [now, before, change].map(gapped);
        let label = label.min(width.saturating_sub(now + before + change));
        let (label, before) = if self.has_baseline { (label, before) } else { (label + before, 0) };
        let lines_of = |[name, value, baseline_value, difference]: &[String; 4]| {
            let name = if widgets::width(name) > label {
                name.replace("shared-memory", "shared")
            } else {
                name.clone()
            };
            // The rest of a long label goes below it, indented so that it is not taken for a row.
            let first = widgets::wrapped(&name, label).into_iter().next().unwrap_or_default();
            let rest = name.strip_prefix(&first).unwrap_or_default().trim();
            let mut lines = vec![Line::from(vec![
                widgets::padded(first.trim_end(), label).into(),
                format!("{baseline_value:>before$}").fg(theme::MUTED),
                format!("{value:>now$}").into(),
                format!("{:>change$}", if change > 0 { difference.as_str() } else { "" }).fg(theme::SPECIAL),
            ])];
            if !rest.is_empty() {
                lines.push(format!("  {rest}").into());
            }
            lines
        };
        let mut lines = Vec::from_iter(lines_of(&heading).into_iter().map(|line| line.bold()));
        lines.extend(self.rows.iter().flat_map(lines_of));
        if self.rows.is_empty() {
            lines.push("none differs by more than 3%".fg(theme::MUTED).into());
        }
        lines
    }
}
