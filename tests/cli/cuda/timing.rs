//! Tests that times and changes are true, with Hopper's timer and with one that ticks every 1.024 µs.

use serde_json::Value;

use super::{Machine, PAUSE, RUN_SAXPY};
use crate::common::Folder;

const METHODS: [&str; 2] = ["cupti", "events"];

fn machine(arch: u32, tick_ns: u32) -> Machine {
    Machine::new("13.0", arch)
        .with_toolkit("13.0")
        .with_library("cupti", "cupti", 13, &[])
        .with("FAKE_TICK_NS", tick_ns)
}

/// Returns a workspace with a variant for each number of cycles.
fn variants(cycles: &[u32], timing: &str) -> String {
    let variants = cycles.iter().map(|cycles| format!("  c{cycles}: {{vars: {{cycles: {cycles}}}}}\n"));
    format!("{PAUSE}timing: {{{timing}}}\nvariants:\n{}", String::from_iter(variants))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_fine_timer_gives_the_median_of_forty_samples() {
    let machine = machine(90, 32);
    for method in METHODS {
        machine.folder.write("w.yaml", format!("{PAUSE}timing: {{method: {method}, samples: 41}}"));
        let timing =
            &machine.klab("run w.yaml --set cycles=10010 --json").exits(0).json()["runs"][0]["timing"];
        let mut samples = Vec::from_iter(timing["samples_us"].as_array().unwrap().iter().map(number));
        samples.sort_by(f64::total_cmp);
        assert_eq!((number(&timing["median_us"]), &timing["tick_us"]), (samples[20], &Value::Null));
        assert!((samples[20] - 10.01).abs() < 0.05 && number(&timing["margin"]) < 0.005, "{timing}");
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn with_a_coarse_timer_the_intervals_hold_the_true_time_and_the_true_change() {
    let machine = machine(86, 1024);
    // Lengths a quarter of a tick apart include those that would keep step with the ticks.
    let cycles = [2000, 2048, 2100, 2256, 2500, 2768];
    for method in METHODS {
        machine
            .folder
            .write("w.yaml", variants(&cycles, &format!("method: {method}, cache: hot, samples: 1500")));
        let report = machine.klab("run w.yaml --json").exits(0).json();
        for (run, cycles) in report["runs"].as_array().unwrap().iter().zip(cycles) {
            let [time, margin, tick] =
                ["median_us", "margin", "tick_us"].map(|field| number(&run["timing"][field]));
            let true_us = f64::from(cycles) / 1e3;
            // Rounds are shuffled at random, and one interval of 95% in twenty misses. Three times its width never does.
            let holds = (time - true_us).abs() < 3.0 * margin * time;
            assert!(holds && margin < 0.03 && tick == 1.024, "{method}: {true_us} read {time} ±{margin}");
            if cycles != 2000 {
                let [low, high] = ["change_low", "change_high"].map(|field| number(&run["baseline"][field]));
                let (true_change, slack) = (true_us / 2.0 - 1.0, (high - low) / 4.0);
                assert!(low - slack < true_change && true_change < high + slack, "{method}: {low} to {high}");
                assert!(cycles < 2256 || run["baseline"]["verdict"] == "slower", "{method}: {low} to {high}");
            }
        }
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn samples_that_all_read_the_same_still_have_a_margin_when_saved() {
    let machine = machine(86, 1024);
    machine.folder.write("w.yaml", format!("{PAUSE}timing: {{samples: 40}}"));
    machine.klab("run w.yaml --set cycles=2048").exits(0).says("2.05 µs ±4.3%").says("ticks of 1.024 µs");
    machine.klab("history w.yaml 1").exits(0).says("2.05 µs ±4.3%");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn launches_are_queued_although_the_shell_asks_for_them_to_block() {
    let machine = Machine::new("13.0", 90).with("CUDA_LAUNCH_BLOCKING", 1);
    machine.klab(RUN_SAXPY).exits(0);
    assert!(machine.logged("launches are queued") > 0 && machine.logged("launches block") == 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU, NVRTC and CUPTI"]
fn gpu_times_a_known_difference_by_both_methods() {
    let folder = Folder::new();
    folder.copy("tests/cli/cuda/kernels.cu", "kernels.cu");
    for method in METHODS {
        folder.write("w.yaml", variants(&[40_000, 80_000], &format!("method: {method}")));
        let run = &folder.klab(&["run", "w.yaml", "--json", "--device", "cuda"]).exits(0).json()["runs"][1];
        assert!((0.8..1.02).contains(&number(&run["baseline"]["change"])), "{run}");
        assert!(run["device"]["arch"] != "sm_90" || run["timing"]["tick_us"].is_null(), "{run}");
    }
}
