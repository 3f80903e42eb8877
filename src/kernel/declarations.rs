//! Finds the names and types that a kernel's source gives its parameters. Compilers leave the names out of PTX.
//!
//! The line info says where each kernel is defined, and its parameter list is read there. Without line info, all
//! definitions of that name have to agree. The source is not preprocessed, and a wrong name would pass a wrong argument,
//! so a list that leaves a doubt gives no names.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;

use super::cpp::{self, Kind, Token, split_list};
use super::{Artifact, Declaration, Entry, Param, line_info, names};
use crate::diagnostic::Place;

/// The declaration of each parameter of a kernel. One that has no name is `None`.
type ParameterList = Vec<Option<Declaration>>;

/// Words that are part of a type, but do not make one.
const QUALIFIERS: [&str; 11] = [
    "const",
    "volatile",
    "struct",
    "class",
    "enum",
    "union",
    "typename",
    "restrict",
    "__restrict",
    "__restrict__",
    "__grid_constant__",
];
const BUILT_IN_TYPES: [&str; 10] =
    ["void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"];

impl Artifact {
    /// Returns where the source defines each entry, by its symbol. It is empty unless klab compiled the source.
    pub fn definitions(&self) -> HashMap<String, Place> {
        let Some(ptx) = self.ptx.as_ref().filter(|_| !self.sources.is_empty()) else { return HashMap::new() };
        line_info::definitions(&ptx.text())
            .into_iter()
            .map(|(symbol, place)| (symbol.into(), place))
            .collect()
    }

    /// Gives each parameter its declaration, if that is in one of `sources`.
    pub fn with_declarations(mut self) -> Self {
        // The sources of a Triton kernel are not C++.
        if self.hints.as_ref().is_some_and(|hints| hints.jit_parameters.is_some()) {
            return self;
        }
        let places = self.definitions();
        let texts: Vec<_> = self.sources.iter().map(|source| source.text()).collect();
        let tokens = vec![OnceCell::new(); texts.len()];
        for entry in &mut self.entries {
            let name = names::base(&entry.display);
            let place = places.get(&entry.name);
            let mut lists = Vec::new();
            for (index, source) in self.sources.iter().enumerate() {
                // A record's files may lie in another folder than the one that they were compiled in.
                let may_define = match place {
                    Some(place) => Path::new(&place.file).file_name() == Path::new(&source.name).file_name(),
                    None => texts[index].contains(&name),
                };
                if may_define {
                    let tokens = tokens[index].get_or_init(|| cpp::tokens(&texts[index]));
                    lists.extend(parameter_lists(tokens, &name, place.map(|place| place.line)));
                }
            }
            // A parameter without a name may be a macro for several.
            lists.retain(|list| {
                list.as_ref().is_none_or(|list| list.len() == entry.params.len() || list.contains(&None))
            });
            lists.dedup();
            if let [Some(list)] = &lists[..]
                && list.len() == entry.params.len()
            {
                for (param, declaration) in entry.params.iter_mut().zip(list) {
                    param.declaration.clone_from(declaration);
                }
            }
        }
        self
    }

    /// Returns the names of an entry's parameters, if the source or the image has any. One that has none is called `param_N`.
    pub fn parameter_names(&self, entry: &Entry) -> Option<Vec<String>> {
        let is_declared = entry.params.iter().any(|param| param.declaration.is_some());
        if !is_declared
            && !entry.params.is_empty()
            && entry.params.iter().all(|param| is_numbered(&param.name))
        {
            return None;
        }
        let name = |(index, param): (usize, &Param)| match &param.declaration {
            None if is_declared => format!("param_{index}"),
            _ => param.source_name().into(),
        };
        Some(entry.params.iter().enumerate().map(name).collect())
    }
}

/// Returns whether a name is one that a compiler made up, such as `saxpy_param_0`.
fn is_numbered(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < name.len() && stem.ends_with("param_")
}

/// Reads each definition of the kernel `name`, or only those on `line`. A list with a directive in it is `None`.
fn parameter_lists(tokens: &[Token], name: &str, line: Option<u32>) -> Vec<Option<ParameterList>> {
    let is_end = |token: &&Token| [";", "{", "}"].contains(&token.text);
    let is_kernel = |at: usize| match line {
        Some(line) => tokens[at].line == line,
        // Libraries write `__global__` through a macro, such as `CUTLASS_GLOBAL`.
        None => (tokens[..at].iter().rev().take_while(|token| !is_end(token)))
            .any(|token| token.text == "__global__" || token.text.ends_with("GLOBAL")),
    };
    let definition = |at: usize| {
        let mut rest = &tokens[at + 1..];
        if rest.first()?.text == "<" {
            rest = split_list(rest)?.1;
        }
        let (list, after) = split_list(rest).filter(|_| rest[0].text == "(")?;
        let is_plain = list.iter().copied().flatten().all(|token| token.kind != Kind::Directive);
        (after.iter().find(is_end)?.text == "{")
            .then(|| is_plain.then(|| list.into_iter().map(declaration).collect()))
    };
    (0..tokens.len()).filter(|&at| tokens[at].text == name && is_kernel(at)).filter_map(definition).collect()
}

/// Reads one parameter, such as `const float* __restrict__ x` or `int sizes[3] = nullptr`.
fn declaration(tokens: &[Token]) -> Option<Declaration> {
    let mut tokens = tokens.split(|token| token.text == "=").next()?;
    let mut suffix = "";
    if let Some(attribute) = tokens.iter().rposition(|token| token.text == "__attribute__")
        && split_list(&tokens[attribute + 1..])?.1.is_empty()
    {
        tokens = &tokens[..attribute];
    }
    // In `float (*rows)[16]`, the name is inside the parentheses.
    if let Some(open) =
        tokens.windows(4).position(|four| [0, 1, 3].map(|at| four[at].text) == ["(", "*", ")"])
    {
        let ty = tokens.iter().enumerate().filter(|(at, _)| *at != open + 2).map(|(_, token)| token);
        return Some(Declaration { name: tokens[open + 2].text.into(), ty: spelling(ty) });
    }
    while tokens.last()?.text == "]" {
        tokens = &tokens[..tokens.iter().rposition(|token| token.text == "[")?];
        suffix = "*";
    }
    let (name, ty) = tokens.split_last()?;
    let is_qualifier = |token: &Token| QUALIFIERS.contains(&token.text);
    let is_name = name.kind == Kind::Word && !is_qualifier(name) && !BUILT_IN_TYPES.contains(&name.text);
    if !is_name || ty.iter().all(is_qualifier) || [":", "."].contains(&ty.last()?.text) {
        return None;
    }
    Some(Declaration { name: name.text.into(), ty: spelling(ty.iter()) + suffix })
}

/// Joins the tokens of a type, without the qualifiers that say nothing of its value.
fn spelling<'a>(tokens: impl Iterator<Item = &'a Token<'a>>) -> String {
    let mut spelled = String::new();
    for token in tokens.filter(|token| token.text == "const" || !QUALIFIERS.contains(&token.text)) {
        if token.kind == Kind::Word && spelled.ends_with(|c: char| c.is_alphanumeric() || "_*,>]".contains(c))
        {
            spelled.push(' ');
        }
        spelled += token.text;
    }
    spelled
}

#[cfg(test)]
mod tests {
    use crate::kernel::{Artifact, SourceFile, from_ptx};

    /// Returns a file with a kernel `k` of two parameters, whose line info may say that `source` defines it on some line.
    fn compiled(source: &str, line: Option<u32>) -> Artifact {
        let location = line.map(|line| format!(".loc 1 {line} 0")).unwrap_or_default();
        let ptx = format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n.file 1 \"/src/k.cu\"\n\
             .entry _ZN2ns1kILi4EEEvPfi(\n.param .u64 k_param_0, .param .u32 k_param_1) {{\n{location}\nret;\n}}"
        );
        let sources = vec![SourceFile::new("k.cu", source)];
        Artifact { sources, ..from_ptx("k.ptx", ptx.as_bytes()).unwrap() }.with_declarations()
    }

    fn names(source: &str, line: Option<u32>) -> Option<String> {
        let artifact = compiled(source, line);
        artifact.parameter_names(&artifact.entries[0]).map(|names| names.join(" "))
    }

    #[test]
    fn each_kind_of_declaration_gives_its_name() {
        for (list, wanted) in [
            ("const float* __restrict__ x, unsigned int n = max(1, 2)", Some("x n")),
            ("Tile<Pair<T, (2 > 1)>>::Ptr x /* , y */, // z,\n std::size_t n", Some("x n")),
            ("float (*x)[16], int n[N < 2]", Some("x n")),
            ("void (*x)(int a, int b), [[maybe_unused]] long long n", Some("x n")),
            ("const __grid_constant__ Map x, int n __attribute__((unused))", Some("x n")),
            ("float* const, int n", Some("param_0 n")),
            ("float* x, unsigned int", Some("x param_1")),
            ("const ns::Thing, struct Other", None),
            ("BOTH", None),
            ("float* x, Rest... rest", Some("x param_1")),
            ("float* x,\n#if A\nint n\n#else\nint m\n#endif\n", None),
        ] {
            let source = format!("template <int N> __global__ void __launch_bounds__(N, 1) k({list}) {{}}");
            for line in [Some(1), None] {
                assert_eq!(names(&source, line).as_deref(), wanted, "{list}");
            }
        }
    }

    #[test]
    fn a_type_is_as_it_is_written() {
        let params = compiled("__global__ void k(const T *__restrict__ x, unsigned int n[2]) {}", None)
            .entries
            .remove(0)
            .params;
        let types: Vec<_> = params.into_iter().map(|param| param.declaration.unwrap().ty).collect();
        assert_eq!(types, ["const T*", "unsigned int*"]);
    }

    #[test]
    fn only_the_kernels_own_definition_counts() {
        let others = "__global__ void k(float* declared, int only);\n// __global__ void k(float* in, int comment) {}\n\
                      auto s = \"__global__ void k(float* in, int text) {}\";\n\
                      void k(float* on, int host) { k<4><<<1'024, 1>>>(on, host); }\n\
                      __global__ void k(float* shorter) {}\n";
        assert_eq!(names(others, None), None);
        assert_eq!(
            names(&format!("{others}__global__ void k<4>(float* x, int n) {{}}"), None).unwrap(),
            "x n"
        );
    }

    #[test]
    fn the_line_info_chooses_among_definitions_that_differ() {
        let source = "#if A\n__global__ void k(float* x, int n)\n#else\n__global__\nvoid k(float* n, int x)\n#endif\n{}";
        let found = [Some(2), Some(5), Some(20), None].map(|line| names(source, line));
        assert_eq!(found, [Some("x n".into()), Some("n x".into()), None, None]);
    }
}
