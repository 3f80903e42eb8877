//! Draws the Timing pane: as many of its charts as fit, starting at the chosen one.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::roofline::Roofline;
use super::{Chart, charts, first_chart};
use crate::measure::Summary;
use crate::outcome::{DeviceKind, Run, Timing};
use crate::report::words;
use crate::text::{self, microseconds};
use crate::tui::app::App;
use crate::tui::panes::NOTHING_YET;
use crate::tui::results::Chosen;
use crate::tui::theme;
use crate::tui::widgets::{self, charts as plot, put, put_right, split_bottom, split_top};

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let Some((chosen, run)) = app.results.finished() else {
        return widgets::put_note(buffer, area, NOTHING_YET);
    };
    let Some(timing) = &run.timing else { return untimed(app, buffer, area, chosen, run) };
    let mut charts = charts(app);
    charts.rotate_left(first_chart(app));
    for (chart, area) in charts.iter().zip(tiles(area, charts.len())) {
        match chart {
            Chart::Variants => variants(buffer, area, chosen),
            Chart::Steps => steps(buffer, area, chosen, timing),
            Chart::Samples => samples(buffer, area, chosen, run, timing),
            Chart::History => history(app, buffer, area, chosen),
            Chart::Roofline => {
                Roofline::of(chosen).into_iter().for_each(|roofline| roofline.draw(buffer, area))
            }
        }
    }
}

/// At most `count` areas, none too small for a chart. The first gets the most room.
fn tiles(area: Rect, count: usize) -> Vec<Rect> {
    let across = if area.width >= 66 { 2 } else { 1 };
    let down = usize::from((area.height + 1) / 9).clamp(1, count.max(1));
    let shown = count.min(across * down);
    let down = down.min(shown.div_ceil(across).max(2));
    let rows = Layout::vertical(vec![Fill(1); down]).spacing(1).split(area);
    let split = |(position, row): (usize, &Rect)| match position < 2 * down - shown {
        true => vec![*row],
        false => Layout::horizontal([Fill(3), Fill(2)]).spacing(3).split(*row).to_vec(),
    };
    rows.iter().enumerate().flat_map(split).collect()
}

fn untimed(app: &App, buffer: &mut Buffer, area: Rect, chosen: Chosen, run: &Run) {
    let reason = match chosen.report.device.as_ref().map(|device| device.kind) {
        Some(DeviceKind::Cpu) => {
            format!("No GPU time; the CPU took {}", microseconds(run.wall_ms * 1e3))
        }
        _ if chosen.report.settled => "This run was not timed.".into(),
        _ => "Timing…".into(),
    };
    let (heading, rest) = split_top(area, 2);
    let shown = app.results.history.iter().rev().take(usize::from(area.width).saturating_sub(5) / 2).rev();
    let signs =
        shown.map(|past| theme::of_status(past.status)).map(|(sign, color)| format!("{sign} ").fg(color));
    let history = std::iter::once("runs ".fg(theme::MUTED)).chain(signs).collect();
    widgets::put_lines(buffer, heading, [reason.fg(theme::MUTED).into(), history]);
    if chosen.report.runs.len() > 1 {
        variants(buffer, rest, chosen);
    }
}

/// This run's distribution above the baseline's, on one axis.
fn samples(buffer: &mut Buffer, area: Rect, chosen: Chosen, run: &Run, timing: &Timing) {
    let summary = &timing.summary;
    let baseline = run.contrast.as_ref().map_or(&[][..], |contrast| &contrast.baseline_samples_us);
    let mut series = vec![("now".to_owned(), &timing.samples_us[..], *summary, theme::ACCENT)];
    series.extend(
        Summary::of(baseline).map(|summary| (chosen.baseline_name(), baseline, summary, theme::MUTED)),
    );

    let (rest, foot) = split_bottom(area, if area.height > 6 { 3 } else { 2 });
    // The tails are gathered in the end columns, so that one outlier does not flatten the picture.
    let Some((low, high)) = plot::extent(series.iter().flat_map(|(_, _, it, _)| [it.p5, it.p95])) else {
        return;
    };
    let margin = ((high - low) * 0.3).max(high * 0.005);
    let (low, high) = ((low - margin).max(0.0), high + margin);
    let areas = Layout::vertical(vec![Fill(1); series.len()]).split(rest);
    let compared = series.len() > 1;
    for ((name, samples, summary, color), &area) in series.into_iter().zip(areas.iter()) {
        distribution(buffer, area, samples, (low, high), color);
        let label = Line::from(vec![format!("{name} ").fg(color), microseconds(summary.median).into()]);
        // Beside its own bars, on the side that has more room.
        let column = |us| (plot::fraction(us, low, high) * f64::from(area.width)) as usize;
        let x = match plot::fraction(summary.median, low, high) {
            ..0.5 => (column(summary.p95) + 3).min(usize::from(area.width).saturating_sub(label.width())),
            _ => column(summary.p5).saturating_sub(label.width() + 2),
        };
        if compared {
            put(
                buffer,
                widgets::indented(widgets::row(area, usize::from(area.height.saturating_sub(1)) / 2), x),
                label,
            );
        }
    }
    let (scale, unit) = if high >= 1e6 {
        (1e6, "s")
    } else if high >= 1e3 {
        (1e3, "ms")
    } else {
        (1.0, "µs")
    };
    let decimals = (1.0 - ((high - low) / scale).log10()).ceil().clamp(0.0, 3.0) as usize;
    plot::axis(buffer, foot, |at| format!("{:.decimals$} {unit}", (low + at * (high - low)) / scale));

    let mut marks = vec![("p5", summary.p5), ("p50", summary.median), ("p95", summary.p95)];
    if area.width < 28 {
        marks.remove(1);
    } else if area.width >= 52 {
        marks.insert(0, ("min", summary.min));
        marks.push(("max", summary.max));
    }
    let marks = marks.into_iter().flat_map(|(name, us)| {
        ["  ".into(), format!("{name} ").fg(theme::MUTED), text::significant(us / scale).into()]
    });
    put(buffer, widgets::row(foot, 1), marks.skip(1).collect::<Line>());
    let interval = run.contrast.as_ref().and_then(|contrast| words::interval(&contrast.change?));
    let interval = interval.map(|interval| format!("time {interval}"));
    let clocks = timing.clocks.as_ref().map(|clocks| format!("SM {} MHz", clocks.sm_mhz.0));
    put(
        buffer,
        widgets::row(foot, 2),
        Vec::from_iter(interval.into_iter().chain(clocks)).join("   ").fg(theme::MUTED),
    );
}

/// A bin is a column or a tick of the GPU's clock, whichever is wider: narrower ones would draw a comb.
fn distribution(buffer: &mut Buffer, area: Rect, samples: &[f64], (low, high): (f64, f64), color: Color) {
    let columns = f64::from(area.width.max(1));
    let mut places: Vec<f64> = samples.iter().map(|us| plot::fraction(*us, low, high) * columns).collect();
    places.sort_by(f64::total_cmp);
    let mut gaps: Vec<f64> =
        places.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > 0.1).collect();
    gaps.sort_by(f64::total_cmp);
    let reach = gaps.get(gaps.len() / 4).map_or(1.0, |tick| tick.clamp(1.0, 6.0)) / 2.0;
    let below = |place: f64| places.partition_point(|it| it.clamp(0.0, columns - 0.5) < place);
    let counts = (0..area.width).map(|x| f64::from(x) + 0.5).map(|x| below(x + reach) - below(x - reach));
    let counts: Vec<usize> = counts.collect();
    let most = counts.iter().copied().max().unwrap_or(0).max(1) as f64;
    counts
        .iter()
        .enumerate()
        .for_each(|(x, count)| plot::column(buffer, area, x, *count as f64 / most, color));
}

/// A bar for each save, from zero.
fn history(app: &App, buffer: &mut Buffer, area: Rect, chosen: Chosen) {
    let (heading, rest) = split_top(area, 1);
    let (bars, axis) = split_bottom(rest, 1);
    let history = &app.results.history;
    let pitch = (usize::from(area.width) / history.len().max(1)).clamp(1, 4);
    let runs = history.iter().rev().take(usize::from(area.width) / pitch).rev();
    let runs: Vec<_> = runs
        .map(|past| (past, past.medians.iter().find(|it| it.0 == chosen.variant.name).map(|it| it.1)))
        .collect();
    let Some((best, worst)) = plot::extent(runs.iter().filter_map(|(_, median)| *median)) else { return };
    put(buffer, heading, "by save".fg(theme::MUTED));
    put_right(buffer, heading, vec!["best ".fg(theme::MUTED), microseconds(best).fg(theme::GOOD)]);
    let mut free = 0;
    for (position, (past, median)) in runs.iter().enumerate() {
        let (x, (sign, status_color)) = (position * pitch, theme::of_status(past.status));
        let color = match median {
            _ if status_color != theme::GOOD => status_color,
            Some(median) if *median == best => theme::GOOD,
            _ if past.number == chosen.report.number => theme::ACCENT,
            _ => theme::FRAME,
        };
        for x in x..x + (pitch - 1).max(1) {
            plot::column(buffer, bars, x, median.unwrap_or(0.0) / worst, color);
        }
        if status_color != theme::GOOD {
            put(
                buffer,
                widgets::indented(split_bottom(bars, 1).1, x),
                if median.is_some() { sign.fg(color).reversed() } else { sign.fg(color) },
            );
        }
        let number = past.number.to_string();
        if x >= free && x + number.len() <= area.width.into() {
            free = x + number.len() + 1;
            put(buffer, widgets::indented(axis, x), number.fg(theme::MUTED));
        }
    }
}

fn variants(buffer: &mut Buffer, area: Rect, chosen: Chosen) {
    let median = |run: &Run| run.timing.as_ref().map(|timing| timing.summary.median);
    let best = chosen.report.runs.iter().filter_map(median).fold(f64::INFINITY, f64::min);
    let rows = chosen.report.variants().map(|(variant, run)| {
        let (sign, color) = theme::of_status(run.status);
        let name = format!("{sign} {}", variant.name.as_deref().unwrap_or_default());
        let note = match median(run) {
            Some(median) if median == best => "best".fg(theme::GOOD),
            Some(median) => format!("{:.2}×", median / best).fg(theme::MUTED),
            None => words::status(run.status, !run.checks.is_empty())
                .trim_start_matches(['✓', '✗', ' '])
                .fg(color),
        };
        (name.fg(color), median(run), note)
    });
    side_by_side(buffer, area, rows.collect(), chosen.variant_index);
}

fn steps(buffer: &mut Buffer, area: Rect, chosen: Chosen, timing: &Timing) {
    let whole = timing.summary.median;
    let gaps = whole - timing.steps.iter().map(|step| step.median).sum::<f64>();
    let parts = chosen
        .variant
        .steps
        .iter()
        .zip(&timing.steps)
        .map(|(step, it)| (step.name.clone().into(), it.median));
    let rows = parts.chain((gaps > 0.01 * whole).then(|| ("the rest".fg(theme::MUTED), gaps)));
    let rows =
        rows.map(|(name, us)| (name, Some(us), format!("{:.0}%", us / whole * 100.0).fg(theme::MUTED)));
    side_by_side(buffer, area, rows.collect(), chosen.step_index);
}

/// Rows of a name, a time with its bar, and a note.
fn side_by_side(
    buffer: &mut Buffer,
    area: Rect,
    rows: Vec<(Span<'static>, Option<f64>, Span<'static>)>,
    selected: usize,
) {
    let (count, slowest) = (rows.len(), rows.iter().filter_map(|row| row.1).fold(0.0, f64::max));
    let cells = rows.iter().enumerate().map(|(position, (name, time, note))| {
        let marker = if position == selected { "▸" } else { " " };
        let name = Span::styled(
            widgets::clipped(&format!("{marker}{}", name.content), usize::from(area.width) / 2),
            name.style,
        );
        vec![name, time.map(microseconds).unwrap_or_default().into(), note.clone(), " ".into()]
    });
    let top = widgets::keep_in_view(0, selected, count, area.height);
    let lines = widgets::table(cells.collect()).into_iter().zip(&rows).enumerate().map(
        |(position, (mut line, row))| {
            line.spans.pop();
            let bar = plot::bar(
                row.1.map_or(0.0, |time| time / slowest),
                usize::from(area.width).saturating_sub(line.width()),
            );
            line.push_span(bar.fg(if position == selected { theme::ACCENT } else { theme::FRAME }));
            line
        },
    );
    widgets::put_lines(buffer, area, lines.skip(top));
}
