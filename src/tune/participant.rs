//! A participant, which is one device's part in a sweep. It receives tickets, each a trial of one configuration or
//! a final. Several threads build the tickets ahead, and one runs them on the device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;

use parking_lot::Mutex;

use super::study::Study;
use super::ticket::{Finding, Message, Outcome, Ticket, TicketId, Trial, Work};
use super::ticket_runner::TicketRunner;
use crate::client::{Client, EventKind, Handle, OpenDevice, POLL_INTERVAL, Settings};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::gpu::Gpu;
use crate::lab::{Prepared, Preparer};
use crate::plan::Request;

/// A participant holds this many tickets beyond those being built, so that the device never waits for a build.
const BUILT_AHEAD: usize = 4;

/// One device of a sweep.
pub struct Participant<'a> {
    pub study: &'a Study,
    pub destination: &'a Settings,
    /// This sends a message to the coordinator.
    pub send: &'a (dyn Fn(Message) + Sync),
}

/// Builds and plans configurations on one thread.
#[derive(Clone)]
pub struct PlanBuilder<'a> {
    participant: &'a Participant<'a>,
    preparer: Preparer,
    compiler: OpenDevice,
}

/// A ticket after the build step.
enum Built {
    Ready(Arc<Prepared>),
    Failed(Failure),
    /// The build showed that this condition of `where` does not hold.
    RuledOut(usize),
    /// A final needs no build.
    NotNeeded,
}

/// Why a participant stopped serving while its link was sound.
enum Halt {
    SweepStopping,
    /// This machine cannot build the workspace.
    CannotBuild(Failure),
}

impl Participant<'_> {
    /// Serves tickets until the sweep stops or the device is given up.
    pub fn run(&self) {
        let _guard = self.study.stop_on_panic();
        let handle = Handle::with_shutdown_flag(self.study.stopping.clone());
        let mut client = Client::new(self.destination.clone(), handle);
        match client
            .with_device(&mut |event| self.relay_connection_event(&event.kind), |device| self.join(device))
        {
            Ok(Halt::CannotBuild(failure)) | Err(failure) if !self.study.is_stopping() => {
                (self.send)(Message::GaveUp(failure));
            }
            _ => {}
        }
    }

    /// Passes on, as a notice, what a login printed or that the link is being made again.
    fn relay_connection_event(&self, event: &EventKind) {
        (self.send)(Message::Notice(match event {
            EventKind::LoginOutput(text) => Diagnostic::note(Code::Notice, text),
            EventKind::Reconnecting(reason) => Diagnostic::warning(Code::Connection, reason.to_string())
                .help("reconnecting; any other devices take its share"),
            _ => return,
        }));
    }

    /// Takes part in the sweep for as long as one link lasts. An error says why the link dropped.
    fn join(&self, device: &OpenDevice) -> Result<Halt, Failure> {
        let threads = self.build_thread_count(device.cores());
        let mut preparer = self.study.preparer.clone();
        preparer.cancel = Arc::new(AtomicBool::new(false));
        preparer.assemble = !device.info().is_gpu();
        let builder = PlanBuilder { participant: self, preparer, compiler: device.clone() };
        let (tickets, queue) = mpsc::channel();
        let (built, ready) = mpsc::channel();
        let queue = Mutex::new(queue);
        let info = Box::new(device.info().clone());
        (self.send)(Message::Joined { device: info, capacity: threads + BUILT_AHEAD, tickets });
        thread::scope(|scope| {
            let _guard = self.study.stop_on_panic();
            for _ in 0..threads {
                let mut builder = builder.clone();
                let built = built.clone();
                let queue = &queue;
                scope.spawn(move || builder.build_all(&device.info().gpu, queue, &built));
            }
            let halt =
                self.run_built_tickets(TicketRunner::new(self, device, builder.clone()), device, &ready);
            // A build thread may be waiting for a ticket, a command or a compile. Each line ends one of those waits.
            (self.send)(Message::Left);
            builder.preparer.cancel.store(true, Ordering::Relaxed);
            device.close_link();
            halt
        })
    }

    /// Returns `--jobs`, or else this participant's share of its machine's cores.
    fn build_thread_count(&self, cores: usize) -> usize {
        let sharing =
            self.study.destinations.iter().filter(|other| other.route == self.destination.route).count();
        self.study.options.jobs.unwrap_or(cores.div_ceil(sharing))
    }

    /// Runs each ticket as its build ends, and reports its outcome. An error says why the link dropped.
    fn run_built_tickets(
        &self,
        mut runner: TicketRunner,
        device: &OpenDevice,
        ready: &Receiver<(TicketId, Ticket, Built)>,
    ) -> Result<Halt, Failure> {
        // Until one build has worked, a missing tool is blamed on this machine, so that others can take its
        // tickets.
        let mut can_build = false;
        loop {
            let mut done = None;
            let mut cannot_build = None;
            match ready.recv_timeout(POLL_INTERVAL) {
                Ok((_, _, Built::Failed(failure))) if failure.status == Status::Unavailable && !can_build => {
                    cannot_build = Some(failure);
                }
                Ok((id, ticket, built)) => {
                    can_build |= matches!(built, Built::Ready(_));
                    done = outcome_of(&ticket, built, &mut runner).map(|outcome| Message::Done(id, outcome));
                }
                Err(_) => {}
            }
            // These come before the outcome, because work that was cut short says nothing about its configuration.
            if self.study.is_stopping() {
                return Ok(Halt::SweepStopping);
            }
            if let Some(failure) = device.link_failure() {
                return Err(failure);
            }
            if let Some(failure) = cannot_build {
                return Ok(Halt::CannotBuild(failure));
            }
            if let Some(message) = done {
                device.note_progress();
                (self.send)(message);
            }
        }
    }
}

/// Finishes a ticket, on the device if it needs that. Returns `None` if the sweep is stopping.
fn outcome_of(ticket: &Ticket, built: Built, runner: &mut TicketRunner) -> Option<Outcome> {
    match (built, &ticket.work) {
        (Built::Failed(failure), _) => {
            Some(Outcome::Tried { finding: Box::new(Finding::from(failure)), prepared: None, reused: false })
        }
        (Built::RuledOut(condition), _) => Some(Outcome::RuledOut(condition)),
        (Built::Ready(prepared), Work::Try(trial)) => runner.screen(ticket.group, trial, prepared),
        (_, Work::Final(leaders)) => runner.run_final(ticket.group, leaders),
        (Built::NotNeeded, Work::Try(_)) => unreachable!("a trial is always built"),
    }
}

impl PlanBuilder<'_> {
    /// Builds and plans one configuration.
    pub fn prepare(&mut self, choices: &[usize], request: &Request) -> Result<Prepared, Failure> {
        let study = self.participant.study;
        let path = &study.options.path;
        let configuration = study.configuration(choices, request);
        let preparation = self
            .preparer
            .supply(path, request, &mut self.compiler, &mut drop, |materials| configuration.plan(materials));
        for file in
            preparation.watched.files.iter().filter(|file| *file != path && study.changed_during_sweep(file))
        {
            let message = format!(
                "{} changed during the sweep, so its rows come from different versions",
                file.display()
            );
            (self.participant.send)(Message::Notice(
                Diagnostic::warning(Code::UnfairComparison, message)
                    .help("run it again, which redoes the earlier rows"),
            ));
        }
        preparation.result.map_err(|failure| Failure {
            diagnostics: study.without_set_flags(failure.diagnostics, choices),
            ..failure
        })
    }

    /// Builds the tickets in `queue` until the participant leaves.
    fn build_all(
        &mut self,
        gpu: &Gpu,
        queue: &Mutex<Receiver<(TicketId, Ticket)>>,
        built: &Sender<(TicketId, Ticket, Built)>,
    ) {
        let _guard = self.participant.study.stop_on_panic();
        while !self.preparer.cancel.load(Ordering::Relaxed) {
            let next = queue.lock().recv_timeout(POLL_INTERVAL);
            let (id, ticket) = match next {
                Ok(ticket) => ticket,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            let result =
                if let Work::Try(trial) = &ticket.work { self.build(gpu, trial) } else { Built::NotNeeded };
            let _ = built.send((id, ticket, result));
        }
    }

    /// Builds a trial's configuration, and decides the conditions of `where` that needed the build.
    fn build(&mut self, gpu: &Gpu, trial: &Trial) -> Built {
        let study = self.participant.study;
        let request = study.request(gpu, &trial.choices);
        let prepared = match self.prepare(&trial.choices, &request) {
            Ok(prepared) => prepared,
            Err(failure) => return Built::Failed(failure),
        };
        let configuration = study.configuration(&trial.choices, &request);
        let fails = |&&index: &&usize| {
            configuration.evaluate_condition(&study.conditions[index], &mut &prepared.gathered).0
                == Some(false)
        };
        match trial.undecided_conditions.iter().find(fails) {
            Some(&index) => Built::RuledOut(index),
            None => Built::Ready(Arc::new(prepared)),
        }
    }
}
