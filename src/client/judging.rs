//! Runs a job's Python judges for its worker, which may be on a machine that has neither Python nor the user's files.

use super::{EventKind, Handle};
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::plan::Expected;
use crate::python::{Evidence, Verdict};
use crate::runner::Job;

/// Runs the judge of the check with this key. Only the job says what that is, so a worker cannot choose the code.
pub fn verdict(
    job: &Job,
    key: ContentId,
    evidence: &Evidence,
    handle: &Handle,
    emit: &mut dyn FnMut(EventKind),
) -> Result<Verdict, Failure> {
    let mut checks = job.plan.variants.iter().chain(&job.baseline).flat_map(|variant| &variant.checks);
    let Some(Expected::Judge(judge)) = checks.find(|check| check.key == key).map(|check| &check.expected)
    else {
        return Err(
            Diagnostic::error(Code::Internal, "the worker asked for a judge that the job lacks").into()
        );
    };
    let reply = judge.function.judge(evidence, &handle.cancel_flag());
    if job.plan.variants.iter().flat_map(|variant| &variant.checks).any(|check| check.key == key) {
        emit(EventKind::Judged(reply.dependencies));
    }
    let mut verdict = reply.result.map_err(|error| error.into_failure(Code::PythonFailed))?.value;
    if let Verdict::Rejected(objection) = &mut verdict {
        objection.message += &crate::shell::tail(&reply.printed);
    }
    Ok(verdict)
}
