//! Moves a cursor through a tensor of any rank, and works out the window around it.
//!
//! Two of the tensor's axes are on screen, one running down and one across. The others are *hidden*, and the cursor's
//! coordinates on them select a two-dimensional *plane*.

use std::ops::Range;

use super::window::{AxisRange, Viewport, Window};
use crate::tui::motion::{Direction, Motion};

/// Zooming in stops at this many elements on an axis.
const MIN_ELEMENTS_SHOWN: u64 = 8;
/// The alignment of a window that may start at any element.
const UNALIGNED: u64 = 1;
/// The stride of a flat window, whose elements are consecutive.
const FLAT_STRIDE: u64 = 1;

/// A position in a tensor, and how the view is zoomed and scrolled around it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    pub shape: Vec<u64>,
    /// The cursor's coordinate on each axis.
    pub at: Vec<u64>,
    /// The axes on screen, or `None` if at most one axis is longer than 1.
    pub axes: Option<Axes>,
    /// How many times the user has zoomed in. Each time halves the length of a pooled window on both axes.
    pub zoom: u32,
    /// The first row and column that were last in view.
    origin: (u64, u64),
}

/// The two axes of the tensor that are on screen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axes {
    /// The axis that runs down the screen.
    pub row_axis: usize,
    /// The axis that runs across the screen.
    pub column_axis: usize,
}

impl Cursor {
    /// Returns a cursor at the first element. The shape must have at least one axis, and no empty one.
    pub fn new(shape: Vec<u64>) -> Self {
        // The two longest axes go on screen, which passes over short ones such as heads and channels. All
        // lengths from `MIN_ELEMENTS_SHOWN` up count as equal, and the sort is stable, so among those the
        // last two win.
        let mut long_axes: Vec<usize> = (0..shape.len()).filter(|axis| shape[*axis] > 1).collect();
        long_axes.sort_by_key(|axis| shape[*axis].min(MIN_ELEMENTS_SHOWN));
        let axes = long_axes
            .last_chunk()
            .map(|&[one, other]| Axes { row_axis: one.min(other), column_axis: one.max(other) });
        Self { at: vec![0; shape.len()], shape, axes, ..Self::default() }
    }

    /// Returns the number of elements in the tensor.
    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Returns the distance in the flat index between neighbours on an axis.
    fn stride(&self, axis: usize) -> u64 {
        self.shape[axis + 1..].iter().product()
    }

    /// Returns the cursor's flat index.
    pub fn index(&self) -> u64 {
        self.at.iter().enumerate().map(|(axis, at)| at * self.stride(axis)).sum()
    }

    /// Moves to a flat index, or to the last element if the index is past the end.
    pub fn go_to(&mut self, index: u64) {
        self.at = crate::tensor::coordinates(index.min(self.count() - 1), &self.shape);
    }

    /// Returns the axes that are not on screen, the innermost first.
    fn hidden_axes(&self) -> Vec<usize> {
        let Some(Axes { row_axis, column_axis }) = self.axes else { return Vec::new() };
        (0..self.shape.len()).rev().filter(|axis| ![row_axis, column_axis].contains(axis)).collect()
    }

    /// Moves to the plane that holds a flat index, keeping the row and the column.
    pub fn go_to_plane_of(&mut self, index: u64) {
        let target = crate::tensor::coordinates(index.min(self.count() - 1), &self.shape);
        for axis in self.hidden_axes() {
            self.at[axis] = target[axis];
        }
    }

    /// Moves to the next or previous plane, carrying from inner axes to outer ones and wrapping round.
    pub fn cycle_plane(&mut self, direction: Direction) {
        for axis in self.hidden_axes() {
            let (at, last) = (self.at[axis], self.shape[axis] - 1);
            match direction {
                Direction::Forward if at < last => {
                    self.at[axis] += 1;
                    return;
                }
                Direction::Backward if at > 0 => {
                    self.at[axis] -= 1;
                    return;
                }
                Direction::Forward => self.at[axis] = 0,
                Direction::Backward => self.at[axis] = last,
            }
        }
    }

    /// Returns the window to show, scrolled just far enough to keep the cursor in view.
    pub fn window(&mut self, viewport: Viewport) -> Window {
        let window = match self.axes {
            Some(axes) if !viewport.flat => self.plane_window(viewport, axes),
            _ => self.flat_window(viewport),
        };
        self.origin = (window.row_range.first, window.column_range.first);
        window
    }

    /// Returns how many of an axis's `total` elements are in view: what the zoom leaves if the viewport is
    /// pooled, and otherwise one for each of its `cells`.
    fn elements_in_view(&self, viewport: Viewport, total: u64, cells: u32) -> u64 {
        if viewport.pooled {
            (total >> self.zoom).max(MIN_ELEMENTS_SHOWN).min(total)
        } else {
            total.min(cells.into())
        }
    }

    /// Returns a window on the cursor's plane.
    fn plane_window(&self, viewport: Viewport, Axes { row_axis, column_axis }: Axes) -> Window {
        let axis_range = |axis: usize, previous_first: u64, length: u64, max_cells: u32| {
            let elements = scroll_to(self.at[axis], previous_first, self.shape[axis], length, UNALIGNED);
            AxisRange::new(elements, self.stride(axis), max_cells)
        };
        let row_count = if viewport.is_single_row() {
            1
        } else {
            self.elements_in_view(viewport, self.shape[row_axis], viewport.height)
        };
        let column_count = self.elements_in_view(viewport, self.shape[column_axis], viewport.width);
        let (first_row, first_column) = self.origin;
        let row_range = axis_range(row_axis, first_row, row_count, viewport.height);
        let column_range = axis_range(column_axis, first_column, column_count, viewport.width);
        let plane_start =
            self.index() - self.at[row_axis] * row_range.stride - self.at[column_axis] * column_range.stride;
        Window { plane_start, row_range, column_range, cells_per_row: column_range.cells, flat: false }
    }

    /// Returns a flat window, whose column range covers flat indices.
    fn flat_window(&self, viewport: Viewport) -> Window {
        // Rows of a power of two make the patterns of warps and tiles line up. When pooled, the number of rows is
        // a power of two as well, so that a cell tends to stand for a power of two of elements.
        let cells_per_row =
            if viewport.is_single_row() { viewport.width } else { 1 << viewport.width.ilog2() };
        let screen_rows = if viewport.pooled { 1 << viewport.height.ilog2() } else { viewport.height };
        let max_cells = cells_per_row * screen_rows;
        let length = self.elements_in_view(viewport, self.count(), max_cells);
        // A table scrolls by whole rows, so that an element stays in its column.
        let align =
            if viewport.pooled || viewport.is_single_row() { UNALIGNED } else { cells_per_row.into() };
        let (_, first_index) = self.origin;
        let elements = scroll_to(self.index(), first_index, self.count(), length, align);
        let column_range = AxisRange::new(elements, FLAT_STRIDE, max_cells);
        let row_range = AxisRange { first: 0, length: 1, stride: 0, cells: 1 };
        Window {
            plane_start: 0,
            row_range,
            column_range,
            cells_per_row: cells_per_row.min(column_range.cells),
            flat: true,
        }
    }

    /// Moves the cursor by whole cells of the window.
    pub fn navigate(&mut self, motion: Motion, window: &Window) {
        let (cell_height, page) = if window.flat {
            (
                window.column_range.elements_per_cell() * u64::from(window.cells_per_row),
                window.column_range.length,
            )
        } else {
            (window.row_range.elements_per_cell(), window.row_range.length)
        };
        let (vertical, distance) = match motion {
            Motion::First => return self.go_to(0),
            Motion::Last => return self.go_to(u64::MAX),
            Motion::Left | Motion::Right => (false, window.column_range.elements_per_cell()),
            Motion::Up | Motion::Down => (true, cell_height),
            Motion::PageUp | Motion::PageDown => (true, page),
        };
        let forward = motion.direction() == Direction::Forward;
        let moved = |at: u64| if forward { at.saturating_add(distance) } else { at.saturating_sub(distance) };
        match self.axes {
            Some(axes) if !window.flat => {
                let axis = if vertical { axes.row_axis } else { axes.column_axis };
                self.at[axis] = moved(self.at[axis]).min(self.shape[axis] - 1);
            }
            _ => self.go_to(moved(self.index())),
        }
    }

    /// Halves the window around the cursor, unless it is already as small as it gets.
    pub fn zoom_in(&mut self, window: &Window) {
        if window.row_range.length.max(window.column_range.length) > MIN_ELEMENTS_SHOWN {
            self.zoom += 1;
        }
        // The new window is half as long, so starting half of that before the cursor centres it.
        let to_centre = |range: AxisRange| range.length / 2 / 2;
        self.start_before(window, to_centre(window.row_range), to_centre(window.column_range));
    }

    /// Doubles the window, and centres it on the cursor.
    pub fn zoom_out(&mut self, window: &Window) {
        self.zoom = self.zoom.saturating_sub(1);
        self.start_before(window, window.row_range.length, window.column_range.length);
    }

    /// Makes the next window start this many rows and columns before the cursor.
    fn start_before(&mut self, window: &Window, rows_before: u64, columns_before: u64) {
        let (row, column) = self.row_and_column(window);
        self.origin = (row.saturating_sub(rows_before), column.saturating_sub(columns_before));
    }

    /// Returns the cursor's row and column in the window's coordinates.
    fn row_and_column(&self, window: &Window) -> (u64, u64) {
        match self.axes {
            Some(axes) if !window.flat => (self.at[axes.row_axis], self.at[axes.column_axis]),
            _ => (0, self.index()),
        }
    }

    /// Returns the position of the cell that holds the cursor, counted row by row, if it is in the window.
    pub fn cell(&self, window: &Window) -> Option<usize> {
        let (row, column) = self.row_and_column(window);
        Some(
            window.row_range.cell_of(row)? * window.column_range.cells as usize
                + window.column_range.cell_of(column)?,
        )
    }
}

/// Returns `length` positions that include `at`, on an axis of `total` positions, starting as near to
/// `previous_first` as they can. They start at a multiple of `align`, so there may be fewer at the end of the axis.
fn scroll_to(at: u64, previous_first: u64, total: u64, length: u64, align: u64) -> Range<u64> {
    let earliest = (at + 1).saturating_sub(length).next_multiple_of(align);
    let latest = at.min((total - length).next_multiple_of(align)) / align * align;
    let first = (previous_first / align * align).max(earliest).min(latest);
    first..first + length.min(total - first)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::outcome::{Axis, Query};

    const MOTIONS: [Motion; 8] = {
        use Motion::*;
        [Up, Down, Left, Right, PageUp, PageDown, First, Last]
    };

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_window_holds_the_cursor_fits_the_viewport_and_stays_inside_the_tensor(
            shape in prop::collection::vec(prop_oneof![1..6u64, 1..3000u64], 1..5),
            moves in prop::collection::vec((0..11usize, 1..40u32, 1..90u32, any::<(bool, bool)>()), 1..30),
        ) {
            let mut cursor = Cursor::new(shape);
            for (action, height, width, (pooled, flat)) in moves {
                let window = cursor.window(Viewport { height, width, pooled, flat });
                let Query::Cells { start, rows: down, columns: across } = window.query() else { unreachable!() };
                prop_assert!(start + (down.length - 1) * down.stride + (across.length - 1) * across.stride < cursor.count());
                prop_assert!(window.cells_per_row <= width && window.height() <= height);
                prop_assert!(cursor.cell(&window).is_some_and(|cell| cell < (down.cells * across.cells) as usize));
                match action {
                    8 => cursor.zoom_in(&window),
                    9 => cursor.zoom_out(&window),
                    10 => cursor.cycle_plane(if flat { Direction::Forward } else { Direction::Backward }),
                    motion => cursor.navigate(MOTIONS[motion], &window),
                }
            }
        }
    }

    #[test]
    fn the_default_axes_are_the_last_two_long_ones() {
        let cases: [(&[u64], _); 5] = [
            (&[64, 3, 32, 32], Some((2, 3))),
            (&[2, 200, 2, 64], Some((1, 3))),
            (&[1, 32, 32, 3], Some((1, 2))),
            (&[1000, 2, 2], Some((0, 2))),
            (&[1, 9, 1], None),
        ];
        for (shape, axes) in cases {
            let axes = axes.map(|(row_axis, column_axis)| Axes { row_axis, column_axis });
            assert_eq!(Cursor::new(shape.to_vec()).axes, axes, "{shape:?}");
        }
    }

    #[test]
    fn the_end_of_four_gibibytes_costs_one_screenful() {
        let mut cursor = Cursor::new(vec![1 << 15, 1 << 15]);
        cursor.go_to(u64::MAX);
        let query = cursor.window(Viewport { height: 10, width: 6, pooled: false, flat: false }).query();
        let rows = Axis { length: 10, stride: 1 << 15, cells: 10 };
        let columns = Axis { length: 6, stride: 1, cells: 6 };
        assert_eq!(query, Query::Cells { start: (1 << 30) - (9 << 15) - 6, rows, columns });
    }
}
