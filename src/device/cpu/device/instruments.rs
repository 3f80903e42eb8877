//! Runs launches on the CPU device under the sanitizer or the profiler.

use std::sync::atomic::Ordering::Relaxed;

use super::{Cpu, not_held};
use crate::device::cpu::memory::window_of;
use crate::device::cpu::profile::Profiler;
use crate::device::cpu::sanitize::sanitize;
use crate::device::cpu::schedule::{self, Dispatch};
use crate::device::{Address, Control, Instruments, Launch, Result, StreamEvent};
use crate::diagnostic::Diagnostic;
use crate::kernel::flow::merged_accesses;
use crate::outcome::Profile;

impl Instruments for Cpu {
    fn sanitize(&mut self, launch: &Launch, control: &Control, findings: &mut Vec<Diagnostic>) -> Result<()> {
        let mut streams = self.streams.take();
        let on_stream = streams.as_mut().map(|streams| (streams, launch.stream));
        let sanitized = self.launch(launch, |dispatch| sanitize(dispatch, control, on_stream));
        self.streams = streams;
        let sanitized = sanitized?;
        // What was found before a fault is still worth reporting.
        findings.extend(sanitized.findings);
        for (window, written) in sanitized.written {
            self.memory.set_written(window, written);
        }
        sanitized.outcome
    }

    fn watch_streams(&mut self, on: bool) {
        self.streams = on.then(|| self.streams.take().unwrap_or_default());
    }

    fn stream_event(&mut self, event: StreamEvent, findings: &mut Vec<Diagnostic>) {
        if let Some(streams) = &mut self.streams {
            findings.extend(streams.event(&self.memory, event));
        }
    }

    fn profile(&mut self, launch: &Launch, control: &Control, results_matter: bool) -> Result<Profile> {
        let kernel = self.kernels.get(&launch.kernel).ok_or_else(|| not_held("that kernel"))?;
        let loaded = self.modules.get(&kernel.module).ok_or_else(|| not_held("that module"))?;
        let merged = merged_accesses(loaded.ptx.tree());
        self.launch(launch, |dispatch| {
            let profiler = Profiler::new(dispatch.grid, dispatch.capacity, &merged);
            let only_clusters = if results_matter { None } else { profiler.standalone_sample() };
            let dispatch =
                Dispatch { observers: Some(&profiler), only_clusters, shuffle_seed: None, ..dispatch };
            schedule::run(&dispatch, control)?;
            Ok(profiler.finish())
        })?
    }

    fn was_read(&self, address: Address) -> bool {
        self.memory.region(window_of(address)).is_none_or(|region| region.was_read.load(Relaxed))
    }

    fn shuffle_schedule(&mut self, seed: Option<u64>) {
        self.shuffle_seed = seed;
    }
}
