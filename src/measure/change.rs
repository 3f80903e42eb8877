//! The verdict on two series of samples taken in pairs. docs/timing.md gives the reasoning.

use serde::{Deserialize, Serialize};

/// New time over old time, less one: -0.1 takes 10% less time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub verdict: Verdict,
    pub estimate: f64,
    /// The interval holds at every look at once, so sampling may stop whenever it likes the answer.
    /// With too few samples to say anything it runs from -1 to infinity.
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Faster,
    Slower,
    /// Within ±1%.
    Same,
    CannotTell,
    /// The same machine code and the same launch.
    Unchanged,
}

const SAME_WITHIN: f64 = 0.01;
/// The chance that the interval ever misses.
const RISK: f64 = 0.005;
/// The interval is tightest, for its number of pairs, at about ten times this.
const TUNED_PAIRS: f64 = 10.0;
const FEWEST_PAIRS: usize = 5;
/// The share cut from each tail, where stalls land.
const TRIM: f64 = 0.1;

impl Change {
    pub const UNCHANGED: Self = Self { verdict: Verdict::Unchanged, estimate: 0.0, low: 0.0, high: 0.0 };

    /// `new[i]` and `old[i]` were taken next to each other, so drift cancels in their ratio.
    pub fn between(new: &[f64], old: &[f64]) -> Self {
        let pairs = new.iter().zip(old).filter(|(new, old)| **new > 0.0 && **old > 0.0);
        let mut log_ratios: Vec<f64> = pairs.map(|(new, old)| (new / old).ln()).collect();
        log_ratios.sort_by(f64::total_cmp);
        let (centre, reach) = trimmed_interval(&log_ratios);
        let [estimate, low, high] = [centre, centre - reach, centre + reach].map(f64::exp_m1);
        // Two loads of one kernel differ a little for good, so clearing zero is not enough.
        let verdict = if low > -SAME_WITHIN && high < SAME_WITHIN {
            Verdict::Same
        } else if estimate > SAME_WITHIN && low > SAME_WITHIN * 0.75 {
            Verdict::Slower
        } else if estimate < -SAME_WITHIN && high < -SAME_WITHIN * 0.75 {
            Verdict::Faster
        } else {
            Verdict::CannotTell
        };
        Self { verdict, estimate, low, high }
    }

    /// More samples would not change what the user does next.
    pub fn is_settled(&self) -> bool {
        let reach = (self.high - self.low) / 2.0;
        match self.verdict {
            Verdict::Same | Verdict::Unchanged => true,
            Verdict::Faster | Verdict::Slower => reach <= (self.estimate.abs() / 10.0).max(SAME_WITHIN / 2.0),
            Verdict::CannotTell => false,
        }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::CannotTell => "cannot_tell",
            Self::Unchanged => "unchanged",
        }
    }
}

/// The trimmed mean, and the reach of a normal-mixture confidence sequence on Yuen's standard error.
fn trimmed_interval(sorted: &[f64]) -> (f64, f64) {
    if sorted.len() < FEWEST_PAIRS {
        return (sorted.get(sorted.len() / 2).copied().unwrap_or(0.0), f64::INFINITY);
    }
    let cut = (sorted.len() as f64 * TRIM).round() as usize;
    let kept = &sorted[cut..sorted.len() - cut];
    let (all, inner) = (sorted.len() as f64, kept.len() as f64);
    let clamped = || sorted.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1]));
    let clamped_mean = clamped().sum::<f64>() / all;
    let squares: f64 = clamped().map(|value| (value - clamped_mean).powi(2)).sum();
    // A coarse timer can make the first few ratios identical; assume 1% of spread in one of them.
    let error = ((squares + SAME_WITHIN.powi(2)) / (inner * (inner - 1.0))).sqrt();
    let z = ((1.0 + TUNED_PAIRS / all) * ((1.0 + all / TUNED_PAIRS).ln() - 2.0 * RISK.ln())).sqrt();
    // Student's correction, to first order: the spread is itself an estimate.
    let t = z * (1.0 + (z * z + 1.0) / (4.0 * (inner - 1.0)));
    (kept.iter().sum::<f64>() / inner, t * error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::noise::Noise;

    /// Every look that a run of up to 400 pairs would take, under a clock that drifts by a fifth.
    fn looks(seed: u64, jitter: f64, true_change: f64) -> Vec<Change> {
        let mut noise = Noise::new(seed, jitter, 0.02);
        let (mut new, mut old) = (Vec::new(), Vec::new());
        for pair in 0..400 {
            let base = 10.0 + f64::from(pair) / 200.0;
            old.push(noise.sample(base));
            new.push(noise.sample(base * (1.0 + true_change)));
        }
        let counts = [5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 200, 300, 400];
        counts.map(|count| Change::between(&new[..count], &old[..count])).to_vec()
    }

    fn trials_with(jitter: f64, true_change: f64, holds: impl Fn(&[Change]) -> bool) -> usize {
        (0..200).filter(|&seed| holds(&looks(seed, jitter, true_change))).count()
    }

    #[test]
    fn a_kernel_against_itself_is_not_called_different_at_any_look() {
        let alarmed =
            |looks: &[Change]| looks.iter().any(|c| matches!(c.verdict, Verdict::Faster | Verdict::Slower));
        for jitter in [0.0, 0.005, 0.03, 0.15] {
            assert!(trials_with(jitter, 0.0, alarmed) <= 1, "jitter {jitter}");
        }
    }

    #[test]
    fn the_interval_holds_the_truth_at_every_look() {
        let missed = |looks: &[Change]| looks.iter().any(|c| c.low > 0.05 || c.high < 0.05);
        assert!(trials_with(0.03, 0.05, missed) <= 2);
    }

    #[test]
    fn sampling_stops_at_the_right_verdict() {
        for (true_change, want) in [(0.02, Verdict::Slower), (-0.02, Verdict::Faster), (0.0, Verdict::Same)] {
            let right =
                |looks: &[Change]| looks.iter().find(|c| c.is_settled()).is_some_and(|c| c.verdict == want);
            assert!(trials_with(0.01, true_change, right) >= 198, "{want:?}");
        }
    }

    #[test]
    fn few_or_wild_samples_cannot_tell() {
        assert_eq!(Change::between(&[1.0; 4], &[2.0; 4]).verdict, Verdict::CannotTell);
        assert_eq!(Change::between(&[], &[]).verdict, Verdict::CannotTell);
        assert_eq!(looks(1, 0.15, 0.0)[3].verdict, Verdict::CannotTell);
    }

    #[test]
    fn a_large_change_shows_in_the_first_five_pairs() {
        assert_eq!(Change::between(&[5.0, 5.03, 5.0, 4.97, 5.0], &[10.0; 5]).verdict, Verdict::Faster);
    }
}
