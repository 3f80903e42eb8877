//! Defines a workspace as it was written. Values have types and spans, but no expression is evaluated yet.
//!
//! A field that is named after a workspace key holds that key's value; `keys.rs` describes them all.

mod args;
mod buffers;
mod generated;

use std::sync::Arc;
use std::time::Duration;

pub use self::args::{Arg, Args, Im2col, Member, StructArg, TensorMap, Texture};
pub use self::buffers::{
    Access, Buffer, Data, Element, Expect, Expected, Field, Init, Pointer, PythonFunction, Transform,
};
pub use self::generated::{MapLayout, Scratch};
use super::{Located, Source, Span, Text};
use crate::diagnostic::Allowance;
use crate::kernel::CudaCompiler;

/// The contents of one workspace file.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub source: Source,
    /// The vars, launch keys and steps at the top level, which variants override.
    pub top: Layer,
    pub variants: Vec<(Text, Layer)>,
    pub buffers: Vec<(Text, MaybeMalformed<Buffer>)>,
    pub expect: Vec<(Text, Expect)>,
    pub work_bytes: Option<Text>,
    pub work_flops: Option<Text>,
    pub timing: Timing,
    pub timeout: Option<Duration>,
    pub sweep: Option<Sweep>,
    pub verify: Option<Verify>,
    pub allow: Vec<Allowance>,
}

impl Workspace {
    /// Returns whether `expect` compares the other variants with this one.
    pub fn is_reference(&self, variant: &str) -> bool {
        let names_variant =
            |expected: &Expected| matches!(expected, Expected::Variant(name) if name.as_str() == variant);
        self.expect.iter().any(|(_, expect)| names_variant(&expect.expected.value))
    }

    /// Returns whether a buffer's `init` is a Python function, whose random values klab seeds.
    pub fn has_function_init(&self) -> bool {
        let mut inits = self.buffers.iter().filter_map(|(_, buffer)| buffer.as_ref()?.init.as_ref());
        inits.any(|init| matches!(init.value, Init::Data(Data::Function(_))))
    }

    /// Returns the names of the vars that variants or the sweep change, except the sweep's problem sizes.
    pub fn tuning_vars(&self) -> impl Iterator<Item = &str> {
        let set_by_variants = self.variants.iter().flat_map(|(_, layer)| &layer.vars).map(|(name, _)| name);
        let swept = self.sweep.iter().flat_map(|sweep| {
            let is_size = |name: &Text| sweep.per.iter().any(|size| size.value == name.value);
            sweep.over.iter().flat_map(|axis| &axis.vars).filter(move |name| !is_size(name))
        });
        set_by_variants.chain(swept).map(Text::as_str)
    }
}

/// A value that is `None` if it was malformed. That error is already reported, so code that meets `None` must not
/// report another.
pub type MaybeMalformed<T> = Option<T>;

/// The vars, launch keys and steps of the top level or of one variant.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub vars: Vec<(Text, MaybeMalformed<Var>)>,
    pub launch: StepKeys,
    /// The steps in order, with those of each group in its place.
    pub steps: Option<Vec<StepKeys>>,
    pub gemm_defaults: Option<Arc<GemmDefaults>>,
    /// The function that takes the place of a variant's steps.
    pub rival: Option<PythonFunction>,
}

/// The default check and work of a variant whose only step is a `gemm`.
#[derive(Debug)]
pub struct GemmDefaults {
    pub check: Option<(Text, Expect)>,
    /// The bytes that one launch moves.
    pub bytes: Text,
    pub flops: Text,
}

/// The value of a var or a macro: an expression, or literal text written as `{text: ...}`.
#[derive(Clone, Debug)]
pub enum Var {
    Number(Text),
    Text(Text),
}

/// The launch keys that are set in one place: the top level, a variant or a step.
#[derive(Clone, Debug, Default)]
pub struct StepKeys {
    pub span: Span,
    /// Whether a malformed key was dropped. If so, an absent key must not be reported as missing.
    pub has_dropped_key: bool,
    pub name: Option<Text>,
    pub kernel: Option<Kernel>,
    pub entry: Option<Text>,
    pub defines: Vec<(Text, Var)>,
    /// The options of Triton's compiler.
    pub options: Vec<(Text, Var)>,
    /// Whether `options` all come from around the step, and so may be meant for another kernel.
    pub inherits_options: bool,
    pub flags: Option<Vec<Text>>,
    pub compiler: Option<CudaCompiler>,
    pub build: Option<ShellCommand>,
    pub extent: Option<LaunchSize>,
    pub block: Option<Axes>,
    pub cluster: Option<Axes>,
    pub shared: Option<Text>,
    pub carveout: Option<Text>,
    pub cooperative: Option<Located<bool>>,
    pub args: Option<Located<Args>>,
    pub globals: Option<Vec<(Text, GlobalBuffers)>>,
    pub stream: Option<Text>,
    pub dedup: Option<bool>,
    pub repeat: Option<Text>,
    pub zero: Option<Vec<Text>>,
    pub gemm: Option<Gemm>,
    /// The group that the step is in. The steps of one group are next to each other, and share this.
    pub group: Option<Arc<Group>>,
}

/// The keys of an item of `steps` that has steps of its own, apart from the launch keys that those inherit.
#[derive(Debug)]
pub struct Group {
    pub span: Span,
    pub name: Option<Text>,
    pub repeat: Option<Text>,
    pub until: Option<Text>,
    pub round: Option<Text>,
    pub zero: Vec<Text>,
    pub swap: Vec<[Text; 2]>,
}

/// The buffers that one module variable is copied from and to.
#[derive(Clone, Debug)]
pub struct GlobalBuffers {
    pub input: Option<Text>,
    pub output: Option<Text>,
}

/// A matrix product that stands in for a kernel and its launch.
#[derive(Clone, Debug)]
pub struct Gemm {
    pub span: Span,
    pub lhs: Text,
    pub rhs: Text,
    pub out: Text,
    /// These are `lhs_scale` and `rhs_scale`.
    pub scales: [Option<Text>; 2],
    pub candidate: Option<Text>,
    pub shortlist: Option<Text>,
    pub workspace: Option<Text>,
    pub slice: Option<Text>,
    pub library: Option<Text>,
    /// The step's `build` command, which makes `library`.
    pub build: Option<ShellCommand>,
}

impl StepKeys {
    /// Returns whether a key is set that describes the user's own kernel, which a `gemm` would ignore.
    fn describes_own_kernel(&self) -> bool {
        let dimensions =
            [self.extent.is_some(), self.block.is_some(), self.cluster.is_some(), self.shared.is_some()];
        let code = [self.kernel.is_some(), self.build.is_some(), self.entry.is_some(), self.args.is_some()];
        dimensions.contains(&true) || code.contains(&true)
    }

    /// Returns these keys, with each absent one taken from `defaults`. `defines`, `options` and named `args` are merged by name.
    pub fn with_defaults(&self, defaults: &Self) -> Self {
        let default_gemm = if self.describes_own_kernel() { None } else { defaults.gemm.as_ref() };
        macro_rules! inherit {
            ($($key:ident),*) => {
                Self {
                    span: self.span,
                    gemm: self.gemm.as_ref().or(default_gemm).cloned(),
                    has_dropped_key: self.has_dropped_key || defaults.has_dropped_key,
                    defines: overlay(&defaults.defines, &self.defines),
                    options: overlay(&defaults.options, &self.options),
                    inherits_options: (self.options.is_empty() || self.inherits_options)
                        && (self.kernel.is_some() || defaults.inherits_options),
                    args: Args::with_defaults(self.args.as_ref(), defaults.args.as_ref()),
                    $($key: self.$key.as_ref().or(defaults.$key.as_ref()).cloned()),*
                }
            };
        }
        inherit!(
            name,
            kernel,
            entry,
            flags,
            compiler,
            build,
            extent,
            block,
            cluster,
            shared,
            carveout,
            cooperative,
            globals,
            stream,
            dedup,
            repeat,
            zero,
            group
        )
    }
}

/// Returns `base` in its own order with `changes` applied, followed by the names that only `changes` has.
pub fn overlay<T: Clone>(base: &[(Text, T)], changes: &[(Text, T)]) -> Vec<(Text, T)> {
    let mut all = base.to_vec();
    for change in changes {
        match all.iter_mut().find(|(name, _)| name.value == change.0.value) {
            Some(old) => *old = change.clone(),
            None => all.push(change.clone()),
        }
    }
    all
}

/// Where a step's code comes from.
#[derive(Clone, Debug)]
pub enum Kernel {
    /// A call of the vendor's GEMM library on the buffers of this `gemm`.
    VendorGemm(Box<Gemm>),
    File(Text),
    /// Source text inside the workspace, with the extension that it would have as a file.
    Inline(&'static str, Text),
    /// A kernel that klab itself supplies.
    Builtin {
        name: String,
        ptx: Arc<str>,
        scratch: Vec<Scratch>,
        /// It may start before the step before it has ended, and waits for that one itself.
        starts_early: bool,
        span: Span,
    },
    Library {
        path: Text,
        symbol: Text,
    },
    /// The `library` of a `gemm`. The step's `args` are lhs, rhs, out, the scratch buffer and the slice.
    Plugin(Text),
}

/// A shell command, and the files it depends on beyond those it names.
#[derive(Clone, Debug)]
pub struct ShellCommand {
    pub run: Text,
    pub watch: Vec<Text>,
    pub timeout: Option<Duration>,
}

/// The sizes along x, y and z. An axis that is left out has size 1.
pub type Axes = Located<[Option<Text>; 3]>;

/// The size of a launch, from either `grid` or `threads`.
#[derive(Clone, Debug)]
pub struct LaunchSize {
    pub axes: Axes,
    /// Whether the axes count threads (`threads`) rather than blocks (`grid`).
    pub counts_threads: bool,
}

/// The keys under `timing`.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    pub cache: Option<&'static str>,
    pub method: Option<&'static str>,
    pub warmup: Option<Text>,
    pub samples: Option<Text>,
    pub budget: Option<Duration>,
    pub cooldown: Option<Duration>,
}

/// The keys under `sweep`.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub over: Vec<SweepAxis>,
    /// The conditions under `where`, all of which must hold.
    pub conditions: Vec<Text>,
    pub strategy: Option<&'static str>,
    pub budget: Option<Budget>,
    /// The vars that make the problem's size: each combination of them gets its own winner.
    pub per: Vec<Text>,
}

/// The keys under `verify`.
#[derive(Clone, Debug)]
pub struct Verify {
    pub over: Vec<SweepAxis>,
}

impl Verify {
    /// The limit on the number of combinations in `over`.
    pub const MAX_SIZES: usize = 255;
}

/// One var, or several whose values are linked.
#[derive(Clone, Debug)]
pub struct SweepAxis {
    pub vars: Vec<Text>,
    /// The values to try. Each choice has one value for each of `vars`, in the same order.
    pub choices: Vec<Vec<Text>>,
}

/// The limit on how much of its space a sweep searches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    Configurations(u64),
    Time(Duration),
}
