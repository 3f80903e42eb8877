//! Guesses a launch's grid, block, cluster and shared memory from how the kernel's code uses its thread and block
//! indices.

use std::fmt;

use super::draft::comment;
use crate::gpu::{Dim3, Gpu};
use crate::kernel::flow::{BlockCoverage, LaunchUse};
use crate::kernel::{Artifact, Entry};

/// The first guess at dynamic shared memory, which trials raise as needed.
const INITIAL_SHARED_BYTES: u32 = 1024;

/// The guessed launch keys. Its `Display` form is their YAML.
#[derive(Clone)]
pub struct GuessedLaunch {
    /// For each axis of the grid, how much of the problem one block seems to cover.
    pub shares: Vec<Option<BlockCoverage>>,
    /// The host's own grid, which counts in place of `shares`, and the place of its launch.
    pub host_grid: Option<(Vec<String>, String)>,
    pub block: Dim3,
    /// The host's own block, and the place of its launch.
    host_block: Option<(Dim3, String)>,
    /// Whether the kernel or Triton's metadata fixes the block.
    pub block_is_required: bool,
    /// The most threads that a block of this kernel can have.
    pub max_threads: u32,
    cluster: Option<Dim3>,
    cluster_is_required: bool,
    /// The bytes of dynamic shared memory, if the kernel uses some and nothing says how much.
    pub shared: Option<u32>,
    /// The most dynamic shared memory that a block of this kernel can have.
    pub max_shared: u32,
    cooperative: bool,
}

impl GuessedLaunch {
    pub fn guess(artifact: &Artifact, entry: &Entry, gpu: &Gpu, threads: Option<&LaunchUse>) -> Self {
        let one_dimensional = LaunchUse {
            reads_thread_index: [true, false, false],
            block_coverage: [Some(BlockCoverage::PerThread), None, None],
            ..LaunchUse::default()
        };
        let usage = threads.unwrap_or(&one_dimensional);
        let hints = artifact.hints.as_ref();
        let cooperative = usage.cooperative || hints.is_some_and(|hints| hints.cooperative);
        // Cooperative groups read every axis just to number the threads, which says nothing about the problem.
        let indexing =
            if cooperative && usage.reads_thread_index == [true; 3] { &one_dimensional } else { usage };
        // Triton reads the block index on every axis to find a block's scratch, so such a read alone does not count.
        let has_scratch =
            hints.is_some_and(|hints| hints.scratch.iter().any(|scratch| scratch.bytes_per_block > 0));
        let ignored_share = has_scratch.then_some(BlockCoverage::One);
        let axes =
            (0..3).rfind(|&axis| indexing.block_coverage[axis] > ignored_share).map_or(1, |last| last + 1);
        let required = entry.bounds.required_block.or(hints.map(|hints| hints.block));
        let max_threads =
            gpu.largest_block(&entry.resources).min(entry.bounds.max_threads.unwrap_or(u32::MAX)).max(1);
        let required_cluster = entry.bounds.required_cluster.or(hints.and_then(|hints| hints.cluster));
        let default_cluster = Dim3([entry.bounds.max_cluster_blocks.unwrap_or(2).clamp(1, 2), 1, 1]);
        Self {
            shares: indexing.block_coverage[..axes].to_vec(),
            block: required.unwrap_or_else(|| guess_block(indexing, entry.bounds.max_threads, max_threads)),
            host_grid: None,
            host_block: None,
            block_is_required: required.is_some(),
            max_threads,
            cluster: required_cluster
                .or((entry.bounds.explicit_cluster || usage.clustered).then_some(default_cluster)),
            cluster_is_required: required_cluster.is_some(),
            shared: (usage.dynamic_shared && hints.is_none()).then_some(INITIAL_SHARED_BYTES),
            max_shared: gpu.limits.shared_per_block.saturating_sub(entry.resources.static_shared),
            cooperative,
        }
    }

    /// Takes the block of the host's launch at `place`, and returns whether the kernel allows it.
    pub fn take_block(&mut self, block: Dim3, place: &str) -> bool {
        if !self.block_is_required && block.count() <= self.max_threads.into() {
            self.block = block;
            self.host_block = Some((block, place.into()));
        }
        self.block == block
    }

    /// Takes the grid of the host's launch at `place`, and returns whether it did. A cooperative grid has to fit the GPU.
    pub fn take_grid(&mut self, grid: &[String], place: &str) -> bool {
        if !self.cooperative {
            self.host_grid = Some((grid.to_vec(), place.into()));
        }
        !self.cooperative
    }

    /// Returns whether the work seems to grow no faster than `n`.
    pub fn is_linear(&self, threads: Option<&LaunchUse>, takes_sizes: bool) -> bool {
        let loops_over_n =
            threads.is_none_or(|threads| threads.loops && !threads.reads_grid_size && takes_sizes);
        matches!(self.shares[..], [Some(BlockCoverage::PerThread | BlockCoverage::Tile(_))])
            && !loops_over_n
            && !self.cooperative
    }

    /// Returns the expression for the number of blocks along one axis of the grid.
    fn blocks(&self, axis: usize) -> String {
        let blocks = match self.shares.get(axis).copied().flatten() {
            None | Some(BlockCoverage::Unknown) => "1".into(),
            Some(BlockCoverage::One) => "n".into(),
            Some(BlockCoverage::Tile(size)) => format!("cdiv(n, {})", size.0),
            Some(BlockCoverage::PerThread) => format!("cdiv(n, {})", self.block.0[axis]),
        };
        let blocks = match axis {
            _ if !self.cooperative => blocks,
            0 => format!("min({blocks}, device.sms)"),
            _ => "1".into(),
        };
        match self.cluster.map_or(1, |cluster| cluster.0[axis]) {
            1 => blocks,
            size if blocks == "1" => size.to_string(),
            size => format!("round_up({blocks}, {size})"),
        }
    }
}

/// Guesses a block of at most `max_threads`. Each axis that the kernel reads gets the side of a tile if the code
/// shows one, and otherwise a usual size for that number of axes.
fn guess_block(threads: &LaunchUse, declared_max_threads: Option<u32>, max_threads: u32) -> Dim3 {
    // A larger tile is unlikely to have one thread for each element.
    const MAX_TILE_SIDE: u32 = 32;
    const MAX_TILE_LENGTH: u32 = 512;
    const MAX_DEPTH: u32 = 4;
    // Cooperative groups read every axis just to number the threads. A problem with three would show in the grid too.
    let only_numbers_threads =
        threads.reads_thread_index == [true; 3] && threads.block_coverage[1..] == [None; 2];
    let reads_thread_index =
        if only_numbers_threads { [true, false, false] } else { threads.reads_thread_index };
    let used_axes = reads_thread_index.iter().filter(|&&is_used| is_used).count();
    let usual_side = [32, declared_max_threads.unwrap_or(256), 16, 8][used_axes];
    let mut block = [0, 1, 2].map(|axis| match threads.block_coverage[axis] {
        _ if used_axes == 0 && axis == 0 => usual_side,
        _ if !reads_thread_index[axis] => 1,
        Some(BlockCoverage::Tile(size)) if used_axes > 1 && size.0 <= MAX_TILE_SIDE.into() => size.0 as u32,
        Some(BlockCoverage::Tile(size))
            if used_axes == 1 && threads.block_coverage[1].is_none() && size.0 <= MAX_TILE_LENGTH.into() =>
        {
            size.0 as u32
        }
        _ if axis == 2 => usual_side.min(MAX_DEPTH),
        _ => usual_side,
    });
    while Dim3(block).count() > max_threads.into() {
        let longest = (0..3).max_by_key(|&axis| block[axis]).unwrap_or(0);
        block[longest] = block[longest].div_ceil(2);
    }
    Dim3(block)
}

/// Returns expressions as a YAML list, or a single expression alone.
fn yaml_list(items: Vec<String>) -> String {
    let quoted = |item: &String| if item.contains(',') { format!("\"{item}\"") } else { item.clone() };
    match &items[..] {
        [only] => only.clone(),
        _ => format!("[{}]", items.iter().map(quoted).collect::<Vec<_>>().join(", ")),
    }
}

fn yaml_dims(dims: Dim3) -> String {
    yaml_list(dims.to_string().split('×').map(String::from).collect())
}

impl fmt::Display for GuessedLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((grid, place)) = &self.host_grid {
            writeln!(f, "grid: {}  # from {}", yaml_list(grid.clone()), comment(place))?;
        } else if self.shares.iter().all(|share| *share == Some(BlockCoverage::PerThread))
            && self.cluster.is_none()
            && !self.cooperative
        {
            writeln!(f, "threads: {}  # guess", yaml_list(vec!["n".into(); self.shares.len()]))?;
        } else {
            let cluster_axes = self
                .cluster
                .map_or(0, |cluster| cluster.0.iter().rposition(|&size| size > 1).map_or(0, |last| last + 1));
            let grid = (0..self.shares.len().max(cluster_axes)).map(|axis| self.blocks(axis));
            writeln!(f, "grid: {}  # guess", yaml_list(grid.collect()))?;
        }
        let origin = |required| if required { "required by the kernel" } else { "guess" };
        match &self.host_block {
            Some((block, place)) if *block == self.block => {
                write!(f, "block: {}  # from {}", yaml_dims(*block), comment(place))?
            }
            _ => write!(f, "block: {}  # {}", yaml_dims(self.block), origin(self.block_is_required))?,
        }
        if let Some(cluster) = self.cluster {
            write!(f, "\ncluster: {}  # {}", yaml_dims(cluster), origin(self.cluster_is_required))?;
        }
        if let Some(shared) = self.shared {
            write!(f, "\nshared: {shared}  # guess, in bytes")?;
        }
        if self.cooperative {
            write!(f, "\ncooperative: true  # the kernel synchronises its whole grid")?;
        }
        Ok(())
    }
}
