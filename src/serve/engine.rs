//! Loads kernels on the CPU device, and launches them.

use std::fs::File;
use std::sync::atomic::AtomicBool;

use super::bad_request;
use super::exchange::{Addresses, Exchange};
use super::messages::{Argument, Launch, Load, Reply, Request, TensorMap};
use crate::device::{self, Command, Control, Cpu, Device, DeviceMemory, Instruments, KernelId};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::{Dim3, Geometry, Gpu};
use crate::ids::BufferId;
use crate::kernel::{self, Entry, SourceFile};
use crate::plan;
use crate::tensor::DType;

const MAX_TENSOR_MAP_RANK: usize = 5;

pub struct Engine {
    gpu: Gpu,
    device: Cpu,
    exchange: Exchange,
    kernels: Vec<(KernelId, Entry)>,
}

impl Engine {
    pub fn new(gpu: Gpu, exchange: File) -> Self {
        let device = Cpu::new(gpu.clone());
        Self { gpu, device, exchange: Exchange::new(exchange), kernels: Vec::new() }
    }

    /// Serves a request. What the sanitizer finds is added to `findings`, even if the launch then faults.
    pub fn serve(
        &mut self,
        request: Request,
        cancelled: &AtomicBool,
        findings: &mut Vec<Diagnostic>,
    ) -> Result<Reply, Failure> {
        match request {
            Request::Load(load) => self.load(load),
            Request::Launch(launch) => {
                let control = Control { timeout: Cpu::NO_TIMEOUT, cancelled, progress: &|_| {} };
                let mut addresses = Addresses::default();
                let reply = self.launch(&launch, &mut addresses, &control, findings);
                for address in addresses.0 {
                    self.device.free(address);
                }
                reply
            }
        }
    }

    /// Returns what kernels have printed since the last call.
    pub fn take_printed(&mut self) -> String {
        self.device.take_printed()
    }

    fn load(&mut self, load: Load) -> Result<Reply, Failure> {
        let entry_of = |file: &SourceFile| {
            let entries = kernel::from_image(file, None, &self.gpu.arch)?.entries;
            let entry = entries.into_iter().find(|entry| entry.name == load.entry);
            entry.ok_or_else(|| bad_request(format!("{} has no kernel `{}`", file.name, load.entry)))
        };
        let ptx = SourceFile::new(&load.ptx_name, kernel::ptx::clean(load.ptx.as_bytes()));
        let mut entry = entry_of(&ptx)?;
        if load.cubin_bytes > 0 {
            let cubin = SourceFile::new("the cubin", self.exchange.read(0, load.cubin_bytes)?);
            let resources = entry_of(&cubin)?.resources;
            entry.resources.vendor = resources.vendor;
            entry.resources.local = resources.local;
        }
        let module = self.device.load_ptx(&ptx.name, ptx.text.bytes())?;
        let id = self.device.kernel(module, &entry).inspect_err(|_| self.device.unload(module))?.id;
        let reply = Reply::Loaded {
            kernel: self.kernels.len(),
            parameters: entry.params.len(),
            registers: entry.resources.registers(),
            local_bytes: entry.resources.local,
            largest_block: self.gpu.largest_block(&entry.resources),
        };
        self.kernels.push((id, entry));
        Ok(reply)
    }

    /// Makes a launch, and leaves in `addresses` the memory that the caller must free.
    fn launch(
        &mut self,
        request: &Launch,
        addresses: &mut Addresses,
        control: &Control,
        findings: &mut Vec<Diagnostic>,
    ) -> Result<Reply, Failure> {
        let (kernel, entry) =
            self.kernels.get(request.kernel).ok_or_else(|| bad_request("that kernel is not loaded"))?;
        let device = &mut self.device;
        let geometry = geometry(request, &self.gpu)?;
        if geometry.cooperative {
            let resident = u64::from(device.occupancy(*kernel, &geometry)?.blocks_per_sm * self.gpu.sms);
            if geometry.grid.count() > resident {
                let message = format!(
                    "a cooperative launch must fit on the GPU at once: its grid has {} blocks, and {} holds {resident}",
                    geometry.grid.count(),
                    self.gpu.name
                );
                return Err(Diagnostic::error(Code::ResourceLimit, message).into());
            }
        }
        for allocation in &request.allocations {
            addresses.0.push(device.allocate(allocation.bytes, &allocation.name)?);
        }
        for (allocation, &address) in request.allocations.iter().zip(&addresses.0) {
            self.exchange.copy_in(device, allocation, address, addresses)?;
        }
        let params = pack(device, entry, &request.arguments, addresses)?;
        let launch = device::Launch { kernel: *kernel, geometry, params, stream: 0 };
        if request.sanitize {
            device.sanitize(&launch, control, findings)?;
        } else {
            device.execute(&[Command::Launch(launch)], control)?;
        }
        let mut changed = Vec::new();
        for (allocation, &address) in request.allocations.iter().zip(&addresses.0) {
            changed.push(self.exchange.copy_out(device, allocation, address, addresses)?);
        }
        Ok(Reply::Launched { changed })
    }
}

/// Returns a launch's geometry, if the GPU would accept it.
fn geometry(request: &Launch, gpu: &Gpu) -> Result<Geometry, Failure> {
    let is_empty = request.threads == 0 || request.grid.contains(&0);
    if is_empty || request.cluster.is_some_and(|cluster| cluster.contains(&0)) {
        return Err(bad_request("a launch has no threads"));
    }
    let mut geometry = Geometry::new(Dim3::ONE, Dim3([request.threads, 1, 1]));
    geometry.cluster = request.cluster.map(Dim3);
    geometry.shared = request.shared;
    geometry.cooperative = request.cooperative;
    for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
        let blocks = request.grid[axis];
        let limit = gpu.limits.grid[axis];
        if blocks > limit.into() {
            let message = format!("the grid has {blocks} blocks along {name}; the limit there is {limit}");
            return Err(Diagnostic::error(Code::InvalidLaunch, message).into());
        }
        geometry.grid.0[axis] = blocks as u32;
    }
    Ok(geometry)
}

/// Returns the parameter block.
fn pack(
    device: &mut dyn Device,
    entry: &Entry,
    arguments: &[Argument],
    addresses: &Addresses,
) -> Result<Vec<u8>, Failure> {
    if arguments.len() != entry.params.len() {
        let (given, taken) = (arguments.len(), entry.params.len());
        return Err(bad_request(format!("`{}` takes {taken} arguments, and was given {given}", entry.name)));
    }
    let mut block = Vec::new();
    for (param, argument) in entry.params.iter().zip(arguments) {
        let size = param.size as usize;
        let bytes = match argument {
            Argument::Bits(bits) => bits.to_le_bytes()[..size.min(8)].to_vec(),
            Argument::Pointer(pointer) => addresses.of(*pointer)?.to_le_bytes().to_vec(),
            Argument::TensorMap(map) => {
                device.encode_tensor_map(&tensor_map(map)?, addresses.of(map.base)?)?.to_vec()
            }
        };
        if bytes.len() != size {
            return Err(bad_request(format!("`{}` has {size} bytes, not {}", param.name, bytes.len())));
        }
        block.resize(param.offset as usize, 0);
        block.extend(bytes);
    }
    Ok(block)
}

/// Converts a tensor map. The device checks the driver's other rules when a kernel uses it.
fn tensor_map(map: &TensorMap) -> Result<plan::TensorMap, Failure> {
    let rank = map.dims.len();
    if !(1..=MAX_TENSOR_MAP_RANK).contains(&rank) || map.box_dims.len() != rank {
        let message = format!(
            "a tensor map has {rank} axes and its box has {}; both must have the same number, from 1 to 5",
            map.box_dims.len()
        );
        return Err(Diagnostic::error(Code::InvalidTensorMap, message).into());
    }
    if let Some(length) = map.dims.iter().find(|length| !(1..=1 << 32).contains(*length)) {
        let message = format!("a tensor map has an axis of {length} elements; it must have from 1 to 2^32");
        return Err(Diagnostic::error(Code::InvalidTensorMap, message).into());
    }
    let (tf32, packing) = (map.element == "tf32", plan::Packing::named(&map.element));
    let dtype = if tf32 {
        DType::F32
    } else if packing.is_some() {
        DType::U8
    } else {
        DType::parse(&map.element)?
    };
    Ok(plan::TensorMap {
        buffer: BufferId(map.base.allocation),
        dtype,
        tf32,
        dims: map.dims.clone(),
        strides: map.strides.clone(),
        box_dims: map.box_dims.clone(),
        element_strides: vec![1; rank],
        interleave: 0,
        swizzle: map.swizzle,
        l2_promotion: 0,
        nan_fill: map.nan_fill,
        swizzle_atom: 16,
        packing,
        im2col: None,
    })
}
