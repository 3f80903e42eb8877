//! Draws what surrounds a sweep's chart: the tabs, the progress, and the selected row in full.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::{MODES, Mode, Tune, heatmap, scaling, table};
use crate::report::diagnostics::message_with_help;
use crate::report::{sweep, words};
use crate::tui::widgets::{self, charts};
use crate::tui::{overlays, theme};
use crate::tune::{Row, State};

const BAR_COLUMNS: usize = 16;

/// Returns the area between the status line and the footnotes.
pub fn chart_area(tune: &Tune, body: Rect) -> Rect {
    let below_status = widgets::split_top(overlays::inside(body), 1).1;
    widgets::split_bottom(below_status, footnotes(tune, below_status.width).len() as u16).0
}

/// Returns each mode's name and the area of its tab on the top edge, from right to left.
pub fn tabs(body: Rect) -> impl Iterator<Item = (Mode, &'static str, Rect)> {
    let mut right = overlays::inside(body).right();
    MODES.into_iter().rev().map(move |(mode, name)| {
        let width = name.len() as u16 + 2;
        right = right.saturating_sub(width);
        (mode, name, Rect::new(right, body.y, width, 1))
    })
}

pub fn draw(tune: &Tune, buffer: &mut Buffer, body: Rect) {
    let device = tune.ranking().map(|ranking| format!(" · {}", words::device(&ranking.device)));
    let title = format!("Tune · {}{}", tune.results.strategy.name(), device.unwrap_or_default());
    let area = overlays::window(buffer, body, &title);
    for (mode, name, area) in tabs(body) {
        let tab = if mode == tune.mode {
            theme::badged(name, theme::ACCENT)
        } else {
            format!(" {name} ").fg(theme::MUTED)
        };
        widgets::put(buffer, area, tab);
    }
    widgets::put(buffer, area, status(tune));
    match tune.mode {
        Mode::Table => table::draw(tune, buffer),
        Mode::Heatmap => heatmap::draw(tune, buffer),
        Mode::Scaling => scaling::draw(tune, buffer),
    }
    let footnotes = footnotes(tune, area.width);
    widgets::put_lines(buffer, widgets::split_bottom(area, footnotes.len() as u16).1, footnotes);
}

fn status(tune: &Tune) -> Line<'static> {
    let results = &tune.results;
    let tally = sweep::tally(&Vec::from_iter(tune.ranking()));
    Line::from(match results.state {
        State::Running => {
            let bar = charts::bar(results.progress, BAR_COLUMNS);
            let rest = "·".repeat(BAR_COLUMNS - bar.chars().count());
            vec![
                bar.fg(theme::ACCENT),
                rest.fg(theme::FRAME),
                format!(" {}", sweep::progress(results)).into(),
            ]
        }
        State::Complete => {
            vec![format!("done in {}  ", sweep::duration_text(results.elapsed)).bold(), tally.into()]
        }
        State::Stopped => vec!["stopped  ".fg(theme::WARNING).bold(), tally.into()],
    })
}

/// Returns the lines under the chart: the selected row in full, and the most severe notice.
fn footnotes(tune: &Tune, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some(row) = tune.row() {
        let label = tune.results.space.label_of(&row.choices);
        // Many vars would leave no room for the reason why a row failed.
        if widgets::width(&label) * 2 > width.into() {
            let label = widgets::wrapped_to(&label, width.into(), 2);
            lines.extend(label.into_iter().map(|line| line.fg(theme::VALUE).into()));
            lines.push(finding(row).into());
        } else {
            lines.push(vec![format!("{label}  ").fg(theme::VALUE), finding(row).into()].into());
        }
    }
    if let Some(notice) = tune.results.notices.iter().max_by_key(|notice| notice.severity) {
        let (sign, color) = theme::of_severity(notice.severity);
        lines.push(format!("{sign} {}", message_with_help(notice)).fg(color).into());
    }
    lines
}

/// Describes a row's time and how it was measured, or why it has none.
fn finding(row: &Row) -> String {
    let Some(time) = row.finding.time else { return sweep::first_error(row) };
    let how = format!("{} samples, {}, {} cache", time.samples, time.method.name(), time.cache.name());
    format!("{} · {how}", words::time(&time.summary))
}
