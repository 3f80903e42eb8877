//! Works out the kernel that a tiling makes of a problem, and checks it against Hopper's limits.

use serde::Serialize;

use super::partials::{MAX_PARTS, Partials};
use super::side::{PANEL, QUAD_COLUMNS, Side, sides};
use super::tiling::Tiling;
use crate::gemm::catalogue::require;
use crate::gemm::matrix::{Matrix, VECTOR_BYTES};
use crate::gemm::problem::Problem;
use crate::gemm::step::BOX_ROW_BYTES;
use crate::gpu::{Arch, Dim3, Geometry, Gpu, Resources};
use crate::tensor::DType;

pub const MAX_WARPGROUPS: u64 = 3;
/// The largest extent of B whose sums stay in registers, with one, two and three warpgroups. fp8 has two sets of sums.
const MAX_WIDTHS: [u64; 3] = [256, 256, 192];
const MAX_FP8_WIDTHS: [u64; 3] = [192, 128, 80];
/// A larger cluster is not portable.
pub const MAX_SPLIT: u64 = 8;
/// A split sends its sums with `st.async`, which came with this version.
const SPLIT_PTX_VERSION: (u32, u32) = (8, 1);
/// One stage is being multiplied, one is not yet released, and at least one more must be on its way.
const MIN_STAGES: u64 = 3;
const MAX_STAGES: u64 = 16;
/// Shared memory has room for the barriers, and for aligning the ring to its swizzle.
const BARRIER_BYTES: u64 = 16 * MAX_STAGES + 8;
const SWIZZLE_PERIOD: u64 = 1024;
/// Every block takes this much shared memory, even one of the kernel that adds the parts.
const RESERVED_BYTES: u64 = 1024;
/// A warpgroup stores its sums in *chunks* of 64 × 64 16-bit elements. It has buffers for at least two.
const CHUNK_BYTES: u64 = PANEL * BOX_ROW_BYTES;
const MIN_STORE_BUFFERS: u64 = 2;
/// Up to this extent of B, a tile is too small to gain by going through shared memory.
const MAX_DIRECT_WIDTH: u64 = 32;
/// A band of tiles has about this many rows of A, which makes the tiles in flight roughly a square.
const BAND_ROWS: u64 = 2048;

/// A kernel that gathers has this many more warps. They leave registers for only so wide a tile, and fill the ring
/// in rounds of four stages. Their loads wait in the L1, which is what shared memory leaves over.
const GATHERING_WARPS: u64 = 8;
const MAX_GATHERING_WIDTH: u64 = 128;
const GATHERING_ROUND: u64 = 4;
const MAX_GATHERING_RING_BYTES: u64 = 100 << 10;
const WARPGROUP_WARPS: u64 = 4;
const WARP_THREADS: u64 = 32;

/// One kernel. The templates read these fields by name.
#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    #[serde(skip)]
    pub tiling: Tiling,
    pub a: Side,
    pub b: Side,
    /// A as it is stored, if the kernel gathers it.
    pub gathered: Option<Matrix>,
    pub warpgroups: u64,
    pub threads: u64,
    /// The elements along k in one step, and the steps in all of k.
    pub step_depth: u64,
    pub steps: u64,
    pub stages: u64,
    pub stage_bytes: u64,
    /// Where the barriers start in shared memory, after the ring and the room for stores or for a split's sums.
    pub barriers_offset: u64,
    /// The height of a band, in clusters' tiles.
    pub band: u64,
    pub store: Store,
    pub partials: Option<Partials>,
    /// The chunks that a warpgroup has buffers for, unless it stores directly.
    pub store_buffers: u64,
    /// Two neighbours along B are neighbours in `out`, and one instruction can store both.
    pub stores_pairs: bool,
    /// How many clusters the GPU holds at once, with one block on each SM.
    pub resident_clusters: u64,
    #[serde(skip)]
    pub out: Matrix,
}

/// How the sums reach `out`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    /// Each thread stores its own.
    Direct,
    /// They go through shared memory, from which a tensor map stores them.
    TensorMap,
    /// They go through shared memory, from which warps copy whole rows. This takes any pitch.
    Rows,
    /// They go to scratch memory, from which a second kernel adds up the parts.
    Partials,
}

/// Checks that the problem's types and the GPU suit some tiling, or returns the reason why not.
pub fn check_supported(problem: &Problem, gpu: &Gpu) -> Result<(), String> {
    let types = problem.types();
    require(
        types.is_fp8() || types.lhs().size() == 2 && types.rhs() == types.lhs(),
        "is not for these types",
    )?;
    require(gpu.arch == Arch::Nvidia(90), "needs sm_90")
}

/// Returns the largest extent of B that this many warpgroups can multiply.
pub fn max_width(problem: &Problem, warpgroups: u64) -> u64 {
    let widths = if problem.types().is_fp8() { MAX_FP8_WIDTHS } else { MAX_WIDTHS };
    widths[warpgroups as usize - 1]
}

/// Returns how many clusters of this size the GPU holds at once, if each block has an SM to itself.
pub fn resident_clusters(gpu: &Gpu, cluster: u64) -> u64 {
    let cluster = Dim3([cluster as u32, 1, 1]);
    let geometry = Geometry {
        cluster: Some(cluster),
        shared: gpu.limits.shared_per_block,
        ..Geometry::new(cluster, Dim3::ONE)
    };
    gpu.occupancy(&Resources::nvidia(None, 0), &geometry).max_clusters.unwrap_or_default().into()
}

impl Kernel {
    /// Returns the kernel, or the reason why the tiling cannot solve the problem.
    pub fn new(tiling: Tiling, problem: &Problem, gpu: &Gpu) -> Result<Self, String> {
        check_supported(problem, gpu)?;
        check_tiling(tiling, problem)?;
        let has_remote_stores = gpu.newest_ptx.is_none_or(|version| version >= SPLIT_PTX_VERSION);
        require(tiling.split == 1 || has_remote_stores, "needs a driver for CUDA 12.1 or later")?;
        let [a, b] = sides(tiling, problem)?;
        let step_depth = BOX_ROW_BYTES / problem.lhs.dtype.size();
        let steps = problem.lhs.columns.div_ceil(step_depth);
        let pieces = tiling.pieces();
        require(steps >= pieces, format!("needs k to be over {}", (pieces - 1) * step_depth))?;
        let resident_clusters = resident_clusters(gpu, tiling.cluster());
        require(resident_clusters > 0, "needs more SMs than the GPU has in one group")?;

        let partials = (tiling.parts > 1).then(|| Partials::new(&a, &b, tiling.parts, gpu));
        require(
            partials.is_none_or(|partials| partials.quads.saturating_mul(tiling.parts) < 1 << 31),
            "needs a smaller `out`, or fewer `parts`",
        )?;

        let out = problem.out;
        let warpgroups = a.extent / PANEL;
        let store = Store::choose(tiling, out, b.extent);
        let store_buffers = if tiling.is_buffered { b.extent.div_ceil(PANEL) } else { MIN_STORE_BUFFERS };
        require(
            !tiling.is_buffered || store == Store::TensorMap && store_buffers > MIN_STORE_BUFFERS,
            "can be `buffered` only with a tile over 128 wide, no `split` or `parts`, and an aligned 16-bit `out`",
        )?;
        let after_ring = match store {
            Store::TensorMap | Store::Rows => warpgroups * store_buffers * CHUNK_BYTES,
            Store::Direct | Store::Partials if tiling.split > 1 => tiling.split * owned_bytes(tiling),
            Store::Direct | Store::Partials => 0,
        };
        let stage_bytes = (a.extent + b.extent) * BOX_ROW_BYTES;
        let beside = if partials.is_some() { RESERVED_BYTES } else { 0 };
        let room = u64::from(gpu.limits.shared_per_block)
            .saturating_sub(SWIZZLE_PERIOD + after_ring + BARRIER_BYTES + beside);
        let mut stages = (room / stage_bytes).min(MAX_STAGES);
        if tiling.gathers {
            stages = stages.min(MAX_GATHERING_RING_BYTES / stage_bytes) / GATHERING_ROUND * GATHERING_ROUND;
        }
        require(stages >= MIN_STAGES, "needs more shared memory than a block has")?;

        let loading_warps = if tiling.gathers { 1 + GATHERING_WARPS } else { 1 };
        let is_even = out.has_rows_aligned_to(2 * out.dtype.size()) && out.columns.is_multiple_of(2);
        let bands = (a.tiles * a.extent * b.sharers + BAND_ROWS / 2) / BAND_ROWS;
        Ok(Self {
            tiling,
            a,
            b,
            gathered: tiling.gathers.then_some(a.source.matrix),
            warpgroups,
            threads: (warpgroups * WARPGROUP_WARPS + loading_warps) * WARP_THREADS,
            step_depth,
            steps,
            stages,
            stage_bytes,
            barriers_offset: stages * stage_bytes + after_ring,
            band: a.tiles.div_ceil(bands.max(1)),
            store,
            partials,
            store_buffers,
            stores_pairs: is_even && !tiling.is_swapped,
            resident_clusters,
            out,
        })
    }

    pub fn shared_bytes(&self) -> u64 {
        SWIZZLE_PERIOD + self.barriers_offset + BARRIER_BYTES
    }

    /// Returns whether an operand is packed first.
    pub fn packs(&self) -> bool {
        self.a.source.is_packed || self.b.source.is_packed
    }

    /// Returns how many times over the clusters' work fills the GPU.
    pub fn waves(&self) -> u64 {
        (self.tiles() * self.tiling.parts).div_ceil(self.resident_clusters)
    }

    /// Returns the clusters that are launched for each part. Those that have all of k loop over tiles, and the fewest
    /// that need no more waves share the memory most evenly.
    pub fn clusters(&self) -> u64 {
        self.tiles().div_ceil(if self.tiling.pieces() > 1 { 1 } else { self.waves() })
    }

    /// Returns the number of the clusters' tiles.
    pub fn tiles(&self) -> u64 {
        self.a.tiles * self.b.tiles
    }
}

/// Returns the bytes of the sums that a block of a split owns, if it owns as many as any.
pub fn owned_bytes(tiling: Tiling) -> u64 {
    let [height, width] = tiling.orient(tiling.tile);
    (width / QUAD_COLUMNS).div_ceil(tiling.split) * QUAD_COLUMNS * height * DType::F32.size()
}

/// Checks that each of a tiling's numbers is one that the templates handle.
fn check_tiling(tiling: Tiling, problem: &Problem) -> Result<(), String> {
    let Tiling { cast, split, parts, .. } = tiling;
    let [height, width] = tiling.orient(tiling.tile);
    let [a_axis, b_axis] = tiling.orient(["rows", "columns"]);
    let warpgroups = height / PANEL;
    require(
        height.is_multiple_of(PANEL) && (1..=MAX_WARPGROUPS).contains(&warpgroups),
        format!("needs a tile of 64, 128 or 192 {a_axis}"),
    )?;
    let max_width = max_width(problem, warpgroups);
    require(
        width.is_multiple_of(QUAD_COLUMNS) && (1..=max_width).contains(&width),
        format!("needs the tile's {b_axis} to be a multiple of {QUAD_COLUMNS}, up to {max_width}"),
    )?;
    require(cast.iter().all(|blocks| (1..=2).contains(blocks)), "needs a `cast` of 1 or 2 each way")?;
    require((1..=MAX_SPLIT).contains(&split), format!("needs a `split` of 2 to {MAX_SPLIT}"))?;
    require((1..=MAX_PARTS).contains(&parts), format!("needs 2 to {MAX_PARTS} `parts`"))?;
    require(split == 1 || cast == [1, 1], "cannot have both a `cast` and a `split`")?;
    let can_gather =
        warpgroups == 1 && width <= MAX_GATHERING_WIDTH && cast == [1, 1] && !problem.types().is_fp8();
    require(
        !tiling.gathers || can_gather,
        format!(
            "can `gather` only 16-bit types, in tiles of 64 {a_axis} and up to {MAX_GATHERING_WIDTH} {b_axis}, with no `cast`"
        ),
    )
}

impl Store {
    fn choose(tiling: Tiling, out: Matrix, width: u64) -> Self {
        if tiling.parts > 1 {
            return Self::Partials;
        }
        // A warp's f32 sums fill whole sectors as they are.
        if tiling.split > 1 || width <= MAX_DIRECT_WIDTH || out.dtype == DType::F32 {
            return Self::Direct;
        }
        // A tensor map writes 16 bytes at a time, even past the end of a row.
        let ends_evenly = (out.columns * out.dtype.size()).is_multiple_of(VECTOR_BYTES);
        if ends_evenly && out.has_rows_aligned_to(VECTOR_BYTES) { Self::TensorMap } else { Self::Rows }
    }
}
