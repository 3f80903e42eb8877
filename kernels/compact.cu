// Keeps the elements above a threshold. Each warp claims room with one atomic, so their order differs from run to run.
extern "C" __global__ void compact(int n, float threshold, const float* x, float* kept, unsigned* cursor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    bool keep = i < n && x[i] > threshold;
    unsigned keepers = __ballot_sync(~0u, keep), first = 0;
    if (lane == 0 && keepers) first = atomicAdd(cursor, __popc(keepers));
    first = __shfl_sync(~0u, first, 0);
    if (keep) kept[first + __popc(keepers & ((1u << lane) - 1))] = x[i];
}
