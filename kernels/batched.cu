// Many small products c[i] = a[i] b[i], one a block, with the matrices named by arrays of pointers as in cuBLAS.
extern "C" __global__ void batched(int m, int n, int k, const float* const* as, const float* const* bs, float* const* cs) {
    const float *a = as[blockIdx.x], *b = bs[blockIdx.x];
    float* c = cs[blockIdx.x];
    for (int at = threadIdx.x; at < m * n; at += blockDim.x) {
        int row = at / n, column = at % n;
        float sum = 0;
        for (int step = 0; step < k; step++) sum += a[row * k + step] * b[step * n + column];
        c[at] = sum;
    }
}
