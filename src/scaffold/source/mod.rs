//! Reads what the author of a CUDA C++ file says about its kernels: how the host code launches them, which arguments
//! a template could take, and what the module variables hold.
//!
//! The source is not preprocessed, so whatever is read here may be wrong. It is only ever a guess for a trial to test.

mod definitions;
mod expressions;
mod launches;
mod templates;
mod variables;

pub use definitions::Sources;
pub use expressions::{evaluate, uses_n};
pub use launches::HostLaunch;
pub use templates::guess_instances;
pub use variables::{ModuleVariable, unset_variables};
