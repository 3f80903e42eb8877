//! Runs probes: launches that only gather figures about a variant that has already been checked.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::loaded::LoadedVariant;
use super::residency::Residency;
use super::{counters, instruments, timeline};
use crate::device::{Device, Result};
use crate::diagnostic::Diagnostic;
use crate::gpu::Gpu;
use crate::outcome::Figures;
use crate::plan::{Cache, Variant};

/// One kind of figures to gather about one variant. It needs nothing from an earlier job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub tool: Tool,
    pub variant: Variant,
    pub cache: Cache,
    /// This is the GPU that the profile models.
    pub gpu: Gpu,
    /// The probe counts as hung after this long. Waiting for a turn on the GPU does not count.
    pub time_limit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tool {
    Counters,
    Stalls,
    Timeline,
    /// This one runs on a CPU device.
    Profile,
}

/// What a probe found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probed {
    /// There is one for each step.
    pub steps: Vec<Figures>,
    /// These say why a step has no figures.
    pub warnings: Vec<Diagnostic>,
}

/// Runs probes on one device.
pub struct Prober {
    residency: Residency,
    /// This keeps the last variant's inputs on the device, since the next save is likely to have the same.
    last: Option<LoadedVariant>,
}

impl Tool {
    /// These are in the order in which they follow a run.
    pub const ALL: [Self; 4] = [Self::Counters, Self::Stalls, Self::Timeline, Self::Profile];

    /// Returns what it gathers, in words that can follow "there is no" or "there are no".
    pub fn name(self) -> &'static str {
        match self {
            Self::Counters => "counters",
            Self::Stalls => "stalls",
            Self::Timeline => "timeline",
            Self::Profile => "profile",
        }
    }
}

impl Prober {
    pub fn new(device: Box<dyn Device>) -> Self {
        Self { residency: Residency::new(device), last: None }
    }

    pub fn probe(&mut self, Probe { tool, variant, cache, .. }: &Probe, context: &Context) -> Result<Probed> {
        let residency = &mut self.residency;
        let loaded = self.last.insert(LoadedVariant::load(residency, variant, context)?);
        residency.free_unused();
        let mut probed =
            Probed { steps: vec![Figures::default(); variant.steps.len()], warnings: Vec::new() };
        let steps = probed.steps.iter_mut();
        match tool {
            Tool::Counters => {
                for (step, counters) in steps.zip(counters::counters(residency, loaded, *cache, context)?) {
                    step.counters = counters;
                }
            }
            Tool::Stalls => {
                for (step, stalls) in steps.zip(counters::stalls(residency, loaded, *cache, context)?) {
                    step.stalls = stalls.map(Arc::new);
                }
            }
            Tool::Timeline => {
                let timelines = timeline::timeline(residency, variant, *cache, context)?;
                for (step, timeline) in steps.zip(timelines.steps) {
                    step.timeline = timeline.map(Arc::new);
                }
                probed.warnings = timelines.warnings;
            }
            Tool::Profile => {
                for (step, profile) in steps.zip(instruments::profile_steps(residency, loaded, context)?) {
                    step.profile = Some(Arc::new(profile));
                }
            }
        }
        Ok(probed)
    }
}
