//! Programs that misbehave, or that ask for what klab does not serve.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{among_sources, build, line_of};
use crate::common::{Folder, Output, signal, words};

fn command(folder: &Folder, options: &str, case: &str) -> Command {
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| build("bugs", "-arch=compute_80 -code=compute_80 -O2"));
    let mut command = among_sources(folder, &words(format!("exec {options}").trim_end()));
    command.arg("--").arg(&*PROGRAM).arg(case);
    command
}

fn run(options: &str, case: &str) -> Output {
    Output::of(&mut command(&Folder::new(), options, case))
}

fn line(comment: &str) -> String {
    line_of("bugs.cu", comment)
}

#[test]
#[ignore = "needs nvcc"]
fn a_fault_names_the_access_the_allocation_and_the_launch() {
    run("", "overrun")
        .exits(3)
        .says("out-of-bounds write of 4 bytes at offset 124")
        .says(&format!("at {}", line("store")))
        .says(&format!("has 124 bytes, from cudaMalloc: {}", line("allocated")))
        .says(&format!("`fill` was launched: {}", line("launched")))
        // The program saw the error that a GPU gives, and recovered.
        .says("passed");
    run("", "managed_overrun")
        .exits(3)
        .says("at offset 124")
        .says(&format!("cudaMallocManaged: {}", line("managed")));
    run("", "use_after_free")
        .exits(3)
        .says("which has been freed")
        .says(&format!("freed it: {}", line("freed")));
    run("", "host_pointer").exits(3).says("a kernel cannot use the host's own memory");
    run("", "unseen_registered").exits(3).says("cudaHostGetDevicePointer");
    run("", "assertion").exits(3).says("assertion `value == 1` failed").says("passed");
}

#[test]
#[ignore = "needs nvcc"]
fn the_sanitizer_names_each_finding_once() {
    run("", "race").exits(0);
    let race =
        run("--sanitize", "race").exits(3).says(&line("early")).says(&line("late")).says(&line("allocated"));
    assert_eq!(race.stderr.matches("error: race").count(), 1, "{}", race.stderr);
    run("--sanitize", "unwritten").exits(3).says("nothing wrote").says("cudaMemset");
    run(&format!("--sanitize --allow race@{}", line("late")), "race").exits(0).says("allowed");
    run(&format!("--sanitize --allow race@{}", line("store")), "race").exits(3);
}

#[test]
#[ignore = "needs nvcc"]
fn streams_race_unless_something_orders_them() {
    run("--sanitize", "ordered_streams").exits(0).says("found nothing");
    run("--sanitize", "racing_streams")
        .exits(3)
        .says("race between streams")
        .says(&line("store"))
        .says(&line("allocated"))
        .says(&format!("`cudaMemcpyAsync` was called: {}", line("copied")));
}

#[test]
#[ignore = "needs nvcc"]
fn a_failed_launch_warns_and_an_unserved_call_stops() {
    run("", "unchecked")
        .exits(0)
        .says("a launch fails with cudaErrorInvalidConfiguration")
        .says(&line("refused"));
    let stopped =
        run("", "unserved").exits(4).says("does not serve `cudaIpcGetMemHandle`").says(&line("unserved"));
    assert_eq!(stopped.stdout, "so far\n");
    run("", "own_code").exits(7);
    run("--gpu t4", "race").exits(4).says("--gpu sm_80");
}

#[test]
#[ignore = "needs nvcc"]
fn an_endless_kernel_ends_at_the_timeout_or_with_its_program() {
    run("--timeout 200ms", "endless").exits(3).says("`spin` was launched");
    let folder = Folder::new();
    let mut klab = command(&folder, "", "endless").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(klab.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    signal(klab.id(), libc::SIGTERM);
    assert_eq!(klab.wait().unwrap().code(), Some(128 + libc::SIGTERM));
}
