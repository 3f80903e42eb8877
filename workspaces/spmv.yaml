# A sparse matrix times a vector, with every size taken from a Matrix Market file. Needs python3 with NumPy.
# Three variants share a row among 1, 4 and 32 threads.
kernel: ../kernels/spmv.ptx
entry: spmv<${lanes}>
vars:
  matrix: {text: data/divisors.mtx}
  rows: len(row_start) - 1
threads: rows * lanes
block: 128
args: [{i32: rows}, row_start, column, value, x, y]
buffers:
  row_start: {type: i32, init: &convert {command: "python3 scripts/mtx_to_csr.py ${matrix}"}}
  column: {type: i32, init: *convert}
  value: {type: f32, init: *convert}
  x: {type: f32, init: *convert}
  y: {type: f32, shape: rows}
variants:
  thread: {vars: {lanes: 1}}
  quad: {vars: {lanes: 4}}
  warp: {vars: {lanes: 32}}
expect:
  y: {expr: "sum(at, row_start[i], row_start[i + 1], value[at] * x[column[at]])"}
work: {bytes: 8 * len(value) + 8 * rows + 4 * len(x), flops: 2 * len(value)}
