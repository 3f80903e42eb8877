//! Tests the rules for when mbarriers, other blocks' shared memory and the heap's blocks exist.

use super::{Case, kernel};
use crate::diagnostic::Severity;

const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const RELAXED_SYNC: &str = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";

/// Returns a kernel for a cluster of two warps. `%r3` has the address of the other block's `s`, and `%r4` of its
/// mbarrier `m`.
fn pair(body: &str) -> Case {
    let peer =
        "xor.b32 %r2, %b, 1; mapa.shared::cluster.u32 %r3, %r8, %r2; mapa.shared::cluster.u32 %r4, m, %r2;";
    kernel(&format!(".shared .b64 m; {peer} {body}")).shape(2, 32).clusters_of(2)
}

#[test]
fn an_mbarrier_is_used_only_once_its_initialisation_is_visible() {
    for (barrier, threads) in [("bar.sync 0;", 64), ("bar.warp.sync -1;", 32)] {
        kernel(&format!(".shared .b64 m; @%p3 mbarrier.init.shared.b64 [m], 64; <{barrier}> mbarrier.arrive.shared.b64 _, [m];"))
            .shape(1, threads)
            .needs_bracketed_part(&["thread 0 of block 0 initialises it", "thread 1 of block 0 uses it"]);
    }
    pair(&format!(
        "@%p3 mbarrier.init.shared.b64 [m], 1; <fence.mbarrier_init.release.cluster;> {RELAXED_SYNC}
         @%p3 mbarrier.arrive.shared::cluster.b64 _, [%r4]; {SYNC}"
    ))
    .needs_bracketed_part(&["initialises it", "fence.mbarrier_init"]);
    pair(&format!(
        "fence.mbarrier_init.release.cluster; @%p3 mbarrier.init.shared.b64 [m], 1; <fence.mbarrier_init.release.cluster;>
         {RELAXED_SYNC} @%p3 mbarrier.arrive.shared::cluster.b64 _, [%r4]; {SYNC}"
    ))
    .breaks_with(Severity::Warning, &["initialises it"]);
}

#[test]
fn a_block_outlasts_the_accesses_to_its_shared_memory() {
    let start = format!("st.shared.u32 [%r8], %r7; @%p3 mbarrier.init.shared.b64 [m], 1; {SYNC}");
    for access in [
        "ld.shared::cluster.u32 %r0, [%r3];",
        "st.shared::cluster.u32 [%r3], 0;",
        "@%p3 mbarrier.arrive.shared::cluster.b64 _, [%r4];",
    ] {
        // The access is made by the block that runs first, and then by the one that runs second.
        for rank in 0..2 {
            let access = format!("setp.ne.u32 %p1, %b, {rank}; @%p1 bra END; {access} END:");
            pair(&format!("{start} {access} <{RELAXED_SYNC}>")).needs_bracketed_part(&["may have exited"]);
            pair(&format!("{start} {access} barrier.cluster.arrive; <barrier.cluster.wait;>"))
                .needs_bracketed_part(&["may have exited"]);
        }
    }
    // A block that waits for the store itself needs no barrier.
    pair(&format!(
        "{start} @%p3 mbarrier.arrive.expect_tx.shared.b64 _, [m], 128;
         st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r3], %b, [%r4];
         <W: mbarrier.try_wait.parity.shared.b64 %p0, [m], 0; @!%p0 bra W;>"
    ))
    .needs_bracketed_part(&["may have exited"]);
}

#[test]
fn a_block_that_may_not_have_started_and_a_store_in_flight_at_exit_are_warnings() {
    pair(&format!("<{RELAXED_SYNC}> st.shared::cluster.u32 [%r3], 1; {SYNC}"))
        .breaks_with(Severity::Warning, &["may not have started"]);
    kernel(
        "st.shared.u32 [%r8], %r7; fence.proxy.async; bar.sync 0;
         @%p3 cp.async.bulk.global.shared::cta.bulk_group [%data], [s], 128; cp.async.bulk.commit_group;
         <cp.async.bulk.wait_group.read 0;>",
    )
    .breaks_with(Severity::Warning, &["may exit before the copy"]);
}

#[test]
fn a_warning_does_not_hide_an_error_in_the_same_instruction() {
    pair(&format!("<st.shared.u32 [%r8], %r7; {SYNC}> ld.shared::cluster.u32 %r0, [%r3]; {SYNC}"))
        .needs_bracketed_part(&["nothing wrote offset 0 of shared `s`"]);
}

#[test]
fn the_heap_is_checked_and_starts_afresh_with_each_allocation() {
    let with_heap = |body: &str| {
        kernel(body)
            .head(".extern .func (.param .b64 p) malloc(.param .b64 n); .extern .func free(.param .b64 p);")
    };
    with_heap("mov.u64 %d2, 64; call (%d1), malloc, (%d2); <st.u32 [%d1], %b;> ld.u32 %r0, [%d1]; call free, (%d1);")
        .shape(8, 1)
        .needs_bracketed_part(&["nothing wrote offset 0 of the device heap"]);
    with_heap(
        "mov.u64 %d2, 256; @%p3 call (%d1), malloc, (%d2); @%p3 st.shared.u64 [s], %d1; bar.sync 0; ld.shared.u64 %d1, [s];
         mad.wide.u32 %d3, %t, 4, %d1; st.u32 [%d3], %r7; <bar.sync 0;> ld.u32 %r0, [%d1];",
    )
    .shape(1, 64)
    .needs_bracketed_part(&["race on offset 0 of the device heap"]);
}
