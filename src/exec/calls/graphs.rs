//! Capturing, building, changing and launching graphs.

use std::mem::discriminant;

use super::Table;
use super::copies::{PARAMETERS_3D_BYTES, read_copy_3d, take_copy, take_symbol_copy};
use crate::exec::caller::Caller;
use crate::exec::error::{CudaError, Result, unserved};
use crate::exec::graph::{Frontier, Graph, Node, find_node, work_of};
use crate::exec::launch::geometry;
use crate::exec::process::Process;
use crate::exec::streams::StreamId;
use crate::exec::transfer::{Extent, Fill, Side};
use crate::exec::work::Work;
use crate::gpu::Dim3;

/// A list that is said to be longer has a count that the program never set.
const MAX_LISTED_NODES: u64 = 1 << 24;

pub const CALLS: Table = &[
    ("cudaStreamBeginCapture", begin_capture),
    ("cudaStreamEndCapture", end_capture),
    ("cudaStreamIsCapturing", capture_status),
    ("cudaStreamGetCaptureInfo", capture_info),
    ("cudaStreamGetCaptureInfo_v2", capture_info),
    ("cudaStreamGetCaptureInfo_v3", capture_info),
    ("cudaThreadExchangeStreamCaptureMode", exchange_mode),
    ("cudaGraphCreate", create),
    ("cudaGraphClone", create),
    ("cudaGraphDestroy", destroy),
    ("cudaGraphGetNodes", nodes),
    ("cudaGraphGetRootNodes", nodes),
    ("cudaGraphNodeGetType", node_type),
    ("cudaGraphAddDependencies", add_dependencies),
    ("cudaGraphAddKernelNode", add_node),
    ("cudaGraphAddMemcpyNode", add_node),
    ("cudaGraphAddMemcpyNode1D", add_node),
    ("cudaGraphAddMemcpyNodeToSymbol", add_node),
    ("cudaGraphAddMemcpyNodeFromSymbol", add_node),
    ("cudaGraphAddMemsetNode", add_node),
    ("cudaGraphAddHostNode", add_node),
    ("cudaGraphAddChildGraphNode", add_node),
    ("cudaGraphAddEmptyNode", add_node),
    ("cudaGraphAddEventRecordNode", add_node),
    ("cudaGraphKernelNodeSetParams", set_node),
    ("cudaGraphMemcpyNodeSetParams", set_node),
    ("cudaGraphMemcpyNodeSetParams1D", set_node),
    ("cudaGraphMemsetNodeSetParams", set_node),
    ("cudaGraphHostNodeSetParams", set_node),
    ("cudaGraphExecKernelNodeSetParams", set_node),
    ("cudaGraphExecMemcpyNodeSetParams", set_node),
    ("cudaGraphExecMemcpyNodeSetParams1D", set_node),
    ("cudaGraphExecMemsetNodeSetParams", set_node),
    ("cudaGraphExecHostNodeSetParams", set_node),
    ("cudaGraphNodeSetEnabled", set_enabled),
    ("cudaGraphInstantiate", instantiate),
    ("cudaGraphInstantiateWithFlags", instantiate),
    ("cudaGraphExecUpdate", update),
    ("cudaGraphExecDestroy", destroy_executable),
    ("cudaGraphUpload", |process, caller| process.graphs.executable(caller.word()).map(drop)),
    ("cudaGraphLaunch", launch),
];

fn begin_capture(process: &mut Process, caller: &mut Caller) -> Result {
    let stream = caller.stream();
    if stream == StreamId::Legacy {
        return Err(CudaError::StreamCaptureUnsupported.because("the legacy stream cannot be captured"));
    }
    if process.is_recording(stream)? {
        return Err(CudaError::IllegalState.because("the stream is being captured already"));
    }
    let graph = process.new_handle();
    process.graphs.graphs.insert(graph, Graph { origin: Some(stream), ..Graph::default() });
    process.streams.stream(stream)?.recording = Some(Frontier { graph, nodes: Vec::new() });
    Ok(())
}

fn end_capture(process: &mut Process, caller: &mut Caller) -> Result {
    let stream = caller.stream();
    let out = caller.word();
    let not_captured = || CudaError::IllegalState.because("the stream is not being captured");
    let last = process.streams.stream(stream)?.recording.clone().ok_or_else(not_captured)?;
    let graph = process.graphs.graph(last.graph)?;
    if graph.origin.take_if(|origin| *origin == stream).is_none() {
        return Err(CudaError::StreamCaptureUnmatched.because("the capture began in another stream"));
    }
    for stream in process.streams.streams.values_mut() {
        stream.recording.take_if(|frontier| frontier.graph == last.graph);
    }
    caller.write_word(out, 0)?;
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
    let new = caller.read(address, 4)?.int(0);
    let old = std::mem::replace(&mut process.thread(caller).capture_mode, new);
    caller.write_int(address, old)
}

fn create(process: &mut Process, caller: &mut Caller) -> Result {
    let out = caller.word();
    let handle = process.new_handle();
    let mut graph = Graph::default();
    if caller.function == "cudaGraphClone" {
        graph.nodes = process.graphs.graph(caller.word())?.nodes.clone();
        let handles: std::collections::HashMap<_, _> =
            graph.nodes.iter().map(|node| (node.handle, process.new_handle())).collect();
        for node in &mut graph.nodes {
            for handle in node.dependencies.iter_mut().chain([&mut node.handle]) {
                *handle = handles[handle];
            }
        }
    }
    process.graphs.graphs.insert(handle, graph);
    caller.write_word(out, handle)
}

fn destroy(process: &mut Process, caller: &mut Caller) -> Result {
    let handle = caller.word();
    process.graphs.graph(handle)?;
    process.graphs.graphs.remove(&handle);
    Ok(())
}

fn destroy_executable(process: &mut Process, caller: &mut Caller) -> Result {
    let handle = caller.word();
    process.graphs.executable(handle)?;
    process.graphs.executables.remove(&handle);
    Ok(())
}

fn nodes(process: &mut Process, caller: &mut Caller) -> Result {
    let [graph, out, count] = caller.words();
    let is_wanted = |node: &&Node| node.dependencies.is_empty() || !caller.function.contains("Root");
    let mut handles =
        Vec::from_iter(process.graphs.graph(graph)?.nodes.iter().filter(is_wanted).map(|node| node.handle));
    if out == 0 {
        return caller.write_word(count, handles.len() as u64);
    }
    let room = caller.read(count, 8)?.word(0);
    if room > MAX_LISTED_NODES {
        return Err(CudaError::InvalidValue
            .because(format!("its count is {room}, and must be the length of its list")));
    }
    caller.write_word(count, room.min(handles.len() as u64))?;
    handles.resize(room as usize, 0);
    caller.write(out, bytemuck::cast_slice(&handles))
}

fn node_type(process: &mut Process, caller: &mut Caller) -> Result {
    let [node, out] = caller.words();
    let number = match &process.graphs.node(node)?.work {
        Work::Launch(_) => 0,
        Work::Copy(_) => 1,
        Work::Fill(_) => 2,
        Work::Host { .. } => 3,
        Work::Graph(nodes) => 4 + u32::from(nodes.is_empty()),
        Work::Record(_) => 7,
    };
    caller.write_int(out, number)
}

fn add_dependencies(process: &mut Process, caller: &mut Caller) -> Result {
    let [graph, from, to] = caller.words();
    if caller.cuda_major() >= 13 {
        // The kinds of the edges only let a kernel start sooner.
        caller.word();
    }
    let count = caller.word();
    let nodes = &mut process.graphs.graph(graph)?.nodes;
    for (from, to) in caller.read_words(from, count)?.into_iter().zip(caller.read_words(to, count)?) {
        find_node(nodes.iter_mut(), from)?;
        find_node(nodes.iter_mut(), to)?.dependencies.push(from);
    }
    Ok(())
}

/// Takes the arguments that describe a node, of the kind that the function's name says.
fn take_work(process: &mut Process, caller: &mut Caller) -> Result<Work> {
    let name = caller.function.clone();
    if name.ends_with("1D") {
        return take_copy(caller);
    }
    if name.ends_with("Symbol") {
        return take_symbol_copy(process, caller);
    }
    let argument = caller.word();
    if name.contains("Kernel") {
        let fields = caller.read(argument, 56)?;
        if fields.word(48) != 0 {
            return Err(unserved(format!("the `extra` arguments of `{name}`")));
        }
        let geometry = geometry(Dim3(fields.ints(8)), Dim3(fields.ints(20)), fields.int(32).into());
        process.prepare_launch(caller, fields.word(0), geometry, fields.word(40)).map(Work::Launch)
    } else if name.contains("Memcpy") {
        read_copy_3d(process, &caller.read(argument, PARAMETERS_3D_BYTES)?)
    } else if name.contains("Memset") {
        let fields = caller.read(argument, 40)?;
        let [address, pitch, _, width, height] = fields.words(0);
        let [value, size] = fields.ints(16);
        if ![1, 2, 4].contains(&size) {
            return Err(CudaError::InvalidValue.because("an element has 1, 2 or 4 bytes"));
        }
        let pattern =
            u64::from_le_bytes(std::array::from_fn(|byte| value.to_le_bytes()[byte % size as usize]));
        let extent = Extent([width.saturating_mul(size.into()), height, 1]);
        Ok(Work::Fill(Fill { to: Side::pitched(address, pitch, height), extent, pattern }))
    } else if name.contains("Host") {
        let [function, data] = caller.read(argument, 16)?.words(0);
        Ok(Work::Host { function, args: vec![data] })
    } else if name.contains("Child") {
        Ok(work_of(&process.graphs.graph(argument)?.in_order()?))
    } else if name.contains("EventRecord") {
        process.streams.event(argument).map(|_| Work::Record(argument))
    } else {
        Ok(Work::Graph(Vec::new()))
    }
}

fn add_node(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, graph, dependencies, count] = caller.words();
    let dependencies = caller.read_words(dependencies, count)?;
    let work = take_work(process, caller)?;
    let node = process.add_node(graph, work, dependencies)?;
    caller.write_word(out, node)
}

fn set_node(process: &mut Process, caller: &mut Caller) -> Result {
    let executable = caller.function.contains("Exec").then(|| caller.word());
    let handle = caller.word();
    let work = take_work(process, caller)?;
    let node = match executable {
        Some(executable) => find_node(process.graphs.executable(executable)?, handle)?,
        None => process.graphs.node(handle)?,
    };
    if discriminant(&node.work) != discriminant(&work) {
        return Err(CudaError::InvalidValue.because("the node is of another kind"));
    }
    node.work = work;
    Ok(())
}

fn set_enabled(process: &mut Process, caller: &mut Caller) -> Result {
    let [executable, node] = caller.words();
    find_node(process.graphs.executable(executable)?, node)?.is_enabled = caller.int() != 0;
    Ok(())
}

fn instantiate(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, graph] = caller.words();
    let nodes = process.graphs.graph(graph)?.in_order()?;
    let handle = process.new_handle();
    process.graphs.executables.insert(handle, nodes);
    caller.write_word(out, handle)
}

fn update(process: &mut Process, caller: &mut Caller) -> Result {
    const TOPOLOGY_CHANGED: u32 = 2;
    let [executable, graph, third, fourth] = caller.words();
    let new = process.graphs.graph(graph)?.in_order()?;
    let old = process.graphs.executable(executable)?;
    let shape = |nodes: &[Node]| {
        let position = |handle: &u64| nodes.iter().position(|node| node.handle == *handle);
        let of_node =
            |node: &Node| (discriminant(&node.work), Vec::from_iter(node.dependencies.iter().map(position)));
        Vec::from_iter(nodes.iter().map(of_node))
    };
    let fits = shape(old) == shape(&new);
    let result = if fits { 0 } else { TOPOLOGY_CHANGED };
    if caller.cuda_major() >= 12 {
        caller.write_optional(third, bytemuck::bytes_of(&[u64::from(result), 0, 0]))?;
    } else {
        caller.write_optional(third, [0; 8])?;
        caller.write_optional(fourth, result.to_le_bytes())?;
    }
    if !fits {
        return Err(CudaError::GraphExecUpdateFailure.into());
    }
    for (old, new) in old.iter_mut().zip(new) {
        old.work = new.work;
    }
    Ok(())
}

fn launch(process: &mut Process, caller: &mut Caller) -> Result {
    let work = work_of(process.graphs.executable(caller.word())?);
    let stream = caller.stream();
    process.submit(caller, stream, work)
}
