# Small matrix products, reached through arrays of device pointers: in one launch, or as two halves on two streams.
kernel: ../kernels/batched.ptx
vars: {batch: 200, m: 24, n: 20, k: 28, half: batch // 2}
block: 128
buffers:
  a: {type: f32, shape: [batch, m, k], init: {uniform: [-1, 1]}}
  b: {type: f32, shape: [batch, k, n], init: {uniform: [-1, 1]}}
  c: {type: f32, shape: [batch, m, n]}
  as: {type: ptr, shape: batch, init: {pointers: {buffer: a, stride: m * k}}}
  bs: {type: ptr, shape: batch, init: {pointers: {buffer: b, stride: k * n}}}
  cs: {type: ptr, shape: batch, init: {pointers: {buffer: c, stride: m * n}}}
  later_as: {view: as, offset: half, shape: batch - half}
  later_bs: {view: bs, offset: half, shape: batch - half}
  later_cs: {view: cs, offset: half, shape: batch - half}
variants:
  one_launch: {grid: batch, args: [{i32: m}, {i32: n}, {i32: k}, as, bs, cs]}
  two_streams:
    steps:
      - {stream: first, grid: half, args: [{i32: m}, {i32: n}, {i32: k}, as, bs, cs]}
      - {stream: second, grid: batch - half, args: [{i32: m}, {i32: n}, {i32: k}, later_as, later_bs, later_cs]}
expect:
  c: {matmul: [a, b]}
work: {flops: 2 * batch * m * n * k, bytes: sizeof(a) + sizeof(b) + sizeof(c)}
