//! The panes. Each keeps its state apart from its drawing, and describes itself to the rest of the UI in one
//! `PaneSpec`.
//!
//! A pane's *modes* are the ways in which it can show its subject, of which the user chooses one at a time.

pub mod buffers;
pub mod code;
pub mod launch;
pub mod log;
pub mod occupancy;
pub mod timeline;
pub mod timing;
pub mod why;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::app::App;
use super::commands::Command;
use super::motion::Motion;
use super::results::Results;
use crate::diagnostic::Status;

/// The identity of a pane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pane {
    Launch,
    Timing,
    Occupancy,
    Buffers,
    Log,
    Code,
    Timeline,
    Why,
}

/// The state of every pane.
#[derive(Default)]
pub struct Panes {
    pub launch: launch::LaunchPane,
    pub timing: timing::Timing,
    pub occupancy: occupancy::Occupancy,
    pub buffers: buffers::Buffers,
    pub log: log::Log,
    pub code: code::Code,
    pub timeline: timeline::TimelinePane,
    pub why: why::Why,
}

/// A pane's name and commands, and the functions through which the UI drives it.
pub struct PaneSpec {
    pub name: &'static str,
    /// Whether it shows the last finished run, and so is greyed out when that is stale.
    pub shows_results: bool,
    pub commands: &'static [Command],
    /// Returns the words at the top right of its frame.
    pub caption: fn(&App) -> String,
    pub modes: fn(&App) -> Modes,
    /// Switches to the mode at this position in `Modes::names`.
    pub set_mode: fn(&mut App, usize),
    /// Updates its state before each frame in which it is visible, given the area inside its frame.
    pub update: fn(&mut App, Rect),
    pub draw: fn(&App, &mut Buffer, Rect),
    /// Moves its cursor or selection.
    pub navigate: fn(&mut App, Motion),
    /// Handles a click inside its frame, before the click gives it the focus.
    pub click: fn(&mut App, Position),
}

/// The modes that a pane offers, and the position of the one that it shows.
#[derive(Default)]
pub struct Modes {
    pub names: Vec<String>,
    pub active: usize,
}

/// Defaults that do nothing, for the fields that a pane leaves out.
const DEFAULT_SPEC: PaneSpec = PaneSpec {
    name: "",
    shows_results: false,
    commands: &[],
    caption: |_| String::new(),
    modes: |_| Modes::default(),
    set_mode: |_, _| {},
    update: |_, _| {},
    draw: |_, _, _| {},
    navigate: |_, _| {},
    click: |_, _| {},
};

const NOTHING_YET: &str = "No run has given a result yet.";

impl Pane {
    pub const ALL: [Self; 8] = [
        Self::Launch,
        Self::Timing,
        Self::Occupancy,
        Self::Buffers,
        Self::Log,
        Self::Code,
        Self::Timeline,
        Self::Why,
    ];

    /// Returns the digit that focuses this pane.
    pub fn number(self) -> usize {
        self as usize + 1
    }

    pub fn spec(self) -> &'static PaneSpec {
        match self {
            Self::Launch => &launch::SPEC,
            Self::Timing => &timing::SPEC,
            Self::Occupancy => &occupancy::SPEC,
            Self::Buffers => &buffers::SPEC,
            Self::Log => &log::SPEC,
            Self::Code => &code::SPEC,
            Self::Timeline => &timeline::SPEC,
            Self::Why => &why::SPEC,
        }
    }
}

impl Panes {
    /// Updates the panes with a new report, and returns the pane that has most to say about it.
    pub fn on_new_report(&mut self, results: &Results) -> Option<Pane> {
        let error_in_code = self.code.on_new_report(results);
        let report = results.latest.as_ref()?;
        match report.status {
            Status::Failed => Some(Pane::Buffers),
            _ if error_in_code => Some(Pane::Code),
            _ => report.results.iter().any(|result| !result.printed.is_empty()).then_some(Pane::Log),
        }
    }
}
