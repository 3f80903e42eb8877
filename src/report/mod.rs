//! Results as text, JSON and files.

pub mod diagnostics;
pub mod json;
pub mod words;
