//! One GPU model and its limits.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub arch: Arch,
    pub sms: u32,
    pub memory: u64,
    pub l2: u64,
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arch {
    /// The compute capability: 90 for sm_90.
    Nvidia(u32),
    /// As `gfx942`.
    Amd(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub warp: u32,
    pub threads_per_block: u32,
    pub block: [u32; 3],
    pub grid: [u32; 3],
    pub threads_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub registers_per_block: u32,
    pub shared_per_sm: u32,
    /// Static and dynamic together, after the opt-in.
    pub shared_per_block: u32,
    pub reserved_shared_per_block: u32,
    /// Blocks in a cluster, after the opt-in; 0 where there are no clusters.
    pub cluster: u32,
    pub parameter_bytes: u32,
}
