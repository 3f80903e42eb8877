//! Draws the SMs against time. Those that finish last are at the bottom, so that a tail is a step at the right.

use std::collections::BTreeMap;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::window::{Window, Zoom, bar};
use crate::outcome::{BlockSpan, Timeline};
use crate::report::timeline as words;
use crate::tui::{theme, widgets};

/// Notes are left out where they would leave the picture fewer rows than this.
const LEAST_ROWS: usize = 6;
/// Waves that are narrower than this many columns all have one colour.
const LEAST_WAVE_COLUMNS: f64 = 4.0;

pub fn draw(buffer: &mut Buffer, area: Rect, timeline: &Timeline, zoom: Zoom) {
    let width = usize::from(area.width);
    let mut facts = words::facts(timeline);
    facts.push(format!("marks {:+.1}%", timeline.distortion.time.estimate * 100.0));
    let mut heading = Vec::from_iter(fill_lines(facts, width).into_iter().map(Line::from));
    let is_distorted = timeline.distortion.is_large() || timeline.distortion.waits_left_out > 0;
    let warnings = is_distorted.then(|| format!("! {}", words::distortion(&timeline.distortion)));
    for warning in warnings.into_iter().chain(words::sampling(timeline)) {
        heading.extend(
            widgets::wrapped_to(&warning, width, usize::from(area.height / 4))
                .into_iter()
                .map(|line| line.fg(theme::WARNING).into()),
        );
    }
    let (top, rest) = widgets::split_top(area, heading.len() as u16);
    widgets::put_lines(buffer, top, heading);

    let sms = by_sm(timeline);
    let key = format!("{} SMs, with the last to finish lowest. Taller bars are fuller.", sms.len());
    let key = widgets::wrapped(&key, width);
    let has_key = usize::from(rest.height) > LEAST_ROWS + key.len();
    let (rest, bottom) = widgets::split_bottom(rest, if has_key { key.len() as u16 } else { 0 });
    widgets::put_lines(buffer, bottom, key.into_iter().map(|line| line.fg(theme::MUTED).into()));
    let (picture, axis) = widgets::split_bottom(rest, 1);
    let window = zoom.window(timeline.summary.span_ns, picture.width);
    window.draw_axis(buffer, axis);
    let rows = sms.len().min(picture.height.into());
    let picture = widgets::split_bottom(picture, rows as u16).1;
    for row in 0..rows {
        let group = &sms[row * sms.len() / rows..(row + 1) * sms.len() / rows];
        draw_row(buffer, widgets::row(picture, row), timeline, group, &window);
    }
}

/// Joins facts into lines, and breaks none of them.
fn fill_lines(facts: Vec<String>, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for fact in facts {
        match lines.last_mut() {
            Some(line) if widgets::width(line) + 3 + widgets::width(&fact) <= width => {
                *line += &format!(" · {fact}")
            }
            _ => lines.push(fact),
        }
    }
    lines
}

/// Returns each SM's blocks in the order of their starts, with the SMs in the order in which they finished.
fn by_sm(timeline: &Timeline) -> Vec<Vec<BlockSpan>> {
    let mut sms: BTreeMap<u16, Vec<BlockSpan>> = BTreeMap::new();
    for block in &timeline.blocks {
        sms.entry(block.sm).or_default().push(*block);
    }
    let mut sms = Vec::from_iter(sms.into_values());
    sms.resize(sms.len().max(timeline.sms as usize), Vec::new());
    for blocks in &mut sms {
        blocks.sort_by_key(|block| block.start_ns);
    }
    sms.sort_by_cached_key(|blocks| blocks.iter().map(|block| block.end_ns).max());
    sms
}

/// Successive waves take turns with two colours.
fn draw_row(buffer: &mut Buffer, area: Rect, timeline: &Timeline, sms: &[Vec<BlockSpan>], window: &Window) {
    let per_sm = timeline.distortion.blocks_per_sm[1].max(1) as usize;
    let wave_ns = f64::from(timeline.summary.span_ns) / timeline.summary.waves.ceil();
    let shows_waves = timeline.sampled_one_in == 1 && window.length_in_columns(wave_ns) >= LEAST_WAVE_COLUMNS;
    let mut held = vec![[0.0; 2]; window.columns];
    for (position, block) in sms.iter().flat_map(|blocks| blocks.iter().enumerate()) {
        let colour = if shows_waves { position / per_sm % 2 } else { 0 };
        for (column, share) in window.cover(block.start_ns, block.end_ns) {
            held[column][colour] += share;
        }
    }
    let room = (sms.len() * per_sm) as f64 / f64::from(timeline.sampled_one_in);
    for (position, [even, odd]) in area.positions().zip(held) {
        if even + odd > 0.0 {
            let colour = if odd > even { theme::VALUE } else { theme::ACCENT };
            // Rounding up hides the short gaps between one block and the next.
            buffer[position].set_char(bar((8.0 * (even + odd) / room).ceil())).set_fg(colour);
        }
    }
}
