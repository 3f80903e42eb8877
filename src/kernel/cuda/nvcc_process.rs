//! Runs nvcc on one source file: first to PTX, and then to a cubin.
//!
//! nvcc passes its arguments through a shell, and splits them at commas. So the user's paths and macros never stand on
//! its command line. A small file, the *unit*, defines the macros and includes the source, and the host's
//! preprocessor reads the include folders from another.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::dependencies::{Dependencies, Recorder};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::files::resolve_links;
use crate::kernel::line_info;
use crate::kernel::link::{Keep, link};
use crate::kernel::source_log::INSTANCES_FILE;
use crate::log::LogFailure;
use crate::shell;

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// What the variable that holds each instance's address is called, before its number.
const INSTANCE_VARIABLE: &str = "__klab_instance_";
/// What the log calls the PTX.
pub const PTX_FILE: &str = "klab.ptx";
const UNIT_FILE: &str = "klab.cu";
pub const RELOCATABLE: &str = "-rdc=true";
const CUBIN_FILE: &str = "klab.cubin";

/// Everything that nvcc is given. The same job gives the same output, as long as the files that it reads are the same.
#[derive(Serialize)]
pub struct Job {
    /// The start of the unit, up to and with the source.
    pub text: String,
    /// The same for each file whose device code is linked with it.
    pub linked: Vec<String>,
    /// Whether code may use what another file, or CUDA's device runtime, defines.
    pub is_relocatable: bool,
    pub instances: Vec<String>,
    /// Options for the host's preprocessor, one word each.
    pub preprocessor: Vec<String>,
    pub options: Vec<String>,
    pub target: Target,
    pub environment: BTreeMap<String, String>,
}

/// What to compile for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Target {
    /// This architecture, such as `90a`, to a cubin.
    Exactly(String),
    /// This architecture, only to PTX.
    Virtual(String),
    /// This compute capability with its own features, as in `sm_90a`. The `a` is dropped if the code needs none of
    /// them, so that its PTX also runs on later GPUs.
    Specific(u32),
}

/// What a job printed and wrote. Its paths are absolute.
#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub log: String,
    pub ptx: String,
    /// The cubin or, for a virtual target, the PTX. It is `None` if the job failed.
    pub image: Option<Blob>,
    pub symbols: Vec<String>,
    /// The source files that the preprocessor entered.
    pub included: BTreeSet<PathBuf>,
    pub dependencies: Dependencies,
}

/// One job in progress.
struct Run<'a> {
    job: &'a Job,
    nvcc: &'a Path,
    scratch: &'a Path,
    /// The workspace's folder.
    folder: &'a Path,
    cancel: &'a AtomicBool,
    output: Output,
}

impl Job {
    /// Fails only if nvcc could not be run to its end.
    pub fn run(&self, nvcc: &Path, folder: &Path, cancel: &AtomicBool) -> Result<Output, Failure> {
        let scratch = tempfile::Builder::new().prefix("klab-nvcc-").tempdir().map_err(cannot_run)?;
        let mut run =
            Run { job: self, nvcc, scratch: scratch.path(), folder, cancel, output: Output::default() };
        if run.compile()? {
            run.output.image = run.assemble()?;
        }
        Ok(run.output)
    }

    /// Returns the unit of the source, and then that of each linked file.
    fn units(&self) -> Vec<String> {
        // nvcc names anonymous namespaces after the first external definition, or without one, after its process.
        let mut unit = format!("{}\nint __klab_unit = 1;\n#line 1 \"{INSTANCES_FILE}\"\n", self.text);
        for (index, instance) in self.instances.iter().enumerate() {
            let _ = writeln!(unit, "__device__ void* {INSTANCE_VARIABLE}{index} = (void*)({instance});");
        }
        let mut units = vec![unit];
        for (index, text) in self.linked.iter().enumerate() {
            units.push(format!("{text}\nint __klab_linked_{index} = 1;\n"));
        }
        units
    }
}

impl Run<'_> {
    /// Makes the PTX, and returns whether that worked.
    fn compile(&mut self) -> Result<bool, Failure> {
        let quoted = |word: &String| format!("\"{}\"\n", word.replace('\\', r"\\").replace('"', "\\\""));
        let preprocessor: String = self.job.preprocessor.iter().map(quoted).collect();
        fs::write(self.scratch.join("klab.options"), preprocessor).map_err(cannot_run)?;
        let mut modules = Vec::new();
        for unit in self.job.units() {
            let Some(ptx) = self.compile_unit(&unit)? else { return Ok(false) };
            modules.push(ptx);
        }
        (modules[0], self.output.symbols) = take_symbols(take(&mut modules[0]), self.job.instances.len())?;
        self.output.ptx = if modules.len() == 1 { modules.remove(0) } else { link(&modules, Keep::Needed)? };
        Ok(true)
    }

    /// Returns a unit's PTX, if it compiles.
    fn compile_unit(&mut self, unit: &str) -> Result<Option<String>, Failure> {
        fs::write(self.scratch.join(UNIT_FILE), unit).map_err(cannot_run)?;
        // An earlier unit's PTX must not pass for this one's.
        fs::write(self.scratch.join(PTX_FILE), "").map_err(cannot_run)?;
        let arch = match &self.job.target {
            Target::Exactly(arch) | Target::Virtual(arch) => format!("-arch=compute_{arch}"),
            Target::Specific(capability) => format!("-arch=compute_{capability}a"),
        };
        let mut arguments = vec!["-ptx", &arch, "--keep", "-Xcompiler=@klab.options", UNIT_FILE];
        arguments.extend(self.job.is_relocatable.then_some(RELOCATABLE));
        let worked = self.nvcc(&arguments)?;
        // This file is missing if the preprocessor failed.
        if let Ok(preprocessed) = fs::read(self.scratch.join("klab.cpp1.ii")) {
            self.output
                .included
                .extend(String::from_utf8_lossy(&preprocessed).lines().filter_map(entered_file));
        }
        let ptx = fs::read(self.scratch.join(PTX_FILE)).unwrap_or_default();
        // nvcc has ptxas check its PTX at once. Its errors are left to `assemble`, which has the PTX to place them in,
        // and no quotation mark in a path.
        let is_from_ptxas = |line: &&str| line.starts_with("ptxas ");
        if !worked {
            let log = &mut self.output.log;
            if ptx.is_empty() || !log.lines().any(|line| is_from_ptxas(&line)) {
                return Ok(None);
            }
            *log = log.split_inclusive('\n').filter(|line| !is_from_ptxas(line)).collect();
        }
        let ptx = without_path_hash(&String::from_utf8_lossy(&ptx));
        Ok(Some(line_info::rename_files(&ptx, str::to_owned)))
    }

    fn assemble(&mut self) -> Result<Option<Blob>, Failure> {
        if self.job.is_relocatable {
            // The toolkit from pip keeps its libraries where nvcc's linker does not look.
            let libraries = resolve_links(self.nvcc).with_file_name("../lib");
            std::os::unix::fs::symlink(libraries, self.scratch.join("lib"))
                .or_log("link to the toolkit's libraries");
        }
        let capability = match &self.job.target {
            Target::Virtual(_) => return Ok(Some(Blob::new(self.output.ptx.as_str()))),
            Target::Exactly(arch) => return self.assemble_for(arch),
            Target::Specific(capability) => capability,
        };
        let specific = format!("{capability}a");
        if ["wgmma.", "setmaxnreg.", "tcgen05."].iter().any(|opcode| self.output.ptx.contains(opcode)) {
            return self.assemble_for(&specific);
        }
        let general = self.output.ptx.replacen(
            &format!(".target sm_{specific}"),
            &format!(".target sm_{capability}"),
            1,
        );
        let original = std::mem::replace(&mut self.output.ptx, general);
        let logged = self.output.log.len();
        let image = self.assemble_for(&capability.to_string())?;
        if image.is_some() || !self.output.log[logged..].contains(".target") {
            return Ok(image);
        }
        self.output.log.truncate(logged);
        self.output.ptx = original;
        self.assemble_for(&specific)
    }

    fn assemble_for(&mut self, arch: &str) -> Result<Option<Blob>, Failure> {
        fs::write(self.scratch.join(PTX_FILE), &self.output.ptx).map_err(cannot_run)?;
        let arch = format!("-arch=sm_{arch}");
        let assemble = ["-cubin", &arch, "-Xptxas=-v", PTX_FILE];
        let worked = if self.job.is_relocatable {
            // Only the linker refuses a variable that nothing defines, and it adds CUDA's device runtime.
            self.nvcc(&[&assemble[..], &[RELOCATABLE, "-o", "unlinked.cubin"]].concat())?
                && self.nvcc(&["-dlink", "-cubin", &arch, "-Llib", "unlinked.cubin", "-o", CUBIN_FILE])?
        } else {
            self.nvcc(&assemble)?
        };
        if !worked {
            return Ok(None);
        }
        Ok(Some(Blob::new(fs::read(self.scratch.join(CUBIN_FILE)).map_err(cannot_run)?)))
    }

    /// Runs nvcc once, and returns whether it succeeded.
    fn nvcc(&mut self, arguments: &[&str]) -> Result<bool, Failure> {
        let mut command = Command::new(self.nvcc);
        command.args(&self.job.options).args(arguments).current_dir(self.scratch);
        command.env_clear().envs(&self.job.environment).env("TMPDIR", self.scratch);
        let recorder = Recorder::new(self.folder, &[self.scratch]);
        let (ended, used) =
            shell::run_traced(&mut command, recorder, TIME_LIMIT, self.cancel).map_err(cannot_run)?;
        self.output.log += &ended.output;
        let dependencies = &mut self.output.dependencies;
        dependencies.list.extend(used.list);
        dependencies.incomplete = dependencies.incomplete.take().or(used.incomplete);
        let stopped = || {
            Diagnostic::error(
                Code::BuildFailed,
                "nvcc was stopped: it was cancelled, or ran for over an hour",
            )
        };
        Ok(ended.status.ok_or_else(stopped)?.success())
    }
}

/// Reads the preprocessor's line `# 1 "/a/b.h" 1`, with which it enters a file.
fn entered_file(line: &str) -> Option<PathBuf> {
    let (path, flags) = line.strip_prefix("# 1 \"/")?.rsplit_once('"')?;
    flags.starts_with(" 1").then(|| Path::new("/").join(path.replace("\\\"", "\"").replace(r"\\", "\\")))
}

/// Clears the hash of the unit's path from the names of internal things, because that path is new each time.
fn without_path_hash(ptx: &str) -> String {
    let hash = ptx.find("_7_klab_cu_").and_then(|end| ptx.get(end.checked_sub(8)?..end));
    match hash {
        Some(hash) => ptx.replace(&format!("{hash}_7_klab_cu_"), "00000000_7_klab_cu_"),
        None => ptx.into(),
    }
}

/// Returns the PTX without the addresses of the instances, which a kernel's code would have to be linked for, and the
/// symbol of each.
fn take_symbols(mut ptx: String, count: usize) -> Result<(String, Vec<String>), Diagnostic> {
    let mut symbols = Vec::new();
    for index in 0..count {
        let variable = format!("{INSTANCE_VARIABLE}{index}");
        let symbol = ptx.split_once(&format!("{variable} = ")).and_then(|(_, rest)| rest.split_once(';'));
        let symbol = symbol.map(|(symbol, _)| symbol.to_owned());
        let symbol = symbol.ok_or_else(|| {
            Diagnostic::error(Code::UnknownSymbol, "the entry is not a `__global__` function")
        })?;
        ptx = ptx.replacen(&format!("{variable} = {symbol}"), &variable, 1);
        symbols.push(symbol);
    }
    Ok((ptx, symbols))
}

fn cannot_run(error: std::io::Error) -> Failure {
    Failure::unavailable(Diagnostic::error(Code::ToolFailed, format!("cannot run nvcc: {error}")))
}
