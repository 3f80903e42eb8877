//! Does what klab asks of a thread that is in a call.
//!
//! The addresses that klab sends are those that the program gave it. A bad one crashes the program here, as it would
//! in the real runtime.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use crate::connections::Connection;
use crate::protocol::{CALLBACK_ENDED, CALLBACK_THREAD, Request};
use crate::wire::{Wire, send};

const MAX_FRAMES: usize = 48;
const CALLBACK_STACK_BYTES: usize = 8 << 20;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;

unsafe extern "C" {
    static stdout: *mut c_void;
    fn backtrace(frames: *mut u64, capacity: c_int) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn fflush(file: *mut c_void) -> c_int;
    fn fwrite(bytes: *const c_void, size: usize, count: usize, file: *mut c_void) -> usize;
    fn mmap(
        at: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn munmap(at: *mut c_void, bytes: usize) -> c_int;
    safe fn _exit(code: c_int) -> !;
}

/// Serves requests until klab sends the call's result.
pub fn serve(connection: &mut Connection) -> io::Result<u64> {
    loop {
        let request = Request::get(connection)?;
        let klab = connection.get_ref();
        match request {
            Request::Read { ranges } => send(&read(&ranges), klab)?,
            Request::ReadText { address } => {
                // SAFETY: the program passed this address as a C string.
                send(&unsafe { CStr::from_ptr(address as _) }.to_bytes().to_vec(), klab)?;
            }
            // SAFETY: the program passed this range to be written.
            Request::Write { address, bytes } => unsafe { bytes.as_ptr().copy_to(address as _, bytes.len()) },
            Request::Keep { bytes } => send(&(bytes.leak().as_ptr() as u64), klab)?,
            Request::Map { path, bytes } => send(&map(&path, bytes).unwrap_or(0), klab)?,
            Request::Unmap { address, bytes } => {
                // SAFETY: `map` made this mapping, and the program has freed all that was in it.
                unsafe { munmap(address as _, bytes as usize) };
            }
            Request::Lookup { name } => {
                // SAFETY: klab ends the name with a zero.
                send(&(unsafe { dlsym(null_mut(), name.as_ptr().cast()) } as u64), klab)?
            }
            Request::Backtrace => {
                let mut frames = vec![0; MAX_FRAMES];
                // SAFETY: there is room for this many pointers.
                let count = unsafe { backtrace(frames.as_mut_ptr(), MAX_FRAMES as c_int) };
                frames.truncate(count as usize);
                send(&frames, klab)?;
            }
            Request::Start { function, args } => {
                std::thread::Builder::new().stack_size(CALLBACK_STACK_BYTES).spawn(move || {
                    invoke(function, args);
                    crate::forward(CALLBACK_ENDED.as_bytes(), &[], &[]);
                })?;
            }
            Request::Print { text } => {
                // SAFETY: the length is the text's own.
                unsafe { fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
            }
            Request::Exit { code } => exit(code),
            Request::Return { value } => return Ok(value),
        }
    }
}

/// Ends the program with its output flushed. Its destructors do not run, because they would call CUDA again.
pub fn exit(code: u8) -> ! {
    // SAFETY: `stdout` is the C library's own stream.
    unsafe { fflush(stdout) };
    _exit(code.into())
}

fn read(ranges: &[(u64, u64)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(address, length) in ranges.iter().filter(|(_, length)| *length > 0) {
        // SAFETY: the program passed this range to be read.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(address as _, length as usize) });
    }
    bytes
}

fn map(path: &[u8], bytes: u64) -> Option<u64> {
    let file = File::options().read(true).write(true).open(OsStr::from_bytes(path)).ok()?;
    // SAFETY: the system chooses the address, so nothing is replaced.
    let address =
        unsafe { mmap(null_mut(), bytes as usize, PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
    (address as isize != -1).then_some(address as u64)
}

fn invoke(function: u64, mut args: Vec<u64>) {
    args.resize(3, 0);
    crate::THREAD.set(Some(CALLBACK_THREAD));
    // SAFETY: the program passed this function as a callback. One that takes fewer arguments ignores the rest.
    unsafe {
        std::mem::transmute::<u64, unsafe extern "C" fn(u64, u64, u64)>(function)(args[0], args[1], args[2])
    };
}
