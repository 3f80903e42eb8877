//! Names what limits one launch, with no regard to a baseline.

use std::collections::BTreeMap;

use super::causes::percent;
use super::lines;
use super::{Launch, Subject};
use crate::diagnostic::Place;
use crate::outcome::{Counter, Reason, StallReason};

/// A unit that is this busy is called the limit, as in Nsight Compute's own rule.
const BUSY: f64 = 0.6;
/// The SMs are called idle if they have a block for less of the time than this.
const MOSTLY_FULL: f64 = 0.7;
/// One kind of wait is named if warps spend this much of their time in it.
const LONG_WAIT: f64 = 0.4;
const UNITS: [(Counter, &str); 7] = [
    (Counter::AtomicUnitBusy, "one atomic unit"),
    (Counter::TensorActive, "the tensor cores"),
    (Counter::DramThroughput, "DRAM bandwidth"),
    (Counter::L2Throughput, "the L2 cache"),
    (Counter::L1Throughput, "L1 and shared memory"),
    (Counter::MemorySpeedOfLight, "the memory system"),
    (Counter::ComputeSpeedOfLight, "instruction throughput"),
];

/// Some words on a limit, and the line that they name.
pub struct Limit {
    pub words: String,
    pub place: Option<Place>,
}

impl Limit {
    fn without_place(words: String) -> Self {
        Self { words, place: None }
    }
}

/// Returns the sentence on the limit, if the figures show one. `named` is what the sentence before it has said.
pub fn describe(subject: &Subject, step: usize, named: Option<&Reason>) -> Option<Limit> {
    let launch = subject.launches.get(step)?;
    let in_step = subject.in_step(step);
    let limit = busiest_unit(launch)
        .or_else(|| stated_work(subject))
        .or_else(|| idle_sms(launch))
        .map(Limit::without_place)
        .or_else(|| latency(launch))
        .or_else(|| longest_wait(launch));
    if let Some(limit) = limit {
        return Some(Limit { words: format!("Limited{in_step} by {}.", limit.words), ..limit });
    }
    let profile = launch.figures.profile.as_ref()?;
    let line_of = |place: &Place| (place.file.clone(), place.line);
    let named_line = named.and_then(|reason| reason.place.as_ref()).map(line_of);
    match profile.findings.first() {
        Some(worst) if named_line.is_some() && worst.place.as_ref().map(line_of) == named_line => None,
        Some(worst) => Some(Limit {
            words: format!("The most wasteful line{in_step}, by its counts: {}.", worst.message),
            place: worst.place.clone(),
        }),
        None if subject
            .baseline
            .as_ref()
            .is_some_and(|baseline| baseline.change.is_none() && baseline.difference.is_none()) =>
        {
            None
        }
        None => Some(Limit::without_place(format!(
            "By its counts, no line{in_step} wastes much memory traffic or many lanes."
        ))),
    }
}

fn busiest_unit(launch: &Launch) -> Option<String> {
    // Each speed of light is that of the busiest of several units, so one of those that is as busy comes before it.
    const NEARLY: f64 = 0.95;
    let share = |counter| match (counter, launch.share(Counter::MemorySpeedOfLight)) {
        // The L2's own figure has units that the speed of light leaves out, and they are busy in any copy through DRAM.
        (Counter::L2Throughput, Some(memory)) => Some(launch.share(counter)?.min(memory)),
        _ => launch.share(counter),
    };
    let uses = Vec::from_iter(UNITS.iter().filter_map(|(counter, name)| Some((share(*counter)?, name))));
    let most = uses.iter().map(|(used, _)| *used).fold(0.0, f64::max);
    let (used, name) = uses.into_iter().find(|(used, _)| *used >= BUSY.max(NEARLY * most))?;
    Some(format!("{name}, at {} of peak", percent(used)))
}

/// Compares the workspace's `work` with the device's ceilings, where there are no counters.
fn stated_work(subject: &Subject) -> Option<String> {
    /// These ceilings are rates that klab reached, which lie below the peaks that counters are measured against.
    const NEAR_CEILING: f64 = 0.7;
    if subject.launches.iter().any(|launch| launch.speed_of_light().is_some()) {
        return None;
    }
    let (ceilings, seconds) = (subject.ceilings?, subject.times.as_ref()?.total_us * 1e-6);
    let bandwidth = subject.work.bytes.map(|bytes| bytes / seconds / ceilings.bytes_per_second);
    if let Some(share) = bandwidth.filter(|share| *share >= NEAR_CEILING) {
        return Some(format!("memory bandwidth, at {} of a copy's", percent(share)));
    }
    // Past the f32 ceiling, the work is done by tensor cores.
    let flops = subject.work.flops.map(|flops| flops / seconds / ceilings.flops_per_second);
    let uses_tensor_cores =
        subject.launches.iter().any(|launch| launch.ptx.is_none_or(|ptx| ptx.text().contains("mma")));
    let share = flops.filter(|share| *share >= NEAR_CEILING && !uses_tensor_cores)?;
    Some(format!("arithmetic, at {} of the f32 peak", percent(share)))
}

fn idle_sms(launch: &Launch) -> Option<String> {
    let busy = launch.busy_share().filter(|busy| *busy < MOSTLY_FULL)?;
    Some(format!("idle SMs, which have no block for {} of the time", percent(1.0 - busy)))
}

fn latency(launch: &Launch) -> Option<Limit> {
    // The speeds of light leave out some units whose figures are shown beside the sentence.
    let busiest = UNITS
        .iter()
        .filter_map(|(counter, _)| launch.share(*counter))
        .fold(launch.speed_of_light()?, f64::max);
    let mut words = format!("latency: no unit is over {} busy", percent(busiest));
    let Some((reason, share)) = leading_stall(launch).filter(|(_, share)| *share >= LONG_WAIT) else {
        return Some(Limit::without_place(words));
    };
    words += &format!(", and {} of warps are {}", percent(share), reason.plain_words());
    let mut by_line = BTreeMap::<_, f64>::new();
    for blame in lines::blames(launch).into_iter().filter(|blame| blame.reason == reason) {
        if let Some(place) = blame.place {
            *by_line.entry((place.file, place.line)).or_default() += blame.share;
        }
    }
    let most = by_line.into_iter().find(|(_, own)| *own > share / 2.0);
    let place = most.map(|((file, line), _)| Place::line(file, line));
    if let Some(place) = &place {
        words += &format!(", most at {}", place.without_folder());
    }
    Some(Limit { words, place })
}

/// Returns the commonest stall, with its share of the samples.
fn leading_stall(launch: &Launch) -> Option<(StallReason, f64)> {
    let samples = launch.stalls()?.total();
    let (reason, count) = samples.leading()?;
    Some((reason, count as f64 / samples.total() as f64))
}

fn longest_wait(launch: &Launch) -> Option<Limit> {
    let waits = launch.timeline()?.longest_waits();
    let (_, wait) = waits.first().filter(|(_, wait)| wait.share >= LONG_WAIT)?;
    let (share, kind, line) = (percent(wait.share), wait.kind.label(), wait.place().without_folder());
    let words = format!("the {kind} at {line}, where warps spend {share} of their time");
    Some(Limit { words, place: Some(wait.place().clone()) })
}
