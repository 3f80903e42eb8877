//! What the runner asks of a device.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::blob::{Blobs, ContentId};
use crate::diagnostic::Failure;
use crate::gpu::{Geometry, Occupancy, Resources};
use crate::kernel::Entry;
use crate::outcome::DeviceInfo;
use crate::plan::{Image, TensorMap};

pub type Address = u64;
pub type Result<T> = std::result::Result<T, DeviceError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(pub u64);

pub trait Device {
    fn info(&self) -> &DeviceInfo;

    /// Bytes of guard that each side of an allocation needs; 0 where every access is checked anyway.
    fn guard_bytes(&self) -> u64;

    /// For one launch, when the workspace sets none.
    fn default_timeout(&self) -> Duration;

    fn free_memory(&self) -> Result<u64>;

    /// 256-aligned. `label` is the buffer that fault messages name.
    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Address>;

    fn free(&mut self, address: Address);

    /// Like `read`, it takes any range within one allocation or module variable.
    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()>;

    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()>;

    fn load(&mut self, image: &Image, blobs: &Blobs) -> Result<ModuleId>;

    /// Its kernels go with it.
    fn unload(&mut self, module: ModuleId);

    fn kernel(&mut self, module: ModuleId, entry: &Entry) -> Result<KernelInfo>;

    /// The address and size of a module's variable.
    fn global(&mut self, module: ModuleId, symbol: &str) -> Result<(Address, u64)>;

    /// Puts a module's variables back as they were when it was loaded.
    fn reset_globals(&mut self, module: ModuleId) -> Result<()>;

    fn occupancy(&mut self, kernel: KernelId, geometry: &Geometry) -> Result<Occupancy>;

    fn encode_tensor_map(&mut self, map: &TensorMap, base: Address) -> Result<[u8; 128]>;

    /// Runs the commands in order, and waits for them.
    fn execute(&mut self, commands: &[Command], control: &Control) -> Result<()>;

    /// Device printf since the last call, bounded.
    fn take_printed(&mut self) -> String;
}

#[derive(Clone, Debug)]
pub struct KernelInfo {
    pub id: KernelId,
    pub resources: Resources,
    /// Equal for builds that execute the same instructions, whatever their comments and line numbers.
    pub machine_code: ContentId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Launch(Launch),
    Copy {
        to: Address,
        from: Address,
        bytes: u64,
    },
    /// The byte at address `a` becomes byte `a % 8` of the little-endian pattern. A `poison` fill leaves memory unwritten for a sanitizer.
    Fill {
        to: Address,
        bytes: u64,
        pattern: u64,
        poison: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub kernel: KernelId,
    pub geometry: Geometry,
    /// Packed at the entry's offsets.
    pub params: Vec<u8>,
    /// Launches on different streams may overlap.
    pub stream: u32,
}

pub struct Control<'a> {
    /// For one launch.
    pub timeout: Duration,
    /// Set when the work is no longer wanted. A device that can stop a launch does.
    pub cancelled: &'a AtomicBool,
    /// Told the fraction done, a few times a second, by a device that knows it.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

#[derive(Debug)]
pub enum DeviceError {
    Cancelled,
    Failed(Failure),
    /// Only a new process can use the device again.
    Lost(Failure),
}

impl From<Failure> for DeviceError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
