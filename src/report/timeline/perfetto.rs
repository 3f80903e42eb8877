//! Writes timelines in Chrome's trace event format, which Perfetto opens.
//!
//! The format knows processes and their threads. Here a process is one picture, of a launch's SMs or of one block's
//! warps, and a thread is one of its rows.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{distortion, sampling, wait_name};
use crate::lab::Report;
use crate::outcome::{BlockDetail, BlockSpan, Timeline};
use crate::report::case::Case;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Trace {
    trace_events: Vec<Event>,
    display_time_unit: &'static str,
    #[serde(skip)]
    process: u32,
    #[serde(skip)]
    thread: u32,
}

/// Its times are in microseconds.
#[derive(Serialize)]
struct Event {
    name: String,
    /// This is `X` for a slice of time, and `M` for a name.
    ph: char,
    pid: u32,
    tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    ts: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    #[serde(skip_serializing_if = "Value::is_null")]
    args: Value,
}

/// Returns `None` if no launch has a timeline.
pub fn perfetto(reports: &[Report]) -> Option<String> {
    let mut launches = Vec::new();
    for case in reports.iter().flat_map(Case::all) {
        let Some((variant, result)) = case.variant_result else { continue };
        for (step, launch) in variant.steps.iter().zip(&result.launches) {
            // Perfetto shows only the first few words of a name, so the file comes last.
            let names = variant.name.iter().chain([&step.name]).cloned().chain([case.file()]);
            let title = Vec::from_iter(names).join(" · ");
            launches.extend(launch.timeline.as_deref().map(|timeline| (title, timeline)));
        }
    }
    (!launches.is_empty()).then(|| write(&launches))
}

fn write(launches: &[(String, &Timeline)]) -> String {
    let mut trace = Trace { display_time_unit: "ns", ..Trace::default() };
    for (title, timeline) in launches {
        for detail in &timeline.details {
            trace.add_warps(title, timeline, detail);
        }
        trace.add_sms(title, timeline);
    }
    serde_json::to_string(&trace).expect("a trace holds only text and numbers")
}

impl Trace {
    /// Slices on one row must not overlap, so an SM has a row for each block that it holds at one time.
    fn add_sms(&mut self, title: &str, timeline: &Timeline) {
        let notes = Vec::from_iter(sampling(timeline).into_iter().chain([distortion(&timeline.distortion)]));
        self.begin_process(format!("SMs · {title} ({})", notes.join("; ")));
        let mut blocks = Vec::from_iter(&timeline.blocks);
        blocks.sort_by_key(|block| (block.start_ns, block.end_ns));
        let mut sms: BTreeMap<u16, Vec<Vec<&BlockSpan>>> = BTreeMap::new();
        for block in blocks {
            let rows = sms.entry(block.sm).or_default();
            match rows.iter_mut().find(|row| row.last().is_some_and(|last| last.end_ns <= block.start_ns)) {
                Some(row) => row.push(block),
                None => rows.push(vec![block]),
            }
        }
        for (sm, rows) in sms {
            for row in rows {
                self.begin_thread(format!("SM {sm}"));
                for block in row {
                    self.add_slice(
                        format!("block {}", timeline.block_name(block)),
                        block.start_ns,
                        block.end_ns,
                    );
                }
            }
        }
    }

    /// The block is drawn at the time when it started among the SMs.
    fn add_warps(&mut self, title: &str, timeline: &Timeline, detail: &BlockDetail) {
        let block = &detail.block;
        let (choice, index) = (detail.choice.name(), timeline.block_name(block));
        self.begin_process(format!("{choice} block · {title} · block {index}"));
        let names = Vec::from_iter(timeline.waits.iter().map(wait_name));
        let at = |ns: u32| block.start_ns.saturating_add(ns);
        for (number, warp) in detail.warps.iter().enumerate() {
            self.begin_thread(format!("warp {number}"));
            self.add_slice(format!("warp {number}"), at(warp.start_ns), at(warp.end_ns));
            for interval in &warp.intervals {
                self.add_slice(
                    names[interval.wait as usize].clone(),
                    at(interval.start_ns),
                    at(interval.end_ns),
                );
            }
            if let Some(full) = warp.full_at_ns {
                self.add_slice("waits not recorded: the log is full".into(), at(full), at(warp.end_ns));
            }
        }
    }

    /// Processes and threads take their numbers from one series, as in Linux, because viewers join equal numbers.
    fn begin_process(&mut self, name: String) {
        self.thread += 1;
        self.process = self.thread;
        self.add_metadata("process_name", json!({"name": name}));
        self.add_metadata("process_sort_index", json!({"sort_index": self.process}));
    }

    fn begin_thread(&mut self, name: String) {
        self.thread += 1;
        self.add_metadata("thread_name", json!({"name": name}));
        self.add_metadata("thread_sort_index", json!({"sort_index": self.thread}));
    }

    fn add_metadata(&mut self, name: &str, args: Value) {
        let (pid, tid) = (self.process, self.thread);
        self.trace_events.push(Event { name: name.into(), ph: 'M', pid, tid, ts: None, dur: None, args });
    }

    fn add_slice(&mut self, name: String, start_ns: u32, end_ns: u32) {
        let (pid, tid) = (self.process, self.thread);
        let [ts, dur] = [start_ns, end_ns.saturating_sub(start_ns)].map(|ns| Some(f64::from(ns) / 1e3));
        self.trace_events.push(Event { name, ph: 'X', pid, tid, ts, dur, args: Value::Null });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marks::tests::simulated::{Simulation, starved_pipeline};

    #[test]
    fn every_block_and_wait_is_a_slice_and_slices_on_a_row_nest() {
        let crowded =
            Simulation { shared: 0, ..Simulation::new(5000, |block| 900 + block % 17 * 90) }.timeline();
        let pipeline = starved_pipeline();
        let text = write(&[("a \"b\"".into(), &pipeline), ("c".into(), &crowded)]);
        let trace: Value = serde_json::from_str(&text).unwrap();
        let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        let slices = Vec::from_iter(slices);
        let named = |start: &str| {
            slices.iter().filter(|slice| slice["name"].as_str().unwrap().starts_with(start)).count()
        };
        assert_eq!(
            (named("block "), named("warp "), named("mbarrier at gemm.cu:121")),
            (5304, 2 * 12, 2 * 8 * 16)
        );
        for row in slices.chunk_by(|a, b| a["tid"] == b["tid"]) {
            let mut open_ends: Vec<i64> = Vec::new();
            for slice in row {
                let [start, length] =
                    ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as i64);
                open_ends.retain(|&end| end > start);
                assert!(open_ends.iter().all(|&end| end >= start + length), "{slice}");
                assert!(
                    open_ends.is_empty() || !slice["name"].as_str().unwrap().starts_with("block"),
                    "{slice}"
                );
                open_ends.push(start + length);
            }
        }
    }
}
