//! Results as text, JSON and files.

pub mod buffer;
pub mod diagnostics;
pub mod json;
pub mod profile;
pub mod occupancy;
pub mod summary;
pub mod words;
