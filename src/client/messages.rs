//! The requests that a client serves, and the events that it reports while it serves them.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::dependencies::Dependencies;
use crate::diagnostic::Failure;
use crate::kernel::compile::{self, Compilation};
use crate::outcome::{Answer, DeviceInfo, Insight, Preview, VariantResult};
use crate::runner::{Job, Probe, Probed};

/// The identity of a request, which every event of that request repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(u64);

/// One piece of work for a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub kind: RequestKind,
}

/// What a request asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RequestKind {
    /// Opens the device, unless it is open already.
    Open,
    /// Compiles source text on the device's machine.
    Compile(Box<compile::Request>),
    /// Runs a job. `blobs` must hold every blob that its plan and its baseline name.
    Run { job: Box<Job>, blobs: Vec<Blob>, recovery: Recovery },
    /// Asks about a buffer of the last job.
    Preview(Preview),
    /// Gathers figures about a variant, in another process than jobs use. `blobs` must hold every blob that it names.
    Probe { probe: Box<Probe>, blobs: Vec<Blob> },
}

/// What the client does when a job loses its worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recovery {
    /// The variant that lost the worker keeps its failed result, and the others run in a new worker. If the baseline
    /// lost it, the job runs without the baseline.
    SkipCulprit,
    /// A job that ends with no results at all is run once more, unchanged.
    RepeatOnce,
}

/// Something that happened while a request was served.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub request: RequestId,
    pub kind: EventKind,
}

/// What an event reports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EventKind {
    /// The `--via` command printed this before klab started, such as Slurm's notice that the job is queued.
    LoginOutput(String),
    /// The link dropped for this reason, and the client connects again.
    Reconnecting(Failure),
    /// A new worker has opened the device.
    DeviceOpened(Box<DeviceInfo>),
    /// The job waits for another klab that uses the same GPU.
    WaitingForTurn,
    /// This fraction of the checked launch is done.
    Progress(f64),
    /// These are the job's results so far. More samples will follow.
    PartialResults(Results),
    /// A judge of the job's own plan has run, and used these files. The plan says nothing of those that it opens itself.
    Judged(Dependencies),
    /// Checking the baseline lost a worker, so the job goes on without it.
    BaselineDropped,
    /// The request has ended. This is its last event.
    Done(Result<Reply, Failure>),
}

/// What a request that succeeded gives. Each kind of request has its own kind of reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Opened(Box<DeviceInfo>),
    Compiled(Box<Compilation>),
    Finished(Results),
    Answer(Box<Answer>),
    Probed(Probed),
}

/// News of an inquiry into a launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inquiring {
    /// The CPU device has repeated this fraction of a launch.
    Progress(f64),
    Done(Result<Insight, Failure>),
}

/// One entry for each variant of a plan. It is `None` if the worker was lost before that variant ran.
pub type Results = Vec<Option<VariantResult>>;

impl RequestId {
    /// Returns an id that no other request of this process has.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Writes the start of this request to the log.
    pub(super) fn log_start(self, kind: &str) {
        tracing::debug!("request {} started: {kind}", self.0);
    }

    /// Writes the end of this request to the log.
    pub(super) fn log_end<T>(self, outcome: &Result<T, Failure>) {
        match outcome {
            Ok(_) => tracing::debug!("request {} succeeded", self.0),
            Err(failure) => tracing::debug!("request {} failed: {failure}", self.0),
        }
    }
}

impl Request {
    /// Makes a request with a new id.
    pub fn new(kind: RequestKind) -> Self {
        Self { id: RequestId::unique(), kind }
    }

    /// Has `serve` do the work. Gives this request's id to each event that it reports, and ends them with `Done`.
    pub(super) fn serve_with(
        self,
        on_event: &mut dyn FnMut(&Event),
        serve: impl FnOnce(RequestKind, &mut dyn FnMut(EventKind)) -> Result<Reply, Failure>,
    ) -> Result<Reply, Failure> {
        let request = self.id;
        request.log_start(self.kind.name());
        let outcome = serve(self.kind, &mut |kind| on_event(&Event { request, kind }));
        request.log_end(&outcome);
        on_event(&Event { request, kind: EventKind::Done(outcome.clone()) });
        outcome
    }
}

impl RequestKind {
    fn name(&self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Compile(_) => "compile",
            Self::Run { .. } => "job",
            Self::Preview(_) => "preview",
            Self::Probe { .. } => "probe",
        }
    }
}
