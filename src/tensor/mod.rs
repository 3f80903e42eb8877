//! Element types, tensor files and layouts.

mod dtype;

pub use dtype::{DType, Number};
