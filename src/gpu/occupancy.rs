//! How many blocks of a kernel fit on one SM, and what stops one more.

use serde::{Deserialize, Serialize};

/// What a compiled kernel uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub static_shared: u32,
    /// Local (scratch) bytes a thread.
    pub local: u32,
    pub vendor: VendorResources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VendorResources {
    /// `None` is unknown, never zero: PTX that no assembler has seen has no register count.
    Nvidia {
        registers: Option<u32>,
        spill_bytes: Option<u32>,
    },
    Amd {
        vgprs: u32,
        agprs: u32,
        sgprs: u32,
        wave: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Occupancy {
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
    pub max_warps_per_sm: u32,
    /// The blocks that each resource alone would allow. One that is unused or unknown is left out.
    pub limits: Vec<(Limiter, u32)>,
    /// Clusters that fit on the whole GPU at once.
    pub max_clusters: Option<u32>,
    /// `blocks_per_sm` is the driver's answer, not the model's.
    pub from_driver: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limiter {
    Warps,
    Registers,
    Shared,
    Blocks,
}
