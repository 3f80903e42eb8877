# The GEMM catalogue: every candidate for these types and sizes, side by side. On a GPU, try 4096.
vars: {m: 256, n: 256, k: 256}
gemm: {lhs: a, rhs: b, out: c, workspace: scratch}
buffers:
  a: {type: bf16, shape: [m, k], init: {normal: [0, 1]}}
  b: {type: bf16, shape: [k, n], init: {normal: [0, 1]}}
  c: {type: bf16, shape: [m, n]}
  scratch: {type: u8, shape: 1MiB, access: workspace}
