//! `klab exec`, and `klab capture` through it.

mod bugs;
mod capture;
mod linking;
mod runtime;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::common::{Folder, Output, root, words};
use crate::cuda::toolkit;

const SOURCES: &str = "tests/cli/exec";

/// Returns the options that link a program to the real runtime, as a user's would be, with an RPATH that leads to it.
fn shared_runtime() -> String {
    let libraries = toolkit("13.0").join("lib").display().to_string();
    // The wheel lacks the name that the linker looks for, so a linker script stands in for it.
    static SCRIPTS: LazyLock<&str> = LazyLock::new(|| {
        let folder = env!("CARGO_TARGET_TMPDIR");
        std::fs::write(format!("{folder}/libcudart.so"), "INPUT(libcudart.so.13)").unwrap();
        folder
    });
    format!("-cudart shared -L{} -L{libraries} -Xlinker --disable-new-dtags,-rpath,{libraries}", *SCRIPTS)
}

/// Runs a compiler in a folder.
fn compile(folder: &Folder, line: &str) {
    let words = words(line);
    Output::of(Command::new(words[0]).args(&words[1..]).current_dir(folder.path(""))).exits(0);
}

/// Builds one of the programs here for the tests to share, and returns its path.
fn build(name: &str, options: &str) -> PathBuf {
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("exec-{name}"));
    let mut nvcc = Command::new("nvcc");
    nvcc.args(words(options)).args(words(&shared_runtime())).args(["-lineinfo", "-Xcompiler=-g1", "-o"]);
    Output::of(nvcc.arg(&program).arg(root().join(SOURCES).join(format!("{name}.cu")))).exits(0);
    program
}

/// Returns `file:line` for the line of one of the programs here that ends with this comment.
fn line_of(file: &str, comment: &str) -> String {
    let text = std::fs::read_to_string(root().join(SOURCES).join(file)).unwrap();
    let index = text.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("{file}:{}", index + 1)
}

/// Returns a command that runs klab among the programs' sources, so that it names them without a folder.
fn among_sources(folder: &Folder, args: &[&str]) -> Command {
    let mut command = folder.command(args);
    command.current_dir(root().join(SOURCES));
    command
}

#[test]
fn a_program_without_cuda_keeps_its_streams_and_its_exit_code() {
    let folder = Folder::new();
    let output = folder.klab(&["exec", "--", "sh", "-c", "echo out; echo err >&2; exit 9"]).exits(9);
    assert_eq!((&*output.stdout, &*output.stderr), ("out\n", "err\n"));
    folder.klab(&["exec", "--", "sh", "-c", "kill -SEGV $$"]).exits(139).says("segmentation fault");
    folder.klab(&words("exec --sanitize -- true")).exits(0).says("launched no kernel");
}

#[test]
fn a_python_program_is_told_at_once_what_to_do_instead() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/bin/sh", folder.path("python3.12")).unwrap();
    for command in ["exec", "capture --device cpu"] {
        let line = format!("{command} -- ./python3.12 -c");
        let output = folder.klab(&[&words(&line)[..], &["echo started >&2"]].concat());
        let (before, _) = output.stderr.split_once("started").unwrap();
        assert!(before.contains("pytest --klab"), "{}", output.stderr);
    }
}

#[test]
fn bad_input_is_refused() {
    let folder = Folder::new();
    folder.klab(&words("exec -- ./missing")).exits(2).says("cannot run ./missing");
    folder.klab(&words("exec -- missing.cu")).exits(2).says("missing.cu");
    folder.klab(&words("exec --gpu gfx942 -- true")).exits(2).says("an AMD GPU");
}
