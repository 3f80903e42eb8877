//! Finds the bytes of what the YAML parser reports, by following it through the text.
//!
//! serde_yaml gives values in the order of the file but no positions. The cursor never judges syntax: it is told what
//! comes next, and only steps over it.

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    pub at: usize,
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_blank(c: char) -> bool {
    c == ' ' || c == '\t' || is_break(c)
}

fn ends_word(c: char) -> bool {
    is_blank(c) || ",[]{}:".contains(c)
}

impl<'a> Cursor<'a> {
    /// Starts past any directives and `---`.
    pub fn new(text: &'a str, at: usize) -> Self {
        let mut cursor = Self { text, at };
        while cursor.eat("%") {
            cursor.take_until(is_break);
        }
        cursor.eat_indicator("---");
        cursor
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(stop).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Steps over white space and comments.
    pub fn skip_blanks(&mut self) {
        loop {
            self.take_until(|c| !is_blank(c));
            if !self.rest().starts_with('#') {
                return;
            }
            self.take_until(is_break);
        }
    }

    /// Steps over `mark` if it comes next, and otherwise stays.
    pub fn eat(&mut self, mark: &str) -> bool {
        let mut ahead = *self;
        ahead.skip_blanks();
        let found = ahead.rest().starts_with(mark);
        if found {
            self.at = ahead.at + mark.len();
        }
        found
    }

    /// As `eat`, for a mark that counts only before a blank.
    fn eat_indicator(&mut self, mark: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.eat(mark) && ahead.rest().chars().next().is_none_or(is_blank);
        if found {
            *self = ahead;
        }
        found
    }

    /// Steps over a node's tag and anchor, and gives the anchor's name.
    pub fn properties(&mut self) -> Option<&'a str> {
        let mut anchor = None;
        loop {
            if self.eat("&") {
                anchor = Some(self.take_until(ends_word));
            } else if self.eat("!") {
                self.take_until(is_blank);
            } else if !self.eat_indicator("?") {
                return anchor;
            }
        }
    }

    /// Steps over `*name`, unless it is the key that follows an empty value.
    pub fn alias(&mut self, is_key: bool) -> Option<&'a str> {
        let mut ahead = *self;
        let name = ahead.eat("*").then(|| ahead.take_until(ends_word))?;
        (is_key || !ahead.clone().eat(":")).then(|| *self = ahead)?;
        Some(name)
    }

    /// Steps over a null that is spelt out.
    pub fn null(&mut self, is_key: bool) -> bool {
        let mut ahead = *self;
        ahead.skip_blanks();
        let spelt = matches!(ahead.take_until(ends_word), "null" | "Null" | "NULL" | "~");
        let found = spelt && (is_key || !ahead.clone().eat(":"));
        if found {
            *self = ahead;
        }
        found
    }

    /// Steps over a number or a boolean, and gives it as it was spelt.
    pub fn word(&mut self) -> &'a str {
        self.take_until(ends_word).trim_matches(['"', '\''])
    }

    /// Steps over a string that reads as `value`, and says whether it is quoted or a block.
    pub fn string(&mut self, value: &str) -> bool {
        match self.rest().chars().next() {
            Some(quote @ ('"' | '\'')) => self.quoted(quote),
            Some('|' | '>') => {
                self.take_until(is_break);
                self.folded(value);
            }
            _ => {
                self.folded(value);
                return false;
            }
        }
        true
    }

    fn quoted(&mut self, quote: char) {
        let mut inside = self.rest().char_indices().skip(1).peekable();
        while let Some((index, c)) = inside.next() {
            let escapes = match quote {
                '"' => c == '\\',
                _ => c == quote && inside.peek().is_some_and(|(_, next)| *next == quote),
            };
            if escapes {
                inside.next();
            } else if c == quote {
                self.at += index + 1;
                return;
            }
        }
    }

    /// Folding and indentation change only the blanks, so the other characters can be counted.
    fn folded(&mut self, value: &str) {
        let count = value.chars().filter(|c| !is_blank(*c)).count();
        let last = self.rest().char_indices().filter(|(_, c)| !is_blank(*c)).take(count).last();
        self.at += last.map_or(0, |(index, c)| index + c.len_utf8());
    }
}
