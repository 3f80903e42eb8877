//! The pieces that panes and overlays are drawn with. All text reaches the screen through `put`, which makes it
//! printable.

pub mod charts;
pub mod syntax;
mod text_box;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};
pub use text_box::TextBox;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::theme;
use crate::text::printable;

/// No screen shows more of a line than this, so the rest need not be measured or coloured.
pub const MAX_DRAWN_BYTES: usize = 4096;

/// Returns text as it appears on one line of the screen, with control characters made visible.
pub fn shown(text: &str) -> String {
    printable(text).replace('\t', "    ").replace('\n', " ")
}

/// Returns how many columns the text takes on the screen.
pub fn width(text: &str) -> usize {
    shown(text).width()
}

/// Cuts text to at most `columns` columns, ending in an ellipsis if there was more.
pub fn clipped(text: &str, columns: usize) -> String {
    let text = shown(text);
    if text.width() <= columns {
        return text;
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain((columns > 0).then_some('…')).collect()
}

/// Drops whole parts from the end of a list until it fits in `columns` columns, but always keeps the first.
pub fn whole_parts<'a>(mut list: &'a str, separator: &str, columns: usize) -> &'a str {
    while width(list) > columns
        && let Some((shorter, _)) = list.rsplit_once(separator)
    {
        list = shorter;
    }
    list
}

/// Cuts or pads text to exactly `columns` columns.
pub fn padded(text: &str, columns: usize) -> String {
    let text = clipped(text, columns);
    format!("{text}{}", " ".repeat(columns.saturating_sub(text.width())))
}

/// Returns one row of an area, which is empty if the area has no such row.
pub fn row(area: Rect, row: usize) -> Rect {
    let inside = row < area.height.into();
    Rect { y: if inside { area.y + row as u16 } else { area.y }, height: inside.into(), ..area }
}

/// Returns the area without its first `columns` columns.
pub fn indented(area: Rect, columns: usize) -> Rect {
    let columns = columns.min(area.width.into()) as u16;
    Rect { x: area.x + columns, width: area.width - columns, ..area }
}

/// Splits an area into its first `rows` rows and the rest.
pub fn split_top(area: Rect, rows: u16) -> (Rect, Rect) {
    let rows = rows.min(area.height);
    (Rect { height: rows, ..area }, Rect { y: area.y + rows, height: area.height - rows, ..area })
}

/// Splits an area into the rest and its last `rows` rows.
pub fn split_bottom(area: Rect, rows: u16) -> (Rect, Rect) {
    split_top(area, area.height.saturating_sub(rows))
}

/// Writes a line on the area's first row, with an ellipsis where it is cut.
pub fn put<'a>(buffer: &mut Buffer, area: Rect, line: impl Into<Line<'a>>) {
    let area = row(area, 0).intersection(buffer.area);
    if area.is_empty() {
        return;
    }
    let line = printable_line(line.into());
    cut_wide_letter(buffer, area.x, area.y);
    buffer.set_line(area.x, area.y, &line, area.width);
    if line.width() > area.width.into() {
        cut_wide_letter(buffer, area.right() - 1, area.y);
        buffer[(area.right() - 1, area.y)].set_char('…');
    }
}

fn printable_line(mut line: Line) -> Line {
    for span in &mut line.spans {
        span.content = shown(&span.content).into();
    }
    line
}

/// Blanks a wide character that reaches into this cell, since it would hide what is drawn there.
fn cut_wide_letter(buffer: &mut Buffer, x: u16, y: u16) {
    if let Some(before) = x.checked_sub(1).and_then(|x| buffer.cell_mut((x, y)))
        && before.symbol().width() > 1
    {
        before.set_char(' ');
    }
}

/// Writes a line at the right end of the area's first row.
pub fn put_right<'a>(buffer: &mut Buffer, area: Rect, line: impl Into<Line<'a>>) {
    let line = printable_line(line.into());
    put(buffer, indented(area, usize::from(area.width).saturating_sub(line.width())), line);
}

pub fn put_lines<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (position, line) in lines.into_iter().take(area.height.into()).enumerate() {
        put(buffer, row(area, position), line);
    }
}

/// Returns the spans as a line without its first `columns` columns.
pub fn scrolled(spans: Vec<Span<'_>>, mut columns: usize) -> Line<'_> {
    let mut cut = |span: Span| {
        let hidden = |letter: &char| {
            let hide = columns > 0;
            columns = columns.saturating_sub(letter.width().unwrap_or(0));
            hide
        };
        Span::styled(shown(&span.content).chars().skip_while(hidden).collect::<String>(), span.style)
    };
    spans.into_iter().map(&mut cut).collect()
}

/// Wraps text to `columns` columns, breaking at spaces where it can.
pub fn wrapped(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let mut line = String::new();
        let mut used = 0;
        for letter in shown(paragraph).chars() {
            let letter_width = letter.width().unwrap_or(0);
            if used + letter_width > columns && used > 0 {
                // The line breaks here if this is a space, or else after its last space, or else in the
                // middle of the word.
                let at = if letter == ' ' { None } else { line.rfind(' ').filter(|at| *at > 0) };
                let rest = line.split_off(at.map_or(line.len(), |at| at + 1));
                lines.push(std::mem::replace(&mut line, rest));
                used = line.width();
                if letter == ' ' {
                    continue;
                }
            }
            line.push(letter);
            used += letter_width;
        }
        lines.push(line);
    }
    lines
}

/// Wraps text to at most `max_lines` lines, ending in an ellipsis if there were more.
pub fn wrapped_to(text: &str, columns: usize, max_lines: usize) -> Vec<String> {
    let mut lines = wrapped(text, columns);
    if lines.len() > max_lines {
        lines.truncate(max_lines);
        if let Some(last) = lines.last_mut() {
            *last = clipped(&format!("{} …", last.trim_end()), columns);
        }
    }
    lines
}

/// Writes wrapped, muted text, such as the reason why a pane has nothing to show.
pub fn put_note(buffer: &mut Buffer, area: Rect, text: &str) {
    put_lines(
        buffer,
        area,
        wrapped(text, area.width.into()).into_iter().map(|line| line.fg(theme::MUTED).into()),
    );
}

/// Aligns rows of cells in columns that are as wide as their widest cell and two spaces apart. A column whose
/// cells are all empty is left out.
pub fn table(rows: Vec<Vec<Span<'static>>>) -> Vec<Line<'static>> {
    let widest =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &Span| width(&cell.content)).max();
    let widths: Vec<usize> = (0..).map_while(widest).collect();
    let line = |row: Vec<Span>| {
        let last = row.len().saturating_sub(1);
        let cells = row.into_iter().zip(&widths).enumerate().filter(|(_, (_, width))| **width > 0);
        cells
            .map(|(column, (cell, width))| {
                let text =
                    if column == last { shown(&cell.content) } else { padded(&cell.content, width + 2) };
                Span::styled(text, cell.style)
            })
            .collect()
    };
    rows.into_iter().map(line).collect()
}

/// Clears an area and draws its border. A focused border is thick, so that the focus shows without colour.
pub fn frame(buffer: &mut Buffer, area: Rect, focused: bool) {
    let (kind, color): (_, Color) =
        if focused { (BorderType::Thick, theme::ACCENT) } else { (BorderType::Rounded, theme::FRAME) };
    Clear.render(area, buffer);
    for row in area.rows() {
        cut_wide_letter(buffer, row.x, row.y);
    }
    Block::bordered().border_type(kind).border_style(color).render(area, buffer);
}

/// Draws a horizontal line across the area's first row.
pub fn rule(buffer: &mut Buffer, area: Rect) {
    put(buffer, area, "─".repeat(area.width.into()).fg(theme::FRAME));
}

/// Draws a scrollbar on the frame to the right of `inside`, for `count` rows of which `top` is the first in
/// view.
pub fn scrollbar(buffer: &mut Buffer, inside: Rect, top: usize, count: usize) {
    let height = usize::from(inside.height);
    if count > height && height > 0 {
        // The thumb is the same share of the bar as the view is of the list.
        let length = (height * height / count).max(1);
        let start = ((height - length) * top / (count - height)).min(height - length);
        for position in start..start + length {
            put(buffer, Rect { x: inside.right() + 1, width: 1, ..row(inside, position) }, "▐");
        }
    }
}

/// Returns the first visible row of a list, scrolled from `top` just far enough to keep `selected` in view.
pub fn keep_in_view(top: usize, selected: usize, count: usize, height: u16) -> usize {
    let height = usize::from(height).max(1);
    // A list that is tall enough also keeps two rows in view on either side of the selection.
    let margin = if height > 6 { 2 } else { 0 };
    let top = top.max((selected + margin + 1).saturating_sub(height)).min(selected.saturating_sub(margin));
    top.min(count.saturating_sub(height))
}

/// Formats a count with thousands separators, as in `16,777,216`.
pub fn grouped(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
