//! The commands of the Buffers pane.

use super::cursor::{Axes, Cursor};
use super::displayed::{DisplayedBuffer, Mode, layer_name, layers};
use super::window::Window;
use super::{draw, export, refresh};
use crate::outcome::{Answer, Preview, Query};
use crate::tensor::DType;
use crate::tui::app::App;
use crate::tui::commands::Command;
use crate::tui::motion::Direction::{self, Backward, Forward};
use crate::tui::overlays::debugging;
use crate::tui::overlays::menu::{Item, Menu};
use crate::tui::overlays::prompt::Prompt;
use crate::tui::previews::Purpose;
use crate::tui::widgets::TextBox;

pub const COMMANDS: &[Command] = &[
    Command::new("enter", "Trace the element: who wrote it, from what", trace_cursor).hint("trace"),
    Command::new("]", "Next buffer", |app| cycle_buffer(app, Forward)).hint("buffer"),
    Command::new("[", "Previous buffer", |app| cycle_buffer(app, Backward)),
    Command::new("B", "Choose a buffer", |app| with_displayed(app, choose_buffer)),
    Command::new("n", "Next mismatch", |app| {
        with_elements(app, |app, displayed| go_to_mismatch(app, displayed, Forward))
    })
    .hint_if("mismatch", can_have_mismatch),
    Command::new("N", "Previous mismatch", |app| {
        with_elements(app, |app, displayed| go_to_mismatch(app, displayed, Backward))
    }),
    Command::new("i", "Go to an index", |app| with_elements(app, go_to_index)).hint("index"),
    Command::new("+ =", "Zoom in on the cursor", |app| zoom(app, Cursor::zoom_in)).hint("closer"),
    Command::new("-", "Zoom out", |app| zoom(app, Cursor::zoom_out)),
    Command::new("}", "Next plane", |app| app.panes.buffers.cursor.cycle_plane(Forward)),
    Command::new("{", "Previous plane", |app| app.panes.buffers.cursor.cycle_plane(Backward)),
    Command::new("x", "Choose the axes", |app| with_elements(app, choose_axes)),
    Command::new("t", "Read the bytes as another type", |app| with_displayed(app, choose_type)),
    Command::new("L", "Show the result, the input, a step's…", |app| with_displayed(app, choose_layer)),
    Command::new("a", "Choose what to compare against", |app| with_displayed(app, choose_against)),
    Command::new("w", "Export as .npy or .png", |app| with_elements(app, export::ask)).hint("export"),
    Command::new("y", "Copy the value under the cursor", |app| with_elements(app, copy)),
];

/// Calls `action` with the displayed buffer, or says why there is none.
fn with_displayed(app: &mut App, action: impl FnOnce(&mut App, DisplayedBuffer)) {
    refresh(app);
    match app.panes.buffers.displayed.clone() {
        Some(displayed) => action(app, displayed),
        None => app.notify(draw::why_nothing_is_displayed(app)),
    }
}

/// Calls `action` with the displayed buffer if it has any elements, or says why it has none.
fn with_elements(app: &mut App, action: impl FnOnce(&mut App, DisplayedBuffer)) {
    with_displayed(app, |app, displayed| {
        if displayed.is_empty() { app.notify(draw::NO_ELEMENTS) } else { action(app, displayed) }
    });
}

fn show_buffer(app: &mut App, name: String) {
    app.panes.buffers.choice.name = Some(name);
    app.panes.buffers.choice.reinterpret = None;
    refresh(app);
}

fn cycle_buffer(app: &mut App, direction: Direction) {
    with_displayed(app, |app, displayed| {
        let Some((selection, _)) = app.results.finished() else { return };
        let buffers = &selection.variant.buffers;
        show_buffer(
            app,
            buffers[direction.next_position(displayed.target.buffer.0, buffers.len())].name.clone(),
        );
    });
}

fn choose_buffer(app: &mut App, displayed: DisplayedBuffer) {
    let Some((selection, _)) = app.results.finished() else { return };
    let items = selection.variant.buffers.iter().map(|buffer| {
        let name = buffer.name.clone();
        Item::new(&buffer.name, buffer.signature(), move |app| show_buffer(app, name.clone()))
    });
    app.open(Menu::new("Buffers", items.collect()).starting_at(displayed.target.buffer.0));
}

fn can_have_mismatch(app: &App) -> bool {
    let displayed = app.panes.buffers.displayed.as_ref();
    displayed.is_some_and(|displayed| displayed.first_mismatch.is_some() || displayed.mode == Mode::Errors)
}

pub fn trace_cursor(app: &mut App) {
    with_elements(app, |app, displayed| {
        if displayed.target.reinterpret.is_some() {
            return app.notify("only an element of the declared type can be traced; t chooses the type");
        }
        debugging::trace_element(app, displayed.target, app.panes.buffers.cursor.index());
    });
}

fn zoom(app: &mut App, zoom: fn(&mut Cursor, &Window)) {
    with_elements(app, |app, displayed| {
        let state = &mut app.panes.buffers;
        match displayed.mode {
            Mode::Heatmap | Mode::Errors | Mode::Line => zoom(&mut state.cursor, &state.window),
            _ => app.notify("only the heatmap, the error map and the line plot can zoom"),
        }
    });
}

/// Moves the cursor to the next or previous element that differs from what the buffer is compared with.
fn go_to_mismatch(app: &mut App, displayed: DisplayedBuffer, direction: Direction) {
    if displayed.target.against.is_none() {
        return app.notify("there is nothing to compare with; press a to choose");
    }
    let cursor = &app.panes.buffers.cursor;
    let from = direction.next_position(cursor.index() as usize, cursor.count() as usize) as u64;
    let query = Query::NextMismatch { from, backward: direction == Backward };
    let preview = Preview { target: displayed.target.clone(), query };
    app.previews.ask(Purpose::Mismatch, preview, move |app, answer| match answer {
        Ok(Answer::Index(Some(index))) => app.panes.buffers.cursor.go_to(index),
        Ok(_) => app.notify(format!("no element of {} mismatches", displayed.name)),
        Err(refusal) => app.notify_error(refusal.message),
    });
}

fn go_to_index(app: &mut App, displayed: DisplayedBuffer) {
    let example = format!(
        "A flat index, or one for each axis of {:?}. -1 is the last.",
        app.panes.buffers.cursor.shape
    );
    app.open(Prompt::new(
        format!("Go to an element of {}", displayed.name),
        example,
        TextBox::default(),
        |app, text| {
            let cursor = &mut app.panes.buffers.cursor;
            cursor.go_to(parse_index(text, &cursor.shape)?);
            Ok(())
        },
    ));
}

/// Parses a flat index, or a coordinate for each axis, into a flat index. A negative number counts from the end.
fn parse_index(text: &str, shape: &[u64]) -> Result<u64, String> {
    let parts: Vec<&str> = text.split([',', ' ', '[', ']']).filter(|part| !part.is_empty()).collect();
    let flat = [shape.iter().product()];
    let lengths = if parts.len() == 1 { &flat } else { shape };
    if parts.len() != lengths.len() {
        return Err(format!("give a flat index, or {} for the shape {shape:?}", shape.len()));
    }
    let mut index = 0;
    for (part, &length) in parts.iter().zip(lengths) {
        let typed: i128 =
            part.replace('_', "").parse().map_err(|_| format!("`{part}` is not a whole number"))?;
        let coordinate = if typed < 0 { typed + i128::from(length) } else { typed };
        if !(0..i128::from(length)).contains(&coordinate) {
            return Err(format!("{part} is outside 0 to {}", length - 1));
        }
        index = index * length + coordinate as u64;
    }
    Ok(index)
}

/// Opens a menu of every ordered pair of axes that are longer than 1.
fn choose_axes(app: &mut App, _: DisplayedBuffer) {
    let cursor = &app.panes.buffers.cursor;
    let long_axes = || (0..cursor.shape.len()).filter(|axis| cursor.shape[*axis] > 1);
    let mut pairs = Vec::new();
    for row_axis in long_axes() {
        pairs.extend(
            long_axes()
                .filter(|&column_axis| column_axis != row_axis)
                .map(|column_axis| Axes { row_axis, column_axis }),
        );
    }
    if pairs.is_empty() {
        return app.notify("this buffer has one axis");
    }
    let items = pairs.iter().map(|&Axes { row_axis, column_axis }| {
        let size = format!("{} × {}", cursor.shape[row_axis], cursor.shape[column_axis]);
        let shape = cursor.shape.clone();
        Item::new(format!("axis {row_axis} down, axis {column_axis} across"), size, move |app| {
            // A save may have changed the shape while the menu was open.
            if app.panes.buffers.cursor.shape == shape {
                app.panes.buffers.cursor.axes = Some(Axes { row_axis, column_axis });
            }
        })
    });
    let current = pairs.iter().position(|pair| Some(*pair) == cursor.axes);
    app.open(Menu::new("Axes", items.collect()).starting_at(current.unwrap_or(0)));
}

fn choose_type(app: &mut App, _: DisplayedBuffer) {
    let declared = Item::new("as declared", "", |app| app.panes.buffers.choice.reinterpret = None);
    let others = DType::ALL.map(|dtype| {
        Item::new(dtype.name(), crate::text::bytes(dtype.size()), move |app| {
            app.panes.buffers.choice.reinterpret = Some(dtype)
        })
    });
    app.open(Menu::new("Read the bytes as", std::iter::once(declared).chain(others).collect()));
}

fn choose_layer(app: &mut App, displayed: DisplayedBuffer) {
    let Some((selection, result)) = app.results.finished() else { return };
    let layers = layers(selection, result, displayed.target.buffer);
    let items = layers.iter().map(|&layer| {
        Item::new(layer_name(selection, layer), "", move |app| app.panes.buffers.choice.layer = Some(layer))
    });
    let current = layers.iter().position(|layer| *layer == displayed.target.layer);
    app.open(
        Menu::new(format!("Show {}", displayed.name), items.collect()).starting_at(current.unwrap_or(0)),
    );
}

fn choose_against(app: &mut App, displayed: DisplayedBuffer) {
    let Some((selection, result)) = app.results.finished() else { return };
    let mut others = layers(selection, result, displayed.target.buffer);
    others.retain(|layer| *layer != displayed.target.layer);
    let items = others.iter().map(|&layer| {
        Item::new(layer_name(selection, layer), "", move |app| app.panes.buffers.choice.against = Some(layer))
    });
    let current = others.iter().position(|layer| Some(*layer) == displayed.target.against);
    let menu = Menu::new(format!("Compare {} against", displayed.name), items.collect());
    app.open(menu.starting_at(current.unwrap_or(0)));
}

fn copy(app: &mut App, displayed: DisplayedBuffer) {
    if let Some(text) = app.panes.buffers.readout.map(|cell| displayed.dtype.show(cell.value)) {
        app.copy(text.clone(), &text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_flat_or_one_for_each_axis() {
        let cases = [
            ("7", Ok(7)),
            ("[1, 2]", Ok(7)),
            ("-1 -1", Ok(14)),
            ("15", Err("15 is outside 0 to 14")),
            ("3,0", Err("3 is outside 0 to 2")),
            ("x", Err("`x` is not a whole number")),
            ("", Err("give a flat index, or 2 for the shape [3, 5]")),
        ];
        for (text, want) in cases {
            assert_eq!(parse_index(text, &[3, 5]), want.map_err(String::from));
        }
    }
}
