//! The settings of a session, and the command lines that have another klab use the same.

use std::path::Path;

use super::Probes;
use crate::gpu::Gpu;
use crate::runner;
use crate::shell;
use crate::worker::Route;

/// The settings of a session, most of which come from the shared flags.
#[derive(Clone, Debug)]
pub struct Options {
    /// These two are as `--device` and `--gpu` take them.
    pub device: String,
    pub gpu: String,
    pub route: Route,
    pub overrides: Vec<(String, String)>,
    /// This lets a bundle, and a workspace unpacked from one, do all that any workspace may.
    pub trust: bool,
    pub run: runner::Options,
    /// `Session::run` makes no probe. These are for `Session::explain`, which a `Lab` calls after each run.
    pub probes: Probes,
}

impl Options {
    /// Returns the line that a user types to run `command` on a workspace, with `flags` and then these settings.
    pub fn command_line(&self, command: &str, workspace: &Path, flags: &[(&str, &str)]) -> String {
        let file = workspace.display().to_string();
        let file = if file.starts_with('-') { format!("./{file}") } else { file };
        let mut words = vec!["klab".into(), command.into(), file];
        let mut add = |name: &str, value: &str| words.extend([name.to_owned(), value.to_owned()]);
        for (name, value) in flags {
            add(name, value);
        }
        for (name, value) in &self.overrides {
            add("--set", &format!("{name}={value}"));
        }
        if self.device != "auto" {
            add("--device", &self.device);
        }
        if self.gpu != Gpu::DEFAULT {
            add("--gpu", &self.gpu);
        }
        if let Route::Via { command, klab } = &self.route {
            add("--via", command);
            add("--remote-klab", klab);
        }
        if self.trust {
            words.push("--trust".into());
        }
        Vec::from_iter(words.iter().map(|word| shell::quoted(word))).join(" ")
    }
}
