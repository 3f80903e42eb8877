//! Starts the first copy of a CUDA library that works, and says which copies those are.

use std::path::{Path, PathBuf};

use super::Mode;
use super::cublas::Cublas;
use super::cupti::{Cupti, FoundCopies};
use super::driver::Driver;
use super::jit::Assembler;
use super::profiler::Profiling;
use super::queue::Queue;
use super::support::Support;
use crate::device::{Purpose, Turns};
use crate::diagnostic::Failure;
use crate::toolkit::cuda::{Install, Platform};

/// The copies that start on the first GPU, or why none does.
pub struct StartedLibraries {
    pub platform: Platform,
    pub cupti: Result<PathBuf, String>,
    pub cublas: Result<PathBuf, String>,
    /// This is the copy of CUPTI that read a kernel's counters.
    pub counters: Result<PathBuf, Failure>,
}

/// Starts CUPTI and cuBLAS in this process, as a worker would. It keeps a context until the process ends.
pub fn start_libraries() -> Result<StartedLibraries, Failure> {
    let turns = Turns::default();
    let driver = Driver::open(0, &turns)?;
    let platform = driver.platform();
    let mut queue = Queue::new(Support::load(&Assembler::new(&driver, Mode::Normal))?)?;
    // Profiling would disturb another klab's timing. It comes first, because it cannot start once CUPTI has been detached.
    let counters =
        turns.wait_for(Purpose::Timing).and_then(|()| Profiling::new(platform, 0).prove(&mut queue));
    let cupti = Cupti::start(FoundCopies::search(), platform, &mut queue).map(|cupti| cupti.path);
    let cublas = start_first(&Cublas::search(), platform, |path| Cublas::start(path).map(|_| path.into()));
    Ok(StartedLibraries { platform, cupti, cublas, counters: counters.map_err(Failure::from) })
}

/// Calls `start` with each copy that suits the platform, until one works. The error says what was wrong with each.
pub(super) fn start_first<T>(
    installs: &[Install],
    platform: Platform,
    mut start: impl FnMut(&Path) -> Result<T, String>,
) -> Result<T, String> {
    let mut reasons = Vec::new();
    for install in installs {
        let reason = match platform.objection_to(install) {
            Some(objection) => objection,
            None => match start(&install.path) {
                Ok(started) => return Ok(started),
                Err(why) => format!("{}: {why}", install.path.display()),
            },
        };
        tracing::info!("passed over {reason}");
        reasons.push(reason);
    }
    Err(if reasons.is_empty() { "not found".into() } else { reasons.join("; ") })
}

/// Returns the loader's own words for an error.
pub(super) fn loader_message(error: libloading::Error) -> String {
    std::error::Error::source(&error).unwrap_or(&error).to_string()
}
