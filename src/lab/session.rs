//! One pass after another over workspaces, on one device: read, build, plan, run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::interrupt::Interrupt;
use super::stored::{self, Confinement, StoredBaseline};
use super::{Event, Phase, Prepared, Preparer, Report};
use crate::device::Choice;
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::gpu::Gpu;
use crate::outcome::{Answer, DeviceInfo, DeviceKind, Preview, Run};
use crate::plan::{Request, Variant};
use crate::runner::{self, Job};
use crate::store::{self, Saved};
use crate::worker::{Link, RECONNECTIONS, Remote, Response, Route};
use crate::workspace;

#[derive(Clone, Debug)]
pub struct Options {
    /// As `--device` and `--gpu` take them.
    pub device: String,
    pub gpu: String,
    pub route: Route,
    pub overrides: Vec<(String, String)>,
    /// Lets a bundle, and a workspace unpacked from one, do all that any workspace may.
    pub trust: bool,
    pub run: runner::Options,
}

pub struct Session {
    pub options: Options,
    /// Stands in for the run before.
    pub(super) stored_baseline: Option<StoredBaseline>,
    /// Passes run this, and read no file.
    replaying: Option<Arc<Saved>>,
    /// Saves will follow, so a spare worker is worth its memory.
    live: bool,
    link: Option<Link>,
    /// What is open behind the link.
    device: Option<DeviceInfo>,
    preparer: Preparer,
    interrupt: Interrupt,
    passes: u64,
    last_good: Option<Arc<Report>>,
    pinned: Option<Arc<Report>>,
}

/// A pass that a newer save made pointless.
pub struct Superseded;

impl Session {
    pub fn new(options: Options, live: bool) -> Self {
        let preparer = Preparer::default();
        let interrupt = Interrupt::new(preparer.cancel.clone());
        Self {
            options,
            stored_baseline: None,
            replaying: None,
            live,
            link: None,
            device: None,
            preparer,
            interrupt,
            passes: 0,
            last_good: None,
            pinned: None,
        }
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// Opens the device, if no pass has yet.
    pub fn device(&mut self) -> Result<DeviceInfo, Failure> {
        self.connect(&drop).map(|(_, device)| device)
    }

    pub fn set_device(&mut self, device: String) {
        self.options.device = device;
        self.device = None;
    }

    /// The next pass connects again.
    pub fn release(&mut self) {
        (self.link, self.device) = (None, None);
    }

    /// Keeps the last good run as the baseline, or lets each run follow the one before.
    pub fn pin(&mut self, pinned: bool) {
        self.pinned = self.last_good.clone().filter(|_| pinned);
        self.stored_baseline = None;
    }

    pub fn set_baseline(&mut self, saved: Option<Arc<Saved>>) {
        self.stored_baseline = saved.map(StoredBaseline::new);
    }

    pub fn set_replay(&mut self, saved: Arc<Saved>) {
        self.replaying = Some(saved);
    }

    /// Also finds the registers of PTX where the device does not, if ptxas is installed.
    pub fn set_assembling(&mut self, assemble: bool) {
        self.preparer.assemble = assemble;
    }

    /// Later passes have higher numbers.
    pub(super) fn count_from(&mut self, number: u64) {
        self.passes = self.passes.max(number);
    }

    pub(super) fn last_good(&self) -> Option<&Report> {
        self.last_good.as_deref()
    }

    /// `noticed` is when the save was. The report returned was also the last one emitted.
    pub fn pass(
        &mut self,
        path: &Path,
        changed: Vec<PathBuf>,
        noticed: Instant,
        emit: &dyn Fn(Event),
    ) -> Result<Arc<Report>, Superseded> {
        self.passes += 1;
        emit(Event::Started { number: self.passes, changed });
        let mut report = Report::new(self.passes, path);
        let confinement = match &self.replaying {
            Some(saved) => Some(Confinement::Bundle(path.into())).filter(|_| !saved.trusted),
            None => store::seal_over(path).filter(|_| !self.options.trust).map(Confinement::Seal),
        };
        let publish = |report: &mut Report| {
            confinement.iter().for_each(|confinement| confinement.apply(report));
            if report.latency.is_zero() {
                report.latency = noticed.elapsed();
            }
            report.status = report.runs.iter().map(|run| run.status).fold(report.status, Status::max);
            let report = Arc::new(report.clone());
            emit(Event::Report(report.clone()));
            report
        };
        match self.persist(&mut report, emit, &|report| drop(publish(report))) {
            Ok(()) => {}
            Err(_) if self.interrupt.is_raised() => return Err(Superseded),
            Err(failure) => report = report.failing(failure),
        }
        report.settled = true;
        let report = publish(&mut report);
        if report.runs.iter().any(|run| run.status <= Status::Failed) {
            self.last_good = Some(report.clone());
        }
        Ok(report)
    }

    /// About the last pass.
    pub fn preview(&self, preview: Preview) -> Result<Answer, Failure> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.interrupt.preview(preview, move |answer| drop(sender.send(answer)));
        receiver.recv().unwrap_or_else(|_| Err(cancelled()))
    }

    /// Attempts the pass again while it fails because a link that once worked has dropped.
    fn persist(
        &mut self,
        report: &mut Report,
        emit: &dyn Fn(Event),
        update: &dyn Fn(&mut Report),
    ) -> Result<(), Failure> {
        let (mut pauses, mut worked) = (RECONNECTIONS.into_iter(), false);
        loop {
            let result = self.attempt(report, emit, update);
            worked |= self.device.is_some();
            let dropped = self.link.as_ref().and_then(|link| link.remote().breakage());
            let Some((failure, pause)) = dropped.filter(|_| worked && result.is_err()).zip(pauses.next())
            else {
                return result;
            };
            self.forget_link(&failure, emit);
            if !self.interrupt.sleep(pause) {
                return result;
            }
            *report = Report::new(report.number, &report.path);
        }
    }

    fn forget_link(&mut self, why: &Failure, emit: &dyn Fn(Event)) {
        why.diagnostics.iter().for_each(|why| emit(Event::Log(format!("{}\nreconnecting", why.message))));
        self.release();
    }

    fn attempt(
        &mut self,
        report: &mut Report,
        emit: &dyn Fn(Event),
        update: &dyn Fn(&mut Report),
    ) -> Result<(), Failure> {
        emit(Event::Phase(Phase::Building));
        if let Some(saved) = self.replaying.clone() {
            let (remote, device) = self.connect(emit)?;
            let gpu = report.device.insert(device).gpu.clone();
            let prepared = stored::prepare_replay(&saved, report, &gpu)?;
            return self.run(&remote, &prepared, report, emit, update);
        }
        let path = report.path.clone();
        let started = workspace::read_file(&path).map_err(Failure::from).and_then(|text| {
            report.text = text.into();
            self.connect(emit)
        });
        let (mut remote, device) = started.inspect_err(|_| emit(Event::Watching(vec![path.clone()])))?;
        let request = Request { gpu: device.gpu.clone(), overrides: self.options.overrides.clone() };
        (report.device, report.overrides) = (Some(device.clone()), request.overrides.clone());
        (self.preparer.trust, self.preparer.follows_vendor) = (self.options.trust, true);
        let preparation = self
            .preparer
            .prepare(&path, &report.text, &request, &mut remote, &mut |text| emit(Event::Log(text)));
        let mut watched = preparation.watched;
        watched.retain(|file| *file != path);
        report.watched.clone_from(&watched);
        watched.extend(preparation.watched_globs.into_iter().map(PathBuf::from));
        emit(Event::Watching([vec![path], watched].concat()));
        report.diagnostics = preparation.warnings;
        let prepared = report.prepared.insert(Arc::new(preparation.result?)).clone();
        let gpu = preparation.amd_gpu.unwrap_or(request.gpu);
        if gpu.arch.is_amd() && device.kind != DeviceKind::Hip {
            let error =
                Diagnostic::error(format!("it is built for {}, and running it needs an AMD GPU", gpu.arch));
            report.device = Some(DeviceInfo { gpu, ..device });
            return Err(Failure::unavailable(
                error.help("`--device hip` takes one; resources and occupancy need none"),
            ));
        }
        emit(Event::Phase(Phase::Running(None)));
        self.run(&remote, &prepared, report, emit, update)
    }

    fn connect(&mut self, emit: &dyn Fn(Event)) -> Result<(Remote, DeviceInfo), Failure> {
        if let Some(failure) = self.link.as_ref().and_then(|link| link.remote().breakage()) {
            self.forget_link(&failure, emit);
        }
        if let (Some(link), Some(device)) = (&self.link, &self.device) {
            return Ok((link.remote().clone(), device.clone()));
        }
        let choice = Choice::parse(&self.options.device, Gpu::named(&self.options.gpu)?)?;
        let link = self.link.take().map_or_else(|| Link::start(&self.options.route), Ok)?;
        let link = self.link.insert(link);
        link.ready(&|| self.interrupt.is_raised(), &|text| emit(Event::Log(text)))?;
        let (remote, device) = (link.remote().clone(), link.remote().open(choice, self.live)?);
        self.interrupt.connect(remote.clone());
        emit(Event::Device(device.clone()));
        self.device = Some(device.clone());
        Ok((remote, device))
    }

    /// What this pass stands against, which the report is told.
    fn baseline(&mut self, now: &Prepared, report: &mut Report) -> Option<(Arc<Prepared>, Vec<Variant>)> {
        if let Some(stored) = &mut self.stored_baseline {
            report.pinned = true;
            return stored.enter(report, now);
        }
        let earlier = self.pinned.as_ref().or(self.last_good.as_ref()).filter(|it| it.path == report.path)?;
        (report.baseline, report.pinned) = (Some(earlier.number), self.pinned.is_some());
        Some((earlier.prepared.clone()?, earlier.sound_variants()))
    }

    /// A variant that costs a worker is set aside, and the others go on with the next.
    fn run(
        &mut self,
        remote: &Remote,
        prepared: &Prepared,
        report: &mut Report,
        emit: &dyn Fn(Event),
        update: &dyn Fn(&mut Report),
    ) -> Result<(), Failure> {
        let (earlier, baseline) = self.baseline(prepared, report).unzip();
        let earlier = earlier.iter().flat_map(|earlier| earlier.blobs.iter());
        let blobs: Vec<_> = prepared.blobs.iter().chain(earlier).cloned().collect();
        let baseline = baseline.unwrap_or_default();
        let mut job =
            Job { plan: prepared.plan.clone(), baseline, fatal: Vec::new(), options: self.options.run };
        loop {
            let mut last = Response::Cancelled;
            for response in self
                .interrupt
                .unless_raised(|| remote.run(job.clone(), blobs.clone()))
                .ok_or_else(cancelled)?
            {
                match response {
                    Response::Progress(fraction) => emit(Event::Phase(Phase::Running(Some(fraction)))),
                    Response::Update(runs) => {
                        report.runs = runs.into_iter().flatten().collect();
                        update(report);
                        emit(Event::Phase(Phase::Timing));
                    }
                    other => last = other,
                }
            }
            match last {
                Response::Finished { mut runs, lost } => {
                    job.fatal.iter().for_each(|(index, run)| runs[*index] = Some(run.clone()));
                    let is_new = |index: usize| job.fatal.iter().all(|(fatal, _)| *fatal != index);
                    let ended_badly =
                        |(index, run): &(usize, Run)| is_new(*index) && run.status > Status::Failed;
                    let reached =
                        runs.iter().enumerate().filter_map(|(index, run)| Some((index, run.clone()?)));
                    let culprit = reached.rev().find(ended_badly).filter(|_| lost);
                    let Some(culprit) = culprit.filter(|_| job.fatal.len() + 1 < runs.len()) else {
                        report.runs = runs.into_iter().flatten().collect();
                        return Ok(());
                    };
                    job.fatal.push(culprit);
                }
                // Checking the baseline again in a new worker cost that one too.
                Response::Lost(_) if !job.baseline.is_empty() => {
                    (job.baseline, report.baseline, report.stored_baseline) = (Vec::new(), None, None)
                }
                Response::Failed(failure) | Response::Lost(failure) => return Err(failure),
                _ => return Err(cancelled()),
            }
        }
    }
}

fn cancelled() -> Failure {
    Failure::unavailable(Diagnostic::error("the run was cancelled"))
}
