//! Draws the times of the variants, or of the steps, as one bar each.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Span;

use crate::diagnostic::Status;
use crate::outcome::Timing;
use crate::report::words;
use crate::text::microseconds;
use crate::tui::results::{Selection, median_us};
use crate::tui::theme;
use crate::tui::widgets::{self, charts};

/// The time between the steps gets a bar only if it is more than this share of the whole.
const MIN_GAP_SHARE: f64 = 0.01;

/// One bar, with the text before it.
struct Row {
    name: Span<'static>,
    time_us: Option<f64>,
    note: Span<'static>,
}

pub fn variants(buffer: &mut Buffer, area: Rect, selection: Selection) {
    let best = super::best(selection.report.results.iter().map(|result| (result.status, median_us(result))));
    let rows = selection.report.variants().map(|(variant, result)| {
        let (sign, color) = theme::of_outcome(result.status, result.assurance());
        let note = match (result.status, median_us(result), best) {
            (Status::Passed, Some(median), Some(best)) if median == best => "best".fg(theme::GOOD),
            (Status::Passed, Some(median), Some(best)) => format!("{:.2}×", median / best).fg(theme::MUTED),
            _ => words::without_mark(words::status(result.status, result.assurance())).fg(color),
        };
        let name = format!("{sign} {}", variant.name.as_deref().unwrap_or_default()).fg(color);
        Row { name, time_us: median_us(result), note }
    });
    draw(buffer, area, rows.collect(), selection.variant_id.0);
}

pub fn steps(buffer: &mut Buffer, area: Rect, selection: Selection, timing: &Timing) {
    let whole = timing.summary.median;
    let row =
        |name, us: f64| Row { name, time_us: Some(us), note: words::percent(us / whole).fg(theme::MUTED) };
    let steps = selection.variant.steps.iter().zip(&timing.steps);
    let mut rows: Vec<Row> =
        steps.map(|(step, summary)| row(step.name.clone().into(), summary.median)).collect();
    let gaps = whole - timing.steps.iter().map(|step| step.median).sum::<f64>();
    if gaps > MIN_GAP_SHARE * whole {
        rows.push(row("the rest".fg(theme::MUTED), gaps));
    }
    draw(buffer, area, rows, selection.step_index);
}

fn draw(buffer: &mut Buffer, area: Rect, rows: Vec<Row>, selected: usize) {
    let columns = usize::from(area.width);
    let slowest = rows.iter().filter_map(|row| row.time_us).fold(0.0, f64::max);
    let cells = rows.iter().enumerate().map(|(position, row)| {
        let marker = if position == selected { "▸" } else { " " };
        let name = widgets::clipped(&format!("{marker}{}", row.name.content), columns / 2);
        let time = row.time_us.map(microseconds).unwrap_or_default();
        // The last cell keeps the bar's place, so that the note before it is padded.
        vec![Span::styled(name, row.name.style), time.into(), row.note.clone(), " ".into()]
    });
    let mut lines = widgets::table(cells.collect());
    for (position, (line, row)) in lines.iter_mut().zip(&rows).enumerate() {
        line.spans.pop();
        let bar =
            charts::bar(row.time_us.map_or(0.0, |time| time / slowest), columns.saturating_sub(line.width()));
        line.push_span(bar.fg(if position == selected { theme::ACCENT } else { theme::FRAME }));
    }
    let top = widgets::keep_in_view(0, selected, rows.len(), area.height);
    widgets::put_lines(buffer, area, lines.into_iter().skip(top));
}
