# A matrix of 4-bit weights times a vector. Each element of `w` is a struct: a scale, and 32 weights in 16 bytes.
kernel: ../kernels/q4_matvec.ptx
vars: {rows: 510, columns: 2048, blocks: columns / 32, warps: 4}
grid: cdiv(rows, warps)
block: [32, warps]
args: [{i32: rows}, {i32: blocks}, w, x, y]
buffers:
  w:
    type: {struct: {d: f16, qs: [u8, 16]}}
    shape: [rows, blocks]
    init: {d: {uniform: [0.01, 0.05]}, qs: {uniform: [0, 255]}}
  x: {type: f32, shape: [blocks, 32], init: {normal: [0, 1]}}
  y: {type: f32, shape: rows}
expect:
  y:
    expr: >
      sum(b, blocks, w.d[i, b] * sum(j, 16,
        ((w.qs[i, b, j] & 15) - 8) * x[b, j] + ((w.qs[i, b, j] >> 4) - 8) * x[b, j + 16]))
work: {bytes: sizeof(w) + sizeof(x) + sizeof(y), flops: 2 * rows * columns}
