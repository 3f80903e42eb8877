//! Reads the source files that a report names and that no build has read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::blob::Blob;
use crate::diagnostic::Place;
use crate::log::LogFailure;
use crate::tui::results::Results;

/// A file that only an error or the profile names is not shown if it is larger than this.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Returns the place of the most severe error that has one, unless that is in the workspace.
pub fn error_place_in_code(results: &Results) -> Option<&Place> {
    let errors = results.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let place = errors.filter_map(|error| error.place.as_ref()).next()?;
    (place.line > 0 && Path::new(&place.file) != results.latest.as_ref()?.path).then_some(place)
}

/// Reads the files that an error or the profile points into. PTX with line info names its source, which no build
/// has read.
pub fn read_named_files(results: &Results, error: Option<&Place>) -> BTreeMap<String, Blob> {
    let profiled = results.profile().into_iter().flat_map(|profile| &profile.source).map(|line| &line.place);
    let names: BTreeSet<&String> = profiled.chain(error).map(|place| &place.file).collect();
    names.into_iter().filter_map(|file| Some((file.clone(), read(&results.on_disk(file)?)?))).collect()
}

/// Reads a source file, unless it is too large to show.
pub fn read(path: &Path) -> Option<Blob> {
    if std::fs::metadata(path).or_log("find a source file's size")?.len() > MAX_FILE_BYTES {
        return None;
    }
    std::fs::read(path).or_log("read a source file").map(Blob::new)
}
