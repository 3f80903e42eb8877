//! Says in a sentence why a variant is faster or slower than its baseline, and what limits it. It does no I/O.
//!
//! - A *launch* here is one step of a variant, with whatever figures there are for it.
//! - A *pair* is a launch and its counterpart in the baseline, as the *slow* one and the *fast* one. So one set of rules
//!   explains both a slow-down and a speed-up. The *gap* is the difference between their times.
//! - A *candidate* is something that is worse in the slow launch, with an estimate of the time that it costs. It
//!   becomes a *reason* only if that can cover half of the gap.
//!
//! docs/why.md has the rules.

mod causes;
mod counted;
mod launch;
mod limit;
mod lines;
mod pair;
mod problem;
mod shape;
mod symptoms;
#[cfg(test)]
mod tests;

pub use self::counted::as_counters;
pub use self::launch::{Launch, Places};
use self::pair::{Candidate, Direction, Pair};
pub use self::problem::difference;
use crate::gpu::Gpu;
use crate::measure::{Change, Verdict};
use crate::outcome::{Cause, Ceilings, Explanation, Reason};
use crate::plan::Work;

/// With no times, a difference is named only if it is about this share of all that the launch does.
const NOTABLE_SHARE: f64 = 0.1;

/// All that is known of a variant and its baseline.
pub struct Subject<'a> {
    pub gpu: &'a Gpu,
    pub ceilings: Option<Ceilings>,
    pub launches: Vec<Launch<'a>>,
    /// This is `None` if nothing was timed, as on the CPU device.
    pub times: Option<Times>,
    pub work: Work,
    pub baseline: Option<Baseline<'a>>,
}

pub struct Times {
    pub total_us: f64,
    /// Each of these covers all the launches of one step.
    pub steps_us: Vec<f64>,
    pub clock_mhz: Option<f64>,
}

pub struct Baseline<'a> {
    pub name: String,
    pub launches: Vec<Launch<'a>>,
    pub change: Option<Change>,
    /// This says how its inputs or sizes differ from the variant's, if they do.
    pub difference: Option<String>,
}

/// What was found in one step.
#[derive(Default)]
struct Finding {
    step: usize,
    reasons: Vec<Reason>,
}

/// Returns the sentences and their reasons. The caller adds the figures.
pub fn explain(subject: &Subject) -> Explanation {
    let mut explanation = Explanation { step: subject.heaviest_step(), ..Explanation::default() };
    if let Some(baseline) = &subject.baseline {
        match (&subject.times, baseline.change) {
            (_, Some(Change { verdict: Verdict::Unchanged | Verdict::Same | Verdict::CannotTell, .. })) => {}
            (Some(times), Some(change)) => explain_time(subject, baseline, times, change, &mut explanation),
            _ => explain_counts(subject, baseline, &mut explanation),
        }
    }
    if let Some(limit) = limit::describe(subject, explanation.step, explanation.reason()) {
        explanation.limit = Some(limit.words);
        explanation.limit_place = limit.place;
    }
    explanation
}

fn explain_time(
    subject: &Subject,
    baseline: &Baseline,
    times: &Times,
    change: Change,
    out: &mut Explanation,
) {
    let (direction, word) = match change.verdict {
        Verdict::Slower => (Direction::Worse, "Slower"),
        _ => (Direction::Better, "Faster"),
    };
    if let Some(difference) = &baseline.difference {
        out.change = Some(format!("{word}, but on another problem: {difference}."));
        return;
    }
    if let Some([before, now]) = subject.differing_launch_counts(baseline) {
        out.change = Some(format!("{word}, and the number of launches went from {before} to {now}."));
        return;
    }
    let total_change_us = times.total_us - times.total_us / (1.0 + change.estimate);
    let found = (0..subject.launches.len()).filter_map(|step| {
        let pair = timed_pair(subject, baseline, times, step, total_change_us, direction)?;
        let candidates = pair.rank(all_candidates(&pair));
        let weight = candidates.first()?.likely_us.min(pair.gap_us) * pair.slow.launch.count;
        Some((candidates[0].reason.cause.is_symptom(), weight, Finding::of(step, candidates)))
    });
    let best = found.max_by(|a, b| b.0.cmp(&a.0).then(a.1.total_cmp(&b.1)));
    let Some((_, _, finding)) = best else {
        out.change = Some(format!("klab cannot tell why it is {}.", word.to_lowercase()));
        return;
    };
    let reason = &finding.reasons[0];
    let because = if reason.basis.is_measured() { " because" } else { ", probably because" };
    // These two start with a noun, and the others with a clause.
    let starts_with_noun = reason.cause == Cause::Divergence || reason.cause == Cause::TailWave;
    let of = if starts_with_noun { " of" } else { "" };
    out.change =
        Some(format!("{word}{}{because}{of} {}.", subject.in_step(finding.step), with_place(reason)));
    out.step = finding.step;
    out.reasons = finding.reasons;
}

/// Pairs one step with the baseline's, unless its own change is too small to be the variant's.
fn timed_pair<'a>(
    subject: &'a Subject,
    baseline: &'a Baseline,
    times: &Times,
    step: usize,
    total_change_us: f64,
    direction: Direction,
) -> Option<Pair<'a>> {
    let (now, before) = (&subject.launches[step], &baseline.launches[step]);
    let now_us = times.steps_us.get(step).copied().unwrap_or(times.total_us) / now.count;
    let change_us = total_change_us / now.count;
    // The baseline's steps are not timed one by one, so only the probes can tell which of several has changed.
    let is_alone = subject.launches.len() == 1 && !now.is_in_group;
    let before_us = match now.probed_time_ratio(before) {
        Some(ratio) if !is_alone => now_us / ratio,
        None if now.is_in_group => return None,
        _ => now_us - change_us,
    };
    if before_us <= 0.0 || (now_us - before_us) / change_us < pair::ENOUGH {
        return None;
    }
    let sides = [(now, now_us), (before, before_us)];
    Some(Pair::new(subject, sides, direction, change_us.abs()))
}

/// Says what is counted differently, both for the worse and for the better, with no word of time.
fn explain_counts(subject: &Subject, baseline: &Baseline, out: &mut Explanation) {
    let name = &baseline.name;
    if let Some(difference) = &baseline.difference {
        out.change = Some(format!("Not compared with {name}, because {difference}."));
        return;
    }
    if let Some([before, now]) = subject.differing_launch_counts(baseline) {
        out.change =
            Some(format!("Counted against {name}: the number of launches went from {before} to {now}."));
        return;
    }
    let findings = (0..subject.launches.len()).map(|step| counted_finding(subject, baseline, step));
    let weight = |finding: &Finding| subject.launches[finding.step].weight();
    let best =
        findings.filter(|finding| !finding.reasons.is_empty()).max_by(|a, b| weight(a).total_cmp(&weight(b)));
    if let Some(finding) = best {
        let clauses = Vec::from_iter(finding.reasons.iter().map(with_place));
        out.change =
            Some(format!("Counted against {name}{}: {}.", subject.in_step(finding.step), clauses.join("; ")));
        out.step = finding.step;
        out.reasons = finding.reasons;
    } else if subject.launches.iter().chain(&baseline.launches).all(|launch| launch.events().is_some()) {
        out.change = Some(format!("Counted against {name}: no large difference."));
    }
}

fn counted_finding(subject: &Subject, baseline: &Baseline, step: usize) -> Finding {
    let sides = [&subject.launches[step], &baseline.launches[step]];
    // The rules weigh costs as times. These stand in for times, and are never shown.
    let sides = sides.map(|launch| (launch, launch.modelled_us(subject)));
    let mut leading = Vec::new();
    for direction in [Direction::Worse, Direction::Better] {
        let slow_us = if direction == Direction::Worse { sides[0].1 } else { sides[1].1 };
        let pair = Pair {
            is_timed: false,
            ..Pair::new(subject, sides, direction, slow_us * NOTABLE_SHARE / pair::ENOUGH)
        };
        leading.extend(pair.rank(all_candidates(&pair)).into_iter().next());
    }
    if leading.iter().any(|candidate| !candidate.reason.cause.is_symptom()) {
        leading.retain(|candidate| !candidate.reason.cause.is_symptom());
    }
    Finding::of(step, leading)
}

fn all_candidates(pair: &Pair) -> Vec<Candidate> {
    causes::RULES.iter().chain(symptoms::RULES).filter_map(|rule| rule(pair)).collect()
}

/// Returns a reason as a clause that ends with its line.
pub fn with_place(reason: &Reason) -> String {
    match &reason.place {
        Some(place) => format!("{}, at {}", reason.words, place.without_folder()),
        None => reason.words.clone(),
    }
}

impl Finding {
    fn of(step: usize, candidates: Vec<Candidate>) -> Self {
        Self { step, reasons: candidates.into_iter().map(|candidate| candidate.reason).collect() }
    }
}

impl Subject<'_> {
    /// Returns the step that takes the most time or, with no times, does the most.
    fn heaviest_step(&self) -> usize {
        let weight = |step: &usize| match &self.times {
            Some(times) => times.steps_us.get(*step).copied().unwrap_or(0.0),
            None => self.launches[*step].weight(),
        };
        (0..self.launches.len()).rev().max_by(|a, b| weight(a).total_cmp(&weight(b))).unwrap_or(0)
    }

    /// Returns the launches of the baseline and of the variant, if their steps cannot be paired.
    fn differing_launch_counts(&self, baseline: &Baseline) -> Option<[f64; 2]> {
        let counts = |launches: &[Launch]| Vec::from_iter(launches.iter().map(|launch| launch.count));
        let [before, now] = [counts(&baseline.launches), counts(&self.launches)];
        (before != now).then(|| [before, now].map(|counts| counts.iter().sum()))
    }

    /// Names a step, if there are several.
    fn in_step(&self, step: usize) -> String {
        if self.launches.len() > 1 { format!(" in `{}`", self.launches[step].name) } else { String::new() }
    }
}
