//! Tests which bugs are planted, how they are sampled, and the harness around them.

use std::time::Duration;

use super::*;
use crate::kernel::ptx;

const SAXPY: &str = include_str!("../../kernels/saxpy.ptx");
const SCAN: &str = include_str!("../../kernels/scan.ptx");
const ATTENTION: &str = include_str!("../../kernels/attention.ptx");

const CALLS: &str = "\
.version 7.0
.target sm_75
.address_size 64
.func used() { bar.sync 0; ret; }
.func unused() { bar.sync 1; ret; }
.entry first() { call used; ret; }
.entry second() { call unused; ret; }
";

fn all_mutants(text: &str) -> Vec<Vec<Mutant>> {
    let module = ptx::parse("kernels/k.ptx", text).unwrap();
    module.entries().map(|entry| mutants_of(&module, entry)).collect()
}

/// Returns what each mutant of this kind puts in the place of an instruction of `body`.
fn replacements(kind: Kind, body: &str) -> Vec<String> {
    let text = format!(
        ".version 7.0\n.target sm_75\n.address_size 64\n.entry k() {{\n\
         .reg .pred p; .reg .b32 i, n, step; .reg .f32 f; .reg .b64 at, base, offset;\n{body}\nret; }}"
    );
    let mutants = all_mutants(&text).concat().into_iter().filter(|mutant| mutant.kind == kind);
    mutants.map(|mutant| mutant.replacement().to_owned()).collect()
}

#[test]
fn every_mutant_parses_differs_and_moves_no_line() {
    for text in [SAXPY, SCAN, ATTENTION] {
        let mut functions = all_mutants(text);
        sample(&mut functions, 150);
        for mutant in functions.concat() {
            let mutated = mutant.apply(text);
            assert_ne!(mutant.replacement(), mutant.original);
            assert_eq!(mutated.lines().count(), text.lines().count());
            assert!(ptx::parse("k.ptx", &mutated).is_ok(), "{mutant:?}");
        }
    }
}

#[test]
fn a_mutant_is_placed_at_its_source_line_or_else_at_its_ptx_line() {
    let store =
        |text: &str| all_mutants(text).concat().into_iter().find(|it| it.kind == Kind::Store).unwrap();
    assert_eq!(store(SAXPY).place().to_string(), "kernels/saxpy.cu:4");
    let bare = SAXPY.replace(".loc", "//");
    let line = 1 + bare.lines().position(|line| line.contains("st.global")).unwrap();
    assert_eq!(store(&bare).place().to_string(), format!("kernels/k.ptx:{line}"));
}

#[test]
fn only_the_functions_that_an_entry_reaches_are_listed() {
    let module = ptx::parse("k.ptx", CALLS).unwrap();
    let names: Vec<&str> = reached(&module, &["first"]).iter().map(|function| function.name).collect();
    assert_eq!(names, ["used", "first"]);
}

#[test]
fn a_loop_loses_its_last_trip_or_all_but_its_first() {
    assert_eq!(
        replacements(Kind::LoopTrip, "again: add.s32 i, step, i; setp.lt.s32 p, i, n; @p bra again;"),
        ["{ .reg .b32 %klab_side; add.s32 %klab_side, i, step; setp.lt.s32 p, %klab_side, n; }", ""]
    );
    assert_eq!(replacements(Kind::LoopTrip, "add.s32 i, i, 1; setp.lt.s32 p, i, n; @p bra on; on:"), [""; 0]);
}

#[test]
fn a_guard_covers_everything_that_replaces_its_instruction() {
    assert_eq!(
        replacements(Kind::Precision, "@!p add.f32 f, // why\n f, f;"),
        ["{ .reg .b16 %klab_narrow; @!p add.f32 f, f, f; @!p cvt.rn.f16.f32 %klab_narrow, f; \
          @!p cvt.f32.f16 f, %klab_narrow; }"]
    );
}

#[test]
fn indices_are_mutated_but_counts_of_bytes_are_not() {
    let body =
        "add.s32 i, i, n; mul.wide.s32 offset, i, 4; add.s64 at, base, offset; ld.global.f32 f, [at+-8];";
    assert_eq!(replacements(Kind::Operator, body), ["sub.s32 i, i, n;"]);
    assert_eq!(replacements(Kind::Constant, body), [""; 0]);
    assert_eq!(replacements(Kind::Index, body), ["ld.global.f32 f, [at+-4];"]);
}

#[test]
fn a_sample_covers_every_function_and_kind() {
    let kinds = |mutants: &[Mutant]| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(mutants.iter().map(|it| it.kind)))
    };
    let all = all_mutants(SCAN);
    let mut sampled = all.clone();
    sample(&mut sampled, 120);
    assert_eq!(sampled.concat().len(), 120);
    assert_eq!(kinds(&sampled.concat()), kinds(&all.concat()));
    let smallest = all.iter().map(Vec::len).min().unwrap();
    assert_eq!(sampled.iter().map(Vec::len).min().unwrap(), smallest);

    let mut whole = all.clone();
    sample(&mut whole, usize::MAX);
    assert_eq!(whole.concat().len(), all.concat().len());
}

#[test]
fn the_harness_keeps_only_the_entries_asked_for_and_moves_no_line() {
    let harness = Harness { ranges: 3, margin: 1 << 16, deadline: Duration::from_millis(50) };
    let text = harness.apply(&ptx::parse("k.ptx", SCAN).unwrap(), &["scan_totals"]);
    assert_eq!(text.lines().count(), SCAN.lines().count());
    let module = ptx::parse("k.ptx", &text).unwrap();
    let [entry] = module.entries().collect::<Vec<_>>()[..] else { panic!("other entries are left") };
    assert_eq!(entry.instructions().filter(|it| it.opcode() == "exit").count(), 1);
    let accesses =
        entry.instructions().filter(|it| it.mnemonic == "ld.global.u32" || it.mnemonic == "st.shared.u32");
    let guards: HashSet<_> = accesses.map(|it| it.guard.map(|guard| guard.predicate)).collect();
    assert_eq!(guards, HashSet::from([Some("%klab_ok")]));
}
