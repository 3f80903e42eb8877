//! The CPU device, which executes PTX. docs/cpu-device.md says what it covers.
//!
//! `decode` turns a kernel into a `program` of *ops*, each of which runs on all 32 *lanes* of a warp at once.
//! `schedule` spreads the grid's *clusters* over the host's threads; a launch without clusters has one block
//! in each. A block's *rank* is its index in its cluster. `execute` runs the warps of a cluster, and reports
//! what they do to an *observer*, which is how `sanitize` and `profile` see a launch.
//!
//! An access is *strong* if it is atomic, volatile or has a memory order, so that threads may signal through
//! it. Any other access is *weak*.

mod alu;
mod decode;
mod device;
mod execute;
mod matrix;
mod memory;
mod modifiers;
mod module;
mod object;
mod observer;
mod parsed;
mod profile;
mod program;
mod refusal;
mod registers;
mod replay;
mod rows;
mod sampler;
mod sanitize;
mod schedule;
mod shared;
mod special;
mod tcgen05;
#[cfg(test)]
mod tests;
mod written;

pub use device::Cpu;
pub use memory::HostAllocation;
