//! Implements the expression language of workspaces.
//!
//! Text is parsed to an `Expr`. *Binding* looks up its names in a `Scope` and folds its constants, which gives either a
//! value or a `Formula`. A *formula* has a value for each element of a shape, and may read buffers. A *reduction* is a
//! `sum`, `maxof` or `minof` over a *counter*, and a *table* holds the values of a `cumsum` or a `filter`.
//!
//! A formula's *variables* are its indices and counters: the *flat index* `i`, an index for each axis, and the
//! counters of the enclosing reductions.
//!
//! Evaluation is on the CPU, one *chunk* of consecutive elements at a time. Each *lane* of a chunk is one element,
//! or one term of a reduction, as in SIMD; no warp is involved. A *column* holds one value for each lane. It is
//! *uniform* if they are all the same, and a *ramp* if they are the integers `start + lane * step`; neither form
//! stores its lanes. An *estimate* is a column with a bound on how far a kernel's rounding may move each value.
//!
//! Each file imports only files that come before it in this order:
//!
//! 1. Basics: `error`, `scope`, `operators`, `rounding`, `node`.
//! 2. Evaluation: `column`, `vectorised`, `load`, `chunking`, `estimate`, `memo`, `evaluator`, `reduce`, `table`.
//! 3. Parsing: `lexer`, `syntax`, `parser`.
//! 4. Binding: `formula`, `bind`, `packing`, `calls`, `expression`.
//!
//! Evaluation and binding are recursive, so `reduce` and `table` add methods to `Evaluator`, and `calls` to `Binder`.

mod bind;
mod calls;
mod chunking;
mod column;
mod error;
mod estimate;
mod evaluator;
mod expression;
mod formula;
mod lexer;
mod load;
mod memo;
mod node;
mod operators;
mod packing;
mod parser;
mod reduce;
mod rounding;
mod scope;
mod syntax;
mod table;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod vectorised;

pub use error::ExprError;
pub use expression::Expr;
pub use formula::Formula;
pub use rounding::{roundoff, summation_error};
pub use scope::{Array, Binding, Inputs, NoNames, Read, Scope, Value};
