//! Tests the kernels that are generated for Hopper.

use super::cases::{Case, Rows, assert_all_pass, for_a_tiling};
use crate::common::{Folder, words};

/// `for_a_tiling` goes through every layout, way round and kind of cluster in this many cases.
const ROUND: u64 = 48;

fn plain(types: [&'static str; 3], sizes: [u64; 3], out: Rows, tiling: &str) -> Case {
    let rows = [Rows::Aligned, Rows::Aligned, out];
    Case {
        types,
        sizes,
        is_transposed: [false, true],
        rows,
        scales: [0; 2],
        keys: format!(", candidate: {tiling}"),
    }
}

#[test]
fn every_kind_of_tiling_is_right_and_clean_in_every_layout() {
    let cases = Vec::from_iter((0..ROUND).map(|number| for_a_tiling(number, 80, 2)));
    assert_all_pass(&cases, &["--sanitize"]);
}

#[test]
fn blocks_go_round_their_rings_and_on_to_further_tiles() {
    // An H20 has 78 SMs. The last band of tiles is lower than the others in the first case.
    let cases = [
        plain(["bf16"; 3], [64 * 51 - 3, 16, 8], Rows::Aligned, "tile_64x8"),
        plain(["bf16"; 3], [64 * 79, 40, 8], Rows::Aligned, "tile_64x40"),
        plain(["bf16"; 3], [8, 136 * 79, 8], Rows::Aligned, "tile_64x136_buffered"),
        plain(["bf16"; 3], [150, 136, 8], Rows::Aligned, "swap_144x128_cast1x2_buffered"),
        plain(["f16"; 3], [40, 64 * 79 - 1, 8], Rows::Odd, "swap_40x64"),
        plain(["bf16"; 3], [17, 128 * 20, 8], Rows::Aligned, "swap_16x64_cast2x2"),
        plain(["bf16"; 3], [70, 16, 64 * 18], Rows::Aligned, "tile_64x16_cast2x1"),
        plain(["bf16", "f8e4m3", "f8e4m3"], [3, 64, 128 * 35], Rows::Aligned, "swap_8x64_split2"),
        plain(["bf16"; 3], [130, 250, 64 * 5], Rows::Aligned, "tile_128x256_cast2x1"),
    ];
    assert_all_pass(&cases, &["--sanitize", "--gpu", "h20"]);
}

/// Returns products whose operands have odd pitches, in each layout and each way round, with sizes that are about
/// `scale` times small ones.
fn gathering_cases(scale: u64) -> Vec<Case> {
    let tilings = [
        "swap_8x64_gather",
        "tile_64x64_gather",
        "swap_64x64_split2_gather",
        "tile_64x128_split2_parts2_gather",
    ];
    let mut cases = Vec::new();
    for (index, tiling) in tilings.into_iter().enumerate() {
        for is_transposed in [false, true] {
            let sizes = [[5, 67, 64 * 9 + 1], [67, 5, 63], [3, 70, 191], [65, 9, 200]][index]
                .map(|side| side * scale);
            // The first tiling is too narrow for a transposed `lhs`.
            let is_transposed = [is_transposed && index > 0, is_transposed];
            cases.push(Case {
                is_transposed,
                rows: [Rows::Odd; 3],
                ..plain(["bf16"; 3], sizes, Rows::Odd, tiling)
            });
        }
    }
    cases
}

#[test]
fn warps_gather_an_operand_whose_rows_are_not_aligned() {
    let mut cases = gathering_cases(1);
    cases.push(Case {
        rows: [Rows::Odd; 3],
        ..plain(["f16"; 3], [2, 64 * 79, 65], Rows::Odd, "swap_8x64_gather")
    });
    assert_all_pass(&cases, &["--sanitize", "--gpu", "h20"]);
}

fn cases_with_many_parts() -> [Case; 3] {
    let case = |sizes, tiling| plain(["bf16"; 3], sizes, Rows::Odd, tiling);
    [
        case([3, 17, 64 * 131], "swap_8x64_parts131"),
        case([17, 9, 64 * 19], "tile_64x16_parts19"),
        case([250, 270, 64 * 3], "tile_128x96_cast2x1_parts3"),
    ]
}

#[test]
fn many_parts_are_added_up_by_several_lanes() {
    assert_all_pass(&cases_with_many_parts(), &["--sanitize"]);
}

#[test]
fn the_parts_of_a_product_reach_the_slab_that_its_slice_picks() {
    let workspace = super::SLICED.replace("workspace: w", "candidate: tile_64x64_parts2");
    let folder = Folder::new();
    folder
        .write("w.yaml", workspace)
        .klab_line("run w.yaml --sanitize --set slab=2")
        .exits(0)
        .says("✓ correct");
    folder.klab_line("run w.yaml --set slab=3").exits(3);
}

#[test]
fn the_parts_of_one_launch_do_not_reach_the_next() {
    let workspace = "\
steps:
  - {repeat: 3, swap: [x, y], steps: [{gemm: {lhs: x, rhs: twice, out: y, candidate: swap_8x64_split2_parts2}}]}
buffers:
  twice: {type: f16, shape: [200, 200], init: {expr: 'if(i0 == i1, 2, 0)'}}
  x: {type: f16, shape: [2, 200], init: iota}
  y: {type: f16, shape: [2, 200]}
expect: {x: {expr: 8 * i, rtol: 0, atol: 0}}
";
    Folder::new().write("w.yaml", workspace).klab(&words("run w.yaml --sanitize")).exits(0).says("✓ correct");
}

#[test]
fn a_generated_kernel_replays_with_its_scratch_memory() {
    let folder = Folder::new();
    let line =
        "gemm --types f8e4m3 --scales row -m 5 -n 33 -k 400 --candidate swap_8x64_split2_parts2 --print";
    folder.write("w.yaml", folder.klab_line(line).exits(0).stdout);
    folder.klab_line("save w.yaml -o w.klab").exits(0);
    folder.klab_line("replay w.klab").exits(0).says("c matches bit for bit");
    folder.klab_line("replay w.klab --gpu a100").exits(4).says("is left out");
}

#[test]
fn the_shortlist_has_the_asked_length_and_starts_with_the_best_prediction() {
    let line = "gemm --types bf16 --layout nt -m 9 -n 70 -k 130 --shortlist 4 --json";
    let document = Folder::new().klab_line(line).exits(0).json();
    let runs = document["runs"].as_array().unwrap();
    let predicted = Vec::from_iter(runs.iter().filter_map(|run| run["predicted_us"].as_f64()));
    assert!(predicted.len() == 4 && predicted.iter().all(|time| *time >= predicted[0]), "{predicted:?}");
}

#[test]
#[ignore = "needs ptxas"]
fn the_widest_tiles_keep_their_sums_in_registers() {
    let folder = Folder::new();
    for (types, tiling) in [
        ("bf16", "tile_128x256_cast2x1"),
        ("bf16", "swap_192x192"),
        ("bf16", "swap_128x64_gather"),
        ("bf16", "tile_128x192_split2_parts2"),
        ("f32,f16,f16", "tile_192x192"),
        ("f8e4m3 --scales row", "tile_64x192"),
        ("f8e4m3 --scales row", "swap_128x128"),
        ("f8e4m3 --scales row", "tile_192x80"),
    ] {
        let k = if tiling.contains("split") { 256 } else { 16 };
        let line = format!("gemm --types {types} --layout nt -m 9 -n 9 -k {k} --candidate {tiling} --json");
        let document = folder.klab_line(&line).exits(0).json();
        let run = &document["runs"][0];
        let resources = &run["launches"][0]["resources"];
        assert!(resources["spill_bytes"] == 0 && resources["local_bytes"] == 0, "{tiling}: {resources}");
        // ptxas warns if it has to serialise the `wgmma`.
        assert_eq!(run["diagnostics"].to_string(), "[]");
    }
}

#[test]
#[ignore = "needs an NVIDIA Hopper GPU"]
fn gpu_runs_every_kind_of_tiling_in_every_layout() {
    let mut cases = Vec::from_iter((0..ROUND).map(|number| for_a_tiling(number, 80, 2)));
    cases.extend((ROUND..2 * ROUND).map(|number| for_a_tiling(number, 256, 24)));
    cases.extend([1, 21].into_iter().flat_map(gathering_cases));
    for tiling in ["tile_128x256_cast2x1_buffered", "swap_200x128_buffered"] {
        cases.push(plain(["bf16"; 3], [4001, 4008, 136], Rows::Aligned, tiling));
    }
    cases.extend(cases_with_many_parts());
    assert_all_pass(&cases, &["--device", "cuda"]);
}
