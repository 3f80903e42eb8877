//! Lists plain facts about a kernel's speed: what differs from the baseline, and how near a ceiling it is. Naming a cause
//! is left to `explain`.

use super::diagnostics::message_with_help;
use super::roofline::Placement;
use super::words;
use crate::gpu::{Geometry, Occupancy};
use crate::measure::Verdict;
use crate::outcome::{DeviceInfo, LaunchReport, OutputChange, VariantResult};
use crate::plan::Variant;
use crate::text::counted;

/// Lists what differs from the baseline, or says that nothing known does although the time changed.
pub fn reason(result: &VariantResult) -> Option<String> {
    let contrast = result.contrast.as_ref()?;
    let verdict = contrast.change.map(|change| change.verdict);
    if verdict == Some(Verdict::Unchanged) {
        return Some("the machine code, the launch and the inputs are the same".into());
    }
    let before = &contrast.baseline_launches;
    let mut changes = Vec::new();
    if contrast.output == OutputChange::NotComparable {
        changes.push("the buffers' sizes or initial values".into());
    }
    if before.len() == result.launches.len() {
        changes.extend(words::resource_changes(result));
        for (before, launch) in before.iter().zip(&result.launches) {
            changes.extend(launch_changes(before, launch));
        }
    } else {
        changes.push(format!("steps {}→{}", before.len(), result.launches.len()));
    }
    if !changes.is_empty() {
        return Some(format!("what differs: {}", changes.join(", ")));
    }
    matches!(verdict, Some(Verdict::Faster | Verdict::Slower))
        .then(|| "not known: the resources, the occupancy and the launch's dimensions are the same".into())
}

fn launch_changes((geometry, occupancy): &(Geometry, Occupancy), launch: &LaunchReport) -> Vec<String> {
    let facts = |geometry: &Geometry, occupancy: &Occupancy| {
        [
            ("occupancy", words::percent(occupancy.fraction())),
            ("grid", geometry.grid.to_string()),
            ("block", geometry.block.to_string()),
            ("cluster", geometry.cluster.map_or("none".into(), |cluster| cluster.to_string())),
            ("dynamic shared", geometry.shared.to_string()),
        ]
    };
    let mut changes = Vec::new();
    for ((name, was), (_, now)) in
        facts(geometry, occupancy).into_iter().zip(facts(&launch.geometry, &launch.occupancy))
    {
        // Without a count of registers, an occupancy is only an upper bound.
        let is_known = name != "occupancy" || launch.resources.registers().is_some();
        if was != now && is_known {
            changes.push(format!("{name} {was}→{now}"));
        }
    }
    changes
}

/// Returns the rates that the time gives with the workspace's `work`, or else with the counters. The one nearest its
/// ceiling comes first.
pub fn rates(device: Option<&DeviceInfo>, variant: &Variant, result: &VariantResult) -> Vec<String> {
    match (device.and_then(|device| Placement::of(variant, result, device)), &result.timing) {
        (Some(placement), _) => placement.rates(),
        (None, Some(timing)) => words::rates(variant.work, timing.summary.median, None),
        (None, None) => Vec::new(),
    }
}

/// Lists what one launch's occupancy and resources show.
pub fn launch_notes(device: &DeviceInfo, launch: &LaunchReport) -> Vec<String> {
    let LaunchReport { geometry, resources, occupancy, .. } = launch;
    let gpu = &device.gpu;
    let mut notes = vec![words::occupancy_and_limit(launch)];
    let blocks = geometry.grid.count();
    if blocks < gpu.sms.into() {
        notes.push(format!(
            "the grid has {} for {} SMs, so some SMs get none",
            counted(blocks, "block"),
            gpu.sms
        ));
    }
    if let Some(spilled @ 1..) = resources.spill_bytes() {
        notes.push(format!("each thread spills {spilled} bytes of registers to local memory"));
    }
    if resources.registers().is_none() {
        notes.push("the registers are not known, because ptxas was not found".into());
        return notes;
    }
    if let Some(waves) = occupancy.waves(gpu, geometry).filter(|waves| waves.count > 1.0) {
        notes.push(format!(
            "{:.2} waves of blocks; the last is {} full",
            waves.count,
            words::percent(waves.last_fill)
        ));
    }
    let gains =
        gpu.cliffs(resources, geometry).into_iter().filter(|cliff| cliff.blocks_after > cliff.blocks_before);
    notes.extend(gains.map(|cliff| format!("{cliff} on each SM")));
    notes
}

/// Lists what klab could not find out about a variant's speed.
pub fn unknowns(device: &DeviceInfo, result: &VariantResult) -> Vec<String> {
    let mut unknowns =
        Vec::from_iter((!device.is_gpu()).then(|| "the time: the CPU device does not time kernels".into()));
    let missing = result.explanation.iter().flat_map(|explanation| &explanation.missing);
    unknowns.extend(missing.map(message_with_help));
    unknowns
}
