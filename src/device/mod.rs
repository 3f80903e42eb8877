//! The devices that run kernels: NVIDIA GPUs (`cuda`), AMD GPUs (`hip`) and a PTX interpreter (`cpu`).
//!
//! Each is a *back end* behind the `Device` trait, and is given only plans that have been validated. A *module* is a
//! loaded file of kernels. A *command* is a launch, a copy or a fill. *Poison* is a byte pattern put in an output
//! before the launch, so that unwritten elements show. A *guard* is patterned memory on each side of a buffer, so that
//! stray writes show.

mod checks;
mod choice;
mod cpu;
mod cuda;
mod hip;
mod host;
mod host_libraries;
mod instruments;
mod interface;
mod library;
mod printing;
mod profiler;
mod replay;
mod streams;
mod timer;
mod turns;

pub use checks::BufferChecks;
pub use choice::{DeviceChoice, Sanitizer, open_cpu, open_cpu_for_replay};
pub use cpu::{Cpu, HostAllocation};
pub use cuda::{require_library as require_cuda_driver, start_libraries as start_cuda_libraries};
pub use host::{pattern_bytes, read_vec};
pub use host_libraries::{GemmCall, HostLibraries, no_libraries};
pub use instruments::{Instruments, StreamEvent};
pub use interface::{
    Address, Command, Contents, Control, Device, DeviceError, DeviceMemory, KernelId, KernelInfo, Launch,
    ModuleId, Result, TexelCopy, Values,
};
pub use library::{LIBRARY_CALL_OBSERVER, Library, LibraryCall, PluginLaunch, Stub};
pub use profiler::{Profiler, Recording, Watched};
pub use replay::{Reach, Replay, Start};
pub use streams::GUARD_BYTES;
pub use timer::{Sample, TimedLaunch, Timer};
pub use turns::{Purpose, Turns};

/// A unit test holds this while it uses the GPU, because a process has one context and one standard output.
#[cfg(test)]
pub static GPU_IN_TESTS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
