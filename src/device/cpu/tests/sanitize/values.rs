//! Tests the findings that depend on whether a value is used: unwritten memory, absent lanes and spare loads.

use super::{findings, kernel};

#[test]
fn reads_of_what_nothing_wrote_are_found() {
    kernel("st.shared.u16 [%r8], 1; <st.shared.u16 [%r8+2], 1;> ld.shared.u32 %r0, [%r8];")
        .needs_bracketed_part(&["nothing wrote offset 2 of shared `s`"]);
    let reads_first = "ld.global.u32 %r0, [%d7]; st.global.u32 [%d7], 1;";
    // The second launch finds what the first one left.
    assert_eq!(
        findings(&kernel(""), reads_first, 2, true).matches("nothing wrote offset 0 of `data`").count(),
        1
    );
}

#[test]
fn an_unwritten_value_is_a_finding_only_if_it_is_used() {
    let tainted = "ld.shared.u32 %r2, [%r8];\nmad.lo.u32 %r3, %r2, 3, 1; setp.eq.u32 %p0, %r3, 7; setp.gt.u32 %p1, %t, 99;";
    for rest in [
        "<mov.u32 %r3, 0;> mov.u32 %r0, %r3;",
        "<mov.pred %p3, 0;> selp.u32 %r0, %r3, 5, %p3;",
        "<mov.pred %p0, 0;> selp.u32 %r0, 4, 5, %p0;",
        "<and.pred %p0, %p0, %p1;> @%p0 bra END; END:",
        "<or.pred %p0, !%p1, %p0;> @!%p0 exit;",
        "<@%p3 mov.u32 %r3, 0;> @%p3 st.global.u32 [%data], %r3;",
        "<mov.u32 %r2, 0;> add.cc.u32 %r4, %r2, 1; addc.u32 %r0, 0, 0;",
        "@!%p3 mov.u32 %r2, 0; shfl.sync.idx.b32 %r0, %r2, <1~0>, 31, -1;",
        "<mov.u32 %r2, 0;> mad.wide.u32 %d1, %r2, 4, %data; ld.global.u32 %r4, [%d1];",
        "mad.wide.u32 %d1, %r2, 4, %data; cvta.to.global.u64 %d2, %d1; ld.global.u32 %r4, [<%data~%d2>];",
        ".reg .v2 .b32 %v; mov.v2.b32 %v, {%r2, %r3}; <ld.global.v2.u32 %v, [%data];> mov.b32 %r0, %v.x;",
    ] {
        kernel(&format!("{tainted} {rest}"))
            .needs_bracketed_part(&["nothing wrote offset 0 of shared `s`", "k.ptx:3"]);
    }
}

#[test]
fn each_element_of_a_vector_is_followed_apart() {
    for (at, name) in [("shared.b32 [s+32]", "shared `s`"), ("global.b32 [%data+32]", "`data`")] {
        let (space, place) = at.split_once(' ').unwrap();
        let read = |elements| {
            let body = format!("st.{space} {place}, 1; bar.sync 0; ld.v2.{space} {{{elements}}}, {place};");
            findings(&kernel(""), &body, 1, true)
        };
        assert_eq!(read("%r0, %r2"), "");
        assert!(read("%r2, %r0").contains(&format!("nothing wrote offset 36 of {name}")));
    }
}

#[test]
fn an_unwritten_value_is_followed_through_shared_memory() {
    for (overwrite, reader) in
        [("", "setp.eq.u32 %p0, %t, <0~33>;"), ("<st.shared.u32 [%r8+512], 0;>", "mov.pred %p0, 1;")]
    {
        // Only thread 1's word is unwritten, and thread 33 loads its copy.
        kernel(&format!(
            "setp.ne.u32 %p1, %t, 1; @%p1 st.shared.u32 [%r8], 5; ld.shared.u32 %r2, [%r8]; st.shared.u32 [%r8+512], %r2;
             {overwrite} bar.sync 0; xor.b32 %r8, %r8, 128; ld.shared.u32 %r3, [%r8+512]; {reader} @%p0 mov.u32 %r0, %r3;"
        ))
        .shape(1, 64)
        .needs_bracketed_part(&["nothing wrote offset 4 of shared `s`, and thread 1 "]);
    }
}

#[test]
fn an_unwritten_row_spoils_only_its_own_row_or_column_of_a_product() {
    // The rows of A are the first 16 of `s`, and the columns of B the next 8. One of those is left unwritten.
    let product = |unwritten: u32, used: &str| {
        kernel(&format!(
            "mad.lo.u32 %r6, %t, 16, %r9; setp.ne.u32 %p0, %t, {unwritten}; @%p0 st.shared.v4.u32 [%r6], {{0, 0, 0, 0}}; bar.sync 0;
             ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r2, %r3, %r4, %r5}}, [%r6]; mov.b32 %r14, 0;
             mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%r10, %r11, %r12, %r13}}, {{%r2, %r3}}, {{%r4}}, {{%r14, %r14, %r14, %r14}};
             mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%r10, %r11, %r12, %r13}}, {{%r5, %r5}}, {{%r5}}, {{%r10, %r11, %r12, %r13}};
             {used}"
        ))
    };
    product(9, "mov.b32 %r0, <%r10~%r12>;").needs_bracketed_part(&["nothing wrote offset 144"]);
    product(9, "setp.eq.u32 %p1, %t, <8~7>; @%p1 mov.b32 %r0, %r13;")
        .needs_bracketed_part(&["nothing wrote offset 144"]);
    product(19, "mov.b32 %r0, <%r10~%r11>;").needs_bracketed_part(&["nothing wrote offset 304"]);
}

#[test]
fn a_value_from_an_absent_lane_is_a_finding_only_if_it_is_used() {
    let sum = |mask: &str, distances: &[u32]| -> String {
        let step =
            |distance| format!("shfl.sync.down.b32 %r2, %r7, {distance}, 31, {mask}; add.u32 %r7, %r7, %r2;");
        distances.iter().map(step).collect()
    };
    // The upper lanes of a sum over half a warp hold undefined values, and lane 0 does not.
    let half = sum("0xffff", &[8, 4, 2, 1]);
    kernel(&format!("setp.ge.u32 %p0, %t, 16; @%p0 exit; {half} <@%p3> mov.u32 %r0, %r7;"))
        .needs_bracketed_part(&["shuffles from lane 16", "member mask"]);
    // With fewer lanes, one of those values reaches lane 0 through the others.
    kernel(&format!(
        "setp.ge.u32 %p0, %t, <16~15>; @%p0 exit; {} @%p3 mov.u32 %r0, %r7;",
        sum("-1", &[8, 4, 2, 1])
    ))
    .needs_bracketed_part(&["thread 7 of block 0 shuffles from lane 15"]);
    kernel("shfl.sync.idx.b32 %r0, %r7, <3~20>, 31, -1;")
        .shape(1, 40)
        .needs_bracketed_part(&["thread 32 of block 0"]);
    // A lane that runs the same instruction with another mask is absent too.
    kernel("setp.lt.u32 %p0, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p0; shfl.sync.bfly.b32 %r0, %r7, <8~16>, 31, %r2;")
        .needs_bracketed_part(&["shuffles from lane 16"]);
}

#[test]
fn a_racing_load_is_a_finding_only_if_its_value_is_used() {
    // Every warp loads the same 32 words, and one warp, the first or the last, stores them back.
    for owner in [0, 3] {
        for other_use in
            ["@%p1 mov.u32 %r0, %r3;", "shfl.sync.bfly.b32 %r4, %r3, 1, 31, -1; selp.b32 %r0, %r4, 0, %p1;"]
        {
            kernel(&format!(
                "and.b32 %r2, %t, 31; mad.wide.u32 %d1, %r2, 4, %data; ld.global.u32 %r3, [%d1]; add.u32 %r3, %r3, 1;
                 shr.u32 %r2, %t, 5; setp.eq.u32 %p0, %r2, {owner}; @%p0 st.global.u32 [%d1], %r3;
                 setp.eq.u32 %p1, %t, <999~40>; {other_use}"
            ))
            .shape(1, 128)
            .needs_bracketed_part(&["race on offset 3", "thread 4"]);
        }
    }
}
