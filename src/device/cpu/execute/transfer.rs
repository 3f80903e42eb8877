//! Loads and stores. Lanes that read one address, or consecutive ones, move as a whole.
//!
//! A kernel that races is a race between host threads too. Such accesses are plain moves within checked bounds, so
//! all that comes of it is either value, as on a GPU.

use super::Step;
use super::access::Reach;
use super::fault::Executed;
use crate::device::cpu::observer::{Area, Kind, Observer, Order};
use crate::device::cpu::program::{Class, Reg, Transfer};
use crate::device::cpu::registers::{LANES, Mask, Registers, lanes};

impl<O: Observer + ?Sized> Step<'_, O> {
    #[inline(always)]
    pub(super) fn load(&mut self, load: &Transfer, mut pending: Mask) -> Executed {
        while pending != 0 {
            let reach =
                self.reach(&load.address, load.width * load.registers.len() as u32, Kind::Read, pending)?;
            let registers = &mut self.warp.registers;
            for (index, &reg) in load.registers.iter().enumerate() {
                let part = Part { reach: &reach, skip: index * load.width as usize, strong: load.strong };
                match (load.width, reg.class, load.signed) {
                    (4, Class::Narrow, _) => registers.set_narrow(reg.slot, &part.gather(), reach.lanes),
                    (8, ..) => registers.set_wide(reg.slot, &part.gather(), reach.lanes),
                    (2, Class::Narrow, false) => part.widen::<u16>(registers, reg),
                    (1, _, false) => part.widen::<u8>(registers, reg),
                    _ => part.widen_other(load, registers, reg),
                }
            }
            if load.strong {
                self.polled(&reach);
            }
            self.report(&reach, if load.strong { Order::Strong } else { Order::Weak }, 0);
            pending &= !reach.lanes;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn store(&mut self, store: &Transfer, mut pending: Mask) -> Executed {
        while pending != 0 {
            let reach =
                self.reach(&store.address, store.width * store.registers.len() as u32, Kind::Write, pending)?;
            if store.strong {
                self.publish(&reach);
            }
            let (registers, observed, mut changed) = (&self.warp.registers, self.observer.enabled(), 0);
            for (index, &reg) in store.registers.iter().enumerate() {
                let part = Part { reach: &reach, skip: index * store.width as usize, strong: store.strong };
                let narrow = || match reg.class {
                    Class::Wide => registers.wide(reg.slot).map(|value| value as u32),
                    _ => *registers.narrow(reg.slot),
                };
                changed |= match (store.width, reg.class) {
                    (4, Class::Narrow) => part.scatter(registers.narrow(reg.slot), observed),
                    (8, _) => part.scatter(registers.wide(reg.slot), observed),
                    (4, _) => part.scatter(&narrow(), observed),
                    (2, _) => part.scatter(&narrow().map(|value| value as u16), observed),
                    _ => part.scatter(&narrow().map(|value| value as u8), observed),
                };
            }
            self.warp.spin.changed |= reach.area != Area::Local;
            self.report(&reach, if store.strong { Order::Strong } else { Order::Weak }, changed);
            pending &= !reach.lanes;
        }
        Ok(())
    }
}

/// One element of each lane's vector. Its methods take the element's own type, so `skip` and it lie within the reach.
struct Part<'a> {
    reach: &'a Reach,
    skip: usize,
    strong: bool,
}

impl Part<'_> {
    #[inline(always)]
    fn at<T>(&self, lane: usize) -> *mut T {
        self.reach.at(lane).wrapping_add(self.skip).cast()
    }

    #[inline(always)]
    fn is_row<T>(&self) -> bool {
        !self.strong && self.reach.bytes as usize == size_of::<T>() && self.reach.has_step(self.reach.bytes)
    }

    #[inline(always)]
    fn gather<T: Copy>(&self) -> [T; LANES] {
        if self.is_row::<T>() {
            // SAFETY: the 32 checked elements follow one another.
            return unsafe { self.at::<[T; LANES]>(0).read() };
        }
        // SAFETY: every lane of a reach is allocated and aligned.
        let read = |lane| unsafe { self.at::<T>(lane).read_volatile() };
        let mut values = [read(0); LANES];
        if !self.reach.has_step(0) {
            for (lane, value) in values.iter_mut().enumerate() {
                *value = read(lane);
            }
        }
        values
    }

    #[inline(always)]
    fn widen<T: Copy + Into<i64>>(&self, registers: &mut Registers, reg: Reg) {
        let values = self.gather::<T>();
        match reg.class {
            Class::Wide => {
                registers.set_wide(reg.slot, &values.map(|value| value.into() as u64), self.reach.lanes)
            }
            _ => registers.set_narrow(reg.slot, &values.map(|value| value.into() as u32), self.reach.lanes),
        }
    }

    #[inline(never)]
    fn widen_other(&self, load: &Transfer, registers: &mut Registers, reg: Reg) {
        match (load.width, load.signed) {
            (1, _) => self.widen::<i8>(registers, reg),
            (2, false) => self.widen::<u16>(registers, reg),
            (2, true) => self.widen::<i16>(registers, reg),
            (_, false) => self.widen::<u32>(registers, reg),
            (_, true) => self.widen::<i32>(registers, reg),
        }
    }

    /// Gives the lanes that changed memory, if `observed`.
    #[inline(always)]
    fn scatter<T: Copy + PartialEq>(&self, values: &[T; LANES], observed: bool) -> Mask {
        let mut changed = 0;
        if self.reach.lanes == Mask::MAX && self.is_row::<T>() {
            let row = self.at::<[T; LANES]>(0);
            if observed {
                // SAFETY: the 32 checked elements follow one another.
                let old = unsafe { row.read() };
                (0..LANES).for_each(|lane| changed |= Mask::from(old[lane] != values[lane]) << lane);
            }
            // SAFETY: as above.
            unsafe { row.write(*values) };
            return changed;
        }
        for lane in lanes(self.reach.lanes) {
            let to = self.at::<T>(lane);
            // SAFETY: every lane of a reach is allocated and aligned.
            unsafe {
                changed |= Mask::from(observed && to.read_volatile() != values[lane]) << lane;
                to.write_volatile(values[lane]);
            }
        }
        changed
    }
}
