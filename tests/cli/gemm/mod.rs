//! Tests the GEMM catalogue, through `klab gemm` and a workspace's `gemm` key. A candidate is one of the
//! catalogue's kernels, and a slab is one matrix of an output that holds several.

mod cases;
mod layouts;
mod tilings;

use serde_json::Value;

use crate::common::Folder;

const TYPES: [&str; 7] =
    ["f32", "bf16", "f32,bf16,bf16", "f32,f32,bf16", "f32,bf16,i8", "f16", "f32,f16,f16"];

/// Returns the variants' names, and asserts that each variant's output was compared.
fn checked_names(document: &Value) -> Vec<&str> {
    let runs = document["runs"].as_array().unwrap();
    assert!(runs.iter().all(|run| run["checks"][0]["compared"].as_u64() > Some(0)));
    runs.iter().map(|run| run["variant"].as_str().unwrap()).collect()
}

/// Runs every combination of types at each `[m, n, k]`, asserts that all pass, and returns the sorted names of the
/// candidates that took part. All the generated kernels count as `generated`.
fn candidates_that_pass(device: &str, sizes: &[[&str; 3]]) -> Vec<String> {
    let folder = Folder::new();
    let mut seen = Vec::new();
    for types in TYPES {
        for [m, n, k] in sizes {
            let output = folder.klab(&[
                "gemm",
                "--types",
                types,
                "-m",
                m,
                "-n",
                n,
                "-k",
                k,
                "--json",
                "--shortlist",
                "2",
                "--device",
                device,
            ]);
            for name in checked_names(&output.exits(0).json()) {
                let is_generated = name.starts_with("tile_") || name.starts_with("swap_");
                seen.push(if is_generated { "generated" } else { name }.to_owned());
            }
        }
    }
    seen.sort();
    seen.dedup();
    seen
}

#[test]
fn every_candidate_passes_at_ragged_sizes_or_declines() {
    let seen = candidates_that_pass("cpu", &[["1", "1", "1"], ["127", "129", "65"], ["131", "80", "72"]]);
    assert_eq!(
        seen.join(" "),
        "general generated mma_128x128 simt_128x128 simt_64x128 split_k wgmma_128x256 wgmma_128x64"
    );
}

#[test]
#[ignore = "needs an NVIDIA Hopper GPU and cuBLAS"]
fn gpu_candidates_pass_at_ragged_sizes_or_decline() {
    let seen = candidates_that_pass(
        "cuda",
        &[["1", "1", "1"], ["127", "129", "65"], ["1000", "300", "77"], ["2999", "3024", "520"]],
    );
    assert_eq!(seen.len(), 9);
}

#[test]
fn an_error_of_the_command_names_no_temporary_file() {
    for option in ["", "--json", "--ptx out"] {
        let line = format!("gemm --types bf16 -m 8 -n 8 -k 8 --candidate tile_64x7 {option}");
        let output = Folder::new().klab_line(line.trim_end()).exits(2).says("a multiple of 8");
        assert!(!output.stdout.contains("/gemm.yaml") && !output.stderr.contains("gemm.yaml"), "{option}");
    }
}

#[test]
fn the_command_writes_the_ptx_of_each_step() {
    let folder = Folder::new();
    let output = folder.klab_line("gemm -m 8 -n 8 -k 8 --types f32 --candidate general --ptx out").exits(0);
    assert_eq!(output.stdout, "out/general_f32_f32_f32.ptx\n");
    let line = "gemm --types bf16 -m 99 -n 64 -k 77 --candidate tile_64x64 --ptx out";
    let written = folder.klab_line(line).exits(0).stdout;
    assert_eq!(written.lines().count(), 2, "{written}");
    folder.klab_line("inspect out/tile_64x64_bf16_bf16_bf16.ptx").exits(0).says("2-D tensor map");
}

const SLICED: &str = "\
vars: {slab: 1}
gemm: {lhs: a, rhs: a, out: c, slice: j, workspace: w}
buffers:
  a: {type: bf16, shape: [72, 72], init: {uniform: [-1, 1]}}
  c: {type: f32, shape: [3, 72, 72], init: {fill: 7}}
  j: {type: i32, shape: 1, init: {fill: slab}}
  w: {type: u8, shape: 64KiB, access: workspace}
";

fn assert_slice_picks_slab(device: &str) {
    let folder = Folder::new();
    let run = |slab| {
        folder.write("w.yaml", SLICED).klab(&["run", "w.yaml", "--json", "--device", device, "--set", slab])
    };
    assert_eq!(checked_names(&run("slab=2").exits(0).json()).len(), 8);
    for slab in ["slab=3", "slab=-1"] {
        let document = run(slab).exits(3).says("slab < slabs").json();
        assert!(document["runs"].as_array().unwrap().iter().all(|run| run["status"] == "faulted"));
    }
}

#[test]
fn a_slice_picks_the_slab_and_one_out_of_range_is_a_fault() {
    assert_slice_picks_slab("cpu");
}

#[test]
#[ignore = "needs an NVIDIA Hopper GPU"]
fn gpu_reads_the_slice_itself() {
    assert_slice_picks_slab("cuda");
}

#[test]
fn a_gemm_stands_among_steps_and_beside_other_variants() {
    let folder = Folder::new();
    let buffers = "buffers:\n  a: {type: f32, shape: [4, 4], init: {fill: 2}}\n  b: {type: f32, shape: [4, 4]}\n  c: {type: f32, shape: [4, 4]}\n";
    let steps = "steps: [{gemm: {lhs: a, rhs: a, out: b}}, {gemm: {lhs: b, rhs: a, out: c}}]";
    let variants =
        "variants: {all: {}, one: {steps: [{gemm: {lhs: a, rhs: a, out: b, candidate: general}}]}}";
    folder.write("w.yaml", format!("{buffers}{steps}\nexpect: {{b: {{expr: 16}}, c: {{expr: 128}}}}\n"));
    assert_eq!(
        checked_names(&folder.klab(&["run", "w.yaml", "--json"]).exits(0).json()),
        ["simt_128x128", "simt_64x128", "general"]
    );
    folder.write("w.yaml", format!("{buffers}{steps}\n{variants}\nexpect: {{b: {{expr: 16}}}}\n"));
    assert_eq!(
        checked_names(&folder.klab(&["run", "w.yaml", "--json"]).exits(0).json())[2..],
        ["all/general", "one/general"]
    );
}

#[test]
fn what_the_catalogue_cannot_do_is_explained() {
    for (old, new, words) in [
        ("type: f32", "type: f64", "there are: f32 f32 f32; bf16 bf16 bf16"),
        ("[3, 72, 72]", "[72, 72]", "[72, 72] × [72, 72] does not make [72, 72]"),
        ("slice: j", "slice: w", "one i32"),
        ("workspace: w", "workspace: a", "cannot overlap"),
        ("workspace: w", "candidate: split_k", "`split_k` needs a `workspace`"),
        ("workspace: w", "candidate: genral", "general"),
        ("workspace: w", "candidate: tile_72x64", "needs a tile of 64, 128 or 192 rows"),
        ("workspace: w", "candidate: tile_64x72", "multiple of 64 for this `rhs`"),
        ("workspace: w", "candidate: tile_64x64_split3", "needs k to be over 128"),
        ("workspace: w", "candidate: tile_64x64_cast0x9", "`cast` of 1 or 2"),
        ("workspace: w", "candidate: tile_192x192_split2", "more shared memory"),
        ("workspace: w", "shortlist: 65", "`shortlist`"),
        ("workspace: w", "lhs_scale: j", "only for fp8"),
        ("type: bf16", "type: f8e4m3", "cannot have a `slice`"),
        (
            "init: {fill: 7}}",
            "view: all, strides: [5184, 1, 72]}\n  all: {type: f32, shape: 15552}",
            "must be contiguous",
        ),
        ("vars:", "block: 32\nvars:", "`gemm` takes the place"),
    ] {
        Folder::new()
            .write("w.yaml", SLICED)
            .replace("w.yaml", old, new)
            .klab(&["check", "w.yaml"])
            .exits(2)
            .says(words);
    }
}
