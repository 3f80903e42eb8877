//! Tokens become a syntax tree, with Python's precedence.

use std::ops::Range;

use super::lexer::{Token, tokens};
use super::operators::{Binary, Unary};
use super::syntax::{Kind, Syntax};
use super::{ExprError, Result};

const MAX_BYTES: usize = 1 << 16;
const MAX_NESTING: usize = 64;

const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 11;

pub fn parse(text: &str) -> Result<Syntax> {
    if text.len() > MAX_BYTES {
        let message = format!("the expression is {} bytes long; the limit is {MAX_BYTES}", text.len());
        return Err(ExprError::new(&(0..text.len()), message, "compute it with a `command`"));
    }
    let mut parser = Parser { text, tokens: tokens(text)?, next: 0, nesting: 0 };
    let syntax = parser.expression(0)?;
    match parser.peek() {
        Token::End => Ok(syntax),
        _ => Err(parser.stray()),
    }
}

/// An operator between two values, and how tightly it binds.
fn infix(token: &Token) -> Option<(Kind, u8)> {
    use Binary::*;
    let Token::Symbol(symbol) = token else { return None };
    let (operator, power) = match *symbol {
        "or" => return Some((Kind::Or, 1)),
        "and" => return Some((Kind::And, 2)),
        "==" => (Equal, COMPARISON),
        "!=" => (NotEqual, COMPARISON),
        "<" => (Less, COMPARISON),
        "<=" => (LessOrEqual, COMPARISON),
        ">" => (Greater, COMPARISON),
        ">=" => (GreaterOrEqual, COMPARISON),
        "|" => (BitOr, 5),
        "^" => (BitXor, 6),
        "&" => (BitAnd, 7),
        "<<" => (ShiftLeft, 8),
        ">>" => (ShiftRight, 8),
        "+" => (Add, 9),
        "-" => (Subtract, 9),
        "*" => (Multiply, 10),
        "/" => (Divide, 10),
        "//" => (FloorDivide, 10),
        "%" => (Modulo, 10),
        "**" => (Power, SIGN + 1),
        _ => return None,
    };
    Some((Kind::Binary(operator), power))
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    nesting: usize,
}

impl Parser<'_> {
    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn span(&self) -> Range<usize> {
        self.tokens[self.next].1.clone()
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = *self.peek() == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    /// What runs from `start` to the last token read.
    fn finish(&self, start: usize, kind: Kind, operands: Vec<Syntax>) -> Result<Syntax> {
        Syntax::new(kind, operands, start..self.tokens[self.next - 1].1.end)
    }

    /// Takes the operators that bind tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<Syntax> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            let message = format!("the expression is nested past the limit of {MAX_NESTING} levels");
            return Err(ExprError::new(&self.span(), message, "name its parts in `vars`"));
        }
        let start = self.span().start;
        let mut left = self.prefixed()?;
        let mut last_compared: Option<Syntax> = None;
        while let Some((kind, power)) = infix(self.peek()).filter(|(_, power)| *power > floor) {
            self.next += 1;
            let right = self.expression(power.min(SIGN))?;
            let chained = std::mem::replace(&mut last_compared, (power == COMPARISON).then(|| right.clone()));
            left = match chained.filter(|_| power == COMPARISON) {
                Some(middle) => {
                    let link = self.finish(middle.span.start, kind, vec![middle, right])?;
                    self.finish(start, Kind::And, vec![left, link])?
                }
                None => self.finish(start, kind, vec![left, right])?,
            };
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Syntax> {
        let start = self.span().start;
        for (symbol, operator, power) in
            [("not", Unary::Not, NOT), ("-", Unary::Negate, SIGN), ("~", Unary::Invert, SIGN)]
        {
            if self.eat(symbol) {
                let operand = self.expression(power)?;
                return self.finish(start, Kind::Unary(operator), vec![operand]);
            }
        }
        if self.eat("+") {
            return self.expression(SIGN);
        }
        let mut operands = vec![self.atom()?];
        // `a[r][c]` is `a[r, c]`.
        while self.eat("[") {
            operands.extend(self.list("]")?);
        }
        if operands.len() == 1 { Ok(operands.remove(0)) } else { self.finish(start, Kind::Index, operands) }
    }

    fn atom(&mut self) -> Result<Syntax> {
        let span = self.span();
        let kind = match self.peek().clone() {
            Token::Number(number) => Kind::Number(number),
            Token::Text(text) => Kind::Text(text),
            Token::Name(name) => Kind::Name(name),
            Token::Symbol("(") => {
                self.next += 1;
                let inner = self.expression(0)?;
                self.close(")", &span)?;
                return Ok(inner);
            }
            other => {
                let message = match other {
                    Token::Symbol(symbol) => format!("a value is missing before `{symbol}`"),
                    _ if self.next == 0 => "the expression is empty".into(),
                    _ => "the expression ends where a value should be".into(),
                };
                return Err(ExprError::new(&span, message, "write a number, a name or a call here"));
            }
        };
        self.next += 1;
        match kind {
            Kind::Name(function) if self.eat("(") => {
                let arguments = if self.eat(")") { Vec::new() } else { self.list(")")? };
                self.finish(span.start, Kind::Call(function), arguments)
            }
            kind => self.finish(span.start, kind, Vec::new()),
        }
    }

    /// One or more values, from just after an opening bracket.
    fn list(&mut self, closer: &'static str) -> Result<Vec<Syntax>> {
        let opener = self.tokens[self.next - 1].1.clone();
        let mut items = vec![self.expression(0)?];
        while self.eat(",") && *self.peek() != Token::Symbol(closer) {
            items.push(self.expression(0)?);
        }
        self.close(closer, &opener)?;
        Ok(items)
    }

    fn close(&mut self, closer: &'static str, opener: &Range<usize>) -> Result<()> {
        if self.eat(closer) {
            return Ok(());
        }
        Err(match self.peek() {
            Token::End | Token::Symbol(")" | "]") => {
                let message = format!("this `{}` is never closed", &self.text[opener.clone()]);
                ExprError::new(opener, message, format!("add the `{closer}`"))
            }
            _ => self.stray(),
        })
    }

    /// For a token that follows a complete value and is no operator.
    fn stray(&self) -> ExprError {
        let written = &self.text[self.span()];
        let help = match written {
            ")" | "]" => "nothing opens this bracket: remove it",
            "," => "a list is written in square brackets, and a large number as 1_000_000",
            "if" => "write `if(condition, a, b)`",
            _ => "put an operator, such as `*`, between two values",
        };
        ExprError::new(&self.span(), format!("unexpected `{written}` in the expression"), help)
    }
}
