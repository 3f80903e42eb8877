//! What GPUs can do: their limits, and how many blocks of a kernel fit on one.

mod dim;
mod model;
mod occupancy;

pub use dim::{Dim3, Geometry};
pub use model::{Arch, Gpu, Limits};
pub use occupancy::{Limiter, Occupancy, Resources, VendorResources};
