//! What the workspace format allows at a path: for the meaning of a field, the keys to add, and the words to step through.

use crate::workspace::keys::{Form, Key, SHARED_FORMS, TOP};

static ROOT: Form = Form::Keys(TOP);

pub fn keys_at(path: &[String]) -> Vec<&'static Key> {
    forms_at(path).into_iter().flat_map(keys_of).collect()
}

pub fn words_at(path: &[String]) -> Vec<&'static str> {
    let words = |form: &Form| match form {
        Form::Word(words) => words.to_vec(),
        Form::Boolean => vec!["false", "true"],
        _ => Vec::new(),
    };
    forms_at(path).into_iter().flat_map(words).collect()
}

/// That of the nearest key at or above the path.
pub fn meaning(path: &[String]) -> Option<&'static str> {
    let (name, parent) = path.split_last()?;
    keys_at(parent)
        .into_iter()
        .find(|key| key.name == name)
        .map(|key| key.meaning)
        .or_else(|| meaning(parent))
}

/// Whether it is a map whose keys the user names, such as `buffers`.
pub fn takes_names(path: &[String]) -> bool {
    matches!(forms_at(path)[..], [Form::Named(_)])
}

/// Whether it can only be a list, such as `args`.
pub fn takes_items(path: &[String]) -> bool {
    matches!(forms_at(path)[..], [Form::List(_)])
}

fn forms_at(path: &[String]) -> Vec<&'static Form> {
    let Some((name, parent)) = path.split_last() else { return vec![&ROOT] };
    let member = |form: &'static Form| match form {
        Form::List(item) => name.parse::<usize>().is_ok().then_some(*item),
        Form::Named(value) => Some(*value),
        form => keys_of(form).find(|key| key.name == name).map(|key| &key.form),
    };
    forms_at(parent).into_iter().filter_map(member).flat_map(alternatives).collect()
}

fn alternatives(form: &'static Form) -> Vec<&'static Form> {
    match form {
        Form::Any(forms) => forms.iter().flat_map(alternatives).collect(),
        Form::Shared(name) => SHARED_FORMS
            .iter()
            .filter(|shared| shared.0 == *name)
            .flat_map(|shared| alternatives(&shared.1))
            .collect(),
        form => vec![form],
    }
}

fn keys_of(form: &'static Form) -> impl Iterator<Item = &'static Key> {
    let tables = if let Form::Keys(tables) = form { *tables } else { &[] };
    tables.iter().copied().flatten()
}
