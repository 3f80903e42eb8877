# A CUTLASS GEMM as a plug-in, checked and timed beside the catalogue's candidates.
vars: {m: 4096, n: 4096, k: 4096}
gemm: {lhs: a, rhs: b, out: c, library: "${out}"}
build: {run: "bash build.sh ${out}", watch: [gemm.cu, build.sh]}
buffers:
  a: {type: bf16, shape: [m, k], init: {uniform: [-1, 1]}}
  b: {type: bf16, shape: [k, n], init: {uniform: [-1, 1]}}
  c: {type: f32, shape: [m, n]}
