//! The Buffers pane, which shows one buffer's contents and the element under a cursor.
//!
//! The contents stay in the device worker, so the pane sends it queries, called *previews*, for what is in
//! view.
//!
//! - A *layer* is one version of a buffer's contents, such as the initial, the result or the expected.
//! - A *mode* is a way of drawing the buffer, such as a heatmap or a table.
//! - The *window* is the range of elements in view. It is divided into *cells*, each of which shows one
//!   element or stands for several.
//! - The *picture* is the window as drawn on the *canvas*, the pane's main area.
//! - The *readout* gives the element under the cursor, at the bottom of the pane.

mod actions;
mod cursor;
mod displayed;
mod draw;
mod export;
mod map;
mod plots;
mod table;
mod window;

use cursor::Cursor;
use displayed::{Choice, DisplayedBuffer, MODES, Mode};
use ratatui::layout::{Position, Rect};
use window::{Viewport, Window};

use super::{Modes, Pane, PaneSpec};
use crate::diagnostic::{Diagnostic, Status};
use crate::ids::VariantId;
use crate::outcome::{Answer, Axis, Cell, Preview, Query};
use crate::tui::app::App;
use crate::tui::motion::Motion;
use crate::tui::previews::Purpose;

pub static SPEC: PaneSpec = PaneSpec {
    name: "Buffers",
    shows_results: true,
    commands: actions::COMMANDS,
    caption: draw::caption,
    modes: |app| match &app.panes.buffers.displayed {
        Some(displayed) => {
            Modes { names: MODES.map(|(_, name)| name.into()).into(), active: displayed.mode as usize }
        }
        None => Modes::default(),
    },
    set_mode: |app, mode| {
        app.panes.buffers.choice.mode = Some(MODES[mode].0);
        refresh(app);
    },
    update,
    draw: draw::draw,
    navigate,
    click,
};

/// The state of the Buffers pane.
#[derive(Default)]
pub struct Buffers {
    choice: Choice,
    displayed: Option<DisplayedBuffer>,
    /// The cursor in the last displayed buffer that had elements.
    cursor: Cursor,
    window: Window,
    /// The area inside the pane's frame.
    area: Rect,
    /// The area in which the picture is drawn.
    canvas: Rect,
    asked_picture: Option<SentPreview>,
    asked_readout: Option<SentPreview>,
    picture: Option<Picture>,
    /// The element under the cursor.
    readout: Option<Cell>,
    /// The error of the last preview, if it failed.
    error: Option<String>,
}

/// A preview that was asked for, kept so that it is not asked for again in the same run.
#[derive(PartialEq)]
struct SentPreview {
    run_number: u64,
    preview: Preview,
}

/// A preview's answer, with what it was asked for. It stays on screen until the next arrives.
struct Picture {
    displayed: DisplayedBuffer,
    window: Window,
    answer: Answer,
}

impl Buffers {
    /// Makes `displayed` the displayed buffer, and keeps as much of the cursor and the picture as still applies.
    fn set_displayed(&mut self, displayed: &DisplayedBuffer) {
        let before = self.displayed.replace(displayed.clone());
        if !before.as_ref().is_some_and(|before| before.is_drawn_like(displayed)) {
            self.picture = None;
            self.readout = None;
            self.asked_picture = None;
            self.asked_readout = None;
        }
        if displayed.is_empty() {
            return;
        }
        let is_reshaped = displayed.shape != self.cursor.shape;
        if is_reshaped {
            self.cursor = Cursor::new(displayed.shape.clone());
        }
        // The cursor goes to a plane with a mismatch, since the error map of any other would show nothing wrong.
        let newly_wrong = before.is_none_or(|before| {
            before.run_number != displayed.run_number && before.first_mismatch.is_none()
        });
        if (is_reshaped || newly_wrong)
            && let Some(index) = displayed.first_mismatch
        {
            self.cursor.go_to_plane_of(index);
        }
    }

    fn on_picture(&mut self, displayed: DisplayedBuffer, window: Window, answer: Result<Answer, Diagnostic>) {
        self.error = answer.as_ref().err().map(|error| error.message.clone());
        match answer {
            Ok(answer) => self.picture = Some(Picture { displayed, window, answer }),
            // The old picture may stay after a fault, but must never pass for other contents.
            Err(_) => {
                self.picture.take_if(|picture| picture.displayed != displayed);
            }
        }
    }

    fn on_readout(&mut self, answer: Result<Answer, Diagnostic>) {
        self.error = answer.as_ref().err().map(|error| error.message.clone());
        self.readout = if let Ok(Answer::Cells(cells)) = answer { cells.first().copied() } else { None };
    }

    /// Returns whether an answer about `displayed` can still be shown.
    fn is_showing(&self, displayed: &DisplayedBuffer) -> bool {
        self.displayed.as_ref().is_some_and(|current| current.is_drawn_like(displayed))
    }
}

/// Resets the user's choices in the pane, and moves to the first mismatch of a failed check.
pub fn show_failure(app: &mut App) {
    if let Some((selection, result)) = app.results.finished()
        && result.status != Status::Failed
        && let Some(failed) =
            selection.report.results.iter().position(|result| result.status == Status::Failed)
    {
        app.results.variant = VariantId(failed);
    }
    app.set_focus(Pane::Buffers);
    app.panes.buffers.choice = Choice::default();
    refresh(app);
    let state = &mut app.panes.buffers;
    if let Some(index) = state.displayed.as_ref().and_then(|displayed| displayed.first_mismatch) {
        state.cursor.go_to(index);
    }
}

/// Traces the first mismatch of a failed check or, if none has failed, the element under the cursor.
pub fn trace_failure(app: &mut App) {
    if app
        .results
        .finished_report()
        .is_some_and(|report| report.results.iter().any(|result| result.status == Status::Failed))
    {
        show_failure(app);
    }
    actions::trace_cursor(app);
}

fn update(app: &mut App, area: Rect) {
    app.panes.buffers.area = area;
    refresh(app);
}

/// Works out what is to be shown, and queues the previews that have not been asked for yet.
fn refresh(app: &mut App) {
    let state = &mut app.panes.buffers;
    let Some(displayed) =
        app.results.finished().and_then(|(selection, result)| state.choice.resolve(selection, result))
    else {
        state.displayed = None;
        return;
    };
    state.set_displayed(&displayed);
    if displayed.is_empty() {
        return;
    }
    state.canvas = draw::areas(state.area, &displayed).canvas;
    let window = state.cursor.window(viewport(&displayed, state.canvas, &state.cursor, app.color));
    state.window = window;

    // This gives the preview for a query, or `None` if it is the one that was last sent. The picture and the
    // readout use the same target, because the worker keeps its comparison for the last target only.
    let new_preview = |asked: &mut Option<SentPreview>, query| {
        let preview = Preview { target: displayed.target.clone(), query };
        let request = Some(SentPreview { run_number: displayed.run_number, preview: preview.clone() });
        if *asked == request {
            return None;
        }
        *asked = request;
        Some(preview)
    };
    let size = displayed.dtype.size();
    let picture = match displayed.mode {
        Mode::Histogram => Query::Histogram { bins: state.canvas.width.max(1).into() },
        Mode::Hex => Query::Bytes {
            offset: window.column_range.first * size,
            length: window.column_range.length * size,
        },
        _ => window.query(),
    };
    if let Some(preview) = new_preview(&mut state.asked_picture, picture) {
        let displayed = displayed.clone();
        app.previews.ask(Purpose::Picture, preview, move |app, answer| {
            if app.panes.buffers.is_showing(&displayed) {
                app.panes.buffers.on_picture(displayed, window, answer);
            }
        });
    }
    let one_element = Axis { length: 1, stride: 1, cells: 1 };
    let element = Query::Cells { start: state.cursor.index(), rows: one_element, columns: one_element };
    if let Some(preview) = new_preview(&mut state.asked_readout, element) {
        app.previews.ask(Purpose::Readout, preview, move |app, answer| {
            if app.panes.buffers.is_showing(&displayed) {
                app.panes.buffers.on_readout(answer);
            }
        });
    }
}

/// Returns how many cells the canvas holds in the displayed buffer's mode.
fn viewport(displayed: &DisplayedBuffer, canvas: Rect, cursor: &Cursor, color: bool) -> Viewport {
    let (rows, columns) = match displayed.mode {
        Mode::Heatmap | Mode::Errors | Mode::Histogram => map::pixels(canvas, color),
        Mode::Table => table::capacity(canvas, cursor, displayed.dtype),
        Mode::Line => (1, plots::points(canvas)),
        Mode::Hex => table::hex_capacity(canvas, cursor, displayed.dtype),
    };
    let pooled = !matches!(displayed.mode, Mode::Table | Mode::Hex);
    Viewport { height: rows.max(1), width: columns.max(1), pooled, flat: displayed.mode == Mode::Hex }
}

fn navigate(app: &mut App, motion: Motion) {
    let state = &mut app.panes.buffers;
    if state.displayed.as_ref().is_some_and(|displayed| !displayed.is_empty()) {
        state.cursor.navigate(motion, &state.window);
    }
}

fn click(app: &mut App, position: Position) {
    let state = &mut app.panes.buffers;
    let (Some(displayed), Some(picture)) = (&state.displayed, &state.picture) else { return };
    let Answer::Cells(cells) = &picture.answer else { return };
    if !state.canvas.contains(position) {
        return;
    }
    let cell = match displayed.mode {
        Mode::Heatmap | Mode::Errors => {
            Some(map::cell_at(state.canvas, &picture.window, position, app.color))
        }
        Mode::Table => {
            table::cell_at(state.canvas, &state.cursor, displayed.dtype, &picture.window, position)
        }
        _ => Some(plots::point_at(state.canvas, cells.len(), position)),
    };
    if let Some(cell) = cell.and_then(|cell| cells.get(cell)) {
        state.cursor.go_to(cell.index);
    }
}
