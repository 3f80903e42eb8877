//! Standard output and standard error.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use super::Shared;
use crate::diagnostic::{Diagnostic, Failure};
use crate::lab::Phase;
use crate::report;

/// Unlike `print!`, does not panic when the reader has gone, as behind `| head`.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_print(error)),
        _ => Ok(()),
    }
}

/// Each made safe for a terminal.
pub fn print_lines(lines: &[String]) -> Result<(), Failure> {
    print(&lines.iter().map(|line| crate::text::printable(line) + "\n").collect::<String>())
}

pub fn print_json(document: &impl Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string_pretty(document).expect("documents have only string keys") + "\n"))
}

/// Fails when the reader has gone, so that a watch ends with it.
pub fn print_json_line(document: &impl Serialize) -> Result<(), Failure> {
    let line = serde_json::to_string(document).expect("documents have only string keys") + "\n";
    io::stdout().lock().write_all(line.as_bytes()).map_err(cannot_print)
}

fn cannot_print(error: io::Error) -> Failure {
    Failure::unavailable(Diagnostic::error(format!("cannot write the output: {error}")))
}

/// Shows diagnostics on standard error, each with its line of source.
pub fn complain(diagnostics: &[Diagnostic], shared: &Shared) {
    remark(&report::diagnostics::render(diagnostics, shared.color_on(&io::stderr())));
}

/// On a terminal, how far a long launch has come; any other phase wipes that away.
pub fn progress(phase: Phase) {
    match phase {
        _ if !io::stderr().is_terminal() => {}
        Phase::Running(Some(fraction)) => remark(&format!("\rrunning: {:.0}%\x1b[K", fraction * 100.0)),
        _ => remark("\r\x1b[K"),
    }
}

/// On standard error.
pub fn remark(text: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
}
