// Kernels whose timelines are known in advance, because each spins for a given time.
#include <cuda/barrier>

__device__ void spin(int ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - start < ns);
}

__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void arrive(unsigned long long* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(in_shared(barrier)) : "memory");
}

__device__ void wait(unsigned long long* barrier, int parity) {
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @p bra DONE; bra L; DONE: }" ::"r"(
                   in_shared(barrier)), "r"(parity) : "memory");  // inlined once
}

extern "C" __global__ void even_blocks(int* out, int ns) {
  spin(ns);
  if (threadIdx.x == 0) out[blockIdx.x] = blockIdx.x;
}

// Half of warp 1 leaves early, and all the warps but warp 0 wait for nearly their whole lives.
extern "C" __global__ void late_warp(int* out, int ns) {
  __shared__ int value;
  if (threadIdx.x >= 32 && threadIdx.x < 48) return;
  if (threadIdx.x < 32) spin(ns);
  if (threadIdx.x == 0) value = blockIdx.x;
  __syncthreads();  // late
  if (threadIdx.x == 64) out[blockIdx.x] = value;
}

// Warp 0 fills a ring of two stages, and the other warps empty it.
extern "C" __global__ void pipeline(int* out, int produce_ns, int consume_ns) {
  __shared__ unsigned long long full[2], empty[2];
  __shared__ int ring[2];
  if (threadIdx.x < 2) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(in_shared(&full[threadIdx.x])));
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(in_shared(&empty[threadIdx.x])), "r"(blockDim.x - 32));
  }
  __syncthreads();
  int sum = 0;
  for (int item = 0; item < 32; item++) {
    int stage = item % 2, parity = item / 2 % 2;
    if (threadIdx.x == 0) {
      wait(&empty[stage], parity ^ 1);  // producer
      spin(produce_ns);
      ring[stage] = item;
      arrive(&full[stage]);
    } else if (threadIdx.x >= 32) {
      wait(&full[stage], parity);  // consumer
      sum += ring[stage];
      spin(consume_ns);
      arrive(&empty[stage]);
    }
  }
  if (threadIdx.x == 32) out[blockIdx.x] = blockIdx.x + sum - 31 * 16;
}

__device__ __noinline__ void meet_or_leave(cuda::barrier<cuda::thread_scope_block>& barrier) {
  barrier.arrive_and_wait();  // called
  if (threadIdx.x >= 32) asm volatile("exit;");
}

// This is `late_warp` with libcu++'s barrier, in a function that most warps never return from.
extern "C" __global__ void called(int* out, int ns) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  if (threadIdx.x < 32) spin(ns);
  meet_or_leave(barrier);
  if (threadIdx.x == 0) out[blockIdx.x] = blockIdx.x;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The first warpgroup keeps the fewest registers that it may, and the marks must fit in those.
extern "C" __global__ void __launch_bounds__(384, 1) few_registers(int* out, int ns) {
  __shared__ unsigned long long ready;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 256;" ::"r"(in_shared(&ready)));
  __syncthreads();
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    wait(&ready, 0);
    if (threadIdx.x == 0) out[blockIdx.x] = blockIdx.x;
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    spin(ns);
    arrive(&ready);
  }
}
#endif
