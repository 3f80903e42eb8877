// nvcc: -arch=sm_90
// Causal flash attention on f16 heads of 64. A block of four warps takes 64 queries, and tensor maps bring it the keys
// and values a tile ahead. It writes the output and each query's log-sum-exp.
struct alignas(128) TensorMap { char opaque[128]; };
struct Params {
    TensorMap q, k, v;  // each over [batch, seq, heads, 64]
    unsigned* out;      // pairs of f16, [batch, seq, heads, 32]
    float* lse;         // [batch, heads, seq]
    int seq;
    float scale;
};
constexpr int TILE = 64, TILE_BYTES = TILE * 128;

__device__ void fetch(unsigned to, const TensorMap& map, int row, unsigned barrier) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(TILE_BYTES));
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
                 ::"r"(to), "l"(&map), "r"(0), "r"(blockIdx.y), "r"(row), "r"(blockIdx.z), "r"(barrier) : "memory");
}

__device__ void wait(unsigned barrier, unsigned parity) {
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

// Four 8x8 matrices. Each lane names one 16-byte piece of a row, which the 128-byte swizzle has moved.
template <bool TRANSPOSED>
__device__ void load_matrices(unsigned (&to)[4], unsigned tile, int row, int piece) {
    unsigned at = tile + row * 128 + (piece ^ row % 8) * 16;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory");
}

__device__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ unsigned pack(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

extern "C" __global__ void __launch_bounds__(128) attention(const __grid_constant__ Params p) {
    __shared__ alignas(1024) char tiles[5][TILE_BYTES];  // Q, then K and V of two stages
    __shared__ unsigned long long arrived[3];            // one for each stage, then Q's
    unsigned q_tile = __cvta_generic_to_shared(tiles), barriers = __cvta_generic_to_shared(arrived);
    auto k_tile = [&](unsigned step) { return q_tile + (1 + step % 2 * 2) * TILE_BYTES; };
    auto fetch_step = [&](unsigned step) {
        fetch(k_tile(step), p.k, step * TILE, barriers + step % 2 * 8);
        fetch(k_tile(step) + TILE_BYTES, p.v, step * TILE, barriers + step % 2 * 8);
    };
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int query = blockIdx.x * TILE + warp * 16 + lane / 4;  // a lane holds this row, and the one 8 below

    if (threadIdx.x == 0) {
        for (int b = 0; b < 3; b++)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barriers + b * 8), "r"(b < 2 ? 2 : 1));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        fetch(q_tile, p.q, blockIdx.x * TILE, barriers + 16);
        fetch_step(0);
    }
    __syncthreads();
    wait(barriers + 16, 0);
    unsigned q[4][4];
    for (int d = 0; d < 4; d++) load_matrices<false>(q[d], q_tile, warp * 16 + lane % 16, 2 * d + lane / 16);

    float out[8][4] = {}, highest[2] = {-1e30f, -1e30f}, total[2] = {};
#pragma unroll 1
    for (unsigned step = 0; step <= blockIdx.x; step++) {
        if (threadIdx.x == 0 && step < blockIdx.x) fetch_step(step + 1);
        wait(barriers + step % 2 * 8, step / 2 % 2);

        float score[8][4] = {};
        unsigned b[4];
#pragma unroll
        for (int j = 0; j < 8; j++)
            for (int d = 0; d < 4; d += 2) {
                load_matrices<false>(b, k_tile(step), j * 8 + lane % 8, 2 * d + lane / 8);
                mma(score[j], q[d], b[0], b[1]);
                mma(score[j], q[d + 1], b[2], b[3]);
            }

#pragma unroll
        for (int half = 0; half < 2; half++) {
            float high = highest[half];
#pragma unroll
            for (int e = 0; e < 16; e++) {
                float& s = score[e / 2][2 * half + e % 2];
                int key = step * TILE + e / 2 * 8 + lane % 4 * 2 + e % 2;
                s = key > query + 8 * half ? -1e30f : s * p.scale;
                high = fmaxf(high, s);
            }
            high = fmaxf(high, __shfl_xor_sync(~0u, high, 1));
            high = fmaxf(high, __shfl_xor_sync(~0u, high, 2));
            float shrink = __expf(highest[half] - high);
            highest[half] = high;
            total[half] *= shrink;
#pragma unroll
            for (int e = 0; e < 16; e++) {
                float& s = score[e / 2][2 * half + e % 2];
                s = __expf(s - high);
                total[half] += s;
                out[e / 2][2 * half + e % 2] *= shrink;
            }
        }

#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            float *left = score[j], *right = score[j + 1];
            unsigned weights[4] = {pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]), pack(right[2], right[3])};
#pragma unroll
            for (int d = 0; d < 8; d += 2) {
                load_matrices<true>(b, k_tile(step) + TILE_BYTES, j * 8 + lane % 16, d + lane / 16);
                mma(out[d], weights, b[0], b[1]);
                mma(out[d + 1], weights, b[2], b[3]);
            }
        }
        __syncthreads();  // the next fetch overwrites this stage
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        float sum = total[half] + __shfl_xor_sync(~0u, total[half], 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
        int row = query + 8 * half;
        if (row >= p.seq) continue;
        unsigned* to = p.out + ((size_t(blockIdx.z) * p.seq + row) * gridDim.y + blockIdx.y) * 32 + lane % 4;
        float inverse = 1 / sum;
        for (int d = 0; d < 8; d++) to[4 * d] = pack(out[d][2 * half] * inverse, out[d][2 * half + 1] * inverse);
        if (lane % 4 == 0) p.lse[(size_t(blockIdx.z) * gridDim.y + blockIdx.y) * p.seq + row] = highest[half] + __logf(sum);
    }
}
