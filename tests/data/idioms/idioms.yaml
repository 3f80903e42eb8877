kernel: idioms.ptx
grid: 8
block: 128
args: [in, out]
buffers:
  in: {type: i32, shape: 1024, init: {uniform: [0, 1000000]}}
  out: {type: i32, shape: 1024, init: zeros}
variants:
  sort_and_scan: {entry: sort_and_scan}
  groups: {entry: groups}
  pipeline: {entry: pipeline}
  barrier_copy: {entry: barrier_copy}
  neighbours: {entry: neighbours}
  virtual_calls: {entry: virtual_calls}
  locks: {entry: locks}
  last_block: {entry: last_block}
  small_atomics: {entry: small_atomics}
  private_arrays: {entry: private_arrays}
  old_reduction: {entry: old_reduction}
