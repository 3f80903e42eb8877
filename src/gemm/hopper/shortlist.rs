//! Picks the few tilings that are worth compiling and measuring for a problem.

use super::kernel::{Kernel, MAX_SPLIT, MAX_WARPGROUPS, check_supported, max_width, resident_clusters};
use super::model::predicted_us;
use super::side::{PANEL, QUAD_COLUMNS};
use super::tiling::Tiling;
use crate::gemm::problem::Problem;
use crate::gemm::step::BOX_ROW_BYTES;
use crate::gpu::Gpu;

/// Each kernel on the list makes the others count as this much slower, for each trait that they share with it. The
/// model errs alike for kernels that are alike, so a varied list is more likely to hold the fastest.
const LIKENESS_FACTOR: f64 = 1.012;
/// Unless a tile is swapped, its width is a multiple of this, so that its rows fill whole sectors of `out`.
const SECTOR_ELEMENTS: u64 = 16;

/// Returns up to `count` kernels, with the one that is predicted to be fastest first, or the reason why there are none.
pub fn shortlist(problem: &Problem, gpu: &Gpu, count: usize) -> Result<Vec<Kernel>, String> {
    check_supported(problem, gpu)?;
    let kernels =
        tilings(problem, gpu).into_iter().filter_map(|tiling| Kernel::new(tiling, problem, gpu).ok());
    let mut ranked = Vec::new();
    for kernel in kernels {
        // Gathering is worth its cost only where it saves packing.
        if kernel.a.source.is_packed
            && let Ok(gathering) = Kernel::new(Tiling { gathers: true, ..kernel.tiling }, problem, gpu)
        {
            ranked.push((predicted_us(&gathering, gpu), gathering));
        }
        ranked.push((predicted_us(&kernel, gpu), kernel));
    }
    let mut list = Vec::new();
    while list.len() < count {
        let best = (0..ranked.len()).min_by(|&one, &other| ranked[one].0.total_cmp(&ranked[other].0));
        let Some(best) = best else { break };
        let (_, chosen) = ranked.remove(best);
        for (time, kernel) in &mut ranked {
            *time *= LIKENESS_FACTOR.powi(shared_traits(kernel, &chosen));
        }
        list.push(chosen);
    }
    Ok(list)
}

fn shared_traits(one: &Kernel, other: &Kernel) -> i32 {
    let traits = |Kernel { tiling, a, b, warpgroups, .. }: &Kernel| {
        [
            tiling.split,
            u64::from(tiling.parts > 1),
            u64::from(tiling.cluster() > 1),
            2 * tiling.cast[0] + tiling.cast[1],
            a.extent * b.extent,
            *warpgroups,
            tiling.gathers.into(),
            tiling.is_buffered.into(),
        ]
    };
    traits(one).into_iter().zip(traits(other)).map(|(one, other)| i32::from(one == other)).sum()
}

/// Returns the tilings that could be fastest. Some may not suit the problem.
fn tilings(problem: &Problem, gpu: &Gpu) -> Vec<Tiling> {
    let lengths = [problem.out.rows, problem.out.columns];
    let resident = Vec::from_iter((1..=MAX_SPLIT).map(|cluster| resident_clusters(gpu, cluster)));
    let steps = (problem.lhs.columns * problem.lhs.dtype.size()).div_ceil(BOX_ROW_BYTES);
    let mut tilings = Vec::new();
    for whole in tiles(problem) {
        let counts = [0, 1].map(|axis| lengths[axis].div_ceil(whole.tile[axis]));
        let casts = [[1, 1], [2, 1], [1, 2], [2, 2]].map(|cast| Tiling { cast, ..whole });
        for tiling in casts.into_iter().chain((2..=MAX_SPLIT).map(|split| Tiling { split, ..whole })) {
            let Tiling { cast, split, .. } = tiling;
            let tiles = counts[0].div_ceil(cast[0]) * counts[1].div_ceil(cast[1]);
            let clusters = resident[tiling.cluster() as usize - 1];
            // A split is for SMs that would be idle, in the only wave or in the second.
            if cast[0] > counts[0] || cast[1] > counts[1] || split > 1 && tiles > 2 * clusters {
                continue;
            }
            tilings.push(tiling);
            // Only a block that has a further tile gains by storing in the background.
            if split == 1 && counts[0] * counts[1] > gpu.sms.into() {
                tilings.push(Tiling { is_buffered: true, ..tiling });
            }
            let parts = part_counts(clusters / tiles, steps.div_ceil(split));
            tilings.extend(parts.into_iter().map(|parts| Tiling { parts, ..tiling }));
        }
    }
    tilings
}

/// Returns the numbers of parts that use about one to four quarters of the `most` that the GPU holds at once. Each is
/// the fewest that give a part so few of the `steps`.
fn part_counts(most: u64, steps: u64) -> Vec<u64> {
    let wanted = (1..=4).map(|quarters| (most * quarters / 4).max(1));
    let mut counts = Vec::from_iter(wanted.map(|parts| steps.div_ceil(steps.div_ceil(parts))));
    counts.retain(|&parts| parts > 1);
    counts.dedup();
    counts
}

/// Returns a tiling for each size of tile, except those that a smaller one would cover `out` with as well.
fn tiles(problem: &Problem) -> Vec<Tiling> {
    let mut tilings = Vec::new();
    for is_swapped in [false, true] {
        let plain = Tiling {
            is_swapped,
            tile: [0; 2],
            cast: [1, 1],
            split: 1,
            parts: 1,
            gathers: false,
            is_buffered: false,
        };
        let [a_length, b_length] = plain.orient([problem.out.rows, problem.out.columns]);
        for warpgroups in 1..=MAX_WARPGROUPS.min(a_length.div_ceil(PANEL)) {
            for width in (QUAD_COLUMNS..=max_width(problem, warpgroups)).step_by(QUAD_COLUMNS as usize) {
                let unit =
                    if is_swapped || b_length <= QUAD_COLUMNS { QUAD_COLUMNS } else { SECTOR_ELEMENTS };
                // A multicast needs twice the unit, and an operand that is not k-major needs whole panels.
                let is_narrowest = |unit: u64| {
                    width.is_multiple_of(unit)
                        && (width == unit || b_length.div_ceil(width - unit) > b_length.div_ceil(width))
                };
                if is_narrowest(unit) || is_narrowest(2 * unit) || is_narrowest(PANEL) {
                    tilings.push(Tiling { tile: plain.orient([warpgroups * PANEL, width]), ..plain });
                }
            }
        }
    }
    tilings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(problem: &Problem, gpu: &Gpu) -> Kernel {
        shortlist(problem, gpu, 1).unwrap().remove(0)
    }

    #[test]
    fn the_rule_gives_each_kind_of_shape_its_kind_of_kernel() {
        let gpu = Gpu::named("h200").unwrap();
        for layout in [std::convert::identity, Problem::with_rhs_transposed] {
            let best = |sizes| best(&layout(Problem::dense("bf16", sizes)), &gpu);
            assert_eq!(best([4096; 3]).tiling.to_string(), "tile_128x256_cast2x1");
            let decoding = best([3, 2048, 8192]);
            assert!(decoding.tiling.is_swapped && decoding.tiling.split > 1 && decoding.b.extent == 8);
            assert!(best([128, 128, 1 << 17]).tiling.parts > 1);
            assert!(best([8192, 8192, 256]).tiling.is_buffered);
            let middling = best([1536, 1024, 4096]);
            assert!(middling.waves() == 1 && middling.tiles() * middling.tiling.cluster() > 100);
        }
    }

    #[test]
    fn only_an_operand_that_no_tensor_map_can_read_is_packed() {
        let gpu = Gpu::named("h100").unwrap();
        let packed = |problem: Problem| {
            let kernel = best(&problem, &gpu);
            kernel.tiling.orient([kernel.a, kernel.b]).map(|side| side.source.is_packed)
        };
        let odd_n = Problem::dense("bf16", [4096, 1001, 768]);
        assert_eq!(packed(odd_n), [false, true]);
        assert_eq!(packed(odd_n.with_rhs_transposed()), [false, false]);
        assert_eq!(packed(Problem::dense("bf16", [4096, 4096, 767])), [true, false]);
        assert!(best(&Problem::dense("bf16", [4, 50001, 1024]), &gpu).tiling.gathers);
        assert_eq!(packed(Problem::dense("f8e4m3", [512; 3])), [false, true]);
    }

    #[test]
    fn every_size_has_a_kernel_that_fits_any_hopper() {
        let sides = [1, 65, 4097, 1 << 20];
        for (index, name) in ["h100", "h100 pcie", "h20"].into_iter().enumerate() {
            let gpu = Gpu::named(name).unwrap();
            for case in (index..64).step_by(3) {
                let sizes = [case % 4, case / 4 % 4, case / 16].map(|side| sides[side]);
                let kernels = shortlist(&Problem::dense("f16", sizes), &gpu, 8).unwrap();
                let fits = |kernel: &Kernel| kernel.shared_bytes() <= gpu.limits.shared_per_block.into();
                assert!(!kernels.is_empty() && kernels.iter().all(fits), "{sizes:?} on {name}");
            }
        }
    }

    #[test]
    fn a_driver_that_cannot_read_a_split_is_offered_none() {
        let gpu = Gpu { newest_ptx: Some((8, 0)), ..Gpu::named("h100").unwrap() };
        let kernels = shortlist(&Problem::dense("bf16", [64, 64, 65536]), &gpu, 8).unwrap();
        assert!(!kernels.is_empty() && kernels.iter().all(|kernel| kernel.tiling.split == 1));
    }
}
