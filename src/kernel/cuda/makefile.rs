//! Reads the options that a Makefile gives nvcc, without running `make`, which would run the file's commands too.
//!
//! It follows assignments, `include` and conditions. A call of one of make's functions counts as empty.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::compile_commands;
use crate::kernel::flags::Flags;

/// This bounds the nesting of included files and of variables.
const MAX_DEPTH: usize = 8;
/// This bounds the work on a Makefile whose includes or variables multiply.
const MAX_STEPS: usize = 100_000;
const MAX_VALUE_BYTES: usize = 1 << 16;

/// Returns the options for device code in the Makefile of a folder, if it has one.
pub fn compiler_options(folder: &Path) -> Vec<String> {
    let mut makefile = Makefile::of(folder);
    let c_is_nvcc = makefile.expand("$(CC)", 0).contains("nvcc");
    let cpp_is_nvcc = makefile.expand("$(CXX)", 0).contains("nvcc");
    let is_for_nvcc = |name: &str| match name {
        "CFLAGS" => c_is_nvcc,
        "CXXFLAGS" => c_is_nvcc || cpp_is_nvcc,
        _ => name.contains("FLAGS") && (name.contains("NVCC") || name.starts_with("CU")),
    };
    makefile.flags(is_for_nvcc).rest
}

/// Returns the include folders that the Makefile of a folder gives any compiler.
pub fn include_dirs(folder: &Path) -> Vec<PathBuf> {
    Makefile::of(folder).flags(|_| true).include_dirs
}

/// Returns the files that were read or looked for as the Makefile of a folder, or as its includes.
pub fn files(folder: &Path) -> BTreeSet<PathBuf> {
    Makefile::of(folder).files
}

struct Makefile<'a> {
    folder: &'a Path,
    files: BTreeSet<PathBuf>,
    variables: BTreeMap<String, String>,
    steps: usize,
}

/// Where the reader is in one `ifeq` ... `endif`.
#[derive(PartialEq)]
enum Branch {
    Taken,
    NotYet,
    Past,
}

impl<'a> Makefile<'a> {
    fn of(folder: &'a Path) -> Self {
        let mut makefile = Self { folder, files: BTreeSet::new(), variables: BTreeMap::new(), steps: 0 };
        makefile.read(if folder.join("makefile").is_file() { "makefile" } else { "Makefile" }, 0);
        makefile
    }

    /// Returns the flags in the variables with some names.
    fn flags(&mut self, is_wanted: impl Fn(&str) -> bool) -> Flags {
        let names: Vec<String> = self.variables.keys().filter(|name| is_wanted(name)).cloned().collect();
        let values = names.iter().map(|name| self.expand(&format!("$({name})"), 0));
        let words: Vec<_> = values.filter_map(|value| shlex::split(&value)).flatten().collect();
        compile_commands::select(&words, self.folder)
    }

    fn read(&mut self, name: &str, depth: usize) {
        let path = self.folder.join(name);
        if depth >= MAX_DEPTH || !crate::boundary::may_read(&path) {
            return;
        }
        self.files.insert(path.clone());
        let Some(Ok(text)) = path.is_file().then(|| fs::read_to_string(path)) else {
            return;
        };
        let mut branches = Vec::new();
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").lines() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return;
            }
            let line = line.split('#').next().unwrap_or(line).trim();
            let (keyword, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            match keyword {
                "ifeq" | "ifneq" | "ifdef" | "ifndef" => branches.push(self.branch(line)),
                "else" => match branches.last_mut() {
                    Some(branch @ Branch::NotYet) => *branch = self.branch(rest.trim()),
                    Some(branch) => *branch = Branch::Past,
                    None => {}
                },
                "endif" => drop(branches.pop()),
                _ if branches.iter().any(|branch| *branch != Branch::Taken) => {}
                "include" | "-include" => {
                    for name in self.expand(rest, 0).split_whitespace() {
                        self.read(name, depth + 1);
                    }
                }
                _ => self.assign(line),
            }
        }
    }

    /// Evaluates a line such as `ifeq ($(GPU),H100)`. An empty one is true.
    fn branch(&mut self, condition: &str) -> Branch {
        let (keyword, operand) = condition.split_once([' ', '\t']).unwrap_or((condition, ""));
        let operand = self.expand(operand.trim(), 0);
        let pair = operand.trim_matches(['(', ')']).split_once(',');
        let holds = match keyword {
            "ifeq" | "ifneq" => {
                pair.is_some_and(|(left, right)| left.trim() == right.trim()) == (keyword == "ifeq")
            }
            "ifdef" | "ifndef" => self.variables.contains_key(&operand) == (keyword == "ifdef"),
            _ => true,
        };
        if holds { Branch::Taken } else { Branch::NotYet }
    }

    fn assign(&mut self, line: &str) {
        let Some((left, value)) = line.split_once('=') else { return };
        let name = left.trim_end_matches([':', '?', '+']).trim();
        let old = self.variables.get(name).cloned();
        let value = match (left.chars().last(), old) {
            (Some('?'), Some(old)) => old,
            (Some('+'), Some(old)) => format!("{old} {}", value.trim()),
            (Some(':'), _) => self.expand(value.trim(), 0),
            _ => value.trim().into(),
        };
        if value.len() <= MAX_VALUE_BYTES {
            self.variables.insert(name.into(), value);
        }
    }

    /// Replaces each `$(NAME)` and `${NAME}` with its value.
    fn expand(&mut self, text: &str, depth: usize) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, reference)) = rest.split_once('$') {
            expanded += before;
            let mut open = 0;
            let end = reference.find(|c| {
                open += i32::from(matches!(c, '(' | '{')) - i32::from(matches!(c, ')' | '}'));
                open <= 0
            });
            let Some(end) = end else { return expanded };
            self.steps += 1;
            if let Some(value) = reference.get(1..end).and_then(|name| self.variables.get(name)).cloned()
                && depth < MAX_DEPTH
                && self.steps <= MAX_STEPS
                && expanded.len() <= MAX_VALUE_BYTES
            {
                expanded += &self.expand(&value, depth + 1);
            }
            rest = reference.get(end + 1..).unwrap_or_default();
        }
        expanded + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_includes_and_conditions() {
        let folder = tempfile::tempdir().unwrap();
        let shared = "GPU ?= none\nLOOP = $(LOOP)\nNVCCFLAGS = -std=c++20 \\\n  $(shell touch ran) $(LOOP) # -DNO\n\
                      ifeq ($(GPU),A100)\nNVCCFLAGS += -DAMPERE\nelse ifeq (${GPU}, H100)\nNVCCFLAGS += -DHOPPER=$(N)\n\
                      else\nNVCCFLAGS += -DOTHER\nendif\nN = 2\nCFLAGS = -DHOST\n";
        fs::write(folder.path().join("shared.mk"), shared).unwrap();
        fs::write(folder.path().join("Makefile"), "GPU := H100\ninclude shared.mk\n").unwrap();
        assert_eq!(compiler_options(folder.path()), ["--std=c++20", "-DHOPPER=2"]);
    }
}
