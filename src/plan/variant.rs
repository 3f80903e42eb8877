//! Defines a plan and its variants. Each variant is a list of steps over its buffers, with the checks of its outputs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Allocation, Buffer, BufferId, GemmSite, Group, Image, Init, Judge, Rival, Step};
use crate::blob::ContentId;
use crate::diagnostic::{Allowance, Diagnostic, Place, unknown_name};
use crate::expr::Formula;
use crate::gemm::Candidate;
use crate::ids::{VariantId, index_by};
use crate::kernel::Format;
use crate::tensor::Rearrangement;

/// Everything that a device needs to check and time a workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// There is at least one. A variant comes after any variant that its checks compare it with.
    pub variants: Vec<Variant>,
    pub timing: TimingPlan,
}

index_by!(VariantId => Variant);

/// One planned variant. It is self-contained, so that variants of different plans can be timed together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// This is `None` in a workspace without `variants`.
    pub name: Option<String>,
    /// Each var's name and value, as reports show them.
    pub vars: Vec<(String, String)>,
    /// These are ordered so that an initial value reads only earlier allocations.
    pub allocations: Vec<Allocation>,
    pub buffers: Vec<Buffer>,
    /// There is at least one, unless the variant is a rival.
    pub steps: Vec<Step>,
    /// The names of the streams that the steps give by number.
    pub streams: Vec<String>,
    pub rival: Option<Rival>,
    /// These are in order, and share no step.
    pub groups: Vec<Group>,
    pub checks: Vec<Check>,
    pub work: Work,
    /// The time limit for one launch. `None` leaves it to the device.
    pub timeout: Option<Duration>,
    /// The findings and warnings that the workspace accepts.
    pub allow: Vec<Allowance>,
    /// It comes from an untrusted bundle, so a worker limits the memory that it takes.
    pub is_untrusted: bool,
    /// The record keeps these. A worker needs only the steps that they expand to.
    #[serde(skip)]
    pub gemms: Vec<ChosenGemm>,
}

/// The candidate that implements a `gemm` in one variant.
#[derive(Clone, Debug, PartialEq)]
pub struct ChosenGemm {
    pub site: GemmSite,
    pub candidate: Candidate,
}

impl Variant {
    pub fn buffer_named(&self, name: &str) -> Result<BufferId, Diagnostic> {
        let names = self.buffers.iter().map(|buffer| buffer.name.as_str());
        let position = names.clone().position(|known| known == name);
        position.map(BufferId).ok_or_else(|| unknown_name("buffer", name, names))
    }

    /// Returns where the workspace describes the variant's first step, or its rival.
    pub fn place(&self) -> &Place {
        self.rival.as_ref().map_or_else(|| &self.steps[0].place, |rival| &rival.place)
    }

    /// Returns the bytes of one copy of all its buffers.
    pub fn allocated_bytes(&self) -> u64 {
        self.allocations.iter().fold(0, |sum, allocation| sum.saturating_add(allocation.bytes))
    }

    /// Returns the steps that load a shared library, each with that library.
    pub fn libraries(&self) -> impl Iterator<Item = (&Step, &Image)> {
        let images = self.steps.iter().filter_map(|step| Some((step, step.image()?)));
        images.filter(|(_, image)| image.format == Format::Library)
    }

    /// Returns whether a buffer lies in an allocation whose pointers are relocated.
    pub fn relocates(&self, buffer: BufferId) -> bool {
        self.allocations[self.buffers[buffer].slice.allocation].relocation.holds_pointers
    }

    /// Returns a buffer's shape before its `transform`, and the steps of the transform.
    pub fn transform_of(&self, buffer: BufferId) -> Option<(&[u64], &[Rearrangement])> {
        match &self.allocations.iter().find(|allocation| allocation.owner == buffer)?.init {
            Init::Transformed { shape, steps, .. } => Some((shape, steps)),
            _ => None,
        }
    }
}

/// A comparison of one buffer with its expected values after the checked launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub buffer: BufferId,
    pub expected: Expected,
    /// Checks with the same expected values have the same key, so the values can stay resident between jobs.
    pub key: ContentId,
    pub tolerance: Tolerance,
    /// The user gave no tolerance, so the tolerance of a `sum` or a `matmul` grows with its number of terms.
    pub default_tolerance: bool,
    /// A limit on the whole buffer's relative L2 error, which replaces the tolerance of each element.
    pub rel_l2: Option<f64>,
    pub any_order: bool,
    /// The number of leading elements to compare. The formula may read the launch's outputs.
    pub count: Option<Formula>,
    pub place: Place,
}

impl Check {
    /// Returns whether the workspace states the expected values with no input, as in `expr: 0`.
    pub fn is_stated_outright(&self) -> bool {
        matches!(&self.expected, Expected::Formula(formula) if formula.reads().is_empty())
    }
}

/// The source of a check's expected values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expected {
    Formula(Formula),
    /// Data in the buffer's type, row-major and little-endian.
    Bytes(ContentId),
    Matmul(BufferId, BufferId),
    /// The product of two fp8 matrices. Each scale has one f32, or one for each row or column of the product.
    Fp8Matmul {
        factors: [BufferId; 2],
        scales: [Option<BufferId>; 2],
    },
    /// The buffer of the same name after that variant's checked launch.
    Variant(String),
    /// There are no expected values: a function looks at the result.
    Judge(Judge),
}

/// An element passes if `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// The bytes moved and the floating-point operations done by one launch of all the steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub bytes: Option<f64>,
    pub flops: Option<f64>,
}

/// The workspace's `timing` settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimingPlan {
    pub cache: Cache,
    /// `None` selects the best method that this machine has.
    pub method: Option<Method>,
    /// The number of untimed launches before the first sample.
    pub warmup: Option<u32>,
    /// An exact number of samples. Without it, sampling stops when the estimate is precise enough.
    pub samples: Option<u32>,
    /// The longest that sampling may take.
    pub budget: Option<Duration>,
    /// A pause between rounds.
    pub cooldown: Option<Duration>,
}

/// The state of the L2 cache at the start of each timed launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cache {
    #[default]
    Cold,
    Hot,
}

/// How a launch's time is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// The GPU's own records of each kernel's start and end.
    Cupti,
    /// Events around each launch, less their calibrated overhead. This needs only the driver.
    Events,
}

impl Cache {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cold => "cold",
            Self::Hot => "hot",
        }
    }
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cupti => "cupti",
            Self::Events => "events",
        }
    }
}
