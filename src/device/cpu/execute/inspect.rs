//! Lets the debugger copy a cluster between rounds, and look into it.

use super::{Cluster, Executor, Grid, State};
use crate::device::cpu::memory::HostAllocation;
use crate::device::cpu::observer::Unobserved;
use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::{Mask, Registers};

/// The lanes of a warp that are at one op.
pub struct PathView {
    pub pc: Pc,
    pub lanes: Mask,
    pub depth: u32,
    /// The lanes execute this op when the warp next has a turn. Otherwise they wait in it.
    pub is_ready: bool,
    /// This says what the lanes wait for, and in which op. A loop that polls an mbarrier counts as waiting.
    pub waiting: Option<(String, Pc)>,
}

impl Cluster {
    pub fn warp_count(&self) -> u32 {
        self.warps.len() as u32
    }

    pub fn registers(&self, warp: u32) -> &Registers {
        &self.warps[warp as usize].registers
    }

    pub fn live_lanes(&self, warp: u32) -> Mask {
        self.warps[warp as usize].live
    }

    /// Returns the calls that a lane is in, the latest first.
    pub fn calls(&self, warp: u32, lane: usize) -> impl Iterator<Item = Pc> {
        self.warps[warp as usize].stack.calls(lane)
    }

    /// Returns the shared memory of each block, one after another.
    pub fn shared(&self) -> &HostAllocation {
        &self.state.shared
    }

    /// Returns whether the last round was the first of those in which every warp only waited.
    pub fn has_just_stalled(&self) -> bool {
        self.stuck_rounds == 1
    }

    /// Lists a warp's paths.
    pub fn paths(&mut self, grid: &Grid, warp: u32) -> Vec<PathView> {
        let warp = &mut self.warps[warp as usize];
        let mut views = Vec::new();
        for path in warp.paths.iter().copied().collect::<Vec<_>>() {
            let mut executor =
                Executor { grid, cluster: &mut self.state, warp, observer: &mut Unobserved, pc: path.pc };
            let wait = executor.describe_wait(path, path.mask.trailing_zeros() as usize);
            views.push(PathView {
                pc: path.pc,
                lanes: path.mask,
                depth: path.depth,
                is_ready: matches!(path.state, State::Ready | State::Yielded),
                waiting: wait.map(|wait| (wait, executor.pc)),
            });
        }
        views
    }
}

impl HostAllocation {
    /// Views the memory.
    ///
    /// # Safety
    /// No kernel may write it while the view is in use.
    pub unsafe fn view(&self) -> &[u8] {
        // SAFETY: the allocation holds `len` initialised bytes, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len()) }
    }
}

impl Clone for HostAllocation {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed(self.len()).expect("the host has room for a copy of a block's memory");
        // SAFETY: only a cluster's own memory is copied, between its rounds.
        copy.as_mut().copy_from_slice(unsafe { self.view() });
        copy
    }
}
