//! Reads `args`, as a list or by name, and each form of argument.

use super::reader::{Fields, Reader};
use crate::diagnostic::{Code, Diagnostic, nearest};
use crate::tensor::DType;
use crate::workspace::model::{Arg, Args, Im2col, Member, StructArg, TensorMap, Texture};
use crate::workspace::yaml::{Entry, Kind, Node};
use crate::workspace::{Located, Text, keys};

impl Reader<'_> {
    pub fn args(&mut self, node: &Node) -> Option<Args> {
        let Kind::Map(entries, _) = &node.kind else {
            if let Some(line) = node.scalar().filter(|line| line.contains(',')) {
                let error = Diagnostic::error(Code::InvalidValue, "`args` is a list");
                return self.reject(node.span, error.help(format!("write `[{line}]`")));
            }
            return self.list(node, Self::located_arg).map(Args::Listed);
        };
        if is_one_argument(node) {
            return Some(Args::Listed(vec![self.located_arg(node)?]));
        }
        self.check_member_count(node, entries.len())?;
        // `named_map` does not serve here, since it leaves out `bias: null`.
        let own = self.all_or_nothing(|reader| {
            let named = |entry: &Entry| Some((entry.key.clone(), reader.located_arg(&entry.value)?));
            Some(entries.iter().filter_map(named).collect())
        })?;
        Some(Args::Named { own, inherited: Vec::new() })
    }

    fn located_arg(&mut self, node: &Node) -> Option<Located<Arg>> {
        Some(Located { value: self.arg(node)?, span: node.span })
    }

    fn arg(&mut self, node: &Node) -> Option<Arg> {
        let kinds = Vec::from_iter(keys::ARGUMENT.iter().map(|key| key.name));
        // A key that resembles no kind of argument is taken as a type, which the planner checks.
        let is_type = |entry: &Entry| {
            DType::parse(entry.key.as_str()).is_ok()
                || nearest(entry.key.as_str(), kinds.iter().copied()).is_none()
        };
        match &node.kind {
            Kind::Null if node.span.start == node.span.end => {
                let error = Diagnostic::error(Code::InvalidValue, "this argument is empty");
                self.reject(node.span, error.help("write `null` for a null pointer, or remove the item"))
            }
            Kind::Null => Some(Arg::Null),
            Kind::Scalar { .. } => self.text(node).map(Arg::Bare),
            Kind::Map(entries, _) if !entries.iter().all(is_type) => self.compound_arg(node, &kinds),
            Kind::Map(entries, _) if entries.len() == 1 => {
                Some(Arg::Scalar { dtype: entries[0].key.clone(), value: self.text(&entries[0].value)? })
            }
            _ => self.reject_expecting(node, "one argument, such as `x`, `{i32: n}` or `{struct: [...]}`"),
        }
    }

    /// Reads an argument that is a map with one of `kinds`, such as `struct` or `tensor_map`.
    fn compound_arg(&mut self, node: &Node, kinds: &[&str]) -> Option<Arg> {
        let fields = self.fields(node, "an argument", &[keys::ARGUMENT, keys::ARGUMENT_OPTIONS])?;
        let (kind, value) = self.one_of(&fields, kinds)?;
        if kind != "struct" {
            self.reject_keys(&fields, &["align", "size"], "`struct`");
        }
        if kind != "pointer" {
            self.reject_keys(&fields, &["byte_offset"], "`pointer`");
        }
        Some(match kind {
            "struct" if value.items().is_empty() => {
                return self.reject_expecting(value, "a list of the struct's members");
            }
            "struct" => Arg::Struct(StructArg {
                align: self.optional_text(&fields, "align"),
                size: self.optional_text(&fields, "size"),
                members: self.list(value, Self::member)?,
            }),
            "pointer" => Arg::Pointer {
                byte_offset: self.optional_text(&fields, "byte_offset"),
                buffer: self.text(value)?,
            },
            "bytes" => Arg::Bytes(self.hexadecimal(value)?),
            "tensor_map" => Arg::TensorMap(self.tensor_map(value)?),
            "triton_descriptor" => Arg::TritonDescriptor(self.tensor_map(value)?),
            "texture" | "surface" => Arg::Texture(self.texture(value, kind == "surface")?),
            "text" => Arg::Text(self.text(value)?),
            "constexpr" => Arg::Constexpr(self.text(value)?),
            "tuple" => Arg::Tuple(self.tuple(value)?),
            _ => Arg::NumbaArray(self.text(value)?),
        })
    }

    fn tuple(&mut self, node: &Node) -> Option<Vec<(Option<Text>, Located<Arg>)>> {
        let Kind::Map(entries, _) = &node.kind else {
            return self.list(node, |reader, item| Some((None, reader.located_arg(item)?)));
        };
        self.check_member_count(node, entries.len())?;
        self.all_or_nothing(|reader| {
            let named = |entry: &Entry| Some((Some(entry.key.clone()), reader.located_arg(&entry.value)?));
            Some(entries.iter().filter_map(named).collect())
        })
    }

    /// Reads a member of a struct, which is an argument that may have `at` beside its own keys.
    fn member(&mut self, node: &Node) -> Option<Member> {
        let (Kind::Map(entries, style), Some(at)) = (&node.kind, node.child("at")) else {
            return Some(Member { at: None, arg: self.located_arg(node)? });
        };
        let others = Vec::from_iter(entries.iter().filter(|entry| entry.key.as_str() != "at").cloned());
        if others.is_empty() {
            let error = Diagnostic::error(Code::MissingKey, "this member has an offset and no value");
            return self.reject(node.span, error.help("write `{at: 8, i32: n}` or `{at: 8, pointer: x}`"));
        }
        let at = if at.is_null() { None } else { Some(self.text(at)?) };
        Some(Member { at, arg: self.located_arg(&Node { kind: Kind::Map(others, *style), ..*node })? })
    }

    fn hexadecimal(&mut self, node: &Node) -> Option<Vec<u8>> {
        let text = self.text(node)?;
        let groups = text.as_str().split(|c: char| c.is_whitespace() || c == '_');
        let digits = groups.flat_map(|group| group.trim_start_matches("0x").chars()).map(|c| c.to_digit(16));
        match digits.collect::<Option<Vec<_>>>() {
            Some(digits) if !digits.is_empty() && digits.len().is_multiple_of(2) => {
                Some(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
            }
            _ => self.reject_expecting(node, "two hexadecimal digits for each byte"),
        }
    }

    fn tensor_map(&mut self, node: &Node) -> Option<Box<TensorMap>> {
        let (fields, buffer) = match node.scalar() {
            Some(_) => (Fields::none(node.span), self.text(node)),
            None => {
                let fields = self.fields(node, "a tensor map", &[keys::TENSOR_MAP])?;
                let buffer = self.required_text(&fields, "buffer");
                (fields, buffer)
            }
        };
        Some(Box::new(TensorMap {
            takes_rank_of_box: false,
            layout: None,
            box_shape: self.optional(&fields, "box", Self::numbers),
            dtype: self.optional_text(&fields, "type"),
            element_strides: self.optional(&fields, "element_strides", Self::numbers),
            swizzle: self.optional_text(&fields, "swizzle"),
            interleave: self.optional_text(&fields, "interleave"),
            l2_promotion: self.optional_text(&fields, "l2_promotion"),
            nan_fill: self.optional(&fields, "oob_fill", |reader, node| {
                Some(Located { value: reader.word(node, keys::OOB_FILLS)? == "nan", span: node.span })
            }),
            swizzle_atom: self.optional_text(&fields, "swizzle_atom"),
            im2col: self.optional(&fields, "im2col", Self::im2col),
            buffer: buffer?,
        }))
    }

    fn im2col(&mut self, node: &Node) -> Option<Located<Im2col>> {
        let fields = self.fields(node, "`im2col`", &[keys::IM2COL])?;
        let (channels, pixels) =
            (self.required_text(&fields, "channels"), self.required_text(&fields, "pixels"));
        let lower_corner = self.optional(&fields, "lower_corner", Self::numbers);
        let upper_corner = self.optional(&fields, "upper_corner", Self::numbers);
        let value = Im2col { channels: channels?, pixels: pixels?, lower_corner, upper_corner };
        Some(Located { value, span: node.span })
    }

    fn texture(&mut self, node: &Node, is_surface: bool) -> Option<Box<Texture>> {
        let fields = match node.scalar() {
            Some(_) => Fields::none(node.span),
            None if is_surface => self.fields(node, "a surface", &[keys::TEXELS])?,
            None => self.fields(node, "a texture", &[keys::TEXELS, keys::SAMPLING])?,
        };
        let buffer =
            if node.scalar().is_some() { self.text(node) } else { self.required_text(&fields, "buffer") };
        let mut word = |key, words| self.optional(&fields, key, |reader, node| reader.word(node, words));
        let layout = word("layout", keys::TEXTURE_LAYOUTS).unwrap_or("plain");
        let is_linear = word("filter", keys::FILTERS).map(|filter| filter == "linear");
        let has_normalized_values = word("read", keys::READ_MODES) == Some("normalized");
        let address = self.optional(&fields, "address", |reader, node| match node.items().len() {
            4.. => reader.reject_expecting(node, "at most three modes"),
            _ => reader.list(node, |reader, node| reader.word(node, keys::ADDRESS_MODES)),
        });
        Some(Box::new(Texture {
            is_surface,
            channels: self.optional_text(&fields, "channels"),
            layout,
            is_linear,
            address: address.unwrap_or_default(),
            border: self.optional(&fields, "border", Self::numbers),
            has_normalized_coordinates: self.optional(&fields, "normalized", Self::boolean),
            has_normalized_values,
            buffer: buffer?,
        }))
    }
}

/// Returns whether a map is the only argument, as in `args: {struct: [...]}`, and not a map of names. The planner
/// decides about `args: {i32: n}`, since it knows the parameters' names.
fn is_one_argument(node: &Node) -> bool {
    let [only] = node.entries() else { return node.child("struct").is_some() };
    match only.key.as_str() {
        "struct" | "bytes" | "triton_descriptor" | "numba_array" => true,
        // A parameter may well be called `tensor_map`, and its value then says so again.
        "tensor_map" => only.value.child("tensor_map").is_none(),
        "texture" | "surface" => only.value.child("buffer").is_some(),
        key => key.contains("${"),
    }
}
