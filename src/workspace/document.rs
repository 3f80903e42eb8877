//! A workspace's text as values found by path, whether or not they make sense yet.

use std::ops::Range;

use super::yaml::{self, Kind, Node};
use super::{Problems, Source};
use crate::diagnostic::Diagnostic;

/// A path names keys, and positions in lists in decimal: `["args", "1", "f32"]`.
#[derive(Clone, Debug)]
pub struct Document {
    pub(super) source: Source,
    pub(super) root: Node,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found<'a> {
    /// As written, with its quotes or brackets.
    pub text: &'a str,
    /// A scalar without its quotes.
    pub value: Option<&'a str>,
    pub span: Range<usize>,
    pub line: u32,
}

impl Document {
    pub fn parse(file: &str, text: &str) -> Result<Self, Vec<Diagnostic>> {
        let source = Source::new(file, text);
        let mut problems = Problems::default();
        match yaml::parse(&source, &mut problems) {
            Some(root) if problems.errors() == 0 => Ok(Self { source, root }),
            _ => Err(problems.finish(&source)),
        }
    }

    pub fn get(&self, path: &[impl AsRef<str>]) -> Option<Found<'_>> {
        let node = self.root.descend(path)?;
        let line = self.source.line_of(node.span.start) as u32;
        Some(Found {
            text: self.source.slice(node.span),
            value: node.scalar(),
            span: node.span.range(),
            line,
        })
    }

    /// The keys of a map, or the positions of a list.
    pub fn children(&self, path: &[impl AsRef<str>]) -> Vec<String> {
        match self.root.descend(path).map(|node| &node.kind) {
            Some(Kind::Map(entries, _)) => {
                entries.iter().map(|entry| entry.key.as_str().to_owned()).collect()
            }
            Some(Kind::List(items, _)) => (0..items.len()).map(|index| index.to_string()).collect(),
            _ => Vec::new(),
        }
    }

    /// Where a launch key is in force for one step of one variant, or else where to add it for that step alone.
    pub fn launch_path(&self, variant: Option<&str>, step: usize, key: &str) -> Vec<String> {
        let is_set = |path: &Vec<String>| self.root.descend(path).is_some_and(|node| !node.is_null());
        let below = |path: &[String], name: &str| [path, &[name.to_owned()]].concat();
        let variant = variant.map(|name| vec!["variants".to_owned(), name.to_owned()]);
        let scopes: Vec<_> = variant.into_iter().chain([Vec::new()]).collect();
        let steps = scopes.iter().map(|scope| below(scope, "steps")).find(is_set);
        let step = steps.map(|steps| below(&steps, &step.to_string()));
        let paths: Vec<_> = step.iter().chain(&scopes).map(|scope| below(scope, key)).collect();
        paths.iter().find(|path| is_set(path)).unwrap_or(&paths[0]).clone()
    }
}
