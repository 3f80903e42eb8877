//! Draws the top line, which shows the workspace, the device and what the lab is doing.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::lab::Phase;
use crate::report::words;
use crate::text;
use crate::tui::app::App;
use crate::tui::{theme, verifying, widgets};

/// The columns that are reserved for the workspace's name.
const NAME_WIDTH: usize = 22;

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let mut state = state(app);
    while state.width() + NAME_WIDTH > area.width.into() && state.spans.pop().is_some() {}
    let room = usize::from(area.width).saturating_sub(state.width() + 1);
    let mut line = Line::from(" klab ".fg(theme::ACCENT).bold());
    if let Some(file) = &app.file {
        line.push_span(format!(" {}", file.name()).bold());
    }
    let results = &app.results;
    let mut push_first_fitting = |forms: &[String]| {
        let mut spans = forms.iter().map(|form| format!(" · {form}").fg(theme::MUTED));
        let used = line.width();
        line.extend(spans.find(|span| used + span.width() <= room));
    };
    if let Some(device) = &results.device {
        let name = words::device(device);
        let kind = if device.is_gpu() { "GPU" } else { "CPU" };
        push_first_fitting(&[format!("{name} {}", device.gpu.arch), name, kind.into()]);
    }
    if !results.watching.is_empty() && !app.paused {
        push_first_fitting(&[format!("watching {}", text::counted(results.watching.len() as u64, "file"))]);
    }
    widgets::put(buffer, Rect { width: room as u16, ..area }, line);
    widgets::put_right(buffer, area, state);
}

/// Returns the right side of the line: the options that are on, and the latest run's number and duration.
fn state(app: &App) -> Line<'static> {
    let mut line = Line::default();
    if app.paused {
        line.push_span(theme::badged("paused", theme::WARNING));
    }
    let mut parts = Vec::from_iter(verifying::label(app));
    let modes = [
        (app.pinned, " pinned"),
        (app.options.run.sanitize, " sanitizer"),
        (app.options.run.profile, " profile"),
    ];
    parts.extend(modes.into_iter().filter(|(enabled, _)| *enabled).map(|(_, name)| name.fg(theme::SPECIAL)));
    if let Some(phase) = app.results.phase.filter(|_| !app.results.awaiting()) {
        let doing = if phase == Phase::Explaining { "explaining" } else { "sampling" };
        parts.push(format!(" {} {doing}", app.spinner()).fg(theme::ACCENT));
    }
    if let Some(report) = &app.results.latest {
        let latency = text::microseconds(report.latency.as_secs_f64() * 1e6);
        parts.push(format!(" run {} in {latency} ", report.number).fg(theme::MUTED));
    }
    // Without the dots, `pinned run 3` would name the wrong run.
    for part in parts {
        let dot = if line.spans.is_empty() { "" } else { " ·" };
        line.push_span(Span::styled(format!("{dot}{}", part.content), part.style));
    }
    line
}
