//! Records what PTX's memory model makes of an instruction. Execution does not depend on it, and the sanitizer
//! does.

/// The threads that a strong access or a fence can synchronise with. Each scope includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// `.cta`.
    Block,
    Cluster,
    /// `.gpu` or `.sys`.
    #[default]
    Device,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Block, Self::Cluster, Self::Device];
}

/// An instruction's ordering modifiers, with PTX's defaults filled in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Semantics {
    pub scope: Scope,
    pub acquires: bool,
    pub releases: bool,
    pub kind: OpKind,
}

/// The instructions that have rules of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OpKind {
    #[default]
    Other,
    Move,
    Volatile,
    /// `ld.global.nc`, `ldu` or a texture fetch, whose cache does not see the kernel's own writes.
    ReadOnlyLoad,
    /// `atom.exch`.
    Exchange,
    /// `atom.cas`.
    CompareAndSwap,
    /// A barrier that all the lanes of a warp must reach in the same instruction.
    AlignedBarrier,
    /// `fence` or `membar`, for all memory.
    Fence,
    /// A `fence` with `.sync_restrict`, which orders only shared memory.
    SharedFence,
    /// `fence.mbarrier_init`.
    InitFence,
    /// `fence.proxy.async`, with the spaces that it covers.
    ProxyFence {
        shared: bool,
        global: bool,
    },
    /// `fence.proxy.tensormap` or `tensormap.cp_fenceproxy`.
    TensorMapFence,
    /// `wgmma.fence`.
    MatrixFence,
    /// `tcgen05.alloc`.
    TensorAllocation,
    /// `cp.async.bulk.wait_group.read`, which waits only until the sources have been read.
    SourceWait,
    /// An operation that reaches memory through the async proxy, such as a bulk copy or a `wgmma`.
    AsyncProxy,
}
