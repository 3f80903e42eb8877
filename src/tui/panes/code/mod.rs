//! The Code pane, which shows the kernel's sources, PTX and SASS. Each is a *listing*, shown whole or as a diff
//! from the last build.

mod actions;
mod builds;
mod content;
mod draw;
mod files;
pub mod heat;
mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use actions::{file_and_line, search};
use builds::{Build, Builds, StepKey};
pub use files::{error_place_in_code, read};
use listing::{Kind, Listing};
use ratatui::layout::{Position, Rect};

use super::{Modes, PaneSpec};
use crate::blob::Blob;
use crate::diagnostic::Place;
use crate::kernel::{Entry, Format};
use crate::tui::app::App;
use crate::tui::motion::Motion;
use crate::tui::results::Results;
use crate::tui::widgets;

/// How many columns one key scrolls sideways.
const SCROLL_COLUMNS: usize = 8;

pub static SPEC: PaneSpec = PaneSpec {
    name: "Code",
    shows_results: false,
    commands: actions::COMMANDS,
    caption: draw::caption,
    modes: |app| Modes {
        names: app.panes.code.listings.iter().map(|listing| listing.tab().into()).collect(),
        active: app.panes.code.shown,
    },
    set_mode: |app, mode| app.panes.code.shown = mode,
    update,
    draw: draw::draw,
    navigate,
    click,
};

/// The state of the Code pane.
#[derive(Default)]
pub struct Code {
    listings: Vec<Listing>,
    /// The position of the shown listing.
    shown: usize,
    diff: bool,
    /// The text that is being searched for.
    pub needle: String,
    /// The step whose code is in `listings`.
    listed: StepKey,
    /// The kernel entry that the SASS listing disassembles.
    entry: Option<String>,
    builds: Builds,
    /// The files that an error or the profile points into, as they were when it was reported.
    from_disk: BTreeMap<String, Blob>,
    /// Whether the last run had a profile.
    profiled: bool,
    /// Counts how often the listings were replaced, so that background work for older ones is dropped.
    generation: u64,
    /// A line to go to once the shown listing has its rows.
    wanted_line: Option<u32>,
    area: Rect,
}

impl Code {
    /// Updates the listings for a new report. Returns whether the most severe error is in one of them, and so in
    /// view.
    pub fn on_new_report(&mut self, results: &Results) -> bool {
        let rebuilt = results.current().is_some_and(|selection| self.builds.record(selection.prepared));
        let error = files::error_place_in_code(results);
        let had_files = !self.from_disk.is_empty();
        self.from_disk = files::read_named_files(results, error);
        if rebuilt || had_files || !self.from_disk.is_empty() {
            self.replace_listings(results);
        }
        let had_profile = std::mem::replace(&mut self.profiled, results.profile().is_some());
        if !had_profile && let Some(profile) = results.profile() {
            // A new profile opens at its busiest line, in the source if that can be shown and otherwise in the PTX.
            let in_source = heat::busiest(&profile.source).is_some_and(|place| self.show(place));
            if !in_source && let Some(place) = heat::busiest(&profile.ptx) {
                self.show(place);
            }
        }
        error.is_some_and(|place| self.show(place))
    }

    /// Replaces the listings with those of the selected step, keeping the user's place in each.
    fn replace_listings(&mut self, results: &Results) {
        self.listed = results.planned().map(StepKey::of).unwrap_or_default();
        let mut listings = Vec::new();
        if let Some(Build { current, .. }) = self.builds.get(self.listed) {
            let sources = current
                .sources
                .iter()
                .filter(|source| current.ptx.as_ref().is_none_or(|ptx| ptx.name != source.name));
            // A compiler may list the main file again among those that it opened.
            let mut listed = BTreeSet::new();
            let sources = sources
                .filter(|source| listed.insert((Path::new(&source.name).file_name(), source.text.id())));
            listings.extend(sources.map(|source| Listing::new(Kind::Source, &source.name)));
            listings.extend(current.ptx.iter().map(|ptx| Listing::new(Kind::Ptx, &ptx.name)));
            listings.push(Listing::new(
                Kind::Sass,
                if current.format == Format::CodeObject { "ISA" } else { "SASS" },
            ));
        }
        for name in self.from_disk.keys() {
            if !listings.iter().any(|listing| listing.name == *name) {
                listings.insert(0, Listing::new(Kind::Source, name));
            }
        }
        let old = std::mem::replace(&mut self.listings, listings);
        let shown = std::mem::take(&mut self.shown);
        for (position, listing) in self.listings.iter_mut().enumerate() {
            if let Some(old_position) = old.iter().position(|old| old.name == listing.name) {
                listing.cursor = old[old_position].cursor;
                listing.top = old[old_position].top;
                listing.left = old[old_position].left;
                listing.entry.clone_from(&old[old_position].entry);
                if old_position == shown {
                    self.shown = position;
                }
            }
        }
        self.generation += 1;
    }

    /// Goes to a place, and returns whether one of the listings holds it.
    pub fn show(&mut self, place: &Place) -> bool {
        let found =
            self.listings.iter().position(|listing| listing.kind != Kind::Sass && listing.name == place.file);
        if let Some(found) = found {
            self.shown = found;
            self.wanted_line = Some(place.line);
            self.set_diff(false);
        }
        found.is_some()
    }

    /// Works like `show` for a place in the selected step, which may be in a source that no build has read.
    pub fn show_in_selected_step(&mut self, results: &Results, place: &Place) -> bool {
        self.replace_listings(results);
        if !self.show(place)
            && let Some(text) = results.on_disk(&place.file).and_then(|path| read(&path))
        {
            self.from_disk.insert(place.file.clone(), text);
            self.replace_listings(results);
        }
        self.show(place)
    }

    fn set_diff(&mut self, diff: bool) {
        if std::mem::replace(&mut self.diff, diff) != diff {
            for listing in &mut self.listings {
                *listing = Listing::new(listing.kind, &listing.name);
            }
            self.generation += 1;
        }
    }

    /// Returns the line of the kernel's entry if the shown listing should jump there, which it does once for
    /// each entry selected.
    fn opening_line(&mut self, entry: &Entry) -> Option<u32> {
        let listing = self.listings.get_mut(self.shown)?;
        if self.diff || listing.entry.as_ref() == Some(&entry.name) {
            return None;
        }
        listing.entry = Some(entry.name.clone());
        let in_source = || self.builds.get(self.listed)?.current.definitions().remove(&entry.name);
        let place = if listing.kind == Kind::Source { in_source() } else { entry.place.clone() };
        place.filter(|place| place.file == listing.name).map(|place| place.line)
    }

    fn listing(&self) -> Option<&Listing> {
        self.listings.get(self.shown)
    }
}

/// Follows the selected step, makes the rows of the shown listing, and scrolls it to its cursor.
fn update(app: &mut App, area: Rect) {
    let selection = app.results.planned();
    let entry = selection.and_then(|selection| selection.step()?.entry());
    let code = &mut app.panes.code;
    let entry_changed = entry.is_some_and(|entry| code.entry.as_ref() != Some(&entry.name));
    if entry_changed || selection.is_some_and(|selection| StepKey::of(selection) != code.listed) {
        code.entry = entry.map(|entry| entry.name.clone());
        code.replace_listings(&app.results);
    }
    let opening = entry.and_then(|entry| code.opening_line(entry));
    content::request_rows(app);

    let code = &mut app.panes.code;
    let area = draw::areas(&app.results, area).0;
    code.area = area;
    let Some(listing) = code.listings.get_mut(code.shown).filter(|listing| !listing.rows().is_empty()) else {
        return;
    };
    if let Some(line) = code.wanted_line.take().or(opening) {
        listing.cursor = listing.row_of(line);
        // A line that is jumped to is put a third of the way down.
        listing.top = listing.cursor.saturating_sub(usize::from(area.height) / 3);
    }
    let count = listing.rows().len();
    listing.cursor = listing.cursor.min(count - 1);
    listing.top = widgets::keep_in_view(listing.top, listing.cursor, count, area.height);
}

fn navigate(app: &mut App, motion: Motion) {
    let code = &mut app.panes.code;
    let Some(listing) = code.listings.get_mut(code.shown) else { return };
    let in_view = listing.rows().iter().skip(listing.top).take(code.area.height.into());
    let widest = in_view.map(|row| widgets::width(&row.text)).max();
    match motion {
        Motion::Left => listing.left = listing.left.saturating_sub(SCROLL_COLUMNS),
        Motion::Right if listing.left + SCROLL_COLUMNS < widest.unwrap_or(0) => {
            listing.left += SCROLL_COLUMNS
        }
        motion => {
            listing.cursor = motion.in_list(listing.cursor, listing.rows().len(), code.area.height.into())
        }
    }
}

fn click(app: &mut App, position: Position) {
    let area = app.panes.code.area;
    let Some(listing) = app.panes.code.listing() else { return };
    let clicked = draw::lines(app, listing, area).get(usize::from(position.y - area.y)).map(|(row, _)| *row);
    let code = &mut app.panes.code;
    if let Some(row) = clicked {
        code.listings[code.shown].cursor = row;
    }
}
