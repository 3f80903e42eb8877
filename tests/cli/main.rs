//! End-to-end tests of the real binary, one module a subject.

mod check;
mod common;
mod conv;
mod workloads;
mod ui;
