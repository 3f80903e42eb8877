//! Opens a kernel file for a draft, even if it gives no kernel as it stands.
//!
//! A file may be a *part*, which compiles only where another includes it. It may be written for a later GPU than the
//! default, or hold only templates.

use std::path::{Path, PathBuf};

use super::source::{Sources, guess_instances};
use crate::diagnostic::{Code, Failure};
use crate::files::resolve_links;
use crate::kernel::{self, Entry, OpenOptions, OpenedKernel, compiler_log};

/// The GPUs to try if ptxas refuses code for the default one.
const LATER_GPUS: [&str; 2] = ["sm_100", "sm_120"];

/// A file with a kernel to draft for.
pub struct Opening {
    /// The file that was compiled. That is not the user's if theirs is a part.
    pub file: PathBuf,
    pub opened: OpenedKernel,
    pub choice: OpenOptions,
    /// The entries that the user's file defines, if that is a part.
    pub part_entries: Option<Vec<String>>,
    /// A sentence for each thing that klab did differently from what it was asked.
    pub notes: Vec<String>,
}

/// If nothing helps, the error is that of the file as it stands.
pub fn open(file: &Path, choice: &OpenOptions) -> Result<Opening, Failure> {
    match open_for_any_gpu(file, choice) {
        Ok(opening) if opening.has_kernel() => Ok(opening),
        Ok(opening) => {
            Ok(through_includer(file, choice).or_else(|| instantiated(&opening)).unwrap_or(opening))
        }
        Err(failure) => {
            let first = failure.diagnostics.first();
            let may_be_part = first.is_some_and(|error| {
                error.code == Code::Compiler && compiler_log::missing_header(error).is_none()
            });
            may_be_part.then(|| through_includer(file, choice)).flatten().ok_or(failure)
        }
    }
}

impl Opening {
    /// Returns whether the wanted entry is there or, with none wanted, any but those of installed libraries.
    fn has_kernel(&self) -> bool {
        let artifact = &self.opened.artifact;
        match &self.choice.entry {
            _ if artifact.sources.is_empty() => true,
            Some(wanted) => {
                !artifact.entry(Some(wanted)).is_err_and(|error| error.code == Code::UnknownSymbol)
            }
            None => artifact
                .definitions()
                .values()
                .any(|place| artifact.sources.iter().any(|own| own.name == place.file)),
        }
    }

    pub fn is_wanted(&self, entry: &Entry) -> bool {
        self.part_entries.as_ref().is_none_or(|names| names.contains(&entry.name))
    }

    /// Calls `read` with the tokens of the file and its headers.
    pub fn with_sources<T>(&self, read: impl FnOnce(&Sources) -> T) -> T {
        let files = &self.opened.artifact.sources;
        let texts: Vec<_> = files.iter().map(|file| file.text()).collect();
        let named = files.iter().zip(&texts).map(|(file, text)| (file.name.as_str(), text.as_ref()));
        read(&Sources::new(named, &self.choice.defines))
    }
}

fn open_as(file: &Path, choice: OpenOptions) -> Result<Opening, Failure> {
    let opened = kernel::open(file, &choice)?;
    Ok(Opening { file: file.into(), opened, choice, part_entries: None, notes: Vec::new() })
}

fn open_for_any_gpu(file: &Path, choice: &OpenOptions) -> Result<Opening, Failure> {
    open_as(file, choice.clone()).or_else(|failure| {
        let is_about_target = failure.diagnostics.iter().any(|error| error.message.contains(".target"));
        let gpus = LATER_GPUS.iter().filter(|_| is_about_target && choice.gpu.is_none());
        let mut choices = gpus.map(|gpu| OpenOptions { gpu: Some(gpu.to_string()), ..choice.clone() });
        choices.find_map(|choice| open_as(file, choice).ok()).ok_or(failure)
    })
}

fn through_includer(part: &Path, choice: &OpenOptions) -> Option<Opening> {
    let real_part = resolve_links(part);
    kernel::includers(part).into_iter().find_map(|includer| {
        let mut opening = open_for_any_gpu(&includer, choice).ok().filter(Opening::has_kernel)?;
        let mut definitions = opening.opened.artifact.definitions();
        definitions.retain(|_, place| resolve_links(place.file.as_ref()) == real_part);
        if definitions.is_empty() {
            return None;
        }
        let [part, includer] = [part, &includer].map(|path| path.file_name().unwrap_or_default().display());
        opening
            .notes
            .push(format!("{part} gives no kernel alone, so klab compiles {includer}, which includes it."));
        Some(Opening { part_entries: Some(definitions.into_keys().collect()), ..opening })
    })
}

fn instantiated(opening: &Opening) -> Option<Opening> {
    let instances = opening.with_sources(|sources| guess_instances(sources, opening.choice.entry.as_deref()));
    instances.into_iter().find_map(|instance| {
        let choice = OpenOptions { entry: Some(instance), ..opening.choice.clone() };
        let note = "The file never instantiates this template, so the arguments in `entry` are guesses.";
        Some(Opening { notes: vec![note.into()], ..open_as(&opening.file, choice).ok()? })
    })
}
