//! Builds the short phrases that the UI and the text reports share, so that both say the same thing the same way.

use crate::diagnostic::Status;
use crate::gpu::{Occupancy, Resources, VendorResources};
use crate::measure::{Change, Summary, Verdict};
use crate::outcome::{
    Assurance, Ceilings, CheckReport, Clocks, DeviceInfo, LaunchReport, OutputChange, VariantResult,
};
use crate::plan::{Tolerance, Work};
use crate::text;

/// Returns the mark and the words for a status. A result is called "correct" only if a sound check says so.
pub fn status(status: Status, assurance: Assurance) -> &'static str {
    match status {
        Status::Passed => match assurance {
            Assurance::Checked => "✓ correct",
            Assurance::Unchecked => "✓ ran, unchecked",
            Assurance::Weak => "! weak check",
        },
        Status::Failed => "✗ wrong",
        Status::Invalid => "✗ invalid",
        Status::Faulted => "✗ faulted",
        Status::Unavailable => "✗ unavailable",
    }
}

/// Returns a status's words without their mark, as in `correct`.
pub fn without_mark(status: &str) -> &str {
    status.split_once(' ').map_or(status, |(_, words)| words)
}

/// Works like `status`, but says "failed" rather than "wrong" if every output was right, as when only a gate did.
pub fn outcome(overall: Status, result: Option<&VariantResult>) -> &'static str {
    let was_wrong = result.is_some_and(|result| {
        result.checks.iter().any(|check| !check.passed) || result.later_errors().next().is_some()
    });
    match overall {
        Status::Failed if !was_wrong => "✗ failed",
        _ => status(overall, result.map(VariantResult::assurance).unwrap_or_default()),
    }
}

/// Returns the tolerance that a check applied, such as `rtol 1.3e-6, atol 1e-5 + up to 2.4e-3 for sums`.
pub fn tolerance(check: &CheckReport) -> String {
    if let Some(judge) = &check.judge {
        return format!("judged by {judge}");
    }
    // Two digits are enough, and a round number needs only one.
    let short =
        |value: f64| if value == 0.0 { "0".into() } else { format!("{value:.1e}").replace(".0e", "e") };
    let Tolerance { rtol, atol } = check.tolerance;
    match (check.rel_l2_limit, check.sum_allowance) {
        (Some(limit), _) => format!("rel_l2 {}", short(limit)),
        (None, Some(allowance)) => {
            format!("rtol {}, atol {} + up to {} for sums", short(rtol), short(atol), short(allowance))
        }
        (None, None) if rtol == 0.0 && atol == 0.0 => "exact".into(),
        (None, None) => format!("rtol {}, atol {}", short(rtol), short(atol)),
    }
}

pub fn device(device: &DeviceInfo) -> String {
    if device.is_gpu() { device.name.clone() } else { format!("CPU, modelling {}", device.gpu.name) }
}

/// Returns the median with its margin, such as `41.2 µs ±0.3%`.
pub fn time(summary: &Summary) -> String {
    format!("{} ±{:.1}%", text::microseconds(summary.median), summary.margin * 100.0)
}

/// Describes a change of time, such as `▼ 18.4% faster than run 13`, where `baseline` is `run 13`.
pub fn change(change: &Change, baseline: &str) -> String {
    let percent = change.estimate.abs() * 100.0;
    match change.verdict {
        Verdict::Faster => format!("▼ {percent:.1}% faster than {baseline}"),
        Verdict::Slower => format!("▲ {percent:.1}% slower than {baseline}"),
        Verdict::Same => format!("= same as {baseline}"),
        Verdict::CannotTell => format!("? cannot tell from {baseline}"),
        Verdict::Unchanged => format!("= unchanged from {baseline}"),
    }
}

/// Returns a change's confidence interval, such as `-19.1% to -17.7%`, or `None` if it has none.
pub fn interval(change: &Change) -> Option<String> {
    let measured = change.verdict != Verdict::Unchanged && change.high.is_finite();
    measured.then(|| format!("{:+.1}% to {:+.1}%", change.low * 100.0, change.high * 100.0))
}

/// Describes how the outputs compare with the baseline's.
pub fn output(change: &OutputChange) -> String {
    match change {
        OutputChange::Identical => "same output".into(),
        OutputChange::WithinTolerance => "output changed within tolerance".into(),
        OutputChange::Changed(buffers) => format!("output changed: {}", buffers.join(", ")),
        OutputChange::NotComparable => "different inputs".into(),
    }
}

/// Returns the bandwidth and the FLOP rate, such as `3.26 TB/s, 77% of copy`. The one that is nearest to the
/// device's ceiling comes first.
pub fn rates(work: Work, median_us: f64, ceilings: Option<Ceilings>) -> Vec<String> {
    let kinds = [
        (work.bytes, "B/s", ceilings.map(|ceilings| ceilings.bytes_per_second), "copy"),
        (work.flops, "FLOP/s", ceilings.map(|ceilings| ceilings.flops_per_second), "f32 peak"),
    ];
    let mut rates: Vec<(f64, String)> = Vec::new();
    for (amount, unit, ceiling, name) in kinds {
        let Some(rate) = amount.map(|amount| amount / (median_us * 1e-6)) else { continue };
        let share = ceiling.map(|ceiling| rate / ceiling);
        // Tensor cores go far past the f32 ceiling, so a share of it above 100% would mean nothing.
        let shown_share = share.filter(|&share| unit == "B/s" || share <= 1.0);
        let against =
            shown_share.map(|share| format!(", {:.0}% of {name}", share * 100.0)).unwrap_or_default();
        rates.push((share.unwrap_or(0.0), text::rate(rate, unit) + &against));
    }
    rates.sort_by(|a, b| b.0.total_cmp(&a.0));
    rates.into_iter().map(|(_, words)| words).collect()
}

/// Formats a fraction as a whole percentage, such as `88%`.
pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

/// Formats an occupancy, which is only an upper bound if the kernel's `registers` are unknown.
pub fn occupancy(fraction: f64, registers: Option<u32>) -> String {
    let bound = if registers.is_none() { "at most " } else { "" };
    format!("{bound}{}", percent(fraction))
}

/// Describes a launch's occupancy, as in `occupancy 50%, 4 blocks/SM, limited by registers`.
pub fn occupancy_and_limit(launch: &LaunchReport) -> String {
    format!(
        "occupancy {}, {}/SM, limited by {}",
        occupancy(launch.occupancy.fraction(), launch.resources.registers()),
        text::counted(launch.occupancy.blocks_per_sm, "block"),
        limiters(&launch.occupancy).join(" and ")
    )
}

/// Returns the names of the resources that allow the fewest blocks.
pub fn limiters(occupancy: &Occupancy) -> Vec<&'static str> {
    occupancy.limiters().into_iter().map(|limiter| limiter.name()).collect()
}

/// Puts the variant's name before `words`, as in `fast: time`, if the variant has a name.
pub fn with_variant_name(variant: Option<&str>, words: &str) -> String {
    variant.map_or(words.into(), |name| format!("{name}: {words}"))
}

/// Returns the short name and the count of each resource whose use is known.
pub fn resource_counts(resources: &Resources) -> Vec<(&'static str, u32)> {
    let vendor = match resources.vendor {
        VendorResources::Nvidia { registers, spill_bytes } => {
            vec![("regs", registers), ("spills", spill_bytes)]
        }
        VendorResources::Amd { vgprs, agprs, sgprs, .. } => {
            vec![("vgprs", Some(vgprs)), ("agprs", Some(agprs)), ("sgprs", Some(sgprs))]
        }
    };
    let common = [("shared", Some(resources.static_shared)), ("local", Some(resources.local))];
    vendor.into_iter().chain(common).filter_map(|(name, count)| Some((name, count?))).collect()
}

/// Returns a phrase such as `regs 32→28` for each resource that differs from the baseline's.
pub fn resource_changes(result: &VariantResult) -> Vec<String> {
    let before = result.contrast.iter().flat_map(|contrast| &contrast.baseline_resources);
    let mut changes = Vec::new();
    for (before, launch) in before.zip(&result.launches) {
        let before = resource_counts(before);
        for (name, now) in resource_counts(&launch.resources) {
            let differing = before.iter().filter(|(other, was)| *other == name && *was != now);
            changes.extend(differing.map(|(_, was)| format!("{name} {was}→{now}")));
        }
    }
    changes
}

/// Returns a warning if the GPU was throttled or its clock varied, which makes the timing doubtful.
pub fn throttling(clocks: &Clocks) -> Option<String> {
    /// The clock counts as steady while its lowest speed is at least this share of its highest.
    const STEADY_SHARE: f64 = 0.95;
    let (low, high) = clocks.sm_mhz;
    if !clocks.throttled.is_empty() {
        return Some(format!(
            "throttled by {} to {low} of {} MHz",
            clocks.throttled.join(", "),
            clocks.max_sm_mhz
        ));
    }
    (f64::from(low) < STEADY_SHARE * f64::from(high))
        .then(|| format!("the clock moved between {low} and {high} MHz"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_nearest_its_ceiling_leads_and_tensor_cores_have_none() {
        let ceilings = Some(Ceilings { bytes_per_second: 4e12, flops_per_second: 60e12 });
        let rates = |flops| rates(Work { bytes: Some(2e6), flops: Some(flops) }, 1.0, ceilings);
        assert_eq!(rates(6e6), ["2.00 TB/s, 50% of copy", "6.00 TFLOP/s, 10% of f32 peak"]);
        assert_eq!(rates(800e6), ["800 TFLOP/s", "2.00 TB/s, 50% of copy"]);
    }
}
