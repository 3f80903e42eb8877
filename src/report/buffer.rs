//! The corner of a buffer as a table of text, for `--show`.

use std::fmt::Write;

use crate::outcome::{Axis, BufferReport, Cell, Query};
use crate::plan::Buffer;
use crate::tensor::{Number, coordinates};
use crate::text::printable;

const ROWS: u64 = 16;
const COLUMNS: u64 = 8;

/// A vector is folded into rows; any other shape has its last axis across.
pub fn query(buffer: &Buffer) -> Query {
    let shape = buffer.scalar_shape();
    let width = if let [_, .., last] = shape[..] { last.max(1) } else { COLUMNS };
    let axis = |length: u64, stride| Axis { length, stride, cells: length as u32 };
    let rows = shape.iter().product::<u64>().div_ceil(width);
    Query::Cells { start: 0, rows: axis(rows.min(ROWS), width), columns: axis(width.min(COLUMNS), 1) }
}

pub fn render(buffer: &Buffer, report: &BufferReport, cells: &[Cell]) -> String {
    let (dtype, shape, survey) = (buffer.dtype(), buffer.scalar_shape(), &report.survey);
    let mut out = format!("{} {}{shape:?}", printable(&buffer.name), dtype.name());
    let typed = |value: f64| if dtype.is_float() { Number::Float(value) } else { Number::Int(value as i128) };
    for (name, value) in [("min", survey.min), ("max", survey.max)] {
        let _ = value.map(|value| write!(out, "  {name} {}", dtype.show(typed(value))));
    }
    let _ = survey.mean().map(|mean| write!(out, "  mean {:?}", mean as f32));
    let _ = writeln!(
        out,
        "  {} NaN  {} infinite  {} unwritten",
        survey.nans, survey.infinities, report.unwritten
    );
    let text = |cell: &Cell| {
        let value = if cell.unwritten { "·".into() } else { dtype.show(cell.value) };
        value + if cell.mismatch { "!" } else { " " }
    };
    let label = |cell: &Cell| format!("{:?}", coordinates(cell.index, &shape));
    let widest = |show: &dyn Fn(&Cell) -> String| {
        cells.iter().map(|cell| show(cell).chars().count()).max().unwrap_or(0)
    };
    let (label_width, width) = (widest(&label), widest(&text));
    let across = if let [_, .., last] = shape[..] { last.clamp(1, COLUMNS) } else { COLUMNS };
    for row in cells.chunks(across as usize) {
        let values: String = row.iter().map(|cell| format!(" {:>width$}", text(cell))).collect();
        let _ = writeln!(out, "  {:label_width$}{}", label(&row[0]), values.trim_end());
    }
    if (cells.len() as u64) < survey.elements {
        let _ =
            writeln!(out, "  {} of {} elements; `--out DIR` writes them all", cells.len(), survey.elements);
    }
    if cells.iter().any(|cell| cell.mismatch || cell.unwritten) {
        out.push_str("  ! is wrong, · was never written\n");
    }
    out
}
