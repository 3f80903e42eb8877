//! The Buffers pane's state: which buffer is shown and how, and the lab's last answers about it.

mod actions;
mod draw;
mod export;
mod map;
mod plots;
mod table;
mod window;

use ratatui::layout::{Position, Rect};
use window::{Cursor, Room, Window};

use super::Parts;
use crate::outcome::{Answer, Axis, Cell, Layer, OutputChange, Preview, Query, Run, Target};
use crate::plan::{Buffer, BufferId};
use crate::tensor::DType;
use crate::tui::app::App;
use crate::tui::keys::Motion;
use crate::tui::previews::Purpose;
use crate::tui::results::Chosen;

pub static PARTS: Parts = Parts {
    name: "Buffers",
    shows_results: true,
    commands: actions::COMMANDS,
    caption: draw::caption,
    modes: |app| {
        let shown = app.panes.buffers.subject.as_ref().map(|subject| subject.mode as usize);
        shown.map(|shown| (MODES.map(|(_, name)| name.into()).into(), shown)).unwrap_or_default()
    },
    set_mode: |app, mode| {
        app.panes.buffers.mode = Some(MODES[mode].0);
        refit(app);
    },
    fit,
    draw: draw::draw,
    go,
    click,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Heatmap,
    Errors,
    Table,
    Histogram,
    Line,
    Hex,
}

const MODES: [(Mode, &str); 6] = [
    (Mode::Heatmap, "heatmap"),
    (Mode::Errors, "errors"),
    (Mode::Table, "table"),
    (Mode::Histogram, "histogram"),
    (Mode::Line, "line"),
    (Mode::Hex, "hex"),
];

/// Fewer elements than this make a better table than picture.
const SMALL: u64 = 64;

/// What the user has not chosen follows the run: a buffer that fails its check comes forward, as an error map.
#[derive(Default)]
pub struct Buffers {
    name: Option<String>,
    mode: Option<Mode>,
    layer: Option<Layer>,
    against: Option<Layer>,
    reinterpret: Option<DType>,
    subject: Option<Subject>,
    cursor: Cursor,
    window: Window,
    /// Where the picture goes.
    canvas: Rect,
    /// The run and the question that `picture` and `readout` were last asked for.
    asked: [Option<(u64, Preview)>; 2],
    picture: Option<Picture>,
    /// The element under the cursor.
    readout: Option<Cell>,
    /// Why the last question had no answer.
    refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Subject {
    run: u64,
    name: String,
    target: Target,
    dtype: DType,
    mode: Mode,
}

/// An answer with the window that it was for, which stays on screen until the next arrives.
struct Picture {
    window: Window,
    answer: Answer,
}

impl Buffers {
    fn resolve(&self, chosen: Chosen, run: &Run) -> Option<(Subject, Vec<u64>)> {
        let buffers = &chosen.variant.buffers;
        let failed = run.checks.iter().find(|check| !check.passed).map(|check| check.buffer);
        let named = buffers.iter().position(|buffer| Some(&buffer.name) == self.name.as_ref());
        let checked = run.checks.first().map(|check| check.buffer);
        let id = named.or(failed).or(checked).or(run.buffers.iter().position(|it| it.changed)).unwrap_or(0);
        let buffer = buffers.get(id)?;

        let dtype = self.reinterpret.unwrap_or(buffer.dtype());
        let layers = layers(chosen, run, id);
        let layer = self.layer.filter(|layer| layers.contains(layer)).unwrap_or(Layer::Result);
        let before = chosen.variant.transform_of(id).filter(|_| layer == Layer::Untransformed);
        let shape = before.map_or(&buffer.shape[..], |(shape, _)| shape).to_vec();
        let shape = reshaped(Buffer { shape, ..buffer.clone() }.scalar_shape(), buffer.dtype(), dtype);
        let usual = [Layer::Expected, Layer::Baseline, Layer::Result, Layer::Initial];
        let against =
            self.against.into_iter().chain(usual).find(|other| *other != layer && layers.contains(other));
        let mode = self.mode.unwrap_or(match shape.iter().product() {
            0..=SMALL => Mode::Table,
            _ if self.reinterpret.is_some() => Mode::Heatmap,
            _ if run.checks.iter().any(|check| check.buffer == id && !check.passed) => Mode::Errors,
            _ => Mode::Heatmap,
        });
        // That a result differs from the initial contents is no news, and is not marked unasked.
        let asked = self.against.is_some() || mode == Mode::Errors;
        let against = against.filter(|other| asked || layer == Layer::Result && *other != Layer::Initial);
        let against = against.filter(|_| self.reinterpret.is_none());
        let target = Target {
            variant: chosen.variant_index,
            buffer: id,
            layer,
            against,
            reinterpret: self.reinterpret,
        };
        Some((Subject { run: chosen.report.number, name: buffer.name.clone(), target, dtype, mode }, shape))
    }
}

/// The same bytes as another type: the last axis changes if it can, and else all is one axis.
fn reshaped(mut shape: Vec<u64>, from: DType, to: DType) -> Vec<u64> {
    let bytes = shape.iter().product::<u64>() * from.size();
    match shape.last_mut() {
        Some(last) if (*last * from.size()).is_multiple_of(to.size()) => {
            *last = *last * from.size() / to.size()
        }
        _ => shape = vec![bytes / to.size()],
    }
    shape
}

/// The contents that can be shown of a buffer.
fn layers(chosen: Chosen, run: &Run, buffer: BufferId) -> Vec<Layer> {
    let mut layers = vec![Layer::Result, Layer::Initial];
    layers.extend(chosen.variant.transform_of(buffer).map(|_| Layer::Untransformed));
    layers.extend((0..chosen.variant.steps.len().saturating_sub(1)).map(Layer::AfterStep));
    layers.extend(run.checks.iter().any(|check| check.buffer == buffer).then_some(Layer::Expected));
    let comparable = run.contrast.as_ref().is_some_and(|it| it.output != OutputChange::NotComparable);
    layers.extend(comparable.then_some(Layer::Baseline));
    layers
}

fn layer_name(chosen: Chosen, layer: Layer) -> String {
    match layer {
        Layer::Result => "result".into(),
        Layer::Initial => "initial".into(),
        Layer::Untransformed => "before transform".into(),
        Layer::AfterStep(step) => {
            format!("after {}", chosen.variant.steps.get(step).map_or("", |step| &step.name))
        }
        Layer::Expected => "expected".into(),
        Layer::Baseline => chosen.baseline_name(),
    }
}

fn fit(app: &mut App, area: Rect) {
    app.panes.buffers.canvas = draw::areas(area).canvas;
    refit(app);
}

/// Works out what is to be shown, and asks the lab for whatever is not yet asked.
fn refit(app: &mut App) {
    let state = &mut app.panes.buffers;
    let found = app.results.finished().and_then(|(chosen, run)| state.resolve(chosen, run));
    let Some((subject, shape)) = found.filter(|(_, shape)| !shape.contains(&0)) else {
        state.subject = None;
        return;
    };
    let kind = |it: &Subject| (it.name.clone(), it.dtype, it.mode);
    if shape != state.cursor.shape || state.subject.as_ref().map(kind) != Some(kind(&subject)) {
        (state.picture, state.readout, state.asked) = (None, None, [None, None]);
    }
    if shape != state.cursor.shape {
        state.cursor = Cursor::new(shape);
    }
    state.subject = Some(subject.clone());
    let window = state.cursor.window(room(&subject, state.canvas, &state.cursor, app.color));
    state.window = window;

    let size = subject.dtype.size();
    let query = match subject.mode {
        Mode::Histogram => Query::Histogram { bins: state.canvas.width.max(1).into() },
        Mode::Hex => {
            Query::Bytes { offset: window.columns.first * size, length: window.columns.length * size }
        }
        _ => window.query(),
    };
    let one = Axis { length: 1, stride: 1, cells: 1 };
    let element = Query::Cells { start: state.cursor.index(), rows: one, columns: one };
    // Both have one target, because the worker keeps its comparison for the last target only.
    let questions = [query, element].map(|query| Preview { target: subject.target.clone(), query });

    for ((preview, asked), purpose) in
        questions.into_iter().zip(&mut state.asked).zip([Purpose::Picture, Purpose::Readout])
    {
        if asked.replace((subject.run, preview.clone())) == *asked {
            continue;
        }
        let (wanted, shape) = (kind(&subject), state.cursor.shape.clone());
        app.previews.ask(purpose, preview, move |app, answer| {
            let state = &mut app.panes.buffers;
            if state.subject.as_ref().map(kind) != Some(wanted) || state.cursor.shape != shape {
                return;
            }
            state.refusal = answer.as_ref().err().map(|refusal| refusal.message.clone());
            match (purpose, answer) {
                (Purpose::Picture, Ok(answer)) => state.picture = Some(Picture { window, answer }),
                (_, Ok(Answer::Cells(cells))) => state.readout = cells.first().copied(),
                (Purpose::Readout, _) => state.readout = None,
                _ => {}
            }
        });
    }
}

fn room(subject: &Subject, canvas: Rect, cursor: &Cursor, color: bool) -> Room {
    let (rows, columns) = match subject.mode {
        Mode::Heatmap | Mode::Errors | Mode::Histogram => map::pixels(canvas, color),
        Mode::Table => table::capacity(canvas, cursor, subject.dtype),
        Mode::Line => (1, plots::points(canvas)),
        Mode::Hex => table::hex_capacity(canvas, cursor, subject.dtype),
    };
    let pooled = !matches!(subject.mode, Mode::Table | Mode::Hex);
    Room { rows: rows.max(1), columns: columns.max(1), pooled, flat: subject.mode == Mode::Hex }
}

fn go(app: &mut App, motion: Motion) {
    let state = &mut app.panes.buffers;
    if state.subject.is_some() {
        state.cursor.go(motion, &state.window);
    }
}

fn click(app: &mut App, position: Position, _: bool) {
    let state = &mut app.panes.buffers;
    let (Some(subject), Some(picture)) = (&state.subject, &state.picture) else { return };
    let Answer::Cells(cells) = &picture.answer else { return };
    if !state.canvas.contains(position) {
        return;
    }
    let cell = match subject.mode {
        Mode::Heatmap | Mode::Errors => {
            Some(map::cell_at(state.canvas, &picture.window, position, app.color))
        }
        Mode::Table => table::cell_at(state.canvas, &state.cursor, subject.dtype, &picture.window, position),
        _ => Some(plots::point_at(state.canvas, cells.len(), position)),
    };
    if let Some(cell) = cell.and_then(|cell| cells.get(cell)) {
        state.cursor.go_to(cell.index);
    }
}
