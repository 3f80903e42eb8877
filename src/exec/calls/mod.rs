//! Serves the functions of the stand-ins. Each file has a family of them, in a table by name.
//!
//! A handler takes the call's arguments in the order of the function's C declaration.

mod arrays;
mod copies;
mod device;
mod driver;
mod graphs;
mod kernels;
mod memory;
mod properties;
mod registration;
mod stream_capture;
mod streams;
mod textures;

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::caller::{self, Caller};
use super::error::{CallError, CudaError, Result, unserved};
use super::process::{Process, SharedProcess};
use super::protocol::{CALLBACK_ENDED, CALLBACK_THREAD, Request};
use super::stand_ins::DRIVER;

type Handler = fn(&mut Process, &mut Caller) -> Result;
type Table = &'static [(&'static str, Handler)];

/// How often a call that waits for a callback looks whether the program is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The functions that do not use the device. They work after a fault, and few wait for callbacks.
const HOST_ONLY: [Table; 2] = [registration::CALLS, device::HOST_ONLY_CALLS];
const WITH_DEVICE: [Table; 10] = [
    arrays::CALLS,
    copies::CALLS,
    device::CALLS,
    driver::CALLS,
    graphs::CALLS,
    kernels::CALLS,
    memory::CALLS,
    stream_capture::CALLS,
    streams::CALLS,
    textures::CALLS,
];

#[derive(Clone, Copy)]
struct Function {
    handler: Handler,
    uses_device: bool,
}

static FUNCTIONS: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| {
    let mut all = HashMap::new();
    for (tables, uses_device) in [(&HOST_ONLY[..], false), (&WITH_DEVICE[..], true)] {
        all.extend(
            tables
                .iter()
                .copied()
                .flatten()
                .map(|&(name, handler)| (name, Function { handler, uses_device })),
        );
    }
    all
});

/// Lists the functions of the driver that klab serves.
pub fn driver_functions() -> impl Iterator<Item = &'static str> {
    driver::CALLS.iter().map(|(name, _)| *name).filter(|name| !name.starts_with("cuda"))
}

/// Serves one call. An error means that the connection is of no more use.
pub fn serve(shared: &SharedProcess, caller: &mut Caller) -> Result {
    let mut process = shared.state.lock();
    let served = if caller.function == CALLBACK_ENDED {
        end_callback(shared, &mut process, caller)
    } else {
        dispatch(shared, &mut process, caller)
    };
    let error = match served {
        Ok(()) => return caller.tell(Request::Return { value: caller.result }),
        Err(CallError::Returns(error)) => error,
        Err(CallError::Refused(error, reason)) => {
            process.warn(caller, error, &reason)?;
            error
        }
        Err(CallError::Stops(failure)) => {
            let code = failure.status.exit_code();
            process.flush_printed(caller)?;
            process.report_stop(caller, failure)?;
            return caller.tell(Request::Exit { code });
        }
        Err(CallError::Gone) => return Err(CallError::Gone),
    };
    if error != CudaError::NotReady && caller.library != DRIVER {
        process.thread(caller).last_error = Some(error);
    }
    caller.tell(Request::Return { value: error as u64 })
}

/// Has the thread of a host function that has ended do the rest of its graph.
fn end_callback(shared: &SharedProcess, process: &mut Process, caller: &mut Caller) -> Result {
    process.is_in_callback = false;
    shared.callback_ended.notify_all();
    caller.function = "cudaGraphLaunch".into();
    process.perform_queued(caller)
}

fn dispatch(shared: &SharedProcess, process: &mut MutexGuard<Process>, caller: &mut Caller) -> Result {
    process.code.last_kernel = None;
    if caller.library == DRIVER {
        driver::check_caller(process, caller)?;
    }
    let Some(&function) = FUNCTIONS.get(caller.function.as_str()) else {
        return Err(unserved(format!("`{}`", caller.function)));
    };
    let is_reset = matches!(caller.function.as_str(), "cudaDeviceReset" | "cudaThreadExit");
    if function.uses_device || is_reset {
        if caller.thread == CALLBACK_THREAD {
            return Err(CudaError::NotPermitted.because("a host function in a stream may not call CUDA"));
        }
        if process.is_in_callback && caller.function.ends_with("Query") {
            return Err(CudaError::NotReady.into());
        }
        wait_while(shared, process, caller, |process| process.is_in_callback)?;
    } else if caller.function == "__cudaUnregisterFatBinary" && caller.thread != CALLBACK_THREAD {
        // The program is ending, and the rest of a graph would otherwise go unchecked.
        wait_while(shared, process, caller, |process| !process.queued.is_empty())?;
    }
    if function.uses_device
        && let Some(fault) = process.fault
    {
        return Err(fault.into());
    }
    stream_capture::check_call(process, caller)?;
    (function.handler)(process, caller)
}

/// Waits for host functions to end, for as long as `is_busy` holds and the program is there.
fn wait_while(
    shared: &SharedProcess,
    process: &mut MutexGuard<Process>,
    caller: &Caller,
    is_busy: fn(&Process) -> bool,
) -> Result {
    while is_busy(process) {
        if shared.callback_ended.wait_for(process, POLL_INTERVAL).timed_out()
            && caller::is_closed(caller.socket())
        {
            return Err(CallError::Gone);
        }
    }
    Ok(())
}

/// Serves a function that has nothing to do on this device, such as one that tunes a cache.
fn nothing_to_do(_: &mut Process, _: &mut Caller) -> Result {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_served_function_is_exported_and_served_once() {
        let exported: Vec<_> =
            include_str!("../../../assets/runtime-functions.txt").split_whitespace().collect();
        for name in FUNCTIONS.keys() {
            assert!(exported.contains(name) || driver_functions().any(|other| other == *name), "{name}");
        }
        assert_eq!(
            FUNCTIONS.len(),
            HOST_ONLY.iter().chain(&WITH_DEVICE).map(|table| table.len()).sum::<usize>()
        );
    }
}
