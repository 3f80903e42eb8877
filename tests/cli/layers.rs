//! Imports run one way, as docs/architecture.md says.

use std::fs;
use std::path::Path;

use crate::common::root;

const ORDER: &[&str] = &[
    "blob",
    "ids",
    "bytes",
    "text",
    "diagnostic",
    "log",
    "memory_limit",
    "files",
    "cache",
    "memo",
    "dependencies",
    "boundary",
    "shell",
    "tensor",
    "expr",
    "gpu",
    "python",
    "toolkit",
    "kernel",
    "mutate",
    "workspace",
    "gemm",
    "plan",
    "reference",
    "measure",
    "outcome",
    "marks",
    "trace",
    "explain",
    "device",
    "runner",
    "worker",
    "client",
    "store",
    "verify",
    "exec",
    "intercept",
    "lab",
    "tune",
    "scaffold",
    "capture",
    "report",
    "serve",
    "mcp",
    "tui",
];

fn rank(module: &str) -> usize {
    ORDER.iter().position(|known| *known == module).unwrap_or(ORDER.len())
}

/// Each file under `path` that is no test, with its text before its unit tests.
fn product_files(path: &Path) -> Vec<(String, String)> {
    if path.file_stem().unwrap() == "tests" {
        return Vec::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| product_files(&entry.unwrap().path())).collect();
    }
    let name = path.strip_prefix(root().join("src")).unwrap().display().to_string();
    let text = fs::read_to_string(path).unwrap();
    vec![(name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().into())]
}

/// The first name of each path from `crate::`, those of `crate::{a, b::c}` too.
fn modules_used(text: &str) -> Vec<&str> {
    let paths = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn a_module_uses_only_those_above_it() {
    assert_eq!(modules_used("use crate::{text, tui::App}; crate::lab::x()"), ["text", "tui", "lab"]);
    let mut found = Vec::new();
    for (name, text) in product_files(&root().join("src")) {
        let own = rank(name.split(['/', '.']).next().unwrap());
        let upward = modules_used(&text).into_iter().filter(|used| !used.is_empty() && rank(used) > own);
        found.extend(upward.map(|used| format!("{name} uses {used}")));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn only_devices_tell_the_back_ends_apart() {
    // The kinds' own definition, and the menu that offers them.
    let may =
        |name: &str| name.starts_with("device/") || ["outcome/result.rs", "tui/choices.rs"].contains(&name);
    let files = product_files(&root().join("src"));
    let naming = files.iter().filter(|(name, text)| !may(name) && text.contains("DeviceKind::"));
    assert_eq!(Vec::from_iter(naming.map(|(name, _)| name.as_str())), [""; 0]);
}
