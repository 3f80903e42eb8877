# Recorded by tests/differential/textures.py on NVIDIA H200.
kernel: fetch.ptx
grid: 1
block: 80
buffers:
  u8_any: {type: u8, shape: [512], init: {file: inputs.npz, key: u8_any}}
  i8_any: {type: i8, shape: [512], init: {file: inputs.npz, key: i8_any}}
  u16_any: {type: u16, shape: [512], init: {file: inputs.npz, key: u16_any}}
  i16_any: {type: i16, shape: [512], init: {file: inputs.npz, key: i16_any}}
  u32_any: {type: u32, shape: [512], init: {file: inputs.npz, key: u32_any}}
  i32_any: {type: i32, shape: [512], init: {file: inputs.npz, key: i32_any}}
  f32_near: {type: f32, shape: [512], init: {file: inputs.npz, key: f32_near}}
  f32_far: {type: f32, shape: [512], init: {file: inputs.npz, key: f32_far}}
  f32_tiny: {type: f32, shape: [512], init: {file: inputs.npz, key: f32_tiny}}
  f32_huge: {type: f32, shape: [512], init: {file: inputs.npz, key: f32_huge}}
  f32_odd: {type: f32, shape: [512], init: {file: inputs.npz, key: f32_odd}}
  f16_near: {type: f16, shape: [512], init: {file: inputs.npz, key: f16_near}}
  f16_far: {type: f16, shape: [512], init: {file: inputs.npz, key: f16_far}}
  f16_tiny: {type: f16, shape: [512], init: {file: inputs.npz, key: f16_tiny}}
  f16_huge: {type: f16, shape: [512], init: {file: inputs.npz, key: f16_huge}}
  f16_odd: {type: f16, shape: [512], init: {file: inputs.npz, key: f16_odd}}
  coordinates: {type: u32, shape: [126, 80, 4], init: {file: inputs.npz, key: coordinates}}
  results: {type: u32, shape: [126, 80, 4]}
  t0: {type: f32, shape: [37], init: {expr: i % 1021 + 1}}
  t1: {type: f32, shape: [6, 5, 5], init: {expr: i % 1021 + 1}}
  t2: {type: f32, shape: [3], init: {expr: i % 1021 + 1}}
  t3: {type: f32, shape: [6, 5, 5], init: {expr: i % 1021 + 1}}
  t4: {type: f32, shape: [64], init: {expr: i % 1021 + 1}}
  t5: {type: f32, shape: [6, 64, 64], init: {expr: i % 1021 + 1}}
  t6: {type: f32, shape: [37], init: {expr: i % 1021 + 1}}
  t7: {type: f32, shape: [6, 5, 5], init: {expr: i % 1021 + 1}}
  t8: {type: f32, shape: [3], init: {expr: i % 1021 + 1}}
  t9: {type: f32, shape: [6, 64, 64], init: {expr: i % 1021 + 1}}
  t10: {type: f32, shape: [1], init: {expr: i % 1021 + 1}}
  t11: {type: f32, shape: [6, 64, 64], init: {expr: i % 1021 + 1}}
  t12: {type: f32, shape: [1], init: {expr: i % 1021 + 1}}
  t13: {type: f32, shape: [6, 300, 300], init: {expr: i % 1021 + 1}}
  t14: {type: f32, shape: [64], init: {expr: i % 1021 + 1}}
  t15: {type: f32, shape: [6, 300, 300], init: {expr: i % 1021 + 1}}
  t16: {type: f32, shape: [1000], init: {expr: i % 1021 + 1}}
  t17: {type: f32, shape: [6, 5, 5], init: {expr: i % 1021 + 1}}
  t18: {type: f32, shape: [64], init: {expr: i % 1021 + 1}}
  t19: {type: f32, shape: [6, 300, 300], init: {expr: i % 1021 + 1}}
  t20: {type: f32, shape: [1], init: {expr: i % 1021 + 1}}
  t21: {type: f32, shape: [6, 64, 64], init: {expr: i % 1021 + 1}}
  t22: {type: f32, shape: [37], init: {expr: i % 1021 + 1}}
  t23: {type: f32, shape: [6, 64, 64], init: {expr: i % 1021 + 1}}
  t24: {type: f32, shape: [4096], init: {expr: i % 1021 + 1}}
  t25: {type: f32, shape: [4096], init: {expr: i % 1021 + 1}}
  t26: {type: f32, shape: [8192], init: {expr: i % 1021 + 1}}
  t27: {type: f32, shape: [8192], init: {expr: i % 1021 + 1}}
  t28: {type: f32, shape: [9000], init: {expr: i % 1021 + 1}}
  t29: {type: f32, shape: [9000], init: {expr: i % 1021 + 1}}
  t30: {type: f32, shape: [20000], init: {expr: i % 1021 + 1}}
  t31: {type: f32, shape: [20000], init: {expr: i % 1021 + 1}}
  t32: {type: f32, shape: [50000], init: {expr: i % 1021 + 1}}
  t33: {type: f32, shape: [50000], init: {expr: i % 1021 + 1}}
  t34: {type: f32, shape: [131072], init: {expr: i % 1021 + 1}}
  t35: {type: f32, shape: [131072], init: {expr: i % 1021 + 1}}
  t36: {type: f32, shape: [3, 70000], init: {expr: i % 1021 + 1}}
  t37: {type: f32, shape: [40000, 3], init: {expr: i % 1021 + 1}}
  t38: {type: f32, shape: [480, 640], init: {expr: i % 1021 + 1}}
  t39: {type: f32, shape: [3, 2, 12000], init: {expr: i % 1021 + 1}}
  t40: {type: f32, shape: [2, 5000, 3], init: {expr: i % 1021 + 1}}
  t41: {type: f32, shape: [3000, 3, 2], init: {expr: i % 1021 + 1}}
  t42: {type: f32, shape: [3, 3000], init: {expr: i % 1021 + 1}}
  t43: {type: f32, shape: [3, 3000, 3], init: {expr: i % 1021 + 1}}
  t44: {type: f32, shape: [3, 12000], init: {expr: i % 1021 + 1}}
  t45: {type: f32, shape: [3, 12000, 3], init: {expr: i % 1021 + 1}}
  t46: {type: f32, shape: [3, 30000], init: {expr: i % 1021 + 1}}
  t47: {type: f32, shape: [3, 3, 30000], init: {expr: i % 1021 + 1}}
  t48: {view: f32_near, shape: [6, 11, 4]}
  t49: {view: f32_near, shape: [4, 5, 6, 2]}
  t50: {view: f32_near, shape: [3, 21, 2]}
  t51: {view: f32_near, shape: [37]}
  t52: {view: f32_far, shape: [6, 11, 2]}
  t53: {view: f32_far, shape: [4, 5, 6, 2]}
  t54: {view: f32_far, shape: [6, 4, 4]}
  t55: {view: f32_far, shape: [3, 4, 7, 2]}
  t56: {view: f32_tiny, shape: [6, 11, 2]}
  t57: {view: f32_tiny, shape: [4, 5, 6]}
  t58: {view: f32_tiny, shape: [6, 4, 4, 2]}
  t59: {view: f32_tiny, shape: [3, 21, 4]}
  t60: {view: f32_huge, shape: [6, 11]}
  t61: {view: f32_huge, shape: [4, 5, 6, 4]}
  t62: {view: f32_huge, shape: [3, 4, 7]}
  t63: {view: f32_huge, shape: [3, 21, 2]}
  t64: {view: f32_odd, shape: [6, 11, 2]}
  t65: {view: f32_odd, shape: [4, 5, 6, 2]}
  t66: {view: f32_odd, shape: [6, 4, 4]}
  t67: {view: f32_odd, shape: [3, 21, 2]}
  t68: {view: f16_near, shape: [6, 11, 4]}
  t69: {view: f16_near, shape: [4, 5, 6, 4]}
  t70: {view: f16_near, shape: [3, 4, 7, 2]}
  t71: {view: f16_near, shape: [6, 11, 2]}
  t72: {view: f16_far, shape: [6, 11, 2]}
  t73: {view: f16_far, shape: [4, 5, 6, 2]}
  t74: {view: f16_far, shape: [2, 6, 3, 3, 4]}
  t75: {view: f16_far, shape: [3, 21]}
  t76: {view: f16_tiny, shape: [6, 11]}
  t77: {view: f16_tiny, shape: [4, 5, 6, 4]}
  t78: {view: f16_tiny, shape: [3, 4, 7, 4]}
  t79: {view: f16_tiny, shape: [3, 21, 4]}
  t80: {view: f16_huge, shape: [6, 11, 4]}
  t81: {view: f16_huge, shape: [4, 5, 6, 2]}
  t82: {view: f16_huge, shape: [3, 4, 7, 2]}
  t83: {view: f16_huge, shape: [4, 5, 6, 4]}
  t84: {view: f16_odd, shape: [6, 11, 2]}
  t85: {view: f16_odd, shape: [4, 5, 6, 2]}
  t86: {view: f16_odd, shape: [3, 21, 4]}
  t87: {view: f16_odd, shape: [37, 4]}
  t88: {view: u8_any, shape: [6, 11]}
  t89: {view: u8_any, shape: [4, 5, 6]}
  t90: {view: u8_any, shape: [3, 21]}
  t91: {view: u8_any, shape: [4, 5, 6, 4]}
  t92: {view: i8_any, shape: [6, 11, 2]}
  t93: {view: i8_any, shape: [4, 5, 6, 2]}
  t94: {view: i8_any, shape: [3, 4, 7]}
  t95: {view: i8_any, shape: [6, 11]}
  t96: {view: u16_any, shape: [6, 11]}
  t97: {view: u16_any, shape: [4, 5, 6, 4]}
  t98: {view: u16_any, shape: [3, 21, 4]}
  t99: {view: u16_any, shape: [6, 11]}
  t100: {view: i16_any, shape: [6, 11, 2]}
  t101: {view: i16_any, shape: [4, 5, 6]}
  t102: {view: i16_any, shape: [37, 4]}
  t103: {view: i16_any, shape: [2, 6, 3, 3]}
  t104: {view: u32_any, shape: [3, 4, 7, 2]}
  t105: {view: i32_any, shape: [6, 11, 2]}
  t106: {view: f32_odd, shape: [6, 11]}
  t107: {view: u32_any, shape: [6, 11]}
  t108: {view: u16_any, shape: [6, 11, 4]}
  t109: {view: u32_any, shape: [6, 11, 4]}
  t110: {view: f16_tiny, shape: [6, 11, 2]}
  t111: {view: f16_tiny, shape: [6, 11]}
  t112: {view: f32_odd, shape: [37]}
  t113: {view: f16_tiny, shape: [37, 2]}
  t114: {view: i8_any, shape: [37, 4]}
  t115: {view: u16_any, shape: [37]}
  t116: {view: u32_any, shape: [37, 4]}
  t117: {view: u32_any, shape: [37, 4]}
  t118: {view: u32_any, shape: [6, 11, 4]}
  t119: {view: u32_any, shape: [6, 11, 4]}
  t120: {view: u32_any, shape: [4, 5, 6, 4]}
  t121: {view: u32_any, shape: [4, 5, 6, 4]}
  t122: {view: u32_any, shape: [3, 21, 4]}
  t123: {view: u32_any, shape: [3, 21, 4]}
  t124: {view: u32_any, shape: [3, 4, 7, 4]}
  t125: {view: u32_any, shape: [3, 4, 7, 4]}
steps:
  - {entry: fetch0, args: [{texture: {buffer: t0, layout: plain, filter: point, address: clamp, normalized: false}}, coordinates, results, 0]}
  - {entry: fetch1, args: [{texture: {buffer: t1, layout: cubemap, filter: point, address: clamp, normalized: false}}, coordinates, results, 1]}
  - {entry: fetch0, args: [{texture: {buffer: t2, layout: plain, filter: linear, address: clamp, normalized: false}}, coordinates, results, 2]}
  - {entry: fetch1, args: [{texture: {buffer: t3, layout: cubemap, filter: linear, address: clamp, normalized: false}}, coordinates, results, 3]}
  - {entry: fetch0, args: [{texture: {buffer: t4, layout: plain, filter: point, address: border, normalized: false}}, coordinates, results, 4]}
  - {entry: fetch1, args: [{texture: {buffer: t5, layout: cubemap, filter: point, address: border, normalized: false}}, coordinates, results, 5]}
  - {entry: fetch0, args: [{texture: {buffer: t6, layout: plain, filter: linear, address: border, normalized: false}}, coordinates, results, 6]}
  - {entry: fetch1, args: [{texture: {buffer: t7, layout: cubemap, filter: linear, address: border, normalized: false}}, coordinates, results, 7]}
  - {entry: fetch0, args: [{texture: {buffer: t8, layout: plain, filter: point, address: clamp, normalized: true}}, coordinates, results, 8]}
  - {entry: fetch1, args: [{texture: {buffer: t9, layout: cubemap, filter: point, address: clamp, normalized: true}}, coordinates, results, 9]}
  - {entry: fetch0, args: [{texture: {buffer: t10, layout: plain, filter: linear, address: clamp, normalized: true}}, coordinates, results, 10]}
  - {entry: fetch1, args: [{texture: {buffer: t11, layout: cubemap, filter: linear, address: clamp, normalized: true}}, coordinates, results, 11]}
  - {entry: fetch0, args: [{texture: {buffer: t12, layout: plain, filter: point, address: border, normalized: true}}, coordinates, results, 12]}
  - {entry: fetch1, args: [{texture: {buffer: t13, layout: cubemap, filter: point, address: border, normalized: true}}, coordinates, results, 13]}
  - {entry: fetch0, args: [{texture: {buffer: t14, layout: plain, filter: linear, address: border, normalized: true}}, coordinates, results, 14]}
  - {entry: fetch1, args: [{texture: {buffer: t15, layout: cubemap, filter: linear, address: border, normalized: true}}, coordinates, results, 15]}
  - {entry: fetch0, args: [{texture: {buffer: t16, layout: plain, filter: point, address: wrap, normalized: true}}, coordinates, results, 16]}
  - {entry: fetch1, args: [{texture: {buffer: t17, layout: cubemap, filter: point, address: wrap, normalized: true}}, coordinates, results, 17]}
  - {entry: fetch0, args: [{texture: {buffer: t18, layout: plain, filter: linear, address: wrap, normalized: true}}, coordinates, results, 18]}
  - {entry: fetch1, args: [{texture: {buffer: t19, layout: cubemap, filter: linear, address: wrap, normalized: true}}, coordinates, results, 19]}
  - {entry: fetch0, args: [{texture: {buffer: t20, layout: plain, filter: point, address: mirror, normalized: true}}, coordinates, results, 20]}
  - {entry: fetch1, args: [{texture: {buffer: t21, layout: cubemap, filter: point, address: mirror, normalized: true}}, coordinates, results, 21]}
  - {entry: fetch0, args: [{texture: {buffer: t22, layout: plain, filter: linear, address: mirror, normalized: true}}, coordinates, results, 22]}
  - {entry: fetch1, args: [{texture: {buffer: t23, layout: cubemap, filter: linear, address: mirror, normalized: true}}, coordinates, results, 23]}
  - {entry: fetch0, args: [{texture: {buffer: t24, layout: plain, filter: point, address: clamp, normalized: true}}, coordinates, results, 24]}
  - {entry: fetch0, args: [{texture: {buffer: t25, layout: plain, filter: linear, address: border, normalized: true}}, coordinates, results, 25]}
  - {entry: fetch0, args: [{texture: {buffer: t26, layout: plain, filter: point, address: mirror, normalized: true}}, coordinates, results, 26]}
  - {entry: fetch0, args: [{texture: {buffer: t27, layout: plain, filter: linear, address: mirror, normalized: true}}, coordinates, results, 27]}
  - {entry: fetch0, args: [{texture: {buffer: t28, layout: plain, filter: point, address: mirror, normalized: true}}, coordinates, results, 28]}
  - {entry: fetch0, args: [{texture: {buffer: t29, layout: plain, filter: linear, address: clamp, normalized: true}}, coordinates, results, 29]}
  - {entry: fetch0, args: [{texture: {buffer: t30, layout: plain, filter: point, address: wrap, normalized: true}}, coordinates, results, 30]}
  - {entry: fetch0, args: [{texture: {buffer: t31, layout: plain, filter: linear, address: border, normalized: true}}, coordinates, results, 31]}
  - {entry: fetch0, args: [{texture: {buffer: t32, layout: plain, filter: point, address: wrap, normalized: true}}, coordinates, results, 32]}
  - {entry: fetch0, args: [{texture: {buffer: t33, layout: plain, filter: linear, address: clamp, normalized: true}}, coordinates, results, 33]}
  - {entry: fetch0, args: [{texture: {buffer: t34, layout: plain, filter: point, address: border, normalized: true}}, coordinates, results, 34]}
  - {entry: fetch0, args: [{texture: {buffer: t35, layout: plain, filter: linear, address: wrap, normalized: true}}, coordinates, results, 35]}
  - {entry: fetch2, args: [{texture: {buffer: t36, layout: plain, filter: linear, address: clamp, normalized: true}}, coordinates, results, 36]}
  - {entry: fetch2, args: [{texture: {buffer: t37, layout: plain, filter: linear, address: mirror, normalized: true}}, coordinates, results, 37]}
  - {entry: fetch2, args: [{texture: {buffer: t38, layout: plain, filter: linear, address: wrap, normalized: true}}, coordinates, results, 38]}
  - {entry: fetch3, args: [{texture: {buffer: t39, layout: plain, filter: linear, address: border, normalized: true}}, coordinates, results, 39]}
  - {entry: fetch3, args: [{texture: {buffer: t40, layout: plain, filter: linear, address: clamp, normalized: true}}, coordinates, results, 40]}
  - {entry: fetch3, args: [{texture: {buffer: t41, layout: plain, filter: linear, address: wrap, normalized: true}}, coordinates, results, 41]}
  - {entry: fetch4, args: [{texture: {buffer: t42, layout: layered, filter: linear, address: mirror, normalized: true}}, coordinates, results, 42]}
  - {entry: fetch5, args: [{texture: {buffer: t43, layout: layered, filter: linear, address: mirror, normalized: true}}, coordinates, results, 43]}
  - {entry: fetch4, args: [{texture: {buffer: t44, layout: layered, filter: linear, address: wrap, normalized: true}}, coordinates, results, 44]}
  - {entry: fetch5, args: [{texture: {buffer: t45, layout: layered, filter: linear, address: border, normalized: true}}, coordinates, results, 45]}
  - {entry: fetch4, args: [{texture: {buffer: t46, layout: layered, filter: linear, address: border, normalized: true}}, coordinates, results, 46]}
  - {entry: fetch5, args: [{texture: {buffer: t47, layout: layered, filter: linear, address: border, normalized: true}}, coordinates, results, 47]}
  - {entry: fetch2, args: [{texture: {buffer: t48, channels: 4, layout: plain, filter: linear, address: [border, wrap], normalized: true}}, coordinates, results, 48]}
  - {entry: fetch3, args: [{texture: {buffer: t49, channels: 2, layout: plain, filter: linear, address: [border, border, clamp], normalized: false}}, coordinates, results, 49]}
  - {entry: fetch4, args: [{texture: {buffer: t50, channels: 2, layout: layered, filter: linear, address: [mirror], normalized: true}}, coordinates, results, 50]}
  - {entry: fetch0, args: [{texture: {buffer: t51, channels: 1, layout: plain, filter: point, address: [wrap], normalized: true}}, coordinates, results, 51]}
  - {entry: fetch2, args: [{texture: {buffer: t52, channels: 2, layout: plain, filter: linear, address: [mirror, mirror], normalized: true}}, coordinates, results, 52]}
  - {entry: fetch3, args: [{texture: {buffer: t53, channels: 2, layout: plain, filter: linear, address: [clamp, clamp, wrap], normalized: true}}, coordinates, results, 53]}
  - {entry: fetch1, args: [{texture: {buffer: t54, channels: 1, layout: cubemap, filter: linear, address: [wrap, wrap], normalized: true}}, coordinates, results, 54]}
  - {entry: fetch5, args: [{texture: {buffer: t55, channels: 2, layout: layered, filter: point, address: [mirror, mirror], normalized: true}}, coordinates, results, 55]}
  - {entry: fetch2, args: [{texture: {buffer: t56, channels: 2, layout: plain, filter: linear, address: [border, border], normalized: true}}, coordinates, results, 56]}
  - {entry: fetch3, args: [{texture: {buffer: t57, channels: 1, layout: plain, filter: linear, address: [clamp, clamp, border], normalized: false, border: [0.6019]}}, coordinates, results, 57]}
  - {entry: fetch1, args: [{texture: {buffer: t58, channels: 2, layout: cubemap, filter: linear, address: [clamp, border], normalized: false, border: [-0.473, 0.2472]}}, coordinates, results, 58]}
  - {entry: fetch4, args: [{texture: {buffer: t59, channels: 4, layout: layered, filter: point, address: [border], normalized: false}}, coordinates, results, 59]}
  - {entry: fetch2, args: [{texture: {buffer: t60, channels: 1, layout: plain, filter: linear, address: [border, border], normalized: false}}, coordinates, results, 60]}
  - {entry: fetch3, args: [{texture: {buffer: t61, channels: 4, layout: plain, filter: linear, address: [border, border, wrap], normalized: true}}, coordinates, results, 61]}
  - {entry: fetch5, args: [{texture: {buffer: t62, channels: 1, layout: layered, filter: linear, address: [border, wrap], normalized: true}}, coordinates, results, 62]}
  - {entry: fetch4, args: [{texture: {buffer: t63, channels: 2, layout: layered, filter: point, address: [clamp], normalized: false}}, coordinates, results, 63]}
  - {entry: fetch2, args: [{texture: {buffer: t64, channels: 2, layout: plain, filter: linear, address: [border, mirror], normalized: true, border: [0.3494, -0.8923]}}, coordinates, results, 64]}
  - {entry: fetch3, args: [{texture: {buffer: t65, channels: 2, layout: plain, filter: linear, address: [wrap, clamp, clamp], normalized: true}}, coordinates, results, 65]}
  - {entry: fetch1, args: [{texture: {buffer: t66, channels: 1, layout: cubemap, filter: linear, address: [clamp, mirror], normalized: true}}, coordinates, results, 66]}
  - {entry: fetch4, args: [{texture: {buffer: t67, channels: 2, layout: layered, filter: point, address: [clamp], normalized: false}}, coordinates, results, 67]}
  - {entry: fetch2, args: [{texture: {buffer: t68, channels: 4, layout: plain, filter: linear, address: [border, border], normalized: false, border: [-0.2947, -0.1676, 0.7776, -0.6255]}}, coordinates, results, 68]}
  - {entry: fetch3, args: [{texture: {buffer: t69, channels: 4, layout: plain, filter: linear, address: [border, border, clamp], normalized: false, border: [-0.2346, -0.4117, 0.6465, -0.536]}}, coordinates, results, 69]}
  - {entry: fetch5, args: [{texture: {buffer: t70, channels: 2, layout: layered, filter: linear, address: [border, border], normalized: true, border: [0.6865, -0.1511]}}, coordinates, results, 70]}
  - {entry: fetch2, args: [{texture: {buffer: t71, channels: 2, layout: plain, filter: point, address: [border, border], normalized: true, border: [-0.9972, 0.2343]}}, coordinates, results, 71]}
  - {entry: fetch2, args: [{texture: {buffer: t72, channels: 2, layout: plain, filter: linear, address: [border, border], normalized: false}}, coordinates, results, 72]}
  - {entry: fetch3, args: [{texture: {buffer: t73, channels: 2, layout: plain, filter: linear, address: [clamp, clamp, mirror], normalized: true}}, coordinates, results, 73]}
  - {entry: fetch6, args: [{texture: {buffer: t74, channels: 4, layout: cubemap, filter: linear, address: [border, border], normalized: false, border: [1.1889, -0.2138, 0.5966, 0.7632]}}, coordinates, results, 74]}
  - {entry: fetch4, args: [{texture: {buffer: t75, channels: 1, layout: layered, filter: point, address: [border], normalized: true}}, coordinates, results, 75]}
  - {entry: fetch2, args: [{texture: {buffer: t76, channels: 1, layout: plain, filter: linear, address: [mirror, border], normalized: true}}, coordinates, results, 76]}
  - {entry: fetch3, args: [{texture: {buffer: t77, channels: 4, layout: plain, filter: linear, address: [mirror, mirror, border], normalized: true}}, coordinates, results, 77]}
  - {entry: fetch5, args: [{texture: {buffer: t78, channels: 4, layout: layered, filter: linear, address: [border, wrap], normalized: true}}, coordinates, results, 78]}
  - {entry: fetch4, args: [{texture: {buffer: t79, channels: 4, layout: layered, filter: point, address: [wrap], normalized: true}}, coordinates, results, 79]}
  - {entry: fetch2, args: [{texture: {buffer: t80, channels: 4, layout: plain, filter: linear, address: [border, border], normalized: false}}, coordinates, results, 80]}
  - {entry: fetch3, args: [{texture: {buffer: t81, channels: 2, layout: plain, filter: linear, address: [border, wrap, clamp], normalized: true, border: [1.0601, -1.1469]}}, coordinates, results, 81]}
  - {entry: fetch5, args: [{texture: {buffer: t82, channels: 2, layout: layered, filter: linear, address: [clamp, border], normalized: false}}, coordinates, results, 82]}
  - {entry: fetch3, args: [{texture: {buffer: t83, channels: 4, layout: plain, filter: point, address: [border, border, clamp], normalized: false}}, coordinates, results, 83]}
  - {entry: fetch2, args: [{texture: {buffer: t84, channels: 2, layout: plain, filter: linear, address: [wrap, clamp], normalized: true}}, coordinates, results, 84]}
  - {entry: fetch3, args: [{texture: {buffer: t85, channels: 2, layout: plain, filter: linear, address: [clamp, clamp, clamp], normalized: true}}, coordinates, results, 85]}
  - {entry: fetch4, args: [{texture: {buffer: t86, channels: 4, layout: layered, filter: linear, address: [clamp], normalized: false}}, coordinates, results, 86]}
  - {entry: fetch0, args: [{texture: {buffer: t87, channels: 4, layout: plain, filter: point, address: [clamp], normalized: true}}, coordinates, results, 87]}
  - {entry: fetch2, args: [{texture: {buffer: t88, channels: 1, layout: plain, filter: linear, address: [clamp, mirror], normalized: true, read: normalized}}, coordinates, results, 88]}
  - {entry: fetch3, args: [{texture: {buffer: t89, channels: 1, layout: plain, filter: linear, address: [mirror, mirror, mirror], normalized: true, read: normalized}}, coordinates, results, 89]}
  - {entry: fetch4, args: [{texture: {buffer: t90, channels: 1, layout: layered, filter: linear, address: [clamp], normalized: false, read: normalized}}, coordinates, results, 90]}
  - {entry: fetch3, args: [{texture: {buffer: t91, channels: 4, layout: plain, filter: point, address: [border, border, border], normalized: false, read: normalized, border: [1.0682, -0.5444, 0.3721, -0.4733]}}, coordinates, results, 91]}
  - {entry: fetch2, args: [{texture: {buffer: t92, channels: 2, layout: plain, filter: linear, address: [clamp, mirror], normalized: true, read: normalized}}, coordinates, results, 92]}
  - {entry: fetch3, args: [{texture: {buffer: t93, channels: 2, layout: plain, filter: linear, address: [clamp, clamp, border], normalized: false, read: normalized}}, coordinates, results, 93]}
  - {entry: fetch5, args: [{texture: {buffer: t94, channels: 1, layout: layered, filter: linear, address: [clamp, mirror], normalized: true, read: normalized}}, coordinates, results, 94]}
  - {entry: fetch2, args: [{texture: {buffer: t95, channels: 1, layout: plain, filter: point, address: [mirror, border], normalized: true, read: normalized, border: [0.1898]}}, coordinates, results, 95]}
  - {entry: fetch2, args: [{texture: {buffer: t96, channels: 1, layout: plain, filter: linear, address: [mirror, wrap], normalized: true, read: normalized}}, coordinates, results, 96]}
  - {entry: fetch3, args: [{texture: {buffer: t97, channels: 4, layout: plain, filter: linear, address: [mirror, wrap, clamp], normalized: true, read: normalized}}, coordinates, results, 97]}
  - {entry: fetch4, args: [{texture: {buffer: t98, channels: 4, layout: layered, filter: linear, address: [wrap], normalized: true, read: normalized}}, coordinates, results, 98]}
  - {entry: fetch2, args: [{texture: {buffer: t99, channels: 1, layout: plain, filter: point, address: [border, clamp], normalized: true, read: normalized}}, coordinates, results, 99]}
  - {entry: fetch2, args: [{texture: {buffer: t100, channels: 2, layout: plain, filter: linear, address: [mirror, border], normalized: true, read: normalized, border: [0.3655, -0.3474]}}, coordinates, results, 100]}
  - {entry: fetch3, args: [{texture: {buffer: t101, channels: 1, layout: plain, filter: linear, address: [mirror, wrap, clamp], normalized: true, read: normalized}}, coordinates, results, 101]}
  - {entry: fetch0, args: [{texture: {buffer: t102, channels: 4, layout: plain, filter: linear, address: [border], normalized: true, read: normalized, border: [0.8294, -0.328, 1.0284, 1.0343]}}, coordinates, results, 102]}
  - {entry: fetch6, args: [{texture: {buffer: t103, channels: 1, layout: cubemap, filter: point, address: [clamp, border], normalized: false, read: normalized}}, coordinates, results, 103]}
  - {entry: fetch7, args: [{texture: {buffer: t104, channels: 2, layout: layered, filter: point, address: [wrap, border], normalized: true}}, coordinates, results, 104]}
  - {entry: fetch8, args: [{texture: {buffer: t105, channels: 2, layout: plain, filter: point, address: [mirror, mirror], normalized: true}}, coordinates, results, 105]}
  - {entry: fetch9, args: [{texture: {buffer: t106, channels: 1, layout: plain, filter: point, address: [wrap, wrap], normalized: true}}, coordinates, results, 106]}
  - {entry: fetch10, args: [{texture: {buffer: t107, channels: 1, layout: plain, filter: point, address: [border, clamp], normalized: false}}, coordinates, results, 107]}
  - {entry: fetch11, args: [{texture: {buffer: t108, channels: 4, layout: plain, filter: point, address: [wrap, border], normalized: true, read: normalized}}, coordinates, results, 108]}
  - {entry: fetch12, args: [{texture: {buffer: t109, channels: 4, layout: plain, filter: point, address: [border, border], normalized: true}}, coordinates, results, 109]}
  - {entry: fetch9, args: [{texture: {buffer: t110, channels: 2, layout: plain, filter: point, address: [clamp, wrap], normalized: true}}, coordinates, results, 110]}
  - {entry: fetch13, args: [{texture: {buffer: t111, channels: 1, layout: plain, filter: point, address: [wrap, border], normalized: true, border: [1.0671]}}, coordinates, results, 111]}
  - {entry: fetch14, args: [{texture: {buffer: t112, channels: 1}}, coordinates, results, 112]}
  - {entry: fetch14, args: [{texture: {buffer: t113, channels: 2}}, coordinates, results, 113]}
  - {entry: fetch15, args: [{texture: {buffer: t114, channels: 4}}, coordinates, results, 114]}
  - {entry: fetch15, args: [{texture: {buffer: t115, channels: 1}}, coordinates, results, 115]}
  - {entry: fetch16, args: [{surface: {buffer: t116, channels: 4, layout: plain}}, coordinates, results, 116]}
  - {entry: fetch17, args: [{surface: {buffer: t117, channels: 4, layout: plain}}, coordinates, results, 117]}
  - {entry: fetch18, args: [{surface: {buffer: t118, channels: 4, layout: plain}}, coordinates, results, 118]}
  - {entry: fetch19, args: [{surface: {buffer: t119, channels: 4, layout: plain}}, coordinates, results, 119]}
  - {entry: fetch20, args: [{surface: {buffer: t120, channels: 4, layout: plain}}, coordinates, results, 120]}
  - {entry: fetch21, args: [{surface: {buffer: t121, channels: 4, layout: plain}}, coordinates, results, 121]}
  - {entry: fetch22, args: [{surface: {buffer: t122, channels: 4, layout: layered}}, coordinates, results, 122]}
  - {entry: fetch23, args: [{surface: {buffer: t123, channels: 4, layout: layered}}, coordinates, results, 123]}
  - {entry: fetch24, args: [{surface: {buffer: t124, channels: 4, layout: layered}}, coordinates, results, 124]}
  - {entry: fetch25, args: [{surface: {buffer: t125, channels: 4, layout: layered}}, coordinates, results, 125]}
expect: {results: {file: results.npz, key: results}}
