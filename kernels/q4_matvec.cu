// y = W x, with W in blocks of 32 four-bit weights that share one f16 scale. A warp takes a row.
struct Block {
    unsigned short d;      // f16
    unsigned char qs[16];  // weight j is the low half of byte j, and weight j + 16 the high half; each less 8
};

extern "C" __global__ void q4_matvec(int rows, int blocks, const Block* w, const float* x, float* y) {
    int row = blockIdx.x * blockDim.y + threadIdx.y, j = threadIdx.x % 16;
    if (row >= rows) return;
    float sum = 0;
    for (int b = threadIdx.x / 16; b < blocks; b += 2) {
        const Block& block = w[size_t(row) * blocks + b];
        float scale;
        asm("cvt.f32.f16 %0, %1;" : "=f"(scale) : "h"(block.d));
        int low = (block.qs[j] & 15) - 8;
        int high = (block.qs[j] >> 4) - 8;
        sum += scale * (low * x[32 * b + j] + high * x[32 * b + j + 16]);
    }
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x == 0) y[row] = sum;
}
