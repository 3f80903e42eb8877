// nvcc: -arch=sm_90
// out = factor * in, by tiles that the tensor memory accelerator loads and stores. It clips ragged edges itself.
struct alignas(128) TensorMap { char opaque[128]; };
constexpr int ROWS = 32, COLUMNS = 64;

extern "C" __global__ void tma_scale(const __grid_constant__ TensorMap in, const __grid_constant__ TensorMap out,
                                     float factor) {
    __shared__ alignas(128) float tile[ROWS * COLUMNS];
    __shared__ unsigned long long arrived;
    unsigned tile_at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
    int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;

    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(int(sizeof tile)));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(tile_at), "l"(&in), "r"(left), "r"(top), "r"(barrier) : "memory");
    }
    __syncthreads();
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");

    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += blockDim.x) tile[i] *= factor;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();

    if (threadIdx.x == 0) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     ::"l"(&out), "r"(left), "r"(top), "r"(tile_at) : "memory");
        asm volatile("cp.async.bulk.commit_group;");
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
}
