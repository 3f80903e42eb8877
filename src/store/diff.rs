//! Compares two records: their settings, their source files, their times, their counters and their outputs.
//!
//! A *setting* is any short fact about a run, such as its device, a var or a launch's grid. In each pair of values
//! here, the old one comes first.

use std::collections::BTreeMap;
use std::time::Duration;

use super::LoadedRecord;
use super::record::{self, Record, TensorOrigin};
use crate::gpu::Dim3;
use crate::measure::Summary;
use crate::outcome::{Counters, Stalls};

/// The differences between two records.
pub struct Diff {
    pub labels: [String; 2],
    pub settings: Vec<Setting>,
    pub sources: Vec<Source>,
    pub times: Vec<Time>,
    pub profiled: Vec<Profiled>,
    pub outputs: Vec<Output>,
}

/// A setting that differs. Its value is `None` in a record that does not have it.
pub struct Setting {
    pub name: String,
    pub values: [Option<String>; 2],
}

/// A file that differs.
pub struct Source {
    pub path: String,
    /// The hunks of a unified diff, or `None` if the file is not text or its object is lost.
    pub hunks: Option<String>,
}

/// The times of one variant in both records.
pub struct Time {
    pub variant: Option<String>,
    pub summaries: [Option<Summary>; 2],
    /// Why the two times are not directly comparable, if they are not.
    pub caveat: Option<String>,
}

/// The counters and the stalls of one step in both records, of which at least one has some.
pub struct Profiled {
    pub variant: Option<String>,
    /// This counts from 0.
    pub step: usize,
    pub is_only_step: bool,
    pub counters: [Option<Counters>; 2],
    pub stalls: [Option<Stalls>; 2],
}

/// Whether one output buffer has the same contents in both records.
pub struct Output {
    pub variant: Option<String>,
    pub buffer: String,
    pub identical: bool,
}

impl Time {
    /// Returns the relative change of the median, such as -0.1 for a time that is 10% shorter.
    pub fn change(&self) -> Option<f64> {
        Some(self.summaries[1]?.median / self.summaries[0]?.median - 1.0).filter(|change| change.is_finite())
    }
}

impl Diff {
    pub fn between(old: &LoadedRecord, new: &LoadedRecord) -> Self {
        let _limit = old.memory_limit().or_else(|| new.memory_limit());
        let settings = differing(settings(&old.record), settings(&new.record));
        let source = |(path, [before, after]): (String, [Option<&record::File>; 2])| {
            let texts = file_text(old, before).zip(file_text(new, after));
            Source { path, hunks: texts.map(|(before, after)| unified_diff(before, after)) }
        };
        let pairs: Vec<_> = new
            .record
            .variants
            .iter()
            .filter_map(|after| Some([old.record.variant(after.name.as_deref())?, after]))
            .collect();
        Self {
            labels: [old.label.clone(), new.label.clone()],
            settings: settings.map(|(name, values)| Setting { name, values }).collect(),
            sources: differing(files(&old.record), files(&new.record)).map(source).collect(),
            times: pairs
                .iter()
                .filter_map(|pair| Time::between(*pair, [&old.record.device, &new.record.device]))
                .collect(),
            profiled: pairs.iter().copied().flat_map(profiled).collect(),
            outputs: pairs.into_iter().flat_map(outputs).collect(),
        }
    }
}

impl Time {
    /// Compares the times of one variant, or returns `None` if neither record timed it.
    pub fn between(pair: [&record::Variant; 2], devices: [&Option<record::Device>; 2]) -> Option<Self> {
        let [before, after] = pair.map(|variant| variant.timing.as_ref());
        if before.is_none() && after.is_none() {
            return None;
        }
        let [old_device, new_device] = devices.map(|device| device.as_ref().map(record::Device::title));
        let caveat = match (before, after) {
            _ if old_device != new_device => Some("the device differs".to_owned()),
            (Some(before), Some(after)) => before.differs_in_method(after),
            _ => None,
        };
        Some(Self {
            variant: pair[1].name.clone(),
            summaries: [before, after].map(|timing| timing?.summary()),
            caveat,
        })
    }
}

/// Pairs two lists of named values by name, and returns the pairs that differ, sorted by name.
fn differing<T: PartialEq>(
    old: Vec<(String, T)>,
    new: Vec<(String, T)>,
) -> impl Iterator<Item = (String, [Option<T>; 2])> {
    let mut both: BTreeMap<String, [Option<T>; 2]> = BTreeMap::new();
    for (side, values) in [old, new].into_iter().enumerate() {
        for (name, value) in values {
            both.entry(name).or_insert([None, None])[side] = Some(value);
        }
    }
    both.into_iter().filter(|(_, [before, after])| before != after)
}

fn files(record: &Record) -> Vec<(String, &record::File)> {
    record.files_on_disk().map(|file| (file.path.clone(), file)).collect()
}

/// Returns a file's text, or `None` if it is binary or its object is lost. An absent file counts as empty.
fn file_text<'a>(saved: &'a LoadedRecord, file: Option<&record::File>) -> Option<&'a str> {
    let Some(file) = file else { return Some("") };
    let bytes = saved.blobs.get(file.hash.0)?.bytes();
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn unified_diff(old: &str, new: &str) -> String {
    similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(old, new)
        .unified_diff()
        .to_string()
}

/// Returns the name and the value of each of a record's settings.
pub fn settings(record: &Record) -> Vec<(String, String)> {
    let mut all = vec![("status".to_owned(), record.status.to_string())];
    let mut add = |name: String, value: Option<String>| all.extend(value.map(|value| (name, value)));
    add("device".into(), record.device.as_ref().map(record::Device::title));
    add("driver".into(), record.device.as_ref().and_then(|device| device.driver.clone()));
    add("commit".into(), record.git_commit.as_ref().map(|commit| format!("{commit:.12}")));
    for tensor in &record.tensors {
        let name = match &tensor.from {
            TensorOrigin::File { path, key: None } => path.clone(),
            TensorOrigin::File { path, key: Some(key) } => format!("{path} {key}"),
            TensorOrigin::Command { output, .. } | TensorOrigin::Function { output, .. } => output.clone(),
        };
        add(format!("data {name}"), Some(format!("{:?}", tensor.hash.0)));
    }
    for variant in &record.variants {
        let scope = variant.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        for (name, value) in &variant.vars {
            add(format!("{scope}var {name}"), Some(value.clone()));
        }
        for (index, launch) in variant.launches.iter().enumerate() {
            let step =
                if variant.launches.len() > 1 { format!("step {} ", index + 1) } else { String::new() };
            for (name, value) in launch_settings(launch) {
                add(format!("{scope}{step}{name}"), value);
            }
        }
        for (index, group) in variant.groups.iter().enumerate() {
            let label =
                if variant.groups.len() > 1 { format!("group {}", index + 1) } else { "group".into() };
            add(format!("{scope}{label} rounds"), Some(group.rounds.to_string()));
            add(format!("{scope}{label} until"), group.until.clone());
        }
        for buffer in &variant.buffers {
            add(
                format!("{scope}buffer {}", buffer.name),
                Some(format!("{}{:?}", buffer.dtype, buffer.shape)),
            );
        }
        for check in &variant.checks {
            let verdict = match (check.passed, check.weak) {
                (true, false) => "passed".into(),
                (true, true) => "passed, but is weak".into(),
                (false, _) if check.failed == 0 => "failed".into(),
                (false, _) => format!("failed in {}", check.failed),
            };
            add(format!("{scope}check {}", check.buffer), Some(verdict));
        }
    }
    all
}

fn launch_settings(launch: &record::StoredLaunch) -> [(&'static str, Option<String>); 12] {
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let if_nonzero = |bytes: u32| (bytes > 0).then(|| bytes.to_string());
    [
        ("kernel", Some(launch.name.clone())),
        ("grid", Some(Dim3(launch.grid).to_string())),
        ("block", Some(Dim3(launch.block).to_string())),
        ("cluster", launch.cluster.map(|cluster| Dim3(cluster).to_string())),
        ("shared", if_nonzero(launch.shared)),
        ("carveout", number(launch.carveout.map(u32::from))),
        ("cooperative", launch.cooperative.then(|| "true".into())),
        ("args", Some(launch.args.join(", "))),
        ("registers", number(launch.registers)),
        ("spills", launch.spill_bytes.and_then(if_nonzero)),
        ("static shared", if_nonzero(launch.static_shared)),
        ("blocks/SM", number(Some(launch.blocks_per_sm))),
    ]
}

/// Pairs the steps of two variants by their position.
fn profiled([old, new]: [&record::Variant; 2]) -> impl Iterator<Item = Profiled> {
    let steps = old.launches.iter().zip(&new.launches).enumerate().map(|(step, (before, after))| Profiled {
        variant: new.name.clone(),
        step,
        is_only_step: old.launches.len() == 1 && new.launches.len() == 1,
        counters: [before, after].map(|launch| launch.counters.as_ref().map(Counters::from)),
        stalls: [before, after].map(|launch| launch.stalls.as_ref().map(Stalls::from)),
    });
    steps.filter(|step| step.counters.iter().any(Option::is_some) || step.stalls.iter().any(Option::is_some))
}

/// Compares each buffer that both variants have and that is an output in either.
fn outputs([old, new]: [&record::Variant; 2]) -> impl Iterator<Item = Output> {
    new.buffers.iter().filter_map(move |after| {
        let before = old.buffers.iter().find(|before| before.name == after.name)?;
        let identical =
            (&before.dtype, &before.shape, &before.digest) == (&after.dtype, &after.shape, &after.digest);
        (before.output || after.output).then(|| Output {
            variant: new.name.clone(),
            buffer: after.name.clone(),
            identical,
        })
    })
}
