//! The Tune overlay, which shows a running or finished sweep as a table, a heatmap, or a plot of time against
//! problem size.
//!
//! A *row* is one configuration of the swept vars, a *column* is one of those vars, and a *ranking* holds the
//! rows that were measured on one GPU model.

mod draw;
mod heatmap;
mod scaling;
mod table;
mod writing;

use std::time::{Duration, Instant};

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use self::table::Sort;
use super::{Flow, Overlay};
use crate::lab::Command;
use crate::report::diagnostics::first_message;
use crate::report::sweep;
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::motion::Direction::{Backward, Forward};
use crate::tui::motion::Motion;
use crate::tui::{file, widgets};
use crate::tune::{self, Ranking, Results, Row, Sweep};

/// How often a running sweep's results are copied. Copying costs more with more rows, so each thousand adds
/// `REFRESH_PER_THOUSAND`.
const REFRESH: Duration = Duration::from_millis(80);
const REFRESH_PER_THOUSAND: Duration = Duration::from_millis(20);

/// A way of showing the sweep.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Table,
    Heatmap,
    Scaling,
}

const MODES: [(Mode, &str); 3] =
    [(Mode::Table, "table"), (Mode::Heatmap, "heatmap"), (Mode::Scaling, "sizes")];

/// The overlay that shows a sweep.
pub struct Tune {
    /// The sweep, while it is running.
    sweep: Option<Sweep>,
    results: Results,
    /// When `results` was copied from the sweep.
    copied_at: Instant,
    /// The position of the shown ranking.
    ranking: usize,
    mode: Mode,
    sort: Sort,
    /// The positions of the ranking's rows, in the order in which the table lists them.
    order: Vec<usize>,
    /// The position of the selected row in the ranking. With `None`, the selection follows the top of the table.
    selected: Option<usize>,
    top: usize,
    /// The column along the heatmap's horizontal axis.
    across: usize,
    /// The column along the heatmap's vertical axis.
    down: usize,
    /// The column along the horizontal axis of the plot against size.
    size: usize,
    chart: Rect,
}

/// Starts the workspace's sweep, and opens the overlay on it.
pub fn open(app: &mut App) {
    let Some(path) = app.file.as_ref().map(|file| file.path.clone()) else {
        return app.notify_error(file::NONE_OPEN);
    };
    let own = (app.options.route.clone(), app.options.device.clone());
    let options = tune::Options {
        path,
        destinations: [own].into_iter().chain(app.further_destinations.clone()).collect(),
        gpu: app.options.gpu.clone(),
        overrides: app.options.overrides.clone(),
        trust: app.options.trust,
        ..Default::default()
    };
    let sweep = match Sweep::start(options) {
        Ok(sweep) => sweep,
        Err(failure) => return app.notify_error(first_message(&failure)),
    };
    // A run would disturb the sweep's timings, and the sweep may need the device memory that the lab holds.
    for command in [Command::Pause(true), Command::Cancel, Command::Release] {
        app.send(command);
    }
    let results = sweep.results().clone();
    app.open(Tune::new(results, Some(sweep)));
}

impl Tune {
    pub fn new(results: Results, sweep: Option<Sweep>) -> Self {
        let varied = results.space.varied().into_iter();
        let (sizes, mut tuned): (Vec<_>, Vec<_>) =
            varied.partition(|&column| results.space.columns[column].is_size());
        tuned.extend(&sizes);
        let across = tuned.first().copied().unwrap_or(0);
        let mut tune = Self {
            sweep,
            results,
            copied_at: Instant::now(),
            ranking: 0,
            mode: Mode::Table,
            sort: Sort::default(),
            order: Vec::new(),
            selected: None,
            top: 0,
            across,
            down: tuned.get(1).copied().unwrap_or(across),
            size: sizes.first().copied().unwrap_or(across),
            chart: Rect::ZERO,
        };
        tune.sort_rows();
        tune
    }

    fn ranking(&self) -> Option<&Ranking> {
        self.results.rankings.get(self.ranking)
    }

    fn rows(&self) -> &[Row] {
        self.ranking().map_or(&[], |ranking| &ranking.rows)
    }

    /// Returns the selected row's position in the table.
    fn position(&self) -> usize {
        self.order.iter().position(|row| Some(*row) == self.selected).unwrap_or(0)
    }

    /// Returns the selected row.
    fn row(&self) -> Option<&Row> {
        self.rows().get(self.selected.or(self.order.first().copied())?)
    }

    fn sort_rows(&mut self) {
        self.order = self.sort.arrange(&self.results.space, self.rows());
    }

    fn navigate(&mut self, motion: Motion) {
        let moved = match self.mode {
            Mode::Heatmap => heatmap::step(self, motion),
            _ => self
                .order
                .get(motion.in_list(self.position(), self.order.len(), self.chart.height.into()))
                .copied(),
        };
        self.selected = moved.or(self.selected);
    }

    /// Returns the var that follows `current` on one axis of the heatmap, skipping the one `taken` by the other
    /// axis.
    fn next_var(&self, current: usize, taken: usize) -> usize {
        let mut free = self.results.space.varied();
        free.retain(|column| *column != taken);
        Forward.cycle(&free, current)
    }

    fn sort_by(&mut self, sort: Sort) {
        self.sort = sort;
        self.sort_rows();
    }

    /// Ends the sweep in the background, and then lets the lab run again.
    fn close(&mut self, app: &mut App) -> Flow {
        let sweep = self.sweep.take();
        app.in_background(
            move || drop(sweep),
            |app, ()| {
                // Another sweep may have begun while this one was ending.
                if !app.overlays.iter().any(|overlay| overlay.is_live()) {
                    app.send(Command::Rerun);
                    app.send(Command::Pause(app.paused));
                }
            },
        );
        Flow::Close
    }
}

impl Overlay for Tune {
    fn update(&mut self, app: &mut App) {
        let interval = REFRESH + REFRESH_PER_THOUSAND * (self.order.len() / 1000) as u32;
        if let Some(sweep) = &self.sweep
            && self.copied_at.elapsed() > interval
        {
            let ended = sweep.has_ended();
            self.results = sweep.results().clone();
            self.copied_at = Instant::now();
            if ended {
                self.sweep = None;
            }
            self.sort_rows();
        }
        self.chart = draw::chart_area(self, app.layout.body);
        self.top = widgets::keep_in_view(
            self.top,
            self.position(),
            self.order.len(),
            self.chart.height.saturating_sub(1),
        );
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        draw::draw(self, buffer, app.layout.body);
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        let varied = self.results.space.varied();
        let columns = sweep::headings(&self.results).len();
        let modes = MODES.map(|(mode, _)| mode);
        match (key, self.mode) {
            ("esc" | "q" | "T", _) => return self.close(app),
            ("v" | "tab", _) => self.mode = Forward.cycle(&modes, self.mode),
            ("V" | "shift-tab", _) => self.mode = Backward.cycle(&modes, self.mode),
            ("c", _) => {
                if let Some(sweep) = &self.sweep {
                    sweep.stop();
                }
            }
            ("w", _) => writing::winner(self, app),
            ("enter", _) => writing::selected(self, app),
            ("e", _) => writing::export(self, app),
            ("d", _) => {
                self.ranking = Forward.next_position(self.ranking, self.results.rankings.len().max(1));
                self.selected = None;
                self.sort_rows();
            }
            ("s" | "→" | "l", Mode::Table) => self.sort_by(self.sort.cycled(columns, Forward)),
            ("←" | "h", Mode::Table) => self.sort_by(self.sort.cycled(columns, Backward)),
            ("r", Mode::Table) => self.sort_by(self.sort.reversed()),
            ("x" | "y", Mode::Heatmap) if varied.len() == 2 => {
                std::mem::swap(&mut self.across, &mut self.down)
            }
            ("x", Mode::Heatmap) => self.across = self.next_var(self.across, self.down),
            ("y", Mode::Heatmap) => self.down = self.next_var(self.down, self.across),
            ("x", Mode::Scaling) => self.size = Forward.cycle(&varied, self.size),
            _ => match Motion::of_key(key) {
                Some(Motion::First) => self.selected = None,
                Some(motion) => self.navigate(motion),
                None => {}
            },
        }
        Flow::Stay
    }

    fn mouse(&mut self, app: &mut App, mouse: MouseEvent) -> Flow {
        let position = Position::new(mouse.column, mouse.row);
        let list = widgets::split_top(self.chart, 1).1;
        if let Some(motion) = Motion::of_wheel(mouse) {
            self.navigate(motion);
        } else if mouse.kind == MouseEventKind::Down(MouseButton::Left) {
            if let Some((mode, ..)) = draw::tabs(app.layout.body).find(|(.., area)| area.contains(position)) {
                self.mode = mode;
            } else if self.mode == Mode::Table && list.contains(position) {
                let clicked = self.order.get(self.top + usize::from(position.y - list.y));
                self.selected = clicked.copied().or(self.selected);
            }
        }
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        let own: &[_] = match self.mode {
            Mode::Table => &[("s", "sort"), ("r", "reverse")],
            Mode::Heatmap => &[("x", "across"), ("y", "down")],
            Mode::Scaling => &[("x", "across")],
        };
        let has_winner = self.ranking().is_some_and(|ranking| !ranking.winners().is_empty());
        let first =
            if self.is_live() { Some(("c", "stop")) } else { has_winner.then_some(("w", "write winner")) };
        let models = (self.results.rankings.len() > 1).then_some(("d", "device"));
        let last = [("e", "export"), ("esc", "close")];
        let usual = [("enter", "write row"), ("v", "view")];
        first.into_iter().chain(usual).chain(own.iter().copied()).chain(models).chain(last).collect()
    }

    fn is_live(&self) -> bool {
        self.sweep.is_some()
    }
}
