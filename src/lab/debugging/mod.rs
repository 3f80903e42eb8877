//! Looks inside a run that has ended: it traces a value back to its sources, or stops a warp.

mod request;

use std::sync::mpsc;

use self::request::{choose_variant, nothing_to_trace, parse_element};
use super::{Report, Session};
use crate::client::Inquiring;
use crate::device::DeviceError;
use crate::diagnostic::{Code, Diagnostic, Failure, Fault, Status};
use crate::ids::{BufferId, VariantId};
use crate::outcome::{
    Answer, Axis, Cell, Insight, Layer, Location, Preview, Query, Question, Stop, StopQuery, Subject, Target,
    Trace, TraceQuery, VariantResult,
};
use crate::runner::Inquiry;
use crate::tensor::{Number, coordinates};

/// What to trace. By default it is the first thing that is wrong.
#[derive(Clone, Debug)]
pub struct TraceRequest {
    pub variant: Option<String>,
    /// This is written as `y[12, 40]`.
    pub element: Option<String>,
    /// The addresses of loads and stores are followed too.
    pub addresses: bool,
    /// The trace has about this many rows at most.
    pub rows: usize,
}

/// All that `klab trace` found.
#[derive(Clone, Debug, Default)]
pub struct Traced {
    /// This is how the variant's run ended.
    pub run_status: Status,
    pub variant: Option<String>,
    pub element: Option<TracedElement>,
    /// This is the fault or the finding that was traced in place of an element, with its warp just before it.
    pub incident: Option<(Diagnostic, Stop)>,
    /// An incident has a trace only if it is an access, whose address is then traced.
    pub trace: Option<Trace>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct TracedElement {
    pub buffer: String,
    pub index: Vec<u64>,
    /// This is its value in the run, if that ended.
    pub got: Option<Number>,
    pub want: Option<Number>,
}

impl TraceRequest {
    pub const DEFAULT_ROWS: usize = 40;
}

impl Default for TraceRequest {
    fn default() -> Self {
        Self { variant: None, element: None, addresses: false, rows: Self::DEFAULT_ROWS }
    }
}

impl Session {
    /// Traces an element, a fault or a finding of `report`, which must be this session's last run.
    pub fn trace(
        &self,
        report: &Report,
        request: &TraceRequest,
        progress: &dyn Fn(f64),
    ) -> Result<Traced, Failure> {
        let (id, variant, result) = choose_variant(report, request.variant.as_deref())?;
        let mut traced =
            Traced { run_status: result.status, variant: variant.name.clone(), ..Traced::default() };
        let ask_trace = |subject| {
            let query = TraceQuery { subject, addresses: request.addresses, root: None, rows: request.rows };
            match self.inquire(report, id, Question::Trace(query), progress)? {
                Insight::Trace(trace) => Ok::<_, Failure>(*trace),
                Insight::Stop(_) => unreachable!("the answer to a trace is one"),
            }
        };
        let element = match &request.element {
            Some(text) => Some(parse_element(text, variant)?),
            None if result
                .diagnostics
                .iter()
                .any(|found| found.is_error() && incident_of(found).is_some()) =>
            {
                None
            }
            None => self.first_wrong_element(id, result)?,
        };
        if let Some((buffer, index)) = element {
            let trace = ask_trace(Subject::Element { buffer, index, after_step: None })?;
            let cell = if result.buffers.is_empty() {
                None
            } else {
                self.telling_cell(id, result, buffer, index..index + 1)?
            };
            let (got, want) = (cell.map(|cell| cell.value), cell.and_then(|cell| cell.against));
            traced.warnings.extend(report.disagreement(&trace, got));
            let buffer = &variant.buffers[buffer];
            let index = coordinates(index, &buffer.scalar_shape());
            traced.element = Some(TracedElement { buffer: buffer.name.clone(), index, got, want });
            traced.trace = Some(trace);
            return Ok(traced);
        }

        let incidents = result.diagnostics.iter().filter_map(|found| Some((found, incident_of(found)?)));
        let (diagnostic, from) = incidents
            .min_by_key(|(found, _)| !found.is_error())
            .ok_or_else(|| nothing_to_trace(variant, result))?;
        let query = StopQuery::at(from);
        let answer = self.inquire(report, id, Question::Stop(query), progress).map_err(|mut failure| {
            failure.diagnostics.insert(0, diagnostic.clone());
            failure
        })?;
        let Insight::Stop(stop) = answer else { unreachable!("the answer to a stop is one") };
        if !stop.accessed.is_empty() && !matches!(diagnostic.code, Code::Deadlock | Code::Timeout) {
            traced.trace = Some(ask_trace(Subject::Address(Location::Moment(stop.at.moment)))?);
        }
        traced.incident = Some((diagnostic.clone(), *stop));
        Ok(traced)
    }

    /// Asks about the inside of one variant of a report, and waits for the answer.
    pub fn inquire(
        &self,
        report: &Report,
        variant: VariantId,
        question: Question,
        progress: &dyn Fn(f64),
    ) -> Result<Insight, Failure> {
        let (sender, receiver) = mpsc::channel();
        self.start_inquiry(report, variant, question, move |news| drop(sender.send(news)));
        for news in receiver {
            match news {
                Inquiring::Progress(fraction) => progress(fraction),
                Inquiring::Done(answer) => return answer,
            }
        }
        Err(DeviceError::Cancelled.into())
    }

    /// Works like `inquire`, but returns at once. `listener` may be called on another thread.
    pub(super) fn start_inquiry(
        &self,
        report: &Report,
        id: VariantId,
        question: Question,
        listener: impl Fn(Inquiring) + Send + 'static,
    ) {
        let (Some(prepared), Some(device), Some(result)) =
            (&report.prepared, &report.device, report.results.get(id.0))
        else {
            let error = Diagnostic::error(Code::NoResult, "nothing has been launched yet");
            return listener(Inquiring::Done(Err(error.into())));
        };
        let inquiry = Inquiry {
            variant: prepared.plan.variants[id].clone(),
            gpu: device.gpu.clone(),
            has_hung: result.diagnostics.iter().any(|diagnostic| diagnostic.code == Code::Timeout),
            question,
        };
        let confinement = self.confinement(&report.path);
        self.handle().start_inquiry(inquiry, prepared.blobs.iter().cloned().collect(), move |mut news| {
            if let Some(confinement) = &confinement {
                let places = match &mut news {
                    Inquiring::Done(Ok(Insight::Trace(trace))) => trace.places_mut(),
                    Inquiring::Done(Ok(Insight::Stop(stop))) => stop.places_mut(),
                    Inquiring::Done(Err(failure)) => {
                        failure.diagnostics.iter_mut().flat_map(Diagnostic::places_mut).collect()
                    }
                    Inquiring::Progress(_) => Vec::new(),
                };
                for place in places {
                    confinement.confine(place);
                }
            }
            listener(news);
        });
    }

    /// Returns the first element that fails a check, or else the first that a launch left unwritten or not finite.
    fn first_wrong_element(
        &self,
        variant: VariantId,
        result: &VariantResult,
    ) -> Result<Option<(BufferId, u64)>, Failure> {
        for check in result.checks.iter().filter(|check| !check.passed) {
            if let Some(first) = check.comparison.first.or(check.comparison.worst) {
                return Ok(Some((check.buffer, first.index)));
            }
        }
        let has_passed = |buffer| result.checks.iter().any(|check| check.buffer == buffer && check.passed);
        for (buffer, report) in BufferId::enumerate(&result.buffers) {
            if report.changed
                && !has_passed(buffer)
                && let Some(cell) = self.telling_cell(variant, result, buffer, 0..report.survey.elements)?
                && (cell.unwritten || cell.not_finite)
            {
                return Ok(Some((buffer, cell.index)));
            }
        }
        Ok(None)
    }

    /// Returns the element of a range that most needs to be seen, with its expected value if it has one.
    fn telling_cell(
        &self,
        variant: VariantId,
        result: &VariantResult,
        buffer: BufferId,
        range: std::ops::Range<u64>,
    ) -> Result<Option<Cell>, Failure> {
        let against = result.has_expected_values(buffer).then_some(Layer::Expected);
        let axis = |length| Axis { length, stride: 1, cells: 1 };
        let answer = self.preview(Preview {
            target: Target::result(variant, buffer, against),
            query: Query::Cells { start: range.start, rows: axis(1), columns: axis(range.end - range.start) },
        })?;
        Ok(if let Answer::Cells(cells) = answer { cells.first().copied() } else { None })
    }
}

impl Report {
    /// Returns a warning if the launch that was traced did not leave the value that this run `got`.
    pub fn disagreement(&self, trace: &Trace, got: Option<Number>) -> Option<Diagnostic> {
        if let Some(fault) = &trace.fault {
            let message = format!(
                "the trace ends early, where the launch stopped on the CPU device: {}",
                fault.message
            );
            return Some(Diagnostic {
                place: fault.place.clone(),
                ..Diagnostic::warning(Code::TraceDiffers, message)
            });
        }
        let [got, traced] = [got?, trace.value?].map(|value| trace.dtype.show(value));
        if got == traced {
            return None;
        }
        let (run, help) = if self.device.as_ref().is_some_and(|device| device.is_gpu()) {
            (
                "on the GPU",
                "a small difference comes from rounding or the order of atomics; for a large one, look for a race with `--sanitize`",
            )
        } else {
            (
                "in the run",
                "the result depends on a clock or on the order of the blocks, as with atomics or a race; `--sanitize` finds races",
            )
        };
        let message = format!(
            "{} was {got} {run}, but is {traced} in the launch on the CPU device that is traced here",
            trace.subject
        );
        Some(Diagnostic::warning(Code::TraceDiffers, message).help(help))
    }
}

/// Returns where to stop for a diagnostic, if it reports a fault or a finding inside a kernel.
pub fn incident_of(diagnostic: &Diagnostic) -> Option<Location> {
    let is_fault = matches!(
        diagnostic.code,
        Code::OutOfBounds
            | Code::IllegalAddress
            | Code::MisalignedAccess
            | Code::ReadOnlyWrite
            | Code::InvalidSynchronization
            | Code::Trap
            | Code::AssertionFailed
            | Code::KernelFault
            | Code::StackOverflow
            | Code::Deadlock
            | Code::Timeout
    );
    let fault = diagnostic.fault.clone().filter(|fault| fault.thread.is_some());
    fault.or_else(|| is_fault.then(Box::<Fault>::default)).map(Location::Incident)
}
