//! One warm Python process: starting it, having it serve a call, and stopping it.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::exception::take_stack;
use super::loaded::Loaded;
use super::package::Package;
use super::protocol::{self, Outcome, Response};
use super::{Answer, Call, CallError, Reply, interpreter};
use crate::dependencies::{Dependencies, Dependency, Fact, Project, Recorder, Stamp, tracer};
use crate::diagnostic::{Code, Diagnostic, Failure, Place};
use crate::files::absolute;
use crate::log::LogFailure;
use crate::shell::{self, GroupGuard, OutputFile};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A cancelled call has this long to end by itself, which saves importing everything again.
const CANCEL_WAIT: Duration = Duration::from_millis(500);
/// A host that hangs has this long to print its stack.
const STACK_WAIT: Duration = Duration::from_secs(2);

pub struct Host {
    child: Child,
    /// This kills the host and all that it started if klab ends, however that happens.
    guard: GroupGuard,
    socket: UnixStream,
    output: OutputFile,
    package: Package,
    loaded: Loaded,
    /// How it ended, once it has been waited for.
    status: Option<ExitStatus>,
    is_spent: bool,
}

/// Why a host gave no response. It has been killed by then.
enum Silence {
    Cancelled,
    TimedOut,
    Ended,
}

pub fn cancelled(call: &Call) -> CallError {
    CallError::Failed(Diagnostic::error(Code::Cancelled, format!("{} was cancelled", call.label)).into())
}

fn unavailable(diagnostic: Diagnostic) -> CallError {
    CallError::Failed(Failure::unavailable(diagnostic))
}

impl Host {
    /// Starts a host for a call, whose time limit and cancellation apply.
    pub fn start(call: &Call) -> Result<Self, CallError> {
        let python = interpreter::find().map_err(unavailable)?;
        let cannot_start = |reason: String| {
            let message = format!("cannot start {}: {reason}", python.display());
            let help = "klab needs Python 3.9 or later; name one in KLAB_PYTHON";
            unavailable(Diagnostic::error(Code::ToolFailed, message).help(help))
        };
        let started = SystemTime::now();
        let mut host = Self::spawn(Command::new(&python)).map_err(|error| cannot_start(error.to_string()))?;
        match host.exchange(call, || Ok(())) {
            Ok(response) => host.loaded.add(response.kept, started, &Project::around(call.folder)),
            Err(Silence::Cancelled) => return Err(cancelled(call)),
            Err(Silence::TimedOut) => return Err(cannot_start("it did not answer in time".into())),
            Err(Silence::Ended) => {
                return Err(cannot_start(format!(
                    "it ended ({}){}",
                    host.ending(),
                    shell::tail(&host.output.read())
                )));
            }
        }
        Ok(host)
    }

    fn spawn(mut command: Command) -> io::Result<Self> {
        let package = Package::write()?;
        let (socket, hosts_end) = UnixStream::pair()?;
        let output = OutputFile::attach(&mut command)?;
        let guard = GroupGuard::start()?;
        for name in shell::WITHHELD_VARIABLES {
            command.env_remove(name);
        }
        command.arg(package.host_script()).env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONUNBUFFERED", "1");
        command.stdin(OwnedFd::from(hosts_end));
        let child = command.process_group(guard.group()).spawn()?;
        Ok(Self {
            child,
            guard,
            socket,
            output,
            package,
            loaded: Loaded::default(),
            status: None,
            is_spent: false,
        })
    }

    pub fn is_reusable(&self) -> bool {
        !self.is_spent
    }

    /// Returns whether the host is alive, and nothing that it has loaded has changed.
    pub fn is_current(&mut self) -> bool {
        self.status = self.child.try_wait().or_log("ask whether Python is running").flatten();
        self.status.is_none() && self.package.host_script().exists() && self.loaded.is_current()
    }

    /// Serves a call. Returns `None` if it needs a host that has served no other.
    pub fn serve(&mut self, call: &Call) -> Option<Reply<Value>> {
        self.output.clear();
        let started = SystemTime::now();
        let (response, mut dependencies) = self.traced_exchange(call);
        let mut printed = self.output.read();
        let project = Project::around(call.folder);
        let result = match response {
            Ok(Response { outcome, sources, mut kept, is_spent, attachments, .. }) => {
                self.is_spent = is_spent;
                kept.retain(|file| !file.starts_with(&self.package.folder));
                self.loaded.add(kept, started, &project);
                self.loaded.add_libraries(self.child.id(), &project);
                add_untraced_sources(&mut dependencies, sources, started, &project);
                self.loaded.add_to(&mut dependencies);
                match outcome {
                    Outcome::Returned(value) => Ok(Answer { value, attachments }),
                    Outcome::Raised(mut exception) => {
                        exception.respell(&project);
                        Err(CallError::Raised(exception))
                    }
                    Outcome::NeedsFreshHost => return None,
                }
            }
            Err(silence) => {
                self.is_spent = true;
                let place = take_stack(&mut printed, &project);
                Err(self.explain(&silence, call, &printed, place))
            }
        };
        Some(Reply { result, printed, dependencies })
    }

    /// Sends a call and waits for the response, while another thread follows the host's system calls.
    fn traced_exchange(&mut self, call: &Call) -> (Result<Response, Silence>, Dependencies) {
        let folder = absolute(call.folder);
        let request =
            json!({"handler": call.handler, "folder": folder.to_string_lossy(), "arguments": call.arguments});
        let mut recorder = Recorder::new(call.folder, &[&self.package.folder]);
        let (process, socket, inputs) = (self.child.id(), &self.socket, call.inputs);
        let (response, status) = thread::scope(|scope| {
            let (announce, attached) = mpsc::channel::<()>();
            let recorder = &mut recorder;
            let tracer = scope.spawn(move || tracer::follow_running(process, recorder, || drop(announce)));
            let response = self.exchange(call, move || {
                // This returns once the sender is dropped.
                attached.iter().count();
                protocol::send(socket, request, inputs)
            });
            (response, tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        self.status = status;
        (response, recorder.finish())
    }

    /// Calls `send`, and waits for a response.
    fn exchange(
        &self,
        call: &Call,
        send: impl FnOnce() -> io::Result<()> + Send,
    ) -> Result<Response, Silence> {
        let socket = &self.socket;
        thread::scope(|scope| {
            let (sender, responses) = mpsc::sync_channel(1);
            scope.spawn(move || sender.send(send().and_then(|()| protocol::receive(socket))).is_ok());
            let started = Instant::now();
            let mut cancelled_at = None;
            let silence = loop {
                match responses.recv_timeout(POLL_INTERVAL) {
                    Ok(Ok(response)) => return Ok(response),
                    Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => break Silence::Ended,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if call.cancel.load(Ordering::Relaxed)
                    && cancelled_at.get_or_insert_with(Instant::now).elapsed() > CANCEL_WAIT
                {
                    break Silence::Cancelled;
                }
                if started.elapsed() > call.time_limit {
                    self.ask_for_stack();
                    // The host ends once it has printed the stack, and that closes the socket.
                    responses.recv_timeout(STACK_WAIT).or_log("wait for Python's stack");
                    break Silence::TimedOut;
                }
                self.output.limit_size();
            };
            self.kill();
            Err(silence)
        })
    }

    /// Signals the main thread itself. While the tracer holds that thread, a signal to the process would go to a
    /// thread of some library, which has no Python stack.
    fn ask_for_stack(&self) {
        let main_thread = self.child.id() as libc::pid_t;
        // SAFETY: this touches no memory, and the host has not been waited for, so the number is still its own.
        unsafe { libc::syscall(libc::SYS_tgkill, main_thread, main_thread, libc::SIGUSR1) };
    }

    fn kill(&self) {
        // SAFETY: the group is the guard's own, and the guard has not been waited for.
        unsafe { libc::killpg(self.guard.group(), libc::SIGKILL) };
        self.socket.shutdown(Shutdown::Both).or_log("close the socket to Python");
    }

    /// Waits for the host, which has been killed or has ended, and says how it ended.
    fn ending(&mut self) -> String {
        if self.status.is_none() {
            self.status = self.child.wait().or_log("wait for Python");
        }
        self.status.map_or("for an unknown reason".into(), |status| status.to_string())
    }

    fn explain(&mut self, silence: &Silence, call: &Call, printed: &str, place: Option<Place>) -> CallError {
        let error = |message: String| Diagnostic {
            place: place.clone(),
            ..Diagnostic::error(Code::PythonFailed, message)
        };
        match silence {
            Silence::Cancelled => cancelled(call),
            Silence::TimedOut => {
                let limit = humantime::format_duration(call.time_limit);
                CallError::TimedOut(error(format!("{} timed out after {limit}", call.label)))
            }
            Silence::Ended => {
                let message =
                    format!("Python ended ({}) in {}{}", self.ending(), call.label, shell::tail(printed));
                CallError::Failed(error(message).into())
            }
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        self.ending();
    }
}

/// Adds the user's modules that the tracer did not see, because tracing had stopped or is forbidden here.
fn add_untraced_sources(
    dependencies: &mut Dependencies,
    sources: Vec<PathBuf>,
    started: SystemTime,
    project: &Project,
) {
    for path in sources {
        if dependencies.list.iter().any(|seen| seen.path == path) {
            continue;
        }
        let fact = Fact::contents(&path);
        if Stamp::of(&path).is_some_and(|stamp| stamp.changed >= started) {
            dependencies.incomplete = Some(format!("{} changed while it ran", path.display()));
        }
        dependencies.list.push(Dependency { role: project.role(&path), path, fact, is_output: false });
    }
}
