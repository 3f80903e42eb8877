//! AMD kernels: code objects and their bundles, and the tools that make them from assembly and HIP.

pub mod bundle;
mod code_object;
mod descriptor;
pub mod hiprtc;
pub mod llvm;

pub use code_object::{CodeObject, EM_AMDGPU};

/// What AMD sources are built for when nothing names a target.
pub const DEFAULT_TARGET: &str = "gfx942";
