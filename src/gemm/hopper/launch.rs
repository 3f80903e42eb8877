//! Fills in the templates for a kernel, and writes the steps that launch it.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use serde_json::{Value, json};

use super::kernel::{Kernel, Store};
use super::partials::QUAD_BYTES;
use super::side::{PANEL, Side};
use crate::diagnostic::{Code, Diagnostic};
use crate::gemm::implementation::Operands;
use crate::gemm::packing::Packing;
use crate::gemm::problem::Problem;
use crate::gemm::step::{CandidateStep, Stored};
use crate::tensor::DType;
use crate::workspace::model::Scratch;

/// PTX is full of `{%`, so the templates use `# statement` lines, `${expression}` and `<% statement %>`.
static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    macro_rules! templates {
        ($($name:literal),*) => {
            [$(($name, include_str!(concat!("../../../kernels/gemm/hopper/", $name, ".ptx.jinja")))),*]
        };
    }
    let mut syntax = SyntaxConfig::builder();
    syntax.line_statement_prefix("#").line_comment_prefix("##").keep_trailing_newline(true);
    syntax.variable_delimiters("${", "}").block_delimiters("<%", "%>").comment_delimiters("<#", "#>");
    let mut environment = Environment::new();
    environment.set_syntax(syntax.build().expect("the delimiters differ"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, text) in templates!(
        "macros",
        "kernel",
        "load",
        "gather",
        "multiply",
        "scale",
        "reduce",
        "store_direct",
        "store_staged",
        "store_partials",
        "add"
    ) {
        environment.add_template(name, text).expect("the built-in templates are well formed");
    }
    environment
});

/// All that the templates read.
#[derive(Serialize)]
struct Context<'a> {
    #[serde(flatten)]
    kernel: &'a Kernel,
    entry: &'a str,
    /// The names of the parameters, which are tensor maps and then pointers.
    maps: Vec<&'static str>,
    pointers: Vec<&'static str>,
    is_swapped: bool,
    is_buffered: bool,
    packs: bool,
    cluster: u64,
    split: u64,
    parts: u64,
    out_type: &'static str,
    /// This is 0 without a `slice`.
    slabs: u64,
    slab_bytes: u64,
}

/// The name of a kernel's parameter, and its argument.
type Parameter = (&'static str, Value);

/// Returns the steps that pack what no tensor map can read, launch the kernel, and add up any parts.
pub fn steps(
    kernel: &Kernel,
    problem: &Problem,
    operands: &Operands,
) -> Result<Vec<CandidateStep>, Diagnostic> {
    let tiling = kernel.tiling;
    let mut packing = Packing::overlapped();
    let mut maps = load_maps(kernel, problem, operands, &mut packing);
    maps.extend(store_maps(kernel, problem, operands));
    let mut steps = packing.steps();

    let [a_buffer, _] = tiling.orient([operands.lhs, operands.rhs]);
    let [a_scale, b_scale] = tiling.orient(operands.scales);
    let inputs =
        [("a_elements", tiling.gathers.then_some(a_buffer)), ("a_scale", a_scale), ("b_scale", b_scale)];
    let outputs = [("out", Some(operands.out)), ("slice", operands.slice)];
    let entry = format!("{tiling} {}", problem.types()).replace(' ', "_");
    let keys = json!({
        "grid": [kernel.clusters() * tiling.cluster(), tiling.parts],
        "block": kernel.threads,
        "carveout": tiling.gathers.then_some(0),
        "cluster": (tiling.cluster() > 1).then_some(tiling.cluster()),
        "shared": kernel.shared_bytes(),
        "starts_early": kernel.packs(),
    });
    let Some(partials) = kernel.partials else {
        let launch =
            Launch { template: "kernel", entry, maps, buffers: [&outputs[..], &inputs].concat(), keys };
        steps.push(launch.step(kernel, problem)?);
        return Ok(steps);
    };

    let sums = tiling.parts * partials.quads * QUAD_BYTES / DType::F32.size();
    let scratch = [Scratch::new(&operands.scratch_name("partials"), DType::F32, sums)];
    let between = [("partials", Some(scratch[0].name.as_str()))];
    let add = Launch {
        template: "add",
        entry: format!("add_{entry}"),
        maps: Vec::new(),
        buffers: [&between[..], &outputs].concat(),
        // A block can start beside one of the other kernel only if it wants the same carveout.
        keys: json!({"grid": partials.blocks, "block": partials.threads, "carveout": 100, "starts_early": true}),
    };
    let multiply =
        Launch { template: "kernel", entry, maps, buffers: [&between[..], &inputs].concat(), keys };
    steps.push(multiply.step(kernel, problem)?.with_scratch(&scratch));
    steps.push(add.step(kernel, problem)?);
    Ok(steps)
}

/// One launch, before its template is filled in.
struct Launch<'a> {
    template: &'static str,
    entry: String,
    maps: Vec<Parameter>,
    /// The names of the pointers, with their buffers. One that has no buffer is left out.
    buffers: Vec<(&'static str, Option<&'a str>)>,
    /// The step's keys, except `args`.
    keys: Value,
}

impl Launch<'_> {
    fn step(self, kernel: &Kernel, problem: &Problem) -> Result<CandidateStep, Diagnostic> {
        let Self { template, entry, maps, buffers, mut keys } = self;
        let pointers = buffers.into_iter().filter_map(|(name, buffer)| Some((name, json!(buffer?))));
        let (maps, map_arguments): (Vec<_>, Vec<_>) = maps.into_iter().unzip();
        let (pointers, addresses): (Vec<_>, Vec<_>) = pointers.unzip();
        keys["args"] = [map_arguments, addresses].concat().into();
        let tiling = kernel.tiling;
        let context = Context {
            kernel,
            entry: &entry,
            maps,
            pointers,
            is_swapped: tiling.is_swapped,
            is_buffered: tiling.is_buffered,
            packs: kernel.packs(),
            cluster: tiling.cluster(),
            split: tiling.split,
            parts: tiling.parts,
            out_type: problem.out.dtype.name(),
            slabs: problem.slabs.map_or(0, |slabs| slabs.count),
            slab_bytes: problem.slabs.map_or(0, |slabs| slabs.stride * problem.out.dtype.size()),
        };
        let ptx = TEMPLATES.get_template(template).and_then(|template| template.render(Serde(&context)));
        let ptx = ptx.map_err(|error| {
            Diagnostic::error(Code::Internal, format!("cannot write `{entry}`: {error:#}"))
        })?;
        Ok(CandidateStep::new(entry, ptx.into(), keys))
    }
}

/// Returns the maps of A and B, and adds to `packing` whichever of them must be packed.
fn load_maps(
    kernel: &Kernel,
    problem: &Problem,
    operands: &Operands,
    packing: &mut Packing,
) -> Vec<Parameter> {
    let [a, b] = kernel.tiling.orient([
        ("lhs", Stored::new(operands.lhs, problem.lhs)),
        ("rhs", Stored::new(operands.rhs, problem.rhs.transposed())),
    ]);
    let mut map = |side: &Side, (role, stored): (&str, Stored)| {
        let mut stored = if side.is_k_major { stored } else { stored.transposed() };
        if side.source.is_packed {
            stored = packing.add(stored, &operands.scratch_name(role));
        }
        stored.load_map(side.share.box_rows)
    };
    let mut maps = Vec::new();
    if !kernel.tiling.gathers {
        maps.push(("a_map", map(&kernel.a, a)));
    }
    maps.push(("b_map", map(&kernel.b, b)));
    maps
}

/// Returns the maps that store a whole chunk, and the narrower one that may end a tile.
fn store_maps(kernel: &Kernel, problem: &Problem, operands: &Operands) -> Vec<Parameter> {
    let out = Stored::new(operands.out, problem.out);
    let map = |width| out.store_map(problem.slabs, kernel.tiling.orient([PANEL, width]));
    let mut maps = Vec::new();
    if kernel.store == Store::TensorMap {
        if kernel.b.extent >= PANEL {
            maps.push(("out_map", map(PANEL)));
        }
        if !kernel.b.extent.is_multiple_of(PANEL) {
            maps.push(("tail_map", map(kernel.b.extent % PANEL)));
        }
    }
    maps
}
