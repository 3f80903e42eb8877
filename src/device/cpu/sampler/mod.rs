//! Models a GPU's texture unit: which texels a fetch reads, and how it blends them.
//!
//! The CUDA programming guide gives the formulas and not their rounding. The rules here were fitted to what an H200 gave,
//! and tests/data/textures holds a recording that checks them bit for bit.

mod axis;
mod cube;
mod filter;
mod footprint;
mod reciprocal;
mod texel;

pub use axis::{Axis, Neighbours};
pub use cube::cube_face;
pub use filter::{Sample, blend};
pub use footprint::{footprint, gathered};
pub use texel::Texel;

/// The weights of a fetch are whole numbers that add up to this.
pub const FULL_WEIGHT: u32 = 1 << WEIGHT_BITS;
const WEIGHT_BITS: u32 = 8;
