//! Lists the tools, and turns their arguments and answers to and from JSON.
//!
//! A tool is the struct of its arguments. The comments on its fields are what the agent reads.

mod draft;
mod explain;
mod history;
mod read_buffer;
mod run;
mod trace;
mod tune;
mod verify;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, ToolAnnotations};
use rmcp::schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::bench::{self, Bench};
use crate::diagnostic::{Code, Diagnostic, Failure, unknown_name};
use crate::files::{join_normalized, resolve_links};
use crate::ids::VariantId;
use crate::lab::Report;
use crate::report::json::Document;
use crate::report::json::brief::{Finding, clipped};

/// An answer lists no more diagnostics than this outside its brief.
const MAX_FINDINGS: usize = 5;

/// Tells the client what a call is doing.
pub type Progress<'a> = &'a dyn Fn(&str);

/// The values that a call gives to a workspace's vars.
pub type Vars = BTreeMap<String, VarValue>;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(crate = "rmcp::schemars", inline)]
pub enum VarValue {
    Integer(i64),
    Number(f64),
    Expression(String),
}

trait Tool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    /// Whether it runs no code of the user's and changes no file.
    const IS_READ_ONLY: bool = false;

    /// Fails only if the call could not be made. A kernel that is wrong, or does not compile, is an answer.
    fn call(self, bench: &mut Bench, progress: Progress) -> Result<Document<impl Serialize>, Failure>;
}

/// A tool as the server knows it.
pub struct Entry {
    pub description: rmcp::model::Tool,
    pub call: fn(JsonObject, &mut Bench, Progress) -> CallToolResult,
}

pub fn all() -> Vec<Entry> {
    vec![
        entry::<draft::Draft>(),
        entry::<run::Run>(),
        entry::<verify::Verify>(),
        entry::<explain::Explain>(),
        entry::<trace::Trace>(),
        entry::<read_buffer::ReadBuffer>(),
        entry::<tune::Tune>(),
        entry::<history::History>(),
    ]
}

fn entry<T: Tool>() -> Entry {
    let description = rmcp::model::Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new())
        .with_input_schema::<T>()
        .annotate(ToolAnnotations::new().read_only(T::IS_READ_ONLY));
    Entry { description, call: call::<T> }
}

fn call<T: Tool>(arguments: JsonObject, bench: &mut Bench, progress: Progress) -> CallToolResult {
    let answer = match serde_json::from_value::<T>(arguments.into()) {
        Ok(tool) => tool.call(bench, progress).map(|document| result_of(&document)),
        Err(error) => {
            Err(Diagnostic::error(Code::Usage, format!("bad arguments for `{}`: {error}", T::NAME)).into())
        }
    };
    answer.unwrap_or_else(|failure| {
        let mut refusal =
            result_of(&Document::new(failure.status, ()).with_failure(Some(&shortened(failure.clone()))));
        refusal.is_error = Some(true);
        refusal
    })
}

/// Keeps a failure's first diagnostics, each cut to length, since a compiler may give hundreds.
fn shortened(mut failure: Failure) -> Failure {
    let more = failure.diagnostics.len().saturating_sub(MAX_FINDINGS);
    failure.diagnostics.truncate(MAX_FINDINGS);
    for diagnostic in &mut failure.diagnostics {
        diagnostic.message = clipped(&diagnostic.message);
        diagnostic.help = diagnostic.help.as_deref().map(clipped);
    }
    if more > 0 {
        failure.diagnostics.push(Diagnostic::note(Code::Notice, format!("{more} more were left out")));
    }
    failure
}

/// Gives a document both as text and as structured content, because clients differ in which they show.
fn result_of(document: &impl Serialize) -> CallToolResult {
    let text = serde_json::to_string(document).expect("documents have only string keys");
    let structured = serde_json::from_str(&text).ok();
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = structured;
    result
}

/// Checks a file that a call names, and returns its one spelling, so that a workspace keeps its baseline.
fn named_file(path: &Path) -> Result<PathBuf, Diagnostic> {
    bench::check_file(path)?;
    let path = join_normalized(Path::new(""), path);
    Ok(path.strip_prefix(resolve_links(Path::new("."))).map_or(path.clone(), PathBuf::from))
}

/// Finds the variant with this name or, with none, the first that has the worst status.
fn find_variant(report: &Report, name: Option<&str>) -> Result<VariantId, Diagnostic> {
    let Some(worst) = report.results.iter().map(|result| result.status).max() else {
        return Err(Diagnostic::error(Code::NoResult, "the last run launched nothing")
            .help("mend what `run` reported first"));
    };
    let found = report.variants().position(|(variant, result)| match name {
        Some(name) => variant.name.as_deref() == Some(name),
        None => result.status == worst,
    });
    let names = Vec::from_iter(report.variants().filter_map(|(variant, _)| variant.name.as_deref()));
    found.map(VariantId).ok_or_else(|| unknown_name("variant", name.unwrap_or_default(), names.into_iter()))
}

fn findings<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> Vec<Finding> {
    diagnostics.into_iter().take(MAX_FINDINGS).map(Finding::from).collect()
}

/// Writes a value as `--set` takes it.
impl fmt::Display for VarValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Number(value) => write!(f, "{value:?}"),
            Self::Expression(text) => f.write_str(text.trim()),
        }
    }
}
