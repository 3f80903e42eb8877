//! The full-screen editor of the workspace's YAML, with errors at their lines as you type.

use crossterm::event::{MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::{Flow, Overlay};
use crate::diagnostic::{Code, Diagnostic};
use crate::report::diagnostics::message_with_help;
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::deferred::Deferred;
use crate::tui::motion::Motion;
use crate::tui::trial_plan::TrialPlanner;
use crate::tui::widgets::syntax::{Language, highlight};
use crate::tui::widgets::{self, TextBox, put};
use crate::tui::{file, theme};

/// The columns left of the text, which hold the error sign and the line number.
const GUTTER: usize = 7;
const ERROR_ROWS: u16 = 3;

/// Opens the editor at a line, counted from 1, or else at the top.
pub fn open(app: &mut App, line: Option<u32>) {
    let Some(file) = &mut app.file else { return app.notify_error(file::NONE_OPEN) };
    file.reload();
    let mut input = TextBox::new(file.text());
    input.go_to(line.unwrap_or(1).saturating_sub(1) as usize, 0);
    let base = file.text().to_owned();
    app.open(YamlEditor {
        input,
        base,
        errors: Deferred::new(),
        area: Rect::ZERO,
        top: 0,
        line_count: 0,
        warned: false,
    });
}

/// The overlay that edits the whole workspace as text.
struct YamlEditor {
    input: TextBox,
    /// The file's text that the edits started from.
    base: String,
    errors: Deferred<Checked, Vec<Diagnostic>>,
    area: Rect,
    top: usize,
    line_count: usize,
    /// Whether the last key was an Esc that warned of unsaved text.
    warned: bool,
}

/// What the editor's errors were found for. A new run may have built other kernels, and so changed them.
#[derive(PartialEq)]
struct Checked {
    text_version: u64,
    run_number: Option<u64>,
}

impl YamlEditor {
    fn save(&mut self, app: &mut App) {
        let saved = file::change(app, |on_disk| {
            if on_disk != self.base {
                return Err(Diagnostic::error(
                    Code::EditRefused,
                    "not saved: the file was changed outside klab",
                )
                .help("ctrl-r loads that text, and alt-u then brings yours back"));
            }
            Ok(self.input.text().to_owned())
        });
        if saved.is_ok() {
            self.base = self.input.text().to_owned();
        }
        app.notify_outcome(saved.map(|()| "saved".into()));
    }

    /// Replaces the editor's text with the file's.
    fn load(&mut self, app: &App) {
        if let Some(file) = &app.file {
            self.base = file.text().to_owned();
            self.input.load(&self.base);
        }
    }

    /// Returns the first error on a line, counted from 0.
    fn error_at(&self, app: &App, line: usize) -> Option<&Diagnostic> {
        let file = app.file.as_ref()?;
        self.errors.answer()?.iter().find(|error| {
            error.place.as_ref().is_some_and(|place| file.contains(place) && place.line as usize == line + 1)
        })
    }

    fn draw_line(&self, app: &App, buffer: &mut Buffer, area: Rect, line: usize, text: &str, current: bool) {
        let text = &text[..text.floor_char_boundary(widgets::MAX_DRAWN_BYTES)];
        let error = self.error_at(app, line);
        let number = format!(" {:>4}", line + 1).fg(if current { theme::ACCENT } else { theme::MUTED });
        put(buffer, area, vec![if error.is_some() { "✗" } else { " " }.fg(theme::BAD), number]);
        let area = widgets::indented(area, GUTTER);
        if current {
            self.input.draw_line(buffer, area, Some(Language::Yaml));
        } else {
            put(buffer, area, highlight(Language::Yaml, &widgets::clipped(text, area.width.into())));
        }
        let Some((error, place)) = error.and_then(|error| Some((error, error.place.as_ref()?))) else {
            return;
        };
        put(
            buffer,
            widgets::indented(area, widgets::width(text) + 2),
            format!("← {}", error.message).fg(theme::BAD),
        );
        if place.column > 0 && widgets::width(text) + 2 < area.width.into() {
            let before: String = text.chars().take(place.column as usize - 1).collect();
            let rest = widgets::indented(area, widgets::width(&before));
            let width = place.width.clamp(1, rest.width.max(1).into()) as u16;
            buffer.set_style(Rect { width, ..rest }, Style::new().fg(theme::BAD).underlined());
        }
    }
}

impl Overlay for YamlEditor {
    fn update(&mut self, app: &mut App) {
        if !self.has_unsaved_text() && app.file.as_ref().is_some_and(|file| file.text() != self.base) {
            self.load(app);
        }
        let run_number = app.results.latest.as_ref().map(|report| report.number);
        let checked = Checked { text_version: self.input.version(), run_number };
        self.errors.ask(app, checked, |app| {
            let planner = TrialPlanner::of(app);
            let text = self.input.text().to_owned();
            move || planner.plan(&text).errors
        });
        self.area = widgets::split_bottom(super::inside(app.layout.body), ERROR_ROWS).0;
        self.line_count = self.input.line_count();
        self.top =
            widgets::keep_in_view(self.top, self.input.line_number(), self.line_count, self.area.height);
    }

    fn hides_panes(&self) -> bool {
        true
    }

    fn is_live(&self) -> bool {
        self.errors.is_pending()
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        let Some(file) = &app.file else { return };
        let state = match (self.has_unsaved_text(), file.text() == self.base) {
            (_, false) => " · changed outside klab",
            (true, _) => " · unsaved",
            _ => "",
        };
        let inside = super::window(buffer, app.layout.body, &format!("{}{state}", file.name()));
        let lines = self.input.text().split('\n').enumerate().skip(self.top).take(self.area.height.into());
        let current = self.input.line_number();
        for (line, text) in lines {
            self.draw_line(
                app,
                buffer,
                widgets::row(self.area, line - self.top),
                line,
                text.trim_end_matches('\r'),
                line == current,
            );
        }
        widgets::scrollbar(buffer, self.area, self.top, self.line_count);

        let foot = widgets::split_bottom(inside, ERROR_ROWS).1;
        let errors = self.errors.answer();
        let (note, color) = match self.error_at(app, current).or_else(|| errors?.first()) {
            Some(error) => {
                let line = error.place.as_ref().and_then(file::line_of).map(|line| format!("line {line}: "));
                (format!("✗ {}{}", line.unwrap_or_default(), message_with_help(error)), theme::BAD)
            }
            None if errors.is_none() => ("checking …".into(), theme::MUTED),
            None => ("✓ no errors".into(), theme::GOOD),
        };
        let note =
            widgets::wrapped(&note, foot.width.into()).into_iter().map(|line| Line::from(line.fg(color)));
        widgets::rule(buffer, foot);
        widgets::put_lines(buffer, widgets::split_top(foot, 1).1, note);
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        let warned = std::mem::take(&mut self.warned);
        match (key, Motion::while_typing(key)) {
            ("esc", _) if self.has_unsaved_text() && !warned => {
                self.warned = true;
                app.notify_error("not saved: ctrl-s saves, and esc again discards");
            }
            ("esc", _) => return Flow::Close,
            ("ctrl-s", _) => self.save(app),
            ("ctrl-r", _) => self.load(app),
            ("enter", _) => self.input.break_line(),
            ("tab", _) => self.input.insert("  "),
            ("ctrl-home", _) => self.input.navigate(Motion::First, 0),
            ("ctrl-end", _) => self.input.navigate(Motion::Last, 0),
            (_, Some(motion)) => self.input.navigate(motion, self.area.height.into()),
            (key, None) => self.input.key(key),
        }
        Flow::Stay
    }

    fn paste(&mut self, _: &mut App, text: &str) {
        self.input.insert(text);
    }

    fn mouse(&mut self, _: &mut App, mouse: MouseEvent) -> Flow {
        if let Some(motion) = Motion::of_wheel(mouse) {
            self.input.navigate(motion, 0);
        } else if matches!(mouse.kind, MouseEventKind::Down(_))
            && self.area.contains(Position::new(mouse.column, mouse.row))
        {
            let column = usize::from(mouse.column - self.area.x).saturating_sub(GUTTER);
            self.input.go_to(self.top + usize::from(mouse.row - self.area.y), column);
        }
        Flow::Stay
    }

    fn has_unsaved_text(&self) -> bool {
        self.input.text() != self.base
    }

    fn hints(&self) -> Vec<Hint> {
        vec![
            ("ctrl-s", "save and run"),
            ("alt-u", "undo"),
            ("alt-e", "redo"),
            ("ctrl-r", "reload"),
            ("esc", "close"),
        ]
    }
}
