//! What the lab has reported so far. The last results are kept when a later run gives none, as after saving a
//! broken file.

mod past;
mod selection;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::past::PastRun;
pub use self::selection::{OwnedSelection, Selection};
use crate::diagnostic::{Diagnostic, Place, Status};
use crate::gpu::Gpu;
use crate::ids::VariantId;
use crate::lab::{Event, Phase, Report};
use crate::outcome::{Assurance, DeviceInfo, LaunchReport, Profile, VariantResult};
use crate::plan::Step;
use crate::report::words;

const MAX_HISTORY: usize = 200;
const MAX_DIAGNOSTICS: usize = 200;

/// The lab's state, its latest reports, and which variant and step are selected.
#[derive(Default)]
pub struct Results {
    pub device: Option<DeviceInfo>,
    pub watching: Vec<PathBuf>,
    /// What the lab is doing, or `None` while it is idle.
    pub phase: Option<Phase>,
    /// The number of the last run that began, which is also how many have begun.
    pub started: u64,
    pub latest: Option<Arc<Report>>,
    /// The latest report's diagnostics, the most severe first.
    pub diagnostics: Vec<Diagnostic>,
    /// The last report with a plan.
    planned: Option<Arc<Report>>,
    /// The last report with results.
    finished: Option<Arc<Report>>,
    pub history: VecDeque<PastRun>,
    /// The variant that the panes show.
    pub variant: VariantId,
    /// The position of the step that the panes show.
    pub step: usize,
}

impl Results {
    pub fn new(device: Option<DeviceInfo>) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn on_event(&mut self, event: &Event) {
        match event {
            Event::Device(device) => self.device = Some(device.clone()),
            Event::Watching(list) => self.watching = list.files.iter().cloned().collect(),
            Event::Started { number, .. } => {
                self.started = *number;
                self.phase = Some(Phase::Building);
            }
            Event::Phase(Phase::Idle) => self.phase = None,
            Event::Phase(phase) => self.phase = Some(*phase),
            Event::Report(report) => self.on_report(report),
            Event::Explained(report) => {
                let kept = [&mut self.latest, &mut self.planned, &mut self.finished];
                for kept in kept.into_iter().flatten().filter(|kept| kept.number == report.number) {
                    *kept = report.clone();
                }
            }
            _ => {}
        }
    }

    fn on_report(&mut self, report: &Arc<Report>) {
        let was_passing =
            self.latest.replace(report.clone()).is_none_or(|last| last.status == Status::Passed);
        self.diagnostics = collect_diagnostics(report);
        // When a passing workspace starts to fail, the variant at fault is selected.
        let is_worst = |result: &VariantResult| result.status == report.status;
        if was_passing
            && !report.results.get(self.variant.0).is_some_and(is_worst)
            && let Some(worst) = report.results.iter().position(is_worst)
        {
            self.variant = VariantId(worst);
        }
        self.device = report.device.clone().or(self.device.take());
        if let Some(prepared) = &report.prepared {
            self.planned = Some(report.clone());
            self.variant = self.variant.min(VariantId(prepared.plan.variants.len().saturating_sub(1)));
            // A kernel that only prints has results but no buffers, and a sanitizer's fault leaves buffers to show.
            if report
                .results
                .iter()
                .any(|result| result.status <= Status::Failed || !result.buffers.is_empty())
            {
                self.finished = Some(report.clone());
            }
        }
        self.history.retain(|past| past.number != report.number);
        self.history.push_back(PastRun::of(report));
        if self.history.len() > MAX_HISTORY {
            self.history.pop_front();
        }
    }

    /// Returns whether a run has begun and has sent no report yet.
    pub fn awaiting(&self) -> bool {
        self.phase.is_some_and(|phase| phase != Phase::Explaining)
            && self.latest.as_ref().is_none_or(|report| report.number < self.started)
    }

    /// Returns the selection in the latest report, if that has a plan.
    pub fn current(&self) -> Option<Selection<'_>> {
        self.selection(self.latest.as_deref()?)
    }

    /// Returns the selection in the last report that had a plan.
    pub fn planned(&self) -> Option<Selection<'_>> {
        self.selection(self.planned.as_deref()?)
    }

    /// Works like `planned`, for use on another thread.
    pub fn planned_owned(&self) -> Option<OwnedSelection> {
        Some(OwnedSelection::new(self.planned.clone()?, self.variant, self.step))
    }

    /// Returns the selection in the last report that had results, and the selected variant's result.
    pub fn finished(&self) -> Option<(Selection<'_>, &VariantResult)> {
        let selection = self.selection(self.finished.as_deref()?)?;
        Some((selection, selection.result?))
    }

    /// Returns the last report that had results.
    pub fn finished_report(&self) -> Option<Arc<Report>> {
        self.finished.clone()
    }

    /// Returns the modelled occupancy of a launch that this machine cannot make, such as an AMD kernel's with no
    /// AMD GPU.
    pub fn modelled(&self) -> Option<(&Gpu, &Step, LaunchReport)> {
        let selection = self.planned().filter(|selection| selection.report.status == Status::Unavailable)?;
        let gpu = &selection.report.device.as_ref()?.gpu;
        let step = selection.step()?;
        let geometry = step.geometry;
        let resources = step.entry()?.resources;
        let launch = LaunchReport {
            geometry,
            resources,
            occupancy: gpu.occupancy(&resources, &geometry),
            machine_code: step.image()?.code,
            arguments: Vec::new(),
            params: Vec::new(),
            profile: None,
            timeline: None,
            counters: None,
            stalls: None,
        };
        Some((gpu, step, launch))
    }

    /// Returns the latest run's profile. An older one is never used, since its lines may have moved.
    pub fn profile(&self) -> Option<&Profile> {
        self.current()?.launch()?.profile.as_ref()
    }

    /// Returns the number of the run whose results are on screen, if a later run gave none.
    pub fn stale(&self) -> Option<u64> {
        let (finished, latest) = self.finished.as_ref().zip(self.latest.as_ref())?;
        let ended = if self.awaiting() { latest.number } else { self.started.max(latest.number) };
        (finished.number != ended).then_some(finished.number)
    }

    /// Returns the path at which a place's file can be opened. Line info may give a source's path relative to
    /// the PTX's folder.
    pub fn on_disk(&self, file: &str) -> Option<PathBuf> {
        let kernel = self.planned().and_then(|selection| Some(Path::new(&selection.step()?.image()?.name)));
        let beside = kernel.and_then(Path::parent).map(|folder| folder.join(file));
        std::iter::once(file.into()).chain(beside).find(|path: &PathBuf| path.is_file())
    }

    /// Formats a place, relative to the workspace's folder if it is inside that.
    pub fn short(&self, place: &Place) -> String {
        let folder = self.latest.as_ref().and_then(|report| report.path.parent());
        let file = folder.and_then(|folder| Path::new(&place.file).strip_prefix(folder).ok());
        file.map_or(place.clone(), |file| Place::line(file.display().to_string(), place.line)).to_string()
    }

    fn selection<'a>(&self, report: &'a Report) -> Option<Selection<'a>> {
        Selection::of(report, self.variant, self.step)
    }
}

/// Returns the words for a report's status, such as `✓ correct`.
pub fn verdict(report: &Report) -> &'static str {
    words::status(report.status, assurance(report))
}

/// Returns how much it means if the whole workspace passed.
pub fn assurance(report: &Report) -> Assurance {
    report.results.iter().map(VariantResult::assurance).max().unwrap_or_default()
}

/// Formats a launch's occupancy, as an upper bound if its register count is unknown.
pub fn occupancy(launch: &LaunchReport) -> String {
    let bound = if launch.resources.registers().is_none() { "≤" } else { "" };
    format!("{bound}{}", words::percent(launch.occupancy.fraction()))
}

pub fn median_us(result: &VariantResult) -> Option<f64> {
    result.timing.as_ref().map(|timing| timing.summary.median)
}

/// Returns a report's distinct diagnostics, the most severe first.
fn collect_diagnostics(report: &Report) -> Vec<Diagnostic> {
    let mut results: Vec<&VariantResult> = report.results.iter().collect();
    results.sort_by_key(|result| Reverse(result.status));
    let mut all: Vec<_> =
        report.diagnostics.iter().chain(results.into_iter().flat_map(diagnostics_of)).collect();
    all.sort_by_key(|diagnostic| Reverse(diagnostic.severity));
    let mut distinct = Vec::new();
    for diagnostic in all {
        if distinct.len() < MAX_DIAGNOSTICS && !distinct.contains(diagnostic) {
            distinct.push(diagnostic.clone());
        }
    }
    distinct
}

/// Returns a result's diagnostics, with the findings of its profiles.
fn diagnostics_of(result: &VariantResult) -> impl Iterator<Item = &Diagnostic> {
    let profiles = result.launches.iter().filter_map(|launch| launch.profile.as_ref());
    result.diagnostics.iter().chain(profiles.flat_map(|profile| &profile.findings))
}
