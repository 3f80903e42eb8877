# A sum by warp shuffles and one atomic a block. The block must be whole warps.
kernel: ../kernels/reduce.ptx
vars: {n: 1 << 20}
grid: 4 * device.sms
block: 256
args: [{i32: n}, x, total]
buffers:
  x: {type: f32, shape: n, init: {uniform: [0, 1]}}
  total: {type: f32, shape: 1, init: zeros}
expect:
  total: {expr: "sum(k, n, x[k])"}
work: {bytes: 4 * n, flops: n}
