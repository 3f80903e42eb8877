//! What no recording of a GPU shows: forms that are refused, misuse, and the order of a warpgroup.

use super::kernel;
use crate::diagnostic::Status;

const ONES: &str = ".reg .b32 %ones; mov.b32 %ones, 0x3c003c00;";

#[test]
fn forms_that_are_not_modelled_are_refused() {
    for (body, words) in [
        ("add.rn.sat.relu.f32 %r0, %r0, %r0;", ".relu"),
        ("cvt.rs.f16x2.f32 %r0, %r0, %r0, %r0;", ".rs"),
        ("cvt.rn.satfinite.e2m3x2.f32 %h0, %r0, %r0;", "this form of `cvt`"),
        ("vadd.u32.u32.u32.sat %r0, %t, %t;", ".sat"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0, %r1}, [s];", "m8n8"),
        (
            "mma.sync.aligned.m16n8k12.row.col.f32.f16.f16.f32 {%r0}, {%r0}, {%r0}, {%r0};",
            "this form of `mma`",
        ),
        (
            "cp.async.bulk.tensor.3d.global.shared::cta.im2col_no_offs.bulk_group [%data, {0, 0, 0}], [s];",
            "im2col",
        ),
    ] {
        kernel(body).fails(Status::Unavailable, &[words, "k.ptx:3"]);
    }
}

#[test]
fn misuse_is_a_fault() {
    let load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}";
    for (body, words) in [
        (&*format!("{load}, [s+8];"), "misaligned read of 16 bytes at offset 8 of shared `s`"),
        (&format!("setp.lt.u32 %p0, %t, 8; @%p0 ret; {load}, [s];"), "only 24 of a warp's 32 threads"),
        (
            "wmma.store.d.sync.aligned.row.m8n8k32.global.s32 [%data+3968], {%t, %t};",
            "out-of-bounds write of 32 bytes at offset 4096",
        ),
        (
            "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%data, {0}], [s];",
            "invalid tensor map: its box size is 0",
        ),
    ] {
        kernel(body).fails(Status::Faulted, &[words]);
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
        ("max.abs.f32 %r0, %r1, %r2, -7.0;", |t| t.max(7.0)),
        ("mov.b64 %d0, {%r2, %r1}; fma.rn.f32x2 %d0, %d0, %d0, %d0; mov.b64 {_, %r0}, %d0;", |t| t * t + t),
    ] {
        kernel(&format!("{floats} {body}")).gives(|t| answer(t as f32).to_bits());
    }
}
