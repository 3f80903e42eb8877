//! The terminal UI.
//!
//! One loop (`event_loop`) owns all the state (`app`). Keys become commands, which change the state or queue
//! *effects*, and drawing only reads.
//!
//! The *lab* is the background thread that builds, checks and times the workspace. A *pane* is one of the
//! framed parts of the screen, and a *mode* is one of the ways that it can show its subject; users know modes as
//! views. An *overlay* is a menu, prompt or editor that lies over the panes and takes the keys. The *selection*
//! is the variant and step that the panes show.

mod app;
mod bundles;
mod choices;
mod chrome;
mod commands;
mod deferred;
mod event_loop;
mod file;
mod input;
mod keys;
mod layout;
mod motion;
mod new_file;
mod notice;
mod overlays;
mod panes;
mod picker;
mod previews;
mod results;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod trial_plan;
mod verifying;
mod widgets;

use std::io::{IsTerminal, stdin, stdout};
use std::path::PathBuf;

use app::App;
use event_loop::Exit;
pub use terminal::restore as restore_terminal;

use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::lab;
use crate::worker::Route;

/// Runs the UI on a workspace, a kernel file or a bundle. Without a file, it starts in the file picker.
pub fn run(
    file: Option<PathBuf>,
    mut options: lab::Options,
    further_destinations: Vec<(Route, String)>,
    color: bool,
) -> Result<(), Failure> {
    if !stdin().is_terminal()
        || !stdout().is_terminal()
        || std::env::var_os("TERM").is_some_and(|name| name == "dumb")
    {
        let file = file.map_or("FILE".into(), |file| file.display().to_string());
        let help =
            format!("`klab run {file}` runs a workspace without one, and --watch reruns it on every save");
        return Err(Diagnostic::error(Code::Terminal, "the UI needs a terminal").help(help).into());
    }
    options.run.previews = true;
    if std::env::var_os("KLAB_EXPLAIN").is_none_or(|value| value != "off") {
        options.probes = lab::Probes::AUTOMATIC;
    }
    let mut app = App::new(color, options);
    app.further_destinations = further_destinations;
    match file {
        Some(file) => picker::prepare(&file, &app.options)?.enter(&mut app),
        None => picker::open(&mut app),
    }
    // klab removes colour itself, because crossterm's handling of NO_COLOR also drops bold and reverse.
    crossterm::style::force_color_output(true);
    let ended = event_loop::run(app).and_then(|exit| match exit {
        Exit::Quit => Ok(()),
        Exit::Signal(signal) => signal_hook::low_level::emulate_default_handler(signal),
    });
    ended.map_err(|error| {
        Failure::unavailable(Diagnostic::error(Code::Terminal, format!("the terminal failed: {error}")))
    })
}
