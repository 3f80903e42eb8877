//! The verdict line, which says whether the kernel is correct, whether it got faster, and what limits it. It is
//! a coloured status *badge* followed by short *facts*.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::diagnostic::{Severity, Status};
use crate::lab::Phase;
use crate::outcome::{Assurance, OutputChange, VariantResult};
use crate::report::{groups, speed, words};
use crate::text;
use crate::tui::app::App;
use crate::tui::results::{self, Selection, verdict};
use crate::tui::{theme, widgets};

/// The badge is padded to this width, so that the facts stay in place when the status changes.
const BADGE_WIDTH: usize = 10;
/// A screen narrower than this gives a timed result a second line.
const ONE_LINE_WIDTH: u16 = 110;

/// Returns the verdict's lines. A fact that does not fit whole is left out.
pub fn lines(app: &App, width: u16) -> Vec<Line<'static>> {
    let Some(badge) = badge(app) else { return vec![Line::default()] };
    let timed = app.results.finished().is_some_and(|(_, result)| result.timing.is_some());
    let mut lines = vec![Line::from(vec![" ".into(), badge])];
    if width < ONE_LINE_WIDTH && timed {
        lines.push(Line::default());
    }
    let mut line = 0;
    for fact in facts(app) {
        let fits = |line: &Line| line.width() + fact.width() + 3 <= width.into();
        if let Some(found) = (line..lines.len()).find(|line| fits(&lines[*line])) {
            line = found;
            lines[line].extend(["  ".into(), fact, " ".into()]);
        }
    }
    // An empty second line stays unless a problem is shown, so that the panes do not jump from run to run.
    lines.pop_if(|last| last.spans.is_empty() && app.problem.is_some());
    lines
}

fn badge(app: &App) -> Option<Span<'static>> {
    let results = &app.results;
    let (text, color) = match (&results.latest, results.phase) {
        (_, Some(phase)) if results.awaiting() => {
            let doing = match phase {
                Phase::Running(Some(done)) => format!("running {}", words::percent(done)),
                Phase::Running(None) => "running".into(),
                Phase::Timing => "timing".into(),
                _ => "building".into(),
            };
            (format!("{} {doing}", app.spinner()), theme::ACCENT)
        }
        (Some(report), _) if report.number < results.started => ("■ cancelled".into(), theme::WARNING),
        // The run passed, but the kernel is known to be wrong.
        (Some(report), _) if report.status == Status::Passed && app.verifying.has_found_failure() => {
            ("✗ fails a trial".into(), theme::BAD)
        }
        (Some(report), _) => {
            (verdict(report).into(), theme::of_outcome(report.status, results::assurance(report)).1)
        }
        (None, _) if results.started > 0 => ("■ cancelled".into(), theme::WARNING),
        (None, _) if app.file.is_none() => return None,
        (None, _) => (format!("{} starting", app.spinner()), theme::ACCENT),
    };
    Some(theme::badged(&format!("{text:<BADGE_WIDTH$}"), color))
}

fn facts(app: &App) -> Vec<Span<'static>> {
    let results = &app.results;
    if results.awaiting() && app.busy_for.as_secs() > 0 {
        return vec![format!("{} s", app.busy_for.as_secs()).into(), "c cancels".fg(theme::MUTED)];
    }
    let Some((selection, result)) = results.finished() else { return Vec::new() };
    if let Some(number) = results.stale() {
        return vec![format!("stale: the panes show run {number}").fg(theme::WARNING)];
    }
    let mut facts = result_facts(selection, result);
    let warnings =
        results.diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning).count();
    if warnings > 0 {
        let warnings = format!("! {} in the Log", text::counted(warnings as u64, "warning"));
        facts.insert(facts.len().min(2), warnings.fg(theme::WARNING));
    }
    let allowed = selection.report.count_allowed(&result.diagnostics);
    if allowed > 0 {
        facts.push(format!("{allowed} allowed").fg(theme::MUTED));
    }
    if selection.report.number < results.started {
        return facts.into_iter().map(|fact| fact.content.into_owned().fg(theme::MUTED)).collect();
    }
    facts
}

/// Returns the facts about one result, the most important first.
fn result_facts(selection: Selection, result: &VariantResult) -> Vec<Span<'static>> {
    let mut facts: Vec<Span> = Vec::new();
    if let Some(name) = &selection.variant.name {
        let (sign, color) = theme::of_outcome(result.status, result.assurance());
        facts.push(format!("{sign} {name}").fg(color));
    }
    facts.extend(result.timing.as_ref().map(|timing| words::time(&timing.summary).bold()));
    facts.extend(crate::report::rivals::not_timed(result).map(Into::into));
    if let Some(change) = result.contrast.as_ref().and_then(|contrast| contrast.change) {
        facts.push(
            words::change(&change, &selection.baseline_name()).fg(theme::of_verdict(change.verdict)).bold(),
        );
    }
    for rival in &result.rivals {
        facts.push(
            words::change(&rival.change, &rival.name).fg(theme::of_verdict(rival.change.verdict)).bold(),
        );
    }
    facts.extend(result.groups.iter().map(|group| groups::rounds(group).into()));
    let output = result.contrast.as_ref().map(|contrast| &contrast.output);
    let passed_checks = result.status == Status::Passed && result.assurance() == Assurance::Checked;
    let warn_of_output = match output {
        // Where the checks pass, a changed output is no cause for alarm.
        Some(OutputChange::Changed(_)) => !passed_checks,
        // Other inputs may be all that changed the time.
        Some(OutputChange::NotComparable) => result.has_changed_speed(),
        _ => false,
    };
    if warn_of_output {
        facts.extend(output.map(|output| words::output(output).fg(theme::WARNING)));
    }
    if let Some(timing) = &result.timing {
        let rates = speed::rates(selection.report.device.as_ref(), selection.variant, result);
        facts.extend(rates.into_iter().next().map(|rate| rate.fg(theme::VALUE)));
        facts.extend(
            timing
                .clocks
                .as_ref()
                .and_then(words::throttling)
                .map(|throttling| format!("! {throttling}").fg(theme::WARNING)),
        );
    } else if passed_checks {
        let compared = result.checks.iter().map(|check| check.comparison.compared).sum::<u64>();
        let noun = if compared == 1 { "element" } else { "elements" };
        facts.push(format!("{} {noun} checked", widgets::grouped(compared)).into());
    }
    facts.extend(words::resource_changes(result).into_iter().map(|change| change.fg(theme::SPECIAL)));
    if let Some(launch) = selection.launch() {
        let occupancy = &launch.occupancy;
        let mut fact = format!("occupancy {}", results::occupancy(launch));
        if occupancy.fraction() < 1.0
            && let Some(limiter) = occupancy.limiters().first()
        {
            fact += &format!(", limited by {}", limiter.name());
        }
        facts.push(fact.fg(theme::MUTED));
    }
    if !warn_of_output {
        facts.extend(output.map(|output| words::output(output).fg(theme::MUTED)));
    }
    facts
}
