//! What klab knows of one of the program's processes, and what it does at each of its events.
//!
//! A launching thread holds the hook's lock, and then takes the locks here. So no lock here may be held over a request
//! that changes allowances, except by a launching thread.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Selection;
use super::borders::BorderColours;
use super::choosing::{Choice, Chooser};
use super::cupti::{self, DriverCall, Subscription, Watched};
use super::graph::Graphs;
use super::im2col::Im2colMaps;
use super::launch::Origin;
use super::modules::Modules;
use super::pending::Pending;
use super::protocol::{GRAPH_LAUNCHES, Request, Stops, UNLIMITED};
use super::run::Run;
use super::thread::{Functions, Thread, out, text, word};
use super::{Result, refusal, stages};

pub struct Process {
    pub id: u64,
    pub functions: Functions,
    pub subscription: OnceLock<Subscription>,
    pub modules: Modules,
    pub graphs: Graphs,
    pub im2col_maps: Im2colMaps,
    pub border_colours: BorderColours,
    /// Only a launching thread locks this.
    pub chooser: Mutex<Chooser>,
    /// How many streams are recording a graph.
    recordings: AtomicU64,
    /// How many more launches belong to the capture in progress.
    pub steps_left: AtomicU64,
}

/// A launch's event, with everything that serving it needs.
pub struct Stop<'a, 't> {
    pub thread: &'a mut Thread<'t>,
    pub process: &'a Process,
    pub run: &'a Run<'a>,
    pub selection: &'a Selection,
}

impl Process {
    pub fn new(id: u64, dlsym: u64) -> Self {
        Self {
            id,
            functions: Functions::new(dlsym),
            subscription: OnceLock::new(),
            modules: Modules::default(),
            graphs: Graphs::default(),
            im2col_maps: Im2colMaps::default(),
            border_colours: BorderColours::default(),
            chooser: Mutex::default(),
            recordings: AtomicU64::new(0),
            steps_left: AtomicU64::new(0),
        }
    }

    /// Lists a kernel at its first launch, because a process that does not exit normally may never send its times.
    pub fn note_launch(&self, thread: &mut Thread, run: &Run, data: u64) -> Result<()> {
        let symbol = DriverCall::read(thread, data)?.symbol(thread)?;
        run.findings.lock().kernels.entry(symbol.clone()).or_default();
        thread.ask::<u64>(Request::Allow { symbol: symbol.into(), launches: UNLIMITED }).map(drop)
    }

    pub fn on_launch(
        &self,
        thread: &mut Thread,
        run: &Run,
        selection: &Selection,
        id: u32,
        data: u64,
    ) -> Result<()> {
        let call = DriverCall::read(thread, data)?;
        let mut stop = Stop { thread, process: self, run, selection };
        if GRAPH_LAUNCHES.contains(&id) {
            stages::on_graph_launch(&mut stop, &call)
        } else {
            stop.on_kernel_launch(&call)
        }
    }

    pub fn on_return(&self, thread: &mut Thread, selection: &Selection, id: u32, data: u64) -> Result<()> {
        /// A recording that was spoilt ends with this error.
        const CAPTURE_INVALIDATED: u32 = 901;
        let Some(watched) = cupti::watched(id) else { return Ok(()) };
        let call = DriverCall::read(thread, data)?;
        if !matches!((call.result(thread)?, watched), (0, _) | (CAPTURE_INVALIDATED, Watched::EndRecording)) {
            return Ok(());
        }
        let first = thread.read_word(call.params)?;
        match watched {
            Watched::Load => self.modules.record_load(thread, self.id, &call),
            Watched::Unload => {
                self.modules.record_unload(first);
                Ok(())
            }
            Watched::BeginRecording => {
                self.recordings.fetch_add(1, Ordering::SeqCst);
                self.update_stops(thread)
            }
            Watched::EndRecording => {
                self.recordings.update(Ordering::SeqCst, Ordering::SeqCst, |count| count.saturating_sub(1));
                self.update_stops(thread)
            }
            Watched::Instantiate | Watched::Update => {
                let executable =
                    if let Watched::Update = watched { first } else { thread.read_word(first)? };
                let graph = thread.read_word(call.params + 8)?;
                self.graphs.record(thread, selection, executable, graph)
            }
            Watched::SetNode(function) => {
                let params = thread.read(call.params, 24)?;
                self.graphs.set_node(thread, &call, first, params.u64(8), function, params.u64(16))
            }
            Watched::Alter => self.graphs.give_up(thread, &call, first),
            Watched::EncodeIm2col => self.im2col_maps.record(thread, &call),
            Watched::CreateTexture => self.border_colours.record(thread, &call),
            Watched::Destroy => self.graphs.forget(thread, first),
        }
    }

    /// While a graph is being recorded, only klab can tell whether a launch is real and so counts.
    pub fn update_stops(&self, thread: &mut Thread) -> Result<()> {
        let stops = if self.steps_left.load(Ordering::SeqCst) > 0 {
            Stops::All
        } else if self.recordings.load(Ordering::SeqCst) > 0 {
            Stops::UnlessUnlimited
        } else {
            Stops::WithoutAllowance
        };
        thread.ask::<u64>(Request::Stop { stops }).map(drop)
    }
}

impl Stop<'_, '_> {
    fn on_kernel_launch(&mut self, call: &DriverCall) -> Result<()> {
        let symbol = call.symbol(self.thread)?;
        let pending = Pending::from_call(self.thread, call, symbol.clone())?;
        let matters = self.selection.matches(&symbol) || self.process.steps_left.load(Ordering::SeqCst) > 0;
        if matters && self.is_recording(pending.stream)? {
            return Ok(());
        }
        let [choice] = self.choose(&[&symbol])?[..] else { return Ok(()) };
        if choice == Choice::Skip {
            return Ok(());
        }
        let launch = self.take(&pending, |thread| {
            let returned = thread.ask(Request::Resume)?;
            match DriverCall::read(thread, returned)?.result(thread)? {
                0 => Ok(()),
                error => Err(refusal(format!("the driver refused its launch, with error {error}"))),
            }
        });
        self.keep(choice, &symbol, launch)
    }

    pub fn is_recording(&mut self, stream: u64) -> Result<bool> {
        Ok(self.process.recordings.load(Ordering::SeqCst) > 0
            && self.thread.query("cuStreamIsCapturing", vec![word(stream), out()])? != Some(0))
    }

    /// Refuses to go on where waiting for the GPU would spoil a graph that is being recorded.
    pub fn check_nothing_records(&self) -> Result<()> {
        if self.process.recordings.load(Ordering::SeqCst) == 0 {
            return Ok(());
        }
        Err(refusal("another stream was recording a CUDA graph")
            .help("choose another launch with `--launch`"))
    }

    pub fn origin(&mut self) -> Result<Origin> {
        let cache = self.thread.call("getenv", vec![text("TRITON_CACHE_DIR")])?.value;
        let cache = self.thread.read_string(cache)?;
        Ok(Origin {
            triton_cache: (!cache.is_empty()).then(|| PathBuf::from(cache)),
            ..Origin::of_process(self.process.id)
        })
    }
}
