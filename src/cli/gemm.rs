//! `klab gemm`: the catalogue on one problem, with no workspace of the user's.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check::Checker;
use super::{GlobalOptions, headless, output};
use crate::diagnostic::{Code, Diagnostic, Failure, Status};
use crate::gemm::{Implementation, MAX_SHORTLIST, Types};
use crate::lab::Session;
use crate::report::{gemm, json};
use crate::tensor::DType;

/// The scratch buffer lets `split_k` use up to this many parts, within `MAX_SCRATCH_BYTES`.
const MAX_PARTS: u64 = 32;
const MAX_SCRATCH_BYTES: u64 = 32 << 20;
const WORKSPACE_NAME: &str = "gemm.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// One type for all three, or those of out, lhs and rhs, as f32,bf16,i8. f8e4m3 alone makes bf16
    #[arg(long, default_value = "f32")]
    types: String,
    /// The rows of lhs and out
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    m: u32,
    /// The columns of rhs and out
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    n: u32,
    /// The columns of lhs, and the rows of rhs
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    k: u32,
    /// How lhs and then rhs are stored: n is row-major, and t is transposed. With nt, rhs is stored as [n, k]
    #[arg(long, value_enum, default_value = "nn")]
    layout: Layout,
    /// For fp8, whether each operand has one scale, or one for each row of lhs and column of rhs [default: tensor]
    #[arg(long, value_enum)]
    scales: Option<Scales>,
    /// How many kernels to generate for Hopper
    #[arg(long, value_name = "COUNT", default_value_t = 12, conflicts_with = "candidate", value_parser = clap::value_parser!(u64).range(..=MAX_SHORTLIST))]
    shortlist: u64,
    /// Run only this candidate, as cublas or general
    #[arg(long, value_name = "NAME")]
    candidate: Option<String>,
    /// Print one JSON document, as `klab run` does
    #[arg(long)]
    json: bool,
    /// Print the workspace in place of running it
    #[arg(long, conflicts_with = "json")]
    print: bool,
    /// Write the candidates' PTX for --gpu into this folder, in place of running them
    #[arg(long, value_name = "DIR", conflicts_with_all = ["json", "print"])]
    ptx: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    Nn,
    Nt,
    Tn,
    Tt,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scales {
    Tensor,
    Row,
}

pub fn run(args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    let text = workspace_text(&args)?;
    if args.print {
        return output::print(&text).map(|()| Status::Passed);
    }
    let unwritable = |error| {
        Failure::unavailable(Diagnostic::error(
            Code::CannotWrite,
            format!("cannot write a temporary file: {error}"),
        ))
    };
    let folder = tempfile::tempdir().map_err(unwritable)?;
    let path = folder.path().join(WORKSPACE_NAME);
    std::fs::write(&path, text).map_err(unwritable)?;
    if let Some(to) = &args.ptx {
        let written = write_ptx(&path, to, shared);
        return written.map(|()| Status::Passed).map_err(|mut failure| {
            forget_places(&mut failure.diagnostics, &path);
            failure
        });
    }
    let mut report =
        Arc::unwrap_or_clone(headless::run(&mut Session::new(shared.lab_options(), false), &path));
    report.path = WORKSPACE_NAME.into();
    forget_places(&mut report.diagnostics, &path);
    for result in &mut report.results {
        forget_places(&mut result.diagnostics, &path);
    }
    let report = Arc::new(report);
    if args.json {
        output::print_json(&json::Runs::of(std::slice::from_ref(&report)))?;
    } else {
        output::print(&gemm::table(&report))?;
        headless::print_diagnostics(&report, shared);
    }
    Ok(report.status)
}

/// Removes each place in the temporary workspace, which the user did not write and cannot open.
fn forget_places(diagnostics: &mut [Diagnostic], workspace: &Path) {
    for diagnostic in diagnostics {
        diagnostic.place.take_if(|place| Path::new(&place.file) == workspace);
        let related = diagnostic.related.iter().filter(|(_, place)| Path::new(&place.file) != workspace);
        diagnostic.related = related.cloned().collect();
    }
}

/// Writes a file for each kernel that a candidate launches, and prints their paths.
fn write_ptx(workspace: &Path, folder: &Path, shared: &GlobalOptions) -> Result<(), Failure> {
    let variants = Checker::new(shared)?.check(workspace)?.variants;
    let mut files = BTreeMap::new();
    for chosen in variants.iter().flat_map(|variant| &variant.gemms) {
        if let Implementation::Kernels(steps) = &chosen.candidate.implementation {
            files.extend(
                steps.iter().filter_map(|step| Some((Path::new(&step.file).file_name()?, &step.ptx))),
            );
        }
    }
    std::fs::create_dir_all(folder).map_err(|error| Diagnostic::cannot_write(folder, &error))?;
    let mut paths = Vec::new();
    for (name, ptx) in files {
        let path = folder.join(name);
        std::fs::write(&path, ptx.as_bytes()).map_err(|error| Diagnostic::cannot_write(&path, &error))?;
        paths.push(path.display().to_string());
    }
    output::print_lines(&paths)
}

/// Returns a workspace that multiplies random matrices of the given types, sizes and layout.
fn workspace_text(args: &Args) -> Result<String, Diagnostic> {
    let types = Types::parse(&args.types)?;
    let Args { m, n, k, .. } = args;
    let mut keys = String::from("lhs: a, rhs: b, out: c, workspace: scratch");
    let mut buffers = operand("a", types.lhs(), ["m", "k"], matches!(args.layout, Layout::Tn | Layout::Tt));
    buffers += &operand("b", types.rhs(), ["k", "n"], matches!(args.layout, Layout::Nt | Layout::Tt));
    let _ = writeln!(buffers, "  c: {{type: {}, shape: [m, n]}}", types.out());
    if types.is_fp8() {
        keys += ", lhs_scale: a_scale, rhs_scale: b_scale";
        for (name, length) in [("a_scale", "m"), ("b_scale", "n")] {
            let length = if matches!(args.scales, Some(Scales::Row)) { length } else { "1" };
            let _ =
                writeln!(buffers, "  {name}: {{type: f32, shape: {length}, init: {{uniform: [0.5, 2]}}}}");
        }
    } else if args.scales.is_some() {
        let error = Diagnostic::error(Code::InvalidGemm, "`--scales` is only for fp8");
        return Err(error.help("leave it out, or add `--types f8e4m3`"));
    }
    let scratch =
        (DType::F32.size() * MAX_PARTS).saturating_mul(u64::from(*m) * u64::from(*n)).min(MAX_SCRATCH_BYTES);
    let _ = writeln!(buffers, "  scratch: {{type: u8, shape: {scratch}, access: workspace}}");
    if let Some(name) = &args.candidate {
        let _ = write!(keys, ", candidate: {}", serde_json::Value::from(&**name));
    } else {
        let _ = write!(keys, ", shortlist: {}", args.shortlist);
    }
    Ok(format!("vars: {{m: {m}, n: {n}, k: {k}}}\ngemm: {{{keys}}}\nbuffers:\n{buffers}"))
}

/// Returns the lines that declare a random operand. A transposed one is a view of the buffer that stores it.
fn operand(name: &str, dtype: DType, [rows, columns]: [&str; 2], is_transposed: bool) -> String {
    let init = if dtype.is_float() { "{uniform: [-1, 1]}" } else { "{uniform: [-128, 127]}" };
    if !is_transposed {
        return format!("  {name}: {{type: {dtype}, shape: [{rows}, {columns}], init: {init}}}\n");
    }
    format!(
        "  {name}_stored: {{type: {dtype}, shape: [{columns}, {rows}], init: {init}}}\n  \
           {name}: {{view: {name}_stored, shape: [{rows}, {columns}], strides: [1, {rows}]}}\n"
    )
}
