// Correct uses of the runtime, and the errors that it returns.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include <cooperative_groups.h>
#include <cuda.h>

#include "checks.h"

namespace cg = cooperative_groups;

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

int* zeros(int count) {
    int* values;
    OK(cudaMalloc(&values, count * sizeof(int)));
    OK(cudaMemset(values, 0, count * sizeof(int)));
    return values;
}

struct alignas(16) Mixed {
    char tag;
    double scale;
    int* out;
};

__global__ void mixed(char small, Mixed mixed, short middle) { *mixed.out = small + mixed.tag * mixed.scale + middle; }

CASE(arguments) {
    int* out = zeros(1);
    mixed<<<1, 1>>>(1, {4, 2.5, out}, 300);
    CHECK(fetch(out) == 311);
}

CASE(copies) {
    // This is more than one message holds.
    std::vector<int> sent(700001), back(sent.size());
    for (size_t i = 0; i < sent.size(); i++) sent[i] = i;
    int *first = zeros(sent.size()), *second = zeros(sent.size());
    OK(cudaMemcpy(first, sent.data(), 4 * sent.size(), cudaMemcpyHostToDevice));
    OK(cudaMemcpyAsync(second, first, 4 * sent.size(), cudaMemcpyDefault));
    OK(cudaMemcpy(back.data(), second, 4 * sent.size(), cudaMemcpyDeviceToHost));
    CHECK(sent == back);
    OK(cudaMemset((char*)first + 5, 0x1ab, 2));
    CHECK(fetch(first + 1) == 0x00abab01 && fetch(first + 2) == 2);

    FAILS(cudaMemcpy(back.data(), first + 1, 4 * sent.size(), cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(back.data(), first, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    FAILS(cudaFree(first + 1), cudaErrorInvalidValue);
    OK(cudaFree(first));
    FAILS(cudaFree(first), cudaErrorInvalidValue);
    FAILS(cudaMalloc(&first, size_t(1) << 50), cudaErrorMemoryAllocation);
    OK(cudaFree(nullptr));
}

CASE(pitched) {
    int host[2][3][5], back[2][3][5] = {};
    for (int i = 0; i < 30; i++) (&host[0][0][0])[i] = i;
    int* plane;
    size_t pitch;
    OK(cudaMallocPitch(&plane, &pitch, 20, 3));
    OK(cudaMemcpy2D(plane, pitch, host, 20, 20, 3, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(plane, pitch, 0, 4, 3));
    CHECK(pitch == 512 && fetch(plane + 256) == 0 && fetch(plane + 257) == 11);

    cudaPitchedPtr volume;
    cudaExtent extent = make_cudaExtent(20, 3, 2);
    OK(cudaMalloc3D(&volume, extent));
    OK(cudaMemset3D(volume, 0xff, extent));
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(host, 20, 5, 3);
    copy.srcPos = make_cudaPos(4, 0, 0);
    copy.dstPtr = volume;
    copy.dstPos = make_cudaPos(0, 1, 0);
    copy.extent = make_cudaExtent(8, 2, 2);
    copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&copy));
    OK(cudaMemcpy2D(back, 20, volume.ptr, volume.pitch, 20, 6, cudaMemcpyDeviceToHost));
    CHECK(back[1][2][1] == host[1][1][2] && back[1][0][0] == -1 && back[0][1][2] == -1);
    copy.srcPtr.ysize = 1;
    FAILS(cudaMemcpy3D(&copy), cudaErrorInvalidPitchValue);
}

struct Link {
    Link* next;
    int value;
};

__global__ void sum_list(Link* link, int* sum) {
    for (; link; link = link->next) *sum += __isGlobal(link) ? link->value : 0;
}

CASE(host_memory) {
    Link* list = nullptr;
    for (int value = 1; value <= 1500; value++) {
        Link* link;
        OK(cudaMallocManaged(&link, sizeof *link));
        *link = {list, value};
        list = link;
    }
    int* pinned;
    OK(cudaMallocHost(&pinned, 1 << 20));
    *pinned = 0;
    sum_list<<<1, 1>>>(list, pinned);
    OK(cudaDeviceSynchronize());
    CHECK(*pinned == 1500 * 1501 / 2);

    std::vector<int> own(64, 5);
    OK(cudaHostRegister(own.data(), 256, cudaHostRegisterDefault));
    add<<<1, 64>>>(own.data(), 2);
    OK(cudaDeviceSynchronize());
    CHECK(own[63] == 7);

    auto type = [](void* pointer) {
        cudaPointerAttributes attributes;
        OK(cudaPointerGetAttributes(&attributes, pointer));
        return attributes.type;
    };
    CHECK(type(list) == cudaMemoryTypeManaged && type(pinned + 9) == cudaMemoryTypeHost);
    CHECK(type(zeros(1)) == cudaMemoryTypeDevice && type(own.data()) == cudaMemoryTypeHost);
    OK(cudaHostUnregister(own.data()));
    CHECK(type(own.data()) == cudaMemoryTypeUnregistered);
    OK(cudaFreeHost(pinned));
    while (Link* link = list) {
        list = link->next;
        OK(cudaFree(link));
    }
}

__constant__ int factors[2] = {2, 3};
__device__ int product;
__managed__ int total = 40;
__managed__ int* total_on_device;

__global__ void use_variables() {
    // The heap is first needed after the host has set a variable.
    int* scratch = new int(factors[0] * factors[1]);
    product = *scratch;
    delete scratch;
    total += 1;
    total_on_device = &total;
}

CASE(variables) {
    int five = 5, got;
    OK(cudaMemcpyToSymbol(factors, &five, 4, 4));
    total += 1;
    use_variables<<<1, 1>>>();
    OK(cudaMemcpyFromSymbol(&got, product, 4));
    CHECK(got == 10 && total == 42 && total_on_device == &total);
    FAILS(cudaMemcpyToSymbol(factors, &five, 4, 8), cudaErrorInvalidValue);
    FAILS(cudaMemcpyToSymbol(five, &five, 4), cudaErrorInvalidSymbol);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&got, factors, 4, 4));
    CHECK(got == 3 && total == 40);
}

__global__ void greet() { printf("kernel %d\n", blockIdx.x); }

CASE(printing) {
    puts("before");
    greet<<<2, 1>>>();
    puts("launched");
    OK(cudaDeviceSynchronize());
}

CASE(streams) {
    cudaStream_t stream;
    cudaEvent_t start, end;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    float time;
    FAILS(cudaEventElapsedTime(&time, start, end), cudaErrorInvalidResourceHandle);
    int* value;
    OK(cudaMallocManaged(&value, 4));
    *value = 1;
    static std::mutex held;
    OK(cudaEventRecord(start, stream));
    add<<<1, 1, 0, stream>>>(value, 2);
    held.lock();
    auto triple = [](void* value) {
        std::lock_guard<std::mutex> wait(held);
        *(int*)value *= 3;
    };
    OK(cudaLaunchHostFunc(stream, triple, value));
    CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
    held.unlock();
    add<<<1, 1, 0, stream>>>(value, 1);
    OK(cudaEventRecord(end, stream));
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&time, start, end));
    CHECK(*value == 10 && time > 0);
    OK(cudaStreamDestroy(stream));
    FAILS(cudaStreamSynchronize(stream), cudaErrorInvalidResourceHandle);
}

CASE(graphs) {
    int* values = zeros(2);
    cudaStream_t main, side;
    cudaEvent_t fork, join;
    for (auto stream : {&main, &side}) OK(cudaStreamCreate(stream));
    for (auto event : {&fork, &join}) OK(cudaEventCreate(event));
    auto record = [&](int amount) {
        OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
        add<<<1, 2, 0, main>>>(values, amount);
        OK(cudaEventRecord(fork, main));
        OK(cudaStreamWaitEvent(side, fork));
        add<<<1, 1, 0, side>>>(values + 1, 100);
        OK(cudaEventRecord(join, side));
        OK(cudaStreamWaitEvent(main, join));
        cudaGraph_t graph;
        OK(cudaStreamEndCapture(main, &graph));
        return graph;
    };
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, record(1)));
    CHECK(fetch(values) == 0);
    OK(cudaGraphLaunch(executable, main));
    cudaGraphExecUpdateResultInfo result;
    OK(cudaGraphExecUpdate(executable, record(10), &result));
    OK(cudaGraphLaunch(executable, main));
    CHECK(fetch(values) == 11 && fetch(values + 1) == 211);

    cudaGraph_t spoilt;
    OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
    FAILS(cudaStreamSynchronize(main), cudaErrorStreamCaptureUnsupported);
    FAILS(cudaStreamEndCapture(main, &spoilt), cudaErrorStreamCaptureInvalidated);
}

CASE(capture_modes) {
    cudaStream_t stream;
    cudaGraph_t graph;
    int* values;
    OK(cudaStreamCreate(&stream));
    auto in_another_thread = [](auto work) { std::thread(work).join(); };

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    in_another_thread([&] { FAILS(cudaMalloc(&values, 4), cudaErrorStreamCaptureUnsupported); });
    FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    in_another_thread([&] { OK(cudaMalloc(&values, 4)); });
    FAILS(cudaFree(values), cudaErrorStreamCaptureUnsupported);
    FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    OK(cudaMalloc(&values, 4));
    in_another_thread([&] { OK(cudaStreamEndCapture(stream, &graph)); });

    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == cudaStreamCaptureModeGlobal);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMalloc(&values, 4));
    in_another_thread([&] { FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureWrongThread); });
}

std::mutex gate;

void triple_past_gate(void* value) {
    std::lock_guard<std::mutex> lock(gate);
    CHECK(cudaGetErrorString(cudaSuccess) && cudaDeviceReset() == cudaErrorNotPermitted);
    *(int*)value *= 3;
}

CASE(host_nodes) {
    int* value;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaMallocHost(&value, 4));
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int round = 0; round < 2; round++) {
        add<<<1, 1, 0, stream>>>(value, 1);
        OK(cudaLaunchHostFunc(stream, triple_past_gate, value));
    }
    add<<<1, 1, 0, stream>>>(value, 1);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    *value = 0;
    gate.lock();
    OK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
    gate.unlock();
    OK(cudaStreamSynchronize(stream));
    CHECK(*value == 13);

    cudaGraphNode_t nodes[5];
    size_t count = SIZE_MAX;
    FAILS(cudaGraphGetNodes(graph, nodes, &count), cudaErrorInvalidValue);
    // The program ends without waiting for this launch.
    OK(cudaGraphLaunch(executable, stream));
}

__global__ void add_through(int** values) { **values += 1; }

CASE(registered_through_a_table) {
    std::vector<int> own(64, 5);
    int *pointer = own.data(), **table;
    OK(cudaHostRegister(pointer, 256, cudaHostRegisterDefault));
    OK(cudaMalloc(&table, sizeof pointer));
    OK(cudaMemcpy(table, &pointer, sizeof pointer, cudaMemcpyHostToDevice));
    add_through<<<1, 1>>>(table);
    OK(cudaDeviceSynchronize());
    CHECK(own[0] == 6);
}

__global__ void __launch_bounds__(64) bounded() {}

CASE(launch_limits) {
    auto refused = [](cudaError_t error) { CHECK(cudaGetLastError() == error); };
    add<<<1, 1025>>>(nullptr, 0);
    refused(cudaErrorInvalidConfiguration);
    add<<<0, 1>>>(nullptr, 0);
    refused(cudaErrorInvalidConfiguration);
    bounded<<<1, 65>>>();
    refused(cudaErrorInvalidValue);
    bounded<<<1, 1, 100000>>>();
    refused(cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    bounded<<<1, 1, 100000>>>();
    refused(cudaSuccess);
    FAILS(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 232449), cudaErrorInvalidValue);

    int blocks, grid, block;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 64, 100000));
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add));
    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, bounded));
    CHECK(blocks == 2 && grid == 264 && block == 1024);
    CHECK(attributes.maxThreadsPerBlock == 64 && attributes.numRegs > 0 && attributes.ptxVersion == 90);
}

__global__ void read_neighbour(int* values) {
    values[blockIdx.x] = blockIdx.x;
    cg::this_grid().sync();
    values[gridDim.x + blockIdx.x] = values[(blockIdx.x + 1) % gridDim.x];
}

__global__ void cluster_rank(int* ranks) { ranks[blockIdx.x] = cg::this_cluster().block_rank(); }

CASE(groups) {
    int* values = zeros(8);
    void* args[] = {&values};
    OK(cudaLaunchCooperativeKernel((void*)read_neighbour, 4, 1, args));
    CHECK(fetch(values + 4) == 1 && fetch(values + 7) == 0);
    FAILS(cudaLaunchCooperativeKernel((void*)read_neighbour, 4225, 32, args), cudaErrorCooperativeLaunchTooLarge);

    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {4, 1, 1};
    cudaLaunchConfig_t configuration = {8, 1, 0, nullptr, &cluster, 1};
    OK(cudaLaunchKernelEx(&configuration, cluster_rank, values));
    CHECK(fetch(values + 7) == 3);

    // A graph's node keeps its cluster when it gets new parameters.
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    size_t count = 1;
    OK(cudaStreamCreate(&configuration.stream));
    OK(cudaStreamBeginCapture(configuration.stream, cudaStreamCaptureModeGlobal));
    OK(cudaLaunchKernelEx(&configuration, cluster_rank, values));
    OK(cudaStreamEndCapture(configuration.stream, &graph));
    OK(cudaGraphGetNodes(graph, &node, &count));
    values = zeros(8);
    cudaKernelNodeParams parameters = {(void*)cluster_rank, 8, 1, 0, args};
    OK(cudaGraphKernelNodeSetParams(node, &parameters));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, configuration.stream));
    CHECK(fetch(values + 7) == 3);

    configuration.gridDim = 6;
    FAILS(cudaLaunchKernelEx(&configuration, cluster_rank, values), cudaErrorInvalidClusterSize);
}

__global__ void store_box(const __grid_constant__ CUtensorMap map) {
    __shared__ alignas(128) int box[2][4];
    for (int i = 0; i < 8; i++) box[i / 4][i % 4] = i + 1;
    asm volatile("fence.proxy.async;");
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 1}], [%1];" ::"l"(&map),
                 "r"(unsigned(__cvta_generic_to_shared(box)))
                 : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}

CASE(tensor_maps) {
    decltype(&cuTensorMapEncodeTiled) looked_up;
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&looked_up, 12000, cudaEnableDefault));
    for (auto encode : {looked_up, cuTensorMapEncodeTiled}) {
        int* tensor = zeros(32);
        CUtensorMap map;
        cuuint64_t dims[] = {8, 4};
        cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
        auto with_stride = [&](cuuint64_t stride) {
            return encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, tensor, dims, &stride, box, steps, {}, {}, {}, {});
        };
        CHECK(with_stride(36) == CUDA_ERROR_INVALID_VALUE && with_stride(32) == CUDA_SUCCESS);
        store_box<<<1, 1>>>(map);
        CHECK(fetch(tensor + 12) == 1 && fetch(tensor + 23) == 8 && fetch(tensor + 16) == 0);
    }
}

__global__ void sample(cudaTextureObject_t array, cudaTextureObject_t linear, cudaSurfaceObject_t surface, int* out) {
    out[0] = tex2D<float>(array, 2.0f, 0.75f);
    out[1] = tex1Dfetch<int>(linear, 3) + tex1Dfetch<int>(linear, 4);
    surf2Dwrite(100.0f, surface, 0, 1);
}

CASE(textures) {
    float plane[2][3] = {{1, 2, 3}, {11, 12, 13}};
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    OK(cudaMallocArray(&resource.res.array.array, &format, 3, 2, cudaArraySurfaceLoadStore));
    cudaArray_t texels = resource.res.array.array;
    OK(cudaMemcpy2DToArray(texels, 0, 0, plane, 12, 12, 2, cudaMemcpyHostToDevice));
    FAILS(cudaMemcpy2DToArray(texels, 4, 0, plane, 12, 12, 1, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    cudaTextureDesc sampling = {};
    sampling.filterMode = cudaFilterModeLinear;
    cudaTextureObject_t array, linear;
    cudaSurfaceObject_t surface;
    OK(cudaCreateTextureObject(&array, &resource, &sampling, nullptr));
    OK(cudaCreateSurfaceObject(&surface, &resource));

    int *values = zeros(5), *out = zeros(2);
    add<<<1, 5>>>(values, 7);
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {values, cudaCreateChannelDesc<int>(), 16};
    FAILS(cudaCreateTextureObject(&linear, &resource, &sampling, nullptr), cudaErrorInvalidFilterSetting);
    sampling.filterMode = cudaFilterModePoint;
    OK(cudaCreateTextureObject(&linear, &resource, &sampling, nullptr));
    sample<<<1, 1>>>(array, linear, surface, out);
    CHECK(fetch(out) == 5 && fetch(out + 1) == 7);

    cudaMemcpy3DParms copy = {texels, make_cudaPos(0, 1, 0)};
    copy.dstPtr = make_cudaPitchedPtr(plane, 12, 3, 2);
    copy.extent = make_cudaExtent(2, 1, 1);
    copy.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3D(&copy));
    CHECK(plane[0][0] == 100 && plane[0][1] == 12 && plane[0][2] == 3);
    OK(cudaDestroyTextureObject(array));
    OK(cudaFreeArray(texels));
}

CASE(threads_and_children) {
    auto work = [] {
        int* value = zeros(1);
        for (int round = 0; round < 20; round++) add<<<1, 1, 0, cudaStreamPerThread>>>(value, 1);
        CHECK(fetch(value) == 20);
        OK(cudaGetLastError());
    };
    if (fork() == 0) {
        work();
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(cudaSetDevice(1) == cudaErrorInvalidDevice);
    std::thread one(work), other(work);
    one.join();
    other.join();
    CHECK(!strcmp(cudaGetErrorString(cudaGetLastError()), "invalid device ordinal"));
}
