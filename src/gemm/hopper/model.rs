//! Predicts a kernel's time with a cold L2, from its waves, its bytes and its tensor-core time.
//!
//! The prediction only has to rank tilings. Its constants were fitted together, by least squares, to the times of some
//! thousands of bf16 kernels on an H200, so a rate here need not be one that the hardware has. To see predictions beside
//! measured times, run `benches/gemm.py --candidates`.

use super::kernel::{Kernel, Store, owned_bytes};
use super::side::{PANEL, Side};
use crate::gemm::matrix::LINE_BYTES;
use crate::gemm::step::BOX_ROW_BYTES;
use crate::gpu::Gpu;
use crate::tensor::DType;

const CYCLES_PER_US: f64 = 1980.0;
/// The tensor cores are slower by this share when every SM uses them.
const FULL_LOAD_SLOWDOWN: f64 = 0.154;
/// Adding each step of fp8 to the f32 sums leaves the tensor cores idle for a part of the time. This is an estimate.
const FP8_FACTOR: f64 = 1.15;

/// From a block's start until its first stage is full, and from its last store to the end.
const LAUNCH_US: f64 = 1.65;
/// From the end of one wave of blocks until the next is at full speed.
const NEXT_WAVE_US: f64 = 3.4;
const PACKING_LAUNCH_US: f64 = 1.8;

/// The bandwidth of DRAM. The GPUs with the faster memory are those with the larger L2. The slower is an estimate.
const DRAM_BYTES_PER_US: f64 = 3.05e6;
const FAST_DRAM_BYTES_PER_US: f64 = 4.38e6;
const FAST_DRAM_L2_BYTES: u64 = 60 << 20;
/// What all SMs together read from the L2, and write to it.
const L2_READ_BYTES_PER_US: f64 = 14.3e6;
const L2_WRITE_BYTES_PER_US: f64 = 4.26e6;
/// The end of `out` fills this share of the L2 when the kernel ends, and has cost DRAM nothing.
const UNWRITTEN_SHARE: f64 = 0.136;
/// An operand that many clusters read takes this share longer to come from DRAM. Single blocks show no such cost.
const REREADING_COST: f64 = 0.665;

// These are the bytes that one SM moves in a cycle.
const SHARED_RATE: f64 = 128.0;
const FETCH_RATE: f64 = 126.0;
const GATHER_RATE: f64 = 14.1;
const STORE_RATE: f64 = 28.8;
const CLUSTER_RATE: f64 = 13.0;
/// This covers both storing the sums of a part and reading them back.
const PARTIALS_RATE: f64 = 12.3;
const ROW_COPY_RATE: f64 = 14.8;
/// A row that straddles two lines of the cache takes this many times as long to fetch.
const STRADDLING_FACTOR: f64 = 1.71;
/// If only the last of several tiles reaches past the edge, this share of its delay counts.
const LAST_TILE_SHARE: f64 = 0.3;

// These are in cycles.
const MIN_STEP: f64 = 172.0;
const FETCH_LATENCY: f64 = 1690.0;
const ROW_PAST_THE_EDGE: f64 = 5.8;
const CLUSTER_START: f64 = 585.0;
const DIRECT_STORE_LATENCY: f64 = 136.0;
const STAGED_STORE_LATENCY: f64 = 600.0;
const STORED_SECTOR: f64 = 2.37;
const SPLIT_LATENCY: f64 = 240.0;
const PARTS_LATENCY: f64 = 3450.0;

/// Returns the predicted time of the kernel, with any packing and adding of parts, in microseconds.
pub fn predicted_us(kernel: &Kernel, gpu: &Gpu) -> f64 {
    let Kernel { tiling, a, b, .. } = kernel;
    let dram_rate = if gpu.l2 >= FAST_DRAM_L2_BYTES { FAST_DRAM_BYTES_PER_US } else { DRAM_BYTES_PER_US };
    let waves = kernel.waves() as f64;
    let steps = kernel.steps.div_ceil(tiling.pieces()) as f64;
    let ending_us = ending_cycles(kernel) / CYCLES_PER_US;
    let multiplying_us = steps * step_cycles(kernel, gpu) / CYCLES_PER_US;
    let between_waves_us = if tiling.pieces() > 1 {
        // These blocks end with their tile, so each wave starts with an empty ring.
        ending_us + NEXT_WAVE_US
    } else {
        ending_us - multiplying_us.min(hidden_store_cycles(kernel) / CYCLES_PER_US)
    };
    let sm_us = waves * multiplying_us + (waves - 1.0) * between_waves_us;

    let tiles = (kernel.tiles() * a.sharers * b.sharers) as f64;
    let reading_us =
        tiles * kernel.steps as f64 * (fetched_bytes(a) + fetched_bytes(b)) / L2_READ_BYTES_PER_US;
    // Nothing is stored until the first wave is multiplied, and the last wave's stores are in the ending.
    let early_bytes = kernel.out.bytes() as f64 * (1.0 - 1.0 / waves);
    let writing_us = if waves > 1.0 { multiplying_us + early_bytes / L2_WRITE_BYTES_PER_US } else { 0.0 };
    let busy_us = bottleneck(&[sm_us, reading_us, writing_us, dram_bytes(kernel, gpu) / dram_rate]);

    let start_us = LAUNCH_US + if tiling.cluster() > 1 { CLUSTER_START / CYCLES_PER_US } else { 0.0 };
    let adding_us = if tiling.parts > 1 { PARTS_LATENCY / CYCLES_PER_US } else { 0.0 };
    packing_us(kernel, dram_rate) + start_us + busy_us + ending_us + adding_us
}

/// Returns the time of things that overlap. It is a little over the longest, because they never overlap perfectly, and
/// so it favours the tiling that has room to spare.
fn bottleneck(times: &[f64]) -> f64 {
    const SHARPNESS: i32 = 4;
    times.iter().map(|time| time.powi(SHARPNESS)).sum::<f64>().powf(1.0 / f64::from(SHARPNESS))
}

/// Returns the bytes that take DRAM as long as the kernel's reads and writes do.
fn dram_bytes(kernel: &Kernel, gpu: &Gpu) -> f64 {
    let rereading_cost = if kernel.tiling.cluster() > 1 { REREADING_COST } else { 0.0 };
    let read = |side: &Side, readers: u64| {
        side.source.matrix.bytes() as f64 * (1.0 + rereading_cost * (1.0 - 1.0 / readers as f64))
    };
    let written = (kernel.out.bytes() as f64 - UNWRITTEN_SHARE * gpu.l2 as f64).max(0.0);
    read(&kernel.a, kernel.b.tiles) + read(&kernel.b, kernel.a.tiles) + written
}

/// Returns the bytes of an operand that one block asks the L2 for in each step, counting more if its rows straddle lines.
fn fetched_bytes(side: &Side) -> f64 {
    let factor = if side.source.matrix.has_rows_aligned_to(LINE_BYTES) { 1.0 } else { STRADDLING_FACTOR };
    factor * (side.extent / side.sharers * BOX_ROW_BYTES) as f64
}

/// Returns the cycles that one step takes an SM.
fn step_cycles(kernel: &Kernel, gpu: &Gpu) -> f64 {
    let Kernel { tiling, a, b, warpgroups, stages, .. } = *kernel;
    let waves = kernel.waves() as f64;
    let load = (kernel.tiles() * tiling.cluster() * tiling.parts) as f64 / waves / f64::from(gpu.sms);
    // A step is four instructions for each warpgroup, and each takes a cycle for two columns of B.
    let mut multiplying = (warpgroups * 4 * b.extent / 2) as f64 * (1.0 + FULL_LOAD_SLOWDOWN * load);
    if a.source.matrix.dtype.size() == 1 {
        multiplying *= FP8_FACTOR;
    }
    let fetching = |side: Side, other: Side| {
        // A tensor map fills in a row of zeros more slowly than it fetches one.
        let past_the_edge = (side.tiles * other.sharers * side.extent - side.length).min(side.extent);
        let edge_share = if side.tiles == 1 { 1.0 } else { LAST_TILE_SHARE / waves };
        fetched_bytes(&side) / FETCH_RATE + edge_share * past_the_edge as f64 * ROW_PAST_THE_EDGE
    };
    let fetching_a =
        if tiling.gathers { (a.extent * BOX_ROW_BYTES) as f64 / GATHER_RATE } else { fetching(a, b) };
    bottleneck(&[multiplying, fetching_a + fetching(b, a), MIN_STEP, FETCH_LATENCY / (stages - 1) as f64])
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
    let bytes = elements * out.dtype.size() as f64;
    // One instruction of a warp stores eight neighbours in a row, or four if they are not paired.
    let run = if kernel.stores_pairs || tiling.is_swapped { 8.0 } else { 4.0 };
    let mut cycles = match kernel.store {
        Store::Direct => DIRECT_STORE_LATENCY + elements / run * STORED_SECTOR,
        Store::TensorMap => STAGED_STORE_LATENCY + bytes / STORE_RATE,
        Store::Rows => STAGED_STORE_LATENCY + bytes / ROW_COPY_RATE,
        Store::Partials => elements * DType::F32.size() as f64 / PARTIALS_RATE,
    };
    if tiling.split > 1 {
        cycles += SPLIT_LATENCY + ((tiling.split - 1) * owned_bytes(tiling)) as f64 / CLUSTER_RATE;
    }
    cycles
}

fn packing_us(kernel: &Kernel, dram_rate: f64) -> f64 {
    let packed = [kernel.a.source, kernel.b.source].into_iter().filter(|source| source.is_packed);
    match packed.map(|source| source.matrix.bytes()).sum::<u64>() {
        0 => 0.0,
        bytes => PACKING_LAUNCH_US + 2.0 * bytes as f64 / dram_rate,
    }
}
