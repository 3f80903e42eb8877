# Causal flash attention. Q, K and V are strided views of one packed buffer, read through tensor maps, and one script
# checks both results. Needs sm_90 or the CPU device, and python3 with NumPy.
kernel: ../kernels/attention.ptx
vars: {batch: 2, seq: 200, heads: 2, d: 64, token: 3 * heads * d, scale: 1 / sqrt(d)}
grid: [cdiv(seq, 64), heads, batch]
block: 128
args:
  - struct:
      - tensor_map: {buffer: q, box: [1, 64, 1, d], swizzle: 128}
      - tensor_map: {buffer: k, box: [1, 64, 1, d], swizzle: 128}
      - tensor_map: {buffer: v, box: [1, 64, 1, d], swizzle: 128}
      - out
      - lse
      - i32: seq
      - f32: scale
buffers:
  qkv: {type: f16, shape: [batch, seq, 3, heads, d], init: {normal: [0, 1]}, access: read}
  q: {view: qkv, shape: [batch, seq, heads, d], strides: [seq * token, token, d, 1]}
  k: {view: qkv, shape: [batch, seq, heads, d], strides: [seq * token, token, d, 1], offset: heads * d}
  v: {view: qkv, shape: [batch, seq, heads, d], strides: [seq * token, token, d, 1], offset: 2 * heads * d}
  out: {type: f16, shape: [batch, seq, heads, d]}
  lse: {type: f32, shape: [batch, heads, seq]}
expect:
  # The kernel rounds its weights to f16 before it applies them.
  out: {command: python3 scripts/attention.py, rtol: 2e-3, atol: 1e-3}
  lse: {command: python3 scripts/attention.py}
work: {flops: 2 * batch * heads * seq * (seq + 1) * d, bytes: sizeof(qkv) + sizeof(out) + sizeof(lse)}
