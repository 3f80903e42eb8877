// libdevice's functions, and the half-precision headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "data.cuh"

template <class T>
__device__ void functions(T x, T y, T* out) {
    T p = fabs(x) + T(0.1), s = x / 9, whole;
    int power;
    T values[] = {exp(x),       log(p),      sin(x * 100), cos(y),        tan(s),     pow(p, y / 4), tanh(x),  erf(x),
                  erfc(x),      atan2(x, y), asin(s),      sinh(x),       cbrt(x),    hypot(x, y),   log1p(p), expm1(x),
                  fmod(x, y),   lgamma(p),   tgamma(p),    rsqrt(p),      round(x),   exp2(x),       log10(p), sinpi(x),
                  erfinv(s),    x / y,       sqrt(p),      ldexp(x, 3),   normcdf(x), acosh(p + 1),
                  frexp(x, &power) + power,  modf(x, &whole) - whole};
    for (int i = 0; i < 32; i++) out[i] = values[i];
}

PROGRAM(functions_f32) {
    if (THREAD < 128) functions(d->x[THREAD], d->x[THREAD + 128], d->real + 32 * THREAD);
}

PROGRAM(functions_f64) {
    if (THREAD < 64) functions(d->w[THREAD], d->w[THREAD + 128], d->precise + 32 * THREAD);
}

PROGRAM(huge_angles_f64) { d->precise[THREAD] = sin(d->w[THREAD] * 1e40); }

PROGRAM(intrinsics) {
    unsigned t = THREAD, a = d->u[t], b = d->u[t + 256], *out = d->out + 16 * t;
    float x = d->x[t], y = d->x[t + 256];
    __half2 h = __floats2half2_rn(x, y);
    __nv_bfloat162 g = __floats2bfloat162_rn(y, x);
    h = __hmax2(__hfma2(h, h, __lowhigh2highlow(h)), __habs2(h));
    g = __hmul2_rn(__hadd2_rn(g, g), __hneg2(g));
    out[0] = *(unsigned*)&h, out[1] = *(unsigned*)&g;
    out[2] = __nv_fp8x4_e4m3(make_float4(x, y, x * 100, y / 100)).__x;
    out[3] = __half2int_rd(h.x) + __bfloat162int_rz(g.y) + __hlt2_mask(h, __lowhigh2highlow(h));
    out[4] = __vaddus4(a, b) ^ __vabsdiffs2(a, b) ^ __vcmpgts4(a, b) ^ __vavgu2(a, b) ^ __vsadu4(a, b);
    out[5] = __vsubss2(a, b) ^ __vmaxs4(a, b) ^ __vnegss4(a) ^ __viaddmax_s16x2(a, b, a) ^ __vimin3_u32(a, b, t);
    out[6] = __byte_perm(a, b, a) + __funnelshift_rc(a, b, t) + __brev(a) + __ffs(b) + __clzll(b) + __fns(a, 3, 2);
    out[7] = __mul24(a, b) + __umulhi(a, b) + __sad(a, b, t) + __rhadd(a, b) + __dp4a(a, b, t);
    out[8] = __float_as_uint(__fdiv_ru(__fmaf_rd(x, y, x), __fsqrt_rz(fabsf(y))));
    out[9] = __double2loint(__dadd_ru(d->w[t], __ddiv_rd(1, d->w[t + 1]))) + __float2ull_ru(x * 1e9f);
    out[10] = __float_as_uint(__saturatef(x)) + lrintf(y) + isinf(x / (t & 1)) + signbit(y);
}
