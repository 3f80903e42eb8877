//! Recording a stream's work into a graph.

use super::Table;
use crate::exec::caller::Caller;
use crate::exec::error::{CudaError, Result, unserved};
use crate::exec::graph::{CaptureMode, Frontier, Graph, Origin};
use crate::exec::process::Process;
use crate::exec::streams::StreamId;

pub const CALLS: Table = &[
    ("cudaStreamBeginCapture", begin_capture),
    ("cudaStreamEndCapture", end_capture),
    ("cudaStreamIsCapturing", capture_status),
    ("cudaStreamGetCaptureInfo", capture_info),
    ("cudaStreamGetCaptureInfo_v2", capture_info),
    ("cudaStreamGetCaptureInfo_v3", capture_info),
    ("cudaThreadExchangeStreamCaptureMode", exchange_mode),
];

/// The functions that take effect at once, so that a graph would not repeat them. CUDA calls them potentially unsafe.
const UNSAFE_IN_CAPTURE: [&str; 8] = [
    "cudaMalloc",
    "cudaMallocPitch",
    "cudaMalloc3D",
    "cudaMallocManaged",
    "cudaMallocHost",
    "cudaHostAlloc",
    "cudaFree",
    "cudaFreeHost",
];

/// Refuses a call that a capture in progress forbids, and spoils that capture.
pub fn check_call(process: &mut Process, caller: &Caller) -> Result {
    if !UNSAFE_IN_CAPTURE.contains(&caller.function.as_str()) {
        return Ok(());
    }
    let mode = process.thread(caller).capture_mode;
    let mut is_forbidden = false;
    for graph in process.graphs.graphs.values_mut() {
        if graph.origin.is_some_and(|origin| origin.restricts(caller.thread, mode)) {
            graph.is_spoilt = true;
            is_forbidden = true;
        }
    }
    if is_forbidden {
        return Err(CudaError::StreamCaptureUnsupported
            .because("it allocates or frees memory while a stream is being captured"));
    }
    Ok(())
}

fn begin_capture(process: &mut Process, caller: &mut Caller) -> Result {
    let stream = caller.stream();
    let mode = CaptureMode::numbered(caller.int())?;
    if stream == StreamId::Legacy {
        return Err(CudaError::StreamCaptureUnsupported.because("the legacy stream cannot be captured"));
    }
    if process.is_recording(stream)? {
        return Err(CudaError::IllegalState.because("the stream is being captured already"));
    }
    let graph = process.new_handle();
    let origin = Origin { stream, thread: caller.thread, mode };
    process.graphs.graphs.insert(graph, Graph { origin: Some(origin), ..Graph::default() });
    process.streams.stream(stream)?.recording = Some(Frontier { graph, nodes: Vec::new() });
    Ok(())
}

fn end_capture(process: &mut Process, caller: &mut Caller) -> Result {
    let stream = caller.stream();
    let out = caller.word();
    let not_captured = || CudaError::IllegalState.because("the stream is not being captured");
    let last = process.streams.stream(stream)?.recording.clone().ok_or_else(not_captured)?;
    let graph = process.graphs.graph(last.graph)?;
    let Some(origin) = graph.origin.take_if(|origin| origin.stream == stream) else {
        return Err(CudaError::StreamCaptureUnmatched.because("the capture began in another stream"));
    };
    for stream in process.streams.streams.values_mut() {
        stream.recording.take_if(|frontier| frontier.graph == last.graph);
    }
    caller.write_word(out, 0)?;
    if origin.thread != caller.thread && origin.mode != CaptureMode::Relaxed {
        return Err(CudaError::StreamCaptureWrongThread.because("the capture began in another thread"));
    }
    if graph.is_spoilt {
        return Err(CudaError::StreamCaptureInvalidated.into());
    }
    if !graph.ends_in(&last.nodes) {
        return Err(
            CudaError::StreamCaptureUnjoined.because("the stream has not waited for all the captured work")
        );
    }
    caller.write_word(out, last.graph)
}

/// Takes a stream and writes its `cudaStreamCaptureStatus`. Returns its place in its graph, if it has one.
fn write_status(process: &mut Process, caller: &mut Caller) -> Result<Option<Frontier>> {
    let frontier = process.streams.stream(caller.stream())?.recording.clone();
    let status = match &frontier {
        None => 0,
        Some(frontier) => 1 + u32::from(process.graphs.graph(frontier.graph)?.is_spoilt),
    };
    let out = caller.word();
    caller.write_int(out, status)?;
    Ok(frontier)
}

fn capture_status(process: &mut Process, caller: &mut Caller) -> Result {
    write_status(process, caller).map(drop)
}

fn capture_info(process: &mut Process, caller: &mut Caller) -> Result {
    let Some(Frontier { graph, .. }) = write_status(process, caller)? else { return Ok(()) };
    let [id, out_graph, dependencies] = caller.words();
    caller.write_optional(id, graph.to_le_bytes())?;
    if caller.cuda_major() < 13 && !caller.function.contains("_v") {
        return Ok(());
    }
    if dependencies != 0 {
        return Err(unserved(format!("the dependencies of `{}`", caller.function)));
    }
    caller.write_optional(out_graph, graph.to_le_bytes())
}

fn exchange_mode(process: &mut Process, caller: &mut Caller) -> Result {
    let address = caller.word();
    let new = CaptureMode::numbered(caller.read(address, 4)?.int(0))?;
    let old = std::mem::replace(&mut process.thread(caller).capture_mode, new);
    caller.write_int(address, old as u32)
}
