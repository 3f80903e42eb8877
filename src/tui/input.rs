//! Sends each key, paste and click to the top overlay or, if none is open, to the commands and the panes.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Effect};
use super::chrome::{footer, tabs};
use super::motion::Motion;
use super::overlays::{Flow, Overlay};
use super::panes::Pane;
use super::{commands, keys};

const WHEEL_ROWS: usize = 3;

impl App {
    pub fn input(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                if let Some(key) = keys::name(key) {
                    self.press(&key);
                }
            }
            Event::Paste(text) => {
                self.with_top_overlay(|overlay, app| {
                    overlay.paste(app, &text);
                    Flow::Stay
                });
            }
            Event::Mouse(mouse) => self.on_mouse(mouse),
            _ => {}
        }
    }

    /// Handles a key, given by its name from `keys::name`.
    pub fn press(&mut self, key: &str) {
        self.notice = None;
        match key {
            "ctrl-c" if self.overlays.iter().any(|overlay| overlay.has_unsaved_text()) => self.press("esc"),
            "ctrl-c" => self.push_effect(Effect::Quit),
            "ctrl-z" => self.push_effect(Effect::Suspend),
            _ if !self.overlays.is_empty() => self.with_top_overlay(|overlay, app| overlay.key(app, key)),
            _ => {
                // A terminal sends Esc and a quick next key as one, with Alt.
                if let Some(command) = commands::bound_to(key.trim_start_matches("alt-"), self.focus()) {
                    (command.action)(self);
                }
            }
        }
    }

    /// Calls `visit` on the top overlay, and closes it if `visit` says so. Overlays that `visit` opens end up
    /// above it.
    fn with_top_overlay(&mut self, visit: impl FnOnce(&mut dyn Overlay, &mut App) -> Flow) {
        let Some(mut overlay) = self.overlays.pop() else { return };
        let below = self.overlays.len();
        if visit(overlay.as_mut(), self) == Flow::Stay {
            self.overlays.insert(below.min(self.overlays.len()), overlay);
        }
    }

    fn on_mouse(&mut self, mouse: MouseEvent) {
        let position = Position::new(mouse.column, mouse.row);
        let clicked = mouse.kind == MouseEventKind::Down(MouseButton::Left);
        if clicked && self.layout.footer.contains(position) {
            if let Some(key) = footer::key_at(self, position.x) {
                self.press(key);
            }
            return;
        }
        if !self.overlays.is_empty() {
            return self.with_top_overlay(|overlay, app| overlay.mouse(app, mouse));
        }
        if clicked && self.layout.problem.contains(position) {
            return commands::go_to_problem(self);
        }
        if clicked && self.layout.why.contains(position) {
            return self.set_focus(Pane::Why);
        }
        let Some(slot) = self.layout.slot_at(position).cloned() else { return };
        let spec = slot.shown.spec();
        if let Some(motion) = Motion::of_wheel(mouse) {
            for _ in 0..WHEEL_ROWS {
                (spec.navigate)(self, motion);
            }
        } else if clicked {
            if let Some(tab) = tabs::of_modes(self, &slot).into_iter().find(|tab| tab.area.contains(position))
            {
                (spec.set_mode)(self, tab.index);
            } else if slot.inside().contains(position) {
                (spec.click)(self, position);
            }
            let tab = tabs::of_panes(self, &slot).into_iter().find(|tab| tab.area.contains(position));
            self.set_focus(tab.map_or(slot.shown, |tab| slot.tabs[tab.index]));
        }
    }
}
