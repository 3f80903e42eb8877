//! Tests `klab run --timeline`. On a GPU, it runs kernels that spin for given times, so that their timelines are known.

use serde_json::{Value, json};

use crate::common::{Folder, words};
use crate::cuda::Machine;

const SOURCE: &str = "tests/data/timeline/kernels.cu";

fn folder(entry: &str, keys: &str, args: &str) -> Folder {
    let folder = Folder::new();
    let workspace = format!(
        "kernel: kernels.cu\nentry: {entry}\n{keys}\ngrid: blocks\nargs: [out, {args}]\n\
         buffers: {{out: {{type: i32, shape: blocks}}}}\nexpect: {{out: {{expr: i}}}}\n"
    );
    folder.copy(SOURCE, "kernels.cu").write("w.yaml", workspace);
    folder
}

/// Returns the timeline's JSON and the slices of its file. It prints the JSON, which a failed test then shows.
fn record_on_gpu(entry: &str, keys: &str, args: &str) -> (Value, Vec<Value>) {
    let folder = folder(entry, keys, args);
    let output = folder.klab(&words("run w.yaml --device cuda --timeline t.json --json")).exits(0);
    let run = &output.json()["runs"][0];
    let timeline = run["launches"][0]["timeline"].clone();
    println!("{entry} {args}: {timeline}\n{}", run["diagnostics"]);
    // The span is of the marked launch, and leaves out the time to start it.
    let median_us = run["timing"]["median_us"].as_f64().unwrap();
    assert_within(&timeline["span_us"], 0.85 * median_us, 1.1 * median_us);
    let trace: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    (timeline, slices.cloned().collect())
}

#[track_caller]
fn assert_within(value: &Value, low: f64, high: f64) {
    assert!((low..=high).contains(&value.as_f64().unwrap()), "{value} is not from {low} to {high}");
}

/// Returns the number of the source's line that ends with this comment.
fn line_of(comment: &str) -> usize {
    let source = std::fs::read_to_string(crate::common::root().join(SOURCE)).unwrap();
    1 + source.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap()
}

fn count_named(slices: &[Value], name: &str) -> usize {
    slices.iter().filter(|slice| slice["name"].as_str().unwrap().starts_with(name)).count()
}

#[test]
fn the_cpu_device_gives_no_timeline_and_no_file() {
    let folder = Folder::with_examples();
    folder.klab(&words("run workspaces/saxpy.yaml --set n=1000 --timeline t.json")).exits(4).says("GPU");
    assert!(!folder.path("t.json").exists());
}

/// The stand-in driver compiles, times and launches the marked kernel, but executes none of its marks.
#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn an_empty_log_is_reported_and_leaves_the_verdict_alone() {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    let document =
        machine.klab("run workspaces/saxpy.yaml --set n=1000 --timeline t.json --json").exits(4).json();
    let run = &document["runs"][0];
    assert_eq!((&run["checks"][0]["passed"], &run["launches"][0]["timeline"]), (&json!(true), &Value::Null));
    assert!(run["timing"]["median_us"].is_number(), "{document}");
    assert!(document.to_string().contains("warp 0 of block 0 did not log its end"), "{document}");
}

#[test]
#[ignore = "needs NVRTC"]
fn the_kernels_of_the_timeline_tests_are_right() {
    for (entry, args) in [("even_blocks", "10"), ("late_warp", "10"), ("called", "10"), ("pipeline", "10, 0")]
    {
        folder(entry, "vars: {blocks: 2}\nblock: 128", args).klab(&words("run w.yaml")).exits(0);
    }
}

#[test]
#[ignore = "needs an H100 or a later GPU"]
fn gpu_timeline_shows_a_tail_wave_and_none_without_one() {
    // This much shared memory leaves room for one block on an SM.
    let keys = |blocks| format!("vars: {{blocks: {blocks}}}\nblock: 128\nshared: 150KiB");
    let (timeline, slices) = record_on_gpu("even_blocks", &keys("device.sms + 8"), "50000");
    assert_eq!(
        (&timeline["sms_used"], &timeline["most_blocks_at_once"]),
        (&timeline["sms"], &timeline["sms"])
    );
    assert_eq!(count_named(&slices, "block ") as u64, timeline["sms"].as_u64().unwrap() + 8);
    for share in ["tail_share", "unfilled_share", "imbalance"] {
        assert_within(&timeline[share], 0.4, 0.55);
    }
    let (timeline, _) = record_on_gpu("even_blocks", &keys("2 * device.sms"), "50000");
    for share in ["tail_share", "unfilled_share", "imbalance"] {
        assert_within(&timeline[share], 0.0, 0.05);
    }
    assert_within(&timeline["achieved_occupancy"], 0.055, 0.085);
}

/// This fails if a warp reads its clock before a barrier lets it go.
#[test]
#[ignore = "needs an H100 or a later GPU"]
fn gpu_timeline_charges_a_barrier_to_the_warps_that_are_early() {
    for (entry, kind, comment) in [("late_warp", "barrier", "late"), ("called", "mbarrier", "called")] {
        let (timeline, slices) = record_on_gpu(entry, "vars: {blocks: device.sms}\nblock: 128", "100000");
        let wait = &timeline["waits"][0];
        assert_eq!((&wait["kind"], &wait["line"]), (&json!(kind), &json!(line_of(comment))));
        assert_eq!(wait["warps"], json!([1, 2, 3]));
        // Three warps of four wait, and libcu++'s barrier lets them oversleep by up to a quarter.
        assert_within(&wait["share"], 0.68, 0.80);
        let is_long = |slice: &&Value| slice["dur"].as_f64() > Some(90.0);
        assert_eq!(count_named(&Vec::from_iter(slices.iter().filter(is_long).cloned()), kind), 3);
    }
}

#[test]
#[ignore = "needs an H100 or a later GPU"]
fn gpu_timeline_tells_a_starved_pipeline_from_a_full_one() {
    for (args, waiter, warps) in
        [("4000, 0", "consumer", json!([1, 2, 3, 4])), ("0, 4000", "producer", json!([0]))]
    {
        let (timeline, slices) = record_on_gpu("pipeline", "vars: {blocks: device.sms}\nblock: 160", args);
        let wait = &timeline["waits"][0];
        assert_eq!((&wait["kind"], &wait["line"]), (&json!("mbarrier"), &json!(line_of(waiter))));
        assert_eq!(wait["warps"], warps);
        assert_within(&wait["share_by_warp"][warps[0].as_u64().unwrap() as usize], 0.7, 1.0);
        assert_eq!(count_named(&slices, &format!("mbarrier at kernels.cu:{}", line_of("consumer"))), 4 * 32);
    }
}

#[test]
#[ignore = "needs an H100 or an H200"]
fn gpu_timeline_runs_a_kernel_that_trades_registers() {
    let (timeline, _) = record_on_gpu("few_registers", "vars: {blocks: device.sms}\nblock: 384", "100000");
    let wait = &timeline["waits"][0];
    assert_eq!((&wait["line"], &wait["warps"]), (&json!(line_of("inlined once")), &json!([0, 1, 2, 3])));
    assert_eq!(timeline["distortion"]["plain"], timeline["distortion"]["marked"]);
}
