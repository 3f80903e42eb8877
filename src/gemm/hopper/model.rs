//! Predicts a kernel's time with a cold L2, from its waves, its bytes and its tensor-core time.
//!
//! The prediction only has to rank tilings. Its constants are estimates, which `benches/gemm.py --candidates` prints
//! beside measured times.

use super::kernel::{Kernel, Store, owned_bytes};
use super::side::{PANEL, Side};
use crate::gemm::matrix::LINE_BYTES;
use crate::gemm::step::BOX_ROW_BYTES;
use crate::gpu::Gpu;

/// The clock under the load of a GEMM.
const CYCLES_PER_US: f64 = 1700.0;
/// From a block's start until its first stage is full, and from its last store to the end.
const LAUNCH_US: f64 = 2.5;
/// The bandwidth of DRAM. The GPUs with the faster memory are those with the larger L2.
const DRAM_BYTES_PER_US: f64 = 3.0e6;
const FAST_DRAM_BYTES_PER_US: f64 = 4.3e6;
const FAST_DRAM_L2_BYTES: u64 = 60 << 20;
/// What the L2 delivers to all SMs together.
const L2_BYTES_PER_US: f64 = 8.5e6;
/// Packing reads and writes at this share of DRAM's bandwidth.
const PACKING_EFFICIENCY: f64 = 0.75;

// These are the bytes that one SM moves in a cycle.
const SHARED_RATE: f64 = 128.0;
const FETCH_RATE: f64 = 64.0;
const MULTICAST_RATE: f64 = 70.0;
const GATHER_RATE: f64 = 18.0;
const STORE_RATE: f64 = 40.0;
const CLUSTER_RATE: f64 = 16.0;
/// A row that straddles two lines of the cache takes this many times as long to fetch.
const STRADDLING_FACTOR: f64 = 1.6;
/// Adding each step of fp8 to the f32 sums leaves the tensor cores idle for a part of the time.
const FP8_FACTOR: f64 = 1.15;

// These are in cycles.
const MIN_STEP: f64 = 200.0;
const FETCH_LATENCY: f64 = 1600.0;
const ROW_PAST_THE_EDGE: f64 = 4.0;
const CLUSTER_START: f64 = 300.0;
const DIRECT_STORE_LATENCY: f64 = 200.0;
const STAGED_STORE_LATENCY: f64 = 400.0;
const STORED_SECTOR: f64 = 1.5;
const SPLIT_LATENCY: f64 = 500.0;
const PARTS_LATENCY: f64 = 2500.0;

/// Returns the predicted time of the kernel, with any packing, in microseconds.
pub fn predicted_us(kernel: &Kernel, gpu: &Gpu) -> f64 {
    let Kernel { tiling, a, b, .. } = kernel;
    let dram_rate = if gpu.l2 >= FAST_DRAM_L2_BYTES { FAST_DRAM_BYTES_PER_US } else { DRAM_BYTES_PER_US };
    let waves = kernel.waves() as f64;
    let steps = kernel.steps.div_ceil(tiling.split * tiling.parts) as f64;
    let ending_us = ending_cycles(kernel) / CYCLES_PER_US;
    let multiplying_us = steps * step_cycles(kernel, waves) / CYCLES_PER_US;
    let between_waves_us = if tiling.pieces() > 1 {
        // A split's blocks end with their tile, so each of its waves starts with an empty ring.
        ending_us + LAUNCH_US
    } else {
        ending_us - multiplying_us.min(hidden_store_cycles(kernel) / CYCLES_PER_US)
    };
    let sm_us = waves * multiplying_us + (waves - 1.0) * between_waves_us;

    let blocks = (kernel.tiles() * a.sharers * b.sharers) as f64;
    let l2_bytes = blocks * kernel.steps as f64 * (fetched_bytes(a) + fetched_bytes(b));
    // The end of `out` is still in the L2 when the kernel ends.
    let dram_bytes =
        a.source.matrix.bytes() + b.source.matrix.bytes() + kernel.out.bytes().saturating_sub(gpu.l2 / 2);
    let busy_us = bottleneck(&[sm_us, l2_bytes / L2_BYTES_PER_US, dram_bytes as f64 / dram_rate]);

    let start_us = LAUNCH_US + if tiling.cluster() > 1 { CLUSTER_START / CYCLES_PER_US } else { 0.0 };
    packing_us(kernel, dram_rate) + start_us + busy_us + ending_us
}

/// Returns the time of things that overlap. It is a little over the longest, because they never overlap perfectly, and
/// so it favours the tiling that has room to spare.
fn bottleneck(times: &[f64]) -> f64 {
    const SHARPNESS: i32 = 8;
    times.iter().map(|time| time.powi(SHARPNESS)).sum::<f64>().powf(1.0 / f64::from(SHARPNESS))
}

/// Returns the bytes of an operand that one block asks the L2 for in each step.
fn fetched_bytes(side: &Side) -> f64 {
    (side.extent / side.sharers * BOX_ROW_BYTES) as f64
}

/// Returns the cycles that one step takes an SM.
fn step_cycles(kernel: &Kernel, waves: f64) -> f64 {
    let Kernel { a, b, warpgroups, stage_bytes, stages, .. } = *kernel;
    // A step is four instructions for each warpgroup, and each takes a cycle for two columns of B.
    let mut multiplying = (warpgroups * 4 * b.extent / 2) as f64;
    if a.source.matrix.dtype.size() == 1 {
        multiplying *= FP8_FACTOR;
    }
    // Each warpgroup reads its part of A and all of B. Filling the ring only partly competes with that.
    let reading = (warpgroups * (PANEL + b.extent) * BOX_ROW_BYTES + stage_bytes / 2) as f64 / SHARED_RATE;
    let fetching = |side: Side, other: Side| {
        let factor = if side.source.matrix.has_rows_aligned_to(LINE_BYTES) { 1.0 } else { STRADDLING_FACTOR };
        // Only the last tile reaches past the edge, but a single wave waits for it.
        let past_the_edge = (side.tiles * other.sharers * side.extent - side.length).min(side.extent);
        let edge_share = 1.0 / (waves * side.sharers as f64);
        factor * fetched_bytes(&side) / FETCH_RATE + edge_share * past_the_edge as f64 * ROW_PAST_THE_EDGE
    };
    let fetching_a = if kernel.tiling.gathers { fetched_bytes(&a) / GATHER_RATE } else { fetching(a, b) };
    let filling = (fetching_a + fetching(b, a)).max(stage_bytes as f64 / MULTICAST_RATE);
    bottleneck(&[multiplying, reading, filling, MIN_STEP, FETCH_LATENCY / (stages - 1) as f64])
}

/// Returns the cycles of a tile's stores that can overlap the next tile's steps.
fn hidden_store_cycles(kernel: &Kernel) -> f64 {
    if kernel.store != Store::TensorMap {
        return 0.0;
    }
    let columns = kernel.b.extent.min(kernel.b.length).min(kernel.store_buffers * PANEL);
    let bytes = (kernel.a.extent.min(kernel.a.length) * columns * kernel.out.dtype.size()) as f64;
    bytes / STORE_RATE - bytes / SHARED_RATE
}

/// Returns the cycles from a tile's last step until it is stored.
fn ending_cycles(kernel: &Kernel) -> f64 {
    let Kernel { tiling, a, b, out, .. } = *kernel;
    let elements = (a.extent.min(a.length) * b.extent.min(b.length)) as f64 / tiling.split as f64;
    // One instruction of a warp stores eight neighbours in a row, or four if they are not paired.
    let run = if kernel.stores_pairs || tiling.is_swapped { 8.0 } else { 4.0 };
    let mut cycles = match kernel.store {
        Store::Direct => DIRECT_STORE_LATENCY + elements / run * STORED_SECTOR,
        Store::Partials => 0.0,
        Store::TensorMap => STAGED_STORE_LATENCY + elements * out.dtype.size() as f64 / STORE_RATE,
        Store::Rows => STAGED_STORE_LATENCY + elements / 10.0 * STORED_SECTOR,
    };
    let owned = owned_bytes(tiling) as f64;
    if tiling.split > 1 {
        cycles += SPLIT_LATENCY + (tiling.split - 1) as f64 * owned / CLUSTER_RATE;
    }
    if tiling.parts > 1 {
        cycles += PARTS_LATENCY + owned / STORE_RATE + owned / FETCH_RATE;
    }
    cycles
}

fn packing_us(kernel: &Kernel, dram_rate: f64) -> f64 {
    let packed = [kernel.a.source, kernel.b.source].into_iter().filter(|source| source.is_packed);
    match packed.map(|source| source.matrix.bytes()).sum::<u64>() {
        0 => 0.0,
        bytes => LAUNCH_US + 2.0 * bytes as f64 / (PACKING_EFFICIENCY * dram_rate),
    }
}
