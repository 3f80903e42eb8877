//! Draws a buffer's elements as a table of numbers, or as a hex dump.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::cursor::Cursor;
use super::window::Window;
use crate::outcome::Cell;
use crate::tensor::{DType, Number};
use crate::tui::theme;
use crate::tui::widgets::{self, put, row};

/// A smaller magnitude is written with an exponent, since its leading zeros would crowd out its digits.
const MIN_FIXED_POINT: f64 = 1e-2;
/// The columns of a table with one axis are headed by offsets below this.
const MAX_FLAT_COLUMNS: u64 = 100;
/// The characters before each value: a space, and room for a mismatch's sign.
const COLUMN_GAP: usize = 2;

/// Formats a number in at most `width` characters, as exactly as that allows.
pub fn format_to_width(number: Number, width: usize) -> String {
    let value = number.as_f64();
    let exact = match number.as_integer() {
        Some(whole) => whole.to_string(),
        None => value.to_string(),
    };
    if exact.len() <= width || !value.is_finite() {
        return exact;
    }
    let trimmed = |text: String| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
    };
    if value.abs() >= MIN_FIXED_POINT {
        let mut fixed = (0..width).rev().map(|decimals| trimmed(format!("{value:.decimals$}")));
        if let Some(text) = fixed.find(|text| text.len() <= width) {
            return text;
        }
    }
    let mut scientific = (0..width).rev().map(|decimals| format!("{value:.decimals$e}"));
    scientific.find(|text| text.len() <= width).unwrap_or_else(|| format!("{value:.0e}"))
}

/// Returns the width of the row labels, and the width of a column with its gap.
fn widths(cursor: &Cursor, dtype: DType) -> (usize, usize) {
    let digits = |count: u64| (count - 1).checked_ilog10().unwrap_or(0) as usize + 1;
    let (rows, columns) = match cursor.axes {
        Some(axes) => (cursor.shape[axes.row_axis], cursor.shape[axes.column_axis]),
        None => (cursor.count(), MAX_FLAT_COLUMNS),
    };
    // Integers of 8 and 16 bits fit whole, with their sign. Longer numbers may be shortened.
    let value_width = match dtype.size() {
        _ if dtype.is_float() => 7,
        1 => 4,
        2 => 6,
        _ => 8,
    };
    (digits(rows), value_width.max(digits(columns)) + COLUMN_GAP)
}

/// Returns how many rows and columns of elements fit on the canvas.
pub fn capacity(canvas: Rect, cursor: &Cursor, dtype: DType) -> (u32, u32) {
    let (label_width, column) = widths(cursor, dtype);
    (
        canvas.height.saturating_sub(1).into(),
        (usize::from(canvas.width).saturating_sub(label_width) / column) as u32,
    )
}

/// Returns the position of the cell at a point on the screen, if one is there.
pub fn cell_at(
    canvas: Rect,
    cursor: &Cursor,
    dtype: DType,
    window: &Window,
    position: Position,
) -> Option<usize> {
    let (label_width, width) = widths(cursor, dtype);
    let row = usize::from(position.y - canvas.y).checked_sub(1)?;
    let column = usize::from(position.x - canvas.x).checked_sub(label_width)? / width;
    (column < window.cells_per_row as usize).then_some(row * window.cells_per_row as usize + column)
}

pub fn draw(
    buffer: &mut Buffer,
    canvas: Rect,
    cursor: &Cursor,
    dtype: DType,
    window: &Window,
    cells: &[Cell],
) {
    let (label_width, width) = widths(cursor, dtype);
    let per_row = window.cells_per_row as usize;
    let heading = (0..per_row as u64).map(|column| {
        if window.flat {
            format!("{:>width$}", format!("+{column}"))
        } else {
            format!("{:>width$}", window.column_range.first + column)
        }
    });
    put(buffer, widgets::indented(canvas, label_width), heading.collect::<String>().fg(theme::MUTED));

    let selected = cursor.cell(window);
    for (y, cells) in cells.chunks(per_row).enumerate() {
        let first = if window.flat { cells[0].index } else { window.row_range.first + y as u64 };
        let mut line = Line::from(format!("{first:>label_width$}").fg(theme::MUTED));
        for (x, cell) in cells.iter().enumerate() {
            let (text, style) = match format_to_width(cell.value, width - COLUMN_GAP) {
                _ if cell.unwritten => ("?".into(), Style::new().fg(theme::WARNING)),
                text if cell.mismatch => (format!("✗{text}"), Style::new().fg(theme::BAD)),
                text if !cell.value.as_f64().is_finite() => (text, Style::new().fg(theme::SPECIAL)),
                text => (text, Style::new()),
            };
            let style = if selected == Some(y * per_row + x) { style.reversed() } else { style };
            line.extend([" ".into(), Span::styled(format!("{text:>0$}", width - 1), style)]);
        }
        put(buffer, row(canvas, y + 1), line);
    }
}

/// Returns how many hexadecimal digits the dump's offsets take.
fn offset_digits(cursor: &Cursor, dtype: DType) -> usize {
    ((cursor.count() * dtype.size()).ilog2() as usize / 4 + 1).max(4)
}

/// Returns how many rows of a hex dump fit, and how many elements in each. A byte takes three columns as
/// hexadecimal and one as text.
pub fn hex_capacity(canvas: Rect, cursor: &Cursor, dtype: DType) -> (u32, u32) {
    // Three more columns are the gaps after the offset and before the text.
    let bytes = usize::from(canvas.width).saturating_sub(offset_digits(cursor, dtype) + 3) / 4;
    (canvas.height.into(), (bytes as u64 / dtype.size()) as u32)
}

pub fn hex(buffer: &mut Buffer, canvas: Rect, cursor: &Cursor, dtype: DType, window: &Window, bytes: &[u8]) {
    let size = dtype.size() as usize;
    let digits = offset_digits(cursor, dtype);
    let per_row = window.cells_per_row as usize * size;
    let selected = cursor.cell(window);
    for (y, bytes) in bytes.chunks(per_row).enumerate() {
        let offset = window.column_range.first * dtype.size() + (y * per_row) as u64;
        let mut line = Line::from(format!("{offset:0digits$x} ").fg(theme::MUTED));
        for (x, element) in bytes.chunks(size).enumerate() {
            let text = element.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
            let style = if x % 2 == 1 { Style::new().fg(theme::VALUE) } else { Style::new() };
            let style = if selected == Some(y * window.cells_per_row as usize + x) {
                style.reversed()
            } else {
                style
            };
            line.extend([" ".into(), Span::styled(text, style)]);
        }
        let letters: String =
            bytes.iter().map(|&byte| if byte.is_ascii_graphic() { byte.into() } else { '·' }).collect();
        line.push_span(format!("{}  {letters}", "   ".repeat(per_row - bytes.len())).fg(theme::MUTED));
        put(buffer, row(canvas, y), line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_lose_digits_and_never_their_size() {
        let floats = [
            (2.0, "2"),
            (0.417_234_5, "0.41723"),
            (-1234.5678, "-1234.6"),
            (1.234_56e-5, "1.23e-5"),
            (3e38, "3.00e38"),
            (f64::NAN, "NaN"),
        ];
        for (value, want) in floats {
            assert_eq!(format_to_width(Number::Float(value), 7), want);
        }
        assert_eq!(format_to_width(Number::Int(1_000_000), 7), "1000000");
        assert_eq!(format_to_width(Number::Int(-123_456_789), 7), "-1.23e8");
    }
}
