//! Finds the module variables that a kernel uses and the host has to set, with their types.

use std::collections::HashSet;

use super::definitions::Sources;
use crate::kernel::cpp::{Kind, Token};
use crate::kernel::inference::element_type;
use crate::kernel::{Artifact, Entry, Global, names, ptx};
use crate::tensor::DType;

const SPECIFIERS: [&str; 8] =
    ["__constant__", "__device__", "__managed__", "static", "const", "volatile", "extern", "__restrict__"];

/// A `__constant__` variable or a `__device__` pointer, which has no initialiser.
pub struct ModuleVariable<'a> {
    pub global: &'a Global,
    /// The type of its elements or, for a pointer, of what it points to. A struct has none.
    pub dtype: Option<DType>,
    pub is_pointer: bool,
}

pub fn unset_variables<'a>(
    sources: &Sources,
    artifact: &'a Artifact,
    entry: &Entry,
) -> Vec<ModuleVariable<'a>> {
    let mut variables = Vec::new();
    for file in &sources.files {
        let is_end = |token: &Token| [";", "{", "}"].contains(&token.text) || token.kind == Kind::Directive;
        for statement in file.tokens.split(is_end) {
            let has = |text| statement.iter().any(|token| token.text == text);
            if (has("__constant__") || has("__device__")) && !has("=") && !has("(") {
                variables.extend(artifact.globals.iter().filter_map(|global| declared(global, statement)));
            }
        }
    }
    if !variables.is_empty() {
        let mut used = names_used_by(artifact, entry);
        variables.retain(|variable| used.remove(&variable.global.name));
    }
    variables
}

/// Reads a variable's type from a statement such as `__constant__ float low, taps[9]`, if that declares it.
fn declared<'a>(global: &'a Global, statement: &[Token]) -> Option<ModuleVariable<'a>> {
    let name = names::base(&global.display);
    let words: Vec<_> =
        statement.iter().map(|token| token.text).filter(|word| !SPECIFIERS.contains(word)).collect();
    let at = words.iter().position(|word| *word == name)?;
    let is_pointer = *words.get(at.checked_sub(1)?)? == "*";
    // The type ends before the first name, or before the first star.
    let first_end = words.iter().position(|word| [",", "["].contains(word)).unwrap_or(words.len());
    let type_end =
        words.iter().position(|word| *word == "*").unwrap_or(first_end).min(first_end.saturating_sub(1));
    let dtype = element_type(&words[..type_end].join(" "));
    (is_pointer || global.constant).then_some(ModuleVariable { global, dtype, is_pointer })
}

fn names_used_by(artifact: &Artifact, entry: &Entry) -> HashSet<String> {
    let mut used = HashSet::new();
    if let Some(text) = artifact.ptx.as_ref().map(|ptx| ptx.text())
        && let Ok(module) = ptx::parse("", &text)
        && let Some(function) = module.definition(&entry.name)
    {
        for instruction in module.reachable(function).into_iter().flat_map(ptx::Function::instructions) {
            for operand in &instruction.operands {
                operand.for_each_name(&mut |name| {
                    used.extend((!name.starts_with('%')).then(|| name.to_owned()))
                });
            }
        }
    }
    used
}
