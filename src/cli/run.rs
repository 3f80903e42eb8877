//! `klab run`: workspaces without the UI.

use std::fs;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::{Arc, mpsc};

use super::gate::{self, Baseline};
use super::headless::{self, print_event};
use super::workspaces::{WorkspaceArgs, WorkspaceFile};
use super::{GlobalOptions, export, files, output, reports};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::lab::{Command, Event, Lab, Options, Phase, Probes, RecordIds, Recorder, Report, Session};
use crate::log::LogFailure;
use crate::outcome::VariantResult;
use crate::report::case::worst_status;
use crate::report::{json, timeline};
use crate::runner::Mode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    batch: WorkspaceArgs,
    /// Write each buffer after the checked launch here, as NAME.npy (bf16 and fp8 as raw NAME.bin)
    #[arg(long, value_name = "DIR", conflicts_with = "watch")]
    out: Option<PathBuf>,
    /// Print the start of this buffer
    #[arg(long, value_name = "BUFFER", conflicts_with = "watch")]
    show: Vec<String>,
    /// Run one workspace again on every save, each time against the run before; with --json, one line a result
    #[arg(long, conflicts_with = "reports")]
    watch: bool,
    /// With --json, print only the verdict and what to act on, as one line of under 2 KB
    #[arg(long, requires = "json")]
    brief: bool,
    /// Time a variant against its baseline even when their machine code and launch are the same
    #[arg(long)]
    always_time: bool,
    /// Check the results and take no timing
    #[arg(long)]
    no_timing: bool,
    /// Look for races and for reads of memory that nothing wrote
    #[arg(long)]
    sanitize: bool,
    /// Count each line's executions, active lanes, sectors and bank conflicts, on the CPU device
    #[arg(long)]
    profile: bool,
    /// Read the GPU's counters and stalls, and say what limits each variant and why its time changed
    #[arg(long)]
    counters: bool,
    /// Write when each block ran and where its warps waited, as a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    #[command(flatten)]
    gate: gate::Args,
    #[command(flatten)]
    reports: reports::Args,
}

pub fn run(args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    let mut options = shared.lab_options();
    if args.no_timing {
        options.run.mode = Mode::CheckOnly;
    } else if args.always_time {
        options.run.mode = Mode::AlwaysCompare;
    }
    options.run.sanitize = args.sanitize;
    options.run.profile = args.profile;
    options.probes =
        Probes { counters: args.counters, timeline: args.timeline.is_some(), ..Probes::default() };
    match &args.batch.workspaces()[..] {
        found if !args.watch => run_each(found, &args, options, shared),
        [workspace] => watch(workspace, &args, options, shared),
        _ => Err(Diagnostic::error(Code::Usage, "`--watch` takes one workspace").into()),
    }
}

fn run_each(
    found: &[WorkspaceFile],
    args: &Args,
    options: Options,
    shared: &GlobalOptions,
) -> Result<Status, Failure> {
    // Dropped after the session, so that history is written while the worker ends.
    let recorder = Recorder::start(RecordIds::NextFree, print_event);
    let mut session = Session::new(options, false);
    let paths: Vec<_> = found.iter().map(|workspace| &*workspace.path).collect();
    let alone = found.len() == 1;
    // A place that cannot be written is refused before anything runs.
    let timeline_fits = args.timeline.as_deref().map_or(Ok(()), |file| files::check_report(file, &paths));
    let reportable = args.reports.check(&paths).and(timeline_fits);
    let writable = reportable.clone().and_then(|()| args.out.as_deref().map_or(Ok(()), files::check_folder));
    let mut reports = Vec::new();
    for (workspace, stem) in found.iter().zip(files::stems(&paths)) {
        let ran =
            writable.clone().and_then(|()| run_with_gates(&mut session, &recorder, workspace, alone, args));
        let report = ran.unwrap_or_else(|failure| headless::refused(&workspace.path, failure));
        let out = args.out.as_ref().map(|out| if alone { out.clone() } else { out.join(&stem) });
        let (report, shown) = match export(&session, &report, &stem, out.as_deref(), args) {
            Ok(shown) => (report, shown),
            Err(failure) => (report.failing(failure), String::new()),
        };
        if args.batch.json {
            output::eprint(&shown);
        } else {
            headless::print(&report, shared)?;
            let next_step = headless::trace_suggestion(&report, &session.options)
                .or_else(|| counters_suggestion(&report, args));
            output::print_diagnostics(next_step.as_slice(), shared);
            output::print(&shown)?;
        }
        reports.push(report);
    }
    let unwritten =
        reportable.ok().and_then(|()| args.reports.write(&reports).and(write_timeline(args, &reports)).err());
    if args.brief {
        output::print(&output::json_line(&json::Brief::of(&reports, unwritten.as_ref())))?;
    } else if args.batch.json {
        output::print_json(&json::Runs::of(&reports).with_failure(unwritten.as_ref()))?;
    }
    Ok(output::conclude(worst_status(&reports), unwritten, shared))
}

fn counters_suggestion(report: &Report, args: &Args) -> Option<Diagnostic> {
    let is_nvidia = report.device.as_ref().is_some_and(|device| !device.gpu.arch.is_amd());
    let would_help =
        is_nvidia && !args.counters && report.results.iter().any(VariantResult::has_changed_speed);
    would_help.then(|| Diagnostic::note(Code::Notice, "`--counters` asks the GPU why the time changed"))
}

/// Writes the file of `--timeline`, with the launches of every workspace.
fn write_timeline(args: &Args, reports: &[Report]) -> Result<(), Failure> {
    let Some(file) = &args.timeline else { return Ok(()) };
    if let Some(trace) = timeline::perfetto(reports) {
        return fs::write(file, trace).map_err(|error| files::cannot_write(file, &error));
    }
    // Finding out whether the file can be written has made an empty one, which no viewer would open.
    if fs::metadata(file).is_ok_and(|found| found.is_file() && found.len() == 0) {
        fs::remove_file(file).or_log("remove the empty timeline");
    }
    let error = Diagnostic::error(
        Code::NoTimeline,
        format!("{} was not written: no launch has a timeline", file.display()),
    );
    // A run that did not pass has a better reason for its exit code.
    let status = if worst_status(reports) == Status::Passed { Status::Unavailable } else { Status::Passed };
    Err(Failure { status, diagnostics: vec![error] })
}

/// Writes the files that need the last run's buffers, and returns the text for `--show`.
fn export(
    session: &Session,
    report: &Report,
    stem: &str,
    out: Option<&Path>,
    args: &Args,
) -> Result<String, Failure> {
    args.reports.draw(session, report, stem)?;
    if let Some(folder) = out {
        export::write_buffers(session, report, folder)?;
    }
    export::show_buffers(session, report, &args.show)
}

/// Runs a workspace and holds it to the gates. The history records the run as it was before them.
fn run_with_gates(
    session: &mut Session,
    recorder: &Recorder,
    workspace: &WorkspaceFile,
    alone: bool,
    args: &Args,
) -> Result<Report, Failure> {
    let path = workspace.usable()?;
    let Baseline { saved, missing } = args.gate.baseline(workspace, alone, session.options.trust)?;
    session.set_baseline(saved);
    let report = headless::run(session, path);
    let report = session.explain(report, &print_event);
    recorder.record(report.clone());
    let number = report.number;
    let mut report = args.gate.limits().enforce(session, Arc::unwrap_or_clone(report), &print_event);
    // A gate that was in doubt has run the workspace again.
    if report.number != number {
        report = Arc::unwrap_or_clone(session.explain(Arc::new(report), &print_event));
    }
    report.diagnostics.extend(missing);
    Ok(args.batch.apply_strict(report))
}

fn watch(
    workspace: &WorkspaceFile,
    args: &Args,
    options: Options,
    shared: &GlobalOptions,
) -> Result<Status, Failure> {
    let path = workspace.usable()?;
    if let Some(file) = &args.timeline {
        files::check_report(file, &[path])?;
    }
    let has_probes = options.probes.any() || args.profile;
    let Baseline { saved, missing } = args.gate.baseline(workspace, true, options.trust)?;
    output::print_diagnostics(missing.as_slice(), shared);
    let (sender, events) = mpsc::channel();
    let lab = Lab::start(options, move |event| drop(sender.send(event)));
    if let Some(saved) = saved {
        lab.send(Command::Baseline(saved));
    }
    lab.send(Command::Open(path.into()));
    let mut unprinted = None;
    for event in events {
        let is_over = matches!(event, Event::Phase(Phase::Idle) | Event::Started { .. });
        match event {
            Event::Report(report) | Event::Explained(report) if report.settled => unprinted = Some(report),
            other => print_event(other),
        }
        // A run with probes is printed once they have ended, or a newer save has cut them short.
        if let Some(report) = unprinted.take_if(|_| is_over || !has_probes) {
            let report = args.batch.apply_strict(Arc::unwrap_or_clone(report));
            // A save with no timeline has said why, and leaves the last one in place.
            if let Some(file) = &args.timeline
                && let Some(trace) = timeline::perfetto(slice::from_ref(&report))
            {
                fs::write(file, trace).map_err(|error| files::cannot_write(file, &error))?;
            }
            print_watched(&report, args, shared)?;
        }
    }
    // Events keep coming for as long as the lab exists.
    Err(Failure::unavailable(Diagnostic::error(Code::Internal, "the watch ended by itself")))
}

fn print_watched(report: &Report, args: &Args, shared: &GlobalOptions) -> Result<(), Failure> {
    if args.brief {
        return output::stream(&output::json_line(&json::Brief::of(slice::from_ref(report), None)));
    }
    if args.batch.json {
        return output::stream(&output::json_line(&json::Runs::of(slice::from_ref(report))));
    }
    output::progress(Phase::Idle);
    output::stream(&headless::summary(report, shared))?;
    headless::print_diagnostics(report, shared);
    Ok(())
}
