//! Draws the tabs on a slot's frame: its panes along the top, and the shown pane's modes along the bottom.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Color, Style, Stylize};

use crate::tui::app::App;
use crate::tui::layout::Slot;
use crate::tui::panes::{Modes, Pane};
use crate::tui::theme;
use crate::tui::widgets::{self, put};

const CAPTION_SEPARATOR: &str = " · ";

/// The words of a row of tabs, each with its tab's index.
type Labels = Vec<(usize, String)>;

/// A label on a frame that can be clicked.
pub struct Tab {
    pub area: Rect,
    /// The position of its pane in the slot, or of its mode in the pane.
    pub index: usize,
    text: String,
    active: bool,
}

pub fn draw(app: &App, buffer: &mut Buffer, slot: &Slot) {
    let focused = app.focus() == slot.shown;
    let active =
        if focused { Style::new().fg(theme::ACCENT).bold() } else { Style::new().fg(Color::Reset).bold() };
    let panes = of_panes(app, slot);
    let used = panes.last().map_or(0, |tab| tab.area.right() - slot.area.x - 1);
    let mut draw_tab = |tab: Tab, underline_active: bool| {
        put(buffer, tab.area, tab.text.as_str());
        buffer.set_style(tab.area, if tab.active { active } else { Style::new().fg(theme::MUTED) });
        if tab.active && underline_active {
            buffer.set_style(tab.area.inner(Margin::new(1, 0)), Style::new().underlined());
        }
    };
    for tab in panes {
        draw_tab(tab, slot.tabs.len() > 1);
    }
    for tab in of_modes(app, slot) {
        draw_tab(tab, true);
    }

    let rest = widgets::indented(edge(slot, 0), used.into());
    let (caption, color) = caption(app, slot);
    let room = usize::from(rest.width).saturating_sub(2);
    let caption = widgets::whole_parts(&caption, CAPTION_SEPARATOR, room);
    if (1..=room).contains(&widgets::width(caption)) {
        widgets::put_right(buffer, rest, format!(" {caption} ").fg(color));
    }
}

/// Returns the words for the top right of a slot's frame, and their colour.
fn caption(app: &App, slot: &Slot) -> (String, Color) {
    let spec = slot.shown.spec();
    if spec.shows_results && app.results.stale().is_some() {
        ("stale".into(), theme::WARNING)
    } else {
        ((spec.caption)(app), theme::MUTED)
    }
}

/// Returns the tabs of a slot's panes. Hidden panes lose their names, from the right, until the tabs fit beside the
/// first part of the caption.
pub fn of_panes(app: &App, slot: &Slot) -> Vec<Tab> {
    let active = slot.tabs.iter().position(|pane| *pane == slot.shown).unwrap_or(0);
    let labels = |named: usize| {
        let label = |(index, pane): (usize, &Pane)| {
            if index < named || index == active {
                format!("{} {}", pane.number(), pane.spec().name)
            } else {
                pane.number().to_string()
            }
        };
        slot.tabs.iter().enumerate().map(label).enumerate().collect()
    };
    let edge = edge(slot, 0);
    let (caption, _) = caption(app, slot);
    let caption_width = match widgets::width(widgets::whole_parts(&caption, CAPTION_SEPARATOR, 0)) {
        0 => 0,
        width => width + 2,
    };
    let choices = || (0..=slot.tabs.len()).rev().map(labels);
    // A caption that would not fit in any case takes no name away.
    let beside_caption = choices().find(|labels: &Labels| width(labels) + caption_width <= edge.width.into());
    place_tabs(edge, beside_caption.into_iter().chain(choices()), active)
}

/// Returns the tabs of the shown pane's modes: as many around the active one as fit, with an arrow to the next
/// on each side.
pub fn of_modes(app: &App, slot: &Slot) -> Vec<Tab> {
    let Modes { names: modes, active } = (slot.shown.spec().modes)(app);
    if modes.len() < 2 {
        return Vec::new();
    }
    let labels = |shown: Range<usize>| {
        let before = shown.start.checked_sub(1).map(|index| (index, "‹".into()));
        let after = (shown.end < modes.len()).then(|| (shown.end, "›".into()));
        before.into_iter().chain(shown.map(|index| (index, modes[index].clone()))).chain(after).collect()
    };
    let choices = (1..=modes.len()).rev().map(|count| {
        let first = active.saturating_sub((count - 1) / 2).min(modes.len() - count);
        labels(first..first + count)
    });
    place_tabs(edge(slot, usize::from(slot.area.height).saturating_sub(1)), choices, active)
}

/// Returns one row of a slot's frame, without its corners.
fn edge(slot: &Slot, row: usize) -> Rect {
    widgets::row(slot.area, row).inner(Margin::new(1, 0))
}

fn width(labels: &Labels) -> usize {
    labels.iter().map(|(_, label)| widgets::width(label) + 2).sum()
}

/// Lays out the first choice of labels that fits on `edge`, or else the last.
fn place_tabs(mut edge: Rect, choices: impl Iterator<Item = Labels>, active: usize) -> Vec<Tab> {
    let room = usize::from(edge.width);
    let labels = choices.reduce(|best, next| if width(&best) <= room { best } else { next });
    let tab = |(index, label)| {
        let text = format!(" {label} ");
        let area = Rect { width: (widgets::width(&text) as u16).min(edge.width), ..edge };
        edge = widgets::indented(edge, area.width.into());
        Tab { area, index, text, active: index == active }
    };
    labels.into_iter().flatten().map(tab).collect()
}
