//! Tests the order that barriers give to warps and lanes.

use super::{kernel, sanitize};
use crate::diagnostic::{Code, Fault, FaultyAccess, MemoryObject, Place, ThreadPosition};

#[test]
fn barriers_order_a_blocks_warps() {
    kernel("st.shared.u32 [%r8], %r7;\n<bar.sync 0;> xor.b32 %r8, %r8, 128; ld.shared.u32 %r0, [%r8];")
        .shape(1, 64)
        .needs_bracketed_part(&[
            "race on offset 128 of shared `s`",
            "thread 0 of block 0 reads it at k.ptx:4",
            "thread 32 of block 0 writes it at k.ptx:3",
        ]);
    kernel("st.global.u32 [%d7], %r7; bar.sync 0; ld.global.u32 %r0, [%data+4]; bar.warp.sync -1; <bar.sync 0;> st.global.u32 [%d7], 0;")
        .shape(1, 64)
        .needs_bracketed_part(&["offset 4 of `data`", "__syncthreads"]);
    kernel("st.shared.u32 [%r8], 0; bar.sync 0; red.shared.add.u32 [s], 1; bar.warp.sync -1; <bar.sync 0;> ld.shared.u32 %r0, [s];")
        .shape(1, 64)
        .needs_bracketed_part(&["atomically"]);
}

#[test]
fn a_finding_gives_its_bytes_and_its_later_access_as_fields() {
    let only_finding = |body: &str| {
        let [finding] = sanitize(&kernel("").shape(1, 64), body, 1, true).try_into().unwrap();
        (finding.code, *finding.fault.unwrap())
    };
    let on_line_4 = |access, thread| Fault {
        access: Some(access),
        thread: Some(ThreadPosition { block: [0; 3], thread: [thread, 0, 0] }),
        instruction: Some(Place::line("k.ptx", 4)),
    };

    let race = "setp.eq.u32 %p0, %t, 33; @%p3 st.shared.u32 [s+8], 1;\n@%p0 ld.shared.u16 %r0, [s+10];";
    let access =
        FaultyAccess { memory: MemoryObject::StaticShared("s".into()), offset: 10, bytes: 2, size: 1024 };
    assert_eq!(only_finding(race), (Code::Race, on_line_4(access, 33)));

    let unwritten = "@%p3 st.global.u8 [%data+8], 1;\n@%p3 ld.global.u32 %r0, [%data+8];";
    let access =
        FaultyAccess { memory: MemoryObject::Buffer("data".into()), offset: 9, bytes: 3, size: 4096 };
    assert_eq!(only_finding(unwritten), (Code::UninitializedRead, on_line_4(access, 0)));
}

#[test]
fn an_arrival_orders_only_what_comes_before_it() {
    kernel(
        "setp.lt.u32 %p0, %t, 32; @%p0 bra TAKE; <st.shared.u32 [%r8], %r7;> bar.arrive 1, 64; <exit;> st.shared.u32 [%r8], %r7; exit;
         TAKE: bar.sync 1, 64; ld.shared.u32 %r0, [%r8+128];",
    )
    .shape(1, 64)
    .needs_bracketed_part(&["race"]);
}

#[test]
fn an_exit_orders_accesses_only_for_those_that_wait_for_it() {
    kernel(
        "@%p3 st.shared.u32 [s], 7; setp.lt.u32 %p0, %t, 32; @%p0 exit; bar.sync <0~1, 64>; ld.shared.u32 %r0, [s];",
    )
    .shape(1, 96)
    .needs_bracketed_part(&["thread 0 of block 0 writes it", "__syncthreads"]);
    kernel("@%p3 st.shared.u32 [s], 7; @%p3 exit; bar.warp.sync <-1~-2>; ld.shared.u32 %r0, [s];")
        .needs_bracketed_part(&["thread 0 of block 0 writes it", "__syncwarp"]);
}

#[test]
fn lanes_are_ordered_only_with_those_that_they_met() {
    kernel("st.shared.u32 [%r8], %r7; <bar.warp.sync -1;> xor.b32 %r8, %r8, 4; ld.shared.u32 %r0, [%r8];")
        .needs_bracketed_part(&["__syncwarp"]);
    kernel(
        "st.shared.u32 [%r8], %r7; setp.lt.u32 %p0, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p0; bar.warp.sync %r2;
         xor.b32 %r8, %r8, 64; <xor.b32 %r8, %r8, 68;> ld.shared.u32 %r0, [%r8];",
    )
    .needs_bracketed_part(&["race"]);
}

#[test]
fn a_cluster_barrier_orders_its_blocks_only_if_it_releases() {
    let across = |barrier: &str| {
        kernel(&format!(
            "barrier.cluster.arrive; barrier.cluster.wait; st.shared.u32 [%r8], %r7; {barrier}
             xor.b32 %r2, %b, 1; mapa.shared::cluster.u32 %r3, %r8, %r2; ld.shared::cluster.u32 %r0, [%r3];
             barrier.cluster.arrive; barrier.cluster.wait;"
        ))
        .shape(2, 64)
        .clusters_of(2)
    };
    across("<barrier.cluster.arrive; barrier.cluster.wait;~bar.sync 0;>")
        .needs_bracketed_part(&["cluster.sync"]);
    for relaxed in [
        "barrier.cluster.arrive<~.relaxed>;",
        "<fence.acq_rel.cluster;> barrier.cluster.arrive.relaxed;",
        "fence.acq_rel.<cluster~cta>; barrier.cluster.arrive.relaxed;",
        "fence.<release.sync_restrict::shared::cta~mbarrier_init.release>.cluster; barrier.cluster.arrive.relaxed;",
    ] {
        across(&format!("{relaxed} barrier.cluster.wait;"))
            .needs_bracketed_part(&["relaxed", ".release.cluster"]);
    }
}

#[test]
fn neighbouring_bytes_and_a_threads_own_are_no_race() {
    kernel("add.u32 %r8, %r9, %t; st.shared.u8 [%r8], %r7; ld.shared.u8 %r0, [%r8];")
        .shape(1, 100)
        .is_clean();
    // One op reads two words in each lane, and the lane then writes one of them, or its neighbour's.
    kernel(
        "mad.wide.u32 %d1, %t, 8, %data; mov.u32 %r3, 0; mov.u64 %d2, %d1;
         L: ld.global.u32 %r2, [%d2]; add.u32 %r0, %r0, %r2; add.u64 %d2, %d2, 4; add.u32 %r3, %r3, 1;
         setp.lt.u32 %p0, %r3, 2; @%p0 bra L; st.global.u32 [%d1<~+8>], %r7;",
    )
    .needs_bracketed_part(&["__syncwarp"]);
}

#[test]
fn the_remedy_is_for_the_furthest_threads_that_race() {
    kernel(
        "st.shared.u32 [%r8], %r7; bar.sync 0; and.b32 %r2, %t, 7; mad.lo.u32 %r2, %r2, 32, %r9; ld.shared.u32 %r0, [%r2];
         <bar.sync 0;> st.shared.u32 [%r8], 0;",
    )
    .shape(1, 64)
    .needs_bracketed_part(&["`__syncthreads()`"]);
}

#[test]
fn one_reader_among_many_is_remembered() {
    // Every warp reads the word eight times, and all but warp 13 then meet the writer at a barrier.
    for word in ["shared.u32 [s]", "global.u32 [%data]"] {
        let (space, place) = word.split_once(' ').unwrap();
        let reads = format!("ld.{space} %r2, {place}; add.u32 %r0, %r0, %r2; ").repeat(8);
        kernel(&format!(
            "@%p3 st.{space} {place}, 1; bar.sync 0; {reads} shr.u32 %r3, %t, 5; setp.eq.u32 %p0, %r3, 13;
             <bar.sync 1, 1024;~@%p0 bra SKIP; bar.sync 1, 992;> @%p3 st.{space} {place}, 2; SKIP: bar.sync 0;"
        ))
        .shape(1, 1024)
        .needs_bracketed_part(&["thread 416 of block 0 reads"]);
    }
}

#[test]
fn both_sides_of_a_race_list_their_inlined_calls() {
    let case = kernel("").head(".file 1 \"k.cu\"").shape(1, 64);
    let inlined =
        |line, call| format!("\n.loc 1 {call} 1\n.loc 1 {line} 1, function_name $L, inlined_at 1 {call} 1\n");
    let body = format!(
        "{} st.global.u32 [%d7], %r7; {} ld.global.u32 %r0, [%data];",
        inlined(2, 20),
        inlined(3, 30)
    );
    let [race] = sanitize(&case, &body, 1, false).try_into().unwrap();
    let lines: Vec<_> = race.related.iter().map(|(label, place)| (label.as_str(), place.line)).collect();
    assert_eq!(race.place, Some(Place::line("k.cu", 3)));
    assert_eq!(lines, [("inlined at", 30), ("the other access", 2), ("which is inlined at", 20)]);
}
