//! Divides a terminal of a given size among the title, the verdict, the problem, the panes and the footer.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout as Split, Margin, Position, Rect};

use super::panes::Pane;

/// The smallest terminal that the UI draws in.
pub const MIN_WIDTH: u16 = 40;
pub const MIN_HEIGHT: u16 = 10;
/// A terminal smaller than this shows one pane at a time.
const MIN_SPLIT_WIDTH: u16 = 76;
const MIN_SPLIT_HEIGHT: u16 = 20;
/// From this width, the slot of the Buffers pane has room for the names of five panes.
const FIVE_TAB_WIDTH: u16 = 100;
/// From this width, the Code and Log panes get a third column.
const THREE_COLUMN_WIDTH: u16 = 170;
/// From this height, the Buffers pane gets a slot of its own.
const THREE_ROW_HEIGHT: u16 = 34;

/// The area of each part of the screen.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub screen: Rect,
    pub title: Rect,
    pub verdict: Rect,
    pub why: Rect,
    pub problem: Rect,
    /// The area that the panes share, and that a full-screen overlay covers.
    pub body: Rect,
    pub footer: Rect,
    pub slots: Vec<Slot>,
}

/// A frame on the screen that holds one pane or, where room is short, several as tabs.
#[derive(Clone, Debug)]
pub struct Slot {
    pub area: Rect,
    pub tabs: &'static [Pane],
    pub shown: Pane,
}

/// The state that the layout depends on, besides the terminal's size.
pub struct LayoutRequest<'a> {
    /// Every pane, in order of when it last had the focus. A slot shows the first of its tabs in this list.
    pub focus_order: &'a [Pane],
    pub zoomed: bool,
    pub verdict_lines: u16,
    pub why_lines: u16,
    pub problem_lines: u16,
    /// The most lines that the Timing pane can fill, if the device cannot time kernels.
    pub timing_lines: Option<u16>,
}

impl Layout {
    pub fn new(screen: Rect, request: &LayoutRequest) -> Self {
        let heights = [
            Length(1),
            Length(request.verdict_lines),
            Length(request.why_lines),
            Length(request.problem_lines),
            Fill(1),
            Length(1),
        ];
        let [title, verdict, why, problem, body, footer] = Split::vertical(heights).areas(screen);
        let slot = |(area, tabs): (Rect, &'static [Pane])| {
            let shown =
                request.focus_order.iter().copied().find(|pane| tabs.contains(pane)).unwrap_or(tabs[0]);
            Slot { area, tabs, shown }
        };
        let slots = arrange(screen, body, request).into_iter().map(slot).collect();
        Self { screen, title, verdict, why, problem, body, footer, slots }
    }

    pub fn slot_at(&self, position: Position) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.area.contains(position))
    }
}

impl Slot {
    /// Returns the area within the frame and its padding.
    pub fn inside(&self) -> Rect {
        self.area.inner(Margin::new(2, 1))
    }
}

/// Returns the area of each slot, and the panes that share it.
fn arrange(screen: Rect, body: Rect, request: &LayoutRequest) -> Vec<(Rect, &'static [Pane])> {
    use Pane::{Buffers, Code, Launch, Log, Occupancy, Timeline, Timing, Why};
    if request.zoomed || screen.width < MIN_SPLIT_WIDTH || screen.height < MIN_SPLIT_HEIGHT {
        return vec![(body, &Pane::ALL)];
    }
    let left = (body.width * 2 / 5).clamp(40, 54);
    let [left, right] = Split::horizontal([Length(left), Fill(1)]).areas(body);
    let occupancy = match body.height {
        ..26 => 7.min(body.height * 2 / 5),
        26..45 => 11,
        height => height * 2 / 5,
    };
    let [launch, occupancy] = Split::vertical([Fill(1), Length(occupancy)]).areas(left);
    let timing = |usual: u16| Length(request.timing_lines.map_or(usual, |lines| usual.min(lines + 2)));

    let mut slots: Vec<(Rect, &[Pane])> = vec![(launch, &[Launch]), (occupancy, &[Occupancy])];
    if screen.width >= THREE_COLUMN_WIDTH {
        let [middle, right] = Split::horizontal([Fill(6), Fill(5)]).areas(right);
        let [timing, buffers] = Split::vertical([timing(body.height * 2 / 5), Fill(1)]).areas(middle);
        let [code, log] = Split::vertical([Fill(1), Length(occupancy.height)]).areas(right);
        slots.extend([
            (timing, &[Timing][..]),
            (buffers, &[Buffers, Timeline, Why]),
            (code, &[Code]),
            (log, &[Log]),
        ]);
    } else if screen.height >= THREE_ROW_HEIGHT {
        let [timing, buffers, text] = Split::vertical([timing(11), Fill(3), Fill(2)]).areas(right);
        slots.extend([(timing, &[Timing][..]), (buffers, &[Buffers, Timeline, Why]), (text, &[Log, Code])]);
    } else {
        let [timing, rest] = Split::vertical([timing(body.height * 2 / 5), Fill(1)]).areas(right);
        slots.push((timing, &[Timing]));
        if screen.width >= FIVE_TAB_WIDTH {
            slots.push((rest, &[Buffers, Log, Code, Timeline, Why]));
        } else {
            slots[0].1 = &[Launch, Timeline, Why];
            slots.push((rest, &[Buffers, Log, Code]));
        }
    }
    slots
}
