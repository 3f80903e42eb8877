//! Draws the Timing pane: as many of its charts as fit, starting at the chosen one.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;

use super::roofline::Roofline;
use super::{Chart, UNTIMED_HEADING_LINES, charts, first_chart, history, samples, side_by_side};
use crate::outcome::VariantResult;
use crate::text::microseconds;
use crate::tui::app::App;
use crate::tui::panes::NOTHING_YET;
use crate::tui::results::Selection;
use crate::tui::theme;
use crate::tui::widgets::{self, split_top};

/// From this width, two charts fit side by side.
const TWO_CHART_WIDTH: u16 = 66;
/// The least height of a chart, with the gap below it.
const CHART_ROWS: u16 = 9;

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let Some((selection, result)) = app.results.finished() else {
        return widgets::put_note(buffer, area, NOTHING_YET);
    };
    let Some(timing) = &result.timing else { return untimed(app, buffer, area, selection, result) };
    let mut charts = charts(app);
    charts.rotate_left(first_chart(app));
    for (chart, area) in charts.iter().zip(chart_areas(area, charts.len())) {
        match chart {
            Chart::Variants => side_by_side::variants(buffer, area, selection),
            Chart::Steps => side_by_side::steps(buffer, area, selection, timing),
            Chart::Samples => samples::draw(buffer, area, selection, result, timing),
            Chart::History => history::draw(app, buffer, area, selection),
            Chart::Roofline => {
                if let Some(roofline) = Roofline::of(selection) {
                    roofline.draw(buffer, area);
                }
            }
        }
    }
}

/// Divides the area among at most `count` charts, leaving none too small. The first gets the most room.
fn chart_areas(area: Rect, count: usize) -> Vec<Rect> {
    let max_per_row = if area.width >= TWO_CHART_WIDTH { 2 } else { 1 };
    let row_count = usize::from((area.height + 1) / CHART_ROWS).clamp(1, count.max(1));
    let shown = count.min(max_per_row * row_count);
    // Charts are paired up to save rows, but two rows are kept if they fit, so that the first can be full
    // width.
    let row_count = row_count.min(shown.div_ceil(max_per_row).max(2));
    let rows = Layout::vertical(vec![Fill(1); row_count]).spacing(1).split(area);
    // Every row holds two charts except these, which come first and hold one.
    let full_width_rows = 2 * row_count - shown;
    let mut chart_areas = Vec::new();
    for (position, &row) in rows.iter().enumerate() {
        if position < full_width_rows {
            chart_areas.push(row);
        } else {
            chart_areas.extend(Layout::horizontal([Fill(3), Fill(2)]).spacing(3).split(row).iter());
        }
    }
    chart_areas
}

/// Draws why a result has no timing, and the status of each earlier run.
fn untimed(app: &App, buffer: &mut Buffer, area: Rect, selection: Selection, result: &VariantResult) {
    let reason = if let Some(reason) = &result.untimed {
        format!("Not timed: {}.", crate::text::printable(reason))
    } else if selection.report.device.as_ref().is_some_and(|device| !device.is_gpu()) {
        format!("No GPU time; the CPU took {}", microseconds(result.wall_ms * 1e3))
    } else if selection.report.settled {
        "This run was not timed.".into()
    } else {
        "Timing…".into()
    };
    let (heading, rest) = split_top(area, UNTIMED_HEADING_LINES);
    // Each run takes two columns, after the five of the label.
    let shown = app.results.history.iter().rev().take(usize::from(area.width).saturating_sub(5) / 2).rev();
    let signs = shown
        .map(|past| theme::of_outcome(past.status, past.assurance))
        .map(|(sign, color)| format!("{sign} ").fg(color));
    let history = std::iter::once("runs ".fg(theme::MUTED)).chain(signs).collect();
    widgets::put_lines(buffer, heading, [reason.fg(theme::MUTED).into(), history]);
    if selection.report.results.len() > 1 {
        side_by_side::variants(buffer, rest, selection);
    }
}
