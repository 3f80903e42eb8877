//! Runs a workspace once without the UI, and prints its report and events.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::{GlobalOptions, output};
use crate::device::DeviceError;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::lab::{Event, Options, Phase, Report, Session};
use crate::outcome::CheckReport;
use crate::plan::Step;
use crate::report::{diagnostics, summary};
use crate::text::printable;

/// Runs a workspace once, and prints its events as they come.
pub fn run(session: &mut Session, path: &Path) -> Arc<Report> {
    let cancelled = DeviceError::Cancelled.into();
    session
        .run(path, Vec::new(), Instant::now(), &print_event)
        .unwrap_or_else(|_| Arc::new(refused(path, cancelled)))
}

/// Returns the report of a workspace that was refused before it ran.
pub fn refused(path: &Path, failure: Failure) -> Report {
    Report::new(0, path).failing(failure)
}

/// Prints a report's summary on standard output, and its diagnostics on standard error.
pub fn print(report: &Report, shared: &GlobalOptions) -> Result<(), Failure> {
    output::print(&summary(report, shared))?;
    print_diagnostics(report, shared);
    Ok(())
}

pub fn summary(report: &Report, shared: &GlobalOptions) -> String {
    summary::render(report, shared.color_on(&std::io::stdout()))
}

pub fn print_diagnostics(report: &Report, shared: &GlobalOptions) {
    output::print_diagnostics(&report.diagnostics, shared);
    for result in &report.results {
        output::print_diagnostics(&result.diagnostics, shared);
    }
}

/// Returns a note with the command that traces the first wrong element, if there is one and it can be traced.
pub fn trace_suggestion(report: &Report, options: &Options) -> Option<Diagnostic> {
    let (variant, _) = report.variants().find(|(variant, result)| {
        // The CPU device makes the trace, from PTX. A judge or a limit on the whole buffer names no element.
        let has_ptx = |step: &Step| step.image().is_some_and(|image| image.ptx.is_some());
        let is_wrong =
            |check: &CheckReport| !check.passed && check.judge.is_none() && check.rel_l2_limit.is_none();
        !variant.steps.is_empty() && variant.steps.iter().all(has_ptx) && result.checks.iter().any(is_wrong)
    })?;
    if !report.path.is_file() {
        return None;
    }
    let flag = variant.name.as_deref().map(|name| ("--variant", name));
    let command = options.command_line("trace", &report.path, flag.as_slice());
    let message = format!("to see which thread and line wrote the first wrong element, run: {command}");
    Some(Diagnostic::note(Code::Notice, message))
}

/// Prints an event of the lab on standard error.
pub fn print_event(event: Event) {
    match event {
        Event::Log(text) if !text.trim().is_empty() => {
            output::eprint(&format!("{}\n", printable(text.trim_end())))
        }
        Event::Notice(notice) => output::eprint(&diagnostics::render(&[notice], false)),
        Event::Phase(phase) => output::progress(phase),
        Event::Report(_) => output::progress(Phase::Idle),
        _ => {}
    }
}
