//! Tests the functions that judge a result.

use std::process::Command;

use super::{folder, klab, run, without_python};
use crate::common::{Folder, Output, binary};

const JUDGE: &str = "
import numpy as np
def answer(got, x, y, scale):
    np.testing.assert_allclose(got, scale * x + y, atol=1e-6)
";

#[test]
#[ignore = "needs Python with NumPy"]
fn a_judge_accepts_and_rejects_at_its_own_line() {
    let folder = folder(JUDGE);
    run(&folder).exits(0).says("✓ correct").says("judged by ref.py:answer");
    klab(&folder, "run w.yaml --set scale=3").exits(1).says("✗ wrong").says("ref.py:4").says("Not equal");
    folder.replace("w.yaml", "expect:", "sweep: {over: {tile: [32, 64]}}\nexpect:");
    for line in ["verify w.yaml --trials 4", "tune w.yaml", "run w.yaml --show y"] {
        klab(&folder, line).exits(0);
    }
    // The other machine has neither Python nor the files.
    let via = "cd / && env KLAB_PYTHON=/absent";
    let remote = binary().display().to_string();
    folder.klab(&["run", "w.yaml", "--via", via, "--remote-klab", &remote]).exits(0).says("✓ correct");
    folder.replace("w.yaml", "answer\"", "answer\", rtol: 1");
    run(&folder).exits(2).says("judges the result itself");
}

#[test]
#[ignore = "needs Python with NumPy"]
fn a_judge_that_can_hardly_fail_is_weak() {
    for (body, code, words) in [
        ("pass", 0, "accepts zeros too"),
        ("assert got.any()", 0, "accepts the initial contents too"),
        ("assert abs(got[0] - 2 * x[0] - y[0]) < 1e-6", 0, "zeros in its second half"),
        ("return (abs(got - 2 * x - y) < 1e-6).all()", 0, "✓ correct"),
        ("return False", 1, "returned False"),
        ("return 2 * x + y", 2, "is a judge"),
        ("assert gott", 2, "NameError"),
    ] {
        let output = run(&folder(&format!("def answer(got, x, y):\n    {body}\n"))).exits(code).says(words);
        assert_eq!(output.stdout.contains("✓ correct"), words == "✓ correct", "{}", output.stdout);
    }
}

#[test]
#[ignore = "needs Python with NumPy"]
fn a_later_launch_is_judged_again() {
    // This is right only while `y` starts as a NaN.
    let kernel = "
.version 7.0
.target sm_70
.address_size 64
.entry most(.param .u64 y) {
  .reg .b64 %y;
  .reg .f32 %v;
  ld.param.u64 %y, [y];
  ld.global.f32 %v, [%y];
  max.f32 %v, %v, 1.0;
  st.global.f32 [%y], %v;
  ret;
}";
    let workspace = "kernel: k.ptx\ngrid: 1\nblock: 1\nargs: [y]\nbuffers: {y: {type: f32, shape: 1}}\n\
                     expect: {y: {python: \"ref.py:answer\"}}\n";
    let folder = folder("def answer(got):\n    assert got[0] == 1\n");
    run(folder.write("k.ptx", kernel).write("w.yaml", workspace))
        .exits(1)
        .says("highest value, the judge rejects `y`");
    run(folder.replace("k.ptx", "st.global.f32 [%y], %v;", "")).exits(1).says("never written");
}

#[test]
#[ignore = "needs Python with NumPy"]
fn a_bundle_runs_its_own_copy_of_a_judge_and_only_if_trusted() {
    let folder = folder("from lib.judge import answer\n");
    klab(folder.write("lib/judge.py", JUDGE), "save w.yaml").exits(0);
    folder.write("lib/judge.py", "raise SystemExit");
    without_python(&folder, "replay w.klab").exits(2).says("may not run the judge");
    klab(&folder, "replay w.klab --trust").exits(0).says("✓ correct");
    klab(&folder, "unpack w.klab").exits(0);
    without_python(&folder, "run w/w.yaml").exits(2).says("may not run the function");
}

/// This judge opens two files that the workspace does not list for it, and the kernel's input comes from one of them.
const JUDGE_WITH_FILES: &str = "
import numpy as np
def answer(got, y):
    data = np.load('data.npz')
    np.testing.assert_allclose(got, float(open('scale.txt').read()) * data['copy'] + y, atol=1e-6)
";

fn folder_with_files() -> Folder {
    let folder = folder(JUDGE_WITH_FILES);
    let script =
        "import numpy as np; x = np.random.rand(200).astype('f4'); np.savez('data.npz', x=x, copy=x)";
    let made = Command::new("python3").args(["-c", script]).current_dir(folder.path("")).status();
    assert!(made.unwrap().success());
    let random = "x: {type: f32, shape: n, init: {uniform: [-1, 1]}}";
    folder.write("scale.txt", "2").replace("w.yaml", random, "x: {init: {file: data.npz, key: x}}");
    folder
}

#[test]
#[ignore = "needs Python with NumPy"]
fn a_replay_has_the_files_that_its_judge_opened() {
    let folder = folder_with_files();
    klab(&folder, "save w.yaml").exits(0);
    folder.write("scale.txt", "3").write("data.npz", "");
    klab(&folder, "replay w.klab --trust").exits(0).says("✓ correct");
    klab(&folder, "unpack w.klab --trust").exits(0);
    klab(&folder, "run w/w.yaml").exits(0).says("✓ correct");
}

#[test]
#[ignore = "needs Python with NumPy"]
fn a_sweep_is_resumed_only_while_the_files_of_its_judge_are_unchanged() {
    let folder = folder_with_files();
    folder.replace("w.yaml", "expect:", "sweep: {over: {tile: [32, 64]}}\nexpect:");
    klab(&folder, "tune w.yaml").exits(0);
    klab(&folder, "tune w.yaml").exits(0).says("2 from an earlier sweep");
    let elsewhere = Output::of(folder.command(&["tune", "w.yaml"]).env("SCALE", "3")).exits(0);
    assert!(!(elsewhere.stdout + &elsewhere.stderr).contains("from an earlier sweep"));
    klab(folder.write("scale.txt", "3"), "tune w.yaml").exits(1).says("the judge rejects");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_judge_may_use_the_assertions_of_torch() {
    let python =
        "import torch\ndef answer(got, x, y, scale):\n    torch.testing.assert_close(got, scale * x + y)\n";
    let folder = folder(python);
    run(&folder).exits(0).says("✓ correct");
    klab(&folder, "run w.yaml --set scale=3").exits(1).says("not close").says("ref.py:3");
}
