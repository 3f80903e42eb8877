// Copies operands whose layout a GEMM kernel cannot read into rows that start on multiples of 128 bytes.
// One launch copies up to two matrices. src/gemm/packing.rs has the sizes of the tiles too.
#pragma once

constexpr int THREADS = 256, WARPS = THREADS / 32;

template <class T> struct Copy {
    const T* from;
    T* to;
    // The strides of `from` and the pitch of `to` count elements. `blocks` is how many tiles the matrix has.
    int rows, columns, row_stride, column_stride, pitch, blocks;
};

// A warp copies 1024 bytes of a row. It reads single elements, which may lie anywhere, and writes whole words.
template <class T> __device__ void pad(Copy<T> copy, int block) {
    constexpr int PER_WORD = 4 / sizeof(T), WORDS = 8, WIDTH = 32 * WORDS * PER_WORD;
    int across = (copy.columns - 1) / WIDTH + 1;
    int row = block / across * WARPS + threadIdx.x / 32, first = block % across * WIDTH + threadIdx.x % 32 * PER_WORD;
    if (row >= copy.rows) return;
    const T* from = copy.from + size_t(row) * copy.row_stride;
    unsigned words[WORDS] = {};
#pragma unroll
    for (int i = 0; i < WORDS * PER_WORD; i++) {
        // The padding repeats the last element, so that no load waits for a branch.
        int column = min(first + i / PER_WORD * 32 * PER_WORD + i % PER_WORD, copy.columns - 1);
        words[i / PER_WORD] |= unsigned(from[size_t(column) * copy.column_stride]) << i % PER_WORD * 8 * sizeof(T);
    }
    unsigned* to = (unsigned*)(copy.to + size_t(row) * copy.pitch + first);
#pragma unroll
    for (int i = 0; i < WORDS; i++)
        if (first + i * 32 * PER_WORD < copy.columns) to[32 * i] = words[i];
}

// A block copies 64 x 64 elements of a matrix whose columns are contiguous, and turns them over in shared memory.
template <class T> __device__ void transpose(Copy<T> copy, int block) {
    constexpr int SIDE = 64, AT_ONCE = THREADS / SIDE;
    __shared__ T tile[SIDE][SIDE + 4 / sizeof(T)];
    int across = (copy.columns - 1) / SIDE + 1, top = block / across * SIDE, left = block % across * SIDE;
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    const T* from = copy.from + min(top + x, copy.rows - 1);
#pragma unroll 8
    for (int i = 0; i < SIDE; i += AT_ONCE) tile[y + i][x] = from[size_t(min(left + y + i, copy.columns - 1)) * copy.column_stride];
    __syncthreads();
#pragma unroll 4
    for (int i = 0; i < SIDE; i += AT_ONCE)
        if (top + y + i < copy.rows && left + x < copy.columns) copy.to[size_t(top + y + i) * copy.pitch + left + x] = tile[x][y + i];
}

#define PACK(name, how, T, first_of_all)                                                        \
    extern "C" __global__ void __launch_bounds__(THREADS) name(Copy<T> first, Copy<T> second) { \
        first_of_all;                                                                           \
        bool is_first = blockIdx.x < first.blocks;                                              \
        how(is_first ? first : second, is_first ? blockIdx.x : blockIdx.x - first.blocks);      \
    }
