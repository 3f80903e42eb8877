//! `allow`: what it accepts, what it never does, and when an entry is unused.

use serde_json::Value;

use crate::common::{Folder, words};

/// Every thread stores its index to `y[0]` on line 6, which is a race, and then to its own element of `z`.
const KERNEL: &str = "\
.version 7.0
.target sm_70
.address_size 64
.visible .entry k(.param .u64 y, .param .u64 z) { .reg .u64 %y, %z; .reg .u32 %t;
ld.param.u64 %y, [y]; ld.param.u64 %z, [z]; mov.u32 %t, %tid.x; mad.wide.u32 %z, %t, 4, %z;
st.u32 [%y], %t;
st.u32 [%z], %t;
ret; }
";
const WORKSPACE: &str = "\
kernel: src/k.ptx
vars: {threads: 32, slack: 0, offset: 0}
grid: 1
block: threads
args: [y, z]
buffers: {y: {type: u32, shape: 1, init: zeros}, z: {type: u32, shape: 32}}
expect: {z: {expr: i + offset, atol: slack}}
";
const RACE: &str = "{code: race, at: 'k.ptx:6', why: nothing reads y}";

fn allowing(entries: &str) -> Folder {
    let folder = Folder::new();
    folder.write("src/k.ptx", KERNEL).write("w.yaml", format!("{WORKSPACE}allow: [{entries}]\n"));
    folder
}

/// Runs a command, and returns its first result.
fn result(folder: &Folder, line: &str, exit: i32) -> Value {
    folder.klab(&words(&format!("{line} --json"))).exits(exit).json()["runs"][0].take()
}

fn codes(result: &Value) -> Vec<&str> {
    result["diagnostics"].as_array().unwrap().iter().map(|found| found["code"].as_str().unwrap()).collect()
}

#[test]
fn an_allowed_race_is_shown_and_counted_and_fails_nothing() {
    assert_eq!(codes(&result(&allowing(""), "run w.yaml --sanitize", 3)), ["race"]);
    let folder = allowing(RACE);
    folder
        .klab(&words("run w.yaml --sanitize --strict"))
        .exits(0)
        .says("1 allowed")
        .says("allowed: race on offset 0 of `y`")
        .says("because nothing reads y: w.yaml:8");
    let run = result(&folder, "run w.yaml --sanitize --strict", 0);
    let race = &run["diagnostics"][0];
    assert_eq!(
        (&run["allowed"], &race["allowed"], &race["severity"]),
        (&1.into(), &true.into(), &"note".into())
    );
    assert_eq!(codes(&result(&folder, "verify w.yaml --trials 6 --strict", 0)), ["race"]);
}

#[test]
fn a_wrong_result_and_a_fault_cannot_be_allowed() {
    let folder = allowing(&format!("{RACE}, {{code: wrong_result}}, {{code: out_of_bounds}}"));
    for (setting, exit, code) in [("offset=1", 1, "wrong_result"), ("threads=33", 3, "out_of_bounds")] {
        let line = format!("run w.yaml --sanitize --set {setting}");
        folder.klab(&words(&line)).exits(exit).says(&format!("`allow` cannot accept the error `{code}`"));
    }
}

#[test]
fn an_entry_is_unused_only_if_its_code_was_looked_for() {
    let folder =
        allowing(&format!("{RACE}, {{code: race, at: 'k.ptx:7'}}, {{code: surviving_mutant, at: other.cu}}"));
    assert!(codes(&result(&folder, "run w.yaml --strict", 0)).is_empty());
    let run = result(&folder, "run w.yaml --sanitize", 0);
    assert_eq!(codes(&run), ["unused_allow", "race"]);
    assert!(run["diagnostics"][0]["message"].as_str().unwrap().contains("no `race` at k.ptx:7"));
    result(&folder, "run w.yaml --sanitize --strict", 1);
    folder.klab(&words("verify w.yaml --mutants")).exits(0).says("no `surviving_mutant` at other.cu");
}

#[test]
fn verify_and_check_warn_of_the_unused_entries_that_they_looked_for() {
    let folder = allowing(&format!("{RACE}, {{code: race, at: 'k.ptx:7'}}"));
    assert_eq!(codes(&result(&folder, "verify w.yaml --strict", 1)), ["race", "unused_allow", "gate_failed"]);
    assert!(codes(&result(&folder, "verify w.yaml --trials 1 --strict", 0)).is_empty());
    assert!(codes(&result(&folder, "check w.yaml --strict", 0)).is_empty());
    let folder = allowing("{code: missing_init}");
    for line in ["check w.yaml", "verify w.yaml --trials 1"] {
        assert_eq!(codes(&result(&folder, line, 0)), ["unused_allow"], "{line}");
    }
}

#[test]
fn an_entry_for_what_only_some_machines_warn_of_is_never_unused() {
    let folder =
        allowing("{code: gpu_shared}, {code: no_counters}, {code: counters_denied}, {code: unsupported}");
    assert!(codes(&result(&folder, "run w.yaml --strict", 0)).is_empty());
    assert_eq!(result(&folder, "run w.yaml --counters", 0)["allowed"], 1);
}

#[test]
fn check_accepts_an_allowed_alias() {
    let folder = allowing("");
    folder
        .replace("src/k.ptx", "st.u32 [%y], %t;", "ld.global.nc.u32 %t, [%y];")
        .replace("w.yaml", "args: [y, z]", "args: [z, z]")
        .replace("w.yaml", "shape: 32", "shape: 32, access: read_write");
    assert_eq!(codes(&result(&folder, "check w.yaml --strict", 1)), ["aliased_argument", "gate_failed"]);
    result(
        folder.replace("w.yaml", "allow: []", "allow: [{code: aliased_argument}]"),
        "check w.yaml --strict",
        0,
    );
}

#[test]
fn weak_checks_and_survivors_can_be_allowed_and_a_bundle_keeps_its_entries() {
    let (weak, mutants) = ("run w.yaml --strict --set slack=1000", "verify w.yaml --mutants --strict");
    let folder = allowing("");
    result(&folder, weak, 1);
    result(&folder, mutants, 1);
    let folder = allowing("{code: surviving_mutant, at: k.ptx}");
    assert!(result(&folder, mutants, 0)["allowed"].as_u64() > Some(0));
    let folder = allowing("{code: weak_check, at: 'w.yaml:7'}");
    assert_eq!(result(&folder, weak, 0)["allowed"], 1);
    folder.klab(&words("save w.yaml --strict --set slack=1000")).exits(0);
    std::fs::remove_file(folder.path("w.yaml")).unwrap();
    assert_eq!(result(&folder, "replay w.klab", 0)["allowed"], 1);
}

#[test]
fn a_malformed_entry_is_refused_with_its_remedy() {
    for (entry, remedy) in [
        ("{code: rcae}", "did you mean `race`?"),
        ("{at: k.ptx}", "`code` is missing"),
        ("{code: race, at: 6}", "softmax.cu:268"),
        ("{code: race, at: 'k.ptx:six'}", "softmax.cu:268"),
        ("{code: race, reason: none}", "`reason`"),
    ] {
        allowing(entry).klab(&["check", "w.yaml"]).exits(2).says(remedy);
    }
}
