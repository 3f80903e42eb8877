//! Draws one frame from the state, which it only reads.

use ratatui::buffer::Buffer;
use ratatui::style::Stylize;

use super::app::App;
use super::chrome::{footer, tabs, title, verdict};
use super::layout::{SMALLEST, Slot};
use super::{theme, widgets};

pub fn draw(app: &App, buffer: &mut Buffer) {
    let layout = &app.layout;
    // The terminal was resized after the layout was made; the frame that answers the resize follows at once.
    if layout.screen != buffer.area {
        return;
    }
    if layout.screen.width < SMALLEST.0 || layout.screen.height < SMALLEST.1 {
        widgets::put_note(buffer, layout.screen, &format!("klab needs {}×{}", SMALLEST.0, SMALLEST.1));
    } else {
        title::draw(app, buffer, layout.title);
        if app.file.is_some() {
            widgets::put_lines(buffer, layout.verdict, verdict::lines(app, layout.verdict.width));
            let problem = app.problem.iter().flat_map(|problem| problem.lines(layout.problem.width));
            widgets::put_lines(buffer, layout.problem, problem);
            layout.slots.iter().for_each(|slot| pane(app, buffer, slot));
        } else {
            let welcome = " Save a kernel; see whether it is right, how fast it is and what limits it.";
            widgets::put(buffer, layout.verdict, welcome.fg(theme::MUTED));
        }
        app.views.iter().for_each(|view| view.draw(app, buffer));
        footer::draw(app, buffer, layout.footer);
    }
    if !app.color {
        theme::remove_color(buffer);
    }
}

fn pane(app: &App, buffer: &mut Buffer, slot: &Slot) {
    let parts = slot.shown.parts();
    widgets::frame(buffer, slot.area, app.focus() == slot.shown);
    tabs::draw(app, buffer, slot);
    if !slot.inside().is_empty() {
        (parts.draw)(app, buffer, slot.inside());
    }
    if parts.shows_results && app.results.stale().is_some() {
        theme::fade(buffer, slot.inside());
    }
}
