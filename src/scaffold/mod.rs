//! First workspaces: drafted from a kernel's signature, or copied from the built-in examples.

mod arguments;
mod draft;
mod examples;
mod files;
mod launch;
mod numba;
mod trial;

pub use examples::{examples, write_example};
pub use files::{is_kernel, workspace_for, workspace_text, write_workspace};
