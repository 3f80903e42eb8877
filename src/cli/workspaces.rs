//! The workspaces that a command's arguments name: files, and every YAML file below a folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::diagnostic::Diagnostic;
use crate::store::bundle;

pub struct Found {
    pub path: PathBuf,
    /// From the folder that it was found in; of a file that was named, its name.
    pub relative: PathBuf,
    /// Why the argument names no workspace after all. It stops no other.
    pub refusal: Option<Diagnostic>,
}

pub fn find(arguments: &[PathBuf]) -> Vec<Found> {
    let mut found = Vec::new();
    for path in arguments {
        let (shown, before) = (path.display(), found.len());
        let refusal = if path.is_dir() {
            let unreadable = walk(path, Path::new(""), &mut found).err();
            let empty = (found.len() == before)
                .then(|| Diagnostic::error(format!("{shown} holds no .yaml or .yml file")));
            let Some(refusal) = unreadable.or(empty) else { continue };
            Some(refusal)
        } else {
            let error =
                Diagnostic::error(format!("{shown} is a bundle")).help(format!("run `klab replay {shown}`"));
            bundle::has_extension(path).then_some(error)
        };
        found.push(Found {
            path: path.clone(),
            relative: path.file_name().unwrap_or_default().into(),
            refusal,
        });
    }
    found
}

/// In order of name. Hidden files and folders are passed over, and so are links to folders.
fn walk(top: &Path, below: &Path, found: &mut Vec<Found>) -> Result<(), Diagnostic> {
    let folder = top.join(below);
    let entries = fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|error| crate::kernel::unreadable(&folder, &error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let relative = below.join(entry.file_name());
        let extension = relative.extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(top, &relative, found)?;
        } else if extension == "yaml" || extension == "yml" {
            found.push(Found { path: top.join(&relative), relative, refusal: None });
        }
    }
    Ok(())
}

impl Found {
    pub fn bundle_in(&self, folder: &Path) -> PathBuf {
        folder.join(&self.relative).with_extension(bundle::EXTENSION)
    }
}
