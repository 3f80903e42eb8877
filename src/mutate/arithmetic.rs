//! Bugs in what is computed: operators, constants and precision.

use super::Kind;
use super::site::Site;
use crate::kernel::ptx::Operand;

/// A mistyped constant is wrong by this factor, which is an error in its third digit.
const MISTYPED: f64 = 1.01;

pub fn plant(site: &mut Site) {
    if site.computes_address() || site.instruction.operands.len() < 2 {
        return;
    }
    operator(site);
    signedness(site);
    constant(site);
    precision(site);
}

fn operator(site: &mut Site) {
    let instruction = site.instruction;
    let is_number = site.is_integer() || site.is_float();
    let (new, description) = match site.opcode() {
        "add" if is_number => ("sub", "`+` becomes `-`"),
        "sub" if is_number => ("add", "`-` becomes `+`"),
        "mul" if site.is_float() => ("add", "`*` becomes `+`"),
        "div" if site.is_integer() => ("rem", "`/` becomes `%`"),
        "rem" => ("div", "`%` becomes `/`"),
        "min" => ("max", "`min` becomes `max`"),
        "max" => ("min", "`max` becomes `min`"),
        "and" if site.ty() == "pred" => ("or", "`&&` and `||` are swapped"),
        "or" if site.ty() == "pred" => ("and", "`&&` and `||` are swapped"),
        "or" => ("and", "`|` becomes `&`"),
        "xor" => ("or", "`^` becomes `|`"),
        "sin" => ("cos", "`sin` becomes `cos`"),
        "cos" => ("sin", "`cos` becomes `sin`"),
        "mul" if site.is_integer() && instruction.has("lo") => {
            let sum = site.write(&format!("add.{}", site.ty()), &site.operands());
            return site.replace(Kind::Operator, "`*` becomes `+`", sum);
        }
        "div" => {
            let product = site.write(&format!("mul.{}", site.ty()), &site.operands());
            return site.replace(Kind::Operator, "`/` becomes `*`", product);
        }
        "fma" | "mad" | "dp4a" | "dp2a" => return multiply_add(site),
        "mma" | "wgmma" => return matrix_product(site),
        "neg" | "abs" | "not" | "sqrt" | "rsqrt" | "rcp" | "ex2" | "lg2" | "tanh" => return unary(site),
        _ => return,
    };
    site.replace(Kind::Operator, description, site.with_part(site.opcode(), new));
}

fn multiply_add(site: &mut Site) {
    let operands = site.operands();
    let [result, _, _, addend] = &operands[..] else { return };
    let product = match site.opcode() {
        _ if site.is_float() => site.write(&format!("mul.{}", site.ty()), &operands[..3]),
        _ => site.with_operand(3, "0"),
    };
    site.replace(Kind::Operator, "`a * b + c` loses its `c`", product);
    if let Some(mov) = move_of(site.ty())
        && !site.instruction.has("wide")
    {
        let copy = site.write(mov, &[result.clone(), addend.clone()]);
        site.replace(Kind::Operator, "`a * b + c` loses its product", copy);
    }
}

/// Drops a product that accumulates in place, so that the accumulator keeps its value.
fn matrix_product(site: &mut Site) {
    let operands = &site.instruction.operands;
    if site.instruction.has("mma_async") || operands.first() == operands.get(3) {
        site.remove(Kind::Operator, "a matrix product is dropped");
    }
}

fn unary(site: &mut Site) {
    if let Some(mov) = move_of(site.ty()) {
        let description = match site.opcode() {
            "neg" | "not" => "a negation is dropped",
            _ => "a function such as `abs`, `sqrt` or `exp` is not applied",
        };
        site.replace(Kind::Operator, description, site.write(mov, &site.operands()));
    }
}

/// Returns the instruction that copies a value of this type.
fn move_of(ty: &str) -> Option<&'static str> {
    Some(match ty {
        "pred" => "mov.pred",
        "f32" => "mov.f32",
        "f64" => "mov.f64",
        "b16" | "s16" | "u16" | "f16" | "bf16" => "mov.b16",
        "b32" | "s32" | "u32" | "f16x2" | "bf16x2" => "mov.b32",
        "b64" | "s64" | "u64" => "mov.b64",
        _ => return None,
    })
}

/// Mistakes the sign of narrow data. Indices are left alone, because they are hardly ever negative.
fn signedness(site: &mut Site) {
    let (old, new) = match (site.opcode(), site.ty()) {
        ("ld" | "cvt", "s8") => ("s8", "u8"),
        ("ld" | "cvt", "u8") => ("u8", "s8"),
        ("dp4a", "s32") => ("s32", "u32"),
        ("dp4a", "u32") => ("u32", "s32"),
        _ => return,
    };
    site.replace(Kind::Operator, "signed and unsigned are confused", site.with_part(old, new));
}

fn constant(site: &mut Site) {
    let instruction = site.instruction;
    for (index, operand) in instruction.operands.iter().enumerate() {
        let (description, new) = match (site.opcode(), operand) {
            (_, &Operand::F32(bits)) => {
                let (description, value) = mistaken(f32::from_bits(bits).into());
                (description, format!("0f{:08X}", (value as f32).to_bits()))
            }
            (_, &Operand::F64(value)) => {
                let (description, value) = mistaken(value);
                (description, format!("0d{:016X}", value.to_bits()))
            }
            ("mov", Operand::Int(0)) if site.is_integer() => {
                ("a count starts at 1 in place of 0", "1".into())
            }
            ("add" | "sub" | "mul" | "mad" | "shl" | "shr" | "min" | "max", Operand::Int(value)) => {
                ("a constant is one too high", value.wrapping_add(1).to_string())
            }
            ("and", Operand::Int(mask)) if *mask != 0 => {
                ("a mask loses its lowest bit", (mask & mask.wrapping_sub(1)).to_string())
            }
            _ => continue,
        };
        site.replace(Kind::Constant, description, site.with_operand(index, &new));
    }
}

/// Returns the mistake that is made with a floating-point constant, and the value that it gives.
fn mistaken(value: f64) -> (&'static str, f64) {
    if value == 0.0 {
        ("a zero becomes 1", 1.0)
    } else if value.abs() < 1e30 {
        ("a constant is wrong by 1%", value * MISTYPED)
    } else {
        ("an infinity or a huge value becomes 0", 0.0)
    }
}

fn precision(site: &mut Site) {
    let instruction = site.instruction;
    if site.opcode() == "cvt" {
        let narrows = instruction.modifiers().any(|it| it.starts_with("f16") || it.starts_with("bf16"));
        if narrows && instruction.has("rn") && site.ty() == "f32" {
            site.replace(
                Kind::Precision,
                "a conversion truncates in place of rounding",
                site.with_part("rn", "rz"),
            );
        }
        return;
    }
    let is_input = site.opcode() == "ld" && instruction.has("global");
    let is_result =
        matches!(site.opcode(), "add" | "sub" | "mul" | "fma" | "div" | "rcp" | "sqrt" | "rsqrt" | "ex2");
    let Operand::Name(result) = instruction.operands[0] else { return };
    let (wide, narrow, register, description) = match site.ty() {
        _ if !is_input && !is_result => return,
        "f32" => ("f32", "f16", "b16", "an f32 value is held in f16"),
        "f64" => ("f64", "f32", "b32", "an f64 value is held in f32"),
        _ => return,
    };
    let down = site.write(&format!("cvt.rn.{narrow}.{wide}"), &["%klab_narrow".into(), result.into()]);
    let up = site.write(&format!("cvt.{wide}.{narrow}"), &[result.into(), "%klab_narrow".into()]);
    let rounded = format!("{{ .reg .{register} %klab_narrow; {} {down} {up} }}", site.text());
    site.replace(Kind::Precision, description, rounded);
}
