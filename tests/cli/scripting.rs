//! Tests what a script relies on in every command: JSON on every failure, exit codes when a pipe closes, and
//! protection from mistyped command lines.

use std::process::Stdio;

use crate::behaviours::{WORKSPACE, folder};
use crate::common::{Output, wait_until, words};

#[test]
fn json_is_one_document_with_the_status_and_the_reason_on_every_failure() {
    let folder = folder();
    for (line, reason) in [
        ("run", "required arguments"),
        ("run w.yaml --max-shared much", "is no size"),
        ("run w.yaml w.yaml --watch", "takes one workspace"),
        ("run w.yaml --watch --baseline nothing", "nothing"),
        ("run w.yaml --device cpu --device cpu", "several"),
        ("run w.yaml --junit /dev/full", "cannot write /dev/full"),
        ("check w.yaml --gpu none", "no table"),
        ("save w.yaml -o behaviours.ptx", "is no bundle"),
        ("replay absent.klab --csv w.yaml", "would replace"),
        ("replay absent.klab --out w.yaml/out", "cannot write"),
        ("history absent.yaml", "cannot read"),
        ("diff absent.klab 1", "absent.klab"),
        ("tune w.yaml", "no `sweep`"),
        ("gemm -m 1 -n 1 -k 1 --types i8", "no GEMM"),
        ("conv --bias 3", "multiple of 32"),
        ("inspect absent.ptx", "cannot read"),
        ("occupancy w.yaml --entry twice", "for a kernel file"),
        ("occupancy --block 64 --gpu gfx942 --registers 4294967295", "--registers"),
    ] {
        let document = folder.klab(&words(&format!("{line} --json"))).exits(2).json();
        assert!(document["version"] == 1 && document["status"] == "invalid", "{line}: {document}");
        assert!(
            document["diagnostics"][0]["message"].as_str().unwrap().contains(reason),
            "{line}: {document}"
        );
    }
}

#[test]
fn a_slip_on_the_command_line_is_explained() {
    let folder = folder();
    for (line, reason) in [
        ("rnu w.yaml", "did you mean `klab run`?"),
        ("docter", "did you mean `klab doctor`?"),
        ("other.yaml run w.yaml", "other.yaml stands before the command"),
        ("new --example saxpy -o -", "cannot be printed"),
    ] {
        folder.klab(&words(line)).exits(2).says(reason);
    }
}

#[test]
fn a_report_never_replaces_a_workspace() {
    let folder = folder();
    folder.write("plain", WORKSPACE).write("W.YAML", WORKSPACE);
    for line in ["run plain --junit ./plain", "run --csv W.YAML w.yaml", "tune --csv W.YAML w.yaml"] {
        folder.klab(&words(line)).exits(2).says("would replace");
    }
    assert_eq!([folder.read("plain"), folder.read("W.YAML")], [WORKSPACE; 2]);
}

#[test]
fn a_report_never_replaces_a_kernel() {
    let folder = folder();
    folder.write("k.cu", "// mine");
    folder.klab(&words("run --timeline k.cu w.yaml")).exits(2).says("would replace k.cu");
    assert_eq!(folder.read("k.cu"), "// mine");
}

#[test]
fn out_never_replaces_the_answer_that_a_run_is_held_to() {
    let folder = folder();
    folder.klab(&words("run w.yaml --out .")).exits(0);
    folder.replace("w.yaml", "expr: 2 * i", "file: y.npy").replace("w.yaml", "twice", "thrice");
    folder.klab(&words("run w.yaml --out .")).exits(2).says("would replace ./y.npy");
    folder.klab(&words("run w.yaml")).exits(1);
}

#[test]
fn vars_are_set_on_both_sides_of_the_command_and_the_last_wins() {
    let folder = folder();
    folder.replace("w.yaml", "n: 90", "n: 90, tile: 64").replace("w.yaml", "block: 64", "block: tile");
    for line in
        ["--set n=64 --set tile=8 check w.yaml --set tile=32", "--set n=64 --set tile=32 check w.yaml"]
    {
        folder.klab(&words(line)).exits(0).says("grid 2  block 32");
    }
}

#[test]
fn a_refusal_reaches_the_reports_and_stops_no_other_workspace() {
    let folder = folder();
    folder.klab(&words("run w.yaml --out w.yaml/out --junit j.xml")).exits(2);
    assert!(folder.read("j.xml").contains("cannot write w.yaml/out"));
    folder.write("empty/notes.txt", "");
    for command in ["check", "run", "save"] {
        let runs = &folder.klab(&words(&format!("{command} empty . --json"))).exits(2).json()["runs"];
        assert_eq!([&runs[0]["status"], &runs[1]["status"]], ["invalid", "passed"], "{command}");
    }
    assert!(folder.path("w.klab").exists());
}

#[test]
fn a_closed_pipe_ends_a_watch_and_changes_no_verdict() {
    let folder = folder();
    folder.replace("w.yaml", "twice", "thrice");
    let spawn_with_closed_stdout = |args: &[&str]| {
        let (_, writer) = std::io::pipe().unwrap();
        folder.command(args).stdout(writer).stderr(Stdio::null()).spawn().unwrap()
    };
    assert_eq!(
        spawn_with_closed_stdout(&["run", "w.yaml", "--csv", "c.csv"]).wait().unwrap().code(),
        Some(1)
    );
    assert!(folder.read("c.csv").contains("failed"));
    let mut watch = spawn_with_closed_stdout(&["run", "w.yaml", "--watch"]);
    wait_until("the watch ended", || {
        // A child that another test is starting may have held the pipe open for the first result.
        folder.write("w.yaml", folder.read("w.yaml") + "\n");
        std::thread::sleep(std::time::Duration::from_millis(200));
        watch.try_wait().unwrap().is_some()
    });
    assert_eq!(watch.wait().unwrap().code(), Some(4));
}

#[test]
fn an_empty_variable_is_unset_and_a_flag_overrules_no_color() {
    let folder = folder();
    let mut command = folder.command(&["run", "w.yaml", "--color", "always"]);
    Output::of(command.env("KLAB_DEVICE", "").env("NO_COLOR", "1")).exits(0).says("\x1b[38;5;10m");
}
