//! Converts the YAML tree into a `Workspace`. Reading continues after each problem, so that all are reported
//! together.
//!
//! Each method of `Reader` reads the kind of value that it is named after. It returns `None` if the value is
//! malformed, and has then already reported why.

mod allow;
mod args;
mod buffers;
mod generated;
mod launch;
mod reader;
mod steps;
mod sweep;

pub use self::generated::read_generated;
use self::reader::{Fields, Reader};
use super::model::{Layer, MaybeMalformed, Timing, Var, Workspace};
use super::yaml::{self, Kind, Node};
use super::{Problems, Source, Text, keys};
use crate::diagnostic::{Code, Diagnostic};

/// Reads as much of a workspace as it can. The result is usable only if `problems` has no errors.
pub fn read(source: &Source, problems: &mut Problems) -> Option<Workspace> {
    let is_kernel = |extension| source.file.rsplit_once('.').is_some_and(|(_, found)| found == extension);
    if ["ptx", "cu", "cuh", "hip", "py"].into_iter().any(is_kernel) {
        let error = Diagnostic::error(Code::NotAWorkspace, "this is a kernel, not a workspace");
        problems.add(
            Default::default(),
            error.help(format!("`klab new {}` writes a workspace for it", source.file)),
        );
        return None;
    }
    let root = yaml::parse(source, problems)?;
    Reader { problems, dropped: 0 }.workspace(source, &root)
}

impl Reader<'_> {
    fn workspace(&mut self, source: &Source, root: &Node) -> Option<Workspace> {
        if !matches!(root.kind, Kind::Map(..)) {
            let found = if root.is_null() { "is empty".into() } else { format!("holds {}", root.describe()) };
            let error = Diagnostic::error(
                Code::NotAWorkspace,
                format!("a workspace is a map of `key: value`, and this file {found}"),
            );
            return self.reject(root.span, error.help("`klab new KERNEL` writes one to start from"));
        }
        if let Some(version) = root.child("version").filter(|node| !node.is_null())
            && !matches!(version.scalar(), Some("1" | "1.0"))
        {
            let error = Diagnostic::error(
                Code::UnsupportedVersion,
                format!("this klab reads version 1 of the format, not {}", version.describe()),
            );
            return self.reject(version.span, error.help("update klab"));
        }
        let fields = self.fields(root, "a workspace", keys::TOP)?;
        let top = self.layer(&fields, self.dropped > 0);
        let buffers = match fields.get("buffers") {
            Some(node) => self.named_map(node, |reader, entry| {
                reader.check_name(&entry.key, "buffer");
                Some(reader.all_or_nothing(|reader| reader.buffer(&entry.value)))
            }),
            None => Some(Vec::new()),
        };
        let expect = self.optional(&fields, "expect", |reader, node| {
            reader
                .named_map(node, |reader, entry| reader.all_or_nothing(|reader| reader.expect(&entry.value)))
        });
        let work =
            self.optional(&fields, "work", |reader, node| reader.fields(node, "`work`", &[keys::WORK]));
        let allow = self.optional(&fields, "allow", |reader, node| {
            reader.list(node, |reader, entry| reader.allowance(source, entry))
        });
        Some(Workspace {
            source: source.clone(),
            variants: self.optional(&fields, "variants", Self::variants).unwrap_or_default(),
            expect: expect.unwrap_or_default(),
            work_bytes: work.as_ref().and_then(|work| self.optional_text(work, "bytes")),
            work_flops: work.as_ref().and_then(|work| self.optional_text(work, "flops")),
            timing: self.optional(&fields, "timing", Self::timing).unwrap_or_default(),
            timeout: self.optional(&fields, "timeout", Self::time_limit),
            sweep: self.optional(&fields, "sweep", Self::sweep),
            verify: self.optional(&fields, "verify", Self::verify),
            allow: allow.unwrap_or_default(),
            // If the buffers or the vars cannot be read, every use of one would be reported as a further error.
            buffers: buffers?,
            top: top?,
        })
    }

    fn variants(&mut self, node: &Node) -> Option<Vec<(Text, Layer)>> {
        for entry in node.entries().iter().filter(|entry| entry.value.is_null()) {
            let warning = Diagnostic::warning(
                Code::EmptyVariant,
                format!("the variant `{}` is empty, so it is left out", entry.key.value),
            );
            self.problems.add(entry.key.span, warning.help("write `{}` for a variant that changes nothing"));
        }
        self.named_map(node, |reader, entry| {
            if entry.key.as_str().trim().is_empty() {
                return reader
                    .reject(entry.key.span, Diagnostic::error(Code::InvalidValue, "a variant needs a name"));
            }
            let before = reader.dropped;
            let fields =
                reader.fields(&entry.value, "a variant", &[keys::LAYER, keys::LAUNCH, keys::RIVAL])?;
            let mut layer = reader.layer(&fields, reader.dropped > before)?;
            if fields.get("python").is_some() {
                let launch_keys = Vec::from_iter(keys::LAUNCH.iter().map(|key| key.name).chain(["steps"]));
                reader.reject_keys(&fields, &launch_keys, "a kernel, not with `python`");
                layer.rival = Some(reader.function(&fields)?);
            } else {
                reader.reject_keys(&fields, &["watch", "timeout"], "`python`");
            }
            Some(layer)
        })
    }

    /// Reads the top level or one variant. `has_dropped_key` says that one of its keys was already dropped.
    fn layer(&mut self, fields: &Fields, has_dropped_key: bool) -> Option<Layer> {
        let mut launch = self.launch(fields);
        launch.has_dropped_key |= has_dropped_key;
        let steps = self.optional(fields, "steps", Self::steps);
        launch.has_dropped_key |= steps.is_none() && fields.get("steps").is_some();
        let vars = match fields.get("vars") {
            Some(node) => self.vars(node)?,
            None => Vec::new(),
        };
        Some(Layer { vars, launch, steps, gemm_defaults: None, rival: None })
    }

    fn vars(&mut self, node: &Node) -> Option<Vec<(Text, MaybeMalformed<Var>)>> {
        self.named_map(node, |reader, entry| {
            reader.check_name(&entry.key, "var");
            Some(reader.var(&entry.value))
        })
    }

    fn var(&mut self, node: &Node) -> Option<Var> {
        match node.kind {
            Kind::Map(..) => {
                let fields = self.fields(node, "a text var", &[keys::TEXT])?;
                let (_, text) = self.one_of(&fields, &["text"])?;
                self.text(text).map(Var::Text)
            }
            _ => self.text(node).map(Var::Number),
        }
    }

    /// Reports a name that is not an identifier. Names appear in expressions and become the names of files.
    fn check_name(&mut self, name: &Text, what: &str) {
        let is_word = name.as_str().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || !name.as_str().starts_with(|c: char| !c.is_ascii_digit()) {
            let error = Diagnostic::error(
                Code::InvalidValue,
                format!("`{}` cannot name a {what}", name.value.escape_debug()),
            );
            self.problems.add(
                name.span,
                error.help("use ASCII letters, digits and `_`, and do not start with a digit"),
            );
        }
    }

    fn timing(&mut self, node: &Node) -> Option<Timing> {
        let fields = self.fields(node, "`timing`", &[keys::TIMING])?;
        let mut word = |name, words: &'static [&'static str]| {
            self.optional(&fields, name, |reader, node| reader.word(node, words))
        };
        Some(Timing {
            cache: word("cache", keys::CACHES),
            method: word("method", keys::METHODS),
            warmup: self.optional_text(&fields, "warmup"),
            samples: self.optional_text(&fields, "samples"),
            budget: self.optional(&fields, "budget", Self::time_limit),
            cooldown: self.optional(&fields, "cooldown", Self::duration),
        })
    }
}
