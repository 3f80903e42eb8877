//! Diagnostics in JSON documents.

use serde::Serialize;

use crate::diagnostic::{self, Severity};

#[derive(Serialize)]
pub struct Diagnostic {
    severity: &'static str,
    message: String,
    help: Option<String>,
    #[serde(flatten)]
    place: Place,
    related: Vec<Related>,
}

#[derive(Serialize)]
struct Related {
    message: String,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Place {
    file: Option<String>,
    line: Option<u32>,
    column: Option<u32>,
}

impl From<Option<&diagnostic::Place>> for Place {
    fn from(place: Option<&diagnostic::Place>) -> Self {
        Self {
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line).filter(|&line| line > 0),
            column: place.map(|place| place.column).filter(|&column| column > 0),
        }
    }
}

impl From<&diagnostic::Diagnostic> for Diagnostic {
    fn from(diagnostic: &diagnostic::Diagnostic) -> Self {
        let related = diagnostic.related.iter();
        Self {
            severity: match diagnostic.severity {
                Severity::Note => "note",
                Severity::Warning => "warning",
                Severity::Error => "error",
            },
            message: diagnostic.message.clone(),
            help: diagnostic.help.clone(),
            place: diagnostic.place.as_ref().into(),
            related: related
                .map(|(message, at)| Related { message: message.clone(), place: Some(at).into() })
                .collect(),
        }
    }
}
