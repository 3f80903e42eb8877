//! Lays out the sums that the parts of k leave in scratch memory, and shares them among the threads that add them up.

use serde::Serialize;

use super::side::{QUAD_COLUMNS, Side};
use crate::gpu::Gpu;

/// The rows of A that one warp has sums for.
const WARP_ROWS: u64 = 16;
const WARP_THREADS: u64 = 32;
const BLOCK_THREADS: u64 = 256;
/// A thread has all its loads in flight at once, so its registers limit them.
const MAX_TERMS: u64 = 16;
/// With more ways, the neighbouring lanes of one would read less than a sector.
const MAX_WAYS: u64 = 16;
pub const MAX_PARTS: u64 = MAX_TERMS * MAX_WAYS;
pub const QUAD_BYTES: u64 = 16;

/// Each part has a grid of *cells* that covers `out`. A cell is the 32 quads that a warp has for 16 rows of A and 8
/// columns of B, in the order of its lanes. The templates read these fields by name.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Partials {
    /// The cells along A and along B. Those along B are neighbours in memory.
    pub down: u64,
    pub across: u64,
    /// The quads of one part.
    pub quads: u64,
    /// The lanes that share the parts of one quad.
    pub ways: u64,
    pub threads: u64,
    pub blocks: u64,
}

impl Partials {
    pub fn new(a: &Side, b: &Side, parts: u64, gpu: &Gpu) -> Self {
        let (down, across) = (a.length.div_ceil(WARP_ROWS), b.length.div_ceil(QUAD_COLUMNS));
        let quads = down * across * WARP_THREADS;
        let mut ways = parts.div_ceil(MAX_TERMS).next_power_of_two();
        // A small `out` is spread further, until about every SM has a block.
        while 2 * ways <= parts.min(MAX_WAYS) && 2 * ways * quads <= u64::from(gpu.sms) * BLOCK_THREADS {
            ways *= 2;
        }
        let blocks = (quads * ways).div_ceil(BLOCK_THREADS);
        Self { down, across, quads, ways, threads: BLOCK_THREADS, blocks }
    }
}
