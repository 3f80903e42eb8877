//! Tests which results a sweep reuses from earlier sweeps, and that it survives an interruption.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{cached_results, folder, hold_builds, rows, start_sweep, tune, wait_until};
use crate::common::{Folder, signal};

fn reused(document: &Value) -> usize {
    rows(document).iter().filter(|row| row["reused"] == true).count()
}

#[test]
fn an_interrupted_sweep_reports_what_it_has_and_resumes() {
    let folder = folder("sweep: {over: {spare: [0, 1, 2, 3, 4, 5, 6]}}");
    let mut sweep = start_sweep(hold_builds(&folder), &["--jobs", "1"]);
    wait_until("five results were cached", || cached_results(&folder) == 5);
    signal(sweep.id(), libc::SIGINT);
    assert_eq!(sweep.wait().unwrap().signal(), Some(2));
    assert_eq!(serde_json::from_str::<Value>(&folder.read("stdout")).unwrap()["complete"], false);

    let document = tune(folder.write("go", "").write("built", ""), &["--jobs", "1"], 0);
    assert_eq!((rows(&document).len(), reused(&document), folder.read("built")), (7, 5, "5\n6\n".into()));
}

#[test]
fn a_sweep_under_nohup_outlives_its_terminal() {
    let folder = folder("sweep: {over: {spare: [4, 5]}}");
    let klab = hold_builds(&folder).command(&["tune", "w.yaml", "--jobs", "1"]);
    let mut nohup = Command::new("nohup");
    nohup.arg(klab.get_program()).args(klab.get_args()).current_dir(folder.path(""));
    nohup.envs(klab.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut sweep = nohup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a result was cached", || cached_results(&folder) == 1);
    signal(sweep.id(), libc::SIGHUP);
    folder.write("go", "");
    assert!(sweep.wait().unwrap().success());
}

#[test]
fn a_refused_sweep_forgets_nothing() {
    let folder = folder("sweep: {over: {n: [32, 64]}, per: [n]}");
    tune(&folder, &[], 0);
    tune(&folder, &["--fresh", "--write"], 2);
    assert_eq!(cached_results(&folder), 2);
}

#[test]
fn results_are_reused_only_while_all_that_they_rest_on_is_the_same() {
    let folder = folder("sweep: {over: {tile: [32, 64]}}");
    folder.write("x.bin", [1]).replace(
        "w.yaml",
        "buffers: {",
        "buffers: {x: {type: u8, init: {file: x.bin}}, ",
    );
    assert_eq!(reused(&tune(&folder, &[], 0)), 0);
    let edits = [
        ("w.yaml", "kernel:", "# a comment\nkernel:", 2),
        ("w.yaml", "tile: 32", "tile: 64", 2),
        ("w.yaml", "[32, 64]", "[32, 64, 128]", 2),
        ("count.ptx", "ret;", "exit;", 0),
        ("x.bin", "\u{1}", "\u{2}", 0),
        ("w.yaml", "expr: i", "expr: i + 0, atol: 0.5", 0),
        ("w.yaml", "n: 256", "n: 512", 0),
    ];
    for (file, old, new, wanted) in edits {
        assert_eq!(reused(&tune(folder.replace(file, old, new), &[], 0)), wanted, "{new}");
    }
    let flags: [(&[&str], usize); 3] = [(&[], 3), (&["--gpu", "a100"], 0), (&["--fresh"], 0)];
    for (flags, wanted) in flags {
        assert_eq!(reused(&tune(&folder, flags, 0)), wanted, "{flags:?}");
    }
}

#[test]
fn a_model_search_goes_on_from_what_it_tried() {
    let folder = folder("sweep: {over: {tile: [1, 2, 4, 8, 16, 32, 64, 128], spare: [0]}}");
    tune(&folder, &["--budget", "3", "--seed", "1"], 0);
    let document = tune(&folder, &["--budget", "5", "--seed", "2"], 0);
    assert_eq!((rows(&document).len(), reused(&document)), (5, 3));
}

#[test]
fn half_a_line_left_by_a_crash_costs_only_that_finding() {
    let folder = folder("sweep: {over: {tile: [32, 64]}}");
    tune(&folder, &[], 0);
    let path = std::fs::read_dir(folder.path(".cache/klab/sweeps")).unwrap().next().unwrap().unwrap().path();
    let text = std::fs::read(&path).unwrap();
    std::fs::write(&path, &text[..text.len() - 20]).unwrap();
    assert_eq!([(); 2].map(|()| reused(&tune(&folder, &[], 0))), [1, 2]);
}

#[test]
fn a_source_saved_during_a_sweep_is_pointed_out() {
    let folder = folder("sweep: {over: {spare: [4, 5, 6]}}");
    let mut sweep = start_sweep(hold_builds(&folder), &["--jobs", "1"]);
    wait_until("a result was cached", || cached_results(&folder) == 1);
    folder.replace("count.ptx", "ret;", "exit;").write("go", "");
    assert!(sweep.wait().unwrap().success());
    assert!(folder.read("stderr").contains("count.ptx changed during the sweep"));
}

#[test]
#[ignore = "needs Python with NumPy"]
fn an_edit_of_the_python_variant_that_gives_the_answer_is_noticed() {
    let folder = Folder::with_examples();
    let workspace = "\
kernel: kernels/saxpy.ptx
vars: {tile: 64}
threads: 256
block: tile
args: [256, 2, x, y]
buffers: {x: {type: f32, shape: 256, init: iota}, y: {type: f32, shape: 256, init: ones}}
variants: {mine: {}, answer: {python: 'answer.py:saxpy'}}
expect: {y: {variant: answer}}
sweep: {over: {tile: [32, 64]}}
";
    folder.write("w.yaml", workspace).write("answer.py", "def saxpy(x, y):\n    return 2 * x + y\n");
    assert_eq!([(); 2].map(|()| reused(&tune(&folder, &[], 0))), [0, 2]);
    assert_eq!(reused(&tune(folder.replace("answer.py", "2 * x", "3 * x"), &[], 1)), 0);
}
