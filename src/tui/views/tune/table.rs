//! A sweep's rows, sorted by any column.

use std::cmp::Ordering;

use ratatui::buffer::Buffer;
use ratatui::style::Stylize;
use ratatui::text::Span;

use super::Tune;
use crate::report::sweep;
use crate::tui::keys::cycled;
use crate::tui::{theme, widgets};
use crate::tune::{Row, Space};

#[derive(Clone, Copy, Default)]
pub struct Sort {
    /// Among `sweep::headings`; `None` is by rank.
    column: Option<usize>,
    descending: bool,
}

impl Sort {
    /// The last of `columns`, the result, is the rank.
    pub fn turned(self, columns: usize, forward: bool) -> Self {
        let choices: Vec<_> = (0..columns - 1).map(Some).chain([None]).collect();
        Self { column: cycled(&choices, self.column, forward), descending: false }
    }

    pub fn reversed(self) -> Self {
        Self { descending: !self.descending, ..self }
    }

    /// Rows that lack the figure come last either way.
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

/// In the order of `sweep::headings`.
fn figure(row: &Row, index: usize) -> Option<f64> {
    let finding = &row.finding;
    let rate = finding.bytes.or(finding.flops).zip(finding.median_us()).map(|(work, time)| work / time);
    *[finding.median_us(), rate, finding.registers.map(f64::from), finding.occupancy].get(index)?
}

pub fn draw(view: &Tune, buffer: &mut Buffer) {
    let Some(ranking) = view.ranking() else { return };
    let (headings, list) = (sweep::headings(&view.results), widgets::split_top(view.chart, 1).1);
    let sorted = view.sort.column.unwrap_or(headings.len() - 1);
    let heading = |(column, name): (usize, String)| match column == sorted {
        true => format!("{name} {}", if view.sort.descending { "↑" } else { "↓" }).fg(theme::ACCENT).bold(),
        false => name.fg(theme::MUTED),
    };
    let cells = |&index: &usize| {
        let row = &ranking.rows[index];
        let mut cells: Vec<Span> =
            sweep::cells(&view.results, ranking, row).into_iter().map(Span::from).collect();
        let color = if row.dropped { theme::MUTED } else { theme::of_status(row.finding.status).1 };
        cells.last_mut().into_iter().for_each(|result| result.style = result.style.fg(color));
        cells
    };
    let shown = view.order.iter().skip(view.top).take(list.height.into()).map(cells);
    let mut lines = widgets::table(
        [headings.into_iter().enumerate().map(heading).collect()].into_iter().chain(shown).collect(),
    );
    let selected = view.position().saturating_sub(view.top) + 1;
    for (position, line) in lines.iter_mut().enumerate() {
        line.spans.insert(0, if position == selected { "▸ " } else { "  " }.fg(theme::ACCENT));
        if position == selected {
            line.spans.iter_mut().for_each(|span| span.style = span.style.bold());
        }
    }
    widgets::put_lines(buffer, view.chart, lines);
    widgets::scrollbar(buffer, list, view.top, view.order.len());
}
