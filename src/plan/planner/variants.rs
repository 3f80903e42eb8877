//! Plans every variant of a workspace, going on after each problem so that all are reported together.

use std::sync::Arc;

use super::{Context, Planner, Request, gemm, settings};
use crate::blob::{Blobs, ContentId};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::kernel::Artifact;
use crate::plan::materials::Supplier;
use crate::plan::{Check, Expected, KnownMaterials, Materials, Plan, TimingPlan, Variant};
use crate::workspace::model::Layer;
use crate::workspace::{self, Problems, Source, Span, Text, Workspace};

/// The limit on the number of vars, buffers and steps, summed over all variants.
const MAX_PARTS: usize = 50_000;

/// A plan, with the kernels and the data that it refers to.
#[derive(Debug)]
pub struct Planned {
    pub plan: Plan,
    pub artifacts: Vec<Arc<Artifact>>,
    pub blobs: Blobs,
    pub warnings: Vec<Diagnostic>,
}

/// Why planning gave no plan.
#[derive(Debug)]
pub enum PlanError {
    /// No error was found, but a kernel or a tensor that the plan needs is unknown.
    Unknown { warnings: Vec<Diagnostic> },
    /// There are errors. The failure holds the warnings too.
    Failed(Failure),
}

impl PlanError {
    /// Converts the error of planning with complete materials, in which nothing should be unknown.
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            Self::Unknown { mut warnings } => {
                warnings.push(Diagnostic::error(Code::Internal, "planning stopped without giving a reason"));
                warnings.into()
            }
        }
    }
}

/// Plans the workspace `text`, which diagnostics call `file`. A failure holds the warnings too.
pub fn plan(
    file: &str,
    text: &str,
    request: &Request,
    materials: &mut dyn Materials,
) -> Result<Planned, Failure> {
    plan_text(file, text, request, Context::new(Supplier::Complete(materials)))
        .map_err(PlanError::into_failure)
}

/// Works like `plan`, but every `uniform` and `normal` init draws other values, which `salt` decides. Formulas and
/// commands are given those values, so expected values follow unless they come from a file.
pub fn plan_reseeded(
    file: &str,
    text: &str,
    request: &Request,
    salt: u64,
    materials: &mut dyn Materials,
) -> Result<Planned, Failure> {
    let context = Context { salt: Some(salt), ..Context::new(Supplier::Complete(materials)) };
    plan_text(file, text, request, context).map_err(PlanError::into_failure)
}

/// Plans as far as is possible with the materials that are already at hand.
pub fn plan_with_known(
    file: &str,
    text: &str,
    request: &Request,
    materials: &mut dyn KnownMaterials,
) -> Result<Planned, PlanError> {
    plan_text(file, text, request, Context::new(Supplier::Known(materials)))
}

fn plan_text(file: &str, text: &str, request: &Request, context: Context) -> Result<Planned, PlanError> {
    let source = Source::new(file, text);
    let mut problems = Problems::default();
    let workspace = workspace::read(&source, &mut problems);
    plan_workspace(&source, workspace.as_ref(), Coverage::All, request, context, problems)
}

/// Which variants are planned.
#[derive(Clone, Copy)]
pub enum Coverage<'a> {
    All,
    /// The variant that a sweep tunes, which has no name in a workspace without variants, and those that `expect`
    /// names.
    Tuned(Option<&'a str>),
}

/// Plans a workspace that has been read. `problems` are those of reading it, and `workspace` is `None` if that failed.
pub(super) fn plan_workspace(
    source: &Source,
    workspace: Option<&Workspace>,
    coverage: Coverage,
    request: &Request,
    mut context: Context,
    mut problems: Problems,
) -> Result<Planned, PlanError> {
    let plan = workspace
        .and_then(|workspace| plan_variants(workspace, coverage, request, &mut context, &mut problems));
    if context.is_over_limit() {
        let error = Diagnostic::error(
            Code::LimitExceeded,
            "over all its variants and steps, the workspace passes the limit on the work of planning",
        );
        problems.add(
            Span::default(),
            error.help("use fewer variants or steps, and keep data and long kernels in files"),
        );
    }
    let errors = problems.error_count();
    let diagnostics = problems.finish(source);
    if errors > 0 {
        // The workspace is not at fault only if every error is this machine's.
        let status = if context.unavailable >= errors { Status::Unavailable } else { Status::Invalid };
        return Err(PlanError::Failed(Failure { status, diagnostics }));
    }
    match plan {
        Some(plan) => {
            Ok(Planned { plan, artifacts: context.artifacts, blobs: context.blobs, warnings: diagnostics })
        }
        None => Err(PlanError::Unknown { warnings: diagnostics }),
    }
}

/// Plans the variants that `coverage` selects. A workspace that uses `gemm` is first expanded into one that
/// does not.
fn plan_variants(
    workspace: &Workspace,
    coverage: Coverage,
    request: &Request,
    context: &mut Context,
    problems: &mut Problems,
) -> Option<Plan> {
    if gemm::is_used(workspace) {
        let mut expanded = gemm::expand(workspace, request, context, problems)?;
        let coverage = match coverage {
            Coverage::All => Coverage::All,
            Coverage::Tuned(written) => Coverage::Tuned(expanded.tuned(written)),
        };
        let mut plan = plan_variants(&expanded.workspace, coverage, request, context, problems)?;
        for variant in &mut plan.variants {
            variant.gemms = expanded.chosen.remove(variant.name.as_ref()?)?;
        }
        return Some(plan);
    }
    let no_changes = Layer::default();
    let is_wanted = |name: &str| match coverage {
        Coverage::Tuned(Some(tuned)) => name == tuned || workspace.is_reference(name),
        _ => true,
    };
    let layers: Vec<_> = match &workspace.variants[..] {
        [] => vec![(None, &no_changes)],
        named => named
            .iter()
            .filter(|(name, _)| is_wanted(name.as_str()))
            .map(|(name, layer)| (Some(name), layer))
            .collect(),
    };
    let parts =
        workspace.top.vars.len() + workspace.buffers.len() + workspace.top.steps.as_ref().map_or(1, Vec::len);
    if layers.len() * parts > MAX_PARTS {
        let message = format!(
            "{} variants of {parts} vars, buffers and steps pass the limit of {MAX_PARTS}",
            layers.len()
        );
        problems.add(Span::default(), Diagnostic::error(Code::LimitExceeded, message));
        return None;
    }
    settings::check_var_names(workspace, request, problems);

    let mut variants = Vec::new();
    let mut found = Vec::new();
    let mut timing = TimingPlan::default();
    for (index, (name, layer)) in layers.iter().enumerate() {
        let mut planner = Planner::new(workspace, layer, request, context, problems.error_count() == 0);
        variants.push(planner.variant(*name, layer));
        // The timing settings are shared, and are evaluated with the vars of the first variant.
        if index == 0 {
            timing = planner.timing();
        }
        found.push(VariantProblems { name: *name, problems: planner.problems });
        if context.is_over_limit() {
            break;
        }
    }
    merge_problems(found, problems);
    let variants = order_variants(variants.into_iter().collect::<Option<_>>()?, problems)?;
    Some(Plan { variants, timing })
}

/// The problems that were found in one variant.
struct VariantProblems<'a> {
    name: Option<&'a Text>,
    problems: Vec<(Span, Diagnostic)>,
}

/// Adds each variant's problems to `problems`. One that not every variant has is prefixed with its variant's name.
fn merge_problems(found: Vec<VariantProblems>, problems: &mut Problems) {
    let mut common = found.first().map(|first| first.problems.clone()).unwrap_or_default();
    common.retain(|problem| found.iter().all(|variant| variant.problems.contains(problem)));
    for variant in found {
        for problem in variant.problems {
            let is_common = common.contains(&problem);
            let (span, mut diagnostic) = problem;
            if let Some(name) = variant.name
                && !is_common
            {
                diagnostic.message = format!("in the variant `{}`: {}", name.value, diagnostic.message);
            }
            problems.add(span, diagnostic);
        }
    }
}

/// Puts each variant after those that it is checked against, and otherwise keeps the order of the file.
fn order_variants(mut waiting: Vec<Variant>, problems: &mut Problems) -> Option<Vec<Variant>> {
    fn reference(check: &Check) -> Option<&String> {
        if let Expected::Variant(name) = &check.expected { Some(name) } else { None }
    }
    let mut ordered: Vec<Variant> = Vec::new();
    while !waiting.is_empty() {
        let find = |name: &String| ordered.iter().find(|variant| variant.name.as_ref() == Some(name));
        let is_ready =
            |variant: &Variant| variant.checks.iter().filter_map(reference).all(|name| find(name).is_some());
        let Some(next) = waiting.iter().position(is_ready) else {
            let check = waiting[0].checks.iter().find(|check| reference(check).is_some())?;
            let error = Diagnostic::error(
                Code::CircularDefinition,
                "variants are checked against each other in a cycle",
            );
            problems.add(
                Span::default(),
                error.help("name the same variant in every `variant:`").at(check.place.clone()),
            );
            return None;
        };
        let mut variant = waiting.remove(next);
        for check in &mut variant.checks {
            let Some(other) = reference(check).and_then(find) else { continue };
            let (own, theirs) = (&variant.buffers[check.buffer], &other.buffers[check.buffer]);
            if (&own.element, own.len()) != (&theirs.element, theirs.len()) {
                let (name, other_name) = (variant.name.as_deref()?, other.name.as_deref()?);
                let message = format!(
                    "`{}` is {} in `{name}` and {} in `{other_name}`, so they cannot be compared",
                    own.name,
                    own.signature(),
                    theirs.signature()
                );
                problems.add(
                    Span::default(),
                    Diagnostic::error(Code::ShapeMismatch, message).at(check.place.clone()),
                );
            }
            // The expected values are the other variant's outputs, so the key covers all that produces them.
            check.key = ContentId::of_value(&(
                check.key,
                &other.steps,
                &other.groups,
                other.rival.as_ref().map(|rival| &rival.outputs),
                &other.allocations,
                &other.buffers,
            ));
        }
        ordered.push(variant);
    }
    Some(ordered)
}
