//! Reads a GPU's hardware counters and samples its stalls, through CUPTI.
//!
//! A *metric* is NVIDIA's name for something that can be counted, and klab's *counters* are sums of metrics. The
//! hardware counts only a few at once, so a launch is repeated for each *pass*. A *range* is a stretch of the GPU's work
//! that gets counts of its own. A *session* holds the profiling hardware, which serves one process at a time, so none
//! outlasts the call that began it.

mod api;
mod counting;
mod host;
mod metrics;
mod player;
mod ranges;
mod sampler;
mod sampling;
#[cfg(test)]
mod tests;
mod windows;

use std::path::PathBuf;

use cudarc::driver::sys::CUcontext;

use self::api::Api;
use self::counting::Counting;
use self::metrics::Arithmetic;
pub use self::player::Player;
use self::ranges::Ranges;
use super::calibration::spin;
use super::errors::call;
use super::queue::Queue;
use crate::device::streams::{INTERNAL_TIMEOUT, Streams};
use crate::device::{DeviceError, Result};
use crate::outcome::{Counters, Stalls};
use crate::toolkit::cuda::Platform;

/// The profiling of one GPU.
pub struct Profiling {
    platform: Platform,
    /// CUPTI is loaded when it is first needed.
    api: Option<Api>,
    counting: Counting,
}

impl Profiling {
    pub fn new(platform: Platform, ordinal: u32) -> Self {
        Self { platform, api: None, counting: Counting::new(ordinal) }
    }

    pub fn count(&mut self, player: &mut Player) -> Result<Vec<Counters>> {
        self.counting.count(load(&mut self.api, self.platform)?, player)
    }

    /// `sms` is the GPU's number of SMs.
    pub fn sample(&mut self, player: &mut Player, sms: u32) -> Result<Vec<Stalls>> {
        sampling::sample(load(&mut self.api, self.platform)?, player, sms)
    }

    /// Counts one of klab's own kernels, to show that this user can. Returns the path of the CUPTI that did it.
    pub fn prove(&mut self, queue: &mut Queue) -> Result<PathBuf> {
        let api = load(&mut self.api, self.platform)?;
        let counted = self.counting.collect(api, Arithmetic::default(), Ranges::Kernels(1), |session| {
            session.pass(|| spin(queue, 0).and_then(|()| queue.wait(INTERNAL_TIMEOUT)))
        });
        // Timing may use another copy, and the driver serves only one at a time.
        api.finalize();
        counted.map(|_| api.path.clone())
    }
}

fn load(slot: &mut Option<Api>, platform: Platform) -> Result<&Api> {
    match slot {
        Some(api) => Ok(api),
        None => Ok(slot.insert(Api::find(platform).map_err(DeviceError::unavailable)?)),
    }
}

fn current_context() -> Result<CUcontext> {
    let mut context = std::ptr::null_mut();
    // SAFETY: the call writes to this local.
    unsafe { call!(cuCtxGetCurrent(&mut context))? };
    Ok(context)
}
