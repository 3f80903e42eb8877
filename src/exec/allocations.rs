//! The memory that a process has allocated, and where it did so.
//!
//! An allocation's *address* is the pointer that the program holds. For memory that the host can use too, the device
//! knows it by another, its *device address*.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::caller::Caller;
use super::error::{CudaError, Result};
use super::process::Process;
use super::shared_memory::SharedMemory;
use crate::device::{Address, DeviceMemory, HostAllocation};
use crate::text;

/// The addresses of this many freed allocations are not used again, so that a use after free is a fault.
const FREED_KEPT: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    /// The texels of a CUDA array.
    Array,
    Managed,
    Pinned {
        flags: u32,
    },
    /// The program's own memory, after `cudaHostRegister`. The device has a copy, which is brought up to date around
    /// each launch once kernels may know of it. Until then, a kernel that uses it faults.
    Registered {
        flags: u32,
    },
    /// A `__device__` or `__constant__` variable.
    Variable,
    ManagedVariable,
}

pub struct Allocation {
    pub address: u64,
    pub device_address: Address,
    pub bytes: u64,
    pub kind: Kind,
    /// What the device's diagnostics call it.
    pub label: String,
    /// The call that made it. A variable has none.
    pub origin: Option<CallRecord>,
}

/// A call that a later diagnostic may point to.
pub struct CallRecord {
    pub function: String,
    pub backtrace: Vec<u64>,
}

#[derive(Default)]
pub struct Allocations {
    live: BTreeMap<u64, Allocation>,
    /// The latest to be freed, each with the call that freed it.
    freed: VecDeque<(Allocation, CallRecord)>,
    /// The addresses of the registered memory that kernels cannot use yet.
    unexposed: Vec<Range<u64>>,
    count: u64,
    pub bytes_in_use: u64,
    pub shared: SharedMemory,
}

impl CallRecord {
    pub fn of(caller: &mut Caller) -> Result<Self> {
        Ok(Self { function: caller.function.clone(), backtrace: caller.backtrace()? })
    }
}

impl Allocation {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes
    }

    /// Returns the device's address for one of the program's.
    pub fn on_device(&self, address: u64) -> Address {
        self.device_address + (address - self.address)
    }

    pub fn is_host_visible(&self) -> bool {
        !matches!(self.kind, Kind::Device | Kind::Array | Kind::Variable)
    }
}

impl Allocations {
    /// Returns the allocation that holds an address.
    pub fn at(&self, address: u64) -> Option<&Allocation> {
        let (_, allocation) = self.live.range(..=address).next_back()?;
        allocation.addresses().contains(&address).then_some(allocation)
    }

    pub fn overlaps(&self, addresses: Range<u64>) -> bool {
        self.live
            .range(..addresses.end)
            .next_back()
            .is_some_and(|(_, last)| last.addresses().end > addresses.start)
    }

    pub fn was_freed(&self, address: u64) -> bool {
        self.freed.iter().any(|(allocation, _)| allocation.addresses().contains(&address))
    }

    /// Returns each allocation that a diagnostic may name, with the call that freed it if one did.
    pub fn all(&self) -> impl Iterator<Item = (&Allocation, Option<&CallRecord>)> {
        let freed = self.freed.iter().map(|(allocation, call)| (allocation, Some(call)));
        self.live.values().map(|allocation| (allocation, None)).chain(freed)
    }

    pub fn insert(&mut self, allocation: Allocation) {
        self.live.insert(allocation.address, allocation);
    }

    /// Notes that kernels may use the registered memory at this address, if it is that.
    pub fn expose(&mut self, address: u64) {
        self.unexposed.retain(|addresses| !addresses.contains(&address));
    }

    /// Exposes the memory that any aligned word of `bytes` points into.
    pub fn expose_pointers_in(&mut self, bytes: &[u8]) {
        let words = || bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        self.unexposed.retain(|addresses| !words().any(|word| addresses.contains(&word)));
    }

    pub fn has_unexposed(&self) -> bool {
        !self.unexposed.is_empty()
    }

    /// Lists the addresses and the device address of the registered memory that kernels may use.
    pub fn exposed(&self) -> Vec<(Range<u64>, Address)> {
        let exposed = self.live.values().filter(|one| {
            matches!(one.kind, Kind::Registered { .. }) && !self.unexposed.contains(&one.addresses())
        });
        exposed.map(|allocation| (allocation.addresses(), allocation.device_address)).collect()
    }

    fn next_label(&mut self) -> String {
        self.count += 1;
        format!("allocation {}", self.count)
    }
}

impl Process<'_> {
    /// Returns how much more the program may allocate.
    pub fn free_bytes(&self) -> u64 {
        self.memory_budget.saturating_sub(self.allocations.bytes_in_use)
    }

    /// Allocates device, managed or pinned memory, and returns its address.
    pub fn allocate(&mut self, caller: &mut Caller, bytes: u64, kind: Kind) -> Result<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        if bytes > self.free_bytes() {
            let reason = format!(
                "it asks for {}, and {} are free",
                text::bytes(bytes),
                text::bytes(self.free_bytes())
            );
            return Err(CudaError::MemoryAllocation.because(reason));
        }
        let label = self.allocations.next_label();
        let (address, device_address) = if matches!(kind, Kind::Device | Kind::Array) {
            let address = self.device.allocate(bytes, &label).map_err(|_| CudaError::MemoryAllocation)?;
            if self.run.options.sanitize {
                self.device.mark_unwritten(address, bytes);
            }
            (address, address)
        } else {
            let (memory, address) = self.allocations.shared.allocate(caller, bytes)?;
            let device_address = self.device.adopt(memory, &label);
            self.device.set_host_addresses(device_address, address..address + bytes);
            (address, device_address)
        };
        let origin = Some(CallRecord::of(caller)?);
        self.allocations.bytes_in_use += bytes;
        self.allocations.insert(Allocation { address, device_address, bytes, kind, label, origin });
        Ok(address)
    }

    /// Lets kernels use memory that the program allocated itself.
    pub fn register(&mut self, caller: &mut Caller, address: u64, bytes: u64, flags: u32) -> Result {
        let copy = HostAllocation::zeroed(bytes as usize).ok_or(CudaError::MemoryAllocation)?;
        let label = self.allocations.next_label();
        let device_address = self.device.adopt(copy, &label);
        let kind = Kind::Registered { flags };
        self.allocations.unexposed.push(address..address + bytes);
        let origin = Some(CallRecord::of(caller)?);
        self.allocations.insert(Allocation { address, device_address, bytes, kind, label, origin });
        Ok(())
    }

    /// Frees the allocation that starts at `address`, which must be of a kind that `may_free` accepts.
    pub fn free(&mut self, caller: &mut Caller, address: u64, may_free: fn(Kind) -> bool) -> Result {
        let reason = match self.allocations.at(address) {
            None if address == 0 => return Ok(()),
            None if self.allocations.was_freed(address) => "it was freed before",
            None => "CUDA did not allocate it",
            Some(allocation) if allocation.address != address => "it is not the start of its allocation",
            Some(allocation) if !may_free(allocation.kind) => "it is another kind of memory",
            Some(_) => return self.release(caller, address),
        };
        Err(CudaError::InvalidValue.because(format!("the pointer cannot be freed, because {reason}")))
    }

    fn release(&mut self, caller: &mut Caller, address: u64) -> Result {
        let Some(allocation) = self.allocations.live.remove(&address) else { return Ok(()) };
        if let Kind::Registered { .. } = allocation.kind {
            self.allocations.unexposed.retain(|addresses| addresses.start != address);
            self.forget(&allocation);
            return Ok(());
        }
        self.allocations.bytes_in_use -= allocation.bytes;
        self.device.empty(allocation.device_address);
        self.allocations.freed.push_back((allocation, CallRecord::of(caller)?));
        if self.allocations.freed.len() > FREED_KEPT
            && let Some((oldest, _)) = self.allocations.freed.pop_front()
        {
            self.forget(&oldest);
        }
        self.allocations.shared.trim(caller)
    }

    fn forget(&mut self, allocation: &Allocation) {
        self.device.remove_host_address(allocation.device_address, allocation.address);
        self.device.free(allocation.device_address);
    }
}
