//! What a front end says to the lab, and what it hears back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::blob::Blobs;
use crate::diagnostic::{Diagnostic, Status};
use crate::kernel::Artifact;
use crate::outcome::{Answer, DeviceInfo, Preview, Run};
use crate::plan::Plan;

#[derive(Clone, Debug)]
pub enum Command {
    Open(PathBuf),
    /// Runs again, whether or not a file changed.
    Rerun,
    /// Looks at the files now, as after an edit in the UI, without waiting for the watcher.
    Refresh,
    /// Ends the running job, a hung kernel too.
    Cancel,
    /// While paused, saves start nothing.
    Pause(bool),
    /// As `--device` takes it.
    Device(String),
    /// Makes the last good run the baseline, or goes back to comparing each run with the one before.
    Pin(bool),
    /// About the last report whose runs have buffers. Answered in order, also while a job runs.
    Preview {
        ticket: u64,
        preview: Preview,
    },
    Quit,
}

#[derive(Clone, Debug)]
pub enum Event {
    Device(DeviceInfo),
    Watching(Vec<PathBuf>),
    /// Run `number` began, because these files changed.
    Started {
        number: u64,
        changed: Vec<PathBuf>,
    },
    Phase(Phase),
    /// Compiler or script output.
    Log(String),
    /// First as soon as there is an answer, then again as it sharpens.
    Report(Arc<Report>),
    Preview {
        ticket: u64,
        answer: Result<Answer, Diagnostic>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Idle,
    Building,
    /// With the fraction done, where the device knows it.
    Running(Option<f64>),
    Timing,
}

/// A workspace, built and planned.
#[derive(Debug)]
pub struct Prepared {
    pub plan: Plan,
    pub artifacts: Vec<Arc<Artifact>>,
    /// Every blob that the plan names.
    pub blobs: Blobs,
    pub gathered: super::prepare::Gathered,
}

/// One pass over one workspace.
#[derive(Clone, Debug)]
pub struct Report {
    pub number: u64,
    pub path: PathBuf,
    /// The workspace as it was read.
    pub text: Arc<str>,
    pub status: Status,
    pub device: Option<DeviceInfo>,
    /// Those that belong to no one run.
    pub diagnostics: Vec<Diagnostic>,
    /// `None` when the workspace or a kernel is broken.
    pub prepared: Option<Arc<Prepared>>,
    /// One for each of the plan's variants; empty if nothing ran.
    pub runs: Vec<Run>,
    /// The number of the run that contrasts are against. Without one, variants stand against the first.
    pub baseline: Option<u64>,
    pub pinned: bool,
    /// From noticing the save to the first answer.
    pub latency: Duration,
    /// No more samples will come.
    pub settled: bool,
}
