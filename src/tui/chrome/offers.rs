//! Chooses the keys that start the footer: those of the views that would help most with the latest run.

use super::footer::Hint;
use super::why;
use crate::diagnostic::{Severity, Status};
use crate::measure::Verdict;
use crate::outcome::{Assurance, Cause, DeviceInfo, Explanation, VariantResult};
use crate::tui::app::App;
use crate::tui::overlays::debugging;
use crate::tui::panes::{Pane, code};
use crate::tui::verifying::Verifying;

/// More would leave no room for the focused pane's keys in 80 columns.
const MAX_OFFERS: usize = 3;

/// Returns the offers, the most helpful first.
pub fn of(app: &App) -> Vec<Hint> {
    let mut offers = Vec::new();
    if app.verifying.is_running() {
        offers.push(("c", "stop verifying"));
    }
    if app.problem.is_some() {
        offers.extend(for_problem(app));
    } else if app.verifying.has_found_failure() {
        offers.push(("F", "failing trial"));
    } else if let Some((_, result)) = app.results.finished() {
        offers.extend(for_result(app, result));
    }
    offers.truncate(MAX_OFFERS);
    offers
}

fn for_problem(app: &App) -> Vec<Hint> {
    let Some(report) = &app.results.latest else { return Vec::new() };
    let has_incident = debugging::has_incident(app);
    // A GPU seldom says which line faulted, and `!` would then lead only to the workspace.
    let is_unlocated_fault = report.status == Status::Faulted
        && report.device.as_ref().is_some_and(DeviceInfo::is_gpu)
        && code::error_place_in_code(&app.results).is_none();
    let mut offers = Vec::new();
    if is_unlocated_fault && has_incident {
        offers.push(("W", "find the line"));
    } else {
        offers.push(("!", "go to problem"));
        if has_incident {
            offers.push(("W", "debug the warp"));
        }
    }
    // The Buffers pane has a key of its own for a trace.
    if report.status == Status::Failed && app.focus() != Pane::Buffers {
        offers.push(("O", "trace"));
    }
    // A wrong answer may come from a race.
    if (report.status == Status::Failed || is_unlocated_fault) && !app.options.run.sanitize {
        offers.push(("S", "sanitizer"));
    }
    if report.status == Status::Unavailable {
        offers.push(("D", "device"));
    }
    offers
}

fn for_result(app: &App, result: &VariantResult) -> Vec<Hint> {
    let mut offers = Vec::new();
    let has_warning = app.results.diagnostics.iter().any(|found| found.severity == Severity::Warning);
    if has_warning && app.focus() != Pane::Log {
        offers.push(("5", "warnings"));
    }
    if let Some(explanation) = why::shown(app).filter(|_| !app.layout.why.is_empty()) {
        offers.extend(for_sentence(app, result, explanation));
    }
    if app.results.latest.as_ref().is_some_and(|report| report.results.len() > 1) {
        offers.push((".", "variant"));
    }
    let change = result.contrast.as_ref().and_then(|contrast| contrast.change);
    if change.is_some_and(|change| change.verdict == Verdict::Slower) {
        offers.push(("H", "history"));
    }
    let document = app.file.as_ref().and_then(|file| file.document());
    if document.is_some_and(|document| document.get(&["sweep"]).is_some()) {
        offers.push(("T", "tune"));
    }
    if result.assurance() == Assurance::Checked && matches!(app.verifying, Verifying::Idle) {
        offers.push(("F", "verify"));
    }
    offers
}

/// Returns the keys of the views that have more to say about the sentence.
fn for_sentence(app: &App, result: &VariantResult, explanation: &Explanation) -> Vec<Hint> {
    let mut offers = Vec::new();
    let figures = explanation.figures.get(explanation.step);
    let is_in_why = app.focus() == Pane::Why;
    let has_counters = figures.is_some_and(|figures| figures.counters.is_some());
    if !is_in_why && (has_counters || result.has_changed_speed() || explanation.reason().is_some()) {
        offers.push(("8", "why"));
    }
    let Some(figures) = figures else { return offers };
    let is_about_time = explanation.reason().is_some_and(|reason| {
        matches!(reason.cause, Cause::TailWave | Cause::Imbalance | Cause::StarvedPipeline)
    });
    if is_about_time && figures.timeline.is_some() && app.focus() != Pane::Timeline {
        offers.push(("7", "timeline"));
    }
    if figures.stalls.is_some() && (is_in_why || explanation.change.is_some()) {
        offers.push(("I", "stalls"));
    }
    let has_wasteful_line = figures.profile.as_ref().is_some_and(|profile| !profile.findings.is_empty());
    if has_wasteful_line && figures.stalls.is_none() && !app.options.run.profile {
        offers.push(("P", "profile"));
    }
    offers
}
