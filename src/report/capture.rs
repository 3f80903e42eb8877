//! What `klab capture` prints.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::capture::Written;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::exec::program;
use crate::intercept::{Findings, KernelTotal};
use crate::kernel::names;
use crate::text::{self, printable};

const MAX_NAME_CHARS: usize = 120;
const MAX_NAMES_LISTED: usize = 8;

/// Lists the kernels by their symbols, the one that took longest first.
pub fn by_time(kernels: &BTreeMap<String, KernelTotal>) -> Vec<(&String, &KernelTotal)> {
    let mut sorted = Vec::from_iter(kernels);
    sorted.sort_by_key(|(_, total)| std::cmp::Reverse(total.nanoseconds));
    sorted
}

pub fn kernel_list(kernels: &BTreeMap<String, KernelTotal>) -> Vec<String> {
    if kernels.is_empty() {
        return Vec::new();
    }
    let all: u64 = kernels.values().map(|total| total.nanoseconds).sum();
    let row = |(symbol, total): (&String, &KernelTotal)| match total {
        KernelTotal { launches: 0, .. } => ["?".into(), "?".into(), "?".into(), name(symbol)],
        KernelTotal { launches, nanoseconds } => [
            launches.to_string(),
            text::microseconds(*nanoseconds as f64 / 1e3),
            format!("{:.1}%", 100.0 * *nanoseconds as f64 / all.max(1) as f64),
            name(symbol),
        ],
    };
    let heading = ["launches", "time", "share", "kernel"].map(String::from);
    text::columns(&Vec::from_iter([heading].into_iter().chain(by_time(kernels).into_iter().map(row))))
}

pub fn numbered_kernel_list(kernels: &BTreeMap<String, KernelTotal>) -> Vec<String> {
    let number = |row: usize| if row == 0 { String::new() } else { row.to_string() };
    kernel_list(kernels).iter().enumerate().map(|(row, line)| format!("{:>3}  {line}", number(row))).collect()
}

/// Returns a kernel's C++ name. One that is cut short ends in `*`, so that `--kernel` still takes it.
fn name(symbol: &str) -> String {
    let name = names::display(symbol);
    if name.chars().count() > MAX_NAME_CHARS { format!("{name:.MAX_NAME_CHARS$}*") } else { name }
}

pub fn written(written: &Written) -> String {
    let mut line = format!("captured {} ({})", written.path.display(), text::bytes(written.bytes));
    if written.has_passed {
        line += ", which passes its replay";
    }
    for source in &written.sources {
        line += &format!("\n  its source is {}", source.display());
    }
    if written.lacks_source {
        line += "\n  its source was not found; `--source` names it";
    }
    printable(&line).into_owned() + "\n"
}

/// Explains why no process of a program started CUDA.
pub fn cuda_not_started(command: &[OsString], is_on_cpu: bool) -> Failure {
    // PyTorch and Triton do not take the CPU device for a GPU.
    let need = if program::python_warning(command).is_some() {
        "needs an NVIDIA GPU and driver on this machine"
    } else if is_on_cpu {
        "must call CUDA's runtime or driver"
    } else {
        "needs an NVIDIA GPU and driver on this machine, or `--device cpu`"
    };
    let error = Diagnostic::error(Code::NothingCaptured, "the program did not start CUDA");
    Failure::unavailable(error.help(format!("it {need}, and must keep the environment that klab gives it")))
}

/// Explains why a program that started CUDA gave no launch. `wanted` is the names that were given.
pub fn nothing_found(findings: &Findings, wanted: &[String], launch: u64) -> Failure {
    let error = |message: String| Diagnostic::error(Code::NothingCaptured, message);
    if findings.kernels.is_empty() {
        return error("the program launched no kernel".into()).into();
    }
    let which =
        if wanted.is_empty() { String::new() } else { format!(" that matches `{}`", wanted.join("` or `")) };
    let times = if launch == 1 { String::new() } else { format!(" {launch} times") };
    let mut launched: Vec<_> =
        findings.kernels.keys().take(MAX_NAMES_LISTED).map(|symbol| name(symbol)).collect();
    if findings.kernels.len() > MAX_NAMES_LISTED {
        launched.push("and others".into());
    }
    let help = format!("it launched {}; `klab capture --list` counts the launches", launched.join(", "));
    error(format!("no kernel{which} was launched{times}")).help(help).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_device_is_advised_only_where_it_may_help() {
        for (program, is_on_cpu, is_advised) in [
            ("./saxpy", false, true),
            ("./saxpy", true, false),
            ("python3", false, false),
            ("./train.py", false, false),
            ("torchrun", true, false),
        ] {
            let help = cuda_not_started(&[program.into()], is_on_cpu).diagnostics.remove(0).help.unwrap();
            assert_eq!(help.contains("--device cpu"), is_advised, "{program}: {help}");
        }
    }
}
