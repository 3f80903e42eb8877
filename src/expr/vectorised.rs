//! Operators over columns: tight loops on i64 and f64, and `operators` lane by lane whenever those would not be exact.

use super::column::{Column, Evaluated, Lanes};
use super::operators::{Binary, Family, Unary};
use crate::tensor::Number;

pub fn unary(operator: Unary, operand: Column, lanes: Lanes) -> Evaluated<Column> {
    match operand {
        Column::Same(value) => {
            operator.apply(value).map(Column::Same).map_err(|problem| lanes.fault(problem))
        }
        _ if matches!(operator, Unary::Real(_)) || (operator.keeps_floats() && operand.is_float()) => {
            let mut values = operand.into_floats(lanes.count);
            values.iter_mut().for_each(|value| *value = operator.on_float(*value));
            Ok(Column::Floats(values))
        }
        _ => Column::from_fn(lanes, |lane| operator.apply(operand.get(lane))),
    }
}

/// Repeats `$body` with `$operator` a constant for each of the listed ones, so that its loop has no branch.
macro_rules! unswitched {
    ($operator:ident in [$($variant:ident)*] => $body:expr) => {
        match $operator {
            $(Binary::$variant => {
                let $operator = Binary::$variant;
                $body
            })*
            _ => $body,
        }
    };
}

pub fn binary(operator: Binary, a: Column, b: Column, lanes: Lanes) -> Evaluated<Column> {
    if let (Column::Same(a), Column::Same(b)) = (&a, &b) {
        return operator.apply(*a, *b).map(Column::Same).map_err(|problem| lanes.fault(problem));
    }
    let (count, family) = (lanes.count, operator.family());
    if family == Family::Real || (family != Family::Integer && (a.is_float() || b.is_float())) {
        return Ok(floats(operator, a.into_floats(count), &b.into_floats(count)));
    }
    if !a.is_narrow() || !b.is_narrow() {
        return Column::from_fn(lanes, |lane| operator.apply(a.get(lane), b.get(lane)));
    }
    if let Some(ramp) = ramps(operator, &a, &b, count) {
        return Ok(ramp);
    }
    let (cheaper, right) = match (operator, b.as_ramp()) {
        (Binary::FloorDivide, Some((divisor @ 1.., 0))) if divisor.count_ones() == 1 => {
            (Binary::ShiftRight, vec![divisor.ilog2().into(); count])
        }
        (Binary::Modulo, Some((divisor @ 1.., 0))) if divisor.count_ones() == 1 => {
            (Binary::BitAnd, vec![divisor - 1; count])
        }
        _ => (operator, b.into_ints(count)),
    };
    let left = a.into_ints(count);
    let exactly =
        |lane: usize| cheaper.apply(Number::Int(left[lane].into()), Number::Int(right[lane].into()));
    integers(cheaper, &left, &right)
        .map_or_else(|| Column::from_fn(lanes, exactly), |values| Ok(Column::Ints(values)))
}

fn floats(operator: Binary, mut a: Vec<f64>, b: &[f64]) -> Column {
    if operator.family() == Family::Comparison {
        return Column::Ints(unswitched!(operator in [Less LessOrEqual Greater GreaterOrEqual] => {
            a.iter().zip(b).map(|(a, b)| operator.holds(a.partial_cmp(b)).into()).collect()
        }));
    }
    unswitched!(operator in [Add Subtract Multiply Divide Min Max] => {
        a.iter_mut().zip(b).for_each(|(a, b)| *a = operator.on_floats(*a, *b));
    });
    Column::Floats(a)
}

/// Index arithmetic stays a ramp, so that the load it feeds needs no address for each lane.
fn ramps(operator: Binary, a: &Column, b: &Column, count: usize) -> Option<Column> {
    let widen = |(start, step): (i64, i64)| (i128::from(start), i128::from(step));
    let ((a, a_step), (b, b_step)) = (widen(a.as_ramp()?), widen(b.as_ramp()?));
    let one_quotient =
        || b_step == 0 && b > 0 && a.div_euclid(b) == (a + a_step * (count as i128 - 1)).div_euclid(b);
    let (start, step) = match operator {
        Binary::Add => (a + b, a_step + b_step),
        Binary::Subtract => (a - b, a_step - b_step),
        Binary::Multiply if a_step == 0 || b_step == 0 => (a * b, a * b_step + a_step * b),
        Binary::FloorDivide if one_quotient() => (a.div_euclid(b), 0),
        Binary::Modulo if one_quotient() => (a.rem_euclid(b), a_step),
        _ => return None,
    };
    Column::ramp(start, step, count)
}

/// `None` if any lane overflows or is an unusual case.
fn integers(operator: Binary, a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    use Binary::*;
    let mut exact = true;
    let values = unswitched!(operator in [Add Subtract Multiply BitAnd ShiftRight Less GreaterOrEqual Equal NotEqual] => {
        let results = a.iter().zip(b).map(|(&a, &b)| match operator {
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            FloorDivide => (b > 0).then(|| a.div_euclid(b)),
            Modulo => (b > 0).then(|| a.rem_euclid(b)),
            ShiftLeft => (0..63).contains(&b).then(|| a.checked_mul(1 << b)).flatten(),
            ShiftRight => (0..64).contains(&b).then(|| a >> b),
            BitAnd => Some(a & b),
            BitOr => Some(a | b),
            BitXor => Some(a ^ b),
            Min => Some(a.min(b)),
            Max => Some(a.max(b)),
            Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => Some(operator.holds(Some(a.cmp(&b))).into()),
            _ => None,
        });
        results.map(|result| {
            exact &= result.is_some();
            result.unwrap_or(0)
        }).collect()
    });
    exact.then_some(values)
}

pub fn select(truths: &[bool], yes: Column, no: Column) -> Column {
    let count = truths.len();
    if yes.is_narrow() && no.is_narrow() {
        Column::Ints(blend(truths, yes.into_ints(count), &no.into_ints(count)))
    } else if yes.is_float() || no.is_float() {
        Column::Floats(blend(truths, yes.into_floats(count), &no.into_floats(count)))
    } else {
        Column::Mixed(
            (0..count).map(|lane| if truths[lane] { yes.get(lane) } else { no.get(lane) }).collect(),
        )
    }
}

pub fn blend<T: Copy>(truths: &[bool], mut yes: Vec<T>, no: &[T]) -> Vec<T> {
    yes.iter_mut().zip(no).zip(truths).for_each(|((yes, no), truth)| *yes = if *truth { *yes } else { *no });
    yes
}
