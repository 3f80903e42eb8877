//! End-to-end tests of the real binary, one module a subject.

mod behaviours;
mod amd;
mod check;
mod kernels;
mod new;
mod common;
mod conv;
mod gemm;
mod instruments;
mod layers;
mod run;
mod stored;
mod tune;
mod tutorial;
mod ui;
mod via;
mod workloads;
