//! Starts the program, and serves the calls of all its processes until it ends.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::caller::{Caller, Connection};
use super::code::Registry;
use super::compile::{CompileOptions, compile};
use super::process::SharedProcess;
use super::program::{self, Program};
use super::protocol::{Greeting, SOCKET_VARIABLE};
use super::stand_ins::StandIns;
use super::watcher::Watcher;
use super::{calls, imports};
use crate::diagnostic::{Allowance, Code, Diagnostic, Failure, Status};
use crate::gpu::Gpu;
use crate::log::LogFailure;

pub struct Options<'a> {
    pub gpu: Gpu,
    pub sanitize: bool,
    /// The findings that fail nothing.
    pub allowances: Vec<Allowance>,
    /// Each launch may take this long. As on a GPU, there is usually no limit.
    pub timeout: Option<Duration>,
    /// These apply if the program is a .cu file.
    pub compile: CompileOptions,
    /// This shows diagnostics to the user, as they come.
    pub report: &'a (dyn Fn(&[Diagnostic]) + Sync),
    pub watcher: Option<&'a dyn Watcher>,
}

pub struct Ended {
    pub program: ExitStatus,
    /// This is `Passed` unless a kernel misbehaved, or klab had to stop the program.
    pub status: Status,
    /// How many processes called CUDA.
    pub processes: u64,
    pub launches: u64,
    /// Whether there was any finding, even a warning or one that is allowed.
    pub has_findings: bool,
}

/// What all the program's processes share.
pub struct Run<'a> {
    pub options: &'a Options<'a>,
    pub tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub status: Status,
    pub launches: u64,
    /// What identifies each diagnostic that has been shown.
    pub shown: HashSet<String>,
    pub warnings: usize,
    pub has_findings: bool,
}

/// A process, by its identity. Its registry outlives it, for the children that it has forked.
type Processes<'a> = HashMap<u64, (Weak<SharedProcess<'a>>, Arc<Mutex<Registry>>)>;

/// Runs a program, or builds and runs a .cu file, with klab's own standard streams. `on_start` is called once any build
/// is done.
pub fn run(command: &[OsString], options: &Options, on_start: impl FnOnce()) -> Result<Ended, Failure> {
    check_is_possible(&options.gpu)?;
    if let Some(warning) = program::python_warning(command) {
        (options.report)(&[warning]);
    }
    let scratch = program::private_folder()?;
    let socket = scratch.path().join("socket");
    let listener = program::listen(&socket)?;
    let mut prepared = prepare(&built(command, options, scratch.path())?, scratch.path())?;
    on_start();
    let mut program = Program::start(prepared.env(SOCKET_VARIABLE, &socket), "exec")?;

    let run = Run { options, tally: Mutex::default() };
    let processes = Mutex::<Processes>::default();
    let has_ended = AtomicBool::new(false);
    let ended = std::thread::scope(|scope| {
        let (run, processes, has_ended) = (&run, &processes, &has_ended);
        scope.spawn(move || {
            let mut open: Vec<Weak<UnixStream>> = Vec::new();
            for stream in listener.incoming().filter_map(|stream| stream.or_log("accept the forwarder")) {
                if has_ended.load(Ordering::SeqCst) {
                    break;
                }
                let stream = Arc::new(stream);
                open.retain(|stream| stream.strong_count() > 0);
                open.push(Arc::downgrade(&stream));
                scope.spawn(move || serve(&stream, run, processes));
            }
            // This also stops the launches of any processes that the program has left behind.
            for stream in open.iter().filter_map(Weak::upgrade) {
                stream.shutdown(Shutdown::Both).or_log("close a connection");
            }
        });
        let ended = program.wait();
        has_ended.store(true, Ordering::SeqCst);
        UnixStream::connect(&socket).or_log("wake the listener");
        ended
    });
    let program = ended.map_err(|error| program::cannot_run(&command[0], &error))?;
    let processes = processes.lock().len() as u64;
    let tally = run.tally.lock();
    Ok(Ended {
        program,
        status: tally.status,
        processes,
        launches: tally.launches,
        has_findings: tally.has_findings,
    })
}

fn check_is_possible(gpu: &Gpu) -> Result<(), Failure> {
    if !cfg!(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))) {
        let message = "klab runs programs on the CPU device only on x86-64 and AArch64, with glibc";
        return Err(Failure::unavailable(Diagnostic::error(Code::Unsupported, message)));
    }
    if gpu.arch.is_amd() {
        let message = format!("klab stands in for CUDA's runtime, and {} is an AMD GPU", gpu.name);
        return Err(Diagnostic::error(Code::Unsupported, message)
            .help("name an NVIDIA GPU, such as h100")
            .into());
    }
    Ok(())
}

/// If a command's program is a .cu file, builds it in `scratch`. Returns the command to run.
pub fn built(command: &[OsString], options: &Options, scratch: &Path) -> Result<Vec<OsString>, Failure> {
    let mut command = command.to_vec();
    if Path::new(&command[0]).extension().is_some_and(|extension| extension == "cu") {
        command[0] = compile(command[0].as_ref(), &options.compile, &options.gpu.arch, scratch)?.into();
    }
    Ok(command)
}

/// Returns the command that runs the program with the stand-ins.
fn prepare(words: &[OsString], scratch: &Path) -> Result<Command, Failure> {
    let name = &words[0];
    let mut stand_ins = StandIns::usual();
    if let Some(path) = imports::find_program(name) {
        stand_ins.add_imports_of(&path)?;
    }
    let mut command = Command::new(name);
    command.args(&words[1..]);
    stand_ins.preload(&mut command, scratch)?;
    Ok(command)
}

/// Serves one connection until it closes. A process's device is freed with its last connection.
fn serve<'a>(stream: &UnixStream, run: &'a Run<'a>, processes: &Mutex<Processes<'a>>) {
    let mut connection = Connection::new(stream);
    let Ok(Greeting { pid, identity, parent }) = connection.receive() else { return };
    let process = {
        let mut processes = processes.lock();
        processes.get(&identity).and_then(|(process, _)| process.upgrade()).unwrap_or_else(|| {
            let inherited = processes.get(&parent).map(|(_, registry)| registry.lock().clone());
            let registry = Arc::new(Mutex::new(inherited.unwrap_or_default()));
            let process = Arc::new(SharedProcess::new(run, pid, registry.clone()));
            processes.insert(identity, (Arc::downgrade(&process), registry));
            process
        })
    };
    while let Ok(call) = connection.receive() {
        if calls::serve(&process, &mut Caller::new(&mut connection, call)).is_err() {
            break;
        }
    }
    // The program may be waiting for a reply, and another thread may hold the stream.
    stream.shutdown(Shutdown::Both).or_log("close a connection");
}
