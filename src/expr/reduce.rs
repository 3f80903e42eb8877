//! `sum`, `maxof` and `minof`.

use std::ops::Range;

use rayon::prelude::*;

use super::column::{Column, Evaluated, Fault, Lanes};
use super::formula::Reduction;
use super::machine::{CHUNK, Estimate, Frame, Machine, select};
use super::operators::{Binary, Outcome, problem, whole};
use super::rounding::{Sizes, inherit};
use super::vectorised;
use crate::tensor::Number::{self, Float, Int};

/// Chunks of one long reduction that are evaluated at once, and the fewest that are worth sharing among threads.
pub const WAVE: usize = 1024;
const SHARED: usize = 32;
/// Evaluating one more chunk costs about as much as this many more lanes.
const CHUNK_COST: f64 = 150.0;
/// How much dearer a lane is when the lanes step along an outer axis.
const STRIDE_COST: f64 = 3.0;

impl Machine<'_> {
    pub fn reduce(&self, reduction: &Reduction, frame: Frame) -> Evaluated<Estimate> {
        let used = || reduction.uses.iter().map(|variable| &frame.variables[*variable]);
        let uniform = used().all(|column| matches!(column, Column::Same(_)));
        let mut own = Frame { lanes: if uniform { Lanes::all(1) } else { frame.lanes }, ..frame };
        if reduction.reusable {
            own.allowance = self.max_terms as f64;
        }
        let result = match reduction.reusable && own.lanes.mask.is_none() {
            true => self.memos[reduction.id]
                .get_or((own.lanes.count, used().cloned().collect()), || self.compute(reduction, own)),
            false => self.compute(reduction, own),
        };
        if !uniform {
            return result;
        }
        let Estimate { values, errors } = result.map_err(|fault| frame.lanes.fault(fault.problem))?;
        Ok(Estimate {
            values: Column::Same(values.get(0)),
            errors: errors.map(|errors| vec![errors[0]; frame.lanes.count]),
        })
    }

    /// Chooses between a lane for each element and a lane for each term.
    fn compute(&self, reduction: &Reduction, frame: Frame) -> Evaluated<Estimate> {
        let lanes = frame.lanes;
        let (from, to) = (
            self.evaluate(&reduction.parts[0], frame)?.values,
            self.evaluate(&reduction.parts[1], frame)?.values,
        );
        let range = |lane| {
            if lanes.is_active(lane) { Ok(bound(from.get(lane))?..bound(to.get(lane))?) } else { Ok(0..0) }
        };
        let ranges = (0..lanes.count)
            .map(|lane| range(lane).map_err(|problem| Fault { lane, problem }))
            .collect::<Evaluated<Vec<_>>>()?;
        let same_as_before = |lane: usize| {
            lane > 0
                && lanes.is_active(lane - 1)
                && reduction
                    .uses
                    .iter()
                    .all(|used| frame.variables[*used].get(lane) == frame.variables[*used].get(lane - 1))
        };
        let fresh: Vec<bool> =
            (0..lanes.count).map(|lane| lanes.is_active(lane) && !same_as_before(lane)).collect();
        let counts =
            || ranges.iter().zip(&fresh).filter(|(_, fresh)| **fresh).map(|(range, _)| length(range) as f64);
        let (terms, longest) = (counts().sum::<f64>(), counts().fold(0.0, f64::max));
        let allowance = frame.allowance / (terms / lanes.count as f64).max(1.0);
        if allowance < 1.0 {
            let message = format!(
                "the expression adds up more than the limit of 2 ** {} terms",
                self.max_terms.ilog2()
            );
            return Err(lanes.fault(problem(
                message,
                "use `cumsum` for running sums, `matmul` for products, or a `command`",
            )));
        }
        let frame = Frame { allowance, ..frame };
        let (across_weight, along_weight) =
            if reduction.strided { (1.0, STRIDE_COST) } else { (STRIDE_COST, 1.0) };
        let across = longest * (CHUNK_COST + across_weight * lanes.count as f64);
        if lanes.count > 1 && across < counts().count() as f64 * 2.0 * CHUNK_COST + along_weight * terms {
            return self.across(reduction, from, &ranges, frame);
        }
        // A lane takes the result of the fresh one before it, and those before the first take the first's.
        let (mut values, mut errors) = (Column::Ints(Vec::new()), Vec::new());
        let mut starts = (0..lanes.count).filter(|lane| fresh[*lane]).peekable();
        while let Some(lane) = starts.next() {
            let (total, error) = self
                .along(reduction, &ranges[lane], lane, frame)
                .map_err(|problem| Fault { lane, problem })?;
            let end = starts.peek().copied().unwrap_or(lanes.count);
            (errors.len()..end).for_each(|_| values.push(total));
            errors.resize(end, error);
        }
        Ok(Estimate { values, errors: self.roundoff.map(|_| errors) })
    }

    /// All the lanes take a term at a time, together.
    fn across(
        &self,
        reduction: &Reduction,
        from: Column,
        ranges: &[Range<i64>],
        frame: Frame,
    ) -> Evaluated<Estimate> {
        let (count, operator) = (frame.lanes.count, reduction.operator);
        let lengths: Vec<u64> = ranges.iter().map(length).collect();
        let (shortest, longest) = lengths
            .iter()
            .fold((u64::MAX, 0), |(least, most), length| (least.min(*length), most.max(*length)));
        let mut variables = [frame.variables, &[Column::Same(Int(0))]].concat();
        let mut totals = Column::Same(empty(operator));
        let mut sizes = vec![Sizes::default(); if self.roundoff.is_some() { count } else { 0 }];
        for step in 0..longest {
            let mask: Option<Vec<bool>> =
                (step >= shortest).then(|| lengths.iter().map(|length| step < *length).collect());
            let lanes = Lanes { count, mask: mask.as_deref() };
            variables[frame.variables.len()] =
                vectorised::binary(Binary::Add, from.clone(), Column::Same(Int(step.into())), lanes)?;
            let mut term = self.step(&reduction.parts[2], Frame { variables: &variables, lanes, ..frame })?;
            if let Some(mask) = &mask {
                let idle = if operator == Binary::Add {
                    Column::Same(Int(0))
                } else if step == 0 {
                    term.values.clone()
                } else {
                    totals.clone()
                };
                term = select(mask, term, idle.into());
            }
            if self.roundoff.is_some() {
                let terms = term.values.clone().into_floats(count);
                sizes.iter_mut().zip(terms).for_each(|(sizes, term)| sizes.squares += term * term);
                for (sizes, error) in sizes.iter_mut().zip(term.errors.iter().flatten()) {
                    sizes.inherited = inherit(operator, sizes.inherited, *error);
                }
            }
            totals = if step == 0 {
                term.values
            } else {
                vectorised::binary(operator, totals, term.values, Lanes::all(count))?
            };
            if (step + 1) % CHUNK as u64 == 0 || step + 1 == longest {
                sizes
                    .iter_mut()
                    .enumerate()
                    .for_each(|(lane, sizes)| sizes.peak = sizes.peak.max(totals.get(lane).as_f64().abs()));
            }
        }
        if shortest == 0 && operator != Binary::Add {
            totals = Column::from_fn(frame.lanes, |lane| {
                Ok(if lengths[lane] == 0 { empty(operator) } else { totals.get(lane) })
            })?;
        }
        let errors = |roundoff| {
            sizes.iter().zip(&lengths).map(|(sizes, terms)| sizes.error(operator, *terms, roundoff)).collect()
        };
        Ok(Estimate { values: totals, errors: self.roundoff.map(errors) })
    }

    /// One lane's terms, a chunk at a time. Gives the total and its error.
    fn along(
        &self,
        reduction: &Reduction,
        range: &Range<i64>,
        lane: usize,
        frame: Frame,
    ) -> Outcome<(Number, f64)> {
        let (operator, terms) = (reduction.operator, length(range) as usize);
        let part = |chunk: usize| -> Outcome<(Number, Sizes)> {
            let count = CHUNK.min(terms - chunk * CHUNK);
            let counter = Column::Ramp { start: range.start + (chunk * CHUNK) as i64, step: 1 };
            let variables: Vec<Column> = frame
                .variables
                .iter()
                .map(|column| Column::Same(column.get(lane)))
                .chain([counter])
                .collect();
            let frame = Frame { variables: &variables, lanes: Lanes::all(count), ..frame };
            fold(operator, self.step(&reduction.parts[2], frame).map_err(|fault| fault.problem)?, count)
        };
        let (mut total, mut sizes, chunks) = (None, Sizes::default(), terms.div_ceil(CHUNK));
        for first in (0..chunks).step_by(WAVE) {
            let wave = first..chunks.min(first + WAVE);
            // The first chunk goes alone, so that the sums within it are remembered before threads need them.
            let mut parts = vec![Ok(part(first)?)];
            match wave.len() < SHARED {
                true => parts.extend(wave.skip(1).map(part)),
                false => parts.par_extend(wave.into_par_iter().skip(1).map(part)),
            }
            for part in parts {
                let (value, more) = part?;
                let sum = total.map_or(Ok(value), |total| operator.apply(total, value))?;
                sizes = Sizes {
                    squares: sizes.squares + more.squares,
                    peak: sizes.peak.max(sum.as_f64().abs()),
                    inherited: inherit(operator, sizes.inherited, more.inherited),
                };
                total = Some(sum);
            }
        }
        Ok((
            total.unwrap_or(empty(operator)),
            sizes.error(operator, terms as u64, self.roundoff.unwrap_or(0.0)),
        ))
    }
}

fn bound(number: Number) -> Outcome<i64> {
    i64::try_from(whole(number)?).map_err(|_| {
        problem(format!("the bound {number} is past the limit of a counter"), "a counter is an i64")
    })
}

fn length(range: &Range<i64>) -> u64 {
    if range.is_empty() { 0 } else { range.end.abs_diff(range.start) }
}

fn empty(operator: Binary) -> Number {
    match operator {
        Binary::Add => Int(0),
        Binary::Max => Float(f64::NEG_INFINITY),
        _ => Float(f64::INFINITY),
    }
}

fn fold(operator: Binary, terms: Estimate, count: usize) -> Outcome<(Number, Sizes)> {
    let inherited = terms.errors.into_iter().flatten().fold(0.0, |a, b| inherit(operator, a, b));
    let exact = match &terms.values {
        Column::Floats(_) => None,
        Column::Ints(values) if operator == Binary::Add => {
            Some(Int(values.iter().map(|value| i128::from(*value)).sum()))
        }
        values => {
            Some((1..count).try_fold(values.get(0), |total, lane| operator.apply(total, values.get(lane)))?)
        }
    };
    let values = terms.values.into_floats(count);
    let total = exact.unwrap_or_else(|| match operator {
        Binary::Add => Float(add_up(&values, |value| value)),
        _ => Float(values.iter().fold(values[0], |total, value| operator.on_floats(total, *value))),
    });
    Ok((total, Sizes { squares: add_up(&values, |value| value * value), peak: 0.0, inherited }))
}

/// In several independent totals, which the processor can advance together.
fn add_up(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (groups, rest) = values.as_chunks::<8>();
    let totals = groups
        .iter()
        .fold([0.0; 8], |totals, group| std::array::from_fn(|lane| totals[lane] + term(group[lane])));
    totals.into_iter().chain(rest.iter().copied().map(term)).sum()
}
