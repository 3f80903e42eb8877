//! *Overlays* lie over the panes and take the keys. They are the menus, prompts, editors and full screens.
//!
//! To add one, implement `Overlay`, and have a command pass it to `App::open`.

pub mod debugging;
pub mod help;
pub mod history;
pub mod menu;
pub mod pager;
pub mod prompt;
mod scroll;
pub mod stalls;
pub mod tune;
pub mod verification;
pub mod yaml;

use crossterm::event::MouseEvent;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Stylize;

use super::app::App;
use super::chrome::footer::Hint;
use super::{theme, widgets};
use crate::lab;

/// A popup that would leave fewer columns than this on each side takes the whole width.
const MIN_SIDE_WIDTH: u16 = 10;

/// Something that is drawn over the panes, and gets all input while it is on top.
pub trait Overlay {
    fn draw(&self, app: &App, buffer: &mut Buffer);

    /// Handles a key, given by its name from `keys::name`.
    fn key(&mut self, app: &mut App, key: &str) -> Flow;

    /// Returns the keys that the footer shows, and what each does.
    fn hints(&self) -> Vec<Hint>;

    /// Updates the overlay's state before each frame, once `app.layout` is final.
    fn update(&mut self, _app: &mut App) {}

    fn paste(&mut self, _app: &mut App, _text: &str) {}

    fn mouse(&mut self, _app: &mut App, _mouse: MouseEvent) -> Flow {
        Flow::Stay
    }

    /// Returns whether closing it would lose typed text. Ctrl-C then reaches it as Esc, and does not quit.
    fn has_unsaved_text(&self) -> bool {
        false
    }

    /// Returns whether it fills the body, so that the panes need not be drawn.
    fn hides_panes(&self) -> bool {
        false
    }

    /// Returns whether it changes without any event, and so needs regular frames.
    fn is_live(&self) -> bool {
        false
    }

    /// Handles an event from the lab, after the app has.
    fn on_event(&mut self, _app: &App, _event: &lab::Event) {}
}

/// Whether an overlay stays open after handling input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Stay,
    Close,
}

/// Returns an area of at most this size, in the upper middle of the body.
pub fn popup(app: &App, width: u16, height: u16) -> Rect {
    let body = app.layout.body;
    // A sliver of the panes on each side would only be clutter.
    let width = if width + 2 * MIN_SIDE_WIDTH > body.width { body.width } else { width };
    let height = height.min(body.height);
    Rect::new(body.x + (body.width - width) / 2, body.y + (body.height - height) / 3, width, height)
}

/// Returns the area within an overlay's frame and its padding.
pub fn inside(area: Rect) -> Rect {
    area.inner(Margin::new(2, 1))
}

/// Clears and frames an area, and returns the area inside the frame.
pub fn window(buffer: &mut Buffer, area: Rect, title: &str) -> Rect {
    widgets::frame(buffer, area, true);
    widgets::put(buffer, area.inner(Margin::new(1, 0)), format!(" {title} ").fg(theme::ACCENT).bold());
    inside(area)
}
