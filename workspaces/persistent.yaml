# A persistent matrix product. The tile chooses the template, the kernel says how much shared memory that needs, and
# the grid is as many blocks as fit on the GPU at once. The PTX holds the tiles 32 × 32, 64 × 64 and 128 × 64.
kernel: ../kernels/persistent.ptx
entry: persistent<${bm}, ${bn}>
vars: {m: 500, n: 300, k: 100, bm: 64, bn: 64, tiles: "cdiv(m, bm) * cdiv(n, bn)"}
grid: min(tiles, device.sms * kernel.blocks_per_sm)
block: [16, 16]
shared: kernel.constant(shared_bytes<${bm}, ${bn}>)
args: [{i32: m}, {i32: n}, {i32: k}, a, b, c]
buffers:
  a: {type: f32, shape: [m, k], init: {uniform: [-1, 1]}}
  b: {type: f32, shape: [k, n], init: {uniform: [-1, 1]}}
  c: {type: f32, shape: [m, n]}
expect:
  c: {matmul: [a, b]}
work: {flops: 2 * m * n * k, bytes: 4 * (m * k + k * n + m * n)}
