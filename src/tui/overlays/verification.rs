//! Shows what a search for a failure found: the verdict, the failing trial or what was tried, and the diagnostics.

use std::sync::Arc;

use crossterm::event::MouseEvent;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::scroll::Scroll;
use super::{Flow, Overlay};
use crate::diagnostic::{Diagnostic, Status};
use crate::lab::Verification;
use crate::outcome::VariantResult;
use crate::report::{self, words};
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::verifying::{self, Verifying};
use crate::tui::{theme, widgets};

const WIDTH: u16 = 100;
const LABEL_WIDTH: usize = 11;

/// The overlay that shows a finished search.
pub struct Outcome {
    verification: Arc<Verification>,
    lines: Vec<Line<'static>>,
    area: Rect,
    scroll: Scroll,
    /// A run has begun since, so the outcome may be about other files.
    is_stale: bool,
}

impl Outcome {
    pub fn new(verification: Arc<Verification>) -> Self {
        Self { verification, lines: Vec::new(), area: Rect::ZERO, scroll: Scroll::default(), is_stale: false }
    }

    fn lines(&self, width: usize) -> Vec<Line<'static>> {
        let report = &self.verification.report;
        let mut lines = Vec::new();
        if report.results.is_empty() {
            lines.push(verdict(report.status, None, None));
        }
        for (variant, result) in report.variants() {
            lines.push(verdict(report.status_of(result), Some(result), variant.name.as_deref()));
        }
        let rows = report::verify::rows(&self.verification);
        if !rows.is_empty() {
            lines.push(Line::default());
        }
        for (label, text) in rows {
            lines.extend(labelled(widgets::padded(label, LABEL_WIDTH).fg(theme::MUTED), &text, width));
        }
        for diagnostic in
            report.diagnostics.iter().chain(report.results.iter().flat_map(|it| &it.diagnostics))
        {
            lines.push(Line::default());
            lines.extend(diagnostic_lines(diagnostic, width));
        }
        lines
    }
}

fn verdict(status: Status, result: Option<&VariantResult>, variant: Option<&str>) -> Line<'static> {
    let color = theme::of_outcome(status, result.map(VariantResult::assurance).unwrap_or_default()).1;
    widgets::shown(&words::with_variant_name(variant, words::outcome(status, result))).fg(color).bold().into()
}

fn diagnostic_lines(diagnostic: &Diagnostic, width: usize) -> Vec<Line<'static>> {
    let (sign, color) = theme::of_severity(diagnostic.severity);
    let place = diagnostic.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
    let mut lines = labelled(format!("{sign} ").fg(color), &(place + &diagnostic.message), width);
    for (label, place) in &diagnostic.related {
        lines.extend(labelled("  note: ".fg(theme::MUTED), &format!("{label}: {place}"), width));
    }
    if let Some(help) = &diagnostic.help {
        lines.extend(labelled("  help: ".fg(theme::MUTED), help, width));
    }
    lines
}

/// Wraps `text` to the right of a label.
fn labelled(label: Span<'static>, text: &str, width: usize) -> Vec<Line<'static>> {
    let indent = Span::from(" ".repeat(label.width()));
    let parts = widgets::wrapped(text, width.saturating_sub(label.width()));
    let starts = std::iter::once(label).chain(std::iter::repeat(indent));
    starts.zip(parts).map(|(start, part)| Line::from(vec![start, part.into()])).collect()
}

impl Overlay for Outcome {
    fn update(&mut self, app: &mut App) {
        self.lines = self.lines(super::inside(super::popup(app, WIDTH, u16::MAX)).width.into());
        self.area = super::popup(app, WIDTH, u16::try_from(self.lines.len() + 2).unwrap_or(u16::MAX));
        self.scroll.fit(self.lines.len(), self.area);
        self.is_stale =
            !matches!(&app.verifying, Verifying::Ended(latest) if Arc::ptr_eq(latest, &self.verification));
    }

    fn draw(&self, _: &App, buffer: &mut Buffer) {
        let title = if self.is_stale { "Verify, before the last run" } else { "Verify" };
        let inside = super::window(buffer, self.area, title);
        widgets::put_lines(
            buffer,
            inside,
            self.lines.iter().skip(self.scroll.top).take(inside.height.into()).cloned(),
        );
        self.scroll.draw_bar(buffer, inside);
        if self.is_stale {
            theme::fade(buffer, inside);
        }
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        match (key, &self.verification.repeat) {
            ("esc" | "q" | "enter", _) => return Flow::Close,
            ("F", _) => {
                verifying::start(app);
                return Flow::Close;
            }
            ("y", Some(command)) => app.copy(command.clone(), "the command"),
            _ => self.scroll.key(key),
        }
        Flow::Stay
    }

    fn mouse(&mut self, _: &mut App, mouse: MouseEvent) -> Flow {
        self.scroll.mouse(mouse);
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        let copy = self.verification.repeat.as_ref().map(|_| ("y", "copy the command"));
        copy.into_iter().chain([("F", "verify again"), ("↑↓", "scroll"), ("esc", "close")]).collect()
    }
}
