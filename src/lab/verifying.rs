//! Has `verify` search for a failure on a session's device, with the session's builds and its rules of trust.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::publisher::Publisher;
use super::run::Run;
use super::session::Superseded;
use super::{Event, Options, Prepared, Preparer, Report, Search, Session};
use crate::client::{Handle, OpenDevice};
use crate::diagnostic::Failure;
use crate::plan::{self, Planned, Request};
use crate::verify::{self, Bench, Change, Effort, Findings, Seeds, Vars};
use crate::workspace::{self, Problems, Source};

/// All that `klab verify` found.
#[derive(Clone, Debug)]
pub struct Verification {
    /// This shows the smallest trial that failed or, if none did, the first.
    pub report: Report,
    pub findings: Findings,
    /// This is the command line that repeats the failing trial.
    pub repeat: Option<String>,
}

impl Verification {
    /// Returns the verification of a workspace in which no trial was made.
    pub fn without_trials(report: Report) -> Self {
        Self { report, findings: Findings::default(), repeat: None }
    }

    /// Returns what the trials are sure to have looked for. Only the usual effort tries everything at every size.
    fn search(&self, effort: Effort) -> Search {
        if !matches!(effort, Effort::Usual) || self.findings.failure.is_some() {
            return Search::Planning;
        }
        Search::Run { sanitize: self.findings.changes.contains_key(&Change::Sanitizer), profile: false }
    }
}

impl Session {
    /// Tries hard to make the workspace fail. This is no run: the baseline and the last run's buffers stay as they are.
    pub fn verify(
        &mut self,
        path: &Path,
        effort: Effort,
        seeds: Seeds,
        emit: &dyn Fn(Event),
    ) -> Result<Verification, Superseded> {
        let without_run_events = |event| {
            if matches!(event, Event::Device(_) | Event::Log(_)) {
                emit(event);
            }
        };
        let publisher = Publisher {
            emit: &without_run_events,
            noticed: Instant::now(),
            confinement: self.confinement(path),
        };
        let handle = self.handle().clone();
        let mut report = Report::new(0, path);
        self.preparer.records_rivals = false;
        let verified = workspace::read_file(path).map_err(Failure::from).and_then(|text| {
            report.text = text.into();
            self.client.with_device(&mut |event| publisher.relay_connecting(&event.kind), |device| {
                report.device = Some(device.info().clone());
                let mut run = Run {
                    options: &self.options,
                    preparer: &mut self.preparer,
                    replaying: None,
                    stored_baseline: None,
                    last_good: None,
                    baseline_if_repeated: None,
                    pinned: None,
                    publisher: &publisher,
                    watched: Default::default(),
                };
                let own = run.prepare(device, &mut report)?;
                let Run { options, preparer, .. } = run;
                Verifier { options, preparer, device, handle: &handle, emit }.verify(
                    report.clone(),
                    &own,
                    effort,
                    seeds,
                )
            })
        });
        if handle.is_cancelled() {
            return Err(Superseded);
        }
        let mut verification =
            verified.unwrap_or_else(|failure| Verification::without_trials(report.failing(failure)));
        verification.report.settle_allowances(verification.search(effort));
        verification.report.settled = true;
        publisher.publish(&mut verification.report);
        Ok(verification)
    }
}

/// The parts of a session that a search uses while the client has lent it the device.
struct Verifier<'a> {
    options: &'a Options,
    preparer: &'a mut Preparer,
    device: &'a OpenDevice,
    handle: &'a Handle,
    emit: &'a dyn Fn(Event),
}

impl Verifier<'_> {
    /// Searches the workspace that `report` holds, for which `own` was prepared.
    fn verify(
        self,
        mut report: Report,
        own: &Prepared,
        effort: Effort,
        seeds: Seeds,
    ) -> Result<Verification, Failure> {
        let Self { options, preparer, device, handle, emit } = self;
        let file = report.path.display().to_string();
        let workspace = workspace::read(&Source::new(&file, &report.text), &mut Problems::default())
            .expect("a workspace that was planned can be read");
        let mut planning = |vars: &Vars, salt: Option<u64>| {
            let overrides = options.overrides.iter().chain(vars).cloned().collect();
            let request = Request { gpu: device.info().gpu.clone(), overrides };
            let (path, text, compiler) = (&report.path, &report.text, &mut device.clone());
            let preparation = match salt {
                None => preparer.prepare(path, text, &request, compiler, &mut drop),
                // A seal does not answer for the commands here, as its outputs are those of the original inputs.
                Some(salt) => preparer.supply(path, &request, compiler, &mut drop, |materials| {
                    plan::plan_reseeded(&file, text, &request, salt, materials)
                }),
            };
            preparation.result.map(|prepared| planned(&prepared))
        };
        let bench = Bench {
            workspace: &workspace,
            overrides: &options.overrides,
            planning: &mut planning,
            device,
            handle,
            findings: Findings::default(),
        };
        let (findings, shown) =
            verify::search(bench, planned(own), effort, seeds, &|progress| emit(Event::Verifying(progress)))?;

        report.overrides.extend(shown.vars);
        report.diagnostics.extend(findings.warnings.iter().cloned());
        report.prepared = Some(Arc::new(Prepared {
            plan: shown.planned.plan.clone(),
            artifacts: shown.planned.artifacts.clone(),
            blobs: shown.planned.blobs.clone(),
            gathered: Default::default(),
        }));
        match shown.results {
            Ok(results) => report.results = results,
            Err(failure) => report = report.failing(failure),
        }
        let seed = findings.failure.as_ref().map(|failure| failure.trial.seed());
        let repeat = seed.map(|seed| repeat_command(&report.path, seed, options, device));
        Ok(Verification { report, findings, repeat })
    }
}

fn planned(prepared: &Prepared) -> Planned {
    Planned {
        plan: prepared.plan.clone(),
        artifacts: prepared.artifacts.clone(),
        blobs: prepared.blobs.clone(),
        warnings: Vec::new(),
    }
}

/// Returns the command that makes one trial again, on the same device and with the same vars.
fn repeat_command(path: &Path, seed: u64, options: &Options, device: &OpenDevice) -> String {
    let mut options = options.clone();
    if options.device == "auto" {
        options.device = device.info().kind.name().into();
    }
    options.command_line("verify", path, &[("--seed", &seed.to_string())])
}
