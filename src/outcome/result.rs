//! What a run found for one variant, and the device that it ran on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Ceilings, Contrast, Counters, Explanation, Profile, RivalChange, Stalls, Timeline, Timing};
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic, Failure, Place, Status};
use crate::gpu::{Geometry, Gpu, Occupancy, Resources};
use crate::ids::{VariantId, index_by};
use crate::measure::Verdict;
use crate::plan::{ArgumentReport, BufferId, Tolerance, Variant};
use crate::reference::{Comparison, Survey};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariantResult {
    pub status: Status,
    /// There is one for each step that was loaded.
    pub launches: Vec<LaunchReport>,
    /// There is one for each of the variant's groups, and none unless the checked launch ended.
    pub groups: Vec<GroupReport>,
    /// There is one for each of the variant's buffers, and none unless the checked launch ended.
    pub buffers: Vec<BufferReport>,
    pub checks: Vec<CheckReport>,
    /// This is what the checked launch printed with `printf`.
    pub printed: String,
    /// This is how long the checked launch took on the host's clock. It is never a GPU time.
    pub wall_ms: f64,
    pub timing: Option<Timing>,
    /// This compares the variant with its baseline, if it has one.
    pub contrast: Option<Contrast>,
    /// This says why the time is what it is. A worker never fills it in.
    pub explanation: Option<Explanation>,
    /// These compare a kernel's time with that of each rival that was timed.
    pub rivals: Vec<RivalChange>,
    /// This says why a rival has no time, in a run that takes times.
    pub untimed: Option<String>,
    pub gates: Vec<Gate>,
    /// These say everything that went wrong, including failed checks and faults.
    pub diagnostics: Vec<Diagnostic>,
}

index_by!(VariantId => VariantResult);
index_by!(VariantId => Option<VariantResult>);
index_by!(BufferId => BufferReport);

impl VariantResult {
    /// Returns the most registers that any step uses, where that is known.
    pub fn registers(&self) -> Option<u32> {
        self.launches.iter().filter_map(|launch| launch.resources.registers()).max()
    }

    /// Returns the lowest occupancy of any step.
    pub fn occupancy(&self) -> Option<f64> {
        self.launches.iter().map(|launch| launch.occupancy.fraction()).reduce(f64::min)
    }

    /// Returns whether it was found to be faster or slower than its baseline.
    pub fn has_changed_speed(&self) -> bool {
        let change = self.contrast.as_ref().and_then(|contrast| contrast.change);
        change.is_some_and(|change| matches!(change.verdict, Verdict::Faster | Verdict::Slower))
    }

    pub fn assurance(&self) -> Assurance {
        if self.checks.is_empty() {
            Assurance::Unchecked
        } else if self.checks.iter().any(|check| check.weak) {
            Assurance::Weak
        } else {
            Assurance::Checked
        }
    }

    /// Returns whether a buffer was compared with expected values, which a preview can then show. A judge has none.
    pub fn has_expected_values(&self, buffer: BufferId) -> bool {
        self.checks.iter().any(|check| check.buffer == buffer && check.judge.is_none())
    }

    /// Lists the errors of the launches that came after the checked one.
    pub fn later_errors(&self) -> impl Iterator<Item = &Diagnostic> {
        let codes = [Code::DependsOnPoison, Code::ResultVaries, Code::TimedRunDiffers];
        self.diagnostics.iter().filter(move |found| found.is_error() && codes.contains(&found.code))
    }

    /// Returns whether a later launch failed the check of this buffer. An error that is at no check's place counts
    /// against them all.
    pub fn has_failed_later(&self, variant: &Variant, buffer: BufferId) -> bool {
        self.later_errors().any(|error| {
            let blamed = variant.checks.iter().find(|check| error.place.as_ref() == Some(&check.place));
            blamed.is_none_or(|check| check.buffer == buffer)
        })
    }

    /// Lists every place whose line may be shown with the result.
    pub fn places_mut(&mut self) -> Vec<&mut Place> {
        let mut places = Vec::from_iter(self.diagnostics.iter_mut().flat_map(Diagnostic::places_mut));
        if let Some(explanation) = &mut self.explanation {
            places.extend(explanation.reasons.iter_mut().flat_map(|reason| &mut reason.place));
            places.extend(&mut explanation.limit_place);
            places.extend(explanation.missing.iter_mut().flat_map(Diagnostic::places_mut));
        }
        for LaunchReport { profile, timeline, stalls, .. } in &mut self.launches {
            if let Some(profile) = profile {
                places.extend(profile.source.iter_mut().chain(&mut profile.ptx).map(|line| &mut line.place));
                places.extend(profile.findings.iter_mut().flat_map(Diagnostic::places_mut));
            }
            for wait in timeline.iter_mut().flat_map(|timeline| &mut Arc::make_mut(timeline).waits) {
                places.push(&mut wait.ptx);
                places.extend(&mut wait.source);
            }
            let sampled = stalls.iter_mut().flat_map(|stalls| &mut stalls.instructions);
            places.extend(sampled.flat_map(|instruction| &mut instruction.source));
        }
        places
    }

    /// Adds a failure's diagnostics, and keeps the worse of the two statuses.
    pub fn fail(&mut self, failure: Failure) {
        self.status = self.status.max(failure.status);
        self.diagnostics.extend(failure.diagnostics);
    }
}

/// How much it means that a variant passed. The greatest of several decides a workspace's badge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Assurance {
    /// Nothing was compared with expected values.
    #[default]
    Unchecked,
    Checked,
    /// A wrong kernel would pass one of its checks too.
    Weak,
}

/// One step as it was launched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchReport {
    /// A grid that depends on the kernel's occupancy is filled in here.
    pub geometry: Geometry,
    pub resources: Resources,
    pub occupancy: Occupancy,
    pub machine_code: ContentId,
    /// These are the arguments that are buffers, in order.
    pub arguments: Vec<ArgumentReport>,
    /// This is the parameter block, with its addresses filled in.
    pub params: Vec<u8>,
    /// There is a profile only if one was asked for.
    pub profile: Option<Profile>,
    /// There is a timeline only if one was asked for.
    pub timeline: Option<Arc<Timeline>>,
    /// These two are of the step's first launch, and are there only if they were asked for and the GPU gave them.
    pub counters: Option<Counters>,
    pub stalls: Option<Stalls>,
}

/// How one group of steps ran in a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    pub rounds: u32,
    /// Its `until` was still false after the last round that `repeat` allows.
    pub ran_out: bool,
    /// These are the fewest and the most rounds of any timed launch.
    pub timed_rounds: Option<[u32; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BufferReport {
    pub survey: Survey,
    /// The checked launch changed some of its bytes.
    pub changed: bool,
    /// This many elements still held the poison after each of two launches with different poisons.
    pub unwritten: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub buffer: BufferId,
    pub passed: bool,
    /// The check passed, but a wrong kernel would pass it too.
    pub weak: bool,
    /// This is the tolerance that was applied. A default `atol` is lowered for very small expected values.
    pub tolerance: Tolerance,
    /// With this limit the buffer was judged as a whole, and `tolerance` did not count.
    pub rel_l2_limit: Option<f64>,
    /// This is the most that the allowance for sums added to any element's `atol`.
    pub sum_allowance: Option<f64>,
    pub comparison: Comparison,
    /// This names the function that judged the buffer. Nothing was compared then, and no tolerance applied.
    pub judge: Option<String>,
}

/// A limit that the command line set for a result, such as `--max-registers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// This is the flag without its dashes, such as `max-registers`.
    pub name: String,
    pub limit: f64,
    pub value: Option<f64>,
    /// This is `None` where this machine cannot tell.
    pub passed: Option<bool>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub kind: DeviceKind,
    pub name: String,
    /// This is the GPU itself, or the one that the CPU device models.
    pub gpu: Gpu,
    pub driver: Option<String>,
    /// This says why `--device auto` did not take a GPU.
    pub fallback_reason: Option<String>,
    /// Only one process at a time may use this GPU.
    pub is_exclusive: bool,
    pub ceilings: Option<Ceilings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    Cuda,
    Cpu,
    Hip,
}

impl DeviceInfo {
    /// Returns whether this is a real GPU, which runs machine code and takes times, and not a model of one.
    pub fn is_gpu(&self) -> bool {
        self.kind != DeviceKind::Cpu
    }
}

impl DeviceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
            Self::Hip => "hip",
        }
    }
}
