//! Translates the host's arithmetic on sizes into a workspace's expressions, in which the only name is `n`.

use std::cell::Cell;
use std::collections::HashMap;

use super::definitions::{Code, Sources, group_length, items, starts_with};
use crate::expr::{Binding, Expr, Scope, Value};
use crate::kernel::cpp::{self, Kind, Token};
use crate::kernel::inference::element_type;
use crate::tensor::Number;

/// These bound the work on definitions that refer to each other.
const MAX_STEPS: u32 = 5000;
const MAX_DEPTH: u32 = 24;
const MAX_LENGTH: usize = 120;
const INTEGER_TYPES: [&str; 12] = [
    "int", "unsigned", "long", "short", "uint", "size_t", "int32_t", "uint32_t", "int64_t", "uint64_t",
    "const", "std",
];
const FLOAT_TYPES: [&str; 2] = ["float", "double"];
const AXES: [&str; 3] = ["x", "y", "z"];

/// Translates the code of some files. Its methods return `None` for whatever is not plain arithmetic.
pub(super) struct Translator<'s> {
    sources: &'s Sources<'s>,
    /// The translations of the names whose definitions do not count.
    pub bound: HashMap<String, String>,
    steps: Cell<u32>,
    depth: Cell<u32>,
}

impl<'s> Translator<'s> {
    pub fn new(sources: &'s Sources<'s>) -> Self {
        Self { sources, bound: HashMap::new(), steps: Cell::new(0), depth: Cell::new(0) }
    }

    /// Returns an expression, which is a plain number unless it depends on `n`.
    pub fn number(&self, code: Code) -> Option<String> {
        let pieces = self.nested(|| self.pieces(code))?;
        let is_float = pieces.iter().any(|piece| piece.contains('.'))
            || code.tokens.iter().any(|token| FLOAT_TYPES.contains(&token.text));
        let text = match &pieces.iter().filter(|piece| !piece.is_empty()).collect::<Vec<_>>()[..] {
            [only] if only.starts_with('(') => only[1..only.len() - 1].to_owned(),
            _ => pieces.concat(),
        };
        let text = if is_float { text.replace("//", "/") } else { text };
        let value = evaluate(&text, 1 << 10)?;
        if uses_n(&text) { (text.len() <= MAX_LENGTH).then_some(text) } else { Some(value.to_string()) }
    }

    /// Returns one axis of a `dim3`, or of a number that stands for one.
    pub fn axis(&self, code: Code, axis: usize) -> Option<String> {
        self.nested(|| match code.tokens {
            [name] if name.kind == Kind::Word && !self.bound.contains_key(name.text) => {
                let assigned = self.sources.definitions(&[name.text, ".", AXES[axis]], code.at);
                if let Some(assigned) = assigned.first() {
                    return self.number(*assigned);
                }
                let definitions = self.sources.definitions(&[name.text], code.at);
                if definitions.is_empty() && axis > 0 {
                    return Some("1".into());
                }
                definitions.into_iter().find_map(|definition| self.axis(definition, axis))
            }
            [first, rest @ ..] if ["dim3", "make_uint3"].contains(&first.text) => {
                self.axis(Code { tokens: rest, ..code }, axis)
            }
            [_, inner @ .., _] if group_length(code.tokens) == Some(code.tokens.len()) => match &items(inner)
                [..]
            {
                [only] => self.axis(Code { tokens: only, ..code }, axis),
                all => all.get(axis).map_or(Some("1".into()), |tokens| self.number(Code { tokens, ..code })),
            },
            _ if axis == 0 => self.number(code),
            _ => Some("1".into()),
        })
    }

    fn nested<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let depth = self.depth.get();
        self.steps.set(if depth == 0 { 0 } else { self.steps.get() + 1 });
        if depth >= MAX_DEPTH || self.steps.get() > MAX_STEPS {
            return None;
        }
        self.depth.set(depth + 1);
        let result = work();
        self.depth.set(depth);
        result
    }

    fn pieces(&self, code: Code) -> Option<Vec<String>> {
        let mut pieces = Vec::new();
        let mut rest = code.tokens;
        while !rest.is_empty() {
            let (piece, length) = self.piece(Code { tokens: rest, ..code })?;
            pieces.push(piece);
            rest = &rest[length..];
        }
        Some(pieces)
    }

    /// Translates the operand or the operator that some code starts with, and returns how many tokens that took.
    fn piece(&self, code: Code) -> Option<(String, usize)> {
        let tokens = code.tokens;
        let (first, rest) = tokens.split_first()?;
        let is_type = |token: &Token| {
            INTEGER_TYPES.contains(&token.text) || FLOAT_TYPES.contains(&token.text) || token.text == ":"
        };
        let skip = |length| Some((String::new(), length));
        match first.text {
            "(" | "{" => {
                let length = group_length(tokens)?;
                let inner = &tokens[1..length - 1];
                if inner.iter().all(is_type) {
                    return skip(length);
                }
                Some((operand(self.number(Code { tokens: inner, ..code })?), length))
            }
            "static_cast" => skip(tokens.iter().position(|token| token.text == ">")? + 1),
            "+" | "-" | "*" | "%" => Some((format!(" {} ", first.text), 1)),
            "/" => Some((" // ".into(), 1)),
            "<" | ">" if starts_with(rest, &[first.text]) => Some((format!(" {0}{0} ", first.text), 2)),
            "true" | "false" => Some((u8::from(first.text == "true").to_string(), 1)),
            _ if first.kind == Kind::Literal => literal(tokens),
            _ if first.kind != Kind::Word => None,
            _ if starts_with(rest, &[":", ":"]) => skip(3),
            _ if is_type(first) => skip(1),
            name if starts_with(rest, &["("]) => {
                let length = group_length(rest)?;
                Some((self.call(name, Code { tokens: &rest[1..length - 1], ..code })?, 1 + length))
            }
            _ if starts_with(rest, &["."]) => {
                let axis = AXES.iter().position(|axis| starts_with(&rest[1..], &[axis]))?;
                Some((operand(self.axis(Code { tokens: &tokens[..1], ..code }, axis)?), 3))
            }
            name => {
                let defined = || {
                    self.sources.definitions(&[name], code.at).into_iter().find_map(|code| self.number(code))
                };
                Some((operand(self.bound.get(name).cloned().or_else(defined)?), 1))
            }
        }
    }

    fn call(&self, name: &str, arguments: Code) -> Option<String> {
        if name == "sizeof" {
            let words: Vec<_> = arguments.tokens.iter().map(|token| token.text).collect();
            return Some(element_type(&words.join(" "))?.size().to_string());
        }
        let translate = |tokens| self.number(Code { tokens, ..arguments });
        let arguments: Vec<_> = items(arguments.tokens).into_iter().map(translate).collect::<Option<_>>()?;
        let name = name.to_lowercase();
        // Every project has its own name for this, such as `CEIL_DIV` or `iDivUp`.
        let rounds_up = name.contains("div") && ["ceil", "up", "cdiv"].iter().any(|word| name.contains(word));
        match (name.as_str(), &arguments[..]) {
            ("min" | "max", [a, b]) => Some(format!("{name}({a}, {b})")),
            ("ceil" | "ceilf", [a]) => Some(format!("ceil({a})")),
            (_, [a, b]) if rounds_up || name == "ceil" => Some(format!("cdiv({a}, {b})")),
            _ => None,
        }
    }
}

/// Reads a number without its suffix. The sign of an exponent is a token of its own.
fn literal(tokens: &[Token]) -> Option<(String, usize)> {
    let first = tokens[0].text;
    if first.starts_with("0x") {
        return Some((first.trim_end_matches(['u', 'U', 'l', 'L']).into(), 1));
    }
    let length = if first.ends_with(['e', 'E']) { 3 } else { 1 };
    let text: String = tokens.get(..length)?.iter().map(|token| token.text).collect();
    let text = text.replace('\'', "");
    let digits = text.trim_end_matches(['u', 'U', 'l', 'L', 'f', 'F']);
    let number = digits.parse().map(Number::Int).or_else(|_| digits.parse().map(Number::Float));
    Some((number.ok()?.to_string(), length))
}

/// Puts an expression in parentheses, unless it is a single word or number.
fn operand(text: String) -> String {
    if text.contains([' ', '-']) { format!("({text})") } else { text }
}

pub fn uses_n(expression: &str) -> bool {
    cpp::words(expression).any(|word| word == "n")
}

/// Returns the value of one of a draft's expressions.
pub fn evaluate(expression: &str, n: u64) -> Option<Number> {
    struct Size(u64);
    impl Scope for Size {
        fn lookup(&self, name: &str) -> Option<Binding> {
            (name == "n").then(|| Binding::Value(Value::Number(Number::Int(self.0.into()))))
        }

        fn names(&self) -> Vec<String> {
            vec!["n".into()]
        }
    }
    Expr::parse(expression).ok()?.number(&Size(n)).ok()
}
