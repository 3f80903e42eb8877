//! Evaluates a formula a chunk at a time, carrying along how far a kernel's rounding may move each value.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::column::{Column, Evaluated, Fault, Lanes};
use super::formula::{Formula, Inputs, Load, Node};
use super::memo::Memo;
use super::operators::{Binary, Family, Unary, problem};
use super::{load, vectorised};
use crate::diagnostic::Diagnostic;
use crate::tensor::Number::Int;
use crate::tensor::{coordinates, element_count};

/// Lanes in a chunk. Sums are grouped by it, so changing it changes the last bits of results.
pub const CHUNK: usize = 1024;

pub struct Machine<'a> {
    inputs: &'a Inputs<'a>,
    /// Of the kernel's sums; `None` when errors are not wanted.
    pub roundoff: Option<f64>,
    pub max_terms: u64,
    /// One for each reduction.
    pub memos: Vec<Memo>,
    /// Each with its length.
    tables: Vec<(Estimate, u64)>,
}

#[derive(Clone)]
pub struct Estimate {
    pub values: Column,
    pub errors: Option<Vec<f64>>,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub variables: &'a [Column],
    pub lanes: Lanes<'a>,
    /// The terms that each lane may add up, if the whole is to stay within the limit.
    pub allowance: f64,
}

impl From<Column> for Estimate {
    fn from(values: Column) -> Self {
        Self { values, errors: None }
    }
}

impl<'a> Machine<'a> {
    pub fn new(
        formula: &Formula,
        inputs: &'a Inputs,
        roundoff: Option<f64>,
        max_terms: u64,
    ) -> Result<Self, Diagnostic> {
        let memos = (0..formula.reductions).map(|_| Memo::default()).collect();
        let mut machine = Self { inputs, roundoff, max_terms, memos, tables: Vec::new() };
        for table in &formula.tables {
            let filled = machine.tabulate(table)?;
            machine.tables.push(filled);
        }
        Ok(machine)
    }

    /// One of the sweep's chunks.
    pub fn run(&self, sweep: &Sweep, chunk: Range<usize>) -> Result<Estimate, Diagnostic> {
        let allowance = self.max_terms as f64 / sweep.len as f64;
        let frame = Frame { variables: &sweep.indices(&chunk), lanes: Lanes::all(chunk.len()), allowance };
        self.step(sweep.root, frame).map_err(|fault| sweep.locate(fault, chunk.start))
    }

    /// `evaluate`, at a point where it may be cancelled.
    pub fn step(&self, node: &Node, frame: Frame) -> Evaluated<Estimate> {
        if self.inputs.cancelled.is_some_and(|cancelled| cancelled.load(Ordering::Relaxed)) {
            return Err(frame.lanes.fault(Diagnostic::error("cancelled").into()));
        }
        self.evaluate(node, frame)
    }

    pub fn evaluate(&self, node: &Node, frame: Frame) -> Evaluated<Estimate> {
        match node {
            Node::Constant(number) => Ok(Column::Same(*number).into()),
            Node::Variable(variable) => Ok(frame.variables[*variable].clone().into()),
            Node::Late(name) => match self.inputs.late.get(name) {
                Some(number) => Ok(Column::Same(*number).into()),
                None => Err(unavailable(name, frame.lanes)),
            },
            Node::Unary(operator, operand) => unary(*operator, self.evaluate(operand, frame)?, frame.lanes),
            Node::Binary(operator, operands) => binary(
                *operator,
                self.evaluate(&operands[0], frame)?,
                self.evaluate(&operands[1], frame)?,
                frame.lanes,
            ),
            Node::If(parts) => self.choose(parts, frame),
            Node::Load(load) => self.load(load, frame).map(Estimate::from),
            Node::Lookup(table, index) => self.look_up(*table, index, frame),
            Node::Reduce(reduction) => self.reduce(reduction, frame),
        }
    }

    fn choose(&self, [condition, yes, no]: &[Node; 3], frame: Frame) -> Evaluated<Estimate> {
        let count = frame.lanes.count;
        let truths = self.evaluate(condition, frame)?.values.into_truths(count);
        let masks = [true, false].map(|side| {
            Vec::from_iter((0..count).map(|lane| frame.lanes.is_active(lane) & (truths[lane] == side)))
        });
        match masks.each_ref().map(|mask| mask.contains(&true)) {
            [_, false] => self.evaluate(yes, frame),
            [false, _] => self.evaluate(no, frame),
            _ => {
                let branch = |node, mask| {
                    self.evaluate(node, Frame { lanes: Lanes { count, mask: Some(mask) }, ..frame })
                };
                Ok(select(&truths, branch(yes, &masks[0])?, branch(no, &masks[1])?))
            }
        }
    }

    fn load(&self, load: &Load, frame: Frame) -> Evaluated<Column> {
        let bytes =
            self.inputs.buffers.get(&load.read).ok_or_else(|| unavailable(&load.name, frame.lanes))?;
        let indices = load.indices.iter().map(|index| Ok(self.evaluate(index, frame)?.values));
        load::load(load, bytes, indices.collect::<Evaluated<_>>()?, frame.lanes)
    }

    fn look_up(&self, table: usize, index: &Node, frame: Frame) -> Evaluated<Estimate> {
        let (table, length) = &self.tables[table];
        let index = self.evaluate(index, frame)?.values;
        let positions = load::within(index, *length, frame.lanes, &|| "the `cumsum` or `filter`".into())?
            .into_ints(frame.lanes.count);
        Ok(Estimate {
            values: Column::from_fn(frame.lanes, |lane| Ok(table.values.get(positions[lane] as usize)))?,
            errors: table
                .errors
                .as_ref()
                .map(|errors| positions.iter().map(|position| errors[*position as usize]).collect()),
        })
    }
}

fn unavailable(name: &str, lanes: Lanes) -> Fault {
    lanes.fault(problem(format!("`{name}` has no value here"), "use a var in its place"))
}

/// How far `f(x)` moves when `x` moves by up to `error`.
fn spread(f: impl Fn(f64) -> f64, x: f64, error: f64) -> f64 {
    let moves = [x - error, x + error].map(|moved| (f(moved) - f(x)).abs());
    moves.into_iter().filter(|moved| moved.is_finite()).fold(0.0, f64::max)
}

fn unary(operator: Unary, operand: Estimate, lanes: Lanes) -> Evaluated<Estimate> {
    let Estimate { values, errors } = operand;
    let errors = errors.filter(|_| operator.keeps_floats()).map(|errors| {
        (0..lanes.count)
            .map(|lane| spread(|x| operator.on_float(x), values.get(lane).as_f64(), errors[lane]))
            .collect()
    });
    Ok(Estimate { values: vectorised::unary(operator, values, lanes)?, errors })
}

pub fn binary(operator: Binary, a: Estimate, b: Estimate, lanes: Lanes) -> Evaluated<Estimate> {
    let continuous = matches!(operator.family(), Family::Arithmetic | Family::Real);
    let errors = (continuous && (a.errors.is_some() || b.errors.is_some())).then(|| {
        Vec::from_iter((0..lanes.count).map(|lane| {
            let (x, y) = (a.values.get(lane).as_f64(), b.values.get(lane).as_f64());
            a.errors.as_ref().map_or(0.0, |errors| spread(|x| operator.on_floats(x, y), x, errors[lane]))
                + b.errors
                    .as_ref()
                    .map_or(0.0, |errors| spread(|y| operator.on_floats(x, y), y, errors[lane]))
        }))
    });
    Ok(Estimate { values: vectorised::binary(operator, a.values, b.values, lanes)?, errors })
}

pub fn select(truths: &[bool], yes: Estimate, no: Estimate) -> Estimate {
    let or_zeros = |errors: Option<Vec<f64>>| errors.unwrap_or_else(|| vec![0.0; truths.len()]);
    let errors = (yes.errors.is_some() || no.errors.is_some())
        .then(|| vectorised::blend(truths, or_zeros(yes.errors), &or_zeros(no.errors)));
    Estimate { values: vectorised::select(truths, yes.values, no.values), errors }
}

/// Cuts a shape into batches for threads, and those into chunks. Long rows get chunks of their own, in which only the last index moves.
pub struct Sweep<'a> {
    root: &'a Node,
    shape: &'a [u64],
    pub len: usize,
    pub batch: usize,
    /// No chunk crosses a multiple of this.
    row: usize,
    axes_used: Vec<bool>,
}

impl<'a> Sweep<'a> {
    pub fn new(root: &'a Node, shape: &'a [u64]) -> Self {
        let axes_used: Vec<bool> = (0..shape.len()).map(|axis| root.uses(1 + axis)).collect();
        let row = match shape.last() {
            Some(&row) if row >= 128 && axes_used.contains(&true) => row as usize,
            _ => usize::MAX,
        };
        let batch = if row <= 16 * CHUNK { row } else { CHUNK };
        Self { root, shape, len: element_count(shape).unwrap_or(u64::MAX) as usize, batch, row, axes_used }
    }

    pub fn chunks(&self, mut elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = elements.start;
            elements.start += elements.len().min(CHUNK).min(self.row - start % self.row);
            Some(start..elements.start).filter(|chunk| !chunk.is_empty())
        })
    }

    fn indices(&self, chunk: &Range<usize>) -> Vec<Column> {
        let mut columns = vec![Column::Same(Int(0)); 1 + self.shape.len()];
        columns[0] = Column::Ramp { start: chunk.start as i64, step: 1 };
        let mut stride = 1;
        for (axis, &length) in self.shape.iter().enumerate().rev() {
            let (length, first, last) = (length as usize, chunk.start / stride, (chunk.end - 1) / stride);
            columns[1 + axis] = if first == last || !self.axes_used[axis] {
                Column::Same(Int((first % length) as i128))
            } else if stride == 1 && first / length == last / length {
                Column::Ramp { start: (first % length) as i64, step: 1 }
            } else {
                let mut indices = Vec::with_capacity(chunk.len());
                for (step, index) in (first..=last).zip((first % length..length).chain((0..length).cycle())) {
                    indices.resize(((step + 1) * stride).min(chunk.end) - chunk.start, index as i64);
                }
                Column::Ints(indices)
            };
            stride *= length;
        }
        columns
    }

    pub fn locate(&self, fault: Fault, start: usize) -> Diagnostic {
        let mut problem = *fault.problem;
        if self.len > 1 {
            problem.message +=
                &format!(", for element {:?}", coordinates((start + fault.lane) as u64, self.shape));
        }
        problem
    }
}
