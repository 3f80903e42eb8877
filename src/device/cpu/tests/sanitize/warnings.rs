//! Tests the races that are only warnings: those on volatile words, writes of the value that is there, and loads
//! through the read-only cache.

use super::kernel;
use crate::diagnostic::Severity::{Error, Warning};

#[test]
fn a_race_on_volatile_data_is_a_warning() {
    for word in ["shared.u32 [s]", "global.u32 [%data]"] {
        let (space, place) = word.split_once(' ').unwrap();
        kernel(&format!(
            "@%p3 st.volatile.{space} {place}, 1; bar.sync 0; ld.volatile.{space} %r0, {place}; <bar.sync 0;>
             @%p3 st.volatile.{space} {place}, 2;"
        ))
        .shape(1, 64)
        .breaks_with(Warning, &["`volatile` does not order", "__syncthreads"]);
    }
    // Atomics with a memory order are meant to race.
    kernel("st.<relaxed.gpu~volatile>.global.u32 [%data], %b; ld.<relaxed.gpu~volatile>.global.u32 %r0, [%data];")
        .shape(4, 1)
        .breaks_with(Warning, &["volatile"]);
}

#[test]
fn a_volatile_flag_that_a_loop_waits_for_is_no_race() {
    // The first read is outside the loop, and the flag carries the value, as in a decoupled look-back.
    kernel(
        "mad.wide.u32 %d1, %b, 4, %data; setp.eq.u32 %p0, %b, 0; @%p0 bra SEND;
         ld.volatile.global.u32 %r0, [%d1]; setp.ne.u32 %p1, %r0, 0; @%p1 bra SEND;
         TAKE: ld.volatile.global.u32 %r0, [%d1]; setp.eq.u32 %p1, %r0, 0; @%p1 bra TAKE;
         SEND: add.u32 %r2, %r0, 1; st.volatile.global.u32 [%d1+4], %r2;",
    )
    .shape(20, 1)
    .is_clean();
}

#[test]
fn a_write_of_the_value_that_is_there_is_a_warning_whichever_comes_first() {
    for word in ["shared.u32 [s]", "global.u32 [%data]"] {
        let (space, place) = word.split_once(' ').unwrap();
        for (writer, reader) in [(0, 32), (32, 0)] {
            for (value, severity, cause) in
                [(5, Warning, "leaves the value as it was"), (6, Error, "nothing to order")]
            {
                kernel(&format!(
                    "@%p3 st.{space} {place}, 5; bar.sync 0; setp.eq.u32 %p0, %t, {writer}; setp.eq.u32 %p1, %t, {reader};
                     @%p0 st.{space} {place}, {value}; <bar.sync 0;> @%p1 ld.{space} %r0, {place};"
                ))
                .shape(1, 64)
                .breaks_with(severity, &[cause]);
            }
        }
    }
    kernel("<setp.eq.u32 %p0, %b, 0; @%p0> st.global.u32 [%d7], 5;")
        .shape(4, 32)
        .breaks_with(Warning, &["as it was"]);
    kernel("<setp.eq.u32 %p0, %b, 0; @%p0> st.global.u32 [%d7], %b;")
        .shape(4, 32)
        .needs_bracketed_part(&["blocks run in any order"]);
}

#[test]
fn one_store_may_be_repeated_by_every_thread_that_has_its_value() {
    kernel("<mov.u32 %r7, 5;> st.shared.u32 [s], %r7; ld.shared.u32 %r0, [s];")
        .shape(1, 96)
        .needs_bracketed_part(&["race on offset 0"]);
    kernel("and.b32 %r2, %t, 1; mad.lo.u32 %r3, %r2, 4, %r9; st.shared.u32 [%r3], <%r2~%t>;")
        .shape(1, 64)
        .needs_bracketed_part(&["race on offset 0"]);
    // That does not excuse a reader which has stored nothing.
    kernel("setp.lt.u32 %p0, %t, 64; @%p0 st.shared.u32 [s], 5; <bar.sync 0;> ld.shared.u32 %r0, [s];")
        .shape(1, 96)
        .needs_bracketed_part(&["thread 64 of block 0 reads"]);
}

#[test]
fn a_load_through_the_read_only_cache_must_not_follow_a_write() {
    kernel("@%p3 st.global.u32 [%data+4], 7; bar.sync 0; ld.global<~.nc>.u32 %r0, [%d7];")
        .shape(1, 64)
        .breaks_with(
            Warning,
            &["offset 4 of `data`", "thread 1 of block 0 reads", "read-only cache", "__ldg"],
        );
    // A kernel that works in place reads each element before it writes it.
    kernel("ld.global.nc.u32 %r0, [%d7]; st.global.u32 [%d7], %r7;").shape(1, 64).is_clean();
    kernel("@%p3 st.global.u32 [%data], 7; ld.global.nc.u32 %r0, [%data<+4>];")
        .shape(1, 64)
        .needs_bracketed_part(&["nothing to order"]);
}
