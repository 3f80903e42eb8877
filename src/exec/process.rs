//! The state of CUDA in one of the program's processes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Condvar, Mutex};

use super::allocations::Allocations;
use super::caller::Caller;
use super::code::{Code, Registry};
use super::error::{CudaError, Result};
use super::graph::{CaptureMode, Graphs};
use super::ordering::Ordering;
use super::protocol::Request;
use super::run::Run;
use super::streams::Streams;
use super::textures::Textures;
use super::watcher::EncodedMap;
use super::work::Work;
use crate::device::{Command, Control, Cpu, Device, DeviceMemory};
use crate::gpu::{Dim3, Gpu};

/// Handles start here, so that none is taken for a null pointer or a default stream.
const FIRST_HANDLE: u64 = 0x1000;

pub struct SharedProcess<'a> {
    /// One call is served at a time.
    pub state: Mutex<Process<'a>>,
    pub callback_ended: Condvar,
}

pub struct Process<'a> {
    pub run: &'a Run<'a>,
    pub pid: u64,
    pub registry: Arc<Mutex<Registry>>,
    pub threads: HashMap<u64, Thread>,
    /// The address of each string that the program has been given.
    texts: HashMap<String, u64>,
    last_handle: u64,
    /// A host function is running on a thread of its own, and later work waits for it.
    pub is_in_callback: bool,
    /// The nodes of a graph that come after that function.
    pub queued: VecDeque<Work>,

    // `cudaDeviceReset` replaces the rest.
    pub device: Cpu,
    pub memory_budget: u64,
    pub allocations: Allocations,
    pub code: Code,
    pub streams: Streams,
    pub ordering: Ordering,
    pub graphs: Graphs,
    pub textures: Textures,
    /// The values that the program has set, and may read back.
    pub settings: HashMap<Setting, u64>,
    pub tensor_maps: HashMap<[u8; 128], EncodedMap>,
    /// After a kernel's fault, nearly every call fails with this, as on a GPU.
    pub fault: Option<CudaError>,
    /// What kernels have printed since the program last waited for the device.
    pub printed: String,
}

/// Something that a program sets, and may read back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Setting {
    DeviceFlags,
    CacheConfig,
    SharedMemConfig,
    Limit(u32),
    PoolAttribute(u32),
}

#[derive(Default)]
pub struct Thread {
    pub last_error: Option<CudaError>,
    /// The launches whose `<<<...>>>` has been evaluated, and whose arguments have not.
    pub configurations: Vec<Configuration>,
    pub capture_mode: CaptureMode,
}

pub struct Configuration {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared: u64,
    pub stream: u64,
}

impl<'a> SharedProcess<'a> {
    pub fn new(run: &'a Run<'a>, pid: u64, registry: Arc<Mutex<Registry>>) -> Self {
        Self { state: Mutex::new(Process::new(run, pid, registry)), callback_ended: Condvar::new() }
    }
}

impl<'a> Process<'a> {
    fn new(run: &'a Run<'a>, pid: u64, registry: Arc<Mutex<Registry>>) -> Self {
        let device = Cpu::new(run.options.gpu.clone());
        Self {
            run,
            pid,
            registry,
            threads: HashMap::new(),
            texts: HashMap::new(),
            last_handle: FIRST_HANDLE,
            is_in_callback: false,
            queued: VecDeque::new(),
            memory_budget: device.free_memory().unwrap_or_default(),
            device,
            allocations: Allocations::default(),
            code: Code::default(),
            streams: Streams::default(),
            ordering: Ordering::default(),
            graphs: Graphs::default(),
            textures: Textures::default(),
            settings: HashMap::new(),
            tensor_maps: HashMap::new(),
            fault: None,
            printed: String::new(),
        }
    }

    /// Frees everything on the device, as `cudaDeviceReset` does.
    pub fn reset(&mut self, caller: &mut Caller) -> Result {
        self.flush_printed(caller)?;
        let fresh = Self {
            texts: std::mem::take(&mut self.texts),
            last_handle: self.last_handle,
            ..Self::new(self.run, self.pid, self.registry.clone())
        };
        let mut shared = std::mem::replace(self, fresh).allocations.shared;
        shared.trim(caller)?;
        // The host's pointers to managed variables must lead to the new device's.
        let images = self.registry.lock().images_with_managed_variables();
        images.into_iter().try_for_each(|image| self.load(caller, image))
    }

    pub fn gpu(&self) -> &'a Gpu {
        &self.run.options.gpu
    }

    pub fn thread(&mut self, caller: &Caller) -> &mut Thread {
        self.threads.entry(caller.thread).or_default()
    }

    /// Returns a number that no other stream, event or graph of the process has had.
    pub fn new_handle(&mut self) -> u64 {
        self.last_handle += 16;
        self.last_handle
    }

    /// Returns the address in the program of a C string with this text.
    pub fn text_address(&mut self, caller: &mut Caller, text: &str) -> Result<u64> {
        if let Some(&address) = self.texts.get(text) {
            return Ok(address);
        }
        let address = caller.ask(Request::Keep { bytes: text.bytes().chain([0]).collect() })?;
        self.texts.insert(text.into(), address);
        Ok(address)
    }

    /// Has the program print what its kernels have.
    pub fn flush_printed(&mut self, caller: &mut Caller) -> Result {
        if self.printed.is_empty() {
            return Ok(());
        }
        caller.tell(Request::Print { text: std::mem::take(&mut self.printed).into() })
    }

    /// Executes a copy or a fill.
    pub fn execute(&mut self, command: Command) -> Result {
        let control =
            Control { timeout: Cpu::NO_TIMEOUT, cancelled: &AtomicBool::new(false), progress: &|_| {} };
        Ok(self.device.execute(&[command], &control)?)
    }
}
