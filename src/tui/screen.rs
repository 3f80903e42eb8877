//! Draws one frame from the state, which it only reads.

use ratatui::buffer::Buffer;
use ratatui::style::Stylize;

use super::app::App;
use super::chrome::{footer, tabs, title, verdict, why};
use super::layout::{MIN_HEIGHT, MIN_WIDTH, Slot};
use super::{theme, widgets};

pub fn draw(app: &App, buffer: &mut Buffer) {
    let layout = &app.layout;
    // The terminal was resized after the layout was made; the frame that answers the resize follows at once.
    if layout.screen != buffer.area {
        return;
    }
    if layout.screen.width < MIN_WIDTH || layout.screen.height < MIN_HEIGHT {
        widgets::put_note(buffer, layout.screen, &format!("klab needs {MIN_WIDTH}×{MIN_HEIGHT}"));
    } else {
        title::draw(app, buffer, layout.title);
        if app.file.is_some() {
            widgets::put_lines(buffer, layout.verdict, verdict::lines(app, layout.verdict.width));
            widgets::put_lines(
                buffer,
                layout.why,
                why::lines(app, layout.screen.width, layout.screen.height),
            );
            let problem = app
                .problem
                .iter()
                .flat_map(|problem| problem.lines(layout.screen.width, layout.screen.height));
            widgets::put_lines(buffer, layout.problem, problem);
            if !app.overlays.iter().any(|overlay| overlay.hides_panes()) {
                for slot in &layout.slots {
                    draw_slot(app, buffer, slot);
                }
            }
        } else {
            let welcome = " Save a kernel; see whether it is right, how fast it is and what limits it.";
            widgets::put(buffer, layout.verdict, welcome.fg(theme::MUTED));
        }
        for overlay in &app.overlays {
            overlay.draw(app, buffer);
        }
        footer::draw(app, buffer, layout.footer);
    }
    if !app.color {
        theme::remove_color(buffer);
    }
}

fn draw_slot(app: &App, buffer: &mut Buffer, slot: &Slot) {
    let spec = slot.shown.spec();
    widgets::frame(buffer, slot.area, app.focus() == slot.shown);
    tabs::draw(app, buffer, slot);
    if !slot.inside().is_empty() {
        (spec.draw)(app, buffer, slot.inside());
    }
    if spec.shows_results && app.results.stale().is_some() {
        theme::fade(buffer, slot.inside());
    }
}
