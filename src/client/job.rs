//! Runs a job to its end, and sends it again as its `Recovery` says when it loses its worker.

use std::sync::mpsc::{Receiver, RecvTimeoutError};

use super::{EventKind, Handle, POLL_INTERVAL, Recovery, Results, judging};
use crate::blob::Blob;
use crate::diagnostic::{Code, Failure, Status};
use crate::ids::VariantId;
use crate::outcome::VariantResult;
use crate::runner::Job;
use crate::worker::{Remote, Response};

pub fn run(
    remote: &Remote,
    handle: &Handle,
    mut job: Job,
    blobs: &[Blob],
    recovery: Recovery,
    emit: &mut dyn FnMut(EventKind),
) -> Result<Results, Failure> {
    let skips_culprit = recovery == Recovery::SkipCulprit;
    let mut may_repeat = recovery == Recovery::RepeatOnce;
    loop {
        let responses = handle.unless_cancelled(|| remote.run(job.clone(), blobs.to_vec()))?;
        match last_response(&responses, remote, &job, handle, emit) {
            Response::Finished { mut results, lost } => {
                for (variant, result) in &job.skipped {
                    results[*variant] = Some(result.clone());
                }
                if lost && drop_untimed_recordings(&mut job, &results) {
                    tracing::info!("a rival's replay may have lost the worker, so the job runs without it");
                    continue;
                }
                let others_remain = job.skipped.len() + 1 < results.len();
                match culprit(&job, &results) {
                    Some((variant, result)) if skips_culprit && lost && others_remain => {
                        tracing::info!(
                            "variant {} lost its worker, so the others run in a new one",
                            variant.0
                        );
                        job.skipped.push((variant, result));
                    }
                    _ => return Ok(results),
                }
            }
            Response::Lost(_) if skips_culprit && !job.baseline.is_empty() => {
                tracing::info!("the baseline lost its worker, so the job runs without it");
                job.baseline.clear();
                emit(EventKind::BaselineDropped);
            }
            response => {
                let failure = response.into_failure();
                if !may_repeat || handle.is_cancelled() {
                    return Err(failure);
                }
                tracing::info!("repeating the job, because {failure}");
                may_repeat = false;
            }
        }
    }
}

/// Waits for a job's last response, reports the earlier ones as events, and runs the judges that it asks for.
fn last_response(
    responses: &Receiver<Response>,
    remote: &Remote,
    job: &Job,
    handle: &Handle,
    emit: &mut dyn FnMut(EventKind),
) -> Response {
    while !handle.is_shutting_down() {
        match responses.recv_timeout(POLL_INTERVAL) {
            Ok(Response::Progress(fraction)) => emit(EventKind::Progress(fraction)),
            Ok(Response::WaitingForTurn) => emit(EventKind::WaitingForTurn),
            Ok(Response::Update(results)) => emit(EventKind::PartialResults(results)),
            Ok(Response::Judge { job: id, check, evidence }) => {
                remote.give_verdict(id, judging::verdict(job, check, &evidence, handle, emit));
            }
            Ok(last) => return last,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Response::Cancelled
}

/// Takes from the job each recording whose replay failed, and returns whether there was one. A replay is tried only after
/// every check has ended, so running the job again hides no fault of a checked launch.
fn drop_untimed_recordings(job: &mut Job, results: &Results) -> bool {
    if results
        .iter()
        .flatten()
        .any(|result| result.diagnostics.iter().any(|it| it.code == Code::TimedRunDiffers))
    {
        // The worker was lost later, in a timed launch.
        return false;
    }
    let mut has_dropped = false;
    for (variant, result) in job.plan.variants.iter_mut().zip(results) {
        if let Some(rival) = variant.rival.as_mut().filter(|rival| rival.recording.is_ok())
            && let Some(reason) = result.as_ref().and_then(|result| result.untimed.clone())
        {
            rival.recording = Err(reason);
            has_dropped = true;
        }
    }
    has_dropped
}

/// Returns the last variant that ended worse than a failed check and is not skipped yet. If the worker was lost,
/// this variant lost it.
fn culprit(job: &Job, results: &Results) -> Option<(VariantId, VariantResult)> {
    let is_skipped = |variant: VariantId| job.skipped.iter().any(|(fatal, _)| *fatal == variant);
    let (variant, result) = VariantId::enumerate(results)
        .filter_map(|(variant, result)| Some((variant, result.as_ref()?)))
        .filter(|(variant, result)| !is_skipped(*variant) && result.status > Status::Failed)
        .last()?;
    Some((variant, result.clone()))
}
