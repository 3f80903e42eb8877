//! Correct programs, which check the runtime's answers themselves.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{among_sources, build, compile, line_of};
use crate::common::{Folder, Output};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    // The program links to a driver that is gone by the time that it runs.
    let driver = Folder::new();
    driver.write("driver.c", "void cuTensorMapEncodeTiled() {}");
    compile(&driver, "gcc -shared -o libcuda.so -Wl,-soname,libcuda.so.1 driver.c");
    build("runtime", &format!("-arch=sm_90 -L{} -lcuda", driver.path("").display()))
});

/// Runs a case of runtime.cu under the sanitizer, which must find nothing.
fn passes(case: &str) -> Output {
    Folder::new().klab(&["exec", "--sanitize", "--", PROGRAM.to_str().unwrap(), case]).exits(0).says("passed")
}

/// The other cases make mistakes for which CUDA promises no particular error, or none at all.
#[test]
#[ignore = "needs an sm_90 GPU and nvcc"]
fn gpu_gives_the_answers_that_the_cases_expect() {
    for case in [
        "arguments",
        "copies",
        "pitched",
        "host_memory",
        "printing",
        "graphs",
        "capture_modes",
        "registered_through_a_table",
        "groups",
        "tensor_maps",
        "textures",
        "threads_and_children",
    ] {
        Output::of(Command::new(&*PROGRAM).arg(case)).exits(0).says("passed");
    }
}

#[test]
#[ignore = "needs nvcc"]
fn arguments_and_variables_reach_kernels() {
    passes("arguments").says("found nothing in 1 launch");
    passes("variables");
}

#[test]
#[ignore = "needs nvcc"]
fn copies_move_their_bytes_and_bad_ones_are_explained() {
    passes("copies")
        .says("its source is 2800004 bytes at offset 4 of an allocation of 2800004 bytes")
        .says("its destination is not device memory")
        .says("because it was freed before");
    passes("pitched");
}

#[test]
#[ignore = "needs nvcc"]
fn the_host_and_kernels_share_managed_pinned_and_registered_memory() {
    passes("host_memory");
    passes("registered_through_a_table");
}

#[test]
#[ignore = "needs nvcc"]
fn kernels_print_when_the_program_waits() {
    assert_eq!(passes("printing").stdout, "before\nlaunched\nkernel 0\nkernel 1\npassed\n");
}

#[test]
#[ignore = "needs nvcc"]
fn streams_and_graphs_keep_their_order() {
    passes("streams").says("the times between events are the CPU device's");
    passes("graphs");
    passes("capture_modes").says("`cudaMalloc` fails with cudaErrorStreamCaptureUnsupported");
    passes("host_nodes").says("6 launches");
}

#[test]
#[ignore = "needs nvcc"]
fn launches_have_the_limits_and_the_features_of_the_modelled_device() {
    passes("launch_limits").says("`add` has a block of 1025");
    passes("groups");
    passes("tensor_maps");
    passes("textures");
}

#[test]
#[ignore = "needs nvcc"]
fn threads_and_forked_children_have_their_own_state() {
    passes("threads_and_children").says("60 launches");
}

#[test]
#[ignore = "needs nvcc"]
fn thrust_and_cub_work_and_their_callers_are_named() {
    let program = build("libraries", "-arch=compute_90 -code=compute_90");
    let folder = Folder::new();
    let run = |case| Output::of(&mut among_sources(&folder, &["exec", program.to_str().unwrap(), case]));
    run("algorithms").exits(0).says("passed");
    run("overrun").exits(3).says(&format!("from cudaMalloc: {}", line_of("libraries.cu", "allocated")));
}
