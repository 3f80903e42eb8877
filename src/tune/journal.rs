//! Writes each finding of a sweep to disk as it comes, one JSON line each, so that a later sweep can resume. A
//! finding is looked up by a hash of its plan and its device. No plan says which files a judge opens, so the journal
//! keeps those too, and a finding that a judge had a part in holds only while they and the environment are
//! unchanged.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Finding;
use crate::blob::ContentId;
use crate::cache;
use crate::dependencies::Dependencies;
use crate::outcome::DeviceInfo;
use crate::plan::{Check, Group, Plan, Step, StepKind, Variant};
use crate::shell;

/// This limits the journals of all workspaces together. A journal that exceeds it alone starts afresh.
const MAX_BYTES: u64 = 256 << 20;

/// What opening a journal does with the findings of earlier sweeps.
#[derive(Clone, Copy, PartialEq)]
pub enum EarlierFindings {
    Reuse,
    Forget,
}

/// The findings of earlier sweeps of one workspace, and the file that new ones are appended to.
pub struct Journal {
    file: io::Result<File>,
    /// These are the entries of earlier sweeps, oldest first.
    entries: Vec<Entry>,
    by_key: HashMap<String, usize>,
    /// The ids of the earlier `JudgeFiles` that are unchanged.
    unchanged: HashSet<String>,
    /// The ids of the `JudgeFiles` that the file has.
    written: Mutex<HashSet<String>>,
}

/// The line of one finding.
#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    device: String,
    /// The configuration's value in each column, as shown.
    values: Vec<String>,
    finding: Finding,
    /// The id of what its judges used, if any ran.
    judge_files: Option<String>,
}

/// The line that lists what some judges used. It is long, so the findings that have the same list share it.
#[derive(Serialize, Deserialize)]
struct JudgeFiles {
    id: String,
    used: Dependencies,
    environment: ContentId,
}

impl Journal {
    /// Opens a workspace's journal under `cache`. A journal that cannot be opened is empty, and `append` reports
    /// why.
    pub fn open(cache: Option<&Path>, workspace: &Path, earlier: EarlierFindings) -> Self {
        let (file, bytes) = match open_file(cache, workspace, earlier) {
            Ok((file, bytes)) => (Ok(file), bytes),
            Err(error) => (Err(error), Vec::new()),
        };
        // A line that does not parse is skipped, so its configuration is tried again.
        let (mut entries, mut unchanged, mut written) = (Vec::<Entry>::new(), HashSet::new(), HashSet::new());
        for line in bytes.split(|&byte| byte == b'\n') {
            if let Ok(entry) = serde_json::from_slice(line) {
                entries.push(entry);
            } else if let Ok(JudgeFiles { id, used, environment }) = serde_json::from_slice(line) {
                if environment == shell::environment_id() && used.allow_reuse() {
                    unchanged.insert(id.clone());
                }
                written.insert(id);
            }
        }
        let by_key = entries.iter().enumerate().map(|(index, entry)| (entry.key.clone(), index)).collect();
        Self { file, entries, by_key, unchanged, written: Mutex::new(written) }
    }

    pub fn find(&self, key: ContentId) -> Option<&Finding> {
        let entry = &self.entries[*self.by_key.get(&key.to_string())?];
        let holds = entry.judge_files.as_ref().is_none_or(|id| self.unchanged.contains(id));
        holds.then_some(&entry.finding)
    }

    /// Returns the values that earlier sweeps tried on this device, the latest first.
    pub fn tried_on(&self, device: &DeviceInfo) -> impl Iterator<Item = &[String]> {
        self.entries.iter().rev().filter(|entry| entry.device == device.name).map(|entry| &entry.values[..])
    }

    /// Appends a finding with what its judges used, or returns why it could not.
    pub fn append(
        &self,
        key: ContentId,
        device: &DeviceInfo,
        values: Vec<String>,
        finding: &Finding,
        used_by_judges: Option<&Dependencies>,
    ) -> Result<(), String> {
        let judge_files = used_by_judges.map(|used| self.append_judge_files(used)).transpose()?;
        let (key, device) = (key.to_string(), device.name.clone());
        self.append_line(&Entry { key, device, values, finding: finding.clone(), judge_files })
    }

    /// Appends a list unless the file has it, and returns its id.
    fn append_judge_files(&self, used: &Dependencies) -> Result<String, String> {
        // A list with gaps allows no reuse, and may differ at every call, so only the reason is kept.
        let used = match &used.incomplete {
            Some(reason) => Dependencies { incomplete: Some(reason.clone()), ..Dependencies::default() },
            None => used.clone(),
        };
        let environment = shell::environment_id();
        let text = serde_json::to_vec(&(&used, environment)).map_err(|error| error.to_string())?;
        let id = ContentId::of(&text).to_string();
        if self.written.lock().insert(id.clone()) {
            self.append_line(&JudgeFiles { id: id.clone(), used, environment })?;
        }
        Ok(id)
    }

    fn append_line(&self, value: &impl Serialize) -> Result<(), String> {
        let line = serde_json::to_string(value).map_err(|error| error.to_string())? + "\n";
        let mut file = self.file.as_ref().map_err(io::Error::to_string)?;
        file.write_all(line.as_bytes()).map_err(|error| error.to_string())
    }
}

/// Returns the journal's file, ready for appending, and what it holds.
fn open_file(
    cache: Option<&Path>,
    workspace: &Path,
    earlier: EarlierFindings,
) -> io::Result<(File, Vec<u8>)> {
    let folder = cache.ok_or(io::Error::other("there is no cache folder"))?.join("sweeps");
    fs::create_dir_all(&folder)?;
    cache::trim(&folder, MAX_BYTES);
    let name = ContentId::of(workspace.canonicalize().unwrap_or_default().as_os_str().as_encoded_bytes());
    let path = folder.join(format!("{name}.jsonl"));
    let mut file = File::options().create(true).append(true).open(&path)?;
    if earlier == EarlierFindings::Forget {
        file.set_len(0)?;
    }
    let bytes = fs::read(&path)?;
    // A killed sweep may have left half a line.
    file.write_all(b"\n")?;
    Ok((file, bytes))
}

/// Hashes all that a finding depends on: the machine code, launches, inputs, checks, device and driver. Line
/// numbers are left out, so that moving text in a workspace keeps its findings.
pub fn key(plan: &Plan, reference: Option<&Variant>, device: &DeviceInfo) -> ContentId {
    let variants: Vec<_> = plan.variants.iter().chain(reference).map(variant_hash).collect();
    let device = (device.kind, &device.name, &device.gpu, &device.driver);
    ContentId::of_value(&(env!("CARGO_PKG_VERSION"), variants, plan.timing, device))
}

/// Hashes the parts of a variant that can change its finding. Every field is named, so that a new one cannot be
/// left out by accident.
fn variant_hash(variant: &Variant) -> ContentId {
    let Variant {
        allocations,
        buffers,
        steps,
        rival,
        groups,
        checks,
        work,
        timeout,
        name: _,
        vars: _,
        streams: _,
        allow: _,
        is_untrusted: _,
        gemms: _,
    } = variant;
    let buffers = buffers
        .iter()
        .map(|buffer| (&buffer.element, &buffer.shape, &buffer.strides, buffer.slice, buffer.access));
    ContentId::of_value(&(
        Vec::from_iter(steps.iter().map(step_hash)),
        rival.as_ref().map(|rival| (&rival.outputs, rival.recording.as_ref().ok())),
        Vec::from_iter(groups.iter().map(Group::identity)),
        Vec::from_iter(allocations.iter().map(|allocation| allocation.key)),
        Vec::from_iter(buffers),
        Vec::from_iter(checks.iter().map(check_hash)),
        (work, timeout),
    ))
}

fn step_hash(step: &Step) -> ContentId {
    let Step {
        kind,
        geometry,
        late_grid,
        params,
        patches,
        later_rounds,
        globals,
        global_outputs,
        stream,
        repeat,
        zero,
        name: _,
        args: _,
        place: _,
        grid_place: _,
        block_place: _,
    } = step;
    let operands = match kind {
        StepKind::Kernel { .. } => None,
        StepKind::LibraryCall(call) => Some(ContentId::of_value(call)),
        StepKind::Plugin { operands, .. } => Some(ContentId::of_value(operands)),
    };
    let code = (step.image().map(|image| image.code), step.symbol(), operands);
    let launch = (geometry, late_grid, params, patches, later_rounds);
    ContentId::of_value(&(code, launch, globals, global_outputs, stream, repeat, zero))
}

fn check_hash(check: &Check) -> ContentId {
    // The key covers the expected values.
    let Check { buffer, key, tolerance, default_tolerance, rel_l2, any_order, count, expected: _, place: _ } =
        check;
    ContentId::of_value(&(buffer, key, tolerance, default_tolerance, rel_l2, any_order, count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Status;
    use crate::gpu::Gpu;
    use crate::outcome::DeviceKind;

    #[test]
    fn findings_outlast_a_half_written_line_but_not_a_fresh_start() {
        let cache = tempfile::tempdir().unwrap();
        let open = |earlier| Journal::open(Some(cache.path()), cache.path(), earlier);
        let device = DeviceInfo {
            kind: DeviceKind::Cpu,
            name: "CPU".into(),
            gpu: Gpu::named("h100").unwrap(),
            driver: None,
            fallback_reason: None,
            is_exclusive: false,
            ceilings: None,
        };
        let finding = Finding { status: Status::Failed, ..Finding::default() };
        let keys = [ContentId::of(b"first"), ContentId::of(b"second")];
        for key in keys {
            let journal = open(EarlierFindings::Reuse);
            journal.append(key, &device, Vec::new(), &finding, None).unwrap();
            journal.file.unwrap().write_all(b"{\"key\":").unwrap();
        }
        assert_eq!(fs::read_dir(cache.path().join("sweeps")).unwrap().count(), 1);
        assert_eq!(
            keys.map(|key| open(EarlierFindings::Reuse).find(key).map(|found| found.status)),
            [Some(Status::Failed); 2]
        );
        assert!(open(EarlierFindings::Forget).find(keys[0]).is_none());
        assert!(open(EarlierFindings::Reuse).find(keys[0]).is_none());
        assert!(
            Journal::open(None, cache.path(), EarlierFindings::Reuse)
                .append(keys[0], &device, Vec::new(), &finding, None)
                .is_err()
        );
    }
}
