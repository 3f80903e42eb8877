//! The Timeline pane, which draws a launch's SMs against time, or the warps of one of its blocks.

mod sms;
mod warps;
mod window;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use self::window::Zoom;
use super::{DEFAULT_SPEC, Modes, NOTHING_YET, PaneSpec};
use crate::diagnostic::Code;
use crate::outcome::{BlockChoice, BlockDetail, Timeline};
use crate::report::diagnostics::as_sentence;
use crate::tui::app::App;
use crate::tui::commands::Command;
use crate::tui::widgets;

pub static SPEC: PaneSpec = PaneSpec {
    name: "Timeline",
    shows_results: true,
    commands: &[
        Command::new("+ =", "Show a shorter time", |app| app.panes.timeline.zoom.closer())
            .hint_if("closer", |app| shown(app).is_some()),
        Command::new("-", "Show a longer time", |app| app.panes.timeline.zoom.further())
            .hint_if("further", |app| shown(app).is_some()),
    ],
    caption: |app| app.results.finished().map(|(selection, _)| selection.label()).unwrap_or_default(),
    modes,
    // Mode 0 shows the SMs, and the blocks follow it.
    set_mode: |app, mode| {
        let block = mode.checked_sub(1).and_then(|position| Some(shown(app)?.details.get(position)?.choice));
        app.panes.timeline = TimelinePane { block, zoom: Zoom::default() };
    },
    draw,
    navigate: |app, motion| app.panes.timeline.zoom.pan(motion),
    ..DEFAULT_SPEC
};

/// The state of the Timeline pane. It outlasts a save, so that the same stretch of the new launch is shown.
#[derive(Default)]
pub struct TimelinePane {
    /// The block whose warps are shown, or `None` to show the SMs.
    block: Option<BlockChoice>,
    zoom: Zoom,
}

fn shown(app: &App) -> Option<&Timeline> {
    app.results.finished()?.0.launch()?.timeline.as_deref()
}

/// Returns the block that is shown, with its position. The typical one stands in if no block is notably slow.
fn shown_block(app: &App) -> Option<(usize, &BlockDetail)> {
    let (choice, details) = (app.panes.timeline.block?, &shown(app)?.details);
    let position = details.iter().position(|detail| detail.choice == choice).unwrap_or(0);
    Some((position, details.get(position)?))
}

fn modes(app: &App) -> Modes {
    let details = shown(app).into_iter().flat_map(|timeline| &timeline.details);
    let blocks = details.map(|detail| format!("{} block", detail.choice.name()));
    Modes {
        names: std::iter::once("SMs".into()).chain(blocks).collect(),
        active: shown_block(app).map_or(0, |(position, _)| position + 1),
    }
}

fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let zoom = app.panes.timeline.zoom;
    match (shown(app), shown_block(app)) {
        (Some(timeline), Some((_, detail))) => warps::draw(buffer, area, timeline, detail, zoom),
        (Some(timeline), None) => sms::draw(buffer, area, timeline, zoom),
        (None, _) => widgets::put_note(buffer, area, &why_empty(app)),
    }
}

fn why_empty(app: &App) -> String {
    let Some((selection, result)) = app.results.finished() else { return NOTHING_YET.into() };
    if selection.report.device.as_ref().is_some_and(|device| !device.is_gpu()) {
        return "A timeline needs a GPU, because the CPU device takes no times.".into();
    }
    let all = result.explanation.iter().flat_map(|explanation| &explanation.missing);
    let refusals = Vec::from_iter(all.filter(|diagnostic| diagnostic.code == Code::NoTimeline));
    let place = selection.step().map(|step| &step.place);
    match refusals.iter().find(|refusal| refusal.place.as_ref() == place).or(refusals.first()) {
        Some(refusal) => as_sentence(refusal),
        None if !app.options.probes.timeline => "Explaining is off. X turns it on.".into(),
        None => "The timeline is recorded once the time has settled.".into(),
    }
}
