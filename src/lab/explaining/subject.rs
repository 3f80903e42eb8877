//! Pairs each variant of a report with its baseline, and describes the two to `explain`.

use std::sync::Arc;

use crate::blob::{Blob, ContentId};
use crate::diagnostic::Status;
use crate::explain::{self, Baseline, Launch, Places, Subject, Times};
use crate::gpu::{Geometry, Occupancy, Resources};
use crate::lab::{Prepared, Report};
use crate::outcome::{Explanation, Figures, VariantResult};
use crate::plan::{Cache, Variant};

/// A variant that ran to its end, and the one that it was compared with.
pub struct Compared<'a> {
    /// This is the position of its result.
    pub position: usize,
    pub own: Target<'a>,
    pub baseline: Option<Target<'a>>,
}

/// A variant to probe.
pub struct Target<'a> {
    pub variant: &'a Variant,
    prepared: &'a Prepared,
    pub cache: Cache,
    /// This is equal for two targets whose figures would be.
    pub key: ContentId,
    /// These are what the run itself found for each step, which is at most a profile.
    pub known_figures: Vec<Figures>,
    /// It is a variant of the run itself, and not of an earlier one.
    pub is_in_run: bool,
}

/// Explains those changes in time that the run's own findings can, with no probe.
pub fn add_explanations(report: &mut Report) {
    if !report.results.iter().any(VariantResult::has_changed_speed) {
        return;
    }
    let mut explanations = Vec::new();
    for pair in compared_variants(report) {
        // The candidates of a `gemm` are unrelated kernels, whose resources alone say little.
        if let Some(baseline) = &pair.baseline
            && report.results[pair.position].has_changed_speed()
            && pair.own.variant.gemms.is_empty()
        {
            let explanation =
                pair.explain(report, pair.own.known_figures.clone(), baseline.known_figures.clone());
            if explanation.reason().is_some() {
                explanations.push((pair.position, explanation));
            }
        }
    }
    for (position, explanation) in explanations {
        report.results[position].explanation = Some(explanation);
    }
}

/// Lists the variants that have launches to explain.
pub fn compared_variants(report: &Report) -> Vec<Compared<'_>> {
    let Some(prepared) = report.prepared.as_deref() else { return Vec::new() };
    let cache = prepared.plan.timing.cache;
    let has_launches = |variant: &Variant, result: &VariantResult| {
        result.status <= Status::Failed
            && !variant.steps.is_empty()
            && result.launches.len() == variant.steps.len()
    };
    let mut all = Vec::new();
    for (position, (variant, result)) in report.variants().enumerate() {
        if !has_launches(variant, result) {
            continue;
        }
        let baseline = match (&result.contrast, &report.baseline_prepared) {
            (None, _) => None,
            (Some(_), Some(earlier)) => {
                let namesake = earlier.plan.variants.iter().find(|other| other.name == variant.name);
                namesake.map(|namesake| Target::new(namesake, earlier, cache, None))
            }
            (Some(_), None) => {
                let first = report.variants().find(|(other, _)| other.rival.is_none());
                let first = first.filter(|(first, result)| has_launches(first, result));
                first.map(|(first, result)| Target::new(first, prepared, cache, Some(result)))
            }
        };
        let baseline = baseline.filter(|baseline| !baseline.variant.steps.is_empty());
        all.push(Compared { position, own: Target::new(variant, prepared, cache, Some(result)), baseline });
    }
    all
}

impl<'a> Compared<'a> {
    pub fn targets(&self) -> impl Iterator<Item = &Target<'a>> {
        std::iter::once(&self.own).chain(&self.baseline)
    }

    pub fn explain(
        &self,
        report: &Report,
        figures: Vec<Figures>,
        baseline_figures: Vec<Figures>,
    ) -> Explanation {
        let Some(device) = &report.device else { return Explanation::default() };
        let result = &report.results[self.position];
        let loaded =
            result.launches.iter().map(|launch| (launch.geometry, launch.resources, &launch.occupancy));
        let baseline = self.baseline.as_ref().zip(result.contrast.as_ref()).map(|(target, contrast)| {
            let loaded = contrast.baseline_launches.iter().zip(&contrast.baseline_resources);
            let loaded = loaded.map(|((geometry, occupancy), resources)| (*geometry, *resources, occupancy));
            let launches = target.launches(loaded, &baseline_figures, result);
            let difference = explain::difference(target.variant, self.own.variant);
            Baseline { name: report.baseline_name(), launches, change: contrast.change, difference }
        });
        let times = result.timing.as_ref().map(|timing| Times {
            total_us: timing.summary.median,
            steps_us: timing.steps.iter().map(|step| step.median).collect(),
            clock_mhz: timing.clocks.as_ref().map(|clocks| clocks.sm_mhz.1.into()).filter(|mhz| *mhz > 0.0),
        });
        let explanation = explain::explain(&Subject {
            gpu: &device.gpu,
            ceilings: device.ceilings,
            launches: self.own.launches(loaded, &figures, result),
            times,
            work: self.own.variant.work,
            baseline,
        });
        Explanation { figures, baseline_figures, ..explanation }
    }
}

impl<'a> Target<'a> {
    fn new(
        variant: &'a Variant,
        prepared: &'a Prepared,
        cache: Cache,
        result: Option<&VariantResult>,
    ) -> Self {
        let mut known_figures = vec![Figures::default(); variant.steps.len()];
        for (figures, launch) in
            known_figures.iter_mut().zip(result.iter().flat_map(|result| &result.launches))
        {
            figures.profile = launch.profile.clone().map(Arc::new);
        }
        Self {
            variant,
            prepared,
            cache,
            key: ContentId::of_value(&(variant, cache)),
            known_figures,
            is_in_run: result.is_some(),
        }
    }

    pub fn blobs(&self) -> Vec<Blob> {
        self.prepared.blobs.iter().cloned().collect()
    }

    /// Describes each step. `result` gives the rounds of groups whose number is known only once they have run.
    fn launches<'b>(
        &'b self,
        loaded: impl Iterator<Item = (Geometry, Resources, &'b Occupancy)>,
        figures: &'b [Figures],
        result: &VariantResult,
    ) -> Vec<Launch<'b>> {
        let mut launches = Vec::new();
        for (position, (step, ((geometry, resources, occupancy), figures))) in
            self.variant.steps.iter().zip(loaded.zip(figures)).enumerate()
        {
            let artifact = self.prepared.artifact_of(step);
            let group =
                self.variant.groups.iter().enumerate().find(|(_, group)| group.steps.contains(&position));
            let rounds = group.map_or(1, |(index, group)| match (&group.until, result.groups.get(index)) {
                (Some(_), Some(ran)) => ran.rounds,
                _ => group.repeat,
            });
            let in_source = artifact.and_then(|artifact| artifact.definitions().remove(step.symbol()));
            launches.push(Launch {
                name: &step.name,
                count: (f64::from(step.repeat) * f64::from(rounds)).max(1.0),
                is_in_group: group.is_some(),
                geometry,
                resources,
                occupancy,
                figures,
                sources: artifact.map_or(&[], |artifact| &artifact.sources),
                ptx: artifact.and_then(|artifact| artifact.ptx.as_ref()),
                places: Places {
                    shared: step.place.clone(),
                    grid: step.grid_place.clone(),
                    block: step.block_place.clone(),
                    kernel: in_source.or_else(|| step.entry()?.place.clone()),
                },
            });
        }
        launches
    }
}
