//! Writes the references by which shell code reads its values from the environment.
//!
//! One form of reference works wherever the shell expands variables. It does not in single quotes or in a quoted
//! here-document, so a parser finds those, and the code that is meant for a second shell. No value is ever put into the
//! code itself.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use tree_sitter::{Node, Parser};

use crate::text::base_name;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// Text without these characters cannot make a shell start a further command, or write a file.
const OPERATORS: [char; 10] = ['$', '`', ';', '&', '|', '<', '>', '(', ')', '\n'];
const DOCUMENT_SPECIALS: [char; 3] = ['\\', '$', '`'];
const END_OF_DOCUMENT: &str = "KLAB_END_OF_DOCUMENT";

/// The place of a value in some code, which has the variable's bare name there.
pub struct Placeholder<'a> {
    pub range: Range<usize>,
    pub variable: String,
    pub value: &'a str,
}

/// The text that replaces each range of the code, by the range's start and end.
type Edits = BTreeMap<(usize, usize), String>;

/// Returns `code` with a reference to its variable in the place of each placeholder.
pub fn fill_in(code: &str, placeholders: &[Placeholder]) -> io::Result<String> {
    let mut edits = Edits::new();
    if !placeholders.is_empty() {
        add_references(code, 0..code.len(), &Vec::from_iter(placeholders), &mut edits)?;
    }
    let mut filled = String::new();
    let mut copied = 0;
    for ((start, end), text) in edits {
        filled += &code[copied.min(start)..start];
        filled += &text;
        copied = end;
    }
    Ok(filled + &code[copied..])
}

/// Adds the edits for these placeholders, which lie in the part of `code` that one shell reads.
fn add_references(
    code: &str,
    script: Range<usize>,
    placeholders: &[&Placeholder],
    edits: &mut Edits,
) -> io::Result<()> {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .map_err(|error| io::Error::other(error.to_string()))?;
    // Blanks stand for what comes before the script, so that every offset is one in `code`.
    let tree = parser.parse(" ".repeat(script.start) + &code[script], None);
    let root = tree.as_ref().ok_or_else(|| io::Error::other("it cannot be parsed"))?.root_node();
    for placeholder in placeholders {
        let Placeholder { range, variable, value } = placeholder;
        let node = root.descendant_for_byte_range(range.start, range.end).unwrap_or(root);
        if let Some(nested) = nested_script(code, node, value) {
            let mut inner = Edits::new();
            add_references(code, nested.range, &[placeholder], &mut inner)?;
            edits.extend(inner.into_iter().map(|(range, text)| (range, escaped(&text, nested.specials))));
            continue;
        }
        if is_in_arithmetic(node) {
            // Bash would evaluate the text, and run any command in a subscript.
            return Err(io::Error::other(format!("`$((...))` needs a number, and is given `{value}`")));
        }
        if let Some(document) = QuotedDocument::with_body(code, node) {
            document.unquote(code, edits);
        }
        let reference = match node.kind() {
            "raw_string" | "ansi_c_string" => format!("'\"${{{variable}}}\"'"),
            // `$0` is always set. Inside its braces, the quotes mean the same whether or not others are open.
            _ => format!("${{0+\"${{{variable}?}}\"}}"),
        };
        edits.insert((range.start, range.end), reference);
    }
    Ok(())
}

fn is_in_arithmetic(node: Node) -> bool {
    let mut kinds = std::iter::successors(Some(node), Node::parent).map(|node| node.kind());
    kinds.find(|kind| ["arithmetic_expansion", "command_substitution"].contains(kind))
        == Some("arithmetic_expansion")
}

/// Code that one shell hands to another, as with `sh -c`.
struct NestedScript {
    range: Range<usize>,
    /// The characters that the first shell would act on there, unless they are escaped.
    specials: &'static [char],
}

/// Returns the nested script that `node` is text of, if the second shell should read the value itself.
fn nested_script(code: &str, node: Node, value: &str) -> Option<NestedScript> {
    let is_content = ["heredoc_content", "string_content"].contains(&node.kind());
    let node = if is_content { node.parent()? } else { node };
    let specials: &[char] = match node.kind() {
        "heredoc_body" => {
            let statement = node.parent()?.parent()?.child_by_field_name("body")?;
            let words: Vec<_> = code[statement.byte_range()].split_whitespace().collect();
            let is_quoted = QuotedDocument::with_body(code, node).is_some();
            let specials: &[char] = if is_quoted { &[] } else { &DOCUMENT_SPECIALS };
            return ends_with_shell(&words).then(|| NestedScript { range: node.byte_range(), specials });
        }
        // Other values reach `sh -c` as they are, so that it can split a list of flags into words.
        _ if !value.contains(OPERATORS) => return None,
        "raw_string" => &[],
        "string" => &['\\', '$', '`', '"'],
        _ => return None,
    };
    let words: Vec<_> = code[node.parent()?.start_byte()..node.start_byte()].split_whitespace().collect();
    let last = *words.last()?;
    let is_code = ["eval", "trap"].contains(&last)
        || (last.starts_with('-') && last.contains('c') && ends_with_shell(&words));
    is_code.then(|| NestedScript { range: node.start_byte() + 1..node.end_byte() - 1, specials })
}

fn escaped(text: &str, specials: &[char]) -> String {
    text.chars().flat_map(|c| specials.contains(&c).then_some('\\').into_iter().chain([c])).collect()
}

/// Returns whether the words end with the name of a shell, and then only its options.
fn ends_with_shell(words: &[&str]) -> bool {
    let program = words.iter().rfind(|word| !word.starts_with('-') && **word != "pipefail");
    program.is_some_and(|path| SHELLS.contains(&base_name(path)))
}

/// A here-document such as `<<'EOF'`, in which the shell expands nothing.
struct QuotedDocument {
    delimiters: [Range<usize>; 2],
    body: Range<usize>,
}

impl QuotedDocument {
    fn with_body(code: &str, body: Node) -> Option<Self> {
        let redirect = body.parent().filter(|_| body.kind() == "heredoc_body")?;
        let find = |kind| redirect.children(&mut redirect.walk()).find(|child| child.kind() == kind);
        let delimiters = [find("heredoc_start")?.byte_range(), find("heredoc_end")?.byte_range()];
        let is_quoted = code[delimiters[0].clone()].contains(['\'', '"', '\\']);
        is_quoted.then(|| Self { delimiters, body: body.byte_range() })
    }

    /// Turns it into an unquoted document with the same text.
    fn unquote(self, code: &str, edits: &mut Edits) {
        for delimiter in self.delimiters {
            edits.insert((delimiter.start, delimiter.end), END_OF_DOCUMENT.into());
        }
        for (offset, special) in code[self.body.clone()].match_indices(DOCUMENT_SPECIALS) {
            let at = self.body.start + offset;
            edits.insert((at, at + 1), format!("\\{special}"));
        }
    }
}
