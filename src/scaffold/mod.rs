//! Writes a user's first workspace, for `klab new`: either a copy of a built-in example, or a draft for a kernel
//! file.
//!
//! A *draft* is a workspace that is guessed from a kernel's signature and code. All of its sizes are written in
//! terms of one var, `n`. A *trial* runs the draft on the CPU device to correct those sizes.

mod arguments;
mod draft;
mod examples;
mod files;
mod globals;
mod informed;
mod launch;
mod numba;
mod opening;
mod sizes;
mod source;
mod trial;
mod values;
mod variations;

pub use draft::{comment, yaml_scalar};
pub use examples::{examples, write_example};
pub use files::{Drafted, draft_workspace, is_kernel, path_from, workspace_for, write_workspace};
