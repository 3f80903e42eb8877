//! Lays out the debugger and draws it. A large screen shows more of it at once.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::Stepper;
use super::data::{self, View};
use crate::outcome::Stop;
use crate::report::trace as words;
use crate::report::warps::lane_set;
use crate::text::base_name;
use crate::tui::app::App;
use crate::tui::widgets::syntax::{self, Language};
use crate::tui::{overlays, theme, widgets};

/// From this width, the source and the PTX are side by side.
const WIDE: u16 = 150;
/// From this height, the warps and all the lanes of one register are shown below the data.
const TALL: u16 = 44;
const EXTRA_LINES: u16 = 9;
const MAX_NOTE_LINES: usize = 3;
/// The data keeps this many lines, which hold one register's 32 lanes in four columns.
const MIN_DATA_LINES: u16 = 9;

/// Each part has a rule above it. One that is not shown has no height.
#[derive(Clone, Copy, Default)]
pub struct Areas {
    pub source: Rect,
    pub ptx: Rect,
    pub data: Rect,
    lanes: Rect,
    warps: Rect,
}

/// Draws a rule above an area, with a label in it.
fn label(buffer: &mut Buffer, area: Rect, spans: Vec<Span>) {
    if area.height > 0 {
        let above = Rect { y: area.y - 1, height: 1, ..area };
        widgets::rule(buffer, above);
        widgets::put(buffer, widgets::indented(above, 1), Line::from(spans));
    }
}

fn tab(name: &str, is_shown: bool, has_focus: bool) -> Span<'static> {
    match (is_shown, has_focus) {
        (true, true) => theme::badged(name, theme::ACCENT),
        (true, false) => format!(" {name} ").fg(Color::Reset).bold(),
        (false, _) => format!(" {name} ").fg(theme::MUTED),
    }
}

impl Stepper {
    fn heading<'a>(&self, stop: &'a Stop, width: u16) -> Vec<Line<'a>> {
        let lanes = (0..u32::BITS).map(|lane| match lane {
            _ if stop.active >> lane & 1 != 0 => "■".fg(theme::GOOD),
            _ if stop.present >> lane & 1 != 0 => "□".fg(theme::MUTED),
            _ => "·".fg(theme::MUTED),
        });
        let warp = stop.warps.get(stop.at.moment.warp.index as usize).map_or(0, |warp| warp.index);
        let thread = stop.threads.get(self.lane).map_or("no thread", String::as_str);
        let who = Line::from(vec![
            format!("warp {warp}, lane {}", self.lane).bold(),
            format!("  {thread}{}", words::stage(&stop.at)).into(),
            stop.callers
                .first()
                .map_or(String::new(), |at| format!("  called from {}", at.without_folder()))
                .fg(theme::MUTED),
        ]);
        let mut mask = Line::from_iter(lanes);
        mask.push_span(match stop.live {
            0 => "  the warp has exited".into(),
            _ => format!("  {} active", lane_set(stop.active)),
        });
        let mut instruction = Line::from("▶ ".fg(theme::ACCENT));
        instruction.extend(syntax::highlight(Language::Assembly, &stop.at.instruction));
        let mut lines = vec![who, mask, instruction];
        if let Some(note) = stop.note.as_ref().or(self.finding.as_ref()) {
            let note = widgets::wrapped_to(note, width.into(), MAX_NOTE_LINES);
            lines.extend(note.into_iter().map(|line| line.fg(theme::WARNING).into()));
        }
        lines
    }

    /// Returns whether the source is shown, and whether the PTX is.
    fn shown_code(&self, width: u16) -> (bool, bool) {
        let has_source = self.has_source();
        (has_source && (width >= WIDE || !self.shows_ptx), !has_source || width >= WIDE || self.shows_ptx)
    }

    pub(super) fn lay_out(&self, app: &App, stop: &Stop) -> Areas {
        let inside = overlays::inside(super::super::area(app));
        let (_, rest) = widgets::split_top(inside, self.heading(stop, inside.width).len() as u16 + 1);
        let (rest, extra) =
            widgets::split_bottom(rest, if inside.height >= TALL { EXTRA_LINES + 1 } else { 0 });
        let data_lines = (rest.height / 2).max(MIN_DATA_LINES).min(rest.height.saturating_sub(4));
        let (code, data) = widgets::split_bottom(rest, data_lines + 1);
        let halves = |area| Layout::horizontal([Fill(1), Length(2), Fill(1)]).areas(area);
        let [lanes, _, warps] = halves(widgets::split_top(extra, 1).1);
        let [source, _, ptx] = match self.shown_code(inside.width) {
            (true, true) => halves(code),
            (true, false) => [code, Rect::ZERO, Rect::ZERO],
            (false, _) => [Rect::ZERO, Rect::ZERO, code],
        };
        Areas { source, ptx, data: widgets::split_top(data, 1).1, lanes, warps }
    }

    pub(super) fn draw_screen(&self, app: &App, buffer: &mut Buffer) {
        let inside = overlays::window(buffer, super::super::area(app), &self.asking.title(app, "Debugger"));
        let Some(stop) = &self.stop else {
            return widgets::put_note(
                buffer,
                inside,
                &self.error.clone().unwrap_or(self.asking.activity(app)),
            );
        };
        let time = format!(" time {} ", widgets::grouped(stop.at.moment.time));
        widgets::put_right(buffer, Rect { y: inside.y.saturating_sub(1), ..inside }, time.fg(theme::MUTED));
        let Areas { source, ptx, data, lanes, warps } = self.areas;
        widgets::put_lines(buffer, inside, self.heading(stop, inside.width));
        let is_in_ptx = self.shows_ptx || source.height == 0;
        for (code, area, language, has_cursor) in [
            (&self.source, source, Language::Cpp, !is_in_ptx),
            (&self.ptx, ptx, Language::Assembly, is_in_ptx),
        ] {
            label(buffer, area, vec![tab(base_name(&code.file), has_cursor, self.is_in_code)]);
            code.draw(buffer, area, language, &app.breakpoints, has_cursor && self.is_in_code);
        }

        let mut tabs =
            View::ALL.map(|view| tab(view.name(), view == self.data.view, !self.is_in_code)).to_vec();
        tabs.extend(self.data.format.name().map(|name| format!(" as {name} ").fg(theme::VALUE)));
        if !self.register_filter.is_empty() {
            tabs.push(format!(" /{} ", self.register_filter).fg(theme::VALUE));
        }
        label(buffer, data, tabs);
        self.data.draw(buffer, data, stop, self.lane);
        if self.data.view != View::Lanes {
            label(buffer, lanes, vec![tab(View::Lanes.name(), false, false)]);
            self.data.draw_lanes(buffer, lanes, stop, self.lane);
        }
        if self.data.view != View::Warps {
            label(buffer, warps, vec![tab(View::Warps.name(), false, false)]);
            data::draw_warps(buffer, warps, stop, 0);
        }
    }
}
