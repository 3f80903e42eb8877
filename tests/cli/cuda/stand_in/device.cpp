// The stand-in's device, its context and its memory.
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "gpu.h"

struct CUctx_st {};
CUresult sticky_error;

namespace {
// A small GPU keeps flushes and the measuring of ceilings quick.
constexpr size_t MEMORY = 64 << 20, L2 = 256 << 10;
constexpr int KIB = 1024;

bool is_initialised, is_retained;
CUctx_st primary;
thread_local CUcontext current;
int exclusive_lock = -1;
std::map<CUdeviceptr, size_t> allocations;

size_t free_bytes() {
  size_t left = MEMORY;
  for (auto [address, bytes] : allocations) left -= bytes;
  return left;
}

bool is_allocated(CUdeviceptr at, size_t bytes) {
  auto next = allocations.upper_bound(at);
  return next != allocations.begin() && (--next, at + bytes <= next->first + next->second);
}

int shared_per_sm() { return KIB * (arch() == 70 ? 96 : arch() == 75 ? 64 : arch() == 80 ? 164 : arch() == 90 ? 228 : 100); }
int reserved_shared() { return arch() >= 80 ? KIB : 0; }

// A driver takes a while to tear down the context of a process that has ended. So a helper shares the lock, and keeps
// it for a moment after this process's end of a pipe closes.
void outlive_process(int lock) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) abort();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], 0);
  posix_spawn_file_actions_adddup2(&files, lock, 1);
  posix_spawn_file_actions_addopen(&files, 2, "/dev/null", O_WRONLY, 0);
  const char* command[] = {"sh", "-c", "read -r line; sleep 0.3", nullptr};
  pid_t helper;
  if (posix_spawn(&helper, "/bin/sh", &files, nullptr, (char**)command, environ)) abort();
}
}  // namespace

long setting(const char* name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

void note(const std::string& line) {
  FILE* log = getenv("FAKE_LOG") ? fopen(getenv("FAKE_LOG"), "ae") : nullptr;
  if (!log) return;
  fprintf(log, "%s\n", line.c_str());
  fclose(log);
}

CUresult refusal(const char* function, bool needs_context) {
  const char* wanted = getenv("FAKE_FAIL");
  size_t length = strlen(function);
  if (wanted && !strncmp(wanted, function, length) && wanted[length] == ':') return CUresult(atoi(wanted + length + 1));
  if (!is_initialised) return CUDA_ERROR_NOT_INITIALIZED;
  if (needs_context && !(current && is_retained)) return CUDA_ERROR_INVALID_CONTEXT;
  return needs_context ? sticky_error : CUDA_SUCCESS;
}

CUdeviceptr allocate(size_t bytes) {
  auto address = CUdeviceptr(aligned_alloc(512, (bytes + 511) / 512 * 512));
  allocations[address] = bytes;
  return address;
}

int max_shared_per_block() { return shared_per_sm() - reserved_shared(); }

CUresult cuInit(unsigned flags) {
  is_initialised = true;
  note(setting("CUDA_LAUNCH_BLOCKING", 0) ? "launches block" : "launches are queued");
  ENTER_WITHOUT_CONTEXT;
  // Drivers before 570 do not know Blackwell.
  return flags ? CUDA_ERROR_INVALID_VALUE : arch() >= 100 && CUDA_VERSION < 12080 ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult code, const char** name) {
#define NAME(known) case known: return *name = #known, CUDA_SUCCESS;
  switch (code) {
    NAME(CUDA_ERROR_INVALID_VALUE) NAME(CUDA_ERROR_OUT_OF_MEMORY) NAME(CUDA_ERROR_NOT_INITIALIZED)
    NAME(CUDA_ERROR_DEVICE_UNAVAILABLE) NAME(CUDA_ERROR_INVALID_IMAGE) NAME(CUDA_ERROR_INVALID_CONTEXT)
    NAME(CUDA_ERROR_NO_BINARY_FOR_GPU) NAME(CUDA_ERROR_INVALID_PTX) NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    NAME(CUDA_ERROR_NOT_FOUND) NAME(CUDA_ERROR_ILLEGAL_ADDRESS) NAME(CUDA_ERROR_LAUNCH_FAILED)
    NAME(CUDA_ERROR_NOT_SUPPORTED) NAME(CUDA_ERROR_INVALID_CLUSTER_SIZE)
    default: return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDeviceGetCount(int* count) { ENTER_WITHOUT_CONTEXT; return *count = 1, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER_WITHOUT_CONTEXT;
  return *device = 0, ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  ENTER_WITHOUT_CONTEXT;
  return snprintf(name, length, "Stand-in GPU"), CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice) {
  ENTER_WITHOUT_CONTEXT;
  return snprintf(address, length, "ffff:ff:00.0"), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { ENTER_WITHOUT_CONTEXT; return *bytes = MEMORY, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  ENTER_WITHOUT_CONTEXT;
  bool is_large = arch() == 70 || arch() == 80 || arch() == 90;
#define ANSWER(name, answer) case CU_DEVICE_ATTRIBUTE_##name: return *value = answer, CUDA_SUCCESS;
  switch (attribute) {
    ANSWER(COMPUTE_CAPABILITY_MAJOR, arch() / 10)
    ANSWER(COMPUTE_CAPABILITY_MINOR, arch() % 10)
    ANSWER(COMPUTE_MODE, getenv("FAKE_EXCLUSIVE") ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT)
    ANSWER(L2_CACHE_SIZE, L2)
    ANSWER(MULTIPROCESSOR_COUNT, 16)
    ANSWER(MAX_THREADS_PER_MULTIPROCESSOR, is_large ? 2048 : arch() == 75 ? 1024 : 1536)
    ANSWER(MAX_BLOCKS_PER_MULTIPROCESSOR, is_large ? 32 : arch() < 89 ? 16 : 24)
    ANSWER(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536)
    ANSWER(MAX_REGISTERS_PER_BLOCK, 65536)
    ANSWER(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, shared_per_sm())
    ANSWER(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, max_shared_per_block())
    ANSWER(RESERVED_SHARED_MEMORY_PER_BLOCK, reserved_shared())
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  ENTER_WITHOUT_CONTEXT;
  if (const char* path = getenv("FAKE_EXCLUSIVE"); path && !is_retained) {
    if (exclusive_lock < 0) exclusive_lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (flock(exclusive_lock, LOCK_EX | LOCK_NB)) return note("context refused"), CUDA_ERROR_DEVICE_UNAVAILABLE;
    outlive_process(exclusive_lock);
  }
  if (!is_retained) note("context");
  is_retained = true;
  return *context = &primary, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice) {
  ENTER_WITHOUT_CONTEXT;
  is_retained = false;
  if (exclusive_lock >= 0) flock(exclusive_lock, LOCK_UN);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER_WITHOUT_CONTEXT;
  if (context && context != &primary) return CUDA_ERROR_INVALID_CONTEXT;
  return current = context, CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { ENTER_WITHOUT_CONTEXT; return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { ENTER; return CUDA_SUCCESS; }
CUresult cuMemGetInfo(size_t* free, size_t* total) { ENTER; return *free = free_bytes(), *total = MEMORY, CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER;
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  return *address = allocate(bytes), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  if (!allocations.erase(address)) return CUDA_ERROR_INVALID_VALUE;
  return free((void*)address), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** host, size_t bytes, unsigned) { ENTER; return *host = malloc(bytes), CUDA_SUCCESS; }
CUresult cuMemFreeHost(void* host) { ENTER; return free(host), CUDA_SUCCESS; }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  ENTER;
  return *address = CUdeviceptr(host), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  ENTER;
  return is_allocated(to, bytes) ? memcpy((void*)to, from, bytes), CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  ENTER;
  return is_allocated(from, bytes) ? memcpy(to, (void*)from, bytes), CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return is_allocated(to, bytes) ? cuMemcpyDtoH((void*)to, from, bytes) : CUDA_ERROR_INVALID_VALUE;
}

#if CUDA_VERSION >= 12000
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  ENTER;
  return arch() < 90 ? CUDA_ERROR_NOT_SUPPORTED : (*map = {}, CUDA_SUCCESS);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank, void*, const cuuint64_t*,
                                 const cuuint64_t*, const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                 CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  ENTER;
  std::string line = "im2col " + std::to_string(channels) + " " + std::to_string(pixels);
  for (unsigned axis = 0; axis + 2 < rank; axis++) {
    line += " " + std::to_string(lower[axis]) + ":" + std::to_string(upper[axis]);
  }
  note(line);
  return arch() < 90 ? CUDA_ERROR_NOT_SUPPORTED : (*map = {}, CUDA_SUCCESS);
}
#endif
