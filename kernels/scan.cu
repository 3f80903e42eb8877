// An inclusive prefix sum in three launches: within each block, over the blocks' totals, and those added back.
__device__ int warp_scan(int value) {
    for (int distance = 1; distance < 32; distance *= 2) {
        int below = __shfl_up_sync(~0u, value, distance);
        if (threadIdx.x % 32 >= distance) value += below;
    }
    return value;
}

// The block must be whole warps.
__device__ int block_scan(int value, int& total) {
    __shared__ int of_warp[32];
    unsigned warp = threadIdx.x / 32, warps = blockDim.x / 32;
    value = warp_scan(value);
    if (threadIdx.x % 32 == 31) of_warp[warp] = value;
    __syncthreads();
    if (warp == 0) of_warp[threadIdx.x] = warp_scan(threadIdx.x < warps ? of_warp[threadIdx.x] : 0);
    __syncthreads();
    if (warp > 0) value += of_warp[warp - 1];
    total = of_warp[warps - 1];
    __syncthreads();
    return value;
}

extern "C" __global__ void scan_blocks(int n, const int* x, int* y, int* totals) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, total;
    int sum = block_scan(i < n ? x[i] : 0, total);
    if (i < n) y[i] = sum;
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// One block replaces each total with the sum of those before it.
extern "C" __global__ void scan_totals(int blocks, int* totals) {
    int carry = 0;
    for (int first = 0; first < blocks; first += blockDim.x) {
        int i = first + threadIdx.x, own = i < blocks ? totals[i] : 0, total;
        int before = block_scan(own, total) - own;
        if (i < blocks) totals[i] = carry + before;
        carry += total;
    }
}

extern "C" __global__ void add_totals(int n, int* y, const int* totals) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += totals[blockIdx.x];
}
