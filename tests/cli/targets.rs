//! Tests that the PTX which comes with klab suits old GPUs and drivers, and that cubins of each kind are read right.

use std::fs;
use std::process::Command;

use crate::common::{Folder, Output, root, words};

/// The files whose instructions a V100 lacks, with the version and the target that they need.
const NEWER: [(&str, &str); 6] = [
    ("attention", "8.0 sm_90"),
    ("cluster_reverse", "7.8 sm_90"),
    ("mma", "7.0 sm_80"),
    ("pack_overlapped", "7.8 sm_90"),
    ("tma_scale", "8.0 sm_90"),
    ("wgmma", "8.0 sm_90a"),
];

#[test]
fn the_ptx_declares_the_oldest_version_and_target_that_it_can() {
    let files = glob::glob(&format!("{}/kernels/**/*.ptx", root().display())).unwrap();
    let files: Vec<_> = files.map(Result::unwrap).collect();
    assert!(files.len() > NEWER.len());
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let declared = |directive| text.lines().find_map(|line| line.strip_prefix(directive)).unwrap();
        let name = file.file_stem().unwrap();
        let oldest = if name == "support" { "7.0 sm_60" } else { "7.0 sm_70" };
        let wanted = NEWER.iter().find(|(newer, _)| name == *newer).map_or(oldest, |(_, header)| header);
        assert_eq!(format!("{} {}", declared(".version "), declared(".target ")), wanted, "{name:?}");
    }
}

#[test]
fn a_v100_takes_the_examples_and_the_catalogue() {
    let folder = Folder::with_examples();
    folder.klab(&words("run workspaces/numba_heat.yaml --gpu v100 --set rows=9 --set columns=9")).exits(0);
    folder.klab(&words("run workspaces/saxpy.yaml --gpu v100 --set n=1000")).exits(0);
    let gemm = "gemm: {lhs: a, rhs: b, out: c}\nexpect: {c: {matmul: [a, b]}}\nbuffers:\n  c: {type: f32, shape: [8, 8]}\n  \
                a: {type: f32, shape: [8, 8], init: iota}\n  b: {type: f32, shape: [8, 8], init: iota}\n";
    folder.write("gemm.yaml", gemm).klab(&words("run gemm.yaml --gpu v100")).exits(0).says("correct");
}

#[test]
#[ignore = "needs ptxas"]
fn a_relocatable_cubin_has_the_static_shared_memory_of_a_linked_one() {
    let folder = Folder::new();
    let ptx = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry k() {\n\
               .shared .b32 s[1000]; st.volatile.shared.b32 [s], 1; }\n";
    folder.write("k.ptx", ptx);
    for line in ["-arch=sm_90 k.ptx -o k.cubin", "-c -arch=sm_90 k.ptx -o k.cubin"] {
        Output::of(Command::new("ptxas").args(words(line)).current_dir(folder.path(""))).exits(0);
        let inspected = folder.klab(&words("inspect --json k.cubin")).exits(0).json();
        assert_eq!(inspected["entries"][0]["static_shared"], 4000, "{line}");
    }
}
