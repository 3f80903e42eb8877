//! Draws the Code pane, with each error and fault under its line.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use similar::ChangeTag;

use super::heat::{self, Heat};
use super::listing::{Content, Listing, Row};
use crate::diagnostic::{Diagnostic, Place};
use crate::report::profile::coverage;
use crate::tui::app::App;
use crate::tui::panes::Pane;
use crate::tui::results::Results;
use crate::tui::theme;
use crate::tui::widgets::{self, syntax};

/// The most lines that a diagnostic takes under its row.
const MESSAGE_LINES: usize = 3;

pub fn caption(app: &App) -> String {
    let code = &app.panes.code;
    match code.listing().filter(|listing| !listing.rows().is_empty()) {
        _ if code.diff => "diff · from the last build".into(),
        Some(listing) => {
            let coverage =
                app.results.profile().map(|profile| format!(" · {}", coverage(profile).replace(", ", " · ")));
            let provenance = code.builds.get(code.listed).and_then(|build| build.current.provenance.as_ref());
            let compiler =
                provenance.map(|provenance| format!(" · {}", provenance.compiler)).unwrap_or_default();
            format!(
                "{}/{}{}{compiler}",
                listing.cursor + 1,
                listing.rows().len(),
                coverage.unwrap_or_default()
            )
        }
        None => String::new(),
    }
}

/// Returns the area of the text, and the line under it for a profile's counts.
pub fn areas(results: &Results, area: Rect) -> (Rect, Rect) {
    widgets::split_bottom(area, results.profile().is_some().into())
}

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let Some(listing) = app.panes.code.listing() else {
        return widgets::put_note(buffer, area, "No kernel is built yet.");
    };
    if let Content::Note(note) = &listing.content {
        return widgets::put_note(buffer, area, note);
    }
    let (area, foot) = areas(&app.results, area);
    if let Some((heat, row)) = heat_of(app, listing).zip(listing.rows().get(listing.cursor)) {
        let counts = heat.counts(row.line);
        widgets::put(buffer, foot, widgets::whole_parts(&counts, " · ", foot.width.into()).fg(theme::VALUE));
    }
    widgets::put_lines(buffer, area, lines(app, listing, area).into_iter().map(|(_, line)| line));
    widgets::scrollbar(buffer, area, listing.top, listing.rows().len());
}

fn heat_of<'a>(app: &'a App, listing: &Listing) -> Option<Heat<'a>> {
    Heat::of(app.results.profile()?, &listing.name)
}

/// Returns the lines on screen, each with the position of the row that it belongs to.
pub fn lines<'a>(app: &App, listing: &'a Listing, area: Rect) -> Vec<(usize, Line<'a>)> {
    let rows = listing.rows();
    let heat = heat_of(app, listing);
    // Line numbers rise, so the last one is the longest.
    let digits = rows.iter().rev().find_map(|row| row.line?.checked_ilog10()).unwrap_or(0) as usize + 1;
    // The margin is the line number, its sign and a space, and the heat column if there is one.
    let margin = digits + 2 + heat.as_ref().map_or(0, |_| heat::MARGIN);
    let mut lines = Vec::new();
    for (position, row) in rows.iter().enumerate().skip(listing.top).take(area.height.into()) {
        let diagnostic = diagnostic_at(&app.results, listing, row);
        let mut line = line(app, listing, position, digits, diagnostic);
        line.spans.splice(..0, heat.as_ref().map(|heat| heat.margin(row.line)));
        let message =
            diagnostic.map(|diagnostic| message(diagnostic, margin, area.width)).unwrap_or_default();
        lines.extend(std::iter::once(line).chain(message).map(|line| (position, line)));
    }
    // Messages take lines of their own, which must push out neither the cursor nor its message.
    let first = lines.partition_point(|(position, _)| *position < listing.cursor);
    let end = lines.partition_point(|(position, _)| *position <= listing.cursor);
    lines.split_off(end.saturating_sub(area.height.into()).min(first))
}

/// Returns the most severe diagnostic that points at a row.
fn diagnostic_at<'a>(results: &'a Results, listing: &Listing, row: &Row) -> Option<&'a Diagnostic> {
    let is_here = |place: &Place| Some(place.line) == row.line && place.file == listing.name;
    results.diagnostics.iter().find(|diagnostic| {
        diagnostic.place.iter().chain(diagnostic.related.iter().map(|(_, place)| place)).any(is_here)
    })
}

/// Returns the lines that show a diagnostic under its row.
fn message(diagnostic: &Diagnostic, margin: usize, width: u16) -> Vec<Line<'static>> {
    let color = theme::of_severity(diagnostic.severity).1;
    let columns = usize::from(width).saturating_sub(margin + 2);
    let lines = widgets::wrapped_to(&diagnostic.message, columns, MESSAGE_LINES).into_iter().enumerate();
    let sign = |position| if position == 0 { "╰" } else { " " };
    lines
        .map(|(position, text)| format!("{:margin$}{} {text}", "", sign(position)).fg(color).into())
        .collect()
}

/// Returns one row as drawn: its sign, its line number of `digits` digits, and its text.
fn line<'a>(
    app: &App,
    listing: &'a Listing,
    position: usize,
    digits: usize,
    diagnostic: Option<&Diagnostic>,
) -> Line<'a> {
    let row = &listing.rows()[position];
    let (sign, color) = match (diagnostic, row.change) {
        (Some(diagnostic), _) => theme::of_severity(diagnostic.severity),
        (None, ChangeTag::Insert) => ("+", theme::GOOD),
        (None, ChangeTag::Delete) => ("-", theme::BAD),
        (None, ChangeTag::Equal) => (" ", theme::MUTED),
    };
    let number = format!("{sign}{:>digits$}", row.line.map(|line| line.to_string()).unwrap_or_default());
    let number = if position == listing.cursor && app.focus() == Pane::Code {
        Span::styled(number, theme::badge(theme::ACCENT))
    } else {
        number.fg(color)
    };
    let spans = match row.change {
        ChangeTag::Equal => syntax::highlight(listing.language(), &row.text),
        _ => vec![row.text.as_str().fg(color)],
    };
    let text = widgets::scrolled(syntax::mark(spans, &app.panes.code.needle), listing.left);
    [number, " ".into()].into_iter().chain(text.spans).collect()
}
