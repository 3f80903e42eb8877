//! Every key of a workspace, with its form and meaning. The reader and the JSON Schema both go by these tables.

use Form::*;

pub struct Key {
    pub name: &'static str,
    pub form: Form,
    pub meaning: &'static str,
}

/// What a value may look like.
pub enum Form {
    /// An expression, a name or any other scalar.
    Scalar,
    Boolean,
    Word(&'static [&'static str]),
    List(&'static Form),
    /// A map whose keys the user chooses.
    Named(&'static Form),
    Keys(&'static [&'static [Key]]),
    Any(&'static [Form]),
    /// One of `SHARED_FORMS`, which may hold themselves.
    Shared(&'static str),
}

const fn key(name: &'static str, form: Form, meaning: &'static str) -> Key {
    Key { name, form, meaning }
}

const SCALARS: Form = Any(&[Scalar, List(&Scalar)]);
const DIMENSIONS: Form = Any(&[Scalar, List(&Scalar), Keys(&[AXES])]);
const VARS: Form = Named(&Any(&[Scalar, Keys(&[TEXT])]));

pub const SHARED_FORMS: &[(&str, Form)] = &[
    ("argument", Any(&[Scalar, Keys(&[ARGUMENT, ALIGN]), Named(&Scalar)])),
    ("init", Any(&[Word(INIT_WORDS), Keys(&[INIT, DATA, SEED]), Named(&Shared("init"))])),
    ("nested", Any(&[Scalar, List(&Shared("nested"))])),
    ("step", Keys(&[STEP, LAUNCH])),
    ("tensor_map", Any(&[Scalar, Keys(&[TENSOR_MAP])])),
    ("transform", Any(&[Word(&["cudnn_bias"]), Keys(&[TRANSFORM])])),
];

pub const TOP: &[&[Key]] = &[WORKSPACE, LAYER, LAUNCH];

const WORKSPACE: &[Key] = &[
    key("version", Scalar, "The version of the format: 1."),
    key("buffers", Named(&Keys(&[BUFFER])), "Device memory, by name."),
    key(
        "variants",
        Named(&Keys(&[LAYER, LAUNCH])),
        "Rivals: named overrides of launch keys, steps and vars.",
    ),
    key("expect", Named(&Keys(&[EXPECTED, DATA, COMPARISON])), "What each buffer must hold after one run."),
    key("work", Keys(&[WORK]), "The work of one run, for GB/s and FLOP/s."),
    key("timing", Keys(&[TIMING]), "How runs are timed."),
    key("timeout", Scalar, "The time limit of one launch, as 500ms or 10s."),
    key("sweep", Keys(&[SWEEP]), "What `klab tune` tries."),
];

pub const LAYER: &[Key] = &[
    key("vars", VARS, "Named expressions, in any order."),
    key(
        "steps",
        List(&Shared("step")),
        "Launches on the same buffers; the launch keys around them are their defaults.",
    ),
];

pub const TEXT: &[Key] = &[key("text", Scalar, "Text for ${name}, in place of a number.")];

pub const STEP: &[Key] = &[key("name", Scalar, "What reports call this step; by default its entry.")];

pub const LAUNCH: &[Key] = &[
    key("kernel", Any(&[Scalar, Keys(&[KERNEL, SYMBOL])]), "A kernel file, or its source."),
    key(
        "gemm",
        Keys(&[GEMM]),
        "A matrix product from the catalogue, in place of a kernel, its dimensions and args.",
    ),
    key("entry", Scalar, "The raw name, the C++ name, or a unique base name or glob."),
    key("defines", VARS, "Macros for the compiler: expressions over vars."),
    key("flags", SCALARS, "Compiler options."),
    key("build", Any(&[Scalar, Keys(&[BUILD])]), "A command that makes the kernel file."),
    key("grid", DIMENSIONS, "Blocks, never clusters."),
    key("threads", DIMENSIONS, "Total threads, rounded up to whole blocks, in place of grid."),
    key("block", DIMENSIONS, "Threads in a block; by default what the kernel requires."),
    key("cluster", DIMENSIONS, "Blocks in a cluster; by default what the kernel requires."),
    key("shared", Scalar, "Dynamic shared bytes."),
    key("carveout", Scalar, "The preferred shared-memory percentage."),
    key("cooperative", Boolean, "A cooperative launch."),
    key("args", List(&Shared("argument")), "One item a parameter: a buffer, null, {i32: n} and so on."),
    key(
        "globals",
        Named(&Scalar),
        "For each __constant__ or __device__ variable, the buffer copied into it.",
    ),
    key("stream", Scalar, "A name. Launches on different streams may overlap."),
    key("dedup", Boolean, "An argument that repeats an earlier slice takes no parameter."),
    key("repeat", Scalar, "How many times it is launched in one run."),
    key("zero", SCALARS, "Buffers that are zeroed before it, as part of the run."),
];

pub const GEMM: &[Key] = &[
    key("lhs", Scalar, "A buffer of shape [m, k]."),
    key("rhs", Scalar, "A buffer of shape [k, n]."),
    key("out", Scalar, "A buffer of shape [m, n] or, with a slice, [slabs, m, n]."),
    key("candidate", Scalar, "Only this one; by default each becomes a variant."),
    key("workspace", Scalar, "A scratch buffer, for the split_k candidate."),
    key("slice", Scalar, "A buffer of one i32, read on the device: the slab of out to write."),
    key("library", Scalar, "A plug-in with XLA's CUTLASS interface: one more candidate, named library."),
];

pub const AXES: &[Key] = &[
    key("x", Scalar, "By default 1."),
    key("y", Scalar, "By default 1."),
    key("z", Scalar, "By default 1."),
];

pub const KERNEL: &[Key] = &[
    key("ptx", Scalar, "PTX source."),
    key("cuda", Scalar, "CUDA C++ source."),
    key("amdgpu", Scalar, "AMDGPU assembly."),
    key("library", Scalar, "A shared library that holds the kernel."),
];

pub const SYMBOL: &[Key] = &[key("symbol", Scalar, "The kernel's name in the library.")];

pub const BUILD: &[Key] = &[
    key("run", Scalar, "A shell command. ${out} is a path of its own to write to."),
    key("watch", SCALARS, "Globs of the files that it is made from; by default, those that it names."),
];

pub const ARGUMENT: &[Key] = &[
    key("struct", List(&Shared("argument")), "Members by value, laid out as C would."),
    key("bytes", Scalar, "The parameter's bytes in hexadecimal, in memory order."),
    key("tensor_map", Shared("tensor_map"), "A tiled tensor map, by value."),
    key("triton_descriptor", Shared("tensor_map"), "The parameters of a Triton tensor descriptor."),
    key("numba_array", Scalar, "The parameters of a Numba array, for this buffer."),
];

pub const ALIGN: &[Key] =
    &[key("align", Scalar, "The alignment of a struct, as alignas gives it: 16 for a float4.")];

pub const TENSOR_MAP: &[Key] = &[
    key("buffer", Scalar, "The buffer or view that it describes."),
    key("box", SCALARS, "The tile that one copy moves, in the buffer's own axis order."),
    key("type", Scalar, "Another element type of the same size, or tf32."),
    key("element_strides", SCALARS, "The step along each axis, 1 to 8."),
    key("swizzle", Scalar, "none, 32, 64 or 128 bytes."),
    key("interleave", Scalar, "none, 16 or 32 bytes."),
    key("l2_promotion", Scalar, "none, 64, 128 or 256 bytes."),
    key("oob_fill", Word(OOB_FILLS), "What elements out of bounds read as."),
];

pub const OOB_FILLS: &[&str] = &["zero", "nan"];

pub const BUFFER: &[Key] = &[
    key(
        "type",
        Any(&[Scalar, Keys(&[STRUCT])]),
        "The element type: f32, bf16, i8, ptr and so on, or a struct.",
    ),
    key("shape", SCALARS, "Row-major. May be left out when the data gives it."),
    key("init", Shared("init"), "The initial contents. Without it the buffer is poisoned."),
    key("access", Word(ACCESSES), "What kernels may do to it. Left out, it is observed."),
    key(
        "transform",
        Any(&[Shared("transform"), List(&Shared("transform"))]),
        "Changes of layout after init.",
    ),
    key("view", Scalar, "The buffer that this one is a slice of."),
    key("offset", Scalar, "Where a view starts, in elements of the viewed buffer."),
    key("strides", SCALARS, "A view's step along each axis, in its own elements."),
];

pub const ACCESSES: &[&str] = &["read", "write", "read_write", "workspace"];

pub const STRUCT: &[Key] = &[key("struct", Named(&SCALARS), "Fields, each a type or [type, count].")];

pub const INIT_WORDS: &[&str] = &["zeros", "ones", "iota"];

pub const INIT: &[Key] = &[
    key("fill", Scalar, "One value for every element."),
    key("uniform", List(&Scalar), "Random in [low, high]."),
    key("normal", List(&Scalar), "Random with [mean, standard deviation]."),
    key("expr", Scalar, "An expression over i, i0, i1... and other buffers."),
    key("values", Shared("nested"), "Every element."),
    key(
        "pointers",
        Any(&[POINTER_FORM, List(&POINTER_FORM)]),
        "Addresses in other buffers, for the type ptr.",
    ),
];

pub const SEED: &[Key] = &[key("seed", Scalar, "Chooses other random data.")];

pub const DATA: &[Key] = &[
    key("file", Scalar, "A .npy, .npz or .safetensors file; any other is raw little-endian."),
    key("command", Scalar, "A shell command that writes NAME.npy into $KLAB_OUT."),
    key("key", Scalar, "The tensor's name in a .npz or .safetensors file."),
    key("watch", SCALARS, "Globs of the files that the command depends on, beyond those it names."),
    key("timeout", Scalar, "The command's time limit."),
];

const POINTER_FORM: Form = Any(&[Scalar, Keys(&[POINTER])]);

pub const POINTER: &[Key] = &[
    key("buffer", Scalar, "The buffer pointed into."),
    key("offset", Scalar, "In its elements: an expression, which may use i."),
    key("stride", Scalar, "Elements from one pointer to the next."),
];

pub const TRANSFORM: &[Key] = &[
    key("transpose", SCALARS, "The new order of the axes."),
    key("reshape", SCALARS, "The new shape."),
    key("cudnn_filter", Scalar, "cuDNN's int8x32 filter reorder, from this layout."),
];

pub const EXPECTED: &[Key] = &[
    key("expr", Scalar, "An expression over i, i0, i1... and the initial contents of buffers."),
    key("matmul", List(&Scalar), "The product of two buffers."),
    key("variant", Scalar, "What this variant gives."),
];

pub const COMPARISON: &[Key] = &[
    key("rtol", Scalar, "The relative tolerance."),
    key("atol", Scalar, "The absolute tolerance."),
    key("rel_l2", Scalar, "The largest relative L2 error of the whole buffer, in place of rtol and atol."),
    key("order", Word(ORDERS), "With any, both sides are sorted first."),
    key("count", Scalar, "Compares only the first so many. May read a result, as got.cursor[0]."),
];

pub const ORDERS: &[&str] = &["same", "any"];

pub const WORK: &[Key] = &[
    key("bytes", Scalar, "Bytes that one run must move."),
    key("flops", Scalar, "Floating-point operations of one run."),
];

pub const TIMING: &[Key] = &[
    key("cache", Word(CACHES), "Whether the L2 cache is flushed before each run."),
    key("method", Word(METHODS), "How time is read."),
    key("warmup", Scalar, "Untimed runs first."),
    key("samples", Scalar, "Exactly so many timed runs."),
    key("budget", Scalar, "The longest that sampling may take, as 2s."),
    key("cooldown", Scalar, "A pause between rounds, as 10ms."),
];

pub const CACHES: &[&str] = &["cold", "hot"];
pub const METHODS: &[&str] = &["auto", "cupti", "events"];

pub const STRATEGIES: &[&str] = &["exhaustive", "random", "model"];

pub const SWEEP: &[Key] = &[
    key(
        "over",
        Named(&Any(&[Scalar, List(&Any(&[Scalar, VARS]))])),
        "Each var's values; maps link several vars.",
    ),
    key("where", SCALARS, "Conditions that a configuration must meet."),
    key("strategy", Word(STRATEGIES), "How the space is searched; model by default when there is a budget."),
    key("budget", Scalar, "A number of configurations, or a time such as 60s."),
    key("per", SCALARS, "Vars that make the problem's size: each size gets its own winner."),
];
