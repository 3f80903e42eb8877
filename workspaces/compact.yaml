# Stream compaction by atomics. The output has no order, and its length is known only afterwards.
kernel: ../kernels/compact.ptx
vars: {n: 1_000_000, threshold: 0.5}
threads: n
block: 256
zero: [cursor]
args: [{i32: n}, {f32: threshold}, x, kept, cursor]
buffers:
  x: {type: f32, shape: n, init: {normal: [0, 1]}}
  kept: {type: f32, shape: n}
  cursor: {type: u32, shape: 1}
expect:
  cursor: {expr: "sum(k, n, x[k] > f32(threshold))"}
  kept: {expr: "filter(x[i] > f32(threshold), x[i])", order: any, count: "got.cursor[0]"}
work: {bytes: 4 * n}
