kernel: sgemm.ptx
vars: {n: 512}
grid: [n / 32, n / 32]
block: [32, 32]
args: [a, b, c, {i32: n}]
buffers:
  a: {type: f32, shape: [n, n], init: {uniform: [-1, 1]}}
  b: {type: f32, shape: [n, n], init: {uniform: [-1, 1]}}
  c: {type: f32, shape: [n, n]}
expect:
  c: {matmul: [a, b]}
