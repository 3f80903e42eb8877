// A CUDA program to capture. It runs the scenario that its first argument names, and prints checksums of its results.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) \
  if (CUresult error = call) std::fprintf(stderr, "%s returned %d\n", #call, error), std::exit(70)

static const char *SAXPY = "_Z5saxpyifPKfPf", *SCALE = "_Z5scaleILi3EEvPKfPfi";
static const int N = 1000;
static CUlibrary library;
static CUstream stream;

static std::string read(const char* name) {
  std::ifstream file(name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

static CUfunction kernel(const char* symbol) {
  CUkernel found;
  CHECK(cuLibraryGetKernel(&found, library, symbol));
  return (CUfunction)found;
}

template <class... Args>
static void launch(CUfunction function, unsigned grid, unsigned block, Args... args) {
  void* params[] = {&args...};
  CHECK(cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, params, nullptr));
}

static CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes));
  return address;
}

static void copy(CUdeviceptr to, const void* from, size_t bytes) {
  CHECK(cuCtxSynchronize());
  CHECK(cuMemcpy(to, (CUdeviceptr)from, bytes));
  CHECK(cuCtxSynchronize());
}

// Fills an array with first, first + step and so on, in an allocation of its own unless it is given an address.
template <class T>
static CUdeviceptr ramp(int count, T first, T step, CUdeviceptr address = 0) {
  std::vector<T> values;
  for (int i = 0; i < count; i++) values.push_back(first + i * step);
  if (!address) address = allocate(count * sizeof(T));
  copy(address, values.data(), count * sizeof(T));
  return address;
}

template <class T>
static void show(CUdeviceptr address, int count) {
  std::vector<T> values(count);
  copy((CUdeviceptr)values.data(), (void*)address, count * sizeof(T));
  double total = 0;
  for (T value : values) total += value;
  std::printf("%.4g\n", total);
}

static void repeated() {
  CUdeviceptr x = ramp(N, 1.f, 1.f), y = ramp(N, 5.f, 0.f), z = ramp(N, 0.f, 0.f);
  for (int round = 1; round <= 4; round++) {
    launch(kernel(SAXPY), 4, 256, N, float(round), x, y);
    launch(kernel(SCALE), 8, 128, x, z, N);
  }
  CUdeviceptr input = ramp(64, 1, 1), output = ramp(64, 7, 0);
  for (int round = 1; round <= 2; round++) launch(kernel("_Z9even_onlyPKiPi"), 1, 32, input, output);
  show<float>(y, N);
}

static void kinds() {
  CUdeviceptr x = ramp(64, 1.f, 1.f), y = ramp(64, 2.f, 1.f), variable;
  struct { int n; CUdeviceptr begin, end, out; float bias; } shift = {64, x + 4, x + 256, y, 0.5f};
  size_t size = sizeof shift;
  void* packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &shift, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  CHECK(cuLaunchKernel(kernel("_Z5shift5Shift"), 1, 1, 1, 64, 1, 1, 0, stream, nullptr, packed));

  CHECK(cuLibraryGetGlobal(&variable, &size, library, "weights"));
  ramp(4, 2.f, 1.f, variable);
  launch(kernel("_Z5weighPf"), 1, 64, y);

  struct { CUdeviceptr next; long value; } node = {0, 0};
  for (node.value = 1; node.value <= 3; node.value++) {
    CUdeviceptr address = allocate(sizeof node);
    copy(address, &node, sizeof node);
    node.next = address;
  }
  launch(kernel("_Z4walkPK4NodePi"), 1, 1, node.next, ramp(1, 100, 0));

  CUtensorMap map;
  cuuint64_t dims[] = {64, 16}, strides[] = {64 * sizeof(float)};
  cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
  CHECK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void*)ramp(1024, 1.f, 1.f), dims, strides, box, steps,
                               {}, {}, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, {}));
  CUmodule from_ptx;
  CUfunction first_tile;
  CHECK(cuModuleLoadData(&from_ptx, read("kernels.ptx").c_str()));
  CHECK(cuModuleGetFunction(&first_tile, from_ptx, "_Z10first_tile14CUtensorMap_stPf"));
  launch(first_tile, 1, 256, map, ramp(256, 0.f, 0.f));

  int n = 64;
  float a = 2;
  void *scale_params[] = {&x, &y, &n}, *saxpy_params[] = {&n, &a, &x, &y};
  CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {2, 1, 1};
  CUlaunchConfig config = {2, 1, 1, 32, 1, 1, 128, stream, &cluster, 1};
  CHECK(cuLaunchKernelEx(&config, kernel(SCALE), scale_params, nullptr));
  CHECK(cuLaunchCooperativeKernel(kernel(SAXPY), 2, 1, 1, 32, 1, 1, 0, stream, saxpy_params));
  show<float>(y, 64);
}

static void atomics() {
  launch(kernel("_Z3sumPKfPf"), 128, 64, ramp(8192, 0.1f, 0.37f), ramp(1, 0.f, 0.f));
  launch(kernel("_Z8keep_oddPKiPiS1_"), 128, 64, ramp(8192, 0, 1), ramp(4096, 0, 0), ramp(1, 0, 0));
}

// All the arrays lie in one large allocation, with other data between them.
static void arena() {
  CUdeviceptr base = allocate(size_t(2) << 30);
  ramp(1 << 16, 7.f, 0.f, base);
  CUdeviceptr x = ramp(N, 1.f, 1.f, base + 4096), y = base + 65536 + 4;
  for (int round = 1; round <= 2; round++) launch(kernel(SCALE), 8, 128, x, y, N);
  show<float>(y, N);
}

static void large() {
  const int n = 1 << 20;
  CUdeviceptr y = ramp(n, 0.f, 0.f);
  launch(kernel(SCALE), n / 256, 256, ramp(n, 1.f, 1.f), y, n);
  show<float>(y, n);
}

// Each launch of the graph adds to x and y, so a node that ran twice or not at all would show.
static void graph() {
  CUdeviceptr x = ramp(N, 1.f, 1.f), y = ramp(N, 5.f, 0.f), z = ramp(N, 0.f, 0.f);
  CUgraph graph;
  CUgraphExec executable;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch(kernel(SAXPY), 4, 256, N, 1.f, x, y);
  launch(kernel(SCALE), 8, 128, y, z, N);
  launch(kernel(SAXPY), 4, 256, N, 2.f, z, x);
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiate(&executable, graph, 0));
  CHECK(cuGraphDestroy(graph));
  for (int round = 1; round <= 3; round++) CHECK(cuGraphLaunch(executable, stream));
  show<float>(x, N);
  show<float>(y, N);
}

// The program changes one node of an executable graph, and then the whole graph.
static void updated() {
  CUdeviceptr x = ramp(N, 1.f, 1.f), y = ramp(N, 5.f, 0.f);
  CUgraph graphs[2];
  for (int i = 0; i < 2; i++) {
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(kernel(SAXPY), 4, 256, N, 1.f + 6 * i, x, y);
    CHECK(cuStreamEndCapture(stream, &graphs[i]));
  }
  CUgraphExec executable;
  CHECK(cuGraphInstantiate(&executable, graphs[0], 0));
  CHECK(cuGraphLaunch(executable, stream));

  CUgraphNode node;
  size_t count = 1;
  CUDA_KERNEL_NODE_PARAMS settings;
  CHECK(cuGraphGetNodes(graphs[0], &node, &count));
  CHECK(cuGraphKernelNodeGetParams(node, &settings));
  int n = N;
  float a = 5;
  void* params[] = {&n, &a, &x, &y};
  settings.kernelParams = params;
  CHECK(cuGraphExecKernelNodeSetParams(executable, node, &settings));
  CHECK(cuGraphLaunch(executable, stream));

  CUgraphExecUpdateResultInfo result;
  CHECK(cuGraphExecUpdate(executable, graphs[1], &result));
  CHECK(cuGraphLaunch(executable, stream));
  show<float>(y, N);
}

// Between its launches, the program first clears a buffer and then overwrites one.
static void steps() {
  CUdeviceptr x = ramp(N, 1.f, 1.f), y = ramp(N, 5.f, 0.f), z = ramp(N, 0.f, 0.f);
  launch(kernel(SAXPY), 4, 256, N, 1.f, x, y);
  launch(kernel(SCALE), 8, 128, y, z, N);
  launch(kernel(SAXPY), 4, 256, N, 2.f, z, ramp(N, 0.f, 0.f, y));
  launch(kernel(SCALE), 8, 128, ramp(N, 9.f, 0.f, y), z, N);
  show<float>(z, N);
}

// Three modules have a kernel of one name, and only the second computes what the source says.
static void namesakes() {
  CUmodule modules[3];
  CUfunction functions[3];
  for (int i = 0; i < 3; i++) {
    CHECK(cuModuleLoadData(&modules[i], read(i == 1 ? "kernels.fatbin" : "other.cubin").data()));
    CHECK(cuModuleGetFunction(&functions[i], modules[i], SCALE));
  }
  launch(functions[1], 8, 128, ramp(N, 1.f, 1.f), ramp(N, 0.f, 0.f), N);
}

static void machine_code() {
  CHECK(cuLibraryLoadData(&library, read("kernels.cubin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  repeated();
}

static void texture() { launch(kernel("_Z6sampleyPf"), 1, 1, 0ull, allocate(4)); }

static void objects() {
  float texels[3][8];
  for (int i = 0; i < 24; i++) texels[i / 8][i % 8] = i * 0.25f;
  CUDA_ARRAY3D_DESCRIPTOR extent = {8, 3, 0, CU_AD_FORMAT_FLOAT, 1};
  CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY};
  CHECK(cuArray3DCreate(&resource.res.array.hArray, &extent));
  CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = texels, .srcPitch = 32, .srcHeight = 3,
                        .dstMemoryType = CU_MEMORYTYPE_ARRAY, .dstArray = resource.res.array.hArray,
                        .WidthInBytes = 32, .Height = 3, .Depth = 1};
  CHECK(cuMemcpy3D(&copy));
  CUDA_TEXTURE_DESC sampling = {.addressMode = {CU_TR_ADDRESS_MODE_WRAP, CU_TR_ADDRESS_MODE_BORDER}, .borderColor = {0.5f}};
  CUtexObject object;
  CHECK(cuTexObjectCreate(&object, &resource, &sampling, nullptr));
  launch(kernel("_Z6sampleyPf"), 1, 8, object, allocate(32));

  CUtensorMap map;
  cuuint64_t dims[] = {32, 8, 1}, strides[] = {128, 1024};
  cuuint32_t steps[] = {1, 1, 1};
  int lower = -1, upper = -1;
  CHECK(cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 3, (void*)allocate(1024), dims, strides, &lower, &upper, 32, 8, steps,
                                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  launch(kernel("_Z10beside_map14CUtensorMap_stPi"), 1, 32, map, allocate(128));
}

int main(int argc, char** argv) {
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CHECK(cuLibraryLoadData(&library, read("kernels.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  const std::map<std::string, void (*)()> scenarios = {
      {"repeated", repeated}, {"kinds", kinds}, {"atomics", atomics}, {"arena", arena},         {"large", large},
      {"graph", graph},       {"steps", steps}, {"texture", texture}, {"namesakes", namesakes}, {"machine_code", machine_code},
      {"updated", updated}, {"objects", objects}};
  scenarios.at(argv[1])();
  CHECK(cuCtxSynchronize());
  return argc > 2 ? std::atoi(argv[2]) : 0;
}
