//! The HIP device, for AMD GPUs. It is tested against HIP's headers and a stand-in runtime, and has never run on one.

#[cfg(test)]
mod abi;
mod api;
mod backend;
mod modules;
mod queue;

pub use backend::Hip;
