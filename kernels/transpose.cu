// out[c, r] = in[r, c]. A block of 32 x any height moves one 32 x 32 tile.
constexpr int TILE = 32;

// Reads along rows, so it writes down columns: a sector for every element.
extern "C" __global__ void naive(const float* in, float* out, int rows, int columns) {
    int c = blockIdx.x * TILE + threadIdx.x;
    for (int y = threadIdx.y; y < TILE; y += blockDim.y) {
        int r = blockIdx.y * TILE + y;
        if (r < rows && c < columns) out[c * rows + r] = in[r * columns + c];
    }
}

// Turns the tile in shared memory. The extra column spreads a column of the tile over all 32 banks.
extern "C" __global__ void tiled(const float* in, float* out, int rows, int columns) {
    __shared__ float tile[TILE][TILE + 1];
    int top = blockIdx.y * TILE, left = blockIdx.x * TILE, x = threadIdx.x;
    for (int y = threadIdx.y; y < TILE; y += blockDim.y)
        if (top + y < rows && left + x < columns) tile[y][x] = in[(top + y) * columns + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += blockDim.y)
        if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
}
