//! Notices outputs that stay the same whatever the inputs, so that a kernel which only stores them would pass.

use super::{Attempt, Change};
use crate::diagnostic::{Code, Diagnostic};
use crate::outcome::VariantResult;
use crate::text::counted;

/// An output with few possible values may repeat by chance in fewer trials than this.
const MIN_TRIALS: u64 = 2;

/// What the trials with new inputs have shown, at the workspace's own size.
pub(super) struct Dependence {
    /// For each variant, these are the digests of its checked outputs, or `None` once a trial has given others.
    unvaried: Vec<Option<Vec<u64>>>,
    trials: u64,
}

impl Dependence {
    pub fn new(first: &Attempt) -> Self {
        Self {
            unvaried: first.results.iter().flatten().map(|result| Some(digests(result))).collect(),
            trials: 0,
        }
    }

    /// Takes account of a trial that passed.
    pub fn note(&mut self, attempt: &Attempt) {
        if attempt.trial.size != 0 || !attempt.trial.changes.has(Change::Inputs) {
            return;
        }
        self.trials += 1;
        for (known, result) in self.unvaried.iter_mut().zip(attempt.results.iter().flatten()) {
            known.take_if(|known| *known != digests(result));
        }
    }

    /// Marks a check as weak in each variant of the first trial whose outputs never varied.
    pub fn warn(&self, first: &mut Attempt) {
        if self.trials < MIN_TRIALS {
            return;
        }
        let variants = first.planned.plan.variants.iter().zip(first.results.iter_mut().flatten());
        for ((variant, result), unvaried) in variants.zip(&self.unvaried) {
            let is_known_weak = result.checks.iter().any(|report| report.weak);
            let mut candidates = variant.checks.iter().filter(|check| !check.is_stated_outright());
            let Some(check) = candidates.find(|check| result.buffers[check.buffer].changed) else { continue };
            if unvaried.is_none() || is_known_weak {
                continue;
            }
            for report in result.checks.iter_mut().filter(|report| report.buffer == check.buffer) {
                report.weak = true;
            }
            let message = format!(
                "the check of `{}` is weak: the very same values passed for {} of inputs",
                variant.buffers[check.buffer].name,
                counted(self.trials + 1, "set")
            );
            let help = "the kernel may ignore its inputs: give a tighter tolerance, or inputs that move the answer more";
            result
                .diagnostics
                .push(Diagnostic::warning(Code::WeakCheck, message).help(help).at(check.place.clone()));
        }
    }
}

fn digests(result: &VariantResult) -> Vec<u64> {
    let checked = result.checks.iter().map(|check| &result.buffers[check.buffer]);
    checked.filter(|buffer| buffer.changed).map(|buffer| buffer.survey.digest).collect()
}
