//! Allocates, copies and fills the CPU device's memory for the host.

use super::{Cpu, not_held};
use crate::device::cpu::memory::{RegionKind, window_of};
use crate::device::{Address, Command, DeviceMemory, Result};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::text;

impl DeviceMemory for Cpu {
    fn guard_bytes(&self) -> u64 {
        0
    }

    fn free_memory(&self) -> Result<u64> {
        // SAFETY: `sysconf` only reads a setting.
        let [pages, page] =
            [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as u64);
        // The file is missing outside a cgroup, and holds `max` in one that has no limit.
        let cgroup_limit =
            std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
        // A quarter is left for the host's own copies, and for other programs.
        let usable = pages.saturating_mul(page).min(cgroup_limit.unwrap_or(u64::MAX)) / 4 * 3;
        Ok(usable.min(self.info.gpu.memory).saturating_sub(self.memory.allocated()))
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Address> {
        self.reserve(bytes, RegionKind::Buffer(label.into()))
    }

    fn allocate_copy(&mut self, bytes: u64) -> Result<Address> {
        self.reserve(bytes, RegionKind::BufferCopy)
    }

    fn free(&mut self, address: Address) {
        if let Some(streams) = &mut self.streams {
            streams.forget(address);
        }
        self.memory.free(address);
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let (region, range) =
            self.memory.find(address, bytes.len() as u64).ok_or_else(|| not_held("that memory"))?;
        region.bytes.as_mut()[range.clone()].copy_from_slice(bytes);
        region.written.set(range, None);
        Ok(())
    }

    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(
            self.memory.slice_mut(address, bytes.len() as u64).ok_or_else(|| not_held("that memory"))?,
        );
        Ok(())
    }
}

impl Cpu {
    pub(super) fn reserve(&mut self, bytes: u64, kind: RegionKind) -> Result<Address> {
        let message = format!("this machine has too little memory for the {} of {kind}", text::bytes(bytes));
        Ok(self
            .memory
            .allocate(bytes, kind, false)
            .ok_or_else(|| Failure::invalid(Diagnostic::error(Code::OutOfMemory, message)))?)
    }

    /// Executes a copy or a fill.
    pub(in crate::device::cpu) fn execute_on_host(&mut self, command: &Command) -> Result<()> {
        let done = match *command {
            Command::Copy { to, from, bytes } => self.copy(to, from, bytes),
            Command::Fill { to, bytes, pattern, poison } => self.fill(to, bytes, pattern, poison),
            Command::CopyTexels(_) => Some(()),
            Command::Launch(_) => unreachable!("a launch is scheduled"),
        };
        done.ok_or_else(|| not_held("that memory"))
    }

    /// Copies bytes, and with them the knowledge of which are unwritten. Returns `None` if either range is
    /// not allocated.
    fn copy(&mut self, to: Address, from: Address, bytes: u64) -> Option<()> {
        let kernels_see_target = self.memory.region(window_of(to)).is_some();
        let (source, range) = self.memory.find(from, bytes)?;
        // A copy into a buffer passes the source on to kernels, so it counts as a read. A backup copy does
        // not.
        if kernels_see_target {
            source.note_read();
        }
        let start = source.bytes.as_ptr().wrapping_add(range.start);
        let gaps: Vec<_> = source
            .written
            .gaps_in(range.clone())
            .map(|gap| gap.start - range.start..gap.end - range.start)
            .collect();
        let (target, range) = self.memory.find(to, bytes)?;
        // SAFETY: both ranges were found inside live allocations, and `copy` lets them overlap.
        unsafe { std::ptr::copy(start, target.bytes.as_ptr().add(range.start), range.len()) };
        target
            .written
            .set(range.clone(), gaps.into_iter().map(|gap| gap.start + range.start..gap.end + range.start));
        Some(())
    }

    /// Fills bytes with a pattern that repeats at addresses that are multiples of 8. With `poison`, they
    /// count as unwritten. Returns `None` if the range is not allocated.
    fn fill(&mut self, to: Address, bytes: u64, pattern: u64, poison: bool) -> Option<()> {
        let (region, range) = self.memory.find(to, bytes)?;
        let pattern = pattern.rotate_right(8 * (to % 8) as u32).to_le_bytes();
        let (words, rest) = region.bytes.as_mut()[range.clone()].as_chunks_mut();
        words.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
        if poison && range.len() == region.bytes.len() {
            region.was_read = false.into();
        }
        region.written.set(range.clone(), poison.then_some(range));
        Some(())
    }
}
