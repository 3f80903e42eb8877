//! CUDA graphs, and the recording of a stream's work into one, which CUDA calls stream capture.

use std::collections::{HashMap, HashSet};

use super::error::{CudaError, Result};
use super::process::Process;
use super::streams::{NON_BLOCKING, StreamId};
use super::work::Work;

#[derive(Default)]
pub struct Graphs {
    pub graphs: HashMap<u64, Graph>,
    /// Each executable graph, whose nodes are in the order in which they run.
    pub executables: HashMap<u64, Vec<Node>>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// This is present while the graph is being recorded.
    pub origin: Option<Origin>,
    /// A call that is forbidden during a recording was made.
    pub is_spoilt: bool,
}

/// How the recording of a graph began.
#[derive(Clone, Copy)]
pub struct Origin {
    pub stream: StreamId,
    pub thread: u64,
    pub mode: CaptureMode,
}

/// A `cudaStreamCaptureMode`, which each recording and each thread has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CaptureMode {
    #[default]
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

#[derive(Clone)]
pub struct Node {
    pub handle: u64,
    pub work: Work,
    pub dependencies: Vec<u64>,
    pub is_enabled: bool,
}

/// A point in a graph that is being recorded.
#[derive(Clone)]
pub struct Frontier {
    pub graph: u64,
    /// The nodes that the next one will depend on.
    pub nodes: Vec<u64>,
}

impl CaptureMode {
    pub fn numbered(number: u32) -> Result<Self> {
        match number {
            0 => Ok(Self::Global),
            1 => Ok(Self::ThreadLocal),
            2 => Ok(Self::Relaxed),
            _ => Err(CudaError::InvalidValue.because(format!("{number} is no cudaStreamCaptureMode"))),
        }
    }
}

impl Origin {
    /// Returns whether the recording forbids calls such as `cudaMalloc` to a thread that is in this mode.
    pub fn restricts(self, thread: u64, mode: CaptureMode) -> bool {
        if thread == self.thread {
            self.mode != CaptureMode::Relaxed && mode != CaptureMode::Relaxed
        } else {
            self.mode == CaptureMode::Global && mode == CaptureMode::Global
        }
    }
}

impl Graph {
    /// Returns the nodes in an order that suits their dependencies, and otherwise in the order of their making.
    pub fn in_order(&self) -> Result<Vec<Node>> {
        let mut ordered = Vec::new();
        let mut done = HashSet::new();
        while ordered.len() < self.nodes.len() {
            let before = ordered.len();
            for node in &self.nodes {
                if node.dependencies.iter().all(|other| done.contains(other)) && done.insert(node.handle) {
                    ordered.push(node.clone());
                }
            }
            if ordered.len() == before {
                return Err(CudaError::InvalidValue.because("the graph has a cycle"));
            }
        }
        Ok(ordered)
    }

    /// Returns whether every node is among `last`, or is one that another depends on.
    pub fn ends_in(&self, last: &[u64]) -> bool {
        let followed: HashSet<_> =
            self.nodes.iter().flat_map(|node| &node.dependencies).chain(last).collect();
        self.nodes.iter().all(|node| followed.contains(&node.handle))
    }
}

/// Returns the work of these nodes, which are in order.
pub fn work_of(nodes: &[Node]) -> Work {
    Work::Graph(nodes.iter().filter(|node| node.is_enabled).map(|node| node.work.clone()).collect())
}

impl Graphs {
    pub fn graph(&mut self, handle: u64) -> Result<&mut Graph> {
        self.graphs
            .get_mut(&handle)
            .ok_or_else(|| CudaError::InvalidValue.because("that graph does not exist"))
    }

    pub fn executable(&mut self, handle: u64) -> Result<&mut Vec<Node>> {
        let unknown = || CudaError::InvalidValue.because("that executable graph does not exist");
        self.executables.get_mut(&handle).ok_or_else(unknown)
    }

    /// Finds a node in an executable graph or, with `None`, in whichever graph has it.
    pub fn node_in(&mut self, executable: Option<u64>, handle: u64) -> Result<&mut Node> {
        match executable {
            Some(executable) => find_node(self.executable(executable)?, handle),
            None => find_node(self.graphs.values_mut().flat_map(|graph| &mut graph.nodes), handle),
        }
    }
}

pub fn find_node<'a>(nodes: impl IntoIterator<Item = &'a mut Node>, handle: u64) -> Result<&'a mut Node> {
    let found = nodes.into_iter().find(|node| node.handle == handle);
    found.ok_or_else(|| CudaError::InvalidValue.because("that node is not in the graph"))
}

impl Process<'_> {
    /// Adds a node to a graph, and returns its handle.
    pub fn add_node(&mut self, graph: u64, work: Work, dependencies: Vec<u64>) -> Result<u64> {
        let handle = self.new_handle();
        let graph = self.graphs.graph(graph)?;
        for &dependency in &dependencies {
            find_node(graph.nodes.iter_mut().rev(), dependency)?;
        }
        graph.nodes.push(Node { handle, work, dependencies, is_enabled: true });
        Ok(handle)
    }

    /// Returns whether a stream's work goes into a graph. The legacy stream cannot be used while that of a stream that it
    /// would wait for does.
    pub fn is_recording(&mut self, stream: StreamId) -> Result<bool> {
        if stream == StreamId::Legacy && self.spoil_recordings(|_, flags| flags & NON_BLOCKING == 0) {
            return Err(CudaError::StreamCaptureImplicit
                .because("it uses the legacy stream while another is captured"));
        }
        Ok(self.streams.stream(stream)?.recording.is_some())
    }

    pub fn record_work(&mut self, stream: StreamId, work: Work) -> Result {
        let Some(Frontier { graph, nodes }) = self.streams.stream(stream)?.recording.clone() else {
            return Ok(());
        };
        if self.graphs.graph(graph)?.is_spoilt {
            return Err(CudaError::StreamCaptureInvalidated.into());
        }
        let node = self.add_node(graph, work, nodes)?;
        self.streams.stream(stream)?.recording = Some(Frontier { graph, nodes: vec![node] });
        Ok(())
    }

    /// Refuses to wait for a stream, or with `None` for the device, while that is being recorded.
    pub fn check_may_wait(&mut self, stream: Option<StreamId>) -> Result {
        if let Some(stream) = stream
            && !self.is_recording(stream)?
        {
            return Ok(());
        }
        if self.spoil_recordings(|id, _| stream.is_none_or(|stream| stream == id)) {
            return Err(
                CudaError::StreamCaptureUnsupported.because("it waits for a stream that is being captured")
            );
        }
        Ok(())
    }

    /// Spoils the recordings of the streams that `is_affected` picks by their ids and flags. Returns whether there were any.
    fn spoil_recordings(&mut self, is_affected: impl Fn(StreamId, u32) -> bool) -> bool {
        let mut any = false;
        for (&id, stream) in &self.streams.streams {
            if let Some(frontier) = &stream.recording
                && is_affected(id, stream.flags)
                && let Some(graph) = self.graphs.graphs.get_mut(&frontier.graph)
            {
                graph.is_spoilt = true;
                any = true;
            }
        }
        any
    }
}
