//! The Stalls screen, which shows where warps were sampled as heat on the source, the PTX and the SASS. The rows that
//! match the cursor's are marked in the other columns.

mod draw;
mod table;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use self::table::{Materials, Row, Table};
use super::{Flow, Overlay};
use crate::diagnostic::{Code, Place};
use crate::ids::VariantId;
use crate::kernel::SourceFile;
use crate::lab::Phase;
use crate::report::counters::NO_SAMPLES;
use crate::report::diagnostics::as_sentence;
use crate::tui::app::{App, Effect};
use crate::tui::chrome::footer::Hint;
use crate::tui::motion::Direction::{self, Backward, Forward};
use crate::tui::motion::Motion;
use crate::tui::panes::{code, why};
use crate::tui::{choices, commands, widgets};

#[derive(Default)]
pub struct StallsScreen {
    /// The run, the variant and the step whose samples are shown, once there are any.
    shown: Option<(u64, VariantId, usize)>,
    /// A background task fills this in.
    table: Arc<OnceLock<Table>>,
    /// There is one for each column, once the table has come.
    views: Vec<View>,
    /// The position of the column whose cursor the others follow.
    focus: usize,
    /// The line that the sentence named at the last frame. It may gain one after the samples have come.
    named: Option<Place>,
}

/// The place on the screen of one column, and its scrolling.
#[derive(Clone, Copy, Default)]
struct View {
    /// This has its title and its rows.
    area: Rect,
    cursor: usize,
    top: usize,
}

pub fn open(app: &mut App) {
    // The sentence may be about another step than the selected one.
    if let Some(explanation) = app.results.finished().and_then(|(_, result)| result.explanation.as_ref())
        && (explanation.reason().is_some() || why::named_place(app).is_some())
    {
        app.results.step = explanation.step;
    }
    app.open(StallsScreen::default());
}

fn materials(app: &App) -> Option<Materials> {
    let (selection, _) = app.results.finished()?;
    let stalls = selection.launch()?.stalls.clone()?;
    let artifact = selection.artifact();
    let mut sources = artifact.map(|artifact| artifact.sources.clone()).unwrap_or_default();
    // PTX and cubins name sources that no build has read.
    let named =
        BTreeSet::from_iter(stalls.instructions.iter().filter_map(|at| Some(&at.source.as_ref()?.file)));
    for name in named {
        if !sources.iter().any(|source| source.name == *name)
            && let Some(text) = app.results.on_disk(name).and_then(|path| code::read(&path))
        {
            sources.push(SourceFile { name: name.clone(), text });
        }
    }
    let ptx = artifact
        .filter(|artifact| artifact.ptx.as_ref().is_some_and(|ptx| ptx.text.id() == artifact.image.id()));
    Some(Materials { stalls, sources, ptx: ptx.and_then(|artifact| artifact.ptx.clone()) })
}

impl StallsScreen {
    fn table(&self) -> Option<&Table> {
        self.table.get().filter(|table| table.total_samples > 0 && !self.views.is_empty())
    }

    fn cursor_row(&self) -> Option<&Row> {
        self.table()?.columns[self.focus].rows.get(self.views[self.focus].cursor)
    }

    /// Says why there is no table.
    fn note(&self, app: &App) -> String {
        let explanation = app.results.finished().and_then(|(_, result)| result.explanation.as_ref());
        let mut missing = explanation.iter().flat_map(|explanation| &explanation.missing);
        let reason = missing.find(|warning| !matches!(warning.code, Code::NoTimeline | Code::NoProfile));
        match (self.shown, self.table.get(), reason) {
            (Some(_), Some(_), _) => NO_SAMPLES.into(),
            (Some(_), None, _) => "Working…".into(),
            (None, _, Some(reason)) => {
                format!(
                    "{}\n\nP shows each line's counts in the Code pane, on any device.",
                    as_sentence(reason)
                )
            }
            _ if !app.options.probes.any() => "Explaining is off. X turns it on.".into(),
            _ if app.results.phase.is_some_and(|phase| phase != Phase::Idle) => {
                "Waiting for the samples…".into()
            }
            _ => "This step has no samples.".into(),
        }
    }

    /// Puts the focused column's cursor on a row, and the others' on the matching row with the most samples.
    fn select(&mut self, row: usize) {
        let Some(table) = self.table.get() else { return };
        self.views[self.focus].cursor = row;
        let Some(selected) = table.columns[self.focus].rows.get(row) else { return };
        for (position, (column, view)) in table.columns.iter().zip(&mut self.views).enumerate() {
            let matching = column.rows.iter().enumerate().filter(|(_, other)| other.matches(selected));
            if let Some((row, _)) = matching.min_by_key(|(_, other)| Reverse(other.samples.total()))
                && position != self.focus
            {
                view.cursor = row;
            }
        }
    }

    /// Puts the cursors on the line that the sentence names, if that is news and the table has it.
    fn follow_sentence(&mut self, app: &App) {
        let named =
            why::named_place(app).filter(|(step, _)| *step == app.results.step).map(|(_, place)| place);
        if named == self.named {
            return;
        }
        self.named = named;
        if let Some((table, place)) = self.table().zip(self.named.as_ref())
            && let Some((column, row)) = table.find(place)
        {
            self.focus = column;
            self.select(row);
        }
    }

    /// Lists the focused column's rows that have samples, the hottest first.
    fn by_heat(&self) -> Vec<usize> {
        let Some(table) = self.table() else { return Vec::new() };
        let rows = &table.columns[self.focus].rows;
        let mut sampled = Vec::from_iter((0..rows.len()).filter(|row| rows[*row].samples.total() > 0));
        sampled.sort_by_key(|row| Reverse(rows[*row].samples.total()));
        sampled
    }

    fn go_by_heat(&mut self, direction: Direction) {
        let order = self.by_heat();
        let rank = order.iter().position(|row| *row == self.views[self.focus].cursor);
        if let Some(row) = order.get(rank.map_or(0, |rank| direction.next_position(rank, order.len()))) {
            self.select(*row);
        }
    }

    fn change_column(&mut self, direction: Direction) {
        self.focus = direction.next_position(self.focus, self.views.len());
        self.select(self.views[self.focus].cursor);
    }

    fn navigate(&mut self, motion: Motion) {
        let Some(table) = self.table() else { return };
        let View { area, cursor, .. } = self.views[self.focus];
        match motion {
            Motion::Left => self.change_column(Backward),
            Motion::Right => self.change_column(Forward),
            _ => {
                self.select(motion.in_list(cursor, table.columns[self.focus].rows.len(), area.height.into()))
            }
        }
    }

    fn edit(&self, app: &mut App) {
        let Some(table) = self.table() else { return };
        let source = &table.columns[0].rows;
        // Only a file that was read is offered, since a bundle's line info may name any.
        let was_read = |place: &&Place| {
            let is_in_file = |row: &Row| row.place.as_ref().is_some_and(|own| own.file == place.file);
            source.iter().any(|row| is_in_file(row) && !row.text.is_empty())
        };
        let place = source.get(self.views[0].cursor).and_then(|row| row.place.as_ref()).filter(was_read);
        match place.and_then(|place| Some((app.results.on_disk(&place.file)?, place.line))) {
            Some((path, line)) => app.push_effect(Effect::Editor { path, line: Some(line) }),
            None => app.notify_error("this line is in no file that klab can find"),
        }
    }
}

impl Overlay for StallsScreen {
    fn update(&mut self, app: &mut App) {
        let sampled = app.results.finished().map(|(selection, _)| selection);
        let sampled =
            sampled.filter(|selection| selection.launch().is_some_and(|launch| launch.stalls.is_some()));
        let wanted =
            sampled.map(|selection| (selection.report.number, selection.variant_id, selection.step_index));
        if wanted != self.shown {
            *self = Self { shown: wanted, focus: self.focus, ..Self::default() };
            if let Some(materials) = materials(app) {
                let table = self.table.clone();
                app.in_background(move || _ = table.set(Table::new(materials)), |_, ()| {});
            }
        }
        let Some(table) = self.table.get() else { return };
        let row_counts = Vec::from_iter(table.columns.iter().map(|column| column.rows.len()));
        let is_new = self.views.is_empty();
        if is_new {
            self.views = vec![View::default(); row_counts.len()];
            self.focus = self.focus.min(row_counts.len() - 1);
            self.select(self.by_heat().first().copied().unwrap_or(0));
        }
        self.follow_sentence(app);
        let areas = draw::column_areas(app.layout.body, row_counts.len(), self.focus);
        for ((view, area), rows) in self.views.iter_mut().zip(areas).zip(row_counts) {
            let height = area.height.saturating_sub(1);
            // A row that was out of view comes to the middle, so that its neighbours show too.
            if is_new || !(view.top.saturating_sub(1)..=view.top + usize::from(height)).contains(&view.cursor)
            {
                view.top = view.cursor.saturating_sub(usize::from(height) / 2);
            }
            view.top = widgets::keep_in_view(view.top, view.cursor, rows, height);
            view.area = area;
        }
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        draw::draw(self, app, buffer);
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        match key {
            "esc" | "q" | "I" => return Flow::Close,
            "." | "," => choices::cycle_variant(app, if key == "." { Forward } else { Backward }),
            ">" | "<" => choices::cycle_step(app, if key == ">" { Forward } else { Backward }),
            // The note that stands in for the table offers these two.
            "X" => why::toggle(app),
            "P" => {
                commands::toggle_profile(app);
                return Flow::Close;
            }
            _ if self.table().is_none() => {}
            "tab" => self.change_column(Forward),
            "shift-tab" => self.change_column(Backward),
            "n" => self.go_by_heat(Forward),
            "N" => self.go_by_heat(Backward),
            "e" => self.edit(app),
            _ => {
                if let Some(motion) = Motion::of_key(key) {
                    self.navigate(motion);
                }
            }
        }
        Flow::Stay
    }

    fn mouse(&mut self, _app: &mut App, mouse: MouseEvent) -> Flow {
        let position = Position::new(mouse.column, mouse.row);
        let (Some(table), Some(column)) =
            (self.table(), self.views.iter().position(|view| view.area.contains(position)))
        else {
            return Flow::Stay;
        };
        let View { area, top, .. } = self.views[column];
        let clicked = (top + usize::from(position.y - area.y))
            .saturating_sub(1)
            .min(table.columns[column].rows.len() - 1);
        if let Some(motion) = Motion::of_wheel(mouse) {
            self.focus = column;
            self.navigate(motion);
        } else if mouse.kind == MouseEventKind::Down(MouseButton::Left) {
            self.focus = column;
            self.select(clicked);
        }
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        let of_table = [("↑↓", "line"), ("←→", "source, PTX, SASS"), ("n", "next hottest"), ("e", "$EDITOR")];
        self.table().map(|_| of_table).into_iter().flatten().chain([("esc", "close")]).collect()
    }

    fn hides_panes(&self) -> bool {
        true
    }
}
