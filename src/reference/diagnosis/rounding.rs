//! Decides whether rounding explains an error, and names the arithmetic that most likely did it.
//!
//! Rounding touches every element a little. So an error is rounding only if the worst element is not far beyond
//! the typical one, and if the kernel has arithmetic coarse enough to give an error of that size.

use super::values::direction;
use crate::reference::Comparison;
use crate::reference::sample::{Pair, constant_factor, quantile, unit_roundoff};
use crate::tensor::DType;

/// The worst error of rounding is at most this many times the upper quartile of the errors.
const WORST_OVER_TYPICAL: f64 = 30.0;

/// The kinds of inexact arithmetic that a kernel's PTX has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arithmetic {
    tf32: bool,
    f16: NarrowUse,
    bf16: NarrowUse,
    fp8: bool,
    f32: bool,
    approximations: bool,
}

/// How far a kernel relies on a narrow type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum NarrowUse {
    /// It has none of the type, or only reads it.
    #[default]
    Exact,
    Rounds,
    Accumulates,
}

/// One kind of arithmetic, and the typical relative error that it can explain.
struct Cause {
    words: &'static str,
    limit: f64,
    /// A constant factor further than this from 1 is a bug, not the bias of this arithmetic.
    bias: f64,
    /// Errors beyond `bias` may still all go one way, as they do in a long sum that stops growing.
    may_drift: bool,
}

impl Arithmetic {
    /// Adds what the instructions of one PTX module use.
    pub fn add(&mut self, ptx: &str) {
        let code = ptx.lines().map(|line| line.split("//").next().unwrap_or_default());
        for mnemonic in code.flat_map(|line| line.split([' ', '\t', '{', ';'])) {
            let Some((opcode, modifiers)) = mnemonic.split_once('.') else { continue };
            let has = |wanted: &str| modifiers.split('.').any(|modifier| modifier == wanted);
            let is_type = |modifier: &&str| {
                ["f16", "bf16", "f32", "f64", "tf32", "e4m3", "e5m2"]
                    .iter()
                    .any(|name| modifier.starts_with(name))
            };
            // The first type is that of the result. For `wmma` and `mma` it is the accumulator's.
            let Some(result) = modifiers.split('.').find(is_type) else { continue };
            let usage = match opcode {
                "cvt" if has("rn") || has("rz") || has("rna") => NarrowUse::Rounds,
                "mul" | "ex2" | "tanh" => NarrowUse::Rounds,
                "add" | "sub" | "fma" | "atom" | "red" | "mma" | "wgmma" => NarrowUse::Accumulates,
                "wmma" if has("mma") => NarrowUse::Accumulates,
                _ => NarrowUse::Exact,
            };
            self.tf32 |= has("tf32");
            self.approximations |= has("approx") || has("full");
            match result.trim_end_matches("x2") {
                "f16" => self.f16 = self.f16.max(usage),
                "bf16" => self.bf16 = self.bf16.max(usage),
                "e4m3" | "e5m2" => self.fp8 |= usage == NarrowUse::Rounds,
                "f32" => self.f32 |= usage != NarrowUse::Exact,
                _ => {}
            }
        }
    }
}

/// Lists what could have rounded a result of `dtype`, the finest first.
fn causes(dtype: DType, arithmetic: Option<Arithmetic>) -> Vec<Cause> {
    let of = |words, dtype, roundings: f64| Cause {
        words,
        limit: roundings * unit_roundoff(dtype),
        bias: (2.0 * unit_roundoff(dtype)).max(1e-5),
        may_drift: true,
    };
    let of_conversions = |words, dtype, roundings| Cause { may_drift: false, ..of(words, dtype, roundings) };
    let in_f32 = match arithmetic {
        _ if dtype == DType::F64 => "from f32 arithmetic in an f64 result",
        Some(Arithmetic { approximations: true, .. }) => {
            "from approximate instructions such as `__expf`, or another order of additions"
        }
        _ => "from another order of additions, or from fused multiply-adds",
    };
    let mut causes = Vec::new();
    if dtype == DType::F64 {
        causes.push(Cause {
            bias: 1e-12,
            ..of("from another order of additions, or from fused multiply-adds", DType::F64, 1e4)
        });
    }
    if dtype != DType::F64 || arithmetic.is_none_or(|arithmetic| arithmetic.f32) {
        causes.push(of(in_f32, DType::F32, 500.0));
    }
    if dtype.size() < 4 {
        causes.push(of_conversions("in the last place of the result's type", dtype, 2.0));
    }
    let Some(arithmetic) = arithmetic else {
        causes.push(of("perhaps from tf32 or from f16 accumulation", DType::F16, 16.0));
        return causes;
    };
    // tf32 has the precision of f16.
    let narrow = [
        (arithmetic.tf32, of("from tf32, which keeps 10 bits of each input's mantissa", DType::F16, 8.0)),
        (arithmetic.f16 == NarrowUse::Accumulates, of("from f16 accumulation", DType::F16, 64.0)),
        (
            arithmetic.f16 == NarrowUse::Rounds,
            of_conversions("from values rounded to f16 on the way", DType::F16, 8.0),
        ),
        (arithmetic.bf16 == NarrowUse::Accumulates, of("from bf16 accumulation", DType::Bf16, 16.0)),
        (
            arithmetic.bf16 == NarrowUse::Rounds,
            of_conversions("from values rounded to bf16 on the way", DType::Bf16, 4.0),
        ),
        (arithmetic.fp8, of_conversions("from values rounded to fp8 on the way", DType::F8E4M3, 1.0)),
    ];
    causes.extend(narrow.into_iter().filter(|(is_used, _)| *is_used).map(|(_, cause)| cause));
    causes
}

/// Returns the likely cause of the errors if they look like rounding. `wrong` is a sample of the wrong elements,
/// and `spread` one of all the elements. Both are empty where positions mean nothing.
pub fn cause(
    dtype: DType,
    comparison: &Comparison,
    wrong: &[Pair],
    spread: &[Pair],
    arithmetic: Option<Arithmetic>,
) -> Option<&'static str> {
    if !dtype.is_float() {
        return None;
    }
    let worst = comparison.worst.map(|worst| Pair { got: worst.got, want: worst.want });
    // A sum's error follows the size of its terms, and an elementwise error that of the element itself.
    let typical = [comparison.rms_expected(), 0.0].into_iter().find_map(|floor| {
        let relative = |pair: &Pair| pair.error().abs() / (pair.want.as_f64().abs() + floor);
        let largest = wrong.iter().chain(&worst).map(relative).fold(0.0, f64::max);
        let nonzero = spread.iter().filter(|pair| pair.want.as_f64() != 0.0);
        let typical = quantile(nonzero.map(relative), 0.75).unwrap_or(comparison.rel_l2());
        let is_even = largest <= (WORST_OVER_TYPICAL * typical).max(4.0 * unit_roundoff(dtype));
        is_even.then_some(typical.max(largest / WORST_OVER_TYPICAL))
    })?;
    let cause = causes(dtype, arithmetic).into_iter().find(|cause| typical <= cause.limit)?;
    let drift = quantile(wrong.iter().map(|pair| (pair.error() / pair.want.as_f64()).abs()), 0.5);
    if !cause.may_drift && direction(wrong).is_some() && drift.is_some_and(|drift| drift > cause.bias) {
        return None;
    }
    match constant_factor(dtype, spread) {
        Some(factor) if spread.len() > 2 && (factor - 1.0).abs() > cause.bias => None,
        _ => Some(cause.words),
    }
}
