//! `klab run`: workspaces without the UI.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::gate::{self, Baseline};
use super::workspaces::{self, Found};
use super::{Shared, export, output, reports};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::lab::{Command, Event, Lab, Options, Phase, Recorder, Report, Session};
use crate::report::{json, summary};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Workspaces, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON document; with --watch, one line a result
    #[arg(long)]
    json: bool,
    /// Write each buffer after the checked launch here, as NAME.npy (bf16 and fp8 as raw NAME.bin)
    #[arg(long, value_name = "DIR", conflicts_with = "watch")]
    out: Option<PathBuf>,
    /// Print the start of this buffer
    #[arg(long, value_name = "BUFFER", conflicts_with = "watch")]
    show: Vec<String>,
    /// Run one workspace again on every save, each time against the run before
    #[arg(long, conflicts_with = "reports")]
    watch: bool,
    /// Time a build against its baseline even when their machine code and launch are the same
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
    #[command(flatten)]
    gate: gate::Args,
    #[command(flatten)]
    reports: reports::Args,
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let mut options = shared.lab_options();
    (options.run.always_time, options.run.untimed) = (args.always_time, args.no_timing);
    (options.run.sanitize, options.run.profile) = (args.sanitize, args.profile);
    let found = workspaces::find(&args.files);
    match (&found[..], args.watch) {
        (_, false) => once(&found, &args, options, shared),
        ([file], true) => watch(file, &args, options, shared),
        _ => Err(Diagnostic::error("`--watch` takes one workspace").into()),
    }
}

fn once(found: &[Found], args: &Args, options: Options, shared: &Shared) -> Result<Status, Failure> {
    // Dropped after the session, so that history is written while the worker ends.
    let recorder = Recorder::start(false, log);
    let mut session = Session::new(options, false);
    session.set_assembling(args.gate.limits().need_assembler());
    let stems = export::stems(&found.iter().map(|workspace| workspace.path.clone()).collect::<Vec<_>>());
    // A place that cannot be written is refused before anything runs.
    let folders = args
        .reports
        .check()
        .and_then(|()| args.out.as_ref().map(|out| export::folders(out, &stems)).transpose());
    let mut reports = Vec::new();
    for (index, workspace) in found.iter().enumerate() {
        let gated =
            folders.clone().and_then(|_| gated(&mut session, &recorder, workspace, found.len() == 1, args));
        let mut report = gated.unwrap_or_else(|failure| Report::new(0, &workspace.path).failing(failure));
        let exported = args.reports.draw(&session, &report, &stems[index]).and_then(|()| {
            let folder = folders.iter().flatten().map(|folders| &folders[index]);
            folder.into_iter().try_for_each(|folder| export::write_buffers(&session, &report, folder))?;
            export::show_buffers(&session, &report, &args.show)
        });
        let shown = exported.unwrap_or_else(|failure| {
            report = report.clone().failing(failure);
            String::new()
        });
        if args.json {
            output::remark(&shown);
        } else {
            print(&report, shared)?;
            output::print(&shown)?;
        }
        reports.push(report);
    }
    if args.json {
        output::print_json(&json::Document::of(&reports))?;
    }
    folders.iter().try_for_each(|_| args.reports.write(&reports))?;
    Ok(reports.iter().map(|report| report.status).max().unwrap_or_default())
}

/// History has the run as it was before any gate.
fn gated(
    session: &mut Session,
    recorder: &Recorder,
    workspace: &Found,
    alone: bool,
    args: &Args,
) -> Result<Report, Failure> {
    workspace.refusal.clone().map_or(Ok(()), Err)?;
    let Baseline { saved, missing } = args.gate.baseline(workspace, alone, session.options.trust)?;
    session.set_baseline(saved);
    let report = pass(session, &workspace.path);
    recorder.record(report.clone());
    let mut report = args.gate.limits().enforce(session, Arc::unwrap_or_clone(report), &log);
    report.diagnostics.extend(missing);
    Ok(report)
}

pub fn pass(session: &mut Session, file: &Path) -> Arc<Report> {
    session.pass(file, Vec::new(), Instant::now(), &log).unwrap_or_else(|_| Arc::new(Report::new(0, file)))
}

fn watch(workspace: &Found, args: &Args, options: Options, shared: &Shared) -> Result<Status, Failure> {
    workspace.refusal.clone().map_or(Ok(()), Err)?;
    let Baseline { saved, missing } = args.gate.baseline(workspace, true, options.trust)?;
    output::complain(missing.as_slice(), shared);
    let (sender, events) = mpsc::channel();
    let lab = Lab::start(options, move |event| drop(sender.send(event)));
    saved.into_iter().for_each(|saved| lab.send(Command::Baseline(saved)));
    lab.send(Command::Open(workspace.path.clone()));
    for event in events {
        match event {
            Event::Report(report) if report.settled && args.json => {
                output::print_json_line(&json::Document::of([&*report]))?
            }
            Event::Report(report) if report.settled => print(&report, shared)?,
            other => log(other),
        }
    }
    Ok(Status::Passed)
}

pub fn print(report: &Report, shared: &Shared) -> Result<(), Failure> {
    output::print(&summary::render(report, shared.color_on(&std::io::stdout())))?;
    output::complain(&report.diagnostics, shared);
    report.runs.iter().for_each(|run| output::complain(&run.diagnostics, shared));
    Ok(())
}

pub fn log(event: Event) {
    match event {
        Event::Log(text) if !text.trim().is_empty() => {
            output::remark(&format!("{}\n", printable(text.trim_end())))
        }
        Event::Notice(notice) => output::remark(&crate::report::diagnostics::render(&[notice], false)),
        Event::Phase(phase) => output::progress(phase),
        Event::Report(_) => output::progress(Phase::Idle),
        _ => {}
    }
}
