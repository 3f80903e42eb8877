//! Lists every key of a workspace, with its form and its description. The reader, the JSON Schema and the UI all
//! use these tables.

use Form::*;

/// One key that a map in a workspace may have.
pub struct Key {
    pub name: &'static str,
    pub form: Form,
    /// The description that editors and the UI show to users.
    pub description: &'static str,
}

/// What a value may look like.
pub enum Form {
    /// An expression, a name or any other scalar.
    Scalar,
    Boolean,
    /// One of a fixed set of words.
    Word(&'static [&'static str]),
    List(&'static Form),
    /// A map whose keys the user chooses.
    Named(&'static Form),
    /// A map whose keys come from these tables.
    Keys(&'static [&'static [Key]]),
    /// Any one of these forms.
    Any(&'static [Form]),
    /// A reference by name to one of `SHARED_FORMS`.
    Shared(&'static str),
}

const fn key(name: &'static str, form: Form, description: &'static str) -> Key {
    Key { name, form, description }
}

pub const COMPILERS: &[&str] = &["nvrtc", "nvcc"];
const SCALARS: Form = Any(&[Scalar, List(&Scalar)]);
const DIMENSIONS: Form = Any(&[Scalar, List(&Scalar), Keys(&[AXES])]);
const VARS: Form = Named(&Any(&[Scalar, Keys(&[TEXT])]));
const VAR_VALUES: Form = Named(&Any(&[Scalar, List(&Any(&[Scalar, VARS]))]));

/// The forms that are referred to by name, because they are recursive or are used in several places.
pub const SHARED_FORMS: &[(&str, Form)] = &[
    ("argument", Any(&[Scalar, Keys(&[ARGUMENT, ARGUMENT_OPTIONS]), Named(&Scalar)])),
    ("init", Any(&[Word(INIT_WORDS), Keys(&[INIT, DATA, SEED]), Named(&Shared("init"))])),
    ("member", Any(&[Scalar, Keys(&[ARGUMENT, ARGUMENT_OPTIONS, MEMBER]), Named(&Scalar)])),
    ("nested", Any(&[Scalar, List(&Shared("nested"))])),
    ("step", Keys(&[STEP, LAUNCH])),
    ("step_or_group", Keys(&[STEP, GROUP, LAUNCH])),
    ("tensor_map", Any(&[Scalar, Keys(&[TENSOR_MAP])])),
    ("transform", Any(&[Word(&["cudnn_bias"]), Keys(&[TRANSFORM])])),
];

/// The keys of a workspace's top level.
pub const TOP: &[&[Key]] = &[WORKSPACE, LAYER, LAUNCH];

const WORKSPACE: &[Key] = &[
    key("version", Scalar, "The version of the format: 1."),
    key("buffers", Named(&Keys(&[BUFFER])), "The buffers in device memory, by name."),
    key(
        "variants",
        Named(&Keys(&[LAYER, LAUNCH, RIVAL])),
        "Alternatives to compare, by name. Each overrides launch keys, steps or vars.",
    ),
    key(
        "expect",
        Named(&Keys(&[EXPECTED, DATA, COMPARISON])),
        "What each buffer must hold after the checked launch.",
    ),
    key(
        "work",
        Keys(&[WORK]),
        "The work that one launch of all the steps does, used to report GB/s and FLOP/s.",
    ),
    key("timing", Keys(&[TIMING]), "How launches are timed."),
    key("timeout", Scalar, "The time limit of one launch, such as 500ms or 10s."),
    key("sweep", Keys(&[SWEEP]), "The configurations that `klab tune` tries."),
    key("verify", Keys(&[VERIFY]), "The sizes that `klab verify` tries, beside the workspace's own."),
    key(
        "allow",
        Any(&[List(&Keys(&[ALLOW])), Keys(&[ALLOW])]),
        "Known findings and warnings, which are shown but fail nothing.",
    ),
];

pub const ALLOW: &[Key] = &[
    key("code", Scalar, "The code of the finding or warning to accept, such as race or weak_check."),
    key(
        "at",
        Scalar,
        "A file and line that it names, such as softmax.cu:268, or a whole file. The default is anywhere.",
    ),
    key("why", Scalar, "The reason, which reports show beside it."),
];

/// The keys that the top level and each variant take, besides the launch keys.
pub const LAYER: &[Key] = &[
    key("vars", VARS, "Named expressions. They may use each other, in any order."),
    key(
        "steps",
        List(&Shared("step_or_group")),
        "Several launches in order, on the same buffers. Launch keys outside the list are their defaults.",
    ),
];

/// The keys of a variant that is a Python function.
pub const RIVAL: &[Key] = &[
    key("python", Scalar, "A function, as FILE.py:NAME, that computes the outputs in place of a kernel."),
    key("watch", SCALARS, "Globs of files that the function depends on, beyond those that klab sees it use."),
    key("timeout", Scalar, "The function's time limit."),
];

pub const TEXT: &[Key] = &[key("text", Scalar, "Literal text instead of an expression, for use as ${name}.")];

pub const STEP: &[Key] = &[key("name", Scalar, "The step's name in reports. The default is its entry.")];

/// The keys that make an item of `steps` a group. It takes a name and the launch keys too.
pub const GROUP: &[Key] = &[
    key(
        "steps",
        List(&Shared("step")),
        "The steps of one round of a group. Launch keys beside the list are their defaults.",
    ),
    key(
        "until",
        Scalar,
        "The condition that ends a group. It is tested after each round, as in got.changed[0] == 0.",
    ),
    key(
        "round",
        Scalar,
        "A name for the number of the round, from 0, which the group's arguments and dimensions may use.",
    ),
    key(
        "swap",
        List(&Any(&[Scalar, List(&Scalar)])),
        "Two buffers that change places after each round of a group, or a list of such pairs.",
    ),
];

/// The keys that the top level, each variant and each step take.
pub const LAUNCH: &[Key] = &[
    key("kernel", Any(&[Scalar, Keys(&[KERNEL, SYMBOL])]), "The path of a kernel file, or inline source."),
    key(
        "gemm",
        Keys(&[GEMM]),
        "A matrix product by klab's own kernels. It replaces kernel, grid, block and args.",
    ),
    key(
        "entry",
        Scalar,
        "The kernel to launch: its symbol, its C++ name, or a base name or glob that matches only it.",
    ),
    key("defines", VARS, "Macros for the compiler. Each value is an expression, which may use vars."),
    key(
        "options",
        VARS,
        "Options for Triton, such as num_warps and num_stages, if the kernel is a Python file.",
    ),
    key("flags", SCALARS, "Compiler options."),
    key("compiler", Word(COMPILERS), "The compiler for CUDA C++. By default klab uses NVRTC if it can."),
    key("build", Any(&[Scalar, Keys(&[BUILD])]), "A command that makes the kernel file."),
    key("grid", DIMENSIONS, "Blocks, never clusters."),
    key(
        "threads",
        DIMENSIONS,
        "The total number of threads, instead of grid. It is rounded up to whole blocks.",
    ),
    key("block", DIMENSIONS, "Threads in a block; by default what the kernel requires."),
    key("cluster", DIMENSIONS, "The number of blocks in a cluster. The default is what the kernel requires."),
    key("shared", Scalar, "The bytes of dynamic shared memory for each block."),
    key("carveout", Scalar, "The preferred shared-memory carveout, as a percentage."),
    key("cooperative", Boolean, "Whether the launch is cooperative, so that the whole grid can synchronise."),
    key(
        "args",
        Any(&[List(&Shared("argument")), Named(&Shared("argument"))]),
        "One argument for each kernel parameter, in order or by name: a buffer, null, {i32: n} and so on.",
    ),
    key(
        "globals",
        Named(&Any(&[Scalar, Keys(&[GLOBAL])])),
        "For each __constant__ or __device__ variable, the buffer copied into it, or {in: a, out: b}.",
    ),
    key("stream", Scalar, "The name of the stream to launch on. Launches on different streams may overlap."),
    key("dedup", Boolean, "Whether to leave out an argument that is the same memory as an earlier one."),
    key(
        "repeat",
        Scalar,
        "How many times in a row this step is launched. For a group, its rounds, or with until the most rounds.",
    ),
    key("zero", SCALARS, "Buffers that are set to zero before this step, or before each round of a group."),
];

pub const GLOBAL: &[Key] = &[
    key("in", Scalar, "The buffer that is copied into the variable before the first step."),
    key("out", Scalar, "The buffer that the variable is copied into after the last step."),
];

pub const GEMM: &[Key] = &[
    key("lhs", Scalar, "The left operand: a buffer or view of shape [m, k], with any strides."),
    key("rhs", Scalar, "The right operand: a buffer or view of shape [k, n], with any strides."),
    key("out", Scalar, "The result: a buffer of shape [m, n], or [slabs, m, n] if slice is set."),
    key("lhs_scale", Scalar, "For fp8, a buffer with one f32 factor, or with one for each row of lhs."),
    key("rhs_scale", Scalar, "For fp8, a buffer with one f32 factor, or with one for each column of rhs."),
    key("shortlist", Scalar, "How many kernels to generate for Hopper, from 0 to 64. The default is 3."),
    key("candidate", Scalar, "The one candidate to use. By default, each candidate becomes a variant."),
    key("workspace", Scalar, "A scratch buffer, for the split_k candidate."),
    key(
        "slice",
        Scalar,
        "A buffer of one i32 that selects which slab of out is written. It is read on the device.",
    ),
    key("library", Scalar, "A plug-in with XLA's CUTLASS interface. It adds a candidate named library."),
];

pub const AXES: &[Key] = &[
    key("x", Scalar, "The size along this axis. The default is 1."),
    key("y", Scalar, "The size along this axis. The default is 1."),
    key("z", Scalar, "The size along this axis. The default is 1."),
];

pub const KERNEL: &[Key] = &[
    key("ptx", Scalar, "PTX source."),
    key("cuda", Scalar, "CUDA C++ source."),
    key("amdgpu", Scalar, "AMDGPU assembly."),
    key("library", Scalar, "A shared library that holds the kernel."),
];

pub const SYMBOL: &[Key] = &[key("symbol", Scalar, "The kernel's name in the library.")];

pub const BUILD: &[Key] = &[
    key("run", Scalar, "A shell command. ${out} is a private path that it can write the kernel to."),
    key("watch", SCALARS, "Globs of files that the build depends on, beyond those that klab sees it use."),
];

pub const ARGUMENT: &[Key] = &[
    key(
        "struct",
        List(&Shared("member")),
        "The members of a struct that is passed by value, with C's layout.",
    ),
    key("pointer", Scalar, "The buffer whose address is passed. byte_offset moves the address."),
    key("bytes", Scalar, "The parameter's bytes in hexadecimal, in memory order."),
    key("tensor_map", Shared("tensor_map"), "A tensor map, passed by value."),
    key(
        "triton_descriptor",
        Shared("tensor_map"),
        "A Triton tensor descriptor, which fills several parameters.",
    ),
    key("texture", Any(&[Scalar, Keys(&[TEXELS, SAMPLING])]), "A texture object of a buffer."),
    key("surface", Any(&[Scalar, Keys(&[TEXELS])]), "A surface object of a buffer."),
    key("numba_array", Scalar, "A buffer to pass as a Numba array, which fills several parameters."),
    key("text", Scalar, "A string, for a constexpr of a Triton kernel."),
    key("constexpr", Scalar, "A Python expression, such as tl.float16, for a constexpr of a Triton kernel."),
    key(
        "tuple",
        Any(&[List(&Shared("argument")), Named(&Shared("argument"))]),
        "A tuple of arguments for a Triton kernel. A map gives a named tuple.",
    ),
];

pub const ARGUMENT_OPTIONS: &[Key] = &[
    key("align", Scalar, "The alignment of a struct, as alignas gives it: 16 for a float4."),
    key("size", Scalar, "The size of a struct in bytes. The bytes that no member covers are zero."),
    key("byte_offset", Scalar, "The bytes that are added to a pointer. It may be negative."),
];

pub const MEMBER: &[Key] = &[key("at", Scalar, "The member's offset in its struct, in bytes.")];

pub const TENSOR_MAP: &[Key] = &[
    key("buffer", Scalar, "The buffer or view that the tensor map describes."),
    key("box", SCALARS, "The tile that one copy moves, in the buffer's own axis order."),
    key(
        "type",
        Scalar,
        "Another element type of the same size, tf32, or a packed type: b4x16, b4x16_p64 or b6x16_p32.",
    ),
    key("element_strides", SCALARS, "The stride along each axis, from 1 to 8 elements."),
    key("swizzle", Scalar, "The swizzle width: none, 32, 64 or 128 bytes."),
    key("interleave", Scalar, "The interleave width: none, 16 or 32 bytes."),
    key("l2_promotion", Scalar, "The L2 promotion size: none, 64, 128 or 256 bytes."),
    key("oob_fill", Word(OOB_FILLS), "The value that out-of-bounds elements are read as."),
    key("swizzle_atom", Scalar, "The bytes that a swizzle of 128 keeps together: 16, 32 or 64."),
    key("im2col", Keys(&[IM2COL]), "In place of `box`: the map is for the im2col modes of a copy."),
];

pub const IM2COL: &[Key] = &[
    key("channels", Scalar, "The channels that one copy moves for each pixel."),
    key("pixels", Scalar, "The pixels that one copy moves."),
    key("lower_corner", SCALARS, "The filter's first position on each spatial axis, from the first pixel."),
    key("upper_corner", SCALARS, "The filter's last position on each spatial axis, from the last pixel."),
];

pub const TEXELS: &[Key] = &[
    key("buffer", Scalar, "The buffer or view that holds the texels."),
    key("channels", Scalar, "The channels of a texel: 1, or 2 or 4 along the buffer's last axis."),
    key(
        "layout",
        Word(TEXTURE_LAYOUTS),
        "Whether the buffer's first axes are layers, or the faces of a cube.",
    ),
];

pub const SAMPLING: &[Key] = &[
    key("filter", Word(FILTERS), "Whether a fetch takes the nearest texel, or interpolates."),
    key(
        "address",
        Any(&[Word(ADDRESS_MODES), List(&Word(ADDRESS_MODES))]),
        "What a coordinate outside the texture means, for every axis or for each in the buffer's order.",
    ),
    key(
        "border",
        SCALARS,
        "The colour outside a texture with `address: border`, for every channel or for each.",
    ),
    key("normalized", Boolean, "Whether coordinates run from 0 to 1."),
    key("read", Word(READ_MODES), "Whether integers are read as they are, or as floats of at most 1."),
];

pub const TEXTURE_LAYOUTS: &[&str] = &["plain", "layered", "cubemap"];
pub const FILTERS: &[&str] = &["point", "linear"];
pub const ADDRESS_MODES: &[&str] = &["clamp", "border", "wrap", "mirror"];
pub const READ_MODES: &[&str] = &["element", "normalized"];
pub const OOB_FILLS: &[&str] = &["zero", "nan"];

pub const BUFFER: &[Key] = &[
    key(
        "type",
        Any(&[Scalar, Keys(&[STRUCT])]),
        "The element type: f32, bf16, i8, ptr and so on, or a struct.",
    ),
    key(
        "shape",
        SCALARS,
        "The length of each axis, in row-major order. It may be left out if the data has a shape.",
    ),
    key(
        "init",
        Shared("init"),
        "The initial contents. By default the buffer holds a poison pattern that reveals unwritten elements.",
    ),
    key(
        "access",
        Word(ACCESSES),
        "What kernels may do to the buffer. By default klab observes what they do.",
    ),
    key(
        "transform",
        Any(&[Shared("transform"), List(&Shared("transform"))]),
        "Changes of layout that are applied after init.",
    ),
    key("view", Scalar, "The buffer that this one is a slice of."),
    key("offset", Scalar, "Where a view starts, in elements of the viewed buffer."),
    key("strides", SCALARS, "A view's stride along each axis, in its own elements."),
    key(
        "address",
        Scalar,
        "The address that stands for this buffer in the data of buffers that have relocate.",
    ),
    key(
        "relocate",
        Boolean,
        "Whether the data holds pointers to buffers that have an address, which klab then translates.",
    ),
];

pub const ACCESSES: &[&str] = &["read", "write", "read_write", "workspace"];

pub const STRUCT: &[Key] = &[key(
    "struct",
    Named(&SCALARS),
    "The struct's fields by name. Each is a type, or [type, count] for an array.",
)];

pub const INIT_WORDS: &[&str] = &["zeros", "ones", "iota"];

pub const INIT: &[Key] = &[
    key("fill", Scalar, "One value for every element."),
    key("uniform", List(&Scalar), "Uniformly distributed random values, given as [low, high]."),
    key("normal", List(&Scalar), "Normally distributed random values, given as [mean, standard deviation]."),
    key(
        "expr",
        Scalar,
        "An expression for each element. It may use the indices i, i0, i1... and other buffers.",
    ),
    key("values", Shared("nested"), "The value of every element, as a list or nested lists."),
    key(
        "pointers",
        Any(&[POINTER_FORM, List(&POINTER_FORM)]),
        "Addresses in other buffers, for the type ptr.",
    ),
];

pub const SEED: &[Key] = &[key("seed", Scalar, "The seed of the random values.")];

/// The keys that read a tensor from a file, a command or a function, in `init` and in `expect`.
pub const DATA: &[Key] = &[
    key(
        "file",
        Scalar,
        "A .npy, .npz or .safetensors file. Any other file is read as raw little-endian data.",
    ),
    key("command", Scalar, "A shell command that writes NAME.npy into $KLAB_OUT."),
    key(
        "python",
        Scalar,
        "A function, as FILE.py:NAME, whose parameters name buffers and vars. With a parameter got, it is a judge.",
    ),
    key("key", Scalar, "The tensor's name in a .npz or .safetensors file."),
    key(
        "watch",
        SCALARS,
        "Globs of files that the command or function depends on, beyond those that klab sees it use.",
    ),
    key("timeout", Scalar, "The time limit of the command or function."),
];

const POINTER_FORM: Form = Any(&[Scalar, Keys(&[POINTER])]);

pub const POINTER: &[Key] = &[
    key("buffer", Scalar, "The buffer that the pointer points into."),
    key(
        "offset",
        Scalar,
        "The offset into that buffer, in its elements. The expression may use the index i.",
    ),
    key("stride", Scalar, "The number of elements from one pointer to the next."),
];

pub const TRANSFORM: &[Key] = &[
    key("transpose", SCALARS, "The new order of the axes."),
    key("reshape", SCALARS, "The new shape."),
    key(
        "cudnn_filter",
        Scalar,
        "Applies cuDNN's int8x32 filter reordering. The value is the filter's original layout.",
    ),
];

pub const EXPECTED: &[Key] = &[
    key(
        "expr",
        Scalar,
        "An expression for each element. It may use the indices i, i0, i1... and the initial contents of buffers.",
    ),
    key("matmul", List(&Scalar), "The matrix product of two buffers, given as [a, b]."),
    key("variant", Scalar, "The name of the variant whose output is the reference."),
];

pub const COMPARISON: &[Key] = &[
    key("rtol", Scalar, "The relative tolerance."),
    key("atol", Scalar, "The absolute tolerance."),
    key("rel_l2", Scalar, "The largest relative L2 error of the whole buffer, in place of rtol and atol."),
    key(
        "order",
        Word(ORDERS),
        "Whether the order of elements matters. If it is any, both sides are sorted first.",
    ),
    key(
        "count",
        Scalar,
        "How many leading elements to compare. The expression may read an output, such as got.cursor[0].",
    ),
];

pub const ORDERS: &[&str] = &["same", "any"];

pub const WORK: &[Key] = &[
    key("bytes", Scalar, "The bytes that one launch of all the steps must move."),
    key("flops", Scalar, "The floating-point operations in one launch of all the steps."),
];

pub const TIMING: &[Key] = &[
    key(
        "cache",
        Word(CACHES),
        "Whether the L2 cache is flushed before each timed launch (cold) or not (hot).",
    ),
    key("method", Word(METHODS), "How the time of a launch is measured."),
    key("warmup", Scalar, "The number of untimed launches before sampling starts."),
    key("samples", Scalar, "The exact number of timed launches."),
    key("budget", Scalar, "The time limit of sampling, such as 2s."),
    key("cooldown", Scalar, "The pause between rounds of samples, such as 10ms."),
];

pub const CACHES: &[&str] = &["cold", "hot"];
pub const METHODS: &[&str] = &["auto", "cupti", "events"];

pub const STRATEGIES: &[&str] = &["exhaustive", "random", "model"];

pub const SWEEP: &[Key] = &[
    key("over", VAR_VALUES, "The values to try for each var. A list of maps varies several vars together."),
    key("where", SCALARS, "Conditions that a configuration must meet."),
    key(
        "strategy",
        Word(STRATEGIES),
        "How configurations are searched. With a budget, the default is model.",
    ),
    key("budget", Scalar, "The limit of the search: a number of configurations, or a time such as 60s."),
    key("per", SCALARS, "The vars that set the problem's size. Each size gets its own winner."),
];

pub const VERIFY: &[Key] = &[key(
    "over",
    VAR_VALUES,
    "The values to try for each var, in every combination. A list of maps varies several vars together.",
)];
