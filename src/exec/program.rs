//! Starts a user's program with a library of klab's in it, and waits for it. `klab capture` does this too.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::{fs, io};

use signal_hook::consts::{SIGCHLD, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

use crate::blob::ContentId;
use crate::cache;
use crate::diagnostic::{Code, Diagnostic, Failure};

pub struct Program {
    child: Child,
    signals: Signals,
}

impl Program {
    /// Starts a program with klab's own standard streams. `klab_command` is for the advice if that fails.
    pub fn start(command: &mut Command, klab_command: &str) -> Result<Self, Diagnostic> {
        let mut start = || Ok(Self { signals: Signals::new([SIGCHLD, SIGTERM])?, child: command.spawn()? });
        start().map_err(|error| {
            cannot_run(command.get_program(), &error)
                .help(format!("the program comes after `--`, as in `klab {klab_command} -- ./app`"))
        })
    }

    /// Waits for the program. A terminal signals it directly, but a SIGTERM comes only to klab, so that is passed on.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            if self.signals.wait().any(|signal| signal == SIGTERM) {
                // SAFETY: `kill` takes no pointers, and the child has not been reaped, so the id is still its own.
                unsafe { libc::kill(self.child.id() as i32, SIGTERM) };
            }
        }
    }
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Diagnostic {
    Diagnostic::error(Code::CommandFailed, format!("cannot run {}: {error}", program.display()))
}

/// Returns a warning for a command that runs Python with no GPU, since klab can then see none of PyTorch's launches.
pub fn python_warning(command: &[OsString]) -> Option<Diagnostic> {
    let name = Path::new(command.first()?).file_name()?.to_str()?;
    let is_interpreter = name
        .strip_prefix("python")
        .is_some_and(|version| version.chars().all(|c| c == '.' || c.is_ascii_digit()));
    if !is_interpreter && !name.ends_with(".py") && !["pytest", "torchrun"].contains(&name) {
        return None;
    }
    let message =
        "without a GPU, klab sees none of the kernels that PyTorch or Triton launches in this program";
    let help = "for a Triton kernel, run `klab new` on its file, or run its tests with `pytest --klab`; \
                PyTorch's own kernels need a GPU";
    Some(Diagnostic::warning(Code::Notice, message).help(help))
}

/// Returns a program's exit code. As in a shell, a signal that ended it counts as 128 plus its number.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default()
}

/// Makes a temporary folder that only this user can enter.
pub fn private_folder() -> Result<TempDir, Failure> {
    let parent = crate::files::absolute(&std::env::temp_dir());
    tempfile::Builder::new()
        .prefix("klab-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .map_err(|error| Failure::unavailable(Diagnostic::cannot_write(&parent, &error)))
}

pub fn listen(socket: &Path) -> Result<UnixListener, Failure> {
    UnixListener::bind(socket).map_err(|error| {
        let error = Diagnostic::cannot_write(socket, &error);
        Failure::unavailable(error.help("set TMPDIR to a short path, such as /tmp"))
    })
}

pub fn library_name(library: &[u8]) -> String {
    format!("{:?}.so", ContentId::of(library))
}

/// Writes a library to the cache or, if that fails, to `scratch`. Returns its path.
pub fn install_library(library: &[u8], scratch: &Path) -> Result<PathBuf, Failure> {
    let name = library_name(library);
    if let Some(cache) = cache::cache_dir() {
        let folder = crate::files::absolute(&cache.join("hooks"));
        let path = folder.join(&name);
        // LD_PRELOAD splits its value at these characters.
        let can_be_preloaded = !path.to_string_lossy().contains([' ', ':']);
        let is_there = || fs::read(&path).is_ok_and(|bytes| bytes == library);
        if can_be_preloaded && (is_there() || cache::write(&folder, &path, library).is_some()) {
            return Ok(path);
        }
    }
    let path = scratch.join(name);
    fs::write(&path, library)
        .map_err(|error| Failure::unavailable(Diagnostic::cannot_write(&path, &error)))?;
    Ok(path)
}
