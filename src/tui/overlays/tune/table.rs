//! Draws a sweep's rows as a table that can be sorted by any column.

use std::cmp::Ordering;

use ratatui::buffer::Buffer;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::Tune;
use crate::report::sweep;
use crate::tui::motion::Direction;
use crate::tui::{theme, widgets};
use crate::tune::{Ranking, Row, Space, Standing};

/// The order of the table's rows.
#[derive(Clone, Copy, Default)]
pub struct Sort {
    /// The position in `sweep::headings` of the column to sort by, or `None` to sort by rank.
    column: Option<usize>,
    descending: bool,
}

impl Sort {
    /// Returns the sort by the next or previous of `columns` columns. The last column, the result, sorts by
    /// rank.
    pub fn cycled(self, columns: usize, direction: Direction) -> Self {
        let choices: Vec<_> = (0..columns - 1).map(Some).chain([None]).collect();
        Self { column: direction.cycle(&choices, self.column), descending: false }
    }

    pub fn reversed(self) -> Self {
        Self { descending: !self.descending, ..self }
    }

    /// Returns the rows' positions in sorted order. Rows that lack the figure come last in either direction.
    pub fn arrange(self, space: &Space, rows: &[Row]) -> Vec<usize> {
        let directed = |order: Ordering| if self.descending { order.reverse() } else { order };
        let compare = |a: &Row, b: &Row| match self.column.map(|column| (column, space.columns.get(column))) {
            None => directed(a.order(b)),
            Some((_, Some(var))) => directed(var.of(&a.choices).order(var.of(&b.choices))),
            Some((column, None)) => match [a, b].map(|row| figure(row, column - space.columns.len())) {
                [Some(a), Some(b)] => directed(a.total_cmp(&b)),
                [a, b] => a.is_none().cmp(&b.is_none()),
            },
        };
        let mut order: Vec<_> = (0..rows.len()).collect();
        order.sort_by(|&a, &b| compare(&rows[a], &rows[b]).then_with(|| rows[a].order(&rows[b])));
        order
    }
}

/// Returns one of a row's measured figures, numbered in the order in which `sweep::headings` lists them after
/// the vars.
fn figure(row: &Row, index: usize) -> Option<f64> {
    let finding = &row.finding;
    let rate = finding.bytes.or(finding.flops).zip(finding.median_us()).map(|(work, time)| work / time);
    *[finding.median_us(), rate, finding.registers.map(f64::from), finding.occupancy].get(index)?
}

pub fn draw(tune: &Tune, buffer: &mut Buffer) {
    let Some(ranking) = tune.ranking() else { return };
    let fits = |lines: &[Line]| lines.iter().all(|line| line.width() + 2 <= tune.chart.width.into());
    let mut lines = table(tune, ranking, Width::Full);
    for narrower in [Width::Initials, Width::ResultFirst] {
        if !fits(&lines) {
            lines = table(tune, ranking, narrower);
        }
    }
    let selected = tune.position().saturating_sub(tune.top) + 1;
    for (position, line) in lines.iter_mut().enumerate() {
        line.spans.insert(0, if position == selected { "▸ " } else { "  " }.fg(theme::ACCENT));
        if position == selected {
            line.style = line.style.bold();
        }
    }
    widgets::put_lines(buffer, tune.chart, lines);
    widgets::scrollbar(buffer, widgets::split_top(tune.chart, 1).1, tune.top, tune.order.len());
}

/// The ever narrower layouts that keep many vars from pushing the times off the screen.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Width {
    Full,
    /// Headings are abbreviated, so that `block_size_x` becomes `bsx` and `occupancy` becomes `occ`.
    Initials,
    /// The result and the time also come before the vars.
    ResultFirst,
}

fn table(tune: &Tune, ranking: &Ranking, width: Width) -> Vec<Line<'static>> {
    let vars = tune.results.space.columns.len();
    let headings = sweep::headings(&tune.results);
    let sorted = tune.sort.column.unwrap_or(headings.len() - 1);
    let heading = |(column, name): (usize, String)| {
        let is_shortened = width >= Width::Initials && column >= vars && name == "occupancy";
        let name = if is_shortened { "occ".into() } else { name };
        if column == sorted {
            format!("{name} {}", if tune.sort.descending { "↑" } else { "↓" }).fg(theme::ACCENT).bold()
        } else if width >= Width::Initials && name.contains('_') {
            name.split('_').filter_map(|word| word.chars().next()).collect::<String>().fg(theme::MUTED)
        } else {
            name.fg(theme::MUTED)
        }
    };
    let mut rows: Vec<Vec<Span>> = vec![headings.into_iter().enumerate().map(heading).collect()];
    for &index in tune.order.iter().skip(tune.top).take(tune.chart.height.saturating_sub(1).into()) {
        let row = &ranking.rows[index];
        let mut cells: Vec<Span> =
            sweep::cells(&tune.results, ranking, row).into_iter().map(Span::from).collect();
        if let Some(result) = cells.last_mut() {
            result.style.fg = match row.standing {
                _ if row.dropped => Some(theme::MUTED),
                // Its words are about its time, and green would make `slower` look like good news.
                Some(Standing::RunnerUp(_)) => None,
                _ => Some(theme::of_outcome(row.finding.status, row.finding.assurance).1),
            };
        }
        rows.push(cells);
    }
    // The CPU device takes no times, so the headings of the time and the rate would stand over nothing.
    if !ranking.device.is_gpu() {
        rows[0][vars..vars + 2].fill(Span::default());
    }
    if width == Width::ResultFirst {
        for cells in &mut rows {
            cells[..=vars].rotate_right(1);
            cells.rotate_right(1);
        }
    }
    widgets::table(rows)
}
