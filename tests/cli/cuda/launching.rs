//! Tests loading, launching and checking: what the driver refuses, and how klab gets round it or reports it.

use std::process::Command;

use super::machine::part;
use super::{Machine, RUN_SAXPY};
use crate::common::{Folder, Output};

const SAXPY_PTX: &str = "kernels/saxpy.ptx";

/// A kernel whose function returns two values, and which counts its launches in a variable.
const TWO_RESULTS: &str = "\
.version 7.0
.target sm_70
.address_size 64
.global .u32 launches = 5;
.func (.reg .b32 low, .reg .b32 high) split(.reg .b32 x) { and.b32 low, x, 255; shr.u32 high, x, 8; ret; }
.visible .entry parts(.param .u64 out) {
    .reg .b32 x, low, high;
    .reg .b64 at;
    atom.global.add.u32 x, [launches], 0x0102;
    call (low, high), split, (x);
    ld.param.u64 at, [out];
    st.global.v2.u32 [at], {low, high};
    ret;
}
";
const PARTS: &str =
    "kernel: parts.ptx\ngrid: 1\nblock: 1\nargs: [out]\nbuffers: {out: {type: u32, shape: 2, init: zeros}}\n";

/// Gives saxpy another `.version`, as Triton would.
pub fn stamp_saxpy(folder: &Folder, version: &str) {
    let text = folder.read(SAXPY_PTX);
    let line = text.lines().find(|line| line.starts_with(".version")).unwrap();
    folder.replace(SAXPY_PTX, line, &format!(".version {version}"));
}

/// Makes the saxpy workspace use a cubin from this release's ptxas.
fn use_cubin(folder: &Folder, release: &str, target: &str) {
    let mut ptxas = Command::new(part(release, "cuda_nvcc").join("bin/ptxas"));
    Output::of(
        ptxas.args(["-arch", target, SAXPY_PTX, "-o", "kernels/saxpy.cubin"]).current_dir(folder.path("")),
    )
    .exits(0);
    folder.replace("workspaces/saxpy.yaml", "saxpy.ptx", "saxpy.cubin");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_run_is_checked_by_the_support_kernels_and_timed() {
    let machine = Machine::new("13.0", 90);
    let run = &machine.klab(&format!("{RUN_SAXPY} --json")).exits(0).json()["runs"][0];
    assert_eq!((&run["device"]["kind"], &run["device"]["driver"]), (&"cuda".into(), &"CUDA 13.0".into()));
    assert_eq!(run["launches"][0]["occupancy"]["from_driver"], true);
    assert!((run["timing"]["median_us"].as_f64().unwrap() - 3.2).abs() < 0.05, "{run}");
    assert!(machine.logged("launch saxpy") > 40);

    machine.klab("run workspaces/transpose.yaml --set rows=70 --set columns=45").exits(0);
    machine.folder.replace("workspaces/saxpy.yaml", "{i32: n}", "{i32: n - 1}");
    machine.klab(RUN_SAXPY).exits(1).says("y[999]");
    machine.folder.replace("w.yaml", "block: 32", "block: 33");
    machine.with_toolkit("13.0").klab("run w.yaml").exits(3).says("`out`");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn each_failure_has_its_exit_code() {
    for (failure, code, words) in [
        ("cuInit:100", 4, "no CUDA GPU is visible"),
        ("cuInit:34", 4, "stub"),
        ("cuDevicePrimaryCtxRetain:46", 4, "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ("cuLaunchKernelEx:1", 2, "refused cuLaunchKernelEx"),
        ("cuCtxSynchronize:700", 3, "illegal address"),
    ] {
        Machine::new("13.0", 90).with("FAKE_FAIL", failure).klab(RUN_SAXPY).exits(code).says(words);
    }
    Machine::new("13.0", 90).klab("run workspaces/saxpy.yaml --set n=20000000").exits(2).says("memory");
    Machine::new("11.8", 80).klab(RUN_SAXPY).exits(4).says("install driver 525");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn ptx_that_needs_a_newer_driver_is_told_from_ptx_with_an_error() {
    let machine = Machine::new("12.2", 90);
    stamp_saxpy(&machine.folder, "8.7");
    machine.folder.replace(SAXPY_PTX, "ret;", "fence.proxy.tensormap::generic.release.gpu; ret;");
    machine.folder.replace(SAXPY_PTX, ".target sm_7", ".target sm_90 // ");
    machine.klab(RUN_SAXPY).exits(4).says("version 8.7").says("CUDA 12.2 and PTX 8.2").says("saxpy.ptx:");
    machine.folder.replace(SAXPY_PTX, "fma.rn.f32", "fma.f32");
    machine.klab(RUN_SAXPY).exits(2).says("saxpy.ptx:");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_cubin_that_the_driver_cannot_load_is_refused_with_the_reason() {
    for (release, target, code, words) in [
        ("12.8", "sm_80", 0, "correct"),
        ("13.0", "sm_80", 2, "only cubins of CUDA 12 or older"),
        ("12.4", "sm_90", 2, "is built for sm_90"),
    ] {
        let machine = Machine::new("12.2", 86);
        use_cubin(&machine.folder, release, target);
        machine.klab(RUN_SAXPY).exits(code).says(words);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn clusters_and_tensor_maps_need_hopper() {
    for (arch, code) in [(80, 2), (90, 0)] {
        let machine = Machine::new("12.4", arch);
        machine.folder.replace("workspaces/saxpy.yaml", "work:", "cluster: 2\nwork:");
        machine.klab(RUN_SAXPY).exits(code).says(if code == 0 { "correct" } else { "cluster" });
    }
    Machine::new("12.4", 89).klab("run workspaces/tma_scale.yaml").exits(2).says("sm_90");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn the_driver_gets_the_corners_of_an_im2col_map_innermost_first() {
    let (machine, files) = (Machine::new("13.0", 100), crate::blackwell::im2col());
    machine.folder.write("k.ptx", files.read("k.ptx")).write("w.yaml", files.read("w.yaml"));
    machine.klab("run w.yaml");
    assert!(machine.logged("im2col 4 16 0:-2 -1:-1") > 0);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn ptx_that_the_linker_refuses_is_compiled_by_the_loader() {
    let machine = Machine::new("12.4", 80);
    machine.folder.write("parts.ptx", TWO_RESULTS).write("w.yaml", PARTS);
    let run = &machine.klab("run w.yaml --json").exits(0).json()["runs"][0];
    assert_eq!(run["launches"][0]["entry"], "parts");
    assert!(machine.logged("PTX refused") == 1 && machine.logged("launch parts") > 1);
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn ptx_that_trades_registers_keeps_them() {
    let machine = Machine::new("13.0", 90);
    let ptx = ".version 8.0\n.target sm_90a\n.address_size 64\n\
        .visible .entry parts(.param .u64 out) .maxntid 384 .minnctapersm 1 { setmaxnreg.dec.sync.aligned.u32 24; ret; }";
    machine.folder.write("parts.ptx", ptx).write("w.yaml", PARTS.replace("block: 1", "block: 384"));
    let run = &machine.klab("run w.yaml --json").exits(0).json()["runs"][0];
    assert_eq!(run["launches"][0]["resources"]["registers"], 168);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_runs_ptx_that_is_stamped_too_new_or_cannot_be_linked() {
    let folder = Folder::with_examples();
    stamp_saxpy(&folder, "99.9");
    folder.klab(&["run", "workspaces/saxpy.yaml", "--device", "cuda"]).exits(0);
    // The timed launches pass only if the variable is reset before each.
    folder
        .write("parts.ptx", TWO_RESULTS)
        .write("w.yaml", format!("{PARTS}expect: {{out: {{expr: '5 - 5 * i'}}}}"));
    folder.klab(&["run", "w.yaml", "--device", "cuda"]).exits(0);
}
