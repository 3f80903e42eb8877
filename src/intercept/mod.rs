//! Runs a program with the hook in it, and takes its launches.
//!
//! The *hook* is the library in hook/, which CUDA's driver loads into each of the program's processes. It stops a
//! thread at an event, and then makes the calls that klab sends, so all the logic is here. klab serves each event on a
//! thread of its own. With no GPU, `cpu` takes the launches from `exec` instead. `recorder` takes all the work of
//! one call of a Python function, so that it can be timed.

mod blocks;
mod borders;
mod choosing;
mod cpu;
mod cupti;
mod driver;
mod findings;
mod graph;
mod im2col;
pub mod image;
pub mod launch;
mod memory;
mod modules;
mod pending;
mod process;
#[allow(dead_code, reason = "the hook uses the rest")]
#[path = "../../hook/protocol.rs"]
mod protocol;
mod python;
mod reach;
mod recorder;
mod run;
mod selection;
mod snapshot;
mod stages;
pub mod tensor_map;
mod textures;
mod thread;
mod torch;
mod transfers;
pub mod triton;

pub use cpu::run_on_cpu;
pub use findings::{Findings, KernelTotal};
pub use launch::Capture;
pub use recorder::record;
pub use run::{Goal, run};
pub use selection::Selection;

use crate::diagnostic::{Code, Diagnostic};
use crate::exec::wire;

type Result<T> = std::result::Result<T, Diagnostic>;

/// Returns the reason why a launch cannot be captured.
fn refusal(reason: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::CannotCapture, reason)
}
