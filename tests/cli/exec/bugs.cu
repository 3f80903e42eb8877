// Kernels that misbehave, and calls that klab does not serve. A test finds a line by the word in its comment.
#include <cassert>

#include "checks.h"

__global__ void fill(int* values) {
    values[threadIdx.x] = 1; // store
}

__global__ void rotate(int* values) {
    int next = values[(threadIdx.x + 32) % 64]; // early
    values[threadIdx.x] = next + 1;             // late
}

__global__ void insist(int value) { assert(value == 1); }

__global__ void spin(volatile int* flag) {
    while (*flag == 0) {}
}

int* allocate(int count) {
    int* values;
    OK(cudaMalloc(&values, count * sizeof(int))); // allocated
    return values;
}

CASE(overrun) {
    int* values = allocate(31);
    fill<<<1, 32>>>(values); // launched
    CHECK(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    CHECK(cudaMalloc(&values, 4) == cudaErrorIllegalAddress);
    CHECK(cudaGetLastError() == cudaErrorIllegalAddress && cudaGetLastError() == cudaErrorIllegalAddress);
    OK(cudaDeviceReset());
    allocate(1);
}

CASE(managed_overrun) {
    int* values;
    OK(cudaMallocManaged(&values, 124)); // managed
    fill<<<1, 32>>>(values);
}

CASE(use_after_free) {
    int* values = allocate(32);
    OK(cudaFree(values)); // freed
    allocate(32);
    fill<<<1, 32>>>(values);
}

CASE(host_pointer) { fill<<<1, 32>>>(new int[32]); }

__global__ void fill_through(int** values) { **values = 1; }

CASE(unseen_registered) {
    int** table;
    OK(cudaMallocManaged(&table, sizeof *table));
    *table = new int[32];
    OK(cudaHostRegister(*table, 128, cudaHostRegisterDefault));
    fill_through<<<1, 1>>>(table);
}

CASE(assertion) {
    insist<<<1, 1>>>(2);
    CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}

CASE(race) {
    int* values = allocate(64);
    OK(cudaMemset(values, 0, 256));
    for (int round = 0; round < 3; round++) rotate<<<1, 64>>>(values);
}

// The argument `how` is what orders a kernel on one stream before a copy on another.
void two_streams(unsigned flags, void (*how)(cudaStream_t, cudaStream_t)) {
    cudaStream_t first, second;
    OK(cudaStreamCreateWithFlags(&first, flags));
    OK(cudaStreamCreateWithFlags(&second, flags));
    int *values = allocate(32), *copy = allocate(32);
    fill<<<1, 32, 0, first>>>(values);
    how(first, second);
    OK(cudaMemcpyAsync(copy, values, 128, cudaMemcpyDeviceToDevice, second)); // copied
}

void use_legacy_stream(cudaStream_t, cudaStream_t) { fill<<<1, 1>>>(allocate(1)); }

CASE(ordered_streams) {
    two_streams(0, use_legacy_stream);
    two_streams(0, [](cudaStream_t first, cudaStream_t) { OK(cudaStreamSynchronize(first)); });
    two_streams(cudaStreamNonBlocking, [](cudaStream_t, cudaStream_t) { OK(cudaDeviceSynchronize()); });
    two_streams(0, [](cudaStream_t first, cudaStream_t second) {
        cudaEvent_t done;
        OK(cudaEventCreate(&done));
        OK(cudaEventRecord(done, first));
        OK(cudaStreamWaitEvent(second, done));
    });
}

CASE(racing_streams) { two_streams(cudaStreamNonBlocking, use_legacy_stream); }

CASE(unwritten) { rotate<<<1, 32>>>(allocate(64)); }

CASE(endless) {
    int* flag = allocate(1);
    puts("spinning");
    fflush(stdout);
    spin<<<1, 1>>>(flag);
}

CASE(unchecked) {
    fill<<<1, 2048>>>(allocate(2048)); // refused
    puts("went on");
}

CASE(unserved) {
    cudaIpcMemHandle_t handle;
    puts("so far");
    cudaIpcGetMemHandle(&handle, allocate(1)); // unserved
}

CASE(own_code) { exit(7); }
