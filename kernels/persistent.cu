// c = a b by a persistent kernel: only as many blocks as the GPU holds at once, each taking tile after tile.
// A block is 16 x 16 threads.
constexpr int BK = 16, SIDE = 16;

template <int BM, int BN>
struct Tiles {
    float a[BK][BM + 1];  // transposed, and padded against bank conflicts
    float b[BK][BN];
};

template <int BM, int BN>
__constant__ int shared_bytes = sizeof(Tiles<BM, BN>);

template <int BM, int BN>
__global__ void __launch_bounds__(SIDE * SIDE) persistent(int m, int n, int k, const float* a, const float* b, float* c) {
    extern __shared__ float shared[];
    auto& tiles = *reinterpret_cast<Tiles<BM, BN>*>(shared);
    constexpr int TM = BM / SIDE, TN = BN / SIDE;
    int x = threadIdx.x, y = threadIdx.y, across = (n + BN - 1) / BN, count = (m + BM - 1) / BM * across;

    for (int tile = blockIdx.x; tile < count; tile += gridDim.x) {
        int top = tile / across * BM, left = tile % across * BN;
        float sum[TM][TN] = {};
        for (int depth = 0; depth < k; depth += BK) {
            for (int r = 0; r < TM; r++) {
                int row = top + r * SIDE + y;
                tiles.a[x][r * SIDE + y] = row < m && depth + x < k ? a[size_t(row) * k + depth + x] : 0;
            }
            for (int s = 0; s < TN; s++) {
                int column = left + s * SIDE + x;
                tiles.b[y][s * SIDE + x] = column < n && depth + y < k ? b[size_t(depth + y) * n + column] : 0;
            }
            __syncthreads();
#pragma unroll 2
            for (int step = 0; step < BK; step++)
                for (int r = 0; r < TM; r++)
                    for (int s = 0; s < TN; s++) sum[r][s] += tiles.a[step][r * SIDE + y] * tiles.b[step][s * SIDE + x];
            __syncthreads();
        }
#pragma unroll
        for (int r = 0; r < TM; r++)
#pragma unroll
            for (int s = 0; s < TN; s++) {
                int row = top + r * SIDE + y, column = left + s * SIDE + x;
                if (row < m && column < n) c[size_t(row) * n + column] = sum[r][s];
            }
    }
}

#define INSTANTIATE(BM, BN)                         \
    template __constant__ int shared_bytes<BM, BN>; \
    template __global__ void persistent<BM, BN>(int, int, int, const float*, const float*, float*);
INSTANTIATE(32, 32)
INSTANTIATE(64, 64)
INSTANTIATE(128, 64)
