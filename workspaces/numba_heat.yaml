# A kernel that Numba compiled. Each array is many parameters (its data, shape, strides and more), which `numba_array`
# fills in. With numba-cuda installed, the two lines below, in place of `kernel`, rebuild it at each save of the Python:
#   kernel: ${out}
#   build: {run: "python3 ../kernels/numba_heat.py ${out}", watch: [../kernels/numba_heat.py]}
kernel: ../kernels/numba_heat.ptx
vars: {rows: 500, columns: 700, rate: 0.2}
threads: [columns, rows]
block: [32, 8]
args: [{numba_array: before}, {numba_array: after}, {f32: rate}]
buffers:
  before: {type: f32, shape: [rows + 2, columns + 2], init: {uniform: [0, 1]}}
  after: {type: f32, shape: [rows, columns]}
expect:
  after:
    expr: >
      (1 - 4 * rate) * before[i0 + 1, i1 + 1]
      + rate * (before[i0, i1 + 1] + before[i0 + 2, i1 + 1] + before[i0 + 1, i1] + before[i0 + 1, i1 + 2])
work: {bytes: sizeof(before) + sizeof(after), flops: 7 * rows * columns}
