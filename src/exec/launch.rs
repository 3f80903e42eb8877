//! Checks a launch as the runtime would, and makes it.

use std::sync::atomic::{AtomicBool, Ordering};

use super::caller::{self, Caller};
use super::code::Kernel;
use super::error::{CallError, CudaError, Result};
use super::process::Process;
use super::watcher;
use crate::device::{self, Command, Control, Cpu, Device, DeviceError, Instruments};
use crate::diagnostic::Status;
use crate::gpu::{Dim3, Geometry, Gpu};

/// A cluster may have this many blocks without opting in.
pub const PORTABLE_CLUSTER: u32 = 8;
/// Printed text is passed on when there is this much, even if the program does not wait for the device.
const MAX_HELD_BYTES: usize = 1 << 20;

/// A launch that has been checked, with its arguments copied.
#[derive(Clone)]
pub struct KernelLaunch {
    /// The address of the kernel's host function.
    pub function: u64,
    pub geometry: Geometry,
    pub params: Vec<u8>,
}

/// Returns the geometry of a launch with no attributes.
pub fn geometry(grid: Dim3, block: Dim3, shared: u64) -> Geometry {
    Geometry { shared: shared.try_into().unwrap_or(u32::MAX), ..Geometry::new(grid, block) }
}

impl Kernel {
    /// Returns the most threads that a block may have.
    pub fn largest_block(&self, gpu: &Gpu) -> u32 {
        let bounds = &self.entry.bounds;
        let declared = bounds.max_threads.or(bounds.required_block.map(|block| block.count() as u32));
        gpu.largest_block(&self.entry.resources).min(declared.unwrap_or(u32::MAX))
    }

    /// Returns the most blocks that a cluster may have.
    pub fn largest_cluster(&self, gpu: &Gpu) -> u32 {
        let allowed = if self.allows_large_clusters { u32::MAX } else { PORTABLE_CLUSTER };
        gpu.limits.cluster.min(allowed).min(self.entry.bounds.max_cluster_blocks.unwrap_or(u32::MAX))
    }

    /// Adds what the kernel's attributes say to a launch's geometry.
    pub fn completed(&self, geometry: Geometry) -> Geometry {
        let cluster = geometry.cluster.or(self.required_cluster);
        Geometry { cluster, carveout: geometry.carveout.or(self.carveout), ..geometry }
    }

    pub fn blocks_per_sm(&self, gpu: &Gpu, geometry: &Geometry) -> u32 {
        if geometry.shared > self.max_dynamic_shared
            || geometry.block.count() > self.largest_block(gpu).into()
        {
            return 0;
        }
        gpu.occupancy(&self.entry.resources, &self.completed(*geometry)).blocks_per_sm
    }

    /// Refuses a geometry that the GPU would.
    fn check(&self, gpu: &Gpu, geometry: &Geometry) -> Result {
        let Geometry { grid, block, shared, .. } = *geometry;
        let (name, limits) = (&self.entry.display, &gpu.limits);
        let refuse = |error: CudaError, reason: String| Err(error.because(format!("`{name}` {reason}")));
        for (what, size, limit) in [("grid", grid, limits.grid), ("block", block, limits.block)] {
            if size.0.iter().zip(limit).any(|(size, limit)| !(1..=limit).contains(size)) {
                let reason = format!("has a {what} of {size}, and a {what} is from 1 to {}", Dim3(limit));
                return refuse(CudaError::InvalidConfiguration, reason);
            }
        }
        let (threads, bounds) = (block.count(), &self.entry.bounds);
        let too_many = |limit: u32, why: &str| format!("has blocks of {threads} threads, and {why} {limit}");
        if threads > limits.threads_per_block.into() {
            return refuse(
                CudaError::InvalidConfiguration,
                too_many(limits.threads_per_block, "the limit is"),
            );
        }
        if let Some(limit) = bounds.max_threads.filter(|limit| threads > (*limit).into()) {
            return refuse(CudaError::InvalidValue, too_many(limit, "its launch bounds allow"));
        }
        if let Some(required) = bounds.required_block.filter(|required| *required != block) {
            return refuse(
                CudaError::InvalidValue,
                format!("has a block of {block}, and requires {required}"),
            );
        }
        if threads > self.largest_block(gpu).into() {
            return refuse(
                CudaError::LaunchOutOfResources,
                too_many(self.largest_block(gpu), "its registers allow"),
            );
        }
        if shared > self.max_dynamic_shared {
            let reason = format!(
                "asks for {shared} bytes of dynamic shared memory, and its \
                 cudaFuncAttributeMaxDynamicSharedMemorySize is {}",
                self.max_dynamic_shared
            );
            return refuse(CudaError::InvalidValue, reason);
        }
        if let Some(reason) = self.objection_to_cluster(gpu, geometry) {
            return refuse(CudaError::InvalidClusterSize, reason);
        }
        let resident = u64::from(self.blocks_per_sm(gpu, geometry)) * u64::from(gpu.sms);
        if geometry.cooperative && grid.count() > resident {
            let reason =
                format!("has {} blocks, and the {} holds {resident} at once", grid.count(), gpu.name);
            return refuse(CudaError::CooperativeLaunchTooLarge, reason);
        }
        Ok(())
    }

    fn objection_to_cluster(&self, gpu: &Gpu, geometry: &Geometry) -> Option<String> {
        let Some(cluster) = geometry.cluster else {
            return self.entry.bounds.explicit_cluster.then(|| "needs a cluster size".into());
        };
        let largest = self.largest_cluster(gpu);
        if let Some(required) = self.required_cluster.filter(|required| *required != cluster) {
            Some(format!("has a cluster of {cluster}, and requires {required}"))
        } else if !(1..=largest.into()).contains(&cluster.count()) {
            Some(format!("has a cluster of {cluster} blocks, and its limit is {largest}"))
        } else if geometry.grid.0.iter().zip(cluster.0).any(|(blocks, size)| !blocks.is_multiple_of(size)) {
            Some(format!(
                "has a grid of {}, which is not a multiple of its cluster of {cluster}",
                geometry.grid
            ))
        } else {
            None
        }
    }
}

impl Process<'_> {
    /// Checks a launch, and copies its arguments. `args` is the address of the list of pointers to them.
    pub fn prepare_launch(
        &mut self,
        caller: &mut Caller,
        function: u64,
        geometry: Geometry,
        args: u64,
    ) -> Result<KernelLaunch> {
        let gpu = self.gpu();
        let kernel = self.kernel(caller, function)?;
        let mut geometry = kernel.completed(geometry);
        if gpu.limits.cluster == 0 && geometry.cluster == Some(Dim3::ONE) {
            geometry.cluster = None;
        }
        kernel.check(gpu, &geometry)?;
        let layout = &kernel.entry.params;
        let pointers = caller.read_words(args, layout.len() as u64)?;
        let values = caller.read_all(
            pointers.into_iter().zip(layout).map(|(at, param)| (at, param.size.into())).collect(),
        )?;
        let mut params = Vec::new();
        let mut values = values.into_iter();
        for param in layout {
            params.resize(param.offset as usize, 0);
            params.extend(values.by_ref().take(param.size as usize));
        }
        Ok(KernelLaunch { function, geometry, params })
    }

    /// Makes a launch. A fault is not this call's error, but that of the calls that follow, as on a GPU.
    pub fn launch(&mut self, caller: &mut Caller, launch: &KernelLaunch) -> Result {
        self.decoded(caller, launch.function)?;
        self.allocations.expose_pointers_in(&launch.params);
        let registered = self.copy_registered_in(caller)?;
        match self.run.options.watcher {
            Some(watcher) => watcher::watch(watcher, self, caller, launch)?,
            None => self.run_kernel(caller, launch)?,
        }
        self.copy_registered_out(caller, registered)
    }

    pub fn run_kernel(&mut self, caller: &mut Caller, launch: &KernelLaunch) -> Result {
        let kernel = self.decoded(caller, launch.function)?;
        self.run.tally.lock().launches += 1;
        let cancelled = AtomicBool::new(false);
        let socket = caller.socket();
        let stop_if_gone = |_| cancelled.store(caller::is_closed(socket), Ordering::Relaxed);
        let options = self.run.options;
        let control = Control {
            timeout: options.timeout.unwrap_or(Cpu::NO_TIMEOUT),
            cancelled: &cancelled,
            progress: &stop_if_gone,
        };
        let command = device::Launch {
            kernel,
            geometry: launch.geometry,
            params: launch.params.clone(),
            stream: self.ordering.current,
        };
        let mut found = Vec::new();
        let ended = if options.sanitize {
            self.device.sanitize(&command, &control, &mut found)
        } else {
            self.device.execute(&[Command::Launch(command)], &control)
        };
        self.printed += &self.device.take_printed();
        let mut stop = None;
        match ended {
            Ok(()) => {}
            Err(DeviceError::Failed(failure)) if failure.status == Status::Faulted => {
                self.fault = failure.diagnostics.first().map(|fault| CudaError::of_fault(fault.code));
                found.splice(..0, failure.diagnostics);
            }
            Err(error) => stop = Some(CallError::from(error)),
        }
        if self.fault.is_some() || self.printed.len() > MAX_HELD_BYTES {
            self.flush_printed(caller)?;
        }
        let symbol = self.code.kernels[&launch.function].entry.name.clone();
        self.report_findings(caller, Some(&symbol), found)?;
        stop.map_or(Ok(()), Err)
    }
}
