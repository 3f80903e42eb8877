// nvcc: -arch=sm_90
// Reverses each cluster's stretch of x. A block reads the shared memory of the block opposite it.
#include <cooperative_groups.h>

extern "C" __global__ void cluster_reverse(const int* x, int* y) {
    extern __shared__ int held[];
    auto cluster = cooperative_groups::this_cluster();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    held[threadIdx.x] = x[i];
    cluster.sync();
    const int* opposite = cluster.map_shared_rank(held, cluster.num_blocks() - 1 - cluster.block_rank());
    y[i] = opposite[blockDim.x - 1 - threadIdx.x];
    // A block's shared memory goes when the block does.
    cluster.sync();
}
