//! Keeps the messages of a run from an untrusted bundle from quoting the user's own files.

use std::path::{Path, PathBuf};

use super::Report;
use crate::diagnostic::{Diagnostic, Place};
use crate::outcome::VariantResult;

/// The files that a run from an untrusted bundle may name. Showing a diagnostic opens its file, so any other file
/// is given a name that cannot be opened.
pub enum Confinement {
    /// It may name no file, because its files are all inside this bundle.
    Bundle(PathBuf),
    /// It may name the files under the folder of this seal.
    Seal(PathBuf),
}

impl Confinement {
    pub fn allows(&self, path: &Path) -> bool {
        let Self::Seal(seal) = self else { return false };
        path.canonicalize().ok().is_none_or(|path| seal.parent().is_some_and(|top| path.starts_with(top)))
    }

    /// Renames a place whose file may not be opened.
    pub(super) fn confine(&self, place: &mut Place) {
        let (Self::Bundle(file) | Self::Seal(file)) = self;
        // A path below a regular file cannot be opened.
        let below = format!("{}/", file.display());
        if !place.file.starts_with(&below) && !self.allows(place.file.as_ref()) {
            place.file.insert_str(0, &below);
        }
    }

    /// Confines every place that a report names.
    pub(super) fn apply(&self, report: &mut Report) {
        let own = report.diagnostics.iter_mut().flat_map(Diagnostic::places_mut);
        for place in own.chain(report.results.iter_mut().flat_map(VariantResult::places_mut)) {
            self.confine(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Code;

    #[test]
    fn a_related_place_is_confined_too() {
        let race = Diagnostic::error(Code::Race, "a race").at(Place::line("k.cu", 1));
        let mut report = Report::new(1, Path::new("w.klab"));
        let diagnostics = vec![race.related("the other access", Place::line("private.txt", 2))];
        report.results.push(VariantResult { diagnostics, ..VariantResult::default() });

        Confinement::Bundle("w.klab".into()).apply(&mut report);
        let files =
            Vec::from_iter(report.results[0].places_mut().into_iter().map(|place| place.file.clone()));
        assert_eq!(files, ["w.klab/k.cu", "w.klab/private.txt"]);
    }
}
