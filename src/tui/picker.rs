//! The menu of things to open: nearby workspaces, kernels and bundles, and the built-in examples.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::app::App;
use super::overlays::menu::{Item, Menu};
use super::overlays::prompt::{self, Prompt};
use super::widgets::TextBox;
use crate::diagnostic::Failure;
use crate::log::LogFailure;
use crate::report::diagnostics::{SourceFiles, first_message};
use crate::store::{self, LoadedRecord, bundle};
use crate::workspace::{self, Document};
use crate::{lab, scaffold};

/// How many levels of subfolders are searched.
const MAX_DEPTH: usize = 3;
/// This many levels of subfolders are searched however long that takes.
const ALWAYS_SEARCHED_DEPTH: usize = 1;
/// The search of deeper folders stops after this long, since a home folder may be on a slow mount.
const SEARCH_TIME_LIMIT: Duration = Duration::from_millis(300);
/// Only this many Python files, the shallowest, are read to see whether they hold a kernel.
const MAX_PYTHON_FILES: usize = 200;
const SKIPPED_FOLDERS: [&str; 3] = ["target", "node_modules", "site-packages"];
const KERNEL_EXTENSIONS: [&str; 6] = ["ptx", "cu", "cubin", "fatbin", "hip", "hsaco"];
/// Examples are written here, so that they do not litter the current folder.
const EXAMPLES_FOLDER: &str = "klab-examples";

pub fn open(app: &mut App) {
    let files = files_under(Path::new("."));
    let item = |path: &PathBuf, about: String| {
        let path = path.clone();
        Item::new(path.display().to_string(), about, move |app| open_in_background(app, &path))
    };
    let mut items: Vec<Item> =
        files.iter().filter_map(|path| Some(item(path, describe_workspace(path)?))).collect();
    items.extend(
        files
            .iter()
            .filter(|path| has_extension_in(path, &KERNEL_EXTENSIONS))
            .map(|path| item(path, "a kernel".into())),
    );
    items.extend(triton_files(&files).map(|path| item(path, "a Triton kernel".into())));
    items.extend(
        files.iter().filter(|path| bundle::has_extension(path)).map(|path| item(path, "a bundle".into())),
    );
    items.extend(scaffold::examples().into_iter().map(|example| {
        Item::new(format!("example {}", example.name), example.summary, move |app| {
            match scaffold::write_example(example.name, Path::new(EXAMPLES_FOLDER)) {
                Ok(path) => open_in_background(app, &path),
                Err(failure) => app.notify_error(first_message(&failure)),
            }
        })
    }));
    items.push(Item::new("another file…", "by its path", |app| {
        let about = "A workspace, a kernel file or a bundle.";
        app.open(Prompt::new("Open", about, TextBox::default(), |app, name| {
            let path = prompt::path(name);
            if !fs::metadata(&path).map_err(|error| format!("{name}: {}", error.kind()))?.is_file() {
                return Err(format!("{name} is not a file"));
            }
            open_in_background(app, &path);
            Ok(())
        }));
    }));
    app.open(Menu::new("Open", items));
}

/// A workspace that is ready to be opened.
pub struct Opened {
    workspace: PathBuf,
    /// The record of the bundle that the workspace came from, which later runs are compared with.
    baseline: Option<Arc<LoadedRecord>>,
}

/// Finds the workspace for a file. This can be slow, because it unpacks a bundle or compiles a kernel to draft
/// its workspace.
pub fn prepare(path: &Path, options: &lab::Options) -> Result<Opened, Failure> {
    if bundle::has_extension(path) {
        let saved = bundle::open(path, options.trust)?;
        return Ok(Opened { workspace: store::unpack_to_cache(&saved)?, baseline: Some(Arc::new(saved)) });
    }
    let workspace = scaffold::workspace_for(path, Some(&options.gpu))?;
    workspace::read_file(&workspace)?;
    Ok(Opened { workspace, baseline: None })
}

impl Opened {
    /// Makes this the open workspace.
    pub fn enter(self, app: &mut App) {
        if let Some(saved) = &self.baseline {
            app.notify(format!("{} is unpacked as {}", saved.label, self.workspace.display()));
        }
        app.switch_to(self.workspace, self.baseline);
    }
}

fn open_in_background(app: &mut App, path: &Path) {
    let path = path.to_owned();
    let options = app.options.clone();
    app.notify(format!("opening {}", path.display()));
    app.in_background(
        move || prepare(&path, &options),
        |app, opened| match opened {
            Ok(opened) => {
                app.notify(format!("opened {}", opened.workspace.display()));
                opened.enter(app);
            }
            Err(failure) => app.notify_error(first_message(&failure)),
        },
    );
}

/// Returns the files in and below a folder, the shallowest first.
fn files_under(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = VecDeque::from([(root.to_owned(), 0)]);
    let start = Instant::now();
    while let Some((folder, depth)) = folders.pop_front() {
        if depth > ALWAYS_SEARCHED_DEPTH && start.elapsed() >= SEARCH_TIME_LIMIT {
            break;
        }
        let Some(listing) = fs::read_dir(folder).or_log("list a folder") else { continue };
        let mut entries: Vec<_> = listing.filter_map(|entry| entry.or_log("read a folder's entry")).collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name();
            let path = entry.path();
            if name.as_encoded_bytes().starts_with(b".")
                || SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped)
            {
                continue;
            }
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.push(path.strip_prefix(root).unwrap_or(&path).to_owned());
            } else if depth < MAX_DEPTH {
                folders.push_back((path, depth + 1));
            }
        }
    }
    files
}

/// Lists the Python files that seem to define a kernel.
fn triton_files(files: &[PathBuf]) -> impl Iterator<Item = &PathBuf> {
    let defines_kernel = |path: &&PathBuf| {
        let mut sources = SourceFiles::default();
        let text = sources.text(&path.to_string_lossy()).unwrap_or_default();
        text.contains("@triton.jit") || text.contains("@gluon.jit")
    };
    let python = files.iter().filter(|path| has_extension_in(path, &["py"]));
    python.take(MAX_PYTHON_FILES).filter(defines_kernel)
}

fn has_extension_in(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Returns a workspace's opening comment, or else its kernel's name. Returns `None` if the file is not a
/// workspace.
fn describe_workspace(path: &Path) -> Option<String> {
    if !has_extension_in(path, &["yaml", "yml"]) || !path.is_file() {
        return None;
    }
    let text = workspace::read_file(path).ok()?;
    let text = text.trim_start_matches('\u{feff}');
    // The text is not parsed for this, so that a workspace with a YAML error is offered too.
    text.lines().find(|line| ["kernel:", "gemm:", "buffers:"].iter().any(|key| line.starts_with(key)))?;
    let mut comments = text.lines().map_while(|line| line.strip_prefix('#')).map(str::trim);
    let comment = comments.find(|comment| !comment.contains("$schema")).map(String::from);
    let kernel = || Some(Document::parse("", text).ok()?.get(&["kernel"])?.value?.to_owned());
    Some(comment.or_else(kernel).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_python_files_with_a_kernel_are_offered() {
        let folder = tempfile::tempdir().unwrap();
        let kernel = "@triton.jit\ndef add(x): pass\n";
        let files = [("ops.py", kernel), ("train.py", "import triton\n"), ("notes.md", kernel)].map(
            |(name, text)| {
                let path = folder.path().join(name);
                fs::write(&path, text).unwrap();
                path
            },
        );
        assert_eq!(Vec::from_iter(triton_files(&files)), [&files[0]]);
    }
}
