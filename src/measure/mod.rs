//! Statistics of timing samples, when to stop, and verdicts. Pure.

mod change;
#[cfg(test)]
mod noise;
mod summary;

pub use change::{Change, Verdict};
pub use summary::Summary;
