//! Results as text, JSON and files.

pub mod buffer;
pub mod diagnostics;
pub mod json;
pub mod occupancy;
pub mod profile;
pub mod summary;
pub mod sweep;
pub mod words;
