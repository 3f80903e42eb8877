//! End-to-end tests of the real binary, one module a subject.

mod behaviours;
mod check;
mod common;
mod conv;
mod gemm;
mod layers;
mod run;
mod stored;
mod tune;
mod ui;
mod via;
mod workloads;
