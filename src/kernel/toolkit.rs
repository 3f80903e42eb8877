//! Finds vendors' libraries and programs in toolkits, conda environments and pip installs.

use std::env;
use std::path::{Path, PathBuf};

/// Folders, separated by `:`, that are searched in place of everything else.
pub const OVERRIDE: &str = "KLAB_TOOLKIT";

/// Every `lib{stem}.so*`, the likeliest first. Toolkits' `stubs` folders are never searched.
pub fn library(stem: &str) -> Vec<PathBuf> {
    let loader_path = if env::var_os(OVERRIDE).is_some() { Vec::new() } else { paths("LD_LIBRARY_PATH") };
    let within =
        ["lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "extras/CUPTI/lib64", "lib/cupti"];
    let installed = roots().into_iter().flat_map(|root| within.map(|folder| root.join(folder)));
    let mut found = Vec::new();
    for folder in loader_path.into_iter().filter(|folder| !folder.ends_with("stubs")).chain(installed) {
        for path in children(&folder, &format!("lib{stem}.so")) {
            found.extend(path.canonicalize().ok().filter(|path| !found.contains(path)));
        }
    }
    found
}

/// The loader's own words are the error's source.
pub fn cannot_load(library: &Path, error: &libloading::Error) -> String {
    format!("cannot load {}: {}", library.display(), std::error::Error::source(error).unwrap_or(error))
}

pub fn program(name: &str) -> Option<PathBuf> {
    programs(name).next()
}

/// Those on the `PATH` first.
pub fn programs(name: &str) -> impl Iterator<Item = PathBuf> {
    program_folders().map(move |folder| folder.join(name)).filter(|path| path.is_file())
}

/// Also as Debian names it, like `clang-19`; in each folder the highest version.
pub fn llvm_programs(name: &str) -> impl Iterator<Item = PathBuf> {
    let is_named = move |path: &PathBuf| {
        let suffix = path.file_name().and_then(|file| file.to_str()?.strip_prefix(name));
        suffix.is_some_and(|suffix| suffix.chars().all(|c| c == '-' || c.is_ascii_digit()))
    };
    program_folders().flat_map(move |folder| children(&folder, name)).filter(is_named)
}

fn program_folders() -> impl Iterator<Item = PathBuf> {
    let on_path = if env::var_os(OVERRIDE).is_some() { Vec::new() } else { paths("PATH") };
    let installed =
        std::iter::once_with(roots).flatten().flat_map(|root| [root.join("bin"), root.join("llvm/bin")]);
    let mut seen = std::collections::HashSet::new();
    on_path
        .into_iter()
        .chain(installed)
        .filter(move |folder| folder.canonicalize().is_ok_and(|real| seen.insert(real)))
}

/// The entries of a folder whose names start with `prefix`, the highest version first.
pub(super) fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut children: Vec<_> = matching.map(|entry| entry.path()).collect();
    children.sort_by_cached_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        (std::cmp::Reverse(numbers.collect::<Vec<u32>>()), path.clone())
    });
    children
}

/// Folders that may hold `bin`, `lib` and `include`.
fn roots() -> Vec<PathBuf> {
    let mut roots = Vec::new();
    for prefix in prefixes() {
        let pythons = children(&prefix.join("lib"), "python3");
        let packages =
            pythons.iter().flat_map(|python| ["site-packages", "dist-packages"].map(|p| python.join(p)));
        let mut found = vec![prefix.clone()];
        for packages in packages.chain([prefix]) {
            found.extend(children(&packages.join("nvidia"), "cu"));
            found.extend([packages.join("triton/backends/nvidia"), packages.join("torch")]);
        }
        roots.extend(found.into_iter().filter(|root| root.is_dir()));
    }
    roots
}

fn prefixes() -> Vec<PathBuf> {
    if env::var_os(OVERRIDE).is_some() {
        return paths(OVERRIDE);
    }
    let named =
        ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"];
    let mut all: Vec<PathBuf> = named.into_iter().flat_map(paths).collect();
    all.extend(paths("PATH").iter().filter_map(|folder| Some(folder.parent()?.to_owned())));
    all.extend(["/usr/local/cuda", "/opt/cuda", "/opt/rocm"].map(PathBuf::from));
    all.extend(children(Path::new("/usr/local"), "cuda-"));
    if let Some(home) = env::home_dir() {
        all.push(home.join(".local"));
        all.extend(children(&home.join(".pyenv/versions"), "3"));
    }
    all.extend(["/usr/local", "/usr"].map(PathBuf::from));
    let mut seen = std::collections::HashSet::new();
    all.retain(|prefix| seen.insert(prefix.clone()));
    all
}

/// Empty items mean the current folder to a shell; no code is loaded from there unasked.
fn paths(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter_map(|path| std::path::absolute(path).ok()).collect()
}
