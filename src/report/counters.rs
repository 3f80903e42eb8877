//! Presents hardware counters and stalls as rows of text, alone or beside a baseline's.

use super::words;
use crate::outcome::{Counter, Counters, Samples, StallReason, Stalls, Unit};
use crate::text;

/// A share or a percentage that moves by less than this is not worth a line of a diff.
const NOTABLE_CHANGE: f64 = 0.03;

pub const NO_SAMPLES: &str = "no samples: the launch may be too short to sample";

/// Returns a row for each counter that either launch has: its label, its value, the baseline's, and the change. With no
/// baseline, the last two are empty. Kinds of arithmetic that neither launch does are left out.
pub fn rows(counters: &Counters, baseline: Option<&Counters>) -> Vec<[String; 4]> {
    Counter::ALL.iter().filter_map(|&counter| row(counter, counters, baseline)).collect()
}

/// Returns those of `rows` whose counter has `changed`.
pub fn changed_rows(counters: &Counters, baseline: &Counters) -> Vec<[String; 4]> {
    changed(counters, baseline)
        .into_iter()
        .filter_map(|counter| row(counter, counters, Some(baseline)))
        .collect()
}

/// Lists the counters that both launches have, and in which they differ by more than noise.
pub(super) fn changed(counters: &Counters, baseline: &Counters) -> Vec<Counter> {
    let has_changed = |&counter: &Counter| match (counters.get(counter), baseline.get(counter)) {
        (Some(new), Some(old)) if counter.unit() == Unit::Percent => {
            (new - old).abs() > 100.0 * NOTABLE_CHANGE
        }
        (Some(new), Some(old)) => (new - old).abs() > old * NOTABLE_CHANGE,
        _ => false,
    };
    Counter::ALL.iter().copied().filter(has_changed).collect()
}

pub(super) fn row(counter: Counter, counters: &Counters, baseline: Option<&Counters>) -> Option<[String; 4]> {
    let values = [counters.get(counter), baseline.and_then(|baseline| baseline.get(counter))];
    if !values.iter().flatten().any(|&value| value > 0.0 || !counter.is_arithmetic()) {
        return None;
    }
    let [new, old] = values.map(|value| value.map_or("–".into(), |value| counter.format(value)));
    let change = match values {
        [Some(new), Some(old)] => change(counter, new, old),
        _ => String::new(),
    };
    Some([counter.label().into(), new, if baseline.is_some() { old } else { String::new() }, change])
}

/// Describes a change: in points for a percentage, as a factor if it is large, and not at all from zero.
fn change(counter: Counter, new: f64, old: f64) -> String {
    if counter.format(new) == counter.format(old) {
        String::new()
    } else if counter.unit() == Unit::Percent {
        format!("{:+.1} points", new - old)
    } else if old == 0.0 {
        String::new()
    } else if new >= 2.0 * old {
        format!("×{}", text::significant(new / old))
    } else {
        format!("{:+.1}%", (new / old - 1.0) * 100.0)
    }
}

/// Returns a row for each of the `count` lines with the most samples: its place, its share of all the samples, and
/// what its warps mostly did. They are lines of the source, or else of the PTX, or else instructions.
pub fn hottest_lines(stalls: &Stalls, count: usize) -> Vec<[String; 3]> {
    let mut lines = Vec::from_iter(
        stalls.by_source_line().into_iter().map(|(place, samples)| (place.to_string(), samples)),
    );
    if lines.is_empty() {
        lines.extend(
            stalls.by_ptx_line().into_iter().map(|(line, samples)| (format!("PTX line {line}"), samples)),
        );
    }
    if lines.is_empty() {
        let instructions = stalls.instructions.iter();
        lines
            .extend(instructions.map(|at| (format!("{}+{:#x}", at.function, at.offset), at.samples.clone())));
    }
    lines.sort_by_key(|(_, samples)| std::cmp::Reverse(samples.total()));
    let total = stalls.total().total() as f64;
    let row = |(place, samples): (String, Samples)| {
        let state = samples.leading().map_or("not stalled", |(reason, _)| reason.plain_words());
        [place, words::percent(samples.total() as f64 / total), state.into()]
    };
    lines.into_iter().take(count).map(row).collect()
}

/// Returns a row for each state whose share of the samples changed notably: its words, the old share and the new.
pub fn changed_stalls(stalls: &Stalls, baseline: &Stalls) -> Vec<[String; 3]> {
    let totals = [baseline.total(), stalls.total()];
    if totals.iter().any(|samples| samples.total() == 0) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for &reason in StallReason::ALL {
        let [old, new] = totals.each_ref().map(|samples| samples.get(reason) as f64 / samples.total() as f64);
        if (new - old).abs() > NOTABLE_CHANGE {
            rows.push([format!("warps {}", reason.plain_words()), words::percent(old), words::percent(new)]);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Counter::*;

    #[test]
    fn a_row_shows_what_is_absent_as_absent() {
        let old = Counters::from_iter([
            (IssueRate, 50.0),
            (L2Bytes, 1024.0),
            (SharedBankConflicts, 0.0),
            (F64Flops, 0.0),
        ]);
        let new = Counters::from_iter([(IssueRate, 51.0), (SharedBankConflicts, 16e6), (F64Flops, 0.0)]);
        let conflicts = ["shared-memory bank conflicts", "16.0 M", "0", ""];
        assert_eq!(
            rows(&new, Some(&old)),
            [["issue rate", "51.0%", "50.0%", "+1.0 points"], ["L2 traffic", "–", "1 KiB", ""], conflicts]
        );
        assert_eq!(changed_rows(&new, &old), [conflicts]);
        assert_eq!(rows(&new, None)[0], ["issue rate", "51.0%", "", ""]);
    }
}
