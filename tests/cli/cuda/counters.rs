//! Tests the reading of counters and stalls, against the stand-in CUPTI and on a GPU.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Machine, RUN_SAXPY};
use crate::common::{Folder, Output, wait_until, words};

const SAXPY: &str = "\
saxpy dram__bytes_read 8000
saxpy dram__bytes_write 4000
saxpy l1tex__t_requests_pipe_lsu_mem_global_op_ld 64
saxpy l1tex__t_sectors_pipe_lsu_mem_global_op_ld 256
saxpy smsp__sass_thread_inst_executed_op_ffma_pred_on 1000
saxpy smsp__sass_thread_inst_executed_op_hfma_pred_on 1000
other lts__t_sector_hit_rate 50
saxpy sample 0x00 selected 1000
saxpy sample 0x10 of_a_later_chip 10
saxpy sample 0xd0 long_scoreboard 2000
saxpy sample 0xd0 wait 500
";

/// Each step has a kernel of its own, and the second has a fill before it.
const STEPS: &str = "\
vars: {times: 1}
block: 32
grid: 1
buffers:
  x: {type: f32, shape: [8, 8], init: ones}
  y: {type: f32, shape: [8, 8], init: ones}
  z: {type: f32, shape: [8, 8]}
  out: {type: f32, shape: 32}
steps:
  - {kernel: kernels/saxpy.ptx, args: [{i32: 32}, {f32: 2.0}, x, y], repeat: times}
  - {kernel: kernels.cu, args: [{i64: 2000}, out], zero: [out]}
  - {gemm: {lhs: x, rhs: y, out: z, candidate: cublas}}
";

fn machine(counters: &str) -> Machine {
    Machine::new("13.0", 90).with_counters(counters).with_toolkit("13.0")
}

/// Returns the JSON of the first variant of a run that passes.
#[track_caller]
fn run(machine: &Machine, line: &str) -> Value {
    machine.klab(&format!("{line} --counters --json")).exits(0).json()["runs"][0].take()
}

/// Asserts that a run kept its verdict and its time, has no counters, and gives this one warning about them.
#[track_caller]
fn assert_only_warns(machine: &Machine, code: &str, words: &str) {
    let document = machine.klab(&format!("{RUN_SAXPY} --counters --json")).exits(0).json();
    let result = &document["runs"][0];
    assert!(result["status"] == "passed" && result["timing"].is_object(), "{result}");
    assert!(result["launches"][0]["counters"].is_null(), "{result}");
    let all = [&document, result].map(|owner| owner["diagnostics"].as_array().cloned().unwrap_or_default());
    let warning = all.iter().flatten().find(|diagnostic| diagnostic["code"] == code);
    let warning = warning.unwrap_or_else(|| panic!("no {code} in {all:?}"));
    assert!(warning["severity"] == "warning" && warning.to_string().contains(words), "{warning}");
}

fn passes(machine: &Machine) -> Vec<String> {
    machine.folder.read("log").lines().filter_map(|line| line.strip_prefix("pass ")).map(Into::into).collect()
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn counters_are_read_from_restored_inputs_in_the_timings_cache_state() {
    let machine = machine(SAXPY);
    let mut counters = run(&machine, RUN_SAXPY)["launches"][0]["counters"].take();
    assert!(counters.as_object_mut().unwrap().remove("duration_us").unwrap().is_f64());
    let expected = json!({
        "dram_bytes_read": 8000, "dram_bytes_written": 4000, "least_bytes": 8000, "dram_over_least": 1.5,
        "global_load_requests": 64, "global_load_sectors": 256, "sectors_per_load": 4.0,
        "instructions": 1000, "f32_flops": 2000, "passes": 3, "whole_call": false,
    });
    assert_eq!(counters, expected);
    assert_eq!(passes(&machine), ["klab_copy klab_flush | saxpy"; 3]);
    assert_eq!(machine.logged("released"), machine.logged("counting") + machine.logged("sampling"));

    machine.folder.replace("workspaces/saxpy.yaml", "work:", "timing: {cache: hot}\nwork:");
    run(&machine, RUN_SAXPY);
    assert_eq!(passes(&machine), ["klab_copy | saxpy"; 3]);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_short_kernel_is_sampled_until_there_is_enough_and_its_samples_get_lines() {
    let stalls = run(&machine(SAXPY), RUN_SAXPY)["launches"][0]["stalls"].take();
    // Each launch gives 3,510 samples. A slow machine may run out of time before the third.
    let launches = stalls["launches"].as_u64().unwrap();
    assert!((2..=3).contains(&launches), "{stalls}");
    let [selected, misc, memory, wait] = [1000, 10, 2000, 500].map(|count| count * launches);
    assert_eq!(
        stalls["reasons"],
        json!({"selected": selected, "misc": misc, "long_scoreboard": memory, "wait": wait})
    );
    let hottest = &stalls["instructions"][2];
    assert_eq!((&hottest["offset"], &hottest["leading"]), (&json!(0xd0), &json!("long_scoreboard")));
    assert!(
        hottest["file"].as_str().unwrap().ends_with("saxpy.cu") && hottest["ptx_line"].is_u64(),
        "{hottest}"
    );
    for view in ["source", "ptx"] {
        let lines = stalls[view].as_array().unwrap().iter();
        assert_eq!(
            lines.map(|line| line["samples"].as_u64().unwrap()).sum::<u64>(),
            stalls["samples"],
            "{stalls}"
        );
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn samples_get_lines_from_cuda_source_and_from_a_bare_cubin() {
    let machine = machine("saxpy sample 0xd0 wait 20000");
    for (name, options) in [("lined", &["-lineinfo"][..]), ("plain", &[])] {
        let mut nvcc = Command::new("nvcc");
        nvcc.args(words("-cubin -arch=sm_90 kernels/saxpy.cu -o")).arg(format!("{name}.cubin")).args(options);
        Output::of(nvcc.current_dir(machine.folder.path(""))).exits(0);
    }
    let workspace = machine.folder.read("workspaces/saxpy.yaml");
    for (kernel, has_lines) in [("kernels/saxpy.cu", true), ("lined.cubin", true), ("plain.cubin", false)] {
        machine.folder.write("k.yaml", workspace.replace("../kernels/saxpy.ptx", kernel));
        let sampled =
            run(&machine, "run k.yaml --set n=1000")["launches"][0]["stalls"]["instructions"][0].take();
        assert_eq!(
            (&sampled["samples"], sampled["line"].as_u64()),
            (&json!(20000), has_lines.then_some(4)),
            "{kernel}"
        );
        assert!(!kernel.ends_with(".cu") || sampled["file"] == kernel, "{sampled}");
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_later_variant_gets_samples_too_in_a_new_process_if_need_be() {
    for (machine, sessions) in [(machine(SAXPY), 2), (machine(SAXPY).with("FAKE_STAYS_STALE", 1), 3)] {
        let variants = "variants: {small: {block: 128, grid: 8}, large: {block: 512, grid: 2}}\nwork:";
        machine.folder.replace("workspaces/saxpy.yaml", "work:", variants);
        let document = machine.klab(&format!("{RUN_SAXPY} --counters --json")).exits(0).json();
        assert_eq!(document["runs"][1]["launches"][0]["stalls"]["leading"], "long_scoreboard", "{document}");
        assert_eq!(machine.logged("sampling"), sessions);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_profiler_is_replaced_after_many_probes() {
    let machine = machine("saxpy sample 0xd0 wait 20000").with("FAKE_PASSES", 1).with("KLAB_LOG", "info");
    let workspace = machine.folder.read("workspaces/saxpy.yaml");
    let mut line = "run --counters --no-timing".to_owned();
    for number in 1..=65 {
        let file = format!("workspaces/{number}.yaml");
        machine
            .folder
            .write(&file, workspace.replace("vars: {n: ", &format!("vars: {{n: {number}, unused: ")));
        line += &format!(" {file}");
    }
    let log = machine.klab(&line).exits(0).stderr;
    // One process counts and one samples.
    assert_eq!((machine.logged("sampling"), log.matches("started profiler").count()), (65, 4));
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn no_samples_are_not_taken_for_no_stalls() {
    let machine = machine("");
    let stalls = run(&machine, &format!("{RUN_SAXPY} --markdown report.md"))["launches"][0]["stalls"].take();
    assert!(
        stalls["samples"] == 0 && stalls["leading"].is_null() && stalls["source"] == json!([]),
        "{stalls}"
    );
    assert!(machine.folder.read("report.md").contains("no samples"));
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn each_step_gets_its_own_counters_even_a_call_of_cublas() {
    let counters = "* smsp__inst_executed 9\nsaxpy smsp__inst_executed 1\npauses smsp__inst_executed 2\n\
        vendor_gemm smsp__inst_executed 3\npauses sample 0 wait 20000\nvendor_gemm sample 16 gmma 30000";
    let machine = machine(counters).with_library("vendor", "cublas", 13, &[]);
    machine.folder.write("steps.yaml", STEPS);
    for (times, sessions) in [(2, 2), (50, 3)] {
        let result = run(&machine, &format!("run steps.yaml --set times={times}"));
        let each = |kind: &str, field: &str| {
            Value::from_iter(
                result["launches"].as_array().unwrap().iter().map(|launch| launch[kind][field].clone()),
            )
        };
        assert_eq!(each("counters", "instructions"), json!([1, 2, 3]), "{result}");
        assert_eq!(each("counters", "whole_call"), json!([false, false, true]));
        assert_eq!(each("counters", "least_bytes"), json!([512, 128, 768]));
        assert_eq!(each("stalls", "samples"), json!([0, 20000, 30000]));
        assert_eq!(machine.logged("counting"), sessions);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_step_after_a_group_is_counted_after_all_its_rounds() {
    let workspace = "\
grid: 1
block: 32
buffers: {x: {type: f32, shape: 32, init: ones}, y: {type: f32, shape: 32, init: zeros}, out: {type: f32, shape: 32}}
steps:
  - {repeat: 9, until: 'got.y[0] > 2', steps: [{kernel: kernels/saxpy.ptx, args: [{i32: 32}, {f32: 1.0}, x, y]}]}
  - {kernel: kernels.cu, args: [{i64: 2000}, out]}
";
    let machine = machine("saxpy smsp__inst_executed 1\npauses smsp__inst_executed 2");
    machine.folder.write("group.yaml", workspace);
    let result = run(&machine, "run group.yaml");
    assert_eq!(
        [0, 1].map(|step| result["launches"][step]["counters"]["instructions"].as_u64()),
        [Some(1), Some(2)]
    );
    assert_eq!(passes(&machine), ["klab_fill klab_fill klab_flush | saxpy saxpy saxpy pauses"; 3]);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_kernel_that_cannot_be_patched_loses_only_its_flops() {
    let counters =
        run(&machine(SAXPY).with("FAKE_CUPTI_FAIL", "patching:999"), RUN_SAXPY)["launches"][0]["counters"]
            .take();
    assert!(counters["sectors_per_load"] == 4.0 && counters.get("f32_flops").is_none(), "{counters}");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_save_stops_the_passes_and_the_next_session_keeps_the_configuration() {
    let machine = machine(SAXPY).with("FAKE_PASSES", 250);
    let mut command = machine.command(&words(&format!("{RUN_SAXPY} --counters --watch")));
    let mut klab = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a pass", || !passes(&machine).is_empty());
    // A save that is ready to run at once would have the process killed instead.
    machine.folder.replace("workspaces/saxpy.yaml", "tile: 256", "tile: broken");
    wait_until("the end of the session", || machine.logged("released") == 1);
    machine.folder.replace("workspaces/saxpy.yaml", "tile: broken", "tile: 128");
    wait_until("a second session", || machine.logged("counting") == 2);
    klab.kill().unwrap();
    klab.wait().unwrap();
    let log = machine.folder.read("log");
    let first_session = log.split("counting").nth(1).unwrap();
    assert!(first_session.matches("pass ").count() < 250);
    assert_eq!(machine.logged("configured"), 1);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_denial_says_how_to_allow_counters() {
    for (code, remedy) in [(35, "NVreg_RestrictProfilingToAdminUsers=0"), (40, "enable_profiling=1")] {
        let denial = format!("cuptiRangeProfilerEnable:{code},cuptiPCSamplingEnable:{code}");
        let machine = machine(SAXPY).with("FAKE_CUPTI_FAIL", denial);
        assert_only_warns(&machine, "counters_denied", remedy);
        machine.klab("doctor").exits(0).says("✗ counters").says(remedy);
    }
    machine(SAXPY).klab("doctor").exits(0).says("✓ counters");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_missing_or_old_cupti_says_what_to_install_and_a_newer_copy_is_found() {
    assert_only_warns(&Machine::new("13.0", 90), "no_counters", "'nvidia-cuda-cupti==13.0.*'");
    let with_old = |driver| Machine::new(driver, 90).with_library("old", "cupti", 12, &[]);
    assert_only_warns(&with_old("12.4"), "no_counters", "older than CUDA 12.6");
    assert_only_warns(&with_old("12.4"), "no_counters", "'nvidia-cuda-cupti-cu12==12.6.*'");
    assert_only_warns(&Machine::new("13.0", 70).with_counters(SAXPY), "no_counters", "sm_70");
    assert!(run(&with_old("13.0").with_counters(SAXPY), RUN_SAXPY)["launches"][0]["counters"].is_object());
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_failure_in_a_pass_costs_only_the_counters() {
    for (failure, words) in [
        ("cuptiRangeProfilerStart:26:2", "cuptiRangeProfilerStart returned error 26"),
        ("cuptiRangeProfilerPushRange:999:2", "cuptiRangeProfilerPushRange"),
        ("cuptiRangeProfilerDecodeData:999", "cuptiRangeProfilerDecodeData"),
    ] {
        let machine = machine(SAXPY).with("FAKE_CUPTI_FAIL", failure);
        assert_only_warns(&machine, "counters_failed", words);
        assert_eq!(
            machine.logged("released"),
            machine.logged("counting") + machine.logged("sampling"),
            "{failure}"
        );
    }
    assert_only_warns(&machine("* smsp__inst_executed 0"), "counters_failed", "counted nothing");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn counters_reach_the_history_the_diff_and_the_markdown_report() {
    let machine = machine(SAXPY);
    machine.folder.replace("workspaces/saxpy.yaml", "work:", "#");
    run(&machine, RUN_SAXPY);
    machine.folder.replace("counters", "op_ld 256", "op_ld 2048").replace(
        "counters",
        "wait 500",
        "barrier 9000",
    );
    run(&machine, &format!("{RUN_SAXPY} --markdown report.md"));
    let report = machine.folder.read("report.md");
    for words in
        ["By its counters: ", "| sectors a global load | 32.0 |", "waiting for other warps at a barrier"]
    {
        assert!(report.contains(words), "{report}");
    }
    let diff = machine.klab("diff workspaces/saxpy.yaml@1 workspaces/saxpy.yaml@2").exits(0);
    let diff = diff.says("4.00 → 32.0, ×8.00").says("at a barrier");
    assert!(!diff.stdout.contains("DRAM read"), "{}", diff.stdout);
    machine.klab("save workspaces/saxpy.yaml --set n=1000 --counters -o s.klab").exits(0);
    machine.klab("diff workspaces/saxpy.yaml@2 s.klab").exits(0).says("about the same");
}

/// Returns the first variant of a run on a real GPU, and prints all but its stalls by instruction.
fn run_on_gpu(folder: &Folder, line: &str) -> Value {
    let mut result = folder.klab(&words(&format!("{line} --device cuda --counters --json"))).exits(0).json()
        ["runs"][0]
        .take();
    println!("{line}: {}", result["diagnostics"]);
    for launch in result["launches"].as_array_mut().unwrap() {
        launch["stalls"].as_object_mut().map(|stalls| stalls.remove("instructions"));
        println!("{}\n{}", launch["counters"], launch["stalls"]);
    }
    result
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(
        value.as_f64().is_some_and(|value| (value / expected - 1.0).abs() < 0.03),
        "{value} is not {expected}"
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU, CUPTI and permission to read counters"]
fn gpu_counts_what_arithmetic_predicts() {
    let folder = Folder::with_examples();
    let n = f64::from(1 << 25);
    let result = run_on_gpu(&folder, "run workspaces/saxpy.yaml --set n=33554432");
    let counters = &result["launches"][0]["counters"];
    assert_near(&counters["dram_bytes_read"], 8.0 * n);
    assert_near(&counters["global_load_sectors"], n / 4.0);
    assert_near(&counters["sectors_per_store"], 4.0);
    assert_near(&counters["f32_flops"], 2.0 * n);
    assert_eq!(counters["shared_bank_conflicts"], 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU, CUPTI and permission to read counters"]
fn gpu_samples_long_and_short_kernels_by_line() {
    let folder = Folder::with_examples();
    for n in [1 << 24, 1 << 15] {
        let result = run_on_gpu(&folder, &format!("run workspaces/saxpy.yaml --set n={n}"));
        let stalls = &result["launches"][0]["stalls"];
        assert!(stalls["samples"].as_u64() > Some(1000));
        assert!(stalls["source"][0]["file"].as_str().unwrap().ends_with("saxpy.cu"));
        assert!(n < 1 << 24 || stalls["leading"] == "long_scoreboard");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU with tensor cores, cuBLAS, CUPTI and permission to read counters"]
fn gpu_counts_each_step_and_a_call_of_cublas_under_the_tensor_ceiling() {
    let workspace = "\
kernel: kernels/transpose.ptx
grid: [32, 32]
block: [32, 8]
args: [x, y, {i32: 1024}, {i32: 1024}]
buffers:
  x: {type: f32, shape: [1024, 1024], init: iota}
  y: {type: f32, shape: [1024, 1024]}
  a: {type: bf16, shape: [2048, 2048], init: ones}
  c: {type: f32, shape: [2048, 2048]}
steps: [{entry: naive}, {entry: tiled, zero: [y]}, {gemm: {lhs: a, rhs: a, out: c, candidate: cublas}}]
";
    let folder = Folder::with_examples();
    folder.write("w.yaml", workspace);
    let result = run_on_gpu(&folder, "run w.yaml");
    let [naive, tiled, gemm] = [0, 1, 2].map(|step| &result["launches"][step]);
    assert_near(&naive["counters"]["sectors_per_store"], 32.0);
    assert_near(&tiled["counters"]["sectors_per_store"], 4.0);
    let operations = 2.0 * 2048f64.powi(3);
    assert!(
        gemm["counters"]["tensor_f16_ops"]
            .as_f64()
            .is_some_and(|counted| (1.0..1.2).contains(&(counted / operations)))
    );
    assert!(gemm["stalls"]["samples"].as_u64() > Some(1000));
    let ceiling = result["device"]["tensor_ops_per_second"]["f16"].as_f64().unwrap();
    let share = operations / (gemm["median_us"].as_f64().unwrap() * 1e-6) / ceiling;
    assert!((0.25..1.0).contains(&share), "cuBLAS reaches {share} of {ceiling}");
}
