//! Keys by name, as commands list them and the help shows them: `j`, `enter`, `ctrl-r`.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub fn name(event: KeyEvent) -> Option<String> {
    let base = match event.code {
        KeyCode::Char(' ') => "space".into(),
        KeyCode::Char(letter) => letter.to_string(),
        KeyCode::F(number) => format!("f{number}"),
        code => String::from(match code {
            KeyCode::Enter => "enter",
            KeyCode::Esc => "esc",
            KeyCode::Tab => "tab",
            KeyCode::BackTab => "shift-tab",
            KeyCode::Backspace => "backspace",
            KeyCode::Delete => "delete",
            KeyCode::Up => "↑",
            KeyCode::Down => "↓",
            KeyCode::Left => "←",
            KeyCode::Right => "→",
            KeyCode::PageUp => "pgup",
            KeyCode::PageDown => "pgdn",
            KeyCode::Home => "home",
            KeyCode::End => "end",
            _ => return None,
        }),
    };
    let held = |modifier, prefix| if event.modifiers.contains(modifier) { prefix } else { "" };
    Some(format!("{}{}{base}", held(KeyModifiers::CONTROL, "ctrl-"), held(KeyModifiers::ALT, "alt-")))
}

/// What the key types in a text field.
pub fn letter(key: &str) -> Option<char> {
    match key {
        "space" => Some(' '),
        "↑" | "↓" | "←" | "→" => None,
        key => key.parse().ok(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Motion {
    /// Where this moves a position in a list of `count` items, of which `page` are in view.
    pub fn in_list(self, position: usize, count: usize, page: usize) -> usize {
        let moved = match self {
            Self::Up => position.saturating_sub(1),
            Self::Down => position + 1,
            Self::PageUp => position.saturating_sub(page.max(1)),
            Self::PageDown => position + page.max(1),
            Self::First => 0,
            Self::Last => count,
            Self::Left | Self::Right => position,
        };
        moved.min(count.saturating_sub(1))
    }

    /// The motions whose keys type nothing.
    pub fn of_key(key: &str) -> Option<Self> {
        Some(match key {
            "↑" | "ctrl-p" => Self::Up,
            "↓" | "ctrl-n" => Self::Down,
            "pgup" => Self::PageUp,
            "pgdn" => Self::PageDown,
            _ => return None,
        })
    }
}

/// The item after or before `current`, wrapping round.
pub fn cycled<T: Copy + PartialEq>(items: &[T], current: T, forward: bool) -> T {
    let step = if forward { 1 } else { items.len().saturating_sub(1) };
    match items.iter().position(|item| *item == current) {
        Some(position) => items[(position + step) % items.len()],
        None => items.first().copied().unwrap_or(current),
    }
}
