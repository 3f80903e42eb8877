//! Splits C++ into tokens, without preprocessing it. That is enough to read a declaration, or to see which words a
//! file uses outside its comments.

use logos::Logos;

/// A word, a literal, a directive, or one character of punctuation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// The line on which the token starts, from 1.
    pub line: u32,
}

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\n\f\v]+")]
pub enum Kind {
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex(r"[0-9]([A-Za-z0-9_.]|'[0-9A-Fa-f])*")]
    #[regex(r#""([^"\\\n]|\\[^\r]|\\\r\n)*""#)]
    #[regex(r"'([^'\\\n]|\\[^\n])*'")]
    Literal,
    /// A whole preprocessor line, with its continuation lines.
    #[token("#", rest_of_line)]
    Directive,
    #[token("//", rest_of_line)]
    #[token("/*", rest_of_comment)]
    Comment,
    Punctuation,
}

fn rest_of_line(lexer: &mut logos::Lexer<Kind>) {
    let rest = lexer.remainder();
    let mut ends = rest.match_indices('\n').map(|(at, _)| at);
    lexer.bump(ends.find(|&at| !rest[..at].trim_end_matches('\r').ends_with('\\')).unwrap_or(rest.len()));
}

fn rest_of_comment(lexer: &mut logos::Lexer<Kind>) {
    let rest = lexer.remainder();
    lexer.bump(rest.find("*/").map_or(rest.len(), |at| at + 2));
}

/// Lists the tokens of a file, except its comments.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    for (kind, span) in Kind::lexer(text).spanned() {
        line += text.as_bytes()[counted..span.start].iter().filter(|&&byte| byte == b'\n').count() as u32;
        counted = span.start;
        let kind = kind.unwrap_or(Kind::Punctuation);
        if kind != Kind::Comment {
            tokens.push(Token { kind, text: text.get(span).unwrap_or_default(), line });
        }
    }
    tokens
}

/// Splits the list that `tokens` opens at its commas. Returns its items, and the tokens after it.
pub fn split_list<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Vec<&'t [Token<'a>]>, &'t [Token<'a>])> {
    let mut open = Vec::new();
    let mut items = Vec::new();
    let mut start = 1;
    for (at, token) in tokens.iter().enumerate() {
        match token.text {
            "(" | "[" | "{" => open.push(token.text),
            // Within inner brackets, these may be operators, and no comma counts anyway.
            "<" if open.len() < 2 || open.last() == Some(&"<") => open.push(token.text),
            ">" if open.last() != Some(&"<") => {}
            ")" | "]" | "}" | ">" => {
                open.pop();
            }
            "," if open.len() == 1 => {
                items.push(&tokens[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        if open.is_empty() {
            items.push(tokens.get(start..at)?);
            return Some((items, &tokens[at + 1..]));
        }
    }
    None
}

/// Lists the runs of letters, digits and underscores in any text.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_literals_and_directives_hide_what_is_in_them() {
        let text = "a /* b\n*/ / \"c\\\"//\" '}' 1'0 // d \\\ne\n#define f \\\r\n g\né{";
        let found: Vec<_> = tokens(text).iter().map(|token| (token.text, token.line)).collect();
        let expected = [
            ("a", 1),
            ("/", 2),
            ("\"c\\\"//\"", 2),
            ("'}'", 2),
            ("1'0", 2),
            ("#define f \\\r\n g", 4),
            ("é", 6),
            ("{", 6),
        ];
        assert_eq!(found, expected);
    }
}
