//! The values of one part of a formula over a chunk of lanes, each lane an element or a term.

use std::borrow::Cow;

use super::operators::Outcome;
use crate::diagnostic::Diagnostic;
use crate::tensor::Number::{self, Float, Int};
use crate::tensor::{DType, specialise};

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Same(Number),
    /// `start + lane * step`, which fits i64 in every lane.
    Ramp {
        start: i64,
        step: i64,
    },
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    /// Exact and slow: for integers beyond i64, or integers among floats.
    Mixed(Vec<Number>),
}

/// The lanes of a chunk. At least one is active; the others hold any value and raise no fault.
#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    pub count: usize,
    pub mask: Option<&'a [bool]>,
}

pub struct Fault {
    pub lane: usize,
    pub problem: Box<Diagnostic>,
}

pub type Evaluated<T> = Result<T, Fault>;

impl Lanes<'_> {
    pub fn all(count: usize) -> Self {
        Self { count, mask: None }
    }

    #[inline]
    pub fn is_active(self, lane: usize) -> bool {
        self.mask.is_none_or(|mask| mask[lane])
    }

    /// For a problem that every lane has.
    pub fn fault(self, problem: Box<Diagnostic>) -> Fault {
        Fault { lane: (0..self.count).find(|lane| self.is_active(*lane)).unwrap_or(0), problem }
    }
}

impl Column {
    /// One active lane at a time.
    pub fn from_fn(lanes: Lanes, mut value: impl FnMut(usize) -> Outcome<Number>) -> Evaluated<Self> {
        let mut column = Self::Ints(Vec::with_capacity(lanes.count));
        let mut next = (0..lanes.count).filter(|lane| lanes.is_active(*lane)).peekable();
        let mut filled = 0;
        while let Some(lane) = next.next() {
            let number = value(lane).map_err(|problem| Fault { lane, problem })?;
            // Idle lanes copy a neighbour, so that they do not change the column's type.
            let end = next.peek().copied().unwrap_or(lanes.count);
            (filled..end).for_each(|_| column.push(number));
            filled = end;
        }
        Ok(column)
    }

    /// Onto a column that holds a value for each lane, in the narrowest form that keeps them all exact.
    #[inline]
    pub fn push(&mut self, number: Number) {
        match (&mut *self, number) {
            (Self::Floats(values), Float(value)) => values.push(value),
            (Self::Ints(values), Int(value)) if i64::try_from(value).is_ok() => values.push(value as i64),
            (Self::Mixed(values), _) => values.push(number),
            (Self::Ints(values), Float(value)) if values.is_empty() => *self = Self::Floats(vec![value]),
            (Self::Ints(values), _) => {
                *self = Self::Mixed(values.iter().map(|value| Int((*value).into())).chain([number]).collect())
            }
            (Self::Floats(values), _) => {
                *self = Self::Mixed(values.iter().copied().map(Float).chain([number]).collect())
            }
            (Self::Same(_) | Self::Ramp { .. }, _) => unreachable!("these have no length"),
        }
    }

    pub fn extend(&mut self, more: Self, count: usize) {
        match (&mut *self, more) {
            (Self::Floats(values), Self::Floats(more)) => values.extend(more),
            (Self::Ints(values), Self::Ints(more)) => values.extend(more),
            (_, more) => (0..count).for_each(|lane| self.push(more.get(lane))),
        }
    }

    /// The values at these positions.
    pub fn pick(&self, positions: impl Iterator<Item = usize>) -> Self {
        match self {
            Self::Floats(values) => Self::Floats(positions.map(|position| values[position]).collect()),
            Self::Ints(values) => Self::Ints(positions.map(|position| values[position]).collect()),
            _ => positions.fold(Self::Ints(Vec::new()), |mut picked, position| {
                picked.push(self.get(position));
                picked
            }),
        }
    }

    #[inline]
    pub fn get(&self, lane: usize) -> Number {
        match self {
            Self::Same(number) => *number,
            Self::Ramp { start, step } => Int(i128::from(*start) + lane as i128 * i128::from(*step)),
            Self::Ints(values) => Int(values[lane].into()),
            Self::Floats(values) => Float(values[lane]),
            Self::Mixed(values) => values[lane],
        }
    }

    pub fn ramp(start: i128, step: i128, count: usize) -> Option<Self> {
        let (start, step) = (i64::try_from(start).ok()?, i64::try_from(step).ok()?);
        start.checked_add(step.checked_mul(count as i64 - 1)?)?;
        Some(if step == 0 || count == 1 { Self::Same(Int(start.into())) } else { Self::Ramp { start, step } })
    }

    pub fn as_ramp(&self) -> Option<(i64, i64)> {
        match *self {
            Self::Same(Int(value)) => Some((value.try_into().ok()?, 0)),
            Self::Ramp { start, step } => Some((start, step)),
            _ => None,
        }
    }

    /// Every lane is an integer within i64.
    pub fn is_narrow(&self) -> bool {
        matches!(self, Self::Ints(_)) || self.as_ramp().is_some()
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Floats(_) | Self::Same(Float(_)))
    }

    /// For a narrow column.
    pub fn into_ints(self, count: usize) -> Vec<i64> {
        match (self.as_ramp(), self) {
            (_, Self::Ints(values)) => values,
            (Some((start, 0)), _) => vec![start; count],
            (Some((start, step)), _) => (0..count as i64).map(|lane| start + lane * step).collect(),
            _ => unreachable!("the caller has checked `is_narrow`"),
        }
    }

    pub fn into_floats(self, count: usize) -> Vec<f64> {
        match self {
            Self::Floats(values) => values,
            Self::Same(number) => vec![number.as_f64(); count],
            Self::Mixed(values) => values.into_iter().map(Number::as_f64).collect(),
            narrow => narrow.into_ints(count).into_iter().map(|value| value as f64).collect(),
        }
    }

    pub fn floats(&self, count: usize) -> Cow<'_, [f64]> {
        if let Self::Floats(values) = self { values.into() } else { self.clone().into_floats(count).into() }
    }

    pub fn into_truths(self, count: usize) -> Vec<bool> {
        match self {
            Self::Ints(values) => values.iter().map(|value| *value != 0).collect(),
            other => other.into_floats(count).iter().map(|value| *value != 0.0).collect(),
        }
    }

    pub fn store(self, dtype: DType, bytes: &mut [u8]) -> Evaluated<()> {
        let count = bytes.len() / dtype.size() as usize;
        // An integer that f64 cannot hold would be rounded twice on the way to a narrower float.
        let range = dtype.integer_range().unwrap_or(-(1 << 53)..=1 << 53);
        let column = if self.is_narrow() { Self::Ints(self.into_ints(count)) } else { self };
        let fits = |values: &[i64]| {
            [values.iter().min(), values.iter().max()]
                .iter()
                .flatten()
                .all(|end| range.contains(&(**end).into()))
        };
        match column {
            Self::Ints(values) if !dtype.is_float() && fits(&values) => specialise!(dtype, TYPE => {
                for (element, value) in bytes.chunks_exact_mut(TYPE.size() as usize).zip(values) {
                    TYPE.store(value as u64, element);
                }
            }),
            _ if dtype.is_float()
                && (column.is_float() || matches!(&column, Self::Ints(values) if fits(values))) =>
            {
                let values = column.into_floats(count);
                specialise!(dtype, TYPE => {
                    for (element, value) in bytes.chunks_exact_mut(TYPE.size() as usize).zip(values) {
                        // The sign of a computed NaN differs between processors.
                        TYPE.store(TYPE.float_bits(if value.is_nan() { f64::NAN } else { value }), element);
                    }
                });
            }
            _ => {
                for (lane, element) in bytes.chunks_exact_mut(dtype.size() as usize).enumerate() {
                    let bits = dtype
                        .encode(column.get(lane))
                        .map_err(|problem| Fault { lane, problem: problem.into() })?;
                    dtype.store(bits, element);
                }
            }
        }
        Ok(())
    }
}
