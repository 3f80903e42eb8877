//! Shows a halted warp's registers, its block's shared memory, or where each warp of the block is.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::values::Format;
use crate::outcome::{Register, Stop};
use crate::report::warps::{self, Activity, WarpRow};
use crate::tensor::DType;
use crate::text::counted;
use crate::tui::motion::{Direction, Motion};
use crate::tui::{theme, widgets};

const LANES: usize = u32::BITS as usize;
/// A lane's column in the table of registers is no wider than this.
const MAX_COLUMN: usize = 15;
/// The columns of a value of shared memory, and of the label of its row.
const SHARED_COLUMN: usize = 15;
const SHARED_LABEL: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum View {
    #[default]
    Registers,
    /// The selected register, in all 32 lanes at once.
    Lanes,
    Shared,
    Warps,
}

#[derive(Default)]
pub struct Data {
    pub view: View,
    pub format: Format,
    /// This is the position of the selected register.
    selected: usize,
    /// This is the first row in view.
    top: usize,
    /// The view of shared memory has yet to be scrolled to this variable and offset.
    shared_target: Option<(usize, u32)>,
}

impl View {
    pub const ALL: [Self; 4] = [Self::Registers, Self::Lanes, Self::Shared, Self::Warps];

    pub fn name(self) -> &'static str {
        match self {
            Self::Registers => "registers",
            Self::Lanes => "all lanes",
            Self::Shared => "shared",
            Self::Warps => "warps",
        }
    }
}

/// Returns the style of a lane's value.
fn lane_style(stop: &Stop, lane: usize, selected: usize) -> Style {
    match lane {
        _ if lane == selected => Style::new().fg(theme::ACCENT).bold(),
        _ if stop.active >> lane & 1 == 0 => Style::new().fg(theme::MUTED),
        _ => Style::new(),
    }
}

fn right_aligned(text: &str, columns: usize) -> String {
    format!("{:>columns$} ", widgets::clipped(text, columns))
}

impl Data {
    pub fn show(&mut self, view: View) {
        self.view = view;
        self.top = 0;
    }

    pub fn cycle_format(&mut self) {
        self.format = Direction::Forward.cycle(&Format::ALL, self.format);
    }

    pub fn register<'a>(&self, stop: &'a Stop) -> Option<&'a Register> {
        stop.registers.get(self.selected)
    }

    /// Moves on to a new stop. A register that the user selected stays selected.
    pub fn follow(&mut self, old: Option<&Stop>, new: &Stop, lane: usize) {
        let is_chosen = self.selected > 0 || self.view == View::Lanes;
        let id = old.and_then(|old| self.register(old)).filter(|_| is_chosen).map(|register| register.id);
        self.selected = new.registers.iter().position(|register| Some(register.id) == id).unwrap_or(0);
        let position = (new.active & !(u32::MAX << lane)).count_ones() as usize;
        self.shared_target = new.shared.iter().enumerate().find_map(|(index, variable)| {
            Some((index, *variable.accessed.get(position).or(variable.accessed.first())?))
        });
    }

    /// Returns the type of shared memory's values, and how many there are in a row.
    fn shared_row(&self, area: Rect) -> (DType, usize) {
        let fitting = (usize::from(area.width).saturating_sub(SHARED_LABEL) / SHARED_COLUMN).max(1);
        (self.format.dtype(DType::F32), 1 << fitting.ilog2())
    }

    /// Returns the number of rows of each shared variable, with its heading.
    fn shared_rows(&self, stop: &Stop, area: Rect) -> Vec<usize> {
        let (dtype, columns) = self.shared_row(area);
        stop.shared
            .iter()
            .map(|variable| 1 + variable.bytes.len().div_ceil(columns * dtype.size() as usize))
            .collect()
    }

    fn row_count(&self, stop: &Stop, area: Rect) -> usize {
        match self.view {
            View::Registers | View::Lanes => stop.registers.len(),
            View::Shared => self.shared_rows(stop, area).iter().sum(),
            View::Warps => warps::table(stop).len(),
        }
    }

    pub fn navigate(&mut self, motion: Motion, stop: &Stop, area: Rect) {
        let (count, page) = (self.row_count(stop, area), usize::from(area.height));
        match self.view {
            View::Registers | View::Lanes => self.selected = motion.in_list(self.selected, count, page),
            View::Shared | View::Warps => self.top = motion.in_list(self.top, count, page),
        }
    }

    pub fn fit(&mut self, stop: &Stop, area: Rect) {
        let count = self.row_count(stop, area);
        if self.view == View::Registers {
            let headings = 1 + u16::from(!stop.accessed.is_empty());
            self.top =
                widgets::keep_in_view(self.top, self.selected, count, area.height.saturating_sub(headings));
            return;
        }
        if self.view == View::Shared
            && stop.shared.iter().all(|variable| !variable.bytes.is_empty())
            && let Some((variable, offset)) = self.shared_target.take()
        {
            let (dtype, columns) = self.shared_row(area);
            let before: usize = self.shared_rows(stop, area)[..variable].iter().sum();
            let row = before + 1 + offset as usize / (columns * dtype.size() as usize);
            self.top = widgets::keep_in_view(self.top, row, count, area.height);
        }
        self.top = self.top.min(count.saturating_sub(area.height.into()));
    }

    pub fn draw(&self, buffer: &mut Buffer, area: Rect, stop: &Stop, lane: usize) {
        match self.view {
            View::Registers => self.draw_registers(buffer, area, stop, lane),
            View::Lanes => self.draw_lanes(buffer, area, stop, lane),
            View::Shared => self.draw_shared(buffer, area, stop),
            View::Warps => draw_warps(buffer, area, stop, self.top),
        }
    }

    /// Draws a row for each register, with as many lanes around the selected one as fit.
    fn draw_registers(&self, buffer: &mut Buffer, area: Rect, stop: &Stop, lane: usize) {
        let mut rows = Vec::new();
        if !stop.accessed.is_empty() {
            rows.push(("  accesses".fg(theme::MUTED), stop.accessed.clone()));
        }
        let room = usize::from(area.height).saturating_sub(rows.len() + 1);
        for (position, register) in stop.registers.iter().enumerate().skip(self.top).take(room) {
            let cursor = if position == self.selected { "›" } else { " " };
            let name = format!("{cursor} {}{}", register.name, if register.is_new { " *" } else { "" });
            let name = if register.is_source { name.fg(theme::VALUE).bold() } else { name.into() };
            rows.push((name, self.format.lanes(register)));
        }
        // A value that all the lanes share is written once, and so does not widen the columns.
        let common = |values: &[Option<String>]| {
            let mut live = values.iter().enumerate().filter(|(lane, _)| stop.live >> lane & 1 != 0);
            let (_, first) = live.next()?;
            if live.all(|(_, value)| value == first) { first.clone() } else { None }
        };
        let varying =
            rows.iter().filter(|(_, values)| common(values).is_none()).flat_map(|(_, values)| values);
        let column =
            varying.flatten().map(|value| widgets::width(value)).max().unwrap_or(0).clamp(2, MAX_COLUMN) + 1;
        let label = rows.iter().map(|(name, _)| name.width()).max().unwrap_or(0).max("  accesses".len()) + 1;
        let fitting = (usize::from(area.width).saturating_sub(label) / (column + 1)).clamp(1, LANES);
        let first = (lane / fitting * fitting).min(LANES - fitting);
        let shown = first..first + fitting;

        let mut heading = Line::from(widgets::padded("  lane", label).fg(theme::MUTED));
        heading.extend(shown.clone().map(|other| {
            let number = if other == lane { format!("▾{other}") } else { other.to_string() };
            right_aligned(&number, column).fg(if other == lane { theme::ACCENT } else { theme::MUTED })
        }));
        let mut lines = vec![heading];
        for (name, values) in rows {
            let mut line = Line::from(Span::styled(widgets::padded(&name.content, label), name.style));
            match common(&values) {
                Some(value) => {
                    line.extend([format!("{value:>column$}").into(), " in every lane".fg(theme::MUTED)])
                }
                None => line.extend(shown.clone().map(|other| {
                    let value = values[other].as_deref().unwrap_or("·");
                    Span::styled(right_aligned(value, column), lane_style(stop, other, lane))
                })),
            }
            lines.push(line);
        }
        if stop.more_registers > 0 && self.top + room > stop.registers.len() {
            lines.push(format!("  and {} older; / finds them", stop.more_registers).fg(theme::MUTED).into());
        }
        widgets::put_lines(buffer, area, lines);
        widgets::scrollbar(buffer, area, self.top, stop.registers.len() + usize::from(area.height) - room);
    }

    pub fn draw_lanes(&self, buffer: &mut Buffer, area: Rect, stop: &Stop, lane: usize) {
        let Some(register) = self.register(stop) else {
            return widgets::put_note(buffer, area, "The warp has written no register yet.");
        };
        let values = self.format.lanes(register);
        let widest = values.iter().flatten().map(|value| widgets::width(value)).max().unwrap_or(1);
        let columns = 1 << (usize::from(area.width) / (widest + 5)).clamp(1, 8).ilog2();
        let mut lines = vec![Line::from(vec![
            register.name.clone().bold(),
            format!("  {}", register.dtype).fg(theme::MUTED),
        ])];
        for first in (0..LANES).step_by(columns) {
            let cell = |other: usize| {
                let value = right_aligned(values[other].as_deref().unwrap_or("·"), widest);
                [format!("{other:>3} ").fg(theme::MUTED), Span::styled(value, lane_style(stop, other, lane))]
            };
            lines.push((first..first + columns).flat_map(cell).collect());
        }
        widgets::put_lines(buffer, area, lines);
    }

    fn draw_shared(&self, buffer: &mut Buffer, area: Rect, stop: &Stop) {
        if stop.shared.is_empty() {
            return widgets::put_note(buffer, area, "The kernel uses no shared memory.");
        }
        let (dtype, columns) = self.shared_row(area);
        let size = dtype.size() as usize;
        let rows = stop.shared.iter().zip(self.shared_rows(stop, area));
        let rows = rows.flat_map(|(variable, count)| (0..count).map(move |row| (variable, row)));
        let lines = rows.skip(self.top).enumerate().map(|(position, (variable, row))| {
            // The first line in view always names its variable.
            let Some(row) = row.checked_sub(1).filter(|_| position > 0) else {
                let size = format!("  {}, as {dtype}", counted(variable.size, "byte"));
                return Line::from(vec![variable.name.clone().bold(), size.fg(theme::MUTED)]);
            };
            let mut line =
                Line::from(right_aligned(&format!("[{}]", row * columns), SHARED_LABEL - 1).fg(theme::MUTED));
            for (index, bytes) in
                variable.bytes.chunks_exact(size).enumerate().skip(row * columns).take(columns)
            {
                let value = self.format.show(dtype.bits(bytes), dtype);
                line.push_span(if variable.accessed.iter().any(|offset| *offset as usize / size == index) {
                    right_aligned(&format!("▸{value}"), SHARED_COLUMN - 1).fg(theme::ACCENT).bold()
                } else {
                    right_aligned(&value, SHARED_COLUMN - 1).into()
                });
            }
            line
        });
        widgets::put_lines(buffer, area, lines);
        widgets::scrollbar(buffer, area, self.top, self.row_count(stop, area));
    }
}

pub fn draw_warps(buffer: &mut Buffer, area: Rect, stop: &Stop, top: usize) {
    let table = warps::table(stop);
    let who_width = table.iter().map(|row| widgets::width(&row.who) + 2).max().unwrap_or(0);
    let place_width = table.iter().map(|row| widgets::width(&row.place) + 2).max().unwrap_or(0);
    let room = usize::from(area.width).saturating_sub(who_width + place_width);
    let mut lines = Vec::new();
    for WarpRow { who, place, activity } in table.iter().skip(top) {
        let color = if matches!(activity, Activity::Waiting(_)) { theme::WARNING } else { theme::MUTED };
        for (position, part) in widgets::wrapped(activity.words(), room.max(1)).into_iter().enumerate() {
            let [who, place] = if position == 0 { [who.as_str(), place] } else { [""; 2] };
            let place = widgets::padded(place, place_width).fg(theme::ACCENT);
            lines.push(Line::from(vec![widgets::padded(who, who_width).into(), place, part.fg(color)]));
        }
    }
    widgets::put_lines(buffer, area, lines);
}
