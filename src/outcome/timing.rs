//! Measured times, and how they stand against a baseline.

use serde::{Deserialize, Serialize};

use crate::gpu::Resources;
use crate::measure::{Change, Summary};
use crate::plan::{Cache, Method};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub method: Method,
    pub cache: Cache,
    /// Of whole runs, in the order taken.
    pub samples_us: Vec<f64>,
    pub summary: Summary,
    /// One for each step.
    pub steps: Vec<Summary>,
    pub clocks: Option<Clocks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    /// The lowest and highest SM clock seen while sampling.
    pub sm_mhz: (u32, u32),
    pub max_sm_mhz: u32,
    /// Why the GPU held its clocks down, as `power cap`.
    pub throttled: Vec<String>,
}

impl Clocks {
    pub fn merge(mut self, later: Self) -> Self {
        self.sm_mhz = (self.sm_mhz.0.min(later.sm_mhz.0), self.sm_mhz.1.max(later.sm_mhz.1));
        self.throttled.extend(later.throttled);
        self.throttled.sort();
        self.throttled.dedup();
        self
    }
}

/// The best rates that klab's own kernels reached on this device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// Read plus written, by a copy.
    pub bytes_per_second: f64,
    /// By f32 fused multiply-adds, without tensor cores.
    pub flops_per_second: f64,
}

/// A run against its baseline: the previous build, a pinned one or, among variants, the first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contrast {
    /// `None` on a device that cannot time, unless nothing changed.
    pub change: Option<Change>,
    /// The baseline's samples, interleaved with this run's.
    pub baseline_samples_us: Vec<f64>,
    /// The baseline's, for each step.
    pub baseline_resources: Vec<Resources>,
    pub output: OutputChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputChange {
    Identical,
    WithinTolerance,
    /// The names of the buffers.
    Changed(Vec<String>),
    /// The inputs or the shapes differ.
    NotComparable,
}
