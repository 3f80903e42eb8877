//! Joins the PTX of source files that were compiled with `-rdc`, as the device linker joins their machine code.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::ptx::{self, Linkage};
use crate::diagnostic::Failure;

/// The start of the labels under which nvcc keeps the names of inlined functions. Each module counts them from 0.
const FUNCTION_NAME_LABEL: &str = "$L__info_string";

/// A function or a variable at the top level of a module, as it stands in the linked one.
struct Declaration {
    name: String,
    is_definition: bool,
    text: String,
    /// A function's text without its body.
    prototype: Option<String>,
}

/// What to keep of the modules after the first.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    All,
    /// Only what the first module needs. Their other kernels are then no entries, and need not link themselves.
    Needed,
}

/// Returns the modules as one. Of the definitions of one visible name, it keeps the one that is not weak, or else the first.
pub fn link(texts: &[String], keep: Keep) -> Result<String, Failure> {
    if let [only] = texts {
        return Ok(only.clone());
    }
    let mut modules = Vec::new();
    for text in texts {
        modules.push(ptx::parse("the PTX to link", text).map_err(|error| *error)?);
    }
    let units = Unit::all(&modules);
    let mut declarations: Vec<_> =
        units.iter().zip(&modules).flat_map(|(unit, module)| unit.declarations(module)).collect();
    override_weak(&mut declarations);
    if keep == Keep::Needed {
        let needed = needed_by(&declarations, &units[0].declarations(&modules[0]));
        declarations.retain(|declaration| needed.contains(&declaration.name));
    }
    let mut definitions = HashMap::new();
    for declaration in declarations.iter().filter(|declaration| declaration.is_definition) {
        definitions.entry(&declaration.name).or_insert(declaration);
    }

    let mut linked = header(&modules);
    let (mut declared, mut defined) = (HashSet::new(), HashSet::new());
    for declaration in &declarations {
        let name = &declaration.name;
        let definition = definitions.get(name).copied().unwrap_or(declaration);
        let is_first_mention = declared.insert(name);
        // A name has to be declared before its use, and with the linkage of its definition.
        match &definition.prototype {
            Some(prototype) if !declaration.is_definition && is_first_mention => linked += prototype,
            Some(_) if !declaration.is_definition => {}
            _ if defined.insert(name) => linked += &definition.text,
            _ => {}
        }
    }
    for (unit, module) in units.iter().zip(&modules) {
        linked += &unit.line_tables(module);
    }
    Ok(linked)
}

/// Makes a weak definition a mere declaration, if its name has another that is not weak.
fn override_weak(declarations: &mut [Declaration]) {
    let is_weak = |declaration: &Declaration| declaration.text.starts_with(".weak");
    let strong = declarations.iter().filter(|declaration| declaration.is_definition && !is_weak(declaration));
    let strong: HashSet<String> = strong.map(|declaration| declaration.name.clone()).collect();
    for declaration in declarations {
        if is_weak(declaration) && strong.contains(&declaration.name) {
            declaration.is_definition = false;
        }
    }
}

fn header(modules: &[ptx::Module]) -> String {
    let (major, minor) = modules.iter().map(|module| module.version).max().unwrap_or_default();
    let capability = |target: &&&str| {
        (target.trim_start_matches("sm_").trim_end_matches(['a', 'f']).parse::<u32>().ok(), target.len())
    };
    let target = modules.iter().flat_map(|module| &module.targets).max_by_key(capability).unwrap_or(&"sm_75");
    format!(".version {major}.{minor}\n.target {target}\n.address_size 64\n")
}

/// Returns the names of `roots`, and of all that their definitions mention in turn.
fn needed_by(declarations: &[Declaration], roots: &[Declaration]) -> HashSet<String> {
    let mut by_name: HashMap<&str, Vec<&Declaration>> = HashMap::new();
    for declaration in declarations {
        by_name.entry(&declaration.name).or_default().push(declaration);
    }
    let mut needed = HashSet::new();
    let mut waiting: Vec<&str> = roots.iter().map(|root| root.name.as_str()).collect();
    while let Some(name) = waiting.pop() {
        for declaration in by_name.remove(name).unwrap_or_default() {
            needed.insert(name.to_owned());
            waiting.extend(declaration.text.split(|c| !is_in_word(c)));
        }
    }
    needed
}

/// How one module's names and file numbers change, so that they differ from those of the others.
struct Unit<'a> {
    index: usize,
    /// The private names that another module has too.
    clashing: HashSet<&'a str>,
    /// What is added to each file's number.
    first_file: u32,
}

impl<'a> Unit<'a> {
    fn all(modules: &[ptx::Module<'a>]) -> Vec<Self> {
        let shared = modules.iter().flat_map(names).filter(|(_, linkage)| *linkage != Linkage::Private);
        let mut taken: HashSet<&str> = shared.map(|(name, _)| name).collect();
        let mut first_file = 0;
        let mut units = Vec::new();
        for (index, module) in modules.iter().enumerate() {
            let private = names(module).filter(|(_, linkage)| *linkage == Linkage::Private);
            let mut clashing: HashSet<&str> = private.map(|(name, _)| name).collect();
            clashing.retain(|name| !taken.insert(name));
            units.push(Self { index, clashing, first_file });
            first_file += module.files.keys().max().unwrap_or(&0);
        }
        units
    }

    /// Lists a module's functions and variables in the order of its text.
    fn declarations(&self, module: &ptx::Module) -> Vec<Declaration> {
        let text = |range: Range<usize>| {
            let text = self.rewrite(&module.text[range]);
            if text.ends_with([';', '}']) { text + "\n" } else { text + ";\n" }
        };
        let mut by_start = BTreeMap::new();
        for variable in &module.variables {
            let range = variable.declaration_span.range();
            by_start.entry(range.start).or_insert(Declaration {
                name: self.rewrite(variable.name),
                is_definition: variable.linkage != Linkage::Extern,
                text: text(range),
                prototype: None,
            });
        }
        for function in &module.functions {
            let header = function.header_span.range();
            let end = function.body_span.map_or(header.end, |body| body.range().end);
            let declaration = Declaration {
                name: self.rewrite(function.name),
                is_definition: function.body.is_some(),
                text: text(header.start..end),
                prototype: Some(text(header.clone())),
            };
            by_start.insert(header.start, declaration);
        }
        by_start.into_values().collect()
    }

    /// Returns the files and the names of inlined functions that a module's line info refers to.
    fn line_tables(&self, module: &ptx::Module) -> String {
        let mut tables = String::new();
        for (number, path) in BTreeMap::from_iter(&module.files) {
            tables += &format!(".file {} \"{}\"\n", self.first_file + number, ptx::escape_path(path));
        }
        for section in module.text.split(".section").skip(1) {
            if section.trim_start().starts_with(".debug_str")
                && let Some((contents, _)) = section.split_once('}')
            {
                tables += &format!(".section{}}}\n", self.rewrite(contents));
            }
        }
        tables
    }

    fn rewrite(&self, text: &str) -> String {
        let mut rewritten = String::with_capacity(text.len());
        let mut previous = "";
        for piece in text.split_inclusive(|c| !is_in_word(c)) {
            let word = piece.trim_end_matches(|c| !is_in_word(c));
            match (previous, word.parse::<u32>()) {
                (".loc" | "inlined_at", Ok(file)) => rewritten += &(self.first_file + file).to_string(),
                _ if self.clashing.contains(word) || word.starts_with(FUNCTION_NAME_LABEL) => {
                    rewritten += &format!("{word}${}", self.index);
                }
                _ => rewritten += word,
            }
            rewritten += &piece[word.len()..];
            if !word.is_empty() {
                previous = word;
            }
        }
        rewritten
    }
}

/// Lists the names at the top level of a module.
fn names<'a>(module: &ptx::Module<'a>) -> impl Iterator<Item = (&'a str, Linkage)> {
    let variables = module.variables.iter().map(|variable| (variable.name, variable.linkage));
    let functions = module.functions.iter().map(|function| {
        let linkage = match module.text[function.header_span.range()].split_whitespace().next() {
            Some(".extern") => Linkage::Extern,
            Some(".visible" | ".weak") => Linkage::Visible,
            _ => Linkage::Private,
        };
        (function.name, linkage)
    });
    variables.chain(functions)
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_overrides_a_weak_one_in_either_order() {
        let module = |linkage: &str, value: u32| {
            format!(
                ".version 7.0\n.target sm_70\n.address_size 64\n{linkage} .global .u32 scale = {value};\n\
                 {linkage} .func (.reg .b32 out) pick() {{ mov.u32 out, {value}; ret; }}\n"
            )
        };
        let (weak, strong) = (module(".weak", 111), module(".visible", 222));
        for texts in [[weak.clone(), strong.clone()], [strong, weak]] {
            let linked = link(&texts, Keep::All).unwrap();
            assert_eq!((linked.matches("111").count(), linked.matches("222").count()), (0, 2), "{linked}");
            ptx::parse("linked", &linked).unwrap();
        }
    }
}
