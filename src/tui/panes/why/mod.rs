//! The Why pane, which shows the figures behind the sentence, beside the baseline's.

mod tables;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use super::{DEFAULT_SPEC, Modes, NOTHING_YET, Pane, PaneSpec};
use crate::diagnostic::Place;
use crate::lab::{self, Phase, Probes};
use crate::outcome::Explanation;
use crate::report::diagnostics::as_sentence;
use crate::report::explanation;
use crate::tui::app::App;
use crate::tui::chrome::why as sentence;
use crate::tui::commands::Command;
use crate::tui::motion::Motion;
use crate::tui::overlays::yaml;
use crate::tui::results::Selection;
use crate::tui::{file, theme, widgets};

/// A narrower pane shows the figures first, since the sentence is on the screen already.
const WORDS_FIRST_WIDTH: usize = 60;

pub static SPEC: PaneSpec = PaneSpec {
    name: "Why",
    shows_results: true,
    commands: COMMANDS,
    caption: |app| app.results.finished().map(|(selection, _)| selection.label()).unwrap_or_default(),
    modes,
    set_mode: |app, mode| {
        app.panes.why.shows_all = mode == 1;
        app.panes.why.top = 0;
    },
    update,
    draw,
    navigate,
    ..DEFAULT_SPEC
};

const COMMANDS: &[Command] = &[
    Command::new("enter", "Go to the line that the sentence names", go_to_line)
        .hint_if("go to line", |app| named_place(app).is_some()),
    Command::new("y", "Copy the sentence", copy),
];

/// The state of the Why pane.
#[derive(Default)]
pub struct Why {
    /// Whether the figures that did not change are shown too.
    shows_all: bool,
    top: usize,
    /// The number of lines at the last frame, and how many were in view.
    lines: usize,
    page: usize,
}

/// Turns the probes that follow each save on or off.
pub fn toggle(app: &mut App) {
    let was_on = app.options.probes.any();
    app.options.probes = if was_on { Probes::default() } else { Probes::AUTOMATIC };
    app.send(lab::Command::Probe(app.options.probes));
    app.notify(if was_on {
        "saves are not explained until you press X again"
    } else {
        "each save is explained"
    });
}

fn explained(app: &App) -> Option<(Selection<'_>, &Explanation)> {
    let (selection, result) = app.results.finished()?;
    Some((selection, result.explanation.as_ref()?))
}

fn modes(app: &App) -> Modes {
    let is_compared =
        explained(app).is_some_and(|(selection, found)| found.baseline_of(selection.step_index).is_some());
    if !is_compared {
        return Modes::default();
    }
    Modes { names: ["changes", "all"].map(String::from).into(), active: app.panes.why.shows_all.into() }
}

fn update(app: &mut App, area: Rect) {
    let count = lines(app, area.width.into()).len();
    let why = &mut app.panes.why;
    (why.lines, why.page) = (count, area.height.into());
    why.top = why.top.min(count.saturating_sub(why.page));
}

fn navigate(app: &mut App, motion: Motion) {
    let why = &mut app.panes.why;
    why.top = motion.in_list(why.top, why.lines.saturating_sub(why.page) + 1, why.page);
}

fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let why = &app.panes.why;
    widgets::put_lines(buffer, area, lines(app, area.width.into()).into_iter().skip(why.top));
    widgets::scrollbar(buffer, area, why.top, why.lines);
}

fn lines(app: &App, width: usize) -> Vec<Line<'static>> {
    let paragraph = |text: &str, color: Color| {
        Vec::from_iter(widgets::wrapped(text, width).into_iter().map(|line| Line::from(line.fg(color))))
    };
    let Some((selection, found)) = explained(app) else { return paragraph(why_empty(app), theme::MUTED) };
    let mut parts = Vec::new();
    let mut words = Vec::new();
    if found.is_ready() {
        words.extend(sentence::left_out(app, found).iter().flat_map(|text| paragraph(text, Color::Reset)));
        words.extend(explanation::further_reasons(found).flat_map(|also| paragraph(&also, Color::Reset)));
        words.extend(
            explanation::remedy(found)
                .iter()
                .flat_map(|try_| paragraph(&format!("Try: {try_}."), theme::VALUE)),
        );
    }
    let tables = tables::of_step(found, selection.step_index, app.panes.why.shows_all);
    let name = selection.report.baseline_name();
    let words_come_first = tables.is_empty() || app.layout.why.is_empty() || width >= WORDS_FIRST_WIDTH;
    parts.extend(tables.iter().map(|table| table.lines(&tables, &name, width)));
    parts.insert(if words_come_first { 0 } else { parts.len() }, words);
    let basis =
        found.reason().map(|reason| format!("The sentence rests on {}.", explanation::basis(reason.basis)));
    parts.extend(basis.map(|basis| paragraph(&basis, theme::MUTED)));
    for warning in &found.missing {
        parts.push(paragraph(&as_sentence(warning), theme::MUTED));
    }
    if !app.options.probes.any() || app.results.phase == Some(Phase::Explaining) {
        parts.push(paragraph(why_empty(app), theme::MUTED));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(&Line::default())
}

fn why_empty(app: &App) -> &'static str {
    match (app.results.finished(), app.results.phase) {
        _ if !app.options.probes.any() => "Explaining is off. X turns it on.",
        (None, _) => NOTHING_YET,
        (_, Some(Phase::Explaining)) => "Finding out why…",
        (_, Some(_)) => "This follows once the verdict has settled.",
        (_, None) => "This result was not explained: it has no launch, or it was cut short.",
    }
}

/// Returns the first place that the sentence names, with the position of its step.
pub fn named_place(app: &App) -> Option<(usize, Place)> {
    let (_, found) = explained(app).filter(|(_, found)| found.is_ready())?;
    let of_reason = found.reason().and_then(|reason| reason.place.clone());
    Some((found.step, of_reason.or(found.limit_place.clone())?))
}

fn go_to_line(app: &mut App) {
    let Some((step, place)) = named_place(app) else { return app.notify("the sentence names no line") };
    if app.file.as_ref().is_some_and(|file| file.contains(&place)) {
        return yaml::open(app, file::line_of(&place));
    }
    app.results.step = step;
    if app.panes.code.show_in_selected_step(&app.results, &place) {
        app.set_focus(Pane::Code);
    } else {
        app.notify_error(format!("cannot find {}", place.file));
    }
}

fn copy(app: &mut App) {
    if let Some(sentence) = explained(app).and_then(|(_, found)| found.sentence()) {
        app.copy(crate::text::printable(&sentence).into_owned(), "the sentence");
    }
}
