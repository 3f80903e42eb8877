//! Uses records in a session, as the baseline or as the run to replay.

use std::sync::Arc;

use super::{Prepared, Report};
use crate::blob::Blobs;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Gpu;
use crate::outcome::DeviceInfo;
use crate::plan::{Planned, Variant};
use crate::store::LoadedRecord;

/// What a run is compared with.
pub(super) struct Baseline {
    pub prepared: Arc<Prepared>,
    /// These are the variants of its plan that gave results.
    pub variants: Vec<Variant>,
}

/// A record that serves as the baseline. It is planned again only when the GPU changes.
pub struct StoredBaseline {
    saved: Arc<LoadedRecord>,
    planned: Option<(Gpu, Arc<Prepared>)>,
}

impl StoredBaseline {
    pub fn new(saved: Arc<LoadedRecord>) -> Self {
        Self { saved, planned: None }
    }

    pub fn label(&self) -> &str {
        &self.saved.label
    }

    /// Returns whether the record's variant of the same name gave a result.
    pub fn has(&self, variant: &Variant) -> bool {
        self.saved.record.variant(variant.name.as_deref()).is_some_and(|saved| saved.status.gave_results())
    }

    /// Plans the record for the report's GPU. The report gets a warning for each variant that has no baseline.
    pub(super) fn prepare(&mut self, report: &mut Report, current: &Prepared) -> Option<Baseline> {
        let device = report.device.clone()?;
        let gpu = device.gpu.clone();
        let prepared = match self.planned.take() {
            Some((planned_for, prepared)) if planned_for == gpu => prepared,
            _ => match self.saved.plan(&device, &current.blobs) {
                Ok(planned) => Arc::new(planned.into()),
                Err(failure) => {
                    report.diagnostics.extend(self.cannot_run_warning(failure));
                    return None;
                }
            },
        };
        self.planned = Some((gpu, prepared.clone()));
        for variant in current.plan.variants.iter().filter(|variant| !self.has(variant)) {
            let what =
                variant.name.as_ref().map_or("this workspace".into(), |name| format!("the variant `{name}`"));
            let label = &self.saved.label;
            report.diagnostics.push(Diagnostic::warning(
                Code::NoBaseline,
                format!("no baseline: {label} has no result for {what}"),
            ));
        }
        let variants: Vec<_> =
            prepared.plan.variants.iter().filter(|variant| self.has(variant)).cloned().collect();
        report.stored_baseline = (!variants.is_empty()).then(|| self.saved.label.clone());
        Some(Baseline { prepared, variants })
    }

    fn cannot_run_warning(&self, failure: Failure) -> Option<Diagnostic> {
        let first = failure.diagnostics.into_iter().find(Diagnostic::is_error)?;
        let message = format!("the baseline {} cannot run here: {}", self.saved.label, first.message);
        Some(Diagnostic { help: first.help, ..Diagnostic::warning(Code::NoBaseline, message) })
    }
}

impl From<Planned> for Prepared {
    fn from(planned: Planned) -> Self {
        Self {
            plan: planned.plan,
            artifacts: planned.artifacts,
            blobs: planned.blobs,
            gathered: Default::default(),
        }
    }
}

/// Plans a record, which takes the place of reading and building a workspace.
pub(super) fn prepare_replay(
    saved: &LoadedRecord,
    report: &mut Report,
    device: &DeviceInfo,
) -> Result<Arc<Prepared>, Failure> {
    let mut planned = saved.plan(device, &Blobs::default())?;
    report.diagnostics = std::mem::take(&mut planned.warnings);
    Ok(report.prepared.insert(Arc::new(planned.into())).clone())
}
