//! Makes the klabs that share a GPU take turns, so that none uses it while another times.
//!
//! A *turn* is the right to use the GPU. Any number of processes may have a turn for work at once, but one that times
//! has the GPU to itself. Turns are given in the order in which they were asked for, so no process starves. A process
//! gives up its turn before it asks for another, so no two can wait for each other.

mod queue;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use parking_lot::Mutex;

use self::queue::{Queue, Ticket};
use super::{DeviceError, Result};
use crate::diagnostic::{Code, Diagnostic};
use crate::log::LogFailure;

/// This names the file or folder that holds the queues, or is `off`.
const PLACE_VARIABLE: &str = "KLAB_TURNS";
/// Every user can open this folder, and so can containers that share the host's memory.
const DEFAULT_PLACE: &str = "/dev/shm";
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A wait that lasts this long is announced.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(500);

/// What a turn is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Anything that uses the GPU and is not timed, such as a checked launch.
    Work,
    Timing,
}

#[derive(Clone, Copy)]
struct Limits {
    /// A process that has timed for this long lets those that wait go first.
    slice: Duration,
    /// A turn that lasts this long is no longer waited for, because its process may be stopped or hung.
    patience: Duration,
}

const LIMITS: Limits = Limits { slice: Duration::from_millis(100), patience: Duration::from_secs(60) };

/// One process's turns on its GPU. Until `attach` names that GPU, every turn is granted at once.
#[derive(Default)]
pub struct Turns {
    member: Mutex<Option<Member>>,
    /// The process works within its parent's turn, and so never joins a queue.
    is_borrowed: bool,
}

/// A process that is in a GPU's queue, or may join it.
struct Member {
    queue: Queue,
    limits: Limits,
    /// This is the turn that it has, with the time at which that began.
    turn: Option<(Ticket, Instant)>,
    /// These tickets outlasted its patience, and were still held when it last took a turn.
    overdue: Vec<Ticket>,
    /// This is how long it has waited since `take_time_waited`.
    waited: Duration,
}

impl Turns {
    /// Returns the turns of a process whose parent holds a turn until it ends. In the queue it might stand behind a
    /// timing that waits for that parent.
    pub(super) fn borrowed() -> Self {
        Self { is_borrowed: true, ..Self::default() }
    }

    /// Makes later turns wait for the other processes that use the GPU at this PCI address.
    pub(super) fn attach(&self, pci_address: &str) -> Result<()> {
        if self.is_borrowed {
            return Ok(());
        }
        let queue = match std::env::var_os(PLACE_VARIABLE).filter(|place| !place.is_empty()) {
            Some(place) if place == "off" => None,
            Some(place) => {
                let place = PathBuf::from(place);
                Some(Queue::open(&place, pci_address).map_err(|error| {
                    let message =
                        format!("cannot open {}, which {PLACE_VARIABLE} names: {error}", place.display());
                    let help = "name a folder that every klab on this GPU can read, or give `off`";
                    DeviceError::unavailable(Diagnostic::error(Code::CannotRead, message).help(help))
                })?)
            }
            None => Queue::open(DEFAULT_PLACE.as_ref(), pci_address).or_log("open the GPU's queue"),
        };
        *self.member.lock() = queue.map(|queue| Member::new(queue, LIMITS));
        Ok(())
    }

    /// Leaves the queue of a GPU that could not be opened.
    pub(super) fn detach(&self) {
        *self.member.lock() = None;
    }

    /// Waits for a turn, which replaces any that this process has. It keeps a turn for the same purpose, unless that is
    /// for timing and has had its share. `announce` is called once if the wait is long. Only `cancelled` makes it fail.
    pub fn take(&self, purpose: Purpose, cancelled: &AtomicBool, announce: &dyn Fn()) -> Result<()> {
        let mut member = self.member.lock();
        let Some(member) = &mut *member else { return Ok(()) };
        // Where locks do not work, using the GPU out of turn is better than not using it.
        match member.take(purpose, cancelled, announce).or_log("take a turn on the GPU") {
            Some(Waiting::Cancelled) => Err(DeviceError::Cancelled),
            Some(Waiting::Granted) | None => Ok(()),
        }
    }

    /// Works like `take`, for work that nothing can cancel.
    pub fn wait_for(&self, purpose: Purpose) -> Result<()> {
        self.take(purpose, &AtomicBool::new(false), &|| {})
    }

    /// Ends this process's turn, and returns what it was for.
    pub fn release(&self) -> Option<Purpose> {
        self.member.lock().as_mut()?.release()
    }

    pub fn is_held(&self) -> bool {
        self.member.lock().as_ref().is_some_and(|member| member.turn.is_some())
    }

    /// Returns how long this process has waited for others since the last call.
    pub fn take_time_waited(&self) -> Duration {
        self.member.lock().as_mut().map_or(Duration::ZERO, |member| mem::take(&mut member.waited))
    }

    /// Returns a warning if the present turn was taken while another process had one.
    pub fn overlap_warning(&self) -> Option<Diagnostic> {
        let member = self.member.lock();
        let member = member.as_ref()?;
        if member.overdue.is_empty() {
            return None;
        }
        let message = format!(
            "this time may be too long: another klab has kept its turn on the GPU for over {}",
            humantime::format_duration(member.limits.patience)
        );
        let help = "that klab may be stopped, or running a long kernel; time again once it has ended";
        Some(Diagnostic::warning(Code::GpuShared, message).help(help))
    }
}

/// How a wait for a turn ended.
enum Waiting {
    Granted,
    Cancelled,
}

impl Member {
    fn new(queue: Queue, limits: Limits) -> Self {
        Self { queue, limits, turn: None, overdue: Vec::new(), waited: Duration::ZERO }
    }

    fn take(&mut self, purpose: Purpose, cancelled: &AtomicBool, announce: &dyn Fn()) -> io::Result<Waiting> {
        if let Some((ticket, began)) = self.turn
            && ticket.purpose == purpose
        {
            let has_had_its_share = purpose == Purpose::Timing && began.elapsed() >= self.limits.slice;
            if !has_had_its_share || self.queue.behind(ticket)?.is_empty() {
                return Ok(Waiting::Granted);
            }
        }
        self.release();
        let ticket = self.queue.join(purpose)?;
        let waiting = self.wait(ticket, cancelled, announce);
        self.turn = Some((ticket, Instant::now()));
        if !matches!(waiting, Ok(Waiting::Granted)) {
            self.release();
        }
        waiting
    }

    fn wait(&mut self, own: Ticket, cancelled: &AtomicBool, announce: &dyn Fn()) -> io::Result<Waiting> {
        let started = Instant::now();
        let mut announce = Some(announce);
        // Only the first in the queue can be to blame for a long wait, because the others may be waiting for it too.
        let mut first: Option<(Ticket, Instant)> = None;
        loop {
            let mut before = self.queue.before(own)?;
            self.overdue.retain(|ticket| before.contains(ticket));
            before.retain(|ticket| !self.overdue.contains(ticket));
            if before.iter().all(|other| other.purpose == Purpose::Work && own.purpose == Purpose::Work) {
                if first.is_some() {
                    self.waited += started.elapsed();
                    tracing::debug!("waited {:?} for a turn for {:?}", started.elapsed(), own.purpose);
                }
                return Ok(Waiting::Granted);
            }
            match first {
                Some((ticket, since)) if ticket == before[0] => {
                    if since.elapsed() >= self.limits.patience {
                        self.overdue.push(ticket);
                    }
                }
                _ => first = Some((before[0], Instant::now())),
            }
            if cancelled.load(Ordering::Relaxed) {
                return Ok(Waiting::Cancelled);
            }
            if started.elapsed() >= NOTICEABLE_WAIT
                && let Some(announce) = announce.take()
            {
                announce();
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn release(&mut self) -> Option<Purpose> {
        let (ticket, _) = self.turn.take()?;
        self.queue.leave(ticket).or_log("leave the GPU's queue");
        Some(ticket.purpose)
    }
}
