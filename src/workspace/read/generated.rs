//! Reads the launch keys of a step that klab generated as JSON, such as a step of a GEMM candidate.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reader::Reader;
use crate::diagnostic::{Code, Diagnostic};
use crate::workspace::model::{Arg, Args, Kernel, StepKeys};
use crate::workspace::yaml::{Entry, Kind, Node, Style};
use crate::workspace::{Problems, Source, Span, Text};

/// Reads `keys` as a step that launches `ptx`, which messages call `name`. Every value gets `span`, where the workspace
/// asked for the step.
///
/// Beyond a user's keys, the step may have `scratch` and `starts_early`, and a tensor map among its `args` may have a
/// `layout`. The keys may come from an untrusted bundle, so any `kernel`, `build` or `gemm` among them is ignored.
pub fn read_generated(
    keys: &Value,
    name: &str,
    ptx: Arc<str>,
    span: Span,
) -> Result<StepKeys, Vec<Diagnostic>> {
    let mut keys = keys.clone();
    let scratch = take(Some(&mut keys), "scratch")?.unwrap_or_default();
    let starts_early = take(Some(&mut keys), "starts_early")?.unwrap_or_default();
    let mut layouts = Vec::new();
    for arg in keys.get_mut("args").and_then(Value::as_array_mut).into_iter().flatten() {
        layouts.push(take(arg.get_mut("tensor_map"), "layout")?);
    }
    let mut problems = Problems::default();
    let mut launch = Reader { problems: &mut problems, dropped: 0 }.step(&to_node(&keys, span));
    if problems.error_count() > 0 {
        let found = problems.finish(&Source::new("", ""));
        return Err(found.into_iter().map(|problem| Diagnostic { place: None, ..problem }).collect());
    }
    if let Some(Args::Listed(args)) = launch.args.as_mut().map(|args| &mut args.value) {
        for (arg, layout) in args.iter_mut().zip(layouts) {
            if let Arg::TensorMap(map) = &mut arg.value {
                map.takes_rank_of_box = true;
                map.layout = layout;
            }
        }
    }
    let kernel = Kernel::Builtin { name: name.into(), ptx, scratch, starts_early, span };
    Ok(StepKeys { kernel: Some(kernel), build: None, gemm: None, ..launch })
}

/// Removes a key from an object, if there is one that has it, and reads its value.
fn take<T: DeserializeOwned>(object: Option<&mut Value>, key: &str) -> Result<Option<T>, Vec<Diagnostic>> {
    let value = object.and_then(Value::as_object_mut).and_then(|object| object.remove(key));
    value.map(serde_json::from_value).transpose().map_err(|error| {
        vec![Diagnostic::error(
            Code::DamagedRecord,
            format!("cannot read the `{key}` of a saved step: {error}"),
        )]
    })
}

/// Converts JSON to a YAML node in which everything has `span`.
fn to_node(value: &Value, span: Span) -> Node {
    let entry = |(key, value): (&String, &Value)| Entry {
        key: Text { value: key.as_str().into(), span },
        value: to_node(value, span),
        merged: false,
    };
    let kind = match value {
        Value::Null => Kind::Null,
        Value::String(text) => Kind::Scalar { text: text.as_str().into(), quoted: true },
        Value::Bool(_) | Value::Number(_) => Kind::Scalar { text: value.to_string().into(), quoted: false },
        Value::Array(items) => {
            Kind::List(items.iter().map(|item| to_node(item, span)).collect(), Style::Flow)
        }
        Value::Object(entries) => Kind::Map(entries.iter().map(entry).collect(), Style::Flow),
    };
    Node { kind, span, lead: span.start, alias: false }
}
