//! Sets up a launch on the CPU device.

use std::sync::Arc;

use super::{Cpu, Kernel, not_held};
use crate::device::cpu::execute::Grid;
use crate::device::cpu::memory::RegionKind;
use crate::device::cpu::program::Program;
use crate::device::cpu::schedule::Dispatch;
use crate::device::cpu::shared::SharedLayout;
use crate::device::cpu::special::LaunchShape;
use crate::device::{Device, Launch, Result};

/// The bytes that the CUDA driver sets aside for a cooperative grid's barrier.
const GRID_BARRIER_BYTES: u64 = 256;

/// What all the threads of one launch have in common.
pub(in crate::device::cpu) struct Setup {
    pub program: Arc<Program>,
    params: Vec<u8>,
    pub shape: LaunchShape,
    pub layout: SharedLayout,
    /// How many clusters the modelled GPU holds at once.
    pub capacity: u64,
}

impl Cpu {
    /// Works out all that a launch's threads have in common. The caller frees a cooperative grid's barrier.
    pub(in crate::device::cpu) fn set_up(&mut self, launch: &Launch) -> Result<Setup> {
        let Launch { kernel, geometry, ref params, .. } = *launch;
        let occupancy = self.occupancy(kernel, &geometry)?;
        let grid_barrier = if geometry.cooperative {
            Some(self.reserve(GRID_BARRIER_BYTES, RegionKind::GridBarrier)?)
        } else {
            None
        };
        let Kernel { program, resources, .. } = &self.kernels[&kernel];
        let params = [&vec![0; program.params_start as usize][..], params].concat();
        let sms = self.info.gpu.sms;
        let warps_per_sm = occupancy.max_warps_per_sm;
        let limits = &self.info.gpu.limits;
        let total_shared =
            (resources.static_shared + geometry.shared).next_multiple_of(limits.shared_granule);
        let reserved_shared = limits.reserved_shared_per_block;
        let shape = LaunchShape { geometry, sms, warps_per_sm, total_shared, reserved_shared, grid_barrier };
        let capacity = u64::from(occupancy.blocks_per_sm.max(1) * sms).div_ceil(shape.ranks().into());
        let layout = SharedLayout::new(program, geometry.shared);
        Ok(Setup { program: program.clone(), params, shape, layout, capacity })
    }

    /// Puts a launch's parameters where its threads can take their address.
    pub(in crate::device::cpu) fn place_params(&mut self, setup: &Setup) -> Result<()> {
        self.memory.set_params(&setup.params).ok_or_else(|| not_held("the parameters"))
    }

    pub(in crate::device::cpu) fn grid<'a>(&'a self, setup: &'a Setup) -> Grid<'a> {
        let Setup { program, params, shape, layout, .. } = setup;
        let Self { memory, allocator: heap, printed, epoch, .. } = self;
        Grid { program, memory, heap, printed, params, shape: *shape, layout, epoch: *epoch }
    }

    /// Sets a launch up and passes it to `run`, which may add observers before it runs it.
    pub(super) fn launch<T>(&mut self, launch: &Launch, run: impl FnOnce(Dispatch) -> T) -> Result<T> {
        let setup = self.set_up(launch)?;
        self.place_params(&setup)?;
        self.printed.get_mut().next_launch();
        let (grid, capacity, shuffle_seed) = (&self.grid(&setup), setup.capacity, self.shuffle_seed);
        let result = run(Dispatch { grid, capacity, observers: None, only_clusters: None, shuffle_seed });
        if let Some(address) = setup.shape.grid_barrier {
            self.memory.free(address);
        }
        Ok(result)
    }
}
