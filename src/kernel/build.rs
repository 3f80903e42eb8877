//! Builds an artifact from a recipe, and reuses earlier work whose inputs are unchanged.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::attempt::Attempt;
use super::build_command::BuildCommand;
use super::compile::Compiler;
use super::cuda::CudaBuild;
use super::headers::KnownHeaders;
use super::paths::shortest_spelling;
use super::recipe::{Compile, Recipe, target};
use super::source::Input;
use super::{
    Artifact, Call, CudaCompiler, Format, Language, LaunchHints, Reused, Source, SourceFile, jit, line_info,
    nvidia_tools, read, triton, triton_ir,
};
use crate::blob::ContentId;
use crate::boundary;
use crate::cache::{CacheUse, Entry};
use crate::dependencies::{Dependencies, Fact, WatchList};
use crate::diagnostic::{Code, Diagnostic, Failure, Place};
use crate::files::{absolute, join_normalized};
use crate::gpu::Arch;
use crate::memo::Memo;

/// What messages call the file that a build command writes to `${out}`.
pub const BUILD_OUTPUT: &str = "<build>";

/// The outcome of a build, and the files to watch for the next.
pub struct Built {
    pub artifact: Result<Arc<Artifact>, Failure>,
    pub warnings: Vec<Diagnostic>,
    /// What a build command printed, if it ran.
    pub log: String,
    /// The files whose change calls for another build, whether this one worked or not.
    pub watch: WatchList,
    pub reused: Vec<Reused>,
}

/// Builds recipes. It remembers its recent work with the files that it used, so it can be asked again after every
/// change.
#[derive(Clone, Default)]
pub struct Builder {
    /// Setting this stops a running build command.
    pub cancel: Arc<AtomicBool>,
    /// Whether the outputs of build commands are cached on disk too.
    pub caches_outputs: bool,
    cache_use: CacheUse,
    /// This counts the calls of `start_run`.
    run: u64,
    outputs: Memo<Remembered<Input>>,
    artifacts: Memo<Remembered<(Arc<Artifact>, Vec<Diagnostic>)>>,
    headers: KnownHeaders,
}

/// The result of some work, with what the work used.
#[derive(Clone)]
struct Remembered<T> {
    value: T,
    dependencies: Arc<Dependencies>,
    /// The run that did the work. This is `None` if the result came from the cache on disk.
    run: Option<u64>,
}

/// The parts of `Built` that are gathered along the way, whether the build works or not.
#[derive(Default)]
struct BuildTrace {
    log: String,
    watch: WatchList,
    reused: Vec<Reused>,
    warnings: Vec<Diagnostic>,
}

impl Builder {
    /// Starts a run. A result whose dependencies are incomplete serves only the run that made it.
    pub fn start_run(&mut self, cache_use: CacheUse) {
        self.run += 1;
        self.cache_use = cache_use;
        if cache_use == CacheUse::Bypass {
            self.outputs = Memo::default();
            self.artifacts = Memo::default();
        }
    }

    pub fn build(&self, recipe: &Recipe, compiler: &mut dyn Compiler) -> Built {
        let mut trace = BuildTrace::default();
        let result = match &recipe.source {
            Source::Triton { path, call } => self.triton_artifact(recipe, path, call, compiler, &mut trace),
            _ => self
                .input(recipe, &mut trace)
                .and_then(|input| self.artifact(recipe, &input, compiler, &mut trace)),
        };
        let (mut artifact, mut warnings) = match result {
            Ok((artifact, warnings)) => (Ok(artifact), warnings),
            Err(failure) => (Err(failure), Vec::new()),
        };
        warnings.append(&mut trace.warnings);
        // Compilers count columns without the indentation that inline text has in the workspace.
        if let Source::Inline { place: start, .. } = &recipe.source {
            let errors = artifact.as_mut().err().into_iter().flat_map(|failure| &mut failure.diagnostics);
            for place in errors.chain(&mut warnings).filter_map(|diagnostic| diagnostic.place.as_mut()) {
                if place.file == start.file && place.column > 0 {
                    place.column += start.column.saturating_sub(1);
                }
            }
        }
        Built { artifact, warnings, log: trace.log, watch: trace.watch, reused: trace.reused }
    }

    /// Reads the kernel file, first running the build command if there is one.
    fn input(&self, recipe: &Recipe, trace: &mut BuildTrace) -> Result<Input, Failure> {
        match &recipe.source {
            Source::File(path) | Source::Triton { path, .. } => {
                Ok(Input::read(&join_normalized(&recipe.dir, path), &mut trace.watch)?)
            }
            Source::Inline { language, text, place } => {
                Ok(Input::inline(*language, text, place, &recipe.dir))
            }
            Source::Command { run, watch, output } => {
                boundary::check_host_code(&format!("the build `{run}`"))?;
                boundary::check_globs(watch, &recipe.dir)?;
                let build = BuildCommand { run, watch, output: output.as_deref(), folder: &recipe.dir };
                name_build_output(self.command_output(&build, &recipe.gpu.arch, trace))
                    .map(with_short_line_info)
            }
        }
    }

    fn is_current<T>(&self, remembered: &Remembered<T>) -> bool {
        if remembered.run == Some(self.run) {
            remembered.dependencies.hold()
        } else {
            remembered.dependencies.allow_reuse()
        }
    }

    /// Returns what a build command writes. It runs unless all that it used last time is unchanged.
    fn command_output(
        &self,
        build: &BuildCommand,
        arch: &Arch,
        trace: &mut BuildTrace,
    ) -> Result<Input, Failure> {
        let key = build.key(arch, &mut trace.watch)?;
        let make = || {
            let entry = Entry::new("built", &key);
            if self.caches_outputs
                && let Some((value, dependencies)) = entry.load::<(Input, Dependencies)>(self.cache_use)
                && value.file.text.is_intact()
                && dependencies.allow_reuse()
            {
                return Ok(Remembered { value, dependencies: Arc::new(dependencies), run: None });
            }
            let mut dependencies = Dependencies::default();
            let output = build.execute(arch, &self.cancel, &mut trace.log, &mut dependencies);
            let value = output.inspect_err(|_| trace.watch.add_dependencies(&dependencies, build.folder))?;
            if let Some(refusal) = dependencies.refusal() {
                trace.log = format!("{}\n{refusal}", trace.log.trim_end()).trim_start().into();
            }
            if self.caches_outputs {
                entry.store(&(&value, &dependencies));
            }
            Ok(Remembered { value, dependencies: Arc::new(dependencies), run: Some(self.run) })
        };
        let output = self.outputs.get_or_insert_with(key, |known| self.is_current(known), make)?;
        trace.watch.add_dependencies(&output.dependencies, build.folder);
        if output.run != Some(self.run) {
            trace.reused.push(Reused::Build(build.run.to_string()));
        }
        Ok(output.value)
    }

    /// Compiles the input if it needs that, and reads the image. Returns the artifact with any warnings.
    fn artifact(
        &self,
        recipe: &Recipe,
        input: &Input,
        compiler: &mut dyn Compiler,
        trace: &mut BuildTrace,
    ) -> Result<(Arc<Artifact>, Vec<Diagnostic>), Failure> {
        let language =
            if read::is_binary(&input.file) { None } else { Some(input.language(&recipe.gpu.arch)?) };
        let arch = &target(input, language, &recipe.gpu.arch);
        let compile = match language {
            None | Some(Language::Ptx) => None,
            Some(language) => Some(Compile::prepare(
                recipe,
                input,
                language,
                arch,
                self.cache_use,
                &mut trace.watch,
                &mut trace.warnings,
            )),
        };
        let files =
            [Some(&input.file), input.metadata.as_ref(), input.ptx.as_ref(), input.triton_ir.as_ref()];
        let files = files.map(|file| file.map(|file| (&file.name, file.text.id())));
        let asked = compile.as_ref().map(|Compile { request, instances, database }| {
            let entries: Vec<_> = instances.iter().map(|instance| &instance.entry).collect();
            (request.key(), entries, database.as_ref().map(|path| path.as_os_str()), recipe.compiler)
        });
        let key = ContentId::of_value(&(files, asked, arch, recipe.assemble));
        let make = || {
            let Remembered { value: (mut artifact, mut warnings), dependencies, run } = match &compile {
                Some(compile) => self.compile(compile, &input.file, recipe, compiler, &mut trace.watch)?,
                None => {
                    let artifact = match language {
                        Some(_) => read::from_ptx(&input.file.name, input.file.text.bytes())?,
                        None => read::from_binary(&input.file, input.ptx.as_ref(), arch)?,
                    };
                    Remembered {
                        value: (artifact, Vec::new()),
                        dependencies: Arc::default(),
                        run: Some(self.run),
                    }
                }
            };
            if artifact.format == Format::Library {
                boundary::check_host_code(&format!("the shared library {}", artifact.name))?;
            }
            if recipe.assemble && artifact.format == Format::Ptx {
                warnings.extend(nvidia_tools::add_resources(&mut artifact, arch, self.cache_use)?);
            }
            if let Some(json) = &input.metadata {
                artifact.hints = launch_hints(json)?;
            }
            if let (Some(hints), Some(ir)) = (&mut artifact.hints, &input.triton_ir) {
                hints.assumptions = triton_ir::assumptions(&ir.text());
            }
            Ok(Remembered { value: (Arc::new(artifact), warnings), dependencies, run })
        };
        let built = self.artifacts.get_or_insert_with(key, |known| self.is_current(known), make)?;
        if compile.is_some() {
            trace.watch.add_dependencies(&built.dependencies, &recipe.dir);
            // Records store every header that an artifact lists, wherever it is.
            trace
                .watch
                .files
                .extend(built.value.0.sources.iter().skip(1).map(|header| header.name.clone().into()));
            if built.run != Some(self.run) {
                trace.reused.push(Reused::Compile(input.file.name.clone()));
            }
        }
        Ok(built.value)
    }

    /// Has Triton compile a call of a kernel in a Python file, unless all that it used last time is unchanged.
    fn triton_artifact(
        &self,
        recipe: &Recipe,
        path: &Path,
        call: &Call,
        compiler: &dyn Compiler,
        trace: &mut BuildTrace,
    ) -> Result<(Arc<Artifact>, Vec<Diagnostic>), Failure> {
        let path = &join_normalized(&recipe.dir, path);
        let name = path.display().to_string();
        boundary::check_read(path)?;
        boundary::check_host_code(&name)?;
        compiler.check_allowed(&name)?;
        let script = jit::Script { path, folder: &recipe.dir, gpu: &recipe.gpu, cancel: &self.cancel };
        script.check_readable(&mut trace.watch)?;
        let compile = jit::Compile { script, call };
        let make = || {
            let (artifact, dependencies) = compile.run(self.cache_use, &mut trace.log);
            let artifact =
                artifact.inspect_err(|_| trace.watch.add_dependencies(&dependencies, &recipe.dir))?;
            let value = (Arc::new(artifact), Vec::new());
            Ok(Remembered { value, dependencies: Arc::new(dependencies), run: Some(self.run) })
        };
        let built = self.artifacts.get_or_insert_with(compile.key(), |known| self.is_current(known), make)?;
        trace.watch.add_dependencies(&built.dependencies, &recipe.dir);
        if built.run != Some(self.run) {
            trace.reused.push(Reused::Compile(name));
        }
        Ok(built.value)
    }

    /// Compiles a source, and reads the image. Returns the artifact with the compiler's warnings. If the source has
    /// errors, its headers are added to `watch`.
    fn compile(
        &self,
        Compile { request, instances, database }: &Compile,
        source: &SourceFile,
        recipe: &Recipe,
        compiler: &mut dyn Compiler,
        watch: &mut WatchList,
    ) -> Result<Remembered<(Artifact, Vec<Diagnostic>)>, Failure> {
        let folder = &recipe.dir;
        let cuda_compiler = permitted_compiler(recipe, request.language)?;
        let Attempt { result, mut sources, dependencies, is_from_cache } = if request.language
            == Language::Cuda
        {
            CudaBuild { request, instances, folder, headers: &self.headers, compiler, cancel: &self.cancel }
                .run(cuda_compiler)?
        } else {
            Attempt::read(request, instances, self.headers.compile(request.clone(), folder, compiler)?)
        };
        // A compiler's messages quote what it read, so they are withheld with its output.
        for dependency in &dependencies.list {
            if matches!(dependency.fact, Fact::Contents(_) | Fact::Stamp(_)) && dependency.path.is_file() {
                boundary::check_compiler_input(&dependency.path)
                    .map_err(|error| error.at(Place::file(&source.name)))?;
            }
        }
        let (mut artifact, warnings) = result.inspect_err(|_| {
            watch.add_dependencies(&dependencies, folder);
            watch.other_paths.extend(sources.iter().skip(1).map(|header| header.name.clone().into()));
        })?;
        // The request's copy may start with lines of klab's.
        sources[0] = source.clone();
        if let Some(provenance) = &mut artifact.provenance {
            provenance.database = database.as_ref().map(|path| shortest_spelling(path).display().to_string());
        }
        let artifact = Artifact { sources, ..artifact }.with_declarations();
        let run = if is_from_cache { None } else { Some(self.run) };
        Ok(Remembered { value: (artifact, warnings), dependencies: Arc::new(dependencies), run })
    }
}

/// Returns the compiler to ask for. Where users' code may not run, that is NVRTC, because the flags of the other
/// compilers can name programs and plug-ins.
fn permitted_compiler(recipe: &Recipe, language: Language) -> Result<Option<CudaCompiler>, Diagnostic> {
    if recipe.compiler == Some(CudaCompiler::Nvcc) {
        boundary::check_host_code("nvcc, whose flags can name other programs")?;
    }
    if language != Language::Cuda && !recipe.flags.is_empty() {
        boundary::check_host_code("an AMD compiler with `flags`, which can name plug-ins")?;
    }
    Ok(if boundary::permits_host_code() { recipe.compiler } else { Some(CudaCompiler::Nvrtc) })
}

/// Puts `BUILD_OUTPUT` in place of `${out}` in the names of what a build command wrote, or in its errors' places.
fn name_build_output(mut output: Result<Input, Failure>) -> Result<Input, Failure> {
    let names: Vec<&mut String> = match &mut output {
        Ok(Input { file, metadata, ptx, .. }) => {
            [file].into_iter().chain(metadata).chain(ptx).map(|file| &mut file.name).collect()
        }
        Err(failure) => failure
            .diagnostics
            .iter_mut()
            .flat_map(|error| &mut error.place)
            .map(|place| &mut place.file)
            .collect(),
    };
    for name in names {
        *name = name.replace("${out}", BUILD_OUTPUT);
    }
    output
}

/// Makes the paths in the line info of a build's PTX start from the working directory, if they are under it.
fn with_short_line_info(mut input: Input) -> Input {
    if let Ok(text) = str::from_utf8(input.file.text.bytes())
        && !read::is_binary(&input.file)
        && text.contains(".entry")
    {
        let here = absolute(Path::new(""));
        let shorten = |path: &str| {
            Path::new(path).strip_prefix(&here).map_or(path.into(), |short| short.display().to_string())
        };
        input.file = SourceFile::new(&input.file.name, line_info::rename_files(text, shorten));
    }
    input
}

fn launch_hints(json: &SourceFile) -> Result<Option<LaunchHints>, Diagnostic> {
    triton::hints(json.text.bytes()).map_err(|error| {
        Diagnostic::error(Code::InvalidKernelFile, format!("cannot read Triton's metadata: {error}"))
            .at(Place::line(&json.name, error.line() as u32))
    })
}
