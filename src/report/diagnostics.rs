//! Renders diagnostics as a compiler does, each with its line of source, or else as bare messages.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::diagnostic::{Diagnostic, Failure, Place, Severity};
use crate::log::LogFailure;
use crate::text::{abbreviate_templates, printable};
use crate::workspace::Source;

/// No line of a larger file is shown.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub fn render(diagnostics: &[Diagnostic], color: bool) -> String {
    let renderer = if color { Renderer::styled() } else { Renderer::plain() };
    let mut files = SourceFiles::default();
    diagnostics.iter().map(|diagnostic| renderer.render(&[group(diagnostic, &mut files)]) + "\n").collect()
}

/// Returns a diagnostic's message and its help on one line.
pub fn message_with_help(diagnostic: &Diagnostic) -> String {
    match &diagnostic.help {
        Some(help) => format!("{}; {help}", diagnostic.message),
        None => diagnostic.message.clone(),
    }
}

/// Works like `message_with_help`, for a pane whose other notes are sentences.
pub fn as_sentence(diagnostic: &Diagnostic) -> String {
    let mut sentence = message_with_help(diagnostic);
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    // A help may end in a command, which a full stop would spoil for copying.
    if diagnostic.help.is_none() {
        sentence.push('.');
    }
    sentence
}

/// Returns the message and help of a failure's first diagnostic.
pub fn first_message(failure: &Failure) -> String {
    failure.diagnostics.first().map(message_with_help).unwrap_or_default()
}

/// Returns the message and help of each of a failure's diagnostics, one on a line.
pub fn all_messages(failure: &Failure) -> String {
    Vec::from_iter(failure.diagnostics.iter().map(message_with_help)).join("\n")
}

fn group<'a>(diagnostic: &'a Diagnostic, files: &mut SourceFiles) -> Group<'a> {
    let level = match diagnostic.severity {
        Severity::Note => Level::NOTE,
        Severity::Allowed => Level::NOTE.with_name("allowed"),
        Severity::Warning => Level::WARNING,
        Severity::Error => Level::ERROR,
    };
    let mut group = Group::with_title(
        level.secondary_title(printable(&abbreviate_templates(&diagnostic.message)).into_owned()),
    );
    if let Some(place) = &diagnostic.place {
        group = with_source(group, place, files.line(place));
    }
    for (label, place) in &diagnostic.related {
        group = group.element(Level::NOTE.message(printable(&format!("{label}: {place}")).into_owned()));
    }
    match &diagnostic.help {
        Some(help) => group.element(Level::HELP.message(printable(help))),
        None => group,
    }
}

/// Adds the source line at `place` with its span marked, or only the file's name if the line cannot be read.
fn with_source<'a>(group: Group<'a>, place: &'a Place, line: Option<String>) -> Group<'a> {
    let file = printable(&place.file);
    let Some(line) = line else {
        let origin = Origin::path(file);
        return group.element(if place.line > 0 { origin.line(place.line as usize) } else { origin });
    };
    let byte_of = |column: u32| line.char_indices().nth(column as usize - 1).map_or(line.len(), |(at, _)| at);
    let span = match place.column {
        // Without a column, the whole line is marked except for its indentation.
        0 => line.len() - line.trim_start().len()..line.len(),
        column => byte_of(column)..byte_of(column.saturating_add(place.width.max(1))),
    };
    let snippet = Snippet::source(line).line_start(place.line as usize).path(file);
    group.element(snippet.annotation(AnnotationKind::Primary.span(span)))
}

/// The files that diagnostics point into. Each is read once, however many do.
#[derive(Default)]
pub struct SourceFiles(HashMap<String, Option<Source>>);

impl SourceFiles {
    /// Returns the whole of a file, or `None` if it cannot be read.
    pub fn text(&mut self, file: &str) -> Option<&str> {
        Some(&self.0.entry(file.into()).or_insert_with(|| read(file)).as_ref()?.text)
    }

    /// Returns the line at `place`, or `None` if there is no such line.
    pub fn line(&mut self, place: &Place) -> Option<String> {
        if place.line == 0 {
            return None;
        }
        let source = self.0.entry(place.file.clone()).or_insert_with(|| read(&place.file)).as_ref()?;
        let line = source.slice(source.line(place.line as usize));
        (!line.is_empty()).then(|| printable(line.trim_end()).into_owned())
    }
}

fn read(file: &str) -> Option<Source> {
    // A kernel's line info may name any file.
    if !crate::boundary::may_read(file.as_ref()) {
        return None;
    }
    // Reading a pipe or a device could block.
    if !Path::new(file).metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES) {
        return None;
    }
    let bytes = fs::read(file).or_log("read a diagnostic's source file")?;
    Some(Source::new(file, &String::from_utf8_lossy(&bytes)))
}
