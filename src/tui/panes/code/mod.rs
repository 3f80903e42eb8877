//! The Code pane's state: the kernel's sources, PTX and SASS, each whole or as its difference from the last build.

mod actions;
mod content;
mod draw;
mod heat;
mod listing;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

pub use actions::{file_and_line, search};
use listing::{Kind, Listing};
use ratatui::layout::{Position, Rect};

use super::Parts;
use crate::blob::Blob;
use crate::diagnostic::Place;
use crate::kernel::{Artifact, SourceFile};
use crate::tui::app::App;
use crate::tui::keys::Motion;
use crate::tui::results::{self, Results};
use crate::tui::widgets;

const SIDEWAYS: usize = 8;
/// A file that only an error names is not read past this size.
const LARGEST_FILE: u64 = 16 << 20;

pub static PARTS: Parts = Parts {
    name: "Code",
    shows_results: false,
    commands: actions::COMMANDS,
    caption: draw::caption,
    modes: |app| (app.panes.code.listings.iter().map(|it| it.tab().into()).collect(), app.panes.code.shown),
    set_mode: |app, mode| app.panes.code.shown = mode,
    fit,
    draw: draw::draw,
    go,
    click,
};

#[derive(Default)]
pub struct Code {
    listings: Vec<Listing>,
    shown: usize,
    diff: bool,
    pub needle: String,
    /// The variant and step that `listings` are of.
    listed: (usize, usize),
    /// The entry that the SASS is of.
    entry: String,
    /// For each variant and step: its artifact, and the last one that differed.
    builds: HashMap<(usize, usize), Build>,
    /// Files that errors or the profile point into, as they were then.
    from_disk: BTreeMap<String, Blob>,
    /// The last run had a profile.
    profiled: bool,
    /// Work begun for an earlier one is dropped.
    generation: u64,
    /// A line to go to once the shown listing has its rows.
    wanted_line: Option<u32>,
    area: Rect,
}

#[derive(Clone)]
struct Build {
    now: Arc<Artifact>,
    before: Option<Arc<Artifact>>,
}

impl Code {
    /// Says whether the gravest error is now in view.
    pub fn take_answer(&mut self, results: &Results) -> bool {
        let (mut changed, errors) = (false, &results.diagnostics);
        if let Some(prepared) = results.current().map(|chosen| chosen.prepared) {
            for (variant, steps) in prepared.plan.variants.iter().map(|variant| &variant.steps).enumerate() {
                for (step, now) in steps
                    .iter()
                    .enumerate()
                    .filter_map(|(at, step)| Some((at, results::artifact(prepared, step)?)))
                {
                    let before = self.builds.get(&(variant, step)).map(|build| build.now.clone());
                    if before.as_ref().is_none_or(|before| !same_texts(before, now)) {
                        self.builds.insert((variant, step), Build { now: now.clone(), before });
                        changed = true;
                    }
                }
            }
        }
        let workspace = results.latest.as_ref().map(|report| report.path.as_path());
        let places = errors.iter().filter(|it| it.is_error()).filter_map(|error| error.place.as_ref());
        let place = places.take(1).find(|place| place.line > 0 && Some(Path::new(&place.file)) != workspace);
        // PTX with line info names its source, which no build has read.
        let profiled = results.profile().into_iter().flat_map(|profile| &profile.source);
        let named: BTreeSet<&String> =
            profiled.map(|line| &line.place).chain(place).map(|at| &at.file).collect();
        let from_disk = named
            .into_iter()
            .filter_map(|file| Some((file.clone(), read(&results.on_disk(file)?)?)))
            .collect();
        let had_files = !std::mem::replace(&mut self.from_disk, from_disk).is_empty();
        if changed || had_files || !self.from_disk.is_empty() {
            self.list(results);
        }
        let had_profile = std::mem::replace(&mut self.profiled, results.profile().is_some());
        if let Some(profile) = results.profile().filter(|_| !had_profile) {
            let _ = [&profile.source, &profile.ptx]
                .into_iter()
                .filter_map(|lines| heat::busiest(lines))
                .any(|at| self.show(at));
        }
        place.is_some_and(|place| self.show(place))
    }

    /// Makes the listings anew, each at the place where it was.
    fn list(&mut self, results: &Results) {
        self.listed = results.planned().map_or((0, 0), |chosen| (chosen.variant_index, chosen.step_index));
        let mut listings = Vec::new();
        if let Some(Build { now, .. }) = self.builds.get(&self.listed) {
            let sources =
                now.sources.iter().filter(|it| now.ptx.as_ref().is_none_or(|ptx| ptx.name != it.name));
            listings.extend(sources.map(|source| Listing::new(Kind::Source, &source.name)));
            listings.extend(now.ptx.iter().map(|ptx| Listing::new(Kind::Ptx, &ptx.name)));
            listings.push(Listing::new(
                Kind::Sass,
                if now.format == crate::kernel::Format::CodeObject { "ISA" } else { "SASS" },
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
            if let Some(was) = old.iter().position(|old| old.name == listing.name) {
                (listing.cursor, listing.top, listing.left) = (old[was].cursor, old[was].top, old[was].left);
                listing.entry.clone_from(&old[was].entry);
                self.shown = if was == shown { position } else { self.shown };
            }
        }
        self.generation += 1;
    }

    /// Says whether the place is in one of the listings.
    pub fn show(&mut self, place: &Place) -> bool {
        let found =
            self.listings.iter().position(|listing| listing.kind != Kind::Sass && listing.name == place.file);
        if let Some(found) = found {
            (self.shown, self.wanted_line) = (found, Some(place.line));
            self.set_diff(false);
        }
        found.is_some()
    }

    fn set_diff(&mut self, diff: bool) {
        if std::mem::replace(&mut self.diff, diff) != diff {
            self.listings.iter_mut().for_each(|listing| *listing = Listing::new(listing.kind, &listing.name));
            self.generation += 1;
        }
    }

    fn listing(&self) -> Option<&Listing> {
        self.listings.get(self.shown)
    }
}

fn texts(artifact: &Artifact) -> impl Iterator<Item = &SourceFile> {
    artifact.sources.iter().chain(&artifact.ptx)
}

fn same_texts(a: &Artifact, b: &Artifact) -> bool {
    a.image.id() == b.image.id() && texts(a).map(|it| it.text.id()).eq(texts(b).map(|it| it.text.id()))
}

fn read(path: &Path) -> Option<Blob> {
    std::fs::metadata(path).ok().filter(|file| file.len() <= LARGEST_FILE)?;
    std::fs::read(path).ok().map(Blob::new)
}

fn fit(app: &mut App, area: Rect) {
    let chosen = app.results.planned();
    let entry = chosen.and_then(|chosen| Some(&chosen.step()?.entry));
    let code = &mut app.panes.code;
    let other_entry = entry.filter(|entry| entry.name != code.entry);
    if other_entry.is_some() || chosen.is_some_and(|it| (it.variant_index, it.step_index) != code.listed) {
        other_entry.into_iter().for_each(|entry| code.entry.clone_from(&entry.name));
        code.list(&app.results);
    }
    // A listing goes to the kernel's entry at first, and whenever another entry is chosen.
    let opening =
        code.listings.get_mut(code.shown).filter(|_| !code.diff).zip(entry).and_then(|(listing, entry)| {
            let place = entry
                .place
                .as_ref()
                .filter(|place| place.file == listing.name && listing.entry != entry.name)?;
            listing.entry.clone_from(&entry.name);
            Some(place.line)
        });
    content::fill(app);

    let code = &mut app.panes.code;
    let area = draw::areas(&app.results, area).0;
    code.area = area;
    let Some(listing) = code.listings.get_mut(code.shown).filter(|listing| !listing.rows().is_empty()) else {
        return;
    };
    if let Some(line) = code.wanted_line.take().or(opening) {
        listing.cursor = line.saturating_sub(1) as usize;
        listing.top = listing.cursor.saturating_sub(usize::from(area.height) / 3);
    }
    let count = listing.rows().len();
    listing.cursor = listing.cursor.min(count - 1);
    listing.top = widgets::keep_in_view(listing.top, listing.cursor, count, area.height);
}

fn go(app: &mut App, motion: Motion) {
    let code = &mut app.panes.code;
    let Some(listing) = code.listings.get_mut(code.shown) else { return };
    let widest = listing
        .rows()
        .iter()
        .skip(listing.top)
        .take(code.area.height.into())
        .map(|row| widgets::width(&row.text))
        .max();
    match motion {
        Motion::Left => listing.left = listing.left.saturating_sub(SIDEWAYS),
        Motion::Right if listing.left + SIDEWAYS < widest.unwrap_or(0) => listing.left += SIDEWAYS,
        motion => {
            listing.cursor = motion.in_list(listing.cursor, listing.rows().len(), code.area.height.into())
        }
    }
}

fn click(app: &mut App, position: Position, _: bool) {
    let code = &mut app.panes.code;
    if let Some(listing) = code.listings.get_mut(code.shown) {
        listing.cursor = listing.top + usize::from(position.y.saturating_sub(code.area.y));
    }
}
