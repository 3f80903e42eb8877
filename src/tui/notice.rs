//! A *notice* is a message that stays in the footer until it expires or a key is pressed.

use std::fmt::Display;
use std::time::{Duration, Instant};

use ratatui::style::Color;

use super::theme;
use crate::diagnostic::{Diagnostic, Severity};
use crate::report::diagnostics::message_with_help;

const NOTE_DURATION: Duration = Duration::from_secs(3);
const PROBLEM_DURATION: Duration = Duration::from_secs(10);

pub struct Notice {
    pub text: String,
    pub color: Color,
    pub expires_at: Instant,
}

impl Notice {
    pub fn note(text: String) -> Self {
        Self { text, color: theme::VALUE, expires_at: Instant::now() + NOTE_DURATION }
    }

    pub fn error(text: impl Display) -> Self {
        Self::problem(Severity::Error, text)
    }

    /// Words a diagnostic from the lab, which the Log has in full.
    pub fn of(diagnostic: &Diagnostic) -> Self {
        let Diagnostic { severity, message, help, .. } = diagnostic;
        match severity {
            Severity::Note | Severity::Allowed => Self::note(message.clone()),
            // A warning comes unasked, so its remedy is not worth covering the panes for.
            Severity::Warning if help.is_some() => {
                Self::problem(*severity, format!("{message}; the Log (5) says what to do"))
            }
            _ => Self::problem(*severity, message_with_help(diagnostic)),
        }
    }

    fn problem(severity: Severity, text: impl Display) -> Self {
        let (sign, color) = theme::of_severity(severity);
        Self { text: format!("{sign} {text}"), color, expires_at: Instant::now() + PROBLEM_DURATION }
    }
}
