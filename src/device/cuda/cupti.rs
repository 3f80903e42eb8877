//! Collects CUPTI's activity records, which hold the GPU's own timestamps for each kernel's start and end.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use cudarc::cupti::sys::{CUpti_ActivityKernel9, CUpti_ActivityKind};
use libloading::Library;
use parking_lot::Mutex;

use super::calibration::spin;
use super::libraries::{loader_message, start_first};
use super::queue::Queue;
use crate::device::streams::INTERNAL_TIMEOUT;
use crate::diagnostic::Failure;
use crate::log::LogFailure;
use crate::toolkit::cuda::{self, Install, Platform};

const BUFFER_WORDS: usize = 1 << 15;
/// The kind of record that klab asks for. The plain `KERNEL` kind serialises launches, and reads 1.5 µs too high.
const CONCURRENT_KERNEL: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
const FLUSH_FORCED: u32 = 1;

type NextRecord = unsafe extern "C" fn(*mut u8, usize, *mut *mut u32) -> u32;
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type U32Function = unsafe extern "C" fn(u32) -> u32;

// These are global because CUPTI passes no user data to its callbacks.
static NEXT_RECORD: Mutex<Option<NextRecord>> = Mutex::new(None);
static RECORDS: Mutex<Vec<Record>> = Mutex::new(Vec::new());

/// The start and end of one kernel, in nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    /// The correlation id and the grid id, which together sort records into launch order.
    launch_order: (u32, i64),
    pub start: u64,
    pub end: u64,
}

impl Record {
    /// Returns whether CUPTI could take the timestamps. Otherwise it leaves zeros.
    pub fn is_valid(&self) -> bool {
        self.start > 0 && self.end >= self.start
    }
}

/// The installed copies of CUPTI.
#[derive(Default)]
pub struct FoundCopies {
    installs: Vec<Install>,
    /// The likeliest copy, which is held only to keep it loaded.
    _loaded: Option<Library>,
}

/// A copy of CUPTI that has started.
pub struct Cupti {
    pub path: PathBuf,
    enable: U32Function,
    disable: U32Function,
    flush: U32Function,
    library: &'static Library,
    tracing: bool,
}

impl FoundCopies {
    /// Lists the copies, and loads the likeliest. This is slow, so a worker does it while the driver starts.
    pub fn search() -> Self {
        let installs = cuda::libraries("cupti", None);
        let _loaded = start_first(&installs, Platform::here(None), load).ok();
        Self { installs, _loaded }
    }
}

fn load(path: &Path) -> Result<Library, String> {
    // SAFETY: loading CUPTI runs only its own initialisers.
    unsafe { Library::new(path) }.map_err(loader_message)
}

impl Cupti {
    /// Starts the first copy that records a kernel. The error says why none can be used.
    pub fn start(found: FoundCopies, platform: Platform, queue: &mut Queue) -> Result<Self, String> {
        let mut failed: Option<Self> = None;
        start_first(&found.installs, platform, |path| {
            if let Some(earlier) = failed.take() {
                earlier.detach();
            }
            let mut cupti = Self::attach(path)?;
            match cupti.prove(queue) {
                Ok(()) => Ok(cupti),
                Err(why) => {
                    cupti.set_tracing(false).or_log("stop CUPTI's tracing");
                    failed = Some(cupti);
                    Err(why)
                }
            }
        })
    }

    fn attach(path: &Path) -> Result<Self, String> {
        type Register = unsafe extern "C" fn(BufferRequested, BufferCompleted) -> u32;
        // The library is never unloaded, because the driver calls into it from now on.
        let library = &*Box::leak(Box::new(load(path)?));
        // SAFETY: the signatures are those of cupti_activity.h, and the callbacks are sound on any thread.
        unsafe {
            let u32_function =
                |name: &str| library.get::<U32Function>(name).map(|symbol| *symbol).map_err(loader_message);
            let cupti = Self {
                path: path.into(),
                enable: u32_function("cuptiActivityEnable")?,
                disable: u32_function("cuptiActivityDisable")?,
                flush: u32_function("cuptiActivityFlushAll")?,
                library,
                tracing: false,
            };
            *NEXT_RECORD.lock() = Some(*library.get("cuptiActivityGetNextRecord").map_err(loader_message)?);
            let register =
                library.get::<Register>("cuptiActivityRegisterCallbacks").map_err(loader_message)?;
            check_status(register(on_buffer_requested, on_buffer_completed)).map(|()| cupti)
        }
    }

    /// Starts tracing, and checks that a kernel is recorded. Under another profiler, in some sandboxes, or on a GPU that
    /// is newer than itself, CUPTI may start and then record nothing.
    fn prove(&mut self, queue: &mut Queue) -> Result<(), String> {
        self.set_tracing(true)?;
        let launched = spin(queue, 0).and_then(|()| queue.main.wait(INTERNAL_TIMEOUT));
        launched.map_err(|error| Failure::from(error).to_string())?;
        if self.take()?.iter().any(Record::is_valid) {
            Ok(())
        } else {
            Err("it records no kernels here".into())
        }
    }

    /// Leaves the driver, which serves only one copy at a time.
    fn detach(self) {
        // SAFETY: the call takes no arguments. It needs the GPU to be idle and the records flushed, as `prove` left them.
        let status = unsafe {
            self.library.get::<unsafe extern "C" fn() -> u32>("cuptiFinalize").map(|finalize| finalize())
        };
        status.map_err(loader_message).and_then(check_status).or_log("detach CUPTI");
    }

    pub fn set_tracing(&mut self, enabled: bool) -> Result<(), String> {
        if self.tracing != enabled {
            // SAFETY: both take an activity kind.
            check_status(unsafe {
                if enabled { (self.enable)(CONCURRENT_KERNEL) } else { (self.disable)(CONCURRENT_KERNEL) }
            })?;
            self.tracing = enabled;
        }
        Ok(())
    }

    /// Returns the records of the kernels that have ended since the last call, in launch order.
    pub fn take(&self) -> Result<Vec<Record>, String> {
        // SAFETY: the call takes flags.
        check_status(unsafe { (self.flush)(FLUSH_FORCED) })?;
        let mut records = std::mem::take(&mut *RECORDS.lock());
        records.sort_unstable();
        Ok(records)
    }
}

fn check_status(code: u32) -> Result<(), String> {
    if code == 0 { Ok(()) } else { Err(format!("CUPTI returned error {code}")) }
}

/// Gives CUPTI an empty buffer to write records in.
unsafe extern "C" fn on_buffer_requested(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let words = Box::<[u64]>::new_uninit_slice(BUFFER_WORDS);
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe { (*buffer, *bytes, *max_records) = (Box::into_raw(words).cast(), BUFFER_WORDS * 8, 0) };
}

/// Moves the kernel records of a filled buffer to `RECORDS`, and frees the buffer.
unsafe extern "C" fn on_buffer_completed(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _bytes: usize,
    valid_bytes: usize,
) {
    let next_record = *NEXT_RECORD.lock();
    let mut records = RECORDS.lock();
    let mut record = null_mut();
    // SAFETY: the buffer is one that `on_buffer_requested` made. A record starts with its kind, and the fields read here
    // have kept their places in every version of the kernel record since CUDA 12.0.
    unsafe {
        while next_record.is_some_and(|next| next(buffer, valid_bytes, &mut record) == 0) {
            if *record == CONCURRENT_KERNEL {
                let kernel = record.cast::<CUpti_ActivityKernel9>();
                let launch_order = ((*kernel).correlationId, (*kernel).gridId);
                records.push(Record { launch_order, start: (*kernel).start, end: (*kernel).end });
            }
        }
        drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(
            buffer.cast::<std::mem::MaybeUninit<u64>>(),
            BUFFER_WORDS,
        )));
    }
}
