//! Drives the UI with a stand-in for the lab. Files and plans are real but results are made up, so that every
//! screen is repeatable.

use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{Event as Input, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use tempfile::TempDir;

use super::fixtures;
use crate::diagnostic::{Code, Diagnostic, Status};
use crate::kernel::compile::InProcess;
use crate::lab::{Command, Event, Options, Phase, Preparer, Report};
use crate::outcome::{DeviceInfo, DeviceKind};
use crate::plan::Request;
use crate::tui::app::{App, Effect};
use crate::tui::panes::Pane;
use crate::tui::screen;

pub const WORKSPACE: &str = "\
# A blur.
kernel: kernel.ptx
entry: blur
vars: {rows: 96, tile: 8}  # keep me
grid: [4, cdiv(rows, tile)]
block: [32, tile]
args: [a, {i32: rows}, out]
buffers:
  a: {type: f32, shape: [rows, 128], init: iota}
  out:
    type: f32  # and me
    shape: [rows, 128]
expect:
  out: {expr: \"a[i]\"}
work: {bytes: 1e8, flops: 2e8}
";

/// Adds two steps and two variants to `WORKSPACE`.
pub const STEPS_AND_VARIANTS: &str =
    "steps: [{name: first}, {name: second}]\nvariants: {wide: {}, narrow: {vars: {tile: 2}}}\n";

pub const KERNEL: &str = include_str!("kernel.ptx");

/// The UI, its workspace's folder and the stand-in for the lab.
pub struct Harness {
    pub app: App,
    pub size: (u16, u16),
    /// The status of the next runs, if their workspace can be planned.
    pub outcome: Status,
    /// What the kernel prints in the next runs.
    pub printed: String,
    /// Every command that the lab was sent.
    pub sent: Vec<Command>,
    pub answers_previews: bool,
    folder: TempDir,
    device: DeviceInfo,
    last: Option<Arc<Report>>,
}

impl Harness {
    /// Returns the UI after the first run of `WORKSPACE` on a GPU.
    pub fn new() -> Self {
        Self::of(WORKSPACE, DeviceKind::Cuda)
    }

    pub fn of(workspace: &str, kind: DeviceKind) -> Self {
        let options = Options {
            device: kind.name().into(),
            gpu: "h200".into(),
            route: Default::default(),
            trust: false,
            overrides: Vec::new(),
            run: Default::default(),
            probes: Default::default(),
        };
        let mut harness = Self {
            app: App::new(false, options),
            size: (80, 24),
            outcome: Status::Passed,
            printed: String::new(),
            sent: Vec::new(),
            answers_previews: true,
            folder: TempDir::new().unwrap(),
            device: fixtures::device(kind),
            last: None,
        };
        harness.write("blur.yaml", workspace).write("kernel.ptx", KERNEL);
        harness.app.switch_to(harness.folder.path().join("blur.yaml"), None);
        harness.settle();
        harness
    }

    /// Writes a file in the workspace's folder. The lab does not see it until `run`.
    pub fn write(&mut self, name: &str, text: &str) -> &mut Self {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    pub fn workspace(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("blur.yaml")).unwrap()
    }

    /// Presses keys, given by name with spaces between them. Text in single quotes is typed.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for (position, part) in keys.split('\'').enumerate() {
            let typed =
                part.chars().map(|letter| if letter == ' ' { "space".into() } else { letter.to_string() });
            let keys: Vec<String> = if position % 2 == 1 {
                typed.collect()
            } else {
                part.split_whitespace().map(String::from).collect()
            };
            for key in keys {
                self.app.press(&key);
                self.settle();
            }
        }
        self
    }

    pub fn click(&mut self, column: u16, row: u16) -> &mut Self {
        let kind = MouseEventKind::Down(MouseButton::Left);
        self.app.input(Input::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
        self.settle();
        self
    }

    /// Returns the column and row at which the screen first shows this ASCII text.
    pub fn find(&mut self, text: &str) -> (u16, u16) {
        let screen = self.screen();
        let found = screen
            .lines()
            .enumerate()
            .find_map(|(row, line)| Some((line[..line.find(text)?].chars().count(), row)));
        let (column, row) = found.unwrap_or_else(|| panic!("no `{text}` in\n{screen}"));
        (column as u16, row as u16)
    }

    pub fn on_event(&mut self, event: Event) -> &mut Self {
        self.app.on_event(event);
        self
    }

    /// Announces a new run, and returns its number.
    pub fn start(&mut self) -> u64 {
        let number = self.app.results.started + 1;
        self.on_event(Event::Started { number, changed: vec!["kernel.ptx".into()] });
        number
    }

    /// Plans the workspace and reports made-up results for it.
    pub fn run(&mut self) -> &mut Self {
        let number = self.start();
        let path = self.folder.path().join("blur.yaml");
        let text = self.workspace();
        let request = Request { gpu: self.device.gpu.clone(), overrides: Vec::new() };
        let preparation = Preparer::default().prepare(&path, &text, &request, &mut InProcess, &mut |_| {});
        let baseline = self.last.as_ref().map(|last| last.number);
        let mut status = self.outcome;
        let mut diagnostics = Vec::new();
        let mut results = Vec::new();
        match &preparation.result {
            Ok(prepared) => {
                let variants = prepared.plan.variants.iter().zip(number..);
                results.extend(variants.map(|(variant, age)| {
                    fixtures::result(variant, &self.device, status, age, baseline.is_some())
                }));
                if self.app.options.run.profile {
                    results[0].launches[0].profile = Some(fixtures::profile(&prepared.plan.variants[0]));
                }
                results[0].printed.clone_from(&self.printed);
            }
            Err(failure) => {
                status = failure.status;
                diagnostics = failure.diagnostics.clone();
            }
        }
        let report = Arc::new(Report {
            number,
            path,
            text: text.into(),
            status,
            device: Some(self.device.clone()),
            diagnostics,
            prepared: preparation.result.ok().map(Arc::new),
            results,
            overrides: Vec::new(),
            watched: Vec::new(),
            read_by_judges: Vec::new(),
            baseline,
            stored_baseline: None,
            baseline_prepared: None,
            pinned: self.app.pinned,
            latency: Duration::from_millis(27),
            settled: true,
        });
        if status <= Status::Failed {
            self.last = Some(report.clone());
        }
        self.on_event(Event::Watching(preparation.watched))
            .on_event(Event::Report(report))
            .on_event(Event::Phase(Phase::Idle))
    }

    /// Carries out effects until there are no more.
    pub fn settle(&mut self) {
        loop {
            self.app.update(self.size.0, self.size.1);
            if !self.app.has_effects() {
                return;
            }
            for effect in self.app.take_effects() {
                match effect {
                    Effect::Background(task) => task()(&mut self.app),
                    Effect::Lab(command) => self.execute(command),
                    _ => {}
                }
            }
        }
    }

    /// Does what the lab would do on a command.
    fn execute(&mut self, command: Command) {
        self.sent.push(command.clone());
        match command {
            Command::Open(_)
            | Command::Refresh
            | Command::Rerun
            | Command::RerunUncached
            | Command::Configure(_) => {
                self.run();
            }
            Command::Preview { ticket, preview } if self.answers_previews => {
                let last = self.last.as_ref().ok_or(Diagnostic::error(Code::NoResult, "nothing ran"));
                let answer = last.map(|report| fixtures::answer(report, &preview));
                self.on_event(Event::Preview { ticket, answer });
            }
            _ => {}
        }
    }

    pub fn sized(&mut self, width: u16, height: u16) -> &mut Self {
        self.size = (width, height);
        self
    }

    pub fn screen(&mut self) -> String {
        self.text_of(|app| app.layout.screen)
    }

    /// Returns the text of the title, the verdict and the problem.
    pub fn heading(&mut self) -> String {
        self.text_of(|app| app.layout.title.union(app.layout.problem))
    }

    pub fn footer(&mut self) -> String {
        self.text_of(|app| app.layout.footer)
    }

    pub fn pane(&mut self, pane: Pane) -> String {
        self.text_of(|app| app.layout.slots.iter().find(|slot| slot.shown == pane).unwrap().area)
    }

    pub fn buffer(&mut self) -> Buffer {
        self.settle();
        let mut buffer = Buffer::empty(self.app.layout.screen);
        screen::draw(&self.app, &mut buffer);
        buffer
    }

    fn text_of(&mut self, area: impl Fn(&App) -> Rect) -> String {
        let buffer = self.buffer();
        let row = |row: Rect| {
            row.positions().map(|at| buffer[at].symbol()).collect::<String>().trim_end().to_owned()
        };
        area(&self.app).rows().map(row).collect::<Vec<_>>().join("\n")
    }
}
