//! Makes one run after another on one device. Each run reads, builds and plans a workspace, and has the job client
//! check and time it against the baseline.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::confinement::Confinement;
use super::explaining::{self, Explainer, Memory};
use super::publisher::Publisher;
use super::run::{Run, has_plan};
use super::stored::StoredBaseline;
use super::{Event, Options, Phase, Preparer, Probes, Report, Search};
use crate::cache::CacheUse;
use crate::client::{self, Client, Handle, Reply, RequestKind};
use crate::dependencies::WatchList;
use crate::diagnostic::{Failure, Status};
use crate::outcome::{Answer, DeviceInfo, Preview};
use crate::runner;
use crate::store::{self, LoadedRecord};
use crate::workspace;

/// A series of runs on one device, which remembers what it has built and what to compare with.
pub struct Session {
    pub options: Options,
    /// This takes the place of the previous run as the baseline.
    pub(super) stored_baseline: Option<StoredBaseline>,
    /// If this is set, each run replays it and reads no file.
    replaying: Option<Arc<LoadedRecord>>,
    pub(super) client: Client,
    pub(super) preparer: Preparer,
    last_run_number: u64,
    /// This is the last run in which a variant gave results.
    last_good: Option<Arc<Report>>,
    /// This is the run that `last_good` was compared with, unless a baseline was pinned.
    before_last_good: Option<Arc<Report>>,
    /// The next run only repeats the last good one with other options, unless the workspace has changed meanwhile.
    repeats_last_good: bool,
    pinned: Option<Arc<Report>>,
    figures: Arc<Mutex<Memory>>,
}

/// The error of a run that was cancelled, usually because of a newer save.
pub struct Superseded;

impl Session {
    /// Makes a session, and starts nothing. `spare_worker` is worth its memory when saves will follow.
    pub fn new(options: Options, spare_worker: bool) -> Self {
        let settings = client::Settings {
            route: options.route.clone(),
            device: options.device.clone(),
            gpu: options.gpu.clone(),
            spare_worker,
        };
        let handle = Handle::default();
        let mut preparer = Preparer::default();
        preparer.cancel = handle.cancel_flag();
        Self {
            options,
            stored_baseline: None,
            replaying: None,
            client: Client::new(settings, handle),
            preparer,
            last_run_number: 0,
            last_good: None,
            before_last_good: None,
            repeats_last_good: false,
            pinned: None,
            figures: Arc::default(),
        }
    }

    /// Returns the handle that cancels a run, with its builds and commands, from another thread.
    pub fn handle(&self) -> &Handle {
        self.client.handle()
    }

    /// Returns the device, which it opens if no run has yet.
    pub fn device(&mut self) -> Result<DeviceInfo, Failure> {
        let Reply::Opened(device) =
            self.client.submit(client::Request::new(RequestKind::Open), &mut |_| {})?
        else {
            unreachable!("the reply to `Open` holds the device");
        };
        Ok(*device)
    }

    /// Makes the next run open this device in a new worker.
    pub fn set_device(&mut self, device: String) {
        self.options.device.clone_from(&device);
        self.client.reopen_as(device);
        self.figures.lock().forget();
    }

    /// Lets go of the device until the next run.
    pub fn release(&mut self) {
        self.client.disconnect();
    }

    /// Keeps the last good run as the baseline, or goes back to comparing each run with the one before.
    pub fn pin(&mut self, pinned: bool) {
        self.pinned = if pinned { self.last_good.clone() } else { None };
        self.stored_baseline = None;
    }

    pub fn set_baseline(&mut self, saved: Option<Arc<LoadedRecord>>) {
        self.stored_baseline = saved.map(StoredBaseline::new);
    }

    pub fn set_replay(&mut self, saved: Arc<LoadedRecord>) {
        self.replaying = Some(saved);
    }

    /// Makes the next run repeat every build, compile and command.
    pub(super) fn bypass_caches(&mut self) {
        self.preparer.cache_use = CacheUse::Bypass;
        self.figures.lock().forget();
    }

    /// Sets the options of later runs. The next keeps the last one's baseline, so that the comparison stays on screen.
    pub fn configure(&mut self, options: runner::Options) {
        self.options.run = options;
        self.repeats_last_good = true;
    }

    pub(super) fn set_probes(&mut self, probes: Probes) {
        self.options.probes = probes;
        if let Some(device) = self.client.open_device().filter(|_| !probes.any()) {
            device.dismiss_profilers();
        }
    }

    /// Runs the probes of the options for a report, and returns it with their figures and the explanations.
    pub fn explain(&mut self, report: Arc<Report>, emit: &dyn Fn(Event)) -> Arc<Report> {
        let Some(explainer) = self.explainer(report.clone()) else { return report };
        let mut explained = explainer.run(emit);
        Arc::make_mut(&mut explained).accept_allowed();
        self.keep_figures(&explained);
        explained
    }

    /// Returns the work of `explain`, for any thread to do. There is none if no probes are wanted.
    pub(super) fn explainer(&self, report: Arc<Report>) -> Option<Explainer> {
        let probes = self.options.probes;
        let probes = Probes { profile: self.options.run.profile, ..probes };
        let device = self.client.open_device().filter(|_| probes.any())?.clone();
        let confinement = self.confinement(&report.path);
        Some(Explainer {
            report,
            probes,
            device,
            handle: self.handle().clone(),
            memory: self.figures.clone(),
            confinement,
        })
    }

    /// Puts an explained report in the place of the last good run, if it is that run, so that a bundle has its figures.
    pub(super) fn keep_figures(&mut self, explained: &Arc<Report>) {
        if let Some(last) = self.last_good.as_mut().filter(|last| last.number == explained.number) {
            *last = explained.clone();
        }
    }

    /// Makes later runs have numbers above `number`.
    pub(super) fn count_from(&mut self, number: u64) {
        self.last_run_number = self.last_run_number.max(number);
    }

    pub(super) fn last_good(&self) -> Option<&Report> {
        self.last_good.as_deref()
    }

    /// Gives the latest run the id that the history gave it, if it is the last good run.
    pub(super) fn renumber(&mut self, number: u64, id: u64) {
        // No later run may take the same number, or it would pass for this one.
        self.count_from(id);
        if let Some(report) = self.last_good.as_mut().filter(|report| report.number == number) {
            Arc::make_mut(report).number = id;
        }
    }

    /// Makes one run, for a save that was `noticed` then. The report that it returns is also the last one emitted.
    pub fn run(
        &mut self,
        path: &Path,
        changed: Vec<PathBuf>,
        noticed: Instant,
        emit: &dyn Fn(Event),
    ) -> Result<Arc<Report>, Superseded> {
        self.last_run_number += 1;
        let number = self.last_run_number;
        tracing::info!("run {number} started: {}", path.display());
        emit(Event::Started { number, changed });
        let mut report = Report::new(number, path);
        let publisher = Publisher { emit, noticed, confinement: self.confinement(path) };
        if let Err(failure) = self.fill_report(&mut report, &publisher) {
            if self.handle().is_cancelled() {
                tracing::info!("run {number} was cancelled");
                return Err(Superseded);
            }
            report = report.failing(failure);
        }
        let runner::Options { sanitize, profile, .. } = self.options.run;
        report.settle_allowances(Search::Run { sanitize, profile });
        if !self.options.probes.are_automatic {
            explaining::add_explanations(&mut report);
        }
        report.settled = true;
        let report = publisher.publish(&mut report);
        tracing::info!("run {number} ended: {}", report.status.name());
        let is_repeat = std::mem::take(&mut self.repeats_last_good)
            && self.last_good.as_ref().is_some_and(|last| has_plan(last, report.prepared.as_deref()));
        if report.results.iter().any(|result| result.status <= Status::Failed) {
            let earlier = self.last_good.replace(report.clone());
            if !is_repeat {
                self.before_last_good = earlier;
            }
        }
        Ok(report)
    }

    /// Asks about a buffer of the last run.
    pub fn preview(&self, preview: Preview) -> Result<Answer, Failure> {
        self.handle().preview(preview)
    }

    /// Returns the limit on the files that this run's messages may name, if it comes from an untrusted bundle.
    pub(super) fn confinement(&self, path: &Path) -> Option<Confinement> {
        match &self.replaying {
            Some(saved) if saved.trusted => None,
            Some(_) => Some(Confinement::Bundle(path.into())),
            None if self.options.trust => None,
            None => store::find_seal(path).map(Confinement::Seal),
        }
    }

    fn fill_report(&mut self, report: &mut Report, publisher: &Publisher) -> Result<(), Failure> {
        let emit = publisher.emit;
        publisher.enter(Phase::Building, report);
        let reads_workspace = self.replaying.is_none();
        // A run that ends before it builds must still be repeated at the next save.
        let watch_workspace = |report: &Report| emit(Event::Watching(WatchList::of_file(&report.path)));
        if reads_workspace {
            report.text = workspace::read_file(&report.path).inspect_err(|_| watch_workspace(report))?.into();
        }
        let mut run = Run {
            options: &self.options,
            preparer: &mut self.preparer,
            replaying: self.replaying.as_deref(),
            stored_baseline: self.stored_baseline.as_mut(),
            last_good: self.last_good.as_deref(),
            baseline_if_repeated: self.repeats_last_good.then_some(self.before_last_good.as_deref()),
            pinned: self.pinned.as_deref(),
            publisher,
            watched: WatchList::default(),
        };
        let blank = report.clone();
        let outcome =
            self.client.with_device(&mut |event| publisher.relay_connecting(&event.kind), |device| {
                // A new link may lead to another GPU, so each attempt plans afresh.
                *report = blank.clone();
                let outcome = run.attempt(device, report);
                if outcome.is_err() && device.link_failure().is_some() {
                    report.results.clear();
                }
                outcome
            });
        if reads_workspace && report.device.is_none() {
            watch_workspace(report);
        }
        outcome
    }
}
