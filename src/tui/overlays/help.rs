//! The help, which lists every command and its keys in as many columns as fit. The focused pane's come first.

use crossterm::event::MouseEvent;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::scroll::Scroll;
use super::{Flow, Overlay};
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::commands::{self, Group};
use crate::tui::{theme, widgets};

const COLUMN_WIDTH: u16 = 57;
const GAP: u16 = 3;
const MAX_COLUMNS: u16 = 3;
const KEYS_WIDTH: usize = 13;

/// The overlay that lists the commands.
#[derive(Default)]
pub struct Help {
    columns: Vec<Vec<Line<'static>>>,
    area: Rect,
    scroll: Scroll,
}

fn lines_of(group: &Group) -> Vec<Line<'static>> {
    let mut lines = vec![group.name.bold().into()];
    for command in group.commands {
        let keys = widgets::padded(command.keys, KEYS_WIDTH).fg(theme::ACCENT);
        lines.push(vec![keys, command.title.into()].into());
    }
    lines
}

/// Puts whole groups into columns, and starts another column where one would grow past `height`.
fn fill_columns(groups: &[Vec<Line<'static>>], height: usize) -> Vec<Vec<Line<'static>>> {
    let mut columns: Vec<Vec<Line>> = Vec::new();
    for group in groups {
        match columns.last_mut() {
            Some(column) if column.len() + 1 + group.len() <= height => {
                column.push(Line::default());
                column.extend_from_slice(group);
            }
            _ => columns.push(group.clone()),
        }
    }
    columns
}

impl Overlay for Help {
    fn update(&mut self, app: &mut App) {
        let groups = Vec::from_iter(commands::groups(app.focus()).map(|group| lines_of(&group)));
        let most =
            ((app.layout.body.width.saturating_sub(4) + GAP) / (COLUMN_WIDTH + GAP)).clamp(1, MAX_COLUMNS);
        // The columns are as short as they can be with no group split between two.
        let lowest = groups.iter().map(Vec::len).sum::<usize>() / usize::from(most);
        let mut layouts = (lowest..).map(|height| fill_columns(&groups, height));
        self.columns = layouts.find(|columns| columns.len() <= most.into()).unwrap_or_default();
        let height = self.columns.iter().map(Vec::len).max().unwrap_or(0);
        let width = self.columns.len() as u16 * (COLUMN_WIDTH + GAP) - GAP;
        self.area = super::popup(app, width + 4, height as u16 + 2);
        self.scroll.fit(height, self.area);
    }

    fn draw(&self, _: &App, buffer: &mut Buffer) {
        let inside = super::window(buffer, self.area, "Keys");
        for (position, column) in self.columns.iter().enumerate() {
            let area = widgets::indented(inside, position * usize::from(COLUMN_WIDTH + GAP));
            widgets::put_lines(buffer, area, column.iter().skip(self.scroll.top).cloned());
        }
        self.scroll.draw_bar(buffer, inside);
    }

    fn key(&mut self, _: &mut App, key: &str) -> Flow {
        match key {
            "esc" | "q" | "?" | "f1" | "enter" => return Flow::Close,
            key => self.scroll.key(key),
        }
        Flow::Stay
    }

    fn mouse(&mut self, _: &mut App, mouse: MouseEvent) -> Flow {
        self.scroll.mouse(mouse);
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        vec![("↑↓", "scroll"), ("esc", "close")]
    }
}
