//! Kernels as files: reading them, compiling them, and what they declare.

mod artifact;
pub mod compile;
pub mod ptx;

pub use artifact::{Artifact, Bounds, Entry, Format, Global, Param, ParamType, SourceFile};
