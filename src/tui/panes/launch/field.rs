//! The editor of one field. It opens over the field's row, and shows the field's value or error as you type.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;

use super::values::Scope;
use super::{Path, draw, rows, schema};
use crate::diagnostic::{Code, Diagnostic};
use crate::report::diagnostics::message_with_help;
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::deferred::Deferred;
use crate::tui::overlays::{self, Flow, Overlay};
use crate::tui::trial_plan::TrialPlanner;
use crate::tui::widgets::syntax::Language;
use crate::tui::widgets::{self, TextBox};
use crate::tui::{file, theme};
use crate::workspace::{Document, edit};

/// A note is wrapped at this width, unless the input makes the box wider.
const NOTE_WIDTH: usize = 52;
const MAX_NOTE_LINES: usize = 6;
/// The columns that the box's border and padding take, on both sides together.
const FRAME_COLUMNS: usize = 4;

/// A field's value, if it has one to show, or what is wrong with it.
type Outcome = Result<Option<String>, String>;

/// The overlay that edits one field.
pub struct FieldEditor {
    path: Path,
    /// What the field held when the editor opened, which is empty if it was absent.
    original: String,
    input: TextBox,
    /// The outcome of the input.
    evaluation: Deferred<String, Outcome>,
    /// Why the input was not saved. This is shown until the next key.
    refusal: Option<String>,
}

/// A change of one field.
struct FieldEdit {
    path: Path,
    original: String,
    input: String,
}

impl FieldEdit {
    /// Returns the workspace's text with the input in the field. An empty input removes the field.
    fn applied(&self, text: &str) -> Result<String, Diagnostic> {
        match self.input.trim() {
            value if value == self.original => Ok(text.to_owned()),
            "" => edit::remove(text, &self.path),
            value => edit::set(text, &self.path, value),
        }
    }

    /// Plans the workspace with the input in place, and returns the field's value or the error that applies
    /// best.
    fn evaluate(&self, planner: &TrialPlanner, text: &str) -> Outcome {
        let edited = self.applied(text).map_err(|refusal| message_with_help(&refusal))?;
        let trial_plan = planner.plan(&edited);
        let document = Document::parse("", &edited).ok();
        let line = document.as_ref().and_then(|document| Some(document.get(&self.path)?.line));
        let own = trial_plan.errors.iter().find(|error| error.place.as_ref().map(|place| place.line) == line);
        if let Some(error) = own.or(trial_plan.errors.first()) {
            return Err(message_with_help(error));
        }
        let (Some(document), Some(plan), Some(selection)) = (document, trial_plan.plan, planner.selection())
        else {
            return Ok(None);
        };
        let value = Scope::of(&self.path, &document, &plan, &[], selection).and_then(|scope| scope.value());
        Ok(value.map(|value| value.content.into_owned()))
    }
}

impl FieldEditor {
    pub fn new(path: Path, original: String) -> Self {
        Self {
            path,
            input: TextBox::selected(&original),
            original,
            evaluation: Deferred::new(),
            refusal: None,
        }
    }

    fn edit(&self) -> FieldEdit {
        FieldEdit {
            path: self.path.clone(),
            original: self.original.clone(),
            input: self.input.text().into(),
        }
    }

    fn outcome(&self) -> Outcome {
        match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => self.evaluation.answer().cloned().unwrap_or(Ok(None)),
        }
    }

    /// Saves the field. If it was changed outside klab, the first attempt only says so.
    fn save(&mut self, app: &mut App) -> Flow {
        let saved = file::change(app, |text| {
            if let Ok(document) = Document::parse("", text) {
                let on_disk = rows::one_line(&document, &self.path);
                if on_disk != self.original {
                    let message = format!("this field was changed outside klab, to `{on_disk}`");
                    self.original = on_disk;
                    return Err(Diagnostic::error(Code::EditRefused, message)
                        .help("enter replaces that, and esc keeps it"));
                }
            }
            self.edit().applied(text)
        });
        match saved {
            Ok(()) => Flow::Close,
            Err(refusal) => {
                self.refusal = Some(refusal);
                Flow::Stay
            }
        }
    }
}

impl Overlay for FieldEditor {
    fn update(&mut self, app: &mut App) {
        let edit = self.edit();
        self.evaluation.ask(app, edit.input.clone(), |app| {
            let planner = TrialPlanner::of(app);
            let text = app.file.as_ref().map(|file| file.text().to_owned());
            move || edit.evaluate(&planner, &text.ok_or(file::NONE_OPEN)?)
        });
    }

    fn is_live(&self) -> bool {
        self.evaluation.is_pending()
    }

    /// Draws a box around the field's row, which grows past the pane when the text needs it.
    fn draw(&self, app: &App, buffer: &mut Buffer) {
        let body = app.layout.body;
        let launch = &app.panes.launch;
        let (note, color) = match self.outcome() {
            Err(error) => (format!("✗ {error}"), theme::BAD),
            Ok(Some(value)) => (format!("= {value}"), theme::VALUE),
            Ok(None) => (schema::description(&self.path).unwrap_or_default().to_owned(), theme::MUTED),
        };
        let field = draw::value_area(launch);
        let wanted = (widgets::width(self.input.text()) + 2)
            .max(field.width.into())
            .max(widgets::width(&note).min(NOTE_WIDTH));
        let width = (wanted + FRAME_COLUMNS).min(body.width.into()) as u16;
        let note = widgets::wrapped(&note, usize::from(width).saturating_sub(FRAME_COLUMNS));
        // The border and the padding lie outside the field, so that the input covers it exactly.
        let area = Rect::new(
            field.x.saturating_sub(2),
            field.y.saturating_sub(1),
            width,
            3 + note.len().min(MAX_NOTE_LINES) as u16,
        )
        .clamp(body);
        let (input, rest) = widgets::split_top(overlays::window(buffer, area, &self.path.join(".")), 1);
        self.input.draw_line(buffer, input, Some(Language::Yaml));
        widgets::put_lines(buffer, rest, note.into_iter().map(|line| line.fg(color).into()));
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        self.refusal = None;
        match key {
            "esc" => return Flow::Close,
            "enter" => return self.save(app),
            key => self.input.key(key),
        }
        Flow::Stay
    }

    fn paste(&mut self, _: &mut App, text: &str) {
        self.refusal = None;
        self.input.insert_on_one_line(text);
    }

    fn hints(&self) -> Vec<Hint> {
        vec![
            ("enter", if self.outcome().is_ok() { "save and run" } else { "save anyway" }),
            ("esc", "cancel"),
        ]
    }
}
