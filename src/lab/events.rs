//! The commands that a front end gives the lab, and the events and reports that come back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Probes, Verification};
use crate::blob::Blobs;
use crate::client::Inquiring;
use crate::dependencies::WatchList;
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::ids::VariantId;
use crate::kernel::{Artifact, Provenance, Reused};
use crate::outcome::{Answer, DeviceInfo, Preview, Question, VariantResult};
use crate::plan::{Plan, Step, Variant};
use crate::store::LoadedRecord;
use crate::verify::Progress;

/// What a front end asks of a `Lab`.
#[derive(Clone, Debug)]
pub enum Command {
    /// Runs this workspace, and watches its files.
    Open(PathBuf),
    /// Runs again, whether or not a file changed.
    Rerun,
    /// Runs again, and repeats every build, compile and command in place of reusing its result.
    RerunUncached,
    /// Looks at the files now, as after an edit in the UI, without waiting for the watcher.
    Refresh,
    /// Tries hard to make the workspace fail, once no run is in progress. The next run or `Cancel` stops that.
    Verify,
    /// Ends the running job, a hung kernel too.
    Cancel,
    /// Pauses or resumes. While the lab is paused, a save starts no run.
    Pause(bool),
    /// Runs again on this device, which is named as `--device` takes it.
    Device(String),
    /// Lets go of the device, and of any login or allocation behind it, until the next run.
    Release,
    /// Runs again with these options, and keeps them. That run has the same baseline as the one that it repeats.
    Configure(crate::runner::Options),
    /// Has these probes follow the last good run, and each later one.
    Probe(Probes),
    /// Makes the last good run the baseline, or goes back to comparing each run with the one before.
    Pin(bool),
    /// Pins a run from the history, or a bundle.
    Baseline(Arc<LoadedRecord>),
    /// Writes a bundle of the last run that gave results.
    Save(PathBuf),
    /// Asks about a buffer of the last report that has buffers. Answers come in order, even while a job runs.
    Preview {
        ticket: u64,
        preview: Preview,
    },
    /// Asks about the inside of a report's launch, once no run is in progress. The next run or `Cancel` stops that.
    Inquire {
        ticket: u64,
        report: Arc<Report>,
        variant: VariantId,
        question: Question,
    },
    Quit,
}

/// What the lab tells a front end.
#[derive(Clone, Debug)]
pub enum Event {
    /// This device was opened.
    Device(DeviceInfo),
    /// These paths and globs are watched from now on.
    Watching(WatchList),
    /// Run `number` began, because these files changed.
    Started {
        number: u64,
        changed: Vec<PathBuf>,
    },
    Phase(Phase),
    /// A compiler, a command or a login printed this.
    Log(String),
    /// This concerns the history or a bundle, and does not belong to a run.
    Notice(Diagnostic),
    /// The history has a new record.
    Recorded,
    /// A run's report comes as soon as there is a result, and again as more samples are taken.
    Report(Arc<Report>),
    /// Probes have added figures and explanations to a report that had settled.
    Explained(Arc<Report>),
    /// A search for a failure has come this far.
    Verifying(Progress),
    /// A search has ended. It has no outcome if it was stopped.
    Verified(Option<Arc<Verification>>),
    Preview {
        ticket: u64,
        answer: Result<Answer, Diagnostic>,
    },
    Inquiry {
        ticket: u64,
        news: Inquiring,
    },
}

/// What a run is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Idle,
    Building,
    /// The checked launch is in progress. The fraction that is done is given if the device knows it.
    Running(Option<f64>),
    Timing,
    /// The verdict has settled, and probes are finding out why.
    Explaining,
}

impl Phase {
    /// Returns the phase's name in the log and in reports of progress.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Building => "building",
            Self::Running(_) => "checking",
            Self::Timing => "timing",
            Self::Explaining => "explaining",
        }
    }
}

/// A workspace, built and planned.
#[derive(Debug)]
pub struct Prepared {
    pub plan: Plan,
    pub artifacts: Vec<Arc<Artifact>>,
    /// This holds every blob that the plan names.
    pub blobs: Blobs,
    pub gathered: super::prepare::Gathered,
}

impl Prepared {
    /// Returns the artifact that a step launches, if it launches a kernel.
    pub fn artifact_of(&self, step: &Step) -> Option<&Arc<Artifact>> {
        let code = step.image()?.code;
        self.artifacts.iter().find(|artifact| artifact.image.id() == code)
    }
}

/// All that one run found.
#[derive(Clone, Debug)]
pub struct Report {
    pub number: u64,
    pub path: PathBuf,
    /// This is the workspace as it was read.
    pub text: Arc<str>,
    pub overrides: Vec<(String, String)>,
    /// These are the files that the workspace depends on.
    pub watched: Vec<PathBuf>,
    /// These are the ones among them that a judge may have read, which a replay needs byte for byte.
    pub read_by_judges: Vec<PathBuf>,
    pub status: Status,
    pub device: Option<DeviceInfo>,
    /// These diagnostics do not belong to any one variant.
    pub diagnostics: Vec<Diagnostic>,
    /// This is `None` when the workspace or a kernel is broken.
    pub prepared: Option<Arc<Prepared>>,
    /// There is one result for each of the plan's variants, or none if nothing ran.
    pub results: Vec<VariantResult>,
    /// This is the number of the run that is the baseline. With no baseline, variants are compared with the first.
    pub baseline: Option<u64>,
    /// This is the label of the record that is the baseline, in place of a run of this session.
    pub stored_baseline: Option<String>,
    /// This is the plan of either of those baselines.
    pub baseline_prepared: Option<Arc<Prepared>>,
    pub pinned: bool,
    /// This is the time from noticing the save to the first result.
    pub latency: Duration,
    /// No more samples will come.
    pub settled: bool,
}

impl Report {
    pub fn new(number: u64, path: &Path) -> Self {
        Self {
            number,
            path: path.to_owned(),
            text: "".into(),
            overrides: Vec::new(),
            watched: Vec::new(),
            read_by_judges: Vec::new(),
            status: Status::Passed,
            device: None,
            diagnostics: Vec::new(),
            prepared: None,
            results: Vec::new(),
            baseline: None,
            stored_baseline: None,
            baseline_prepared: None,
            pinned: false,
            latency: Duration::ZERO,
            settled: false,
        }
    }

    /// Returns each variant that ran, with its result.
    pub fn variants(&self) -> impl Iterator<Item = (&Variant, &VariantResult)> {
        self.prepared.iter().flat_map(|prepared| &prepared.plan.variants).zip(&self.results)
    }

    /// Lists the builds, compiles and commands whose results came from an earlier run.
    pub fn reused(&self) -> &[Reused] {
        self.prepared.as_ref().map_or(&[], |prepared| &prepared.gathered.reused)
    }

    /// Lists each CUDA C++ file with how it was compiled, without repeats.
    pub fn compiled(&self) -> Vec<(&str, &Provenance)> {
        let mut compiled = Vec::new();
        for artifact in self.prepared.iter().flat_map(|prepared| &prepared.artifacts) {
            if let Some(provenance) = &artifact.provenance
                && !compiled.contains(&(artifact.name.as_str(), provenance))
            {
                compiled.push((artifact.name.as_str(), provenance));
            }
        }
        compiled
    }

    /// Returns a result's own status, or the report's if there is an error outside the variants.
    pub fn status_of(&self, result: &VariantResult) -> Status {
        if self.diagnostics.iter().any(Diagnostic::is_error) { self.status } else { result.status }
    }

    /// Adds a failure that does not belong to any one variant.
    pub fn failing(mut self, failure: Failure) -> Self {
        self.status = self.status.max(failure.status);
        self.diagnostics.extend(failure.diagnostics);
        self
    }

    /// Returns the baseline's name, such as `run 13`.
    pub fn baseline_name(&self) -> String {
        let first_variant = || self.variants().find(|(variant, _)| variant.rival.is_none())?.0.name.clone();
        let earlier = || self.baseline.map(|number| format!("run {number}"));
        self.stored_baseline.clone().or_else(earlier).or_else(first_variant).unwrap_or_default()
    }

    /// Returns the variants that ran to their end, which are fit to be a baseline.
    pub fn sound_variants(&self) -> Vec<Variant> {
        self.variants()
            .filter(|(_, result)| result.status <= Status::Failed)
            .map(|(variant, _)| variant.clone())
            .collect()
    }
}
