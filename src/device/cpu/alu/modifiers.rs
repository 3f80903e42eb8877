//! An instruction's modifiers, taken one by one so that none can be overlooked.

use super::format::{Format, Rounding};
use super::{Operand, Refusal};

pub struct Modifiers<'a> {
    opcode: &'a str,
    left: Vec<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Pred,
    /// Untyped bits count as unsigned.
    Integer(Integer),
    Float(Format),
    FloatPair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl<'a> Modifiers<'a> {
    pub fn new(opcode: &'a str, modifiers: &[&'a str]) -> Self {
        Self { opcode, left: modifiers.to_vec() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.contains(&name)
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_with(|modifier| (modifier == name).then_some(())).is_some()
    }

    pub fn take_one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|modifier| names.contains(&modifier).then_some(modifier))
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn take_with<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, parsed) = self.left.iter().enumerate().find_map(|(i, name)| Some((i, parse(name)?)))?;
        self.left.remove(index);
        Some(parsed)
    }

    /// `rn` and its like, each followed by `suffix`.
    pub fn take_rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.take_with(|name| match name.strip_suffix(suffix)? {
            "rn" => Some(Rounding::Nearest),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    pub(super) fn take_type(&mut self) -> Option<Type> {
        self.take_with(Type::named)
    }

    pub(super) fn take_integer(&mut self) -> Option<Integer> {
        self.take_with(Integer::named)
    }

    pub(super) fn names_a_float(&self) -> bool {
        self.left.iter().any(|name| matches!(Type::named(name), Some(Type::Float(_) | Type::FloatPair(_))))
    }

    /// Accepts what was decoded only if it used every modifier.
    pub fn finish<T>(self, decoded: Option<T>) -> Result<T, Refusal> {
        let opcode = self.opcode;
        match (decoded, self.left.first()) {
            (Some(decoded), None) => Ok(decoded),
            (Some(_), Some(name)) => Err(Refusal::Unsupported(format!("`.{name}` on this `{opcode}`"))),
            (None, _) => Err(Refusal::Unsupported(format!("this form of `{opcode}`"))),
        }
    }
}

impl Type {
    fn named(name: &str) -> Option<Self> {
        match name.strip_suffix("x2") {
            _ if name == "pred" => Some(Self::Pred),
            Some(half) => Format::named(half).map(Self::FloatPair),
            None => Format::named(name).map(Self::Float).or(Integer::named(name).map(Self::Integer)),
        }
    }

    pub fn operand(self) -> Operand {
        match self {
            Self::Pred => Operand::Pred,
            Self::Float(Format::F32) => Operand::F32,
            Self::Float(Format::F64) => Operand::F64,
            _ if self.bits() == 64 => Operand::Wide,
            _ => Operand::Narrow,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Integer(integer) => integer.bits,
            Self::Float(format) => format.bits(),
            Self::FloatPair(format) => 2 * format.bits(),
        }
    }
}

impl Integer {
    pub const S32: Self = Self { bits: 32, signed: true };

    fn named(name: &str) -> Option<Self> {
        let bits = name.strip_prefix(['u', 's', 'b'])?.parse().ok()?;
        matches!(bits, 8 | 16 | 32 | 64).then_some(Self { bits, signed: name.starts_with('s') })
    }

    pub fn least(self) -> i128 {
        if self.signed { -1 << (self.bits - 1) } else { 0 }
    }

    pub fn greatest(self) -> i128 {
        (1 << (self.bits - u32::from(self.signed))) - 1
    }

    pub fn saturate(self, value: i128) -> i128 {
        value.clamp(self.least(), self.greatest())
    }

    /// The value of the low `self.bits` bits.
    #[inline(always)]
    pub fn extend(self, raw: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.signed {
            ((raw << unused).cast_signed() >> unused).into()
        } else {
            (raw << unused >> unused).into()
        }
    }
}
