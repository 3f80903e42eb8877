//! The JSON document of `klab run`. Its fields are a promise, so it has types of its own. docs/commands.md lists them.

mod diagnostic;
mod launch;
mod profile;
mod results;
mod stored;
mod sweep;
mod timing;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::lab::{Replayed, Report};
use crate::outcome::{self, DeviceInfo};
use crate::plan::Variant;
use crate::store::Saved;
pub use diagnostic::Diagnostic;
pub use stored::{Diff, History};
pub use sweep::Sweep;

#[derive(Serialize)]
pub struct Document {
    version: u32,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    file: String,
    variant: Option<String>,
    status: &'static str,
    device: Option<Device>,
    vars: BTreeMap<String, String>,
    checks: Vec<results::Check>,
    buffers: Vec<results::Buffer>,
    printed: String,
    launches: Vec<launch::Launch>,
    timing: Option<timing::Timing>,
    baseline: Option<timing::Baseline>,
    gates: Vec<results::Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<stored::Replay>,
    checked_launch_ms: Option<f64>,
    latency_ms: f64,
    diagnostics: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct Device {
    kind: &'static str,
    name: String,
    gpu: String,
    arch: String,
    driver: Option<String>,
    fallback_reason: Option<String>,
    copy_bytes_per_second: Option<f64>,
    f32_flops_per_second: Option<f64>,
}

impl Document {
    pub fn of<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Self {
        let runs = reports.into_iter().flat_map(|report| match report.runs.is_empty() {
            true => vec![Run::unlaunched(report)],
            false => report.variants().map(|(variant, run)| Run::of(report, variant, run)).collect(),
        });
        Self { version: 1, runs: runs.collect() }
    }

    /// For the document of one report.
    pub fn replayed(mut self, saved: &Saved, report: &Report, replayed: &[Replayed]) -> Self {
        for (run, replayed) in self.runs.iter_mut().zip(replayed) {
            run.replay =
                Some(stored::Replay::of(saved, report.device.as_ref().map(super::words::device), replayed));
        }
        self
    }
}

impl Run {
    fn unlaunched(report: &Report) -> Self {
        Self {
            file: report.path.display().to_string(),
            variant: None,
            status: report.status.name(),
            device: report.device.as_ref().map(Device::from),
            vars: BTreeMap::new(),
            checks: Vec::new(),
            buffers: Vec::new(),
            printed: String::new(),
            launches: Vec::new(),
            timing: None,
            baseline: None,
            gates: Vec::new(),
            replay: None,
            checked_launch_ms: None,
            latency_ms: report.latency.as_secs_f64() * 1e3,
            diagnostics: report.diagnostics.iter().map(Diagnostic::from).collect(),
        }
    }

    fn of(report: &Report, variant: &Variant, run: &outcome::Run) -> Self {
        Self {
            variant: variant.name.clone(),
            status: report.status_of(run).name(),
            vars: variant.vars.iter().cloned().collect(),
            checks: run.checks.iter().map(|check| results::Check::of(variant, check)).collect(),
            buffers: variant.buffers.iter().zip(&run.buffers).map(results::Buffer::from).collect(),
            printed: run.printed.clone(),
            launches: launch::Launch::all(variant, run),
            timing: run.timing.as_ref().map(|timing| timing::Timing::of(timing, variant.work)),
            baseline: run.contrast.as_ref().map(|contrast| timing::Baseline::of(contrast, report)),
            gates: run.gates.iter().map(results::Gate::from).collect(),
            checked_launch_ms: (!run.buffers.is_empty()).then_some(run.wall_ms),
            diagnostics: report.diagnostics.iter().chain(&run.diagnostics).map(Diagnostic::from).collect(),
            ..Self::unlaunched(report)
        }
    }
}

impl From<&DeviceInfo> for Device {
    fn from(device: &DeviceInfo) -> Self {
        Self {
            kind: device.kind.name(),
            name: device.name.clone(),
            gpu: device.gpu.name.clone(),
            arch: device.gpu.arch.to_string(),
            driver: device.driver.clone(),
            fallback_reason: device.fallback_reason.clone(),
            copy_bytes_per_second: device.ceilings.map(|ceilings| ceilings.bytes_per_second),
            f32_flops_per_second: device.ceilings.map(|ceilings| ceilings.flops_per_second),
        }
    }
}
