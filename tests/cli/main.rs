//! End-to-end tests of the real binary, one module a subject.

mod common;
mod conv;
mod workloads;
