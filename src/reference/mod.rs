//! Initial contents, expected values, comparisons and summaries, computed on the host. Pure.

mod compare;
mod survey;

pub use compare::{Comparison, Mismatch};
pub use survey::Survey;
