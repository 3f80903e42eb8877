//! The supervisor's profiler processes. Each stays warm from one save to the next, and at most one works at a time.

use std::collections::{BTreeSet, HashMap};
use std::process::ChildStdin;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::child::{self, Child, Exit, Spawned};
use super::profiler::EXIT_CODE_OVERDUE;
use super::protocol::{self, MessageId, Request, Response};
use super::shipping::Ledger;
use crate::blob::{Blob, ContentId};
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Gpu;
use crate::log::{LogFailure, Role};
use crate::memory_limit;
use crate::plan::Variant;
use crate::runner::{Probe, Tool};

/// Buffers count as large once they take this part of the GPU's memory. A worker keeps several copies of each.
const LARGE_PART: u64 = 16;
/// Probes leave a little memory behind, on the host and on the GPU, so a process is replaced after this many.
const PROBES_PER_PROCESS: u32 = 64;

/// Tells the profilers of one supervisor apart, so that a late message from one that was ended is ignored.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ProfilerId(u64);

/// A response that the supervisor must send to the client.
pub type Answer = Option<(MessageId, Response)>;

#[derive(Default)]
pub struct Profilers {
    processes: HashMap<Slot, Process>,
    working: Option<Working>,
    last_id: ProfilerId,
    /// These wait for processes that were killed.
    reapers: Vec<JoinHandle<()>>,
}

/// The tools that can share a process. CUPTI samples nothing in a process that has read counters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Counting,
    Sampling,
    Modelling,
}

struct Process {
    id: ProfilerId,
    child: Child,
    input: ChildStdin,
    ledger: Ledger,
    libraries: BTreeSet<ContentId>,
    probes: u32,
}

/// The probe that a process has not finished.
struct Working {
    slot: Slot,
    /// This is `None` once the client has been told that the probe is cancelled.
    request: Option<MessageId>,
    time_limit: Duration,
    is_large: bool,
}

/// Returns whether a worker that runs this variant may need the memory that idle profilers hold.
pub fn is_large(variant: &Variant, gpu: &Gpu) -> bool {
    variant.allocated_bytes() > gpu.memory / LARGE_PART
}

impl Slot {
    fn of(tool: Tool) -> Self {
        match tool {
            Tool::Counters | Tool::Timeline => Self::Counting,
            Tool::Stalls => Self::Sampling,
            Tool::Profile => Self::Modelling,
        }
    }
}

impl Profilers {
    /// Sends a probe to its process, which it starts if need be. `listener` hears that process's responses on another
    /// thread, and `None` when it has ended. Only the main thread may call this, and only while none is working.
    pub fn start(
        &mut self,
        request: Option<MessageId>,
        probe: Box<Probe>,
        blobs: Vec<Blob>,
        choice: &DeviceChoice,
        listener: impl Fn(ProfilerId, Option<Response>) + Send + 'static,
    ) -> Result<(), Failure> {
        let slot = Slot::of(probe.tool);
        // A library is never unloaded, so a new build of one needs a process that has loaded none.
        let libraries = BTreeSet::from_iter(probe.variant.libraries().map(|(_, image)| image.code));
        let is_stale =
            |process: &Process| !process.libraries.is_empty() && !libraries.is_subset(&process.libraries);
        if self.processes.get(&slot).is_some_and(is_stale) {
            self.processes.remove(&slot);
        }
        let mut process = match self.processes.remove(&slot) {
            Some(process) => process,
            None => self.spawn(choice, listener)?,
        };
        let is_large = is_large(&probe.variant, &probe.gpu);
        self.working = Some(Working { slot, request, time_limit: probe.time_limit, is_large });
        process.libraries.extend(libraries);
        process.probes += 1;
        let shipment = process.ledger.ship(blobs);
        process.send(&Request::Probe { probe, shipment });
        self.processes.insert(slot, process);
        Ok(())
    }

    /// Asks the probe to stop, and answers for it at once, so that the client never waits for a profiler.
    pub fn cancel(&mut self) -> Answer {
        let working = self.working.as_mut()?;
        self.processes.get_mut(&working.slot)?.send(&Request::Stop);
        Some((working.request.take()?, Response::Cancelled))
    }

    /// Kills the process that is still working, if one is.
    pub fn preempt(&mut self) -> Answer {
        let working = self.working.take()?;
        tracing::info!("ending a profiler, because other work has come");
        self.end(working.slot);
        Some((working.request?, Response::Cancelled))
    }

    /// Ends the processes that have opened the GPU, but for the one that `tool` uses, and waits until it is free.
    pub fn vacate_gpu(&mut self, tool: Option<Tool>) {
        for reaper in self.reapers.drain(..) {
            // A reaper only drops a child, and has nothing to report.
            let _ = reaper.join();
        }
        self.processes.retain(|slot, _| *slot == Slot::Modelling || Some(*slot) == tool.map(Slot::of));
    }

    /// Ends every process, and does not wait for them.
    pub fn dismiss(&mut self) -> Answer {
        let answer = self.preempt();
        for slot in Vec::from_iter(self.processes.keys().copied()) {
            self.end(slot);
        }
        answer
    }

    /// Takes in what a listener heard.
    pub fn hear(&mut self, sender: ProfilerId, response: Option<Response>) -> Answer {
        let (&slot, process) = self.processes.iter_mut().find(|(_, process)| process.id == sender)?;
        let working = self.working.take_if(|working| working.slot == slot);
        let time_limit = working.as_ref().map(|working| working.time_limit).unwrap_or_default();
        let response =
            response.unwrap_or_else(|| Response::Lost(why_ended(process.child.wait(), time_limit)));
        let is_spent = |working: &Working| working.is_large || process.probes >= PROBES_PER_PROCESS;
        if response.loses_worker() || working.as_ref().is_some_and(is_spent) {
            self.end(slot);
        }
        Some((working?.request?, response))
    }

    fn end(&mut self, slot: Slot) {
        if let Some(Process { mut child, .. }) = self.processes.remove(&slot) {
            child.kill();
            // Reaping waits for the driver to tear the context down, so another thread does it.
            self.reapers.retain(|reaper| !reaper.is_finished());
            self.reapers.push(thread::spawn(move || drop(child)));
        }
    }

    fn spawn(
        &mut self,
        choice: &DeviceChoice,
        listener: impl Fn(ProfilerId, Option<Response>) + Send + 'static,
    ) -> Result<Process, Failure> {
        let Spawned { child, input, mut output } = child::spawn_own(Role::Profiler)?;
        self.last_id.0 += 1;
        let id = self.last_id;
        thread::spawn(move || {
            while let Ok(response) = protocol::receive(&mut output) {
                listener(id, Some(response));
            }
            listener(id, None);
        });
        let mut process =
            Process { id, child, input, ledger: Ledger::default(), libraries: BTreeSet::new(), probes: 0 };
        process.send(&Request::Open { choice: Box::new(choice.clone()), spare: false });
        Ok(process)
    }
}

impl Process {
    fn send(&mut self, request: &Request) {
        // A process that has died is dealt with when its output ends.
        protocol::send(&mut self.input, request).or_log("write to a profiler");
    }
}

fn why_ended(Exit { code, report }: Exit, time_limit: Duration) -> Failure {
    let message = match code {
        Some(memory_limit::EXIT_CODE) => return memory_limit::error().into(),
        Some(EXIT_CODE_OVERDUE) => format!("klab stopped the profiler after {} s", time_limit.as_secs()),
        _ => format!("the profiler's process ended unexpectedly: {report}"),
    };
    Failure::unavailable(Diagnostic::error(Code::WorkerLost, message))
}
