//! Lays out a block's shared variables. They are spread apart, so that running off the end of one is a fault.

use super::object::NamedObject;
use super::program::Program;

/// The granularity at which an address is looked up, and the least gap between two variables.
const PAGE: u32 = 1024;

/// From this bit up, a shared address holds `FIRST_RANK` plus its block's rank. Zero there means the block that uses the
/// address. As on a GPU, the lowest of those bits tells the blocks of a pair apart.
const RANK_SHIFT: u32 = 24;
const FIRST_RANK: u8 = 16;
pub const OFFSET_MASK: u32 = (1 << RANK_SHIFT) - 1;

/// The gaps of this many variables still leave the largest shared memory within reach of a matrix descriptor.
const MAX_SPREAD_WITH_DESCRIPTORS: usize = 12;
/// More variables than this are packed together, and only an access outside all of them is a fault.
const MAX_SPREAD: usize = 1024;

/// A miss before a variable's start counts as this many times as far as one past its end, because overruns are
/// far more common.
const UNDERRUN_WEIGHT: u64 = 4;

/// Returns the rank of the block that a shared address points into, when the block with `own_rank` uses it.
#[inline(always)]
pub fn rank_of(address: u32, own_rank: u32) -> u32 {
    match (address >> RANK_SHIFT) as u8 {
        0 => own_rank,
        named => named.wrapping_sub(FIRST_RANK).into(),
    }
}

/// Returns the same place in the block with this rank. A rank that is too large stays invalid, and does not wrap round.
pub fn with_rank(address: u32, rank: u32) -> u32 {
    address & OFFSET_MASK | rank.saturating_add(FIRST_RANK.into()).min(0x7f) << RANK_SHIFT
}

/// A range of a block's shared memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: u32,
    pub bytes: u32,
}

/// Where each shared variable lies for one launch.
pub struct SharedLayout {
    /// The extent of each of the program's variables or, if it has none, just that of the dynamic memory.
    pub variables: Vec<Extent>,
    /// For each page, the variable that it belongs to.
    pages: Vec<Extent>,
}

impl SharedLayout {
    /// Lays out the program's variables, followed by `dynamic` bytes of dynamic shared memory. Each starts a
    /// page after the one before, unless there are too many to spread out. Either way the first page stays
    /// empty, so that a null address faults. The dynamic memory is no better aligned than on a GPU.
    pub fn new(program: &Program, dynamic: u32) -> Self {
        if program.shared.is_empty() {
            // Halide declares nothing, and addresses the launch's shared memory from 0.
            let all = Extent { start: 0, bytes: dynamic };
            return Self { variables: vec![all], pages: vec![all; dynamic.div_ceil(PAGE) as usize] };
        }
        let max_spread = if program.uses_descriptors { MAX_SPREAD_WITH_DESCRIPTORS } else { MAX_SPREAD };
        let spread = program.shared.len() <= max_spread;
        let mut variables = vec![Extent::default(); program.shared.len()];
        let mut end = 0u32;
        let mut place = |bytes: u32, align: u32| {
            let start = if spread || end == 0 {
                (end + PAGE).next_multiple_of(align.max(PAGE))
            } else {
                end.next_multiple_of(align)
            };
            end = start + bytes;
            Extent { start, bytes }
        };
        for (extent, variable) in variables.iter_mut().zip(&program.shared) {
            if let Some(bytes) = variable.bytes {
                *extent = place(bytes, variable.align);
            }
        }
        let skew = dynamic_offset(program) % PAGE;
        let dynamic = Extent { start: place(skew + dynamic, PAGE).start + skew, bytes: dynamic };
        for (extent, variable) in variables.iter_mut().zip(&program.shared) {
            if variable.bytes.is_none() {
                *extent = dynamic;
            }
        }
        let mut pages = vec![Extent::default(); end.div_ceil(PAGE) as usize];
        for &Extent { start, bytes } in &variables {
            let extent =
                if spread { Extent { start, bytes } } else { Extent { start: PAGE, bytes: end - PAGE } };
            pages[(start / PAGE) as usize..(start + bytes).div_ceil(PAGE) as usize].fill(extent);
        }
        Self { variables, pages }
    }

    /// Returns the size of one block's shared memory, gaps included.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.pages.len() * PAGE as usize
    }

    /// Returns the extent that an access at `offset` must stay in. It is empty in a gap, and always lies
    /// within `bytes`.
    #[inline(always)]
    pub fn extent(&self, offset: u32) -> Option<Extent> {
        self.pages.get((offset / PAGE) as usize).copied()
    }

    /// Returns the variable that an offset is in, or was most likely meant for, and where that variable
    /// starts.
    pub fn nearest(&self, program: &Program, offset: u32) -> (NamedObject, u32) {
        // This is 0 inside the variable, and otherwise how far outside it the offset is.
        let distance = |extent: &Extent| match extent.start.checked_sub(offset) {
            Some(before) => u64::from(before) * UNDERRUN_WEIGHT,
            None => (offset - extent.start + 1).saturating_sub(extent.bytes).into(),
        };
        let index =
            (0..self.variables.len()).min_by_key(|&index| distance(&self.variables[index])).unwrap_or(0);
        let Extent { start, bytes } = self.variables[index];
        (NamedObject::shared(program.shared.get(index), bytes), start)
    }
}

/// Returns where a GPU puts the dynamic shared memory: after the variables, with only the alignment that it declares.
/// ptxas may pad between the variables too.
fn dynamic_offset(program: &Program) -> u32 {
    const LEAST_ALIGNMENT: u32 = 16;
    let variables: u32 = program.shared.iter().filter_map(|variable| variable.bytes).sum();
    let dynamic = program.shared.iter().filter(|variable| variable.bytes.is_none());
    variables.next_multiple_of(dynamic.map(|variable| variable.align).fold(LEAST_ALIGNMENT, u32::max))
}
