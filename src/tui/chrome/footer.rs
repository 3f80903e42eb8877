//! Draws the bottom line, which shows a notice or else hints for the keys that work now.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::offers;
use crate::tui::app::App;
use crate::tui::{commands, theme, widgets};

/// A key's name, and a word or two for what it does.
pub type Hint = (&'static str, &'static str);

const MAX_NOTICE_LINES: usize = 3;

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    if let Some(notice) = &app.notice {
        // A long notice grows upwards, so that its remedy is not cut off.
        let columns = usize::from(area.width).saturating_sub(2);
        let lines = widgets::wrapped_to(&notice.text, columns, MAX_NOTICE_LINES);
        let above = (lines.len().saturating_sub(1) as u16).min(area.y);
        let padded = |line: String| Line::from(widgets::padded(&format!(" {line}"), area.width.into()));
        let area = Rect { y: area.y - above, height: above + 1, ..area };
        buffer.set_style(area, ratatui::style::Style::reset().fg(notice.color));
        return widgets::put_lines(buffer, area, lines.into_iter().map(padded));
    }
    let spans = |(key, word): Hint| {
        [format!(" {key}").fg(theme::ACCENT).bold(), format!(" {word} ").fg(theme::MUTED)]
    };
    widgets::put(buffer, area, hints(app).into_iter().flat_map(spans).collect::<Line>());
}

/// Returns the key whose hint is drawn at a column.
pub fn key_at(app: &App, column: u16) -> Option<&'static str> {
    if app.notice.is_some() {
        return None;
    }
    let mut end = 0;
    for hint @ (key, _) in hints(app) {
        end += width(hint);
        if usize::from(column) < end {
            return Some(key);
        }
    }
    None
}

fn width((key, word): Hint) -> usize {
    widgets::width(key) + widgets::width(word) + 3
}

/// Returns the hints that fit. They are dropped from the right, except for help and quit, or the key that closes
/// an overlay.
fn hints(app: &App) -> Vec<Hint> {
    let mut hints = match app.overlays.last() {
        Some(overlay) => overlay.hints(),
        None if app.file.is_none() => vec![("o", "open"), ("?", "help"), ("q", "quit")],
        None => {
            let mut hints = offers::of(app);
            for command in commands::available(app.focus()).filter(|command| (command.is_useful)(app)) {
                let key = command.first_key();
                if !hints.iter().any(|(offered, _)| *offered == key) {
                    hints.extend(command.hint.map(|hint| (key, hint)));
                }
            }
            hints
        }
    };
    let kept = if app.overlays.is_empty() { 2 } else { 1 };
    while hints.len() > kept
        && hints.iter().copied().map(width).sum::<usize>() > app.layout.footer.width.into()
    {
        hints.remove(hints.len() - kept - 1);
    }
    hints
}
