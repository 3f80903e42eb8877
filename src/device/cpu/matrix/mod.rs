//! What the matrix instructions and tensor copies compute, apart from how they reach memory.

mod arithmetic;
mod descriptor;
mod fragment;
mod product;
mod tensor_box;
pub mod tensor_map;

pub use descriptor::SharedMatrix;
pub use fragment::{Element, Fragment};
pub use product::{Product, Shape, Sparsity};
pub use tensor_box::{Piece, pieces};

/// Shared memory is swizzled in chunks of so many bytes, and matrices are fetched in them.
pub const CHUNK: usize = 16;

/// Permutes the chunks of each 128-byte line by the line's number, counted from `first_line`. `span` is in bytes.
#[inline(always)]
fn swizzled(address: u32, span: u32, first_line: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(first_line) << 4 & span.saturating_sub(1))
}
