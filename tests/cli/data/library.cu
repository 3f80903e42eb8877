// A small library that is both a GEMM plug-in and a holder of kernels. Macros break it in one way each.

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include <unistd.h>

#ifndef BIAS
#define BIAS 0
#endif
#ifndef THREADS
#define THREADS 32
#endif

template <int N> __global__ void scale(float* x, float by) { x[threadIdx.x] *= N * by; }
template __global__ void scale<2>(float*, float);
template __global__ void scale<3>(float*, float);

struct Params {
  const float *lhs, *rhs;
  float *out, *workspace;
  int32_t m, n, k;
  float bias;
};
struct Slice {
  const int32_t* slab;
};

// Over 48 KiB, so no block fits an SM before the opt-in.
constexpr int32_t SHARED = 60 << 10;

// Each sum goes through shared memory and the workspace, which must start as zeros.
__global__ void multiply(Params p, Slice slice
#ifdef THIRD_PARAMETER
                         , int
#endif
) {
  extern __shared__ float shared[];
  float* out = p.out + (slice.slab ? *slice.slab * p.m * p.n : 0);
  for (int row = blockIdx.x, column = threadIdx.x; column < p.n; column += blockDim.x) {
    float& sum = shared[SHARED / 4 - 1 - threadIdx.x] = p.workspace[row * p.n + column] + p.bias;
    for (int i = 0; i < p.k; i++) sum += p.lhs[row * p.k + i] * p.rhs[i * p.n + column];
    out[row * p.n + column] = sum;
  }
}

// The loader would share this among all the builds in a process.
template <class T> struct Unique { static T bias; };
template <class T> T Unique<T>::bias = BIAS;

#ifdef CRASH_ON_LOAD
__attribute__((constructor)) static void crash() { abort(); }
#endif

extern "C" {
void xla_cutlass_kernel_block_dim(int32_t m, int32_t, int32_t, uint32_t* x, uint32_t*, uint32_t*) { *x = m; }
#ifndef NO_THREAD_DIM
void xla_cutlass_kernel_thread_dim(uint32_t* x, uint32_t*, uint32_t*) { *x = THREADS; }
#endif
int32_t xla_cutlass_kernel_shared_memory_bytes() { return SHARED; }
bool xla_cutlass_kernel_can_implement(int32_t, int32_t, int32_t k) { return k % 4 == 0; }
int64_t xla_cutlass_kernel_workspace_size(int32_t m, int32_t n, int32_t) { return 4 * m * n; }
void* xla_cutlass_kernel_symbol() { return (void*)multiply; }

void xla_cutlass_kernel_initialize(void* params, int32_t m, int32_t n, int32_t k, float* lhs, float* rhs,
                                   float* out, float* workspace, int32_t*, int32_t sms, int32_t blocks_per_sm) {
#ifdef CRASH
  *(volatile float*)out = 0;
#endif
  if (FILE* log = fopen("worker.pid", "w")) fprintf(log, "%d", getpid()), fclose(log);
  if (sms < 1 || blocks_per_sm < 1 || uintptr_t(params) % 128) abort();
  *(Params*)params = {lhs, rhs, out, workspace, m, n, k, Unique<float>::bias};
}
}
