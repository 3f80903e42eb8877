//! Gates, which are the limits that `klab run` holds a result to. A slowdown counts only when more than one
//! *round*, each in new processes, shows it. docs/ci.md gives the rule.

use std::sync::Arc;
use std::time::Instant;

use super::{Event, Report, Session};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::gpu::{Gpu, Resources};
use crate::measure::Change;
use crate::outcome::{Gate, LaunchReport, VariantResult};
use crate::plan::Step;
use crate::toolkit::{self, Wheel};

const MAX_ROUNDS: usize = 3;

/// The limits that the gate flags set. Slowdown and occupancy are fractions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub slowdown: Option<f64>,
    pub registers: Option<u64>,
    pub spill_bytes: Option<u64>,
    pub shared_bytes: Option<u64>,
    pub occupancy: Option<f64>,
}

/// Where the rounds so far put a slowdown, relative to its limit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Finding {
    Within,
    Beyond,
    Unsure,
}

impl Limits {
    /// Holds the last run to the limits, and repeats it in new processes if a slowdown needs confirming.
    pub fn enforce(&self, session: &mut Session, mut report: Report, emit: &dyn Fn(Event)) -> Report {
        if let Some(limit) = self.slowdown {
            report = slowdown(session, report, limit, emit);
        }
        if let (Some(prepared), Some(device)) = (&report.prepared, &report.device) {
            for (variant, result) in prepared.plan.variants.iter().zip(&mut report.results) {
                for (step, launch) in variant.steps.iter().zip(result.launches.clone()) {
                    self.check_resources(step, &launch, &device.gpu, result);
                }
            }
        }
        report.status = report.results.iter().map(|result| result.status).fold(report.status, Status::max);
        report
    }

    fn check_resources(&self, step: &Step, launch: &LaunchReport, gpu: &Gpu, result: &mut VariantResult) {
        let resources = &launch.resources;
        let shared = resources.static_shared.saturating_add(launch.geometry.shared);
        let ceilings = [
            ("max-registers", self.registers, resources.registers(), "registers"),
            ("max-spills", self.spill_bytes, resources.spill_bytes(), "bytes of spills"),
            ("max-shared", self.shared_bytes, Some(shared), "bytes of shared memory"),
        ];
        let mut add_gate = |gate: Gate| {
            let error = Diagnostic::error(Code::GateFailed, &gate.message).at(step.place.clone());
            match gate.passed {
                Some(true) => {}
                Some(false) => result.fail(Failure::failed(error)),
                None => {
                    let install = toolkit::cuda::how_to_install(&[Wheel::Ptxas], Some(&gpu.arch));
                    let help = format!("only a GPU's driver or ptxas can tell; for ptxas, {install}");
                    result.fail(Failure::unavailable(error.help(help)));
                }
            }
            result.gates.push(gate);
        };
        for (name, limit, used, unit) in ceilings {
            let Some(limit) = limit else { continue };
            let passed = used.map(|used| u64::from(used) <= limit);
            let used_words = used.map_or("an unknown number of".into(), |used| used.to_string());
            let message = format!("`{}` uses {used_words} {unit}; --{name} is {limit}", step.name);
            add_gate(Gate {
                name: name.into(),
                limit: limit as f64,
                value: used.map(f64::from),
                passed,
                message,
            });
        }
        if let Some(limit) = self.occupancy {
            // Without a register count, the figure is an upper bound.
            let best = launch.occupancy.fraction();
            let with_most_registers =
                || gpu.occupancy(&Resources::nvidia(Some(255), resources.static_shared), &launch.geometry);
            let known = resources.registers().is_some();
            let passed =
                (known || best < limit || with_most_registers().fraction() >= limit).then_some(best >= limit);
            let bound = if known { "" } else { "at most " };
            let [value, wanted] = [best, limit].map(percent);
            let message =
                format!("`{}` has an occupancy of {bound}{value}; --min-occupancy is {wanted}", step.name);
            add_gate(Gate {
                name: "min-occupancy".into(),
                limit,
                value: known.then_some(best),
                passed,
                message,
            });
        }
    }
}

fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e4).round() / 100.0)
}

/// Repeats the run until each variant's slowdown is decided or the rounds are used up, and adds its gate.
fn slowdown(session: &mut Session, mut report: Report, limit: f64, emit: &dyn Fn(Event)) -> Report {
    if report.device.as_ref().is_some_and(|device| !device.is_gpu()) && !report.results.is_empty() {
        let error = Diagnostic::error(
            Code::Unsupported,
            "`--max-slowdown` needs a GPU: the CPU device takes no times",
        )
        .help(
            "without a GPU, gate on `--max-registers`, `--max-spills`, `--max-shared` and `--min-occupancy`",
        );
        return report.failing(Failure::unavailable(error));
    }
    let Some(stored) = &session.stored_baseline else { return report };
    let expected: Vec<bool> =
        report.variants().map(|(variant, _)| stored.has(variant) && variant.rival.is_none()).collect();
    let baseline = stored.label().to_owned();
    let mut rounds: Vec<Vec<Change>> = vec![Vec::new(); report.results.len()];
    for round in 1..=MAX_ROUNDS {
        for (changes, result) in rounds.iter_mut().zip(&report.results) {
            if report.stored_baseline.is_some()
                && let Some(contrast) = &result.contrast
            {
                changes.extend(contrast.change);
            }
        }
        let open = |(index, result): (usize, &VariantResult)| {
            expected.get(index) == Some(&true)
                && has_time_to_judge(result)
                && judge_rounds(&rounds[index], limit) == Finding::Unsure
        };
        if round == MAX_ROUNDS || !report.results.iter().enumerate().any(open) {
            break;
        }
        emit(Event::Log(format!(
            "{}: timing it against {baseline} again, in fresh processes",
            report.path.display()
        )));
        // Opening the device again starts a new worker.
        session.set_device(session.options.device.clone());
        let Ok(again) = session.run(&report.path.clone(), Vec::new(), Instant::now(), emit) else { break };
        let earlier = std::mem::replace(&mut report, Arc::unwrap_or_clone(again));
        keep_failures(earlier.results, &mut report.results);
    }
    for ((result, changes), expected) in report.results.iter_mut().zip(&rounds).zip(expected) {
        if expected && has_time_to_judge(result) {
            add_slowdown_gate(result, changes, limit, &baseline);
        }
    }
    report
}

/// Returns whether the gate applies to a result. One that lost its time by being wrong has failed already.
fn has_time_to_judge(result: &VariantResult) -> bool {
    result.status == Status::Passed || (result.status == Status::Failed && result.timing.is_some())
}

/// Fails each result that ended worse in the round before, so that a kernel with a race gets no second chance.
fn keep_failures(earlier: Vec<VariantResult>, results: &mut [VariantResult]) {
    for (earlier, result) in earlier.into_iter().zip(results) {
        if earlier.status > result.status {
            let errors = earlier.diagnostics.into_iter().filter(Diagnostic::is_error);
            result.fail(Failure { status: earlier.status, diagnostics: errors.collect() });
            let message =
                "that error is from an earlier run for `--max-slowdown`, and the last run did not repeat it";
            result.diagnostics.push(Diagnostic::note(Code::ResultVaries, message));
        }
    }
}

/// Judges a slowdown from `changes`, which holds one measurement for each round.
fn judge_rounds(changes: &[Change], limit: f64) -> Finding {
    let surely_over = changes.iter().filter(|change| change.low > limit).count();
    let always_over = changes.iter().all(|change| change.estimate > limit && change.low > 0.0);
    let all_in = changes.len() == MAX_ROUNDS;
    if changes.iter().any(|change| change.high <= limit) {
        Finding::Within
    } else if surely_over >= 2 || all_in && always_over {
        Finding::Beyond
    } else {
        Finding::Unsure
    }
}

fn add_slowdown_gate(result: &mut VariantResult, changes: &[Change], limit: f64, baseline: &str) {
    let figures: Vec<_> = changes.iter().map(|change| format!("{:+.1}%", change.estimate * 100.0)).collect();
    let figures = if figures.is_empty() { "no time".into() } else { figures.join(", then ") };
    let message = format!("{figures} against {baseline}; --max-slowdown is {}", percent(limit));
    let passed = match judge_rounds(changes, limit) {
        Finding::Within => Some(true),
        Finding::Beyond => {
            result.fail(Failure::failed(Diagnostic::error(
                Code::GateFailed,
                format!("slower, confirmed in fresh processes: {message}"),
            )));
            Some(false)
        }
        Finding::Unsure if changes.iter().all(|change| !change.high.is_finite()) => {
            let error =
                Diagnostic::error(Code::NoBaseline, format!("it could not be timed against {baseline}"));
            result.fail(Failure::unavailable(
                error.help("both must run on this GPU, with at least 5 `samples`"),
            ));
            None
        }
        Finding::Unsure => {
            let warning = Diagnostic::warning(
                Code::GateUndecided,
                format!("cannot tell whether it is within the limit: {message}"),
            );
            result
                .diagnostics
                .push(warning.help("it is near the limit, or the GPU is busy: raise `timing.budget`"));
            None
        }
    };
    let value = changes.last().map(|change| change.estimate);
    result.gates.push(Gate { name: "max-slowdown".into(), limit, value, passed, message });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Verdict;

    #[test]
    fn a_slowdown_counts_only_once_other_processes_see_it_too() {
        use Finding::*;
        // The estimate and the reach of its interval, in percent.
        type Round = (f64, f64);
        let cases: [(&[Round], Finding, Status); 9] = [
            (&[(0.0, 0.5)], Within, Status::Passed),
            (&[(-40.0, 3.0)], Within, Status::Passed),
            (&[(10.0, 1.0)], Unsure, Status::Passed),
            (&[(10.0, 1.0), (10.0, 1.0)], Beyond, Status::Failed),
            (&[(10.0, 1.0), (1.0, 1.0)], Within, Status::Passed),
            (&[(8.0, 4.0), (7.0, 4.0), (9.0, 5.0)], Beyond, Status::Failed),
            (&[(8.0, 4.0), (4.0, 4.0), (9.0, 5.0)], Unsure, Status::Passed),
            (&[(50.0, f64::INFINITY); 3], Unsure, Status::Unavailable),
            (&[], Unsure, Status::Unavailable),
        ];
        for (rounds, finding, status) in cases {
            let change = |&(estimate, reach): &(f64, f64)| {
                let [estimate, low, high] =
                    [estimate, estimate - reach, estimate + reach].map(|it| it / 100.0);
                Change { verdict: Verdict::CannotTell, estimate, low, high }
            };
            let changes = rounds.iter().map(change).collect::<Vec<_>>();
            let mut result = VariantResult::default();
            add_slowdown_gate(&mut result, &changes, 0.05, "base");
            assert_eq!((judge_rounds(&changes, 0.05), result.status), (finding, status), "{rounds:?}");
            assert_eq!(result.diagnostics.is_empty(), finding == Within, "{rounds:?}");
        }
    }
}
