//! Calls of CUDA's driver, made in the program.

use std::ops::Range;

use cudarc::driver::sys::{CUdevice_attribute, CUmemorytype, CUpointer_attribute};

use super::launch::Contents;
use super::memory::ProgramMemory;
use super::process::Process;
use super::protocol::{Arg, Returned};
use super::tensor_map::{self, TensorMap};
use super::textures::Object;
use super::thread::{Thread, array, out, space, text, word};
use super::{Result, refusal};
use crate::gpu::Arch;
use crate::plan::Texture;

/// The longest wait for the GPU. A kernel that runs for longer may be waiting for the thread that klab has stopped.
const PATIENCE_SECONDS: u64 = 60;
const CHUNK_BYTES: u64 = 8 << 20;

/// A GPU's addresses have 49 bits, and the driver uses none of the first 4 GiB.
pub const PLAUSIBLE: Range<u64> = 1 << 32..1 << 49;

/// A GPU's memory, as a thread that is about to launch a kernel of this module sees it.
pub struct GpuMemory<'a, 't> {
    pub thread: &'a mut Thread<'t>,
    pub module: u64,
    pub process: &'a Process,
}

impl ProgramMemory for GpuMemory<'_, '_> {
    fn may_be_pointer(&self, word: u64) -> bool {
        PLAUSIBLE.contains(&word)
    }

    fn allocation_at(&mut self, address: u64) -> Result<Option<Range<u64>>> {
        self.thread.allocation_at(address)
    }

    fn read_device(&mut self, addresses: Range<u64>) -> Result<Contents> {
        self.thread.read_device(addresses)
    }

    fn variable(&mut self, symbol: &str) -> Result<Option<Range<u64>>> {
        let found =
            self.thread.call("cuModuleGetGlobal_v2", vec![out(), out(), word(self.module), text(symbol)])?;
        Ok((found.status() == 0).then(|| found.output(0)..found.output(0) + found.output(1)))
    }

    fn tensor_map(&mut self, bytes: &[u8; tensor_map::BYTES]) -> Result<Option<TensorMap>> {
        if let Some(map) = self.process.im2col_maps.find(bytes) {
            return Ok(Some(map));
        }
        for map in TensorMap::candidates(bytes) {
            if self.thread.encodes_as(&map, bytes)? {
                return Ok(Some(map));
            }
        }
        Ok(None)
    }

    fn texture(&mut self, handle: u64, is_surface: bool) -> Result<Object> {
        self.thread.texture(handle, is_surface, &self.process.border_colours)
    }

    fn read_array(&mut self, handle: u64, texture: &Texture) -> Result<Contents> {
        self.thread.read_array(handle, texture)
    }
}

impl Thread<'_> {
    /// Makes a call that should succeed.
    pub fn driver(&mut self, name: &'static str, args: Vec<Arg>) -> Result<Returned> {
        let returned = self.call(name, args)?;
        self.check(name, returned)
    }

    /// Makes a call that may fail, and returns the first number that it wrote.
    pub fn query(&mut self, name: &'static str, args: Vec<Arg>) -> Result<Option<u64>> {
        let returned = self.call(name, args)?;
        Ok((returned.status() == 0).then(|| returned.output(0)))
    }

    fn check(&mut self, name: &str, returned: Returned) -> Result<Returned> {
        if returned.status() == 0 {
            return Ok(returned);
        }
        let error = self.query("cuGetErrorName", vec![word(returned.status().into()), out()])?;
        Err(refusal(format!("{name} returned {}", self.read_string(error.unwrap_or(0))?)))
    }

    /// Makes a call in this thread's context, but on another thread. So it may time out, and CUPTI reports what it does.
    pub fn driver_apart(&mut self, name: &'static str, args: Vec<Arg>) -> Result<Returned> {
        let context = self.driver("cuCtxGetCurrent", vec![out()])?.output(0);
        let calls = vec![self.prepare("cuCtxSetCurrent", vec![word(context)])?, self.prepare(name, args)?];
        let returned = self.call_apart(calls, PATIENCE_SECONDS)?;
        returned.ok_or_else(|| refusal(format!("the GPU was still busy after {PATIENCE_SECONDS} s")))
    }

    /// Waits until the GPU has finished all its work.
    pub fn synchronize(&mut self) -> Result<()> {
        let returned = self.driver_apart("cuCtxSynchronize", Vec::new())?;
        let failed =
            |error| refusal(format!("a kernel failed: {error}")).help("compute-sanitizer finds where");
        self.check("cuCtxSynchronize", returned).map(drop).map_err(failed)
    }

    pub fn arch(&mut self) -> Result<Arch> {
        let device = self.driver("cuCtxGetDevice", vec![out()])?.output(0);
        let mut attribute = |attribute: CUdevice_attribute| {
            let returned =
                self.driver("cuDeviceGetAttribute", vec![out(), word(attribute as u64), word(device)]);
            returned.map(|returned| returned.output(0) as u32)
        };
        let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(Arch::Nvidia(
            10 * major + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// Returns the allocation that holds an address, if the GPU can reach one there.
    pub fn allocation_at(&mut self, address: u64) -> Result<Option<Range<u64>>> {
        let mut attribute = |attribute: CUpointer_attribute| {
            self.query("cuPointerGetAttribute", vec![out(), word(attribute as u64), word(address)])
        };
        let Some(start) = attribute(CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)? else {
            return Ok(None);
        };
        let Some(size) = attribute(CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)? else {
            return Ok(None);
        };
        // With `cuMemMap` that range is only reserved, and the memory is the mappings that touch one another.
        let Some(mut mapped) = self.mapping_at(address)? else { return Ok(None) };
        while mapped.end < start + size
            && let Some(next) = self.mapping_at(mapped.end)?
        {
            mapped.end = next.end;
        }
        while mapped.start > start
            && let Some(previous) = self.mapping_at(mapped.start - 1)?
        {
            mapped.start = previous.start;
        }
        Ok(Some(mapped.start.max(start)..mapped.end.min(start + size))
            .filter(|range| range.contains(&address)))
    }

    /// Returns whether an address that the GPU can reach is in the host's pinned memory.
    pub fn is_host_memory(&mut self, address: u64) -> Result<bool> {
        let attribute = word(CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE as u64);
        let kind = self.query("cuPointerGetAttribute", vec![out(), attribute, word(address)])?;
        Ok(kind == Some(CUmemorytype::CU_MEMORYTYPE_HOST as u64))
    }

    fn mapping_at(&mut self, address: u64) -> Result<Option<Range<u64>>> {
        let returned = self.call("cuMemGetAddressRange_v2", vec![out(), out(), word(address)])?;
        let range = returned.output(0)..returned.output(0) + returned.output(1);
        Ok((returned.status() == 0 && range.contains(&address)).then_some(range))
    }

    pub fn read_device(&mut self, addresses: Range<u64>) -> Result<Contents> {
        let mut bytes = Vec::new();
        for start in addresses.clone().step_by(CHUNK_BYTES as usize) {
            let length = CHUNK_BYTES.min(addresses.end - start);
            let chunk = self
                .driver("cuMemcpy", vec![Arg::Sparse { length }, word(start), word(length)])?
                .buffers
                .remove(0);
            if !chunk.is_empty() {
                bytes.extend_from_slice(&vec![0; (start - addresses.start) as usize - bytes.len()]);
                bytes.extend_from_slice(&chunk);
            }
        }
        Ok(Contents(bytes))
    }

    /// Returns whether the driver encodes a tiled map as these bytes.
    fn encodes_as(&mut self, map: &TensorMap, bytes: &[u8; tensor_map::BYTES]) -> Result<bool> {
        let args = vec![
            space(tensor_map::BYTES),
            word(map.driver_type()),
            word(map.dims.len() as u64),
            word(map.buffer),
            array(&map.dims),
            array(&map.strides),
            array(&map.box_dims),
            array(&map.element_strides),
            word(tensor_map::INTERLEAVES.number(map.interleave).into()),
            word(map.driver_swizzle().into()),
            word(tensor_map::L2_PROMOTIONS.number(map.l2_promotion).into()),
            word(map.nan_fill.into()),
        ];
        let encoded = self.call("cuTensorMapEncodeTiled", args)?;
        if encoded.status() != 0 {
            return Ok(false);
        }
        tracing::debug!(
            "a tensor map is {bytes:02x?}, and the driver encodes it as {:02x?}",
            encoded.buffers[0]
        );
        Ok(tensor_map::are_equivalent(bytes, &encoded.buffers[0]))
    }
}
