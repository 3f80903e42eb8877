// A stand-in for libcupti, which gives activity records of the stand-in driver's kernels.
//   -DMAJOR=12 is its version of CUDA. With -DSILENT it starts and records nothing, as under another profiler.
//   With -DPROFILER it also has counters and PC sampling, as from CUDA 12.6 on.
#include <cupti_activity.h>

#include <cstring>
#include <vector>

#ifdef PROFILER
#include "profiler.cpp"
#endif

extern "C" void (*stand_in_on_kernel)(uint64_t start, uint64_t end);

namespace {
CUpti_BuffersCallbackRequestFunc request_buffer;
CUpti_BuffersCallbackCompleteFunc complete_buffer;
std::vector<CUpti_ActivityKernel9> records;
uint32_t launches;

void record(uint64_t start, uint64_t end) {
#ifndef SILENT
  auto& record = records.emplace_back();
  record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  record.start = start, record.end = end, record.gridId = record.correlationId = ++launches;
#endif
}
}  // namespace

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
  int driver;
  cuDriverGetVersion(&driver);
  if (MAJOR > driver / 1000) return CUPTI_ERROR_NOT_INITIALIZED;
  return request_buffer = request, complete_buffer = complete, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind) {
  // The driver serves one copy of CUPTI at a time.
  if (stand_in_on_kernel && stand_in_on_kernel != record) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return stand_in_on_kernel = record, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return stand_in_on_kernel = nullptr, CUPTI_SUCCESS; }
CUptiResult cuptiFinalize() {
#ifdef PROFILER
  if (!getenv("FAKE_STAYS_STALE")) is_stale = false;
#endif
  return stand_in_on_kernel = nullptr, CUPTI_SUCCESS;
}

// Records come in no particular order, so these come backwards.
CUptiResult cuptiActivityFlushAll(uint32_t) {
  while (!records.empty()) {
    uint8_t* buffer;
    size_t capacity, max_records, used = 0, size = sizeof records[0];
    request_buffer(&buffer, &capacity, &max_records);
    for (; !records.empty() && used + size <= capacity; used += size) memcpy(buffer + used, &records.back(), size), records.pop_back();
    complete_buffer(nullptr, 0, buffer, capacity, used);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t bytes, CUpti_Activity** record) {
  uint8_t* next = *record ? (uint8_t*)*record + sizeof records[0] : buffer;
  return next < buffer + bytes ? *record = (CUpti_Activity*)next, CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
