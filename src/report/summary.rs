//! Presents a report as the text of `klab run`.

use std::fmt::Write;

use crossterm::style::Stylize;

use super::{explanation, groups, profile, rivals, speed, words};
use crate::diagnostic::Status;
use crate::lab::Report;
use crate::outcome::{Assurance, LaunchReport, VariantResult};
use crate::plan::Variant;
use crate::text::{self, counted, printable};

pub fn render(report: &Report, color: bool) -> String {
    let mut out = report.path.display().to_string();
    if let Some(device) = &report.device {
        let reason = device.fallback_reason.as_ref().map(|reason| format!(" ({reason})"));
        let _ = write!(out, " on {}{}", words::device(device), reason.unwrap_or_default());
    }
    let mut out = printable(&out).into_owned() + "\n";
    if report.results.is_empty() {
        let _ = writeln!(out, "{}", status_text(report.status, None, color));
    }
    out.extend(report.variants().map(|(variant, result)| variant_text(report, variant, result, color)));
    for (file, provenance) in report.compiled() {
        let _ = writeln!(out, "  compiled {}", printable(&format!("{file} with {provenance}")));
    }
    for reused in report.reused() {
        let _ = writeln!(out, "  reused   {}", printable(&reused.to_string()));
    }
    out
}

/// Returns the text of one variant without colour, for a file.
pub fn plain_variant(report: &Report, variant: &Variant, result: &VariantResult) -> String {
    variant_text(report, variant, result, false)
}

/// Returns one variant's status and headline, with its details on the lines below.
fn variant_text(report: &Report, variant: &Variant, result: &VariantResult, color: bool) -> String {
    let name = variant.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let status = status_text(report.status_of(result), Some(result), color);
    let figures: String = headline(report, variant, result).iter().map(|part| format!("   {part}")).collect();
    let details: String =
        details(report, variant, result).iter().map(|line| format!("  {}\n", printable(line))).collect();
    format!("{}{status}{}\n{details}", printable(&name), printable(&figures))
}

fn status_text(status: Status, result: Option<&VariantResult>, color: bool) -> String {
    let words = words::outcome(status, result);
    match status {
        _ if !color => words.into(),
        Status::Passed if result.is_some_and(|result| result.assurance() == Assurance::Weak) => {
            words.yellow().bold().to_string()
        }
        Status::Passed => words.green().bold().to_string(),
        Status::Unavailable => words.yellow().bold().to_string(),
        _ => words.red().bold().to_string(),
    }
}

/// Returns the figures that follow the status: the time, the comparison with the baseline, and the rates.
fn headline(report: &Report, variant: &Variant, result: &VariantResult) -> Vec<String> {
    let mut parts: Vec<String> = result.timing.iter().map(|timing| words::time(&timing.summary)).collect();
    parts.extend(rivals::not_timed(result));
    parts.extend(rivals::changes(result));
    if let Some(contrast) = &result.contrast {
        parts.extend(contrast.change.map(|change| {
            let interval = words::interval(&change).map(|interval| format!(" ({interval})"));
            words::change(&change, &report.baseline_name()) + &interval.unwrap_or_default()
        }));
        parts.push(words::output(&contrast.output));
    }
    parts.extend(speed::rates(report.device.as_ref(), variant, result));
    parts.extend(super::gemm::share_of_vendor(report, result));
    parts.extend(words::resource_changes(result));
    match report.count_allowed(&result.diagnostics) {
        0 => {}
        count => parts.push(format!("{count} allowed")),
    }
    parts
}

/// Returns the lines about each launch, check and gate, the timing, and what the kernel printed.
fn details(report: &Report, variant: &Variant, result: &VariantResult) -> Vec<String> {
    let mut lines = rivals::lines(variant, result);
    lines.splice(..0, labelled("why", result.explanation.iter().flat_map(explanation::lines)));
    for (index, (step, launch)) in variant.steps.iter().zip(&result.launches).enumerate() {
        if let Some(group) = variant.groups.iter().position(|group| group.steps.start == index) {
            lines
                .push(format!("group    {}", groups::line(&variant.groups[group], result.groups.get(group))));
        }
        let timing = result.timing.as_ref().filter(|timing| timing.steps.len() > 1);
        let time = timing.map(|timing| format!("   {}", words::time(&timing.steps[index])));
        lines.push(format!(
            "launch   {}{}",
            text::abbreviate_templates(&step.describe_launch(&launch.geometry)),
            time.unwrap_or_default()
        ));
        lines.push(format!("         {}", occupancy(launch)));
        lines.extend(labelled("profile", launch.profile.iter().flat_map(profile::lines)));
        let probed = result
            .explanation
            .iter()
            .flat_map(|found| explanation::sections(found, index, &report.baseline_name()));
        lines.extend(probed.flat_map(|(label, section)| labelled(label, section)));
    }
    for check in &result.checks {
        let name = &variant.buffers[check.buffer].name;
        let comparison = &check.comparison;
        let verdict = match (check.passed, check.weak) {
            (true, _) if result.has_failed_later(variant, check.buffer) => "passed only at first",
            (true, false) => "passed",
            (true, true) => "passed, but is weak",
            (false, _) => "failed",
        };
        let compared = counted(comparison.compared, "element");
        let rule = words::tolerance(check);
        lines.push(match check.judge {
            Some(_) => format!("check    {name} {verdict}: {compared}, {rule}"),
            None => format!(
                "check    {name} {verdict}: {compared}, largest error {:.2e} ({rule})",
                comparison.max_abs_error
            ),
        });
    }
    if let Some(timing) = &result.timing {
        let [p5, p95] = [timing.summary.p5, timing.summary.p95].map(text::microseconds);
        let samples = counted(timing.samples_us.len() as u64, "sample");
        let ticks = timing.coarse_timer.map(|timer| format!(" in ticks of {} µs", timer.tick_us));
        let method = format!("{}{}", timing.method.name(), ticks.unwrap_or_default());
        let cache = timing.cache.name();
        lines.push(format!(
            "timing   {method}, {cache} L2, {samples}, p5 {p5}, p95 {p95}, {} checked",
            timing.launches_checked
        ));
        lines.extend(
            timing.clocks.as_ref().and_then(words::throttling).map(|warning| format!("warning  {warning}")),
        );
    }
    for gate in &result.gates {
        let verdict = match gate.passed {
            Some(true) => "passed",
            Some(false) => "failed",
            None => "undecided",
        };
        lines.push(format!("gate     {verdict}: {}", gate.message));
    }
    lines.extend(result.printed.lines().map(|line| format!("printed  {line}")));
    lines
}

/// Puts a label before the first line, and indents the others to match.
fn labelled(label: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| format!("{label:9}{line}")).collect()
}

fn occupancy(launch: &LaunchReport) -> String {
    let used = words::resource_counts(&launch.resources).into_iter().filter(|(_, count)| *count > 0);
    let resources: String = used.map(|(name, count)| format!(", {name} {count}")).collect();
    words::occupancy_and_limit(launch) + &resources
}
