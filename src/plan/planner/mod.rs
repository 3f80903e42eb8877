//! Holds the state for planning one variant, and the methods that report problems. Each file beside this one adds the
//! methods for one topic.
//!
//! The planner goes on after an error, so that the user sees all problems at once. A method that returns `None` has
//! reported why, or depends on something that has, or needs a material that is unknown. That is why many methods plan
//! all their parts first and apply `?` to them afterwards.
//!
//! - *Effort* is a count of the work done so far, which is limited so that a small file cannot make planning slow.
//! - A *layer* is the vars and keys that a variant lays over those at the top of the workspace.
//! - A *data command* is a shell command that writes tensors for an `init` or an `expect`. While its inputs are
//!   gathered, a name that needs its output is *deferred*: left unresolved, without an error.
//! - A value is *late* if it depends on occupancy, and so is known only once the kernel is loaded.

mod args;
mod buffers;
mod data;
mod expect;
mod functions;
mod gemm;
mod gemm_problem;
mod generated;
mod geometry;
mod globals;
mod groups;
mod im2col;
mod init;
mod kernels;
mod named_args;
mod names;
mod pack;
mod parameter;
mod plugin;
mod pointers;
mod relocation;
mod rounds;
mod scope;
mod settings;
mod steps;
mod struct_arg;
mod sweep;
mod tensor_map;
mod tensor_map_rules;
mod texture;
mod triton_assumptions;
mod triton_call;
mod values;
mod variants;
mod views;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use self::buffers::BufferLayout;
use self::names::{Name, State, VarValue};
use self::rounds::Round;
pub use self::sweep::{Configuration, NoMaterials, check_sweep};
pub use self::variants::{PlanError, Planned, plan, plan_reseeded, plan_with_known};
use super::materials::Supplier;
use super::{Allocation, Buffer, BufferId, DataCommand, Variant};
use crate::blob::Blobs;
use crate::diagnostic::{Diagnostic, Failure, Place, Status};
use crate::gpu::Gpu;
use crate::kernel::Artifact;
use crate::shell::Script;
use crate::workspace::model::{GemmDefaults, Layer, StepKeys, Var, overlay};
use crate::workspace::{MaybeMalformed, Problems, Span, Text, Workspace};

/// The limit on effort over all variants and steps. One unit is about the cost of parsing one byte of an expression, or
/// of storing eight bytes.
const MAX_EFFORT: usize = 24 << 20;

/// The GPU and the `--set` values that a workspace is planned for.
#[derive(Clone, Debug)]
pub struct Request {
    pub gpu: Gpu,
    /// Each var and its new expression or text. The last of a name wins, and wins over a variant's own.
    pub overrides: Vec<(String, String)>,
}

/// The state that the planners of all variants share.
struct Context<'m> {
    materials: Supplier<'m>,
    blobs: Blobs,
    artifacts: Vec<Arc<Artifact>>,
    /// The number of errors that are caused by this machine rather than by the workspace.
    unavailable: usize,
    effort: usize,
    /// This is mixed into the seed of every random init.
    salt: Option<u64>,
    /// The parameters' names that have been looked for, by the position of the artifact and the entry's symbol.
    parameter_names: HashMap<(usize, String), Option<Rc<[String]>>>,
}

impl<'m> Context<'m> {
    fn new(materials: Supplier<'m>) -> Self {
        Self {
            materials,
            blobs: Blobs::default(),
            artifacts: Vec::new(),
            unavailable: 0,
            effort: 0,
            salt: None,
            parameter_names: HashMap::new(),
        }
    }

    /// Adds to the effort. Past the limit this returns `None` silently, and one error is reported at the end.
    fn spend(&mut self, effort: usize) -> Option<()> {
        self.effort += effort;
        (!self.is_over_limit()).then_some(())
    }

    fn is_over_limit(&self) -> bool {
        self.effort > MAX_EFFORT
    }
}

/// The state for planning one variant.
struct Planner<'a, 'm> {
    workspace: &'a Workspace,
    gpu: &'a Gpu,
    context: &'a mut Context<'m>,
    problems: Vec<(Span, Diagnostic)>,
    /// No error has been found so far, so running a data command would not waste time.
    error_free: bool,
    vars: Vec<(Text, MaybeMalformed<Var>)>,
    /// The span of each value that a `--set` replaced, with that flag's text.
    overridden: Vec<(Span, String)>,
    /// Each step's keys, with their defaults filled in.
    step_keys: Rc<[StepKeys]>,
    /// The check and the work that a `gemm` implies.
    implied: Option<Arc<GemmDefaults>>,
    names: HashMap<Arc<str>, Name>,
    var_states: Vec<State<VarValue>>,
    buffer_states: Vec<State<Buffer>>,
    /// The buffers whose `init` is being planned. They have no allocation yet, but the init may use their layout.
    unallocated: HashMap<BufferId, BufferLayout>,
    allocations: Vec<Allocation>,
    /// The names of the streams, once the steps are planned.
    streams: Vec<String>,
    /// The names that are being resolved, outermost first.
    pending: Vec<Name>,
    /// While a data command's inputs are gathered, this counts the names that must wait for the command.
    deferrals: Option<usize>,
    /// The index of the step being planned, whose kernel `kernel.constant` reads.
    step: Option<usize>,
    /// The round that a step's launch is being planned for, if its group gives the round a name.
    round: Option<Round>,
    /// The kernel requests are being made, so `kernel.constant` has no kernel to read yet.
    requesting_kernels: bool,
    /// The compiled kernel for each step index, or `None` if the step could not get one.
    kernels: HashMap<usize, Option<Arc<Artifact>>>,
    /// The data commands that have been requested, by their text.
    data_commands: HashMap<Script, Rc<DataCommand>>,
}

impl<'a, 'm> Planner<'a, 'm> {
    fn new(
        workspace: &'a Workspace,
        layer: &Layer,
        request: &'a Request,
        context: &'a mut Context<'m>,
        error_free: bool,
    ) -> Self {
        let mut vars = overlay(&workspace.top.vars, &layer.vars);
        let mut overridden = Vec::new();
        for (name, value) in &request.overrides {
            if let Some((_, Some(Var::Number(text) | Var::Text(text)))) =
                vars.iter_mut().find(|var| var.0.as_str() == name)
            {
                text.value = value.as_str().into();
                overridden.insert(0, (text.span, format!("--set {name}={value}")));
            }
        }
        let mut defaults = layer.launch.with_defaults(&workspace.top.launch);
        if workspace.variants.is_empty() {
            defaults.span = workspace.top.launch.span;
        }
        let step_keys = match layer.steps.as_ref().or(workspace.top.steps.as_ref()) {
            Some(steps) => steps.iter().map(|step| step.with_defaults(&defaults)).collect(),
            None => [defaults].into(),
        };
        let mut planner = Self {
            workspace,
            gpu: &request.gpu,
            context,
            problems: Vec::new(),
            error_free,
            var_states: vec![State::Unvisited; vars.len()],
            buffer_states: vec![State::Unvisited; workspace.buffers.len()],
            vars,
            overridden,
            step_keys,
            implied: layer.gemm_defaults.clone(),
            names: HashMap::new(),
            unallocated: HashMap::new(),
            allocations: Vec::new(),
            streams: Vec::new(),
            pending: Vec::new(),
            deferrals: None,
            step: None,
            round: None,
            requesting_kernels: false,
            kernels: HashMap::new(),
            data_commands: HashMap::new(),
        };
        planner.declare_names();
        planner
    }

    /// Plans the whole variant.
    fn variant(&mut self, name: Option<&Text>, layer: &Layer) -> Option<Variant> {
        self.resolve_all();
        let rival = self.optional(layer.rival.as_ref(), Self::rival);
        let (steps, groups) = if layer.rival.is_some() {
            (Some(Vec::new()), Some(Vec::new()))
        } else {
            let steps = self.steps();
            let groups = self.groups(steps.as_deref());
            (steps, groups)
        };
        let fits = self.check_memory();
        let relocatable = self.check_relocation();
        let work = self.work(steps.as_deref().unwrap_or_default());
        self.check_sweep_conditions();
        let checks = self.checks(name.map(Text::as_str));
        fits?;
        relocatable?;
        Some(Variant {
            name: name.map(|name| name.as_str().into()),
            vars: self.shown_vars()?,
            allocations: std::mem::take(&mut self.allocations),
            buffers: self.buffer_states.iter().map(|state| state.known().cloned()).collect::<Option<_>>()?,
            steps: steps?,
            streams: std::mem::take(&mut self.streams),
            rival: rival?,
            groups: groups?,
            checks: checks?,
            work: work?,
            timeout: self.workspace.timeout,
            allow: self.workspace.allow.clone(),
            is_untrusted: false,
            gemms: Vec::new(),
        })
    }

    fn place(&self, span: Span) -> Place {
        self.workspace.source.place(span)
    }

    /// Records a problem, unless it is a repeat or there are already too many to show.
    fn report(&mut self, span: Span, mut diagnostic: Diagnostic) {
        if let Some((_, flag)) = self.overridden.iter().find(|(at, _)| at.range().contains(&span.start)) {
            diagnostic.message = format!("{flag}: {}", diagnostic.message);
        }
        if let Some(Round { name, number: number @ 1.., .. }) = &self.round
            && diagnostic.is_error()
        {
            diagnostic.message = format!("in the round where `{name}` is {number}: {}", diagnostic.message);
        }
        self.error_free &= !diagnostic.is_error();
        let problem = (span, diagnostic);
        // One extra error is kept, so that warnings cannot crowd out every error.
        let room = Problems::MAX_SHOWN + usize::from(problem.1.is_error());
        if self.problems.len() < room && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Reports a problem and returns `None`.
    fn refuse<T>(&mut self, span: Span, diagnostic: Diagnostic) -> Option<T> {
        self.report(span, diagnostic);
        None
    }

    /// Returns a result's value, or reports its diagnostics at `span`.
    fn accept<T>(&mut self, span: Span, result: Result<T, impl Into<Failure>>) -> Option<T> {
        let failure = match result {
            Ok(value) => return Some(value),
            Err(failure) => failure.into(),
        };
        for diagnostic in failure.diagnostics {
            if failure.status == Status::Unavailable && diagnostic.is_error() {
                self.context.unavailable += 1;
            }
            self.report(span, diagnostic);
        }
        None
    }

    /// Plans every item, even after one fails, so that each reports its own problem.
    fn each<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut plan: impl FnMut(&mut Self, I) -> Option<T>,
    ) -> Option<Vec<T>> {
        let results: Vec<_> = items.into_iter().map(|item| plan(self, item)).collect();
        results.into_iter().collect()
    }

    /// Plans an optional key. Returns `Some(None)` if the key is absent, and `None` if planning it failed.
    fn optional<I, T>(
        &mut self,
        item: Option<I>,
        plan: impl FnOnce(&mut Self, I) -> Option<T>,
    ) -> Option<Option<T>> {
        match item {
            Some(item) => plan(self, item).map(Some),
            None => Some(None),
        }
    }
}
