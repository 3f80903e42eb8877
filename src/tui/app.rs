//! The whole state of the UI. It never touches the terminal or the lab: it queues an `Effect` for whatever must
//! happen outside it.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::layout::Rect;

use super::chrome::problem::Problem;
use super::chrome::{verdict, why};
use super::file::WorkspaceFile;
use super::layout::{Layout, LayoutRequest};
use super::notice::Notice;
use super::overlays::Overlay;
use super::panes::{Pane, Panes, timing};
use super::previews::Previews;
use super::results::Results;
use super::verifying::{self, Verifying};
use crate::diagnostic::Place;
use crate::lab::{self, Command, Event, Report};
use crate::store::LoadedRecord;
use crate::worker::Route;

const SPINNER: [&str; 4] = ["◐", "◓", "◑", "◒"];
const SPINNER_FRAME: Duration = Duration::from_millis(100);

/// The step that applies a background task's result to the state, on the UI thread.
pub type Continuation = Box<dyn FnOnce(&mut App) + Send>;

/// A request that the event loop carries out for the state.
pub enum Effect {
    Lab(Command),
    Background(Box<dyn FnOnce() -> Continuation + Send>),
    /// Opens a file in `$EDITOR`.
    Editor {
        path: PathBuf,
        line: Option<u32>,
    },
    /// Puts text on the clipboard.
    Copy(String),
    Repaint,
    Suspend,
    Quit,
}

/// Everything that the UI knows and shows.
pub struct App {
    pub color: bool,
    pub options: lab::Options,
    /// The routes and devices of repeated `--via` and `--device` flags, which only a sweep uses.
    pub further_destinations: Vec<(Route, String)>,
    pub file: Option<WorkspaceFile>,
    pub results: Results,
    pub problem: Option<Problem>,
    pub verifying: Verifying,
    /// Whether saving a file is kept from starting a run.
    pub paused: bool,
    /// Whether the baseline is fixed, and does not follow the previous run.
    pub pinned: bool,
    pub panes: Panes,
    /// Whether the focused pane fills the screen.
    pub zoomed: bool,
    pub layout: Layout,
    /// The open overlays. The last is on top, and takes the keys.
    pub overlays: Vec<Box<dyn Overlay>>,
    pub previews: Previews,
    /// The debugger's breakpoints, which outlast each opening of it.
    pub breakpoints: Vec<Place>,
    pub notice: Option<Notice>,
    /// How long the lab has been at work on this run.
    pub busy_for: Duration,
    busy_since: Instant,
    /// Every pane, in order of when it last had the focus. The first has it now.
    focus_order: Vec<Pane>,
    /// A pane that is shown in front of the other tabs of its slot, because the latest run has news there.
    revealed: Option<Pane>,
    effects: Vec<Effect>,
}

impl App {
    pub fn new(color: bool, options: lab::Options) -> Self {
        Self {
            color,
            options,
            further_destinations: Vec::new(),
            file: None,
            results: Results::default(),
            problem: None,
            verifying: Verifying::Idle,
            paused: false,
            pinned: false,
            panes: Panes::default(),
            zoomed: false,
            layout: Layout::default(),
            overlays: Vec::new(),
            previews: Previews::default(),
            breakpoints: Vec::new(),
            notice: None,
            busy_for: Duration::ZERO,
            busy_since: Instant::now(),
            focus_order: vec![
                Pane::Launch,
                Pane::Timing,
                Pane::Occupancy,
                Pane::Buffers,
                Pane::Code,
                Pane::Log,
            ],
            revealed: None,
            effects: Vec::new(),
        }
    }

    /// Forgets the open workspace and opens this one. `baseline` is the record of the bundle that it came from,
    /// if any.
    pub fn switch_to(&mut self, path: PathBuf, baseline: Option<Arc<LoadedRecord>>) {
        self.results = Results::new(self.results.device.take());
        self.panes = Panes::default();
        self.problem = None;
        self.revealed = None;
        self.paused = false;
        self.pinned = baseline.is_some();
        self.previews.clear();
        self.breakpoints.clear();
        self.file = Some(WorkspaceFile::open(path.clone()));
        self.send(baseline.map_or(Command::Pin(false), Command::Baseline));
        self.send(Command::Open(path));
        self.send(Command::Pause(false));
    }

    pub fn reload_file(&mut self) {
        if let Some(file) = &mut self.file {
            file.reload();
        }
    }

    /// Updates the state with an event from the lab.
    pub fn on_event(&mut self, event: Event) {
        if let Event::Preview { ticket, answer } = event {
            if let Some(callback) = self.previews.take_callback(ticket) {
                callback(self, answer);
            }
            return;
        }
        if let Event::Report(report) | Event::Explained(report) = &event
            && self.file.as_ref().is_none_or(|file| file.path != report.path)
        {
            return;
        }
        // The lab resends a report as it gathers more samples, which changes nothing on most of the screen.
        let identity = |report: &Report| (report.number, report.status, report.results.len());
        let previous = self.results.latest.as_deref().map(identity);
        self.results.on_event(&event);
        match &event {
            Event::Started { .. } => {
                self.busy_since = Instant::now();
                self.busy_for = Duration::ZERO;
                self.reload_file();
            }
            Event::Report(report) if previous != Some(identity(report)) => {
                self.reload_file();
                self.problem = Problem::of(&self.results);
                self.revealed = self.panes.on_new_report(&self.results);
            }
            Event::Notice(notice) => self.notice = Some(Notice::of(notice)),
            _ => {}
        }
        verifying::on_event(self, &event);
        self.panes.log.on_event(&event, &self.results);
        self.for_each_overlay(|overlay, app| overlay.on_event(app, &event));
    }

    /// Lays out the screen and updates every visible pane and overlay to match, so that drawing only has to
    /// read.
    pub fn update(&mut self, width: u16, height: u16) {
        let mut focus_order = self.focus_order.clone();
        focus_order.splice(1..1, self.revealed);
        let request = LayoutRequest {
            focus_order: &focus_order,
            zoomed: self.zoomed,
            verdict_lines: verdict::lines(self, width).len() as u16,
            why_lines: why::lines(self, width, height).len() as u16,
            problem_lines: self
                .problem
                .as_ref()
                .map_or(0, |problem| problem.lines(width, height).len() as u16),
            timing_lines: timing::lines_needed(self),
        };
        self.layout = Layout::new(Rect::new(0, 0, width, height), &request);
        for slot in self.layout.slots.clone() {
            (slot.shown.spec().update)(self, slot.inside());
        }
        self.for_each_overlay(|overlay, app| overlay.update(app));
        self.effects.extend(self.previews.next().map(Effect::Lab));
    }

    fn for_each_overlay(&mut self, mut visit: impl FnMut(&mut dyn Overlay, &mut App)) {
        let mut overlays = std::mem::take(&mut self.overlays);
        for overlay in &mut overlays {
            visit(overlay.as_mut(), self);
        }
        self.overlays = overlays;
    }

    pub fn focus(&self) -> Pane {
        self.focus_order[0]
    }

    pub fn set_focus(&mut self, pane: Pane) {
        self.focus_order.retain(|other| *other != pane);
        self.focus_order.insert(0, pane);
        self.revealed.take_if(|revealed| {
            self.layout.slots.iter().any(|slot| slot.tabs.contains(revealed) && slot.tabs.contains(&pane))
        });
    }

    pub fn open(&mut self, overlay: impl Overlay + 'static) {
        self.overlays.push(Box::new(overlay));
    }

    /// Shows a message in the footer.
    pub fn notify(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice::note(text.into()));
    }

    /// Shows an error in the footer.
    pub fn notify_error(&mut self, text: impl std::fmt::Display) {
        self.notice = Some(Notice::error(text));
    }

    /// Shows an action's message of success, or its error, in the footer.
    pub fn notify_outcome(&mut self, outcome: Result<String, String>) {
        match outcome {
            Ok(text) => self.notify(text),
            Err(reason) => self.notify_error(reason),
        }
    }

    /// Puts `text` on the clipboard. `what` names it in the footer.
    pub fn copy(&mut self, text: String, what: &str) {
        self.notify(format!("copied {what}"));
        self.push_effect(Effect::Copy(text));
    }

    /// Reports a failure of `$EDITOR`, and picks up whatever it saved.
    pub fn editor_closed(&mut self, ended: io::Result<ExitStatus>) {
        match ended {
            Ok(status) if status.success() => {}
            Ok(status) => {
                self.notify_error(format!("the editor ended with {status}; set $EDITOR to one that works"))
            }
            Err(error) => self.notify_error(format!("cannot start the editor: {error}")),
        }
        self.reload_file();
        self.send(Command::Refresh);
    }

    pub fn send(&mut self, command: Command) {
        self.effects.push(Effect::Lab(command));
    }

    pub fn push_effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Runs `work` on another thread, so that keys stay responsive, and passes its result to `then` on the UI
    /// thread.
    pub fn in_background<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        self.effects.push(Effect::Background(Box::new(move || {
            let result = work();
            Box::new(move |app| then(app, result))
        })));
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Returns how soon the screen changes without any event, or `None` if it is idle.
    pub fn next_tick(&self) -> Option<Duration> {
        let notice =
            self.notice.as_ref().map(|notice| notice.expires_at.saturating_duration_since(Instant::now()));
        let animated = self.results.phase.is_some()
            || self.verifying.is_running()
            || self.overlays.iter().any(|overlay| overlay.is_live());
        if animated { Some(SPINNER_FRAME) } else { notice }
    }

    /// Advances the spinner and removes an expired notice.
    pub fn tick(&mut self, now: Instant) {
        self.busy_for = now.saturating_duration_since(self.busy_since);
        self.notice.take_if(|notice| notice.expires_at <= now);
    }

    pub fn spinner(&self) -> &'static str {
        let frame = self.busy_for.as_millis() / SPINNER_FRAME.as_millis();
        SPINNER[frame as usize % SPINNER.len()]
    }
}
