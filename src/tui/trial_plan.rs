//! Plans a workspace's text before it is saved, so that an edit can show its value or its error at once.

use std::path::PathBuf;

use super::app::App;
use super::results::{OwnedSelection, Selection};
use crate::diagnostic::Diagnostic;
use crate::plan::{Plan, PlanError, Request};
use crate::workspace::{self, Problems, Source};

/// Plans texts as if they were saved, against the kernels that are already built. Any thread can use it.
pub struct TrialPlanner {
    path: PathBuf,
    planned: Option<OwnedSelection>,
    request: Option<Request>,
}

/// The plan or the errors of a workspace text, as far as they are known without building or reading files.
pub struct TrialPlan {
    pub plan: Option<Plan>,
    pub errors: Vec<Diagnostic>,
}

impl TrialPlanner {
    pub fn of(app: &App) -> Self {
        let overrides = app.options.overrides.clone();
        Self {
            path: app.file.as_ref().map(|file| file.path.clone()).unwrap_or_default(),
            planned: app.results.planned_owned(),
            request: app.results.device.as_ref().map(|device| Request { gpu: device.gpu.clone(), overrides }),
        }
    }

    /// Returns the selection in the last report that had a plan.
    pub fn selection(&self) -> Option<Selection<'_>> {
        self.planned.as_ref()?.get()
    }

    pub fn plan(&self, text: &str) -> TrialPlan {
        let problems = match self.selection().zip(self.request.as_ref()) {
            Some((selection, request)) => match selection.prepared.replan(&self.path, text, request) {
                Ok(plan) => return TrialPlan { plan: Some(plan), errors: Vec::new() },
                Err(PlanError::Failed(failure)) => failure.diagnostics,
                Err(PlanError::Unknown { warnings }) => warnings,
            },
            // With no kernel built yet, only the text's syntax and keys can be checked.
            None => {
                let source = Source::new(&self.path.display().to_string(), text);
                let mut problems = Problems::default();
                workspace::read(&source, &mut problems);
                problems.finish(&source)
            }
        };
        TrialPlan { plan: None, errors: problems.into_iter().filter(Diagnostic::is_error).collect() }
    }
}
