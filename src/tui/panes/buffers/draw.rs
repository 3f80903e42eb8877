//! Draws the Buffers pane: the buffer's summary, its picture, and the element under the cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::cursor::Axes;
use super::displayed::{DisplayedBuffer, Mode, layer_name};
use super::window::AxisRange;
use super::{Buffers, map, plots, table};
use crate::ids::BufferId;
use crate::outcome::{Answer, Layer, VariantResult};
use crate::tensor::{Number, coordinates};
use crate::tui::app::App;
use crate::tui::panes::NOTHING_YET;
use crate::tui::results::Selection;
use crate::tui::theme;
use crate::tui::widgets::{self, grouped, put, put_right};

pub const NO_ELEMENTS: &str = "Too few bytes for one element of this type; press t to choose another.";

const STATISTIC_WIDTH: usize = 7;

/// The parts of the pane, from top to bottom.
pub struct Areas {
    heading: Rect,
    summary: Rect,
    pub canvas: Rect,
    readout: Rect,
}

pub fn areas(area: Rect, displayed: &DisplayedBuffer) -> Areas {
    let (heading, rest) = widgets::split_top(area, 1);
    let (summary, rest) = widgets::split_top(rest, 1);
    let (canvas, readout) = widgets::split_bottom(rest, readout_rows(displayed, area.width));
    Areas { heading, summary, canvas, readout }
}

/// Gives the readout a second row if some mismatch could need one. That goes by the buffer and not by the element, so
/// that the picture keeps its size while the cursor moves.
fn readout_rows(displayed: &DisplayedBuffer, width: u16) -> u16 {
    let longest_value =
        if displayed.dtype.size() > 4 { "-1.2345678901234567e-100" } else { "-0.000123456789" };
    let longest = format!("{:?} = {longest_value} ✗ expected {longest_value}", displayed.shape);
    if displayed.may_mismatch && widgets::width(&longest) > width.into() { 2 } else { 1 }
}

/// Returns the part of the buffer that is in view, such as `[2, 0:64, 128:256]`, or nothing if all of it is.
pub fn caption(app: &App) -> String {
    let Buffers { displayed: Some(displayed), cursor, window, .. } = &app.panes.buffers else {
        return String::new();
    };
    let is_whole = window.row_range.length * window.column_range.length == cursor.count();
    if is_whole || displayed.mode == Mode::Histogram || displayed.is_empty() {
        return String::new();
    }
    let range =
        |axis_range: AxisRange| format!("{}:{}", axis_range.first, axis_range.first + axis_range.length);
    let axes = cursor.at.iter().enumerate().map(|(axis, at)| match cursor.axes {
        Some(Axes { row_axis, .. }) if axis == row_axis => range(window.row_range),
        Some(Axes { column_axis, .. }) if axis == column_axis => range(window.column_range),
        _ => at.to_string(),
    });
    format!(
        "[{}]",
        if window.flat { range(window.column_range) } else { axes.collect::<Vec<_>>().join(", ") }
    )
}

pub fn why_nothing_is_displayed(app: &App) -> &'static str {
    if app.results.finished().is_some() { "This workspace has no buffers." } else { NOTHING_YET }
}

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let state = &app.panes.buffers;
    let Some(((selection, result), displayed)) = app.results.finished().zip(state.displayed.as_ref()) else {
        return widgets::put_note(buffer, area, why_nothing_is_displayed(app));
    };
    let areas = areas(area, displayed);
    heading(buffer, areas.heading, selection, result, displayed);
    if displayed.is_empty() {
        return widgets::put_note(buffer, areas.canvas, NO_ELEMENTS);
    }
    put(buffer, areas.summary, summary(result, displayed, areas.summary.width));
    let readout = readout(selection, state, displayed, areas.readout);
    let legend_area = legend_area(areas.readout, &readout);
    widgets::put_lines(buffer, areas.readout, readout);

    let Some(picture) = &state.picture else {
        return widgets::put_note(buffer, areas.canvas, state.error.as_deref().unwrap_or("…"));
    };
    let canvas = areas.canvas;
    let window = &picture.window;
    let cursor = state.cursor.cell(&picture.window);
    match (&picture.answer, displayed.mode) {
        _ if canvas.is_empty() => {}
        (Answer::Cells(cells), Mode::Table) => {
            table::draw(buffer, canvas, &state.cursor, displayed.dtype, window, cells)
        }
        (Answer::Cells(cells), Mode::Line) => plots::line(buffer, canvas, window, cells, cursor),
        (Answer::Cells(cells), mode) => {
            let palette = map::Palette::of(cells, mode.map_kind());
            map::draw(buffer, canvas, window, cells, &palette, cursor, app.color);
            let legend = palette.legend(app.color);
            if legend.width() <= legend_area.width.into() {
                put_right(buffer, legend_area, legend);
            }
        }
        (Answer::Histogram(histogram), _) => plots::histogram(buffer, canvas, histogram),
        (Answer::Bytes(bytes), _) => {
            table::hex(buffer, canvas, &state.cursor, displayed.dtype, window, bytes)
        }
        (Answer::Index(_) | Answer::Compared { .. }, _) => {}
    }
}

/// Draws the names of the buffers around the displayed one, its type and shape, and which of its layers is
/// shown.
fn heading(
    buffer: &mut Buffer,
    area: Rect,
    selection: Selection,
    result: &VariantResult,
    displayed: &DisplayedBuffer,
) {
    let target = &displayed.target;
    let mut description = format!("{}{:?}", displayed.dtype.name(), displayed.shape);
    if target.reinterpret.is_some() {
        description.insert_str(0, "as ");
    }
    if target.layer != Layer::Result {
        description += &format!(" · {}", layer_name(selection, target.layer));
    }
    if displayed.mode == Mode::Errors
        && let Some(against) = target.against
    {
        description += &format!(" vs {}", layer_name(selection, against));
    }
    let names = BufferId::enumerate(&selection.variant.buffers).map(|(id, buffer)| {
        let failed = result.checks.iter().any(|check| check.buffer == id && !check.passed);
        let name = format!("{}{}", if failed { "✗ " } else { "" }, buffer.name);
        if id == target.buffer {
            theme::badged(&name, if failed { theme::BAD } else { theme::ACCENT })
        } else {
            format!(" {name} ").fg(if failed { theme::BAD } else { theme::MUTED })
        }
    });
    let names: Vec<Span> = names.collect();
    let columns = usize::from(area.width);
    // The names get what the description leaves, but always enough for the displayed buffer's own. Earlier
    // names are dropped until that one fits.
    let names_width = columns
        .saturating_sub(widgets::width(&description) + 1)
        .max(names[target.buffer.0].width() + 1)
        .min(columns);
    let fits =
        |first: &usize| names[*first..=target.buffer.0].iter().map(Span::width).sum::<usize>() < names_width;
    let first = (0..target.buffer.0).find(fits).unwrap_or(target.buffer.0);
    put(buffer, Rect { width: names_width as u16, ..area }, names[first..].to_vec());
    put_right(buffer, widgets::indented(area, names_width + 1), description.fg(theme::VALUE));
}

/// Returns the buffer's statistics, which exist only for its result in its declared type. Counts of bad elements
/// come first, unless they are zero.
fn summary(result: &VariantResult, displayed: &DisplayedBuffer, width: u16) -> Line<'static> {
    let target = &displayed.target;
    if target.layer != Layer::Result || target.reinterpret.is_some() {
        return Line::default();
    }
    let Some(report) = result.buffers.get(target.buffer.0) else { return Line::default() };
    let survey = &report.survey;

    let mut counts = Vec::new();
    if let Some(check) = result.checks.iter().find(|check| check.buffer == target.buffer) {
        counts.push((check.comparison.failed, "wrong", theme::BAD));
    }
    counts.push((report.unwritten, "unwritten", theme::WARNING));
    if displayed.dtype.is_float() {
        counts.extend([(survey.nans, "NaN", theme::SPECIAL), (survey.infinities, "inf", theme::SPECIAL)]);
    }
    let (zero, nonzero): (Vec<_>, Vec<_>) = counts.into_iter().partition(|(count, ..)| *count == 0);

    let mut parts: Vec<Vec<Span>> = Vec::new();
    for (count, name, color) in nonzero {
        parts.push(vec![format!("{} {name}", grouped(count)).fg(color)]);
    }
    let statistic = |name: &str, value: f64| {
        vec![
            name.to_owned().fg(theme::MUTED),
            table::format_to_width(Number::Float(value), STATISTIC_WIDTH).into(),
        ]
    };
    if let Some((min, max)) = survey.min.zip(survey.max) {
        parts.push([statistic("min ", min), statistic("  max ", max)].concat());
    }
    parts.extend(survey.mean().map(|mean| statistic("mean ", mean)));
    for (_, name, _) in zero.into_iter().rev() {
        parts.push(vec![format!("0 {name}").fg(theme::MUTED)]);
    }

    let mut line = Line::default();
    for part in parts {
        let gap = if line.spans.is_empty() { "" } else { "  " };
        if line.width() + gap.len() + part.iter().map(Span::width).sum::<usize>() <= usize::from(width) {
            line.push_span(gap);
            line.extend(part);
        }
    }
    line
}

/// Returns what the readout leaves of its last row.
fn legend_area(area: Rect, readout: &[Line]) -> Rect {
    let last = usize::from(area.height).saturating_sub(1);
    widgets::indented(widgets::row(area, last), readout.get(last).map_or(0, |line| line.width() + 2))
}

/// Returns the index and value of the element under the cursor, and how it compares.
fn readout(
    selection: Selection,
    state: &Buffers,
    displayed: &DisplayedBuffer,
    area: Rect,
) -> Vec<Line<'static>> {
    let Some(cell) = state.readout else {
        // Without a picture, the error is drawn on the canvas instead.
        return match (&state.error, &state.picture) {
            (Some(error), Some(_)) => vec![error.clone().fg(theme::MUTED).into()],
            _ => Vec::new(),
        };
    };
    let at = format!("{:?} = ", coordinates(cell.index, &state.cursor.shape));
    let value =
        if cell.unwritten { "unwritten".fg(theme::WARNING) } else { displayed.dtype.show(cell.value).bold() };
    let mut line = Line::from(vec![at.fg(theme::MUTED), value]);
    let Some((other, layer)) = cell.against.zip(displayed.target.against) else { return vec![line] };
    let (sign, color) = if cell.mismatch { ("✗", theme::BAD) } else { ("✓", theme::GOOD) };
    line.push_span(format!(" {sign}").fg(color));
    if other == cell.value {
        return vec![line];
    }
    let (name, other) = (layer_name(selection, layer), displayed.dtype.show(other));
    let columns = usize::from(area.width);
    let comparison = format!(" {name} {other}");
    if line.width() + widgets::width(&comparison) <= columns {
        line.push_span(comparison.fg(color));
    } else if area.height > 1 {
        let name = widgets::clipped(&name, columns.saturating_sub(other.len() + 1));
        return vec![line, format!("{name} {other}").fg(color).into()];
    } else if cell.mismatch {
        // A value that matches is left out instead, because it differs only in the digits that would be cut.
        line.push_span(comparison.fg(color));
    }
    vec![line]
}
