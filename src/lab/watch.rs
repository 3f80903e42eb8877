//! Notices saves: at once where the system reports them, and by polling where it does not.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::blob::ContentId;
use crate::dependencies::{Stamp, WatchList, content_id, is_own_write};
use crate::files::{matching_files, resolve_folder_links, resolve_links};
use crate::log::LogFailure;

/// Polling serves the mounts that send no events.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A larger file is known by its stamp alone.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// The paths and globs that a run depended on, each as that run found it.
pub struct Watch {
    /// This is `None` if the system has no more watches to give, which leaves only polling.
    watcher: Option<RecommendedWatcher>,
    /// The folders that `watcher` reports on.
    folders: BTreeSet<PathBuf>,
    subjects: BTreeMap<Subject, Watched>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Path(PathBuf),
    Glob(String),
}

struct Watched {
    /// The paths by which events name a file: its own, and its target's if it is a link.
    event_paths: Vec<PathBuf>,
    /// What the last run found. This is `None` if the file was saved during that run, which may have read it too soon.
    seen: Option<Fingerprint>,
    /// What the last poll found.
    polled: Option<Fingerprint>,
}

/// Enough about a subject to tell that it has changed.
#[derive(Clone, PartialEq)]
enum Fingerprint {
    Missing,
    /// A folder, by its path with every link resolved.
    Folder(PathBuf),
    Contents(Option<ContentId>),
    Stamp(Stamp),
    /// The files that match a glob.
    Matches(BTreeSet<PathBuf>),
}

impl Watch {
    /// Makes a watch on nothing. `on_written` hears of every file in the watched folders whose writing has ended.
    pub fn new(on_written: impl Fn(Vec<PathBuf>) + Send + 'static) -> Self {
        let handler = move |event: notify::Result<notify::Event>| {
            let Some(event) = event.or_log("receive a file event") else { return };
            // At a truncation, a write or a removal, the editor is still in the middle of its save.
            if let EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Modify(ModifyKind::Name(RenameMode::To)) = event.kind
            {
                on_written(event.paths);
            }
        };
        let config =
            notify::Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = RecommendedWatcher::new(handler, config).or_log("start watching files");
        Self { watcher, folders: BTreeSet::new(), subjects: BTreeMap::new() }
    }

    /// Watches exactly this list, which comes from the run that began at `run_started`.
    pub fn set(&mut self, list: &WatchList, run_started: SystemTime) {
        let paths = list.files.union(&list.other_paths).cloned().map(Subject::Path);
        let globs = list.globs.union(&list.other_globs).cloned().map(Subject::Glob);
        let mut earlier = std::mem::take(&mut self.subjects);
        for subject in paths.chain(globs) {
            let mut watched =
                earlier.remove(&subject).unwrap_or_else(|| Watched::new(&subject, list, run_started));
            if let Subject::Path(path) = &subject {
                watched.event_paths = vec![resolve_folder_links(path), resolve_links(path)];
            }
            self.subjects.insert(subject, watched);
        }
        self.watch_folders();
    }

    /// Watches the files' folders, because a file's own watch ends when a save renames another file over it.
    fn watch_folders(&mut self) {
        let Some(watcher) = &mut self.watcher else { return };
        let files = self.subjects.values().flat_map(|watched| &watched.event_paths);
        let wanted: BTreeSet<&Path> = files.filter_map(|file| file.parent()).collect();
        for folder in self.folders.extract_if(.., |folder| !wanted.contains(folder.as_path())) {
            watcher.unwatch(&folder).or_log("stop watching a folder");
        }
        for folder in wanted {
            if !self.folders.contains(folder)
                && folder.is_dir()
                && watcher.watch(folder, RecursiveMode::NonRecursive).or_log("watch a folder").is_some()
            {
                self.folders.insert(folder.into());
            }
        }
    }

    /// Returns whether any of the files that an event names is watched.
    pub fn concerns(&self, written: &[PathBuf]) -> bool {
        self.subjects.values().flat_map(|watched| &watched.event_paths).any(|path| written.contains(path))
    }

    /// Returns whether a change has lasted since the last poll, and so is not a save that is half done.
    pub fn poll(&mut self) -> bool {
        let mut has_lasted = false;
        for (subject, watched) in &mut self.subjects {
            let now = Some(subject.fingerprint());
            has_lasted |= now != watched.seen && now == watched.polled;
            watched.polled = now;
        }
        has_lasted
    }

    /// Returns the files that differ from what the last run found, unless klab's own commands changed them. From now
    /// on, they count as seen.
    pub fn take_changes(&mut self) -> Vec<PathBuf> {
        let mut changed = Vec::new();
        for (subject, watched) in &mut self.subjects {
            let now = subject.fingerprint();
            match (subject, &watched.seen, &now) {
                (Subject::Path(path), seen, _) if seen.as_ref() != Some(&now) => changed.push(path.clone()),
                (_, Some(Fingerprint::Matches(seen)), Fingerprint::Matches(matches)) => {
                    changed.extend(seen.symmetric_difference(matches).cloned());
                }
                _ => {}
            }
            watched.seen = Some(now);
        }
        // The workspace and the compiler may spell one file's path in two ways.
        let mut listed = BTreeSet::new();
        changed.retain(|file| !is_own_write(file) && listed.insert(resolve_folder_links(file)));
        changed
    }
}

impl Watched {
    /// Starts from what the run found, which may already be out of date.
    fn new(subject: &Subject, list: &WatchList, run_started: SystemTime) -> Self {
        let is_recent = |path: &Path| was_saved_or_relinked_since(path, run_started);
        let seen = match (subject, subject.fingerprint()) {
            (Subject::Path(path), _) if is_recent(path) => None,
            (Subject::Path(path), Fingerprint::Folder(_)) if list.missing.contains(path) => {
                Some(Fingerprint::Missing)
            }
            (_, Fingerprint::Matches(mut files)) => {
                files.retain(|file| !is_recent(file));
                Some(Fingerprint::Matches(files))
            }
            (_, fingerprint) => Some(fingerprint),
        };
        Self { event_paths: Vec::new(), seen, polled: None }
    }
}

/// Returns whether the file at `path`, or a link on the way to it, has changed between `start` and now.
fn was_saved_or_relinked_since(path: &Path, start: SystemTime) -> bool {
    let is_recent = |found: &fs::Metadata| (start..SystemTime::now()).contains(&Stamp::new(found).changed);
    let is_new_link =
        |step| fs::symlink_metadata(step).is_ok_and(|found| found.is_symlink() && is_recent(&found));
    fs::metadata(path).is_ok_and(|found| found.is_file() && is_recent(&found))
        || path.ancestors().any(is_new_link)
}

impl Subject {
    fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Glob(glob) => {
                let files = matching_files(std::slice::from_ref(glob), Path::new("")).unwrap_or_default();
                Fingerprint::Matches(files.into_iter().collect())
            }
            Self::Path(path) => match fs::metadata(path) {
                Err(_) => Fingerprint::Missing,
                Ok(found) if found.is_dir() => Fingerprint::Folder(resolve_links(path)),
                Ok(found) if found.len() <= MAX_HASHED_BYTES => Fingerprint::Contents(content_id(path)),
                Ok(found) => Fingerprint::Stamp(Stamp::new(&found)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_or_a_folder_that_appears_before_the_watch_is_set_is_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let [old, link, found] = ["old", "link", "found"].map(|name| folder.path().join(name));
        fs::write(&old, "").unwrap();
        // The file system's clock is coarser than the program's.
        let pause = || std::thread::sleep(Duration::from_millis(30));
        pause();
        let run_started = SystemTime::now();
        pause();
        symlink(&old, &link).unwrap();
        fs::create_dir(&found).unwrap();

        let other_paths = [old, link.clone(), found.clone()].into();
        let list = WatchList { other_paths, missing: [found.clone()].into(), ..WatchList::default() };
        let mut watch = Watch::new(|_| {});
        watch.set(&list, run_started);
        assert_eq!(watch.take_changes(), [found, link]);
        assert!(watch.take_changes().is_empty());
    }

    #[test]
    fn a_file_that_is_watched_by_two_paths_is_one_change() {
        let folder = tempfile::tempdir().unwrap();
        let [kernel, roundabout] = ["k.cu", "other/../k.cu"].map(|name| folder.path().join(name));
        fs::create_dir(folder.path().join("other")).unwrap();

        let list = WatchList { files: [kernel.clone(), roundabout].into(), ..WatchList::default() };
        let mut watch = Watch::new(|_| {});
        watch.set(&list, SystemTime::now());
        fs::write(&kernel, "saved").unwrap();
        assert_eq!(watch.take_changes(), [kernel]);
    }
}
