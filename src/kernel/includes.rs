//! Gathers the user's own headers, so that they are watched and can travel with a request.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::SourceFile;
use super::source::{joined, read_file};

const MAX_HEADERS: usize = 10_000;

#[derive(Default)]
pub struct Includes {
    /// The main file first, as they are on disk.
    pub originals: Vec<SourceFile>,
    /// The same files, with each `#include` of one of them spelling its name: two `util.h` then stay apart.
    pub rewritten: Vec<SourceFile>,
    /// The headers, and where a missing one would be.
    pub watch: Vec<PathBuf>,
    /// Some `#include` names a macro, or there were too many to follow.
    pub incomplete: bool,
}

/// Follows every `#include`, whatever `#if` surrounds it. One that is not found is left to the compiler.
pub fn gather(main: &SourceFile, folder: &Path, include_dirs: &[PathBuf]) -> Includes {
    let mut includes = Includes { originals: vec![main.clone()], ..Includes::default() };
    let mut seen = HashSet::new();
    while let Some(file) = includes.originals.get(includes.rewritten.len()).cloned() {
        let own_folder =
            Path::new(&file.name).parent().filter(|_| !includes.rewritten.is_empty()).unwrap_or(folder);
        let mut rewritten = String::new();
        for line in file.text().trim_start_matches('\u{feff}').split_inclusive('\n') {
            // The assembler reads its own includes from disk.
            if let Some(operand) = line.trim_start().strip_prefix(".include") {
                let found = includes.resolve(operand.trim_start(), own_folder, include_dirs);
                includes.watch.extend(found.map(|(path, _)| path));
                includes.incomplete = true;
            }
            let header =
                operand(line).and_then(|operand| includes.resolve(operand, own_folder, include_dirs));
            let Some((path, rest)) = header else {
                rewritten.push_str(line);
                continue;
            };
            rewritten.push_str(&format!("#include \"{}\"{rest}", path.display()));
            if seen.insert(path.clone()) {
                includes.originals.extend(read_file(&path));
                includes.watch.push(path);
            }
        }
        includes.rewritten.push(SourceFile::new(file.name, rewritten));
    }
    includes
}

fn operand(line: &str) -> Option<&str> {
    Some(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start())
}

impl Includes {
    /// The file, and what follows its name on the line.
    fn resolve<'a>(
        &mut self,
        operand: &'a str,
        folder: &Path,
        include_dirs: &[PathBuf],
    ) -> Option<(PathBuf, &'a str)> {
        let quoted = operand.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let literal = quoted.or_else(|| operand.strip_prefix('<')?.split_once('>'));
        let Some((name, rest)) = literal.filter(|_| self.originals.len() < MAX_HEADERS) else {
            self.incomplete = true;
            return None;
        };
        let folders = quoted.map(|_| folder).into_iter().chain(include_dirs.iter().map(PathBuf::as_path));
        let found = folders.map(|folder| joined(folder, name)).find(|path| path.is_file());
        if found.is_none() && quoted.is_some() {
            self.watch.push(joined(folder, name));
        }
        found.map(|path| (path, rest))
    }
}

/// Splits compiler options into the include folders, which are relative to `folder`, and the rest.
pub fn split_options(flags: &[String], folder: &Path) -> (Vec<PathBuf>, Vec<String>) {
    let (mut folders, mut options) = (Vec::new(), Vec::new());
    let mut flags = flags.iter().map(|flag| flag.trim());
    while let Some(flag) = flags.next() {
        let rest = ["-I", "--include-path", "-isystem"].iter().find_map(|option| flag.strip_prefix(option));
        match rest.map(|rest| rest.trim_start_matches([' ', '='])) {
            Some("") => folders.extend(flags.next().map(|path| joined(folder, path))),
            Some(path) => folders.push(joined(folder, path)),
            None if flag.starts_with("-D") => options.push(flag.into()),
            None => options.extend(flag.split_whitespace().map(String::from)),
        }
    }
    (folders, options)
}
