//! The tickets that the coordinator gives a participant, and the outcomes and messages that come back.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::search::Point;
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::lab::Prepared;
use crate::measure::Summary;
use crate::outcome::{Assurance, DeviceInfo, Timing, VariantResult};
use crate::plan::{Cache, Method, Variant};

/// A finding keeps this many errors.
const MAX_ERRORS: usize = 3;

/// Identifies a ticket while one participant holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TicketId(pub u64);

/// One screening or one final of a group.
#[derive(Clone)]
pub struct Ticket {
    pub group: usize,
    pub work: Work,
}

/// What a ticket asks for.
#[derive(Clone)]
pub enum Work {
    /// Builds one configuration, checks it and times it briefly.
    Try(Trial),
    /// Times a group's leaders together.
    Final(Vec<Leader>),
}

/// A configuration to screen.
#[derive(Clone)]
pub struct Trial {
    pub point: Point,
    pub choices: Vec<usize>,
    /// These conditions of `where` can be decided only after the build.
    pub undecided_conditions: Vec<usize>,
    /// This is the group's best time so far, in microseconds. It is infinite until there is one.
    pub best_us: Arc<Mutex<f64>>,
    /// This is when the group's share of the time ends.
    pub deadline: Option<Instant>,
}

/// One of a group's fastest configurations, with its position in the ranking's rows.
#[derive(Clone)]
pub struct Leader {
    pub row: usize,
    pub choices: Vec<usize>,
    pub median_us: f64,
    pub prepared: Arc<Prepared>,
}

/// What came of a ticket.
pub enum Outcome {
    /// The trial gave a finding.
    Tried {
        finding: Box<Finding>,
        /// The built plan, or `None` if the build failed.
        prepared: Option<Arc<Prepared>>,
        /// Whether the finding came from the journal.
        reused: bool,
    },
    /// The condition of `where` at this position does not hold.
    RuledOut(usize),
    /// The group's time ran out before the trial could start.
    OutOfTime,
    /// This holds each leader's row, with its new result if it has one.
    Final(Vec<(usize, Option<VariantResult>)>),
}

/// What a participant tells the coordinator.
pub enum Message {
    /// The device is open. It takes up to `capacity` tickets at once, through `tickets`.
    Joined {
        device: Box<DeviceInfo>,
        capacity: usize,
        tickets: Sender<(TicketId, Ticket)>,
    },
    Done(TicketId, Outcome),
    /// The participant has lost its link, so its tickets go to others. It may join again.
    Left,
    /// The participant will not join again.
    GaveUp(Failure),
    Notice(Diagnostic),
}

/// What became of one configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub status: Status,
    /// Whether the output was compared with something, and whether that check is sound.
    pub assurance: Assurance,
    /// Only a configuration that passed has a time.
    pub time: Option<Time>,
    /// The most registers of any step.
    pub registers: Option<u32>,
    /// The least occupancy of any step.
    pub occupancy: Option<f64>,
    /// The bytes that one launch moves.
    pub bytes: Option<f64>,
    /// The floating-point operations of one launch.
    pub flops: Option<f64>,
    pub errors: Vec<Diagnostic>,
}

/// A timing without its samples, which thousands of rows could not keep.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Time {
    pub summary: Summary,
    pub samples: usize,
    pub method: Method,
    pub cache: Cache,
}

impl From<&Timing> for Time {
    fn from(timing: &Timing) -> Self {
        Self {
            summary: timing.summary,
            samples: timing.samples_us.len(),
            method: timing.method,
            cache: timing.cache,
        }
    }
}

impl From<Failure> for Finding {
    fn from(failure: Failure) -> Self {
        Self { status: failure.status, errors: errors(failure.diagnostics), ..Self::default() }
    }
}

impl Finding {
    pub fn of(variant: &Variant, result: VariantResult, assurance: Assurance) -> Self {
        Self {
            status: result.status,
            assurance,
            time: if result.status == Status::Passed { result.timing.as_ref().map(Time::from) } else { None },
            registers: result.registers(),
            occupancy: result.occupancy(),
            bytes: variant.work.bytes,
            flops: variant.work.flops,
            errors: errors(result.diagnostics),
        }
    }

    pub fn median_us(&self) -> Option<f64> {
        self.time.map(|time| time.summary.median)
    }
}

/// Keeps the first few errors, because each of thousands of rows may have a long compiler log.
pub fn errors(diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.into_iter().filter(Diagnostic::is_error).take(MAX_ERRORS).collect()
}
