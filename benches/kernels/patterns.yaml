kernel: patterns.ptx
entry: ${pattern}
vars: {n: 1024, pattern: {text: naive}}
grid: [n / 32, n / 32]
block: [32, 8]
args: [in, out, {i32: n}]
buffers:
  in: {type: f32, shape: [n, n], init: iota}
  out: {type: f32, shape: [n, n], init: zeros}
