//! Sets a slow launch against a fast one, and decides which of their differences can account for the gap.

use super::counted::{self, SECTOR_BYTES};
use super::lines::{self, Blame, Costs};
use super::{Launch, Subject};
use crate::diagnostic::Place;
use crate::gpu::Gpu;
use crate::outcome::{Basis, Cause, Counter, Counters, Reason, StallReason};

/// A candidate must be able to cover this share of the gap.
pub const ENOUGH: f64 = 0.5;
/// Shares of samples are too coarse to explain a gap that is less than this share of the slow time.
const MIN_SAMPLED_GAP: f64 = 0.1;
/// The stalls that a cause would bring must make up this share of the growth in stalls.
const MIN_STALL_SUPPORT: f64 = 0.1;
/// This stands in for a bandwidth that was not measured, and is about that of a data-centre GPU.
const USUAL_BYTES_PER_SM_CYCLE: f64 = 12.0;

/// Whether the variant is the slow launch of a pair, or its baseline is.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Worse,
    Better,
}

pub struct Pair<'a> {
    pub subject: &'a Subject<'a>,
    pub gpu: &'a Gpu,
    pub slow: Side<'a>,
    pub fast: Side<'a>,
    pub direction: Direction,
    pub gap_us: f64,
    /// This is where the events of both sides come from.
    pub basis: Basis,
    /// Without this, the times are only weights for the counts.
    pub is_timed: bool,
}

pub struct Side<'a> {
    pub launch: &'a Launch<'a>,
    pub us: f64,
    /// These are empty unless both sides have events of the same kind.
    pub events: Counters,
    pub blames: Vec<Blame>,
}

/// Something that is worse in the slow launch.
pub struct Candidate {
    pub reason: Reason,
    /// This is what it usually costs, and decides between several candidates.
    pub likely_us: f64,
    /// This is the most that it can cost.
    pub most_us: f64,
}

/// A measure of the slow launch and of the fast one.
#[derive(Clone, Copy)]
pub struct Both {
    pub slow: f64,
    pub fast: f64,
}

impl Both {
    pub fn growth(self) -> f64 {
        self.slow - self.fast
    }

    pub fn per(self, other: Self) -> Self {
        Self { slow: self.slow / other.slow.max(1.0), fast: self.fast / other.fast.max(1.0) }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { slow: change(self.slow), fast: change(self.fast) }
    }

    /// Returns how much of this count the slow launch would be spared, if it had as few for each of `units` as the fast
    /// one. A launch that merely does more of the same has no excess.
    pub fn excess_per(self, units: Self) -> f64 {
        (self.slow - self.per(units).fast * units.slow).min(self.growth())
    }
}

impl<'a> Pair<'a> {
    /// `sides` has the variant's launch and then the baseline's, each with its time.
    pub fn new(
        subject: &'a Subject,
        sides: [(&'a Launch, f64); 2],
        direction: Direction,
        gap_us: f64,
    ) -> Self {
        let is_counted = sides.iter().all(|(launch, _)| launch.figures.counters.is_some());
        let is_profiled = sides.iter().all(|(launch, _)| launch.figures.profile.is_some());
        let [now, before] = sides.map(|(launch, us)| {
            let events = match (&launch.figures.counters, &launch.figures.profile) {
                (Some(counters), _) if is_counted => counters.clone(),
                (_, Some(profile)) if is_profiled => counted::as_counters(profile),
                _ => Counters::default(),
            };
            Side { launch, us, events, blames: lines::blames(launch) }
        });
        let (slow, fast) = if direction == Direction::Worse { (now, before) } else { (before, now) };
        let basis = if is_counted { Basis::Counters } else { Basis::Profile };
        Self { subject, gpu: subject.gpu, slow, fast, direction, gap_us, basis, is_timed: true }
    }

    /// Keeps the candidates that can account for the gap, the best first. A symptom is kept only if no cause is.
    pub fn rank(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        candidates.retain(|candidate| self.can_account(candidate));
        if candidates.iter().any(|candidate| !candidate.reason.cause.is_symptom()) {
            candidates.retain(|candidate| !candidate.reason.cause.is_symptom());
            // Of those that cover the whole gap, the first in `Cause` is the one that drags the others along.
            let cost = |candidate: &Candidate| {
                candidate.likely_us.min(if self.is_timed { self.gap_us } else { f64::MAX })
            };
            candidates.sort_by(|a, b| cost(b).total_cmp(&cost(a)).then(a.reason.cause.cmp(&b.reason.cause)));
        } else {
            candidates.sort_by_key(|candidate| candidate.reason.cause);
        }
        candidates
    }

    pub fn can_account(&self, candidate: &Candidate) -> bool {
        candidate.most_us >= ENOUGH * self.gap_us
    }

    pub fn both(&self, measure: impl Fn(&Side) -> Option<f64>) -> Option<Both> {
        Some(Both { slow: measure(&self.slow)?, fast: measure(&self.fast)? })
    }

    pub fn event(&self, counter: Counter) -> Option<Both> {
        self.both(|side| side.events.get(counter))
    }

    /// Returns the time in which the SMs get through this many cycles between them.
    pub fn sm_cycles_us(&self, cycles: f64) -> f64 {
        let sms = self.slow.launch.geometry.grid.count().clamp(1, self.gpu.sms.max(1).into());
        cycles / if self.is_timed { sms as f64 } else { self.gpu.sms.max(1).into() } / self.clock_mhz()
    }

    pub fn clock_mhz(&self) -> f64 {
        self.slow.launch.clock_mhz(self.subject)
    }

    /// Returns the time in which DRAM moves this many bytes.
    pub fn dram_us(&self, bytes: f64) -> f64 {
        match self.subject.ceilings {
            Some(ceilings) => bytes / ceilings.bytes_per_second * 1e6,
            None => self.sm_cycles_us(bytes / USUAL_BYTES_PER_SM_CYCLE),
        }
    }

    /// Returns the most that these sectors can cost. DRAM moves two at a time, and reads one before it writes a part.
    pub fn most_for_sectors_us(&self, sectors: f64) -> f64 {
        self.dram_us(3.0 * sectors * SECTOR_BYTES).max(self.sm_cycles_us(2.0 * sectors))
    }

    /// Returns the time that the slow launch would save if it had the fast one's `efficiency`.
    pub fn lost_us(&self, efficiency: Both) -> f64 {
        if efficiency.fast > 0.0 { self.slow.us * (1.0 - efficiency.slow / efficiency.fast) } else { 0.0 }
    }

    /// Returns how much longer the slow launch spends on something, from its share of each launch.
    pub fn time_growth_us(&self, share: Both) -> f64 {
        share.slow * self.slow.us - share.fast * self.fast.us
    }

    /// Returns the share of each launch's samples that `is_counted` accepts, if they can explain a gap of this size.
    pub fn stall_share(&self, is_counted: impl Fn(&Blame) -> bool) -> Option<Both> {
        if !self.is_timed || self.gap_us < MIN_SAMPLED_GAP * self.slow.us {
            return None;
        }
        self.both(|side| {
            let counted = side.blames.iter().filter(|blame| is_counted(blame));
            (!side.blames.is_empty()).then(|| counted.map(|blame| blame.share).sum())
        })
    }

    /// Returns whether the samples show that warps wait longer, but hardly for any of these reasons. Barriers are left
    /// out, because warps that are late for any reason keep the others waiting there.
    pub fn stalls_contradict(&self, reasons: &[StallReason]) -> bool {
        let own = self.stall_share(|blame| reasons.contains(&blame.reason));
        let all = self.stall_share(|blame| blame.reason != StallReason::Barrier);
        own.zip(all)
            .is_some_and(|(own, all)| self.time_growth_us(own) < MIN_STALL_SUPPORT * self.time_growth_us(all))
    }

    /// Returns the words `rose from A to B` or `fell from A to B`, where A is the baseline's.
    pub fn moved(&self, measure: Both, format: impl Fn(f64) -> String) -> String {
        let (before, now) = self.in_order(measure.slow, measure.fast);
        format!("{} {}", if now > before { "rose" } else { "fell" }, self.change(measure, format))
    }

    /// Works like `moved`, without the verb.
    pub fn change(&self, measure: Both, format: impl Fn(f64) -> String) -> String {
        let (before, now) = self.in_order(measure.slow, measure.fast);
        format!("from {} to {}", format(before), format(now))
    }

    /// Returns whichever of the two belongs to the variant.
    pub fn own<T>(&self, slow: T, fast: T) -> T {
        self.in_order(slow, fast).1
    }

    /// Returns what belongs to the baseline, and then what belongs to the variant.
    pub fn in_order<T>(&self, slow: T, fast: T) -> (T, T) {
        if self.direction == Direction::Worse { (fast, slow) } else { (slow, fast) }
    }

    /// Makes a reason at a place in the variant's own files.
    pub fn reason(&self, cause: Cause, basis: Basis, words: String, place: Option<Place>) -> Reason {
        let is_for_the_worse = self.direction == Direction::Worse;
        Reason { cause, basis, is_for_the_worse, words, place: place.filter(|place| place.line > 0) }
    }

    /// Makes a reason at the line whose cost grew most. After a speed-up that is a line of the baseline, which may have
    /// moved or gone since.
    pub fn reason_at(&self, cause: Cause, basis: Basis, words: String, costs: Option<[Costs; 2]>) -> Reason {
        let launches = [self.slow.launch, self.fast.launch];
        let Some(place) = costs.and_then(|costs| lines::most_grown(launches, costs)) else {
            return self.reason(cause, basis, words, None);
        };
        if self.direction == Direction::Worse {
            return self.reason(cause, basis, words, Some(place));
        }
        match lines::counterpart(&place, self.slow.launch, self.fast.launch) {
            Some(own) => self.reason(cause, basis, words, Some(own)),
            None => self.reason(
                cause,
                basis,
                format!("{words}, at the baseline's {}", place.without_folder()),
                None,
            ),
        }
    }

    /// Returns the costs of the slow launch's lines and of the fast one's, if both are known.
    pub fn costs(&self, of_side: impl Fn(&Side) -> Option<Costs>) -> Option<[Costs; 2]> {
        Some([of_side(&self.slow)?, of_side(&self.fast)?])
    }

    /// Returns the time that each line's samples stand for, of those that `is_counted` accepts.
    pub fn stall_costs(&self, is_counted: impl Fn(&Blame) -> bool) -> Option<[Costs; 2]> {
        self.costs(|side| {
            let counted = side.blames.iter().filter(|blame| is_counted(blame));
            let costs = counted.filter_map(|blame| Some((blame.place.clone()?, blame.share * side.us)));
            (!side.blames.is_empty()).then(|| costs.collect())
        })
    }
}
