# Blocks of a cluster read each other's shared memory. Needs sm_90, or the CPU device.
kernel: ../kernels/cluster_reverse.ptx
vars: {n: 1 << 18, tile: 256, blocks: 4, span: tile * blocks}
grid: n / tile
block: tile
cluster: blocks
shared: 4 * tile
args: [x, y]
buffers:
  x: {type: i32, shape: n, init: iota}
  y: {type: i32, shape: n}
expect:
  y: {expr: "x[i // span * span + span - 1 - i % span]"}
work: {bytes: 8 * n}
