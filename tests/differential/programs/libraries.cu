// CUB, cooperative groups, libcu++ and WMMA.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <mma.h>

#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>

#include "data.cuh"

namespace cg = cooperative_groups;

PROGRAM(cub_sorts) {
    using Load = cub::BlockLoad<float, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Radix = cub::BlockRadixSort<float, 128, 4>;
    using Merge = cub::BlockMergeSort<unsigned, 128, 2>;
    __shared__ Load::TempStorage load;
    __shared__ Radix::TempStorage radix;
    __shared__ Merge::TempStorage merge;
    float keys[4];
    unsigned more[] = {d->u[THREAD], d->u[THREAD + 256]};
    Load(load).Load(d->x + 512 * blockIdx.x, keys, 500, 0.f);
    Radix(radix).SortDescending(keys);
    Merge(merge).Sort(more, [](unsigned a, unsigned b) { return a < b; });
    for (int i = 0; i < 4; i++) d->real[4 * THREAD + i] = keys[i];
    for (int i = 0; i < 2; i++) d->out[1024 + 2 * THREAD + i] = more[i];
}

PROGRAM(cub_sums) {
    using Histogram = cub::BlockHistogram<unsigned char, 128, 2, 128, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ Histogram::TempStorage histogram;
    __shared__ unsigned bins[128];
    unsigned t = THREAD, u = d->u[t];
    unsigned char samples[] = {(unsigned char)(u % 128), (unsigned char)(u % 7)};
    Histogram(histogram).Histogram(samples, bins);
    cub::BlockScan<unsigned long long, 128>().ExclusiveSum(u, d->wide[t]);
    double sum = cub::BlockReduce<double, 128>().Sum(d->w[t], 100);
    __syncthreads();
    d->out[512 + t] = bins[threadIdx.x];
    if (threadIdx.x == 0) d->precise[512 + blockIdx.x] = sum;
}

PROGRAM(groups) {
    __shared__ cg::block_tile_memory<128> scratch;
    auto block = cg::this_thread_block(scratch);
    auto eight = cg::tiled_partition<8>(block);
    auto warp = cg::tiled_partition<32>(block);
    unsigned t = THREAD, u = d->u[t];
    d->out[t] = cg::reduce(eight, u, cg::plus<unsigned>()) + eight.shfl_up(u, 3) + eight.ballot(u & 1);
    d->out[256 + t] = cg::inclusive_scan(warp, u) + cg::reduce(cg::tiled_partition<64>(block), u, cg::less<unsigned>());
    auto alike = cg::labeled_partition(warp, u % 3);
    d->out[512 + t] = cg::exclusive_scan(alike, u) + alike.size() + cg::binary_partition(warp, u & 8).thread_rank();
    d->out[768 + t] = __syncthreads_count(u & 1) + __syncthreads_or(u == 0);
}

PROGRAM(asynchronous_copies) {
    __shared__ alignas(16) unsigned stages[4][256];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, 128);
    auto pipeline = cuda::make_pipeline(block, &state);
    unsigned sum = 0;
    for (int step = 0; step < 6; step++) {
        if (step < 5) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[step % 2], d->u + 256 * step, 1024, pipeline);
            pipeline.producer_commit();
        }
        if (step > 0) {
            pipeline.consumer_wait();
            sum = sum * 3 + stages[(step - 1) % 2][255 - threadIdx.x];
            pipeline.consumer_release();
        }
    }
    cuda::memcpy_async(block, stages[2], d->u + 2048, cuda::aligned_size_t<16>(1024), barrier);
    barrier.arrive_and_wait();
    cg::memcpy_async(block, stages[3], d->u + 3001, 1020);
    cg::wait(block);
    d->out[THREAD] = sum + stages[2][THREAD] + stages[3][THREAD % 255];
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock(1);

PROGRAM(atomics) {
    unsigned u = d->u[THREAD];
    cuda::atomic_ref<unsigned, cuda::thread_scope_device>(d->out[u % 4]).fetch_max(u);
    cuda::atomic_ref<unsigned short>(((unsigned short*)d->out)[8 + u % 4]).fetch_add(u, cuda::memory_order_relaxed);
    atomicAdd(&d->real[8], float(u % 64));
    atomicAdd((__half2*)&d->out[9], __floats2half2_rn(1, u % 2));
    atomicMin((long long*)&d->wide[5], int(u));
    lock.acquire();
    d->out[12] += u;
    lock.release();
}

PROGRAM(warp_matrices) {
    using namespace nvcuda::wmma;
    __shared__ alignas(32) __half a[32 * 24], b[16 * 16];
    for (int i = threadIdx.x; i < 32 * 24; i += 128) a[i] = d->x[i];
    for (int i = threadIdx.x; i < 16 * 16; i += 128) b[i] = d->x[1024 * blockIdx.x + i];
    __syncthreads();
    fragment<matrix_a, 32, 8, 16, __half, row_major> left;
    fragment<matrix_b, 32, 8, 16, __half, row_major> right;
    fragment<accumulator, 32, 8, 16, float> sums;
    load_matrix_sync(left, a, 24);
    load_matrix_sync(right, b, 16);
    load_matrix_sync(sums, d->x + THREAD / 32 * 256, 8, mem_row_major);
    for (int i = 0; i < left.num_elements; i++) left.x[i] = __habs(left.x[i]);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(d->real + THREAD / 32 * 256, sums, 32, mem_col_major);
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2) clusters(Data* d) {
    __shared__ unsigned bins[128];
    auto cluster = cg::this_cluster();
    bins[threadIdx.x] = cluster.block_rank();
    cluster.sync();
    atomicAdd(cluster.map_shared_rank(bins, d->u[THREAD] >> 31) + d->u[THREAD] % 128, THREAD);
    cluster.sync();
    d->out[THREAD] = cluster.map_shared_rank(bins, cluster.block_rank() ^ 1)[threadIdx.x];
    cluster.sync();
}
#endif
