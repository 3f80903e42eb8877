//! Loads and stores. Lanes that read one address, or consecutive ones, move as a whole.
//!
//! A kernel that races is a race between host threads too. Such accesses are plain moves within checked bounds, so
//! all that comes of it is either value, as on a GPU.

use super::Step;
use super::access::Reach;
use super::fault::Executed;
use crate::device::cpu::observer::{Area, Kind, Observer, Order};
use crate::device::cpu::program::{Class, Transfer};
use crate::device::cpu::registers::{LANES, Mask, Registers, lanes};
use crate::device::cpu::rows::{Pattern, vectorised};

impl<O: Observer + ?Sized> Step<'_, O> {
    #[inline(never)]
    pub(super) fn load(&mut self, load: &Transfer, mut pending: Mask, reach: &mut Reach) -> Executed {
        while pending != 0 {
            self.reach_into(reach, &load.address, load.bytes(), Kind::Read, pending)?;
            match load.registers[..] {
                [reg] if load.is_word => load_word(reach, self.warp.registers.narrow_mut(reg.slot)),
                _ => load_any(reach, load, &mut self.warp.registers),
            }
            if load.strong {
                self.polled(reach);
            }
            self.report(reach, if load.strong { Order::Strong } else { Order::Weak }, 0);
            pending &= !reach.lanes;
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn store(&mut self, store: &Transfer, mut pending: Mask, reach: &mut Reach) -> Executed {
        while pending != 0 {
            self.reach_into(reach, &store.address, store.bytes(), Kind::Write, pending)?;
            if store.strong {
                self.publish(reach);
            }
            let changed = store_any(reach, store, &self.warp.registers, self.observer.enabled());
            self.warp.spin.changed |= reach.area != Area::Local;
            self.report(reach, if store.strong { Order::Strong } else { Order::Weak }, changed);
            pending &= !reach.lanes;
        }
        Ok(())
    }
}

impl Transfer {
    #[inline(always)]
    fn bytes(&self) -> u32 {
        self.width * self.registers.len() as u32
    }
}

vectorised! {
    /// The commonest load, without the others' choices.
    fn load_word(reach: &Reach, row: &mut [u32; LANES]) {
        Part { reach, skip: 0, strong: false }.gather(row, |word: u32| word);
    }
}

vectorised! {
    fn load_any(reach: &Reach, load: &Transfer, registers: &mut Registers) {
        for (index, reg) in load.registers.iter().enumerate() {
            let part = Part { reach, skip: index * load.width as usize, strong: load.strong };
            match (load.width, reg.class, load.signed) {
                (4, Class::Narrow, _) => part.gather(registers.narrow_mut(reg.slot), |value: u32| value),
                (2, Class::Narrow, false) => part.gather::<u16, _>(registers.narrow_mut(reg.slot), u32::from),
                (2, Class::Narrow, true) => part.gather(registers.narrow_mut(reg.slot), |value: i16| value as u32),
                (1, Class::Narrow, false) => part.gather::<u8, _>(registers.narrow_mut(reg.slot), u32::from),
                (1, Class::Narrow, true) => part.gather(registers.narrow_mut(reg.slot), |value: i8| value as u32),
                (4, _, false) => part.gather::<u32, _>(registers.wide_mut(reg.slot), u64::from),
                (4, _, true) => part.gather(registers.wide_mut(reg.slot), |value: i32| value as u64),
                (2, _, false) => part.gather::<u16, _>(registers.wide_mut(reg.slot), u64::from),
                (2, _, true) => part.gather(registers.wide_mut(reg.slot), |value: i16| value as u64),
                (1, _, false) => part.gather::<u8, _>(registers.wide_mut(reg.slot), u64::from),
                (1, _, true) => part.gather(registers.wide_mut(reg.slot), |value: i8| value as u64),
                _ => part.gather(registers.wide_mut(reg.slot), |value: u64| value),
            }
        }
    }
}

vectorised! {
    /// Gives the lanes that changed memory, if `observed`.
    fn store_any(reach: &Reach, store: &Transfer, registers: &Registers, observed: bool) -> Mask {
        let mut changed = 0;
        for (index, reg) in store.registers.iter().enumerate() {
            let part = Part { reach, skip: index * store.width as usize, strong: store.strong };
            changed |= match (store.width, reg.class) {
                (4, Class::Narrow) => part.scatter(registers.narrow(reg.slot), |value| value, observed),
                (2, Class::Narrow) => part.scatter(registers.narrow(reg.slot), |value| value as u16, observed),
                (1, Class::Narrow) => part.scatter(registers.narrow(reg.slot), |value| value as u8, observed),
                (4, _) => part.scatter(registers.wide(reg.slot), |value| value as u32, observed),
                (2, _) => part.scatter(registers.wide(reg.slot), |value| value as u16, observed),
                (1, _) => part.scatter(registers.wide(reg.slot), |value| value as u8, observed),
                _ => part.scatter(registers.wide(reg.slot), |value| value, observed),
            };
        }
        changed
    }
}

/// One element of each lane's vector. Its methods take the element's own type, so `skip` and it lie within the reach.
struct Part<'a> {
    reach: &'a Reach,
    skip: usize,
    /// Each element must be one access of the host's.
    strong: bool,
}

impl Part<'_> {
    #[inline(always)]
    fn at<T>(&self, lane: usize) -> *mut T {
        self.reach.at(lane).wrapping_add(self.skip).cast()
    }

    #[inline(always)]
    fn is_row<T>(&self) -> bool {
        self.reach.pattern == Pattern::Row && !self.strong && self.reach.bytes as usize == size_of::<T>()
    }

    #[inline(always)]
    fn gather<T: Copy, R: Copy>(&self, row: &mut [R; LANES], widen: impl Fn(T) -> R) {
        // SAFETY: every lane of a reach is allocated and aligned.
        let read = |lane| widen(unsafe { self.at::<T>(lane).read_volatile() });
        if self.is_row::<T>() {
            // SAFETY: the 32 checked elements follow one another.
            let values = unsafe { self.at::<[T; LANES]>(0).read() };
            row.iter_mut().zip(values).for_each(|(to, value)| *to = widen(value));
        } else if self.reach.pattern == Pattern::Same {
            *row = [read(0); LANES];
        } else if self.reach.lanes == Mask::MAX {
            row.iter_mut().enumerate().for_each(|(lane, to)| *to = read(lane));
        } else {
            lanes(self.reach.lanes).for_each(|lane| row[lane] = read(lane));
        }
    }

    #[inline(always)]
    fn scatter<R: Copy, T: Copy + PartialEq>(
        &self,
        row: &[R; LANES],
        narrow: impl Fn(R) -> T,
        observed: bool,
    ) -> Mask {
        let mut changed = 0;
        if self.is_row::<T>() {
            let first = self.at::<T>(0);
            for (lane, &value) in row.iter().enumerate().filter(|_| observed) {
                // SAFETY: the 32 checked elements follow one another.
                changed |= Mask::from(unsafe { first.add(lane).read() } != narrow(value)) << lane;
            }
            // SAFETY: as above.
            unsafe { first.cast::<[T; LANES]>().write(std::array::from_fn(|lane| narrow(row[lane]))) };
            return changed;
        }
        for lane in lanes(self.reach.lanes) {
            let (to, value) = (self.at::<T>(lane), narrow(row[lane]));
            // SAFETY: every lane of a reach is allocated and aligned.
            unsafe {
                changed |= Mask::from(observed && to.read_volatile() != value) << lane;
                to.write_volatile(value);
            }
        }
        changed
    }
}
