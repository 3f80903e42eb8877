# A prefix sum in three launches that share scratch memory. The Buffers pane shows `y` and `totals` after each step.
kernel: ../kernels/scan.ptx
vars: {n: 1_000_000, tile: 256, blocks: "cdiv(n, tile)"}
block: tile
steps:
  - {entry: scan_blocks, grid: blocks, args: [{i32: n}, x, y, totals]}
  - {entry: scan_totals, grid: 1, block: 1024, args: [{i32: blocks}, totals]}
  - {entry: add_totals, grid: blocks, args: [{i32: n}, y, totals]}
buffers:
  x: {type: i32, shape: n, init: {uniform: [0, 9]}, access: read}
  y: {type: i32, shape: n}
  totals: {type: i32, shape: blocks, access: workspace}
expect:
  y: {expr: cumsum(x)}
work: {bytes: 8 * n}
