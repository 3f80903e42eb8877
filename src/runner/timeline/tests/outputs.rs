//! Marks must not change what a kernel computes.

use std::path::PathBuf;

use super::*;
use crate::device::{DeviceChoice, GPU_IN_TESTS, Turns, read_vec};
use crate::files::matching_files;
use crate::marks::{IntervalsLog, Marking, Record, TotalsLog};
use crate::reference::Poison;
use crate::runner::timeline::builds::Builder;

/// Launches a workspace plain and with each kind of marks, and compares all its memory.
fn assert_outputs_unchanged(residency: &mut Residency, path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let prepared = prepare(path, &text, &residency.device.info().gpu);
    let variant = &prepared.plan.variants[0];
    with_context(&prepared, false, |context| {
        let outputs = |residency: &mut Residency, loaded: &LoadedVariant| {
            loaded.launch_afresh(residency, Poison::First, context).unwrap();
            let regions = loaded.residents.iter().map(|resident| &resident.live);
            Vec::from_iter(
                regions.map(|live| read_vec(&mut *residency.device, live.address, live.bytes).unwrap()),
            )
        };
        let plain = LoadedVariant::load(residency, variant, context).unwrap();
        let want = outputs(residency, &plain);
        let sources = sources::find(&plain, context, &mut Vec::new());
        let ([source], log) = (&sources[..], IntervalsLog::new(1024)) else {
            panic!("{path:?} has no one module")
        };
        let totals = source.marking(Record::Totals);
        for marking in [
            Marking { is_sparing: true, is_sampled: true, ..totals.clone() },
            totals,
            source.marking(Record::Intervals(log)),
        ] {
            let mut builder = Builder::new(context);
            let (record, mut marked) = (marking.record, variant.clone());
            let build = builder.build(source, marking);
            let mut regions = Vec::new();
            for step in &source.steps {
                let layout =
                    TotalsLog::new(&step.launch.geometry, build.waits(step).len(), u64::MAX, 0).unwrap();
                let bytes = if record == Record::Totals {
                    layout.bytes()
                } else {
                    log.bytes(step.launch.geometry.block.count())
                };
                let region = residency.allocate_guarded(bytes, "the log").unwrap();
                let parameter = match record {
                    Record::Totals => layout.parameter(region.address),
                    Record::Intervals(_) => IntervalsLog::parameter(region.address, 0),
                };
                marked.steps[step.index] = build.replace(step, parameter);
                regions.push(region);
            }
            let loaded = builder.load(residency, &marked).unwrap();
            assert!(outputs(residency, &loaded) == want, "{path:?} with {record:?}");
        }
    });
}

fn root() -> PathBuf {
    std::env::var_os("KLAB_TEST_ROOT").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
}

fn assert_corpus_unchanged(device: Box<dyn Device>) {
    let residency = &mut Residency::new(device);
    let cases = matching_files(&["tests/data/corpus/*/*/case.yaml".into()], &root()).unwrap();
    assert!(cases.len() >= 29);
    for case in cases {
        println!("{}", case.display());
        assert_outputs_unchanged(residency, &root().join(case));
    }
}

#[test]
fn marks_change_no_output_of_the_corpus() {
    assert_corpus_unchanged(device::open_cpu(h100()));
    let blackwell = &mut Residency::new(device::open_cpu(Gpu::named("b200").unwrap()));
    assert_outputs_unchanged(blackwell, &root().join("tests/data/tensor-memory/w.yaml"));
}

#[test]
#[ignore = "needs an H100 or an H200"]
fn gpu_timeline_marks_change_no_output_of_the_corpus() {
    let _alone = GPU_IN_TESTS.lock();
    let choice = DeviceChoice::parse("cuda", h100()).unwrap();
    assert_corpus_unchanged(choice.open_for_profiling(&Turns::default()).unwrap().0);
}
