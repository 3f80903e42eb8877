# An int8 convolution on a filter and a bias in cuDNN's int8x32 order, checked against the same on the plain ones.
kernel: ../kernels/conv_int8.ptx
vars: {outputs: 64, groups: 2, height: 18, width: 22, taps: 3, rows: height - taps + 1, columns: width - taps + 1}
threads: [rows * columns, outputs]
block: 64
buffers:
  input: {type: i8, shape: [groups, height, width, 32], init: {uniform: [-128, 127]}}
  filter: {type: i8, shape: [outputs, groups, taps, taps, 32], init: {uniform: [-128, 127]}}
  bias: {type: f32, shape: outputs, init: {uniform: [-1000, 1000]}}
  filter_x32:
    type: i8
    shape: [outputs, groups, taps, taps, 32]
    init: {expr: "filter[i]"}
    transform: {cudnn_filter: "oi01?"}
  bias_x32: {type: f32, shape: outputs, init: {expr: "bias[i]"}, transform: cudnn_bias}
  out: {type: f32, shape: [outputs, rows, columns]}
variants:
  plain:
    entry: conv_int8<false>
    args: [{i32: outputs}, {i32: groups}, {i32: height}, {i32: width}, {i32: taps}, input, filter, bias, out]
  reordered:
    entry: conv_int8<true>
    args: [{i32: outputs}, {i32: groups}, {i32: height}, {i32: width}, {i32: taps}, input, filter_x32, bias_x32, out]
expect:
  out: {variant: plain}
work: {flops: 2 * len(out) * groups * taps * taps * 32}
