# Tiles loaded and stored through tensor maps, with ragged edges. Needs sm_90, or the CPU device.
kernel: ../kernels/tma_scale.ptx
vars: {rows: 1000, columns: 1000}
grid: [cdiv(columns, 64), cdiv(rows, 32)]
block: 128
args:
  - {tensor_map: {buffer: a, box: [32, 64]}}
  - {tensor_map: {buffer: out, box: [32, 64]}}
  - {f32: 0.5}
buffers:
  a: {type: f32, shape: [rows, columns], init: {normal: [0, 1]}}
  out: {type: f32, shape: [rows, columns]}
expect:
  out: {expr: "a[i] / 2"}
work: {bytes: 8 * rows * columns, flops: rows * columns}
