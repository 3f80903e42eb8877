//! The part of a tensor that is on the screen, and the query that fetches it.
//!
//! - The *viewport* is the grid of cells that there is room to draw, and the *window* is the elements shown
//!   in it.
//! - A *pooled* window may have more elements than cells, so that one cell stands for several. Only such a
//!   window can zoom. Any other has one element in each cell, and scrolls.
//! - A *flat* window ignores the axes. It is one long row of elements, wrapped like text.

use std::ops::Range;

use crate::outcome::{Axis, Query};

/// The grid of cells that there is room for, and how elements are put into it.
#[derive(Clone, Copy)]
pub struct Viewport {
    pub height: u32,
    pub width: u32,
    /// Whether several elements may share a cell.
    pub pooled: bool,
    /// Whether the axes are ignored, so that elements run on from one row to the next.
    pub flat: bool,
}

impl Viewport {
    /// Returns whether there is only one row of cells, as in the line plot. That row follows the cursor's row
    /// exactly, so rows are never pooled into it.
    pub fn is_single_row(self) -> bool {
        self.height == 1
    }
}

/// The elements that are in view.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    /// The flat index of the plane's first element.
    pub plane_start: u64,
    pub row_range: AxisRange,
    pub column_range: AxisRange,
    /// The number of cells on one row of the screen. A flat window is one long row, wrapped at this.
    pub cells_per_row: u32,
    pub flat: bool,
}

/// The part of one axis that is in view: `length` elements from `first`, divided among `cells` cells.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AxisRange {
    pub first: u64,
    pub length: u64,
    /// The distance in the flat index from one element of the axis to the next.
    pub stride: u64,
    pub cells: u32,
}

impl Window {
    /// Returns the query that fetches this window's cells.
    pub fn query(&self) -> Query {
        let axis = |axis_range: AxisRange| Axis {
            length: axis_range.length,
            stride: axis_range.stride,
            cells: axis_range.cells,
        };
        let start = self.plane_start
            + self.row_range.first * self.row_range.stride
            + self.column_range.first * self.column_range.stride;
        Query::Cells { start, rows: axis(self.row_range), columns: axis(self.column_range) }
    }

    /// Returns the number of rows on the screen.
    pub fn height(&self) -> u32 {
        (self.row_range.cells * self.column_range.cells).div_ceil(self.cells_per_row.max(1))
    }
}

impl AxisRange {
    /// Divides a range of elements among at most `max_cells` cells.
    pub fn new(elements: Range<u64>, stride: u64, max_cells: u32) -> Self {
        let length = elements.end - elements.start;
        Self { first: elements.start, length, stride, cells: length.min(max_cells.into()) as u32 }
    }

    /// Returns the number of elements in a cell.
    pub fn elements_per_cell(&self) -> u64 {
        self.length.div_ceil(self.cells.max(1).into())
    }

    /// Returns which cell shows the element at position `at` of the axis, if it is in view.
    pub fn cell_of(&self, at: u64) -> Option<usize> {
        let offset = at.checked_sub(self.first).filter(|offset| *offset < self.length)?;
        // Cell `c` starts at offset `c * length / cells`, rounded down. This is the last `c` for which that
        // is at most `offset`.
        Some((((u128::from(offset) + 1) * u128::from(self.cells) - 1) / u128::from(self.length)) as usize)
    }
}
