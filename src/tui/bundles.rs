//! Saves the last finished run as a bundle.

use super::app::App;
use super::new_file::refuse_existing;
use super::overlays::prompt::{self, Prompt};
use super::widgets::TextBox;
use crate::lab::Command;
use crate::report::diagnostics::message_with_help;
use crate::store::bundle;

/// Asks for a file name, and has the lab write the bundle there.
pub fn save(app: &mut App) {
    let Some((selection, _)) = app.results.finished() else { return app.notify_error("nothing has run yet") };
    let number = selection.report.number;
    let stem = selection.report.path.file_stem().unwrap_or_default();
    let input = TextBox::selected(format!("{}-{number}.{}", stem.display(), bundle::EXTENSION));
    let about =
        "One file with the sources, the image, the inputs and the outputs. `klab replay` runs it anywhere.";
    app.open(Prompt::new(format!("Save run {number}"), about, input, |app, name| {
        let mut path = prompt::path(name);
        if !bundle::has_extension(&path) && !path.add_extension(bundle::EXTENSION) {
            return Err("type a file name".into());
        }
        refuse_existing(&path)?;
        bundle::check_destination(&path).map_err(|error| message_with_help(&error))?;
        app.notify(format!("saving {}…", path.display()));
        app.send(Command::Save(path));
        Ok(())
    }));
}
