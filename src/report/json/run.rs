//! Defines the JSON document of `klab run`, which `save`, `replay` and `gemm` print too.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Diagnostic, Document, launch, results, stored, timing};
use crate::kernel;
use crate::lab::{Replayed, Report};
use crate::outcome::{self, DeviceInfo};
use crate::plan::Variant;
use crate::report::case::{Case, worst_status};
use crate::report::{rivals, roofline, words};
use crate::store::LoadedRecord;

#[derive(Serialize)]
pub struct Runs {
    runs: Vec<Run>,
}

/// One item of `runs`: the result of one variant, or a workspace in which nothing ran.
#[derive(Serialize)]
struct Run {
    file: String,
    variant: Option<String>,
    python: Option<String>,
    status: &'static str,
    device: Option<Device>,
    vars: BTreeMap<String, String>,
    checks: Vec<results::Check>,
    buffers: Vec<results::Buffer>,
    printed: String,
    launches: Vec<launch::LaunchJson>,
    groups: Vec<results::Group>,
    timing: Option<timing::Timing>,
    /// The time that the GEMM catalogue's rule expects of the variant's first `gemm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    predicted_us: Option<f64>,
    baseline: Option<timing::Baseline>,
    explanation: Option<super::explanation::Explanation>,
    rivals: Vec<timing::Rival>,
    /// What a Python variant's time is the time of, or why it has none.
    timed_operations: Vec<String>,
    not_timed: Option<String>,
    gates: Vec<results::Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<stored::Replay>,
    checked_launch_ms: Option<f64>,
    latency_ms: f64,
    compiled: Vec<Compiled>,
    reused: Vec<Reused>,
    /// The number of `diagnostics` that the workspace's `allow` accepts.
    allowed: usize,
    diagnostics: Vec<Diagnostic>,
}

/// How a CUDA C++ file was compiled.
#[derive(Serialize)]
pub struct Compiled {
    file: String,
    compiler: kernel::CudaCompiler,
    reason: Option<String>,
    added_flags: Vec<String>,
    compile_commands: Option<String>,
}

impl Compiled {
    pub fn of(file: &str, provenance: &kernel::Provenance) -> Self {
        let kernel::Provenance { compiler, reason, added_flags, database } = provenance.clone();
        Self { file: file.into(), compiler, reason, added_flags, compile_commands: database }
    }
}

/// A build, a compile or a command whose result came from an earlier run.
#[derive(Serialize)]
struct Reused {
    kind: &'static str,
    name: String,
}

impl From<&kernel::Reused> for Reused {
    fn from(reused: &kernel::Reused) -> Self {
        let (kind, name) = match reused {
            kernel::Reused::Build(command) => ("build", command),
            kernel::Reused::Compile(file) => ("compile", file),
            kernel::Reused::Command(command) => ("command", command),
            kernel::Reused::Function(name) => ("function", name),
        };
        Self { kind, name: name.clone() }
    }
}

#[derive(Serialize)]
pub struct Device {
    kind: &'static str,
    name: String,
    gpu: String,
    arch: String,
    driver: Option<String>,
    fallback_reason: Option<String>,
    copy_bytes_per_second: Option<f64>,
    f32_flops_per_second: Option<f64>,
    tensor_ops_per_second: Option<BTreeMap<&'static str, f64>>,
}

impl Runs {
    pub fn of(reports: &[Report]) -> Document<Self> {
        let item = |Case { report, variant_result }| match variant_result {
            Some((variant, result)) => Run::of(report, variant, result),
            None => Run::without_result(report),
        };
        Document::new(
            worst_status(reports),
            Self { runs: reports.iter().flat_map(Case::all).map(item).collect() },
        )
    }

    pub fn of_replay(report: &Report, saved: &LoadedRecord, replayed: &[Replayed]) -> Document<Self> {
        let mut document = Self::of(std::slice::from_ref(report));
        for (item, replayed) in document.fields.runs.iter_mut().zip(replayed) {
            item.replay =
                Some(stored::Replay::of(saved, report.device.as_ref().map(words::device), replayed));
        }
        document
    }
}

impl Run {
    fn without_result(report: &Report) -> Self {
        Self {
            file: report.path.display().to_string(),
            variant: None,
            python: None,
            status: report.status.name(),
            device: report.device.as_ref().map(Device::from),
            vars: BTreeMap::new(),
            checks: Vec::new(),
            buffers: Vec::new(),
            printed: String::new(),
            launches: Vec::new(),
            groups: Vec::new(),
            allowed: report.count_allowed(&[]),
            timing: None,
            predicted_us: None,
            baseline: None,
            explanation: None,
            rivals: Vec::new(),
            timed_operations: Vec::new(),
            not_timed: None,
            gates: Vec::new(),
            replay: None,
            checked_launch_ms: None,
            compiled: report
                .compiled()
                .into_iter()
                .map(|(file, provenance)| Compiled::of(file, provenance))
                .collect(),
            reused: report.reused().iter().map(Reused::from).collect(),
            latency_ms: report.latency.as_secs_f64() * 1e3,
            diagnostics: report.diagnostics.iter().map(Diagnostic::from).collect(),
        }
    }

    fn of(report: &Report, variant: &Variant, result: &outcome::VariantResult) -> Self {
        Self {
            variant: variant.name.clone(),
            python: variant.rival.as_ref().map(|rival| rival.name.clone()),
            status: report.status_of(result).name(),
            vars: variant.vars.iter().cloned().collect(),
            checks: result.checks.iter().map(|check| results::Check::of(variant, result, check)).collect(),
            buffers: variant.buffers.iter().zip(&result.buffers).map(results::Buffer::from).collect(),
            allowed: report.count_allowed(&result.diagnostics),
            printed: result.printed.clone(),
            groups: variant.groups.iter().zip(&result.groups).map(results::Group::from).collect(),
            launches: launch::LaunchJson::all(variant, result),
            timing: result.timing.as_ref().map(|timing| timing::Timing::of(timing, variant.work)),
            predicted_us: variant.gemms.first().and_then(|gemm| gemm.candidate.predicted_us),
            baseline: result.contrast.as_ref().map(|contrast| timing::Baseline::of(contrast, report)),
            explanation: result.explanation.as_ref().map(Into::into),
            rivals: result.rivals.iter().map(timing::Rival::from).collect(),
            timed_operations: rivals::timed_operations(variant, result),
            not_timed: result.untimed.clone(),
            gates: result.gates.iter().map(results::Gate::from).collect(),
            checked_launch_ms: (!result.buffers.is_empty()).then_some(result.wall_ms),
            diagnostics: report.diagnostics.iter().chain(&result.diagnostics).map(Diagnostic::from).collect(),
            ..Self::without_result(report)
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
            tensor_ops_per_second: device.ceilings.map(|ceilings| {
                roofline::tensor_ceilings(&device.gpu.arch, ceilings)
                    .map(|(operands, peak)| (operands.name(), peak))
                    .collect()
            }),
        }
    }
}
