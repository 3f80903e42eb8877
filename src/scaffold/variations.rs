//! Lists other guesses to try, when no change of size makes a draft run.
//!
//! A kernel may need one block size, or have an integer that is no size, such as an offset, a radius or a count of bits.
//! Its data may have to be of a certain form. Its code does not say which, so each *variation* changes one such thing.

use super::draft::{Draft, SQUARE_N};
use super::sizes::{lower_n, shrink_to_fit};
use super::values::Value;
use crate::diagnostic::{Code, Diagnostic};
use crate::gpu::Dim3;
use crate::tensor::DType;

/// The usual blocks with one, two and three axes.
const BLOCKS: [&[[u32; 3]]; 3] = [
    &[[256, 1, 1], [128, 1, 1], [32, 1, 1], [64, 1, 1], [512, 1, 1], [1024, 1, 1]],
    &[[32, 8, 1], [32, 4, 1], [32, 16, 1], [32, 32, 1], [8, 8, 1], [32, 1, 1], [256, 1, 1]],
    &[[32, 4, 2], [32, 1, 1], [256, 1, 1]],
];
const BOX_BYTES: [u64; 13] = [8192, 16384, 4096, 32768, 2048, 1024, 65536, 512, 256, 128, 64, 32, 16];

/// Returns the variations of a first guess whose trials ended with `error`, the likeliest first.
pub fn of_faulty(first: &Draft, error: &Diagnostic) -> Vec<Draft> {
    let base = quick_to_try(first);
    let mut smaller = base.clone();
    let smaller_sizes =
        std::iter::from_fn(|| (smaller.takes_sizes() && lower_n(&mut smaller)).then(|| smaller.clone()));
    let smaller_sizes = smaller_sizes.collect();
    let (boxes, blocks, integers) = (boxes(&base), blocks(&base), integers(&base));
    let (zeros, one_thread) = (zeros(&base), one_thread(&base));
    let chains = chains(&base);
    match error.code {
        Code::OutOfBounds | Code::IllegalAddress => {
            [one_block(&base), chains, smaller_sizes, zeros, integers, blocks, boxes, one_thread].concat()
        }
        // There is time for only a few trials that never end.
        Code::Timeout => {
            [one_block(&base), zeros, one_thread, smaller_sizes, integers, blocks, boxes].concat()
        }
        Code::Unsupported => integers,
        _ => [boxes, one_block(&base), blocks, integers, smaller_sizes, zeros, one_thread].concat(),
    }
}

/// Returns the smallest launches that there are, for a kernel with which no single change helps. Each does less.
pub fn last_resorts(first: &Draft) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for (integer, is_serial) in [(1, false), (1, true), (0, false), (0, true)] {
        let mut draft = quick_to_try(first);
        draft.launch.shares.fill(None);
        if is_serial && !draft.launch.block_is_required {
            draft.launch.block = Dim3::ONE;
        }
        for value in draft.values_mut() {
            if let Value::Integer(_, own) = value {
                *own = Some(integer);
            }
        }
        for buffer in draft.buffers.iter_mut().filter(|buffer| buffer.init.is_some()) {
            buffer.init = Some("zeros");
        }
        draft.notes.push("No larger launch ran, so this one has one block and zeros for data.".into());
        drafts.push(draft);
    }
    drafts
}

/// Returns the variations of a first guess with which the kernel wrote nothing, as when `n` is less than its tile.
pub fn of_idle(first: &Draft) -> Vec<Draft> {
    let base = quick_to_try(first);
    let mut larger = base.clone();
    larger.n *= 4;
    shrink_to_fit(&mut larger);
    [integers(&base), vec![larger], blocks(&base)].concat()
}

fn quick_to_try(first: &Draft) -> Draft {
    let mut draft = first.clone();
    if draft.n > SQUARE_N {
        lower_n(&mut draft);
    }
    draft
}

/// Launches a single block, in case each covers a tile that the code does not show, so that the grid is far too large.
fn one_block(base: &Draft) -> Vec<Draft> {
    let mut draft = base.clone();
    draft.launch.shares.fill(None);
    if draft.launch.shares == base.launch.shares { Vec::new() } else { vec![draft] }
}

/// Launches a single thread, as for a kernel that is written like serial code.
fn one_thread(base: &Draft) -> Vec<Draft> {
    let mut draft = base.clone();
    draft.launch.shares.fill(None);
    draft.launch.block = Dim3::ONE;
    draft.notes.push("The larger launches that klab tried faulted, so this one has a single thread.".into());
    if base.launch.block_is_required { Vec::new() } else { vec![draft] }
}

/// Fills the buffers of integers with zeros, in case they hold a structure such as a graph. It is then an empty one.
fn zeros(base: &Draft) -> Vec<Draft> {
    let mut draft = base.clone();
    let mut is_changed = false;
    for buffer in draft.buffers.iter_mut().filter(|buffer| !buffer.dtype.is_float() && buffer.init.is_some())
    {
        is_changed |= buffer.init.replace("zeros") != Some("zeros");
    }
    Vec::from_iter(is_changed.then_some(draft))
}

/// Has pointers point at pointers, in case the kernel follows a chain of them. Or leaves the module variables as zeros.
fn chains(base: &Draft) -> Vec<Draft> {
    let mut drafts = Vec::new();
    let targets: Vec<_> = base.buffers.iter().filter_map(|buffer| buffer.points_to.clone()).collect();
    if !targets.is_empty() {
        let mut ends = base.clone();
        let mut cycles = base.clone();
        for (end, cycle) in ends.buffers.iter_mut().zip(&mut cycles.buffers) {
            if targets.contains(&end.name) {
                end.init = Some("zeros");
                cycle.dtype = DType::U64;
                cycle.points_to = Some(cycle.name.clone());
            }
        }
        drafts.extend([ends, cycles]);
    }
    if !base.globals.is_empty() {
        let mut unset = base.clone();
        unset.globals.clear();
        drafts.push(unset);
    }
    drafts
}

fn blocks(base: &Draft) -> Vec<Draft> {
    let launch = &base.launch;
    let last_axis = launch.block.0.iter().rposition(|&size| size > 1).unwrap_or(0);
    let is_allowed = |block: &Dim3| {
        !launch.block_is_required && *block != launch.block && block.count() <= launch.max_threads.into()
    };
    let with_block = |block| {
        let mut draft = base.clone();
        draft.launch.block = block;
        draft
    };
    BLOCKS[last_axis].iter().copied().map(Dim3).filter(is_allowed).map(with_block).collect()
}

/// Makes each integer small in turn, and then all from each one on.
fn integers(base: &Draft) -> Vec<Draft> {
    let count = base.clone().values_mut().iter().filter(|value| matches!(value, Value::Integer(..))).count();
    let with = |positions: std::ops::Range<usize>, small: u64| {
        let mut draft = base.clone();
        let integers = draft.values_mut().into_iter().filter_map(|value| match value {
            Value::Integer(_, own) => Some(own),
            _ => None,
        });
        for own in integers.take(positions.end).skip(positions.start) {
            *own = Some(small);
        }
        draft
    };
    let each = [1, 0]
        .into_iter()
        .flat_map(|small| (0..count).rev().map(move |position| (position..position + 1, small)));
    let tails = (0..count.saturating_sub(1)).rev().map(|position| (position..count, 1));
    each.chain(tails).map(|(positions, small)| with(positions, small)).collect()
}

/// Gives all tensor maps each usual size of box, for code that does not show how many bytes it waits for.
fn boxes(base: &Draft) -> Vec<Draft> {
    let with_box = |bytes| {
        let mut draft = base.clone();
        let mut is_changed = false;
        for value in draft.values_mut() {
            if let Value::TensorMap { box_bytes, .. } = value {
                is_changed |= std::mem::replace(box_bytes, bytes) != bytes;
            }
        }
        is_changed.then_some(draft)
    };
    BOX_BYTES.into_iter().filter_map(with_box).collect()
}
