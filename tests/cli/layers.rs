//! Imports run one way, as docs/architecture.md says.

use std::path::Path;

use crate::common::root;

const ORDER: &[&str] = &[
    "blob",
    "diagnostic",
    "text",
    "shell",
    "tensor",
    "expr",
    "gpu",
    "kernel",
    "workspace",
    "gemm",
    "plan",
    "reference",
    "measure",
    "outcome",
    "device",
    "runner",
    "worker",
    "store",
    "lab",
    "tune",
    "scaffold",
    "report",
    "tui",
];

fn rank(module: &str) -> usize {
    ORDER.iter().position(|known| *known == module).unwrap_or(ORDER.len())
}

fn upward_imports(path: &Path, module: &str, found: &mut Vec<String>) {
    if path.is_dir() {
        return std::fs::read_dir(path)
            .unwrap()
            .for_each(|entry| upward_imports(&entry.unwrap().path(), module, found));
    }
    let name = path.strip_prefix(root()).unwrap().to_string_lossy();
    if !name.ends_with(".rs") || name.contains("test") {
        return;
    }
    let text = std::fs::read_to_string(path).unwrap();
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    for import in product.split("crate::").skip(1) {
        let used = import.split(|c: char| !c.is_alphanumeric()).next().unwrap();
        if !used.is_empty() && rank(used) > rank(module) {
            found.push(format!("{name} uses {used}"));
        }
    }
}

#[test]
fn a_module_uses_only_those_above_it() {
    let mut found = Vec::new();
    for path in std::fs::read_dir(root().join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        upward_imports(&path, path.file_stem().unwrap().to_str().unwrap(), &mut found);
    }
    assert_eq!(found, [""; 0]);
}
