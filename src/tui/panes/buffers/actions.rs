//! The commands of the Buffers pane.

use super::{Mode, Subject, export, layer_name, layers, refit};
use crate::outcome::{Answer, Layer, Preview, Query, Target};
use crate::tensor::DType;
use crate::tui::app::{App, Effect};
use crate::tui::commands::Command;
use crate::tui::keys::cycled;
use crate::tui::panes::NOTHING_YET;
use crate::tui::previews::Purpose;
use crate::tui::views::menu::{Item, Menu};
use crate::tui::views::prompt::Prompt;
use crate::tui::widgets::TextBox;

pub const COMMANDS: &[Command] = &[
    Command::new("]", "Next buffer", |app| turn_buffer(app, true)).hint("buffer"),
    Command::new("[", "Previous buffer", |app| turn_buffer(app, false)),
    Command::new("enter", "Choose a buffer", choose_buffer),
    Command::new("n", "Next mismatch", |app| with_subject(app, |app, it| mismatch(app, it, false)))
        .hint("mismatch"),
    Command::new("N", "Previous mismatch", |app| with_subject(app, |app, it| mismatch(app, it, true))),
    Command::new("i", "Go to an index", |app| with_subject(app, go_to_index)).hint("index"),
    Command::new("+ =", "Zoom in on the cursor", |app| zoom(app, true)).hint("closer"),
    Command::new("-", "Zoom out", |app| zoom(app, false)),
    Command::new("}", "Next slice", |app| app.panes.buffers.cursor.turn_slice(true)),
    Command::new("{", "Previous slice", |app| app.panes.buffers.cursor.turn_slice(false)),
    Command::new("x", "Choose the axes", |app| with_subject(app, choose_axes)),
    Command::new("t", "Read the bytes as another type", |app| with_subject(app, choose_type)),
    Command::new("L", "Show the result, the input, a step's…", |app| {
        with_subject(app, |app, it| choose_layer(app, it, false))
    }),
    Command::new("a", "Choose what to compare against", |app| {
        with_subject(app, |app, it| choose_layer(app, it, true))
    }),
    Command::new("w", "Export as .npy or .png", |app| with_subject(app, export::ask)).hint("export"),
    Command::new("y", "Copy the value under the cursor", |app| with_subject(app, copy)),
];

fn with_subject(app: &mut App, action: fn(&mut App, Subject)) {
    refit(app);
    match app.panes.buffers.subject.clone() {
        Some(subject) => action(app, subject),
        None => app.say(NOTHING_YET),
    }
}

fn show_buffer(app: &mut App, name: String) {
    (app.panes.buffers.name, app.panes.buffers.reinterpret) = (Some(name), None);
    refit(app);
}

fn turn_buffer(app: &mut App, forward: bool) {
    let Some((chosen, _)) = app.results.finished() else { return };
    let names: Vec<&str> = chosen.variant.buffers.iter().map(|buffer| buffer.name.as_str()).collect();
    let state = &app.panes.buffers;
    let now = state.subject.as_ref().map(|subject| &subject.name).or(state.name.as_ref());
    show_buffer(app, cycled(&names, now.map_or("", String::as_str), forward).to_owned());
}

fn choose_buffer(app: &mut App) {
    let Some((chosen, _)) = app.results.finished() else { return app.say(NOTHING_YET) };
    let items = chosen.variant.buffers.iter().map(|buffer| {
        let name = buffer.name.clone();
        Item::new(&buffer.name, buffer.signature(), move |app| show_buffer(app, name.clone()))
    });
    let now = app.panes.buffers.subject.as_ref().map_or(0, |subject| subject.target.buffer);
    app.open(Menu::new("Buffers", items.collect()).starting_at(now));
}

fn zoom(app: &mut App, closer: bool) {
    refit(app);
    let state = &mut app.panes.buffers;
    match state.subject.as_ref().map(|subject| subject.mode) {
        Some(Mode::Heatmap | Mode::Errors | Mode::Line) => state.cursor.zoom_by(closer, &state.window),
        _ => app.say("the heatmap, the error map and the line plot zoom"),
    }
}

fn mismatch(app: &mut App, subject: Subject, backward: bool) {
    if subject.target.against.is_none() {
        return app.say("there is nothing to compare with; a chooses");
    }
    let cursor = &app.panes.buffers.cursor;
    let from = (cursor.index() + if backward { cursor.count() - 1 } else { 1 }) % cursor.count();
    let preview = Preview { target: subject.target.clone(), query: Query::NextMismatch { from, backward } };
    app.previews.ask(Purpose::Mismatch, preview, move |app, answer| match answer {
        Ok(Answer::Index(Some(index))) => app.panes.buffers.cursor.go_to(index),
        Ok(_) => app.say(format!("no element of {} mismatches", subject.name)),
        Err(refusal) => app.complain(refusal.message),
    });
}

fn go_to_index(app: &mut App, subject: Subject) {
    let example = format!(
        "A flat index, or one for each axis of {:?}. -1 is the last.",
        app.panes.buffers.cursor.shape
    );
    app.open(Prompt::new(
        format!("Go to an element of {}", subject.name),
        example,
        TextBox::default(),
        |app, text| {
            let cursor = &mut app.panes.buffers.cursor;
            cursor.go_to(parse_index(text, &cursor.shape)?);
            Ok(())
        },
    ));
}

fn parse_index(text: &str, shape: &[u64]) -> Result<u64, String> {
    let parts: Vec<&str> = text.split([',', ' ', '[', ']']).filter(|part| !part.is_empty()).collect();
    let flat = [shape.iter().product()];
    let lengths = if parts.len() == 1 { &flat } else { shape };
    if parts.len() != lengths.len() {
        return Err(format!("give a flat index, or {} for the shape {shape:?}", shape.len()));
    }
    parts.iter().zip(lengths).try_fold(0, |index, (part, &length)| {
        let at: i128 =
            part.replace('_', "").parse().map_err(|_| format!("`{part}` is not a whole number"))?;
        let at =
            u64::try_from(if at < 0 { at + i128::from(length) } else { at }).ok().filter(|at| *at < length);
        Ok(index * length + at.ok_or(format!("{part} is outside 0 to {}", length - 1))?)
    })
}

fn choose_axes(app: &mut App, _: Subject) {
    let cursor = &app.panes.buffers.cursor;
    let long = || (0..cursor.shape.len()).filter(|axis| cursor.shape[*axis] > 1);
    let pairs: Vec<_> = long()
        .flat_map(|rows| long().filter(move |it| *it != rows).map(move |columns| (rows, columns)))
        .collect();
    if pairs.is_empty() {
        return app.say("this buffer has one axis");
    }
    let items = pairs.iter().map(|&(rows, columns)| {
        let (size, shape) =
            (format!("{} × {}", cursor.shape[rows], cursor.shape[columns]), cursor.shape.clone());
        Item::new(format!("axis {rows} down, axis {columns} across"), size, move |app| {
            // A save may have changed the shape while the menu was open.
            if app.panes.buffers.cursor.shape == shape {
                app.panes.buffers.cursor.axes = Some((rows, columns));
            }
        })
    });
    let now = pairs.iter().position(|pair| Some(*pair) == cursor.axes);
    app.open(Menu::new("Axes", items.collect()).starting_at(now.unwrap_or(0)));
}

fn choose_type(app: &mut App, _: Subject) {
    let declared = Item::new("as declared", "", |app| app.panes.buffers.reinterpret = None);
    let others = DType::ALL.map(|dtype| {
        Item::new(dtype.name(), crate::text::bytes(dtype.size()), move |app| {
            app.panes.buffers.reinterpret = Some(dtype)
        })
    });
    app.open(Menu::new("Read the bytes as", std::iter::once(declared).chain(others).collect()));
}

fn choose_layer(app: &mut App, subject: Subject, against: bool) {
    let Some((chosen, run)) = app.results.finished() else { return };
    let Target { buffer, layer: shown, against: other, .. } = subject.target;
    let layers: Vec<Layer> =
        layers(chosen, run, buffer).into_iter().filter(|layer| !against || *layer != shown).collect();
    let items = layers.iter().map(|&layer| {
        Item::new(layer_name(chosen, layer), "", move |app| {
            let state = &mut app.panes.buffers;
            *(if against { &mut state.against } else { &mut state.layer }) = Some(layer);
        })
    });
    let now = layers.iter().position(|layer| Some(*layer) == if against { other } else { Some(shown) });
    let title = format!("{} {}", if against { "Compare" } else { "Show" }, subject.name)
        + if against { " against" } else { "" };
    app.open(Menu::new(title, items.collect()).starting_at(now.unwrap_or(0)));
}

fn copy(app: &mut App, subject: Subject) {
    if let Some(text) = app.panes.buffers.readout.map(|cell| subject.dtype.show(cell.value)) {
        app.say(format!("copied {text}"));
        app.cause(Effect::Copy(text));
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
