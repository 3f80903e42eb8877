//! Presents records as text: a row of the history, one record, the differences between two, and a replay. The
//! command line and the UI show the same lines.

use super::counters;
use super::words::{self, with_variant_name};
use crate::diagnostic::Status;
use crate::lab::{Agreement, Replayed, Report};
use crate::outcome::Counters;
use crate::store::diff::{self, Diff, Profiled, Time};
use crate::store::record::Record;
use crate::store::{HistoryEntry, Label, LoadedRecord};
use crate::text;

pub const ENTRY_HEADINGS: [&str; 7] = ["run", "when (UTC)", "status", "time", "commit", "name", "note"];

/// Returns the cells of one row of the history, in the order of `ENTRY_HEADINGS`.
pub fn entry(entry: &HistoryEntry) -> [String; 7] {
    [
        entry.id.to_string(),
        plain_time(&entry.time),
        entry.status.to_string(),
        entry.median_us.map_or("–".into(), text::microseconds),
        entry.git_commit.as_ref().map_or("–".into(), |commit| format!("{commit:.8}")),
        entry.label.name.clone().unwrap_or_default(),
        entry.label.note.clone().unwrap_or_default().replace('\n', " "),
    ]
}

/// Turns an RFC 3339 time into the form `2025-01-31 12:00:00`.
fn plain_time(time: &str) -> String {
    time.replace('T', " ").replace('Z', "")
}

/// Describes one record: its label, settings, times, files, errors and counters.
pub fn record(id: u64, record: &Record, label: &Label) -> Vec<String> {
    let mut rows = vec![(
        "run".to_owned(),
        format!("{id}, of {}, at {} UTC", record.workspace.path, plain_time(&record.time)),
    )];
    let labels = [("name", &label.name), ("note", &label.note)];
    rows.extend(labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))));
    rows.extend(diff::settings(record));
    let mut counted = Vec::new();
    for variant in &record.variants {
        if let Some(timing) = &variant.timing
            && let Some(summary) = timing.summary()
        {
            let time = format!("{} ({}, {} L2)", words::time(&summary), timing.method, timing.cache);
            rows.push((with_variant_name(variant.name.as_deref(), "time"), time));
        }
        for (step, launch) in variant.launches.iter().enumerate() {
            let Some(stored) = &launch.counters else { continue };
            let scope = step_scope(step, variant.launches.len() == 1);
            for [label, value, ..] in counters::rows(&Counters::from(stored), None) {
                counted.push([with_variant_name(variant.name.as_deref(), &format!("{scope}{label}")), value]);
            }
        }
    }
    rows.extend(record.files_on_disk().map(|file| ("file".into(), file.path.clone())));
    let problems = record.problems.iter().chain(record.variants.iter().flat_map(|variant| &variant.problems));
    rows.extend(problems.map(|problem| ("problem".into(), problem.clone())));
    // The counters are aligned apart, because their long labels would push the settings off a narrow screen.
    [text::columns(&Vec::from_iter(rows.into_iter().map(<[String; 2]>::from))), text::columns(&counted)]
        .concat()
}

/// Describes how two records differ. Only the lines of a source's diff start with `+`, `-` or `@@`, so a caller can
/// colour by that.
pub fn diff(diff: &Diff) -> Vec<String> {
    let [old, new] = &diff.labels;
    let mut rows: Vec<[String; 2]> = Vec::new();
    rows.extend(
        diff.times.iter().map(|time| [with_variant_name(time.variant.as_deref(), "time"), time_change(time)]),
    );
    for output in &diff.outputs {
        let name = with_variant_name(output.variant.as_deref(), &format!("output {}", output.buffer));
        rows.push([name, if output.identical { "identical" } else { "differs" }.into()]);
    }
    for setting in &diff.settings {
        rows.push([
            setting.name.clone(),
            setting.values.each_ref().map(|value| value.as_deref().unwrap_or("–")).join(" → "),
        ]);
    }
    rows.extend(diff.profiled.iter().flat_map(counter_changes));
    let mut lines = vec![format!("From {old} to {new}")];
    lines.extend(text::columns(&rows).into_iter().map(|row| format!("  {row}")));
    if diff.settings.is_empty() && diff.sources.is_empty() {
        lines.push("  the same settings and sources".into());
    }
    for source in &diff.sources {
        lines.extend([
            String::new(),
            format!("--- {} ({old})", source.path),
            format!("+++ {} ({new})", source.path),
        ]);
        lines.extend(
            source.hunks.as_deref().unwrap_or(" they differ, and not as text").lines().map(String::from),
        );
    }
    lines
}

/// Returns a row for each counter and each kind of stall that differs by more than noise.
fn counter_changes(step: &Profiled) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    match &step.counters {
        [Some(old), Some(new)] => {
            for [label, new, old, change] in counters::changed_rows(new, old) {
                let change = if change.is_empty() { change } else { format!(", {change}") };
                rows.push((label, format!("{old} → {new}{change}")));
            }
            if rows.is_empty() {
                rows.push(("counters".into(), "about the same".into()));
            }
        }
        [Some(_), None] => rows.push(("counters".into(), "measured → not measured".into())),
        [None, Some(_)] => rows.push(("counters".into(), "not measured → measured".into())),
        [None, None] => {}
    }
    if let [Some(old), Some(new)] = &step.stalls {
        let changed = counters::changed_stalls(new, old).into_iter();
        rows.extend(changed.map(|[state, old, new]| (state, format!("{old} → {new}"))));
    }
    let scope = step_scope(step.step, step.is_only_step);
    let named =
        |(label, values)| [with_variant_name(step.variant.as_deref(), &format!("{scope}{label}")), values];
    rows.into_iter().map(named).collect()
}

/// Returns the words that put a row under a step, which counts from 0.
fn step_scope(step: usize, is_only_step: bool) -> String {
    if is_only_step { String::new() } else { format!("step {} ", step + 1) }
}

fn time_change(time: &Time) -> String {
    let both =
        time.summaries.map(|summary| summary.map_or("not timed".into(), |summary| words::time(&summary)));
    let change = time.change().map(|change| format!(", {:+.1}%", change * 100.0)).unwrap_or_default();
    let caveat = time.caveat.as_ref().map(|caveat| format!(" ({caveat})")).unwrap_or_default();
    format!("{}{change}{caveat}", both.join(" → "))
}

/// Describes how a replay compares with the record that it repeats.
pub fn replay(saved: &LoadedRecord, report: &Report, replayed: &[Replayed]) -> Vec<String> {
    let saved_device = saved.record.device.as_ref().map(|device| device.title());
    let device = report.device.as_ref().map(words::device);
    let caveat = if saved_device == device { "" } else { "; the device differs" };
    let origin = format!(
        "{} UTC on {}{caveat}",
        plain_time(&saved.record.time),
        saved_device.unwrap_or("no device".into())
    );
    let mut lines = vec![format!("saved    {origin}")];
    for ((variant, result), replayed) in report.variants().zip(replayed) {
        let mut add = |name: &str, words: &str| {
            lines.push(format!("{name:9}{}", with_variant_name(variant.name.as_deref(), words)))
        };
        if replayed.saved_status != Status::Passed.into() || result.status != Status::Passed {
            add("status", &format!("{} when saved, and {} now", replayed.saved_status, result.status.name()));
        }
        for (buffer, agreement) in &replayed.outputs {
            let words = match agreement {
                Agreement::Identical => "matches bit for bit".into(),
                Agreement::WithinTolerance(error) => {
                    format!("matches within tolerance, largest difference {error:.2e}")
                }
                Agreement::Differs => "differs".into(),
            };
            add("output", &format!("{buffer} {words}"));
        }
        if let Some(time) = &replayed.time {
            add("time", &time_change(time));
        }
    }
    lines
}
