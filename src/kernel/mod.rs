//! Kernels as files: reading them, compiling them, and what they declare.

mod artifact;
mod assemble;
mod build;
mod cache;
mod command;
pub mod compile;
pub mod cubin;
mod fatbin;
mod includes;
pub mod log;
mod names;
pub mod nvrtc;
pub mod ptx;
mod read;
mod rtc;
mod select;
mod signature;
mod source;
mod target;
pub mod toolkit;
mod triton;

pub use artifact::{Artifact, Bounds, Entry, Format, Global, Param, ParamType, SourceFile};
pub use assemble::disassemble;
pub use build::{Builder, Built, Recipe};
pub use cache::{cache_dir, remembered};
pub use command::{absolute_globs, matching_files};
#[cfg(test)]
pub use read::from_ptx;
pub use source::{Language, Source, joined, unreadable};
pub use triton::{Descriptor, LaunchHints, Scratch};
