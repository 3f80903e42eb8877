//! What each release of CUDA can do: the drivers that run it, the GPUs that it knows, and its packages on PyPI.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A release of CUDA, such as 12.4. A driver's release is the newest that it supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
}

/// A part of CUDA that has a package on PyPI.
#[derive(Clone, Copy, PartialEq)]
pub enum Wheel {
    Nvrtc,
    /// Headers such as `cuda_fp16.h`.
    Runtime,
    /// The headers under `crt/`, which `mma.h` includes.
    Crt,
    /// libcu++, CUB and Thrust.
    Cccl,
    Ptxas,
    /// PyPI has this only from CUDA 13 on.
    Nvcc,
    /// The part of nvcc that writes PTX. nvcc's package takes the newest, whose PTX its own ptxas may not read.
    Nvvm,
    Cupti,
    Cublas,
}

/// The release that first knew each architecture. Those that are not listed are older than any release that klab uses.
const FIRST_RELEASES: [(u32, Release); 8] = [
    (89, Release::new(11, 8)),
    (90, Release::new(11, 8)),
    (100, Release::new(12, 8)),
    (101, Release::new(12, 8)),
    (103, Release::new(12, 9)),
    (110, Release::new(13, 0)),
    (120, Release::new(12, 8)),
    (121, Release::new(12, 9)),
];

impl Release {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Reads the number that `cuDriverGetVersion` gives, such as 12040.
    pub fn from_number(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }

    /// Returns whether a driver runs this release's libraries and cubins. Any driver of the same major version does.
    pub fn runs_on(self, driver: Self) -> bool {
        self.major <= driver.major
    }

    /// Returns whether this release has dropped GPUs of this compute capability.
    pub fn has_dropped(self, capability: u32) -> bool {
        match self.major {
            13.. => capability < 75,
            12 => capability < 50,
            _ => false,
        }
    }

    /// Returns whether this release came out before GPUs of this compute capability.
    pub fn predates(self, capability: u32) -> bool {
        FIRST_RELEASES.iter().any(|&(known, first)| known == capability && self < first)
    }

    /// Returns the newest version of PTX that this release reads.
    pub fn newest_ptx(self) -> (u32, u32) {
        // CUDA 12.6 brought no new version, so PTX is one behind until CUDA 13.
        let is_behind = self.major == 12 && self.minor >= 6;
        (self.major.saturating_sub(4), self.minor - u32::from(is_behind))
    }

    /// Returns the command that installs these parts of this release.
    pub fn pip_command(self, wheels: &[Wheel]) -> String {
        let suffix = if self.major < 13 { format!("-cu{}", self.major) } else { String::new() };
        let mut command = String::from("pip install");
        for wheel in wheels {
            let name = match wheel {
                Wheel::Nvrtc => "cuda-nvrtc",
                Wheel::Runtime => "cuda-runtime",
                Wheel::Crt if self.major >= 13 => "cuda-crt",
                Wheel::Crt | Wheel::Ptxas | Wheel::Nvcc => "cuda-nvcc",
                Wheel::Nvvm => "nvvm",
                Wheel::Cccl => "cuda-cccl",
                Wheel::Cupti => "cuda-cupti",
                Wheel::Cublas => "cublas",
            };
            command += &format!(" 'nvidia-{name}{suffix}=={self}.*'");
        }
        command
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
