//! The variant and the step of one report that the panes show.

use std::sync::Arc;

use crate::ids::VariantId;
use crate::kernel::Artifact;
use crate::lab::{Prepared, Report};
use crate::outcome::{LaunchReport, VariantResult};
use crate::plan::{Step, Variant};

/// One report, narrowed to the selected variant and step.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub report: &'a Report,
    pub prepared: &'a Prepared,
    pub variant_id: VariantId,
    pub variant: &'a Variant,
    pub step_index: usize,
    pub result: Option<&'a VariantResult>,
}

/// A selection that holds its report, so that another thread can use it.
pub struct OwnedSelection {
    report: Arc<Report>,
    variant: VariantId,
    step: usize,
}

impl OwnedSelection {
    pub(super) fn new(report: Arc<Report>, variant: VariantId, step: usize) -> Self {
        Self { report, variant, step }
    }

    pub fn get(&self) -> Option<Selection<'_>> {
        Selection::of(&self.report, self.variant, self.step)
    }
}

impl<'a> Selection<'a> {
    pub(super) fn of(report: &'a Report, variant: VariantId, step: usize) -> Option<Self> {
        let prepared = report.prepared.as_deref()?;
        let variant_id = variant.min(VariantId(prepared.plan.variants.len().checked_sub(1)?));
        let variant = &prepared.plan.variants[variant_id];
        let step_index = step.min(variant.steps.len().saturating_sub(1));
        Some(Selection {
            report,
            prepared,
            variant_id,
            variant,
            step_index,
            result: report.results.get(variant_id.0),
        })
    }

    pub fn step(&self) -> Option<&'a Step> {
        self.variant.steps.get(self.step_index)
    }

    pub fn launch(&self) -> Option<&'a LaunchReport> {
        self.result?.launches.get(self.step_index)
    }

    /// Returns the build artifact that a step launches, if it launches a kernel.
    pub fn artifact(&self) -> Option<&'a Arc<Artifact>> {
        self.prepared.artifact_of(self.step()?)
    }

    /// Returns the baseline's name, such as `run 13` or a variant's name.
    pub fn baseline_name(&self) -> String {
        format!("{}{}", if self.report.pinned { "pinned " } else { "" }, self.report.baseline_name())
    }

    /// Returns the names of the variant and the step, where there are several to tell apart.
    pub fn label(&self) -> String {
        let mut names = Vec::from_iter(self.variant.name.as_deref());
        if self.variant.steps.len() > 1
            && let Some(step) = self.step()
        {
            names.push(&step.name);
        }
        names.join(" · ")
    }
}
