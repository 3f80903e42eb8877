//! Tests where kernels come from (files, build commands and NVRTC), and the commands that launch nothing:
//! `inspect`, `occupancy`, `doctor`, `completions` and `man`.

use serde_json::json;

use crate::common::{Folder, Output};

/// The rest of a workspace whose kernel must fill `y` with sevens.
const FILL: &str =
    "grid: 1\nblock: 4\nargs: [y]\nbuffers: {y: {type: i32, shape: 4}}\nexpect: {y: {expr: 7}}\n";

/// Checks the low bits of the address of dynamic shared memory, which follows a variable of 40 bytes.
fn dynamic_shared_memory_follows_the_variables_on(device: &str) {
    for (alignment, offset) in [(4, 48), (128, 128), (1024, 0)] {
        let ptx = format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n.extern .shared .align {alignment} .b8 dynamic[];
            .visible .entry k(.param .u64 y) {{
                .shared .align 8 .b8 fixed[40]; .reg .u64 %y; .reg .u32 %at;
                mov.u32 %at, dynamic; and.b32 %at, %at, 1023; st.volatile.shared.u32 [fixed], %at;
                ld.volatile.shared.u32 %at, [fixed]; ld.param.u64 %y, [y]; st.u32 [%y], %at; ret;
            }}"
        );
        let launch = "grid: 1\nblock: 1\nshared: 64\nargs: [y]\nbuffers: {y: {type: u32, shape: 1}}";
        let workspace = format!("kernel: k.ptx\n{launch}\nexpect: {{y: {{expr: {offset}}}}}\n");
        let folder = Folder::new();
        folder.write("k.ptx", ptx).write("w.yaml", workspace);
        folder.klab(&["run", "w.yaml", "--device", device]).exits(0);
    }
}

#[test]
fn dynamic_shared_memory_follows_the_variables() {
    dynamic_shared_memory_follows_the_variables_on("cpu");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn dynamic_shared_memory_follows_the_variables_on_a_gpu() {
    dynamic_shared_memory_follows_the_variables_on("cuda");
}

fn klab_without_toolkit(folder: &Folder, args: &[&str]) -> Output {
    Output::of(folder.command(args).env("KLAB_TOOLKIT", folder.path("nowhere")))
}

#[test]
fn without_a_toolkit_registers_stay_unknown_and_each_lack_has_its_remedy() {
    let folder = Folder::with_examples();
    let entry = &klab_without_toolkit(&folder, &["inspect", "--json", "kernels/saxpy.ptx"]).exits(0).json()["entries"]
        [0];
    let params =
        entry["params"].as_array().unwrap().iter().map(|param| json!([param["size"], param["access"]]));
    assert_eq!(
        params.collect::<serde_json::Value>(),
        json!([[4, null], [4, null], [8, "read"], [8, "read_write"]])
    );
    assert_eq!((&entry["name"], &entry["registers"]), (&json!("saxpy"), &json!(null)));
    klab_without_toolkit(&folder, &["occupancy", "workspaces/saxpy.yaml"])
        .exits(0)
        .says("at most 100%")
        .says("unknown");
    klab_without_toolkit(&folder, &["inspect", "kernels/saxpy.cu"]).exits(4).says("pip install");
    klab_without_toolkit(&folder, &["doctor"])
        .exits(0)
        .says("✗ NVRTC")
        .says("✓ CPU device")
        .says("not been run on AMD hardware");
}

#[test]
fn files_that_are_no_kernel_say_what_they_are() {
    let folder = Folder::new();
    for (name, bytes, words) in [
        ("k.ptx", &b"\xff\xfe.\0v\0"[..], "UTF-16"),
        ("k.py", b"import triton", "as the `kernel` of a workspace"),
        ("k.cubin", b"\x7fELF\x02\x01", "cut short"),
        ("k.fatbin", b"\x50\xed\x55\xba\x01", "cut short"),
        ("k.bin", b"", "empty"),
    ] {
        assert_eq!(
            folder.write(name, bytes).klab(&["inspect", "--json", name]).exits(2).says(words).json()["status"],
            "invalid"
        );
    }
}

#[test]
fn the_calculator_takes_products_and_sizes_as_people_write_them() {
    let args = [
        "occupancy",
        "--json",
        "--gpu",
        "RTX 4090",
        "--registers",
        "64",
        "--block",
        "32x8",
        "--shared",
        "8KiB",
        "--grid",
        "768",
    ];
    let answer = Folder::new().klab(&args).exits(0).json();
    assert_eq!(
        json!([answer["blocks_per_sm"], answer["limiters"], answer["waves"]]),
        json!([4, ["registers"], 1.5])
    );
    assert_eq!(answer["cliffs"][0], json!({"resource": "registers", "at": 48, "blocks_per_sm": 5}));
}

#[test]
fn shells_and_man_learn_every_command() {
    let folder = Folder::new();
    folder.klab(&["completions", "bash"]).exits(0).says("--static-shared");
    folder.klab(&["man"]).exits(0).says(".TH klab").says("KLAB OCCUPANCY").says("carveout");
}

#[test]
fn a_build_command_writes_the_kernel_or_explains_itself() {
    let folder = Folder::with_examples();
    let saxpy = folder.read("workspaces/saxpy.yaml").replace("kernel: ../kernels/saxpy.ptx\n", "");
    for (run, code, words) in [
        ("cp kernels/saxpy.ptx ${out}", 0, "valid"),
        ("echo 'k.rs:3:5: error: no luck' >&2; exit 1", 2, "k.rs:3"),
        ("true", 2, "did not write ${out}"),
        ("no-such-compiler", 4, "not found"),
    ] {
        folder
            .write("w.yaml", format!("{saxpy}build: {{run: \"{run}\"}}\n"))
            .klab(&["check", "w.yaml"])
            .exits(code)
            .says(words);
    }
}

#[test]
#[ignore = "needs NVRTC and its headers"]
fn cuda_takes_templates_defines_and_headers_of_the_same_name() {
    let folder = Folder::new();
    let source = "\u{feff}#include <cstdint>\r\n#include <cuda_fp16.h>\r\n#include \"a/a.h\"\r\n#include \"util.h\"\r\n#include <far.h>\r\n\
        template <class T, unsigned N> __global__ void fill(T* y) { y[threadIdx.x] = A + B + C + D + int8_t(__int128(N)); }\r\n";
    folder
        .write("k/k.cu", source)
        .write("k/util.h", "#pragma once\nconstexpr int B = 1;\n")
        .write("inc/far.h", "#define C 1\n");
    folder
        .write("k/a/a.h", "#include \"util.h\"\n#include \"../util.h\"\n")
        .write("k/a/util.h", "#define A 1\n");
    folder.write(
        "w.yaml",
        format!(
            "kernel: k/k.cu\nentry: fill<int32_t, 1 + 2>\ndefines: {{D: 1}}\nflags: [-O3, -I inc]\n{FILL}"
        ),
    );
    folder.klab(&["run", "w.yaml"]).exits(0);
    folder.write("k/a/util.h", "#define A 2\n").klab(&["run", "w.yaml"]).exits(1);
    folder
        .write("k/a/util.h", "#define A 1\nint = ;\n")
        .klab(&["run", "w.yaml"])
        .exits(2)
        .says("k/a/util.h:2");
}

#[test]
#[ignore = "needs NVRTC"]
fn inline_cuda_and_inline_assembly_fail_at_their_own_line() {
    let folder = Folder::new();
    for statement in ["y[0] = nothing;", "asm volatile(\"no such;\");"] {
        let kernel =
            format!("kernel:\n  cuda: |\n    __global__ void k(int* y) {{\n      {statement}\n    }}\n");
        folder
            .write("w.yaml", format!("{FILL}{kernel}"))
            .klab(&["check", "w.yaml"])
            .exits(2)
            .says("w.yaml:9");
    }
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn resources_come_from_the_assembler_and_the_target_gains_its_a_only_when_needed() {
    let folder = Folder::with_examples();
    let inspect = |file| folder.klab(&["inspect", "--json", file]).exits(0).json();
    let (ptx, cuda) = (inspect("kernels/transpose.ptx"), inspect("kernels/transpose.cu"));
    assert!(ptx["entries"][0]["registers"].is_u64());
    assert_eq!(ptx["entries"][0]["static_shared"], cuda["entries"][0]["static_shared"]);
    folder.write("k.cu", "__global__ void k() { asm volatile(\"wgmma.fence.sync.aligned;\"); }");
    assert_eq!([&cuda["target"], &inspect("k.cu")["target"]], ["sm_90", "sm_90a"]);
}
