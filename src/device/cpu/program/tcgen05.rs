//! Defines the actions of the `tcgen05` instructions, which work on tensor memory.

use super::{Address, Reduction, Reg};
use crate::device::cpu::registers::Slot;
use crate::device::cpu::tcgen05::{CopyShape, Form, TransferShape};

/// A `tcgen05` instruction that never has to wait. An `Address` of tensor memory has no space.
pub enum Tcgen05 {
    /// `relinquish_alloc_permit`.
    Relinquish,
    Transfer(Transfer),
    WaitForLoads,
    WaitForStores,
    FenceBefore,
    FenceAfter,
    /// Copies a matrix from shared memory, in each of this many `blocks`. With `padded_bits`, it spreads elements of
    /// that size to a byte each.
    Copy {
        to: Address,
        descriptor: Reg,
        shape: CopyShape,
        padded_bits: Option<usize>,
        blocks: usize,
    },
    Shift {
        address: Address,
        blocks: usize,
    },
    Mma(Box<Tcgen05Mma>),
    /// Arrives at an mbarrier once the thread's earlier products, copies and shifts are complete. `multicast` holds a
    /// mask of the blocks to arrive in.
    Commit {
        mbarrier: Address,
        multicast: Option<Reg>,
    },
}

/// The operands of `tcgen05.alloc` and `tcgen05.dealloc`.
pub struct Allocation {
    pub kind: AllocationKind,
    pub columns: Reg,
    /// The number of blocks that run it together.
    pub blocks: usize,
}

pub enum AllocationKind {
    /// Allocates columns, and stores their address in this place in shared memory.
    Allocate(Address),
    /// Frees the columns at the address in this register.
    Free(Reg),
}

/// The operands of `tcgen05.ld` and `tcgen05.st`.
pub struct Transfer {
    pub address: Address,
    pub shape: TransferShape,
    pub slots: Vec<Slot>,
    pub stores: bool,
    /// Each half of a register has a cell of its own, and lies in its low half.
    pub packed: bool,
    /// The result of `.red`, and how a lane's values are combined into it.
    pub reduction: Option<(Slot, Reduction)>,
}

/// The operands of `tcgen05.mma`.
pub struct Tcgen05Mma {
    pub form: Form,
    pub d: Address,
    pub a: FactorA,
    pub b_descriptor: Reg,
    /// The sparsity metadata.
    pub metadata: Option<Address>,
    pub instruction: Reg,
    /// The scale factors of A and of B.
    pub scales: Option<[Address; 2]>,
    /// For each quarter of each block, a mask of the rows of D that stay as they are. It may be empty.
    pub disabled_rows: Vec<Reg>,
    /// The predicate `enable-input-d`. Where it is false, C is taken to be zero.
    pub accumulates: Reg,
    /// C is divided by 2 to the power of this.
    pub c_shift: i32,
    pub zero_columns: Option<Reg>,
}

/// Where `tcgen05.mma` finds A.
#[derive(Clone, Copy)]
pub enum FactorA {
    Descriptor(Reg),
    TensorMemory(Address),
}
