//! Tests `klab run`: its exit codes, its outputs, and how `--watch` handles saves and dying processes.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::behaviours::{WORKSPACE, folder};
use crate::common::{Folder, descendants, is_running, root, signal, wait_until};

/// The examples whose scripts need more than Rust are run where those tools are.
#[test]
fn every_self_contained_example_passes_its_checks() {
    let folder = Folder::with_examples();
    let mut ran = 0;
    for entry in std::fs::read_dir(root().join("workspaces")).unwrap().map(Result::unwrap) {
        let name = format!("workspaces/{}", entry.file_name().display());
        let needs_a_tool = |text: String| {
            ["command:", "build:", ".cu\n", ".py\n", ".hip", ".s\n", "library:"]
                .iter()
                .any(|key| text.contains(key))
        };
        if name.ends_with(".yaml") && !needs_a_tool(folder.read(&name)) {
            folder.klab(&["run", &name]).exits(0).says("✓ correct");
            ran += 1;
        }
    }
    assert!(ran >= 5);
}

#[test]
fn one_bad_file_stops_no_other_and_the_worst_decides() {
    let folder = folder();
    folder
        .write("wrong.yaml", WORKSPACE.replace("twice", "thrice"))
        .write("traps.yaml", WORKSPACE.replace("twice", "traps"));
    let runs = folder.klab(&["run", "missing.yaml", "wrong.yaml", "w.yaml", "--json"]).exits(2).json();
    assert_eq!([0, 1, 2].map(|run| runs["runs"][run]["status"].clone()), ["invalid", "failed", "passed"]);
    folder.klab(&["run", "traps.yaml", "wrong.yaml"]).exits(3);
}

#[test]
fn a_device_that_is_not_there_is_exit_4_and_a_misspelt_one_exit_2() {
    let run = &folder().klab(&["run", "w.yaml", "--json", "--device", "cuda:99"]).exits(4).json()["runs"][0];
    assert_eq!(run["status"], "unavailable");
    folder().klab(&["run", "w.yaml", "--device", "gpu"]).exits(2).says("cuda[:N]");
}

#[test]
fn buffers_that_fit_only_without_their_copies_are_refused_before_they_are_made() {
    let folder = folder();
    folder.replace("w.yaml", "buffers:", "buffers:\n  vast: {type: u8, shape: 50GiB, init: iota}");
    folder.klab(&["run", "w.yaml"]).exits(2).says("need 100 GiB").says("`vast`");
}

#[test]
fn out_writes_the_checked_buffers_and_set_overrides_a_var() {
    let folder = folder();
    folder.replace("w.yaml", "buffers:", "buffers:\n  h: {type: bf16, shape: 2, init: ones}\n  odd: {view: y, offset: 1, shape: 2, strides: [2]}");
    folder.klab(&["run", "w.yaml", "--set", "n=4", "--out", "out"]);
    let floats = |values: &[f32]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let read = |name| std::fs::read(folder.path(name)).unwrap();
    assert!(
        read("out/y.npy").starts_with(b"\x93NUMPY")
            && read("out/y.npy").ends_with(&floats(&[0.0, 2.0, 4.0, 6.0]))
    );
    assert!(read("out/odd.npy").ends_with(&floats(&[2.0, 6.0])));
    assert_eq!(read("out/h.bin"), [0x80, 0x3f, 0x80, 0x3f]);
    folder.klab(&["run", "w.yaml", "--out", "w.yaml/out"]).exits(2).says("cannot write");
}

#[test]
fn show_marks_what_is_wrong_and_what_was_never_written() {
    let folder = folder();
    folder.replace("w.yaml", "twice", "first_half");
    let shown = folder.klab(&["run", "w.yaml", "--set", "n=6", "--show", "y"]).exits(1);
    shown
        .says("y f32[6]  min 0.0  max 4.0  mean 2.0  3 NaN  0 infinite  3 unwritten")
        .says("[0] 0.0  2.0  4.0    ·!   ·!   ·!");
    folder.klab(&["run", "w.yaml", "--show", "z"]).exits(2).says("no buffer is called `z`");
}

#[test]
fn arguments_are_analysed_from_what_the_launch_wrote() {
    let folder = folder();
    folder.replace("w.yaml", "y: {type: f32, shape: n}", "y: {view: x, shape: n}");
    let run = &folder.klab(&["run", "w.yaml", "--json"]).exits(0).json()["runs"][0];
    let second = &run["launches"][0]["arguments"][1];
    assert_eq!(
        (&second["first_with_same_slice"], &second["written"], &second["aliased"]),
        (&1.into(), &true.into(), &true.into())
    );
    assert_eq!(second["slice"], serde_json::json!({"allocation": "x", "offset": 0, "size": 360}));
}

/// A running `klab run --watch --json`, which is killed when dropped.
pub struct Watch {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watch {
    pub fn start(folder: &Folder, device: &str) -> Self {
        Self::of(folder.command(&["run", "w.yaml", "--watch", "--json", "--device", device]))
    }

    pub fn of(mut command: Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// Waits for the next run, and returns its first variant's result.
    pub fn result(&mut self) -> Value {
        serde_json::from_str::<Value>(&self.lines.next().unwrap().unwrap()).unwrap()["runs"][0].take()
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Returns the ids of klab's descendants, starting with the supervisor.
    pub fn descendants(&self) -> Vec<u32> {
        descendants(self.process.id())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Saves by renaming, so that klab cannot read the file half written.
fn save_atomically(folder: &Folder, name: &str, text: &str) {
    std::fs::rename(folder.write("saving", text).path("saving"), folder.path(name)).unwrap();
}

fn assert_saves_are_compared_with_last_good_run(device: &str) {
    let folder = folder();
    let mut watch = Watch::start(&folder, device);
    assert!(watch.result()["baseline"].is_null());
    let mut result_after_saving = |name, text: String| {
        save_atomically(&folder, name, &text);
        watch.result()
    };
    let commented =
        result_after_saving("behaviours.ptx", format!("// A comment.\n{}", folder.read("behaviours.ptx")));
    assert_eq!(commented["baseline"]["verdict"], "unchanged");
    assert_eq!(result_after_saving("w.yaml", "grid: [".into())["status"], "invalid");
    assert_eq!(result_after_saving("w.yaml", WORKSPACE.replace("twice", "wild"))["status"], "faulted");
    let reshaped = result_after_saving("w.yaml", WORKSPACE.replace("64", "32"));
    assert_eq!((&reshaped["status"], &reshaped["baseline"]["name"]), (&"passed".into(), &"run 2".into()));
    assert_eq!(reshaped["baseline"]["output"], "identical");
    assert_ne!(reshaped["baseline"]["verdict"], "unchanged");
    assert_eq!(
        result_after_saving("w.yaml", WORKSPACE.replace("twice", "thrice"))["baseline"]["output"],
        "changed"
    );
    assert_eq!(
        result_after_saving("w.yaml", WORKSPACE.replace("90", "91"))["baseline"]["output"],
        "not_comparable"
    );
}

#[test]
fn each_save_stands_against_the_last_good_run() {
    assert_saves_are_compared_with_last_good_run("cpu");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_saves_stand_against_the_last_good_run() {
    assert_saves_are_compared_with_last_good_run("cuda");
}

#[test]
fn the_newest_save_wins_over_a_kernel_that_runs_on() {
    let folder = folder();
    let mut watch = Watch::start(&folder, "cpu");
    watch.result();
    save_atomically(&folder, "w.yaml", &WORKSPACE.replace("twice", "waits"));
    std::thread::sleep(Duration::from_millis(200));
    save_atomically(&folder, "w.yaml", &WORKSPACE.replace("twice", "sum_with_itself"));
    assert_eq!(watch.result()["launches"][0]["entry"], "sum_with_itself");
}

#[test]
fn the_lab_outlives_its_children_and_none_outlives_it() {
    let folder = folder();
    let mut watch = Watch::start(&folder, "cpu");
    watch.result();
    // The first round kills the worker and its spare, and the second kills the supervisor too.
    for (first, block) in [(1, "32"), (0, "16")] {
        wait_until("a spare started", || watch.descendants().len() == 3);
        let victims = watch.descendants().split_off(first);
        // Children go first, because one may end with its parent.
        for &victim in victims.iter().rev() {
            signal(victim, libc::SIGKILL);
        }
        wait_until("they were reaped", || {
            watch.descendants().iter().all(|process| !victims.contains(process))
        });
        save_atomically(&folder, "w.yaml", &WORKSPACE.replace("64", block));
        assert_eq!(watch.result()["status"], "passed");
    }
    save_atomically(&folder, "w.yaml", &WORKSPACE.replace("twice", "waits"));
    let children = watch.descendants();
    drop(watch);
    wait_until("every child had ended", || !children.iter().copied().any(is_running));
}

#[test]
fn a_kernel_in_place_of_a_workspace_is_pointed_to_klab_new() {
    for name in ["ops.py", "k.cu"] {
        Folder::new()
            .write(name, "import triton\n")
            .klab(&["run", name])
            .exits(2)
            .says(&format!("`klab new {name}`"));
    }
}
