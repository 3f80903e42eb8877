//! Draws the distribution of the result's samples above the baseline's, on one axis.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use crate::measure::Summary;
use crate::outcome::{Timing, VariantResult};
use crate::report::words;
use crate::text::{self, microseconds};
use crate::tui::results::Selection;
use crate::tui::theme;
use crate::tui::widgets::{self, charts, put, row, split_bottom};

/// The samples of the result or of its baseline.
struct Series<'a> {
    name: String,
    samples_us: &'a [f64],
    summary: Summary,
    color: Color,
}

/// The times at the axis's two ends, in microseconds.
#[derive(Clone, Copy)]
struct TimeRange {
    low: f64,
    high: f64,
}

pub fn draw(buffer: &mut Buffer, area: Rect, selection: Selection, result: &VariantResult, timing: &Timing) {
    let now = Series {
        name: "now".into(),
        samples_us: &timing.samples_us,
        summary: timing.summary,
        color: theme::ACCENT,
    };
    let baseline = result.contrast.as_ref().and_then(|contrast| {
        let samples_us = &contrast.baseline_samples_us[..];
        Some(Series {
            name: selection.baseline_name(),
            samples_us,
            summary: Summary::with_timer(samples_us, timing.coarse_timer)?,
            color: theme::MUTED,
        })
    });
    let all: Vec<Series> = std::iter::once(now).chain(baseline).collect();

    // The tails are gathered in the end columns, so that one outlier does not flatten the picture.
    let Some((low, high)) =
        charts::extent(all.iter().flat_map(|series| [series.summary.p5, series.summary.p95]))
    else {
        return;
    };
    // The second term gives the axis some width even if all the samples are equal.
    let margin = ((high - low) * 0.3).max(high * 0.005);
    let range = TimeRange { low: (low - margin).max(0.0), high: high + margin };
    let (plots, foot) = split_bottom(area, if area.height > 6 { 3 } else { 2 });
    let plots = Layout::vertical(vec![Fill(1); all.len()]).split(plots);
    for (series, &plot) in all.iter().zip(plots.iter()) {
        distribution(buffer, plot, series.samples_us, range, series.color);
        if all.len() > 1 {
            label(buffer, plot, series, range);
        }
    }
    figures(buffer, foot, result, timing, range);
}

/// Writes a series's name and median beside its bars, on the side that has more room.
fn label(buffer: &mut Buffer, area: Rect, series: &Series, TimeRange { low, high }: TimeRange) {
    let Series { name, summary, color, .. } = series;
    let label = Line::from(vec![format!("{name} ").fg(*color), microseconds(summary.median).into()]);
    let column = |us| (charts::fraction(us, low, high) * f64::from(area.width)) as usize;
    let x = match charts::fraction(summary.median, low, high) {
        ..0.5 => (column(summary.p95) + 3).min(usize::from(area.width).saturating_sub(label.width())),
        _ => column(summary.p5).saturating_sub(label.width() + 2),
    };
    let middle = row(area, usize::from(area.height.saturating_sub(1)) / 2);
    put(buffer, widgets::indented(middle, x), label);
}

/// Draws three rows: the axis, the percentiles, and the confidence interval of the change.
fn figures(
    buffer: &mut Buffer,
    area: Rect,
    result: &VariantResult,
    timing: &Timing,
    TimeRange { low, high }: TimeRange,
) {
    let (scale, unit) = match high {
        1e6.. => (1e6, "s"),
        1e3.. => (1e3, "ms"),
        _ => (1.0, "µs"),
    };
    // There are enough decimals to tell tenths of the axis apart.
    let decimals = (1.0 - ((high - low) / scale).log10()).ceil().clamp(0.0, 3.0) as usize;
    charts::axis(buffer, area, |at| format!("{:.decimals$} {unit}", (low + at * (high - low)) / scale));

    let Summary { min, p5, median, p95, max, .. } = timing.summary;
    let marks: &[_] = match area.width {
        ..28 => &[("p5", p5), ("p95", p95)],
        28..52 => &[("p5", p5), ("p50", median), ("p95", p95)],
        _ => &[("min", min), ("p5", p5), ("p50", median), ("p95", p95), ("max", max)],
    };
    let marks = marks.iter().flat_map(|(name, us)| {
        ["  ".into(), format!("{name} ").fg(theme::MUTED), text::significant(us / scale).into()]
    });
    put(buffer, row(area, 1), marks.skip(1).collect::<Line>());

    let interval = result.contrast.as_ref().and_then(|contrast| words::interval(&contrast.change?));
    let interval = interval.map(|interval| format!("time {interval}"));
    let clocks = timing.clocks.as_ref().map(|clocks| format!("SM {} MHz", clocks.sm_mhz.0));
    let notes: Vec<String> = interval.into_iter().chain(clocks).collect();
    let notes = notes.join("   ");
    put(buffer, row(area, 2), widgets::whole_parts(&notes, "   ", area.width.into()).fg(theme::MUTED));
}

/// Draws a histogram of the samples. A bin is one column or one tick of the GPU's clock, whichever is wider,
/// since narrower bins would leave gaps.
fn distribution(
    buffer: &mut Buffer,
    area: Rect,
    samples: &[f64],
    TimeRange { low, high }: TimeRange,
    color: Color,
) {
    let columns = f64::from(area.width.max(1));
    let mut places: Vec<f64> = samples.iter().map(|us| charts::fraction(*us, low, high) * columns).collect();
    places.sort_by(f64::total_cmp);
    let mut gaps: Vec<f64> =
        places.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > 0.1).collect();
    gaps.sort_by(f64::total_cmp);
    // The lower quartile of the gaps between distinct samples estimates the clock's tick.
    let half_bin = gaps.get(gaps.len() / 4).map_or(1.0, |tick| tick.clamp(1.0, 6.0)) / 2.0;
    let below = |place: f64| places.partition_point(|sample| sample.clamp(0.0, columns - 0.5) < place);
    let counts =
        (0..area.width).map(|x| f64::from(x) + 0.5).map(|x| below(x + half_bin) - below(x - half_bin));
    let counts: Vec<usize> = counts.collect();
    let tallest = counts.iter().copied().max().unwrap_or(0).max(1) as f64;
    for (x, count) in counts.into_iter().enumerate() {
        charts::column(buffer, area, x, count as f64 / tallest, color);
    }
}
