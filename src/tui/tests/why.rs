//! Tests the sentence, the Why pane and the Stalls screen, on a cubin with made-up samples.

use std::sync::Arc;

use insta::assert_snapshot;

use super::harness::Harness;
use crate::blob::Blob;
use crate::diagnostic::{Code, Diagnostic, Place, Status};
use crate::kernel::sass::{self, Kind};
use crate::lab::{Command, Event, Phase, Probes, Report};
use crate::outcome::Counter::{DramThroughput, Instructions, SharedBankConflicts};
use crate::outcome::{Basis, Cause, Explanation, Figures, InstructionStalls, Reason, StallReason, Stalls};
use crate::tui::panes::Pane;

const CUBIN: &[u8] = include_bytes!("../../../tests/data/sass/kinds.cubin");
const CHANGE: &str = "Slower because shared-memory bank conflicts rose from 0 to 16.3 M, at kernel.ptx:13.";

fn stalls() -> Stalls {
    let code = sass::read(CUBIN, "kinds");
    let sampled = |(kind, reason, count)| {
        let at = code.instructions.iter().find(|instruction| instruction.kind == kind).unwrap();
        InstructionStalls {
            function: "kinds".into(),
            offset: at.offset.into(),
            source: at.source.clone(),
            ptx_line: at.ptx_line,
            samples: [(reason, count)].into_iter().collect(),
        }
    };
    let samples = [(Kind::Shared, StallReason::MioThrottle, 250), (Kind::Barrier, StallReason::Barrier, 750)];
    Stalls { instructions: samples.map(sampled).into(), cubin: Some(Blob::new(CUBIN)), ..Stalls::default() }
}

/// Returns a harness whose second run has settled, and is about to be explained.
fn settled() -> Harness {
    let mut harness = Harness::new();
    harness.app.options.probes = Probes::AUTOMATIC;
    harness.run().on_event(Event::Phase(Phase::Explaining));
    harness
}

fn explain(harness: &mut Harness, cause: Cause, is_partial: bool) -> &mut Harness {
    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    let figures = |conflicts, dram| Figures {
        counters: Some(
            [(SharedBankConflicts, conflicts), (DramThroughput, dram), (Instructions, 14e6)]
                .into_iter()
                .collect(),
        ),
        ..Figures::default()
    };
    let place = Some(Place::line(report.path.with_file_name("kernel.ptx").display().to_string(), 13));
    let words = "shared-memory bank conflicts rose from 0 to 16.3 M".into();
    report.results[0].launches[0].stalls = Some(stalls());
    report.results[0].explanation = Some(Explanation {
        change: Some(CHANGE.into()),
        limit: Some(
            "Limited by latency: no unit is over 41% busy, and 75% of warps are waiting at a barrier.".into(),
        ),
        reasons: vec![Reason { cause, basis: Basis::Counters, is_for_the_worse: true, words, place }],
        is_partial,
        figures: vec![Figures { stalls: Some(Arc::new(stalls())), ..figures(16.3e6, 41.0) }],
        baseline_figures: vec![figures(0.0, 84.0)],
        ..Explanation::default()
    });
    harness.on_event(Event::Explained(Arc::new(report)));
    if is_partial { harness } else { harness.on_event(Event::Phase(Phase::Idle)) }
}

#[test]
fn the_sentence_comes_without_moving_a_pane_and_a_symptom_waits_for_all_the_figures() {
    let mut harness = settled();
    assert!(harness.heading().contains("finding out why…"));
    let body = harness.app.layout.body;
    assert!(explain(&mut harness, Cause::Traffic, true).heading().contains("finding out why…"));
    assert!(explain(&mut harness, Cause::BankConflicts, true).heading().contains("Slower because"));
    assert_eq!(harness.app.layout.body, body);
    assert_snapshot!(
        "sentence_and_why_pane",
        explain(&mut harness, Cause::BankConflicts, false).press("8").screen()
    );
    assert!(harness.sized(110, 30).heading().contains(&format!("{CHANGE}\n  Limited by latency: no unit")));
    assert!(harness.sized(200, 60).heading().contains(&format!("{CHANGE} Limited by latency: no unit")));
}

#[test]
fn the_sentence_gives_way_to_a_problem_and_to_the_switch() {
    let mut harness = settled();
    explain(&mut harness, Cause::BankConflicts, false).press("X");
    assert!(harness.sent.iter().any(|sent| matches!(sent, Command::Probe(probes) if !probes.any())));
    assert!(!harness.heading().contains("Slower because"));
    harness.outcome = Status::Failed;
    explain(harness.press("X").run(), Cause::BankConflicts, false);
    assert!(!harness.heading().contains("Slower because"));
    assert!(harness.press("8").pane(Pane::Why).contains("Slower because"));
}

#[test]
fn enter_goes_to_the_line_of_the_sentence() {
    let mut harness = settled();
    explain(&mut harness, Cause::BankConflicts, false).press("8 enter");
    assert_eq!(harness.app.focus(), Pane::Code);
    assert!(harness.sized(200, 60).pane(Pane::Code).contains(" 13/"));

    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    let found = report.results[0].explanation.as_mut().unwrap();
    found.limit_place = found.reasons.remove(0).place.map(|place| Place::line(place.file, 11));
    harness.on_event(Event::Explained(Arc::new(report))).press("8 enter");
    assert!(harness.pane(Pane::Code).contains(" 11/"));
}

#[test]
fn the_stalls_screen_opens_at_the_hottest_line_if_it_lacks_the_named_one_and_matches_the_columns() {
    let mut harness = settled();
    assert!(harness.press("I").screen().contains("Waiting for the samples…"));
    explain(&mut harness, Cause::BankConflicts, false).sized(200, 60);
    let marked = |harness: &mut Harness, words: &str| harness.screen().matches(words).count();
    assert_eq!(marked(&mut harness, "█ 75% ›"), 3, "{}", harness.screen());
    assert!(harness.screen().contains("100% waiting for other warps at a barrier"));
    assert_eq!(marked(harness.press("→ n"), "25% ›"), 3, "{}", harness.screen());
    for (width, height) in [(40, 10), (80, 24), (164, 12)] {
        harness.sized(width, height).press("tab end pgup ↓ N home ← ← ← e").click(5, height - 4).screen();
    }
    assert!(!harness.press("esc").screen().contains("Stalls"));
}

#[test]
fn the_stalls_screen_goes_to_the_line_that_the_sentence_names_even_if_that_comes_later() {
    let name_line = |harness: &mut Harness| {
        let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
        report.results[0].explanation.as_mut().unwrap().reasons[0].place =
            stalls().instructions[0].source.clone();
        harness.on_event(Event::Explained(Arc::new(report)));
    };
    let is_at_cooler_line =
        |harness: &mut Harness| harness.screen().contains("100% queueing for shared memory");
    let mut harness = settled();
    assert!(!is_at_cooler_line(explain(&mut harness, Cause::BankConflicts, true).press("I")));
    name_line(&mut harness);
    assert!(is_at_cooler_line(&mut harness));
    assert!(!is_at_cooler_line(harness.press("N")), "the cursor is still the user's");
    assert!(is_at_cooler_line(harness.press("esc I")));
}

#[test]
fn a_cause_offers_its_views_and_the_why_pane_has_what_the_sentence_had_no_room_for() {
    let mut harness = settled();
    let footer = explain(&mut harness, Cause::BankConflicts, false).footer();
    assert!(footer.starts_with(" 8 why  I stalls "), "{footer}");
    assert!(harness.press("8").footer().starts_with(" I stalls "));
    let pane = harness.press("z").pane(Pane::Why);
    assert!(pane.contains("Limited by latency: no unit") && !pane.contains("Slower because"), "{pane}");
}

#[test]
fn missing_figures_are_a_sentence_and_the_key_that_it_offers_works() {
    let mut harness = settled();
    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    let missing = vec![Diagnostic::warning(Code::NoCounters, "there are no counters: no CUPTI")];
    report.results[0].explanation = Some(Explanation { missing, ..Explanation::default() });
    harness.on_event(Event::Explained(Arc::new(report))).on_event(Event::Phase(Phase::Idle));
    for key in ["8", "I"] {
        let screen = harness.press(key).screen();
        assert!(screen.contains("There are no counters: no CUPTI."), "{screen}");
    }
    harness.press("P");
    assert!(harness.app.overlays.is_empty() && harness.app.results.profile().is_some());
}
