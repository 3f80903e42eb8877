//! The commands of the Code pane.

use std::path::PathBuf;

use crate::text::printable;
use crate::tui::app::{App, Effect};
use crate::tui::commands::Command;
use crate::tui::panes::Pane;
use crate::tui::views::prompt::Prompt;
use crate::tui::widgets::TextBox;

pub const COMMANDS: &[Command] = &[
    Command::new("/", "Search this text", search).hint("search"),
    Command::new("n", "Next match", |app| find(app, true, 1)),
    Command::new("N", "Previous match", |app| find(app, false, 1)),
    Command::new("d", "Show the diff from the last build, or all", toggle_diff).hint("diff"),
    Command::new("y", "Copy this line", copy),
];

pub fn search(app: &mut App) {
    app.set_focus(Pane::Code);
    let input = TextBox::selected(&app.panes.code.needle);
    app.open(Prompt::new(
        "Search the code",
        "Then n goes on and N back. :12 goes to line 12.",
        input,
        |app, needle| {
            match needle.strip_prefix(':').and_then(|line| line.parse().ok()) {
                Some(line) => app.panes.code.wanted_line = Some(line),
                None => {
                    app.panes.code.needle = needle.into();
                    find(app, true, 0);
                }
            }
            Ok(())
        },
    ));
}

fn find(app: &mut App, forward: bool, skip: usize) {
    let code = &mut app.panes.code;
    let Some(listing) = code.listings.get_mut(code.shown).filter(|_| !code.needle.is_empty()) else { return };
    match listing.find(&code.needle, forward, skip) {
        Some(found) => listing.cursor = found,
        None => {
            let complaint = format!("no `{}` in {}", code.needle, listing.tab());
            app.complain(complaint);
        }
    }
}

fn toggle_diff(app: &mut App) {
    let code = &mut app.panes.code;
    code.set_diff(!code.diff);
}

fn copy(app: &mut App) {
    if let Some(row) = app.panes.code.listing().and_then(|listing| listing.rows().get(listing.cursor)) {
        app.cause(Effect::Copy(printable(&row.text).into_owned()));
        app.say("copied the line");
    }
}

/// The cursor's place, if it is in a file that can be edited.
pub fn file_and_line(app: &App) -> Option<(PathBuf, u32)> {
    let listing = app.panes.code.listing()?;
    Some((app.results.on_disk(&listing.name)?, listing.rows().get(listing.cursor).map_or(0, |row| row.line)))
}
