//! Tests the sentence that says why a time changed, and the probes that follow a run.

mod live;
mod planted;
mod stand_in;

use serde_json::Value;

use crate::common::{Folder, words};

const SIZE: &str = "--set rows=64 --set columns=64";

/// Returns a folder whose transpose example has the variants `tiled` and `naive`.
fn folder_with_variants() -> Folder {
    let folder = Folder::with_examples();
    let workspace = folder.read("workspaces/transpose.yaml");
    folder.write("workspaces/w.yaml", workspace + "variants:\n  tiled: {}\n  naive: {entry: naive}\n");
    folder
}

fn run(folder: &Folder, line: &str) -> Value {
    folder.klab(&words(&format!("run {line} {SIZE} --json"))).exits(0).json()
}

#[test]
fn the_cpu_device_speaks_of_counts_in_text_json_and_the_brief() {
    let folder = folder_with_variants();
    let sentence = "Counted against tiled: global stores are uncoalesced: sectors a request rose from 4 to 32, at transpose.cu:9.";
    let output = folder.klab(&words(&format!("run workspaces/w.yaml --counters {SIZE}"))).exits(0);
    let output = output
        .says(&format!("  why      {sentence}\n"))
        .says("there are no counters: that takes an NVIDIA GPU");
    assert!(!output.stdout.to_lowercase().contains("slower"), "{}", output.stdout);

    let explanation = &run(&folder, "workspaces/w.yaml --profile")["runs"][1]["explanation"];
    assert_eq!(explanation["sentence"], sentence);
    assert!(explanation["cause"] == "uncoalesced_access" && explanation["line"] == 9, "{explanation}");
    assert_eq!(explanation["reasons"][0]["basis"], "profile");
    assert_eq!(
        run(&folder, "workspaces/w.yaml --counters --brief")["runs"][1]["explanation"]["sentence"],
        sentence
    );
}

#[test]
fn counts_are_compared_only_on_the_same_problem() {
    let folder = Folder::with_examples();
    let workspace = folder.read("workspaces/transpose.yaml");
    let workspace =
        workspace.replace("columns: 1024}", "columns: 1024, scale: 1, blocks: 1}").replace("1024", "64");
    let workspace = workspace.replace("\"sin(", "\"scale * sin(");
    let workspace =
        workspace.replace("expect:", "  partial: {type: f32, shape: blocks, init: zeros}\nexpect:");
    for (vars, expected) in [
        ("rows: 128", "Not compared with tiled, because `a` went from f32[64, 64] to f32[128, 64]."),
        ("scale: 2", "Not compared with tiled, because `a` starts with other values."),
        ("blocks: 2", "Counted against tiled: global stores are uncoalesced"),
    ] {
        let variants = format!("variants:\n  tiled: {{}}\n  naive: {{entry: naive, vars: {{{vars}}}}}\n");
        folder.write("workspaces/w.yaml", format!("{workspace}{variants}"));
        let document = folder.klab(&words("run workspaces/w.yaml --counters --json")).exits(0).json();
        let explanation = &document["runs"][1]["explanation"];
        assert!(explanation["change"].as_str().unwrap().starts_with(expected), "{explanation}");
        assert_eq!(explanation["cause"].is_null(), expected.starts_with("Not"), "{explanation}");
    }
    let brief = folder.klab(&words("run workspaces/w.yaml --json --brief")).exits(0);
    brief.says("what differs: the buffers' sizes or initial values");
}

#[test]
fn a_plain_run_starts_no_profiler() {
    let folder = folder_with_variants();
    let log = |flags: &str| {
        let line = format!("run workspaces/w.yaml {SIZE}{flags}");
        String::from_utf8(folder.command(&words(&line)).env("KLAB_LOG", "info").output().unwrap().stderr)
            .unwrap()
    };
    assert!(!log("").contains("started profiler") && log(" --counters").contains("started profiler"));
}

#[test]
fn a_saved_baseline_is_probed_too() {
    let folder = Folder::with_examples();
    folder.replace("workspaces/transpose.yaml", "entry: tiled", "entry: naive");
    folder.klab(&words(&format!("save workspaces/transpose.yaml -o old.klab {SIZE}"))).exits(0);
    folder.replace("workspaces/transpose.yaml", "entry: naive", "entry: tiled");
    let explanation =
        &run(&folder, "workspaces/transpose.yaml --baseline old.klab --counters")["runs"][0]["explanation"];
    let sentence = explanation["sentence"].as_str().unwrap();
    assert!(
        sentence.contains("global stores are better coalesced: sectors a request fell from 32 to 4"),
        "{sentence}"
    );
    assert!(explanation["remedy"].is_null(), "{explanation}");
}

#[test]
fn a_timeline_that_cannot_be_had_leaves_the_verdict_and_no_file() {
    let folder = Folder::with_examples();
    let output = folder.klab(&words(&format!("run workspaces/transpose.yaml --timeline t.json {SIZE}")));
    output.exits(4).says("✓ correct").says("there is no timeline").says("t.json was not written");
    assert!(!folder.path("t.json").exists());
    folder
        .klab(&words("run workspaces/transpose.yaml --timeline workspaces/saxpy.yaml"))
        .exits(2)
        .says("would replace");
}

#[test]
fn a_wrong_result_suggests_a_trace_that_works() {
    let folder = folder_with_variants();
    folder.replace("workspaces/w.yaml", "{entry: naive}", "{grid: 1}");
    let output = folder.klab(&words(&format!("run workspaces/w.yaml {SIZE}"))).exits(1);
    let command = output.stderr.split_once("run: klab ").unwrap().1.lines().next().unwrap();
    let arguments = shlex::split(command).unwrap();
    assert_eq!(arguments.join(" "), format!("trace workspaces/w.yaml --variant naive {SIZE} --device cpu"));
    folder.klab(&Vec::from_iter(arguments.iter().map(String::as_str))).exits(0).says("out[0, 32]");
}
