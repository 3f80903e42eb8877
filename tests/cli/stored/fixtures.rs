//! What version 1 wrote on a GPU. Every later release must open these, so they are never made again.

use crate::common::Folder;

fn fixtures() -> Folder {
    let folder = Folder::new();
    folder.copy("tests/data/stored-v1", ".").copy("tests/data/stored-v1/history", ".klab");
    folder
}

#[test]
fn a_bundle_from_a_gpu_replays_on_the_cpu_with_no_compiler() {
    let replayed = fixtures().line_with("replay wave.klab", "PATH", "").exits(0).says("the device differs");
    replayed.says("y matches within tolerance").says("doubled matches bit for bit").says("→ not timed");
}

#[test]
fn one_with_only_a_cubin_needs_a_gpu() {
    fixtures().line("replay cubin.klab").exits(4).says("only machine code");
    fixtures().line("replay cubin.klab --gpu a100").exits(4).says("built for sm_90");
}

#[test]
fn it_unpacks_with_its_header_and_runs_with_no_compiler() {
    let folder = fixtures();
    folder.line("unpack wave.klab").exits(0);
    assert!(folder.read("wave/kernels/wave.h").contains("__sinf"));
    folder.line_with("run wave/workspaces/wave.yaml", "PATH", "").exits(0).says("✓ correct");
    folder.replace("wave/kernels/wave.h", "__sinf", "sinf").line("run wave").exits(2).says("may not compile");
}

#[test]
fn a_history_from_a_gpu_lists_compares_and_restores() {
    let folder = fixtures();
    folder.line("history wave.yaml").exits(0).says("first").says("two warps").says("µs");
    let diff = folder.line("diff first 2 --json").exits(0).json();
    assert!(diff["times"][0]["change"].is_f64() && diff["times"][0]["caveat"].is_null(), "{diff}");
    folder
        .copy("tests/data/stored-v1/history", "workspaces/.klab")
        .line("history workspaces/wave.yaml first --restore")
        .exits(0);
    assert!(folder.read("kernels/wave.cu").contains("waves"));
}
