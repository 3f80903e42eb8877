//! Decides what the session does next, from the front end's commands and the user's saves. It never waits for a run.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Instant, SystemTime};

use super::{Emit, Message, RunRequest, Work};
use crate::client::Handle;
use crate::dependencies::WatchList;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::lab::watch::{POLL_INTERVAL, Watch};
use crate::lab::{Command, Event, Phase, Session};
use crate::store::History;

pub struct Controller {
    emit: Emit,
    work: Sender<Work>,
    handle: Handle,
    watch: Watch,
    path: Option<PathBuf>,
    paused: bool,
    /// This is when the run or the search in progress began.
    running: Option<SystemTime>,
    /// This run starts when the one in progress ends. Each newer save replaces it.
    pending: Option<RunRequest>,
    /// This workspace is verified once no run is in progress or pending.
    to_verify: Option<PathBuf>,
    /// The last good run gets its probes once nothing else is in progress or pending.
    to_explain: bool,
    is_explaining: bool,
}

impl Controller {
    pub fn new(emit: Emit, work: Sender<Work>, handle: Handle, watch: Watch) -> Self {
        Self {
            emit,
            work,
            handle,
            watch,
            path: None,
            paused: false,
            running: None,
            pending: None,
            to_verify: None,
            to_explain: false,
            is_explaining: false,
        }
    }

    /// Acts on messages until it is told to quit.
    pub fn serve(mut self, messages: &Receiver<Message>) {
        let mut next_poll = Instant::now() + POLL_INTERVAL;
        loop {
            match messages.recv_timeout(next_poll.saturating_duration_since(Instant::now())) {
                Ok(Message::Command(Command::Quit)) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Message::Command(command)) => self.handle_command(command),
                Ok(Message::Written(paths, at)) if self.watch.concerns(&paths) => self.run_if_changed(at),
                Ok(Message::Written(..)) => {}
                Ok(Message::Watching(files)) => {
                    self.watch.set(&files, self.running.unwrap_or_else(SystemTime::now))
                }
                Ok(Message::Explaining) => {
                    self.is_explaining = true;
                    self.to_explain = false;
                    if self.to_verify.is_some() {
                        self.stop_explaining();
                    }
                }
                Ok(Message::Explained(report)) => {
                    self.change_session(move |session| session.keep_figures(&report))
                }
                Ok(Message::RunEnded) => {
                    self.running = None;
                    self.is_explaining = false;
                    if self.pending.is_none() {
                        (self.emit)(Event::Phase(Phase::Idle));
                    }
                }
                Err(RecvTimeoutError::Timeout) => {
                    if self.watch.poll() {
                        self.run_if_changed(Instant::now());
                    }
                    next_poll = Instant::now() + POLL_INTERVAL;
                }
            }
            if self.running.is_none()
                && let Some(work) = self.next_work()
            {
                self.handle.resume();
                self.running = Some(SystemTime::now());
                let _ = self.work.send(work);
            }
        }
        self.handle.kill();
    }

    fn next_work(&mut self) -> Option<Work> {
        let run = self.pending.take().map(Work::Run);
        let run = run.or_else(|| self.to_verify.take().map(Work::Verify));
        run.or_else(|| std::mem::take(&mut self.to_explain).then_some(Work::Explain))
    }

    fn stop_explaining(&self) {
        if self.is_explaining {
            self.handle.stop();
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Open(path) => {
                self.watch.set(&WatchList::of_file(&path), SystemTime::now());
                // This makes the numbers on screen match the history's ids.
                let history = History::beside(&path);
                self.change_session(move |session| session.count_from(history.last_id()));
                self.path = Some(path);
                self.rerun();
            }
            Command::Rerun => self.rerun(),
            Command::RerunUncached => {
                self.change_session(Session::bypass_caches);
                self.rerun();
            }
            Command::Refresh => self.run_if_changed(Instant::now()),
            Command::Verify => {
                self.to_verify.clone_from(&self.path);
                self.stop_explaining();
            }
            Command::Probe(probes) => {
                self.change_session(move |session| session.set_probes(probes));
                self.to_explain = probes.any();
                self.stop_explaining();
            }
            Command::Cancel => {
                self.forget_to_verify();
                self.pending = None;
                self.handle.kill();
            }
            Command::Pause(paused) => {
                self.paused = paused;
                self.run_if_changed(Instant::now());
            }
            Command::Device(device) => {
                self.change_session(move |session| session.set_device(device));
                self.rerun();
            }
            Command::Configure(options) => {
                self.change_session(move |session| session.configure(options));
                self.rerun();
            }
            Command::Release => {
                self.stop_explaining();
                self.change_session(Session::release);
            }
            Command::Pin(pinned) => self.change_session(move |session| session.pin(pinned)),
            Command::Baseline(saved) => self.change_session(move |session| session.set_baseline(Some(saved))),
            Command::Save(path) => {
                let emit = self.emit.clone();
                self.change_session(move |session| {
                    for notice in save_last_good(session, &path) {
                        emit(Event::Notice(notice));
                    }
                });
            }
            Command::Preview { ticket, preview } => {
                let emit = self.emit.clone();
                self.handle.start_preview(preview, move |answer| {
                    let first = |failure: Failure| failure.diagnostics.into_iter().next();
                    let answer = answer.map_err(|failure| {
                        first(failure).unwrap_or(Diagnostic::error(Code::NoResult, "no answer"))
                    });
                    emit(Event::Preview { ticket, answer });
                });
            }
            Command::Inquire { ticket, report, variant, question } => {
                let emit = self.emit.clone();
                let listener = move |news| emit(Event::Inquiry { ticket, news });
                self.change_session(move |session| {
                    session.start_inquiry(&report, variant, question, listener)
                });
            }
            Command::Quit => {}
        }
    }

    /// Changes the session after the run in progress, and before the pending one.
    fn change_session(&self, change_session: impl FnOnce(&mut Session) + Send + 'static) {
        let _ = self.work.send(Work::Change(Box::new(change_session)));
    }

    /// Drops a search that has not begun.
    fn forget_to_verify(&mut self) {
        if self.to_verify.take().is_some() {
            (self.emit)(Event::Verified(None));
        }
    }

    fn run_if_changed(&mut self, noticed: Instant) {
        let changed = if self.paused { Vec::new() } else { self.watch.take_changes() };
        if !changed.is_empty() {
            self.request_run(changed, noticed);
        }
    }

    fn rerun(&mut self) {
        let changed = self.watch.take_changes();
        self.request_run(changed, Instant::now());
    }

    /// Makes a run pending, and asks the one in progress to stop.
    fn request_run(&mut self, mut changed: Vec<PathBuf>, noticed: Instant) {
        let Some(path) = self.path.clone() else { return };
        self.forget_to_verify();
        changed.extend(self.pending.take().into_iter().flat_map(|run| run.changed));
        changed.sort();
        changed.dedup();
        self.pending = Some(RunRequest { path, changed, noticed });
        if self.running.is_some() {
            self.handle.stop();
        }
    }
}

/// Writes a bundle of the last good run, and returns what to tell the user.
fn save_last_good(session: &Session, path: &Path) -> Vec<Diagnostic> {
    let Some(report) = session.last_good() else {
        return vec![Diagnostic::error(Code::NoResult, "no run has given results yet")];
    };
    match session.save(report, path) {
        Ok(message) => vec![Diagnostic::note(Code::Notice, message)],
        Err(failure) => failure.diagnostics,
    }
}
