// y = A x for A in compressed sparse rows. LANES neighbouring threads share a row; the block must be whole warps.
template <int LANES>
__global__ void spmv(int rows, const int* row_start, const int* column, const float* value, const float* x, float* y) {
    size_t row = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) / LANES;
    float sum = 0;
    if (row < rows) {
#pragma unroll 1
        for (int at = row_start[row] + threadIdx.x % LANES; at < row_start[row + 1]; at += LANES)
            sum += value[at] * x[column[at]];
    }
    for (int distance = LANES / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (row < rows && threadIdx.x % LANES == 0) y[row] = sum;
}

template __global__ void spmv<1>(int, const int*, const int*, const float*, const float*, float*);
template __global__ void spmv<4>(int, const int*, const int*, const float*, const float*, float*);
template __global__ void spmv<32>(int, const int*, const int*, const float*, const float*, float*);
