// nvcc: -arch=sm_90a
// Hopper's warpgroup MMA. Blocks are persistent: one warp keeps a ring of stages full through tensor maps, and two
// warpgroups multiply 64 rows each. In a cluster, blocks lie one above the other and each fetches its share of rhs for all.
// Rows of all three matrices are multiples of 16 bytes.
#include "common.cuh"

constexpr int HEIGHT = 128, STEP = 64, THREADS = 288;
// Every box is 128 bytes wide, and swizzled: lhs is fetched 128 rows at a time, rhs 64, and out is stored 16.
constexpr int ROW = 128, LEFT_BYTES = HEIGHT * ROW, PANEL_BYTES = STEP * ROW, STORE_BYTES = 16 * ROW;

struct alignas(128) TensorMap { char opaque[128]; };

struct Barrier {
    unsigned at;
    __device__ void init(int count) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(count)); }
    __device__ void expect(int bytes) { asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory"); }
    __device__ void arrive_in(int rank) {
        asm volatile("{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [theirs]; }"
                     ::"r"(at), "r"(rank) : "memory");
    }
    __device__ void wait(int parity) {
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
                     ::"r"(at), "r"(parity) : "memory");
    }
};

__device__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

#define FETCH "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
template <int BLOCKS> __device__ void fetch(unsigned to, const TensorMap& map, int x, int y, Barrier full) {
    if constexpr (BLOCKS == 1) asm volatile(FETCH " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(full.at) : "memory");
    else asm volatile(FETCH ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                      ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(full.at), "h"(short((1 << BLOCKS) - 1)) : "memory");
}

// Swizzled by 128 bytes, with eight rows every 1024, and the next 64 columns of rhs a panel on.
__device__ unsigned long long describe(unsigned at) { return 1ull << 62 | 1024ull / 16 << 32 | PANEL_BYTES / 16 << 16 | (at & 0x3ffff) / 16; }

#define SUMS4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS32(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12), SUMS4(i + 16), SUMS4(i + 20), SUMS4(i + 24), SUMS4(i + 28)
#define TEN(tens) ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9"
#define FIRST30 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" TEN(1) TEN(2)
// rhs is transposed, since its rows run along n.
#define WGMMA(shape, type, registers, a, b, keep, ...)                                                             \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0; wgmma.mma_async.sync.aligned." shape ".f32." type "." type \
                 " {" registers "}, " a ", " b ", keep, 1, 1, 0, 1; }" : __VA_ARGS__ : "l"(left), "l"(right), "r"(accumulate))
#define WGMMA_64(type) WGMMA("m64n64k16", type, FIRST30 ", %30, %31", "%32", "%33", "%34", SUMS32(0))
#define WGMMA_256(type)                                                                                              \
    WGMMA("m64n256k16", type, FIRST30 TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)                \
          ", %120, %121, %122, %123, %124, %125, %126, %127", "%128", "%129", "%130", SUMS32(0), SUMS32(32), SUMS32(64), SUMS32(96))

template <class T, int COUNT> __device__ void multiply(float (&sums)[COUNT], unsigned long long left, unsigned long long right, int accumulate) {
    if constexpr (COUNT == 32 && same<T, f16>) WGMMA_64("f16");
    else if constexpr (COUNT == 32) WGMMA_64("bf16");
    else if constexpr (same<T, f16>) WGMMA_256("f16");
    else WGMMA_256("bf16");
}

// A warp's 16 rows, through two buffers of its own, so that the stores drain while the next tile is multiplied.
template <class Out, int COUNT> __device__ void store(float (&sums)[COUNT], char* buffers, int& stores, const TensorMap& out, int3 corner) {
    constexpr int COLUMNS = ROW / sizeof(Out);
    int lane = threadIdx.x % 32, row = lane / 4;
#pragma unroll
    for (int column = 0; column < 2 * COUNT; column += COLUMNS) {
        char* buffer = buffers + stores++ % 2 * STORE_BYTES;
        if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
        __syncwarp();
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i += 2) {
            int byte = (i / 4 * 8 + lane % 4 * 2) * sizeof(Out);
            store_pair<Out>(buffer + (row + i % 4 * 4) * ROW + (byte ^ row * 16), sums[column / 2 + i], sums[column / 2 + i + 1]);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (lane == 0)
            asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; cp.async.bulk.commit_group;"
                         ::"l"(&out), "r"(corner.x + column), "r"(corner.y), "r"(corner.z), "r"(unsigned(__cvta_generic_to_shared(buffer))) : "memory");
    }
}

template <class Out, class T, int WIDTH, int BLOCKS>
__device__ void wgmma(const TensorMap& lhs, const TensorMap& rhs, const TensorMap& out, Problem p) {
    constexpr int PANELS = WIDTH / 64, STAGE_BYTES = LEFT_BYTES + PANELS * PANEL_BYTES, STAGES = 192 * 1024 / STAGE_BYTES;
    extern __shared__ char dynamic[];
    // The swizzle repeats every 1024 bytes. The ring, the warps' store buffers and the barriers follow each other.
    char* shared = dynamic + -unsigned(__cvta_generic_to_shared(dynamic)) % 1024;
    unsigned ring = __cvta_generic_to_shared(shared), barriers = ring + STAGES * STAGE_BYTES + 16 * STORE_BYTES;
    auto full = [&](unsigned turn) { return Barrier{barriers + turn % STAGES * 16}; };
    auto empty = [&](unsigned turn) { return Barrier{barriers + turn % STAGES * 16 + 8}; };

    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), rank = blockIdx.x % BLOCKS, slab = p.slice ? *p.slice : 0;
    // The slab is out of range. An assertion would be a call, and ptxas serialises the wgmma of a kernel that has one.
    if (slab < 0 || slab >= p.slabs) __trap();
    int tiles = ((p.m - 1) / (HEIGHT * BLOCKS) + 1) * ((p.n - 1) / WIDTH + 1), steps = (p.k - 1) / STEP + 1;
    if (threadIdx.x < STAGES) full(threadIdx.x).init(1), empty(threadIdx.x).init(2 * BLOCKS);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    if constexpr (BLOCKS > 1) sync_cluster();
    else __syncthreads();

    unsigned turn = 0;
    if (warp == 8) {
        for (int tile = blockIdx.x / BLOCKS; tile < tiles && threadIdx.x % 32 == 0; tile += gridDim.x / BLOCKS) {
            int2 corner = p.corner(tile, HEIGHT * BLOCKS, WIDTH);
            for (int step = 0; step < steps; step++, turn++) {
                unsigned stage = ring + turn % STAGES * STAGE_BYTES;
                empty(turn).wait(turn / STAGES % 2 ^ 1);
                full(turn).expect(STAGE_BYTES);
                fetch<1>(stage, lhs, step * STEP, corner.y + rank * HEIGHT, full(turn));
                for (int share = 0; share < PANELS / BLOCKS; share++) {
                    int panel = share * BLOCKS + rank;
                    fetch<BLOCKS>(stage + LEFT_BYTES + panel * PANEL_BYTES, rhs, corner.x + 64 * panel, step * STEP, full(turn));
                }
            }
        }
    } else {
        auto release = [&](unsigned turn) { if (threadIdx.x % 128 < BLOCKS) empty(turn).arrive_in(threadIdx.x % 128); };
        float sums[WIDTH / 2] = {};
        for (int tile = blockIdx.x / BLOCKS, stores = 0; tile < tiles; tile += gridDim.x / BLOCKS) {
#pragma unroll 1
            for (int step = 0; step < steps; step++, turn++) {
                unsigned stage = ring + turn % STAGES * STAGE_BYTES;
                full(turn).wait(turn / STAGES % 2);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
                for (int k = 0; k < STEP; k += 16)
                    multiply<T>(sums, describe(stage + warp / 4 * 64 * ROW) + 2 * k / 16, describe(stage + LEFT_BYTES) + k * ROW / 16, step + k);
                // One group stays in flight; the one before it has let go of its stage.
                asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
                if (step > 0) release(turn - 1);
            }
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
            for (float& sum : sums) asm volatile("" : "+f"(sum));
            release(turn - 1);
            int2 corner = p.corner(tile, HEIGHT * BLOCKS, WIDTH);
            char* buffers = shared + STAGES * STAGE_BYTES + warp * 2 * STORE_BYTES;
            store<Out>(sums, buffers, stores, out, {corner.x, corner.y + rank * HEIGHT + 16 * warp, slab});
        }
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
    // A block's barriers must outlast the other block's arrivals on them.
    if constexpr (BLOCKS > 1) sync_cluster();
}

#define WGMMA_GEMM(width, blocks, Out, T)                                                                          \
    extern "C" __global__ void __launch_bounds__(THREADS, 1) wgmma_128x##width##_##Out##_##T##_##T(                 \
        const __grid_constant__ TensorMap lhs, const __grid_constant__ TensorMap rhs, const __grid_constant__ TensorMap out, \
        Problem problem) {                                                                                          \
        wgmma<Out, T, width, blocks>(lhs, rhs, out, problem);                                                       \
    }
#define BOTH_WIDTHS(...) WGMMA_GEMM(256, 2, __VA_ARGS__) WGMMA_GEMM(64, 1, __VA_ARGS__)
BOTH_WIDTHS(bf16, bf16)
BOTH_WIDTHS(f32, bf16)
BOTH_WIDTHS(f16, f16)
BOTH_WIDTHS(f32, f16)
