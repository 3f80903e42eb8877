//! Loads CUPTI for profiling, calls its functions, and turns its error codes into diagnostics.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use cudarc::cupti::sys;
use libloading::Library;

use crate::device::cuda::libraries::{loader_message, start_first};
use crate::device::{DeviceError, Result};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Arch;
use crate::log::LogFailure;
use crate::toolkit::cuda::{self, Platform};
use crate::toolkit::{Release, Wheel};

/// The range profiler came with this release's second update.
const OLDEST_RELEASE: Release = Release::new(12, 6);
const OLDEST_CAPABILITY: u32 = 75;
const BLACKWELL: u32 = 100;
/// This is the version of CUDA 12.8's interface.
const FIRST_VERSION_WITH_BLACKWELL: u32 = 26;
/// CUPTI opens these by their bare names, and neither a wheel nor a toolkit is on the loader's path.
const COMPANIONS: [&str; 2] = ["libnvperf_host.so", "libnvperf_target.so"];

/// The parameters of one of CUPTI's functions.
///
/// # Safety
/// `FUNCTION` must take a pointer to this type. The type must start with its size, and be valid when it is all zeros.
pub unsafe trait Params: Sized {
    const FUNCTION: &str;

    /// Returns the size of the fields that the oldest release has. CUPTI refuses a size that it does not know.
    fn size() -> usize;

    fn zeroed() -> Self {
        // SAFETY: the trait requires it.
        unsafe { std::mem::zeroed() }
    }
}

/// Names each function's parameters, and lists the fields that follow `pPriv` in the oldest release.
macro_rules! functions {
    ($($alias:ident = $function:ident($params:ident: $($field:ident),*; $last:ident);)*) => {
        $(
            pub type $alias = sys::$params;

            // SAFETY: these are the signatures of CUPTI's headers, and each enumeration in them has a value of 0.
            unsafe impl Params for $alias {
                const FUNCTION: &str = stringify!($function);

                fn size() -> usize {
                    offset_of!($alias, $last) + size_of_val(&Self::zeroed().$last)
                }
            }
        )*

        /// Returns C++ that compiles only if CUPTI's headers agree with all of the above.
        #[cfg(test)]
        pub fn assertions() -> String {
            let mut text = String::new();
            $(
                let (name, last) = (stringify!($params), stringify!($last));
                text += &format!("CUptiResult (*check_{name})({name}*) = {};\n", $alias::FUNCTION);
                for (field, offset) in [$((stringify!($field), offset_of!($alias, $field)),)* (last, offset_of!($alias, $last))] {
                    text += &format!("static_assert(offsetof({name}, {field}) == {offset});\n");
                }
                text += &format!("static_assert(CUPTI_PROFILER_STRUCT_SIZE({name}, {last}) == {});\n", $alias::size());
            )*
            text
        }
    };
}

functions! {
    Initialize = cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params: ; pPriv);
    Deinitialize = cuptiProfilerDeInitialize(CUpti_Profiler_DeInitialize_Params: ; pPriv);
    ChipName = cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params: deviceIndex; pChipName);

    HostInitialize = cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params:
        profilerType, pChipName, pCounterAvailabilityImage; pHostObject);
    HostDeinitialize = cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params: ; pHostObject);
    BaseMetrics = cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params:
        pHostObject, metricType, ppMetricNames; numMetrics);
    AddMetrics = cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params:
        pHostObject, ppMetricNames; numMetrics);
    ConfigSize = cuptiProfilerHostGetConfigImageSize(CUpti_Profiler_Host_GetConfigImageSize_Params:
        pHostObject; configImageSize);
    ConfigImage = cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params:
        pHostObject, configImageSize; pConfigImage);
    PassCount = cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params:
        configImageSize, pConfigImage; numOfPasses);
    Evaluate = cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params:
        pHostObject, pCounterDataImage, counterDataImageSize, rangeIndex, ppMetricNames, numMetrics; pMetricValues);

    Enable = cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params: ctx; pRangeProfilerObject);
    Disable = cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params: ; pRangeProfilerObject);
    DataSize = cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params:
        pRangeProfilerObject, pMetricNames, numMetrics, maxNumOfRanges, maxNumRangeTreeNodes; counterDataSize);
    DataInitialize = cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params:
        pRangeProfilerObject, counterDataSize; pCounterData);
    SetConfig = cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params:
        pRangeProfilerObject, configSize, pConfig, counterDataImageSize, pCounterDataImage, range, replayMode,
        maxRangesPerPass, numNestingLevels, minNestingLevel, passIndex; targetNestingLevel);
    Start = cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params: ; pRangeProfilerObject);
    Stop = cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params: pRangeProfilerObject; isAllPassSubmitted);
    PushRange = cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params: pRangeProfilerObject; pRangeName);
    PopRange = cuptiRangeProfilerPopRange(CUpti_RangeProfiler_PopRange_Params: ; pRangeProfilerObject);
    Decode = cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params:
        pRangeProfilerObject; numOfRangeDropped);
    RangeCount = cuptiRangeProfilerGetCounterDataInfo(CUpti_RangeProfiler_GetCounterDataInfo_Params:
        pCounterDataImage, counterDataImageSize; numTotalRanges);

    SamplingEnable = cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams: ; ctx);
    SamplingDisable = cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams: ; ctx);
    ReasonCount = cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams: ctx; numStallReasons);
    Reasons = cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams:
        ctx, numStallReasons, stallReasonIndex; stallReasons);
    SamplingConfigure = cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams:
        ctx, numAttributes; pPCSamplingConfigurationInfo);
    SamplingStart = cuptiPCSamplingStart(CUpti_PCSamplingStartParams: ; ctx);
    SamplingStop = cuptiPCSamplingStop(CUpti_PCSamplingStopParams: ; ctx);
    SamplingData = cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams: ctx; pcSamplingData);
}

/// A copy of CUPTI that can profile. It is never unloaded, because the driver calls into it.
pub struct Api {
    pub path: PathBuf,
    library: &'static Library,
    platform: Platform,
}

impl Api {
    /// Loads the first copy that suits the platform.
    pub fn find(platform: Platform) -> std::result::Result<Self, Diagnostic> {
        if let Some(capability @ ..OLDEST_CAPABILITY) = platform.capability {
            let message = format!(
                "klab reads counters from sm_{OLDEST_CAPABILITY} on, and this GPU is sm_{capability}"
            );
            return Err(Diagnostic::error(Code::NoCounters, message));
        }
        let arch = platform.capability.map(Arch::Nvidia);
        start_first(&cuda::libraries("cupti", arch.as_ref()), platform, |path| Self::load(path, platform))
            .map_err(|why| {
                Diagnostic::error(Code::NoCounters, format!("hardware counters need CUPTI: {why}"))
                    .help(how_to_install(platform))
            })
    }

    pub fn load(path: &Path, platform: Platform) -> std::result::Result<Self, String> {
        // SAFETY: loading NVIDIA's libraries runs only their own initialisers.
        let load = |path: &Path| unsafe { Library::new(path) }.map_err(loader_message);
        let library = load(path)?;
        // SAFETY: the symbol is not used.
        if unsafe { library.get::<*const ()>(Enable::FUNCTION) }.is_err() {
            return Err(format!("it is older than CUDA {OLDEST_RELEASE} update 2"));
        }
        if platform.capability >= Some(BLACKWELL) && version_of(&library) < FIRST_VERSION_WITH_BLACKWELL {
            return Err("it is older than this GPU".into());
        }
        for companion in COMPANIONS.map(|name| path.with_file_name(name)) {
            // A distribution may keep them on the loader's path instead.
            if companion.exists() {
                std::mem::forget(load(&companion)?);
            }
        }
        Ok(Self { path: path.into(), library: Box::leak(Box::new(library)), platform })
    }

    /// Calls the function that takes these parameters, and returns them with its answers.
    ///
    /// # Safety
    /// Each pointer in `params` must be as CUPTI's header requires.
    pub unsafe fn call<P: Params>(&self, mut params: P) -> Result<P> {
        // SAFETY: `Params` vouches for the signature and the size field, and the caller for the rest.
        let code = unsafe {
            let function = self.library.get::<unsafe extern "C" fn(*mut P) -> u32>(P::FUNCTION);
            let function = function.map_err(|error| failed(&loader_message(error)))?;
            (&raw mut params).cast::<usize>().write(P::size());
            function(&mut params)
        };
        if code == 0 {
            return Ok(params);
        }
        let cause = format!("{} returned {}", P::FUNCTION, self.name_of(code));
        Err(DeviceError::unavailable(explain(code, &cause, self.platform)))
    }

    /// Makes a call that gives something up, where a failure can only be logged.
    ///
    /// # Safety
    /// As for `call`.
    pub unsafe fn release<P: Params>(&self, params: P) {
        // SAFETY: the caller vouches for the parameters.
        unsafe { self.call(params) }.map_err(Failure::from).or_log("end a use of CUPTI");
    }

    /// Returns the error for a chip that this copy does not know.
    pub fn unknown_chip(&self, chip: &CStr) -> DeviceError {
        let message =
            format!("{} does not know this GPU's chip, {}", self.path.display(), chip.to_string_lossy());
        let help = "install a newer CUPTI of the same major version in its place";
        DeviceError::unavailable(Diagnostic::error(Code::NoCounters, message).help(help))
    }

    /// Detaches CUPTI from the driver, until the next call. The GPU must be idle.
    pub fn finalize(&self) {
        // SAFETY: the call takes no arguments.
        let code =
            unsafe { self.library.get::<unsafe extern "C" fn() -> u32>("cuptiFinalize").map(|call| call()) };
        tracing::debug!("cuptiFinalize returned {code:?}");
    }

    fn name_of(&self, code: u32) -> String {
        type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        let mut name = std::ptr::null();
        // SAFETY: the signature is that of cupti_result.h, and the name is a static string.
        unsafe {
            match self.library.get::<GetName>("cuptiGetResultString") {
                Ok(get) if get(code, &mut name) == 0 => format!("{} ({code})", text_at(name)),
                _ => format!("error {code}"),
            }
        }
    }
}

fn version_of(library: &Library) -> u32 {
    let mut version = 0;
    // SAFETY: the signature is that of cupti_version.h, and the call writes to this local.
    unsafe {
        if let Ok(get) = library.get::<unsafe extern "C" fn(*mut u32) -> u32>("cuptiGetVersion") {
            get(&mut version);
        }
    }
    version
}

/// Copies a string of CUPTI's.
///
/// # Safety
/// `text` must be null or a C string.
pub unsafe fn text_at(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Returns the error for a failure that a second try may not have.
pub fn failed(cause: &str) -> DeviceError {
    DeviceError::unavailable(failure(cause))
}

fn failure(cause: &str) -> Diagnostic {
    Diagnostic::error(Code::CountersFailed, format!("cannot profile the GPU: {cause}")).help(
        "only one program at a time can profile a GPU: end Nsight Compute, or pause DCGM with `dcgmi profile --pause`",
    )
}

fn how_to_install(platform: Platform) -> String {
    let driver = platform.driver.map(|driver| driver.max(OLDEST_RELEASE));
    Platform { driver, ..platform }.how_to_install(&[Wheel::Cupti])
}

/// Says what one of CUPTI's error codes means for the user. `cause` names the call and the code.
fn explain(code: u32, cause: &str, platform: Platform) -> Diagnostic {
    use sys::CUptiResult::*;
    let is_any = |codes: &[sys::CUptiResult]| codes.iter().any(|known| *known as u32 == code);
    if is_any(&[CUPTI_ERROR_INSUFFICIENT_PRIVILEGES]) {
        Diagnostic::error(Code::CountersDenied, "the driver lets only administrators read the GPU's counters").help(
            "run klab as root, and start a container with `--cap-add SYS_ADMIN`; to allow everyone, put \
             `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/nvidia-profiling.conf on the \
             host, and reboot",
        )
    } else if is_any(&[CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES]) {
        Diagnostic::error(Code::CountersDenied, "the hypervisor does not let this virtual GPU's counters be read")
            .help("ask the host's administrator to set the vGPU plug-in parameter `enable_profiling=1` for this machine")
    } else if is_any(&[
        CUPTI_ERROR_NOT_INITIALIZED,
        CUPTI_ERROR_NOT_COMPATIBLE,
        CUPTI_ERROR_INVALID_CHIP_NAME,
    ]) {
        Diagnostic::error(Code::NoCounters, format!("CUPTI cannot profile with this driver and GPU: {cause}"))
            .help(how_to_install(platform))
    } else if is_any(&[
        CUPTI_ERROR_NOT_SUPPORTED,
        CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED,
        CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED,
        CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED,
        CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED,
        CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED,
        CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED,
    ]) {
        Diagnostic::error(Code::NoCounters, format!("CUPTI cannot profile this GPU as it is set up: {cause}"))
            .help("`--profile` counts instructions and accesses on any device")
    } else {
        failure(cause)
    }
}
