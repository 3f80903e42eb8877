//! `klab capture`: workspaces from the launches of a running program.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};

use super::exec::BuildArgs;
use super::shared::supports_escapes;
use super::signal::Signal;
use super::{GlobalOptions, output};
use crate::capture::{SourceOptions, Writer};
use crate::device;
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::exec::{self, program};
use crate::gpu::Gpu;
use crate::intercept::{self, Findings, Goal, Selection};
use crate::log::LogFailure;
use crate::report::capture as report;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The kernels to capture, by name or glob; you may repeat it [default: pick one in a terminal, and else all]
    #[arg(short, long, value_name = "GLOB")]
    kernel: Vec<String>,
    /// Which launch of each kernel to capture, counted from 1
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    launch: u64,
    /// Capture this many launches in a row, whatever their kernels, as the steps of one workspace
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..=256))]
    steps: u64,
    /// Only list the program's kernels, with their launches and total time
    #[arg(long, conflicts_with_all = ["launch", "steps", "output", "source"])]
    list: bool,
    /// The folder to write the workspaces under [default: captures]
    #[arg(short, long, visible_alias = "out", value_name = "DIR")]
    output: Option<PathBuf>,
    /// A kernel's source file, or a folder to search for it; you may repeat it
    #[arg(long, value_name = "PATH")]
    source: Vec<PathBuf>,
    #[command(flatten)]
    build: BuildArgs,
    /// The most GPU memory that one capture may hold
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = text::parse_bytes)]
    max_size: u64,
    /// The program, or a .cu file to build, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

struct Ending {
    program: ExitStatus,
    /// On the CPU device, this says whether a kernel faulted, or klab stopped the program.
    status: Status,
}

pub fn run(mut args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    let selection = |args: &Args| Selection::new(&args.kernel, args.launch, args.steps, args.max_size);
    if args.list {
        let selection = selection(&args)?;
        let (ended, mut findings) = run_program(&args, &Goal::List, shared)?;
        let status = outcome(&findings, !findings.kernels.is_empty(), &args, shared);
        findings.kernels.retain(|symbol, _| selection.matches(symbol));
        output::print_lines(&report::kernel_list(&findings.kernels))?;
        if is_on_cpu(shared) && !findings.kernels.is_empty() {
            let message = "these times are the CPU device's, and say nothing about a GPU";
            output::print_diagnostics(&[Diagnostic::note(Code::Notice, message)], shared);
        }
        return Ok(end_as(ended, status, findings));
    }
    let folder = args.output.clone().unwrap_or("captures".into());
    check_paths(&args, &folder)?;
    let picks = args.kernel.is_empty() && io::stdin().is_terminal() && supports_escapes(&io::stdout());
    if picks {
        let (ended, findings) = run_program(&args, &Goal::List, shared)?;
        if findings.kernels.is_empty() {
            return Ok(end_as(ended, outcome(&findings, false, &args, shared), findings));
        }
        let Some(symbol) = pick(findings)? else { return Ok(Status::Passed) };
        args.kernel.push(glob::Pattern::escape(&symbol));
        output::eprint("Running the program again, to capture that kernel.\n");
    }
    let (ended, findings) = run_program(&args, &Goal::Capture(selection(&args)?), shared)?;
    let (written, status) = write_workspaces(&findings, &args, folder, shared);
    if picks && let [workspace] = &written[..] {
        crate::tui::run(
            Some(workspace.clone()),
            shared.lab_options(),
            Vec::new(),
            shared.color_on(&io::stdout()),
        )?;
    }
    Ok(end_as(ended, status, findings))
}

/// Finds mistakes now, and not after the program has run for an hour.
fn check_paths(args: &Args, folder: &Path) -> Result<(), Diagnostic> {
    for path in args.source.iter().chain(&args.build.include) {
        std::fs::metadata(path).map_err(|error| crate::files::cannot_read(path, &error))?;
    }
    let folder = crate::files::absolute(folder);
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder);
    tempfile::tempfile_in(existing).map(drop).map_err(|error| Diagnostic::cannot_write(&folder, &error))
}

/// Runs the program. Ctrl-C ends it and not klab, so that a program that would run for long can be captured too.
fn run_program(args: &Args, goal: &Goal, shared: &GlobalOptions) -> Result<(Ending, Findings), Failure> {
    let hold_back_signals = || drop(Signal::catch());
    let options = exec::Options {
        gpu: Gpu::named(shared.gpu_name())?,
        sanitize: false,
        allowances: Vec::new(),
        timeout: None,
        compile: args.build.options()?,
        report: &|diagnostics| output::print_diagnostics(diagnostics, shared),
        watcher: None,
    };
    let (program, status, findings) = if is_on_cpu(shared) {
        intercept::run_on_cpu(&args.command, goal, options, hold_back_signals)?
    } else {
        if let Some(warning) = program::python_warning(&args.command)
            && device::require_cuda_driver().is_err()
        {
            output::print_diagnostics(&[warning], shared);
        }
        let scratch = program::private_folder()?;
        let command = exec::built(&args.command, &options, scratch.path())?;
        hold_back_signals();
        let (program, findings) = intercept::run(&command, goal)?;
        (program, Status::Passed, findings)
    };
    output::print_diagnostics(&findings.diagnostics, shared);
    Ok((Ending { program, status }, findings))
}

/// Shows the kernels, and asks for one. Returns its symbol, or `None` if the user wants none.
fn pick(findings: Findings) -> Result<Option<String>, Failure> {
    output::print_lines(&report::numbered_kernel_list(&findings.kernels))?;
    let symbols: Vec<_> =
        report::by_time(&findings.kernels).into_iter().map(|(symbol, _)| symbol.clone()).collect();
    drop(findings);
    // Nothing is lost by ending here, and a signal that was once held back would otherwise be ignored.
    let is_asking = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_asking.clone())
            .or_log("let a signal end klab");
    }
    let answer = ask(&symbols);
    is_asking.store(false, Ordering::SeqCst);
    answer
}

fn ask(symbols: &[String]) -> Result<Option<String>, Failure> {
    loop {
        output::print("Capture which kernel? Type its number, or q to quit [1]: ")?;
        let mut line = String::new();
        if !matches!(io::stdin().read_line(&mut line), Ok(1..)) || line.trim() == "q" {
            return Ok(None);
        }
        let number = if line.trim().is_empty() { Ok(1) } else { line.trim().parse::<usize>() };
        if let Some(symbol) = number.ok().and_then(|number| symbols.get(number.checked_sub(1)?)) {
            return Ok(Some(symbol.clone()));
        }
    }
}

/// Writes a workspace for each capture, and says what became of it. Returns their paths, and klab's own status.
fn write_workspaces(
    findings: &Findings,
    args: &Args,
    folder: PathBuf,
    shared: &GlobalOptions,
) -> (Vec<PathBuf>, Status) {
    let command = Vec::from_iter(args.command.iter().map(|word| word.to_string_lossy())).join(" ");
    let sources = SourceOptions {
        paths: args.source.clone(),
        include_dirs: args.build.include.clone(),
        defines: args.build.define.clone(),
    };
    let mut writer = Writer::new(folder, command, shared.lab_options(), sources);
    let signal = Signal::catch();
    let mut paths = Vec::new();
    let mut status = Status::Passed;
    for capture in findings.captures().take_while(|_| !signal.has_come()) {
        let name = capture.as_ref().map(|capture| capture.name()).unwrap_or_default();
        let about = |prefix: &str, diagnostics: Vec<Diagnostic>| {
            let named = |diagnostic: Diagnostic| Diagnostic {
                message: format!("{prefix}: {diagnostic}"),
                ..diagnostic
            };
            output::print_diagnostics(&Vec::from_iter(diagnostics.into_iter().map(named)), shared);
        };
        match capture.map_err(Failure::from).and_then(|capture| writer.write(&capture, &|| signal.has_come()))
        {
            Ok(written) => {
                output::eprint(&report::written(&written));
                about(&written.path.display().to_string(), written.warnings);
                paths.push(written.path);
            }
            Err(failure) => {
                about(&format!("`{name}` was not captured"), failure.diagnostics);
                status = status.max(failure.status);
            }
        }
    }
    let status = if !paths.is_empty() {
        Status::Passed
    } else if status == Status::Passed && !signal.has_come() {
        outcome(findings, false, args, shared)
    } else {
        status.max(Status::Unavailable)
    };
    (paths, status)
}

/// Returns klab's own status, and explains an empty result unless an error has.
fn outcome(findings: &Findings, has_result: bool, args: &Args, shared: &GlobalOptions) -> Status {
    if has_result {
        return Status::Passed;
    }
    match findings.diagnostics.iter().find(|diagnostic| diagnostic.is_error()) {
        Some(error) if error.code == Code::LimitExceeded => Status::Invalid,
        Some(_) => Status::Unavailable,
        None => {
            let failure = if findings.processes == 0 {
                report::cuda_not_started(&args.command, is_on_cpu(shared))
            } else {
                report::nothing_found(findings, &args.kernel, args.launch)
            };
            output::conclude(Status::Passed, Some(failure), shared)
        }
    }
}

fn is_on_cpu(shared: &GlobalOptions) -> bool {
    shared.lab_options().device == "cpu"
}

/// Ends klab with the program's exit code, unless that is 0.
fn end_as(ending: Ending, status: Status, findings: Findings) -> Status {
    drop(findings);
    match program::exit_code(ending.program) {
        _ if ending.status != Status::Passed => ending.status,
        0 => status,
        code => std::process::exit(code),
    }
}
