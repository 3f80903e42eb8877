//! Finds the pattern in what the wrong elements hold: zeros, a constant factor, or right values in wrong places.

use std::fmt;

use crate::plan::Tolerance;
use crate::reference::compare::matches;
use crate::reference::sample::{Pair, constant_factor, constant_result, nearly_all, quantile, unit_roundoff};
use crate::tensor::{DType, Number};

/// Fewer wrong elements than this fit too many patterns.
const ENOUGH_ELEMENTS: usize = 3;
/// This many errors all go one way by chance about once in ten thousand times.
const ENOUGH_FOR_DIRECTION: usize = 16;

/// A way in which the wrong elements hold values that belong elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misplacement {
    /// They hold what the buffer started with.
    InitialContents,
    /// The last two axes are swapped, so the buffer holds a matrix of `columns` rows.
    Transposed,
    /// The buffer holds the matrix whose transpose is the answer. For a square matrix the two are the same.
    NotTransposed,
    /// Each element holds the answer of the element this many places further on.
    Shifted(i64),
    /// Each element holds the answer of the element this many rows further down.
    ShiftedRows(i64),
    Reversed,
}

impl Misplacement {
    /// Lists the rearrangements of the expected values that are worth trying on this shape.
    pub fn candidates(shape: &[u64]) -> Vec<Self> {
        let mut candidates = Vec::new();
        if shape.len() >= 2 {
            candidates.extend([Self::Transposed, Self::NotTransposed]);
        }
        candidates.extend([Self::Shifted(1), Self::Shifted(-1), Self::Reversed]);
        if shape.len() >= 2 {
            candidates.extend([Self::ShiftedRows(1), Self::ShiftedRows(-1)]);
        }
        candidates
    }

    /// Returns the element whose value the element at `index` would hold.
    pub fn source(self, index: u64, shape: &[u64]) -> u64 {
        let elements: u64 = shape.iter().product();
        let (rows, columns) = match *shape {
            [.., rows, columns] => (rows, columns),
            _ => (1, elements),
        };
        let within = index % (rows * columns);
        let shifted = |places: i64| (index as i64 + places).rem_euclid(elements as i64) as u64;
        match self {
            Self::InitialContents => index,
            Self::Transposed => index - within + within % rows * columns + within / rows,
            Self::NotTransposed => index - within + within % columns * rows + within / columns,
            Self::Shifted(places) => shifted(places),
            Self::ShiftedRows(count) => shifted(count * columns as i64),
            Self::Reversed => elements - 1 - index,
        }
    }
}

impl fmt::Display for Misplacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let neighbour = |distance: i64| if distance > 0 { "next" } else { "previous" };
        match *self {
            Self::InitialContents => write!(f, "the wrong elements still hold their initial contents"),
            Self::Transposed | Self::NotTransposed => {
                write!(f, "the buffer holds the transpose of the answer")
            }
            Self::Shifted(places) => write!(f, "each holds the answer for the {} element", neighbour(places)),
            Self::ShiftedRows(rows) => write!(f, "each holds the answer for the {} row", neighbour(rows)),
            Self::Reversed => write!(f, "the buffer holds the answer in reverse order"),
        }
    }
}

/// Returns whether the wrong elements vary enough that matching other elements would be no accident.
pub fn can_show_misplacement(wrong: &[Pair]) -> bool {
    wrong.len() >= ENOUGH_ELEMENTS && wrong.iter().any(|pair| pair.got != wrong[0].got)
}

/// Returns whether nearly every wrong element matches the value at the same place in `sources`.
pub fn explains(wrong: &[Pair], sources: &[Number], tolerance: Tolerance) -> bool {
    // A right value in the wrong place has its rounding too, but that is small beside the error that it causes.
    let matches_source = |(pair, &source): (&Pair, &Number)| {
        matches(pair.got, source, tolerance, (pair.error().abs() * 1e-3) as f32)
    };
    nearly_all(wrong.iter().zip(sources).map(matches_source))
}

/// Says what the wrong elements hold, if that follows a pattern.
pub fn describe(dtype: DType, wrong: &[Pair]) -> Option<String> {
    let is_several = wrong.len() >= ENOUGH_ELEMENTS;
    if wrong.len() > 1 && wrong.iter().all(|pair| pair.got.as_f64() == 0.0) {
        return Some("the wrong elements are all zero".into());
    }
    if is_several && let Some(value) = constant_result(wrong) {
        return Some(format!("the wrong elements all hold {}", dtype.show(value)));
    }
    if let Some(factor) = constant_factor(dtype, wrong) {
        let is_whole = |value: f64| value.abs() > 0.5 && (value - value.round()).abs() < 1e-3;
        // One element is always some factor off, so only a round factor is telling there.
        if is_several || is_whole(factor) || is_whole(1.0 / factor) {
            if (factor + 1.0).abs() < 1e-3 {
                return Some("the values have the wrong sign".into());
            }
            return Some(format!(
                "the values are off by a constant factor of {}",
                rounded(factor, factor - 1.0)
            ));
        }
    }
    let offset = quantile(wrong.iter().map(Pair::error), 0.5)?;
    let has_offset = |pair: &Pair| {
        (pair.error() - offset).abs()
            <= 0.01 * offset.abs() + 2.0 * unit_roundoff(dtype) * pair.got.as_f64().abs()
    };
    if is_several && nearly_all(wrong.iter().map(has_offset)) {
        let direction = if offset > 0.0 { "high" } else { "low" };
        return Some(format!(
            "the values are too {direction} by a constant {}",
            rounded(offset.abs(), offset)
        ));
    }
    direction(wrong).map(|direction| format!("the values are {direction}"))
}

/// Says which way the errors go, if nearly all go the same way.
pub fn direction(wrong: &[Pair]) -> Option<&'static str> {
    if wrong.len() < ENOUGH_FOR_DIRECTION {
        return None;
    }
    let growth = |pair: &Pair| pair.got.as_f64().abs() - pair.want.as_f64().abs();
    if nearly_all(wrong.iter().map(|pair| pair.error() < 0.0)) {
        Some("too low")
    } else if nearly_all(wrong.iter().map(|pair| pair.error() > 0.0)) {
        Some("too high")
    } else if nearly_all(wrong.iter().map(|pair| growth(pair) < 0.0)) {
        Some("too near zero")
    } else if nearly_all(wrong.iter().map(|pair| growth(pair) > 0.0)) {
        Some("too far from zero")
    } else {
        None
    }
}

/// Writes `value` with enough decimals to show three digits of `detail`, and without trailing zeros.
fn rounded(value: f64, detail: f64) -> String {
    let detail = detail.abs().min(value.abs());
    if !(1e-6..1e9).contains(&detail) {
        return format!("{value:.2e}");
    }
    let decimals = (2.0 - detail.log10().floor()).max(1.0) as usize;
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
}
