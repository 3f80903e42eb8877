//! Tests the path from counters to the sentence against the stand-in driver and CUPTI, whose figures the tests choose.

use super::live::profilers;
use crate::common::{self, words};
use crate::cuda::Machine;
use crate::run::Watch;
use crate::ui::session::Session;

const CONFLICTS: &str = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared";
const WAVEFRONTS: &str = "l1tex__data_pipe_lsu_wavefronts_mem_shared";
const SENTENCE: &str = "Slower because shared-memory bank conflicts rose from 0 to 31.0 k";

/// Returns what the GPU counts for the kernel of w.yaml, with or without bank conflicts.
fn counters(conflicts: u32) -> String {
    let wavefronts = conflicts + 1000;
    let samples = if conflicts > 0 { 9000 } else { 100 };
    format!(
        "pauses {CONFLICTS} {conflicts}\npauses {WAVEFRONTS} {wavefronts}\npauses sm__throughput 70\n\
         pauses gpu__compute_memory_throughput 20\npauses sample 0x10 selected 5000\npauses sample 0x20 mio_throttle {samples}\n"
    )
}

fn machine() -> Machine {
    Machine::new("13.0", 90).with_counters(&counters(0)).with_toolkit("13.0")
}

fn open(machine: &Machine) -> Session {
    let command = machine.command(&[]);
    let env =
        command.get_envs().map(|(name, value)| (name.to_str().unwrap(), value.unwrap().to_str().unwrap()));
    let mut ui = Session::start(&machine.folder, common::binary(), &["w.yaml"], &Vec::from_iter(env));
    ui.next_run("✓ correct");
    ui
}

fn slow_down(machine: &Machine) {
    machine.folder.write("counters", counters(31_000)).replace("w.yaml", "cycles: 2000", "cycles: 30000");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_save_costs_only_its_own_counters_and_the_history_has_them() {
    let machine = machine();
    let mut ui = open(&machine);
    ui.shows("Limited by instruction throughput, at 70% of peak.").hides("explaining");
    slow_down(&machine);
    ui.next_run("✓ correct").shows(SENTENCE).hides("explaining").shows("I stalls");
    assert_eq!((machine.logged("counting"), machine.logged("sampling")), (2, 2));
    ui.press("8").shows("shared-memory bank conflicts 0 31.0 k");
    ui.press("I").shows("kernels.cu").shows("shared queue").shows("queueing for shared memory");
    assert!(ui.press("q").hides("Stalls ·").press("q").wait_for_exit().success());
    machine.klab("diff 1 2").says("shared-memory bank conflicts");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn counters_that_would_show_a_cause_show_none_on_other_inputs() {
    let machine = machine();
    let mut ui = open(&machine);
    ui.shows("Limited by instruction throughput").hides("explaining");
    let workspace = machine.folder.read("w.yaml").replace("cycles: 2000", "cycles: 30000");
    let workspace = workspace.replace("shape: 32", "shape: 64").replace("block: 32", "block: 64");
    machine.folder.write("counters", counters(31_000)).write("w.yaml", workspace);
    ui.next_run("✓ correct").shows("Slower, but on another problem: `out` went from f32[32] to f32[64].");
    ui.shows("different inputs").hides("Slower because");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_denial_is_told_once_and_is_not_tried_again() {
    let machine = machine().with("FAKE_CUPTI_FAIL", "cuptiRangeProfilerEnable:35,cuptiPCSamplingEnable:35");
    let mut ui = open(&machine);
    ui.resize(60, 200).shows("! there are no counters").hides("explaining").press("l").hides("! there");
    slow_down(&machine);
    ui.next_run("✓ correct")
        .shows("slower than run 1")
        .shows("klab cannot tell why it is slower")
        .hides("explaining");
    // The one mention is in the Log, which this size of screen shows.
    assert_eq!(ui.text().matches("there are no counters").count(), 1, "{}", ui.text());
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_profiler_that_hangs_or_crashes_costs_neither_the_next_verdict_nor_its_baseline() {
    for mishap in ["hang", "crash"] {
        let machine = machine().with("FAKE_CUPTI_FAIL", format!("cuptiRangeProfilerStart:{mishap}"));
        let mut ui = open(&machine);
        if mishap == "hang" {
            common::wait_until("the profiler holds the GPU", || machine.logged("counting") > 0);
        } else {
            ui.press("8z").shows("the profiler's process ended unexpectedly");
        }
        let hung = profilers(&ui);
        slow_down(&machine);
        ui.next_run("✓ correct").shows("slower than run 1");
        assert!(mishap == "crash" || !hung.into_iter().any(common::is_running));
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn an_exclusive_card_is_probed_by_one_process_after_another() {
    let machine = machine();
    let lock = machine.folder.path("lock");
    let machine = machine.with("FAKE_EXCLUSIVE", lock.display());
    let output = machine.klab("run w.yaml --counters --show out").exits(0);
    output.says("Limited by instruction throughput").says("  stalls   ").says("out f32[32]  min 1.0");
    open(&machine).press("8z").shows("this GPU admits one process at a time");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_plain_run_says_what_would_find_the_cause() {
    let machine = machine();
    let workspace = machine.folder.read("w.yaml") + "variants: {short: {}, long: {vars: {cycles: 30000}}}\n";
    machine.folder.write("w.yaml", workspace);
    let output = machine.klab("run w.yaml").exits(0).says("`--counters` asks the GPU why");
    assert!(!output.stdout.contains("  why "), "{}", output.stdout);
    assert_eq!(machine.logged("counting"), 0);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_watch_prints_each_run_once_with_its_sentence() {
    let machine = machine();
    let mut watch = Watch::of(machine.command(&words("run w.yaml --watch --counters --json")));
    assert!(watch.result()["explanation"]["change"].is_null());
    slow_down(&machine);
    let result = watch.result();
    assert!(
        result["explanation"]["change"].as_str().is_some_and(|change| change.starts_with(SENTENCE)),
        "{result}"
    );
}
