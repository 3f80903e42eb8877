//! A list to choose from, which typing filters. The palette, the file picker and every other choice use it.

use crossterm::event::{MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Stylize;

use super::{Flow, Overlay};
use crate::tui::app::App;
use crate::tui::chrome::footer::Hint;
use crate::tui::motion::Motion;
use crate::tui::theme;
use crate::tui::widgets::{self, TextBox, put, row};

const MIN_WIDTH: usize = 44;
const MAX_WIDTH: usize = 160;
const MAX_VISIBLE_ITEMS: usize = 22;
/// The rows that the frame, the filter and its rule take.
const EXTRA_ROWS: u16 = 4;

/// One choice in a menu, and what choosing it does.
pub struct Item {
    label: String,
    detail: String,
    choose: Box<dyn Fn(&mut App)>,
}

impl Item {
    pub fn new(
        label: impl Into<String>,
        detail: impl Into<String>,
        choose: impl Fn(&mut App) + 'static,
    ) -> Self {
        Self { label: label.into(), detail: detail.into(), choose: Box::new(choose) }
    }
}

/// The overlay that lists items to choose from.
pub struct Menu {
    title: String,
    items: Vec<Item>,
    filter: TextBox,
    /// The positions in `items` that match the filter, the best match first.
    matches: Vec<usize>,
    /// The selected position in `matches`.
    selected: usize,
    top: usize,
    area: Rect,
}

impl Menu {
    pub fn new(title: impl Into<String>, items: Vec<Item>) -> Self {
        let title = title.into();
        let matches = (0..items.len()).collect();
        Self { title, items, filter: TextBox::default(), matches, selected: 0, top: 0, area: Rect::ZERO }
    }

    pub fn starting_at(self, selected: usize) -> Self {
        Self { selected: selected.min(self.items.len().saturating_sub(1)), ..self }
    }

    fn list(&self) -> Rect {
        widgets::split_top(super::inside(self.area), 2).1
    }

    fn apply_filter(&mut self) {
        let wanted = self.filter.text().to_lowercase();
        let ranked = self
            .items
            .iter()
            .enumerate()
            .filter_map(|(position, item)| Some((rank(item, &wanted)?, position)));
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_unstable();
        self.matches = ranked.into_iter().map(|(_, position)| position).collect();
        self.selected = 0;
    }

    fn choose(&self, app: &mut App) -> Flow {
        let Some(&item) = self.matches.get(self.selected) else { return Flow::Stay };
        (self.items[item].choose)(app);
        Flow::Close
    }

    fn navigate(&mut self, motion: Motion) {
        self.selected = motion.in_list(self.selected, self.matches.len(), self.list().height.into());
    }
}

/// Returns how well an item matches the lower-case filter, or `None` if it does not.
fn rank(item: &Item, wanted: &str) -> Option<Match> {
    let label = item.label.to_lowercase();
    let both = format!("{label} {}", item.detail.to_lowercase());
    let mut letters = label.chars();
    if label.starts_with(wanted) {
        Some(Match::Prefix)
    } else if label.contains(wanted) {
        Some(Match::Substring)
    } else if wanted.split_whitespace().all(|word| both.contains(word)) {
        Some(Match::EveryWord)
    } else if wanted.chars().all(|letter| letters.any(|other| other == letter)) {
        Some(Match::Subsequence)
    } else {
        None
    }
}

/// The ways in which an item can match the filter, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Prefix,
    Substring,
    EveryWord,
    Subsequence,
}

impl Overlay for Menu {
    fn update(&mut self, app: &mut App) {
        let widest = |text: fn(&Item) -> &str| self.items.iter().map(|item| widgets::width(text(item))).max();
        let width = widest(|item| &item.label).unwrap_or(0) + widest(|item| &item.detail).unwrap_or(0) + 9;
        self.area = super::popup(
            app,
            width.clamp(MIN_WIDTH, MAX_WIDTH) as u16,
            self.items.len().clamp(1, MAX_VISIBLE_ITEMS) as u16 + EXTRA_ROWS,
        );
        self.area.height =
            self.area.height.min(self.matches.len().clamp(1, MAX_VISIBLE_ITEMS) as u16 + EXTRA_ROWS);
        self.top = widgets::keep_in_view(self.top, self.selected, self.matches.len(), self.list().height);
    }

    fn draw(&self, _: &App, buffer: &mut Buffer) {
        let inside = super::window(buffer, self.area, &self.title);
        put(buffer, inside, "›".fg(theme::ACCENT).bold());
        self.filter.draw_line(buffer, widgets::indented(row(inside, 0), 2), None);
        widgets::rule(buffer, row(inside, 1));
        let list = self.list();
        if self.matches.is_empty() {
            widgets::put_note(buffer, list, "Nothing matches.");
        }
        let widest = self.items.iter().map(|item| widgets::width(&item.label)).max().unwrap_or(0);
        let label_width = widest.min(usize::from(list.width) * 3 / 4);
        for (position, &item) in self.matches.iter().enumerate().skip(self.top).take(list.height.into()) {
            let item = &self.items[item];
            let area = row(list, position - self.top);
            let label = format!(" {}   ", widgets::padded(&item.label, label_width));
            put(buffer, area, vec![label.into(), item.detail.as_str().fg(theme::MUTED)]);
            if position == self.selected {
                buffer.set_style(area, theme::badge(theme::ACCENT));
            }
        }
        widgets::scrollbar(buffer, list, self.top, self.matches.len());
    }

    fn key(&mut self, app: &mut App, key: &str) -> Flow {
        match (key, Motion::while_typing(key)) {
            ("esc", _) => return Flow::Close,
            ("enter", _) => return self.choose(app),
            ("tab", _) => self.navigate(Motion::Down),
            ("shift-tab", _) => self.navigate(Motion::Up),
            (_, Some(motion)) => self.navigate(motion),
            _ => {
                let before = self.filter.text().to_owned();
                self.filter.key(key);
                if self.filter.text() != before {
                    self.apply_filter();
                }
            }
        }
        Flow::Stay
    }

    fn paste(&mut self, _: &mut App, text: &str) {
        self.filter.insert_on_one_line(text);
        self.apply_filter();
    }

    fn mouse(&mut self, app: &mut App, mouse: MouseEvent) -> Flow {
        let position = Position::new(mouse.column, mouse.row);
        if let Some(motion) = Motion::of_wheel(mouse) {
            self.navigate(motion);
        } else if matches!(mouse.kind, MouseEventKind::Down(_)) {
            if !self.area.contains(position) {
                return Flow::Close;
            }
            let clicked = self.top + usize::from(mouse.row.saturating_sub(self.list().y));
            if self.list().contains(position) && clicked < self.matches.len() {
                self.selected = clicked;
                return self.choose(app);
            }
        }
        Flow::Stay
    }

    fn hints(&self) -> Vec<Hint> {
        vec![("enter", "choose"), ("type", "to narrow"), ("↑↓", "move"), ("esc", "close")]
    }
}
