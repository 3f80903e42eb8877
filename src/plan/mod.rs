//! A workspace, its kernels and a GPU's limits become a validated plan. Pure: ids and hashes, no addresses or paths.

mod launch;
mod memory;
mod variant;

pub use launch::{ArgValue, Argument, Image, LateGrid, Patch, PatchValue, Step, TensorMap};
pub use memory::{Access, Allocation, Buffer, BufferId, Element, Field, Init, Slice};
pub use variant::{Cache, Check, Expected, Method, Plan, TimingPlan, Tolerance, Variant, Work};
