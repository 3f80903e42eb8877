//! `klab run`: workspaces without the UI.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::{Shared, export, output};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::lab::{Command, Event, Lab, Options, Phase, Report, Session};
use crate::report::{json, summary};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Workspace files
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
    #[arg(long)]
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
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let mut options = shared.lab_options();
    (options.run.always_time, options.run.untimed) = (args.always_time, args.no_timing);
    (options.run.sanitize, options.run.profile) = (args.sanitize, args.profile);
    match (&args.files[..], args.watch) {
        (_, false) => once(&args, options, shared),
        ([file], true) => watch(file.clone(), &args, options, shared),
        _ => Err(Diagnostic::error("`--watch` takes one workspace").into()),
    }
}

fn once(args: &Args, options: Options, shared: &Shared) -> Result<Status, Failure> {
    let mut session = Session::new(options, false);
    let folders = args.out.as_ref().map(|out| export::folders(out, &args.files));
    let mut reports = Vec::new();
    for (index, file) in args.files.iter().enumerate() {
        let pass = |session: &mut Session| {
            let report = session.pass(file, Vec::new(), Instant::now(), &log);
            report.map_or_else(|_| Report::new(0, file), Arc::unwrap_or_clone)
        };
        // A folder that cannot be written is refused before anything runs.
        let mut report = match &folders {
            Some(Err(failure)) => Report::new(0, file).failing(failure.clone()),
            _ => pass(&mut session),
        };
        if let Some(Ok(folders)) = &folders
            && let Err(failure) = export::write_buffers(&session, &report, &folders[index])
        {
            report = report.failing(failure);
        }
        let shown = export::show_buffers(&session, &report, &args.show).unwrap_or_else(|failure| {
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
    Ok(reports.iter().map(|report| report.status).max().unwrap_or_default())
}

fn watch(file: PathBuf, args: &Args, options: Options, shared: &Shared) -> Result<Status, Failure> {
    let (sender, events) = mpsc::channel();
    let lab = Lab::start(options, move |event| drop(sender.send(event)));
    lab.send(Command::Open(file));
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

fn print(report: &Report, shared: &Shared) -> Result<(), Failure> {
    output::print(&summary::render(report, shared.color_on(&std::io::stdout())))?;
    output::complain(&report.diagnostics, shared);
    report.runs.iter().for_each(|run| output::complain(&run.diagnostics, shared));
    Ok(())
}

fn log(event: Event) {
    match event {
        Event::Log(text) if !text.trim().is_empty() => {
            output::remark(&format!("{}\n", printable(text.trim_end())))
        }
        Event::Phase(phase) => output::progress(phase),
        Event::Report(_) => output::progress(Phase::Idle),
        _ => {}
    }
}
