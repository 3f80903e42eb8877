//! Corrects a draft's sizes after a trial has faulted.
//!
//! After an access outside a buffer or past the end of dynamic shared memory, that memory grows. Where it cannot, the
//! block or the size `n` shrinks instead.

use super::draft::{Draft, LINEAR_N, SQUARE_N};
use super::source::uses_n;
use super::values::{PADDED, Shape};
use crate::diagnostic::{Code, Diagnostic, FaultyAccess, MemoryObject};
use crate::gpu::Dim3;

/// A buffer gets more elements than this only if `n` can go no lower, as when its size is built into the kernel.
const USUAL_MAX_ELEMENTS: u64 = 1 << 22;
const MAX_BUFFER_BYTES: u64 = 1 << 30;
/// A margin is a multiple of this many elements, so that the address after it is aligned.
const MIN_MARGIN: u64 = 256;
const SMALLEST_N: u64 = 4;
/// The most bytes that one thread loads or stores at once.
const WIDEST_ACCESS: u32 = 16;
const MIN_BLOCK_THREADS: u64 = 16;
const TIMED_OUT: &str =
    "`n` is small because a larger one took too long on the CPU device. On a GPU, try raising it.";

/// Changes the draft so that it may avoid `error`, and returns whether there was anything left to change.
pub fn adjust(
    draft: &mut Draft,
    error: &Diagnostic,
    smaller_blocks: &mut impl Iterator<Item = Dim3>,
) -> bool {
    let access = error.fault.as_ref().and_then(|fault| fault.access.as_ref());
    let Some(access) = access.filter(|_| error.code == Code::OutOfBounds) else {
        // An index may have overflowed, or the kernel may assert that a size is small.
        let may_depend_on_n = [Code::Timeout, Code::IllegalAddress, Code::AssertionFailed, Code::Trap];
        let is_lowered = may_depend_on_n.contains(&error.code) && lower_n(draft);
        if is_lowered && error.code == Code::Timeout && !draft.notes.iter().any(|note| note == TIMED_OUT) {
            draft.notes.push(TIMED_OUT.into());
        }
        return is_lowered;
    };
    let max_shared = draft.launch.max_shared;
    match &access.memory {
        MemoryObject::Buffer(name) => grow_buffer(draft, name.trim_end_matches(PADDED), access),
        MemoryObject::Local => lower_n(draft),
        MemoryObject::DynamicShared if (0..max_shared.into()).contains(&access.offset) => {
            let needed = (access.offset as u32 + WIDEST_ACCESS.max(access.bytes as u32))
                .next_power_of_two()
                .min(max_shared);
            draft.launch.shared.replace(needed).is_some_and(|before| before < needed)
        }
        MemoryObject::DynamicShared if draft.takes_sizes() && draft.n > SMALLEST_N => lower_n(draft),
        // This memory cannot grow, but fewer threads may stay within it.
        _ => match smaller_blocks.next() {
            Some(block) => {
                draft.launch.block = block;
                true
            }
            None => false,
        },
    }
}

/// Grows the named buffer to include an access. Returns whether another trial is worthwhile.
fn grow_buffer(draft: &mut Draft, name: &str, access: &FaultyAccess) -> bool {
    let Some(position) = draft.buffers.iter().position(|buffer| buffer.name == name) else { return false };
    let n = draft.n;
    let takes_sizes = draft.takes_sizes();
    let mut buffer = draft.buffers[position].clone();
    let distance = access.offset.unsigned_abs().saturating_add(access.bytes).div_ceil(buffer.dtype.size());
    let shape = buffer.shape;
    if access.offset >= 0 {
        let needed = distance.saturating_sub(buffer.margin).max(shape.elements(n) + 1);
        let rank = match shape.rank {
            rank if shape.fixed_rank => rank,
            0 => 1,
            // A few times more is a halo or a vector; much more is another axis.
            rank if n == LINEAR_N || !takes_sizes || needed <= 4 * n.saturating_pow(rank) => rank,
            rank => rank + 1,
        };
        buffer.shape =
            Shape { factor: needed.div_ceil(n.saturating_pow(rank)).next_power_of_two(), rank, ..shape };
    } else if shape.fixed_rank || buffer.points_to.is_some() || distance > USUAL_MAX_ELEMENTS {
        return lower_n(draft);
    } else {
        buffer.margin = (buffer.margin + distance).next_power_of_two().max(MIN_MARGIN);
    }
    let elements = buffer.shape.elements(n).saturating_add(buffer.margin);
    let n_matters = takes_sizes
        || match &draft.launch.host_grid {
            Some((grid, _)) => grid.iter().any(|axis| uses_n(axis)),
            None => draft.launch.shares.iter().any(Option::is_some),
        };
    if elements > USUAL_MAX_ELEMENTS && n_matters && n > SMALLEST_N {
        draft.buffers[position].shape.rank = buffer.shape.rank;
        return lower_n(draft);
    }
    let fits = elements.saturating_mul(buffer.dtype.size()) <= MAX_BUFFER_BYTES;
    if fits {
        draft.buffers[position] = buffer;
    }
    fits
}

/// Lowers `n` and undoes the growth of the buffers. Returns false, and changes nothing, if `n` can go no lower.
pub fn lower_n(draft: &mut Draft) -> bool {
    if draft.n <= SMALLEST_N {
        return false;
    }
    for buffer in &mut draft.buffers {
        buffer.shape.factor = 1;
        buffer.margin = 0;
    }
    draft.n = (draft.n / 4).clamp(SMALLEST_N, SQUARE_N);
    true
}

pub fn shrink_to_fit(draft: &mut Draft) {
    while draft.buffers.iter().any(|buffer| buffer.shape.elements(draft.n) > USUAL_MAX_ELEMENTS) {
        if !lower_n(draft) {
            break;
        }
    }
}

/// Returns the blocks to try for a kernel that overruns its shared memory: those with the most threads first,
/// and of those the widest.
pub fn smaller_blocks(draft: &Draft) -> Vec<Dim3> {
    if draft.launch.block_is_required || draft.launch.host_grid.is_some() {
        return Vec::new();
    }
    let Dim3([x, y, z]) = draft.launch.block;
    let halves = |size: u32| std::iter::successors(Some(size), |size| (*size > 1).then_some(size / 2));
    let mut blocks: Vec<_> =
        halves(x).flat_map(|x| halves(y).map(move |y| Dim3([x, y, z]))).skip(1).collect();
    blocks.retain(|block| block.count() >= MIN_BLOCK_THREADS);
    blocks.sort_by_key(|block| std::cmp::Reverse(block.count()));
    blocks
}

/// Cuts each output of which the kernel wrote only so many elements to that size, if it is a plain function of `n`.
/// Returns whether it cut any.
pub fn trim_outputs(draft: &mut Draft, written: &[(String, u64)]) -> bool {
    let n = draft.n;
    let mut is_changed = false;
    for (name, written) in written {
        let Some(buffer) = draft.buffers.iter_mut().find(|buffer| buffer.name == *name) else { continue };
        let shape = buffer.shape;
        if shape.fixed_rank || buffer.margin > 0 || *written == 0 {
            continue;
        }
        let whole_axes = (1..=shape.rank).rfind(|&rank| written.is_multiple_of(n.pow(rank)));
        buffer.shape = match whole_axes {
            Some(rank) => Shape { factor: written / n.pow(rank), rank, ..shape },
            None if *written == 1 => Shape { factor: 1, rank: 0, ..shape },
            None if n.is_multiple_of(*written) => Shape { factor: 1, rank: 1, divisor: n / written, ..shape },
            None => continue,
        };
        is_changed = true;
    }
    is_changed
}

/// Gives the kernel more memory than most need. A buffer whose shape the kernel is told keeps that.
pub fn make_roomy(draft: &mut Draft) {
    const ELEMENTS: u64 = 1 << 18;
    const POINTERS: u64 = 1 << 10;
    for buffer in draft.buffers.iter_mut().filter(|buffer| !buffer.shape.fixed_rank) {
        let wanted = if buffer.points_to.is_some() { POINTERS } else { ELEMENTS };
        let shape = &mut buffer.shape;
        shape.factor = shape.factor.max(wanted.div_ceil(draft.n.saturating_pow(shape.rank)));
    }
    if draft.launch.shared.is_some() {
        draft.launch.shared = Some(draft.launch.max_shared);
    }
}

/// Makes the sizes err on the large side, for a draft that no trial has confirmed.
pub fn leave_room(draft: &mut Draft) {
    if draft.n > SQUARE_N {
        lower_n(draft);
    }
    for buffer in &mut draft.buffers {
        if buffer.shape.rank == 1 && !buffer.shape.fixed_rank {
            let factor = buffer.shape.factor.div_ceil(draft.n);
            buffer.shape = Shape { factor, rank: 2, ..buffer.shape };
        }
    }
    if draft.launch.shared.is_some() {
        draft.launch.shared = Some(draft.launch.max_shared);
    }
}
