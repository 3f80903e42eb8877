//! klab's end of the stream to a supervisor.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::ChildStdin;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::child::{self, Child};
use super::protocol::{self, Request, Response, Ticket};
use super::shipping::Ledger;
use crate::blob::Blob;
use crate::device::Choice;
use crate::diagnostic::{Diagnostic, Failure};
use crate::kernel::compile::{self, Compiled, Compiler};
use crate::outcome::{Answer, DeviceInfo, Preview};
use crate::runner::Job;

/// Owns the supervisor: dropping it ends that process and its children.
pub struct Link {
    remote: Remote,
    reader: Option<JoinHandle<()>>,
}

/// Makes requests, from any thread.
#[derive(Clone)]
pub struct Remote {
    outgoing: Arc<Mutex<Outgoing>>,
    waiting: Arc<Mutex<Waiting>>,
}

struct Outgoing {
    input: Option<ChildStdin>,
    ledger: Ledger,
}

type Listener = Box<dyn FnMut(Response) + Send>;

#[derive(Default)]
struct Waiting {
    listeners: HashMap<Ticket, Listener>,
    last_ticket: Ticket,
    broken: Option<Failure>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub fn start() -> Result<Self, Failure> {
        let spawned = child::own_command("supervisor").and_then(|mut command| {
            // Out of reach of the terminal's Ctrl-C and Ctrl-Z; it ends when its input does.
            command.process_group(0);
            Child::spawn(command)
        });
        let (mut child, input, mut output) =
            spawned.map_err(|error| child::cannot_start("supervisor", &error))?;
        let outgoing = Arc::new(Mutex::new(Outgoing { input: Some(input), ledger: Ledger::default() }));
        let remote = Remote { outgoing, waiting: Arc::default() };
        let waiting = remote.waiting.clone();
        let reader = thread::spawn(move || {
            while let Ok((ticket, response)) = protocol::receive::<(Ticket, Response)>(&mut output) {
                // Not called under the lock: a listener may make another request.
                let Some(mut listener) = locked(&waiting).listeners.remove(&ticket) else { continue };
                let more = !response.is_last();
                listener(response);
                locked(&waiting).listeners.extend(more.then_some((ticket, listener)));
            }
            let failure = Failure::unavailable(Diagnostic::error(format!(
                "klab's supervisor ended: {}",
                child.epitaph()
            )));
            locked(&waiting).broken = Some(failure.clone());
            let listeners = std::mem::take(&mut locked(&waiting).listeners);
            listeners.into_values().for_each(|mut listener| listener(Response::Failed(failure.clone())));
        });
        Ok(Self { remote, reader: Some(reader) })
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    pub fn is_broken(&self) -> bool {
        locked(&self.remote.waiting).broken.is_some()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        locked(&self.remote.outgoing).input = None;
        let _ = self.reader.take().map(JoinHandle::join);
    }
}

impl Remote {
    /// With `spare`, a second worker waits to take over after a fault.
    pub fn open(&self, choice: Choice, spare: bool) -> Result<DeviceInfo, Failure> {
        match self.ask(|_| Request::Open { choice: Box::new(choice), spare }).recv() {
            Ok(Response::Opened(device)) => Ok(*device),
            other => Err(failure_of(other.ok())),
        }
    }

    /// Starts a job, with every blob that it names. Its responses end with one that `is_last`.
    pub fn run(&self, job: Job, blobs: Vec<Blob>) -> Receiver<Response> {
        self.ask(|ledger| Request::Run { job: Box::new(job), shipment: ledger.ship(blobs) })
    }

    pub fn preview(&self, preview: Preview, answer: impl Fn(Result<Answer, Failure>) + Send + 'static) {
        let listener = move |response| match response {
            Response::Answer(found) => answer(Ok(found)),
            other => answer(Err(failure_of(Some(other)))),
        };
        self.request(|_| Request::Preview(preview), Box::new(listener));
    }

    /// Asks the job to stop where it next can.
    pub fn stop(&self) {
        self.send(0, |_| Request::Stop);
    }

    /// Stops the job even inside a kernel.
    pub fn kill(&self) {
        self.send(0, |_| Request::Kill);
    }

    fn ask(&self, request: impl FnOnce(&mut Ledger) -> Request) -> Receiver<Response> {
        let (sender, receiver) = mpsc::channel();
        self.request(request, Box::new(move |response| drop(sender.send(response))));
        receiver
    }

    fn request(&self, request: impl FnOnce(&mut Ledger) -> Request, mut listener: Listener) {
        let mut waiting = locked(&self.waiting);
        if let Some(failure) = waiting.broken.clone() {
            drop(waiting);
            return listener(Response::Failed(failure));
        }
        waiting.last_ticket += 1;
        let ticket = waiting.last_ticket;
        waiting.listeners.insert(ticket, listener);
        drop(waiting);
        self.send(ticket, request);
    }

    fn send(&self, ticket: Ticket, request: impl FnOnce(&mut Ledger) -> Request) {
        let Outgoing { input: Some(input), ledger } = &mut *locked(&self.outgoing) else { return };
        // If the supervisor has gone, the reader tells every listener why.
        let _ = protocol::send(input, &(ticket, request(ledger)));
    }
}

impl Compiler for Remote {
    fn compile(&mut self, request: compile::Request) -> Result<Compiled, Failure> {
        match self.ask(|_| Request::Compile(Box::new(request))).recv() {
            Ok(Response::Compiled(compiled)) => Ok(compiled),
            other => Err(failure_of(other.ok())),
        }
    }
}

fn failure_of(response: Option<Response>) -> Failure {
    match response {
        Some(Response::Failed(failure) | Response::Lost(failure)) => failure,
        _ => Failure::unavailable(Diagnostic::error("the worker stopped before it answered")),
    }
}
