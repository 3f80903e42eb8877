//! Statistics of timing samples, when to stop, and verdicts. Pure.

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

/// New time over old time, less one: -0.1 takes 10% less time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub verdict: Verdict,
    pub estimate: f64,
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
