//! Finding something to open: nearby workspaces and kernels, and the built-in examples.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::app::App;
use super::file::sentence;
use super::views::menu::{Item, Menu};
use super::views::prompt::Prompt;
use super::widgets::TextBox;
use crate::diagnostic::Failure;
use crate::scaffold;
use crate::store::bundle;
use crate::workspace::{self, Document};

const DEEPEST: usize = 3;
/// A home folder on a slow mount gets no longer than this.
const PATIENCE: Duration = Duration::from_millis(300);
const SKIPPED_FOLDERS: [&str; 3] = ["target", "node_modules", "site-packages"];
const KERNEL_ENDINGS: [&str; 6] = ["ptx", "cu", "cubin", "fatbin", "hip", "hsaco"];
/// Examples are written here, so that they do not litter the current folder.
const EXAMPLES_FOLDER: &str = "klab-examples";

pub fn open(app: &mut App) {
    let files = nearby(Path::new("."));
    let item = |path: &PathBuf, about: String| {
        let path = path.clone();
        Item::new(path.display().to_string(), about, move |app| try_to_open(app, &path))
    };
    let mut items: Vec<Item> =
        files.iter().filter_map(|path| Some(item(path, about_workspace(path)?))).collect();
    items.extend(
        files.iter().filter(|path| ends_in(path, &KERNEL_ENDINGS)).map(|path| item(path, "a kernel".into())),
    );
    items.extend(
        files.iter().filter(|path| bundle::has_extension(path)).map(|path| item(path, "a bundle".into())),
    );
    items.extend(scaffold::examples().into_iter().map(|example| {
        Item::new(format!("example {}", example.name), example.summary, move |app| {
            match scaffold::write_example(example.name, Path::new(EXAMPLES_FOLDER)) {
                Ok(path) => try_to_open(app, &path),
                Err(failure) => app.complain(reason(failure)),
            }
        })
    }));
    items.push(Item::new("another file…", "by its path", |app| {
        app.open(Prompt::new("Open", "A workspace, or a kernel file.", TextBox::default(), |app, path| {
            fs::metadata(path).map_err(|error| format!("{path}: {}", error.kind()))?;
            try_to_open(app, Path::new(path));
            Ok(())
        }));
    }));
    app.open(Menu::new("Open", items));
}

pub fn open_file(app: &mut App, path: &Path) -> Result<(), Failure> {
    if bundle::has_extension(path) {
        return super::bundles::open(app, path);
    }
    let workspace = scaffold::workspace_for(path, Some(&app.options.gpu))?;
    enter(app, workspace)
}

fn enter(app: &mut App, workspace: PathBuf) -> Result<(), Failure> {
    workspace::read_file(&workspace)?;
    app.switch_to(workspace);
    Ok(())
}

fn try_to_open(app: &mut App, path: &Path) {
    let (path, gpu) = (path.to_owned(), app.options.gpu.clone());
    app.say(format!("opening {}", path.display()));
    // Drafting a kernel's workspace compiles it.
    app.in_background(
        move || scaffold::workspace_for(&path, Some(&gpu)),
        |app, workspace| {
            let outcome = workspace.and_then(|workspace| enter(app, workspace.clone()).map(|()| workspace));
            app.tell(outcome.map(|workspace| format!("opened {}", workspace.display())).map_err(reason));
        },
    );
}

fn reason(failure: Failure) -> String {
    failure.diagnostics.first().map(sentence).unwrap_or_default()
}

/// The files at and below a folder, the shallowest first.
fn nearby(root: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders, start) =
        (Vec::new(), VecDeque::from([(root.to_owned(), 0)]), Instant::now());
    while let Some((folder, depth)) =
        folders.pop_front().filter(|(_, depth)| *depth < 2 || start.elapsed() < PATIENCE)
    {
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (name, path) = (entry.file_name(), entry.path());
            if name.as_encoded_bytes().starts_with(b".")
                || SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped)
            {
                continue;
            }
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => folders.extend((depth < DEEPEST).then_some((path, depth + 1))),
                false => files.push(path.strip_prefix(root).unwrap_or(&path).to_owned()),
            }
        }
    }
    files
}

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// A workspace's opening comment, or else its kernel; `None` for any other file.
fn about_workspace(path: &Path) -> Option<String> {
    let text =
        (ends_in(path, &["yaml", "yml"]) && path.is_file()).then(|| workspace::read_file(path).ok())??;
    let text = text.trim_start_matches('\u{feff}');
    // By its lines, so that a workspace with a slip in its YAML is offered too.
    text.lines().find(|line| ["kernel:", "gemm:", "buffers:"].iter().any(|key| line.starts_with(key)))?;
    let comments = text.lines().map_while(|line| line.strip_prefix('#')).map(str::trim);
    let comment = comments.into_iter().find(|comment| !comment.contains("$schema")).map(String::from);
    let kernel = || Some(Document::parse("", text).ok()?.get(&["kernel"])?.value?.to_owned());
    Some(comment.or_else(kernel).unwrap_or_default())
}
