//! Draws the Log pane, from its bottom line upwards.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Kind, LogLine};
use crate::tui::app::App;
use crate::tui::theme;
use crate::tui::widgets::{self, syntax};

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let log = &app.panes.log;
    if log.lines.is_empty() {
        return widgets::put_note(buffer, area, "Compiler output and device printf appear here.");
    }
    let upwards = log.lines.iter().rev().skip(log.lines_below);
    let upwards = upwards.flat_map(|line| rows(line, area.width, &log.needle).into_iter().rev());
    let lines: Vec<Line> = upwards.take(area.height.into()).collect();
    widgets::put_lines(buffer, area, lines.into_iter().rev());
    widgets::scrollbar(
        buffer,
        area,
        log.lines.len().saturating_sub(log.lines_below + log.page),
        log.lines.len(),
    );
}

/// Wraps one line of the log into rows of the screen, with `needle` highlighted.
pub fn rows(LogLine { kind, text }: &LogLine, width: u16, needle: &str) -> Vec<Line<'static>> {
    let plain = Style::new();
    let (sign, sign_style, style) = match *kind {
        Kind::Heading => ("──", plain.fg(theme::FRAME), plain.fg(theme::MUTED)),
        Kind::Verdict(status, assurance) => ("", plain, plain.fg(theme::of_outcome(status, assurance).1)),
        Kind::Message(severity) => {
            (theme::of_severity(severity).0, plain.fg(theme::of_severity(severity).1), plain)
        }
        Kind::Detail => (" ", plain, plain.fg(theme::MUTED)),
        Kind::Output => (" ", plain, plain),
        Kind::Printed => ("›", plain.fg(theme::VALUE), plain),
    };
    let indent = if sign.is_empty() { 0 } else { widgets::width(sign) + 1 };
    let mut rows = widgets::wrapped(text, usize::from(width).saturating_sub(indent));
    if rows.is_empty() {
        rows.push(String::new());
    }
    let line = |(position, row)| {
        let sign = Span::styled(widgets::padded(if position == 0 { sign } else { "" }, indent), sign_style);
        std::iter::once(sign).chain(syntax::mark(vec![Span::styled(row, style)], needle)).collect()
    };
    rows.into_iter().enumerate().map(line).collect()
}
