// Ways through memory whose sectors and bank conflicts differ. Each moves an n x n matrix with blocks of 32 x 8.
#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, int n)
#define ROWS for (int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * 32, left = blockIdx.x * 32; y < 32; y += 8)

KERNEL(naive) { ROWS out[(left + x) * n + top + y] = in[(top + y) * n + left + x]; }

template <int PITCH> __device__ void through_tile(const float* in, float* out, int n) {
    __shared__ float tile[32][PITCH];
    ROWS tile[y][x] = in[(top + y) * n + left + x];
    __syncthreads();
    ROWS out[(left + y) * n + top + x] = tile[x][y];
}

KERNEL(tiled) { through_tile<32>(in, out, n); }
KERNEL(padded) { through_tile<33>(in, out, n); }

KERNEL(strided) { ROWS out[(top + y) * n + left + x] = in[((top + y) * n + left + x) * 3 % (n * n)]; }

// Eight and sixteen bytes a lane, where only a part of the warp is served at a time.
template <class Wide> __device__ void wide(const float* in, float* out, int n) {
    __shared__ Wide tile[32][34];
    int count = n * n * sizeof(float) / sizeof(Wide);
    ROWS tile[y][x] = ((const Wide*)in)[((top + y) * n + left + x) % count];
    __syncthreads();
    ROWS {
        Wide across = tile[x][y], paired = tile[x / 2][y];
        across.x += paired.y;
        across.y += paired.x;
        if ((top + y) * n + left + x < count) ((Wide*)out)[(top + y) * n + left + x] = across;
    }
}

KERNEL(pairs) { wide<float2>(in, out, n); }
KERNEL(quads) { wide<double2>(in, out, n); }
