//! `klab new`: a first workspace, from a kernel or from the examples.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::kernel_options::KernelOptions;
use super::{GlobalOptions, output};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::scaffold;
use crate::text::{self, printable};

#[derive(clap::Args)]
pub struct Args {
    /// A kernel file; with neither this nor --example, the examples are listed
    kernel: Option<PathBuf>,
    /// Write out a built-in example, with its kernel
    #[arg(long, value_name = "NAME", conflicts_with = "kernel")]
    example: Option<String>,
    /// The workspace to write, or - for standard output; for an example, a folder [default: KERNEL.yaml, here]
    #[arg(short, long, visible_alias = "out", value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: KernelOptions,
}

pub fn run(args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    let text = match (&args.kernel, &args.example) {
        (Some(kernel), _) => from_kernel(kernel, &args, shared)?,
        (None, Some(name)) => from_example(name, &args)?,
        (None, None) => list_examples(),
    };
    output::print(&printable(&text)).map(|()| Status::Passed)
}

fn list_examples() -> String {
    let rows: Vec<_> = scaffold::examples()
        .iter()
        .map(|example| [example.name.to_string(), example.summary.to_string()])
        .collect();
    let lines: String = text::columns(&rows).iter().map(|line| format!("  {line}\n")).collect();
    format!("Give a kernel file, or one of these with --example:\n{lines}")
}

/// Writes out an example, and returns the next steps to print.
fn from_example(name: &str, args: &Args) -> Result<String, Failure> {
    args.options.ensure_unused()?;
    let folder = args.output.clone().unwrap_or_default();
    if folder == Path::new("-") {
        let error = Diagnostic::error(Code::Usage, "an example is several files, so it cannot be printed");
        return Err(error.help("give `-o` a folder").into());
    }
    Ok(next_steps(&scaffold::write_example(name, &folder)?, "is ready"))
}

/// Writes a workspace for a kernel file, and returns what to print: the next steps, or with `-o -` the workspace.
fn from_kernel(kernel: &Path, args: &Args, shared: &GlobalOptions) -> Result<String, Failure> {
    let name = Path::new(kernel.file_name().unwrap_or_default()).with_extension("yaml");
    let path = match &args.output {
        Some(folder) if folder.is_dir() => folder.join(name),
        given => given.clone().unwrap_or(name),
    };
    let prints = path == Path::new("-");
    if !prints && path.exists() {
        let error = Diagnostic::error(Code::WouldOverwrite, format!("{} exists", path.display()));
        return Err(error.help("name another file with `-o`, or print the workspace with `-o -`").into());
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    announce(kernel);
    let drafted = scaffold::draft_workspace(kernel, &args.options.choice(shared), folder)?;
    output::print_diagnostics(&drafted.warnings, shared);
    if prints {
        return Ok(drafted.text);
    }
    scaffold::write_workspace(&path, &drafted.text)?;
    let notes: String = drafted.notes.iter().map(|note| format!("{note}\n")).collect();
    let gpu = drafted
        .gpu
        .map(|gpu| format!("The kernel is built for {gpu}: without that GPU, give `--gpu {gpu}`.\n"));
    let state = if drafted.is_faulty { "is written, but needs your help" } else { "is ready" };
    Ok(format!("{notes}{}{}", gpu.unwrap_or_default(), next_steps(&path, state)))
}

/// On a terminal, says why there is a wait. nvcc takes seconds, or with PyTorch's headers a minute.
pub fn announce(file: &Path) {
    let is_cuda = file.extension().is_some_and(|extension| extension == "cu" || extension == "cuh");
    if is_cuda && file.is_file() && io::stderr().is_terminal() {
        output::eprint(&printable(&format!("Compiling {} and finding a launch for it…\n", file.display())));
    }
}

fn next_steps(path: &Path, state: &str) -> String {
    let path = path.display().to_string();
    let word = shlex::try_quote(&path).unwrap_or_default();
    format!("{path} {state}: open it with `klab {word}`, or run it once with `klab run {word}`\n")
}
