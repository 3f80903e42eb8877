//! Applies a workspace's `allow` to what a command found, and warns of the entries that match nothing. The sanitizer's
//! errors are accepted earlier, by the runner, because they decide a variant's status.

use super::Report;
use crate::diagnostic::{Allowance, Code, Diagnostic, Severity, Status, accept};

/// What a command has looked for. An entry of `allow` is unused only if its code is among that.
#[derive(Clone, Copy)]
pub enum Search {
    /// It is sure only of what building and planning find.
    Planning,
    Run {
        sanitize: bool,
        profile: bool,
    },
    Mutants,
}

impl Report {
    fn allowances(&self) -> Vec<Allowance> {
        let first = self.prepared.as_ref().and_then(|prepared| prepared.plan.variants.first());
        first.map(|variant| variant.allow.clone()).unwrap_or_default()
    }

    /// Marks the warnings that the workspace allows.
    pub(super) fn accept_allowed(&mut self) {
        let allowances = self.allowances();
        accept(&allowances, &mut self.diagnostics);
        for result in &mut self.results {
            let profiles = result.launches.iter_mut().flat_map(|launch| &mut launch.profile);
            let findings = profiles.flat_map(|profile| &mut profile.findings);
            accept(&allowances, result.diagnostics.iter_mut().chain(findings));
        }
    }

    /// Accepts what the workspace allows, and warns of each entry for which a search has found nothing.
    pub fn settle_allowances(&mut self, search: Search) {
        self.accept_allowed();
        let launches = self.results.iter().flat_map(|result| &result.launches);
        let findings = launches.flat_map(|launch| &launch.profile).flat_map(|profile| &profile.findings);
        let of_results = self.results.iter().flat_map(|result| &result.diagnostics);
        let found = Vec::from_iter(self.diagnostics.iter().chain(of_results).chain(findings));
        let warnings = useless_entries(&self.allowances(), &found, |code| self.has_searched(search, code));
        self.diagnostics.extend(warnings);
        self.accept_allowed();
    }

    /// Returns whether a diagnostic with this code would have been found, had there been cause for one.
    fn has_searched(&self, search: Search, code: Code) -> bool {
        use Code::*;
        let (sanitize, profile) = match search {
            Search::Planning => return is_found_by_planning(code),
            Search::Run { sanitize, profile } => (sanitize, profile),
            Search::Mutants => return code == SurvivingMutant,
        };
        if self.results.is_empty() || self.results.iter().any(|result| result.buffers.is_empty()) {
            return false;
        }
        match code {
            // A GPU's sanitizer finds less than the CPU device's.
            _ if code.is_finding() => sanitize && self.device.as_ref().is_some_and(|device| !device.is_gpu()),
            UncoalescedAccess | BankConflict | Divergence | LocalMemoryTraffic => profile,
            WeakCheck => {
                self.results.iter().all(|result| result.status == Status::Passed && !result.checks.is_empty())
            }
            // These depend on the command.
            SurvivingMutant | NoMutants | NotTried | TraceDiffers | GateUndecided | NoBaseline
            | ReplayDiffers | UnfairComparison | RuledOut | NoReference | Notice | UnusedAllow => false,
            // These depend on the machine.
            MissingTool | Unsupported | LimitExceeded | NoHistory | NoProfile | NoTimeline | NoCounters
            | CountersDenied | CountersFailed | ImpossibleRate | SanitizerFinding => false,
            // These depend on chance.
            DependsOnPoison | ResultVaries | TimedRunDiffers | GpuShared => false,
            _ => true,
        }
    }

    /// Returns how many of the workspace's own diagnostics, and of a result's, are allowed.
    pub fn count_allowed(&self, of_result: &[Diagnostic]) -> usize {
        self.diagnostics.iter().chain(of_result).filter(|found| found.severity == Severity::Allowed).count()
    }
}

/// Works like `Report::settle_allowances` for the warnings of a workspace that was only planned.
pub fn settle_planned_allowances(allowances: &[Allowance], warnings: &mut Vec<Diagnostic>) {
    let unused = useless_entries(allowances, &Vec::from_iter(warnings.iter()), is_found_by_planning);
    warnings.extend(unused);
    accept(allowances, warnings);
}

/// Returns whether only building and planning give warnings with this code.
fn is_found_by_planning(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Compiler
            | EmptyVariant
            | MissingInit
            | ForeignTensorFile
            | TypeMismatch
            | ValueDoesNotFit
            | InvalidLaunch
            | InvalidArgument
            | MisalignedArgument
            | InvalidTensorMap
    )
}

/// Warns of each entry that names an error, or that matches nothing although its code was searched for.
fn useless_entries(
    allowances: &[Allowance],
    found: &[&Diagnostic],
    has_searched: impl Fn(Code) -> bool,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for entry in allowances {
        let at = entry.at.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
        let worst = found.iter().filter(|found| entry.matches(found)).map(|found| found.severity).max();
        let (message, help) = match worst {
            Some(Severity::Error) => (
                format!("`allow` cannot accept the error `{}`", entry.code),
                "it accepts only warnings and the sanitizer's findings: mend the cause, and remove the entry",
            ),
            None if has_searched(entry.code) => (
                format!("this entry of `allow` matches nothing: there is no `{}`{at}", entry.code),
                "remove it, or update `at` if the line has moved",
            ),
            _ => continue,
        };
        warnings.push(Diagnostic::warning(Code::UnusedAllow, message).help(help).at(entry.place.clone()));
    }
    warnings
}
