# type: ignore
"""Triton kernels over the buffer of data.cuh, seen as f32: x at 0, u at 4096 and the results at 12288."""

import triton
import triton.language as tl

U, OUT = tl.constexpr(4096), tl.constexpr(12288)


@triton.jit
def tile(start, rows: tl.constexpr, columns: tl.constexpr):
    return start + tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@triton.jit
def normalise_f32(d):
    at = tile(tl.program_id(0) * 1024, 8, 128)
    x = tl.load(d + at, mask=at % 128 < 100, other=-float("inf"))
    e = tl.exp(x - tl.max(x, 1)[:, None])
    y = e / tl.sum(e, 1)[:, None]
    y = (y - tl.sum(y, 1)[:, None] / 128) * tl.rsqrt(tl.sum(y * y, 1)[:, None] + 1e-5)
    tl.store(d + OUT + at, tl.sigmoid(y) + tl.erf(y) + tl.log(2 + tl.sin(y)) + tl.rand(7, at))


@triton.jit
def rearrange(d):
    u = d.to(tl.pointer_type(tl.int32))
    at = tile(tl.program_id(0) * 512, 16, 32)
    x = tl.load(u + U + at)
    tl.store(u + OUT + at, tl.sort(x, 1) ^ tl.cumsum(x, 0) ^ tl.argmax(x, 1)[:, None] ^ x // 7)
    tl.store(u + OUT + 1024 + tile(tl.program_id(0) * 512, 32, 16), tl.trans(x.to(tl.int16)))
    tl.atomic_add(u + OUT + 2048 + tl.arange(0, 32), tl.histogram(tl.ravel(x) & 31, 32))
    tl.atomic_max(d + OUT + 2100 + (x & 15), tl.load(d + at))


@triton.jit
def product(d, kind: tl.constexpr, precision: tl.constexpr):
    a = tl.load(d + tile(0, 64, 32)).to(kind)
    b = tl.load(d + tile(2048 + tl.program_id(0) * 1024, 32, 32)).to(kind)
    return tl.dot(a, b, input_precision=precision).to(tl.float32)


@triton.jit
def products(d):
    sums = product(d, tl.bfloat16, None) + product(d, tl.float32, "tf32") + product(d, tl.int8, None)
    tl.store(d + OUT + tile(tl.program_id(0) * 2048, 64, 32), sums + product(d, tl.float8e5, None))


@triton.jit
def attention_f32(d):
    q = tl.load(d + tile(0, 64, 32)).to(tl.float16)
    top, total, sums = (
        tl.full([64], -1e9, tl.float32),
        tl.zeros([64], tl.float32),
        tl.zeros([64, 32], tl.float32),
    )
    for step in range(3 + tl.program_id(0)):
        k = tl.load(d + tile(step * 1024, 32, 32)).to(tl.float16)
        scores = tl.dot(q, tl.trans(k)) * 0.05
        higher = tl.maximum(top, tl.max(scores, 1))
        p, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * fade + tl.sum(p, 1)
        sums = tl.dot(p.to(tl.float16), k, sums * fade[:, None])
    tl.store(d + OUT + tile(tl.program_id(0) * 2048, 64, 32), sums / total[:, None])


@triton.jit
def descriptors(d):
    source = tl.make_tensor_descriptor(d, [60, 64], [64, 1], [64, 16])
    results = tl.make_tensor_descriptor(d + OUT, [62, 64], [64, 1], [64, 32])
    other = tl.make_tensor_descriptor(d, [64, 64], [64, 1], [32, 16])
    sums = tl.zeros([64, 32], tl.float32)
    for k in range(0, 64, 16):
        sums = tl.dot(source.load([0, k]), other.load([tl.program_id(0) * 32, k]).T, sums)
    results.store([0, tl.program_id(0) * 32], sums)


KERNELS = [normalise_f32, rearrange, products, attention_f32, descriptors]
