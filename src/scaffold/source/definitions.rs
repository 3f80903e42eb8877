//! Finds what a name stands for at some place in C++ code: a variable's initialiser, or a macro's body.

use crate::kernel::cpp::{self, Kind, Token};

/// The tokens of a source file and of its own headers.
pub struct Sources<'a> {
    pub(super) files: Vec<File<'a>>,
    /// The macros without parameters, with their bodies. Those of the command line come first.
    macros: Vec<(&'a str, Vec<Token<'a>>)>,
}

pub(super) struct File<'a> {
    pub name: &'a str,
    pub tokens: Vec<Token<'a>>,
}

/// The place of one token.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub file: usize,
    pub token: usize,
}

/// An expression, with the place from which its names are looked up.
#[derive(Clone, Copy)]
pub(super) struct Code<'s> {
    pub tokens: &'s [Token<'s>],
    pub at: Position,
}

/// What the nearest declaration of a name, or assignment to it, says.
enum Mention<'s> {
    Value(Code<'s>),
    /// The name is a parameter, or gets its value in a way that is not followed.
    Unknown,
}

impl<'a> Sources<'a> {
    /// Takes each file's name and text, and the macros that the user defined.
    pub fn new(files: impl Iterator<Item = (&'a str, &'a str)>, defines: &'a [(String, String)]) -> Self {
        let files: Vec<_> = files.map(|(name, text)| File { name, tokens: cpp::tokens(text) }).collect();
        let given = defines.iter().map(|(name, value)| (name.as_str(), cpp::tokens(value)));
        let defined = files.iter().flat_map(|file| &file.tokens).filter_map(macro_of);
        let macros = given.chain(defined).collect();
        Self { files, macros }
    }

    /// Lists what a name, or a member such as `block.x`, may stand for. A macro may have several definitions, under
    /// conditions that are not evaluated.
    pub(super) fn definitions(&self, path: &[&str], at: Position) -> Vec<Code<'_>> {
        let macros = self.macros.iter().filter(|(name, _)| path == [*name]);
        let macros: Vec<_> = macros.map(|(_, tokens)| Code { tokens, at }).collect();
        if !macros.is_empty() {
            return macros;
        }
        let others = self.files.iter().enumerate().filter(|(file, _)| *file != at.file);
        let ends = others.map(|(file, other)| Position { file, token: other.tokens.len() });
        match [at].into_iter().chain(ends).find_map(|from| self.last_mention(path, from)) {
            Some(Mention::Value(code)) => vec![code],
            _ => Vec::new(),
        }
    }

    /// Searches backwards, and skips the blocks and parentheses that have closed, but for those that head an open block.
    fn last_mention(&self, path: &[&str], from: Position) -> Option<Mention<'_>> {
        let tokens = &self.files[from.file].tokens;
        let mut closed = 0u32;
        let mut is_in_head = false;
        for index in (0..from.token).rev() {
            match tokens[index].text {
                "{" if closed == 0 => is_in_head = true,
                ")" | "(" if is_in_head && closed == 0 => is_in_head = tokens[index].text == ")",
                ";" if closed == 0 => is_in_head = false,
                "}" | ")" => closed += 1,
                "{" | "(" => closed = closed.saturating_sub(1),
                _ if closed == 0 && starts_with(&tokens[index..], path) => {
                    let found = mention(tokens, Position { token: index, ..from }, path.len());
                    if found.is_some() {
                        return found;
                    }
                }
                _ => {}
            }
        }
        None
    }
}

/// Reads the code around a name of `length` tokens. Returns `None` if that only uses the name.
fn mention<'s>(tokens: &'s [Token<'s>], at: Position, length: usize) -> Option<Mention<'s>> {
    let before = at.token.checked_sub(1).map(|index| tokens[index]);
    if before.is_some_and(|before| [".", ">"].contains(&before.text)) {
        return None;
    }
    let is_declared = before.is_some_and(|before| before.kind == Kind::Word && before.text != "return");
    let after = &tokens[at.token + length..];
    match (after.first()?.text, after.get(1)?.text) {
        ("=", "=") => None,
        ("=", _) => Some(Mention::Value(Code { tokens: first_item(&after[1..]), at })),
        ("(" | "{", _) if is_declared || before.is_some_and(|before| before.text == ",") => {
            Some(Mention::Value(Code { tokens: &after[..group_length(after)?], at }))
        }
        ("," | ")" | ";" | ":", _) if is_declared => Some(Mention::Unknown),
        _ => None,
    }
}

fn macro_of<'a>(directive: &Token<'a>) -> Option<(&'a str, Vec<Token<'a>>)> {
    let rest = directive.text.strip_prefix('#')?.trim_start().strip_prefix("define")?.trim_start();
    let name = cpp::words(rest).next()?;
    let body = rest.strip_prefix(name).filter(|body| !body.starts_with('('))?;
    let mut tokens = cpp::tokens(body);
    tokens.retain(|token| token.text != "\\");
    Some((name, tokens))
}

pub(super) fn starts_with(tokens: &[Token], texts: &[&str]) -> bool {
    tokens.len() >= texts.len() && tokens.iter().zip(texts).all(|(token, text)| token.text == *text)
}

/// Returns the number of tokens from an opening bracket up to and with the one that closes it.
pub(super) fn group_length(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    let last = tokens.iter().position(|token| {
        depth += nesting(token);
        depth <= 0
    });
    last.filter(|&last| last > 0).map(|last| last + 1)
}

/// Splits a list at the commas that are in no brackets.
pub(super) fn items<'s>(mut tokens: &'s [Token<'s>]) -> Vec<&'s [Token<'s>]> {
    let mut items = Vec::new();
    while !tokens.is_empty() {
        let item = first_item(tokens);
        items.push(item);
        tokens = tokens.get(item.len() + 1..).unwrap_or_default();
    }
    items
}

fn first_item<'s>(tokens: &'s [Token<'s>]) -> &'s [Token<'s>] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += nesting(token);
        depth < 0 || (depth == 0 && [",", ";"].contains(&token.text))
    });
    &tokens[..end.unwrap_or(tokens.len())]
}

fn nesting(token: &Token) -> i32 {
    match token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}
