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

pub fn caption(app: &App) -> String {
    let code = &app.panes.code;
    match code.listing().filter(|listing| !listing.rows().is_empty()) {
        _ if code.diff => "diff · from the last build".into(),
        Some(listing) => {
            let coverage =
                app.results.profile().map(|profile| format!(" · {}", coverage(profile).replace(", ", " · ")));
            format!("{}/{}{}", listing.cursor + 1, listing.rows().len(), coverage.unwrap_or_default())
        }
        None => String::new(),
    }
}

/// The text's, and the line under it for a profile's counts.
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
    let (rows, (area, foot)) = (listing.rows(), areas(&app.results, area));
    let heat = app.results.profile().and_then(|profile| Heat::of(profile, &listing.name));
    if let Some((heat, row)) = heat.as_ref().zip(rows.get(listing.cursor)) {
        widgets::put(buffer, foot, heat.counts(row.line).fg(theme::VALUE));
    }
    let digits = rows.iter().rev().find_map(|row| row.line.checked_ilog10()).unwrap_or(0) as usize + 1;
    let diagnostics = &app.results.diagnostics;
    let (mut lines, mut cursor_at) = (Vec::new(), 0);
    for (position, row) in rows.iter().enumerate().skip(listing.top).take(area.height.into()) {
        let here = |place: &Place| row.line > 0 && place.line == row.line && place.file == listing.name;
        let points_here =
            |it: &&Diagnostic| it.place.iter().chain(it.related.iter().map(|related| &related.1)).any(here);
        let diagnostic = diagnostics.iter().find(points_here);
        if position == listing.cursor {
            cursor_at = lines.len();
        }
        let mut line = line(app, listing, row, digits, position == listing.cursor, diagnostic);
        line.spans.splice(..0, heat.as_ref().map(|heat| heat.margin(row.line)));
        lines.push(line);
        if let Some(diagnostic) = diagnostic {
            let note = format!(
                "{:1$} ╰ {2}",
                "",
                digits + 1 + heat.as_ref().map_or(0, |_| heat::MARGIN),
                diagnostic.message
            );
            lines.push(note.fg(theme::of_severity(diagnostic.severity).1).into());
        }
    }
    // The messages take rows of their own, which must not push the cursor out.
    let skipped = (cursor_at + 1).saturating_sub(area.height.into());
    widgets::put_lines(buffer, area, lines.into_iter().skip(skipped));
    widgets::scrollbar(buffer, area, listing.top, rows.len());
}

fn line<'a>(
    app: &App,
    listing: &Listing,
    row: &'a Row,
    digits: usize,
    current: bool,
    diagnostic: Option<&Diagnostic>,
) -> Line<'a> {
    let (sign, color) = match (diagnostic, row.change) {
        (Some(diagnostic), _) => theme::of_severity(diagnostic.severity),
        (None, ChangeTag::Insert) => ("+", theme::GOOD),
        (None, ChangeTag::Delete) => ("-", theme::BAD),
        (None, ChangeTag::Equal) => (" ", theme::MUTED),
    };
    let number =
        format!("{sign}{:>digits$}", if row.line > 0 { row.line.to_string() } else { String::new() });
    let number = match current && app.focus() == Pane::Code {
        true => Span::styled(number, theme::badge(theme::ACCENT)),
        false => number.fg(color),
    };
    let spans = match row.change {
        ChangeTag::Equal => syntax::highlight(listing.language(), &row.text),
        _ => vec![row.text.as_str().fg(color)],
    };
    let text = widgets::scrolled(syntax::mark(spans, &app.panes.code.needle), listing.left);
    [number, " ".into()].into_iter().chain(text.spans).collect()
}
