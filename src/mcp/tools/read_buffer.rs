//! The tool `read_buffer`, which fetches a small window of a buffer from the worker.

use rmcp::schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bench, Progress, Tool, find_variant};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::outcome::{Answer, Axis, Cell, Layer, Preview, Query, Target};
use crate::report::json::Document;
use crate::tensor::{DType, Number, coordinates};

const MAX_ELEMENTS: u64 = 512;
const DEFAULT_ROWS: u64 = 4;
const DEFAULT_COLUMNS: u64 = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub struct ReadBuffer {
    /// The buffer's name in the workspace.
    buffer: String,
    /// The variant. The default is the first with the worst status.
    variant: Option<String>,
    /// The window's first element, with an index for each axis. The default is the first wrong element, or else the first.
    start: Option<Vec<u64>>,
    /// The window's length along the last axis but one. The default is 4.
    rows: Option<u64>,
    /// The window's length along the last axis. The default is 8. A window has at most 512 elements.
    columns: Option<u64>,
    /// Read what the buffer held before the launch.
    #[serde(default)]
    initial: bool,
}

/// The values are text, because JSON has no NaN and many readers round 64-bit integers.
#[derive(Serialize)]
struct Window {
    variant: Option<String>,
    #[serde(rename = "type")]
    dtype: &'static str,
    shape: Vec<u64>,
    start: Vec<u64>,
    /// Each is one row, with spaces between its elements.
    values: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<Vec<String>>,
}

impl Tool for ReadBuffer {
    const NAME: &str = "read_buffer";
    const DESCRIPTION: &str = "Reads a window of a buffer as the last `run` left it, beside the expected values. It \
        launches nothing. Each row is one string. A wrong element ends in `!`, and one that the kernel never wrote reads \
        `unwritten`.";
    const IS_READ_ONLY: bool = true;

    fn call(self, bench: &mut Bench, _: Progress) -> Result<Document<impl Serialize>, Failure> {
        let report = bench.last_run()?;
        let variant_id = find_variant(&report, self.variant.as_deref())?;
        let (variant, result) = report.variants().nth(variant_id.0).expect("the variant was found there");
        if result.buffers.is_empty() {
            let error =
                Diagnostic::error(Code::NoResult, "the last launch did not end, so it left no buffers");
            return Err(error.help("mend what `run` reported first").into());
        }
        let id = variant.buffer_named(&self.buffer)?;
        let check =
            result.checks.iter().find(|check| check.buffer == id && check.judge.is_none() && !self.initial);
        let shape = variant.buffers[id].scalar_shape();
        let first_wrong = check.and_then(|check| check.comparison.first).map_or(0, |mismatch| mismatch.index);
        let start = self.start.clone().unwrap_or_else(|| coordinates(first_wrong, &shape));
        let (query, width) = self.query(&start, &shape)?;
        let target = Target {
            variant: variant_id,
            buffer: id,
            layer: if self.initial { Layer::Initial } else { Layer::Result },
            against: check.map(|_| Layer::Expected),
            reinterpret: None,
        };
        let Answer::Cells(cells) = bench.session.preview(Preview { target, query })? else {
            unreachable!("the answer to a query for cells holds cells");
        };
        let dtype = variant.buffers[id].dtype();
        let rows = |show: fn(DType, &Cell) -> String| {
            let row = |cells: &[Cell]| Vec::from_iter(cells.iter().map(|cell| show(dtype, cell))).join(" ");
            Vec::from_iter(cells.chunks(width).map(row))
        };
        let window = Window {
            variant: variant.name.clone(),
            dtype: dtype.name(),
            values: rows(value_text),
            expected: check.map(|_| rows(expected_text)),
            shape,
            start,
        };
        Ok(Document::new(Status::Passed, window))
    }
}

impl ReadBuffer {
    /// Returns the query for the part of the window that lies inside the buffer, and the length of its rows.
    fn query(&self, start: &[u64], shape: &[u64]) -> Result<(Query, usize), Diagnostic> {
        if start.len() != shape.len() || start.iter().zip(shape).any(|(index, length)| index >= length) {
            let message = format!("`{}` has the shape {shape:?}, and so no element {start:?}", self.buffer);
            return Err(
                Diagnostic::error(Code::InvalidValue, message).help("give an index for each axis, from 0")
            );
        }
        let mut room = shape.iter().zip(start).map(|(length, index)| length - index).rev();
        let columns = self.columns.unwrap_or(DEFAULT_COLUMNS).min(room.next().unwrap_or(1));
        let rows = self.rows.unwrap_or(DEFAULT_ROWS).min(room.next().unwrap_or(1));
        if !(1..=MAX_ELEMENTS).contains(&(rows * columns)) {
            let message = format!("a window has 1 to {MAX_ELEMENTS} elements, not {rows} rows of {columns}");
            return Err(Diagnostic::error(Code::LimitExceeded, message).help("read it in several calls"));
        }
        let axis = |length: u64, stride| Axis { length, stride, cells: length as u32 };
        let query = Query::Cells {
            start: start.iter().zip(shape).fold(0, |flat, (index, length)| flat * length + index),
            rows: axis(rows, shape.last().copied().unwrap_or(1)),
            columns: axis(columns, 1),
        };
        Ok((query, columns as usize))
    }
}

fn value_text(dtype: DType, cell: &Cell) -> String {
    match cell {
        Cell { unwritten: true, .. } => "unwritten".into(),
        Cell { mismatch: true, .. } => dtype.show(cell.value) + "!",
        _ => dtype.show(cell.value),
    }
}

/// An element past a check's `count` has no expected value.
fn expected_text(dtype: DType, cell: &Cell) -> String {
    cell.against.map_or("any".into(), |value: Number| dtype.show(value))
}
