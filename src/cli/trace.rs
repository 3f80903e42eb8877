//! `klab trace`: shows which thread and line wrote a value, and from what.

use std::path::PathBuf;

use super::workspaces::{WorkspaceArgs, check_single};
use super::{GlobalOptions, headless, output};
use crate::diagnostic::{Failure, Status};
use crate::lab::{Phase, Session, TraceRequest};
use crate::report::{self, json};
use crate::runner::{self, Mode};

#[derive(clap::Args)]
pub struct Args {
    /// A workspace
    file: PathBuf,
    /// The element to trace, as 'y[12, 40]' [default: the fault, or else the first wrong element]
    #[arg(long, value_name = "ELEMENT")]
    element: Option<String>,
    /// The variant to trace [default: the one that ended worst]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Follow the addresses of loads and stores too, to see how an index was computed
    #[arg(long)]
    addresses: bool,
    /// Show at most this many rows
    #[arg(long, value_name = "N", default_value_t = TraceRequest::DEFAULT_ROWS as u16, value_parser = clap::value_parser!(u16).range(1..=2000))]
    rows: u16,
    /// Run under the sanitizer, and trace its first finding
    #[arg(long)]
    sanitize: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    let Args { file, element, variant, addresses, rows, sanitize, json } = args;
    check_single("trace", &file)?;
    let workspaces = WorkspaceArgs { files: vec![file], json, strict: false }.workspaces();
    let mut session = Session::new(shared.lab_options(), false);
    session.options.run = runner::Options { sanitize, ..Mode::CheckOnly.into() };
    let report = headless::run(&mut session, workspaces[0].usable()?);
    let request = TraceRequest { variant, element, addresses, rows: rows.into() };
    let traced =
        session.trace(&report, &request, &|fraction| output::progress(Phase::Running(Some(fraction))));
    output::progress(Phase::Idle);
    let traced = traced?;
    if json {
        output::print_json(&json::Traced::of(&traced))?;
    } else {
        output::print_lines(&report::trace::lines(&traced))?;
        output::print_diagnostics(&traced.warnings, shared);
    }
    Ok(Status::Passed)
}
