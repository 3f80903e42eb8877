//! Sets up a machine for a test: a stand-in driver of some release, a GPU, and the toolkits that klab may find.
//!
//! CUDA 13.0 is the toolkit whose ptxas is on the `PATH`. `.ci/install-toolkits` installs the older ones.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use super::PAUSE;
use crate::common::{Folder, Output, root, words};

const STAND_IN: &str = "tests/cli/cuda/stand_in";
const DRIVER_SOURCES: [&str; 5] = ["device.cpp", "modules.cpp", "streams.cpp", "kernels.cpp", "textures.cpp"];

/// A folder with the examples and `w.yaml`, in which klab sees the stand-in driver and no toolkit but those given.
pub struct Machine {
    pub folder: Folder,
    driver: PathBuf,
    prefixes: Vec<PathBuf>,
    variables: Vec<(&'static str, String)>,
}

impl Machine {
    /// `driver` is the driver's release of CUDA, such as `12.4`, and `arch` is the GPU's compute capability.
    pub fn new(driver: &str, arch: u32) -> Self {
        let folder = Folder::with_examples();
        folder.copy("tests/cli/cuda/kernels.cu", "kernels.cu").write("w.yaml", PAUSE).write("log", "");
        // Driver 580 still compiles for the V100, although CUDA 13's own ptxas does not.
        let jit = if driver == "13.0" && arch < 75 { "12.8" } else { driver };
        let ptxas = format!("-DPTXAS=\"{}\"", part(jit, "cuda_nvcc").join("bin/ptxas").display());
        let include = format!("-I{}", part(driver, "cuda_runtime").join("include").display());
        let driver = build("libcuda.so.1", &DRIVER_SOURCES, &[&ptxas, &include]);
        Self { folder, driver, prefixes: Vec::new(), variables: vec![("FAKE_ARCH", arch.to_string())] }
    }

    /// Adds a real toolkit. klab finds toolkits and libraries in the order in which they were added.
    pub fn with_toolkit(mut self, release: &str) -> Self {
        self.prefixes.push(toolkit(release));
        self
    }

    /// Adds a folder of the test's own to those in which klab looks.
    pub fn with_prefix(mut self, name: &str) -> Self {
        self.prefixes.push(self.folder.path(name));
        self
    }

    /// Adds a stand-in for `cupti` or `cublas` of this major version, compiled with `flags`, under the folder `name`.
    pub fn with_library(self, name: &str, stem: &str, major: u32, flags: &[&str]) -> Self {
        let file = format!("lib{stem}.so.{major}");
        // Triton's wheel has CUPTI's headers.
        let include = format!("-I{}/../../triton/backends/nvidia/include", toolkit("13.0").display());
        let (major, driver) = (format!("-DMAJOR={major}"), self.driver.display().to_string());
        let built = build(&file, &[&format!("{stem}.cpp")], &[flags, &[&include, &major, &driver]].concat());
        self.folder.write(&format!("{name}/lib/{file}"), fs::read(built).unwrap());
        self.with_prefix(name)
    }

    /// Adds a stand-in CUPTI that counts what the file `counters` says. stand_in/profiler.cpp gives its form.
    pub fn with_counters(self, counters: &str) -> Self {
        self.folder.write("counters", counters);
        let file = self.folder.path("counters");
        self.with_library("profiler", "cupti", 13, &["-DPROFILER"]).with("FAKE_COUNTERS", file.display())
    }

    /// Adds a stand-in for compute-sanitizer.
    pub fn with_sanitizer(self) -> Self {
        fs::create_dir_all(self.folder.path("sanitizer/bin")).unwrap();
        let script = root().join("tests/cli/cuda/stand_in/compute-sanitizer.sh");
        std::os::unix::fs::symlink(script, self.folder.path("sanitizer/bin/compute-sanitizer")).unwrap();
        self.with_prefix("sanitizer")
    }

    /// Sets one of the variables that stand_in/gpu.h lists.
    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    /// Returns a command that runs klab on the stand-in's GPU.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.folder.command(args);
        command.env("KLAB_DEVICE", "cuda").env("KLAB_TOOLKIT", env::join_paths(&self.prefixes).unwrap());
        command
            .env("LD_LIBRARY_PATH", self.driver.parent().unwrap())
            .env("FAKE_LOG", self.folder.path("log"));
        // Each test has a GPU of its own, although all have one address.
        command.env("KLAB_TURNS", self.folder.path(""));
        command.envs(self.variables.clone());
        command
    }

    /// Empties the log, and runs klab with a command line whose arguments hold no spaces.
    pub fn klab(&self, line: &str) -> Output {
        self.folder.write("log", "");
        Output::of(&mut self.command(&words(line)))
    }

    /// Counts the lines of the stand-in's log that equal `line`.
    pub fn logged(&self, line: &str) -> usize {
        self.folder.read("log").lines().filter(|logged| *logged == line).count()
    }
}

/// Returns the prefix of a real toolkit.
pub fn toolkit(release: &str) -> PathBuf {
    if release == "13.0" {
        let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap()));
        let bin = folders.iter().find(|folder| folder.ends_with("cu13/bin"));
        return bin.expect("the wheels of .ci/requirements.txt are not on the PATH").parent().unwrap().into();
    }
    let all = env::var_os("KLAB_TEST_TOOLKITS").map_or(root().join("target/toolkits"), PathBuf::from);
    all.join(release).canonicalize().expect("run .ci/install-toolkits first")
}

/// Returns the folder of one of a toolkit's wheels. From CUDA 13 on, they all share one.
pub fn part(release: &str, wheel: &str) -> PathBuf {
    if release == "13.0" { toolkit(release) } else { toolkit(release).join("nvidia").join(wheel) }
}

/// Compiles a shared library, unless an earlier test has compiled the same one. Returns its path.
fn build(name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{name} {flags:?}").as_bytes());
    let mut inputs =
        Vec::from_iter(fs::read_dir(root().join(STAND_IN)).unwrap().map(|entry| entry.unwrap().path()));
    inputs.sort();
    let kernels = [
        "kernels/builtin/support.cu",
        "kernels/saxpy.cu",
        "kernels/transpose.cu",
        "tests/cli/cuda/kernels.cu",
        "tests/cli/cuda/tricks.cu",
    ];
    for input in inputs.into_iter().chain(kernels.map(|kernel| root().join(kernel))) {
        hasher.update(&fs::read(input).unwrap());
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&hasher.finalize().to_hex()[..16]);
    let _turn = ONE_AT_A_TIME.lock();
    if !folder.join(name).exists() {
        fs::create_dir_all(&folder).unwrap();
        let unfinished = folder.join(std::process::id().to_string());
        let mut compiler = Command::new("c++");
        compiler
            .args(words("-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -ffp-contract=off -I"))
            .arg(root());
        compiler.args(sources.iter().map(|source| root().join(STAND_IN).join(source))).args(flags);
        Output::of(compiler.arg(format!("-Wl,-soname,{name}")).arg("-o").arg(&unfinished)).exits(0);
        // A real driver on this machine has both names, so the stand-in needs both to hide it.
        if name == "libcuda.so.1" && !folder.join("libcuda.so").is_symlink() {
            std::os::unix::fs::symlink(name, folder.join("libcuda.so")).unwrap();
        }
        fs::rename(unfinished, folder.join(name)).unwrap();
    }
    folder.join(name)
}
