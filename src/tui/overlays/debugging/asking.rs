//! Asks the lab one question at a time about the inside of a run, and says what is keeping the answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::client::Inquiring;
use crate::ids::VariantId;
use crate::lab::{Command, Event, Report};
use crate::outcome::{Insight, Question};
use crate::report::diagnostics::all_messages;
use crate::report::words;
use crate::tui::app::App;

pub struct Asking {
    pub report: Arc<Report>,
    variant: VariantId,
    /// This is the ticket of the question that has no answer yet.
    ticket: Option<u64>,
    progress: Option<f64>,
}

impl Asking {
    pub fn new(report: Arc<Report>, variant: VariantId) -> Self {
        Self { report, variant, ticket: None, progress: None }
    }

    /// Returns the means to ask about the same run from another screen.
    pub fn for_another_screen(&self) -> Self {
        Self::new(self.report.clone(), self.variant)
    }

    pub fn is_waiting(&self) -> bool {
        self.ticket.is_some()
    }

    pub fn ask(&mut self, app: &mut App, question: Question) {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        let ticket = *self.ticket.insert(NEXT_TICKET.fetch_add(1, Ordering::Relaxed));
        self.progress = None;
        app.send(Command::Inquire { ticket, report: self.report.clone(), variant: self.variant, question });
    }

    /// Returns the answer, or why there is none, if this event ends the question.
    pub fn answer_in(&mut self, event: &Event) -> Option<Result<Insight, String>> {
        let Event::Inquiry { ticket, news } = event else { return None };
        if self.ticket != Some(*ticket) {
            return None;
        }
        match news {
            Inquiring::Progress(fraction) => {
                self.progress = Some(*fraction);
                None
            }
            Inquiring::Done(answer) => {
                self.ticket = None;
                Some(answer.clone().map_err(|failure| all_messages(&failure)))
            }
        }
    }

    /// Stops the work on a question that nobody waits for any more, unless that would stop a run too.
    pub fn abandon(&mut self, app: &mut App) {
        if self.ticket.take().is_some() && app.results.phase.is_none() && !app.verifying.is_running() {
            app.send(Command::Cancel);
        }
    }

    /// Returns what to show in place of the first answer.
    pub fn activity(&self, app: &App) -> String {
        let done = self.progress.map_or(String::new(), |fraction| format!(", {}", words::percent(fraction)));
        format!("{} repeating the launch on the CPU device{done}", app.spinner())
    }

    /// Returns a screen's title, with what a reader must know about the run.
    pub fn title(&self, app: &App, name: &str) -> String {
        let mut parts = vec![name.to_owned()];
        parts
            .extend(self.report.variants().nth(self.variant.0).and_then(|(variant, _)| variant.name.clone()));
        if self.report.device.as_ref().is_some_and(|device| device.is_gpu()) {
            parts.push("repeated on the CPU device".into());
        }
        if app.results.started > self.report.number {
            parts.push(format!("run {}, not the latest", self.report.number));
        }
        parts.join(" · ")
    }
}
