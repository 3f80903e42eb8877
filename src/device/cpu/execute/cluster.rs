//! Holds a cluster's blocks, gives their warps turns on one host thread, and notices when they are
//! stuck.

use std::ops::Range;

use super::barrier::{Block, ClusterBarrier};
use super::launch_control::run_from;
use super::mbarrier::MbarrierHistory;
use super::{CheckedAccess, Executor, Grid, SpinDetector, Warp, WarpOrder};
use crate::bytes::little_endian;
use crate::device::cpu::memory::HostAllocation;
use crate::device::cpu::observer::{MbarrierId, Observer};
use crate::device::cpu::program::{ALWAYS, Preset, Reg};
use crate::device::cpu::registers::{LANES, Mask, Registers, Row};
use crate::device::cpu::shared::with_rank;
use crate::device::cpu::special::Special;
use crate::device::cpu::tcgen05::TensorMemory;
use crate::diagnostic::{Code, Diagnostic, Failure};

/// After this many rounds in which every warp only finds an mbarrier incomplete, the cluster is taken to be
/// deadlocked.
const DEADLOCK_ROUNDS: u32 = 10_000;

/// The state of a running cluster. Its storage is reused for the next cluster.
#[derive(Clone)]
pub struct Cluster {
    pub(super) warps: Vec<Warp>,
    pub(super) state: ClusterState,
    /// The registers that hold a special register, such as `%ctaid`, whose value differs from cluster to
    /// cluster.
    per_cluster_presets: Vec<(Reg, Special)>,
    /// The number of successive rounds that count towards `DEADLOCK_ROUNDS`.
    pub(super) stuck_rounds: u32,
}

/// What all the warps of a cluster share.
#[derive(Clone)]
pub struct ClusterState {
    /// The cluster's index in the grid.
    pub index: u64,
    /// The shared memory of each block, one after another.
    pub shared: HostAllocation,
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// The tensor memory of each block.
    pub tensor_memory: Vec<TensorMemory>,
    /// The clusters that this one may cancel. Those that it leaves start after it, in its place.
    pub unstarted: Range<u64>,
    pub mbarriers: foldhash::HashMap<MbarrierId, MbarrierHistory>,
}

/// How a cluster stands after a round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoundOutcome {
    Running,
    /// A warp is polling global memory.
    AwaitsOtherBlock,
    Finished,
}

impl Cluster {
    /// Returns roughly how many bytes of the host's memory one cluster takes.
    pub fn footprint(grid: &Grid) -> u64 {
        let warp = size_of::<Warp>()
            + grid.program.rows as usize * size_of::<Row>()
            + grid.program.frame as usize * LANES;
        (warp as u64 * u64::from(grid.shape.warps_per_block()) + grid.layout.bytes() as u64)
            * u64::from(grid.shape.ranks())
    }

    pub fn new(grid: &Grid) -> Result<Self, Failure> {
        let ranks = grid.shape.ranks();
        let per_block = grid.shape.warps_per_block();
        let shared =
            HostAllocation::zeroed(ranks as usize * grid.layout.bytes()).ok_or_else(out_of_memory)?;
        let warps = (0..ranks * per_block).map(|index_in_cluster| {
            let (rank, index_in_block) = (index_in_cluster / per_block, index_in_cluster % per_block);
            let registers = preset_registers(grid, rank, index_in_block);
            Warp { registers, rank, index_in_block, index_in_cluster, ..Warp::default() }
        });
        let per_cluster_presets = grid.program.presets.iter().filter_map(|&(reg, preset)| match preset {
            Preset::Special(special) if special.depends_on_cluster() => Some((reg, special)),
            _ => None,
        });
        let state = ClusterState {
            index: 0,
            shared,
            blocks: Vec::new(),
            barrier: ClusterBarrier::default(),
            tensor_memory: vec![TensorMemory::default(); ranks as usize],
            unstarted: 0..0,
            mbarriers: Default::default(),
        };
        Ok(Self {
            warps: warps.collect(),
            state,
            per_cluster_presets: per_cluster_presets.collect(),
            stuck_rounds: 0,
        })
    }

    pub fn index(&self) -> u64 {
        self.state.index
    }

    /// Starts the cluster with this index. One that an earlier cluster may cancel is left to that, and so is finished here.
    pub fn start(&mut self, grid: &Grid, index: u64) -> Result<(), Failure> {
        self.state.unstarted = run_from(grid, index);
        self.reset(grid, index)?;
        if self.state.unstarted.next().is_none() {
            for warp in &mut self.warps {
                warp.live = 0;
            }
            for block in &mut self.state.blocks {
                block.running = 0;
            }
        }
        Ok(())
    }

    /// Resets all state to run the cluster with this index from its first op.
    fn reset(&mut self, grid: &Grid, index: u64) -> Result<(), Failure> {
        let Grid { shape, program, .. } = grid;
        self.state.index = index;
        self.stuck_rounds = 0;
        self.state.shared.as_mut().fill(0);
        for memory in &mut self.state.tensor_memory {
            memory.reset();
        }
        self.state.blocks.clear();
        self.state.mbarriers.clear();
        self.state.blocks.resize(shape.ranks() as usize, Block::new(shape.warps_per_block()));
        for block in self.warps.chunks_mut(shape.warps_per_block() as usize) {
            for &(reg, special) in &self.per_cluster_presets {
                let value = special.value(shape, index, block[0].rank, 0);
                for warp in block.iter_mut() {
                    reg.fill(&mut warp.registers, value, Mask::MAX);
                }
            }
        }
        let threads = shape.geometry.block.count() as u32;
        let has_calls = program.callees.iter().any(Option::is_some);
        for warp in &mut self.warps {
            // The block's last warp may have fewer than 32 threads.
            let absent_lanes = 32u32.saturating_sub(threads - warp.index_in_block * 32);
            warp.live = Mask::MAX >> absent_lanes;
            warp.paths.start(program.start, warp.live);
            warp.spin = SpinDetector::default();
            warp.stack.start(program.frame).ok_or_else(out_of_memory)?;
            if has_calls {
                warp.stack.unwind(&mut warp.registers);
            }
        }
        self.state.barrier.start(self.warps.iter().map(|warp| warp.live));
        Ok(())
    }

    /// Gives a turn to each warp that can use one. Fails if a thread faults, if no warp can run, or if they
    /// have all been finding an mbarrier incomplete for `DEADLOCK_ROUNDS` rounds.
    pub fn run_round<O: Observer + ?Sized>(
        &mut self,
        grid: &Grid,
        observer: &mut O,
        order: &mut impl WarpOrder,
    ) -> Result<RoundOutcome, Failure> {
        let mut any_ran = false;
        let mut all_stuck = true;
        let mut outcome = RoundOutcome::Running;
        let mut checked = CheckedAccess::NONE;
        order.begin_round(self.warps.len());
        for position in 0..self.warps.len() {
            let warp = &mut self.warps[order.warp_at(position)];
            let is_at_barrier = self.state.blocks[warp.rank as usize].held >> warp.index_in_block & 1 != 0;
            if warp.live == 0 || is_at_barrier {
                continue;
            }
            let mut executor = Executor { grid, cluster: &mut self.state, warp, observer, pc: 0 };
            executor.leave_barrier();
            executor.leave_cluster_barrier();
            if executor.warp.paths.can_run() {
                order.begin_turn(executor.warp.spin.awaits_mbarrier);
                executor.warp.spin.begin_turn();
                executor.run_turn(order, &mut checked).map_err(|fault| executor.failure(*fault))?;
                any_ran = true;
                all_stuck &= warp.spin.awaits_mbarrier;
                if warp.spin.awaits_other_block {
                    outcome = RoundOutcome::AwaitsOtherBlock;
                }
            }
        }
        self.stuck_rounds = if all_stuck { self.stuck_rounds + 1 } else { 0 };
        if self.state.blocks.iter().all(|block| block.running == 0) {
            self.finish(grid, observer)
        } else if any_ran && self.stuck_rounds < DEADLOCK_ROUNDS {
            Ok(outcome)
        } else {
            let help = "every thread that a barrier or a member mask counts must reach it, or exit";
            Err(self.report_stuck(grid, Code::Deadlock, "deadlock", help))
        }
    }

    /// Checks that the cluster has freed its tensor memory, and starts the next that it has not canceled, if any.
    fn finish<O: Observer + ?Sized>(
        &mut self,
        grid: &Grid,
        observer: &mut O,
    ) -> Result<RoundOutcome, Failure> {
        if let Some((warp, pc)) = self.state.tensor_memory.iter().find_map(TensorMemory::first_owner) {
            let warp = &mut self.warps[warp as usize];
            let executor = Executor { grid, cluster: &mut self.state, warp, observer, pc };
            return Err(executor.failure(*executor.leak()));
        }
        let Some(index) = self.state.unstarted.next() else { return Ok(RoundOutcome::Finished) };
        observer.begin(index);
        self.reset(grid, index).map(|()| RoundOutcome::Running)
    }
}

/// Returns a warp's registers with the literals, parameters and special registers filled in.
fn preset_registers(grid: &Grid, rank: u32, warp: u32) -> Registers {
    let mut registers = Registers::new(grid.program.rows as usize, grid.program.predicates as usize);
    registers.predicates[ALWAYS as usize] = Mask::MAX;
    for &(reg, preset) in &grid.program.presets {
        let value = match preset {
            Preset::Literal(value) => value,
            Preset::Shared(index, offset) => {
                let start = grid.layout.variables[index].start;
                u64::from(if grid.program.uses_pairs { with_rank(start, rank) } else { start })
                    .wrapping_add_signed(offset)
            }
            Preset::Param { offset, bytes, signed } => {
                let given = grid.params.get(offset as usize..(offset + bytes) as usize).unwrap_or_default();
                let value = little_endian(given);
                let unused_bits = 64 - 8 * bytes;
                if signed { ((value << unused_bits) as i64 >> unused_bits) as u64 } else { value }
            }
            Preset::Special(special) => {
                for lane in 0..LANES {
                    reg.set(
                        &mut registers,
                        lane,
                        // This is the value in cluster 0. `Cluster::start` replaces those that vary.
                        special.value(&grid.shape, 0, rank, warp * 32 + lane as u32),
                    );
                }
                continue;
            }
        };
        reg.fill(&mut registers, value, Mask::MAX);
    }
    registers
}

fn out_of_memory() -> Failure {
    Failure::unavailable(Diagnostic::error(
        Code::OutOfMemory,
        "this machine has too little memory for the kernel's threads",
    ))
}
