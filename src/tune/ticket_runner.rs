//! Runs built tickets on a device. A trial checks one configuration and times it briefly, and a final times a
//! group's fastest configurations, its leaders, together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal;
use super::participant::{Participant, PlanBuilder};
use super::ticket::{Finding, Leader, Message, Outcome, Trial};
use crate::blob::{Blob, ContentId};
use crate::client::{EventKind, OpenDevice, Recovery, Results};
use crate::dependencies::Dependencies;
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::lab::Prepared;
use crate::outcome::{Assurance, OutputChange, VariantResult};
use crate::plan::{Expected, Plan};
use crate::runner::{Job, Mode, Options};

/// A final lasts at most this long, or `FINAL_ROUNDS` rounds if they take longer.
const FINAL_TIME: Duration = Duration::from_millis(250);
/// A round is one timed launch of each leader.
const FINAL_ROUNDS: f64 = 20.0;

/// The runner of one participant's tickets. Its methods return `None` when the sweep is stopping.
pub struct TicketRunner<'a> {
    participant: &'a Participant<'a>,
    device: &'a OpenDevice,
    builder: PlanBuilder<'a>,
    /// Without `expect`, the outputs of the workspace's own values are the reference. This holds their plan for
    /// each group and variant, or `None` if they do not run.
    references: HashMap<(usize, Option<String>), Option<Arc<Prepared>>>,
    /// What judges have used during the current ticket, if any has run.
    used_by_judges: Option<Dependencies>,
}

impl<'a> TicketRunner<'a> {
    pub fn new(participant: &'a Participant<'a>, device: &'a OpenDevice, builder: PlanBuilder<'a>) -> Self {
        Self { participant, device, builder, references: HashMap::new(), used_by_judges: None }
    }

    /// Checks one configuration and times it briefly, unless the journal has its finding already.
    pub fn screen(&mut self, group: usize, trial: &Trial, prepared: Arc<Prepared>) -> Option<Outcome> {
        self.used_by_judges = None;
        // A group that has no time yet goes on past its deadline, so that it can still have a winner.
        if trial.deadline.is_some_and(|deadline| Instant::now() > deadline)
            && trial.best_us.lock().is_finite()
        {
            return Some(Outcome::OutOfTime);
        }
        let study = self.participant.study;
        let variant = prepared.plan.variants.last()?;
        let (key, reference) = self.key_and_reference(group, &trial.choices, &prepared)?;
        let baseline = reference.as_ref().and_then(|reference| reference.plan.variants.last());
        if let Some(finding) = study.journal.find(key) {
            return Some(Outcome::Tried {
                finding: Box::new(finding.clone()),
                prepared: Some(prepared),
                reused: true,
            });
        }
        let options = Options::from(Mode::Screen { best_us: *trial.best_us.lock() });
        let job =
            Job { baseline: baseline.into_iter().cloned().collect(), ..job(prepared.plan.clone(), options) };
        let last_result = |results: Results| {
            let none = || Failure::unavailable(Diagnostic::error(Code::Internal, "the job gave no result"));
            results.into_iter().flatten().last().ok_or_else(none)
        };
        let finding = match self.run(job, reference.iter().chain([&prepared]))?.and_then(last_result) {
            Ok(mut result) => {
                let compared = baseline.is_some() && compare_with_baseline(&mut result);
                let assurance = if compared { Assurance::Checked } else { result.assurance() };
                let finding = Finding::of(variant, result, assurance);
                self.keep(key, &trial.choices, &finding);
                finding
            }
            Err(failure) => failure.into(),
        };
        Some(Outcome::Tried { finding: Box::new(finding), prepared: Some(prepared), reused: false })
    }

    /// Times the leaders together. A fault among interleaved launches fails them all, so each leader is then run
    /// alone to find the one at fault.
    pub fn run_final(&mut self, group: usize, leaders: &[Leader]) -> Option<Outcome> {
        self.used_by_judges = None;
        let mut results = self.time_together(leaders)?;
        let faulted = |result: &Option<VariantResult>| {
            result.as_ref().is_some_and(|result| result.status == Status::Faulted)
        };
        if results.iter().filter(|result| faulted(result)).count() > 1 {
            for (result, leader) in results.iter_mut().zip(leaders) {
                // A time taken alone cannot be ranked with the others, so only a failure is kept.
                *result = self
                    .time_together(std::slice::from_ref(leader))?
                    .remove(0)
                    .filter(|result| result.status != Status::Passed);
            }
        }
        // A kernel with a race may pass the next sweep's final, so the journal must not go on calling it correct.
        for (result, leader) in results.iter().zip(leaders) {
            if let Some(result) = result.as_ref().filter(|result| result.status != Status::Passed) {
                let (key, _) = self.key_and_reference(group, &leader.choices, &leader.prepared)?;
                let variant = leader.prepared.plan.variants.last()?;
                self.keep(key, &leader.choices, &Finding::of(variant, result.clone(), result.assurance()));
            }
        }
        Some(Outcome::Final(leaders.iter().map(|leader| leader.row).zip(results).collect()))
    }

    /// Returns a configuration's key in the journal, and the plan that its outputs are compared with if it has no
    /// checks.
    fn key_and_reference(
        &mut self,
        group: usize,
        choices: &[usize],
        prepared: &Prepared,
    ) -> Option<(ContentId, Option<Arc<Prepared>>)> {
        let is_unchecked = prepared.plan.variants.last()?.checks.is_empty();
        let reference = if is_unchecked { self.reference(group, choices)? } else { None };
        let baseline = reference.as_ref().and_then(|reference| reference.plan.variants.last());
        Some((journal::key(&prepared.plan, baseline, self.device.info()), reference))
    }

    /// Writes a finding to the journal, unless its cause, such as a lack of free memory, may pass.
    fn keep(&self, key: ContentId, choices: &[usize], finding: &Finding) {
        if !matches!(finding.status, Status::Passed | Status::Failed | Status::Faulted) {
            return;
        }
        let study = self.participant.study;
        let values = study.space.columns.iter().map(|column| column.of(choices).shown.clone());
        let used = self.used_by_judges.as_ref();
        if let Err(reason) = study.journal.append(key, self.device.info(), values.collect(), finding, used) {
            self.warn(
                Diagnostic::warning(
                    Code::CannotWrite,
                    format!("the results cannot be kept for resuming: {reason}"),
                )
                .help("point KLAB_CACHE at a folder that you can write to"),
            );
        }
    }

    /// Times these leaders in one job, and returns a result for each. If the whole job fails, none has a result.
    fn time_together(&mut self, leaders: &[Leader]) -> Option<Results> {
        let mut plan = Plan { variants: Vec::new(), timing: leaders.first()?.prepared.plan.timing };
        for leader in leaders {
            let mut variant = leader.prepared.plan.variants.last()?.clone();
            // Screening has made the checks against other variants, and those variants would be timed too if they
            // were kept.
            variant.checks.retain(|check| !matches!(check.expected, Expected::Variant(_)));
            plan.variants.push(variant);
        }
        let round_time = Duration::from_secs_f64(leaders.iter().map(|leader| leader.median_us / 1e6).sum());
        if plan.timing.samples.is_none() {
            plan.timing.budget.get_or_insert(FINAL_TIME.max(round_time.mul_f64(FINAL_ROUNDS)));
        }
        let options = Options::from(Mode::AlwaysCompare);
        let results = self.run(job(plan, options), leaders.iter().map(|leader| &leader.prepared))?;
        Some(results.unwrap_or_else(|failure| {
            for error in failure.diagnostics {
                self.warn(Diagnostic::warning(error.code, error.message));
            }
            vec![None; leaders.len()]
        }))
    }

    /// Returns the plan of the workspace's own values at this problem size. The inner `None` means that they do not
    /// run.
    fn reference(&mut self, group: usize, choices: &[usize]) -> Option<Option<Arc<Prepared>>> {
        let study = self.participant.study;
        let group_and_variant = (group, study.space.variant(choices).map(String::from));
        if let Some(known) = self.references.get(&group_and_variant) {
            return Some(known.clone());
        }
        let mut prepared = self
            .builder
            .prepare(choices, &study.reference_request(&self.device.info().gpu, choices))
            .ok()
            .map(Arc::new);
        if let Some(reference_plan) = &prepared {
            let results =
                self.run(job(reference_plan.plan.clone(), Mode::CheckOnly.into()), [reference_plan])?;
            let passed = results.is_ok_and(|results| {
                results
                    .iter()
                    .all(|result| result.as_ref().is_some_and(|result| result.status == Status::Passed))
            });
            if !passed {
                prepared = None;
            }
        }
        self.warn(match prepared {
            Some(_) => Diagnostic::note(
                Code::NoReference,
                "there is no `expect`, so outputs are compared with those of the workspace's own values",
            ),
            None => Diagnostic::warning(
                Code::NoReference,
                "there is no `expect` and the workspace's own values do not run, so outputs go unchecked",
            ),
        });
        // Groups go in order, so the other groups' plans are unlikely to be needed again.
        self.references.retain(|(other, _), _| *other == group);
        self.references.insert(group_and_variant, prepared.clone());
        Some(prepared)
    }

    /// Runs a job with the blobs of these plans.
    fn run<'p>(
        &mut self,
        job: Job,
        plans: impl IntoIterator<Item = &'p Arc<Prepared>>,
    ) -> Option<Result<Results, Failure>> {
        let blobs: Vec<Blob> =
            plans.into_iter().flat_map(|prepared| prepared.blobs.iter()).cloned().collect();
        let outcome = self.device.run(job, blobs, Recovery::RepeatOnce, &mut |event| {
            if let EventKind::Judged(used) = &event.kind {
                self.used_by_judges.get_or_insert_default().merge(used);
            }
        });
        if self.participant.study.is_stopping() { None } else { Some(outcome) }
    }

    /// Sends a notice to the coordinator. It sends none once the link has dropped, because that is the likely
    /// cause.
    fn warn(&self, diagnostic: Diagnostic) {
        if self.device.link_failure().is_none() {
            (self.participant.send)(Message::Notice(diagnostic));
        }
    }
}

fn job(plan: Plan, options: Options) -> Job {
    Job { plan, baseline: Vec::new(), skipped: Vec::new(), options }
}

/// Fails a result whose output differs from the baseline's, and returns whether the two could be compared.
fn compare_with_baseline(result: &mut VariantResult) -> bool {
    match result.contrast.as_ref().map(|contrast| &contrast.output) {
        None | Some(OutputChange::NotComparable) => return false,
        Some(OutputChange::Changed(buffers)) => {
            let message =
                format!("`{}` differs from what the workspace's own values give", buffers.join("`, `"));
            result.fail(Failure::failed(
                Diagnostic::error(Code::WrongResult, message)
                    .help("add `expect`, to say what is right and within what tolerance"),
            ));
        }
        Some(_) => {}
    }
    true
}
