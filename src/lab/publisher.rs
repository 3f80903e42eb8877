//! Sends a run's events, and its report whenever that has news.

use std::sync::Arc;
use std::time::Instant;

use super::confinement::Confinement;
use super::{Event, Phase, Report};
use crate::client::EventKind;
use crate::diagnostic::Status;

pub struct Publisher<'a> {
    pub emit: &'a dyn Fn(Event),
    /// This is when the save that led to the run was noticed.
    pub noticed: Instant,
    pub confinement: Option<Confinement>,
}

impl Publisher<'_> {
    pub fn enter(&self, phase: Phase, report: &Report) {
        tracing::debug!("run {} is {}", report.number, phase.name());
        (self.emit)(Event::Phase(phase));
    }

    /// Emits the report as it stands, and returns what was emitted.
    pub fn publish(&self, report: &mut Report) -> Arc<Report> {
        report.accept_allowed();
        if let Some(confinement) = &self.confinement {
            confinement.apply(report);
        }
        if report.latency.is_zero() {
            report.latency = self.noticed.elapsed();
        }
        report.status = report.results.iter().map(|result| result.status).fold(report.status, Status::max);
        let report = Arc::new(report.clone());
        (self.emit)(Event::Report(report.clone()));
        report
    }

    pub fn relay_connecting(&self, event: &EventKind) {
        if matches!(event, EventKind::Reconnecting(_)) {
            (self.emit)(Event::Phase(Phase::Building));
        }
        (self.emit)(match event {
            EventKind::LoginOutput(text) => Event::Log(text.clone()),
            EventKind::Reconnecting(reason) => Event::Log(format!("{reason}\nreconnecting")),
            EventKind::DeviceOpened(device) => Event::Device((**device).clone()),
            _ => return,
        });
    }

    pub fn relay_job(&self, event: &EventKind, report: &mut Report) {
        match event {
            EventKind::Progress(fraction) => (self.emit)(Event::Phase(Phase::Running(Some(*fraction)))),
            EventKind::PartialResults(results) => {
                report.results = results.iter().flatten().cloned().collect();
                self.publish(report);
                self.enter(Phase::Timing, report);
            }
            EventKind::WaitingForTurn => {
                (self.emit)(Event::Log("waiting for another klab that is using this GPU".into()));
            }
            EventKind::BaselineDropped => {
                report.baseline = None;
                report.stored_baseline = None;
                report.baseline_prepared = None;
            }
            _ => {}
        }
    }
}
