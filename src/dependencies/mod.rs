//! Finds out which files a piece of work really used, so that its result is reused only while they are unchanged.
//!
//! A *fact* is one thing that the work learned about a path, such as its contents or that nothing is there. A
//! *dependency* is a path with such a fact. Facts are observed and never inferred from text: `tracer` follows a
//! command's system calls, and `kernel/file_hooks.rs` follows a compiler library's calls into libc. Work that may have
//! learned something in another way has *incomplete* dependencies, and no later run reuses its result.

mod fact;
mod own_writes;
mod project;
mod recorder;
mod stamp;
mod syscalls;
#[cfg(test)]
mod tests;
pub mod tracer;
mod watch_list;

use std::collections::HashSet;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::blob::ContentId;

pub use fact::Fact;
pub use own_writes::is_own_write;
pub use project::{Project, Role};
pub use recorder::Recorder;
pub use stamp::{Stamp, content_id};
pub use watch_list::WatchList;

/// Checking fewer dependencies than this is quicker on one thread.
const PARALLEL_CHECK_SIZE: usize = 512;

/// A path that some work used, and what the work found there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dependency {
    /// This is the path as the work spelled it, so checking it follows the same links again.
    pub path: PathBuf,
    pub fact: Fact,
    pub role: Role,
    /// Whether the work wrote to the path too, as `make` does to its targets.
    pub is_output: bool,
}

/// Everything that one piece of work is known to have used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    /// The files that the work changed and left behind, with their links resolved.
    pub written: Vec<PathBuf>,
    /// Why the list may be incomplete, as in "it used the network". This is `None` if the list is complete.
    pub incomplete: Option<String>,
}

impl Dependencies {
    /// Adds what another piece of work used, leaving out the facts that are already here.
    pub fn merge(&mut self, other: &Self) {
        let identity = |it: &Dependency| ContentId::of_value(&(it.path.as_os_str(), &it.fact));
        let mut known: HashSet<_> = self.list.iter().map(identity).collect();
        self.list.extend(other.list.iter().filter(|it| known.insert(identity(it))).cloned());
        for file in &other.written {
            if !self.written.contains(file) {
                self.written.push(file.clone());
            }
        }
        if self.incomplete.is_none() {
            self.incomplete.clone_from(&other.incomplete);
        }
    }

    /// Returns whether every listed fact is still true.
    pub fn hold(&self) -> bool {
        let holds = |dependency: &Dependency| {
            let holds = dependency.fact.holds(&dependency.path);
            if !holds {
                tracing::debug!("{} has changed", dependency.path.display());
            }
            holds
        };
        if self.list.len() < PARALLEL_CHECK_SIZE {
            self.list.iter().all(holds)
        } else {
            self.list.par_iter().all(holds)
        }
    }

    /// Returns a sentence for the log that says why no later run will reuse the result, if none will.
    pub fn refusal(&self) -> Option<String> {
        self.incomplete
            .as_ref()
            .map(|reason| format!("klab will not reuse this command's result, because {reason}"))
    }

    /// Returns whether a later run may use the work's result in place of doing the work again.
    pub fn allow_reuse(&self) -> bool {
        self.incomplete.is_none() && self.hold()
    }
}
