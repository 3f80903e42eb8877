//! Draws a sweep as a grid of two vars. Each cell shows the best configuration that has those two values.

use std::collections::BTreeMap;

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::Tune;
use crate::text;
use crate::tui::motion::{Direction, Motion};
use crate::tui::theme;
use crate::tui::widgets::{self, charts};
use crate::tune::{Column, Row, Standing, Value};

const CELL_WIDTH: usize = 10;
const MAX_LABEL_WIDTH: usize = 24;
/// A configuration this many times slower than the best, or more, gets the darkest colour.
const MAX_SLOWDOWN: f64 = 4.0;

/// The grid's contents. Each pair in it is across, then down.
struct Grid<'a> {
    /// The values of the two vars.
    levels: [Vec<&'a Value>; 2],
    /// The position among the ranking's rows of each cell's best configuration.
    cells: BTreeMap<[usize; 2], usize>,
    cursor: [usize; 2],
}

/// Builds the grid for the selected row's problem size.
fn map(tune: &Tune) -> Option<Grid<'_>> {
    let space = &tune.results.space;
    let selected = tune.row()?;
    let rows = tune.rows();
    let axes = [tune.across, tune.down].map(|column| &space.columns[column]);
    let levels = axes.map(Column::levels);
    let cell = |row: &Row| [0, 1].map(|axis| Column::level(&levels[axis], axes[axis].of(&row.choices)));
    let mut cells = BTreeMap::new();
    let is_mapped =
        |row: &Row| space.same_problem_size(&row.choices, &selected.choices, &[tune.across, tune.down]);
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| is_mapped(row)) {
        let best = cells.entry(cell(row)).or_insert(index);
        if row.order(&rows[*best]).is_lt() {
            *best = index;
        }
    }
    Some(Grid { cursor: cell(selected), levels, cells })
}

/// Returns the row of the nearest filled cell in the motion's direction.
pub fn step(tune: &Tune, motion: Motion) -> Option<usize> {
    let Grid { cells, cursor, .. } = map(tune)?;
    let along = if matches!(motion, Motion::Left | Motion::Right) { 0 } else { 1 };
    let forward = motion.direction() == Direction::Forward;
    let ahead = cells
        .into_iter()
        .filter(|(at, _)| at[along] != cursor[along] && (at[along] > cursor[along]) == forward);
    ahead
        .min_by_key(|(at, _)| (at[along].abs_diff(cursor[along]), at[1 - along].abs_diff(cursor[1 - along])))
        .map(|(_, row)| row)
}

pub fn draw(tune: &Tune, buffer: &mut Buffer) {
    if tune.across == tune.down {
        return widgets::put_note(buffer, tune.chart, "a heatmap needs two vars with several values");
    }
    let Some(Grid { levels: [across, down], cells, cursor }) = map(tune) else { return };
    let columns = &tune.results.space.columns;
    let rows = tune.rows();
    let corner = format!("{} ╲ {}", columns[tune.down].name, columns[tune.across].name);
    let widest =
        down.iter().map(|level| widgets::width(&level.shown)).fold(widgets::width(&corner), usize::max);
    let margin = widest.min(MAX_LABEL_WIDTH) + 1;
    let visible_range = |cursor: usize, count: usize, room: usize| {
        let first = cursor.saturating_sub(room / 2).min(count.saturating_sub(room));
        first..count.min(first + room)
    };
    let xs = visible_range(
        cursor[0],
        across.len(),
        usize::from(tune.chart.width).saturating_sub(margin) / CELL_WIDTH,
    );
    let ys = visible_range(cursor[1], down.len(), usize::from(tune.chart.height).saturating_sub(1));
    let times = charts::extent(cells.values().filter_map(|&row| rows[row].finding.median_us()));
    let heading =
        xs.clone().map(|x| widgets::padded(&format!("  {}", across[x].shown), CELL_WIDTH).fg(theme::MUTED));
    let heading =
        Line::from_iter([widgets::padded(&corner, margin).fg(theme::MUTED)].into_iter().chain(heading));
    let line = |y: usize| {
        let cells =
            xs.clone().map(|x| cell(cells.get(&[x, y]).map(|&row| &rows[row]), times, [x, y] == cursor));
        Line::from_iter([widgets::padded(&down[y].shown, margin).fg(theme::MUTED)].into_iter().chain(cells))
    };
    widgets::put_lines(buffer, tune.chart, [heading].into_iter().chain(ys.map(line)));
}

/// Draws one cell. `times` holds the best and the worst time in the grid.
fn cell(row: Option<&Row>, times: Option<(f64, f64)>, selected: bool) -> Span<'static> {
    let star = if row.is_some_and(|row| row.standing == Some(Standing::Winner)) { "★" } else { " " };
    let marked = |text: &str| {
        widgets::padded(&format!("{}{star}{text}", if selected { "▸" } else { " " }), CELL_WIDTH)
    };
    match (row, row.and_then(|row| row.finding.median_us()).zip(times)) {
        (_, Some((time, (best, worst)))) => {
            let slowness =
                charts::fraction(time.ln(), best.ln(), worst.clamp(best * 1.1, best * MAX_SLOWDOWN).ln());
            let shade = ((1.0 - slowness.min(1.0)) * (theme::RAMP.len() - 1) as f64).round() as usize;
            let ink = if shade < theme::RAMP.len() / 3 + 1 { theme::WHITE } else { theme::BLACK };
            marked(&text::microseconds(time)).fg(ink).bg(Color::Indexed(theme::RAMP[shade]))
        }
        (Some(row), None) if row.dropped => marked("-").fg(theme::MUTED),
        (Some(row), None) => {
            let (sign, color) = theme::of_outcome(row.finding.status, row.finding.assurance);
            marked(sign).fg(color)
        }
        (None, None) => marked("·").fg(theme::FRAME),
    }
}
