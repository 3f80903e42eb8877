//! Saving the last run as a bundle, and opening one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::app::App;
use super::file::sentence;
use super::views::prompt::Prompt;
use super::widgets::TextBox;
use crate::diagnostic::Failure;
use crate::lab::Command;
use crate::store::{self, bundle};

pub fn save(app: &mut App) {
    let Some((chosen, _)) = app.results.finished() else { return app.complain("nothing has run yet") };
    let (number, stem) = (chosen.report.number, chosen.report.path.file_stem().unwrap_or_default());
    let input = TextBox::selected(format!("{}-{number}.{}", stem.display(), bundle::EXTENSION));
    let about =
        "One file with the sources, the image, the inputs and the outputs. `klab replay` runs it anywhere.";
    app.open(Prompt::new(format!("Save run {number}"), about, input, |app, name| {
        let mut path = PathBuf::from(name);
        if !bundle::has_extension(&path) && !path.add_extension(bundle::EXTENSION) {
            return Err("give it a name".into());
        }
        if path.exists() {
            return Err(format!("{} is there already", path.display()));
        }
        bundle::check_destination(&path).map_err(|error| sentence(&error))?;
        app.say(format!("saving {}…", path.display()));
        app.send(Command::Save(path));
        Ok(())
    }));
}

/// Unpacks it, and pins it as the baseline of whatever is then edited.
pub fn open(app: &mut App, path: &Path) -> Result<(), Failure> {
    let saved = bundle::open(path, app.options.trust)?;
    let workspace = store::unpack_to_cache(&saved)?;
    app.say(format!("{} is unpacked as {}", path.display(), workspace.display()));
    app.switch_against(workspace, Some(Arc::new(saved)));
    Ok(())
}
