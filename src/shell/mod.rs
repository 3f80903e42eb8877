//! Runs the shell commands that workspaces name, so that they can be stopped with every process that they started.
//!
//! A *script* is such a command with its vars filled in. Their values reach the shell through the environment.

mod output;
mod output_file;
mod references;
mod script;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use output::{cause, tail};
pub use output_file::OutputFile;
pub use script::Script;

use crate::blob::ContentId;
use crate::dependencies::{Dependencies, Recorder, tracer};
use crate::log::LogFailure;

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// These variables only say how klab was started. Traced commands do not get them, so they cannot depend on them.
pub const WITHHELD_VARIABLES: [&str; 5] = ["_", "OLDPWD", "SHLVL", "KLAB_LOG", "KLAB_LOG_FILE"];
/// The exit code of a shell that cannot find a program.
pub const NOT_FOUND: i32 = 127;

/// How a command ended, and what it printed.
pub struct CommandOutcome {
    /// This is `None` if klab stopped the command, because it was cancelled or ran out of time.
    pub status: Option<ExitStatus>,
    /// The end of its standard output and error, interleaved.
    pub output: String,
}

/// Prepares a command that runs `line` with `sh` in `folder`.
pub fn command(line: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(line).current_dir(Path::new(".").join(folder));
    command
}

/// Returns `word` as `sh` must be given it to read it as one argument.
pub fn quoted(word: &str) -> String {
    if is_plain(word) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Returns whether `sh` reads a word as that very text, in or out of any quotes.
fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=+,@%".contains(c))
}

/// Hashes the environment that commands inherit, because any of it may decide what they do.
pub fn environment_id() -> ContentId {
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
    variables.retain(|name, _| WITHHELD_VARIABLES.iter().all(|withheld| name != withheld));
    ContentId::of_value(&variables)
}

/// Runs a command until it ends, `limit` passes or `cancel` is set.
pub fn run(command: &mut Command, limit: Duration, cancel: &AtomicBool) -> io::Result<CommandOutcome> {
    supervise(command, limit, cancel, |command, poll| {
        let mut child = command.spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            poll();
            std::thread::sleep(POLL_INTERVAL);
        }
    })
}

/// Works like `run`, and also returns what the command and its descendants used.
pub fn run_traced(
    command: &mut Command,
    mut recorder: Recorder,
    limit: Duration,
    cancel: &AtomicBool,
) -> io::Result<(CommandOutcome, Dependencies)> {
    for name in WITHHELD_VARIABLES {
        command.env_remove(name);
    }
    // Python would take its compiled copy of a module for current after an edit of the same size in the same second.
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    let ended = supervise(command, limit, cancel, |command, poll| tracer::run(command, &mut recorder, poll))?;
    Ok((ended, recorder.finish()))
}

/// Gives a command its streams and its process group, and has `execute` run it. `execute` must regularly call the
/// function that it is given, which kills the group when it is time to.
fn supervise(
    command: &mut Command,
    limit: Duration,
    cancel: &AtomicBool,
    execute: impl FnOnce(&mut Command, &mut dyn FnMut()) -> io::Result<ExitStatus>,
) -> io::Result<CommandOutcome> {
    let output = OutputFile::attach(command.stdin(Stdio::null()))?;
    let guard = GroupGuard::start()?;
    let started = Instant::now();
    let mut was_stopped = false;
    let status = execute(command.process_group(guard.group()), &mut || {
        output.limit_size();
        if cancel.load(Ordering::Relaxed) || started.elapsed() > limit {
            // SAFETY: the group is the guard's own, and the guard has not been waited for.
            unsafe { libc::killpg(guard.group(), libc::SIGKILL) };
            was_stopped = true;
        }
    })?;
    let status = if was_stopped { None } else { Some(status) };
    Ok(CommandOutcome { status, output: output.read() })
}

/// A process that leads a command's process group, and kills the group if klab ends first, however that happens.
pub struct GroupGuard(Child);

impl GroupGuard {
    pub fn start() -> io::Result<Self> {
        // The guard's input is a pipe from klab, so `read` returns when klab ends.
        let mut waiting = command("read _; kill -KILL 0", "/".as_ref());
        waiting.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        waiting.process_group(0).spawn().map(Self)
    }

    pub fn group(&self) -> libc::pid_t {
        self.0.id() as libc::pid_t
    }
}

impl Drop for GroupGuard {
    /// Kills only the guard, so that a server that the command left behind, such as a compiler's cache, may stay.
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).or_log("stop a command's guard process");
    }
}
