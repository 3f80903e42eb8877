//! Turns a command's accesses to paths into its dependencies.
//!
//! Each access is noted while the command waits to make it, so a fact is never newer than what the command saw.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::fact::entry_names;
use super::{Dependencies, Dependency, Fact, Project, Role, Stamp, own_writes};
use crate::files::{resolve_folder_links, resolve_links};

/// A larger file that a command only looks at, as `ls -l` does, is not worth hashing.
const MAX_HASHED_UNREAD_BYTES: u64 = 1 << 20;

/// What a command does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Access {
    /// It asks whether the path exists, or for its size and times.
    Look,
    Read,
    /// It makes a folder its working directory, or opens it to reach the entries.
    Enter,
    ReadLink,
    List,
    /// It changes a part of the file, and leaves the rest.
    Modify,
    /// It discards the file's contents.
    Truncate,
    /// It creates the path, which fails if that exists.
    Create,
    /// It removes the path, or renames another over it. A link is not followed.
    Unlink,
    /// It renames the path, which takes its contents elsewhere.
    MoveAway,
}

/// Which of a path's facts is meant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Aspect {
    Contents,
    Link,
    Location,
    Mode,
}

/// A fact as it was when the command first asked for it.
struct Observation {
    fact: Fact,
    /// A file's stamp reveals a save during the command, even one that was undone.
    stamp: Option<Stamp>,
    /// The path with its links resolved, by which writes are known.
    resolved: PathBuf,
    was_read: bool,
}

/// A command's first write to a file.
struct Write {
    stamp_before: Option<Stamp>,
    /// Whether none of the earlier contents remain.
    replaces: bool,
}

/// The accesses of one command so far.
pub struct Recorder {
    project: Project,
    /// The folders that klab made for this command alone, and the driver's cache.
    scratch: Vec<PathBuf>,
    seen: HashSet<(PathBuf, Access)>,
    observations: BTreeMap<(PathBuf, Aspect), Observation>,
    listings: BTreeMap<PathBuf, BTreeSet<OsString>>,
    writes: HashMap<PathBuf, Write>,
    incomplete: Option<String>,
}

impl Recorder {
    /// Makes a recorder for a command that runs in `folder`. Nothing under the `scratch` paths is a dependency.
    pub fn new(folder: &Path, scratch: &[&Path]) -> Self {
        Self {
            project: Project::around(folder),
            scratch: scratch.iter().copied().chain(driver_cache().as_deref()).map(resolve_links).collect(),
            seen: HashSet::new(),
            observations: BTreeMap::new(),
            listings: BTreeMap::new(),
            writes: HashMap::new(),
            incomplete: None,
        }
    }

    /// Notes that the command may have learned something that no fact covers.
    pub(super) fn mark_incomplete(&mut self, reason: impl Into<String>) {
        self.incomplete.get_or_insert_with(|| reason.into());
    }

    /// Notes an access that the command is about to make to an absolute path.
    pub(super) fn note(&mut self, path: &Path, access: Access) {
        let path: PathBuf = path.components().collect();
        if !self.seen.insert((path.clone(), access)) || self.skips_kernel_file(&path) {
            return;
        }
        let resolved = match access {
            Access::ReadLink | Access::Create | Access::Unlink | Access::MoveAway => {
                resolve_folder_links(&path)
            }
            _ => resolve_links(&path),
        };
        if self.scratch.iter().any(|scratch| resolved.starts_with(scratch)) {
            return;
        }
        match access {
            Access::Create if path.symlink_metadata().is_ok() => self.note(&path, Access::Look),
            Access::Create | Access::Truncate | Access::Unlink => self.note_write(resolved, true),
            Access::MoveAway => {
                if !self.has_replaced(&resolved) {
                    self.note(&path, Access::Read);
                }
                self.note_write(resolved, true);
            }
            Access::Modify => self.note_write(resolved, false),
            Access::List => {
                let names = entry_names(&resolved);
                self.listings.entry(resolved).or_insert(names);
            }
            _ if self.has_replaced(&resolved) => {}
            Access::ReadLink => self.observe(&path, &resolved, Aspect::Link, access),
            Access::Look | Access::Read | Access::Enter => self.note_input(&path, &resolved, access),
        }
    }

    /// Returns whether the path is one of the kernel's own, which describe the machine and the process, and hold no
    /// user's data.
    fn skips_kernel_file(&mut self, path: &Path) -> bool {
        if path.starts_with("/proc") {
            let mut folders = path.ancestors().skip(1);
            if folders.any(|folder| folder.ends_with("cwd") || folder.ends_with("root")) {
                self.mark_incomplete("it reached files through /proc");
            }
            return true;
        }
        path.starts_with("/sys") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
    }

    fn note_write(&mut self, resolved: PathBuf, replaces: bool) {
        own_writes::begin(&resolved);
        let stamp_before = entry_stamp(&resolved);
        self.writes.entry(resolved).or_insert(Write { stamp_before, replaces });
    }

    /// Returns whether all that is in the file came from this command. The stamp shows whether the write succeeded.
    fn has_replaced(&self, resolved: &Path) -> bool {
        let write = self.writes.get(resolved);
        write.is_some_and(|write| write.replaces && write.stamp_before != entry_stamp(resolved))
    }

    fn note_input(&mut self, path: &Path, resolved: &Path, access: Access) {
        self.observe(path, resolved, Aspect::Contents, access);
        let Ok(found) = fs::metadata(path) else { return };
        if found.is_file() && self.project.role(path) != Role::Installed {
            self.observe(path, resolved, Aspect::Mode, Access::Look);
        }
        if access == Access::Look {
            return;
        }
        if found.is_dir() {
            // Paths inside a folder that was opened or entered are known only with its links resolved.
            self.observe(path, resolved, Aspect::Location, access);
        } else if access == Access::Read && !found.is_file() {
            self.mark_incomplete(format!("it read from {}, which is not a regular file", path.display()));
        }
    }

    fn observe(&mut self, path: &Path, resolved: &Path, aspect: Aspect, access: Access) {
        let was_read = access == Access::Read;
        let key = (path.to_owned(), aspect);
        if let Some(earlier) = self.observations.get_mut(&key) {
            earlier.was_read |= was_read;
            return;
        }
        let stamp = file_stamp(path);
        let is_small = || fs::metadata(path).is_ok_and(|file| file.len() <= MAX_HASHED_UNREAD_BYTES);
        let fact = match aspect {
            Aspect::Contents if self.project.role(path) != Role::Installed && (was_read || is_small()) => {
                Fact::contents(path)
            }
            Aspect::Contents => Fact::stamp_or_contents(path),
            Aspect::Link => Fact::link(path),
            Aspect::Location => Fact::location(path),
            Aspect::Mode => Fact::mode(path),
        };
        self.observations.insert(key, Observation { fact, stamp, resolved: resolved.into(), was_read });
    }

    /// Returns the dependencies of the command, which has ended.
    pub fn finish(mut self) -> Dependencies {
        let mut list = Vec::new();
        for ((path, _), observation) in std::mem::take(&mut self.observations) {
            list.push(self.finish_observation(path, observation));
        }
        for (folder, names) in std::mem::take(&mut self.listings) {
            if !self.only_tidied(&folder, &list) {
                list.push(self.finish_listing(folder, &names));
            }
        }
        if list.is_empty() {
            self.mark_incomplete("none of its system calls were seen");
        }
        let mut written = Vec::new();
        for (file, write) in &self.writes {
            if file_stamp(file).is_some_and(|stamp| Some(stamp) != write.stamp_before) {
                written.push(file.clone());
            }
        }
        Dependencies { list, written, incomplete: self.incomplete.take() }
    }

    fn finish_observation(&mut self, path: PathBuf, observation: Observation) -> Dependency {
        let Observation { mut fact, stamp, resolved, was_read } = observation;
        let write = self.writes.get(&resolved).or_else(|| self.writes.get(&resolve_folder_links(&path)));
        let is_output = write.is_some_and(|write| write.replaces || write.stamp_before != file_stamp(&path));
        if is_output {
            // The next execution would find what this one left, and not what this one found.
            let has_kept_old_contents = write.is_some_and(|write| !write.replaces) && path.exists();
            let left = fact.observe_again(&path);
            if was_read && (has_kept_old_contents || (left != fact && left != Fact::Folder)) {
                self.mark_incomplete(format!("it changed {}, which it also read", path.display()));
            }
            fact = left;
        } else if stamp != file_stamp(&path) || !fact.holds(&path) {
            self.mark_incomplete(format!("{} changed while it ran", path.display()));
        }
        Dependency { role: self.project.role(&path), path, fact, is_output }
    }

    /// Returns whether `folder` is the system's folder for temporary files, and the command used only its own files
    /// there. nvcc lists that folder to remove them, and other programs change it all the time.
    fn only_tidied(&self, folder: &Path, dependencies: &[Dependency]) -> bool {
        let is_inside = |path: &Path| path.parent() == Some(folder);
        let is_others_file = |dependency: &Dependency| {
            matches!(dependency.fact, Fact::Contents(_) | Fact::Stamp(_))
                && !dependency.is_output
                && is_inside(&resolve_folder_links(&dependency.path))
        };
        folder == resolve_links(&std::env::temp_dir())
            && self.project.role(folder) != Role::Project
            && self.writes.keys().any(|file| is_inside(file))
            && !dependencies.iter().any(is_others_file)
    }

    fn finish_listing(&mut self, folder: PathBuf, names_before: &BTreeSet<OsString>) -> Dependency {
        let stamp = Stamp::of(&folder).filter(Stamp::is_settled);
        let names = entry_names(&folder);
        let role = self.project.role(&folder);
        let mut differences = names.symmetric_difference(names_before);
        let fact = match stamp {
            _ if differences.any(|name| !self.writes.contains_key(&folder.join(name))) => {
                Fact::listing(names_before)
            }
            Some(stamp) if role == Role::Installed => Fact::Stamp(stamp),
            _ => Fact::listing(&names),
        };
        let is_output = self.writes.contains_key(&folder);
        Dependency { path: folder, fact, role, is_output }
    }
}

/// Returns the folder in which CUDA's driver keeps what it has compiled. Every program on the GPU changes it, and no
/// result depends on it.
fn driver_cache() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".nv/ComputeCache"))
}

impl Drop for Recorder {
    fn drop(&mut self) {
        for file in self.writes.keys() {
            own_writes::finish(file);
        }
    }
}

/// Returns the stamp of a regular file. A folder's stamp would change with every entry that comes or goes.
fn file_stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| Stamp::new(&file))
}

/// Returns the stamp of the path itself, even if it is a link.
fn entry_stamp(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().map(|entry| Stamp::new(&entry))
}
