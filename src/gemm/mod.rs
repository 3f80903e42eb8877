//! The GEMM catalogue: which of the kernels in kernels/gemm/ can do a problem, and how each is launched. Pure.

mod catalogue;
mod launches;
mod problem;

pub use catalogue::{Candidate, candidates};
pub use launches::Operands;
pub use problem::{Problem, Types};
