//! Runs a CUDA program with its kernels on the CPU device, for `klab exec`. docs/exec.md says what it covers.
//!
//! A *stand-in* is a library with the name of one of NVIDIA's, such as `libcudart.so.13`, which klab writes and the
//! loader takes in its place. Each of its functions jumps to the *forwarder*, the library in forwarder/, which sends
//! the *call* to klab. `calls/` serves it, on a CPU device that belongs to the calling process.
//!
//! *Work* is what a program puts on a stream. It is done at once, in the order of the calls, but what follows a host
//! function waits for that.

mod allocations;
mod backtrace;
mod caller;
mod calls;
mod code;
mod compile;
mod elf;
mod error;
mod explain;
mod graph;
mod imports;
mod launch;
mod ordering;
mod process;
pub mod program;
#[allow(dead_code, reason = "the forwarder uses the rest")]
#[path = "../../forwarder/protocol.rs"]
mod protocol;
mod run;
mod shared_memory;
mod stand_ins;
mod streams;
mod textures;
mod transfer;
mod watcher;
#[path = "../../hook/wire.rs"]
pub mod wire;
mod work;

pub use compile::CompileOptions;
pub use run::{Ended, Options, built, run};
pub use watcher::{EncodedMap, WatchedLaunch, Watcher};
