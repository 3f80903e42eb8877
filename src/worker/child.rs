//! Starts klab again in another role, collects what that child prints on standard error, and reports how it ended.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::process::{self, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::log::{self, LogFailure, Role};

/// This many lines from the end of a child's standard error are kept for messages.
const KEPT_LINES: usize = 12;
/// The longest wait for the rest of standard error, which a process that the child started may hold open for ever.
const STDERR_WAIT: Duration = Duration::from_millis(500);
/// The time between SIGTERM and SIGKILL, in which `srun` gives its allocation back.
const TERMINATION_WAIT: Duration = Duration::from_secs(2);
/// People export these to debug other programs. A launch that blocks could not be timed, nor given up when it hangs.
const BLOCKING_VARIABLES: [&str; 3] = ["CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL"];

/// A child process, which is killed and reaped when this is dropped.
pub struct Child {
    role: Role,
    process: process::Child,
    stderr: Arc<Mutex<StderrTail>>,
    /// This disconnects when the child's standard error ends.
    stderr_open: Receiver<()>,
}

/// A child with the pipes that carry the protocol.
pub struct Spawned {
    pub child: Child,
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
}

/// How a child ended.
pub struct Exit {
    pub code: Option<i32>,
    /// This is the exit status, followed by the last lines of standard error.
    pub report: String,
}

/// The last lines of a child's standard error, without the lines of its log.
#[derive(Default)]
struct StderrTail {
    lines: Vec<String>,
    /// This many lines have come since `Child::new_stderr_lines` was last called.
    unread: usize,
}

/// Returns the command that starts this program in `role`.
pub fn own_command(role: Role) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role.name());
    log::share_with(&mut command);
    Ok(command)
}

/// Starts this program in `role`.
pub fn spawn_own(role: Role) -> Result<Spawned, Failure> {
    let mut command = own_command(role).map_err(|error| cannot_start(role, &error))?;
    for variable in BLOCKING_VARIABLES {
        command.env_remove(variable);
    }
    Child::spawn(role, command).map_err(|error| cannot_start(role, &error))
}

pub fn cannot_start(role: Role, error: &io::Error) -> Failure {
    let message = format!("cannot start klab's {} process: {error}", role.name());
    Failure::unavailable(
        Diagnostic::error(Code::WorkerLost, message).help("if klab was upgraded meanwhile, start it again"),
    )
}

impl Child {
    /// Starts a command with all three streams piped, and a thread that reads its standard error.
    pub fn spawn(role: Role, mut command: Command) -> io::Result<Spawned> {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three streams are piped");
        };
        tracing::info!("started {}[{}]", role.name(), process.id());
        let stderr = Arc::<Mutex<StderrTail>>::default();
        let (open, stderr_open) = mpsc::channel();
        let tail = stderr.clone();
        thread::spawn(move || {
            read_stderr(errors, &tail);
            drop(open);
        });
        Ok(Spawned {
            child: Self { role, process, stderr, stderr_open },
            input,
            output: BufReader::new(output),
        })
    }

    /// Returns the lines of standard error that have come since the last call.
    pub fn new_stderr_lines(&self) -> Vec<String> {
        let StderrTail { lines, unread } = &mut *self.stderr.lock();
        lines[lines.len().saturating_sub(std::mem::take(unread))..].to_vec()
    }

    /// Ends a child that leads a process group. It has `grace` to end by itself, and then gets SIGTERM and SIGKILL.
    pub fn end_group(&mut self, grace: Duration) -> Exit {
        for (wait, signal) in [(grace, libc::SIGTERM), (TERMINATION_WAIT, libc::SIGKILL)] {
            let started = Instant::now();
            while self.is_running() && started.elapsed() < wait {
                thread::sleep(Duration::from_millis(1));
            }
            if self.is_running() {
                // SAFETY: the group is the child's own, and the child has not been waited for.
                unsafe { libc::killpg(self.process.id() as libc::pid_t, signal) };
            }
        }
        self.wait()
    }

    pub fn kill(&mut self) {
        self.process.kill().or_log("kill a child process");
    }

    /// Waits for the child to end by itself.
    pub fn wait(&mut self) -> Exit {
        let status = self.process.wait();
        let code = status.as_ref().ok().and_then(ExitStatus::code);
        let mut report = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        self.wait_for_stderr();
        let printed = self.stderr.lock().lines.join("\n");
        if !printed.trim().is_empty() {
            report = format!("{report}\n{}", printed.trim());
        }
        Exit { code, report }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    fn wait_for_stderr(&self) {
        // Nothing is ever sent, so this ends with a disconnection or a timeout, and either will do.
        let _ = self.stderr_open.recv_timeout(STDERR_WAIT);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let Some(status) = self.process.wait().or_log("wait for a child process") else { return };
        if log::is_on() {
            // The last lines of its log may still be on their way.
            self.wait_for_stderr();
        }
        tracing::info!("{}[{}] ended with {status}", self.role.name(), self.process.id());
    }
}

/// Reads a child's standard error to its end. Log lines go to this process's log, and the others to `tail`.
fn read_stderr(errors: ChildStderr, tail: &Mutex<StderrTail>) {
    for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let Some(printed) = log::relay(&line) else { continue };
        let StderrTail { lines, unread } = &mut *tail.lock();
        lines.push(printed.trim_end().into());
        lines.drain(..lines.len().saturating_sub(KEPT_LINES));
        *unread += 1;
    }
}

/// Waits up to `limit`, and returns whether `output` has something to read or has ended.
pub fn has_output(output: &ChildStdout, limit: Duration) -> bool {
    let mut wanted = libc::pollfd { fd: output.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `poll` is given one record, which outlives the call.
    unsafe { libc::poll(&mut wanted, 1, limit.as_millis() as i32) > 0 }
}

/// Ends this process without its exit handlers, which would wait for a running kernel or compiler.
pub fn exit_at_once() -> ! {
    tracing::info!("process ends, because its input has ended");
    // SAFETY: `_exit` only ends the process.
    unsafe { libc::_exit(0) }
}

/// Asks Linux to send `signal` to this process when the thread that started it ends.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn signal_when_parent_ends(signal: i32) {
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes a signal number and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, signal);
    }
}
