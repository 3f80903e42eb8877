kernel: add.ptx
vars: {n: 1 << 20}
threads: n
block: 256
args: [a, b, c, {u64: n}]
buffers:
  a: {type: f32, shape: n, init: iota}
  b: {type: f32, shape: n, init: iota}
  c: {type: f32, shape: n}
expect:
  c: {expr: "a[i] + b[i]"}
