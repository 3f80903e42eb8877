// Stands in for libcuda and libcupti in a captured program. Device memory is host memory, and kernels run as host code, one
// thread after another from the last. Like the real driver, it loads a library's code only when a kernel is first needed.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class T>
static T atomicAdd(T* to, T value) { return std::exchange(*to, *to + value); }
static void __trap() {}
static long long clock64() { static long long cycles; return cycles += 1 << 30; }
#define __global__
#define __device__
#define __constant__
#include "kernels.cu"

struct Code {
  std::string symbol;
  std::vector<std::pair<size_t, size_t>> params;
  std::function<void(void**)> run;
};

template <class... Args, size_t... Index>
static Code code_of(void (*function)(Args...), std::index_sequence<Index...>) {
  Dl_info info;
  dladdr((void*)function, &info);
  auto load = [](auto value, void* from) { return std::memcpy(&value, from, sizeof value), value; };
  Code code = {info.dli_sname, {}, [=](void** params) { function(load(Args{}, params[Index])...); }};
  size_t end = 0;
  for (auto [size, align] : {std::pair(sizeof(Args), alignof(Args))...}) {
    code.params.push_back({(end + align - 1) / align * align, size});
    end = code.params.back().first + size;
  }
  return code;
}

template <class... Args>
static Code code_of(void (*function)(Args...)) { return code_of(function, std::index_sequence_for<Args...>()); }

// A test that brings a kernels.cu of its own lists its kernels in this macro.
#ifndef KERNELS
#define KERNELS code_of(saxpy), code_of(scale<3>), code_of(even_only), code_of(shift), code_of(weigh), code_of(walk), code_of(sum), \
                code_of(keep_odd), code_of(first_tile), code_of(sample), code_of(beside_map)
#else
static float weights[1];
static int calls;
#endif

static const Code* find_code(const char* symbol) {
  // The symbols must outlast the handlers that run at exit.
  static const auto& all = *new std::vector{KERNELS};
  return &*std::find_if(all.begin(), all.end(), [&](const Code& code) { return code.symbol == symbol; });
}

struct CUmod_st { std::string cubin; bool is_loaded; };
struct CUfunc_st { const Code* code; CUmod_st* module; bool is_kernel; };
struct CUgraphNode_st { CUDA_KERNEL_NODE_PARAMS params; std::vector<void*> args; CUgraphNode original; };
struct CUgraph_st { std::vector<CUgraphNode> nodes; };
struct Record { unsigned kind, configuration[3]; uint64_t start, end, launch[9]; const char* name; };

static void (*callback)(void*, unsigned, unsigned, const void*);
static std::set<std::pair<unsigned, unsigned>> enabled;
static bool reports_every_call;
static void (*request_buffer)(char**, size_t*, size_t*);
static void (*complete_buffer)(void*, unsigned, char*, size_t, size_t);
static std::mutex records_lock;
static std::vector<Record>& records = *new std::vector<Record>;
static std::map<CUdeviceptr, size_t> allocations;
static CUgraph recording;

// Runs the body of a driver's function between CUPTI's two callbacks.
static CUresult traced(unsigned id, const char* name, void* params, CUfunction kernel, std::function<CUresult()> body) {
  CUresult result = CUDA_SUCCESS;
  struct { unsigned site; const char* name; void *params, *result; const char* symbol; } data = {
      0, name, params, &result, kernel ? kernel->code->symbol.c_str() : nullptr};
  if (reports_every_call || enabled.count({1, id})) callback(nullptr, 1, id, &data);
  result = body();
  data.site = 1;
  if (reports_every_call || enabled.count({1, id})) callback(nullptr, 1, id, &data);
  return result;
}

static void load(CUmod_st* module) {
  struct { unsigned id; size_t size; const char* cubin; } loaded = {1, module->cubin.size(), module->cubin.data()};
  void* resource[] = {nullptr, nullptr, &loaded};
  if (!std::exchange(module->is_loaded, true) && enabled.count({3, 6})) callback(nullptr, 3, 6, resource);
}

// The cubin in kernels.fatbin is kernels.cubin, and a cubin is known by its header.
static CUmod_st* module_of(const void* image) {
  auto read = [](const char* name) {
    std::ifstream file(name, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  return new CUmod_st{read(std::memcmp(image, read("other.cubin").data(), 64) ? "kernels.cubin" : "other.cubin")};
}

static std::vector<void*> copy_args(const Code& code, void** params, void** extra) {
  std::vector<void*> args;
  for (auto [offset, size] : code.params) {
    args.push_back(std::memcpy(std::malloc(size), params ? params[args.size()] : (char*)extra[1] + offset, size));
  }
  return args;
}

static CUresult launch(CUfunction function, unsigned grid, unsigned block, void** params, void** extra) {
  const Code& code = *function->code;
  load(function->module);
  std::vector<void*> args = copy_args(code, params, extra);
  if (recording) {
    recording->nodes.push_back(new CUgraphNode_st{{function, grid, 1, 1, block, 1, 1}, args});
    return CUDA_SUCCESS;
  }
  blockDim.x = block;
  for (blockIdx.x = grid; blockIdx.x--;) {
    for (threadIdx.x = block; threadIdx.x--;) code.run(args.data());
  }
  std::lock_guard lock(records_lock);
  records.push_back({10, {}, 500, 500 + 1000 * grid, {}, code.symbol.c_str()});
  return CUDA_SUCCESS;
}

template <class T, class Value>
static CUresult give(T* to, Value value) { return *to = (T)value, CUDA_SUCCESS; }

extern "C" {
CUresult cuInit(unsigned) {
  if (const char* tool = std::getenv("CUDA_INJECTION64_PATH")) ((int (*)())dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR_UNKNOWN"); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, 1L); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, 1L); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
CUresult cuCtxSynchronize() { return recording ? std::abort(), CUDA_ERROR_UNKNOWN : CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, 0x100L); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  uint64_t params[] = {(uint64_t)address, bytes};
  return traced(243, __func__, params, nullptr, [&] {
    give(address, mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    return give(&allocations[*address], bytes);
  });
}
CUresult cuMemFree(CUdeviceptr address) {
  return traced(245, __func__, &address, nullptr, [&] { return munmap((void*)address, allocations[address]), allocations.erase(address), CUDA_SUCCESS; });
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  uint64_t params[] = {to, 0xdeadbeef00000000 | value, count, (uint64_t)stream};
  return traced(220, __func__, params, nullptr, [&] { return std::fill_n((unsigned*)to, count, value), CUDA_SUCCESS; });
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  uint64_t params[] = {to, from, bytes, (uint64_t)stream};
  return traced(306, __func__, params, nullptr, [&] { return cuMemcpy(to, from, bytes); });
}
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return std::memcpy((void*)to, (void*)from, bytes), CUDA_SUCCESS; }
CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  for (auto [base, size] : allocations) {
    if (address - base < size) return *start = base, give(bytes, size);
  }
  return CUDA_ERROR_NOT_FOUND;
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  CUdeviceptr start;
  size_t bytes;
  if (cuMemGetAddressRange(&start, &bytes, address)) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) return give((unsigned*)value, CU_MEMORYTYPE_DEVICE);
  return give((uint64_t*)value, attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ? start : bytes);
}
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* dims,
                                const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill) {
  if (rank != 2) return CUDA_ERROR_INVALID_VALUE;
  uint64_t flags = (rank - 1) << 4 | type << 7 | swizzle << 13 | promotion << 17;
  return give(map, CUtensorMap{{(uint64_t)address, flags | strides[0] >> 4 << 32, 0, 0, (dims[0] - 1) | (dims[1] - 1) << 32, 0,
                                uint64_t(box[0] - 1) << 56, box[1] - 1}});
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* dims,
                                 const cuuint64_t* strides, const int* lower, const int* upper, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  struct { void* map; unsigned type, rank; const void *address, *dims, *strides, *lower, *upper; unsigned channels, pixels; const void* steps; unsigned options[4]; }
      given = {map, type, rank, address, dims, strides, lower, upper, channels, pixels, steps, {interleave, swizzle, promotion, fill}};
  return traced(698, __func__, &given, nullptr, [&] { return give(map, CUtensorMap{{(uint64_t)address, 1 | strides[0] >> 4 << 32, pixels}}); });
}

// An array has at most one texture, whose handle is the array's.
struct CUarray_st { void* texels; CUDA_ARRAY3D_DESCRIPTOR extent; CUDA_TEXTURE_DESC sampling; };
CUresult cuArray3DCreate(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* extent) {
  return give(array, new CUarray_st{std::malloc(4 * extent->Width * extent->Height), *extent});
}
CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR* extent, CUarray array) { return give(extent, array->extent); }
CUresult cuMemcpy3D(const CUDA_MEMCPY3D* copy) {
  void* to = copy->dstMemoryType == CU_MEMORYTYPE_HOST ? copy->dstHost : copy->dstArray->texels;
  const void* from = copy->srcMemoryType == CU_MEMORYTYPE_ARRAY ? copy->srcArray->texels : copy->srcHost;
  return std::memcpy(to, from, copy->WidthInBytes * copy->Height * copy->Depth), CUDA_SUCCESS;
}
CUresult cuTexObjectCreate(CUtexObject* object, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* sampling, const CUDA_RESOURCE_VIEW_DESC*) {
  CUarray array = resource->res.array.hArray;
  array->sampling = *sampling;
  // The real driver does not give the border colour back.
  std::memset(array->sampling.borderColor, 0, sizeof sampling->borderColor);
  const void* params[] = {object, resource, sampling, nullptr};
  return traced(339, __func__, params, nullptr, [&] { return give(object, array); });
}
CUresult cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUtexObject object) {
  return *resource = {CU_RESOURCE_TYPE_ARRAY}, give(&resource->res.array.hArray, object);
}
CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC* sampling, CUtexObject object) { return give(sampling, CUarray(object)->sampling); }

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*, void**, unsigned) {
  const void* params[] = {library, image};
  return traced(678, __func__, params, nullptr, [&] { return give(library, module_of(image)); });
}
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const void* params[] = {module, image};
  return traced(19, __func__, params, nullptr, [&] { return give(module, module_of(image)), load(*module), CUDA_SUCCESS; });
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* symbol) {
  return give(kernel, new CUfunc_st{find_code(symbol), (CUmodule)library, true});
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
  return give(function, new CUfunc_st{find_code(symbol), module, false});
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  load(CUfunction(kernel)->module);
  return give(function, new CUfunc_st{CUfunction(kernel)->code, CUfunction(kernel)->module, false});
}
CUresult cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) { return give(library, CUfunction(kernel)->module); }
CUresult cuKernelGetName(const char** name, CUkernel kernel) { return give(name, CUfunction(kernel)->code->symbol.c_str()); }
CUresult cuFuncGetName(const char** name, CUfunction function) {
  return function->is_kernel ? CUDA_ERROR_INVALID_HANDLE : give(name, function->code->symbol.c_str());
}
CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  return function->is_kernel ? CUDA_ERROR_INVALID_HANDLE : give(module, function->module);
}
CUresult cuFuncLoad(CUfunction) { return CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return give(value, -1); }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  if (function->is_kernel || index >= function->code->params.size()) return CUDA_ERROR_INVALID_VALUE;
  return std::tie(*offset, *size) = function->code->params[index], CUDA_SUCCESS;
}
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule, const char* name) {
  if (name == std::string("weights")) return *bytes = sizeof weights, give(address, weights);
  return name == std::string("calls") ? *bytes = sizeof calls, give(address, &calls) : CUDA_ERROR_NOT_FOUND;
}
CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library, const char* name) {
  return cuModuleGetGlobal(address, bytes, (CUmodule)library, name);
}

struct LaunchParams { CUfunction function; unsigned sizes[7]; CUstream stream; void **params, **extra; };
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** params, void** extra) {
  LaunchParams given = {function, {gx, gy, gz, bx, by, bz, shared}, stream, params, extra};
  return traced(307, __func__, &given, function, [&] { return launch(function, gx, bx, params, extra); });
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                                   unsigned shared, CUstream stream, void** params) {
  LaunchParams given = {function, {gx, gy, gz, bx, by, bz, shared}, stream, params};
  return traced(477, __func__, &given, function, [&] { return launch(function, gx, bx, params, nullptr); });
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params, void** extra) {
  const void* given[] = {config, function, params, extra};
  return traced(652, __func__, given, function, [&] { return launch(function, config->gridDimX, config->blockDimX, params, extra); });
}

// A graph is a chain, whose nodes are listed last first so that only its edges give their order.
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }
CUresult cuGraphDestroy(CUgraph graph) { return graph->nodes.clear(), CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return traced(539, __func__, &stream, nullptr, [&] { return cuGraphCreate(&recording, 0); });
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return traced(497, __func__, &stream, nullptr, [&] { return give(graph, std::exchange(recording, nullptr)); });
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) { return give(status, recording != nullptr); }
static std::map<CUgraphNode, CUgraph> graph_of;
CUresult cuGraphClone(CUgraph* clone, CUgraph graph) {
  cuGraphCreate(clone, 0);
  for (CUgraphNode node : graph->nodes) {
    (*clone)->nodes.push_back(new CUgraphNode_st{node->params, node->args, node});
    graph_of[(*clone)->nodes.back()] = *clone;
  }
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeFindInClone(CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  return give(found, *std::find_if(clone->nodes.begin(), clone->nodes.end(), [&](auto node) { return node->original == original; }));
}
CUresult cuGraphDestroyNode(CUgraphNode node) { return std::erase(graph_of[node]->nodes, node), CUDA_SUCCESS; }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes) std::reverse_copy(graph->nodes.begin(), graph->nodes.end(), nodes);
  return give(count, graph->nodes.size());
}
CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData*, size_t* count) {
  *count = graph->nodes.size() - 1;
  if (from) std::copy_n(graph->nodes.begin(), *count, from), std::copy_n(graph->nodes.begin() + 1, *count, to);
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) { return give(type, CU_GRAPH_NODE_TYPE_KERNEL); }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  return *params = node->params, give(&params->kernelParams, node->args.data());
}
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode, CUkernelNodeAttrID, CUkernelNodeAttrValue*) { return CUDA_SUCCESS; }
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  void* params[] = {executable, graph};
  return traced(643, __func__, params, nullptr, [&] { return cuGraphClone((CUgraph*)executable, graph); });
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* params) {
  return node->args = copy_args(*params->func->code, params->kernelParams, nullptr), CUDA_SUCCESS;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* settings) {
  const void* params[] = {executable, node, settings};
  cuGraphNodeFindInClone(&node, node, (CUgraph)executable);
  return traced(692, __func__, params, nullptr, [&] { return cuGraphKernelNodeSetParams(node, settings); });
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  void* params[] = {executable, graph};
  return traced(696, __func__, params, nullptr, [&] { return give((CUgraph)executable, *graph); });
}
// With IGNORE_CHANGES set, this is a driver that takes no notice of what a callback does to the parameters.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  void* params[] = {executable, stream};
  return traced(514, __func__, params, nullptr, [&] {
    auto graph = CUgraph(std::getenv("IGNORE_CHANGES") ? executable : params[0]);
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    for (auto node : graph->nodes) launch(node->params.func, node->params.gridDimX, node->params.blockDimX, node->args.data(), nullptr);
    return CUDA_SUCCESS;
  });
}

int cuptiSubscribe(void** subscriber, decltype(callback) function, void*) {
  return std::getenv("PROFILER_ATTACHED") ? 39 : (callback = function, give(subscriber, 1L));
}
int cuptiEnableCallback(unsigned, void*, unsigned domain, unsigned id) { return enabled.insert({domain, id}), 0; }
int cuptiEnableDomain(unsigned, void*, unsigned domain) { return reports_every_call = domain == 1, 0; }
int cuptiActivityEnable(unsigned) { return 0; }
int cuptiActivityRegisterCallbacks(decltype(request_buffer) request, decltype(complete_buffer) complete) {
  return request_buffer = request, complete_buffer = complete, 0;
}
int cuptiActivityGetNextRecord(char* buffer, size_t bytes, Record** record) {
  *record = *record ? *record + 1 : (Record*)buffer;
  return (char*)*record < buffer + bytes ? 0 : 12;
}
int cuptiActivityFlushAll(unsigned) {
  std::lock_guard lock(records_lock);
  char* buffer;
  size_t bytes, max_records;
  request_buffer(&buffer, &bytes, &max_records);
  std::copy(records.begin(), records.end(), (Record*)buffer);
  complete_buffer(nullptr, 0, buffer, bytes, records.size() * sizeof(Record));
  return records.clear(), 0;
}
}
