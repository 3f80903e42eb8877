//! The Log pane, which keeps the latest lines of compiler output, device printf and diagnostics.

mod draw;

use std::collections::VecDeque;

use ratatui::layout::Rect;

use super::{DEFAULT_SPEC, PaneSpec};
use crate::diagnostic::{Diagnostic, Severity, Status};
use crate::lab::{Event, Report};
use crate::outcome::Assurance;
use crate::report::diagnostics::message_with_help;
use crate::report::words;
use crate::text::base_name;
use crate::tui::app::App;
use crate::tui::commands::Command;
use crate::tui::motion::Direction::{self, Backward, Forward};
use crate::tui::motion::Motion;
use crate::tui::overlays::prompt::Prompt;
use crate::tui::results::{Results, assurance, verdict};
use crate::tui::widgets::{self, TextBox};

const MAX_LINES: usize = 5000;
const MAX_LINE_WIDTH: usize = 2000;

pub static SPEC: PaneSpec =
    PaneSpec { name: "Log", commands: COMMANDS, caption, update, draw: draw::draw, navigate, ..DEFAULT_SPEC };

const COMMANDS: &[Command] = &[
    Command::new("/", "Search the log", search).hint("search"),
    Command::new("n", "Earlier match", |app| find(app, Backward)),
    Command::new("N", "Later match", |app| find(app, Forward)),
    Command::new("y", "Copy the last run's lines", copy).hint("copy"),
    Command::new("x", "Clear the log", |app| app.panes.log.clear()).hint("clear"),
];

/// What a line is, which decides how it is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Heading,
    Verdict(Status, Assurance),
    Message(Severity),
    Detail,
    /// A tool's output, such as the compiler's.
    Output,
    /// What the kernel printed.
    Printed,
}

/// One line of the log, before it is wrapped.
struct LogLine {
    kind: Kind,
    text: String,
}

/// The state of the Log pane.
#[derive(Default)]
pub struct Log {
    lines: VecDeque<LogLine>,
    /// How many old lines were dropped to stay within `MAX_LINES`.
    dropped: usize,
    /// How many lines are below the bottom of the view. At 0 the view follows the end.
    lines_below: usize,
    /// The height of the view.
    page: usize,
    /// The text that is being searched for.
    pub needle: String,
    /// The current run's diagnostics that are already in the log. Its report comes several times.
    logged: Vec<Diagnostic>,
    /// How many of the current run's results have had their printf output logged.
    printed_results: usize,
    /// Whether the current run's verdict is in the log.
    verdict_logged: bool,
    reuse_logged: bool,
}

impl Log {
    pub fn on_event(&mut self, event: &Event, results: &Results) {
        match event {
            Event::Device(device) => {
                if let Some(reason) = &device.fallback_reason {
                    self.push(Kind::Detail, &format!("on the CPU device: {reason}"));
                }
            }
            Event::Started { number, changed } => {
                self.logged = Vec::new();
                self.printed_results = 0;
                self.verdict_logged = false;
                self.reuse_logged = false;
                let names = changed.iter().filter_map(|path| path.file_name());
                let names: String = names.map(|name| format!(" · {}", name.display())).collect();
                self.push(Kind::Heading, &format!("run {number}{names}"));
            }
            Event::Notice(notice) => self.push(Kind::Detail, &message_with_help(notice)),
            Event::Explained(report) => self.on_explained(report),
            Event::Log(text) => self.push(Kind::Output, text),
            Event::Report(report) => self.on_report(report, results),
            _ => {}
        }
    }

    /// Logs what changed, once that is final, so that the log has the story of a session.
    fn on_explained(&mut self, report: &Report) {
        for (variant, result) in report.variants() {
            let explanation = result.explanation.as_ref().filter(|explanation| !explanation.is_partial);
            if let Some(change) = explanation.and_then(|explanation| explanation.change.as_ref()) {
                self.push(Kind::Detail, &words::with_variant_name(variant.name.as_deref(), change));
            }
        }
    }

    /// Logs whatever is new in a report.
    fn on_report(&mut self, report: &Report, results: &Results) {
        if !std::mem::replace(&mut self.reuse_logged, true) {
            for (file, provenance) in report.compiled() {
                self.push(Kind::Detail, &format!("compiled {file} with {provenance}"));
            }
            for reused in report.reused() {
                self.push(Kind::Detail, &format!("reused {reused}"));
            }
        }
        let printed = std::mem::replace(&mut self.printed_results, report.results.len());
        for result in report.results.iter().skip(printed) {
            self.push(Kind::Printed, &result.printed);
        }
        for diagnostic in &results.diagnostics {
            if !self.logged.contains(diagnostic) {
                self.logged.push(diagnostic.clone());
                self.push_diagnostic(diagnostic, results);
            }
        }
        if report.settled && !std::mem::replace(&mut self.verdict_logged, true) {
            let result = results.current().and_then(|selection| selection.result);
            let status = verdict(report);
            let time =
                result.and_then(|result| result.timing.as_ref()).map(|timing| words::time(&timing.summary));
            self.push(
                Kind::Verdict(report.status, assurance(report)),
                format!("{status}  {}", time.unwrap_or_default()).trim_end(),
            );
        }
    }

    fn push_diagnostic(&mut self, diagnostic: &Diagnostic, results: &Results) {
        let mut text = diagnostic.message.clone();
        if let Some(place) = &diagnostic.place {
            let place = results.short(place);
            // A profile's finding already starts with its place.
            if !text.starts_with(base_name(&place)) {
                text = format!("{place}: {text}");
            }
        }
        self.push(Kind::Message(diagnostic.severity), &text);
        for (label, place) in &diagnostic.related {
            self.push(Kind::Detail, &format!("{}: {label}", results.short(place)));
        }
        if let Some(help) = &diagnostic.help {
            self.push(Kind::Detail, help);
        }
    }

    /// Appends each line of `text`. Only a message's first line carries its sign.
    fn push(&mut self, mut kind: Kind, text: &str) {
        let skipped = text.lines().count().saturating_sub(MAX_LINES);
        self.dropped += skipped;
        for line in text.lines().skip(skipped) {
            // Cutting by bytes first spares measuring the width of a huge line.
            let line = &line[..line.floor_char_boundary(size_of::<char>() * MAX_LINE_WIDTH)];
            self.lines.push_back(LogLine { kind, text: widgets::clipped(line, MAX_LINE_WIDTH) });
            // A view that is scrolled back stays on the same lines.
            if self.lines_below > 0 {
                self.lines_below += 1;
            }
            if matches!(kind, Kind::Message(_)) {
                kind = Kind::Detail;
            }
        }
        self.dropped += self.lines.drain(..self.lines.len().saturating_sub(MAX_LINES)).count();
    }

    fn clear(&mut self) {
        self.lines = VecDeque::new();
        self.dropped = 0;
        self.lines_below = 0;
    }
}

fn caption(app: &App) -> String {
    match &app.panes.log {
        Log { lines_below: lines_below @ 1.., .. } => format!("↓ {lines_below} more"),
        Log { dropped: dropped @ 1.., .. } => format!("{dropped} dropped"),
        _ => String::new(),
    }
}

/// Records the pane's height, and stops the log from scrolling back past its first page.
fn update(app: &mut App, area: Rect) {
    let log = &mut app.panes.log;
    log.page = area.height.into();
    let mut rows = 0;
    let first_page = log.lines.iter().take_while(|line| {
        rows += draw::rows(line, area.width, "").len();
        rows <= log.page
    });
    log.lines_below = log.lines_below.min(log.lines.len().saturating_sub(first_page.count().max(1)));
}

fn navigate(app: &mut App, motion: Motion) {
    let log = &mut app.panes.log;
    let last = log.lines.len().saturating_sub(1);
    // The motion moves the bottom line of the view, which is counted from the start for that.
    log.lines_below = last - motion.in_list(last.saturating_sub(log.lines_below), log.lines.len(), log.page);
}

fn search(app: &mut App) {
    let input = TextBox::selected(&app.panes.log.needle);
    app.open(Prompt::new(
        "Search the log",
        "Then n finds an earlier match and N a later one.",
        input,
        |app, needle| {
            let log = &mut app.panes.log;
            log.needle = needle.into();
            let latest = matches(log).next().ok_or("no line matches")?;
            log.lines_below = latest;
            Ok(())
        },
    ));
}

/// Returns the positions of the lines that match the search, counted from the end.
fn matches(log: &Log) -> impl DoubleEndedIterator<Item = usize> {
    let needle = log.needle.to_ascii_lowercase();
    let newest_first = log.lines.iter().rev().enumerate();
    newest_first
        .filter(move |(_, line)| line.text.to_ascii_lowercase().contains(&needle))
        .map(|(position, _)| position)
}

fn find(app: &mut App, direction: Direction) {
    let log = &mut app.panes.log;
    let found = match direction {
        Backward => matches(log).find(|lines_below| *lines_below > log.lines_below),
        Forward => matches(log).rfind(|lines_below| *lines_below < log.lines_below),
    };
    match found {
        Some(lines_below) if !log.needle.is_empty() => log.lines_below = lines_below,
        _ => app.notify("no more matches"),
    }
}

fn copy(app: &mut App) {
    let lines = &app.panes.log.lines;
    let start = lines.iter().rposition(|line| line.kind == Kind::Heading).unwrap_or(0);
    let text = lines.range(start..).map(|line| format!("{}\n", line.text)).collect();
    app.copy(text, "the last run's lines");
}
