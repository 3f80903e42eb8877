//! Defines the *actions*: what each op does, with its operands already bound to registers.

use super::{Address, Allocation, Call, Pc, Reg, Scope, Tcgen05};
use crate::device::cpu::alu::{Slots, WarpFn};
use crate::device::cpu::matrix::{Fragment, Product, Sparsity};
use crate::device::cpu::registers::Slot;

/// What one op does. Large variants are boxed, to keep the list of ops compact.
pub enum Action {
    /// Computes registers from registers, by calling the function with the slots.
    Alu(WarpFn, Slots),
    Load(Box<LoadStore>),
    Store(Box<LoadStore>),
    Branch(Pc),
    /// `brx.idx` branches to the target that the register indexes.
    BranchTable(Reg, Vec<Pc>),
    Call(Box<Call>),
    Return,
    Exit,
    Collective(Box<Collective>),
    /// Waits until the whole warp has arrived. It comes before every `.aligned` matrix instruction.
    Converge,
    /// Ends the warp's turn. It comes before `tcgen05.commit`.
    Pause,
    /// `barrier.cluster.wait`.
    ClusterWait,
    /// `tcgen05.alloc` or `tcgen05.dealloc`, which may wait for free columns or for the other block of a pair.
    Allocation(Box<Allocation>),
    Rare(Box<RareAction>),
}

/// An action that does not change the flow of control, and is too rare for a place in the innermost loop.
pub enum RareAction {
    Nothing,
    Trap,
    /// Faults unless all 32 lanes run it. It comes before a matrix instruction that works only on registers.
    RequireWholeWarp,
    ActiveMask(Reg),
    /// Reads the wall clock in nanoseconds, multiplies it by `rate` and shifts it right by `shift`.
    Clock {
        result: Reg,
        rate: f64,
        shift: u32,
    },
    Fence(Scope),
    Atomic(Atomic),
    Mbarrier(Mbarrier),
    /// `barrier.cluster.arrive`.
    ClusterArrive,
    Copy(Copy),
    TensorCopy(TensorCopy),
    /// `tensormap.cp_fenceproxy`.
    CopyTensorMap {
        to: Address,
        from: Address,
    },
    Matrix(Matrix),
    Texture(super::TextureAction),
    Tcgen05(Tcgen05),
    /// `clusterlaunchcontrol.try_cancel`.
    TryCancel {
        response: Address,
        mbarrier: Address,
        multicast: bool,
    },
    /// Closes the current group of asynchronous work.
    Commit(AsyncQueue),
    /// Waits until at most this many committed groups are pending.
    Wait(AsyncQueue, u32),
    Alloca {
        result: Reg,
        bytes: Reg,
        align: u32,
    },
    StackSave(Reg),
    StackRestore(Reg),
}

/// The operands of an `ld` or an `st`.
pub struct LoadStore {
    pub address: Address,
    pub registers: Vec<Reg>,
    /// The number of bytes that each register loads or stores.
    pub width: u32,
    /// Whether a load extends the sign.
    pub signed: bool,
    /// Whether the access is volatile, relaxed or stronger, so that threads may signal each other with it.
    pub strong: bool,
    /// Whether this is a weak access of one 32-bit register, for which the executor has a fast path.
    pub is_word: bool,
}

/// A kind of asynchronous work that is committed in groups and then waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncQueue {
    /// `cp.async`.
    Copies,
    /// `cp.async.bulk`.
    BulkCopies,
    /// `wgmma.mma_async`.
    Matrix,
    /// `tcgen05.mma`, `tcgen05.cp` and `tcgen05.shift`.
    TensorCore,
}

/// A read-modify-write of one element.
#[derive(Clone, Copy)]
pub struct AtomicOperation {
    /// The element's size in bytes.
    pub width: u32,
    /// Computes the new value from the old value and the operand.
    pub apply: fn(u64, u64) -> u64,
    /// Computes that of an `atom` or a `red` in global memory, where `add.f32` flushes subnormals and
    /// `add.f64` treats NaNs differently.
    pub apply_global: fn(u64, u64) -> u64,
}

/// The operands of an `atom` or a `red`.
pub struct Atomic {
    pub address: Address,
    pub update: AtomicOperation,
    /// The registers that receive the old values. There are none for `red`, or if nothing reads them.
    pub results: Vec<Reg>,
    pub values: Vec<Reg>,
    /// The values that `cas` compares with. Other operations have none.
    pub compared: Vec<Reg>,
    /// Whether the two elements are the halves of one 128-bit value.
    pub is_128_bit: bool,
}

/// An operation on the mbarrier at `address`.
pub struct Mbarrier {
    pub address: Address,
    pub kind: MbarrierKind,
}

/// An mbarrier operation, with its operands other than the address.
pub enum MbarrierKind {
    /// Initialises the mbarrier with the number of arrivals that each phase expects.
    Init(Reg),
    Invalidate,
    /// `mbarrier.expect_tx`.
    ExpectBytes(Reg),
    /// `mbarrier.complete_tx`.
    CompleteBytes(Reg),
    /// Expects `bytes` more bytes and arrives `count` times. With `drop`, later phases expect that many fewer
    /// arrivals.
    Arrive {
        state: Reg,
        count: Reg,
        bytes: Reg,
        drop: bool,
    },
    /// `cp.async.mbarrier.arrive`, which counts as one of the expected arrivals only with `.noinc`.
    ArriveAfterCopies {
        counts_as_arrival: bool,
    },
    /// Tests whether a phase is complete. `phase` holds its parity if `parity` is set, and otherwise the
    /// state that an arrival returned.
    Test {
        result: Reg,
        phase: Reg,
        parity: bool,
    },
}

/// An asynchronous copy, issued by each active lane.
pub struct Copy {
    pub to: Address,
    pub bytes: Reg,
    pub kind: CopyKind,
}

/// The instruction that an asynchronous copy came from, with its own operands.
pub enum CopyKind {
    /// The non-bulk `cp.async` reads `source_bytes` bytes and writes zeros after them. Where the predicate
    /// `ignore_source` is true, it writes only zeros.
    NonBulk { from: Address, source_bytes: Reg, ignore_source: Slot },
    /// `cp.async.bulk` and `cp.reduce.async.bulk`. `multicast` holds a mask of the blocks to copy to.
    Bulk { from: Address, mbarrier: Option<Address>, multicast: Option<Reg>, reduce: Option<AtomicOperation> },
    /// `cp.async.bulk.cp_mask` copies only those bytes of each chunk that have a bit in `mask`.
    Masked { from: Address, mask: Reg },
    /// `st.async` and `red.async`.
    Registers { values: Vec<Reg>, mbarrier: Address, reduce: Option<AtomicOperation> },
    /// `st.bulk`.
    Zeros,
}

/// The operands of `cp.async.bulk.tensor`, which copies between a box of a tensor and a tile of shared
/// memory.
pub struct TensorCopy {
    pub map: Address,
    /// The coordinates of the box's first element, innermost first.
    pub coordinates: Vec<Reg>,
    pub tile: Address,
    pub flow: TensorCopyKind,
    pub mode: TensorCopyMode,
}

/// How a tensor copy chooses the rows of its box.
pub enum TensorCopyMode {
    Tile,
    /// `.tile::gather4` and `.tile::scatter4`.
    FourRows,
    /// A load has an offset for each spatial axis, and a store has none.
    Im2col(Vec<Reg>),
}

/// The direction of a tensor copy.
pub enum TensorCopyKind {
    Load {
        mbarrier: Address,
        multicast: Option<Reg>,
        /// With `.cta_group::2`, the mbarrier may be in the other block of the destination's pair.
        signals_pair: bool,
    },
    Store,
    /// The element type is known only once the map is read, so this has the operation for each of
    /// `tensor_map::ELEMENTS`, or `None` where it does not apply.
    Reduce(Vec<Option<AtomicOperation>>),
}

/// A matrix instruction that accesses memory.
pub enum Matrix {
    /// `ldmatrix` and `stmatrix`, in which each lane gives the address of one row of a tile.
    Tiles {
        address: Address,
        fragment: Fragment,
        slots: Vec<Slot>,
        stores: bool,
        /// Each row holds packed elements of this many bits, which are spread to a byte each.
        padded_bits: Option<usize>,
    },
    Wmma(WmmaLoadStore),
    Wgmma(Box<WgmmaOperands>),
}

/// The operands of `wmma.load` and `wmma.store`.
pub struct WmmaLoadStore {
    pub address: Address,
    /// The distance in elements from one row, or column, to the next.
    pub stride: Reg,
    /// The address of each row, or column, must be a multiple of this.
    pub align: u32,
    pub by_columns: bool,
    pub fragment: Fragment,
    pub slots: Vec<Slot>,
    pub stores: bool,
    /// A scratch register, present if a GPU compiles the load to `ldmatrix`. The load then has the alignment
    /// rules and the bank conflicts of `ldmatrix`.
    pub ldmatrix_scratch: Option<Reg>,
}

/// The operands of `wgmma.mma_async`.
pub struct WgmmaOperands {
    pub product: Product,
    /// The accumulator registers, which hold C before the instruction and D after it.
    pub accumulators: Vec<Slot>,
    /// The descriptor of A in shared memory, or `None` if A is in `a_slots`.
    pub a_descriptor: Option<Reg>,
    pub a_slots: Vec<Slot>,
    pub b_descriptor: Reg,
    pub sparsity: Option<Sparsity>,
    /// The predicate `scale-d`. Where it is false, C is taken to be zero.
    pub accumulates: Slot,
    /// Whether exactly one of A and B is scaled by -1.
    pub negates: bool,
    /// Whether A, and whether B, is transposed in shared memory.
    pub transposed: [bool; 2],
    /// A scratch register for the shared addresses that are being read.
    pub addresses: Reg,
}

/// An instruction that several lanes execute together, each waiting for the others.
pub struct Collective {
    pub kind: CollectiveKind,
    /// The mask of the lanes that take part. The old forms without `.sync` have none, and involve whichever
    /// lanes are active.
    pub members: Option<Reg>,
    /// The value that each lane contributes.
    pub value: Reg,
    pub result: Reg,
    /// The predicate `p` of a result that is written `d|p`.
    pub predicate_result: Slot,
}

/// What the lanes of a collective instruction compute once they have all arrived.
#[derive(Clone, Copy)]
pub enum CollectiveKind {
    /// `bar.warp.sync`.
    Sync,
    Shuffle {
        mode: Shuffle,
        lane: Reg,
        clamp: Reg,
    },
    Vote(Vote),
    MatchAny,
    MatchAll,
    /// `redux`.
    Reduce(Reduction),
    Elect,
    /// A barrier of the block, or with no `id`, the warpgroup's own barrier. `bar.arrive` does not wait, and
    /// `bar.red` has a vote.
    Barrier {
        id: Option<Reg>,
        threads: Option<Reg>,
        waits: bool,
        vote: Option<Vote>,
    },
}

/// A way of combining many words into one.
#[derive(Clone, Copy)]
pub struct Reduction {
    /// The bits of each word that count. With `.abs`, the sign does not.
    pub kept_bits: u32,
    pub combine: fn(u32, u32) -> u32,
}

impl Reduction {
    pub fn of(self, words: impl Iterator<Item = u32>) -> u32 {
        words.map(|word| word & self.kept_bits).reduce(self.combine).unwrap_or_default()
    }
}

/// The mode of a `shfl`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// How `vote` and `bar.red` combine the lanes' predicates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
    Count,
}
