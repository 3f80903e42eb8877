//! Presents what klab found: as text for the terminal, as JSON, and as files for CI such as JUnit XML and CSV.
//!
//! A *report* (`lab::Report`) is all that one run of a workspace found. It has one *result* for each variant. A
//! *case* is one row in the flat list of all workspaces and variants (see `case`). A *baseline* is what a result is
//! compared with.

pub mod buffer;
pub mod capture;
pub mod case;
pub mod check;
pub mod counters;
pub mod csv;
pub mod diagnostics;
pub mod error_map;
pub mod explanation;
pub mod gemm;
pub mod groups;
pub mod inspect;
pub mod json;
pub mod junit;
pub mod markdown;
pub mod mutants;
pub mod occupancy;
pub mod plot;
pub mod profile;
pub mod rivals;
pub mod roofline;
pub mod speed;
pub mod stored;
pub mod summary;
pub mod sweep;
pub mod timeline;
pub mod trace;
pub mod verify;
pub mod warps;
pub mod words;
