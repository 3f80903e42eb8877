//! The open workspace's file. The UI keeps no unsaved copy of it: every edit, undo and redo saves the file.

use std::path::{Path, PathBuf};

use super::app::App;
use super::motion::Direction;
use crate::diagnostic::{Diagnostic, Place};
use crate::lab::Command;
use crate::report::diagnostics::message_with_help;
use crate::workspace::{self, Document};

pub const NONE_OPEN: &str = "no workspace is open; o opens one";
pub const NOT_YAML: &str = "the workspace is not valid YAML; E edits its text";

/// The file's text, its parsed form and the history of edits made in the UI.
pub struct WorkspaceFile {
    pub path: PathBuf,
    /// The text as it was last read or written.
    text: String,
    /// The parsed text, or `None` if it is not valid YAML.
    document: Option<Document>,
    /// The number of times that `text` has changed.
    pub version: u64,
    undo: Vec<Edit>,
    redo: Vec<Edit>,
}

/// A change of the whole text.
struct Edit {
    from: String,
    to: String,
}

impl Edit {
    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl WorkspaceFile {
    pub fn open(path: PathBuf) -> Self {
        let mut file = Self {
            path,
            text: String::new(),
            document: None,
            version: 0,
            undo: Vec::new(),
            redo: Vec::new(),
        };
        file.reload();
        file
    }

    /// Reads the file again. If that fails the last text is kept, and the lab reports the error.
    pub fn reload(&mut self) {
        if let Ok(text) = workspace::read_file(&self.path)
            && text != self.text
        {
            self.set_text(text);
        }
    }

    fn set_text(&mut self, text: String) {
        self.document = Document::parse(&self.path.display().to_string(), &text).ok();
        self.text = text;
        self.version += 1;
    }

    pub fn name(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn document(&self) -> Option<&Document> {
        self.document.as_ref()
    }

    /// Returns whether `place` is in this file.
    pub fn contains(&self, place: &Place) -> bool {
        Path::new(&place.file) == self.path
    }
}

/// Returns the line of a place, counted from 1, or `None` if the place is a whole file.
pub fn line_of(place: &Place) -> Option<u32> {
    (place.line > 0).then_some(place.line)
}

/// Applies an edit to the text as it is on disk now, saves it and has the lab run it.
pub fn change(app: &mut App, edit: impl FnOnce(&str) -> Result<String, Diagnostic>) -> Result<(), String> {
    let file = app.file.as_mut().ok_or(NONE_OPEN)?;
    file.reload();
    let edit = Edit {
        to: edit(&file.text).map_err(|refusal| message_with_help(&refusal))?,
        from: file.text.clone(),
    };
    if edit.to != edit.from {
        workspace::save(&file.path, &edit.from, &edit.to).map_err(|refusal| message_with_help(&refusal))?;
        file.set_text(edit.to.clone());
        file.undo.push(edit.reversed());
        file.redo.clear();
        app.send(Command::Refresh);
    }
    Ok(())
}

/// Undoes (`Backward`) or redoes (`Forward`) one edit, unless that would overwrite a change made outside klab.
pub fn undo_or_redo(app: &mut App, direction: Direction) {
    let Some(file) = &mut app.file else { return app.notify_error(NONE_OPEN) };
    file.reload();
    let (verb, done, from, to) = match direction {
        Direction::Backward => ("undo", "undone", &mut file.undo, &mut file.redo),
        Direction::Forward => ("redo", "redone", &mut file.redo, &mut file.undo),
    };
    let Some(edit) = from.last() else { return app.notify(format!("nothing to {verb}")) };
    if edit.from != file.text {
        return app.notify_error(format!("cannot {verb}: the file was changed outside klab after that edit"));
    }
    if let Err(refusal) = workspace::save(&file.path, &edit.from, &edit.to) {
        return app.notify_error(message_with_help(&refusal));
    }
    to.extend(from.pop().map(Edit::reversed));
    file.reload();
    app.send(Command::Refresh);
    app.notify(done);
}
