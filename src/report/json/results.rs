//! Defines the JSON forms of checks, groups, gates and buffer statistics.

use serde::Serialize;

use crate::outcome::{self, BufferReport, CheckReport, GroupReport, VariantResult};
use crate::plan::{self, Variant};
use crate::reference::Mismatch;

#[derive(Serialize)]
pub struct Check {
    buffer: String,
    passed: bool,
    weak: bool,
    judge: Option<String>,
    compared: u64,
    failed: u64,
    rtol: f64,
    atol: f64,
    sum_allowance: Option<f64>,
    rel_l2_limit: Option<f64>,
    max_abs_error: f64,
    rel_l2: f64,
    first: Option<Element>,
    worst: Option<Element>,
}

/// One mismatched element. Its values are text, because JSON has no NaN and many readers round 64-bit integers.
#[derive(Serialize)]
struct Element {
    index: u64,
    got: String,
    want: String,
}

#[derive(Serialize)]
pub struct Buffer {
    name: String,
    #[serde(rename = "type")]
    dtype: &'static str,
    shape: Vec<u64>,
    changed: bool,
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    nans: u64,
    infinities: u64,
    unwritten: u64,
    digest: String,
}

#[derive(Serialize)]
pub struct Group {
    name: Option<String>,
    steps: Vec<usize>,
    repeat: u32,
    until: Option<String>,
    rounds: u32,
    ran_out: bool,
    timed_rounds: Option<[u32; 2]>,
}

impl From<(&plan::Group, &GroupReport)> for Group {
    fn from((group, report): (&plan::Group, &GroupReport)) -> Self {
        Self {
            name: group.name.clone(),
            steps: group.steps.clone().collect(),
            repeat: group.repeat,
            until: group.until.as_ref().map(|until| until.text.clone()),
            rounds: report.rounds,
            ran_out: report.ran_out,
            timed_rounds: report.timed_rounds,
        }
    }
}

#[derive(Serialize)]
pub struct Gate {
    name: String,
    limit: f64,
    value: Option<f64>,
    passed: Option<bool>,
    message: String,
}

impl From<&outcome::Gate> for Gate {
    fn from(gate: &outcome::Gate) -> Self {
        let outcome::Gate { name, limit, value, passed, message } = gate.clone();
        Self { name, limit, value, passed, message }
    }
}

impl Check {
    pub fn of(variant: &Variant, result: &VariantResult, check: &CheckReport) -> Self {
        let buffer = &variant.buffers[check.buffer];
        let comparison = &check.comparison;
        let element = |Mismatch { index, got, want }| Element {
            index,
            got: buffer.dtype().show(got),
            want: buffer.dtype().show(want),
        };
        Self {
            buffer: buffer.name.clone(),
            passed: check.passed && !result.has_failed_later(variant, check.buffer),
            weak: check.weak,
            judge: check.judge.clone(),
            sum_allowance: check.sum_allowance,
            rel_l2_limit: check.rel_l2_limit,
            compared: comparison.compared,
            failed: comparison.failed,
            rtol: check.tolerance.rtol,
            atol: check.tolerance.atol,
            max_abs_error: comparison.max_abs_error,
            rel_l2: comparison.rel_l2(),
            first: comparison.first.map(element),
            worst: comparison.worst.map(element),
        }
    }
}

impl From<(&plan::Buffer, &BufferReport)> for Buffer {
    fn from((buffer, report): (&plan::Buffer, &BufferReport)) -> Self {
        let survey = &report.survey;
        Self {
            name: buffer.name.clone(),
            dtype: buffer.dtype().name(),
            shape: buffer.scalar_shape(),
            changed: report.changed,
            min: survey.min,
            max: survey.max,
            mean: survey.mean(),
            nans: survey.nans,
            infinities: survey.infinities,
            unwritten: report.unwritten,
            digest: format!("{:016x}", survey.digest),
        }
    }
}
