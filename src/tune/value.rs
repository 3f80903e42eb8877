//! One value of a swept var.

use std::cmp::Ordering;

use crate::expr::{Expr, NoNames};
use crate::tensor::Number;

#[derive(Clone, Debug)]
pub struct Value {
    /// As the workspace has it, and as `--set` would take it.
    pub written: String,
    /// Worked out, where it needs no other var.
    pub shown: String,
    pub number: Option<Number>,
}

impl Value {
    pub fn new(written: &str, is_text: bool) -> Self {
        let number = Expr::parse(written).and_then(|expr| expr.number(&NoNames)).ok().filter(|_| !is_text);
        Self {
            written: written.into(),
            shown: number.map_or(written.into(), |number| number.to_string()),
            number,
        }
    }

    /// Numbers by size, before all else by its text.
    pub fn order(&self, other: &Self) -> Ordering {
        let size = |value: &Self| value.number.map_or(f64::INFINITY, Number::as_f64);
        size(self).total_cmp(&size(other)).then_with(|| self.shown.cmp(&other.shown))
    }
}
