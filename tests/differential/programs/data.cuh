// The one buffer of every test program, which runs as two blocks of 128 threads.
#pragma once

struct Data {
    float x[4096];
    unsigned u[4096];
    double w[2048];
    union {
        unsigned out[4096];
        float real[4096];
        double precise[2048];
        unsigned long long wide[2048];
    };
};

// A name ending in _f32 or _f64 has results of that type, compared within a tolerance.
#define PROGRAM(name) extern "C" __global__ void name(Data* d)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
