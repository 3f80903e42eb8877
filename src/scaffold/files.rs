//! Finds or writes the workspace for a kernel file. An existing workspace is never overwritten.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::opening::{self, Opening};
use super::source::{HostLaunch, unset_variables};
use super::trial::Outcome;
use super::{globals, informed, trial};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Gpu;
use crate::kernel::{self, Artifact, Entry, OpenOptions};
use crate::log::LogFailure;
use crate::workspace::{self, Document};

const SCHEMA: &str = ".klab/schema.json";
/// The starts of the names of kernels that only prepare for a file's main ones.
const HELPER_PREFIXES: [&str; 5] = ["warm", "init", "dummy", "print", "setup"];
const KERNEL_EXTENSIONS: [&str; 11] =
    ["ptx", "cubin", "fatbin", "cu", "cuh", "hip", "s", "amdgcn", "hsaco", "co", "py"];

/// Returns whether a file is a kernel, going by its extension or, for a binary, by its first bytes.
pub fn is_kernel(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    KERNEL_EXTENSIONS.contains(&extension.as_str()) || kernel::is_gpu_binary(path)
}

/// Returns the workspace to open for `file`, which is `file` itself unless that is a kernel. For a kernel it is a
/// workspace that launches it, in the current folder or beside the kernel, or else a new draft in the current
/// folder.
pub fn workspace_for(file: &Path, gpu: Option<&str>) -> Result<PathBuf, Failure> {
    if !is_kernel(file) {
        return Ok(file.into());
    }
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let numbered =
        |n: u32| PathBuf::from(if n == 1 { format!("{stem}.yaml") } else { format!("{stem}-{n}.yaml") });
    let taken: Vec<_> = (1..).map(numbered).take_while(|path| path.exists()).collect();
    let free = numbered(taken.len() as u32 + 1);
    if let Some(earlier) =
        taken.into_iter().chain([file.with_extension("yaml")]).find(|path| launches_kernel(path, file))
    {
        return Ok(earlier);
    }
    let choice = OpenOptions { gpu: gpu.map(String::from), ..OpenOptions::default() };
    write_workspace(&free, &draft_workspace(file, &choice, Path::new(""))?.text)?;
    Ok(free)
}

/// Returns whether the workspace's top-level `kernel` is this file, or includes it.
fn launches_kernel(workspace: &Path, kernel: &Path) -> bool {
    let named = || {
        let text = workspace::read_file(workspace).ok()?;
        let document = Document::parse("", &text).ok()?;
        workspace.with_file_name(document.get(&["kernel"])?.value?).canonicalize().ok()
    };
    let Some(named) = named() else { return false };
    let is_named = |file: &Path| file.canonicalize().is_ok_and(|file| file == named);
    is_named(kernel) || kernel::includers(kernel).iter().any(|file| is_named(file))
}

/// A draft's text, and what the user should be told of it.
#[derive(Default)]
pub struct Drafted {
    pub text: String,
    /// The compiler's warnings.
    pub warnings: Vec<Diagnostic>,
    /// The sentences at the top of the text that say what the user would not expect.
    pub notes: Vec<String>,
    /// Whether every trial faulted.
    pub is_faulty: bool,
    /// The GPU that the kernel needs, if that is not the default.
    pub gpu: Option<String>,
}

/// Drafts a workspace for a kernel, with paths that are right for a file in `folder`.
pub fn draft_workspace(kernel: &Path, choice: &OpenOptions, folder: &Path) -> Result<Drafted, Failure> {
    if kernel::is_python(kernel) {
        return Ok(Drafted { text: python_workspace_text(kernel, choice, folder)?, ..Drafted::default() });
    }
    let opening = opening::open(kernel, choice)?;
    let Opening { file, opened, choice, notes, .. } = &opening;
    let set_paths = |draft: &mut Draft, from: Option<&Path>| {
        draft.kernel = path_from(from, file);
        draft.include_dirs = choice.include_dirs.iter().map(|dir| path_from(from, Path::new(dir))).collect();
    };
    let mut entries = candidates(&opened.artifact);
    entries.retain(|entry| opening.is_wanted(entry));
    let (first, others) = match (&choice.entry, &entries[..]) {
        (None, [first, others @ ..]) => (*first, others),
        (wanted, _) => (opened.artifact.entry(wanted.as_deref())?, &[][..]),
    };
    let (mut draft, outcome) = opening.with_sources(|sources| {
        let guesses = |entry: &Entry| {
            let mut draft = Draft::new(opened, entry, choice);
            // Trials run from a temporary file, so they need absolute paths.
            set_paths(&mut draft, None);
            draft.notes.clone_from(notes);
            globals::fill(&mut draft, &unset_variables(sources, &opened.artifact, entry));
            let host = HostLaunch::find(sources, entry, draft.launch.block);
            informed::guesses(draft, entry, host.as_ref())
        };
        trial::settle(guesses(first), others.iter().map(|entry| guesses(entry)), opened)
    });
    set_paths(&mut draft, Some(folder));
    let text = draft.to_string();
    draft.notes.extend(draft.verdict.filter(|_| outcome != Outcome::Worked));
    Ok(Drafted {
        text,
        warnings: opened.warnings.clone(),
        notes: draft.notes,
        is_faulty: outcome == Outcome::Faulty,
        gpu: draft.gpu,
    })
}

fn python_workspace_text(kernel: &Path, choice: &OpenOptions, folder: &Path) -> Result<String, Failure> {
    if !choice.defines.is_empty() || !choice.include_dirs.is_empty() {
        let error = Diagnostic::error(Code::Usage, "`-D` and `-I` are not for a Python file");
        return Err(error.help("give its constexprs in the workspace's `args`").into());
    }
    let gpu = Gpu::named(choice.gpu.as_deref().unwrap_or(Gpu::DEFAULT))?;
    kernel::jit::draft_workspace(kernel, &path_from(Some(folder), kernel), choice.entry.as_deref(), &gpu)
}

/// Lists the entries that a draft may be for, the likeliest first. A CUDA C++ file's own kernels come in the order in
/// which they are written. Those of its headers follow, the largest first, because the others tend to be helpers. Those
/// of installed libraries count only if there is no other. A kernel that is named like a helper comes last.
fn candidates(artifact: &Artifact) -> Vec<&Entry> {
    let definitions = artifact.definitions();
    let position = |entry: &Entry| {
        let place = definitions.get(&entry.name)?;
        Some((artifact.sources.iter().position(|source| source.name == place.file)?, place.line))
    };
    let mut own: Vec<_> = artifact.entries.iter().filter(|entry| position(entry).is_some()).collect();
    own.sort_by_key(|entry| match position(entry) {
        Some((0, line)) => (false, Reverse(None), line),
        _ => (true, Reverse(entry.resources.registers()), 0),
    });
    own.sort_by_key(|entry| {
        let name = kernel::names::base(&entry.display).to_lowercase();
        HELPER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    if own.is_empty() { artifact.entries.iter().take(1).collect() } else { own }
}

/// Returns `path` relative to `folder`. It is absolute instead if there is no folder or the two are far apart.
pub fn path_from(folder: Option<&Path>, path: &Path) -> String {
    const MAX_LEVELS_UP: usize = 3;
    // A link to the file itself is not followed, because the kernel's metadata may lie beside the link.
    let path = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => resolve(path),
    };
    if let Some(folder) = folder {
        for (levels_up, ancestor) in resolve(folder).ancestors().enumerate().take(MAX_LEVELS_UP + 1) {
            let is_root = ancestor.parent().is_none();
            if !is_root && let Ok(below) = path.strip_prefix(ancestor) {
                let relative = PathBuf::from("../".repeat(levels_up)).join(below);
                return if relative.as_os_str().is_empty() {
                    ".".into()
                } else {
                    relative.display().to_string()
                };
            }
        }
    }
    path.display().to_string()
}

/// Makes a path absolute, and resolves its symbolic links if it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path)
}

pub fn write_workspace(path: &Path, text: &str) -> Result<(), Failure> {
    write_new(path, with_schema(text, path.parent().unwrap_or(Path::new(""))).as_bytes())
}

/// Writes the JSON Schema under `folder`, and returns `text` with a first line that points editors at it.
pub(super) fn with_schema(text: &str, folder: &Path) -> String {
    let path = folder.join(SCHEMA);
    let written = create_parent(&path).and_then(|()| fs::write(&path, workspace::schema()));
    match written.or_log("write the workspace schema") {
        Some(()) => format!("# yaml-language-server: $schema={SCHEMA}\n{text}"),
        None => text.into(),
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) => fs::create_dir_all(folder),
        None => Ok(()),
    }
}

/// Writes a file that must not exist yet, and creates its folder if needed.
pub(super) fn write_new(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let create = || {
        create_parent(path)?;
        fs::File::create_new(path)?.write_all(bytes)
    };
    create().map_err(|error| Diagnostic::cannot_write(path, &error).into())
}
