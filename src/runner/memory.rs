//! Device memory, held for as long as something refers to it.

use std::rc::Rc;

use crate::device::{Address, Device, Result};

pub struct Region {
    pub address: Address,
    pub bytes: u64,
    /// On each side.
    pub guard: u64,
    /// Kernels see it, and their faults name it, so it is never handed out again under another name.
    named: bool,
}

#[derive(Default)]
pub struct Memory {
    regions: Vec<Rc<Region>>,
}

impl Memory {
    /// Memory for kernels to work on.
    pub fn guarded(&mut self, device: &mut dyn Device, bytes: u64, name: &str) -> Result<Rc<Region>> {
        let guard = device.guard_bytes();
        let address = device.allocate(bytes + 2 * guard, name)? + guard;
        Ok(self.keep(Region { address, bytes, guard, named: true }))
    }

    /// Memory for a copy. A reload needs the same sizes again, so one that has fallen free is reused.
    pub fn plain(&mut self, device: &mut dyn Device, bytes: u64) -> Result<Rc<Region>> {
        let fits =
            |region: &&Rc<Region>| Rc::strong_count(region) == 1 && !region.named && region.bytes == bytes;
        if let Some(region) = self.regions.iter().find(fits) {
            return Ok(region.clone());
        }
        let address = device.allocate_copy(bytes.max(1))?;
        Ok(self.keep(Region { address, bytes, guard: 0, named: false }))
    }

    pub fn upload(&mut self, device: &mut dyn Device, bytes: &[u8]) -> Result<Rc<Region>> {
        let region = self.plain(device, bytes.len() as u64)?;
        if !bytes.is_empty() {
            device.write(region.address, bytes)?;
        }
        Ok(region)
    }

    pub fn free_unused(&mut self, device: &mut dyn Device) {
        for region in self.regions.extract_if(.., |region| Rc::strong_count(region) == 1) {
            device.free(region.address - region.guard);
        }
    }

    fn keep(&mut self, region: Region) -> Rc<Region> {
        let region = Rc::new(region);
        self.regions.push(region.clone());
        region
    }
}
