//! What the CPU device does for a whole program, whose memory outlives its launches and may be the host's too.

use std::ops::Range;
use std::time::Duration;

use super::{Cpu, not_held};
use crate::device::cpu::execute::Heap;
use crate::device::cpu::memory::{BoundTexture, HostAllocation, RegionKind, window_of};
use crate::device::{Address, ModuleId, Result};
use crate::plan::Texture;

impl Cpu {
    pub const DEFAULT_HEAP_BYTES: u64 = Heap::BYTES;
    /// As on a GPU, a program's launch runs until it ends or is interrupted. This limit is never meant to be reached.
    pub const NO_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

    /// Gives device code a new and empty heap. A program must do this before it loads a kernel, because the device
    /// would otherwise reset a module's variables when it first needs one.
    pub fn replace_heap(&mut self, bytes: u64) -> Result<()> {
        let address = self.reserve(bytes, RegionKind::Heap)?;
        if let Some(old) = self.heap.replace(address) {
            self.memory.free(old);
        }
        self.allocator = Heap::with_size(address, bytes).into();
        Ok(())
    }

    pub fn is_heap_in_use(&self) -> bool {
        self.allocator.lock().is_in_use()
    }

    /// Has the sanitizer treat these bytes as unwritten, without touching them.
    pub fn mark_unwritten(&mut self, address: Address, bytes: u64) {
        if let Some((region, range)) = self.memory.find(address, bytes) {
            region.written.set(range.clone(), Some(range));
        }
    }

    /// Makes an allocation of `bytes`. Returns its own address, which is the one that this device's other methods take.
    pub fn adopt(&mut self, bytes: HostAllocation, label: &str) -> Address {
        self.memory.adopt(bytes, RegionKind::Buffer(label.into()), false)
    }

    /// Lets kernels reach an allocation at the addresses that it has in the program.
    pub fn set_host_addresses(&mut self, address: Address, host: Range<u64>) {
        self.memory.set_host_addresses(address, host);
    }

    /// Stops kernels from reaching an allocation at its host address.
    pub fn remove_host_address(&mut self, address: Address, host_address: u64) {
        self.memory.remove_host_address(address, host_address);
    }

    /// Moves a module's variable into `bytes`. Kernels that are loaded later know it by `host_address`.
    pub fn move_variable(
        &mut self,
        module: ModuleId,
        symbol: &str,
        mut bytes: HostAllocation,
        host_address: u64,
    ) -> Result<()> {
        let mut variables =
            self.modules.get_mut(&module).into_iter().flat_map(|module| module.variables.values_mut());
        let variable = variables.find(|variable| variable.name == symbol).ok_or_else(|| not_held(symbol))?;
        let (region, _) =
            self.memory.find(variable.address, variable.bytes).ok_or_else(|| not_held(symbol))?;
        bytes.as_mut().copy_from_slice(region.bytes.as_mut());
        region.bytes = bytes;
        self.memory.set_host_addresses(variable.address, host_address..host_address + variable.bytes);
        variable.host_address = Some(host_address);
        Ok(())
    }

    /// Frees an allocation's bytes, but keeps its address and its label until `free`. A kernel that uses it then faults,
    /// and the fault names it.
    pub fn empty(&mut self, address: Address) {
        if let Some((region, _)) = self.memory.find(address, 0)
            && let Some(nothing) = HostAllocation::zeroed(0)
        {
            region.bytes = nothing;
            self.memory.set_written(window_of(address), Default::default());
        }
    }

    /// Returns a handle that no other texture or surface has had.
    pub fn bind_new_texture(&mut self, texture: &Texture, base: u64) -> u64 {
        self.memory.textures.push(Some(BoundTexture { texture: texture.clone(), base }));
        self.memory.textures.len() as u64
    }

    /// Returns what a handle was bound to.
    pub fn bound_texture(&self, handle: u64) -> Option<(Texture, u64)> {
        let bound = self.memory.texture(handle)?;
        Some((bound.texture.clone(), bound.base))
    }

    pub fn unbind_texture(&mut self, handle: u64) {
        if let Some(bound) = self.memory.textures.get_mut(handle.wrapping_sub(1) as usize) {
            *bound = None;
        }
    }

    /// Returns the bytes at these addresses, if one allocation holds them all.
    pub fn bytes_mut(&mut self, addresses: Range<Address>) -> Option<&mut [u8]> {
        self.memory.slice_mut(addresses.start, addresses.end - addresses.start)
    }

    /// Returns whether an address is of the kind that this device hands out, and so is not one of the host's.
    pub fn is_device_address(address: u64) -> bool {
        crate::device::cpu::memory::is_in_a_region_window(address)
    }
}
