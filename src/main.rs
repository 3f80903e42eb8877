//! klab: a terminal lab for GPU kernels. docs/architecture.md says what each module owns.

mod blob;
mod cli;
mod device;
mod diagnostic;
mod expr;
mod gemm;
mod gpu;
mod kernel;
mod lab;
mod measure;
mod outcome;
mod plan;
mod reference;
mod report;
mod runner;
mod scaffold;
mod shell;
mod store;
mod tensor;
mod text;
mod tui;
mod tune;
mod worker;
mod workspace;

fn main() -> std::process::ExitCode {
    cli::main()
}
