//! A *listing* is one text in the Code pane, as numbered rows with a cursor among them.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::blob::Blob;
use crate::text::{base_name, with_line_feeds};
use crate::tui::motion::Direction;
use crate::tui::widgets::syntax::Language;

/// A longer row is cut to this many bytes.
const MAX_ROW_BYTES: usize = 4000;
const DIFF_CONTEXT: usize = 3;
/// After this long the diff stops looking for the shortest edit, though it is still correct.
const DIFF_TIME_LIMIT: Duration = Duration::from_millis(500);

/// What a listing's text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Source,
    Ptx,
    Sass,
}

/// One text, and the user's place in it.
pub struct Listing {
    pub kind: Kind,
    /// The file's name as diagnostics give it.
    pub name: String,
    pub content: Content,
    /// The kernel entry that the cursor was last moved to.
    pub entry: Option<String>,
    pub cursor: usize,
    /// The first row in view.
    pub top: usize,
    /// The first column in view.
    pub left: usize,
}

/// A listing's rows, which are made when it is first shown.
pub enum Content {
    /// The rows have not been asked for yet.
    NotRequested,
    /// The reason why there are no rows, or none yet.
    Note(String),
    Rows(Vec<Row>),
}

/// One row of a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Its line in the new text. A removed line has none, nor has the gap between two hunks.
    pub line: Option<u32>,
    pub change: ChangeTag,
    pub text: String,
}

impl Listing {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            content: Content::NotRequested,
            entry: None,
            cursor: 0,
            top: 0,
            left: 0,
        }
    }

    pub fn rows(&self) -> &[Row] {
        if let Content::Rows(rows) = &self.content { rows } else { &[] }
    }

    /// Returns the label of the listing's tab.
    pub fn tab(&self) -> &str {
        match self.kind {
            Kind::Source => base_name(&self.name),
            Kind::Ptx => "PTX",
            Kind::Sass => &self.name,
        }
    }

    pub fn language(&self) -> Language {
        let assembly = self.kind != Kind::Source || [".ptx", ".s"].iter().any(|end| self.name.ends_with(end));
        if assembly { Language::Assembly } else { Language::Cpp }
    }

    /// Returns the line of the cursor's row or, if that has none, of the next row that has one.
    pub fn nearest_line(&self) -> Option<u32> {
        self.rows().iter().skip(self.cursor).find_map(|row| row.line)
    }

    /// Returns the row of a line, or of the next line that a diff shows.
    pub fn row_of(&self, line: u32) -> usize {
        self.rows()
            .iter()
            .position(|row| row.line.is_some_and(|own| own >= line))
            .unwrap_or(self.rows().len().saturating_sub(1))
    }

    /// Returns the next row that holds `needle`, ignoring ASCII case. It starts `skip` rows from the cursor and
    /// wraps round.
    pub fn find(&self, needle: &str, direction: Direction, skip: usize) -> Option<usize> {
        let rows = self.rows();
        let needle = needle.to_ascii_lowercase();
        let count = rows.len();
        let at = |distance| match direction {
            Direction::Forward => (self.cursor + distance) % count,
            Direction::Backward => (self.cursor + count - distance) % count,
        };
        (skip..count + skip).map(at).find(|at| rows[*at].text.to_ascii_lowercase().contains(&needle))
    }
}

/// Makes a row from the text of the line at `index`, counted from 0.
fn row(index: Option<usize>, change: ChangeTag, text: &str) -> Row {
    let text = text.trim_start_matches('\u{feff}').trim_end();
    // Compilers put a space and a tab after each opcode, which a narrow pane cannot spare.
    let text = text[..text.floor_char_boundary(MAX_ROW_BYTES)].replace(" \t", " ");
    Row { line: index.map(|index| index as u32 + 1), change, text }
}

/// Returns the rows of a whole text.
pub fn whole(text: &Blob) -> Content {
    let text = String::from_utf8_lossy(text.bytes());
    let text = with_line_feeds(&text);
    Content::Rows(
        text.lines().enumerate().map(|(index, text)| row(Some(index), ChangeTag::Equal, text)).collect(),
    )
}

/// Returns the rows of a unified diff.
pub fn difference(old: &Blob, new: &Blob) -> Content {
    let [old, new] = [old, new].map(|text| String::from_utf8_lossy(text.bytes()));
    let diff = TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_lines(&*old, &*new);
    let hunks = diff.grouped_ops(DIFF_CONTEXT).into_iter().map(|hunk| {
        let changes = hunk.iter().flat_map(|operation| diff.iter_changes(operation));
        changes.map(|change| row(change.new_index(), change.tag(), change.value())).collect::<Vec<_>>()
    });
    Content::Rows(hunks.collect::<Vec<_>>().join(&row(None, ChangeTag::Equal, "⋯")))
}
