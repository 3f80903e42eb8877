//! The ways in which a call can fail.

use std::io;

use crate::device::DeviceError;
use crate::diagnostic::{Code, Diagnostic, Failure};

pub type Result<T = ()> = std::result::Result<T, CallError>;

pub enum CallError {
    /// The call returns this error, which programs expect and handle.
    Returns(CudaError),
    /// The call returns this error, which points to a bug in the program. So klab also warns, with this reason.
    Refused(CudaError, String),
    /// klab cannot serve the call, and ends the program.
    Stops(Failure),
    /// The program has ended, or is being ended.
    Gone,
}

/// Declares each error once, with its number and the text that the runtime gives for it.
macro_rules! errors {
    ($($name:ident = $number:literal, $text:literal;)*) => {
        /// A `cudaError_t` other than `cudaSuccess`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum CudaError {
            $($name = $number,)*
        }

        impl CudaError {
            pub fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

errors! {
    InvalidValue = 1, "invalid argument";
    MemoryAllocation = 2, "out of memory";
    InitializationError = 3, "initialization error";
    CudartUnloading = 4, "driver shutting down";
    InvalidConfiguration = 9, "invalid configuration argument";
    InvalidPitchValue = 12, "invalid pitch argument";
    InvalidSymbol = 13, "invalid device symbol";
    InvalidDevicePointer = 17, "invalid device pointer";
    InvalidChannelDescriptor = 20, "invalid channel descriptor";
    InvalidMemcpyDirection = 21, "invalid copy direction for memcpy";
    InvalidFilterSetting = 26, "linear filtering not supported for non-float type";
    InvalidNormSetting = 27, "read as normalized float not supported for data type";
    InsufficientDriver = 35, "CUDA driver version is insufficient for CUDA runtime version";
    MissingConfiguration = 52, "__global__ function call is not configured";
    InvalidDeviceFunction = 98, "invalid device function";
    NoDevice = 100, "no CUDA-capable device is detected";
    InvalidDevice = 101, "invalid device ordinal";
    NoKernelImageForDevice = 209, "no kernel image is available for execution on the device";
    UnsupportedLimit = 215, "limit is not supported on this architecture";
    InvalidResourceHandle = 400, "invalid resource handle";
    IllegalState = 401, "the operation cannot be performed in the present state";
    SymbolNotFound = 500, "named symbol not found";
    NotReady = 600, "device not ready";
    IllegalAddress = 700, "an illegal memory access was encountered";
    LaunchOutOfResources = 701, "too many resources requested for launch";
    LaunchTimeout = 702, "the launch timed out and was terminated";
    Assert = 710, "device-side assert triggered";
    HostMemoryAlreadyRegistered = 712, "part or all of the requested memory range is already mapped";
    HostMemoryNotRegistered = 713, "pointer does not correspond to a registered memory region";
    HardwareStackError = 714, "hardware stack error";
    IllegalInstruction = 715, "an illegal instruction was encountered";
    MisalignedAddress = 716, "misaligned address";
    LaunchFailure = 719, "unspecified launch failure";
    CooperativeLaunchTooLarge = 720, "too many blocks in cooperative launch";
    NotPermitted = 800, "operation not permitted";
    NotSupported = 801, "operation not supported";
    StreamCaptureUnsupported = 900, "operation not permitted when stream is capturing";
    StreamCaptureInvalidated = 901, "operation failed due to a previous error during capture";
    StreamCaptureMerge = 902, "operation would result in a merge of separate capture sequences";
    StreamCaptureUnmatched = 903, "capture was not ended in the same stream as it began";
    StreamCaptureUnjoined = 904, "capturing stream has unjoined work";
    StreamCaptureImplicit = 906, "operation would make the legacy stream depend on a capturing blocking stream";
    CapturedEvent = 907, "operation not permitted on an event last recorded in a capturing stream";
    StreamCaptureWrongThread = 908, "attempt to terminate a thread-local capture sequence from another thread";
    GraphExecUpdateFailure = 910, "the graph update was not performed because it included changes which violated constraints specific to instantiated graph update";
    InvalidClusterSize = 912, "a kernel launch error has occurred due to cluster misconfiguration";
    Unknown = 999, "unknown error";
}

impl CudaError {
    pub fn name(self) -> String {
        format!("cudaError{self:?}")
    }

    /// Returns the name of the driver's error with this number, such as `CUDA_ERROR_INVALID_VALUE`.
    pub fn driver_name(self) -> String {
        let mut name = String::from("CUDA_ERROR");
        for letter in format!("{self:?}").chars() {
            if letter.is_uppercase() {
                name.push('_');
            }
            name.push(letter.to_ascii_uppercase());
        }
        name
    }

    /// Returns the error that a GPU would give for a fault with this code.
    pub fn of_fault(code: Code) -> Self {
        match code {
            Code::OutOfBounds | Code::IllegalAddress | Code::ReadOnlyWrite => Self::IllegalAddress,
            Code::MisalignedAccess => Self::MisalignedAddress,
            Code::AssertionFailed => Self::Assert,
            Code::StackOverflow => Self::HardwareStackError,
            Code::InvalidSynchronization => Self::IllegalInstruction,
            Code::Timeout | Code::Deadlock => Self::LaunchTimeout,
            _ => Self::LaunchFailure,
        }
    }

    pub fn because(self, reason: impl Into<String>) -> CallError {
        CallError::Refused(self, reason.into())
    }
}

/// Returns the error for something that a served function can be asked for, and that klab does not do.
pub fn unserved(what: impl std::fmt::Display) -> CallError {
    let error = Diagnostic::error(Code::UnservedCall, format!("klab exec does not serve {what}"));
    CallError::Stops(Failure::unavailable(error.help("run this part of the program on a GPU")))
}

impl From<CudaError> for CallError {
    fn from(error: CudaError) -> Self {
        Self::Returns(error)
    }
}

impl From<io::Error> for CallError {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self::Stops(failure)
    }
}

impl From<Diagnostic> for CallError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Stops(diagnostic.into())
    }
}

impl From<DeviceError> for CallError {
    fn from(error: DeviceError) -> Self {
        match error {
            DeviceError::Cancelled => Self::Gone,
            DeviceError::Failed(failure) | DeviceError::Lost(failure) => Self::Stops(failure),
        }
    }
}
