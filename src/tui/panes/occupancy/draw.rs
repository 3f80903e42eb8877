//! Draws the Occupancy pane: the limiter, the waves, the nearest cliffs, and curves where there is room.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::KNOBS;
use crate::gpu::{Gpu, Knob, Limiter};
use crate::outcome::LaunchReport;
use crate::text::{self, counted};
use crate::tui::app::App;
use crate::tui::panes::NOTHING_YET;
use crate::tui::theme;
use crate::tui::widgets::{self, charts, put, row};

const CURVE_ROWS: u16 = 4;

fn amd_resources(launch: &LaunchReport, waves: u32) -> Line<'static> {
    let counts =
        crate::report::words::resource_counts(&launch.resources).into_iter().filter(|(_, count)| *count > 0);
    Line::from(
        counts.fold(format!("{waves} waves/SIMD"), |line, (name, count)| format!("{line}  {name} {count}")),
    )
}

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let modelled = app.results.modelled();
    let found = app
        .results
        .finished()
        .and_then(|(chosen, _)| {
            Some((&chosen.report.device.as_ref()?.gpu, chosen.launch()?, chosen.step()?.entry.bounds))
        })
        .or(modelled.as_ref().map(|(gpu, step, launch)| (*gpu, launch, step.entry.bounds)));
    let Some((gpu, launch, bounds)) = found else { return widgets::put_note(buffer, area, NOTHING_YET) };
    if let Some(knob) = app.panes.occupancy.mode.checked_sub(1) {
        return curve(buffer, area, gpu, launch, KNOBS[knob]);
    }

    let beside = area.width >= 70;
    let [summary, side] = Layout::horizontal([Length(if beside { 42 } else { area.width }), Fill(1)])
        .spacing(if beside { 3 } else { 0 })
        .areas(area);
    let advice = advice(gpu, launch, bounds.max_threads, bounds.required_block.is_some());
    // In a low pane the first advice matters more than the resources that are not the limit.
    let room = usize::from(area.height).saturating_sub(2 + advice.len().min(1));
    let lines: Vec<Line> = [
        vec![headline(launch)],
        Vec::from_iter(launch.occupancy.waves_per_simd.map(|waves| amd_resources(launch, waves))),
        limits(launch, summary.width, room),
        Vec::from_iter(waves(gpu, launch)),
        advice,
    ]
    .concat();
    let below = widgets::split_top(summary, lines.len() as u16 + 1).1;
    widgets::put_lines(buffer, summary, lines);

    let curves = if beside { side } else { below };
    let count = (curves.height + 1) / (CURVE_ROWS + 1);
    let areas = Layout::vertical(vec![Fill(1); count.min(3).into()]).spacing(1).split(curves);
    areas.iter().zip(KNOBS).for_each(|(area, knob)| curve(buffer, *area, gpu, launch, knob));
}

fn headline(launch: &LaunchReport) -> Line<'static> {
    let occupancy = &launch.occupancy;
    let bound = if launch.resources.registers().is_none() { "≤" } else { "" };
    let percent = format!("{bound}{:.0}%", occupancy.fraction() * 100.0);
    let blocks = format!("  {}/SM", counted(occupancy.blocks_per_sm, "block"));
    let warps = format!("  {}/{} warps", occupancy.warps_per_sm, occupancy.max_warps_per_sm);
    vec![percent.bold(), blocks.into(), warps.fg(theme::MUTED)].into()
}

/// The blocks that each resource alone would allow; of more than `room`, the tightest.
fn limits(launch: &LaunchReport, width: u16, room: usize) -> Vec<Line<'static>> {
    let LaunchReport { occupancy, resources, geometry, .. } = launch;
    let mut limits = occupancy.limits.clone();
    while let Some(loosest) =
        (0..limits.len()).max_by_key(|at| limits[*at].1).filter(|_| limits.len() > room.max(1))
    {
        limits.remove(loosest);
    }
    let scale =
        limits.iter().map(|(_, blocks)| *blocks).max().unwrap_or(1).min(occupancy.blocks_per_sm * 4).max(1);
    let columns = usize::from(width).saturating_sub(if width < 38 { 21 } else { 30 });
    let line = |(limiter, blocks): (Limiter, u32)| {
        let used = match limiter {
            Limiter::Warps => (occupancy.warps_per_sm / occupancy.blocks_per_sm.max(1)).to_string(),
            Limiter::Registers => resources.registers().map(|count| count.to_string()).unwrap_or_default(),
            Limiter::Shared => text::bytes(u64::from(resources.static_shared) + u64::from(geometry.shared)),
            _ => String::new(),
        };
        let binds = occupancy.limiters().contains(&limiter);
        let color = if binds { theme::WARNING } else { theme::FRAME };
        Line::from(vec![
            format!("{:<10}", limiter.name()).into(),
            if width < 38 { String::new() } else { format!("{used:>8} ") }.fg(theme::VALUE),
            charts::bar(f64::from(blocks) / f64::from(scale), columns).fg(color),
            format!(" {blocks}").into(),
            if binds { " ← limit" } else { "" }.fg(theme::WARNING),
        ])
    };
    limits.into_iter().map(line).collect()
}

fn waves(gpu: &Gpu, launch: &LaunchReport) -> Option<Line<'static>> {
    let waves = launch.occupancy.waves(gpu, &launch.geometry)?;
    let color = if waves.waste > 0.15 { theme::WARNING } else { theme::MUTED };
    if waves.count < 1.0 {
        let fill =
            format!("  {:.0}% full: {}", waves.count * 100.0, counted(launch.geometry.grid.count(), "block"));
        return Some(vec!["1 wave".into(), fill.fg(color)].into());
    }
    let waste = format!("  {:.0}% idle, last {:.0}% full", waves.waste * 100.0, waves.last_fill * 100.0);
    Some(vec![format!("{} waves", text::significant(waves.count)).into(), waste.fg(color)].into())
}

fn advice(
    gpu: &Gpu,
    launch: &LaunchReport,
    max_threads: Option<u32>,
    fixed_block: bool,
) -> Vec<Line<'static>> {
    let LaunchReport { occupancy, resources, geometry, .. } = launch;
    let mut lines = Vec::new();
    if let Some(bytes) = resources.spill_bytes().filter(|bytes| *bytes > 0) {
        lines.push(format!("! spills {} a thread", text::bytes(bytes.into())).fg(theme::WARNING));
    }
    let mut cliffs = gpu.cliffs(resources, geometry);
    cliffs.sort_by_key(|cliff| cliff.blocks_after < cliff.blocks_before);
    let gains = cliffs.partition_point(|cliff| cliff.blocks_after > cliff.blocks_before);
    lines.extend(cliffs[..gains].iter().map(|cliff| format!("▲ {cliff}").fg(theme::GOOD)));
    if let Some((threads, best)) = gpu.best_block(resources, geometry, max_threads)
        && best.warps_per_sm > occupancy.warps_per_sm
        && !fixed_block
    {
        lines.push(format!("▲ a block of {threads} → {:.0}%", best.fraction() * 100.0).fg(theme::GOOD));
    }
    lines.extend(cliffs[gains..].iter().map(|cliff| format!("▼ {cliff}").fg(theme::MUTED)));
    lines.extend(
        occupancy
            .max_clusters
            .map(|count| format!("{} fit at once", counted(count, "cluster")).fg(theme::MUTED)),
    );
    if resources.registers().is_none() {
        lines.push("at most: the registers are unknown".fg(theme::MUTED));
    }
    lines.into_iter().map(Line::from).collect()
}

fn curve(buffer: &mut Buffer, area: Rect, gpu: &Gpu, launch: &LaunchReport, (knob, name): (Knob, &str)) {
    let LaunchReport { resources, geometry, .. } = launch;
    let points = gpu.curve(knob, resources, geometry);
    let (Some(&(low, _)), Some(&(high, _))) = (points.first(), points.last()) else { return };
    let now = match knob {
        Knob::Block => Some(geometry.block.count()),
        Knob::Registers => resources.registers().map(u64::from),
        Knob::Shared => Some(u64::from(resources.static_shared) + u64::from(geometry.shared)),
    };
    let label = |value: u64| if knob == Knob::Shared { text::bytes(value) } else { value.to_string() };
    let (heading, rest) = widgets::split_top(area, 1);
    let (plot, axis) = widgets::split_bottom(rest, 1);
    put(buffer, heading, format!("occupancy by {name}").fg(theme::MUTED));
    widgets::put_right(
        buffer,
        heading,
        now.map(|now| format!("▲ {}", label(now))).unwrap_or_default().fg(theme::WARNING),
    );

    let columns = usize::from(plot.width);
    let current =
        now.map(|now| points.partition_point(|(value, _)| u64::from(*value) < now).min(points.len() - 1));
    let marked = current.map(|current| (2 * current + 1) * columns / (2 * points.len()));
    for x in 0..columns {
        let point = current.filter(|_| marked == Some(x)).unwrap_or(x * points.len() / columns);
        let color = if current == Some(point) { theme::WARNING } else { theme::ACCENT };
        charts::column(buffer, plot, x, points[point].1.fraction(), color);
    }
    let [low, high] = [low, high].map(|end| label(end.into()).fg(theme::MUTED));
    if marked.is_none_or(|x| x > low.width()) {
        put(buffer, axis, low);
    }
    if marked.is_none_or(|x| x + high.width() + 1 < columns) {
        widgets::put_right(buffer, axis, high);
    }
    marked.into_iter().for_each(|x| put(buffer, widgets::indented(row(axis, 0), x), "▲".fg(theme::WARNING)));
}
