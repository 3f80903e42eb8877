// The stand-in CUPTI's range profiler and PC sampling, which cupti.cpp includes under -DPROFILER. It is as strict as the
// real one is reported to be: one process at a time holds the hardware, kernels are counted only within a pushed range,
// automatic ranges miss graphs, and a process that has used the range profiler gets no samples. After one session of
// sampling it knows no kernel until it has been detached, or with FAKE_STAYS_STALE=1 never again.
//
//   FAKE_COUNTERS=FILE      what the GPU counts, read anew at each launch. KERNEL may be `*`, and later lines win:
//                             KERNEL METRIC VALUE               METRIC is whole, or ends before a dot
//                             KERNEL sample OFFSET REASON COUNT REASON is such as long_scoreboard
//                           The chip has the metrics that the file names when it is first profiled (and gives NaN for a
//                           kernel with no line), and also gpu__time_duration and smsp__inst_executed.
//   FAKE_CUPTI_FAIL=FUNCTION:CODE[:N]  makes a function fail from its Nth call on. CODE may also be `crash` or `hang`.
//                           `cuptiRangeProfilerEnable:35,cuptiPCSamplingEnable:35` is a driver that denies permission.
//                           The function `patching` is called by each pass of a session that has _sass_ metrics.
//   FAKE_PASSES=3           the passes of each session, up to 255. Each takes 20 ms.
//
// The log gets `counting` and `sampling` when a session begins, and `released` when it ends. Each pass adds
// `pass BEFORE| WITHIN`, with the kernels since the last pass and those in this one.
#include <cupti_pcsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

#include "gpu.h"

extern "C" void (*stand_in_on_launch)(const char* kernel, double nanoseconds, bool is_in_graph);

namespace {
const size_t PASSES = setting("FAKE_PASSES", 3);
const std::string REASON_PREFIX = "smsp__pcsamp_warps_issue_stalled_";
const char* const REASONS[] = {"selected", "not_selected", "long_scoreboard", "short_scoreboard", "wait", "barrier",
    "membar", "lg_throttle", "mio_throttle", "tex_throttle", "math_pipe_throttle", "gmma", "branch_resolving",
    "no_instructions", "imc_miss", "dispatch_stall", "drain", "sleeping", "misc", "of_a_later_chip"};
// After the total, each reason is followed by its twin that ends in _not_issued. The indices are not the positions.
constexpr size_t REASON_COUNT = 1 + 2 * std::size(REASONS);
constexpr uint32_t FIRST_INDEX = 100;

using Words = std::vector<std::string>;
using Values = std::map<std::string, double>;
struct Sample { std::string kernel; uint64_t offset; uint32_t reason, count; };

bool is_initialized, has_counted, is_started, is_pushed, is_sampling, is_stale;
int hardware = -1;
CUpti_RangeProfiler_SetConfig_Params config;
size_t passes;
std::string before, within;
std::vector<Values> ranges;
std::vector<Sample> samples;

std::vector<Words> lines() {
  std::vector<Words> all;
  std::ifstream file(getenv("FAKE_COUNTERS") ?: "");
  for (std::string line, word; getline(file, line);) {
    Words words;
    for (std::istringstream stream(line); stream >> word;) words.push_back(word);
    if (words.size() >= 3) all.push_back(words);
  }
  return all;
}

void on_launch(const char* kernel, double nanoseconds, bool is_in_graph) {
  (is_started ? within : before) += kernel + std::string(" ");
  bool is_counted = is_pushed && (config.range == CUPTI_UserRange || !is_in_graph);
  if (is_counted && (config.range == CUPTI_AutoRange || ranges.empty()))
    ranges.push_back({{"gpu__time_duration", nanoseconds}, {"smsp__inst_executed", 1000}});
  for (auto& words : lines()) {
    if (words[0] != kernel && words[0] != "*") continue;
    if (is_counted && words[1] != "sample") ranges.back()[words[1]] = stod(words[2]);
    if (!is_sampling || has_counted || words[1] != "sample") continue;
    uint32_t reason = 0;
    while (words.at(3) != REASONS[reason]) if (++reason == std::size(REASONS)) abort();
    samples.push_back({kernel, stoull(words[2], nullptr, 0), FIRST_INDEX + 1 + 2 * reason, uint32_t(stoul(words.at(4)))});
  }
}

CUptiResult planted_failure(const std::string& function) {
  static std::map<std::string, int> calls;
  std::istringstream all(getenv("FAKE_CUPTI_FAIL") ?: "");
  for (std::string one, name, code, first; getline(all, one, ',');) {
    std::istringstream parts(one);
    getline(parts, name, ':'), getline(parts, code, ':');
    if (name != function || ++calls[name] < (getline(parts, first) ? stoi(first) : 1)) continue;
    if (code == "crash") abort();
    while (code == "hang") pause();
    return CUptiResult(stoi(code));
  }
  return CUPTI_SUCCESS;
}

CUptiResult take_hardware(const char* use) {
  if (hardware >= 0) return CUPTI_ERROR_INVALID_OPERATION;
  hardware = open((std::string(getenv("FAKE_LOG")) + ".profiler").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (flock(hardware, LOCK_EX | LOCK_NB)) return close(hardware), hardware = -1, CUPTI_ERROR_HARDWARE_BUSY;
  return note(use), before = "", stand_in_on_launch = on_launch, CUPTI_SUCCESS;
}

CUptiResult release_hardware() {
  if (hardware < 0 || is_started || is_sampling) return CUPTI_ERROR_INVALID_OPERATION;
  return note("released"), close(hardware), hardware = -1, stand_in_on_launch = nullptr, CUPTI_SUCCESS;
}
}  // namespace

#define REQUIRE(condition) if (!(condition)) return CUPTI_ERROR_INVALID_OPERATION
#define DEFINE(function, Params, size_field, size)                                \
  static CUptiResult body_of_##function(Params& p);                               \
  CUptiResult function(Params* p) {                                               \
    if (p->size_field != size || p->pPriv) return CUPTI_ERROR_INVALID_PARAMETER;  \
    if (CUptiResult code = planted_failure(#function)) return code;               \
    return body_of_##function(*p);                                                \
  }                                                                               \
  static CUptiResult body_of_##function(Params& p)
#define PROFILER_CALL(function, name) DEFINE(function, CUpti_##name##_Params, structSize, CUpti_##name##_Params_STRUCT_SIZE)
#define SAMPLER_CALL(function, name) DEFINE(function, CUpti_PCSampling##name##Params, size, CUpti_PCSampling##name##ParamsSize)

PROFILER_CALL(cuptiProfilerInitialize, Profiler_Initialize) { return is_initialized = true, CUPTI_SUCCESS; }
PROFILER_CALL(cuptiProfilerDeInitialize, Profiler_DeInitialize) { return is_initialized = false, CUPTI_SUCCESS; }
PROFILER_CALL(cuptiDeviceGetChipName, Device_GetChipName) { return p.pChipName = "GH100", CUPTI_SUCCESS; }

struct CUpti_Profiler_Host_Object { Words names; std::vector<const char*> pointers; bool patches = false; };

PROFILER_CALL(cuptiProfilerHostInitialize, Profiler_Host_Initialize) {
  if (!is_initialized) return CUPTI_ERROR_NOT_INITIALIZED;
  std::set<std::string> names = {"gpu__time_duration", "smsp__inst_executed"};
  for (auto& words : lines()) names.insert(words[1].substr(0, words[1].find('.')));
  p.pHostObject = new CUpti_Profiler_Host_Object{{names.begin(), names.end()}};
  for (auto& name : p.pHostObject->names) p.pHostObject->pointers.push_back(name.c_str());
  return CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiProfilerHostDeinitialize, Profiler_Host_Deinitialize) { return delete p.pHostObject, CUPTI_SUCCESS; }

PROFILER_CALL(cuptiProfilerHostGetBaseMetrics, Profiler_Host_GetBaseMetrics) {
  p.ppMetricNames = p.pHostObject->pointers.data();
  return p.numMetrics = p.metricType == CUPTI_METRIC_TYPE_COUNTER ? p.pHostObject->pointers.size() : 0, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiProfilerHostConfigAddMetrics, Profiler_Host_ConfigAddMetrics) {
  for (size_t i = 0; i < p.numMetrics; i++) p.pHostObject->patches |= strstr(p.ppMetricNames[i], "_sass_") != nullptr;
  return note("configured"), CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiProfilerHostGetConfigImageSize, Profiler_Host_GetConfigImageSize) { return p.configImageSize = 2, CUPTI_SUCCESS; }
PROFILER_CALL(cuptiProfilerHostGetConfigImage, Profiler_Host_GetConfigImage) {
  return p.pConfigImage[0] = PASSES, p.pConfigImage[1] = p.pHostObject->patches, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiProfilerHostGetNumOfPasses, Profiler_Host_GetNumOfPasses) { return p.numOfPasses = *p.pConfigImage, CUPTI_SUCCESS; }

PROFILER_CALL(cuptiProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues) {
  REQUIRE(p.rangeIndex < *p.pCounterDataImage);
  for (size_t i = 0; i < p.numMetrics; i++) {
    p.pMetricValues[i] = NAN;
    for (auto& [metric, value] : ranges[p.rangeIndex])
      if ((p.ppMetricNames[i] + std::string(".")).rfind(metric + ".", 0) == 0) p.pMetricValues[i] = value;
  }
  return CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiRangeProfilerEnable, RangeProfiler_Enable) {
  REQUIRE(is_initialized && p.ctx);
  return has_counted = true, take_hardware("counting");
}

PROFILER_CALL(cuptiRangeProfilerDisable, RangeProfiler_Disable) { return release_hardware(); }
PROFILER_CALL(cuptiRangeProfilerGetCounterDataSize, RangeProfiler_GetCounterDataSize) { return p.counterDataSize = 1, CUPTI_SUCCESS; }
PROFILER_CALL(cuptiRangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize) { return *p.pCounterData = 0, CUPTI_SUCCESS; }

PROFILER_CALL(cuptiRangeProfilerSetConfig, RangeProfiler_SetConfig) {
  REQUIRE(hardware >= 0 && p.replayMode == CUPTI_UserReplay && p.numNestingLevels == 1 && p.minNestingLevel == 1);
  return config = p, passes = 0, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiRangeProfilerStart, RangeProfiler_Start) {
  REQUIRE(hardware >= 0 && !is_started);
  if (CUptiResult code = config.pConfig[1] ? planted_failure("patching") : CUPTI_SUCCESS) return code;
  return usleep(20000), ranges.clear(), is_started = true, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiRangeProfilerPushRange, RangeProfiler_PushRange) { REQUIRE(is_started); return is_pushed = true, CUPTI_SUCCESS; }
PROFILER_CALL(cuptiRangeProfilerPopRange, RangeProfiler_PopRange) { REQUIRE(is_pushed); return is_pushed = false, CUPTI_SUCCESS; }

PROFILER_CALL(cuptiRangeProfilerStop, RangeProfiler_Stop) {
  REQUIRE(is_started && !is_pushed);
  note("pass " + before + "| " + within.substr(0, within.size() - 1));
  before = within = "", is_started = false;
  return p.isAllPassSubmitted = ++passes == *config.pConfig, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiRangeProfilerDecodeData, RangeProfiler_DecodeData) {
  REQUIRE(passes == PASSES);
  *config.pCounterDataImage = std::min(ranges.size(), config.maxRangesPerPass);
  return p.numOfRangeDropped = ranges.size() - *config.pCounterDataImage, CUPTI_SUCCESS;
}

PROFILER_CALL(cuptiRangeProfilerGetCounterDataInfo, RangeProfiler_GetCounterDataInfo) { return p.numTotalRanges = *p.pCounterDataImage, CUPTI_SUCCESS; }

SAMPLER_CALL(cuptiPCSamplingEnable, Enable) { REQUIRE(p.ctx); return take_hardware("sampling"); }
SAMPLER_CALL(cuptiPCSamplingDisable, Disable) { return is_stale = true, samples.clear(), release_hardware(); }
SAMPLER_CALL(cuptiPCSamplingGetNumStallReasons, GetNumStallReasons) { return *p.numStallReasons = REASON_COUNT, CUPTI_SUCCESS; }

SAMPLER_CALL(cuptiPCSamplingGetStallReasons, GetStallReasons) {
  for (size_t i = 0; i < p.numStallReasons; i++) {
    std::string name = i ? REASON_PREFIX + REASONS[(i - 1) / 2] + (i % 2 ? "" : "_not_issued") : "smsp__pcsamp_sample_count";
    p.stallReasonIndex[i] = FIRST_INDEX + i, strcpy(p.stallReasons[i], name.c_str());
  }
  return CUPTI_SUCCESS;
}

SAMPLER_CALL(cuptiPCSamplingSetConfigurationAttribute, ConfigurationInfo) {
  for (size_t i = 0; i < p.numAttributes; i++) {
    auto& [type, status, data] = p.pPCSamplingConfigurationInfo[i];
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD)
      REQUIRE(data.samplingPeriodData.samplingPeriod >= 5 && data.samplingPeriodData.samplingPeriod <= 31);
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER)
      REQUIRE(((CUpti_PCSamplingData*)data.samplingDataBufferData.samplingDataBuffer)->size == sizeof(CUpti_PCSamplingData));
  }
  return CUPTI_SUCCESS;
}

SAMPLER_CALL(cuptiPCSamplingStart, Start) { REQUIRE(hardware >= 0 && !is_sampling); return is_sampling = true, CUPTI_SUCCESS; }
SAMPLER_CALL(cuptiPCSamplingStop, Stop) { REQUIRE(is_sampling); return is_sampling = false, CUPTI_SUCCESS; }

// This gives two records a call, so that the caller must come back for the rest.
SAMPLER_CALL(cuptiPCSamplingGetData, GetData) {
  auto& data = *(CUpti_PCSamplingData*)p.pcSamplingData;
  for (data.nonUsrKernelsTotalSamples = 0; is_stale && !samples.empty(); samples.pop_back())
    data.nonUsrKernelsTotalSamples += samples.back().count;
  for (data.totalNumPcs = 0; data.totalNumPcs < 2 && !samples.empty(); samples.pop_back()) {
    auto& [kernel, offset, reason, count] = samples.back();
    auto& record = data.pPcData[data.totalNumPcs++];
    record.functionName = strdup(kernel.c_str()), record.pcOffset = offset, record.stallReasonCount = 3;
    record.stallReason[0] = {FIRST_INDEX, count}, record.stallReason[1] = {reason, count}, record.stallReason[2] = {reason + 1, count / 2};
  }
  return data.remainingNumPcs = samples.size(), CUPTI_SUCCESS;
}
