//! PTX text to a syntax tree, and the checks that need no assembler.

mod ast;
mod check;
mod clean;
mod cursor;
mod lexer;
mod operand;
mod parser;
mod scope;
#[cfg(test)]
mod tests;
mod variable;
mod vocabulary;

pub use ast::{
    Function, Guard, Instruction, Linkage, Location, Module, Operand, Position, Space, Statement, Variable,
};
pub use check::check;
pub use clean::clean;
pub use parser::parse;
pub use scope::{Scopes, Symbol};
pub use vocabulary::{OPCODES, type_bytes};
