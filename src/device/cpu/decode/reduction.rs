//! Implements the operations with which `redux` and `tcgen05.ld.red` combine many words into one.

use crate::device::cpu::alu::Format;
use crate::device::cpu::program::Reduction;
use crate::device::cpu::refusal::{Decoded, unsupported};

/// Returns the reduction that an instruction's modifiers other than its type name.
pub fn reduction(words: &[&str], ty: &str) -> Decoded<Reduction> {
    let combine: fn(u32, u32) -> u32 = match (&*words.join("."), ty) {
        ("add", "u32" | "s32") => u32::wrapping_add,
        ("min", "u32") => u32::min,
        ("max", "u32") => u32::max,
        ("min", "s32") => |a, b| (a as i32).min(b as i32) as u32,
        ("max", "s32") => |a, b| (a as i32).max(b as i32) as u32,
        ("min" | "min.abs", "f32") => |a, b| min_or_max(a, b, std::cmp::min_by),
        ("max" | "max.abs", "f32") => |a, b| min_or_max(a, b, std::cmp::max_by),
        ("min.NaN" | "min.abs.NaN", "f32") => |a, b| min_or_max_or_nan(a, b, std::cmp::min_by),
        ("max.NaN" | "max.abs.NaN", "f32") => |a, b| min_or_max_or_nan(a, b, std::cmp::max_by),
        ("and", "b32") => |a, b| a & b,
        ("or", "b32") => |a, b| a | b,
        ("xor", "b32") => |a, b| a ^ b,
        (operation, _) => return unsupported(format!("`.{operation}` on `.{ty}`")),
    };
    let kept_bits = if words.contains(&"abs") { !Format::F32.sign_bit() } else { u32::MAX };
    Ok(Reduction { kept_bits, combine })
}

/// The signature of `min_by` and `max_by` for f32.
type PickFn = fn(f32, f32, fn(&f32, &f32) -> std::cmp::Ordering) -> f32;

/// Returns the f32 that `pick` chooses. It prefers a number to a NaN, and takes -0 to be less than +0.
fn min_or_max(a: u32, b: u32, pick: PickFn) -> u32 {
    match (f32::from_bits(a), f32::from_bits(b)) {
        (a, b) if a.is_nan() && b.is_nan() => Format::F32.nan(),
        (nan, other) | (other, nan) if nan.is_nan() => other.to_bits(),
        (a, b) => pick(a, b, f32::total_cmp).to_bits(),
    }
}

/// Does the same as `min_or_max`, but prefers a NaN to a number.
fn min_or_max_or_nan(a: u32, b: u32, pick: PickFn) -> u32 {
    if f32::from_bits(a).is_nan() || f32::from_bits(b).is_nan() {
        Format::F32.nan()
    } else {
        min_or_max(a, b, pick)
    }
}
