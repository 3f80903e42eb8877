//! From a virtual address to the host's memory.

use super::Step;
use super::fault::{Attempt, Executed};
use crate::device::cpu::memory::{self, LOCAL_WINDOW, SHARED_WINDOW, window_of, window_start};
use crate::device::cpu::observer::{Area, Kind};
use crate::device::cpu::program::Space;
use crate::device::cpu::shared::{OFFSET_MASK, RANK_SHIFT};

/// The variable or buffer that one address falls in.
pub struct Extent {
    pub host: *mut u8,
    pub bytes: u32,
    /// The address's distance from `host`.
    pub into: u32,
    pub area: Area,
    /// Where `host` lies in the area.
    pub start: u64,
}

impl<O: ?Sized> Step<'_, O> {
    #[inline(always)]
    pub(super) fn extent(&self, attempt: Attempt) -> Executed<Extent> {
        let fits = |extent: &Extent| {
            u64::from(extent.into) + u64::from(attempt.bytes) <= extent.bytes.into()
                && extent.into & (attempt.align - 1) == 0
                && (attempt.kind == Kind::Read || extent.area != Area::Const)
        };
        self.find_extent(attempt).filter(fits).ok_or_else(|| self.bad_access(attempt))
    }

    #[inline(always)]
    fn find_extent(&self, Attempt { lane, space, address, .. }: Attempt) -> Option<Extent> {
        let within = |window| u32::try_from(address - window_start(window)).ok();
        match (space, window_of(address)) {
            (Space::Shared, _) => self.shared_extent(address as u32),
            (Space::Generic, SHARED_WINDOW) => self.shared_extent(within(SHARED_WINDOW)?),
            (Space::Local, _) => Some(self.local_extent(lane, address as u32)),
            (Space::Generic, LOCAL_WINDOW) => Some(self.local_extent(lane, within(LOCAL_WINDOW)?)),
            (Space::Const, _) => self.global_extent(memory::const_to_generic(address as u32 as u64)),
            _ => self.global_extent(address),
        }
    }

    #[inline(always)]
    pub(super) fn shared_extent(&self, address: u32) -> Option<Extent> {
        let rank = (address >> RANK_SHIFT).checked_sub(1).unwrap_or(self.warp.rank);
        let (offset, layout) = (address & OFFSET_MASK, &self.grid.layout);
        let extent = layout.extent(offset).filter(|_| (rank as usize) < self.cluster.blocks.len())?;
        let host =
            self.cluster.shared.as_ptr().wrapping_add(rank as usize * layout.bytes() + extent.start as usize);
        let (into, start) = (offset.wrapping_sub(extent.start), extent.start.into());
        Some(Extent { host, bytes: extent.bytes, into, area: Area::Shared(rank), start })
    }

    /// `host` is lane 0's memory.
    #[inline(always)]
    fn local_extent(&self, lane: usize, into: u32) -> Extent {
        let stack = &self.warp.stack;
        Extent { host: stack.as_ptr(), bytes: stack.top[lane], into, area: Area::Local, start: 0 }
    }

    /// Of a huge buffer, the 4 GiB around the address.
    #[inline(always)]
    pub(super) fn global_extent(&self, address: u64) -> Option<Extent> {
        let window = window_of(address);
        let region = self.grid.memory.region(window)?;
        let offset = address.checked_sub(memory::region_start(window))?;
        let start = offset.saturating_sub(1 << 31) & !0xffff;
        let bytes = (region.bytes.len() as u64).checked_sub(start)?.min(u32::MAX.into()) as u32;
        let area = if memory::holds(address, true) { Area::Const } else { Area::Global(window) };
        let host = region.bytes.as_ptr().wrapping_add(start as usize);
        Some(Extent { host, bytes, into: (offset - start) as u32, area, start })
    }
}
