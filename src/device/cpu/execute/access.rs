//! The one way to memory: every address is checked here, and every access is reported from here.

use super::fault::{Attempt, Executed};
use super::{Poll, Step};
use crate::device::cpu::memory::{self, LOCAL_WINDOW, SHARED_WINDOW, window_of, window_start};
use crate::device::cpu::observer::{Access, Area, Kind, Observer, Order};
use crate::device::cpu::program::{Address, Class, Space};
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::device::cpu::shared::{OFFSET_MASK, RANK_SHIFT};

/// Up to 16 bytes for each lane.
pub type Chunks = [[u8; 16]; LANES];

/// The variable or buffer that one address falls in.
struct Extent {
    host: *mut u8,
    bytes: u32,
    /// The address's distance from `host`.
    into: u32,
    area: Area,
    /// Where `host` lies in the area.
    start: u64,
}

/// Lanes of one access that fall in one extent. For all 32 lanes, `bytes` bytes from `host + offsets[lane]` are
/// allocated and aligned: a lane that takes no part repeats the first that does.
pub struct Reach {
    pub offsets: [u32; LANES],
    pub lanes: Mask,
    pub host: *mut u8,
    pub area: Area,
    pub start: u64,
    pub bytes: u32,
    pub kind: Kind,
}

impl Reach {
    #[inline(always)]
    pub fn at(&self, lane: usize) -> *mut u8 {
        self.host.wrapping_add(self.offsets[lane] as usize)
    }

    /// Each lane's address is `step` bytes after that of the lane before.
    #[inline(always)]
    pub fn has_step(&self, step: u32) -> bool {
        let mut differences = 0;
        for lane in 0..LANES {
            differences |= self.offsets[lane] ^ self.offsets[0].wrapping_add(lane as u32 * step);
        }
        differences == 0
    }
}

impl<O: Observer + ?Sized> Step<'_, O> {
    #[inline(always)]
    fn extent(&self, attempt: Attempt) -> Executed<Extent> {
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
    fn shared_extent(&self, address: u32) -> Option<Extent> {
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
    fn global_extent(&self, address: u64) -> Option<Extent> {
        let window = window_of(address);
        let region = self.grid.memory.region(window)?;
        let offset = address.checked_sub(memory::region_start(window))?;
        let start = offset.saturating_sub(1 << 31) & !0xffff;
        let bytes = (region.bytes.len() as u64).checked_sub(start)?.min(u32::MAX.into()) as u32;
        let area = if memory::holds(address, true) { Area::Const } else { Area::Global(window) };
        let host = region.bytes.as_ptr().wrapping_add(start as usize);
        Some(Extent { host, bytes, into: (offset - start) as u32, area, start })
    }

    /// Checks the first of the `pending` lanes, and takes along all that lie in the same extent. An access loops
    /// until no lane is pending. `bytes` is a power of two, and the alignment too.
    #[inline(always)]
    pub(super) fn reach(&self, address: &Address, bytes: u32, kind: Kind, pending: Mask) -> Executed<Reach> {
        let (registers, lane) = (&self.warp.registers, pending.trailing_zeros() as usize % LANES);
        let first = address.of(registers, lane);
        let attempt = Attempt { lane, space: address.space, address: first, bytes, align: bytes, kind };
        let Extent { host, bytes: size, into, area, start } = self.extent(attempt)?;
        let mut offsets = [0; LANES];
        if address.base.class == Class::Wide {
            let bases = registers.wide(address.base.slot);
            let bias = u64::from(into).wrapping_sub(bases[lane]);
            for lane in 0..LANES {
                let offset = bases[lane].wrapping_add(bias);
                offsets[lane] = if (offset >> 32) as u32 == 0 { offset as u32 } else { u32::MAX };
            }
        } else {
            let bases = registers.narrow(address.base.slot);
            let bias = into.wrapping_sub(bases[lane]);
            for lane in 0..LANES {
                offsets[lane] = bases[lane].wrapping_add(bias);
            }
        }
        let mut reach = Reach { offsets, lanes: pending, host, area, start, bytes, kind };
        let (mut highest, mut bits) = (0, 0);
        if pending != Mask::MAX {
            repeat_outside(&mut reach.offsets, pending, into);
        }
        for offset in reach.offsets {
            (highest, bits) = (highest.max(offset), bits | offset);
        }
        if highest > size - bytes || bits & (bytes - 1) != 0 {
            keep_valid(&mut reach, &[size; LANES], into);
        }
        if area == Area::Local {
            let stack = &self.warp.stack;
            keep_valid(&mut reach, &stack.top, into);
            for lane in 0..LANES {
                reach.offsets[lane] += lane as u32 * stack.stride;
            }
        }
        Ok(reach)
    }

    /// Each of the `pending` lanes reads `bytes` bytes, a power of two up to 16.
    pub(super) fn gather(
        &mut self,
        from: &Address,
        bytes: u32,
        order: Order,
        mut pending: Mask,
        into: &mut Chunks,
    ) -> Executed {
        while pending != 0 {
            let reach = self.reach(from, bytes, Kind::Read, pending)?;
            for lane in lanes(reach.lanes) {
                let (from, to) = (reach.at(lane), &mut into[lane]);
                match bytes {
                    // SAFETY: the reach holds `bytes` bytes for the lane.
                    16 => *to = unsafe { from.cast::<[u8; 16]>().read() },
                    // SAFETY: as above, and the slice is no longer.
                    _ => unsafe {
                        from.copy_to_nonoverlapping(to[..bytes as usize].as_mut_ptr(), bytes as usize)
                    },
                }
            }
            self.report(&reach, order, 0);
            pending &= !reach.lanes;
        }
        Ok(())
    }

    /// The reverse of `gather`.
    pub(super) fn scatter(
        &mut self,
        to: &Address,
        bytes: u32,
        order: Order,
        mut pending: Mask,
        from: &Chunks,
    ) -> Executed {
        while pending != 0 {
            let (reach, mut changed) = (self.reach(to, bytes, Kind::Write, pending)?, 0);
            for lane in lanes(reach.lanes) {
                let mut old = from[lane];
                // SAFETY: the reach holds `bytes` bytes for the lane, and so does the slice.
                unsafe {
                    std::ptr::swap_nonoverlapping(
                        reach.at(lane),
                        old[..bytes as usize].as_mut_ptr(),
                        bytes as usize,
                    )
                };
                changed |= Mask::from(old != from[lane]) << lane;
            }
            self.report(&reach, order, changed);
            pending &= !reach.lanes;
        }
        Ok(())
    }

    /// Checks one lane's access of any length.
    pub(super) fn reach_span(&self, attempt: Attempt) -> Executed<Reach> {
        let Extent { host, into, area, start, .. } = self.extent(attempt)?;
        let offset =
            into + if area == Area::Local { attempt.lane as u32 * self.warp.stack.stride } else { 0 };
        let Attempt { lane, bytes, kind, .. } = attempt;
        Ok(Reach { offsets: [offset; LANES], lanes: 1 << lane, host, area, start, bytes, kind })
    }

    /// One lane reads a run of bytes.
    pub(super) fn read_span(&mut self, at: Span, order: Order, into: &mut [u8]) -> Executed {
        let reach = self.reach_span(at.attempt(into.len(), Kind::Read))?;
        // SAFETY: `reach_span` checked the whole length, and `into` is not device memory.
        unsafe { std::ptr::copy_nonoverlapping(reach.at(at.lane), into.as_mut_ptr(), into.len()) };
        self.report(&reach, order, 0);
        Ok(())
    }

    /// One lane writes a run of bytes.
    pub(super) fn write_span(&mut self, at: Span, order: Order, from: &[u8]) -> Executed {
        let reach = self.reach_span(at.attempt(from.len(), Kind::Write))?;
        let to = reach.at(at.lane);
        // SAFETY: `reach_span` checked the whole length.
        let same = self.observer.enabled() && (0..from.len()).all(|i| unsafe { to.add(i).read() } == from[i]);
        // SAFETY: as above, and `from` is not device memory.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) };
        self.warp.spin.changed = true;
        self.report(&reach, order, if same { 0 } else { reach.lanes });
        Ok(())
    }

    /// After an access.
    #[inline(always)]
    pub(super) fn report(&mut self, reach: &Reach, order: Order, changed: Mask) {
        self.observer.access(self.warp.in_cluster, &self.describe(reach, order, changed));
    }

    /// Before a strong write.
    #[inline(always)]
    pub(super) fn publish(&mut self, reach: &Reach) {
        self.observer.publish(self.warp.in_cluster, &self.describe(reach, Order::Strong, 0));
    }

    /// After a strong read, which may be one of a loop that waits.
    pub(super) fn polled(&mut self, reach: &Reach) {
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        let kind = if matches!(reach.area, Area::Global(_)) { Poll::Global } else { Poll::Near };
        self.warp.spin.poll(kind, reach.at(reach.lanes.trailing_zeros() as usize) as u64);
    }

    #[inline(always)]
    fn describe<'r>(&self, reach: &'r Reach, order: Order, changed: Mask) -> Access<'r> {
        let Reach { ref offsets, lanes, area, start, bytes, kind, .. } = *reach;
        Access { pc: self.pc, area, start, offsets, lanes, bytes, kind, order, changed }
    }
}

/// Where one lane's run of bytes begins.
#[derive(Clone, Copy)]
pub struct Span {
    pub lane: usize,
    pub space: Space,
    pub address: u64,
    /// A power of two.
    pub align: u32,
}

impl Span {
    pub fn attempt(self, bytes: usize, kind: Kind) -> Attempt {
        let Self { lane, space, address, align } = self;
        Attempt { lane, space, address, bytes: u32::try_from(bytes).unwrap_or(u32::MAX), align, kind }
    }
}

#[inline(always)]
fn repeat_outside(offsets: &mut [u32; LANES], lanes: Mask, first: u32) {
    for (lane, offset) in offsets.iter_mut().enumerate() {
        *offset = if lanes & (1 << lane) != 0 { *offset } else { first };
    }
}

/// Leaves out the lanes that are misaligned, or beyond their `sizes`.
#[inline(always)]
fn keep_valid(reach: &mut Reach, sizes: &[u32; LANES], first: u32) {
    let mut valid = 0;
    for (lane, (&offset, &size)) in reach.offsets.iter().zip(sizes).enumerate() {
        let fits = (size.saturating_sub(offset) >= reach.bytes) & (offset & (reach.bytes - 1) == 0);
        valid |= Mask::from(fits) << lane;
    }
    reach.lanes &= valid;
    repeat_outside(&mut reach.offsets, reach.lanes, first);
}
