//! Tests that the footer offers each view when it helps, in 80 columns.

use std::sync::Arc;

use insta::assert_snapshot;

use super::harness::{Harness, STEPS_AND_VARIANTS, WORKSPACE};
use crate::diagnostic::{Place, Status};
use crate::lab::{Command, Event, Report};
use crate::outcome::{DeviceKind, Question, Subject};

fn after(outcome: Status, more_yaml: &str) -> Harness {
    let mut harness = Harness::of(&format!("{WORKSPACE}{more_yaml}"), DeviceKind::Cuda);
    harness.outcome = outcome;
    harness.run();
    harness
}

#[test]
fn the_footer_starts_with_the_keys_that_suit_the_run() {
    let cases = [
        ("correct", Status::Passed, "", ""),
        ("correct, in Buffers", Status::Passed, "", "4"),
        ("correct, in an empty Timeline", Status::Passed, "", "7"),
        ("verifying", Status::Passed, "", "F"),
        ("with a sweep", Status::Passed, "sweep: {over: {tile: [4, 8]}}", ""),
        ("with variants", Status::Passed, STEPS_AND_VARIANTS, ""),
        ("wrong", Status::Failed, "", ""),
        ("wrong, in Buffers", Status::Failed, "", "4"),
        ("wrong, with the sanitizer", Status::Failed, "", "S"),
        ("faulted", Status::Faulted, "", ""),
        ("invalid", Status::Passed, "blok: 1", ""),
    ];
    let footers = cases.map(|(name, outcome, more_yaml, keys)| {
        format!("{name}\n{}", after(outcome, more_yaml).press(keys).footer())
    });
    assert_snapshot!("footers", footers.join("\n"));
}

#[test]
fn one_key_traces_the_first_wrong_element_or_else_the_cursors() {
    let traced = |harness: &mut Harness| {
        harness.sent.iter().find_map(|sent| match sent {
            Command::Inquire { question: Question::Trace(query), .. } => match query.subject {
                Subject::Element { index, .. } => Some(index),
                _ => None,
            },
            _ => None,
        })
    };
    let mut wrong = after(Status::Failed, "");
    let by_steps = traced(after(Status::Failed, "").press("! enter"));
    assert!(by_steps.is_some_and(|index| index > 0));
    assert_eq!(traced(wrong.press("4 ] 6 O")), by_steps);
    assert_eq!(traced(after(Status::Passed, "").press("4 i '1, 2' enter 1 O")), Some(130));
}

#[test]
fn a_fault_that_a_gpu_does_not_locate_offers_the_ways_to_find_its_line() {
    let mut harness = after(Status::Faulted, "");
    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    report.number = harness.start();
    report.results[0].diagnostics[0].place = Some(Place::line(report.path.display().to_string(), 2));
    let footer = harness.on_event(Event::Report(Arc::new(report))).footer();
    assert!(footer.starts_with(" W find the line  S sanitizer ") && !footer.contains('!'), "{footer}");
}
