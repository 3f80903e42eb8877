//! Draws the Stalls screen: its columns side by side or, on a narrow screen, one above the other.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::table::{Column, Row};
use super::{StallsScreen, View};
use crate::outcome::StallReason;
use crate::report::words;
use crate::tui::app::App;
use crate::tui::panes::code::heat;
use crate::tui::widgets::{self, syntax};
use crate::tui::{overlays, theme};

/// Columns stand side by side only if each is then this wide.
const MIN_COLUMN_WIDTH: u16 = 52;
const GAP: u16 = 2;
/// A row with less than this share of the samples gets no reason beside it.
const MIN_LABELLED_SHARE: f64 = 0.01;

/// Returns the area of each column. Stacked, the focused one is the tallest.
pub fn column_areas(body: Rect, count: usize, focus: usize) -> Vec<Rect> {
    let (area, _) = widgets::split_bottom(overlays::inside(body), 1);
    if area.width + GAP >= (MIN_COLUMN_WIDTH + GAP) * count as u16 {
        return Layout::horizontal(vec![Fill(1); count]).spacing(GAP).split(area).to_vec();
    }
    Layout::vertical((0..count).map(|column| Fill(if column == focus { 3 } else { 2 }))).split(area).to_vec()
}

pub fn draw(screen: &StallsScreen, app: &App, buffer: &mut Buffer) {
    let label = app.results.finished().map(|(selection, _)| selection.label()).unwrap_or_default();
    let samples = screen.table().map(|table| format!("{} samples", widgets::grouped(table.total_samples)));
    let title = Vec::from_iter(
        ["Stalls".into(), label, samples.unwrap_or_default()].into_iter().filter(|part| !part.is_empty()),
    );
    let inside = overlays::window(buffer, app.layout.body, &title.join(" · "));
    let Some((table, selected)) = screen.table().zip(screen.cursor_row()) else {
        return widgets::put_note(buffer, inside, &screen.note(app));
    };
    for (position, (column, view)) in table.columns.iter().zip(&screen.views).enumerate() {
        draw_column(buffer, column, view, selected, position == screen.focus, table.total_samples);
    }
    let states = describe(selected);
    let states = widgets::whole_parts(&states, " · ", inside.width.into());
    widgets::put(buffer, widgets::split_bottom(inside, 1).1, states.fg(theme::VALUE));
    if app.results.stale().is_some() {
        theme::fade(buffer, inside);
    }
}

fn draw_column(
    buffer: &mut Buffer,
    column: &Column,
    view: &View,
    selected: &Row,
    is_focused: bool,
    total: u64,
) {
    let (title, area) = widgets::split_top(view.area, 1);
    widgets::rule(buffer, title);
    let name = format!("{} ", column.title);
    widgets::put(
        buffer,
        title,
        if is_focused { name.fg(theme::ACCENT).bold().underlined() } else { name.bold() },
    );
    let hottest = column.rows.iter().map(|row| row.samples.total()).max().unwrap_or(0);
    let digits = column.rows.iter().map(|row| row.label.len()).max().unwrap_or(0);
    for (line, (position, row)) in
        column.rows.iter().enumerate().skip(view.top).take(area.height.into()).enumerate()
    {
        let area = widgets::row(area, line);
        if row.label.is_empty() {
            widgets::put(buffer, area, row.text.as_str().fg(theme::MUTED).bold());
            continue;
        }
        let samples = row.samples.total();
        let is_cursor = is_focused && position == view.cursor;
        // The sign shows a match without colour too.
        let label =
            format!("{}{:>digits$}", if row.matches(selected) || is_cursor { "›" } else { " " }, row.label);
        let label = match (is_cursor, row.matches(selected)) {
            (true, _) => Span::styled(label, theme::badge(theme::ACCENT)),
            (false, true) => label.fg(theme::ACCENT).bold(),
            (false, false) => label.fg(theme::MUTED),
        };
        let mut spans = vec![heat::bar((samples > 0).then_some(samples), hottest, total), label, " ".into()];
        spans.extend(syntax::highlight(column.language, &row.text));
        let reason = leading_state(row).filter(|_| samples as f64 >= MIN_LABELLED_SHARE * total as f64);
        let reason = reason.map(|reason| format!(" {}", short_words(reason))).unwrap_or_default();
        let text_width = area.width.saturating_sub(widgets::width(&reason) as u16);
        widgets::put(buffer, Rect { width: text_width, ..area }, Line::from(spans));
        widgets::put_right(buffer, area, reason.fg(theme::SPECIAL));
    }
}

/// Returns a row's commonest stall or, if none of its warps stalled, that they issued.
fn leading_state(row: &Row) -> Option<StallReason> {
    let issuing = (row.samples.total() > 0).then_some(StallReason::Selected);
    row.samples.leading().map(|(reason, _)| reason).or(issuing)
}

/// Lists what the warps that were sampled at a row were doing, the commonest first.
fn describe(row: &Row) -> String {
    let total = row.samples.total();
    if total == 0 {
        return if row.instructions.is_empty() {
            "no machine code comes from this line"
        } else {
            "no samples here"
        }
        .into();
    }
    let mut states = Vec::from_iter(row.samples.iter());
    states.sort_by_key(|(_, count)| Reverse(*count));
    let share = |(reason, count): (StallReason, u64)| {
        format!("{} {}", words::percent(count as f64 / total as f64), reason.plain_words())
    };
    Vec::from_iter(states.into_iter().map(share)).join(" · ")
}

/// Names what a warp waits for, in words that fit beside a line.
fn short_words(reason: StallReason) -> &'static str {
    match reason {
        StallReason::Selected | StallReason::NotSelected => "issuing",
        StallReason::LongScoreboard => "memory wait",
        StallReason::ShortScoreboard => "shared wait",
        StallReason::Wait => "math wait",
        StallReason::Barrier => "barrier",
        StallReason::Membar => "fence",
        StallReason::LgThrottle => "memory queue",
        StallReason::MioThrottle => "shared queue",
        StallReason::TexThrottle => "texture queue",
        StallReason::MathPipeThrottle => "math queue",
        StallReason::Gmma => "wgmma wait",
        StallReason::BranchResolving => "branch",
        StallReason::NoInstructions => "code fetch",
        StallReason::ImcMiss => "constant wait",
        StallReason::DispatchStall => "dispatch",
        StallReason::Drain => "last stores",
        StallReason::Sleeping => "sleeping",
        StallReason::Misc => "other",
    }
}
