//! Follows a run with probes, and adds their figures and an explanation to each result.
//!
//! Figures are kept by variant. A save's baseline is usually the save before it, so a save costs only its own probes.

mod subject;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::subject::add_explanations;
use self::subject::{Compared, Target};
use super::confinement::Confinement;
use super::{Event, Phase, Report};
use crate::blob::ContentId;
use crate::client::{Handle, OpenDevice};
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::outcome::{Cause, DeviceInfo, Explanation, Figures};
use crate::runner::{Probe, Probed, Tool};
use crate::text;

/// A probe on a GPU may take this long, and as long again as this many checked launches.
const BASE_TIME_LIMIT: Duration = Duration::from_secs(30);
const LAUNCHES_ALLOWED: f64 = 200.0;
/// A profile keeps every core busy, so one that nobody asked for is bounded in time and in the size of its buffers.
const UNASKED_PROFILE_TIME: Duration = Duration::from_secs(10);
const UNASKED_PROFILE_BYTES: u64 = 1 << 30;
const ASKED_PROFILE_TIME: Duration = Duration::from_secs(600);

/// Which probes follow a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Probes {
    /// These are the counters and the stalls, and whatever else the sentence then needs.
    pub counters: bool,
    pub timeline: bool,
    /// The run has a profile, which its baseline needs too.
    pub profile: bool,
    /// They follow each save unasked. So what they lack is no warning, and they never take the GPU from the worker.
    pub are_automatic: bool,
}

/// What a session remembers of its probes.
#[derive(Default)]
pub struct Memory {
    /// A probe that failed has only its warnings here, so it is not tried again either.
    probed: HashMap<(ContentId, Tool), Probed>,
    /// This says why the device gives no counters at all.
    refusal: Option<Diagnostic>,
    has_told_of_refusal: bool,
}

/// The work that follows one run. It may be done on another thread than the session's.
pub struct Explainer {
    pub(super) report: Arc<Report>,
    pub(super) probes: Probes,
    pub(super) device: OpenDevice,
    pub(super) handle: Handle,
    pub(super) memory: Arc<Mutex<Memory>>,
    pub(super) confinement: Option<Confinement>,
}

impl Probes {
    pub const AUTOMATIC: Self = Self { counters: true, timeline: true, profile: false, are_automatic: true };

    pub fn any(self) -> bool {
        self.counters || self.timeline || self.profile
    }
}

impl Memory {
    /// Forgets the figures, but not that the user knows of a refusal.
    pub fn forget(&mut self) {
        self.probed.clear();
        self.refusal = None;
    }
}

impl Explainer {
    /// Runs the probes, and emits the report whenever it has news. If they are cancelled or the link drops, the report
    /// that it returns has the figures that came before that.
    pub fn run(self, emit: &dyn Fn(Event)) -> Arc<Report> {
        let memory = &mut *self.memory.lock();
        let compared = subject::compared_variants(&self.report);
        if compared.is_empty() {
            return self.report.clone();
        }
        emit(Event::Phase(Phase::Explaining));
        let keys = Vec::from_iter(compared.iter().flat_map(Compared::targets).map(|target| target.key));
        memory.probed.retain(|(key, _), _| keys.contains(key));
        // The profile that the run made serves as the baseline's at the next save.
        for target in compared.iter().map(|pair| &pair.own) {
            if target.known_figures.iter().any(|step| step.profile.is_some()) {
                let probed = Probed { steps: target.known_figures.clone(), warnings: Vec::new() };
                memory.probed.insert((target.key, Tool::Profile), probed);
            }
        }
        let mut report = Report::clone(&self.report);
        let mut is_cut_short = false;
        'tools: for tool in Tool::ALL {
            for pair in &compared {
                if !self.wants(tool, memory, report.results[pair.position].explanation.as_ref()) {
                    continue;
                }
                if !pair.targets().all(|target| self.probe(tool, target, memory)) {
                    is_cut_short = true;
                    break 'tools;
                }
                self.update(&mut report, pair, memory, true);
                if report.results[pair.position].explanation.as_ref().is_some_and(Explanation::is_ready) {
                    tracing::info!("run {} has a sentence, with the {}", report.number, tool.name());
                }
                emit(Event::Explained(Arc::new(report.clone())));
            }
        }
        for pair in &compared {
            self.update(&mut report, pair, memory, is_cut_short);
        }
        self.tell_what_is_missing(&mut report, memory, emit);
        tracing::info!("run {} is explained", report.number);
        let report = Arc::new(report);
        emit(Event::Explained(report.clone()));
        report
    }

    /// Returns whether a tool is worth running for a variant that is explained this far.
    fn wants(&self, tool: Tool, memory: &Memory, so_far: Option<&Explanation>) -> bool {
        let has_gpu = self.lack_of_gpu().is_none();
        let has_counters =
            so_far.is_some_and(|so_far| so_far.figures.iter().any(|step| step.counters.is_some()));
        let reason = so_far.and_then(Explanation::reason);
        let has_changed = so_far.is_some_and(|so_far| so_far.change.is_some());
        let is_open = !has_counters || (has_changed && reason.is_none_or(|reason| reason.cause.is_symptom()));
        // Only the profile knows exactly which line's accesses or lanes are to blame.
        let lacks_line = reason.is_some_and(|reason| {
            use Cause::{BankConflicts, ContendedAtomics, Divergence, UncoalescedAccess};
            matches!(reason.cause, BankConflicts | ContendedAtomics | Divergence | UncoalescedAccess)
        });
        let Probes { counters, timeline, profile, .. } = self.probes;
        match tool {
            Tool::Counters | Tool::Stalls => has_gpu && counters && memory.refusal.is_none(),
            Tool::Timeline => has_gpu && (timeline || (counters && is_open)),
            Tool::Profile => {
                !self.info().gpu.arch.is_amd() && (profile || (counters && (is_open || lacks_line)))
            }
        }
    }

    /// Says why no probe can use the GPU, if none can.
    fn lack_of_gpu(&self) -> Option<&'static str> {
        let info = self.info();
        if !info.is_gpu() || info.gpu.arch.is_amd() {
            Some("that takes an NVIDIA GPU")
        } else if info.is_exclusive && self.probes.are_automatic {
            Some("this GPU admits one process at a time, so only `klab run` can probe it")
        } else {
            None
        }
    }

    /// Makes sure that `memory` has the outcome of a probe. Returns `false` if no more probes are to be made.
    fn probe(&self, tool: Tool, target: &Target, memory: &mut Memory) -> bool {
        let is_refused = matches!(tool, Tool::Counters | Tool::Stalls) && memory.refusal.is_some();
        let was_made_by_run = tool == Tool::Profile && self.probes.profile && target.is_in_run;
        if is_refused || was_made_by_run || memory.probed.contains_key(&(target.key, tool)) {
            return true;
        }
        let bytes = target.variant.allocated_bytes();
        let outcome = if tool == Tool::Profile && !self.probes.profile && bytes > UNASKED_PROFILE_BYTES {
            let message = format!("the buffers take {}", text::bytes(bytes));
            Err(Diagnostic::error(Code::NoProfile, message)
                .help("`--profile`, or `P` in the UI, has no such limit")
                .into())
        } else {
            let submit = || self.device.probe(self.request(tool, target), target.blobs());
            // The profiler was replaced after the first failure, and a new one may succeed.
            submit()
                .or_else(|failure| if failure.has(Code::CountersFailed) { submit() } else { Err(failure) })
        };
        let probed = match outcome {
            Ok(probed) => probed,
            Err(_) if self.handle.is_cancelled() || self.device.link_failure().is_some() => return false,
            Err(failure) if failure.has(Code::Cancelled) => return false,
            Err(failure) => {
                let warning = failure.diagnostics.into_iter().next().map(|error| as_warning(tool, error));
                // A GPU that cannot sample may still count, and the reverse is not known to happen.
                if let Some(warning) =
                    warning.as_ref().filter(|warning| tool == Tool::Counters && is_refusal(warning))
                {
                    memory.refusal = Some(warning.clone());
                    return true;
                }
                Probed { steps: Vec::new(), warnings: Vec::from_iter(warning) }
            }
        };
        memory.probed.insert((target.key, tool), probed);
        true
    }

    fn request(&self, tool: Tool, target: &Target) -> Probe {
        let longest_ms = self.report.results.iter().map(|result| result.wall_ms).fold(0.0, f64::max);
        let time_limit = match tool {
            Tool::Profile if self.probes.profile => ASKED_PROFILE_TIME,
            Tool::Profile => UNASKED_PROFILE_TIME,
            _ => BASE_TIME_LIMIT + Duration::from_secs_f64(LAUNCHES_ALLOWED * longest_ms / 1e3),
        };
        Probe {
            tool,
            variant: target.variant.clone(),
            cache: target.cache,
            gpu: self.info().gpu.clone(),
            time_limit,
        }
    }

    /// Gives a result the figures that `memory` has for it, and explains it anew.
    fn update(&self, report: &mut Report, pair: &Compared, memory: &Memory, is_partial: bool) {
        let mut missing = Vec::from_iter(memory.refusal.clone().filter(|_| self.probes.counters));
        if let Some(reason) = self.lack_of_gpu() {
            let Probes { counters, timeline, .. } = self.probes;
            let lack = |tool, code| as_warning(tool, Diagnostic::error(code, reason));
            missing.extend(counters.then(|| lack(Tool::Counters, Code::NoCounters)));
            missing.extend(timeline.then(|| lack(Tool::Timeline, Code::NoTimeline)));
        }
        let mut gather = |target: &Target| {
            let mut steps = target.known_figures.clone();
            for tool in Tool::ALL {
                let Some(probed) = memory.probed.get(&(target.key, tool)) else { continue };
                for (step, found) in steps.iter_mut().zip(&probed.steps) {
                    step.add(found);
                }
                for warning in &probed.warnings {
                    if !missing.contains(warning) {
                        missing.push(warning.clone());
                    }
                }
            }
            steps
        };
        let figures: Vec<Figures> = gather(&pair.own);
        let baseline_figures = pair.baseline.as_ref().map(&mut gather).unwrap_or_default();
        let explanation =
            Explanation { is_partial, missing, ..pair.explain(&self.report, figures, baseline_figures) };
        let result = &mut report.results[pair.position];
        for (launch, figures) in result.launches.iter_mut().zip(&explanation.figures) {
            launch.counters.clone_from(&figures.counters);
            launch.stalls = figures.stalls.as_deref().cloned();
            launch.timeline.clone_from(&figures.timeline);
        }
        result.explanation = Some(explanation);
        if let Some(confinement) = &self.confinement {
            confinement.apply(report);
        }
    }

    /// Warns of the figures that were asked for and are missing. A refusal is told once in a session.
    fn tell_what_is_missing(&self, report: &mut Report, memory: &mut Memory, emit: &dyn Fn(Event)) {
        let explanations = report.results.iter().filter_map(|result| result.explanation.as_ref());
        for warning in explanations.flat_map(|explanation| &explanation.missing) {
            if memory.refusal.as_ref() == Some(warning) {
                if std::mem::replace(&mut memory.has_told_of_refusal, true) {
                    continue;
                }
                if self.probes.are_automatic {
                    emit(Event::Notice(warning.clone()));
                }
            }
            let was_asked_for = match warning.code {
                Code::NoTimeline => self.probes.timeline,
                Code::NoProfile => false,
                _ => self.probes.counters,
            };
            if was_asked_for && !self.probes.are_automatic && !report.diagnostics.contains(warning) {
                report.diagnostics.push(warning.clone());
            }
        }
    }

    fn info(&self) -> &DeviceInfo {
        self.device.info()
    }
}

fn is_refusal(warning: &Diagnostic) -> bool {
    matches!(warning.code, Code::CountersDenied | Code::NoCounters)
}

/// Turns the error that ended a probe into a warning that its figures are missing.
fn as_warning(tool: Tool, error: Diagnostic) -> Diagnostic {
    let (code, verb) = match tool {
        Tool::Counters | Tool::Stalls if is_refusal(&error) => (error.code, "are"),
        Tool::Counters | Tool::Stalls => (Code::CountersFailed, "are"),
        Tool::Timeline => (Code::NoTimeline, "is"),
        Tool::Profile => (Code::NoProfile, "is"),
    };
    let lack = format!("no {}", tool.name());
    let message = if error.message.contains(&lack) {
        error.message.clone()
    } else {
        format!("there {verb} {lack}: {}", error.message)
    };
    Diagnostic { code, severity: Severity::Warning, message, ..error }
}
