//! Presents an explanation, and the figures behind it, as lines of text.

use super::{counters, words};
use crate::explain;
use crate::outcome::{Basis, Cause, Counter, Counters, Explanation, Figures, StallReason, Unit};
use crate::text;

const HOTTEST_LINES: usize = 5;
/// A state with less than this share of the samples, in both launches, gets no row.
const MIN_STALL_SHARE: f64 = 0.02;
const MEASURES_OF_TIME: [Counter; 5] = [
    Counter::Duration,
    Counter::CyclesElapsed,
    Counter::MeanActiveCycles,
    Counter::MinActiveCycles,
    Counter::MaxActiveCycles,
];

/// Returns the sentence, the other reasons that are large enough, and what to try.
pub fn lines(explanation: &Explanation) -> Vec<String> {
    let mut lines = Vec::from_iter(explanation.sentence());
    lines.extend(further_reasons(explanation));
    lines.extend(remedy(explanation).map(|remedy| format!("Try: {remedy}.")));
    lines
}

/// Lists the reasons that the sentence leaves out.
pub fn further_reasons(explanation: &Explanation) -> impl Iterator<Item = String> {
    let is_said = |words: &String| explanation.change.as_ref().is_some_and(|change| change.contains(words));
    let unsaid = explanation.reasons.iter().filter(move |reason| !is_said(&reason.words));
    unsaid.map(|reason| format!("Also, {}.", explain::with_place(reason)))
}

/// Returns what usually undoes the leading reason, if that is one for the worse.
pub fn remedy(explanation: &Explanation) -> Option<&'static str> {
    let reason = explanation.reason().filter(|reason| reason.is_for_the_worse)?;
    Some(match reason.cause {
        Cause::Spills => {
            "allow more registers, or keep fewer values live; index a thread's arrays only by constants"
        }
        Cause::Divergence => "let the threads of a warp take the same branch, and loop equally often",
        Cause::ContendedAtomics => {
            "add up in each warp or block first, or spread the updates over more addresses"
        }
        Cause::UncoalescedAccess => "let neighbouring threads touch neighbouring addresses",
        Cause::BankConflicts => "pad each row of the shared array, or swizzle it",
        Cause::Occupancy => "use fewer registers or less shared memory, or launch more threads",
        Cause::TailWave => "choose a grid that fills its last wave, or use smaller blocks",
        Cause::Imbalance => "split the work into more, and more equal, blocks",
        Cause::StarvedPipeline => "keep more copies in flight, with more stages or an earlier start",
        Cause::Traffic | Cause::Instructions | Cause::Waiting => return None,
    })
}

/// Says where the figures of the leading reason come from.
pub fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::Counters => "the GPU's counters",
        Basis::Stalls => "samples of the GPU's warps",
        Basis::Timeline => "the timeline",
        Basis::Profile => "counts on the CPU device",
        Basis::Compiler => "the kernel's resources and dimensions",
    }
}

/// Returns the rows of the counters that have changed, those that changed by the largest factor first. Those that
/// only measure the time come last, since the verdict has said that already.
pub fn largest_changes(own: &Counters, baseline: &Counters) -> Vec<[String; 4]> {
    let factor = |counter: Counter| {
        // A count that was all but zero would otherwise lead with any small change.
        let floor = if counter.unit() == Unit::Count { 1e3 } else { 1.0 };
        let [new, old] = [own, baseline].map(|counters| counters.get(counter).unwrap_or_default() + floor);
        (new / old).ln().abs()
    };
    let mut changed = counters::changed(own, baseline);
    changed.sort_by(|a, b| factor(*b).total_cmp(&factor(*a)));
    changed.sort_by_key(|counter| MEASURES_OF_TIME.contains(counter));
    changed.into_iter().filter_map(|counter| counters::row(counter, own, Some(baseline))).collect()
}

/// Returns a row for each state of the sampled warps, the commonest first, in the form of `counters::rows`.
pub fn stall_rows(figures: &Figures, baseline: Option<&Figures>) -> Vec<[String; 4]> {
    let total_of =
        |figures: &Figures| Some(figures.stalls.as_ref()?.total()).filter(|samples| samples.total() > 0);
    let Some(now) = total_of(figures) else { return Vec::new() };
    let before = baseline.and_then(total_of);
    let mut shares = Vec::new();
    for &reason in StallReason::ALL {
        let [new, old] = [Some(&now), before.as_ref()]
            .map(|samples| samples.map(|samples| samples.get(reason) as f64 / samples.total() as f64));
        if [new, old].into_iter().flatten().any(|share| share >= MIN_STALL_SHARE) {
            shares.push((reason, new.unwrap_or_default(), old));
        }
    }
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let row = |(reason, new, old): (StallReason, f64, Option<f64>)| {
        let points = old.map(|old| ((new - old) * 100.0).round()).filter(|points| *points != 0.0);
        let change = points.map(|points| format!("{points:+} points")).unwrap_or_default();
        [
            reason.plain_words().into(),
            words::percent(new),
            old.map(words::percent).unwrap_or_default(),
            change,
        ]
    };
    shares.into_iter().map(row).collect()
}

/// Returns what the probes found in one step, as sections with a heading each.
pub fn sections(
    explanation: &Explanation,
    step: usize,
    baseline_name: &str,
) -> Vec<(&'static str, Vec<String>)> {
    let Some(figures) = explanation.figures.get(step) else { return Vec::new() };
    let baseline = explanation.baseline_of(step);
    let mut sections = Vec::new();
    if let Some(own) = &figures.counters {
        let earlier = baseline.and_then(|baseline| baseline.counters.as_ref());
        let mut rows = counters::rows(own, earlier);
        if earlier.is_some() {
            rows.insert(0, ["", "this", baseline_name, "change"].map(String::from));
        }
        sections.push(("counters", text::columns(&rows)));
    }
    if let Some(stalls) = &figures.stalls {
        let mut lines = text::columns(&counters::hottest_lines(stalls, HOTTEST_LINES));
        if lines.is_empty() {
            lines.push(counters::NO_SAMPLES.into());
        }
        sections.push(("stalls", lines));
    }
    sections.extend(figures.timeline.as_ref().map(|found| ("timeline", super::timeline::lines(found))));
    sections
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Counter::{CyclesElapsed, Instructions, IssueRate};

    #[test]
    fn the_largest_change_leads_unless_it_only_repeats_the_time() {
        let old = Counters::from_iter([(CyclesElapsed, 1e5), (IssueRate, 40.0), (Instructions, 1e6)]);
        let new = Counters::from_iter([(CyclesElapsed, 9e5), (IssueRate, 20.0), (Instructions, 4e6)]);
        let labels = Vec::from_iter(largest_changes(&new, &old).into_iter().map(|[label, ..]| label));
        assert_eq!(labels, ["warp instructions", "issue rate", "cycles elapsed"]);
    }
}
