//! The groups of lanes that a divergent warp has split into, and which of them runs next.

use crate::device::cpu::program::Pc;
use crate::device::cpu::registers::Mask;

#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub pc: Pc,
    pub mask: Mask,
    /// Of calls.
    pub depth: u32,
    pub state: State,
}

/// A path that waits is still at the instruction that it waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It was spinning, and runs again only when no other path can.
    Yielded,
    /// For the whole warp to reach this very instruction.
    Converging,
    /// For the lanes of its member mask to reach an instruction of the same kind.
    Collecting,
    AtBarrier,
    AtClusterBarrier,
}

#[derive(Default)]
pub struct Paths(Vec<Path>);

impl Path {
    /// Past the instruction that it waited in.
    pub fn onwards(self) -> Self {
        Self { pc: self.pc + 1, state: State::Ready, ..self }
    }
}

impl Paths {
    pub fn start(&mut self, pc: Pc, mask: Mask) {
        self.0.clear();
        self.0.push(Path { pc, mask, depth: 0, state: State::Ready });
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter()
    }

    pub fn lanes(&self, state: State) -> Mask {
        self.iter().filter(|path| path.state == state).fold(0, |lanes, path| lanes | path.mask)
    }

    pub fn can_run(&self) -> bool {
        self.iter().any(|path| runs(path.state))
    }

    /// Joins it to a path that is in the same place, if there is one.
    #[inline]
    pub fn park(&mut self, path: Path) {
        if path.mask == 0 {
            return;
        }
        let alike = |state| state == path.state || (runs(state) && runs(path.state));
        match self
            .0
            .iter_mut()
            .find(|other| (other.pc, other.depth) == (path.pc, path.depth) && alike(other.state))
        {
            Some(other) => *other = Path { mask: other.mask | path.mask, ..path },
            None => self.0.push(path),
        }
    }

    /// Takes those of `lanes` that are in `state` out of one path.
    pub fn take(&mut self, state: State, lanes: Mask) -> Option<Path> {
        let index = self.0.iter().position(|path| path.state == state && path.mask & lanes != 0)?;
        let path = self.0.swap_remove(index);
        self.park(Path { mask: path.mask & !lanes, ..path });
        Some(Path { mask: path.mask & lanes, ..path })
    }

    /// The path that is furthest behind, and the position at which it would catch up with another.
    #[inline]
    pub fn take_next(&mut self) -> Option<(Path, Pc)> {
        match self.0[..] {
            [] => None,
            [Path { state: State::Ready, .. }] => Some((self.0.pop()?, Pc::MAX)),
            _ => self.choose(),
        }
    }

    fn choose(&mut self) -> Option<(Path, Pc)> {
        if self.lanes(State::Ready) == 0 {
            self.0.iter_mut().filter(|path| runs(path.state)).for_each(|path| path.state = State::Ready);
        }
        let ready = self.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by_key(|(_, path)| (!path.depth, path.pc))?;
        let path = self.0.swap_remove(index);
        let ahead = self.iter().filter(|other| other.state == State::Ready && other.depth == path.depth);
        Some((path, ahead.map(|other| other.pc).min().unwrap_or(Pc::MAX)))
    }
}

fn runs(state: State) -> bool {
    matches!(state, State::Ready | State::Yielded)
}
