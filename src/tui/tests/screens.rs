//! Snapshots of each pane and state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use insta::assert_snapshot;

use super::harness::{Harness, KERNEL, STEPS_AND_VARIANTS, WORKSPACE};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::lab::{Command, Event, Phase, Report};
use crate::outcome::{DeviceKind, OutputChange, VariantResult};
use crate::tui::panes::Pane;
use crate::tui::theme;

/// Returns a pane in each of its modes, one under another.
fn every_mode(harness: &mut Harness, pane: Pane) -> String {
    harness.press(&pane.number().to_string());
    let modes = (pane.spec().modes)(&harness.app).names.len();
    let draw_mode = |_| {
        let shown = harness.pane(pane);
        harness.press("v");
        shown
    };
    (0..modes).map(draw_mode).collect::<Vec<_>>().join("\n")
}

/// Returns a harness whose second run ended with this status.
fn after_run_with(outcome: Status) -> Harness {
    let mut harness = Harness::new();
    harness.outcome = outcome;
    harness.run();
    harness
}

#[test]
fn the_whole_screen_at_each_size() {
    let mut harness = Harness::new();
    harness.run().run();
    for (width, height) in [(60, 16), (80, 24), (120, 40), (200, 60)] {
        assert_snapshot!(format!("screen_{width}x{height}"), harness.sized(width, height).screen());
    }
    assert_snapshot!("screen_on_cpu", Harness::of(WORKSPACE, DeviceKind::Cpu).screen());
}

#[test]
fn each_state_is_unmistakable() {
    assert_snapshot!("state_wrong", after_run_with(Status::Failed).press("4 n").screen());
    assert_snapshot!("state_faulted", after_run_with(Status::Faulted).screen());
    let mut harness = Harness::new();
    assert_snapshot!(
        "state_invalid",
        harness.write("blur.yaml", &WORKSPACE.replace("32, tile", "33, 32")).run().screen()
    );

    let mut harness = Harness::new();
    harness.start();
    let mut headings = vec![harness.heading()];
    headings.push(harness.on_event(Event::Phase(Phase::Running(Some(0.4)))).heading());
    headings.push(harness.on_event(Event::Phase(Phase::Idle)).heading());
    headings.push(harness.press("b").run().on_event(Event::Phase(Phase::Timing)).heading());
    headings.push(harness.on_event(Event::Phase(Phase::Idle)).press("b p").heading());
    assert_snapshot!("state_building_running_cancelled_sampling_paused", headings.join("\n\n"));
}

#[test]
fn each_view_of_each_pane() {
    let mut harness = Harness::new();
    harness.run().run();
    for pane in [Pane::Launch, Pane::Timing, Pane::Occupancy] {
        assert_snapshot!(format!("pane_{}", pane.spec().name.to_lowercase()), every_mode(&mut harness, pane));
    }
    assert_snapshot!(
        "pane_buffers",
        every_mode(after_run_with(Status::Failed).press("4 i '88, 121' enter"), Pane::Buffers)
    );
}

#[test]
fn variants_and_steps_stand_side_by_side() {
    let mut harness = Harness::of(&format!("{WORKSPACE}{STEPS_AND_VARIANTS}"), DeviceKind::Cuda);
    assert_snapshot!("variants_and_steps", harness.sized(120, 30).press(". > 4 L 'after' enter").screen());
}

#[test]
fn any_rank_is_sliced_and_any_type_can_be_read() {
    let mut harness = Harness::of(&WORKSPACE.replace("[rows, 128]", "[3, 2, 16, 128]"), DeviceKind::Cuda);
    let sliced = harness.sized(120, 40).press("4 v v } } }").pane(Pane::Buffers);
    let turned =
        harness.press("x '0 down, axis 1' enter t 'f16' enter x '3 down, axis 0' enter").pane(Pane::Buffers);
    assert_snapshot!("buffer_slices", format!("{sliced}\n{turned}"));
}

#[test]
fn the_code_is_searched_and_compared_with_the_last_build() {
    let mut harness = Harness::new();
    let searched = harness.press("/ 'GLOBAL' enter n").pane(Pane::Code);
    let diff = harness.write("kernel.ptx", &KERNEL.replace("+4", "+8")).run().press("d").pane(Pane::Code);
    assert_snapshot!("pane_code", format!("{searched}\n{diff}"));
}

#[test]
fn a_profile_is_heat_in_the_margin() {
    assert_snapshot!("profile", Harness::new().sized(100, 20).press("P z").screen());
}

#[test]
fn the_log_is_bounded_and_keeps_control_characters_as_text() {
    let mut harness = Harness::new();
    harness.printed =
        "line\n".repeat(6000) + "\x1b[2Jred\x07\tand a line that is too long for the pane to hold";
    harness.run().on_event(Event::Log("ptxas info: 40 registers".into()));
    let end = harness.press("5").pane(Pane::Log);
    assert_snapshot!("pane_log", format!("{end}\n{}", harness.press("g").pane(Pane::Log)));
}

#[test]
fn each_overlay() {
    let overlays = [
        ("field_value", "enter '[16, tile * 2]'"),
        ("field_error", "enter '[32, tlie]'"),
        ("yaml_editor", "E end ← ← 'x'"),
        ("palette", ": 'mism'"),
        ("help", "?"),
        ("entries", "K"),
        ("prompt", "4 i '96, 0' enter"),
    ];
    for (name, keys) in overlays {
        assert_snapshot!(format!("overlay_{name}"), Harness::new().press(keys).screen());
    }
}

#[test]
fn a_wide_help_keeps_each_group_in_one_column() {
    assert_snapshot!("overlay_help_200x60", Harness::new().sized(200, 60).press("?").screen());
}

#[test]
fn every_pane_is_named_from_80_columns() {
    let mut harness = Harness::new();
    for (width, height) in [(80, 24), (80, 40), (99, 24), (100, 24), (120, 40), (200, 60)] {
        let screen = harness.sized(width, height).screen();
        for pane in Pane::ALL {
            assert!(screen.contains(&format!("{} {}", pane.number(), pane.spec().name)), "{screen}");
        }
    }
}

#[test]
fn a_long_error_takes_the_lines_that_its_help_leaves() {
    let mut harness = Harness::new();
    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    let message = format!("{}the end", "many words ".repeat(20));
    report.diagnostics.push(Diagnostic::error(Code::NoResult, message).help("the remedy"));
    report.status = Status::Invalid;
    let heading = harness.on_event(Event::Report(Arc::new(report))).heading();
    assert!(heading.contains("the end") && heading.contains("the remedy"), "{heading}");
}

#[test]
fn a_fast_cursor_keeps_one_question_in_flight() {
    let mut harness = Harness::new();
    harness.answers_previews = false;
    harness.sent.clear();
    harness.press("4 j j j v v j l l");
    assert!(matches!(harness.sent[..], [Command::Preview { .. }]), "{:?}", harness.sent);
}

#[test]
fn an_idle_screen_asks_for_nothing_and_sets_no_timer() {
    let mut harness = Harness::new();
    harness.sent.clear();
    harness.screen();
    assert!(harness.sent.is_empty() && harness.app.next_tick().is_none());
}

#[test]
fn hidden_panes_give_up_their_names_to_a_caption_and_can_still_be_clicked() {
    let mut harness = Harness::new();
    let top_edge = |harness: &mut Harness| harness.pane(Pane::Buffers).lines().next().unwrap().to_owned();
    assert!(top_edge(&mut harness).contains("4 Buffers  5 Log  6 Code"));
    let edge = top_edge(harness.press("4 v v i '88, 121' enter"));
    assert!(edge.contains("4 Buffers  5  6 ") && edge.contains(" [8"), "{edge}");
    let (column, row) = harness.find("Buffers  5  6");
    assert_eq!(harness.click(column + 12, row).app.focus(), Pane::Code);
    assert!(top_edge(harness.press("4 z")).ends_with("] ┓"));
    let edge = top_edge(after_run_with(Status::Faulted).press("4 z"));
    assert!(edge.contains(" stale "), "{edge}");
}

#[test]
fn a_long_expected_value_is_shown_whole_and_the_picture_keeps_its_size() {
    let mut harness = after_run_with(Status::Failed);
    let short = harness.press("4 i '0, 120' enter").pane(Pane::Buffers);
    let long = harness.press("i '88, 121' enter").pane(Pane::Buffers);
    let want = ((88.0f64 / 16.0).sin() * (121.0f64 / 24.0).cos()) as f32;
    assert!(long.contains(&format!("expected {want} ")), "{long}");
    let row_of = |pane: &str, text| pane.lines().position(|line| line.contains(text)).unwrap();
    assert_eq!(row_of(&short, "[0, 120] ="), row_of(&long, "[88, 121] ="));
}

#[test]
fn a_warning_is_no_error_and_a_notice_that_is_cut_says_so() {
    let mut harness = Harness::new();
    let help = format!("{}and reboot", "run klab as root, ".repeat(20));
    let denial = Diagnostic::warning(Code::CountersDenied, "there are no counters").help(help.clone());
    let footer = harness.on_event(Event::Notice(denial)).footer();
    assert_eq!(footer, " ! there are no counters; the Log (5) says what to do");
    assert!(harness.press("5").pane(Pane::Log).contains("reboot"));
    let error = Diagnostic::error(Code::CannotWrite, "cannot save").help(help);
    assert!(harness.on_event(Event::Notice(error)).footer().ends_with('…'));
}

/// Returns a harness whose second run was changed by `change` before the UI saw it.
fn after_changed_run(change: impl FnOnce(&mut VariantResult)) -> Harness {
    let mut harness = Harness::new();
    let mut report = Report::clone(harness.run().app.results.latest.as_ref().unwrap());
    report.number = harness.start();
    change(&mut report.results[0]);
    harness.on_event(Event::Report(Arc::new(report))).on_event(Event::Phase(Phase::Idle));
    harness
}

#[test]
fn a_change_in_time_is_not_shown_without_a_change_of_inputs() {
    let mut harness =
        after_changed_run(|result| result.contrast.as_mut().unwrap().output = OutputChange::NotComparable);
    let heading = harness.sized(60, 16).heading();
    assert!(heading.contains("faster than") && heading.contains("different inputs"), "{heading}");
}

#[test]
fn a_weak_check_is_not_green_in_the_log() {
    let mut harness = after_changed_run(|result| result.checks[0].weak = true);
    harness.app.color = true;
    let position = harness.press("5").find("! weak check  40.5");
    assert_eq!(harness.buffer()[position].fg, theme::WARNING);
}

#[test]
fn a_weak_variant_gets_no_tick() {
    let mut harness = Harness::of(&format!("{WORKSPACE}{STEPS_AND_VARIANTS}"), DeviceKind::Cpu);
    let mut report = Report::clone(harness.app.results.latest.as_ref().unwrap());
    report.number = harness.start();
    report.results[0].checks[0].weak = true;
    let timing = harness.on_event(Event::Report(Arc::new(report))).pane(Pane::Timing);
    assert!(["runs ✓ ! ", "! wide", "✓ narrow"].iter().all(|text| timing.contains(text)), "{timing}");
    assert!(harness.heading().contains("! wide"));
}

#[test]
fn the_launch_pane_gives_a_checks_real_rule_and_its_later_failure() {
    let mut harness = after_changed_run(|result| {
        result.checks[0].rel_l2_limit = Some(0.01);
        result.fail(Failure::failed(Diagnostic::error(Code::TimedRunDiffers, "a timed launch was wrong")));
    });
    let pane = harness.sized(200, 60).press("G k").pane(Pane::Launch);
    assert!(pane.contains("✗ passed only at first") && pane.contains("(rel_l2 1e-2)"), "{pane}");
}

#[test]
fn a_long_run_does_not_show_the_old_values_beside_the_new_text() {
    let mut harness = Harness::new();
    harness.write("blur.yaml", &WORKSPACE.replace("[4, cdiv", "[9, cdiv")).start();
    assert!(harness.pane(Pane::Launch).contains("4×12"));
    harness.app.tick(Instant::now() + Duration::from_secs(2));
    assert!(!harness.pane(Pane::Launch).contains("4×12"));
}
