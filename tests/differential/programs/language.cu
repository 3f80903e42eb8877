// What C++ compiles to: calls, frames, tables and wide integers. It needs no toolkit header, so clang builds it too.
#ifdef __clang__
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#endif
#include "data.cuh"

#define OUTLINED __device__ __attribute__((noinline))

struct Shape {
    __device__ virtual unsigned area(unsigned) const { return 0; }
};
struct Square : Shape {
    __device__ unsigned area(unsigned side) const override { return side * side; }
};
struct Strip : Shape {
    unsigned char width = 3;
    __device__ unsigned area(unsigned side) const override { return side * width; }
};
struct Mixed {
    char tag;
    short parts[3];
    double weight;
    bool flag;
};

OUTLINED unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
OUTLINED unsigned twice(unsigned n) { return 2 * n; }
OUTLINED unsigned measure(const Shape& shape, unsigned side) { return shape.area(side); }
OUTLINED signed char narrow(signed char a, unsigned short b, bool c) { return c ? a - b : a; }
OUTLINED void bump(unsigned* anywhere) { *anywhere += 7; }
OUTLINED Mixed turn(Mixed m, int i) {
    m.parts[i % 3] += m.tag;
    return {char(-m.tag), {m.parts[2], m.parts[0], m.parts[1]}, -m.weight, !m.flag};
}

__device__ unsigned (*functions[])(unsigned) = {fibonacci, twice};
__constant__ short primes[] = {2, -3, 5, -7, 11};
__device__ const char* words[] = {"warp", "lane", "block"};
__device__ Mixed sample = {-2, {1, -2, 3}, 2.5, true};

PROGRAM(calls) {
    unsigned t = THREAD, u = d->u[t];
    Square square;
    Strip strip;
    d->out[t] = functions[u & 1](u % 9);
    d->out[256 + t] = measure(u & 2 ? (Shape&)square : strip, u);
    d->out[512 + t] = narrow(u, u >> 8, u & 4) + primes[u % 5] * words[u % 3][u >> 30];
    Mixed m = turn(turn(sample, t), u >> 4);
    d->out[768 + t] = m.tag + m.parts[u % 3] * int(m.weight * 2) + m.flag;
}

PROGRAM(spaces) {
    __shared__ unsigned cells[128];
    unsigned t = THREAD, own[19];
    for (int i = 0; i < 19; i++) own[i] = d->u[t + i];
    cells[threadIdx.x] = t;
    unsigned* places[] = {&own[t % 19], &cells[threadIdx.x], &d->out[256 + t]};
    bump(places[d->u[t] % 3]);
    for (int i = 1; i < 19; i++)
        for (int j = i; j > 0 && own[j] < own[j - 1]; j--) {
            unsigned least = own[j];
            own[j] = own[j - 1], own[j - 1] = least;
        }
    __syncthreads();
    d->out[t] = own[t % 19] ^ cells[127 - threadIdx.x];
    __builtin_memcpy((char*)&d->out[512 + 4 * t] + 1, (char*)own + t % 5, t % 14);
}

PROGRAM(branches) {
    unsigned t = THREAD, u = d->u[t], steps = 0;
    if (t % 37 == 5) return;
    if (u & 1) goto inside;
    while (steps < 40) {
        u = u * 5 + 1;
    inside:
        steps++;
        switch (u >> 28) {
            case 0: u ^= 0x9e3779b9; break;
            case 1: u = u << 7 | u >> 25; continue;
            case 2: u += __builtin_popcount(u);
            case 3: u -= steps; break;
            case 4: u /= steps; break;
            case 5: u = ~u; break;
            case 6: u *= u; break;
            case 7: goto done;
        }
    }
done:
    d->out[t] = u + steps;
}

PROGRAM(wide_integers) {
    unsigned t = THREAD;
    unsigned long long a = (unsigned long long)d->u[t] << 32 | d->u[t + 256], b = d->u[t + 512] | 1;
    unsigned __int128 product = (unsigned __int128)a * (a + b) + b;
    d->wide[t] = product >> (t % 128);
    d->wide[256 + t] = product % (a | 1);
    d->wide[512 + t] = (long long)a / -(long long)b + (long long)a % 1000003;
    d->wide[768 + t] = (__int128)product / (long long)(a | 1);
    d->wide[1024 + t] = (long long)(d->w[t] * 1e12) + (short)a / 7 + (signed char)b % 5;
}
