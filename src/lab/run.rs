//! Makes one attempt at a run: builds and plans the workspace, chooses the baseline, and submits the job.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::publisher::Publisher;
use super::stored::{self, Baseline, StoredBaseline};
use super::{Event, Options, Phase, Prepared, Preparer, Report};
use crate::boundary;
use crate::client::{EventKind, OpenDevice, Recovery};
use crate::dependencies::{Dependencies, WatchList};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::outcome::DeviceInfo;
use crate::plan::Request;
use crate::runner::Job;
use crate::store::LoadedRecord;

/// The parts of a session that a run uses while the client has lent it the device.
pub struct Run<'a> {
    pub options: &'a Options,
    pub preparer: &'a mut Preparer,
    pub replaying: Option<&'a LoadedRecord>,
    pub stored_baseline: Option<&'a mut StoredBaseline>,
    pub last_good: Option<&'a Report>,
    /// If the run may be a repeat of `last_good`, this has the baseline of that.
    pub baseline_if_repeated: Option<Option<&'a Report>>,
    pub pinned: Option<&'a Report>,
    pub publisher: &'a Publisher<'a>,
    /// What the last preparation used.
    pub watched: WatchList,
}

impl Run<'_> {
    pub fn attempt(&mut self, device: &OpenDevice, report: &mut Report) -> Result<(), Failure> {
        report.device = Some(device.info().clone());
        self.preparer.records_rivals = device.info().is_gpu() && self.options.run.mode.takes_times();
        let prepared = match self.replaying {
            Some(saved) => stored::prepare_replay(saved, report, device.info())?,
            None => self.prepare(device, report)?,
        };
        let publisher = self.publisher;
        publisher.enter(Phase::Running(None), report);
        let mut blobs: Vec<_> = prepared.blobs.iter().cloned().collect();
        let mut job = Job {
            plan: prepared.plan.clone(),
            baseline: Vec::new(),
            skipped: Vec::new(),
            options: self.options.run,
        };
        if let Some(baseline) = self.baseline(&prepared, report) {
            blobs.extend(baseline.prepared.blobs.iter().cloned());
            report.baseline_prepared = (!baseline.variants.is_empty()).then_some(baseline.prepared);
            job.baseline = baseline.variants;
        }
        let mut used_by_judges = Dependencies::default();
        let results = device.run(job, blobs, Recovery::SkipCulprit, &mut |event| match &event.kind {
            EventKind::Judged(used) => used_by_judges.merge(used),
            other => publisher.relay_job(other, report),
        });
        if self.replaying.is_none() {
            self.watch_files_of_judges(&used_by_judges, report);
        }
        report.results = results?.into_iter().flatten().collect();
        self.preparer.note_untimed_rivals(&prepared.plan, &report.results);
        Ok(())
    }

    /// Builds and plans the workspace. Its files are watched however far that gets.
    pub fn prepare(
        &mut self,
        open_device: &OpenDevice,
        report: &mut Report,
    ) -> Result<Arc<Prepared>, Failure> {
        let emit = self.publisher.emit;
        let device = open_device.info();
        let path = report.path.clone();
        let request = Request { gpu: device.gpu.clone(), overrides: self.options.overrides.clone() };
        report.overrides.clone_from(&request.overrides);
        self.preparer.trust = self.options.trust;
        self.preparer.follows_vendor = true;
        self.preparer.assemble = !device.is_gpu();
        let mut log = |text| emit(Event::Log(text));
        let preparation =
            self.preparer.prepare(&path, &report.text, &request, &mut open_device.clone(), &mut log);

        self.watched = preparation.watched;
        self.announce_watched(report);
        report.diagnostics = preparation.warnings;
        let prepared = report.prepared.insert(Arc::new(preparation.result?)).clone();

        let gpu = preparation.amd_gpu.unwrap_or(request.gpu);
        if gpu.arch.is_amd() && !(device.is_gpu() && device.gpu.arch.is_amd()) {
            let error = Diagnostic::error(
                Code::WrongArchitecture,
                format!("it is built for {}, and running it needs an AMD GPU", gpu.arch),
            )
            .help("`--device hip` takes one; resources and occupancy need none");
            report.device = Some(DeviceInfo { gpu, ..device.clone() });
            return Err(Failure::unavailable(error));
        }
        Ok(prepared)
    }

    fn announce_watched(&self, report: &mut Report) {
        report.watched = files_to_keep(&self.watched, &report.path);
        (self.publisher.emit)(Event::Watching(self.watched.clone()));
    }

    /// Watches the files that the judges used, and has the run's record keep them.
    fn watch_files_of_judges(&mut self, used: &Dependencies, report: &mut Report) {
        if used.list.is_empty() && used.incomplete.is_none() {
            return;
        }
        let mut watched = WatchList::default();
        watched.add_dependencies(used, report.path.parent().unwrap_or(Path::new("")));
        report.read_by_judges = files_to_keep(&watched, &report.path);
        self.watched.append(watched);
        self.announce_watched(report);
        if used.incomplete.is_some() {
            report.read_by_judges.clone_from(&report.watched);
        }
    }

    /// Returns what this run is compared with, and names it in the report.
    fn baseline(&mut self, current: &Prepared, report: &mut Report) -> Option<Baseline> {
        if let Some(stored) = &mut self.stored_baseline {
            report.pinned = true;
            return stored.prepare(report, current);
        }
        let previous = match self.baseline_if_repeated {
            Some(baseline) if self.last_good.is_some_and(|last| has_plan(last, Some(current))) => baseline,
            _ => self.last_good,
        };
        let earlier = self.pinned.or(previous).filter(|earlier| earlier.path == report.path)?;
        report.baseline = Some(earlier.number);
        report.pinned = self.pinned.is_some();
        Some(Baseline { prepared: earlier.prepared.clone()?, variants: earlier.sound_variants() })
    }
}

/// Lists the files that the history copies besides the workspace. A command may have read some that klab itself may not.
fn files_to_keep(watched: &WatchList, workspace: &Path) -> Vec<PathBuf> {
    watched.files.iter().filter(|file| *file != workspace && boundary::may_read(file)).cloned().collect()
}

pub fn has_plan(report: &Report, prepared: Option<&Prepared>) -> bool {
    report.prepared.as_deref().zip(prepared).is_some_and(|(own, other)| own.plan == other.plan)
}
