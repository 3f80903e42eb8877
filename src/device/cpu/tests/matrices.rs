//! Tests the matrix and conversion behaviour that no recording of a GPU shows: refused forms, misuse, forms
//! of other generations, and the order within a warpgroup.

use super::kernel;
use crate::diagnostic::{Code, Status};

const ONES: &str = ".reg .b32 %ones; mov.b32 %ones, 0x3c003c00;";

#[test]
fn forms_that_are_not_modelled_are_refused() {
    for (body, words) in [
        ("add.rn.sat.relu.f32 %r0, %r0, %r0;", ".relu"),
        ("cvt.rz.satfinite.e2m3x2.f32 %h0, %r0, %r0;", "this form of `cvt`"),
        (
            "mma.sync.aligned.m16n8k12.row.col.f32.f16.f16.f32 {%r0}, {%r0}, {%r0}, {%r0};",
            "this form of `mma`",
        ),
        (
            "cp.async.bulk.tensor.3d.shared::cluster.global.im2col::w.mbarrier::complete_tx::bytes [s], [%data, {0, 0, 0}], [s], {%h0, %h1};",
            "im2col::w",
        ),
    ] {
        kernel(body).fails(Status::Unavailable, &[words, "k.ptx:3"]);
    }
}

#[test]
fn misuse_is_a_fault() {
    let load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}";
    for (body, code, words) in [
        (
            &*format!("{load}, [s+8];"),
            Code::MisalignedAccess,
            "misaligned read of 16 bytes at offset 8 of shared `s`",
        ),
        (
            &format!("setp.lt.u32 %p0, %t, 8; @%p0 ret; {load}, [s];"),
            Code::InvalidSynchronization,
            "only 24 of a warp's 32 threads",
        ),
        (
            "setp.ge.u32 %p0, %t, 16; @%p0 ret;
             mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r2}, {%t, %t}, {%t}, {%t, %t};",
            Code::InvalidSynchronization,
            "only 16 of a warp's 32 threads",
        ),
        (
            "wmma.load.b.sync.aligned.col.m32n8k16.shared.bf16 {%r0, %r2}, [s], 18;",
            Code::MisalignedAccess,
            "misaligned read of 16 bytes at offset 36",
        ),
        (
            "wmma.store.d.sync.aligned.row.m8n8k32.global.s32 [%data+3968], {%t, %t};",
            Code::OutOfBounds,
            "out-of-bounds write of 32 bytes at offset 4096",
        ),
        (
            "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%data, {0}], [s];",
            Code::InvalidTensorMap,
            "invalid tensor map: its box size is 0",
        ),
    ] {
        kernel(body).faults(code, &[words]);
    }
}

#[test]
fn wmma_needs_its_lines_aligned_to_the_accesses_that_a_gpu_makes() {
    const EIGHT: &str = "%r2, %r3, %r4, %r5, %r6, %r7, %r8, %r9";
    // Each form has the least stride beyond 32 that ptxas's loads allow.
    for (form, registers, stride) in [
        ("a.sync.aligned.row.m16n16k16.global.f16", EIGHT, 34),
        ("a.sync.aligned.col.m16n16k16.global.f16", EIGHT, 34),
        ("a.sync.aligned.row.m16n16k16.global.s8", "%r2, %r3", 36),
        ("a.sync.aligned.col.m16n16k16.global.s8", "%r2, %r3", 33),
        ("b.sync.aligned.col.m16n16k16.global.s8", "%r2, %r3", 36),
        ("a.sync.aligned.row.m16n16k8.global.tf32", "%r2, %r3, %r4, %r5", 33),
        ("c.sync.aligned.row.m16n16k16.global.f32", EIGHT, 34),
        ("c.sync.aligned.col.m16n16k16.global.f32", EIGHT, 33),
        ("c.sync.aligned.row.m8n32k16.global.f32", EIGHT, 33),
    ] {
        let load = |stride| kernel(&format!("wmma.load.{form} {{{registers}}}, [%data], {stride};"));
        load(stride).gives(|_| 0);
        for misaligned in 33..stride {
            load(misaligned).faults(Code::MisalignedAccess, &["misaligned read"]);
        }
    }
}

#[test]
fn a_reducing_tensor_copy_flushes_subnormals_only_if_its_type_says_so() {
    const REPLACE: &str = "tensormap.replace.tile";
    // Type 7 is f32, and type 8 is the same with flushing.
    for (element, sum) in [(7, 1), (8, 0)] {
        kernel(&format!(
            "add.u64 %d1, %data, 1024; st.shared.u32 [s], 1;
             {REPLACE}.global_address.global.b1024.b64 [%d1], %data;
             {REPLACE}.global_dim.global.b1024.b32 [%d1], 0, 4; {REPLACE}.box_dim.global.b1024.b32 [%d1], 0, 4;
             {REPLACE}.element_stride.global.b1024.b32 [%d1], 0, 1;
             {REPLACE}.elemtype.global.b1024.b32 [%d1], {element};
             cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%d1, {{0}}], [s];
             cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ld.global.u32 %r0, [%data];"
        ))
        .shape(1, 1)
        .gives(|_| sum);
    }
}

#[test]
fn a_wait_for_wgmma_covers_the_whole_warpgroup() {
    // Thread 0 spoils B as soon as it has waited, as a kernel does that hands a stage back to its producer.
    let body = format!(
        "{ONES} mov.u32 %r1, s; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %ones; fence.proxy.async; bar.sync 0;
         shr.u32 %r1, %r1, 4; cvt.u64.u32 %d0, %r1; or.b64 %d0, %d0, 0x80000; wgmma.fence.sync.aligned;
         wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r0, %r3, %r4, %r5}}, {{%ones, %ones, %ones, %ones}}, %d0, 0, 1, 1, 0;
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
         setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [s], 0;"
    );
    kernel(&body).shape(1, 128).gives(|_| 16f32.to_bits());
}

#[test]
fn forms_of_other_generations_agree_with_their_parts() {
    let floats = "cvt.rn.f32.u32 %r1, %t; mov.f32 %r2, 1.5;";
    for (body, answer) in [
        ("mad.f32 %r0, %r1, %r2, %r2;", (|t| t * 1.5 + 1.5) as fn(f32) -> f32),
        ("div.f32 %r0, %r1, 4.0;", |t| t / 4.0),
        ("cvt.rn.f16.f32 %h0, %r1; fma.rn.f32.f16 %r0, %h0, %h0, %r2;", |t| t * t + 1.5),
        ("cvt.rn.bf16.f32 %h0, %r1; sub.f32.bf16 %r0, %h0, 0.1;", |t| t - 0.1),
        ("max.abs.f32 %r0, %r1, %r2, -7.0;", |t| t.max(7.0)),
        ("mov.b64 %d0, {%r2, %r1}; fma.rn.f32x2 %d0, %d0, %d0, %d0; mov.b64 {_, %r0}, %d0;", |t| t * t + t),
    ] {
        kernel(&format!("{floats} {body}")).gives(|t| answer(t as f32).to_bits());
    }
}

#[test]
fn microscaling_formats_round_and_saturate() {
    for (form, high, low, bits) in [
        ("rn.satfinite.e2m1x2", "2.5", "-0.75", 0x4a),
        ("rn.satfinite.e2m1x2", "0fffffffff", "-1e9", 0x7f),
        ("rn.satfinite.relu.e2m3x2", "-1.0", "0.1875", 0x0002),
        ("rn.satfinite.e3m2x2", "26.1", "-0.0625", 0x1f21),
        ("rp.ue8m0x2", "-1.01", "3e38", 0x80ff),
        ("rp.satfinite.ue8m0x2", "0.0", "3e38", 0x00fe),
        ("rz.satfinite.ue8m0x2", "0f7fffffff", "3.9", 0xff80),
    ] {
        kernel(&format!("cvt.{form}.f32 %h0, {high}, {low}; cvt.u32.u16 %r0, %h0;")).gives(|_| bits);
    }
    for (form, bits, pair) in [
        ("f16x2.e2m1x2", 0xf1, 0xc600_3800),
        ("relu.f16x2.e3m2x2", 0x1f21, 0x4f00_0000),
        ("bf16x2.ue8m0x2", 0xff00, 0x7fff_0040),
    ] {
        kernel(&format!("mov.b16 %h0, {bits}; cvt.rn.{form} %r0, %h0;")).gives(|_| pair);
    }
}

#[test]
fn a_conversion_extends_into_a_wider_register_wherever_its_modifiers_stand() {
    kernel("cvt.s8.f32.rni %d1, -3.0; mov.b64 {_, %r0}, %d1;").gives(|_| u32::MAX);
}
