//! Turns a workspace's text into values: it evaluates expressions, interpolates `${var}` and parses type names.

use std::ops::RangeInclusive;

use super::Planner;
use super::names::VarValue;
use crate::diagnostic::{Code, Diagnostic, unknown_name};
use crate::expr::{Expr, ExprError, Formula, Scope, Value};
use crate::plan::LateGrid;
use crate::shell::Script;
use crate::tensor::{DType, Number};
use crate::workspace::{Problems, Span, Text};

/// Text vars may be made of each other and double at each level, so their length needs a limit.
const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_EXPRESSION_BYTES: usize = 1 << 16;
const EFFORT_OF_A_VALUE: usize = 16;
/// Storing this many bytes of text is one unit of effort.
const BYTES_PER_EFFORT: usize = 8;

/// What an expression may use besides vars and the initial contents of buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowed {
    NothingElse,
    /// The names in `LateGrid::NAMES`.
    Occupancy,
    /// What the steps have left in buffers, as `got.NAME`.
    Results,
}

/// The kind of text that is interpolated.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Plain,
    /// `${out}` is left for the build to fill.
    BuildOutput,
    /// `${out}` and the shell's own `${UPPER_CASE}` variables are left as they are.
    Command,
}

/// A part of an interpolated text.
enum Piece<'a> {
    Written(&'a str),
    Value(&'a str),
}

impl Planner<'_, '_> {
    /// Interpolates plain text.
    pub fn interpolate(&mut self, text: &Text) -> Option<String> {
        self.interpolate_as(text, TextKind::Plain)
    }

    /// Replaces each `${expression}` by its value, and `$${` by `${`.
    pub fn interpolate_as(&mut self, text: &Text, kind: TextKind) -> Option<String> {
        let mut interpolated = String::new();
        self.for_each_piece(text, kind, |(Piece::Written(piece) | Piece::Value(piece))| {
            interpolated += piece
        })?;
        Some(interpolated)
    }

    /// Interpolates a shell command, and keeps the values apart from its code.
    pub fn script(&mut self, text: &Text) -> Option<Script> {
        let mut script = Script::default();
        self.for_each_piece(text, TextKind::Command, |piece| match piece {
            Piece::Written(code) => script.push_code(code),
            Piece::Value(value) => script.push_value(value),
        })?;
        Some(script)
    }

    fn for_each_piece(&mut self, text: &Text, kind: TextKind, mut visit: impl FnMut(Piece)) -> Option<()> {
        // Every value starts here. No further error would be shown, and each would search all names for a suggestion.
        if self.problems.len() > Problems::MAX_SHOWN {
            return None;
        }
        self.context.spend(EFFORT_OF_A_VALUE + text.value.len() / BYTES_PER_EFFORT)?;
        let mut length = 0;
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once("${") {
            visit(Piece::Written(before));
            rest = after;
            // This is the escape `$${`, whose first `$` has been copied already.
            if before.ends_with('$') {
                visit(Piece::Written("{"));
                continue;
            }
            let Some((inside, after)) = after.split_once('}') else {
                return self.refuse(
                    text.span,
                    Diagnostic::error(Code::InvalidExpression, "this `${` has no `}`")
                        .help("for `${` itself write `$${`"),
                );
            };
            rest = after;
            let first_word =
                inside.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
            let is_var = matches!(self.names.get(first_word), Some(super::Name::Var(_)));
            // A name without lower-case letters is left for the shell, unless it is a var.
            let is_shell_variable =
                !is_var && !inside.starts_with('(') && !first_word.contains(char::is_lowercase);
            if (kind != TextKind::Plain && inside == "out" && !is_var)
                || (kind == TextKind::Command && is_shell_variable)
            {
                visit(Piece::Written(&format!("${{{inside}}}")));
                continue;
            }
            if inside == first_word
                && !self.names.contains_key(inside)
                && !inside.starts_with(char::is_numeric)
            {
                let vars = self.vars.iter().map(|(name, _)| name.as_str());
                return self.refuse(text.span, unknown_name("var", inside, vars));
            }
            let value = self.value(&Text { value: inside.into(), span: text.span })?.to_string();
            self.context.spend(value.len() / BYTES_PER_EFFORT)?;
            visit(Piece::Value(&value));
            length += before.len() + value.len();
            if length > MAX_TEXT_BYTES {
                let limit = crate::text::bytes(MAX_TEXT_BYTES as u64);
                return self.refuse(
                    text.span,
                    Diagnostic::error(
                        Code::LimitExceeded,
                        format!("with its vars this text passes the limit of {limit}"),
                    ),
                );
            }
        }
        visit(Piece::Written(rest));
        Some(())
    }

    /// Reports an error in the expression `parsed`, at its exact span if the workspace holds that text verbatim.
    fn refuse_expression<T>(&mut self, text: &Text, parsed: &str, error: ExprError) -> Option<T> {
        let span = match self.workspace.source.slice(text.span).find(parsed) {
            Some(at) => Span {
                start: text.span.start + at + error.span.start,
                end: text.span.start + at + error.span.end,
            },
            None => text.span,
        };
        self.refuse(span, error.into())
    }

    /// Interpolates and parses an expression, and returns the interpolated text with it.
    pub fn parse(&mut self, text: &Text) -> Option<(String, Expr)> {
        let interpolated = self.interpolate(text)?;
        self.context.spend(interpolated.len())?;
        match Expr::parse(&interpolated) {
            Ok(expr) => Some((interpolated, expr)),
            Err(error) => self.refuse_expression(text, &interpolated, error),
        }
    }

    /// Refuses a bare word or path as the value of a var or a macro, and shows how to write text.
    pub fn check_not_text(&mut self, text: &Text) -> Option<()> {
        let word = text.as_str();
        let is_word = word.chars().all(|c| c.is_alphanumeric() || "_./".contains(c));
        if !is_word {
            return Some(());
        }
        let Ok(expr) = Expr::parse(word) else { return Some(()) };
        let names = expr.names();
        let is_known = |name: &String| {
            let first = name.split('.').next().unwrap_or(name);
            ["device", "kernel"].contains(&first) || self.names.contains_key(first)
        };
        if names.is_empty() || names.iter().any(is_known) {
            return Some(());
        }
        let Err(error) = expr.value(&self.scope(&[], text.span, Allowed::NothingElse)?) else {
            return Some(());
        };
        let other = error.help.map_or(String::new(), |help| format!("; otherwise {help}"));
        self.refuse(
            text.span,
            Diagnostic::error(Code::InvalidExpression, error.message)
                .help(format!("for text write `{{text: {word}}}`{other}")),
        )
    }

    /// Returns whether a name's value depends on the loaded kernel's occupancy.
    fn is_late(&self, name: &str) -> bool {
        LateGrid::NAMES.contains(&name) || matches!(self.var_named(name), Some(VarValue::Late(_)))
    }

    /// Returns the expression's text with its late vars replaced by their expressions, or `Some(None)` if it does not
    /// depend on occupancy.
    pub fn late_expression(&mut self, text: &Text) -> Option<Option<String>> {
        let (interpolated, expr) = self.parse(text)?;
        let names = expr.names();
        self.scope(&names, text.span, Allowed::NothingElse)?;
        if !names.iter().any(|name| self.is_late(name)) {
            return Some(None);
        }
        let ends_name = |c: char| !c.is_alphanumeric() && c != '_' && c != '.';
        let mut spliced = String::new();
        for part in interpolated.split_inclusive(ends_name) {
            let name = part.trim_end_matches(ends_name);
            match self.var_named(name) {
                Some(VarValue::Late(expression)) => {
                    spliced += &format!("({expression}){}", &part[name.len()..])
                }
                _ => spliced += part,
            }
            if spliced.len() > MAX_EXPRESSION_BYTES {
                return self.refuse(
                    text.span,
                    Diagnostic::error(
                        Code::LimitExceeded,
                        "with its vars this expression passes the limit on length",
                    ),
                );
            }
        }
        Some(Some(spliced))
    }

    /// Parses an expression, resolves its names, and passes both to `with`.
    fn evaluate<T>(
        &mut self,
        text: &Text,
        allowed: Allowed,
        with: impl FnOnce(&Expr, &dyn Scope) -> Result<T, ExprError>,
    ) -> Option<T> {
        let (interpolated, expr) = self.parse(text)?;
        let names = expr.names();
        let result = with(&expr, &self.scope(&names, text.span, allowed)?);
        if allowed != Allowed::Occupancy
            && let Some(late) = names.iter().find(|name| self.is_late(name))
        {
            let error = Diagnostic::error(Code::InvalidExpression, format!("`{late}` is known only once the kernel is loaded"))
                .help("only `grid` and `threads` may use it; the kernel can read gridDim, and `device.blocks_per_sm` bounds it");
            return self.refuse(text.span, error);
        }
        match result {
            Ok(value) => Some(value),
            Err(error) => self.refuse_expression(text, &interpolated, error),
        }
    }

    pub fn value(&mut self, text: &Text) -> Option<Value> {
        self.evaluate(text, Allowed::NothingElse, |expr, scope| expr.value(scope))
    }

    pub fn number(&mut self, text: &Text) -> Option<Number> {
        self.evaluate(text, Allowed::NothingElse, |expr, scope| expr.number(scope))
    }

    /// Evaluates a whole number that must lie in `range`. `what` names the value in an error.
    pub fn whole_number(&mut self, text: &Text, what: &str, range: RangeInclusive<u64>) -> Option<u64> {
        let value = self.evaluate(text, Allowed::NothingElse, |expr, scope| expr.whole(scope))?;
        let bound = match u64::try_from(value) {
            Ok(value) if range.contains(&value) => return Some(value),
            _ if value < (*range.start()).into() => format!("it must be at least {}", range.start()),
            _ => format!("the limit is {}", range.end()),
        };
        self.refuse(
            text.span,
            Diagnostic::error(
                Code::InvalidValue,
                format!("{what} is {}; {bound}", expression_and_value(text, value)),
            ),
        )
    }

    /// Evaluates a number that must be finite and not negative.
    pub fn amount(&mut self, text: &Text, what: &str) -> Option<f64> {
        let value = self.number(text)?;
        let amount = value.as_f64();
        if amount.is_finite() && amount >= 0.0 {
            return Some(amount);
        }
        let message =
            format!("{what} is {}; it must be finite and not negative", expression_and_value(text, value));
        self.refuse(text.span, Diagnostic::error(Code::InvalidValue, message))
    }

    /// Compiles an expression that has a value for each element of `shape`.
    pub fn formula(&mut self, text: &Text, shape: &[u64], allowed: Allowed) -> Option<Formula> {
        self.evaluate(text, allowed, |expr, scope| expr.formula(scope, shape))
    }

    /// Returns the name of a type, which a text var may supply without `${}`.
    pub fn type_name(&mut self, text: &Text) -> Option<String> {
        match self.names.get(text.as_str()) {
            Some(super::Name::Var(_)) if DType::parse(text.as_str()).is_err() => {
                Some(self.value(text)?.to_string())
            }
            _ => self.interpolate(text),
        }
    }

    pub fn dtype(&mut self, text: &Text) -> Option<DType> {
        let name = self.type_name(text)?;
        self.accept(text.span, DType::parse(&name))
    }
}

/// Returns text such as `n / 2 = 45`, or just `45` if that is what was written.
fn expression_and_value(text: &Text, value: impl ToString) -> String {
    let value = value.to_string();
    if text.as_str() == value { value } else { format!("{} = {value}", text.value) }
}
