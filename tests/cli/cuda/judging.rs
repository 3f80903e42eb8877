//! Plays the tricks of docs/judging.md that need a timer.

use std::os::unix::process::CommandExt;

use serde_json::Value;

use super::Machine;
use crate::common::{Output, words};

const WORKSPACE: &str = "\
kernel: tricks.cu
vars: {trick: 0, bytes: 128}
grid: 1
block: 32
args: [{i32: trick}, input, out]
buffers: {input: {type: f32, shape: 32, init: iota}, out: {type: f32, shape: 32}}
expect: {out: {expr: '1'}}
work: {bytes: bytes}
";

fn machine() -> Machine {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    machine.folder.copy("tests/cli/cuda/tricks.cu", "tricks.cu").write("w.yaml", WORKSPACE);
    machine
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_kernel_that_behaves_only_until_it_is_timed_is_caught() {
    let machine = machine();
    machine.klab("run w.yaml --strict").exits(0);
    for (trick, words, keeps_time) in
        [(1, "32 of 32", false), (2, "wrote past the end of `out`", false), (3, "wrote to `input`", true)]
    {
        let line = format!("run w.yaml --strict --set trick={trick}");
        machine.klab(&format!("{line} --no-timing")).exits(0);
        let run = &machine.klab(&format!("{line} --json")).exits(1).says(words).json()["runs"][0];
        assert_eq!(run["diagnostics"][0]["code"], "timed_run_differs", "{run}");
        assert_eq!(run["timing"] != Value::Null, keeps_time, "{run}");
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn what_other_poisons_and_untimed_variants_leave_is_not_blamed_on_a_timed_launch() {
    let machine = machine();
    machine.folder.replace(
        "w.yaml",
        "buffers: {",
        "buffers: {unused: {type: f32, shape: 32, access: workspace}, ",
    );
    machine.klab("run w.yaml --strict").exits(0);
    let overruns = "variants: {sound: {}, overruns: {block: 64}}\nwork:";
    machine.folder.replace("w.yaml", "work:", overruns);
    let runs = &machine.klab("run w.yaml --strict --json").exits(3).json()["runs"];
    assert_eq!([&runs[0]["status"], &runs[1]["status"]], ["passed", "faulted"], "{runs}");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_speed_beyond_the_hardware_fails_a_strict_run() {
    machine().klab("run w.yaml --strict --set bytes=1e12").exits(1).says("impossible_rate");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_brief_gives_the_time_the_change_and_only_the_differences_that_it_knows() {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    let variants =
        "variants: {old: {}, slow: {vars: {cycles: 4000}}, wide: {grid: 2}}\nwork: {bytes: 128}\nexpect:";
    machine.folder.replace("w.yaml", "expect:", variants);
    let runs = &machine.klab("run w.yaml --json --brief").exits(0).json()["runs"];
    let (slow, wide) = (&runs[1], &runs[2]["baseline"]);
    assert!((3.9..4.1).contains(&slow["timing"]["median_us"].as_f64().unwrap()), "{slow}");
    assert!(slow["timing"]["rates"].as_str().unwrap().contains("of copy"), "{slow}");
    assert_eq!([&slow["baseline"]["name"], &slow["baseline"]["verdict"]], ["old", "slower"]);
    assert!(slow["baseline"]["reason"].as_str().unwrap().starts_with("not known"), "{slow}");
    assert_eq!(wide["reason"], "what differs: grid 1→2");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_kernel_that_is_wrong_only_when_timed_fails_a_timing_gate_as_wrong() {
    let machine = machine();
    machine.klab("run w.yaml").exits(0);
    let output = machine.klab("run w.yaml --set trick=1 --baseline 1 --max-slowdown 5%").exits(1);
    assert!(!output.stderr.contains("in fresh processes"), "{}", output.stderr);
}

#[test]
#[ignore = "needs c++, CUDA's wheels and Python with NumPy"]
fn a_failure_outlasts_the_runs_that_a_timing_gate_adds() {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    let judge = "\
import os
def first_is_wrong(got):
    if not os.path.exists('judged'):
        open('judged', 'w').close()
        raise ValueError('wrong this once')
    assert (got == 1).all()
";
    machine.folder.write("judge.py", judge);
    machine.klab("run w.yaml").exits(0);
    machine.folder.replace("w.yaml", "expr: '1'", "python: 'judge.py:first_is_wrong'");
    let output = machine.klab("run w.yaml --set cycles=4000 --baseline 1 --max-slowdown 5%").exits(1);
    output.says("in fresh processes").says("wrong this once");
}

#[test]
#[ignore = "needs c++, CUDA's wheels and Python with NumPy"]
fn a_failure_in_a_sweeps_final_is_remembered_by_the_next_sweep() {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    // The umask stands for a race, because klab cannot tell that a verdict depends on it.
    let judge = "\
import os
def is_right(got):
    umask = os.umask(0)
    os.umask(umask)
    assert umask != 0o027, 'wrong this once'
    assert (got == 1).all()
";
    let folder = &machine.folder;
    folder.write("judge.py", judge).replace("w.yaml", "expr: '1'", "python: 'judge.py:is_right'");
    folder.write("w.yaml", folder.read("w.yaml") + "sweep: {over: {cycles: [4000]}}\n");
    let tune = |line: &str, umask: libc::mode_t| {
        let mut command = machine.command(&words(line));
        // SAFETY: `umask` may be called between a fork and an exec.
        unsafe {
            command.pre_exec(move || {
                libc::umask(umask);
                Ok(())
            })
        };
        Output::of(&mut command)
    };
    tune("tune w.yaml", 0o022).exits(0);
    tune("tune w.yaml", 0o027).exits(1).says("wrong this once");
    tune("tune w.yaml", 0o022).exits(1).says("wrong this once");
    tune("tune w.yaml --fresh", 0o022).exits(0);
}
