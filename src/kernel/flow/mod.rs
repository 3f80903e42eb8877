//! What a kernel does with its parameters, read from how values flow through its PTX.

mod graph;
mod instructions;
mod threads;
mod usage;

pub use threads::{Share, Threads};
pub use usage::{Field, Pointee, TensorUse, Usage};
