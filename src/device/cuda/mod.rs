//! The back end for NVIDIA GPUs. It uses the driver API, and loads every library at run time.
//!
//! The *support kernels* are klab's own, from kernels/builtin/support.cu. They fill, copy and compare buffers, and help
//! with timing.

mod backend;
mod calibration;
mod ceilings;
mod checks;
mod cublas;
mod cublas_lt;
mod cupti;
mod driver;
mod errors;
mod graph;
mod handles;
mod jit;
mod kernel;
mod libraries;
mod loading;
mod modules;
mod nvml;
mod profiler;
mod queue;
pub mod sanitizer;
mod support;
mod tensor_map;
#[cfg(test)]
mod tests;
mod textures;
mod timing;

pub use backend::{Cuda, Mode};
pub use driver::{release_context, require_library};
pub use libraries::start_libraries;
