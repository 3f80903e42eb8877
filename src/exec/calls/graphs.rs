//! Building, changing and launching graphs.

use std::mem::discriminant;

use super::Table;
use super::copies::{PARAMETERS_3D_BYTES, read_copy_3d, take_copy, take_symbol_copy};
use crate::exec::caller::Caller;
use crate::exec::error::{CudaError, Result, unserved};
use crate::exec::graph::{Graph, Node, find_node, work_of};
use crate::exec::launch::geometry;
use crate::exec::process::Process;

use crate::exec::transfer::{Extent, Fill, Side};
use crate::exec::work::Work;
use crate::gpu::{Dim3, Geometry};

/// A list that is said to be longer has a count that the program never set.
const MAX_LISTED_NODES: u64 = 1 << 24;

pub const CALLS: Table = &[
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
    let number = match &process.graphs.node_in(None, node)?.work {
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

/// Takes the arguments that describe a node, of the kind that the function's name says. `old` is the geometry of a
/// launch that it replaces.
fn take_work(process: &mut Process, caller: &mut Caller, old: Option<Geometry>) -> Result<Work> {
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
        let mut geometry = geometry(Dim3(fields.ints(8)), Dim3(fields.ints(20)), fields.int(32).into());
        // A node's attributes, such as its cluster, are not among its parameters, so they stay.
        if let Some(Geometry { cluster, cooperative, carveout, .. }) = old {
            geometry = Geometry { cluster, cooperative, carveout, ..geometry };
        }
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
    let work = take_work(process, caller, None)?;
    let node = process.add_node(graph, work, dependencies)?;
    caller.write_word(out, node)
}

fn set_node(process: &mut Process, caller: &mut Caller) -> Result {
    let executable = caller.function.contains("Exec").then(|| caller.word());
    let handle = caller.word();
    let old = match &process.graphs.node_in(executable, handle)?.work {
        Work::Launch(launch) => Some(launch.geometry),
        _ => None,
    };
    let work = take_work(process, caller, old)?;
    let node = process.graphs.node_in(executable, handle)?;
    if discriminant(&node.work) != discriminant(&work) {
        return Err(CudaError::InvalidValue.because("the node is of another kind"));
    }
    node.work = work;
    Ok(())
}

fn set_enabled(process: &mut Process, caller: &mut Caller) -> Result {
    let [executable, node] = caller.words();
    process.graphs.node_in(Some(executable), node)?.is_enabled = caller.int() != 0;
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
