//! The stable name of each kind of diagnostic. Scripts match on these names, so a released one is never
//! renamed or reused. docs/diagnostics.md lists them all.

use serde::{Deserialize, Serialize};

/// Declares each code once, as its variant and the name that users see.
macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        /// What kind of problem a diagnostic reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    // The command line, files and klab itself.
    Usage = "usage",
    CannotRead = "cannot_read",
    CannotWrite = "cannot_write",
    WouldOverwrite = "would_overwrite",
    NotPermitted = "not_permitted",
    EditRefused = "edit_refused",
    LimitExceeded = "limit_exceeded",
    Terminal = "terminal",
    Cancelled = "cancelled",
    NoResult = "no_result",
    Notice = "notice",
    Internal = "internal",

    // The workspace.
    YamlSyntax = "yaml_syntax",
    NotAWorkspace = "not_a_workspace",
    UnsupportedVersion = "unsupported_version",
    UnknownKey = "unknown_key",
    MissingKey = "missing_key",
    ConflictingKeys = "conflicting_keys",
    InvalidValue = "invalid_value",
    UnknownName = "unknown_name",
    DuplicateName = "duplicate_name",
    CircularDefinition = "circular_definition",
    InvalidExpression = "invalid_expression",
    EmptyVariant = "empty_variant",
    UnusedAllow = "unused_allow",

    // Buffers and their data.
    InvalidBuffer = "invalid_buffer",
    InvalidInit = "invalid_init",
    MissingInit = "missing_init",
    InvalidTransform = "invalid_transform",
    InvalidExpect = "invalid_expect",
    InvalidTensorFile = "invalid_tensor_file",
    ForeignTensorFile = "foreign_tensor_file",
    ShapeMismatch = "shape_mismatch",
    TypeMismatch = "type_mismatch",
    ValueDoesNotFit = "value_does_not_fit",
    CommandFailed = "command_failed",
    PythonFailed = "python_failed",

    // The launch.
    InvalidLaunch = "invalid_launch",
    ResourceLimit = "resource_limit",
    InvalidArgument = "invalid_argument",
    MisalignedArgument = "misaligned_argument",
    AliasedArgument = "aliased_argument",
    InvalidTensorMap = "invalid_tensor_map",
    InvalidGemm = "invalid_gemm",
    NoGemmKernel = "no_gemm_kernel",

    // Kernels and compilers.
    InvalidKernelFile = "invalid_kernel_file",
    InvalidPtx = "invalid_ptx",
    Compiler = "compiler",
    BuildFailed = "build_failed",
    UnknownSymbol = "unknown_symbol",
    AmbiguousSymbol = "ambiguous_symbol",
    WrongArchitecture = "wrong_architecture",
    InvalidLibrary = "invalid_library",
    PluginRefused = "plugin_refused",

    // This machine.
    MissingTool = "missing_tool",
    ToolFailed = "tool_failed",
    NoDevice = "no_device",
    UnknownGpu = "unknown_gpu",
    Unsupported = "unsupported",
    OutOfMemory = "out_of_memory",
    DriverError = "driver_error",
    WorkerLost = "worker_lost",
    Connection = "connection",

    // Faults of the kernel.
    OutOfBounds = "out_of_bounds",
    IllegalAddress = "illegal_address",
    MisalignedAccess = "misaligned_access",
    ReadOnlyWrite = "read_only_write",
    AssertionFailed = "assertion_failed",
    Trap = "trap",
    StackOverflow = "stack_overflow",
    InvalidSynchronization = "invalid_synchronization",
    InvalidTensorMemory = "invalid_tensor_memory",
    TensorMemoryLeak = "tensor_memory_leak",
    Deadlock = "deadlock",
    Timeout = "timeout",
    LibraryCrashed = "library_crashed",
    KernelFault = "kernel_fault",
    Race = "race",
    UninitializedRead = "uninitialized_read",
    AbsentLane = "absent_lane",
    SanitizerFinding = "sanitizer_finding",

    // Checks.
    WrongResult = "wrong_result",
    UnwrittenElements = "unwritten_elements",
    CannotCompare = "cannot_compare",
    OutOfRounds = "out_of_rounds",
    WeakCheck = "weak_check",
    DependsOnPoison = "depends_on_poison",
    ResultVaries = "result_varies",
    TimedRunDiffers = "timed_run_differs",
    TraceDiffers = "trace_differs",
    ImpossibleRate = "impossible_rate",
    GpuShared = "gpu_shared",
    NotTried = "not_tried",
    SurvivingMutant = "surviving_mutant",
    NoMutants = "no_mutants",

    // The profile.
    UncoalescedAccess = "uncoalesced_access",
    BankConflict = "bank_conflict",
    Divergence = "divergence",
    LocalMemoryTraffic = "local_memory_traffic",
    NoProfile = "no_profile",
    NoTimeline = "no_timeline",
    CountersDenied = "counters_denied",
    NoCounters = "no_counters",
    CountersFailed = "counters_failed",

    // Gates, history and bundles.
    GateFailed = "gate_failed",
    GateUndecided = "gate_undecided",
    NoBaseline = "no_baseline",
    NoHistory = "no_history",
    UnknownRecord = "unknown_record",
    DamagedRecord = "damaged_record",
    UntrustedBundle = "untrusted_bundle",
    ReplayDiffers = "replay_differs",

    // Captures.
    CannotCapture = "cannot_capture",
    NothingCaptured = "nothing_captured",
    SourceNotUsed = "source_not_used",

    // Programs on the CPU device.
    StaticRuntime = "static_runtime",
    UnservedCall = "unserved_call",
    FailedCall = "failed_call",

    // Sweeps.
    InvalidSweep = "invalid_sweep",
    RuledOut = "ruled_out",
    NoReference = "no_reference",
    UnfairComparison = "unfair_comparison",
    NoWinner = "no_winner",
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
