// A stand-in for libamdhip64, compiled against HIP's real headers. Its device memory is the host's, and the one
// kernel that it knows is saxpy. It refuses what a real runtime would, and logs launches, events and modules.
//   FAKE_LOG=FILE   FAKE_FAIL=FUNCTION:CODE   FAKE_OVERRUN=1 (the kernel writes one element too many)
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
// hip_ext.h calls it, and only a HIP compiler declares it.
template <size_t, class T> void pArgs(T, void*);
#include <hip/hip_ext.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

struct ihipStream_t { int id; };
struct ihipEvent_t { int id; double at; };
struct ihipModule_t { int id; bool loaded; };
struct ihipModuleSymbol_t { ihipModule_t* module; };

namespace {
constexpr double KERNEL_MS = 0.025, COPY_MS = 1;
double now;
int streams, events, modules, launches;
std::map<const char*, size_t> allocations;

void note(const char* format, ...) {
  FILE* log = fopen(getenv("FAKE_LOG"), "a");
  va_list values;
  va_start(values, format);
  vfprintf(log, format, values);
  va_end(values);
  fclose(log);
}

hipError_t injected(const std::string& function) {
  const char* wanted = getenv("FAKE_FAIL");
  bool matches = wanted && std::string(wanted).rfind(function + ":", 0) == 0;
  return matches ? hipError_t(atoi(wanted + function.size() + 1)) : hipSuccess;
}

bool allocated(const void* at, size_t bytes) {
  auto next = allocations.upper_bound((const char*)at);
  return next != allocations.begin() && (--next, (const char*)at + bytes <= next->first + next->second);
}

struct Arguments { int n; float a; const float* x; float* y; };

hipError_t saxpy(hipFunction_t function, const Arguments& given, size_t items, hipStream_t stream) {
  if (!function->module->loaded || !stream) return hipErrorInvalidValue;
  size_t count = items < size_t(given.n) ? items : given.n;
  if (!allocated(given.x, 4 * count) || !allocated(given.y, 4 * count)) return hipErrorIllegalAddress;
  for (size_t i = 0; i < count; i++) given.y[i] += given.a * given.x[i];
  if (getenv("FAKE_OVERRUN")) given.y[count] = 1;
  note("launch stream %d n %d a %g\n", stream->id, given.n, given.a);
  now += KERNEL_MS, launches++;
  return hipSuccess;
}

hipError_t packed_saxpy(hipFunction_t function, void** params, void** extra, size_t items, hipStream_t stream) {
  bool well_formed = !params && extra && extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER &&
                     extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == HIP_LAUNCH_PARAM_END &&
                     *(size_t*)extra[3] == sizeof(Arguments);
  if (!well_formed) return hipErrorInvalidValue;
  Arguments given;
  memcpy(&given, extra[1], sizeof given);
  return saxpy(function, given, items, stream);
}
}  // namespace

#define MAY_FAIL if (hipError_t code = injected(__func__)) return code
#define REQUIRE(condition) if (!(condition)) return hipErrorInvalidValue

const char* hipGetErrorName(hipError_t code) { return code == hipErrorIllegalAddress ? "hipErrorIllegalAddress" : "hipErrorOther"; }
hipError_t hipInit(unsigned) { return injected(__func__); }
hipError_t hipRuntimeGetVersion(int* version) { *version = 60342134; return hipSuccess; }
hipError_t hipSetDevice(int device) { return device == 0 ? hipSuccess : hipErrorInvalidDevice; }
hipError_t hipMemGetInfo(size_t* free, size_t* total) { *free = *total = 64 << 20; return hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  strcpy(properties->name, "Stand-in");
  strcpy(properties->gcnArchName, "gfx942:sramecc+:xnack-");
  properties->totalGlobalMem = 64 << 20;
  properties->sharedMemPerBlock = 64 << 10;
  properties->multiProcessorCount = 304;
  return hipSuccess;
}

hipError_t hipMalloc(void** address, size_t bytes) {
  MAY_FAIL;
  *address = aligned_alloc(256, (bytes + 255) / 256 * 256);
  allocations[(char*)*address] = bytes;
  return hipSuccess;
}

hipError_t hipFree(void* address) { REQUIRE(allocations.erase((char*)address)); free(address); return hipSuccess; }
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void* from, size_t bytes) { REQUIRE(allocated(to, bytes)); memcpy(to, from, bytes); return hipSuccess; }
hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t bytes) { REQUIRE(allocated(from, bytes)); memcpy(to, from, bytes); return hipSuccess; }

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
  REQUIRE(stream && allocated(to, bytes) && allocated(from, bytes));
  memcpy(to, from, bytes);
  now += COPY_MS;
  return hipSuccess;
}

hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) {
  REQUIRE(stream && allocated(to, bytes));
  memset(to, value, bytes);
  if (bytes >= 4 << 20) note("flush\n");
  now += COPY_MS;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  MAY_FAIL;
  REQUIRE(memcmp(image, "\177ELF", 4) == 0);
  *module = new ihipModule_t{++modules, true};
  note("load %d\n", modules);
  return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { module->loaded = false; note("unload %d\n", module->id); return hipSuccess; }
hipError_t hipModuleGetGlobal(hipDeviceptr_t*, size_t*, hipModule_t, const char*) { return hipErrorNotFound; }
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t, int, size_t) { *blocks = 7; return hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  *function = new ihipModuleSymbol_t{module};
  return strcmp(name, "saxpy") == 0 ? hipSuccess : hipErrorNotFound;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { *stream = new ihipStream_t{++streams}; return hipSuccess; }
hipError_t hipStreamQuery(hipStream_t) { return launches ? injected(__func__) : hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t, unsigned) { note("wait stream %d\n", stream->id); return hipSuccess; }
hipError_t hipEventCreate(hipEvent_t* event) { *event = new ihipEvent_t{++events, -1}; return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { event->at = now; note("record stream %d\n", stream->id); return hipSuccess; }

hipError_t hipEventElapsedTime(float* ms, hipEvent_t start, hipEvent_t end) {
  REQUIRE(start->at >= 0 && end->at >= start->at);
  *ms = end->at - start->at;
  return hipSuccess;
}

hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t x, uint32_t y, uint32_t z, uint32_t bx, uint32_t by,
                                    uint32_t bz, size_t shared, hipStream_t stream, void** params, void** extra,
                                    hipEvent_t, hipEvent_t, uint32_t) {
  MAY_FAIL;
  note("items %u %u %u group %u %u %u shared %zu\n", x, y, z, bx, by, bz, shared);
  return packed_saxpy(function, params, extra, x, stream);
}

// Newer than these headers. The unit tests check klab's side of both against HIP 7's.
#ifdef NEWER
struct Attribute { int id, padding; unsigned value[16]; };
struct Config { unsigned grid[3], block[3], shared; hipStream_t stream; Attribute* attributes; unsigned count; };

extern "C" hipError_t hipDrvLaunchKernelEx(const Config* config, hipFunction_t function, void** params, void** extra) {
  REQUIRE(config->count == 1 && config->attributes->id == 4);
  const unsigned* cluster = config->attributes->value;
  note("groups %u cluster %u %u %u\n", config->grid[0], cluster[0], cluster[1], cluster[2]);
  return packed_saxpy(function, params, extra, config->grid[0] * config->block[0], config->stream);
}

extern "C" hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned, unsigned, unsigned bx,
                                                       unsigned, unsigned, unsigned, hipStream_t stream, void** params) {
  note("cooperative groups %u\n", x);
  return saxpy(function, {*(int*)params[0], *(float*)params[1], *(float**)params[2], *(float**)params[3]}, x * bx, stream);
}
#endif
