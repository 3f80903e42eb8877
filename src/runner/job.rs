//! One job from start to end: check each variant, then time them all together.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::build::Build;
use super::checked::Checked;
use super::expected::Standard;
use super::preview::View;
use super::residency::Residency;
use super::sampling::{Entrant, Sampling};
use super::{Context, contrast, instruments, judge};
use crate::device::{Device, DeviceError, Result};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::outcome::{Answer, Preview, Query, Run};
use crate::plan::{Allocation, Plan, Variant};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub plan: Plan,
    /// Each stands against the plan's variant of the same name. With none, variants stand against the first.
    pub baseline: Vec<Variant>,
    /// Variants that already cost a worker, and are not run again.
    pub fatal: Vec<(usize, Run)>,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Checks only.
    pub untimed: bool,
    /// Times a build against its baseline even when their machine code and launch are the same.
    pub always_time: bool,
    /// Keeps the buffers as they were after each step.
    pub previews: bool,
    /// Looks for races and reads of unwritten memory in the checked launch.
    pub sanitize: bool,
    /// Adds a line profile to each launch.
    pub profile: bool,
    /// For a sweep, the time to beat in microseconds. Only the last variant is timed, briefly, and only if it passed.
    pub screening: Option<f64>,
    /// Loads the kernels and reports their resources and occupancy, but launches nothing.
    pub load_only: bool,
}

pub struct Runner {
    on: Residency,
    /// By variant, from the last job in which any ended: what previews show, and the next job's likely baseline.
    shown: Vec<Option<Pair>>,
    viewing: Option<View>,
}

struct Pair {
    checked: Rc<Checked>,
    baseline: Option<Rc<Checked>>,
}

/// A job under way.
pub struct Task {
    /// By variant; `None` for those not reached before the device was lost.
    pub runs: Vec<Option<Run>>,
    /// Only a new process can use the device again.
    pub lost: bool,
    /// The variants whose checked launch was made and did not time out, even if it faulted.
    pub ended: Vec<usize>,
    sampling: Option<Sampling>,
}

impl Task {
    pub fn is_settled(&self) -> bool {
        self.sampling.is_none()
    }

    /// To wait between batches.
    pub fn cooldown(&self) -> Option<Duration> {
        self.sampling.as_ref().and_then(Sampling::cooldown)
    }

    /// Records what went wrong with a run. Passes a cancellation on.
    fn blame(&mut self, index: usize, error: &DeviceError) -> Result<()> {
        let (DeviceError::Failed(failure) | DeviceError::Lost(failure)) = error else {
            return Err(DeviceError::Cancelled);
        };
        self.lost |= matches!(error, DeviceError::Lost(_));
        self.runs[index].get_or_insert_default().fail(failure.clone());
        Ok(())
    }
}

impl Runner {
    pub fn new(device: Box<dyn Device>) -> Self {
        Self { on: Residency::new(device), shown: Vec::new(), viewing: None }
    }

    /// Makes the checked launches. A variant's failure goes into its run; an error here is the whole job's.
    pub fn start(&mut self, job: &Job, context: &Context) -> Result<Task> {
        self.viewing = None;
        let mut task = Task {
            runs: vec![None; job.plan.variants.len()],
            lost: false,
            ended: Vec::new(),
            sampling: None,
        };
        let pairs = self.check_all(job, context, &mut task);
        if task.lost || matches!(pairs, Err(DeviceError::Lost(_))) {
            return pairs.map(|_| task);
        }
        let started = pairs.and_then(|pairs| {
            let sampling =
                if job.options.untimed { Ok(None) } else { self.plan_sampling(job, &pairs, &task) };
            if pairs.iter().any(Option::is_some) {
                self.shown = pairs;
            }
            sampling
        });
        self.on.sweep();
        task.sampling = started?;
        Ok(task)
    }

    /// Takes one batch of samples.
    pub fn advance(&mut self, task: &mut Task, context: &Context) -> Result<()> {
        let Some(mut sampling) = task.sampling.take() else { return Ok(()) };
        if let Err(error) = sampling.advance(&mut *self.on.device, context) {
            // Interleaved launches cannot say whose fault it was.
            for index in (0..task.runs.len()).filter(|&index| self.shown[index].is_some()) {
                task.blame(index, &error)?;
                let note =
                    Diagnostic::note("this happened in the timed launches; the checked launch ended well");
                task.runs[index].get_or_insert_default().diagnostics.push(note);
            }
        } else if sampling.publish(&mut task.runs) {
            sampling.read_clocks(&mut *self.on.device);
            sampling.publish(&mut task.runs);
        } else {
            task.sampling = Some(sampling);
        }
        Ok(())
    }

    /// Slow enough to keep off the path to the first answer.
    pub fn read_clocks(&mut self, task: &mut Task) {
        if let Some(sampling) = &mut task.sampling {
            sampling.read_clocks(&mut *self.on.device);
        }
    }

    pub fn preview(&mut self, request: &Preview) -> Result<Answer> {
        let Some(Some(pair)) = self.shown.get(request.target.variant) else {
            return Err(Diagnostic::error("there is no result to show")
                .help("the next launch that ends gives one")
                .into());
        };
        if let Query::Compare(bytes) = &request.query {
            return contrast::with_saved(&mut self.on, &pair.checked, request.target.buffer, bytes);
        }
        if self.viewing.as_ref().is_none_or(|view| view.target != request.target) {
            self.viewing = None;
            self.viewing =
                Some(View::open(&mut self.on, &pair.checked, pair.baseline.as_deref(), &request.target)?);
        }
        self.viewing.as_mut().expect("it was just opened").answer(&mut self.on, &request.query)
    }

    fn check_all(&mut self, job: &Job, context: &Context, task: &mut Task) -> Result<Vec<Option<Pair>>> {
        let baselines = self.baselines(job, context)?;
        let (mut pairs, mut rivals) = (Vec::new(), Vec::new());
        for (index, variant) in job.plan.variants.iter().enumerate() {
            if let Some((_, run)) = job.fatal.iter().find(|(fatal, _)| *fatal == index) {
                task.runs[index] = Some(run.clone());
                pairs.push(None);
                continue;
            }
            let first = pairs.first().and_then(Option::as_ref).filter(|_| job.baseline.is_empty());
            let named = baselines.iter().find(|old| old.build.variant.name == variant.name);
            let baseline = named.or(first.map(|first: &Pair| &first.checked)).cloned();
            let run = task.runs[index].insert(Run::default());
            if job.options.load_only {
                run.launches = Build::load(&mut self.on, variant, context)?.launches;
                continue;
            }
            let checked = self.check(variant, &rivals, &job.options, context, run).and_then(|checked| {
                let contrast = |old: &Rc<Checked>| {
                    contrast::between(&mut self.on, &checked, old, job.options.always_time)
                };
                run.contrast = baseline.as_ref().map(contrast).transpose()?;
                Ok(checked)
            });
            let timeout = context.control(&*self.on.device, variant.timeout).timeout;
            if run.wall_ms > 0.0 && (checked.is_ok() || run.wall_ms < timeout.as_secs_f64() * 1e3) {
                task.ended.push(index);
            }
            // An evaluation that was told to stop reports it as an error of its own.
            if context.cancelled.load(Ordering::Relaxed) && !matches!(checked, Err(DeviceError::Lost(_))) {
                return Err(DeviceError::Cancelled);
            }
            checked.as_ref().map(|_| ()).or_else(|error| task.blame(index, error))?;
            if task.lost {
                break;
            }
            rivals.extend(checked.as_ref().ok().cloned());
            pairs.push(checked.ok().map(|checked| Pair { checked, baseline }));
        }
        Ok(pairs)
    }

    /// The baseline's checked launches: those still held, else new ones. One that no longer runs is left out.
    fn baselines(&mut self, job: &Job, context: &Context) -> Result<Vec<Rc<Checked>>> {
        let current = self.shown.iter().flatten().map(|pair| pair.checked.clone());
        let earlier = self.shown.iter().flatten().filter_map(|pair| pair.baseline.clone());
        let held: Vec<Rc<Checked>> = current.chain(earlier).collect();
        self.shown.iter_mut().flatten().for_each(|pair| pair.baseline = None);
        if !self.has_room(&job.plan)? {
            drop(held);
            self.shown.clear();
            self.on.sweep();
            return Ok(Vec::new());
        }
        let mut baselines = Vec::new();
        for variant in &job.baseline {
            let found = held.iter().find(|checked| checked.build.variant == *variant).cloned();
            match found.map_or_else(
                || self.check(variant, &baselines, &Options::default(), context, &mut Run::default()),
                Ok,
            ) {
                Ok(checked) => baselines.push(checked),
                Err(DeviceError::Failed(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(baselines)
    }

    /// Whether the plan fits beside what earlier jobs left.
    fn has_room(&self, plan: &Plan) -> Result<bool> {
        // Live, initial, result and expected, at most.
        const COPIES: u64 = 4;
        let allocations = plan.variants.iter().flat_map(|variant| &variant.allocations);
        let needed =
            |allocation: &Allocation| allocation.bytes * if self.on.holds(allocation) { 1 } else { COPIES };
        Ok(self.shown.is_empty() || allocations.map(needed).sum::<u64>() <= self.on.device.free_memory()?)
    }

    fn check(
        &mut self,
        variant: &Variant,
        rivals: &[Rc<Checked>],
        options: &Options,
        context: &Context,
        run: &mut Run,
    ) -> Result<Rc<Checked>> {
        let build = Build::load(&mut self.on, variant, context)?;
        run.launches = build.launches.clone();
        let mut checked = Checked::launch(&mut self.on, build, options, context, run)?;
        if checked.misbehaved {
            run.status = Status::Faulted;
        }
        run.buffers = checked.buffers.clone();
        let changed: Vec<bool> = run.buffers.iter().map(|buffer| buffer.changed).collect();
        for (step, launch) in variant.steps.iter().zip(&mut run.launches) {
            launch.arguments = variant.arguments(step, &changed);
            run.diagnostics.extend(variant.alias_warnings(step, &launch.arguments));
        }
        for check in &variant.checks {
            match Standard::of(&mut self.on, &checked, check, rivals, context)
                .map_err(|error| error.or_at(&check.place))
            {
                Ok(standard) => checked.standards.insert(check.buffer, standard),
                Err(DeviceError::Failed(failure)) => {
                    run.fail(failure);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let (report, shortfall) = judge::check(&mut self.on, &checked, check)?;
            run.checks.push(report);
            shortfall.into_iter().for_each(|shortfall| run.fail(Failure::failed(shortfall)));
        }
        run.diagnostics.extend(judge::unchecked_holes(&checked));
        if options.profile {
            instruments::add_profiles(&mut self.on, &checked.build, context, run)?;
        }
        Ok(Rc::new(checked))
    }

    fn plan_sampling(&mut self, job: &Job, pairs: &[Option<Pair>], task: &Task) -> Result<Option<Sampling>> {
        let mut builds: Vec<Rc<Checked>> = Vec::new();
        let mut enter = |checked: &Rc<Checked>| {
            builds.iter().position(|build| Rc::ptr_eq(build, checked)).unwrap_or_else(|| {
                builds.push(checked.clone());
                builds.len() - 1
            })
        };
        let (mut entrants, mut checked_ms) = (Vec::new(), 0.0);
        for (index, (pair, run)) in pairs.iter().zip(&task.runs).enumerate() {
            // A kernel that writes where it should not would spoil the other builds' inputs.
            let (Some(pair), Some(run @ Run { status: Status::Passed | Status::Failed, .. })) = (pair, run)
            else {
                continue;
            };
            let screening = job.options.screening.is_some();
            if screening && (index + 1 < pairs.len() || run.status != Status::Passed) {
                continue;
            }
            let undecided =
                !screening && run.contrast.as_ref().is_some_and(|contrast| contrast.change.is_none());
            let baseline = pair.baseline.as_ref().filter(|baseline| undecided && !baseline.misbehaved);
            entrants.push(Entrant {
                run: index,
                build: enter(&pair.checked),
                baseline: baseline.map(&mut enter),
            });
            checked_ms += run.wall_ms * if baseline.is_some() { 2.0 } else { 1.0 };
        }
        let Some(timer) = self.on.device.timer().filter(|_| !entrants.is_empty()) else { return Ok(None) };
        let method = timer.select(job.plan.timing.method)?;
        Ok(Some(Sampling::new(
            job.plan.timing,
            job.options.screening,
            method,
            &builds,
            entrants,
            Duration::from_secs_f64(checked_ms / 1e3),
        )))
    }
}
