// Transposes a matrix through a tile in LDS, so that both reads and writes run along rows.
template <int TILE>
__global__ void transpose(const float* __restrict__ in, float* __restrict__ out, int rows, int columns) {
  __shared__ float tile[TILE][TILE + 1];
  int row = blockIdx.y * TILE, column = blockIdx.x * TILE, x = threadIdx.x;
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    if (row + y < rows && column + x < columns) tile[y][x] = in[(row + y) * columns + column + x];
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    if (column + y < columns && row + x < rows) out[(column + y) * rows + row + x] = tile[x][y];
}
