//! Starting klab again in another role, and learning why it ended.

use std::io::{self, BufRead, BufReader};
use std::process::{self, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};

use crate::diagnostic::{Diagnostic, Failure};

const KEPT_LINES: usize = 12;

/// Killed and reaped when dropped.
pub struct Child {
    process: process::Child,
    last_words: Option<JoinHandle<String>>,
}

/// `role` is one of the hidden commands.
pub fn own_command(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role);
    Ok(command)
}

pub fn cannot_start(role: &str, error: &io::Error) -> Failure {
    let diagnostic = Diagnostic::error(format!("cannot start klab's {role} process: {error}"));
    Failure::unavailable(diagnostic.help("if klab was upgraded meanwhile, start it again"))
}

impl Child {
    pub fn spawn(mut command: Command) -> io::Result<(Self, ChildStdin, BufReader<ChildStdout>)> {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three streams are piped");
        };
        let last_words = thread::spawn(move || {
            let mut lines = Vec::new();
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                lines.push(String::from_utf8_lossy(&line).into_owned());
                lines.drain(..lines.len().saturating_sub(KEPT_LINES));
            }
            lines.join("\n")
        });
        Ok((Self { process, last_words: Some(last_words) }, input, BufReader::new(output)))
    }

    pub fn kill(&mut self) {
        // It fails only for a process that has already gone.
        let _ = self.process.kill();
    }

    /// Waits for it to end by itself. Gives its exit status and the end of its standard error.
    pub fn epitaph(&mut self) -> String {
        let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let said = self.last_words.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        if said.trim().is_empty() { status } else { format!("{status}\n{}", said.trim()) }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = self.process.wait();
    }
}

/// For a child whose main thread may be too busy to notice that its input has ended.
pub fn die_with_parent() {
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes a signal number and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
}
