//! The history browser, in which the workspace's records are named, annotated, compared, pinned and restored.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use crossterm::event::{MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Span;

use super::pager::Pager;
use super::prompt::Prompt;
use super::{Flow, Overlay};
use crate::diagnostic::{Diagnostic, Status};
use crate::lab::{Command, Event};
use crate::report::diagnostics::message_with_help;
use crate::report::stored;
use crate::store::diff::Diff;
use crate::store::record::RecordStatus;
use crate::store::{self, History, HistoryEntry};
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::file;
use crate::tui::motion::Motion;
use crate::tui::theme;
use crate::tui::widgets::{self, TextBox, row};

/// The overlay that lists the workspace's records.
struct Browser {
    workspace: PathBuf,
    history: History,
    /// The records, the newest first.
    entries: Vec<HistoryEntry>,
    /// How many records could not be read.
    unreadable: usize,
    /// Whether `entries` must be read again. It is shared with the prompts that change a record's label.
    outdated: Rc<Cell<bool>>,
    selected: usize,
    top: usize,
    /// The id of the record that diffs are taken against.
    marked: Option<u64>,
    details: Option<Details>,
}

/// The description of one record, kept so that it is not read again for every frame.
struct Details {
    id: u64,
    lines: Vec<String>,
}

/// The parts of the browser, from top to bottom.
struct Areas {
    headings: Rect,
    list: Rect,
    details: Rect,
}

/// The part of a record's label that a prompt edits.
#[derive(Clone, Copy)]
enum LabelPart {
    Name,
    Note,
}

pub fn open(app: &mut App) {
    let Some(workspace) = app.file.as_ref().map(|file| file.path.clone()) else {
        return app.notify_error(file::NONE_OPEN);
    };
    app.open(Browser {
        history: History::beside(&workspace),
        workspace,
        entries: Vec::new(),
        unreadable: 0,
        outdated: Rc::new(Cell::new(true)),
        selected: 0,
        top: 0,
        marked: None,
        details: None,
    });
}

fn areas(app: &App, records: usize) -> Areas {
    let (headings, rest) = widgets::split_top(super::inside(app.layout.body), 1);
    let (list, details) = widgets::split_top(rest, records.min(usize::from(rest.height / 2)).max(1) as u16);
    Areas { headings, list, details }
}

impl Browser {
    fn reload(&mut self) {
        let selected_id = self.entries.get(self.selected).map(|entry| entry.id);
        let listing =
            self.history.list(Some(&self.workspace.file_name().unwrap_or_default().to_string_lossy()));
        self.entries = listing.entries;
        self.unreadable = listing.unreadable.len();
        self.entries.reverse();
        self.selected = self.entries.iter().position(|entry| Some(entry.id) == selected_id).unwrap_or(0);
        self.details = None;
    }

    fn navigate(&mut self, app: &App, motion: Motion) {
        let page = areas(app, self.entries.len()).list.height.into();
        self.selected = motion.in_list(self.selected, self.entries.len(), page);
    }

    fn relabel(&self, app: &mut App, entry: &HistoryEntry, part: LabelPart) {
        let history = self.history.clone();
        let outdated = self.outdated.clone();
        let id = entry.id;
        let (verb, current) = match part {
            LabelPart::Name => ("Name", &entry.label.name),
            LabelPart::Note => ("Annotate", &entry.label.note),
        };
        let input = TextBox::selected(current.clone().unwrap_or_default());
        let about = "A run with a name or a note is never pruned.";
        app.open(Prompt::new(format!("{verb} run {id}"), about, input, move |_, text| {
            outdated.set(true);
            let relabelled = match part {
                LabelPart::Name => history.relabel(id, Some(text), None),
                LabelPart::Note => history.relabel(id, None, Some(text)),
            };
            relabelled.map_err(|error| message_with_help(&error))
        }));
    }

    /// Shows the diff between a record and the marked one or, with no other marked, the newest other record.
    fn compare(&self, app: &mut App, id: u64) {
        let mut others = self.marked.into_iter().chain(self.entries.iter().map(|entry| entry.id));
        let Some(other) = others.find(|other| *other != id) else {
            return app.notify("there is no other run to compare it with");
        };
        let history = self.history.clone();
        let work = move || {
            Ok(stored::diff(&Diff::between(&history.open(id.min(other))?, &history.open(id.max(other))?)))
        };
        app.in_background(work, |app, lines: Result<_, Diagnostic>| match lines {
            Ok(lines) => app.open(Pager::new("Diff", lines)),
            Err(error) => app.notify_error(message_with_help(&error)),
        });
    }

    /// Makes a record the baseline, and runs again.
    fn pin(&self, app: &mut App, entry: &HistoryEntry) -> Flow {
        if !entry.status.gave_results() {
            app.notify_error(format!("run {} gave no results", entry.id));
            return Flow::Stay;
        }
        let history = self.history.clone();
        let id = entry.id;
        app.in_background(
            move || history.open(id),
            |app, saved| match saved {
                Ok(saved) => {
                    app.notify(format!("{} is the baseline until you press b", saved.label));
                    app.pinned = true;
                    app.send(Command::Baseline(Arc::new(saved)));
                    app.send(Command::Rerun);
                }
                Err(error) => app.notify_error(message_with_help(&error)),
            },
        );
        Flow::Close
    }

    /// Writes a record's files back into the workspace's folder.
    fn restore(&self, app: &mut App, id: u64) -> Flow {
        let workspace = self.workspace.clone();
        // The lab is paused so that no run starts when only some of the files are restored.
        app.send(Command::Pause(true));
        app.in_background(
            move || store::restore(&workspace, id),
            |app, done| {
                app.notify_outcome(done.map_err(|error| message_with_help(&error)));
                app.reload_file();
                app.send(Command::Pause(app.paused));
            },
        );
        Flow::Close
    }

    fn cells(&self, entry: &HistoryEntry) -> Vec<Span<'static>> {
        let status = match entry.status {
            RecordStatus::Run(Status::Passed) => theme::GOOD,
            RecordStatus::Snapshot => theme::MUTED,
            _ => theme::BAD,
        };
        let colors =
            [Color::Reset, theme::MUTED, status, theme::VALUE, theme::MUTED, theme::SPECIAL, Color::Reset];
        let mark = if self.marked == Some(entry.id) { "◆" } else { " " };
        let cells = stored::entry(entry).into_iter().zip(colors).map(|(cell, color)| cell.fg(color));
        [mark.fg(theme::ACCENT)].into_iter().chain(cells).collect()
    }
}

impl Overlay for Browser {
    fn update(&mut self, app: &mut App) {
        if self.outdated.take() {
            self.reload();
        }
        let height = areas(app, self.entries.len()).list.height;
        self.top = widgets::keep_in_view(self.top, self.selected, self.entries.len(), height);
        if let Some(entry) = self.entries.get(self.selected)
            && self.details.as_ref().is_none_or(|details| details.id != entry.id)
        {
            let lines =
                self.history.record(entry.id).map(|record| stored::record(entry.id, &record, &entry.label));
            self.details = Some(Details {
                id: entry.id,
                lines: lines.unwrap_or_else(|error| vec![message_with_help(&error)]),
            });
        }
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        let damaged =
            if self.unreadable > 0 { format!(", {} unreadable", self.unreadable) } else { String::new() };
        let title = format!("History · {}{damaged}", crate::text::counted(self.entries.len() as u64, "run"));
        let inside = super::window(buffer, app.layout.body, &title);
        if self.entries.is_empty() {
            return widgets::put_note(buffer, inside, "No run of this workspace has been recorded.");
        }
        let Areas { headings, list, details } = areas(app, self.entries.len());
        let titles =
            [" "].into_iter().chain(stored::ENTRY_HEADINGS).map(|title| title.fg(theme::MUTED)).collect();
        let shown =
            self.entries.iter().skip(self.top).take(list.height.into()).map(|entry| self.cells(entry));
        widgets::put_lines(
            buffer,
            headings.union(list),
            widgets::table([titles].into_iter().chain(shown).collect()),
        );
        buffer.set_style(row(list, self.selected.saturating_sub(self.top)), theme::badge(theme::ACCENT));
        widgets::scrollbar(buffer, list, self.top, self.entries.len());
        let (rule, details) = widgets::split_top(details, 1);
        widgets::rule(buffer, rule);
        let lines = self.details.iter().flat_map(|details| &details.lines);
        widgets::put_lines(buffer, details, lines.map(|line| line.as_str().into()));
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        match (key, self.entries.get(self.selected).cloned()) {
            ("esc" | "q" | "H", _) => return Flow::Close,
            ("enter", Some(entry)) => {
                let lines = self.details.as_ref().map(|details| details.lines.clone()).unwrap_or_default();
                app.open(Pager::new(format!("Run {}", entry.id), lines));
            }
            ("d", Some(entry)) => self.compare(app, entry.id),
            ("m", Some(entry)) => {
                self.marked = if self.marked == Some(entry.id) { None } else { Some(entry.id) }
            }
            ("n", Some(entry)) => self.relabel(app, &entry, LabelPart::Name),
            ("a", Some(entry)) => self.relabel(app, &entry, LabelPart::Note),
            ("b", Some(entry)) => return self.pin(app, &entry),
            ("R", Some(entry)) => return self.restore(app, entry.id),
            _ => {
                if let Some(motion) = Motion::of_key(key) {
                    self.navigate(app, motion);
                }
            }
        }
        Flow::Stay
    }

    fn mouse(&mut self, app: &mut App, mouse: MouseEvent) -> Flow {
        let list = areas(app, self.entries.len()).list;
        if let Some(motion) = Motion::of_wheel(mouse) {
            self.navigate(app, motion);
        } else if matches!(mouse.kind, MouseEventKind::Down(_))
            && list.contains(Position::new(mouse.column, mouse.row))
        {
            self.selected =
                (self.top + usize::from(mouse.row - list.y)).min(self.entries.len().saturating_sub(1));
        }
        Flow::Stay
    }

    fn on_event(&mut self, _: &App, event: &Event) {
        if matches!(event, Event::Recorded) {
            self.outdated.set(true);
        }
    }

    fn hints(&self) -> Vec<Hint> {
        vec![
            ("d", "diff"),
            ("m", "mark"),
            ("n", "name"),
            ("a", "note"),
            ("b", "baseline"),
            ("R", "restore"),
            ("esc", "close"),
        ]
    }
}
