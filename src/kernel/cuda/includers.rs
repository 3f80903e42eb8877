//! Searches a file's project for the `.cu` files that include it, directly or through other files.

use std::fs;
use std::path::{Path, PathBuf};

use super::project;
use crate::boundary;
use crate::files::resolve_links;
use crate::kernel::cpp;
use crate::kernel::paths::shortest_spelling;
use crate::kernel::source::read_file;

const EXTENSIONS: [&str; 5] = ["cu", "cuh", "h", "hpp", "inl"];
/// Each file that is found may cost a compile.
const MAX_FOUND: usize = 3;
const MAX_SEARCHES: usize = 6;

/// Lists the nearest such files, those that include it directly first.
pub fn includers(file: &Path) -> Vec<PathBuf> {
    let mut known = vec![resolve_links(file)];
    for next in 0..MAX_SEARCHES {
        let Some(included) = known.get(next) else { break };
        let look = |folder: &Path| {
            let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            paths.filter(|path| !known.contains(path) && includes(path, included)).collect()
        };
        let mut found: Vec<PathBuf> = project::nearest(&included.with_file_name(""), look);
        found.sort();
        known.extend(found);
    }
    let units = known[1..].iter().filter(|path| path.extension().is_some_and(|extension| extension == "cu"));
    units.take(MAX_FOUND).map(|path| shortest_spelling(path)).collect()
}

/// Returns whether one of a file's `#include`s may mean `included`.
fn includes(path: &Path, included: &Path) -> bool {
    let is_source =
        path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known));
    let Some(Ok(file)) = (is_source && boundary::may_read(path)).then(|| read_file(path)) else {
        return false;
    };
    let text = file.text();
    if !text.contains(&*included.file_name().unwrap_or_default().to_string_lossy()) {
        return false;
    }
    let directives = cpp::tokens(&text).into_iter().filter(|token| token.kind == cpp::Kind::Directive);
    let includes = directives.filter(|directive| cpp::words(directive.text).next() == Some("include"));
    includes.filter_map(|directive| directive.text.split(['"', '<', '>']).nth(1)).any(|name| {
        let beside = path.with_file_name(name);
        if beside.exists() { resolve_links(&beside) == included } else { included.ends_with(name) }
    })
}
