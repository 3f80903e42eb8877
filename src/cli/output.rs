//! Standard output and standard error.

use std::io::{self, Write};

use serde::Serialize;

use super::Shared;
use crate::diagnostic::{Diagnostic, Failure};
use crate::report;

/// Unlike `print!`, does not panic when the reader has gone, as behind `| head`.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unavailable(Diagnostic::error(format!("cannot write the output: {error}"))))
        }
        _ => Ok(()),
    }
}

pub fn print_json(document: &impl Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string_pretty(document).expect("documents have only string keys") + "\n"))
}

/// Shows diagnostics on standard error, each with its line of source.
pub fn complain(diagnostics: &[Diagnostic], shared: &Shared) {
    let text = report::diagnostics::render(diagnostics, shared.color_on(&io::stderr()));
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
}
