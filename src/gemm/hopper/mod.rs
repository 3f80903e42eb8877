//! Generates GEMM kernels for Hopper from the templates in kernels/gemm/hopper/, and picks those worth measuring.
//!
//! The templates are PTX, so neither a GPU nor the CPU device needs a toolkit. Each kernel is for one problem.
//!
//! - A *tiling* says how the work is divided among blocks. It is what a candidate's name spells.
//! - *A* and *B* are `wgmma`'s operands. A comes in 64 rows for each warpgroup, and B in any multiple of 8. A is `lhs`,
//!   unless the tiling is *swapped*: a product with few rows then fills the tensor cores with the columns of `rhs`.
//! - A *step* is 128 bytes along k. A *stage* is the shared memory that holds one step of a tile's operands.
//! - A *split* divides k within a cluster, which adds up its own sums. *Parts* divide it among clusters, and a second
//!   kernel adds up theirs.
//! - The *rule* predicts each tiling's time, and the *shortlist* is the few that it expects to be fastest.

mod kernel;
mod launch;
mod model;
mod partials;
mod shortlist;
mod side;
mod tiling;

pub use kernel::Kernel;
pub use launch::steps;
pub use model::predicted_us;
pub use shortlist::shortlist;
pub use tiling::Tiling;

/// This stands for all the tilings' names in a message.
pub const NAMES: &str = "tile_*";
