//! What the Timing pane's history keeps of each earlier run.

use super::{assurance, median_us};
use crate::diagnostic::Status;
use crate::lab::Report;
use crate::outcome::Assurance;
use crate::plan::Variant;

/// What the history chart needs of an earlier run.
pub struct PastRun {
    pub number: u64,
    pub status: Status,
    pub assurance: Assurance,
    variants: Vec<PastVariant>,
}

/// How one variant ended in an earlier run.
struct PastVariant {
    name: Option<String>,
    status: Status,
    median_us: Option<f64>,
}

impl PastRun {
    pub(super) fn of(report: &Report) -> Self {
        let variants = report.variants().map(|(variant, result)| PastVariant {
            name: variant.name.clone(),
            status: report.status_of(result),
            median_us: median_us(result),
        });
        Self {
            number: report.number,
            status: report.status,
            assurance: assurance(report),
            variants: variants.collect(),
        }
    }

    /// Returns a variant's status and median time in this run.
    pub fn outcome(&self, variant: &Variant) -> (Status, Option<f64>) {
        let found = self.variants.iter().find(|past| past.name == variant.name);
        found.map_or((self.status, None), |past| (past.status, past.median_us))
    }
}
