//! Names the work that a run was spared, for its report.

use std::fmt;

/// Work that a run did not do, because it took the result of an earlier run.
#[derive(Clone, Debug, PartialEq)]
pub enum Reused {
    /// The `build` command with this text.
    Build(String),
    /// The compile of this source file.
    Compile(String),
    /// The `init` or `expect` command with this text.
    Command(String),
    /// The Python function with this name.
    Function(String),
}

impl fmt::Display for Reused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first_line = |command: &str| command.trim().lines().next().unwrap_or_default().to_owned();
        match self {
            Self::Build(command) => write!(f, "the build `{}`", first_line(command)),
            Self::Compile(file) => write!(f, "the compile of {file}"),
            Self::Command(command) => write!(f, "the command `{}`", first_line(command)),
            Self::Function(name) => write!(f, "the function `{name}`"),
        }
    }
}
