//! Why a variant is as fast as it is, and the figures that say so.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Counters, Profile, Stalls, Timeline};
use crate::diagnostic::{Diagnostic, Place};

/// What the probes of one step found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub counters: Option<Counters>,
    pub stalls: Option<Arc<Stalls>>,
    pub timeline: Option<Arc<Timeline>>,
    pub profile: Option<Arc<Profile>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// This is a sentence on what changed since the baseline. There is none if the time did not change.
    pub change: Option<String>,
    /// This is a sentence on what limits the launch.
    pub limit: Option<String>,
    /// This is the line that `limit` names, if it names one.
    pub limit_place: Option<Place>,
    /// The first of these is the one that `change` names. Each is large enough to account for the change.
    pub reasons: Vec<Reason>,
    /// This is the position of the step that the sentences are about.
    pub step: usize,
    /// More figures are on their way, or would have been if a newer save had not come.
    pub is_partial: bool,
    /// These have an item for each step of the variant, and of its baseline.
    pub figures: Vec<Figures>,
    pub baseline_figures: Vec<Figures>,
    /// These say which figures could not be had, and why.
    pub missing: Vec<Diagnostic>,
}

/// One thing that differs between a launch and its baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub cause: Cause,
    pub basis: Basis,
    /// It is the variant that has more of the cause, and not its baseline.
    pub is_for_the_worse: bool,
    /// This is a clause with the figures, such as `shared-memory bank conflicts rose from 0 to 16.3 M`.
    pub words: String,
    /// This is in the variant's own files. A line that only the baseline has is named in `words`.
    pub place: Option<Place>,
}

/// The causes of a change in time. Those from `Imbalance` on may be the effect of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Spills,
    Divergence,
    ContendedAtomics,
    UncoalescedAccess,
    BankConflicts,
    Occupancy,
    TailWave,
    Imbalance,
    Traffic,
    StarvedPipeline,
    Instructions,
    Waiting,
}

/// Where a figure comes from. JSON documents have these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Counters,
    Stalls,
    Timeline,
    Profile,
    /// These are the kernel's resources and the launch's dimensions.
    Compiler,
}

impl Figures {
    /// Takes each kind of figure that `other` has.
    pub fn add(&mut self, other: &Self) {
        self.counters = other.counters.clone().or(self.counters.take());
        self.stalls = other.stalls.clone().or(self.stalls.take());
        self.timeline = other.timeline.clone().or(self.timeline.take());
        self.profile = other.profile.clone().or(self.profile.take());
    }
}

impl Explanation {
    /// Returns the change and the limit as one text, or `None` if there is nothing to say.
    pub fn sentence(&self) -> Option<String> {
        let parts = Vec::from_iter(self.change.iter().chain(&self.limit).map(String::as_str));
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    /// Returns the figures of the baseline's step at this position, if the two have as many steps.
    pub fn baseline_of(&self, step: usize) -> Option<&Figures> {
        self.baseline_figures.get(step).filter(|_| self.baseline_figures.len() == self.figures.len())
    }

    /// Returns whether the sentence is sure enough to show. Until all the figures have come, a direct cause may yet take
    /// the place of a symptom.
    pub fn is_ready(&self) -> bool {
        let has_cause = self.reason().is_some_and(|reason| !reason.cause.is_symptom());
        self.sentence().is_some() && (!self.is_partial || self.change.is_none() || has_cause)
    }

    pub fn reason(&self) -> Option<&Reason> {
        self.reasons.first()
    }
}

impl Cause {
    /// Returns its name in JSON, which never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spills => "spills",
            Self::Divergence => "divergence",
            Self::ContendedAtomics => "contended_atomics",
            Self::UncoalescedAccess => "uncoalesced_access",
            Self::BankConflicts => "bank_conflicts",
            Self::Occupancy => "occupancy",
            Self::TailWave => "tail_wave",
            Self::Imbalance => "imbalance",
            Self::Traffic => "traffic",
            Self::StarvedPipeline => "starved_pipeline",
            Self::Instructions => "instructions",
            Self::Waiting => "waiting",
        }
    }

    /// Returns whether it may be no more than the effect of another cause, as spills raise the traffic.
    pub fn is_symptom(self) -> bool {
        self >= Self::Imbalance
    }
}

impl Basis {
    /// Returns whether the figure was taken from a running GPU.
    pub fn is_measured(self) -> bool {
        !matches!(self, Self::Profile | Self::Compiler)
    }
}
