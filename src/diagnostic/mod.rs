//! How klab says that something is wrong.
//!
//! A *diagnostic* is one message for the user, with a stable code, a place and a remedy. A *status* is one of the
//! five ways in which a run can end. A *failure* is a status with the diagnostics that explain it.

mod allow;
mod code;
mod fault;
mod names;

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::text::base_name;

pub use allow::{Allowance, accept};
pub use code::Code;
pub use fault::{Fault, FaultyAccess, MemoryObject, ThreadPosition};
pub use names::{nearest, unknown_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// This tells the user how to mend the problem.
    pub help: Option<String>,
    pub place: Option<Place>,
    /// These are other places that matter, each with a label, such as the PTX line behind a source line.
    pub related: Box<[(String, Place)]>,
    /// This is present when the diagnostic reports a kernel's fault.
    pub fault: Option<Box<Fault>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Note,
    /// It would be a warning or an error, but the workspace's `allow` accepts it.
    Allowed,
    Warning,
    Error,
}

/// Lines and columns count from 1; 0 means unknown. Columns and widths count characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The file is named as the user would write it. It is only shown, so it need not exist on this machine.
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub width: u32,
}

impl Place {
    pub fn line(file: impl Into<String>, line: u32) -> Self {
        Self { file: file.into(), line, column: 0, width: 0 }
    }

    pub fn file(file: impl Into<String>) -> Self {
        Self::line(file, 0)
    }

    /// Formats the place for a narrow column, as `transpose.cu:21`.
    pub fn without_folder(&self) -> String {
        Self::line(base_name(&self.file), self.line).to_string()
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

impl Diagnostic {
    pub fn new(code: Code, severity: Severity, message: impl Into<String>) -> Self {
        Self {
            code,
            severity,
            message: message.into(),
            help: None,
            place: None,
            related: Box::default(),
            fault: None,
        }
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Error, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Warning, message)
    }

    pub fn note(code: Code, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Note, message)
    }

    pub fn cannot_write(path: &Path, error: &io::Error) -> Self {
        Self::error(Code::CannotWrite, format!("cannot write {}: {error}", path.display()))
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn at(mut self, place: Place) -> Self {
        self.place = Some(place);
        self
    }

    /// Gives a place to a message that has none.
    pub fn or_at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    pub fn related(mut self, label: impl Into<String>, place: Place) -> Self {
        self.related = self.related.into_iter().chain([(label.into(), place)]).collect();
        self
    }

    pub fn with_fault(mut self, fault: Fault) -> Self {
        self.fault = Some(Box::new(fault));
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Lists the places whose lines may be shown with it.
    pub fn places_mut(&mut self) -> impl Iterator<Item = &mut Place> {
        self.place.iter_mut().chain(self.related.iter_mut().map(|(_, place)| place))
    }
}

/// How a run ended. Statuses are ordered so that the greatest of several decides the exit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Status {
    #[default]
    Passed,
    /// It ran, and a check or a gate failed.
    Failed,
    /// This machine cannot do it.
    Unavailable,
    /// The input is bad, so nothing ran.
    Invalid,
    /// The kernel misbehaved.
    Faulted,
}

impl Status {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Invalid => 2,
            Self::Faulted => 3,
            Self::Unavailable => 4,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Invalid => "invalid",
            Self::Faulted => "faulted",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Why something could not go on. A failure always has at least one diagnostic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub status: Status,
    pub diagnostics: Vec<Diagnostic>,
}

impl Failure {
    pub fn has(&self, code: Code) -> bool {
        self.diagnostics.iter().any(|diagnostic| diagnostic.code == code)
    }

    pub fn invalid(diagnostic: Diagnostic) -> Self {
        Self { status: Status::Invalid, diagnostics: vec![diagnostic] }
    }

    pub fn failed(diagnostic: Diagnostic) -> Self {
        Self { status: Status::Failed, diagnostics: vec![diagnostic] }
    }

    pub fn faulted(diagnostic: Diagnostic) -> Self {
        Self { status: Status::Faulted, diagnostics: vec![diagnostic] }
    }

    pub fn unavailable(diagnostic: Diagnostic) -> Self {
        Self { status: Status::Unavailable, diagnostics: vec![diagnostic] }
    }

    /// Gives a place to the messages that have none.
    pub fn or_at(mut self, place: &Place) -> Self {
        self.diagnostics = self.diagnostics.into_iter().map(|d| d.or_at(place)).collect();
        self
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let messages: Vec<&str> =
            self.diagnostics.iter().map(|diagnostic| diagnostic.message.as_str()).collect();
        f.write_str(&messages.join("; "))
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::invalid(diagnostic)
    }
}

impl From<Vec<Diagnostic>> for Failure {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self { status: Status::Invalid, diagnostics }
    }
}

/// The number of the sanitizer's findings that are worth reading at once.
pub const FINDINGS_SHOWN: usize = 10;

/// Keeps the `count` most severe of the sanitizer's findings, and replaces the others with one that counts them and
/// is as severe as they are. Those that are allowed always stay.
pub fn keep_first(findings: &mut Vec<Diagnostic>, count: usize) {
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let problems = findings.partition_point(|finding| finding.severity >= Severity::Warning);
    if problems > count + 1 {
        let message = format!("the sanitizer has {} more findings at other lines", problems - count);
        let rest = Diagnostic::new(Code::SanitizerFinding, findings[count].severity, message);
        findings.splice(count..problems, [rest]);
    }
}
