//! `klab check`: everything that can be found without a device.

use std::path::Path;

use super::workspaces::WorkspaceArgs;
use super::{GlobalOptions, output};
use crate::diagnostic::{Failure, Status};
use crate::gpu::Gpu;
use crate::kernel::compile::InProcess;
use crate::lab::{Preparer, settle_planned_allowances, strict_failure};
use crate::plan::Request;
use crate::report::check::{self, Checked};
use crate::report::json;
use crate::workspace;

pub fn run(batch: WorkspaceArgs, shared: &GlobalOptions) -> Result<Status, Failure> {
    let mut checker = Checker::new(shared)?;
    let mut worst = Status::Passed;
    let mut all = Vec::new();
    for workspace in batch.workspaces() {
        let checked = workspace.usable().and_then(|path| checker.check(path));
        let mut checked = checked.unwrap_or_else(|Failure { status, diagnostics }| Checked {
            path: workspace.path,
            status,
            gpu: checker.request.gpu.clone(),
            variants: Vec::new(),
            diagnostics,
        });
        if batch.strict
            && checked.status == Status::Passed
            && let Some(failure) = strict_failure(&checked.diagnostics)
        {
            checked.status = failure.status;
            checked.diagnostics.extend(failure.diagnostics);
        }
        worst = worst.max(checked.status);
        if batch.json {
            all.push(checked);
        } else {
            output::print_diagnostics(&checked.diagnostics, shared);
            output::print_lines(&check::lines(&checked))?;
        }
    }
    if batch.json {
        output::print_json(&json::Checks::of(worst, &all))?;
    }
    Ok(worst)
}

/// Builds and plans workspaces for `--gpu`, in this process.
pub struct Checker {
    preparer: Preparer,
    request: Request,
}

impl Checker {
    pub fn new(shared: &GlobalOptions) -> Result<Self, Failure> {
        let request = Request { gpu: Gpu::named(shared.gpu_name())?, overrides: shared.overrides.clone() };
        let mut preparer = Preparer::default();
        preparer.assemble = true;
        preparer.trust = shared.trust;
        preparer.follows_vendor = shared.gpu.is_none();
        Ok(Self { preparer, request })
    }

    pub fn check(&mut self, path: &Path) -> Result<Checked, Failure> {
        let text = workspace::read_file(path)?;
        let preparation = self.preparer.prepare(path, &text, &self.request, &mut InProcess, &mut drop);
        let variants = preparation.result?.plan.variants;
        let mut diagnostics = preparation.warnings;
        for variant in &variants {
            let aliases = |step| variant.alias_warnings(step, &variant.arguments(step, &[]));
            for warning in variant.steps.iter().flat_map(aliases) {
                if !diagnostics.contains(&warning) {
                    diagnostics.push(warning);
                }
            }
        }
        settle_planned_allowances(&variants[0].allow, &mut diagnostics);
        let gpu = preparation.amd_gpu.unwrap_or_else(|| self.request.gpu.clone());
        Ok(Checked { path: path.into(), status: Status::Passed, gpu, variants, diagnostics })
    }
}
