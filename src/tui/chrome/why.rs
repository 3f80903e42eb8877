//! The lines under the verdict that say why the time changed, and what limits it.

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::lab::Phase;
use crate::outcome::Explanation;
use crate::tui::app::App;
use crate::tui::{theme, widgets};

/// A screen narrower than this gives the sentence a second line, if it is not too low for one.
const ONE_LINE_WIDTH: u16 = 170;
const MIN_TWO_LINE_HEIGHT: u16 = 20;
const MIN_HEIGHT: u16 = 14;
const INDENT: &str = "  ";

/// Returns the lines. Their number does not depend on the sentence, so that the panes stay in place when it comes.
pub fn lines(app: &App, width: u16, height: u16) -> Vec<Line<'static>> {
    let count = line_count(app, width, height);
    let explanation = shown(app);
    let text = match explanation {
        Some(explanation) => longest_fitting(explanation, columns(width), count),
        None if app.results.phase == Some(Phase::Explaining) => "finding out why…".into(),
        None => String::new(),
    };
    let is_news = !app.results.awaiting() && explanation.is_some_and(|found| found.reason().is_some());
    let line = |text: String| {
        let text = format!("{INDENT}{text}");
        Line::from(if is_news { text.into() } else { text.fg(theme::MUTED) })
    };
    let mut lines = Vec::from_iter(widgets::wrapped_to(&text, columns(width), count).into_iter().map(line));
    lines.resize(count, Line::default());
    lines
}

/// Returns the part of the sentence that these lines have no room for, so that a pane can show it.
pub fn left_out(app: &App, explanation: &Explanation) -> Option<String> {
    let area = app.layout.why;
    let fits = |text: &String| widgets::wrapped(text, columns(area.width)).len() <= area.height.into();
    let sentence = explanation.sentence()?;
    if shown(app).is_none() || !explanation.change.iter().all(fits) {
        Some(sentence)
    } else if fits(&sentence) {
        None
    } else {
        explanation.limit.clone()
    }
}

/// Returns the explanation that these lines are about.
pub(super) fn shown(app: &App) -> Option<&Explanation> {
    let (_, result) = app.results.finished().filter(|_| app.results.stale().is_none())?;
    result.explanation.as_ref().filter(|explanation| explanation.is_ready())
}

fn line_count(app: &App, width: u16, height: u16) -> usize {
    // What is wrong matters more than what is slow.
    if !app.options.probes.any() || app.problem.is_some() || app.file.is_none() || height < MIN_HEIGHT {
        0
    } else if width < ONE_LINE_WIDTH && height >= MIN_TWO_LINE_HEIGHT {
        2
    } else {
        1
    }
}

fn columns(width: u16) -> usize {
    usize::from(width).saturating_sub(INDENT.len() + 1)
}

/// Returns the sentence, with the limit on a line of its own where there is room. If it does not fit, the limit loses
/// its figures, and then goes.
fn longest_fitting(explanation: &Explanation, columns: usize, count: usize) -> String {
    let (Some(change), Some(limit)) = (&explanation.change, &explanation.limit) else {
        return explanation.sentence().unwrap_or_default();
    };
    let mut limits = vec![limit.clone()];
    if limit.starts_with("Limited")
        && let Some((bare, _)) = limit.split_once([',', ':'])
    {
        limits.push(format!("{bare}."));
    }
    let mut forms =
        limits.iter().flat_map(|limit| [format!("{change}\n{limit}"), format!("{change} {limit}")]);
    forms.find(|form| widgets::wrapped(form, columns).len() <= count).unwrap_or(change.clone())
}
