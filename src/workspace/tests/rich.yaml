# Most keys, in most of the styles that YAML has: µs, “quotes”, [brackets].
version: 1
kernel: 'k.ptx'   # beside this file
entry: "k"
vars: {n: 1 << 6, T: {text: f32}, rows: len(data), blocks: cdiv(n, 32)}
defines:
  TILE: 0x20
grid: [min(blocks, 4), 1]
block: {x: 32, y: 1}
shared: 1KiB
globals: {taps: w}
args:
- {i32: n}   # the length
- x
# by value
- struct:
  - v
  - f64: 1.5
- tensor_map: {buffer: x, box: [4, 8], swizzle: none}
buffers:
  x: &matrix {type: "${T}", shape: [8, n], init: {uniform: [-1, 1], seed: 3}, access: read}
  y: {<<: *matrix, init: zeros, access: write}
  v:
    view: y
    offset: 8
    shape: [2, 4]
    strides: [n, 2]

  w:
    type: {struct: {d: f16, qs: [u8, 2]}}
    shape: 4
    init: {d: {normal: [0, 1]}, qs: {expr: "i + len(x)"}}
  p: {type: ptr, shape: 8, init: {pointers: {buffer: x, stride: n}}}
  t: {type: i8, shape: [2, 2], init: {values: [1, 2, 3, 4]}, transform: {transpose: [1, 0]}}
  data: {init: {command: make}}
steps:
  - {}
  - name: second
    zero: [y]
    repeat: 2
    stream: side
variants:
  plain: {}
  wide: {block: 64, vars: {blocks: kernel.blocks_per_sm}}
expect:
  y:
    expr: >  # folded
      2 * x[i]
      + rows
    count: got.t[0]
  v: {variant: plain, rel_l2: 1e-3}
work: {bytes: 8 * n,
       flops: n}
timing: {cache: hot, samples: 10}
timeout: 2s
sweep: {over: {n: [64, 128]}, where: [n > 0], budget: 10, per: [n]}
