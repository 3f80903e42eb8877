//! Searches a source file's project and the installed packages for a header that a compiler could not find.

use std::path::{Path, PathBuf};

use super::{makefile, project};
use crate::dependencies::content_id;
use crate::files::resolve_links;
use crate::toolkit;

/// The second of PyTorch's include folders, from the first.
pub const TORCH_API: &str = "torch/csrc/api/include";

/// Lists the include folders of the installed toolkits, Python packages and Pythons.
pub fn installed_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for root in toolkit::roots() {
        folders.extend([root.join("include"), root.join("include").join(TORCH_API)]);
        // pybind11 and CUTLASS are packages beside NVIDIA's and PyTorch.
        for python in toolkit::versioned_entries(&root.join("lib"), "python3") {
            let packages = ["pybind11/include", "cutlass_library/source/include", "nvidia/nvtx/include"];
            folders.extend(packages.map(|package| python.join("site-packages").join(package)));
        }
    }
    // The program of a virtual environment is a link into the Python that has the headers.
    for python in toolkit::programs("python3").map(|python| resolve_links(&python)) {
        folders.extend(toolkit::versioned_entries(&python.with_file_name("../include"), "python3"));
    }
    folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect()
}

/// Lists the project's folders that hold `header`: the one that a Makefile names, or else those that are nearest to the
/// source. Of identical copies, it lists one.
pub fn folders_holding(header: &str, source_folder: &Path) -> Vec<PathBuf> {
    let above = project::folders_up_from(source_folder);
    let is_in_project =
        |folder: &Path| above.last().is_some_and(|top| resolve_links(folder).starts_with(top));
    let mut named = above.iter().flat_map(|folder| makefile::include_dirs(folder));
    if let Some(folder) = named.find(|folder| is_in_project(folder) && folder.join(header).is_file()) {
        return vec![folder];
    }
    let holding = |folder: &Path| Vec::from_iter(folder.join(header).is_file().then(|| folder.to_owned()));
    let mut found = project::nearest(source_folder, holding);
    found.dedup_by_key(|folder| content_id(&folder.join(header)));
    found
}
