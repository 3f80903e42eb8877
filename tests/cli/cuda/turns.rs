//! Tests that klabs which share a GPU take turns. On the stand-in's simulated clock, a timed launch takes 50 µs longer
//! if another process has used the GPU during its batch.

use std::process::{Child, Stdio};

use super::{Machine, PAUSE};
use crate::common::{descendants, is_running, signal, wait_until, words};

/// A klab that keeps the GPU busy until it is dropped.
struct Neighbour(Child);

impl Neighbour {
    /// Starts klab on `other.yaml`, with a log of its own.
    fn start(machine: &Machine, command: &str, keys: &str) -> Self {
        machine.folder.write("other.yaml", format!("{PAUSE}{keys}")).write("other.log", "");
        let mut command = machine.command(&words(command));
        command.env("FAKE_LOG", machine.folder.path("other.log")).stdout(Stdio::null());
        let neighbour = Self(command.spawn().unwrap());
        wait_until("the neighbour is busy", || launches_of_neighbour(machine) > 20);
        neighbour
    }

    fn timing(machine: &Machine) -> Self {
        Self::start(machine, "run other.yaml", "timing: {samples: 1000000}")
    }

    fn checking(machine: &Machine) -> Self {
        Self::start(machine, "verify other.yaml --budget 1h", "")
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn launches_of_neighbour(machine: &Machine) -> usize {
    machine.folder.read("other.log").matches("launch pauses").count()
}

fn machine() -> Machine {
    let machine = Machine::new("13.0", 90).with_toolkit("13.0");
    machine.folder.write("w.yaml", format!("{PAUSE}timing: {{samples: 600}}"));
    let last_user = machine.folder.path("last-user");
    machine.with("FAKE_SHARED", last_user.display())
}

/// Times a kernel of 2 µs, and returns whether any sample was disturbed.
fn is_disturbed(machine: &Machine) -> bool {
    let report = machine.klab("run w.yaml --strict --json").exits(0).json();
    let [fastest, slowest] =
        ["min_us", "max_us"].map(|field| report["runs"][0]["timing"][field].as_f64().unwrap());
    fastest < 1.9 || slowest > 2.1
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn neither_the_timing_nor_the_checks_of_another_klab_disturb_a_timing() {
    for start in [Neighbour::timing, Neighbour::checking] {
        let machine = machine();
        let _neighbour = start(&machine);
        assert!(!is_disturbed(&machine));
        let so_far = launches_of_neighbour(&machine);
        wait_until("the neighbour goes on", || launches_of_neighbour(&machine) > so_far);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn the_sanitizers_processes_do_not_queue_behind_a_klab_that_waits_for_their_parent() {
    let machine = machine().with_sanitizer();
    let _neighbour = Neighbour::timing(&machine);
    let machine = machine.with("KLAB_LOG", "debug");
    let log = machine.klab("run w.yaml --sanitize").exits(0).stderr;
    let sanitized = Vec::from_iter(log.lines().filter(|line| line.starts_with("sanitized[")));
    assert!(!sanitized.is_empty() && !sanitized.iter().any(|line| line.contains("for a turn")), "{log}");
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn without_turns_they_do() {
    for start in [Neighbour::timing, Neighbour::checking] {
        let machine = machine().with("KLAB_TURNS", "off");
        let _neighbour = start(&machine);
        wait_until("a sample is disturbed", || is_disturbed(&machine));
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_klab_says_that_it_waits_and_goes_on_when_the_other_is_killed() {
    let machine = machine();
    // This opens the device first, so that it is a job that waits.
    let mut command = machine.command(&words("run w.yaml --watch --json"));
    command.stderr(std::fs::File::create(machine.folder.path("said")).unwrap());
    let mut watch = crate::run::Watch::of(command);
    assert_eq!(watch.result()["status"], "passed");

    let neighbour = Neighbour::timing(&machine);
    let family = descendants(neighbour.0.id());
    let is_worker =
        |id: &u32| std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.ends_with(b"worker\0"));
    let worker = family.into_iter().find(is_worker).unwrap();
    // Stopped while it times or waits to, the worker holds up all that come later.
    signal(worker, libc::SIGSTOP);
    machine.folder.replace("w.yaml", "2000", "3000");
    wait_until("it says that it waits", || machine.folder.read("said").contains("waiting for another klab"));
    signal(worker, libc::SIGKILL);
    wait_until("the worker has ended", || !is_running(worker));
    let result = watch.result();
    assert!(
        result["timing"]["median_us"].is_number() && result["diagnostics"] == serde_json::json!([]),
        "{result}"
    );
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_place_for_turns_that_cannot_be_opened_is_refused() {
    machine().with("KLAB_TURNS", "/absent").klab("run w.yaml").exits(4).says("KLAB_TURNS");
}
