//! `klab inspect`: what a kernel file declares, with no GPU.

use std::fmt::Write;
use std::path::PathBuf;

use serde::Serialize;

use super::kernel_options::KernelOptions;
use super::{Shared, output};
use crate::diagnostic::{Failure, Status};
use crate::gpu::{Dim3, Geometry, Occupancy, VendorResources};
use crate::kernel::meaning::{self, Meaning, Reading};
use crate::kernel::{self, Entry, Format, Opened, names};
use crate::report::{json, words};
use crate::text::{self, counted, printable};

#[derive(clap::Args)]
pub struct Args {
    /// PTX, a cubin, a fatbin or CUDA C++; AMDGPU assembly, a code object or HIP
    kernel: PathBuf,
    #[command(flatten)]
    options: KernelOptions,
    /// Print one entry's machine code instead
    #[arg(long, conflicts_with = "json")]
    disassemble: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, Default)]
struct Document {
    version: u32,
    file: String,
    status: &'static str,
    format: Option<&'static str>,
    target: Option<String>,
    ptx_version: Option<String>,
    /// The targets in a fatbin or a bundle.
    members: Vec<String>,
    /// The architecture that the resources are for.
    gpu: Option<String>,
    entries: Vec<EntryReport>,
    globals: Vec<GlobalReport>,
    triton: Option<TritonReport>,
    diagnostics: Vec<json::Diagnostic>,
}

#[derive(Serialize)]
struct EntryReport {
    name: String,
    demangled: String,
    params: Vec<ParamReport>,
    required_block: Option<[u32; 3]>,
    max_threads: Option<u32>,
    required_cluster: Option<[u32; 3]>,
    explicit_cluster: bool,
    max_cluster_blocks: Option<u32>,
    registers: Option<u32>,
    spill_bytes: Option<u32>,
    static_shared: u32,
    local: u32,
    /// Whether it uses dynamic shared memory, where the PTX tells.
    dynamic_shared: Option<bool>,
    #[serde(flatten)]
    amd: Option<AmdReport>,
}

#[derive(Serialize)]
struct AmdReport {
    vgprs: u32,
    agprs: u32,
    sgprs: u32,
    wave: u32,
    waves_per_simd: Option<u32>,
    limiters: Vec<&'static str>,
}

#[derive(Serialize)]
struct ParamReport {
    name: String,
    offset: u32,
    size: u32,
    align: u32,
    cpp_type: Option<String>,
    /// This and the next two are inferred.
    kind: &'static str,
    r#type: Option<&'static str>,
    access: Option<&'static str>,
}

#[derive(Serialize)]
struct GlobalReport {
    name: String,
    demangled: String,
    size: u64,
    constant: bool,
}

#[derive(Serialize)]
struct TritonReport {
    block: [u32; 3],
    shared: u32,
    cluster: Option<[u32; 3]>,
    /// For each hidden pointer.
    scratch_bytes_per_block: Vec<u64>,
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let blank = Document { version: 1, file: args.kernel.display().to_string(), ..Document::default() };
    let wanted = args.options.choice(shared).entry;
    let inspect = |opened: Opened| {
        let artifact = &opened.artifact;
        if args.disassemble {
            return Ok(kernel::disassemble(artifact, artifact.entry(wanted.as_deref())?, &opened.gpu)? + "\n");
        }
        let entries = match &wanted {
            Some(wanted) => vec![artifact.entry(Some(wanted))?],
            None => artifact.entries.iter().collect(),
        };
        let entries: Vec<_> = entries.iter().copied().zip(meaning::read(artifact, &entries)).collect();
        if args.json {
            output::print_json(&Document { file: blank.file.clone(), ..document(&opened, &entries) })?;
        }
        Ok(if args.json { String::new() } else { description(&opened, &entries) })
    };
    let text = args.options.open(&args.kernel, shared).and_then(inspect);
    if let (true, Err(failure)) = (args.json, &text) {
        let diagnostics = failure.diagnostics.iter().map(json::Diagnostic::from).collect();
        output::print_json(&Document { status: failure.status.name(), diagnostics, ..blank })?;
    }
    output::print(&printable(&text?)).map(|()| Status::Passed)
}

fn format_name(format: Format) -> &'static str {
    match format {
        Format::Ptx => "ptx",
        Format::Cubin => "cubin",
        Format::CodeObject => "code_object",
        Format::Library => "library",
    }
}

/// At the block that the compiler planned for.
fn planned_occupancy(opened: &Opened, entry: &Entry) -> Occupancy {
    let block = entry.bounds.required_block.unwrap_or(Dim3([entry.bounds.max_threads.unwrap_or(256), 1, 1]));
    opened.gpu.occupancy(&entry.resources, &Geometry::new(Dim3::ONE, block))
}

fn document(opened: &Opened, entries: &[(&Entry, Reading)]) -> Document {
    let artifact = &opened.artifact;
    let globals = artifact.globals.iter().cloned();
    Document {
        version: 1,
        file: String::new(),
        status: Status::Passed.name(),
        format: Some(format_name(artifact.format)),
        target: artifact.target.clone(),
        ptx_version: artifact.ptx_version.map(|(major, minor)| format!("{major}.{minor}")),
        members: artifact.members.clone(),
        gpu: Some(opened.gpu.arch.to_string()),
        entries: entries.iter().map(|(entry, reading)| entry_report(opened, entry, reading)).collect(),
        globals: globals
            .map(|g| GlobalReport { name: g.name, demangled: g.display, size: g.size, constant: g.constant })
            .collect(),
        triton: artifact.hints.as_ref().map(|hints| TritonReport {
            block: hints.block.0,
            shared: hints.shared,
            cluster: hints.cluster.map(|cluster| cluster.0),
            scratch_bytes_per_block: hints.scratch.iter().map(|scratch| scratch.bytes_per_block).collect(),
        }),
        diagnostics: opened.warnings.iter().map(json::Diagnostic::from).collect(),
    }
}

fn entry_report(opened: &Opened, entry: &Entry, reading: &Reading) -> EntryReport {
    let params = entry.params.iter().zip(&reading.meanings).enumerate().map(|(index, (param, meaning))| {
        let (kind, dtype, access) = match meaning {
            Meaning::Pointer(pointee) => ("pointer", pointee.dtype, pointee.access()),
            Meaning::Number(dtype) => ("number", Some(*dtype), None),
            Meaning::Struct(_) => ("struct", None, None),
            Meaning::TensorMap(tensor) => ("tensor_map", tensor.dtype, None),
            Meaning::Unused => ("unused", None, None),
        };
        let (name, cpp_type) = (param.name.clone(), reading.types.as_ref().map(|types| types[index].clone()));
        let r#type = dtype.map(|dtype| dtype.name());
        ParamReport {
            name,
            offset: param.offset,
            size: param.size,
            align: param.align,
            cpp_type,
            kind,
            r#type,
            access,
        }
    });
    let amd = match entry.resources.vendor {
        VendorResources::Amd { vgprs, agprs, sgprs, wave } => {
            let occupancy = planned_occupancy(opened, entry);
            let limiters = occupancy.limiters().into_iter().map(|limiter| limiter.name()).collect();
            Some(AmdReport { vgprs, agprs, sgprs, wave, waves_per_simd: occupancy.waves_per_simd, limiters })
        }
        VendorResources::Nvidia { .. } => None,
    };
    EntryReport {
        name: entry.name.clone(),
        demangled: entry.display.clone(),
        params: params.collect(),
        required_block: entry.bounds.required_block.map(|block| block.0),
        max_threads: entry.bounds.max_threads,
        required_cluster: entry.bounds.required_cluster.map(|cluster| cluster.0),
        explicit_cluster: entry.bounds.explicit_cluster,
        max_cluster_blocks: entry.bounds.max_cluster_blocks,
        registers: entry.resources.registers(),
        spill_bytes: entry.resources.spill_bytes(),
        static_shared: entry.resources.static_shared,
        local: entry.resources.local,
        dynamic_shared: reading.threads.as_ref().map(|threads| threads.dynamic_shared),
        amd,
    }
}

fn description(opened: &Opened, entries: &[(&Entry, Reading)]) -> String {
    let artifact = &opened.artifact;
    let mut facts = vec![format_name(artifact.format).to_owned()];
    facts.extend(artifact.target.clone());
    facts.extend(artifact.ptx_version.map(|(major, minor)| format!("PTX {major}.{minor}")));
    facts.extend((!artifact.members.is_empty()).then(|| format!("one of {}", artifact.members.join(" "))));
    let count = artifact.entries.len();
    let mut text = format!(
        "{}: {}, {count} {}\n",
        artifact.name,
        facts.join(", "),
        if count == 1 { "entry" } else { "entries" }
    );
    if let Some(hints) = &artifact.hints {
        let hidden = counted(hints.scratch.len() as u64, "scratch pointer");
        let _ = writeln!(
            text,
            "Triton: block {}, {} of dynamic shared memory, {hidden} last",
            hints.block,
            text::bytes(hints.shared.into())
        );
    }
    for (entry, reading) in entries {
        let _ =
            writeln!(text, "\n{}", names::with_parameters(&entry.name).unwrap_or_else(|| entry.name.clone()));
        for (label, value) in entry_facts(opened, entry, reading) {
            let _ = writeln!(text, "  {label:10} {value}");
        }
    }
    if !artifact.globals.is_empty() {
        text += "\nglobals\n";
    }
    for global in &artifact.globals {
        let space = if global.constant { "constant" } else { "device" };
        let _ = writeln!(text, "  {}: {}, {space}", global.display, text::bytes(global.size));
    }
    text
}

fn entry_facts(opened: &Opened, entry: &Entry, reading: &Reading) -> Vec<(String, String)> {
    let bounds = &entry.bounds;
    let counts =
        words::resource_counts(&entry.resources).into_iter().map(|(name, count)| format!("{name} {count}"));
    let mut resources = counts.collect::<Vec<_>>().join(", ");
    resources += &match entry.resources.registers() {
        Some(_) if opened.artifact.format == Format::Ptx => format!(" (assembled for {})", opened.gpu.arch),
        Some(_) => String::new(),
        None => "; the registers are unknown without a ptxas that takes it (see `klab doctor`)".into(),
    };
    let occupancy = planned_occupancy(opened, entry);
    let limiters =
        occupancy.limiters().iter().map(|limiter| limiter.name()).collect::<Vec<_>>().join(" and ");
    let threads = reading.threads.as_ref();
    let facts = [
        ("symbol", (entry.display != entry.name).then(|| entry.name.clone())),
        ("block", bounds.required_block.map(|block| format!("exactly {block}"))),
        (
            "block",
            bounds
                .max_threads
                .filter(|_| bounds.required_block.is_none())
                .map(|most| format!("at most {}", counted(most, "thread"))),
        ),
        ("cluster", bounds.required_cluster.map(|cluster| format!("exactly {cluster}"))),
        (
            "cluster",
            (bounds.explicit_cluster && bounds.required_cluster.is_none()).then(|| "required".into()),
        ),
        ("cluster", bounds.max_cluster_blocks.map(|most| format!("at most {}", counted(most, "block")))),
        ("needs", threads.filter(|threads| threads.dynamic_shared).map(|_| "dynamic shared memory".into())),
        ("needs", threads.filter(|threads| threads.cooperative).map(|_| "a cooperative launch".into())),
        ("resources", Some(resources)),
        (
            "occupancy",
            occupancy
                .waves_per_simd
                .map(|waves| format!("{} a SIMD, limited by {limiters}", counted(waves, "wave"))),
        ),
    ];
    let params = entry.params.iter().zip(&reading.meanings).enumerate().map(|(index, (param, meaning))| {
        (format!("param {index}"), format!("{:>3} B at {:<4} {meaning}", param.size, param.offset))
    });
    facts.into_iter().filter_map(|(label, value)| Some((label.into(), value?))).chain(params).collect()
}
