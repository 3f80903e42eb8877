//! The UI's colours. They are mid-tones on the terminal's own background, so that they are legible on dark and
//! on light.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use crate::diagnostic::{Severity, Status};
use crate::measure::Verdict;
use crate::outcome::Assurance;

pub const ACCENT: Color = Color::Indexed(33);
pub const GOOD: Color = Color::Indexed(35);
pub const BAD: Color = Color::Indexed(197);
pub const WARNING: Color = Color::Indexed(172);
pub const VALUE: Color = Color::Indexed(37);
pub const SPECIAL: Color = Color::Indexed(134);
pub const MUTED: Color = Color::Indexed(244);
pub const FRAME: Color = Color::Indexed(242);

/// Black and white are for text on a coloured background, where the terminal's own text colour might be
/// illegible.
pub const BLACK: Color = Color::Indexed(16);
pub const WHITE: Color = Color::Indexed(231);

/// The heatmaps' xterm colours, from dark to light. Red, amber and purple are left out, because they mean that
/// something is wrong.
pub const RAMP: [u8; 14] = [17, 18, 24, 25, 31, 37, 36, 42, 78, 114, 113, 149, 185, 227];

/// Returns the style of a highlighted label. It is reversed, so that it stands out without colour too.
pub fn badge(color: Color) -> Style {
    Style::new().fg(color).add_modifier(Modifier::REVERSED | Modifier::BOLD)
}

pub fn badged(text: &str, color: Color) -> Span<'static> {
    Span::styled(format!(" {text} "), badge(color))
}

pub fn of_verdict(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Faster => GOOD,
        Verdict::Slower => BAD,
        Verdict::CannotTell => WARNING,
        Verdict::Same | Verdict::Unchanged => MUTED,
    }
}

/// Returns the sign and the colour of a status.
pub fn of_status(status: Status) -> (&'static str, Color) {
    match status {
        Status::Passed => ("✓", GOOD),
        Status::Failed | Status::Invalid | Status::Faulted => ("✗", BAD),
        Status::Unavailable => ("!", WARNING),
    }
}

/// Works like `of_status`, but a weak check is a warning, although its run passed.
pub fn of_outcome(status: Status, assurance: Assurance) -> (&'static str, Color) {
    if status == Status::Passed && assurance == Assurance::Weak { ("!", WARNING) } else { of_status(status) }
}

/// Returns the sign and the colour of a severity.
pub fn of_severity(severity: Severity) -> (&'static str, Color) {
    match severity {
        Severity::Error => ("✗", BAD),
        Severity::Warning => ("!", WARNING),
        Severity::Note | Severity::Allowed => ("·", ACCENT),
    }
}

/// Returns the red, green and blue of an xterm colour: 16 to 231 form a 6×6×6 cube, and the rest are greys. Any
/// other colour gives black.
pub fn rgb(color: Color) -> [u8; 3] {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    match color {
        Color::Indexed(index @ 16..232) => {
            [(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6].map(level)
        }
        Color::Indexed(index @ 232..) => [8 + 10 * (index - 232); 3],
        _ => [0; 3],
    }
}

pub fn remove_color(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        cell.set_fg(Color::Reset).set_bg(Color::Reset);
    }
}

/// Turns an area grey. Pictures keep their lightness, and text becomes muted.
pub fn fade(buffer: &mut Buffer, area: Rect) {
    const DARKEST_GREY: u8 = 236;
    const GREY_STEPS: u32 = 14;
    const MAX_LUMINANCE: u32 = 10 * 255;
    let grey = |color| {
        let [red, green, blue] = rgb(color).map(u32::from);
        let luminance = 3 * red + 6 * green + blue;
        Color::Indexed(DARKEST_GREY + (luminance * GREY_STEPS / MAX_LUMINANCE) as u8)
    };
    for position in area.positions() {
        let cell = &mut buffer[position];
        (cell.fg, cell.bg) = match cell.bg {
            Color::Reset => (MUTED, Color::Reset),
            background => (grey(cell.fg), grey(background)),
        };
    }
}
