// The source of the binaries in this folder; make.sh builds them.
struct Pair { float a; double b; };
__constant__ float taps[5];
namespace heat {
__constant__ unsigned long long size = sizeof(Pair);
template <int N> __global__ void __launch_bounds__(128) step(const float* x, float* y, char c, Pair p) {
  __shared__ float tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[N - 1 - threadIdx.x] * taps[c] + p.b;
}
template __global__ void step<64>(const float*, float*, char, Pair);
}
