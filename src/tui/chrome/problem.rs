//! The band under the verdict that shows the most severe error, with its line of source and its help.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::diagnostic::{Diagnostic, Place};
use crate::report::diagnostics::SourceFiles;
use crate::shell;
use crate::tui::results::Results;
use crate::tui::{theme, widgets};

/// The band takes at most one in this many of the screen's lines.
const SCREEN_SHARE: u16 = 4;
const MIN_MESSAGE_LINES: usize = 2;
const MAX_MESSAGE_LINES: usize = 4;

/// The most severe error of the latest run.
pub struct Problem {
    pub diagnostic: Diagnostic,
    /// The line that names the cause, if the message goes on with what a tool printed.
    cause: Option<String>,
    source: Option<SourceLine>,
    other_errors: usize,
}

/// An error's place, formatted, and the text of the line there.
struct SourceLine {
    place: String,
    text: String,
}

impl Problem {
    pub fn of(results: &Results) -> Option<Self> {
        let mut errors = results.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        let diagnostic = errors.next()?.clone();
        let line = |place: &Place| {
            SourceFiles::default()
                .line(&Place::line(results.on_disk(&place.file)?.display().to_string(), place.line))
        };
        let source = diagnostic
            .place
            .as_ref()
            .map(|place| SourceLine { place: results.short(place), text: line(place).unwrap_or_default() });
        let cause = diagnostic.message.split_once('\n').and_then(|(_, printed)| shell::cause(printed));
        Some(Self { cause, source, diagnostic, other_errors: errors.count() })
    }

    /// Returns the band's lines for a screen of this size. The message gets those that its place and help leave.
    pub fn lines(&self, width: u16, height: u16) -> Vec<Line<'static>> {
        let columns = usize::from(width).saturating_sub(4);
        let two_lines = |text: &str| widgets::wrapped_to(text, columns, 2).into_iter();
        let mut lines: Vec<Vec<Span>> =
            self.cause.as_deref().into_iter().flat_map(two_lines).map(|line| vec![line.bold()]).collect();
        if let Some(SourceLine { place, text }) = &self.source {
            let source = text.split_whitespace().collect::<Vec<_>>().join(" ");
            lines.push(vec![place.clone().fg(theme::ACCENT), format!("  {source}").into()]);
        }
        let more = (self.other_errors > 0).then(|| format!("({} more in the Log)", self.other_errors));
        let last: Vec<String> = self.diagnostic.help.iter().cloned().chain(more).collect();
        lines.extend(two_lines(&last.join("  ")).map(|line| vec![line.fg(theme::VALUE)]));

        let room = usize::from(height / SCREEN_SHARE);
        let headline = self.diagnostic.message.lines().next().unwrap_or_default();
        let headline_lines = room.saturating_sub(lines.len()).clamp(MIN_MESSAGE_LINES, MAX_MESSAGE_LINES);
        let headline = widgets::wrapped_to(headline, columns, headline_lines);
        lines.splice(..0, headline.into_iter().map(|line| vec![line.bold()]));
        lines.truncate(room);
        lines.into_iter().map(|spans| std::iter::once(" ▌ ".fg(theme::BAD)).chain(spans).collect()).collect()
    }
}
