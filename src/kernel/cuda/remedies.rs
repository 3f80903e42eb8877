//! Finds the flags that a file's own build would have given nvcc, from the error that their absence causes.
//!
//! A *remedy* is tried only after nvcc has refused the file, so none changes a file that compiles as it is.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::header_search::{TORCH_API, folders_holding, installed_folders};
use super::nvcc_process::RELOCATABLE;
use super::switches::switch_for;
use super::symbol_search::{defining_file, unresolved_symbol};
use super::{makefile, nvcc, older_cuda, project};
use crate::dependencies::{Dependency, Fact, Project};
use crate::diagnostic::Diagnostic;
use crate::files::resolve_links;
use crate::kernel::paths::shortest_spelling;
use crate::kernel::request::Request;
use crate::kernel::{SourceFile, compiler_log, cpp, flags};

/// The options that PyTorch builds an extension with, besides defining `HALF_SWITCHES`.
const TORCH_OPTIONS: [&str; 2] = ["-DTORCH_API_INCLUDE_EXTENSION_H", "-DTORCH_EXTENSION_NAME=extension"];
/// The one header of `c10/cuda` that a PyTorch for the CPU lacks. It only says how the host's libraries were linked.
const TORCH_CUDA_CONFIGURATION: &str = "c10/cuda/impl/cuda_cmake_macros.h";
/// The macros that hide the operators and conversions of `half` and `bfloat16`. Many extensions undefine them again.
const HALF_SWITCHES: [&str; 4] = [
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
];
/// Words of the errors that `HALF_SWITCHES` cause.
const HALF_ERRORS: [&str; 3] = ["no operator", "__half", "__nv_bfloat16"];
const CPP_20: &str = "--std=c++20";
const CPP_20_WORDS: [&str; 4] = ["concept", "requires", "consteval", "constinit"];
/// The headers that many projects borrow from NVIDIA's samples.
const SAMPLE_HEADERS: [&str; 6] =
    ["helper_cuda", "helper_functions", "helper_math", "helper_timer", "helper_string", "helper_image"];
/// The starts of the names of headers that come from a package, with the command that installs it.
const PACKAGES: [(&[&str], &str); 12] = [
    (&["cublas"], "pip install nvidia-cublas"),
    (&["curand"], "pip install nvidia-curand"),
    (&["cufft"], "pip install nvidia-cufft"),
    (&["cusparse"], "pip install nvidia-cusparse"),
    (&["cusolver"], "pip install nvidia-cusolver"),
    (&["cudnn"], "pip install nvidia-cudnn-cu13"),
    (&["nvtx3/"], "pip install nvidia-nvtx"),
    (&["cuda_profiler_api.h"], "pip install nvidia-cuda-profiler-api"),
    (&["cuda/", "cub/", "thrust/", "nv/"], "pip install nvidia-cuda-cccl"),
    (&["torch/", "ATen/", "c10/"], "pip install torch"),
    (&["pybind11/"], "pip install pybind11"),
    (&["Python.h"], "apt install python3-dev"),
];

/// What klab gives nvcc beyond the workspace's flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    /// Include folders in the source's own project.
    project_dirs: Vec<PathBuf>,
    /// PyTorch's include folders, which come before the system's.
    torch_dirs: Vec<PathBuf>,
    /// Other packages' include folders. They come last, because they may also hold another toolkit's headers.
    installed_dirs: Vec<PathBuf>,
    /// The project's files that define what the source only declares.
    linked: Vec<PathBuf>,
    /// Macros, the version of C++, and whether code is relocatable.
    options: Vec<String>,
    /// All the options of the Makefile, if any of `options` may have come from there.
    makefile: Option<Vec<String>>,
}

impl Additions {
    /// Lists the include folders, each with its option of the host's preprocessor.
    pub fn folders(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let kinds = [
            ("-I", &self.project_dirs),
            ("-isystem", &self.torch_dirs),
            ("-idirafter", &self.installed_dirs),
        ];
        kinds
            .into_iter()
            .flat_map(|(option, folders)| folders.iter().map(move |folder| (option, folder.as_path())))
    }

    /// Lists the options other than folders.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let mut torch: Vec<String> = Vec::new();
        if !self.torch_dirs.is_empty() {
            torch.extend(TORCH_OPTIONS.map(String::from));
            // The project may have its own name for the extension.
            torch.retain(|option| {
                self.options.iter().all(|own| flags::setting(own) != flags::setting(option))
            });
            torch.extend(HALF_SWITCHES.map(|name| format!("-D{name}")));
        }
        let linked = self.linked.iter().map(|file| file.display().to_string());
        torch.into_iter().chain(self.options.clone()).chain(linked)
    }

    /// Returns whether the places that these came from still hold them.
    pub fn are_current(&self, request: &Request) -> bool {
        self.folders().all(|(_, folder)| folder.is_dir())
            && self.linked.iter().all(|file| file.is_file())
            && self
                .makefile
                .as_ref()
                .is_none_or(|known| *known == makefile::compiler_options(&folder_of(request)))
    }

    /// Returns the Makefile and its includes, if options came from there. `folder` is the workspace's.
    pub fn dependencies(&self, request: &Request, folder: &Path) -> Vec<Dependency> {
        if self.makefile.is_none() {
            return Vec::new();
        }
        let project = Project::around(folder);
        let observe = |path: PathBuf| Dependency {
            fact: Fact::contents(&path),
            role: project.role(&path),
            path,
            is_output: false,
        };
        makefile::files(&folder_of(request)).into_iter().map(observe).collect()
    }

    /// Takes back the options that were added since `earlier`. Unlike a folder, an option that did not make the file
    /// compile may never have been needed, and it could change the code once the real mistake is mended.
    pub fn keep_options_of(&mut self, earlier: &Self) {
        self.options.clone_from(&earlier.options);
        self.linked.clone_from(&earlier.linked);
        self.makefile.clone_from(&earlier.makefile);
    }

    /// Returns the flags that the user could not have foreseen, for a report.
    pub fn describe(&self) -> Vec<String> {
        let folders = self.project_dirs.iter().chain(self.torch_dirs.first()).chain(&self.installed_dirs);
        let folders = folders.map(|folder| format!("-I{}", shortest_spelling(folder).display()));
        let linked = self.linked.iter().map(|file| shortest_spelling(file).display().to_string());
        folders.chain(self.options.clone()).chain(linked).collect()
    }

    /// Adds what may cure nvcc's first error in these files, and returns whether there was anything. If there was not,
    /// the error may get advice.
    pub fn remedy(&mut self, error: &mut Diagnostic, request: &Request, files: &[SourceFile]) -> bool {
        let before = self.clone();
        let folder = &folder_of(request);
        match compiler_log::missing_header(error).map(String::from) {
            Some(header) if header == TORCH_CUDA_CONFIGURATION && !self.torch_dirs.is_empty() => {
                push_new(&mut self.options, "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE".into());
            }
            Some(header) => error.help = self.add_folder_of(&header, folder).err(),
            None if error.message.contains("requires separate compilation mode") => {
                push_new(&mut self.options, RELOCATABLE.into());
            }
            None if let Some(symbol) = unresolved_symbol(error) => {
                match defining_file(symbol, request, files) {
                    Ok(file) => push_new(&mut self.linked, file),
                    Err(advice) => error.help = Some(advice),
                }
            }
            None if error.message.starts_with("Unsupported .version") => {
                let install = nvcc::how_to_install(&request.arch);
                error.help = Some(format!("nvcc's parts are of different releases: {install}"));
            }
            None if let Some(advice) = older_cuda::advice(error) => error.help = Some(advice.into()),
            None if self.may_hide_half_operators(error) => {
                self.options.extend(HALF_SWITCHES.map(|name| format!("-U{name}")));
            }
            None => self.add_options(error, request, folder, files),
        }
        *self != before
    }

    /// Returns whether PyTorch's `HALF_SWITCHES` are in force, and could have caused this error.
    fn may_hide_half_operators(&self, error: &Diagnostic) -> bool {
        let are_undefined = self.options.contains(&format!("-U{}", HALF_SWITCHES[0]));
        !self.torch_dirs.is_empty()
            && !are_undefined
            && HALF_ERRORS.iter().any(|words| error.message.contains(words))
    }

    /// Adds the folder that holds a header, or returns advice.
    fn add_folder_of(&mut self, header: &str, source_folder: &Path) -> Result<(), String> {
        let package =
            PACKAGES.iter().find(|(starts, _)| starts.iter().any(|start| header.starts_with(start)));
        // A project may hold a stub or an old copy of a package's header, but its own headers come before any other's.
        let in_project = folders_holding(header, source_folder);
        let installed = installed_folders().into_iter().find(|folder| folder.join(header).is_file());
        match (&in_project[..], installed) {
            (_, Some(folder)) if package.is_some() || in_project.is_empty() => self.add_installed(folder),
            ([only], _) => push_new(&mut self.project_dirs, only.clone()),
            ([], _) if SAMPLE_HEADERS.iter().any(|start| header.starts_with(start)) => {
                return Err(
                    "it is in NVIDIA's cuda-samples; add their folder `Common` with `flags: [-I DIR]`".into(),
                );
            }
            ([], _) if header.starts_with("cute/") || header.starts_with("cutlass/") => {
                return Err("run `pip install nvidia-cutlass`, or add CUTLASS's folder `include` with `flags: [-I DIR]`".into());
            }
            ([], _) if let Some(template) = template_of(header, source_folder) => {
                let template = shortest_spelling(&template).display().to_string();
                return Err(format!(
                    "the project's build makes it from {template}, so configure the project first"
                ));
            }
            ([], _) => {
                let install = package.map(|(_, command)| format!("run `{command}`, or ")).unwrap_or_default();
                return Err(format!("{install}add its folder with `flags: [-I DIR]`"));
            }
            (several, _) => {
                let shown =
                    several.iter().take(4).map(|folder| shortest_spelling(folder).display().to_string());
                let shown = shown.collect::<Vec<_>>().join(", ");
                return Err(format!("several folders have one, so choose with `flags: [-I DIR]`: {shown}"));
            }
        }
        Ok(())
    }

    fn add_installed(&mut self, folder: PathBuf) {
        let root =
            if folder.ends_with(TORCH_API) { folder.ancestors().nth(4).unwrap_or(&folder) } else { &folder };
        if root.join(TORCH_API).is_dir() && self.torch_dirs.is_empty() {
            self.torch_dirs = vec![root.into(), root.join(TORCH_API)];
        } else {
            push_new(&mut self.installed_dirs, folder);
        }
    }

    /// Adds the first of these kinds that has anything to add: substitutes for what CUDA has removed, the options that
    /// the code's words ask for, and the switch around a name that is undefined.
    fn add_options(
        &mut self,
        error: &Diagnostic,
        request: &Request,
        source_folder: &Path,
        files: &[SourceFile],
    ) {
        let texts: Vec<_> = files.iter().map(|file| file.text()).collect();
        let tokens: Vec<_> = texts.iter().map(|text| cpp::tokens(text)).collect();
        let is_used = |name: &str| {
            let mut code = tokens.iter().flatten().filter(|token| token.kind != cpp::Kind::Literal);
            code.any(|token| cpp::words(token.text).any(|word| word == name))
        };
        let line = line_of(error, files).unwrap_or_default();
        if self.add_new(older_cuda::substitutes(error, &line, is_used), request) {
            return;
        }

        let from_makefile = makefile::compiler_options(source_folder);
        let is_needed =
            |option: &&String| match option.strip_prefix("-D").and_then(|rest| cpp::words(rest).next()) {
                Some("NDEBUG") => cpp::words(&line).any(|word| word == "assert"),
                Some(name) => is_used(name),
                None => *option == CPP_20,
            };
        let uses_cpp_20 = tokens.iter().flatten().any(|token| CPP_20_WORDS.contains(&token.text));
        let added_dialect = self.add_new(uses_cpp_20.then(|| CPP_20.into()), request);
        if self.add_new(from_makefile.iter().filter(is_needed).cloned(), request) {
            self.makefile = Some(from_makefile);
        } else if !added_dialect && let Some(name) = undefined_name(error) {
            let switch = switch_for(name, &tokens, source_folder);
            self.add_new(switch.map(|switch| format!("-D{switch}")), request);
        }
    }

    /// Adds those of some options that set nothing which is set already, and returns whether there were any.
    fn add_new(&mut self, options: impl IntoIterator<Item = String>, request: &Request) -> bool {
        let before = self.options.len();
        for option in options {
            let mut given = request.options.iter().chain(&self.options);
            if !given.any(|other| flags::setting(other) == flags::setting(&option)) {
                self.options.push(option);
            }
        }
        self.options.len() > before
    }
}

/// Finds the file from which CMake or `configure` makes a header.
fn template_of(header: &str, source_folder: &Path) -> Option<PathBuf> {
    let name = header.rsplit('/').next()?;
    let look = |folder: &Path| {
        let templates = [".in", ".cmake", ".cmake.in"].map(|suffix| folder.join(format!("{name}{suffix}")));
        templates.into_iter().filter(|template| template.is_file()).collect()
    };
    project::nearest(source_folder, look).into_iter().next()
}

fn line_of(error: &Diagnostic, files: &[SourceFile]) -> Option<String> {
    let place = error.place.as_ref()?;
    let text = files.iter().find(|file| file.name == place.file)?.text();
    Some(text.lines().nth((place.line as usize).checked_sub(1)?)?.to_owned())
}

fn undefined_name(error: &Diagnostic) -> Option<&str> {
    error.message.strip_prefix("identifier \"")?.strip_suffix("\" is undefined")
}

fn folder_of(request: &Request) -> PathBuf {
    resolve_links(request.source.name.as_ref()).with_file_name("")
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
