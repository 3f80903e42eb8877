//! The command line: one file a command.

mod capture;
mod check;
mod completions;
mod conv;
mod diff;
mod doctor;
mod exec;
mod export;
mod files;
mod gate;
mod gemm;
mod headless;
mod help;
mod history;
mod inspect;
mod kernel_options;
mod mcp;
mod mutants;
mod new;
mod occupancy;
mod output;
mod replay;
mod reports;
mod run;
mod save;
mod schema;
mod serve;
mod shared;
mod signal;
mod trace;
mod tune;
mod unpack;
mod usage;
mod verify;
mod workspaces;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::log::Role;
use crate::report::json::Document;
use crate::{cache, log, worker};
use shared::GlobalOptions;

/// A terminal lab for GPU kernels: save, and see whether it is right, how fast it is and what limits it.
#[derive(Parser)]
#[command(name = "klab", version, after_help = EXIT_CODES)]
struct Cli {
    /// A workspace, a kernel or a bundle to open in the UI; with none, a picker
    file: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    shared: GlobalOptions,
}

const EXIT_CODES: &str = "Exit codes: 0 passed, 1 a check or a gate failed, 2 bad input, \
    3 the kernel misbehaved, 4 this machine cannot do it.";

#[derive(Subcommand)]
enum Command {
    /// Check and time workspaces, without the UI
    Run(run::Args),
    /// Find what is wrong with workspaces, without running them
    Check(workspaces::WorkspaceArgs),
    /// Try hard to make a kernel fail: other inputs, sizes and schedules
    Verify(verify::Args),
    /// Follow a value back from the line that wrote it to the inputs
    Trace(trace::Args),
    /// Find the fastest correct configuration in a workspace's `sweep`
    Tune(tune::Args),
    /// List a workspace's runs; name, annotate or restore one
    History(history::Args),
    /// Show how two runs differ in settings, sources, time and outputs
    Diff(diff::Args),
    /// Run a workspace, and save it with its results in a .klab bundle
    Save(save::Args),
    /// Run a bundle again, and compare its outputs and time
    Replay(replay::Args),
    /// Extract a bundle into a folder, as a workspace
    Unpack(unpack::Args),
    /// Check and time the GEMM catalogue on one problem, beside cuBLAS
    Gemm(gemm::Args),
    /// Find an int8 convolution's implementation, and reorder its filter
    Conv(conv::Args),
    /// Draft a workspace for a kernel file, or write out an example
    New(new::Args),
    /// Run a program, and write workspaces for the launches you choose
    Capture(capture::Args),
    /// Run a CUDA program with its kernels on the CPU device
    Exec(exec::Args),
    /// Show a kernel file's entries, parameters and resources
    Inspect(inspect::Args),
    /// Work out how many blocks fit on an SM, and what limits them
    Occupancy(occupancy::Args),
    /// Serve a coding agent over the Model Context Protocol
    Mcp(mcp::Args),
    /// Show what was found on this machine, and how to get the rest
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the man page
    Man,
    /// Print the JSON Schema of a workspace, for editors
    Schema,
    #[command(hide = true)]
    Serve(serve::Args),
    #[command(hide = true)]
    Supervisor,
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    Compiler,
    #[command(hide = true)]
    Profiler,
    #[command(hide = true)]
    Sanitized { request_file: PathBuf },
}

pub fn main() -> ExitCode {
    // `--color` decides, and it heeds NO_COLOR itself.
    crossterm::style::force_color_output(true);
    let ended = match parse() {
        Ok(Cli { command, file, shared }) => dispatch(command, file, &shared)
            .inspect_err(|failure| output::print_diagnostics(&failure.diagnostics, &shared)),
        // Help, or the version.
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => Err(usage::explain(&error, &Cli::command()).into()),
    };
    let status = ended.unwrap_or_else(|failure| {
        if usage::asks_for_json() {
            // On one line, which suits `--watch` too. The failure was told already, should this fail as well.
            let _ = output::print(&output::json_line(
                &Document::new(failure.status, ()).with_failure(Some(&failure)),
            ));
        }
        failure.status
    });
    tracing::info!("process ends with exit code {}", status.exit_code());
    ExitCode::from(status.exit_code())
}

/// clap keeps only the `--set`s after the command if there are any, so those before it are put back.
fn parse() -> Result<Cli, clap::Error> {
    let args: Vec<_> = std::env::args_os().collect();
    let mut cli = Cli::from_arg_matches(&help::grouped(Cli::command()).try_get_matches_from(&args)?)?;
    let klab = Cli::command();
    // A flag's value may be a command's name too, but then what stands before it does not parse.
    let mut starts = (1..args.len()).filter(|&at| klab.find_subcommand(&args[at]).is_some());
    if let Some(before) = starts.find_map(|at| Cli::try_parse_from(&args[..at]).ok())
        && before.shared.overrides != cli.shared.overrides
        && cli.command.is_some()
    {
        cli.shared.overrides.splice(..0, before.shared.overrides);
    }
    Ok(cli)
}

/// A command that fails with an error has printed no JSON document.
fn dispatch(
    command: Option<Command>,
    file: Option<PathBuf>,
    shared: &GlobalOptions,
) -> Result<Status, Failure> {
    // The UI owns the terminal, so its log goes to a file.
    let under_ui = command.is_none();
    let log_file = if under_ui { cache::cache_dir().map(|folder| folder.join("klab.log")) } else { None };
    log::start(role(command.as_ref()), log_file)?;
    if matches!(role(command.as_ref()), Role::Client) {
        crate::memory_limit::on_exceeded(output::exit_with);
    }
    if let Some(file) = &file {
        if let Some(error) = usage::misspelt_command(file, &Cli::command()) {
            return Err(error.into());
        }
        if command.is_some() {
            let error =
                Diagnostic::error(Code::Usage, format!("{} stands before the command", file.display()));
            return Err(error.help("a command's files come after it, as in `klab run FILE`").into());
        }
    }
    if shared.destinations().len() > 1 && !matches!(command, None | Some(Command::Tune(_))) {
        return Err(Diagnostic::error(
            Code::Usage,
            "only `klab tune` and the UI take several `--device` or `--via`",
        )
        .into());
    }
    let Some(command) = command else {
        let color = shared.color_on(&std::io::stdout());
        if let Some(file) = &file {
            new::announce(file);
        }
        return crate::tui::run(file, shared.lab_options(), shared.destinations().split_off(1), color)
            .map(|()| Status::Passed);
    };
    match command {
        Command::Run(args) => run::run(args, shared),
        Command::Check(args) => check::run(args, shared),
        Command::Verify(args) => verify::run(args, shared),
        Command::Trace(args) => trace::run(args, shared),
        Command::Tune(args) => tune::run(args, shared),
        Command::History(args) => history::run(args, shared),
        Command::Diff(args) => diff::run(args, shared),
        Command::Save(args) => save::run(args, shared),
        Command::Replay(args) => replay::run(args, shared),
        Command::Unpack(args) => unpack::run(args, shared),
        Command::Gemm(args) => gemm::run(args, shared),
        Command::Conv(args) => conv::run(args, shared),
        Command::New(args) => new::run(args, shared),
        Command::Capture(args) => capture::run(args, shared),
        Command::Exec(args) => exec::run(args, shared),
        Command::Inspect(args) => inspect::run(args, shared),
        Command::Occupancy(args) => occupancy::run(args, shared),
        Command::Mcp(args) => mcp::run(args, shared),
        Command::Doctor(args) => doctor::run(args, shared),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Man => completions::man(Cli::command(), EXIT_CODES),
        Command::Schema => schema::run(),
        Command::Serve(args) => served(serve::run(args, shared)),
        Command::Supervisor => served(worker::serve_supervisor()),
        Command::Sanitized { request_file } => {
            worker::serve_sanitized(&request_file).map(|()| Status::Passed)
        }
        Command::Worker => served(worker::serve_worker()),
        Command::Profiler => served(worker::serve_profiler()),
        Command::Compiler => served(worker::serve_compiler()),
    }
}

/// Returns the part that this process plays.
fn role(command: Option<&Command>) -> Role {
    match command {
        Some(Command::Supervisor) => Role::Supervisor,
        Some(Command::Worker) => Role::Worker,
        Some(Command::Profiler) => Role::Profiler,
        Some(Command::Compiler) => Role::Compiler,
        Some(Command::Sanitized { .. }) => Role::Sanitized,
        _ => Role::Client,
    }
}

fn served(ended: std::io::Result<()>) -> Result<Status, Failure> {
    ended
        .map(|()| Status::Passed)
        .map_err(|error| Failure::unavailable(Diagnostic::error(Code::Internal, error.to_string())))
}
