//! End-to-end tests of the real binary, one module a subject.

mod check;
mod behaviours;
mod common;
mod conv;
mod run;
mod workloads;
mod ui;
