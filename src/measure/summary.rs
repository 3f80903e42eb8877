//! The distribution of one series of samples.

use serde::{Deserialize, Serialize};

/// In microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub median: f64,
    /// Half the width of the median's 95% interval, as a fraction of it.
    pub margin: f64,
    pub min: f64,
    pub p5: f64,
    pub p25: f64,
    pub p75: f64,
    pub p95: f64,
    pub max: f64,
}

/// Below this many, the tails that the margin rests on have not been seen.
const ENOUGH_SAMPLES: usize = 40;
const SHARP_MARGIN: f64 = 0.005;

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (&min, &max) = (sorted.first()?, sorted.last()?);
        let at = |fraction| quantile(&sorted, fraction);
        // The number of samples under the true median is binomial, whatever their distribution.
        let reach = (0.98 / (sorted.len() as f64).sqrt()).min(0.5);
        let median = at(0.5);
        let margin = if median > 0.0 { (at(0.5 + reach) - at(0.5 - reach)) / 2.0 / median } else { 0.0 };
        Some(Self { median, margin, min, p5: at(0.05), p25: at(0.25), p75: at(0.75), p95: at(0.95), max })
    }

    /// More than `count` samples would hardly move the median.
    pub fn is_sharp(&self, count: usize) -> bool {
        count >= ENOUGH_SAMPLES && self.margin <= SHARP_MARGIN
    }
}

fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::noise::Noise;

    #[test]
    fn percentiles_interpolate_and_ignore_order() {
        let summary = Summary::of(&[5.0, 1.0, 4.0, 2.0, 3.0, 1000.0]).unwrap();
        assert_eq!((summary.min, summary.p25, summary.median, summary.max), (1.0, 2.25, 3.5, 1000.0));
        assert_eq!(Summary::of(&[]), None);
        assert_eq!(Summary::of(&[7.0]).unwrap().median, 7.0);
    }

    #[test]
    fn the_margin_covers_the_true_median_about_95_times_in_100() {
        let covered = (0..1000).filter(|&seed| {
            let mut noise = Noise::new(seed, 0.03, 0.0);
            let samples: Vec<f64> = (0..100).map(|_| noise.sample(100.0)).collect();
            let summary = Summary::of(&samples).unwrap();
            (summary.median - 100.0).abs() <= summary.margin * summary.median
        });
        assert!((910..=980).contains(&covered.count()));
    }
}
