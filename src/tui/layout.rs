//! Where everything goes, for a terminal of a given size.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout as Split, Margin, Position, Rect};

use super::panes::Pane;

pub const SMALLEST: (u16, u16) = (40, 10);

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub screen: Rect,
    pub title: Rect,
    pub verdict: Rect,
    pub problem: Rect,
    /// What the panes share, and a full-screen view takes.
    pub body: Rect,
    pub footer: Rect,
    pub slots: Vec<Slot>,
}

/// A frame on the screen. Where room is short, several panes share one as tabs.
#[derive(Clone, Debug)]
pub struct Slot {
    pub area: Rect,
    pub tabs: &'static [Pane],
    pub shown: Pane,
}

pub struct Wishes<'a> {
    /// Every pane, the focused one first and the longest unvisited last.
    pub recent: &'a [Pane],
    pub zoomed: bool,
    pub verdict_lines: u16,
    pub problem_lines: u16,
    /// A device that cannot time leaves the Timing pane little to show.
    pub timing_lines: Option<u16>,
}

impl Layout {
    pub fn new(screen: Rect, wishes: &Wishes) -> Self {
        let problem = wishes.problem_lines.min(screen.height / 4);
        let [title, verdict, problem, body, footer] =
            Split::vertical([Length(1), Length(wishes.verdict_lines), Length(problem), Fill(1), Length(1)])
                .areas(screen);
        let slot = |(area, tabs): (Rect, &'static [Pane])| {
            let shown = wishes.recent.iter().copied().find(|pane| tabs.contains(pane)).unwrap_or(tabs[0]);
            Slot { area, tabs, shown }
        };
        let slots = arrange(screen, body, wishes).into_iter().map(slot).collect();
        Self { screen, title, verdict, problem, body, footer, slots }
    }

    pub fn slot_at(&self, position: Position) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.area.contains(position))
    }
}

impl Slot {
    pub fn inside(&self) -> Rect {
        self.area.inner(Margin::new(2, 1))
    }
}

fn arrange(screen: Rect, body: Rect, wishes: &Wishes) -> Vec<(Rect, &'static [Pane])> {
    use Pane::{Buffers, Code, Launch, Log, Occupancy, Timing};
    if wishes.zoomed || screen.width < 76 || screen.height < 20 {
        return vec![(body, &Pane::ALL)];
    }
    let left = (body.width * 2 / 5).clamp(39, 54);
    let [left, right] = Split::horizontal([Length(left), Fill(1)]).areas(body);
    let occupancy = match body.height {
        ..26 => 7.min(body.height * 2 / 5),
        26..45 => 11,
        height => height * 2 / 5,
    };
    let [launch, occupancy] = Split::vertical([Fill(1), Length(occupancy)]).areas(left);
    let timing = |usual: u16| Length(wishes.timing_lines.map_or(usual, |lines| usual.min(lines + 2)));

    let mut slots: Vec<(Rect, &[Pane])> = vec![(launch, &[Launch]), (occupancy, &[Occupancy])];
    if screen.width >= 170 {
        let [middle, right] = Split::horizontal([Fill(6), Fill(5)]).areas(right);
        let [timing, buffers] = Split::vertical([timing(body.height * 2 / 5), Fill(1)]).areas(middle);
        let [code, log] = Split::vertical([Fill(1), Length(occupancy.height)]).areas(right);
        slots.extend([(timing, &[Timing][..]), (buffers, &[Buffers]), (code, &[Code]), (log, &[Log])]);
    } else if screen.height >= 34 {
        let [timing, buffers, text] = Split::vertical([timing(11), Fill(3), Fill(2)]).areas(right);
        slots.extend([(timing, &[Timing][..]), (buffers, &[Buffers]), (text, &[Log, Code])]);
    } else {
        let [timing, rest] = Split::vertical([timing(body.height * 2 / 5), Fill(1)]).areas(right);
        slots.extend([(timing, &[Timing][..]), (rest, &[Buffers, Log, Code])]);
    }
    slots
}
