//! The list of commands, from which the key bindings, the footer, the help and the palette are all made.
//!
//! To add a command, add a line here or, if it belongs to one pane, to that pane's `COMMANDS`.

use super::app::{App, Effect};
use super::motion::Direction::{self, Backward, Forward};
use super::motion::Motion;
use super::overlays::help::Help;
use super::overlays::menu::{Item, Menu};
use super::overlays::{debugging, history, stalls, tune, yaml};
use super::panes::{Pane, buffers, code, launch, why};
use super::{bundles, choices, file, picker, verifying};
use crate::diagnostic::Status;
use crate::lab;

/// An action that a key or the palette starts.
pub struct Command {
    /// The keys that start it, as names from `keys::name` separated by spaces.
    pub keys: &'static str,
    pub title: &'static str,
    /// Its label in the footer, if it is shown there.
    pub hint: Option<&'static str>,
    /// Whether the key has anything to work on now. The footer leaves it out if not.
    pub is_useful: fn(&App) -> bool,
    pub action: fn(&mut App),
}

impl Command {
    pub const fn new(keys: &'static str, title: &'static str, action: fn(&mut App)) -> Self {
        Self { keys, title, hint: None, is_useful: |_| true, action }
    }

    pub const fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub const fn hint_if(self, hint: &'static str, is_useful: fn(&App) -> bool) -> Self {
        Self { hint: Some(hint), is_useful, ..self }
    }

    pub fn first_key(&self) -> &'static str {
        self.keys.split(' ').next().unwrap_or_default()
    }
}

const VIEW: &[Command] = &[
    Command::new("v", "Next view of this pane", |app| cycle_mode(app, Forward))
        .hint_if("view", |app| (app.focus().spec().modes)(app).names.len() > 1),
    Command::new("V", "Previous view of this pane", |app| cycle_mode(app, Backward)),
    Command::new("z", "Zoom this pane, or unzoom", |app| app.zoomed = !app.zoomed).hint("zoom"),
];

const BUGS: &[Command] = &[
    Command::new("!", "Go to the problem", go_to_problem),
    Command::new("O", "Trace the origin of the first wrong element", buffers::trace_failure),
    Command::new("W", "Step a warp, from the fault if there is one", debugging::debug),
    Command::new("S", "Turn the sanitizer on or off", toggle_sanitizer),
    Command::new("F", "Verify: try hard to make the kernel fail", verifying::show_or_start),
];

const SPEED: &[Command] = &[
    Command::new("I", "Show stalls by line: source, PTX and SASS", stalls::open),
    Command::new("P", "Turn the line profile on or off", toggle_profile),
    Command::new("T", "Tune: run the sweep", tune::open),
    Command::new("X", "Turn the explaining of each save on or off", why::toggle),
];

const RUNS: &[Command] = &[
    Command::new("r", "Run again", |app| app.send(lab::Command::RerunUncached)).hint("rerun"),
    Command::new("b", "Pin this run as the baseline, or unpin", toggle_pin).hint("pin baseline"),
    Command::new("s", "Save this run as a bundle", bundles::save).hint("save"),
    Command::new("H", "History: name, compare, pin or restore a run", history::open).hint("history"),
    Command::new("c", "Cancel this run", cancel),
    Command::new("p", "Pause or resume running on save", toggle_pause),
    Command::new(".", "Next variant", |app| choices::cycle_variant(app, Forward)),
    Command::new(",", "Previous variant", |app| choices::cycle_variant(app, Backward)),
    Command::new(">", "Next step", |app| choices::cycle_step(app, Forward)),
    Command::new("<", "Previous step", |app| choices::cycle_step(app, Backward)),
    Command::new("D", "Switch device", choices::choose_device),
];

const WORKSPACE: &[Command] = &[
    Command::new("e", "Edit in $EDITOR", open_external_editor).hint("$EDITOR"),
    Command::new("E", "Edit the whole YAML here", |app| yaml::open(app, launch::selected_line(app))),
    Command::new("u", "Undo the last edit", |app| file::undo_or_redo(app, Backward)),
    Command::new("U ctrl-r", "Redo", |app| file::undo_or_redo(app, Forward)),
    Command::new("K", "Switch kernel entry", choices::choose_entry),
    Command::new("o", "Open another workspace or an example", picker::open),
];

const SCREEN: &[Command] = &[
    Command::new("esc", "Unzoom and clear the search", unzoom_and_clear_search),
    Command::new("/", "Search the code", code::search),
    Command::new(": ctrl-p", "Command palette", open_palette).hint("commands"),
    Command::new("? f1", "Help", |app| app.open(Help::default())).hint("help"),
    Command::new("ctrl-l", "Redraw", |app| app.push_effect(Effect::Repaint)),
    Command::new("ctrl-z", "Suspend", |app| app.push_effect(Effect::Suspend)),
    Command::new("q ctrl-c", "Quit", |app| app.push_effect(Effect::Quit)).hint("quit"),
];

const MOVING: &[Command] = &[
    Command::new("↑ k", "Up", |app| navigate(app, Motion::Up)),
    Command::new("↓ j", "Down", |app| navigate(app, Motion::Down)),
    Command::new("← h", "Left, or fold", |app| navigate(app, Motion::Left)),
    Command::new("→ l", "Right, or unfold", |app| navigate(app, Motion::Right)),
    Command::new("pgup ctrl-u", "Page up", |app| navigate(app, Motion::PageUp)),
    Command::new("pgdn ctrl-d", "Page down", |app| navigate(app, Motion::PageDown)),
    Command::new("home g", "To the start", |app| navigate(app, Motion::First)),
    Command::new("end G", "To the end", |app| navigate(app, Motion::Last)),
];

const PANES: &[Command] = &[
    Command::new("tab", "Next pane", |app| app.set_focus(Forward.cycle(&Pane::ALL, app.focus()))),
    Command::new("shift-tab", "Previous pane", |app| app.set_focus(Backward.cycle(&Pane::ALL, app.focus()))),
    Command::new("1", "Go to Launch", |app| app.set_focus(Pane::Launch)),
    Command::new("2", "Go to Timing", |app| app.set_focus(Pane::Timing)),
    Command::new("3", "Go to Occupancy", |app| app.set_focus(Pane::Occupancy)),
    Command::new("4", "Go to Buffers", |app| app.set_focus(Pane::Buffers)),
    Command::new("5", "Go to Log", |app| app.set_focus(Pane::Log)),
    Command::new("6", "Go to Code", |app| app.set_focus(Pane::Code)),
    Command::new("7", "Go to Timeline", |app| app.set_focus(Pane::Timeline)),
    Command::new("8", "Go to Why", |app| app.set_focus(Pane::Why)),
];

/// The commands under one heading of the help.
pub struct Group {
    pub name: &'static str,
    /// The pane that must have the focus for its keys to work.
    pub pane: Option<Pane>,
    pub commands: &'static [Command],
}

/// Returns every group: the focused pane's, then those that work everywhere, then the other panes'.
pub fn groups(focus: Pane) -> impl Iterator<Item = Group> {
    let of_pane =
        |pane: Pane| Group { name: pane.spec().name, pane: Some(pane), commands: pane.spec().commands };
    let everywhere = [
        ("View", VIEW),
        ("Bugs", BUGS),
        ("Speed", SPEED),
        ("Runs", RUNS),
        ("Workspace", WORKSPACE),
        ("Screen", SCREEN),
        ("Panes", PANES),
        (MOVING_NAME, MOVING),
    ];
    std::iter::once(of_pane(focus))
        .chain(everywhere.map(|(name, commands)| Group { name, pane: None, commands }))
        .chain(Pane::ALL.into_iter().filter(move |pane| *pane != focus).map(of_pane))
        .filter(|group| !group.commands.is_empty())
}

const MOVING_NAME: &str = "Moving";

/// Returns the commands whose keys work while `focus` has the focus.
pub fn available(focus: Pane) -> impl Iterator<Item = &'static Command> {
    groups(focus)
        .filter(move |group| group.pane.is_none_or(|pane| pane == focus))
        .flat_map(|group| group.commands)
}

/// Returns the command that a key starts while `focus` has the focus.
pub fn bound_to(key: &str, focus: Pane) -> Option<&'static Command> {
    available(focus).find(|command| command.keys.split(' ').any(|bound| bound == key))
}

fn open_palette(app: &mut App) {
    let mut items = Vec::new();
    for Group { name, pane, commands } in groups(app.focus()).filter(|group| group.name != MOVING_NAME) {
        items.extend(commands.iter().map(|command| {
            Item::new(command.title, format!("{:<10}{name}", command.first_key()), move |app| {
                app.set_focus(pane.unwrap_or(app.focus()));
                // The pane may have been hidden until now, and its commands work on what it shows.
                app.update(app.layout.screen.width, app.layout.screen.height);
                (command.action)(app);
            })
        }));
    }
    app.open(Menu::new("Commands", items));
}

fn navigate(app: &mut App, motion: Motion) {
    (app.focus().spec().navigate)(app, motion);
}

fn cycle_mode(app: &mut App, direction: Direction) {
    let spec = app.focus().spec();
    let modes = (spec.modes)(app);
    if !modes.names.is_empty() {
        (spec.set_mode)(app, direction.next_position(modes.active, modes.names.len()));
    }
}

fn unzoom_and_clear_search(app: &mut App) {
    app.zoomed = false;
    app.panes.code.needle.clear();
    app.panes.log.needle.clear();
}

fn toggle_pin(app: &mut App) {
    let Some(number) = app.results.finished().map(|(selection, _)| selection.report.number) else {
        return app.notify_error("nothing has run yet");
    };
    app.pinned = !app.pinned;
    app.send(lab::Command::Pin(app.pinned));
    if app.pinned {
        app.notify(format!("run {number} is the baseline until you press b again"));
    } else {
        app.notify("each run is compared with the one before");
    }
}

fn toggle_sanitizer(app: &mut App) {
    app.options.run.sanitize = !app.options.run.sanitize;
    app.send(lab::Command::Configure(app.options.run));
}

pub fn toggle_profile(app: &mut App) {
    app.options.run.profile = !app.options.run.profile;
    app.send(lab::Command::Configure(app.options.run));
    if app.options.run.profile {
        app.set_focus(Pane::Code);
    }
}

fn cancel(app: &mut App) {
    if app.results.phase.is_some() || app.verifying.is_running() {
        app.send(lab::Command::Cancel);
    } else {
        app.notify("nothing is running");
    }
}

fn toggle_pause(app: &mut App) {
    app.paused = !app.paused;
    app.send(lab::Command::Pause(app.paused));
}

/// Opens `$EDITOR` at the Code pane's cursor if that pane has the focus, and otherwise at the selected field.
fn open_external_editor(app: &mut App) {
    if app.focus() == Pane::Code
        && let Some((path, line)) = code::file_and_line(app)
    {
        app.push_effect(Effect::Editor { path, line });
    } else if let Some(file) = &app.file {
        app.push_effect(Effect::Editor { path: file.path.clone(), line: launch::selected_line(app) });
    } else {
        app.notify_error(file::NONE_OPEN);
    }
}

/// Shows where the most severe error is: in a buffer, the workspace or the code, or else in the log.
pub fn go_to_problem(app: &mut App) {
    let Some(problem) = &app.problem else { return app.notify("there is no problem to go to") };
    let place = problem.diagnostic.place.clone().unwrap_or_default();
    if app.results.latest.as_ref().is_some_and(|report| report.status == Status::Failed) {
        buffers::show_failure(app);
    } else if app.file.as_ref().is_some_and(|file| file.contains(&place)) {
        yaml::open(app, file::line_of(&place));
    } else if app.panes.code.show(&place) {
        app.set_focus(Pane::Code);
    } else {
        app.set_focus(Pane::Log);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_panes_own_search_shadows_another_key() {
        for focus in Pane::ALL {
            let mut keys: Vec<_> =
                available(focus).flat_map(|command| command.keys.split_whitespace()).collect();
            keys.retain(|key| *key != "/");
            keys.sort_unstable();
            assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None, "in {focus:?}");
        }
    }

    #[test]
    fn the_manual_has_every_key() {
        let manual = include_str!("../../docs/ui.md");
        for command in groups(Pane::Launch).flat_map(|group| group.commands) {
            let key = command.first_key();
            assert!(manual.contains(&format!("`{key}`")), "docs/ui.md lacks `{key}`");
        }
    }
}
