//! `klab save`: runs workspaces, and writes a bundle of each.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Shared, output, run, workspaces};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::lab::{Recorder, Session};
use crate::report::json;
use crate::store::bundle;

#[derive(clap::Args)]
pub struct Args {
    /// Workspaces, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The bundle or, for several workspaces, a folder for theirs [default: the current folder]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Print the document of `klab run`
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let found = workspaces::find(&args.files);
    found.iter().find_map(|workspace| workspace.refusal.clone()).map_or(Ok(()), Err)?;
    let paths = destinations(&args, &found)?;
    paths.iter().try_for_each(|path| bundle::check_destination(path))?;
    let recorder = Recorder::start(false, run::log);
    let (mut session, mut reports) = (Session::new(shared.lab_options(), false), Vec::new());
    for (workspace, path) in found.iter().zip(&paths) {
        let report = run::pass(&mut session, &workspace.path);
        recorder.record(report.clone());
        // A wrong result or a fault is worth sending to someone; a workspace that never launched is not.
        let launched =
            report.runs.iter().any(|run| !matches!(run.status, Status::Invalid | Status::Unavailable));
        let said = match launched {
            true => session.save(&report, path),
            false => Ok(format!("{} was not saved, as nothing ran", path.display())),
        };
        let mut report = Arc::unwrap_or_clone(report);
        if let Err(failure) = &said {
            report = report.failing(failure.clone());
        }
        if !args.json {
            run::print(&report, shared)?;
            output::print_lines(said.ok().as_slice())?;
        }
        reports.push(report);
    }
    if args.json {
        output::print_json(&json::Document::of(&reports))?;
    }
    Ok(reports.iter().map(|report| report.status).max().unwrap_or_default())
}

fn destinations(args: &Args, found: &[workspaces::Found]) -> Result<Vec<PathBuf>, Diagnostic> {
    let output = args.output.as_deref().unwrap_or(Path::new(""));
    let names_folder = args.output.is_none() || output.is_dir() || output.to_string_lossy().ends_with('/');
    let paths = match found {
        [_] if !names_folder && (bundle::has_extension(output) || !args.files[0].is_dir()) => {
            vec![output.into()]
        }
        _ if !names_folder && bundle::has_extension(output) => {
            let error =
                Diagnostic::error(format!("a bundle holds one workspace, and there are {}", found.len()));
            return Err(error.help("give `-o` a folder"));
        }
        _ => found.iter().map(|workspace| workspace.bundle_in(output)).collect(),
    };
    match paths.iter().enumerate().find(|(index, path)| paths[..*index].contains(path)) {
        Some((_, twice)) => {
            Err(Diagnostic::error(format!("two workspaces would both be saved as {}", twice.display()))
                .help("name the folder that holds both, or save them one by one"))
        }
        None => Ok(paths),
    }
}
