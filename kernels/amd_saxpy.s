; y = a * x + y, for gfx90a and gfx942, in workgroups of 256.
; On entry s[0:1] points at the arguments, s2 is the workgroup's number and v0 the work-item's.
        .text
        .globl saxpy
        .p2align 8
        .type saxpy,@function
saxpy:
        s_load_dwordx2 s[4:5], s[0:1], 0        ; n, a
        s_load_dwordx4 s[8:11], s[0:1], 8       ; x, y
        v_and_b32 v0, 0x3ff, v0
        v_lshl_add_u32 v0, s2, 8, v0
        s_waitcnt lgkmcnt(0)
        v_cmp_gt_u32 vcc, s4, v0
        s_and_saveexec_b64 s[6:7], vcc
        s_cbranch_execz .Ldone
        v_lshlrev_b32 v0, 2, v0
        global_load_dword v1, v0, s[8:9]
        global_load_dword v2, v0, s[10:11]
        s_waitcnt vmcnt(0)
        v_fmac_f32 v2, s5, v1
        global_store_dword v0, v2, s[10:11]
.Ldone:
        s_endpgm
.Lend:
        .size saxpy, .Lend - saxpy

        .rodata
        .p2align 6
        .amdhsa_kernel saxpy
          .amdhsa_user_sgpr_kernarg_segment_ptr 1
          .amdhsa_kernarg_size 24
          .amdhsa_next_free_vgpr 3
          .amdhsa_next_free_sgpr 12
          .amdhsa_accum_offset 4
        .end_amdhsa_kernel

        .amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: saxpy
    .symbol: saxpy.kd
    .kernarg_segment_size: 24
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .vgpr_count: 3
    .sgpr_count: 18
    .max_flat_workgroup_size: 256
    .reqd_workgroup_size: [256, 1, 1]
    .args:
      - {.name: count, .offset: 0, .size: 4, .value_kind: by_value, .type_name: int}
      - {.name: a, .offset: 4, .size: 4, .value_kind: by_value, .type_name: float}
      - {.name: xs, .offset: 8, .size: 8, .value_kind: global_buffer, .address_space: global}
      - {.name: ys, .offset: 16, .size: 8, .value_kind: global_buffer, .address_space: global}
...
        .end_amdgpu_metadata
