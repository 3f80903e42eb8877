//! Plans `work` and `timing`, and checks what `--set`, `sweep` and `verify` say about vars.

use super::{Planner, Request};
use crate::diagnostic::{Code, Diagnostic, Place, unknown_name};
use crate::plan::{Cache, Method, Step, TimingPlan, Work};
use crate::workspace::{Problems, Span, Text, Workspace};

const MAX_LAUNCHES: u64 = 1_000_000;

impl Planner<'_, '_> {
    /// Plans the bytes and flops of one launch, from `work` or from what a `gemm` implies.
    pub fn work(&mut self, steps: &[Step]) -> Option<Work> {
        let workspace = self.workspace;
        let implied = self.implied.clone();
        let repeat = f64::from(steps.iter().map(|step| step.repeat).min().unwrap_or(1));
        let mut amount = |given: &Option<Text>, implied: Option<&Text>, what| match given {
            Some(given) => self.amount(given, what).map(Some),
            None => self.optional(implied, |planner, text| Some(repeat * planner.amount(text, what)?)),
        };
        let bytes = amount(&workspace.work_bytes, implied.as_ref().map(|implied| &implied.bytes), "`bytes`");
        let flops = amount(&workspace.work_flops, implied.as_ref().map(|implied| &implied.flops), "`flops`");
        Some(Work { bytes: bytes?, flops: flops? })
    }

    pub fn timing(&mut self) -> TimingPlan {
        let timing = &self.workspace.timing;
        let mut launch_count = |text: &Option<Text>, what, min| {
            Some(self.whole_number(text.as_ref()?, what, min..=MAX_LAUNCHES)? as u32)
        };
        TimingPlan {
            cache: if timing.cache == Some(Cache::Hot.name()) { Cache::Hot } else { Cache::Cold },
            method: [Method::Cupti, Method::Events]
                .into_iter()
                .find(|method| Some(method.name()) == timing.method),
            warmup: launch_count(&timing.warmup, "`warmup`", 0),
            samples: launch_count(&timing.samples, "`samples`", 1),
            budget: timing.budget,
            cooldown: timing.cooldown,
        }
    }

    /// Checks that the sweep's conditions can be evaluated. They need not hold for the vars' current values.
    pub fn check_sweep_conditions(&mut self) {
        for condition in self.workspace.sweep.iter().flat_map(|sweep| &sweep.conditions) {
            self.number(condition);
        }
    }
}

/// Checks that `--set`, `sweep` and `verify` name only vars that exist, and that neither key varies one twice.
pub fn check_var_names(workspace: &Workspace, request: &Request, problems: &mut Problems) {
    let layers = [&workspace.top].into_iter().chain(workspace.variants.iter().map(|(_, layer)| layer));
    let vars = layers.flat_map(|layer| &layer.vars).map(|(name, _)| name.as_str());
    let is_var = |name: &str| vars.clone().any(|var| var == name);
    for (name, value) in request.overrides.iter().filter(|(name, _)| !is_var(name)) {
        let error = unknown_name("var", name, vars.clone()).at(Place::file(&workspace.source.file));
        problems.add(
            Span::default(),
            Diagnostic { message: format!("--set {name}={value}: {}", error.message), ..error },
        );
    }
    let mut varied = Vec::new();
    for name in workspace.verify.iter().flat_map(|verify| &verify.over).flat_map(|axis| &axis.vars) {
        if problems.error_count() > Problems::MAX_SHOWN {
            return;
        }
        if !is_var(name.as_str()) {
            problems.add(name.span, unknown_name("var", name.as_str(), vars.clone()));
        } else if varied.contains(&name.as_str()) {
            let message = format!("`verify` varies `{}` twice", name.value);
            problems.add(name.span, Diagnostic::error(Code::DuplicateName, message));
        }
        varied.push(name.as_str());
    }
    let Some(sweep) = &workspace.sweep else { return };
    let mut swept = Vec::new();
    for name in sweep.over.iter().flat_map(|axis| &axis.vars) {
        if problems.error_count() > Problems::MAX_SHOWN {
            return;
        }
        if !is_var(name.as_str()) {
            problems.add(name.span, unknown_name("var", name.as_str(), vars.clone()));
        } else if swept.contains(&name.as_str()) {
            problems.add(
                name.span,
                Diagnostic::error(Code::InvalidSweep, format!("`{}` is swept twice", name.value)),
            );
        } else {
            swept.push(name.as_str());
        }
    }
    for name in sweep.per.iter().filter(|name| !swept.contains(&name.as_str())) {
        problems.add(name.span, unknown_name("swept var", name.as_str(), swept.iter().copied()));
    }
}
