//! Tests of the Tune overlay, on a made-up sweep.

use std::sync::Arc;
use std::time::Duration;

use insta::assert_snapshot;

use super::fixtures;
use super::harness::{Harness, WORKSPACE};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::lab::Command;
use crate::measure::Summary;
use crate::outcome::Assurance;
use crate::outcome::DeviceKind;
use crate::plan::{Cache, Method};
use crate::tui::overlays::tune::Tune;
use crate::tune::{Finding, Ranking, Results, Row, Space, Standing, State, Strategy, Time};
use crate::workspace::{self, Problems, Source};

const SWEEP: &str = "sweep: {over: {rows: [96, 192, 768], tile: [2, 4, 8], lanes: [1, 2]}, per: [rows]}\n";

/// Opens the overlay on a sweep whose best tile is 2, 4 and 8 at the three sizes, with one lane. The largest
/// tile is wrong with two lanes.
fn swept(state: State) -> Harness {
    let text = WORKSPACE.replace("tile: 8", "tile: 8, lanes: 2") + SWEEP;
    let workspace = workspace::read(&Source::new("w", &text), &mut Problems::default()).unwrap();
    let space = Space::new(&workspace, workspace.sweep.as_ref().unwrap(), &[]).unwrap();
    let mut ranking = Ranking::new(fixtures::device(DeviceKind::Cuda));
    for (group, tile, lanes) in (0..18usize).map(|n| (n / 6, n / 2 % 3, n % 2)) {
        let loss = tile.abs_diff(group) * 3 + lanes;
        let summary = Summary::of(&[((10 + loss) << (2 * group)) as f64]).unwrap();
        let time = Some(Time { summary, samples: 24, method: Method::Cupti, cache: Cache::Cold });
        let finding = match (tile, lanes) {
            (2, 1) => Failure::failed(Diagnostic::error(Code::WrongResult, "`out` is wrong")).into(),
            _ => Finding {
                assurance: Assurance::Checked,
                time,
                registers: Some(30 - tile as u32),
                ..Finding::default()
            },
        };
        let standing = (loss == 0 && state == State::Complete).then_some(Standing::Winner);
        let choices = vec![group, tile, lanes];
        ranking.rows.push(Row {
            group,
            choices,
            finding,
            dropped: false,
            reused: false,
            via: None,
            standing,
        });
    }
    let rankings = vec![ranking];
    let time_left = Some(Duration::from_secs(75));
    let results = Results {
        state,
        rankings,
        progress: 0.4,
        time_left,
        ..Results::new(Arc::new(space), Strategy::Exhaustive)
    };
    let mut harness = Harness::of(&text, DeviceKind::Cuda);
    harness.app.open(Tune::new(results, None));
    harness
}

#[test]
fn the_table_the_heatmap_and_the_sizes() {
    let mut harness = swept(State::Complete);
    assert_snapshot!(["", "v ↓", "v"].map(|keys| harness.press(keys).screen()).join("\n"));
    assert!(swept(State::Running).screen().contains("40%  1m 15s left  15 correct, 3 wrong"));
}

#[test]
fn a_narrow_table_keeps_its_times_and_results() {
    let screen = swept(State::Complete).sized(44, 20).screen();
    assert!(screen.contains("▸ ★ winner   10.0 µs ±0.0%  96") && screen.contains("24 samples"), "{screen}");
}

#[test]
fn the_last_heading_is_shortened_before_it_is_cut() {
    let mut harness = swept(State::Complete);
    for width in 68..=90 {
        let screen = harness.sized(width, 24).screen();
        let headings = screen.lines().find(|line| line.contains("regs")).unwrap();
        assert!(headings.contains(" occ") && !headings.contains('…'), "{screen}");
    }
}

#[test]
fn a_click_turns_to_a_view() {
    let mut harness = swept(State::Complete);
    let (column, row) = harness.find("heatmap");
    assert!(harness.click(column, row).screen().contains("lanes ╲ tile"));
}

#[test]
fn any_column_sorts_and_a_row_without_a_time_stays_last() {
    let first = |keys: &str| {
        let screen = swept(State::Complete).press(keys).screen();
        let line = screen.lines().find(|line| line.contains('▸')).unwrap().to_owned();
        line.split_whitespace().skip(2).take(3).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(["s r", "s s r", "s s s s r", "←  ← "].map(first), ["768 8 1", "96 8 1", "768 2 2", "96 8 1"]);
}

#[test]
fn one_key_writes_the_winner_at_the_selected_size() {
    let mut harness = swept(State::Complete);
    assert!(
        harness.press("j j j j j j j w").workspace().contains("{rows: 192, tile: 4, lanes: 1}  # keep me")
    );
    assert!(harness.press("enter").workspace().contains("{rows: 192, tile: 4, lanes: 2}"));
    assert!(harness.press("G enter").screen().contains("only a configuration that passed"));
    assert!(!swept(State::Stopped).footer().contains("write winner"));
    assert!(swept(State::Running).press("w").screen().contains("no winner is named"));
    harness.press("esc");
    assert!(harness.sent.windows(2).any(|pair| matches!(pair, [Command::Rerun, Command::Pause(false)])));
}

#[test]
fn an_export_never_replaces_a_file() {
    let mut harness = swept(State::Complete);
    let path = harness.press("e enter").app.file.as_ref().unwrap().path.with_extension("csv");
    assert_eq!(std::fs::read_to_string(path).unwrap().lines().count(), 19);
    assert!(harness.press("e enter").screen().contains("exists"));
}

#[test]
fn no_size_of_terminal_or_key_breaks_it() {
    for (width, height) in [(40, 10), (41, 12), (60, 14), (250, 70)] {
        let mut harness = swept(State::Complete);
        for key in "G v x y → ↓ pgdn x v x x x d k g v r".split(' ') {
            assert_eq!(
                harness.sized(width, height).press(key).screen().split('\n').count(),
                usize::from(height)
            );
        }
    }
    assert!(Harness::new().press("T").screen().contains("no `sweep`"));
}
