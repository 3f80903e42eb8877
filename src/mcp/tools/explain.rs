//! The tool `explain_speed`, which runs a workspace with the profile and the probes, and gathers what is known of its speed.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::slice;

use rmcp::schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::run::RunName;
use super::{Bench, Progress, Tool, Vars, findings, named_file};
use crate::diagnostic::Failure;
use crate::lab::Probes;
use crate::mcp::bench::Recorded;
use crate::outcome::{self, DeviceInfo, LaunchReport};
use crate::plan::{Step, Variant};
use crate::report::json::brief::{Finding, clipped};
use crate::report::json::{Brief, Document};
use crate::report::{counters, explanation, profile, speed};
use crate::runner::Options;

const MAX_LAUNCHES: usize = 6;
const MAX_COUNTERS: usize = 12;
const MAX_LINES: usize = 5;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub struct Explain {
    /// The workspace's YAML file.
    workspace: PathBuf,
    /// Values for the workspace's vars, for this call only.
    #[serde(default)]
    set: Vars,
    /// The run to compare with, as for `run`. If nothing has changed since the last run, the default is the one before.
    baseline: Option<RunName>,
    /// Describe the launches of this variant only.
    variant: Option<String>,
}

#[derive(Serialize)]
struct Explanation {
    id: Option<u64>,
    launches: Vec<Launch>,
    launches_left_out: usize,
    not_known: Vec<String>,
}

#[derive(Serialize)]
struct Launch {
    variant: Option<String>,
    launch: String,
    registers: Option<u32>,
    spill_bytes: Option<u32>,
    shared_bytes: u32,
    notes: Vec<String>,
    /// The sentence, the further reasons and the remedy, if they are about this launch.
    why: Vec<String>,
    /// With a baseline, these are the counters that changed most, each as `name: before → now`.
    counters: Vec<String>,
    stalls: Vec<String>,
    profile: Option<Profile>,
}

#[derive(Serialize)]
struct Profile {
    coverage: String,
    total: Counts,
    findings: Vec<Finding>,
    busiest_lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    at: String,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct Counts {
    warp_instructions: u64,
    global_sectors: u64,
    fewest_sectors: u64,
    bank_conflicts: u64,
    local_bytes: u64,
    flops: u64,
}

impl Tool for Explain {
    const NAME: &str = "explain_speed";
    const DESCRIPTION: &str = "Works like `run`, and says why the time changed and what limits it, in a sentence with a \
        source line. Call it after `run` reports a change: it keeps that run's baseline. For each launch it adds \
        registers, spills, occupancy, the GPU's counters and most stalled lines, and counts for each source line of \
        instructions, memory sectors and bank conflicts. Those counts come from the CPU device, so they need no GPU, and \
        they are not times. `not_known` lists what was not measured. It is slower than `run`.";

    fn call(self, bench: &mut Bench, progress: Progress) -> Result<Document<impl Serialize>, Failure> {
        let path = named_file(&self.workspace)?;
        bench.set_vars(&self.set);
        let options = Options { profile: true, ..Options::default() };
        let baseline = self.baseline.map(RunName::into_text);
        let Recorded { mut report, id } =
            bench.run(&path, options, Probes::AUTOMATIC, baseline.as_deref(), progress)?;
        let mut launches = Vec::new();
        let mut not_known = Vec::new();
        if let Some(device) = report.device.as_ref().filter(|_| !report.results.is_empty()) {
            let only =
                self.variant.as_deref().map(|name| super::find_variant(&report, Some(name))).transpose()?;
            for (variant_position, (variant, result)) in report.variants().enumerate() {
                if only.is_some_and(|only| only.0 != variant_position) {
                    continue;
                }
                for (position, (step, launch)) in variant.steps.iter().zip(&result.launches).enumerate() {
                    let mut described = Launch::of(device, variant, step, launch);
                    if let Some(found) = &result.explanation {
                        described.add_explanation(found, position);
                    }
                    launches.push(described);
                }
                for unknown in speed::unknowns(device, result).iter().map(|unknown| clipped(unknown)) {
                    if !not_known.contains(&unknown) {
                        not_known.push(unknown);
                    }
                }
            }
        }
        let launches_left_out = launches.len().saturating_sub(MAX_LAUNCHES);
        launches.truncate(MAX_LAUNCHES);
        // The brief would repeat the profiles' findings.
        for launch in report.results.iter_mut().flat_map(|result| &mut result.launches) {
            launch.profile = None;
        }
        Ok(Brief::of(slice::from_ref(&report), None).and(Explanation {
            id,
            launches,
            launches_left_out,
            not_known,
        }))
    }
}

impl Launch {
    fn of(device: &DeviceInfo, variant: &Variant, step: &Step, launch: &LaunchReport) -> Self {
        Self {
            variant: variant.name.as_deref().map(clipped),
            launch: clipped(&step.describe_launch(&launch.geometry)),
            registers: launch.resources.registers(),
            spill_bytes: launch.resources.spill_bytes(),
            shared_bytes: launch.resources.static_shared.saturating_add(launch.geometry.shared),
            notes: speed::launch_notes(device, launch),
            why: Vec::new(),
            counters: Vec::new(),
            stalls: Vec::new(),
            profile: launch.profile.as_ref().map(Profile::from),
        }
    }

    fn add_explanation(&mut self, found: &outcome::Explanation, step: usize) {
        if found.step == step {
            self.why = explanation::lines(found).iter().map(|line| clipped(line)).collect();
        }
        let Some(figures) = found.figures.get(step) else { return };
        if let Some(own) = &figures.counters {
            self.counters = match found.baseline_of(step).and_then(|baseline| baseline.counters.as_ref()) {
                Some(baseline) => {
                    let changes = explanation::largest_changes(own, baseline).into_iter().take(MAX_COUNTERS);
                    changes.map(|[name, now, before, _]| format!("{name}: {before} → {now}")).collect()
                }
                None => counters::rows(own, None)
                    .into_iter()
                    .map(|[name, now, ..]| format!("{name}: {now}"))
                    .collect(),
            };
        }
        let lines = figures.stalls.iter().flat_map(|stalls| counters::hottest_lines(stalls, MAX_LINES));
        self.stalls =
            lines.map(|[at, share, state]| clipped(&format!("{at}: {share} of samples, {state}"))).collect();
    }
}

impl From<&outcome::Profile> for Profile {
    fn from(counted: &outcome::Profile) -> Self {
        let mut lines =
            Vec::from_iter(if counted.source.is_empty() { &counted.ptx } else { &counted.source });
        lines.sort_by_key(|line| Reverse(line.counts.weight()));
        let lines = lines.into_iter().take(MAX_LINES);
        Self {
            coverage: profile::coverage(counted),
            total: Counts::from(&counted.total),
            findings: findings(&counted.findings),
            busiest_lines: lines
                .map(|line| Line { at: clipped(&line.place.to_string()), counts: Counts::from(&line.counts) })
                .collect(),
        }
    }
}

impl From<&outcome::Counts> for Counts {
    fn from(counts: &outcome::Counts) -> Self {
        Self {
            warp_instructions: counts.executions,
            global_sectors: counts.global.units,
            fewest_sectors: counts.global.ideal_units,
            bank_conflicts: counts.bank_conflicts(),
            local_bytes: counts.local_bytes,
            flops: counts.flops,
        }
    }
}
