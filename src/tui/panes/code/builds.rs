//! Keeps what each step was built into, and the build before that for the diff.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ids::VariantId;
use crate::kernel::{Artifact, SourceFile};
use crate::lab::Prepared;
use crate::tui::results::Selection;

#[derive(Default)]
pub struct Builds(HashMap<StepKey, Build>);

/// What one step was built into, now and before.
#[derive(Clone)]
pub struct Build {
    pub current: Arc<Artifact>,
    /// The last artifact that differed from `current`.
    pub previous: Option<Arc<Artifact>>,
}

/// Identifies one step of one variant.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StepKey {
    variant: VariantId,
    step: usize,
}

impl StepKey {
    pub fn of(selection: Selection) -> Self {
        Self { variant: selection.variant_id, step: selection.step_index }
    }
}

impl Builds {
    pub fn get(&self, key: StepKey) -> Option<&Build> {
        self.0.get(&key)
    }

    /// Records each step's artifact, and returns whether any has changed.
    pub fn record(&mut self, prepared: &Prepared) -> bool {
        let mut changed = false;
        for (variant_id, variant) in VariantId::enumerate(&prepared.plan.variants) {
            for (step_index, step) in variant.steps.iter().enumerate() {
                let Some(current) = prepared.artifact_of(step) else { continue };
                let key = StepKey { variant: variant_id, step: step_index };
                let previous = self.get(key).map(|build| build.current.clone());
                if previous.as_ref().is_none_or(|previous| !same_texts(previous, current)) {
                    self.0.insert(key, Build { current: current.clone(), previous });
                    changed = true;
                }
            }
        }
        changed
    }
}

pub fn texts(artifact: &Artifact) -> impl Iterator<Item = &SourceFile> {
    artifact.sources.iter().chain(&artifact.ptx)
}

fn same_texts(a: &Artifact, b: &Artifact) -> bool {
    a.image.id() == b.image.id()
        && texts(a).map(|file| file.text.id()).eq(texts(b).map(|file| file.text.id()))
}
