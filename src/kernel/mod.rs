//! Reads and compiles kernel files, and finds what they declare.
//!
//! An *image* is the bytes that a device loads: PTX, a cubin, an AMD code object or a shared library. An *artifact*
//! is an image with what it declares. An *entry* is one kernel in it. A *recipe* says how to build an artifact, and
//! a *request* is the part of that work that goes to a compiler. A *target* is what code was built for, such as
//! `sm_90a` or `gfx942`.
//!
//! Each file imports only those before it, whether directly or through a re-export here:
//!
//! 1. Data: `names`, `paths`, `provenance`, `cpp`, `triton_ir`, `triton`, `triton_call`, `artifact`, `source`,
//!    `target`, `lookup`, `instances`, `flags`, `compiler_log`, `request`, `reused`.
//!
//! 2. PTX: `ptx`, `ptx_version`, `flow`, `signature`, `line_info`, `declarations`, `inference`, `link`.
//!
//! 3. Compilers: `source_log`, `tool`, `rtc`, `imports`, `file_hooks`, `nvrtc_library`, `nvrtc`, `amd`, `compile`,
//!    `headers`.
//!
//! 4. Binaries: `cubin`, `sass`, `fatbin`, `library`, `read`, `nvidia_tools`.
//!
//! 5. Building: `attempt`, `cuda`, `jit`, `recipe`, `build_command`, `build`, `standalone`.

pub mod amd;
mod artifact;
mod attempt;
mod build;
mod build_command;
pub mod compile;
pub mod compiler_log;
pub mod cpp;
pub mod cubin;
mod cuda;
mod declarations;
pub mod fatbin;
mod file_hooks;
mod flags;
pub mod flow;
mod headers;
mod imports;
pub mod inference;
mod instances;
pub mod jit;
mod library;
mod line_info;
pub mod link;
mod lookup;
pub mod names;
mod nvidia_tools;
mod nvrtc;
pub mod nvrtc_library;
mod paths;
mod provenance;
pub mod ptx;
pub mod ptx_version;
mod read;
mod recipe;
mod request;
mod reused;
mod rtc;
pub mod sass;
mod signature;
mod source;
mod source_log;
mod standalone;
mod target;
#[cfg(test)]
mod tests;
mod tool;
mod triton;
mod triton_call;
mod triton_ir;

pub use artifact::{Artifact, Bounds, Declaration, Entry, Format, Global, Param, ParamType, SourceFile};
pub use build::{BUILD_OUTPUT, Builder};
pub use cuda::{NVCC_WHEELS, includers};
pub use library::{PLUGIN_PREFIX, SharedLibrary};
pub use nvidia_tools::{INSTALL_NVDISASM, add_resources, disassemble, disassemble_cubin};
pub use provenance::{CudaCompiler, Provenance};
#[cfg(test)]
pub use read::from_ptx;
pub use read::{from_image, is_gpu_binary};
pub use recipe::Recipe;
pub use request::{cached_compile, ptx_label};
pub use reused::Reused;
pub use source::{Language, Source};
pub use standalone::{OpenOptions, OpenedKernel, open};
pub use triton::{JitNumber, JitParameter, LaunchHints, Scratch, TensorDescriptor};
pub use triton_call::{Call, CallTensor, CallValue, is_python};
pub use triton_ir::Assumption;
