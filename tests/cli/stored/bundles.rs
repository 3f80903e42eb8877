//! Saving, replaying and unpacking.

use std::fs;

use serde_json::json;

use super::{Bundle, RANDOM, RIGHT, WRONG, saxpy};
use crate::common::Folder;

const SAVED_Y: &str = "/variants/0/buffers/1/hash";

/// Its kernel comes from a build, and its input from a script that counts its runs.
pub fn with_commands() -> Folder {
    let folder = saxpy();
    folder.replace("w.yaml", "kernel: saxpy.ptx", "build: {run: 'cp saxpy.ptx ${out}'}");
    folder.replace("w.yaml", RANDOM, "{command: sh make.sh}");
    folder.write("make.sh", "touch ran; cp $KLAB_IN/y.npy $KLAB_OUT/x.npy");
    folder
}

#[test]
fn a_replay_needs_no_file_and_no_program() {
    let folder = with_commands();
    folder.replace(
        "w.yaml",
        "expect:",
        "variants: {small: {vars: {n: 64}}, large: {vars: {n: 512}}}\nexpect:",
    );
    folder.line("save w.yaml --set tile=32").exits(0).says("saved w.klab");
    let other = folder.elsewhere("w.klab");
    let runs = other.line_with("replay w.klab --json", "PATH", "").exits(0).json()["runs"].clone();
    for (index, grid) in [2, 16].into_iter().enumerate() {
        assert_eq!(runs[index]["launches"][0]["grid"][0], grid);
        assert_eq!(runs[index]["replay"]["outputs"], json!([{"buffer": "y", "result": "identical"}]));
        assert_eq!(runs[index]["replay"]["same_device"], true);
    }
    assert_eq!(fs::read_dir(other.path("")).unwrap().count(), 1, "a replay leaves nothing behind");
    other.line("replay w.klab --set n=1").exits(2).says("klab unpack");
    other.line("run w.klab").exits(2).says("klab replay w.klab");
}

#[test]
fn outputs_match_exactly_or_within_tolerance_or_fail() {
    let mut bundle = Bundle::of(&saxpy());
    bundle.edit(SAVED_Y, |bytes| bytes[400] ^= 1);
    bundle.written().line("replay w.klab").exits(0).says("y matches within tolerance");
    bundle.edit(SAVED_Y, |bytes| bytes[403] ^= 1);
    bundle
        .written()
        .line("replay w.klab")
        .exits(1)
        .says("✗ failed")
        .says("1 of 256 elements beyond tolerance; element 100");
    bundle.edit(SAVED_Y, |bytes| bytes.truncate(8));
    bundle.written().line("replay w.klab").exits(2).says("does not fit");
}

#[test]
fn a_replay_compares_as_loosely_as_the_check_does() {
    let folder = saxpy();
    folder.replace("w.yaml", "y[i]'}", "y[i]', order: any, count: 100}");
    let mut bundle = Bundle::of(&folder);
    bundle.edit(SAVED_Y, |bytes| {
        bytes[..400].rotate_left(4);
        bytes[400..].fill(0);
    });
    bundle.written().line("replay w.klab").exits(0).says("within tolerance");
}

#[test]
fn sizes_taken_from_the_device_stay_what_they_were() {
    let folder = saxpy();
    folder.replace("w.yaml", "n: 256", "n: device.sms").line("save w.yaml --gpu a100").exits(0);
    folder.line("replay w.klab").exits(0).says("modelling A100").says("bit for bit");
    folder.line("replay w.klab --gpu h100").exits(0).says("108 elements").says("the device differs");
}

#[test]
fn a_wrong_result_and_a_fault_are_saved_and_a_broken_workspace_is_not() {
    let folder = saxpy();
    folder.replace("saxpy.ptx", RIGHT, WRONG).line("save w.yaml").exits(1).says("saved w.klab");
    folder.line("replay w.klab").exits(1).says("failed when saved, and failed now").says("bit for bit");
    folder.replace("w.yaml", "{i32: n}", "{i32: 2 * n}").line("save w.yaml --set n=100").exits(3);
    folder.line("save w.yaml --set tile=2048").exits(2).says("was not saved");
    folder.line("replay w.klab").exits(3).says("faulted when saved");
    folder.line("save w.yaml -o saxpy.ptx").exits(2).says("is no bundle");
}

#[test]
fn an_unpacked_bundle_is_the_workspace_again_with_its_input_files() {
    let folder = saxpy();
    let buffers = "buffers:
  a: {init: {file: ../data/two.npz, key: counts}}
  c: {init: {file: ../data/one.safetensors}}
  d: {init: {file: ../data/big-fortran.npy}}";
    let text = folder.read("w.yaml").replace("buffers:", buffers).replace(RANDOM, "{file: x.bin}");
    folder
        .write("spaces/w.yaml", text.replace("saxpy.ptx", "../saxpy.ptx"))
        .write("spaces/x.bin", [1; 4 * 128]);
    let buffers = |run: crate::common::Output| run.exits(0).json()["runs"][0]["buffers"].clone();
    let saved =
        buffers(folder.copy("tests/data/tensors", "data").line("save spaces/w.yaml --set n=128 --json"));
    let other = folder.elsewhere("w.klab");
    other.line("unpack w.klab --trust").exits(0).says("w/spaces/w.yaml");
    assert_eq!(buffers(other.line("run w/spaces/w.yaml --json")), saved);
    other.line("unpack w.klab").exits(2).says("is not empty");
}

#[test]
#[ignore = "needs python3 with NumPy"]
fn workloads_made_by_python_replay_without_it() {
    let folder = Folder::with_examples();
    folder.line("save workspaces/attention.yaml workspaces/spmv.yaml").exits(0);
    for name in ["attention.klab", "spmv.klab"] {
        folder.elsewhere(name).line_with(&format!("replay {name}"), "PATH", "").exits(0).says("bit for bit");
    }
}
