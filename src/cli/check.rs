//! `klab check`: everything that can be found without a device.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Shared, output};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::gpu::Gpu;
use crate::kernel::compile::InProcess;
use crate::lab::Preparer;
use crate::plan::{Request, Step, Variant};
use crate::report::json;
use crate::text::{self, printable};
use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Workspaces
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// Shaped like the document of `klab run`, without what only a run can tell.
#[derive(Serialize)]
struct Document {
    version: u32,
    runs: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    variant: Option<String>,
    status: &'static str,
    gpu: String,
    launches: Vec<Launch>,
    diagnostics: Vec<json::Diagnostic>,
}

#[derive(Serialize)]
struct Launch {
    name: String,
    entry: String,
    descriptor: String,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    shared: u32,
}

impl From<&Step> for Launch {
    fn from(step: &Step) -> Self {
        Self {
            name: step.name.clone(),
            entry: step.entry.name.clone(),
            descriptor: step.descriptor(&step.geometry),
            grid: step.geometry.grid.0,
            block: step.geometry.block.0,
            cluster: step.geometry.cluster.map(|cluster| cluster.0),
            shared: step.geometry.shared,
        }
    }
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let request = Request { gpu: Gpu::named(shared.gpu_name())?, overrides: shared.overrides.clone() };
    let mut preparer = Preparer::default();
    (preparer.assemble, preparer.trust) = (true, shared.trust);
    preparer.follows_vendor = shared.gpu.is_none();
    let (mut worst, mut runs) = (Status::Passed, Vec::new());
    for path in &args.files {
        let mut gpu = request.gpu.clone();
        let (status, variants, diagnostics) = match check(&mut preparer, path, &request, &mut gpu) {
            Ok((variants, warnings)) => (Status::Passed, variants, warnings),
            Err(failure) => (failure.status, Vec::new(), failure.diagnostics),
        };
        worst = worst.max(status);
        if !args.json {
            output::complain(&diagnostics, shared);
            output::print(&printable(&summary(path, &variants, &diagnostics, &gpu)))?;
        }
        let unplanned = variants.is_empty().then_some(None);
        runs.extend(variants.iter().map(Some).chain(unplanned).map(|variant| Checked {
            file: path.display().to_string(),
            variant: variant.and_then(|variant| variant.name.clone()),
            status: status.name(),
            gpu: gpu.name.clone(),
            launches: variant.iter().flat_map(|variant| &variant.steps).map(Launch::from).collect(),
            diagnostics: diagnostics.iter().map(json::Diagnostic::from).collect(),
        }));
    }
    if args.json {
        output::print_json(&Document { version: 1, runs })?;
    }
    Ok(worst)
}

fn check(
    preparer: &mut Preparer,
    path: &Path,
    request: &Request,
    planned_for: &mut Gpu,
) -> Result<(Vec<Variant>, Vec<Diagnostic>), Failure> {
    let preparation =
        preparer.prepare(path, &workspace::read_file(path)?, request, &mut InProcess, &mut drop);
    let (variants, mut warnings) = (preparation.result?.plan.variants, preparation.warnings);
    *planned_for = preparation.amd_gpu.unwrap_or_else(|| request.gpu.clone());
    for (variant, step) in
        variants.iter().flat_map(|variant| variant.steps.iter().map(move |step| (variant, step)))
    {
        for warning in variant.alias_warnings(step, &variant.arguments(step, &[])) {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    Ok((variants, warnings))
}

fn summary(path: &Path, variants: &[Variant], diagnostics: &[Diagnostic], gpu: &Gpu) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    if errors > 0 {
        return format!("✗ {}: {}\n", path.display(), text::counted(errors as u64, "error"));
    }
    let mut summary = format!("✓ {} is valid for {} ({})\n", path.display(), gpu.name, gpu.arch);
    for variant in variants {
        let label = variant.name.as_ref().map_or(String::new(), |name| format!("{name}: "));
        for step in &variant.steps {
            let estimated = if step.late_grid.is_some() {
                "  (the grid is settled when the kernel is loaded)"
            } else {
                ""
            };
            summary += &format!("  {label}{}{estimated}\n", step.descriptor(&step.geometry));
        }
    }
    summary
}
