//! Tests the sentence on made-up figures. They follow what the hardware is known to do, with the effects that each
//! cause drags along, but none was measured.

mod causes;
mod restraint;
mod samples;

use std::sync::Arc;

use super::{Baseline, Launch, Places, Subject, Times, explain};
use crate::diagnostic::Place;
use crate::gpu::{Dim3, Geometry, Gpu, Resources, VendorResources};
use crate::kernel::SourceFile;
use crate::measure::{Change, Verdict};
use crate::outcome::Counter::{self, *};
use crate::outcome::{
    Cause, Ceilings, Counters, Distortion, Explanation, Figures, InstructionStalls, StallReason, Stalls,
    Timeline, TimelineSummary, Wait, WaitKind,
};
use crate::plan::Work;

const CLOCK_MHZ: f64 = 1980.0;
const GRID_LINE: u32 = 3;
const BLOCK_LINE: u32 = 4;
const KERNEL_LINE: u32 = 1;

/// One launch, as a test describes it.
#[derive(Clone, Debug)]
struct Kernel {
    us: f64,
    geometry: Geometry,
    resources: Resources,
    figures: Figures,
    sources: Vec<SourceFile>,
}

/// A transpose of 4096 × 4096 floats through a padded tile, which DRAM limits.
fn healthy() -> Kernel {
    let kernel = Kernel {
        us: 48.0,
        geometry: Geometry::new(Dim3([128, 128, 1]), Dim3([32, 8, 1])),
        resources: Resources::nvidia(Some(24), 4224),
        figures: Figures { counters: Some(Counters::default()), ..Figures::default() },
        sources: Vec::new(),
    };
    kernel.spilling(0).taking(48.0).with(&[
        (ComputeSpeedOfLight, 30.0),
        (MemorySpeedOfLight, 84.0),
        (DramThroughput, 84.0),
        (L2Throughput, 60.0),
        (L1Throughput, 35.0),
        (IssueRate, 30.0),
        (AchievedOccupancy, 90.0),
        (DramBytesRead, 67e6),
        (DramBytesWritten, 50e6),
        (L2Bytes, 200e6),
        (GlobalLoadRequests, 524e3),
        (GlobalLoadSectors, 2096e3),
        (GlobalStoreRequests, 524e3),
        (GlobalStoreSectors, 2096e3),
        (LocalLoadSectors, 0.0),
        (LocalStoreSectors, 0.0),
        (SharedWavefronts, 1080e3),
        (SharedBankConflicts, 32e3),
        (AtomicRequests, 0.0),
        (AtomicUnitBusy, 0.0),
        (Instructions, 14e6),
        (ThreadInstructions, 440e6),
        (MeanActiveCycles, 99.0),
        (MaxActiveCycles, 100.0),
    ])
}

impl Kernel {
    fn with(mut self, values: &[(Counter, f64)]) -> Self {
        for (counter, value) in values {
            self.figures.counters.as_mut().unwrap().set(*counter, *value);
        }
        self
    }

    /// Sets the time. The same work then keeps each unit less busy, or more.
    fn taking(mut self, us: f64) -> Self {
        let scale = std::mem::replace(&mut self.us, us) / us;
        let rates =
            [ComputeSpeedOfLight, MemorySpeedOfLight, DramThroughput, L2Throughput, L1Throughput, IssueRate];
        let counters = self.figures.counters.as_ref().unwrap();
        let scaled =
            Vec::from_iter(rates.into_iter().filter_map(|rate| Some((rate, counters.get(rate)? * scale))));
        self.with(&scaled).with(&[(Duration, us), (CyclesElapsed, us * CLOCK_MHZ)])
    }

    fn spilling(mut self, bytes: u32) -> Self {
        self.resources.vendor =
            VendorResources::Nvidia { registers: self.resources.registers(), spill_bytes: Some(bytes) };
        self
    }

    fn with_registers(mut self, count: u32) -> Self {
        self.resources.vendor =
            VendorResources::Nvidia { registers: Some(count), spill_bytes: self.resources.spill_bytes() };
        self
    }

    fn with_blocks(mut self, count: u32) -> Self {
        self.geometry.grid = Dim3([count, 1, 1]);
        self
    }

    fn with_shared(mut self, bytes: u32) -> Self {
        self.resources.static_shared = bytes;
        self
    }

    fn without_counters(mut self) -> Self {
        self.figures.counters = None;
        self
    }

    /// Adds samples, as lines of k.cu with a reason and a percentage.
    fn stalled(mut self, lines: &[(u32, StallReason, u64)]) -> Self {
        let sampled = |&(line, reason, percent): &(u32, StallReason, u64)| InstructionStalls {
            function: "k".into(),
            offset: 0,
            source: Some(Place::line("src/k.cu", line)),
            ptx_line: None,
            samples: [(reason, percent * 100)].into_iter().collect(),
        };
        let instructions = lines.iter().map(sampled).collect();
        self.figures.stalls = Some(Arc::new(Stalls { instructions, ..Stalls::default() }));
        self
    }

    /// Adds a timeline, with waits as lines of k.cu with a kind and a share.
    fn marked(mut self, busy_share: f64, waits: &[(u32, WaitKind, f64)]) -> Self {
        let wait = |&(line, kind, share): &(u32, WaitKind, f64)| Wait {
            kind,
            ptx: Place::line("k.ptx", 100 + line),
            source: Some(Place::line("src/k.cu", line)),
            share,
            share_by_warp: Vec::new(),
        };
        let span_ns = (self.us * 1e3) as u32;
        self.figures.timeline = Some(Arc::new(Timeline {
            geometry: self.geometry,
            sms: 132,
            sampled_one_in: 1,
            tick_ns: 32,
            blocks: Vec::new(),
            summary: TimelineSummary {
                span_ns,
                busy_share,
                achieved_occupancy: 0.9,
                ..TimelineSummary::default()
            },
            waits: waits.iter().map(wait).collect(),
            details: Vec::new(),
            distortion: Distortion {
                time: Change::UNCHANGED,
                blocks_per_sm: [8; 2],
                registers: [None; 2],
                local_bytes: [0; 2],
                waits_left_out: 0,
            },
        }));
        self
    }
}

/// Explains the steps `now` against the steps `before`, with the verdict that their times give.
fn explain_steps(before: &[Kernel], now: &[Kernel]) -> Explanation {
    let gpu = Gpu::named("h100").unwrap();
    let occupancies = [before, now]
        .map(|steps| Vec::from_iter(steps.iter().map(|step| gpu.occupancy(&step.resources, &step.geometry))));
    let [earlier, launches] =
        [(before, &occupancies[0]), (now, &occupancies[1])].map(|(steps, occupancies)| {
            Vec::from_iter(steps.iter().zip(occupancies).zip(["first", "second"]).map(
                |((step, occupancy), name)| Launch {
                    name,
                    count: 1.0,
                    is_in_group: false,
                    geometry: step.geometry,
                    resources: step.resources,
                    occupancy,
                    figures: &step.figures,
                    sources: &step.sources,
                    ptx: None,
                    places: Places {
                        shared: Place::line("w.yaml", 1),
                        grid: Place::line("w.yaml", GRID_LINE),
                        block: Place::line("w.yaml", BLOCK_LINE),
                        kernel: Some(Place::line("src/k.cu", KERNEL_LINE)),
                    },
                },
            ))
        });
    let total = |steps: &[Kernel]| steps.iter().map(|step| step.us).sum::<f64>();
    let estimate = total(now) / total(before) - 1.0;
    let verdict = match estimate {
        0.01.. => Verdict::Slower,
        ..-0.01 => Verdict::Faster,
        _ => Verdict::Same,
    };
    let change = Some(Change { verdict, estimate, low: estimate, high: estimate });
    explain(&Subject {
        gpu: &gpu,
        ceilings: Some(Ceilings { bytes_per_second: 3e12, flops_per_second: 60e12 }),
        launches,
        times: Some(Times {
            total_us: total(now),
            steps_us: now.iter().map(|step| step.us).collect(),
            clock_mhz: Some(CLOCK_MHZ),
        }),
        work: Work::default(),
        baseline: (!before.is_empty()).then(|| Baseline {
            name: "run 1".into(),
            launches: earlier,
            change,
            difference: None,
        }),
    })
}

fn compare(before: &Kernel, now: &Kernel) -> Explanation {
    explain_steps(std::slice::from_ref(before), std::slice::from_ref(now))
}

fn change(before: &Kernel, now: &Kernel) -> String {
    compare(before, now).change.unwrap_or_default()
}

fn causes_of(before: &Kernel, now: &Kernel) -> Vec<Cause> {
    compare(before, now).reasons.iter().map(|reason| reason.cause).collect()
}
