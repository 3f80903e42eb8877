//! Tests the instructions of Blackwell that have nothing to do with tensor memory.

use crate::device::cpu::tests::kernel;

/// Gives each of the first 256 bytes of `s` its own index, and puts the address of a row of 16 in `%r8`.
const NUMBERED: &str =
    "mov.u32 %r9, s; mad.lo.u32 %r8, %t, 4, %r9; mad.lo.u32 %r1, %t, 0x04040404, 0x03020100;
    st.shared.u32 [%r8], %r1; add.u32 %r1, %r1, 0x80808080; st.shared.u32 [%r8+128], %r1; bar.sync 0;
    mad.lo.u32 %r8, %t, 16, %r9;";

fn bytes(byte: impl Fn(u32) -> u32) -> u32 {
    (0..4).map(|nth| byte(nth) << (8 * nth)).sum()
}

#[test]
fn each_cluster_runs_or_is_canceled_exactly_once() {
    // Each block counts the indices that it takes. It stops after `limit`, and leaves the rest to start by themselves.
    let body = |limit: u32| {
        format!(
            ".reg .b128 %response; mbarrier.init.shared.b64 [s+16], 1; mov.u32 %r2, %b; mov.u32 %r3, 0;
             WORK: mad.wide.u32 %d0, %r2, 4, %o; red.global.add.u32 [%d0], 1; setp.eq.u32 %p0, %r3, {limit}; @%p0 ret;
             mbarrier.arrive.expect_tx.shared.b64 _, [s+16], 16;
             clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [s], [s+16];
             and.b32 %r4, %r3, 1; WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [s+16], %r4; @!%p0 bra WAIT;
             ld.shared.b128 %response, [s]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, %response; @!%p0 ret;
             clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r2, %response; add.u32 %r3, %r3, 1; bra WORK;"
        )
    };
    for limit in [1, 100] {
        let counting = format!("ld.param.u64 %o, [out]; {}", body(limit));
        kernel(&counting).shape(13, 1).always_gives(|_| 1);
        // Here each index gets the number of the block that took it.
        let naming = counting.replace("[%d0], 1;", "[%d0], %b;");
        kernel(&naming)
            .shape(7, 1)
            .gives(|index| if limit == 1 { [0, 0, 2, 2, 4, 5, 5][index as usize] } else { index / 5 * 5 });
    }
}

#[test]
fn tiles_of_bytes_are_transposed_or_spread() {
    let load = format!("{NUMBERED} ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {{%r2, %r0}}, [%r8];");
    kernel(&load).gives(|t| bytes(|nth| 16 * (t % 4 * 4 + nth) + t / 4 + 8));
    let spread = format!("{NUMBERED} ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {{%r0}}, [%r8];");
    kernel(&spread).gives(|t| bytes(|nth| (16 * (t / 4) + t % 4 * 2 + nth / 2) >> (nth % 2 * 4) & 15));
    let store = format!(
        "{NUMBERED} mad.lo.u32 %r1, %t, 0x04040404, 0x03020100; stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r8], {{%r1}};
         bar.sync 0; mad.lo.u32 %r8, %t, 4, %r9; ld.shared.u32 %r0, [%r8];"
    );
    let source = |row: u32, column: u32| 4 * (column % 8 * 4 + row / 2) + column / 8 * 2 + row % 2;
    kernel(&store).gives(|t| bytes(|nth| source(t / 4, t % 4 * 4 + nth)));
}

#[test]
fn mma_takes_narrow_types_and_scale_factors() {
    let product = |form: &str, a: u32, b: u32, scales: &str| {
        kernel(&format!(
            "mov.b32 %r1, {a}; mov.b32 %r2, {b}; mov.b32 %r3, 0; mma.sync.aligned.{form} {{%r0, %r4, %r5, %r6}},
             {{%r1, %r1, %r1, %r1}}, {{%r2, %r2}}, {{%r3, %r3, %r3, %r3}} {scales};"
        ))
    };
    // An e2m1 lies in the middle of its byte. The factors are 1.5 and 2.
    product("m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e3m2.f32", 0x0c0c_0c0c, 0x1010_1010, "")
        .gives(|_| 96f32.to_bits());
    // The factors are 1 and 2. The two halves of K are scaled by 2 × 1 and by 1 × 4.
    let form = "m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0";
    product(form, 0x2222_2222, 0x4444_4444, ", 0x7f80, {0, 0}, {0x817f0000}, {2, 0}")
        .gives(|_| 384f32.to_bits());
}

#[test]
fn stochastic_rounding_goes_up_as_often_as_the_value_is_near() {
    // The value is a quarter of the way from 1 to the next number, and the threads' random bits are evenly spread.
    let halves = "shl.b32 %r1, %t, 8; cvt.rs.f16x2.f32 %r0, -1.0, 1.000244140625, %r1;";
    kernel(halves).gives(|t| 0xbc00_3c00 + u32::from(t >= 24));
    let bytes = "shl.b32 %r1, %t, 11; mov.f32 %r2, 1e9; mov.f32 %r3, 0.0; mov.f32 %r4, 1.03125;
                 cvt.rs.satfinite.e4m3x4.f32 %r0, {%r2, %r3, %r3, %r4}, %r1;";
    kernel(bytes).gives(|t| 0x7e00_0038 + u32::from(t >= 24));
}

#[test]
fn a_bulk_copy_writes_only_the_bytes_of_its_mask() {
    let body = format!(
        "{NUMBERED} setp.eq.u32 %p0, %t, 0; mov.b16 %h0, 0x00f2;
         @%p0 cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%data], [s], 128, %h0;
         bar.sync 0; mad.wide.u32 %d0, %t, 4, %data; ld.global.u32 %r0, [%d0];"
    );
    kernel(&body).gives(|t| bytes(|nth| (4 * t + nth) * (0xf2 >> (t % 4 * 4 + nth) & 1)));
}

#[test]
fn a_warp_reduces_floats_by_magnitude() {
    let body = "cvt.rn.f32.u32 %r1, %t; sub.f32 %r1, %r1, 20.0; redux.sync.max.abs.f32 %r0, %r1, -1;";
    kernel(body).gives(|_| 20f32.to_bits());
    let alone = format!("mov.u32 %r2, %lanemask_eq; {}", body.replace("-1", "%r2"));
    kernel(&alone).gives(|t| (t as f32 - 20.0).abs().to_bits());
    let with_nan = "cvt.rn.f32.u32 %r1, %t; div.rn.f32 %r1, %r1, %r1; redux.sync.min.f32 %r0, %r1, -1;";
    kernel(with_nan).gives(|_| 1f32.to_bits());
    kernel(&with_nan.replace("min", "min.NaN")).gives(|_| 0x7fff_ffff);
}
