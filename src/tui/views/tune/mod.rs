//! The Tune view: a sweep's progress over its table, its heatmap, or its times against the problem's size.

mod heatmap;
mod scaling;
mod table;

use std::time::{Duration, Instant};

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use self::table::Sort;
use super::prompt::Prompt;
use super::{Flow, View};
use crate::diagnostic::Status;
use crate::lab::Command;
use crate::report::{json, sweep, words};
use crate::tui::app::App;
use crate::tui::keys::{Motion, cycled};
use crate::tui::widgets::{self, TextBox, charts};
use crate::tui::{file, theme};
use crate::tune::{self, Ranking, Results, Row, Standing, State, Sweep};

/// Between copies of a running sweep's results, and this much more for each thousand rows.
const REFRESH: Duration = Duration::from_millis(80);
const REFRESH_PER_THOUSAND: Duration = Duration::from_millis(20);
const BAR_COLUMNS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Table,
    Heatmap,
    Scaling,
}

const MODES: [(Mode, &str); 3] =
    [(Mode::Table, "table"), (Mode::Heatmap, "heatmap"), (Mode::Scaling, "sizes")];

pub struct Tune {
    /// Until it has ended.
    sweep: Option<Sweep>,
    results: Results,
    copied: Instant,
    /// Which GPU model's.
    ranking: usize,
    mode: Mode,
    sort: Sort,
    /// Positions among the ranking's rows, as the table lists them.
    order: Vec<usize>,
    /// `None` follows the top of the table.
    selected: Option<usize>,
    top: usize,
    /// The columns across and down the heatmap, and across the chart.
    across: usize,
    down: usize,
    size: usize,
    chart: Rect,
}

pub fn open(app: &mut App) {
    let Some(path) = app.file.as_ref().map(|file| file.path.clone()) else {
        return app.complain(file::NONE_OPEN);
    };
    let own = (app.options.route.clone(), app.options.device.clone());
    let destinations = [own].into_iter().chain(app.further_destinations.clone()).collect();
    let (gpu, overrides) = (app.options.gpu.clone(), app.options.overrides.clone());
    match Sweep::start(tune::Options {
        path,
        destinations,
        gpu,
        overrides,
        trust: app.options.trust,
        ..Default::default()
    }) {
        Ok(sweep) => {
            // A run on save would spoil the sweep's timings, and the lab's allocation may be the one that it needs.
            [Command::Pause(true), Command::Cancel, Command::Release].into_iter().for_each(|it| app.send(it));
            let results = sweep.results().clone();
            app.open(Tune::new(results, Some(sweep)));
        }
        Err(failure) => {
            failure.diagnostics.first().into_iter().for_each(|error| app.complain(file::sentence(error)))
        }
    }
}

impl Tune {
    pub fn new(results: Results, sweep: Option<Sweep>) -> Self {
        let (varied, mut sizes) = (results.space.varied(), results.space.varied());
        sizes.retain(|&column| results.space.columns[column].is_size());
        let tuned: Vec<_> =
            varied.iter().filter(|column| !sizes.contains(column)).chain(&sizes).copied().collect();
        let across = tuned.first().copied().unwrap_or(0);
        let mut view = Self {
            sweep,
            results,
            copied: Instant::now(),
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
        view.arrange();
        view
    }

    fn ranking(&self) -> Option<&Ranking> {
        self.results.rankings.get(self.ranking)
    }

    fn rows(&self) -> &[Row] {
        self.ranking().map_or(&[], |ranking| &ranking.rows)
    }

    fn position(&self) -> usize {
        self.order.iter().position(|row| Some(*row) == self.selected).unwrap_or(0)
    }

    fn row(&self) -> Option<&Row> {
        self.rows().get(self.selected.or(self.order.first().copied())?)
    }

    fn arrange(&mut self) {
        self.order = self.sort.arrange(&self.results.space, self.rows());
    }

    fn go(&mut self, motion: Motion) {
        let moved = match self.mode {
            Mode::Heatmap => heatmap::step(self, motion),
            _ => self
                .order
                .get(motion.in_list(self.position(), self.order.len(), self.chart.height.into()))
                .copied(),
        };
        self.selected = moved.or(self.selected);
    }

    fn write(&self, app: &mut App, row: Option<&Row>, otherwise: &str) {
        let Some(row) = row.filter(|row| row.finding.status == Status::Passed) else {
            return app.complain(otherwise);
        };
        let space = &self.results.space;
        let written = file::change(app, |text| tune::with_values(text, space, &row.choices));
        app.tell(written.map(|()| format!("wrote {}", space.label_of(&row.choices))));
    }

    fn export(&self, app: &mut App) {
        let Some(workspace) = app.file.as_ref().map(|file| file.path.clone()) else { return };
        let (results, suggested) =
            (self.results.clone(), workspace.with_extension("csv").display().to_string());
        app.open(Prompt::new(
            "Export the sweep",
            "A new .csv or .json file",
            TextBox::selected(suggested),
            move |app, name| {
                let create = || std::fs::File::create_new(name);
                let written = match name.rsplit('.').next() {
                    Some("csv") => create().and_then(|file| sweep::write_csv(file, &results)),
                    Some("json") => create().and_then(|file| {
                        let document = json::Sweep::of(&workspace, Some(&results), None);
                        std::io::Write::write_all(&mut &file, &serde_json::to_vec_pretty(&document)?)
                    }),
                    _ => return Err("end the name in .csv or .json".into()),
                };
                written
                    .map(|()| app.say(format!("wrote {name}")))
                    .map_err(|error| format!("cannot write {name}: {error}"))
            },
        ));
    }

    fn close(&mut self, app: &mut App) -> Flow {
        let sweep = self.sweep.take();
        app.in_background(
            move || drop(sweep),
            |app, ()| {
                if !app.views.iter().any(|view| view.is_live()) {
                    app.send(Command::Rerun);
                    app.send(Command::Pause(app.paused));
                }
            },
        );
        Flow::Close
    }

    fn status(&self) -> Line<'static> {
        let results = &self.results;
        let tally = sweep::tally(&Vec::from_iter(self.ranking()));
        match results.state {
            State::Running => {
                let bar = charts::bar(results.progress, BAR_COLUMNS);
                let rest = "·".repeat(BAR_COLUMNS - bar.chars().count());
                Line::from(vec![
                    bar.fg(theme::ACCENT),
                    rest.fg(theme::FRAME),
                    format!(" {}", sweep::progress(results)).into(),
                ])
            }
            State::Complete => {
                Line::from(vec![format!("done in {}  ", sweep::clock(results.elapsed)).bold(), tally.into()])
            }
            State::Stopped => Line::from(vec!["stopped  ".fg(theme::WARNING).bold(), tally.into()]),
        }
    }

    /// The selected row, and the gravest of the latest notices.
    fn footnotes(&self) -> Vec<Line<'static>> {
        let row = self.row().map(|row| {
            let said = row.finding.time.map_or_else(
                || sweep::remark(row),
                |time| {
                    format!(
                        "{} · {} samples, {}, {} cache",
                        words::time(&time.summary),
                        time.samples,
                        time.method.name(),
                        time.cache.name()
                    )
                },
            );
            Line::from(vec![
                format!("{}  ", self.results.space.label_of(&row.choices)).fg(theme::VALUE),
                said.into(),
            ])
        });
        let notice = self.results.notices.iter().max_by_key(|notice| notice.severity).map(|notice| {
            let (sign, color) = theme::of_severity(notice.severity);
            Line::from(format!("{sign} {}", file::sentence(notice)).fg(color))
        });
        row.into_iter().chain(notice).collect()
    }
}

impl View for Tune {
    fn fit(&mut self, app: &App) {
        let due = REFRESH + REFRESH_PER_THOUSAND * (self.order.len() / 1000) as u32;
        if let Some(sweep) = self.sweep.as_ref().filter(|_| self.copied.elapsed() > due) {
            let ended = sweep.has_ended();
            (self.results, self.copied) = (sweep.results().clone(), Instant::now());
            self.sweep.take_if(|_| ended);
            self.arrange();
        }
        let below_status = widgets::split_top(super::inside(app.layout.body), 1).1;
        self.chart = widgets::split_bottom(below_status, self.footnotes().len() as u16).0;
        self.top = widgets::keep_in_view(
            self.top,
            self.position(),
            self.order.len(),
            self.chart.height.saturating_sub(1),
        );
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        let device = self
            .ranking()
            .map(|ranking| format!(" · {}", words::device(&ranking.device)))
            .unwrap_or_default();
        let area = super::window(
            buffer,
            app.layout.body,
            &format!("Tune · {}{device}", self.results.strategy.name()),
        );
        let tab = |(mode, name): (Mode, &str)| {
            if mode == self.mode {
                theme::badged(name, theme::ACCENT)
            } else {
                format!(" {name} ").fg(theme::MUTED)
            }
        };
        widgets::put_right(buffer, Rect { y: app.layout.body.y, ..area }, Vec::from(MODES.map(tab)));
        widgets::put(buffer, area, self.status());
        match self.mode {
            Mode::Table => table::draw(self, buffer),
            Mode::Heatmap => heatmap::draw(self, buffer),
            Mode::Scaling => scaling::draw(self, buffer),
        }
        let footnotes = self.footnotes();
        widgets::put_lines(buffer, widgets::split_bottom(area, footnotes.len() as u16).1, footnotes);
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        let (varied, columns) = (self.results.space.varied(), sweep::headings(&self.results).len());
        let other = |current: usize, taken: usize| {
            cycled(&Vec::from_iter(varied.iter().copied().filter(|column| *column != taken)), current, true)
        };
        match (key, self.mode) {
            ("esc" | "q" | "T", _) => return self.close(app),
            ("v" | "tab" | "V" | "shift-tab", _) => {
                self.mode = cycled(&MODES.map(|mode| mode.0), self.mode, matches!(key, "v" | "tab"))
            }
            ("c", _) => self.sweep.iter().for_each(Sweep::stop),
            ("w", _) => {
                let group = self.row().map(|row| row.group);
                let winner = self
                    .rows()
                    .iter()
                    .find(|row| Some(row.group) == group && row.standing == Some(Standing::Winner));
                self.write(app, winner, "no winner is named; enter writes the selected row");
            }
            ("enter", _) => self.write(app, self.row(), "only a configuration that passed can be written"),
            ("e", _) => self.export(app),
            ("d", _) => {
                (self.ranking, self.selected) =
                    ((self.ranking + 1) % self.results.rankings.len().max(1), None);
                self.arrange();
            }
            ("s" | "→" | "l" | "←" | "h" | "r", Mode::Table) => {
                self.sort = if key == "r" {
                    self.sort.reversed()
                } else {
                    self.sort.turned(columns, !matches!(key, "←" | "h"))
                };
                self.arrange();
            }
            ("x", Mode::Heatmap) if varied.len() == 2 => (self.across, self.down) = (self.down, self.across),
            ("x", Mode::Heatmap) => self.across = other(self.across, self.down),
            ("y", Mode::Heatmap) => self.down = other(self.down, self.across),
            ("x", Mode::Scaling) => self.size = cycled(&varied, self.size, true),
            ("k", _) => self.go(Motion::Up),
            ("j", _) => self.go(Motion::Down),
            ("←" | "h", _) => self.go(Motion::Left),
            ("→" | "l", _) => self.go(Motion::Right),
            ("home" | "g", _) => self.selected = None,
            ("end" | "G", _) => self.go(Motion::Last),
            _ => Motion::of_key(key).into_iter().for_each(|motion| self.go(motion)),
        }
        Flow::Stay
    }

    fn mouse(&mut self, _: &mut App, mouse: MouseEvent) -> Flow {
        super::wheel(mouse).into_iter().for_each(|motion| self.go(motion));
        let list = widgets::split_top(self.chart, 1).1;
        if self.mode == Mode::Table
            && mouse.kind == MouseEventKind::Down(MouseButton::Left)
            && list.contains((mouse.column, mouse.row).into())
        {
            self.selected =
                self.order.get(self.top + usize::from(mouse.row - list.y)).copied().or(self.selected);
        }
        Flow::Stay
    }

    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let own: &[_] = match self.mode {
            Mode::Table => &[("s", "sort"), ("r", "reverse")],
            Mode::Heatmap => &[("x", "across"), ("y", "down")],
            Mode::Scaling => &[("x", "across")],
        };
        let first = if self.is_live() { ("c", "stop") } else { ("w", "write winner") };
        let models = (self.results.rankings.len() > 1).then_some(("d", "device"));
        let last = [("e", "export"), ("enter", "write row"), ("esc", "close")];
        [first, ("v", "view")].into_iter().chain(own.iter().copied()).chain(models).chain(last).collect()
    }

    fn is_live(&self) -> bool {
        self.sweep.is_some()
    }
}
