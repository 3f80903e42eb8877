//! Opens a kernel file that no workspace describes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compile::InProcess;
use super::{Artifact, Builder, Recipe, Source};
use crate::diagnostic::{Diagnostic, Failure, Severity};
use crate::gpu::Gpu;

/// What the command line can say in a workspace's place.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Left out, it is the default GPU if the kernel runs there, and else one where it does.
    pub gpu: Option<String>,
    pub entry: Option<String>,
    pub defines: Vec<(String, String)>,
    pub include_dirs: Vec<String>,
}

pub struct Opened {
    pub artifact: Arc<Artifact>,
    pub gpu: Gpu,
    pub warnings: Vec<Diagnostic>,
}

pub fn open(path: &Path, choice: &Choice) -> Result<Opened, Failure> {
    let mut recipe = Recipe {
        source: Source::File(path.into()),
        dir: PathBuf::new(),
        defines: choice.defines.clone(),
        flags: choice.include_dirs.iter().map(|folder| format!("-I{folder}")).collect(),
        entries: choice.entry.iter().cloned().collect(),
        gpu: Gpu::named(choice.gpu.as_deref().unwrap_or(Gpu::DEFAULT))?,
        assemble: false,
    };
    let builder = Builder::default();
    let built = builder.build(&recipe, &mut InProcess);
    let (mut artifact, mut warnings) = (built.artifact?, built.warnings);
    if let Err(unsuited) = artifact.runs_on(&recipe.gpu) {
        match artifact.suitable_gpu().filter(|_| choice.gpu.is_none()) {
            Some(gpu) => recipe.gpu = gpu,
            None => warnings.push(Diagnostic { severity: Severity::Warning, ..unsuited }),
        }
    }
    // What ptxas refuses still has a signature.
    let assembled = builder.build(&Recipe { assemble: true, ..recipe.clone() }, &mut InProcess);
    let more = match assembled.artifact {
        Ok(with_resources) => {
            artifact = with_resources;
            assembled.warnings
        }
        Err(failure) => failure.diagnostics,
    };
    let more: Vec<_> =
        more.into_iter().map(|said| Diagnostic { severity: Severity::Warning, ..said }).collect();
    warnings.retain(|warning| !more.contains(warning));
    warnings.extend(more);
    Ok(Opened { artifact, gpu: recipe.gpu, warnings })
}
