//! Putting commands on streams. All of it is kernels, and counted, so a trace of kernels lines up with it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::handles::{Event, Stream};
use super::modules::Modules;
use super::support::{Own, Support, THREADS};
use crate::device::{Command, Control, DeviceError, Result};

/// For klab's own kernels, which end unless the GPU itself is stuck.
pub const OWN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Queue {
    pub main: Stream,
    pub modules: Modules,
    support: Support,
    others: HashMap<u32, Stream>,
    meeting: Event,
    /// Kernels launched since the start.
    pub launched: usize,
}

impl Queue {
    pub fn new(support: Support) -> Result<Self> {
        let (main, meeting) = (Stream::new()?, Event::new()?);
        Ok(Self { main, modules: Modules::default(), support, others: HashMap::new(), meeting, launched: 0 })
    }

    pub fn own(&mut self, kernel: Own, blocks: u64, params: &[&[u64]]) -> Result<()> {
        self.launched += 1;
        self.support.launch(kernel, blocks, params, &self.main)
    }

    /// Waits for each launch in turn, so that each has its own time-out, unless they are meant to overlap.
    pub fn execute(&mut self, commands: &[Command], control: &Control) -> Result<()> {
        let mut streams = commands.iter().filter_map(stream_of);
        if streams.next().is_some_and(|first| streams.any(|stream| stream != first)) {
            self.enqueue(commands)?;
            return self.main.wait(control.timeout.saturating_mul(commands.len() as u32));
        }
        for part in commands.split_inclusive(|command| stream_of(command).is_some()) {
            if control.cancelled.load(Ordering::Relaxed) {
                return Err(DeviceError::Cancelled);
            }
            self.enqueue(part)?;
            self.main.wait(if part.last().and_then(stream_of).is_some() {
                control.timeout
            } else {
                OWN_TIMEOUT
            })?;
        }
        Ok(())
    }

    /// Launches side by side may overlap on their streams; all else waits for the main stream, and it for them.
    pub fn enqueue(&mut self, commands: &[Command]) -> Result<()> {
        let blocks = |bytes: u64| bytes.div_ceil(16 * THREADS).min(1 << 30);
        for group in commands.chunk_by(|a, b| stream_of(a).and(stream_of(b)).is_some()) {
            match group[0] {
                Command::Copy { to, from, bytes } => {
                    self.own(Own::Copy, blocks(bytes), &[&[to], &[from], &[bytes]])?
                }
                Command::Fill { to, bytes, pattern, .. } => {
                    self.own(Own::Fill, blocks(bytes), &[&[to], &[bytes], &[pattern]])?
                }
                Command::Launch(_) => self.launch_together(group)?,
            }
        }
        Ok(())
    }

    pub fn kernels_in(&self, commands: &[Command]) -> usize {
        let count = |command: &Command| {
            if let Command::Launch(launch) = command { self.modules.get(launch.kernel).launches() } else { 1 }
        };
        commands.iter().map(count).sum()
    }

    fn launch_together(&mut self, launches: &[Command]) -> Result<()> {
        let mut side: Vec<u32> = launches.iter().filter_map(stream_of).collect();
        side.sort_unstable();
        side.dedup();
        // Whichever it is, the first can be the main one.
        side.remove(0);
        if !side.is_empty() {
            self.main.record(&self.meeting)?;
        }
        for &stream in &side {
            if let Entry::Vacant(vacant) = self.others.entry(stream) {
                vacant.insert(Stream::new()?);
            }
            self.others[&stream].follow(&self.meeting)?;
        }
        for command in launches {
            let Command::Launch(launch) = command else { continue };
            let stream =
                if side.contains(&launch.stream) { &self.others[&launch.stream] } else { &self.main };
            self.modules.get(launch.kernel).launch(launch, stream)?;
        }
        self.launched += self.kernels_in(launches);
        side.iter().try_for_each(|stream| {
            self.others[stream].record(&self.meeting).and_then(|()| self.main.follow(&self.meeting))
        })
    }
}

fn stream_of(command: &Command) -> Option<u32> {
    if let Command::Launch(launch) = command { Some(launch.stream) } else { None }
}
