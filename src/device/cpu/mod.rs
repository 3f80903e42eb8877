//! The CPU device: executes PTX.

mod alu;
mod registers;
