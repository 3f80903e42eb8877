//! Scores a workspace's checks, by running them on mutants of its kernels.
//!
//! A mutant is planted in a file of PTX, so it runs in every step and variant that reaches its function, as a real
//! bug would. It is *caught* if any variant then fails or faults. It is a *survivor* if all pass though an output
//! changed. The *original* is the workspace with no bug planted.

mod plans;
mod remedy;
mod score;
mod trials;
mod verdict;

use std::sync::Arc;
use std::time::Instant;

pub use score::{Score, Survivor};
use trials::Trials;
use verdict::Verdict;

use super::{Prepared, Report, Session};
use crate::blob::ContentId;
use crate::device::DeviceError;
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::kernel::ptx;
use crate::mutate::{self, Mutant};
use crate::plan::{Step, StepKind};
use crate::verify;
use crate::workspace::{self, Problems, Source};

/// A mutant, and the PTX that it is planted in.
struct Candidate {
    ptx: ContentId,
    mutant: Mutant,
}

/// The PTX of a step's kernel.
#[derive(Clone, Copy)]
struct StepPtx<'a> {
    label: &'a str,
    id: ContentId,
    entry: &'a str,
}

impl<'a> StepPtx<'a> {
    fn of(step: &'a Step) -> Option<Self> {
        let StepKind::Kernel { image, entry } = &step.kind else { return None };
        let (label, id) = image.ptx.as_ref()?;
        Some(Self { label, id: *id, entry: &entry.name })
    }

    fn text(&self, prepared: &'a Prepared) -> Result<&'a str, Failure> {
        let text = prepared.blobs.get(self.id).and_then(|blob| str::from_utf8(blob.bytes()).ok());
        Ok(text.ok_or_else(|| Diagnostic::error(Code::Internal, format!("{} is missing", self.label)))?)
    }
}

impl Session {
    /// Tries at most `limit` mutants of the workspace that `report` ran. Those that it does not catch are tried again
    /// at the sizes in `verify.over`. `progress` hears how many of how many are done at the current size.
    pub fn score_checks(
        &mut self,
        report: &Report,
        limit: usize,
        progress: &dyn Fn(usize, usize),
    ) -> Result<Score, Failure> {
        require_ptx(report)?;
        let prepared = passed(report)?;
        let (candidates, possible) = candidates(prepared, limit)?;
        let mut verdicts = vec![Verdict::Discarded; candidates.len()];
        for size in [report.clone()].into_iter().chain(self.runs_at_other_sizes(report)?) {
            let is_open = |index: &usize| !matches!(verdicts[*index], Verdict::Caught(_));
            let open: Vec<usize> = (0..candidates.len()).filter(is_open).collect();
            let chosen: Vec<&Candidate> = open.iter().map(|&index| &candidates[index]).collect();
            let is_gpu = size.device.as_ref().is_some_and(|device| device.is_gpu());
            let found =
                Trials::start(&mut self.client, passed(&size)?, is_gpu)?.judge_all(&chosen, progress)?;
            for (index, verdict) in open.into_iter().zip(found) {
                verdicts[index].keep_stronger(verdict);
            }
        }
        let mut score = Score::of(candidates, verdicts, possible, prepared);
        if let Some(confinement) = self.confinement(&report.path) {
            score.places_mut().for_each(|place| confinement.confine(place));
        }
        Ok(score)
    }

    /// Runs the workspace at each size in `verify.over`. A size that cannot run is left out, as in `klab verify`.
    fn runs_at_other_sizes(&mut self, report: &Report) -> Result<Vec<Report>, Failure> {
        let file = report.path.display().to_string();
        let workspace = workspace::read(&Source::new(&file, &report.text), &mut Problems::default())
            .expect("a workspace that ran can be read");
        let mut runs = Vec::new();
        for vars in verify::sizes(&workspace, &report.overrides).into_iter().skip(1) {
            self.options.overrides = [&report.overrides[..], &vars].concat();
            let run = self.run(&report.path, Vec::new(), Instant::now(), &|_| {});
            self.options.overrides.clone_from(&report.overrides);
            let run = Arc::unwrap_or_clone(run.map_err(|_| DeviceError::Cancelled)?);
            match run.status {
                Status::Passed => runs.push(run),
                Status::Invalid | Status::Unavailable => {
                    tracing::info!("no mutant runs at {}", verify::size_name(&vars))
                }
                Status::Failed | Status::Faulted => {
                    let message = format!(
                        "the workspace must pass before bugs are planted in it, and it fails at {}",
                        verify::size_name(&vars)
                    );
                    let error =
                        Diagnostic::error(Code::NoMutants, message).help("`klab verify` shows the failure");
                    return Err(Failure { status: run.status, diagnostics: vec![error] });
                }
            }
        }
        Ok(runs)
    }
}

fn require_ptx(report: &Report) -> Result<(), Failure> {
    let Some(prepared) = &report.prepared else { return Ok(()) };
    let mut steps = prepared.plan.variants.iter().flat_map(|variant| &variant.steps);
    if steps.any(|step| StepPtx::of(step).is_some()) {
        return Ok(());
    }
    let message = format!("bugs are planted in PTX, and no kernel of {} has any", report.path.display());
    let help = "give the kernel as PTX or CUDA C++; a cubin, an AMD kernel or a library is only machine code";
    Err(Diagnostic::error(Code::NoMutants, message).help(help).into())
}

/// Returns the plan of a run that passed. Any other run would catch every mutant.
fn passed(report: &Report) -> Result<&Prepared, Failure> {
    match &report.prepared {
        Some(prepared) if report.status == Status::Passed => Ok(prepared),
        _ => {
            let error =
                Diagnostic::error(Code::NoMutants, "the workspace must pass before bugs are planted in it");
            Err(Failure {
                status: report.status,
                diagnostics: vec![error.help("mend the other errors first")],
            })
        }
    }
}

/// Returns the mutants to try, and the number that they were chosen from.
fn candidates(prepared: &Prepared, limit: usize) -> Result<(Vec<Candidate>, usize), Failure> {
    let steps = prepared.plan.variants.iter().flat_map(|variant| &variant.steps);
    let kernels: Vec<StepPtx> = steps.filter_map(StepPtx::of).collect();
    let mut files = Vec::new();
    let mut functions = Vec::new();
    for kernel in &kernels {
        if files.contains(&kernel.id) {
            continue;
        }
        let module =
            ptx::parse(kernel.label, kernel.text(prepared)?).map_err(|error| Failure::invalid(*error))?;
        let entries: Vec<&str> = kernels.iter().filter(|it| it.id == kernel.id).map(|it| it.entry).collect();
        for function in mutate::reached(&module, &entries) {
            files.push(kernel.id);
            functions.push(mutate::mutants_of(&module, function));
        }
    }
    let possible = functions.iter().map(Vec::len).sum();
    mutate::sample(&mut functions, limit);
    let in_file =
        |(ptx, mutants): (_, Vec<_>)| mutants.into_iter().map(move |mutant| Candidate { ptx, mutant });
    Ok((files.into_iter().zip(functions).flat_map(in_file).collect(), possible))
}
