//! What GPUs can do: their limits, and how many blocks of a kernel fit on one.

mod advice;
pub mod amd;
mod dim;
mod model;
mod nvidia;
mod occupancy;
mod table;

pub use advice::Knob;
pub use dim::{Dim3, Geometry};
pub use model::{Arch, Gpu, Limits};
pub use occupancy::{Limiter, Occupancy, Resources, VendorResources};
