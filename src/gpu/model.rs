//! One GPU model and its limits.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub arch: Arch,
    /// On AMD, compute units; from gfx10 on, workgroup processors.
    pub sms: u32,
    /// The sizes of the groups of SMs that a cluster cannot span. They differ a little from chip to chip.
    pub sm_groups: Vec<u32>,
    pub memory: u64,
    pub l2: u64,
    pub limits: Limits,
    /// It is a real device, with its vendor's GEMM library installed.
    pub has_vendor_gemm: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arch {
    /// The compute capability: 90 for sm_90.
    Nvidia(u32),
    /// As `gfx942`.
    Amd(String),
}

impl Arch {
    /// Reads `sm_90a`, `compute_90`, `9.0` or `gfx942:xnack-`, without the suffix.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        if name.starts_with("gfx") {
            return name.split(':').next().map(|processor| Self::Amd(processor.into()));
        }
        let number =
            name.trim_start_matches("compute").trim_start_matches("sm").trim_start_matches(['_', '-']);
        let capability = number.trim_end_matches(['a', 'f']).replace('.', "").parse().ok()?;
        (10..1000).contains(&capability).then_some(Self::Nvidia(capability))
    }

    pub fn is_amd(&self) -> bool {
        matches!(self, Self::Amd(_))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(capability) => write!(f, "sm_{capability}"),
            Self::Amd(processor) => f.write_str(processor),
        }
    }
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
    /// A block's shared memory is allocated in multiples of this.
    pub shared_granule: u32,
    /// The sizes that an SM's shared memory can be set to, rising.
    pub carveouts: Vec<u32>,
    /// Blocks in a cluster, after the opt-in; 0 where there are no clusters.
    pub cluster: u32,
    pub parameter_bytes: u32,
}
