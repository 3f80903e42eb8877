//! Rivals that run PyTorch on a real GPU.

use std::process::Command;

use serde_json::Value;

use crate::common::{Folder, Output};

/// Returns a folder whose workspace has a kernel that only fills `c`, and this function of functions.py as its rival.
fn folder(function: &str) -> Folder {
    let folder = Folder::new();
    folder.copy("tests/cli/python/rivals/functions.py", "ref.py");
    folder
        .write("k.cu", "__global__ void fill(unsigned short* c) { c[blockIdx.x * 256 + threadIdx.x] = 0; }");
    let workspace = format!(
        "kernel: k.cu
vars: {{n: 2048}}
threads: n * n
block: 256
args: [c]
buffers:
  a: {{type: bf16, shape: [n, n], init: {{normal: [0, 1]}}}}
  b: {{type: bf16, shape: [n, n], init: {{normal: [0, 1]}}}}
  c: {{type: bf16, shape: [n, n]}}
timing: {{cache: hot}}
expect: {{c: {{variant: torch}}}}
variants: {{mine: {{}}, torch: {{python: \"ref.py:{function}\"}}}}
"
    );
    folder.write("w.yaml", workspace);
    folder
}

/// Returns the rival's result, and what klab logged. The kernel is wrong, but is timed all the same.
fn rival(folder: &Folder, command: &[&str]) -> (Value, String) {
    let mut command = folder.command(&[command, &["--json", "--device", "cuda"]].concat());
    let output = Output::of(command.env("KLAB_LOG", "debug")).exits(1);
    let [rival, mine] = [0, 1].map(|index| output.json()["runs"][index].clone());
    println!(
        "{}: {} µs, {} {}",
        rival["python"], rival["timing"]["median_us"], rival["timed_operations"], rival["not_timed"]
    );
    assert!(
        rival["status"] == "passed" && mine["timing"].is_object(),
        "{}\n{}",
        output.stdout,
        output.stderr
    );
    assert_eq!(mine["rivals"][0].is_object(), rival["timing"].is_object(), "{mine}");
    (rival, output.stderr)
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn a_matmul_takes_as_long_as_in_a_graph_and_is_recorded_once() {
    let folder = folder("matmul");
    let (first, log) = rival(&folder, &["run", "w.yaml"]);
    let time =
        first["timing"]["median_us"].as_f64().unwrap_or_else(|| panic!("{}\n{log}", first["not_timed"]));
    // Python lists its own folder, so this comes before anything is added there.
    let (_, log) = rival(&folder, &["save", "w.yaml"]);
    assert!(!log.contains("recording what"), "{log}");
    let script =
        Output::of(Command::new("python3").args(["ref.py", "matmul", "2048"]).current_dir(folder.path("")));
    let in_graph: f64 = script.exits(0).stdout.trim().parse().unwrap();
    println!("in PyTorch's own graph: {in_graph} µs");
    assert!((0.7..1.4).contains(&(time / in_graph)), "{time} µs, and {in_graph} µs in a graph");
    assert!(rival(&folder, &["replay", "w.klab"]).0["timing"].is_object());
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn attention_is_timed() {
    let (result, log) = rival(&folder("attention"), &["run", "w.yaml"]);
    assert!(result["timing"].is_object(), "{}\n{log}", result["not_timed"]);
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn fills_and_copies_are_in_the_time() {
    let (result, log) = rival(&folder("fills_and_copies"), &["run", "w.yaml"]);
    let operations = result["timed_operations"].to_string();
    assert!(
        operations.contains("a fill of 8 MiB") && operations.contains("a copy of 8 MiB"),
        "{result}\n{log}"
    );
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn a_round_trip_to_the_host_is_not_timed() {
    let (result, log) = rival(&folder("round_trip"), &["run", "w.yaml"]);
    assert!(result["not_timed"].to_string().contains("from the GPU to the host"), "{result}\n{log}");
}
