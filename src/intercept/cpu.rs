//! Takes launches from a program whose kernels run on the CPU device.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::process::ExitStatus;

use parking_lot::Mutex;

use super::choosing::{Choice, Chooser};
use super::findings::Findings;
use super::launch::{Contents, Launch, Origin};
use super::memory::ProgramMemory;
use super::run::Goal;
use super::snapshot::{Snapshot, Subject};
use super::tensor_map::{self, TensorMap};
use super::textures::{Object, Texels};
use super::{Result, refusal, torch};
use super::{Selection, image};
use crate::diagnostic::{Failure, Status};
use crate::exec::{self, EncodedMap, WatchedLaunch, Watcher, program};
use crate::plan::Texture;

struct Capturer<'a> {
    goal: &'a Goal,
    findings: Mutex<Findings>,
    /// The state of each process, by its id.
    processes: Mutex<HashMap<u64, Process>>,
}

#[derive(Default)]
struct Process {
    chooser: Chooser,
    launches: HashMap<String, u64>,
    steps_left: u64,
}

/// Runs a program as `klab exec` does. Returns how it ended, klab's own status, and what was found.
pub fn run_on_cpu(
    command: &[OsString],
    goal: &Goal,
    options: exec::Options,
    on_start: impl FnOnce(),
) -> std::result::Result<(ExitStatus, Status, Findings), Failure> {
    let findings = Mutex::new(Findings::new(program::private_folder()?));
    let capturer = Capturer { goal, findings, processes: Mutex::default() };
    let ended = exec::run(command, &exec::Options { watcher: Some(&capturer), ..options }, on_start)?;
    for process in capturer.processes.lock().values_mut() {
        process.chooser.end_capture(&capturer.findings);
    }
    let mut findings = capturer.findings.into_inner();
    findings.processes = ended.processes;
    Ok((ended.program, ended.status, findings))
}

impl Watcher for Capturer<'_> {
    fn on_launch(&self, launch: &mut dyn WatchedLaunch) {
        let symbol = launch.entry().name.clone();
        self.findings.lock().kernels.entry(symbol.clone()).or_default();
        match self.goal {
            Goal::List => {
                let time = launch.run().unwrap_or_default();
                let mut findings = self.findings.lock();
                let total = findings.kernels.entry(symbol).or_default();
                total.launches += 1;
                total.nanoseconds += time.as_nanos() as u64;
            }
            Goal::Record(_) => {}
            Goal::Capture(selection) => {
                // A process makes one launch at a time, and others need not wait for it.
                let mut process = self.processes.lock().remove(&launch.pid()).unwrap_or_default();
                let choice = process.choose(&symbol, selection, &self.findings);
                if choice != Choice::Skip {
                    let taken = take(launch, selection, process.chooser.bytes_held());
                    let origin = Origin::of_process(launch.pid());
                    process.chooser.keep(choice, &symbol, taken, origin, selection, &self.findings);
                }
                self.processes.lock().insert(launch.pid(), process);
            }
        }
    }
}

impl Process {
    fn choose(&mut self, symbol: &str, selection: &Selection, findings: &Mutex<Findings>) -> Choice {
        let count = self.launches.entry(symbol.into()).or_default();
        *count += 1;
        if self.steps_left > 0 {
            self.steps_left -= 1;
            Choice::Next
        } else if *count == selection.launch && selection.matches(symbol) && findings.lock().claim(symbol) {
            self.steps_left = selection.steps - 1;
            Choice::First
        } else {
            Choice::Skip
        }
    }
}

/// Reads a launch's memory before and after making it.
fn take(mut launch: &mut dyn WatchedLaunch, selection: &Selection, bytes_held: u64) -> Result<Launch> {
    let (image, arch) = (launch.image(), launch.arch());
    let artifact = image::read(&image, &arch).map_err(|failure| refusal(failure.to_string()))?;
    let subject = Subject {
        symbol: launch.entry().name.clone(),
        image,
        artifact,
        arch,
        geometry: launch.geometry(),
        params: launch.params(),
        inventory: torch::Inventory::default(),
    };
    let snapshot = Snapshot::read(&mut launch, subject, selection.max_bytes, bytes_held)?;
    launch.run().ok_or_else(|| refusal("it did not run to its end"))?;
    snapshot.finish(&mut launch)
}

impl ProgramMemory for &mut dyn WatchedLaunch {
    fn may_be_pointer(&self, word: u64) -> bool {
        [word, word.wrapping_sub(1)]
            .iter()
            .any(|&address| WatchedLaunch::allocation_at(&**self, address).is_some())
    }

    fn allocation_at(&mut self, address: u64) -> Result<Option<Range<u64>>> {
        Ok(WatchedLaunch::allocation_at(&**self, address))
    }

    fn read_device(&mut self, addresses: Range<u64>) -> Result<Contents> {
        self.read(addresses).map(Contents).ok_or_else(|| refusal("its memory cannot be read"))
    }

    fn variable(&mut self, symbol: &str) -> Result<Option<Range<u64>>> {
        Ok(WatchedLaunch::variable(&mut **self, symbol))
    }

    fn tensor_map(&mut self, bytes: &[u8; tensor_map::BYTES]) -> Result<Option<TensorMap>> {
        Ok(WatchedLaunch::tensor_map(&**self, bytes).map(|EncodedMap { address, map }| map.at(address)))
    }

    fn texture(&mut self, handle: u64, _is_surface: bool) -> Result<Object> {
        let found = WatchedLaunch::texture(&**self, handle);
        let (texture, address) =
            found.ok_or_else(|| refusal(format!("no texture has its handle {handle}")))?;
        Ok(Object { texture, texels: Texels::At(address) })
    }

    fn read_array(&mut self, _handle: u64, _texture: &Texture) -> Result<Contents> {
        unreachable!("the CPU device keeps its arrays in plain memory")
    }
}
