// Kernels that go right, and wrong in each way that klab reports. All take (n, x, y).
#include <cassert>
#include <cstdio>
#define KERNEL(name) extern "C" __global__ void name(int n, float* x, float* y)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(twice) { if (I < n) y[I] = 2 * x[I]; }
KERNEL(sum_with_itself) { if (I < n) y[I] = x[I] + x[I]; }
KERNEL(thrice) { if (I < n) y[I] = 3 * x[I]; }
KERNEL(first_half) { if (I < n / 2) y[I] = 2 * x[I]; }
KERNEL(no_bounds_test) { y[I] = 2 * x[I % n]; }
KERNEL(one_before) { if (I < n) y[I - 1] = 2 * x[I]; }
KERNEL(spoils_input) { if (I < n) y[I] = 2 * x[I], x[I] = -1; }
KERNEL(wild) { y[I + (65ll << 34)] = 0; }
KERNEL(traps) { __trap(); }
KERNEL(asserts) { assert(I < n); }
KERNEL(prints) { if (I == 3) printf("thread %d \033[2J\n", I); if (I < n) y[I] = 2 * x[I]; }
// It ends by itself in the end, so that it never holds a GPU for good.
KERNEL(waits) { for (int i = 0; i < 100000000 && *(volatile float*)x == 0; i++) {} }
KERNEL(races) { __shared__ float s[64]; s[threadIdx.x] = I; if (I < n) y[I] = s[63 - threadIdx.x]; }
KERNEL(reads_unwritten) { if (I < n) y[I] += x[I]; }

// These trap unless every launch starts afresh.
__device__ int launches;
KERNEL(needs_fresh_input) { if (I < n) { if (x[I] != I) __trap(); y[I] = 2 * x[I]; x[I] += 1; } }
KERNEL(needs_fresh_variable) { if (I == 0 && atomicAdd(&launches, 1)) __trap(); if (I < n) y[I] = 2 * x[I]; }

// On the CPU device, allocations lie 2^37 floats apart.
KERNEL(leaps) { x[I + (1ll << 37)] = 0; }
