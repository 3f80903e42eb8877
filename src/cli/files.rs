//! The files that commands write: what they are called, and whether they can be written.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::workspaces;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::scaffold;
use crate::store::bundle;
use crate::text::file_name;

/// Returns a file name for each workspace. It tries three forms in turn, and takes the first that is unique: the
/// stem, the path without its extension, and the whole path.
pub fn stems(paths: &[&Path]) -> Vec<String> {
    let forms = |path: &Path| {
        let forms = [Path::new(path.file_stem().unwrap_or_default()), &path.with_extension(""), path];
        forms.map(|form| file_name(&form.to_string_lossy()))
    };
    let forms: Vec<_> = paths.iter().map(|path| forms(path)).collect();
    let mut use_counts = HashMap::<(usize, &String), usize>::new();
    for form in forms.iter().flat_map(|forms| forms.iter().enumerate()) {
        *use_counts.entry(form).or_default() += 1;
    }
    let shortest = |forms: &[String; 3]| {
        let unique = forms.iter().enumerate().find(|form| use_counts[form] == 1);
        unique.map_or(&forms[2], |(_, form)| form).clone()
    };
    forms.iter().map(shortest).collect()
}

/// Refuses a report that cannot be written, or that would replace a user's work, as in `--junit *.yaml`.
pub fn check_report(path: &Path, inputs: &[&Path]) -> Result<(), Failure> {
    let is_kernel = path.is_file() && scaffold::is_kernel(path);
    if is_kernel || is_among(path, inputs) || workspaces::has_extension(path) || bundle::has_extension(path) {
        let error =
            Diagnostic::error(Code::WouldOverwrite, format!("a report would replace {}", path.display()));
        return Err(error.help("the flag takes the report's own name, as `--csv times.csv`").into());
    }
    let failed = |error| cannot_write(path, &error);
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(failed)?;
    }
    // Appending leaves an earlier report as it is.
    File::options().append(true).create(true).open(path).map_err(failed)?;
    Ok(())
}

/// Returns whether `path` exists and is one of `files`, under any name.
pub fn is_among(path: &Path, files: &[impl AsRef<Path>]) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    files.iter().any(|file| file.as_ref().canonicalize().is_ok_and(|file| file == path))
}

/// Creates a folder, and fails if no file can be written in it.
pub fn check_folder(folder: &Path) -> Result<(), Failure> {
    let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).map_err(|error| cannot_write(folder, &error))
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Diagnostic::cannot_write(path, error).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workspaces_never_share_a_stem() {
        let paths = ["w/a.yaml", "w/b.yaml", "w/deep/b.yaml", "w/c.yaml", "w/c.yml"].map(Path::new);
        assert_eq!(stems(&paths), ["a", "w%2Fb", "w%2Fdeep%2Fb", "w%2Fc.yaml", "w%2Fc.yml"]);
    }
}
