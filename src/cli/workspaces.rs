//! The workspaces that a command's arguments name: files, and every YAML file below a folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::files::cannot_read;
use crate::lab::Report;
use crate::store::bundle;

/// The flags of the commands that take any number of workspaces.
#[derive(clap::Args)]
pub struct WorkspaceArgs {
    /// Workspaces, or folders of them
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Fail on any warning, such as a weak check
    #[arg(long)]
    pub strict: bool,
}

/// A workspace that an argument names, or that was found in a folder.
pub struct WorkspaceFile {
    pub path: PathBuf,
    /// This is its path from the folder that was named, or else its file name.
    pub relative: PathBuf,
    /// This says why it cannot be used. The other workspaces still run.
    refusal: Option<Diagnostic>,
}

impl WorkspaceArgs {
    /// Applies `--strict` to a report, if it was given.
    pub fn apply_strict(&self, report: Report) -> Report {
        if self.strict { report.strictly() } else { report }
    }

    pub fn workspaces(&self) -> Vec<WorkspaceFile> {
        self.files.iter().flat_map(|path| named_by(path)).collect()
    }
}

impl WorkspaceFile {
    /// Returns the workspace's path, or the reason why it cannot be used.
    pub fn usable(&self) -> Result<&Path, Failure> {
        match &self.refusal {
            Some(refusal) => Err(refusal.clone().into()),
            None => Ok(&self.path),
        }
    }

    /// Returns the path of the workspace's bundle within a folder of bundles.
    pub fn bundle_in(&self, folder: &Path) -> PathBuf {
        folder.join(&self.relative).with_extension(bundle::EXTENSION)
    }
}

/// Refuses a folder, for a command that takes one workspace.
pub fn check_single(command: &str, path: &Path) -> Result<(), Failure> {
    if path.is_dir() {
        let message = format!("`klab {command}` takes one workspace, and {} is a folder", path.display());
        return Err(Diagnostic::error(Code::Usage, message).into());
    }
    Ok(())
}

/// Returns whether a path has a workspace's extension.
pub fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Returns the workspaces that one argument names. A bundle, or a folder with no workspace, gives one that is
/// refused.
fn named_by(path: &Path) -> Vec<WorkspaceFile> {
    let itself = |refusal| WorkspaceFile {
        path: path.into(),
        relative: path.file_name().unwrap_or_default().into(),
        refusal,
    };
    let shown = path.display();
    if !path.is_dir() {
        let error = Diagnostic::error(Code::NotAWorkspace, format!("{shown} is a bundle"))
            .help(format!("run `klab replay {shown}`"));
        return vec![itself(bundle::has_extension(path).then_some(error))];
    }
    let mut found = Vec::new();
    walk(path, Path::new(""), &mut found);
    if found.is_empty() {
        found.push(itself(Some(Diagnostic::error(
            Code::NotAWorkspace,
            format!("{shown} holds no .yaml or .yml file"),
        ))));
    }
    found
}

/// Adds the workspaces below a folder, in order of name. It skips hidden files and links to folders.
fn walk(top: &Path, below: &Path, found: &mut Vec<WorkspaceFile>) {
    let folder = top.join(below);
    let mut entries = match fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) => {
            let refusal = Some(cannot_read(&folder, &error));
            return found.push(WorkspaceFile { path: folder, relative: below.into(), refusal });
        }
    };
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let relative = below.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(top, &relative, found);
        } else if has_extension(&relative) {
            found.push(WorkspaceFile { path: top.join(&relative), relative, refusal: None });
        }
    }
}
