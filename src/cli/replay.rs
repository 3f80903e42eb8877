//! `klab replay` and `klab unpack`: a bundle run again, or laid out as a workspace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Shared, export, output, reports, run};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::gpu::Gpu;
use crate::lab::{Replayed, Report, Session};
use crate::report::{json, stored};
use crate::store::{self, Saved, bundle};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle; or an id, a name or `FILE@12` in a history
    #[arg(value_name = "BUNDLE")]
    run: String,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write each buffer after the checked launch here, as `klab run` does
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    reports: reports::Args,
}

#[derive(clap::Args)]
pub struct UnpackArgs {
    bundle: PathBuf,
    /// A new or empty folder [default: the bundle's name]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    args.reports.check()?;
    let path = Path::new(&args.run);
    let (report, replay) = match open(&args, shared) {
        Ok(saved) => {
            let (report, replayed) = replay(&args, &saved, shared);
            (report, Some((saved, replayed)))
        }
        Err(error) => (Report::new(0, path).failing(error.into()), None),
    };
    if args.json {
        let document = json::Document::of([&report]);
        output::print_json(&match &replay {
            Some((saved, replayed)) => document.replayed(saved, &report, replayed),
            None => document,
        })?;
    } else {
        run::print(&report, shared)?;
        replay.iter().try_for_each(|(saved, replayed)| {
            output::print_lines(&stored::replay(saved, &report, replayed))
        })?;
    }
    args.reports.write(std::slice::from_ref(&report))?;
    Ok(report.status)
}

fn open(args: &Args, shared: &Shared) -> Result<Arc<Saved>, Diagnostic> {
    if !shared.overrides.is_empty() {
        let error = Diagnostic::error("a replay runs what was saved, so it takes no `--set`");
        return Err(error.help("`klab unpack` gives a workspace to change"));
    }
    let saved = store::find(&args.run, None, shared.trust)?;
    match saved.record.variants.is_empty() {
        true => Err(Diagnostic::error(format!(
            "{} never ran: its status is {}",
            saved.label, saved.record.status
        ))),
        false => Ok(Arc::new(saved)),
    }
}

fn replay(args: &Args, saved: &Arc<Saved>, shared: &Shared) -> (Report, Vec<Replayed>) {
    let mut options = shared.lab_options();
    options.gpu = shared.gpu.clone().or_else(|| saved.gpu_name()).unwrap_or(Gpu::DEFAULT.into());
    let mut session = Session::new(options, false);
    session.set_replay(saved.clone());
    let mut report = Arc::unwrap_or_clone(run::pass(&mut session, args.run.as_ref()));
    let mut finish = || {
        let replayed = session.compare_replay(saved, &mut report)?;
        args.reports.draw(&session, &report, &export::stems(&[args.run.clone().into()])[0])?;
        args.out.iter().try_for_each(|folder| export::write_buffers(&session, &report, folder))?;
        Ok(replayed)
    };
    match finish() {
        Ok(replayed) => (report, replayed),
        Err(failure) => (report.failing(failure), Vec::new()),
    }
}

pub fn unpack(args: UnpackArgs, shared: &Shared) -> Result<Status, Failure> {
    let saved = bundle::open(&args.bundle, shared.trust)?;
    let folder = args.output.unwrap_or_else(|| args.bundle.file_stem().unwrap_or_default().into());
    let workspace = store::unpack(&saved, &folder)?;
    let mut lines = vec![format!("unpacked {}", workspace.display())];
    if !shared.trust {
        lines.push("without `--trust` it runs no command, and reads no file outside that folder".into());
    }
    output::print_lines(&lines)?;
    Ok(Status::Passed)
}
