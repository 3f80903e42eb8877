//! Operands and initialisers, with their constant expressions folded.

use super::Operand::{self, F32, F64, Int, Name};
use super::cursor::{Cursor, Parsed};
use super::lexer::Token;

const MAX_DEPTH: u32 = 64;

/// An operand, and whether it is an unsigned constant.
type Value<'a> = (Operand<'a>, bool);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        self.nested_operand(0)
    }

    /// In a call, parentheses hold a list.
    pub fn call_operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("(") { self.list(")", Self::operand).map(Operand::List) } else { self.operand() }
    }

    pub fn constant<T: TryFrom<i64>>(&mut self) -> Parsed<T> {
        let value = match self.operand()? {
            Int(value) => T::try_from(value).ok(),
            _ => None,
        };
        value.ok_or_else(|| self.error("expected a size before this"))
    }

    #[inline]
    fn nested_operand(&mut self, depth: u32) -> Parsed<Operand<'a>> {
        // Most operands are one register.
        if self.token == Token::Word && self.text.starts_with('%') && self.stands_alone() {
            return Ok(Name(self.take()));
        }
        Ok(self.conditional(depth)?.0)
    }

    fn conditional(&mut self, depth: u32) -> Parsed<Value<'a>> {
        let condition = self.binary(0, depth)?;
        let (Int(condition), "?") = (&condition.0, self.text) else { return Ok(condition) };
        self.take();
        let yes = self.conditional(depth + 1)?;
        self.expect(":")?;
        let no = self.conditional(depth + 1)?;
        Ok(if *condition != 0 { yes } else { no })
    }

    fn binary(&mut self, above: u8, depth: u32) -> Parsed<Value<'a>> {
        let mut left = self.unary(depth)?;
        loop {
            let level = precedence(self.text);
            if level <= above {
                return Ok(left);
            }
            let sign = self.take();
            let right = self.binary(level, depth + 1)?;
            left = fold(sign, left, right)
                .ok_or_else(|| self.error(format!("`{sign}` cannot combine the operands before this")))?;
        }
    }

    fn unary(&mut self, depth: u32) -> Parsed<Value<'a>> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("an operand may nest {MAX_DEPTH} deep at most")));
        }
        let inner = |cursor: &mut Self| cursor.nested_operand(depth + 1);
        let operand = match (self.token, self.text) {
            (Token::Word, _) => self.named(depth)?,
            (Token::Integer, text) => {
                let value: u64 = self.integer()?;
                if !self.eat("(") {
                    return Ok((Int(value as i64), text.ends_with(['u', 'U']) || value > i64::MAX as u64));
                }
                let masked = inner(self)?;
                self.expect(")")?;
                Operand::Masked(value, Box::new(masked))
            }
            (Token::FloatBits, text) => {
                let bits = u64::from_str_radix(&self.take()[2..], 16).unwrap_or_default();
                if text.len() == 10 { F32(bits as u32) } else { F64(f64::from_bits(bits)) }
            }
            (Token::Decimal, _) => F64(self.take().parse().unwrap_or_default()),
            (_, "[") => self.expect("[").and_then(|()| self.list("]", inner)).map(Operand::Address)?,
            (_, "{") => self.expect("{").and_then(|()| self.list("}", inner)).map(Operand::Vector)?,
            (_, "(") => return self.parenthesised(depth),
            (_, "-" | "+" | "!" | "~") => return self.signed(depth),
            _ => return Err(self.expected("an operand")),
        };
        Ok((operand, false))
    }

    fn named(&mut self, depth: u32) -> Parsed<Operand<'a>> {
        Ok(match self.take() {
            "_" => Operand::Sink,
            "WARP_SZ" => Int(32),
            "generic" if self.eat("(") => {
                let name = self.word("a variable")?;
                self.expect(")")?;
                Operand::Generic(name, 0)
            }
            name if self.eat("[") => {
                let index = self.nested_operand(depth + 1)?;
                self.expect("]")?;
                Operand::Element(name, Box::new(index))
            }
            name => Name(name),
        })
    }

    fn parenthesised(&mut self, depth: u32) -> Parsed<Value<'a>> {
        self.take();
        if matches!(self.text, ".s64" | ".u64") {
            let unsigned = self.take() == ".u64";
            self.expect(")")?;
            return Ok((self.unary(depth + 1)?.0, unsigned));
        }
        let value = self.conditional(depth + 1)?;
        self.expect(")").map(|()| value)
    }

    fn signed(&mut self, depth: u32) -> Parsed<Value<'a>> {
        let sign = self.take();
        let (operand, unsigned) = self.unary(depth + 1)?;
        Ok(match (sign, operand) {
            ("+", operand) => (operand, unsigned),
            ("-", Int(value)) => (Int(value.wrapping_neg()), unsigned),
            ("-", F32(bits)) => (F32(bits ^ 1 << 31), false),
            ("-", F64(value)) => (F64(-value), false),
            ("-", Name(name)) => (Operand::Negated(name), false),
            ("!", Int(value)) => (Int((value == 0).into()), false),
            ("!", Name(name)) => (Operand::Not(name), false),
            ("~", Int(value)) => (Int(!value), true),
            _ => return Err(self.error(format!("`{sign}` cannot apply to the operand before this"))),
        })
    }
}

/// 0 for anything but a binary operator.
fn precedence(text: &str) -> u8 {
    match text {
        "*" | "/" | "%" => 10,
        "+" | "-" => 9,
        "<<" | ">>" => 8,
        "<" | ">" | "<=" | ">=" => 7,
        "==" | "!=" => 6,
        "&" => 5,
        "^" => 4,
        "|" => 3,
        "&&" => 2,
        "||" => 1,
        _ => 0,
    }
}

fn fold<'a>(
    sign: &str,
    (left, left_unsigned): Value<'a>,
    (right, right_unsigned): Value<'a>,
) -> Option<Value<'a>> {
    let moved = |from: i64, by: i64| if sign == "+" { from.wrapping_add(by) } else { from.wrapping_sub(by) };
    let operand = match (sign, left, right) {
        (_, Int(a), Int(b)) => {
            let shifts = matches!(sign, "<<" | ">>");
            let unsigned = sign == "%" || left_unsigned || (right_unsigned && !shifts);
            let widen = |value: i64| if unsigned { i128::from(value as u64) } else { value.into() };
            return Some((Int(fold_integers(sign, widen(a), widen(b))? as i64), unsigned));
        }
        ("+" | "-", Name(name), Int(by)) | ("+", Int(by), Name(name)) => Operand::Offset(name, moved(0, by)),
        ("+" | "-", Operand::Offset(name, from), Int(by)) => Operand::Offset(name, moved(from, by)),
        ("+" | "-", Operand::Generic(name, from), Int(by)) => Operand::Generic(name, moved(from, by)),
        ("|", left @ (Name(_) | Operand::Sink | Operand::Vector(_)), right @ (Name(_) | Operand::Sink)) => {
            Operand::Pair(Box::new([left, right]))
        }
        (_, left, right) => fold_floats(sign, float(&left)?, float(&right)?)?,
    };
    Some((operand, false))
}

fn fold_integers(sign: &str, a: i128, b: i128) -> Option<i128> {
    Some(match sign {
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "+" => a + b,
        "-" => a - b,
        "<<" => a << (b & 63),
        ">>" => a >> (b & 63),
        "&" => a & b,
        "^" => a ^ b,
        "|" => a | b,
        "&&" => (a != 0 && b != 0).into(),
        "||" => (a != 0 || b != 0).into(),
        _ => compare(sign, a, b)?.into(),
    })
}

fn float(operand: &Operand) -> Option<f64> {
    match *operand {
        Int(value) => Some(value as f64),
        F32(bits) => Some(f32::from_bits(bits).into()),
        F64(value) => Some(value),
        _ => None,
    }
}

fn fold_floats<'a>(sign: &str, a: f64, b: f64) -> Option<Operand<'a>> {
    Some(match sign {
        "*" => F64(a * b),
        "/" => F64(a / b),
        "+" => F64(a + b),
        "-" => F64(a - b),
        _ => Int(compare(sign, a, b)?.into()),
    })
}

fn compare<T: PartialOrd>(sign: &str, a: T, b: T) -> Option<bool> {
    Some(match sign {
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        "==" => a == b,
        "!=" => a != b,
        _ => return None,
    })
}
