//! One page of a trace: the whole tree or a part of it, with a selected row.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::outcome::{Execution, Row, RowKind, Trace};
use crate::report::trace as words;
use crate::tui::{theme, widgets};

pub struct Page {
    pub trace: Trace,
    pub selected: usize,
    pub top: usize,
}

impl Page {
    /// Returns the number of rows or, if no thread wrote the subject, of neighbours.
    pub fn len(&self) -> usize {
        if self.trace.writer.is_some() { self.trace.rows.len() } else { self.trace.neighbours.len() }
    }

    pub fn row(&self) -> Option<&Row> {
        self.trace.rows.get(self.selected).filter(|_| self.trace.writer.is_some())
    }

    pub fn execution(&self) -> Option<&Execution> {
        match self.row() {
            Some(row) => row.execution.as_ref(),
            None => self.trace.neighbours.get(self.selected).map(|neighbour| &neighbour.writer),
        }
    }

    pub fn lines(&self) -> Vec<Line<'static>> {
        if self.trace.writer.is_none() {
            let cells = self.trace.neighbours.iter().map(|neighbour| {
                let writer = &neighbour.writer;
                let by = format!("by {}{}", writer.thread_name, words::stage(writer));
                let place = writer.place.without_folder().fg(theme::MUTED);
                vec![
                    neighbour.element.clone().into(),
                    neighbour.value.clone().fg(theme::VALUE),
                    place,
                    by.into(),
                ]
            });
            return widgets::table(cells.collect());
        }
        let tree = words::tree(&self.trace.rows);
        let cells = tree.iter().map(|line| {
            let is_finite = !["NaN", "inf", "-inf"].contains(&line.value.as_str());
            let value = line.value.clone().fg(if is_finite { theme::VALUE } else { theme::BAD });
            vec![value, line.place.clone().fg(theme::MUTED), Span::default()]
        });
        let mut lines = widgets::table(cells.collect());
        for ((line, parts), row) in lines.iter_mut().zip(tree).zip(&self.trace.rows) {
            let text = match row.kind {
                RowKind::Operation | RowKind::Transfer => row.text.clone().into(),
                RowKind::Input => row.text.clone().fg(theme::GOOD),
                RowKind::Unwritten => row.text.clone().fg(theme::BAD),
                RowKind::Fold => row.text.clone().fg(theme::SPECIAL),
                RowKind::Unfollowed => row.text.clone().fg(theme::WARNING),
            };
            line.extend([parts.branches.fg(theme::FRAME), text, parts.context.fg(theme::MUTED)]);
        }
        lines
    }
}
