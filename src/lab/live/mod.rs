//! Runs a workspace again at each save, for the UI and `klab run --watch`.
//!
//! One thread owns the session and makes the runs. The *controller* is a second thread that never waits for a run:
//! it takes commands, watches files, and cancels a run that a newer save has made pointless. The probes that follow a run
//! count as a part of it, but have a third thread, so that the session can meanwhile save a bundle or step a warp.

mod controller;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use self::controller::Controller;
use super::watch::Watch;
use super::{Command, Event, Options, RecordIds, Recorder, Report, Session};
use crate::dependencies::WatchList;
use crate::verify::{Effort, Seeds};

type Emit = Arc<dyn Fn(Event) + Send + Sync>;

/// A session that runs its workspace again at each save. Dropping it ends the running job and the workers.
pub struct Lab {
    inbox: Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

/// What the controller hears.
enum Message {
    Command(Command),
    Written(Vec<PathBuf>, Instant),
    Watching(WatchList),
    /// The run has settled, and only its probes remain.
    Explaining,
    Explained(Arc<Report>),
    RunEnded,
}

/// A task for the thread that owns the session.
enum Work {
    Run(RunRequest),
    Verify(PathBuf),
    /// Makes the probes of the last good run.
    Explain,
    Change(Box<dyn FnOnce(&mut Session) + Send>),
}

/// A run to make, and the save that asked for it.
struct RunRequest {
    path: PathBuf,
    changed: Vec<PathBuf>,
    noticed: Instant,
}

impl Lab {
    /// Starts the lab's threads. Nothing runs until `Command::Open`.
    pub fn start(options: Options, emit: impl Fn(Event) + Send + Sync + 'static) -> Self {
        let (inbox, messages) = mpsc::channel();
        let to_controller = inbox.clone();
        let emit: Emit = Arc::new(emit);
        let thread = thread::spawn(move || {
            let session = Session::new(options, true);
            let (work, queue) = mpsc::channel();
            let handle = session.handle().clone();
            let written = to_controller.clone();
            let watch = Watch::new(move |paths| drop(written.send(Message::Written(paths, Instant::now()))));
            thread::scope(|scope| {
                scope.spawn(|| serve_session(session, queue, &to_controller, &emit));
                Controller::new(emit.clone(), work, handle, watch).serve(&messages);
            });
        });
        Self { inbox, thread: Some(thread) }
    }

    pub fn send(&self, command: Command) {
        // After `Quit` there is no one to hear it.
        let _ = self.inbox.send(Message::Command(command));
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.send(Command::Quit);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve_session(mut session: Session, queue: Receiver<Work>, controller: &Sender<Message>, emit: &Emit) {
    let notify = emit.clone();
    let latest = Cell::new(None);
    let recorder = Recorder::start(RecordIds::RunNumbers, move |event| notify(event));
    let relay = |event: Event| {
        if let Event::Report(report) = &event {
            latest.set(Some(report.clone()));
        }
        if let Event::Watching(files) = &event {
            let _ = controller.send(Message::Watching(files.clone()));
        }
        emit(event);
    };
    thread::scope(|scope| {
        // This ends a run, after the probes of its report if it has any. The history gets the report with their figures.
        let finish = |session: &Session, report: Option<Arc<Report>>, is_new: bool| {
            let explainer =
                report.clone().filter(|report| report.settled).and_then(|report| session.explainer(report));
            let recorder = &recorder;
            let end = move |report: Option<Arc<Report>>| {
                let _ = controller.send(Message::RunEnded);
                if let Some(report) = report.filter(|_| is_new) {
                    recorder.record(report);
                }
            };
            let Some(explainer) = explainer else { return end(report) };
            let _ = controller.send(Message::Explaining);
            scope.spawn(move || {
                let explained = explainer.run(&**emit);
                let _ = controller.send(Message::Explained(explained.clone()));
                end(Some(explained));
            });
        };
        for work in queue {
            match work {
                Work::Change(change_session) => change_session(&mut session),
                Work::Verify(path) => {
                    let verification = session.verify(&path, Effort::Usual, Seeds::Fixed, &**emit);
                    emit(Event::Verified(verification.ok().map(Arc::new)));
                    let _ = controller.send(Message::RunEnded);
                }
                Work::Explain => finish(&session, session.last_good().cloned().map(Arc::new), false),
                Work::Run(RunRequest { path, changed, noticed }) => {
                    // The report comes as an event. A run that was superseded after its first answer is recorded as far
                    // as it came.
                    let _ = session.run(&path, changed, noticed, &relay);
                    finish(&session, latest.take(), true);
                }
            }
        }
    });
}
