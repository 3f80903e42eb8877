//! What `klab occupancy` prints, as text and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::words;
use crate::gpu::{Dim3, Geometry, Gpu, Knob, Occupancy, Resources};
use crate::kernel::Bounds;
use crate::text::{self, counted};

/// One launch to explain.
pub struct Case {
    pub name: Option<String>,
    pub resources: Resources,
    pub geometry: Geometry,
    pub has_grid: bool,
    pub bounds: Bounds,
    pub drivers_answer: Option<Occupancy>,
}

impl Case {
    pub fn new(resources: Resources, block: Dim3) -> Self {
        let geometry = Geometry::new(Dim3::ONE, block);
        Self {
            name: None,
            resources,
            geometry,
            has_grid: false,
            bounds: Bounds::default(),
            drivers_answer: None,
        }
    }

    fn occupancy(&self, gpu: &Gpu) -> Occupancy {
        self.drivers_answer.clone().unwrap_or_else(|| gpu.occupancy(&self.resources, &self.geometry))
    }

    /// `None` where the kernel allows no other.
    fn best_block(&self, gpu: &Gpu) -> Option<(u32, Occupancy)> {
        let best = gpu.best_block(&self.resources, &self.geometry, self.bounds.max_threads);
        best.filter(|_| self.bounds.required_block.is_none())
    }
}

/// The first launch's fields stand at the top as well, since most documents have only that one.
#[derive(Serialize)]
pub struct Document {
    version: u32,
    gpu: String,
    arch: String,
    sms: u32,
    #[serde(flatten)]
    first: Option<Launch>,
    launches: Vec<Launch>,
}

#[derive(Serialize, Clone)]
struct Launch {
    name: Option<String>,
    block: [u32; 3],
    registers: Option<u32>,
    static_shared: u32,
    shared: u32,
    blocks_per_sm: u32,
    warps_per_sm: u32,
    max_warps_per_sm: u32,
    occupancy: f64,
    waves_per_simd: Option<u32>,
    source: &'static str,
    limiters: Vec<&'static str>,
    /// The blocks that each resource alone would allow.
    limits: BTreeMap<&'static str, u32>,
    max_clusters: Option<u32>,
    waves: Option<f64>,
    last_wave_fill: Option<f64>,
    cliffs: Vec<Cliff>,
    best_block: Option<u32>,
}

#[derive(Serialize, Clone)]
struct Cliff {
    resource: &'static str,
    at: u32,
    blocks_per_sm: u32,
}

pub fn document(gpu: &Gpu, cases: &[Case]) -> Document {
    let launch = |case: &Case| {
        let occupancy = case.occupancy(gpu);
        let waves = occupancy.waves(gpu, &case.geometry).filter(|_| case.has_grid);
        let cliffs = gpu.cliffs(&case.resources, &case.geometry).into_iter().map(|cliff| Cliff {
            resource: if cliff.knob == Knob::Shared { "shared" } else { "registers" },
            at: cliff.to,
            blocks_per_sm: cliff.blocks_after,
        });
        Launch {
            name: case.name.clone(),
            block: case.geometry.block.0,
            registers: case.resources.registers(),
            static_shared: case.resources.static_shared,
            shared: case.geometry.shared,
            blocks_per_sm: occupancy.blocks_per_sm,
            warps_per_sm: occupancy.warps_per_sm,
            max_warps_per_sm: occupancy.max_warps_per_sm,
            occupancy: occupancy.fraction(),
            waves_per_simd: occupancy.waves_per_simd,
            source: if occupancy.from_driver { "driver" } else { "model" },
            limiters: occupancy.limiters().into_iter().map(|limiter| limiter.name()).collect(),
            limits: occupancy.limits.iter().map(|(limiter, blocks)| (limiter.name(), *blocks)).collect(),
            max_clusters: occupancy.max_clusters,
            waves: waves.map(|waves| waves.count),
            last_wave_fill: waves.map(|waves| waves.last_fill),
            cliffs: cliffs.collect(),
            best_block: case.best_block(gpu).map(|(threads, _)| threads),
        }
    };
    let launches: Vec<_> = cases.iter().map(launch).collect();
    let first = launches.first().cloned();
    Document { version: 1, gpu: gpu.name.clone(), arch: gpu.arch.to_string(), sms: gpu.sms, first, launches }
}

pub fn description(gpu: &Gpu, cases: &[Case]) -> String {
    let cases: Vec<_> = cases.iter().map(|case| lines(gpu, case).join("\n") + "\n").collect();
    format!("{} ({}, {} {}s)\n{}", gpu.name, gpu.arch, gpu.sms, unit(gpu), cases.join("\n"))
}

fn unit(gpu: &Gpu) -> &'static str {
    match (gpu.arch.is_amd(), gpu.limits.warp) {
        (false, _) => "SM",
        (true, 64) => "CU",
        (true, _) => "WGP",
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

fn lines(gpu: &Gpu, case: &Case) -> Vec<String> {
    let (occupancy, geometry) = (case.occupancy(gpu), &case.geometry);
    let unknown = case.resources.registers().is_none();
    let limiters = occupancy.limiters();
    let counts = words::resource_counts(&case.resources).into_iter().filter(|(_, count)| *count > 0);
    let mut given = vec![format!("block {}", geometry.block)];
    given.extend(counts.map(|(name, count)| format!("{name} {count}")));
    given.extend(
        (geometry.shared > 0).then(|| format!("dynamic shared {}", text::bytes(geometry.shared.into()))),
    );

    let names = limiters.iter().map(|limiter| limiter.name()).collect::<Vec<_>>().join(" and ");
    let mut answer = match occupancy.blocks_per_sm {
        0 => format!("no block fits, for lack of {names}"),
        blocks => format!(
            "{}{}: {} per {}, {} of {} warps, limited by {names}",
            if unknown { "at most " } else { "" },
            percent(occupancy.fraction()),
            counted(blocks, "block"),
            unit(gpu),
            occupancy.warps_per_sm,
            occupancy.max_warps_per_sm,
        ),
    };
    answer.extend(occupancy.waves_per_simd.map(|waves| format!("; {} per SIMD", counted(waves, "wave"))));
    answer.extend(occupancy.from_driver.then_some(" (the driver's answer)"));
    let mut lines = vec![
        case.name.iter().map(|name| format!("{name}: ")).collect::<String>() + &given.join(", "),
        answer,
    ];

    let mut row = |label: &str, value: String| lines.push(format!("  {label:11}{value}"));
    for (limiter, blocks) in &occupancy.limits {
        let mark = if limiters.contains(limiter) { "  ← limit" } else { "" };
        row(limiter.name(), format!("allow {}{mark}", counted(*blocks, "block")));
    }
    if unknown {
        row("registers", "unknown: give --registers, or install ptxas (see `klab doctor`)".into());
    }
    if let Some((clusters, size)) = occupancy.max_clusters.zip(geometry.cluster) {
        let caveat = if occupancy.from_driver { "" } else { " (chips differ a little)" };
        row("clusters", format!("{clusters} of {size} fit at once{caveat}"));
    }
    if let Some(waves) = occupancy.waves(gpu, geometry).filter(|_| case.has_grid) {
        let (fill, waste) = (percent(waves.last_fill), percent(waves.waste));
        row(
            "waves",
            format!(
                "{}; the last is {fill} full, which leaves {waste} of all slots empty",
                text::significant(waves.count)
            ),
        );
    }
    for cliff in gpu.cliffs(&case.resources, geometry) {
        row("cliff", cliff.to_string());
    }
    match case.best_block(gpu) {
        Some((threads, best)) if best.warps_per_sm > occupancy.warps_per_sm => {
            row("best block", format!("{threads} threads, for {}", percent(best.fraction())));
        }
        Some(_) => row("best block", "none does better than this one".into()),
        None => {}
    }
    lines
}
