//! Draws the Launch pane: each field as it is written, beside the value that it evaluates to.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;

use super::rows::{Fold, MAX_VALUE_BYTES, Row};
use super::values::Scope;
use super::{LaunchPane, parameters, schema};
use crate::diagnostic::Diagnostic;
use crate::text::base_name;
use crate::tui::app::App;
use crate::tui::widgets::syntax::{Language, highlight};
use crate::tui::widgets::{self, put};
use crate::tui::{file, theme};

/// From this width, the parameters are shown beside the fields.
const SIDE_BY_SIDE_WIDTH: u16 = 110;
/// With this many lines to spare, the parameters are shown below the fields.
const MIN_SPARE_LINES: usize = 14;
/// The detail is a rule and two lines of text.
const DETAIL_LINES: u16 = 3;
/// From this height, the detail is shown even if the fields then have to scroll.
const ALWAYS_DETAIL_HEIGHT: usize = 26;

/// The parts of the pane in its `fields` mode.
pub struct Areas {
    pub list: Rect,
    /// The explanation of the selected field.
    detail: Rect,
    /// The kernel's parameters, which is empty unless there is room to spare.
    parameters: Rect,
}

pub fn areas(area: Rect, rows: usize) -> Areas {
    let (fields, parameters) = if area.width >= SIDE_BY_SIDE_WIDTH {
        let [fields, parameters] = Layout::horizontal([Fill(1), Fill(1)]).spacing(3).areas(area);
        (fields, parameters)
    } else if usize::from(area.height) >= rows + MIN_SPARE_LINES {
        widgets::split_top(area, rows as u16 + DETAIL_LINES + 1)
    } else {
        (area, Rect::ZERO)
    };
    let has_detail =
        usize::from(fields.height) >= (rows + usize::from(DETAIL_LINES)).min(ALWAYS_DETAIL_HEIGHT);
    let (list, detail) = widgets::split_bottom(fields, if has_detail { DETAIL_LINES } else { 0 });
    Areas { list, detail, parameters }
}

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let launch = &app.panes.launch;
    if launch.shows_parameters {
        let lines = parameters::lines(app, area.width);
        widgets::scrollbar(buffer, area, launch.parameters_top, lines.len());
        return widgets::put_lines(buffer, area, lines.into_iter().skip(launch.parameters_top));
    }
    if launch.rows.is_empty() {
        return widgets::put_note(buffer, area, file::NOT_YAML);
    }
    let Areas { list, detail, parameters } = areas(area, launch.rows.len());
    for position in (launch.top..launch.rows.len()).take(list.height.into()) {
        draw_row(app, buffer, widgets::row(list, position - launch.top), position);
    }
    widgets::scrollbar(buffer, Rect { width: area.width, ..list }, launch.top, launch.rows.len());
    if let Some(row) = launch.row() {
        let analysis = scope(app, row).and_then(|scope| scope.detail());
        widgets::rule(buffer, detail);
        let note = analysis.as_deref().or(schema::description(&row.path)).unwrap_or_default();
        widgets::put_note(buffer, widgets::split_top(detail, 1).1, note);
    }
    if !parameters.is_empty() {
        // A rule separates the parameters from the fields only if they are below them.
        let below = parameters.y > area.y;
        let (rule, rest) = widgets::split_top(parameters, below.into());
        widgets::rule(buffer, rule);
        widgets::put_lines(buffer, rest, parameters::lines(app, rest.width));
    }
    if app.file.as_ref().is_some_and(|file| file.document().is_none()) {
        theme::fade(buffer, area);
    }
}

/// Returns the area of the selected field's value, which the field's editor covers.
pub fn value_area(launch: &LaunchPane) -> Rect {
    let row = widgets::row(launch.list, launch.selected.saturating_sub(launch.top));
    widgets::indented(row, label_width(launch))
}

fn label(row: &Row) -> String {
    format!("{}{}", " ".repeat(row.path.len() - 1), row.label())
}

pub fn widest_label(rows: &[Row]) -> usize {
    rows.iter().filter(|row| row.fold != Fold::Open).map(|row| widgets::width(&label(row))).max().unwrap_or(0)
}

/// Returns the width of the column of labels, which takes at most two fifths of the list.
fn label_width(launch: &LaunchPane) -> usize {
    (launch.widest_label + 1).min(usize::from(launch.list.width) * 2 / 5)
}

/// Returns what a row's value is looked up in, or `None` if the last plan does not describe this text.
fn scope<'a>(app: &'a App, row: &'a Row) -> Option<Scope<'a>> {
    let selection = app.results.planned()?;
    let file = app.file.as_ref()?;
    // While an edited text is being planned the old values stay, so that they do not flicker. In a long run they would
    // be read as the new text's.
    let is_long_run = app.results.awaiting() && app.busy_for.as_secs() > 0;
    let being_planned = app.results.current().is_some() && !app.paused && !is_long_run;
    if !being_planned && *selection.report.text != *file.text() {
        return None;
    }
    Scope::of(&row.path, file.document()?, &selection.prepared.plan, &selection.report.results, selection)
}

/// Draws a field's label, its text as written, and at the right its value if that differs from the text.
fn draw_row(app: &App, buffer: &mut Buffer, area: Rect, position: usize) {
    let launch = &app.panes.launch;
    let row = &launch.rows[position];
    let error = error_in(app, position);
    let name = if row.path.len() == 1 { Style::new().bold() } else { Style::new() };
    let name = if error.is_some() { name.fg(theme::BAD) } else { name };
    let columns =
        if row.fold == Fold::Open { area.width.into() } else { label_width(launch).saturating_sub(1) };
    put(buffer, area, Span::styled(widgets::clipped(&label(row), columns), name));

    let rest = widgets::indented(area, label_width(launch));
    // A list of `values` can be most of a megabyte.
    let written = row.written.as_deref().map(|text| &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]);
    let value = if error.is_some() {
        Some("✗".fg(theme::BAD))
    } else {
        scope(app, row).and_then(|scope| scope.value())
    };
    let value = value.filter(|value| Some(&*value.content) != written);
    let value = value.map(|value| {
        // The value gets what the written text leaves, and at least two thirds of the room.
        let spare = usize::from(rest.width).saturating_sub(written.map_or(1, widgets::width) + 1);
        Span::styled(
            widgets::clipped(&value.content, spare.max(usize::from(rest.width) * 2 / 3)),
            value.style,
        )
    });
    let written_area = Rect {
        width: rest.width.saturating_sub(value.as_ref().map_or(0, |value| value.width() as u16 + 1)),
        ..rest
    };
    match written {
        // The end of a path says more than its start.
        Some(path)
            if row.label() == "kernel"
                && row.fold == Fold::Leaf
                && widgets::width(path) > written_area.width.into() =>
        {
            put(buffer, written_area, format!("…/{}", base_name(path)));
        }
        Some(written) => put(buffer, written_area, highlight(Language::Yaml, written)),
        None => put(buffer, written_area, "–".fg(theme::MUTED)),
    }
    if let Some(value) = value {
        widgets::put_right(buffer, rest, value);
    }

    if position == launch.selected {
        put(buffer, Rect { x: area.x - 1, width: 1, ..area }, "▸".fg(theme::ACCENT));
        if super::is_focused(app) && app.overlays.is_empty() {
            buffer.set_style(area, theme::badge(theme::ACCENT));
        }
    }
}

/// Returns an error of the latest run that lies in this row's own text. Where several rows share a line of
/// the file, as in `{a: 1, b: 2}`, the error's column decides between them.
fn error_in(app: &App, position: usize) -> Option<&Diagnostic> {
    app.problem.as_ref()?;
    let file = app.file.as_ref()?;
    let row = &app.panes.launch.rows[position];
    if row.fold == Fold::Open {
        return None;
    }
    let span = file.document()?.get(&row.path)?.span;
    let first_line = row.line?;
    let lines =
        first_line..=first_line + file.text().get(span.clone())?.trim_end().matches('\n').count() as u32;
    let line_start = file.text()[..span.start].rfind('\n').map_or(0, |at| at + 1);
    let column = |offset: usize| file.text()[line_start..offset].chars().count() as u32 + 1;
    let on_its_line = |other: &&Row| other.line == row.line && other.fold != Fold::Open;
    let shares_line = app.panes.launch.rows.iter().filter(on_its_line).count() > 1;
    app.results.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).find(|error| {
        let Some(place) = error.place.as_ref().filter(|place| file.contains(place)) else { return false };
        lines.contains(&place.line)
            && (!shares_line || (column(span.start)..=column(span.end)).contains(&place.column))
    })
}
