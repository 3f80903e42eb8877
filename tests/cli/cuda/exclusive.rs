//! Tests a GPU in exclusive-process mode, which only one process at a time can open.

use super::{Machine, PAUSE};
use crate::common::words;
use crate::run::Watch;

fn machine() -> Machine {
    let machine = Machine::new("13.0", 80).with_toolkit("13.0").with_sanitizer();
    let lock = machine.folder.path("lock");
    machine.with("FAKE_EXCLUSIVE", lock.display())
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn the_sanitizers_checks_take_turns_after_the_timing() {
    let machine = machine();
    let run = &machine.klab("run w.yaml --sanitize --json").exits(0).json()["runs"][0];
    assert!(run["timing"]["median_us"].is_number(), "{run}");
    assert_eq!((machine.logged("context"), machine.logged("sanitizer synccheck")), (5, 1));
    machine.with("FAKE_RACE", 1).klab("run w.yaml --sanitize").exits(3).says("Race reported");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn the_lab_keeps_no_spare_and_goes_on_after_a_fault() {
    let machine = machine();
    let mut watch = Watch::of(machine.command(&words("run w.yaml --watch --json")));
    assert_eq!(watch.result()["status"], "passed");
    machine.folder.replace("w.yaml", "2000", "3000");
    assert_eq!(watch.result()["status"], "passed");
    assert_eq!(machine.logged("context refused"), 0);
    machine.klab("run w.yaml").exits(4).says("exclusive-process mode").says("nvidia-smi");
    for (old, new, status) in [("3000", "0", "faulted"), ("cycles: 0", "cycles: 4000", "passed")] {
        machine.folder.replace("w.yaml", old, new);
        assert_eq!(watch.result()["status"], status);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_sweep_and_a_gate_change_workers() {
    let machine = machine();
    machine.folder.write("w.yaml", format!("{PAUSE}sweep: {{over: {{cycles: [9000, 0, 3000, 6000]}}}}"));
    machine.klab("tune w.yaml").exits(3).says("3 correct, 1 faulted").says("winner  cycles=3000");
    assert!(machine.logged("context") >= 2);

    machine.klab("save w.yaml -o base.klab").exits(0);
    machine
        .klab("run w.yaml --set cycles=4000 --baseline base.klab --max-slowdown 5%")
        .exits(1)
        .says("max-slowdown");
    assert!(machine.logged("context") >= 2);
}
