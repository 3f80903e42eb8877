//! Shows where a value came from, as a tree whose rows can be opened further or stopped at.

mod page;

use std::cell::Cell;
use std::rc::Rc;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Modifier, Stylize};
use ratatui::text::{Line, Span};

use self::page::Page;
use super::asking::Asking;
use super::stepper::Stepper;
use crate::lab::{Event, TraceRequest};
use crate::outcome::{Insight, Location, Question, Subject, TraceQuery};
use crate::report::diagnostics::SourceFiles;
use crate::report::trace as words;
use crate::tensor::Number;
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::motion::Motion;
use crate::tui::overlays::{self, Flow, Overlay};
use crate::tui::widgets::syntax::{self, Language};
use crate::tui::{theme, widgets};

/// The list keeps at least this many lines, however much there is to say around it.
const MIN_LIST_LINES: u16 = 5;
/// The selected row's line of source, its instruction, and a rule above them.
const DETAIL_LINES: u16 = 3;

/// What the run left in an element, and what it should have.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub got: Option<Number>,
    pub want: Option<Number>,
}

pub struct TraceView {
    asking: Asking,
    subject: Subject,
    /// This is filled in when the run's device has answered.
    pub outcome: Rc<Cell<Outcome>>,
    /// The first is the whole trace, and each later one starts at a row of the one before.
    pages: Vec<Page>,
    /// This is the root of the page to ask for next.
    wanted: Option<Option<u32>>,
    error: Option<String>,
    sources: SourceFiles,
    heading: Vec<Line<'static>>,
    summary: Vec<Line<'static>>,
    detail: Vec<Line<'static>>,
    list: Rect,
}

impl TraceView {
    pub fn new(asking: Asking, subject: Subject) -> Self {
        Self {
            asking,
            subject,
            outcome: Rc::default(),
            pages: Vec::new(),
            wanted: Some(None),
            error: None,
            sources: SourceFiles::default(),
            heading: Vec::new(),
            summary: Vec::new(),
            detail: Vec::new(),
            list: Rect::ZERO,
        }
    }

    fn lay_out(&mut self, inside: Rect) {
        let is_whole = self.pages.len() == 1;
        let Some(page) = self.pages.last_mut() else { return };
        let wrapped = |text: &str| widgets::wrapped(text, inside.width.into());
        let trace = &page.trace;
        self.heading.clear();
        // The heading quotes no source, since that of the selected row is shown below.
        for (position, text) in words::heading(trace, self.outcome.get().want, |_| None).iter().enumerate() {
            let style = if position == 0 { Modifier::BOLD } else { Modifier::empty() };
            self.heading.extend(wrapped(text).into_iter().map(|line| Line::styled(line, style)));
        }
        if matches!(self.subject, Subject::Element { .. })
            && let Some(warning) = self.asking.report.disagreement(trace, self.outcome.get().got)
        {
            let lines = wrapped(&format!("! {}", warning.message));
            self.heading.extend(lines.into_iter().map(|line| line.fg(theme::WARNING).into()));
        }
        self.heading.push(match &trace.writer {
            None => words::neighbours_heading(trace).fg(theme::MUTED).into(),
            Some(_) if is_whole => Line::default(),
            Some(_) => "a part of the trace; ← goes back".fg(theme::MUTED).into(),
        });
        let summary = if trace.writer.is_some() { words::summary(trace) } else { Vec::new() };
        self.summary = summary.iter().flat_map(|text| wrapped(text)).map(Line::from).collect();

        self.detail.clear();
        if let Some(at) = page.execution() {
            let source = self.sources.line(&at.place).filter(|_| at.place != at.ptx).unwrap_or_default();
            let code = syntax::highlight(Language::Cpp, source.trim()).into_iter();
            let mut line = Line::from(format!("{}  ", at.place.without_folder()).fg(theme::ACCENT));
            line.extend(code.map(|span| Span::styled(span.content.into_owned(), span.style)));
            let instruction = format!("{}{}: {}", at.thread_name, words::stage(at), at.instruction);
            self.detail = vec![line, instruction.fg(theme::MUTED).into()];
        }
        // A row that is cut off is given in full, in place of its instruction.
        let is_cut =
            page.lines().get(page.selected).is_some_and(|line| line.width() + 2 > inside.width.into());
        if let Some(row) = page.row().filter(|_| is_cut) {
            self.detail = wrapped(&row.text).into_iter().map(Line::from).collect();
        }

        let (_, rest) = widgets::split_top(inside, self.heading.len() as u16);
        let (rest, _) = widgets::split_bottom(rest, DETAIL_LINES);
        let room = rest.height.saturating_sub(self.summary.len() as u16 + 1).max(MIN_LIST_LINES);
        (self.list, _) = widgets::split_top(rest, room.min(page.len() as u16));
        page.top = widgets::keep_in_view(page.top, page.selected, page.len(), self.list.height);
    }

    fn navigate(&mut self, app: &mut App, motion: Motion) {
        let can_go_back = self.pages.len() > 1;
        let Some(page) = self.pages.last_mut() else { return };
        match (motion, page.row()) {
            (Motion::Left, _) if can_go_back => drop(self.pages.pop()),
            (Motion::Right, Some(row)) if page.selected > 0 && row.execution.is_some() => {
                self.wanted = Some(Some(row.node))
            }
            (Motion::Right, _) => app.notify("there is no more to open in this row"),
            _ => page.selected = motion.in_list(page.selected, page.len(), self.list.height.into()),
        }
    }
}

impl Overlay for TraceView {
    fn update(&mut self, app: &mut App) {
        let inside = overlays::inside(super::area(app));
        if !self.asking.is_waiting()
            && let Some(root) = self.wanted.take()
        {
            let rows = TraceRequest::DEFAULT_ROWS.max(inside.height.into());
            let query = TraceQuery { subject: self.subject.clone(), addresses: false, root, rows };
            self.asking.ask(app, Question::Trace(query));
        }
        if !self.pages.is_empty()
            && let Some(error) = self.error.take()
        {
            app.notify_error(error);
        }
        self.lay_out(inside);
    }

    fn draw(&self, app: &App, buffer: &mut Buffer) {
        let inside = overlays::window(buffer, super::area(app), &self.asking.title(app, "Trace"));
        let Some(page) = self.pages.last() else {
            return widgets::put_note(
                buffer,
                inside,
                &self.error.clone().unwrap_or(self.asking.activity(app)),
            );
        };
        widgets::put_lines(buffer, inside, self.heading.iter().cloned());
        let lines = page.lines().into_iter().enumerate().skip(page.top).map(|(position, mut line)| {
            let is_selected = position == page.selected;
            line.spans.insert(0, if is_selected { "› ".fg(theme::ACCENT) } else { "  ".into() });
            if is_selected { line.bold() } else { line }
        });
        widgets::put_lines(buffer, self.list, lines);
        widgets::scrollbar(buffer, self.list, page.top, page.len());
        let (rest, detail) = widgets::split_bottom(inside, DETAIL_LINES);
        let (_, summary) = widgets::split_top(rest, self.list.bottom() + 1 - inside.y);
        widgets::put_lines(buffer, summary, self.summary.iter().cloned());
        if !self.detail.is_empty() {
            widgets::rule(buffer, detail);
            widgets::put_lines(buffer, widgets::split_top(detail, 1).1, self.detail.iter().cloned());
        }
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        let at = self.pages.last().and_then(Page::execution).map(|at| Location::Moment(at.moment));
        let asking = self.asking.for_another_screen();
        match (key, at) {
            ("esc" | "q", _) => {
                self.asking.abandon(app);
                return Flow::Close;
            }
            ("enter" | "W", Some(at)) => app.open(Stepper::new(asking, at, None)),
            ("a", Some(at)) => app.open(Self::new(asking, Subject::Address(at))),
            ("enter" | "W" | "a", None) if !self.pages.is_empty() => {
                app.notify("no instruction made this value")
            }
            ("y", _) => {
                if let Some(Page { trace, .. }) = self.pages.last() {
                    let lines = words::trace_lines(trace, self.outcome.get().want, &mut self.sources);
                    app.copy(
                        lines.iter().map(|line| crate::text::printable(line) + "\n").collect(),
                        "the trace",
                    );
                }
            }
            _ => {
                if let Some(motion) = Motion::of_key(key) {
                    self.navigate(app, motion);
                }
            }
        }
        Flow::Stay
    }

    fn mouse(&mut self, app: &mut App, mouse: MouseEvent) -> Flow {
        if let Some(motion @ (Motion::Up | Motion::Down)) = Motion::of_wheel(mouse) {
            self.navigate(app, motion);
        } else if mouse.kind == MouseEventKind::Down(MouseButton::Left)
            && self.list.contains(Position::new(mouse.column, mouse.row))
            && let Some(page) = self.pages.last_mut()
        {
            page.selected = page.top + usize::from(mouse.row - self.list.y);
        }
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        let Some(page) = self.pages.last() else { return vec![("esc", "close")] };
        let mut hints = Vec::from_iter(page.execution().and(Some(("enter", "debug here"))));
        if page.execution().is_some_and(|at| at.instruction.contains('[')) {
            hints.push(("a", "trace the address"));
        }
        if page.row().is_some_and(|row| row.folded > 0) {
            hints.push(("→", "open"));
        }
        if self.pages.len() > 1 {
            hints.push(("←", "back"));
        }
        hints.extend([("↑↓", "select"), ("y", "copy"), ("esc", "close")]);
        hints
    }

    fn hides_panes(&self) -> bool {
        true
    }

    fn is_live(&self) -> bool {
        self.asking.is_waiting()
    }

    fn on_event(&mut self, _: &App, event: &Event) {
        match self.asking.answer_in(event) {
            Some(Ok(Insight::Trace(trace))) => self.pages.push(Page { trace: *trace, selected: 0, top: 0 }),
            Some(Err(error)) => self.error = Some(error),
            _ => {}
        }
    }
}
