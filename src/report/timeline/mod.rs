//! Puts a launch's timeline into words, for the terminal and the UI.

mod perfetto;

pub use perfetto::perfetto;

use super::words::percent;
use crate::outcome::{Distortion, Timeline, Wait};
use crate::text::{self, counted};

const MAX_WAITS: usize = 4;
/// A smaller share would be written as 0%.
const LEAST_SHARE: f64 = 0.005;

/// Returns the summary, the longest waits, and what the marks cost.
pub fn lines(timeline: &Timeline) -> Vec<String> {
    let mut lines = vec![facts(timeline).join(" · ")];
    let waits = timeline.longest_waits().into_iter().map(|(_, wait)| wait);
    lines.extend(waits.filter(|wait| wait.share >= LEAST_SHARE).take(MAX_WAITS).map(|wait| {
        format!("{} of warp time at the {}: {}", percent(wait.share), wait_name(wait), who_waits(wait))
    }));
    lines.extend(sampling(timeline));
    lines.push(distortion(&timeline.distortion));
    lines
}

/// Lists what the picture of the SMs shows, the most telling first.
pub fn facts(timeline: &Timeline) -> Vec<String> {
    let summary = &timeline.summary;
    let mut facts = vec![format!("{:.2} waves", summary.waves)];
    if summary.sms_used < timeline.sms {
        facts.push(format!("{} of {} SMs used", summary.sms_used, timeline.sms));
    }
    facts.extend([
        format!("tail {}", percent(summary.tail_share())),
        format!("imbalance {}", percent(summary.imbalance)),
        format!("achieved occupancy {}", percent(summary.achieved_occupancy)),
    ]);
    facts
}

/// Names a wait, as in `mbarrier at gemm.cu:121`.
pub fn wait_name(wait: &Wait) -> String {
    format!("{} at {}", wait.kind.label(), text::printable(&wait.place().without_folder()))
}

fn who_waits(wait: &Wait) -> String {
    let is_one = wait.waiting_warps().into_iter().flatten().count() == 1;
    let own = if is_one { "its" } else { "their" };
    format!("{}, for {} of {own} time", wait.describe_warps(), percent(wait.share_of_waiting_warps()))
}

pub fn sampling(timeline: &Timeline) -> Option<String> {
    let one_in = timeline.sampled_one_in;
    (one_in > 1).then(|| format!("sampled: 1 block in {one_in}, so a single slow block may be missed"))
}

/// Says how the marks changed the kernel, as in `the marks changed the time by +1.4% (+1.1% to +1.7%)`.
pub fn distortion(distortion: &Distortion) -> String {
    let interval =
        super::words::interval(&distortion.time).unwrap_or("from too few samples to be sure".into());
    let mut words =
        format!("the marks changed the time by {:+.1}% ({interval})", distortion.time.estimate * 100.0);
    if let [plain, marked] = distortion.blocks_per_sm
        && plain != marked
    {
        words += &format!("; an SM holds {} with them, and {plain} without", counted(marked, "block"));
    }
    if let [plain, marked] = distortion.local_bytes
        && marked > plain
    {
        words += &format!("; they spill {} in each thread", text::bytes((marked - plain).into()));
    }
    if distortion.waits_left_out > 0 {
        words +=
            &format!("; to spare registers, klab left out {}", counted(distortion.waits_left_out, "wait"));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marks::tests::simulated::starved_pipeline;

    #[test]
    fn the_lines_say_who_waits_where_and_what_the_marks_changed() {
        let mut timeline = starved_pipeline();
        timeline.distortion.blocks_per_sm = [2, 1];
        timeline.distortion.local_bytes = [8, 24];
        timeline.distortion.waits_left_out = 3;
        timeline.sampled_one_in = 4;
        let want = [
            "2.30 waves · tail 33% · imbalance 23% · achieved occupancy 19%",
            "35% of warp time at the mbarrier at gemm.cu:121: warps 4–11, for 52% of their time",
            "15% of warp time at the wgmma wait at gemm.cu:127: warps 4–11, for 23% of their time",
            "2% of warp time at the barrier at gemm.cu:88: all warps, for 2% of their time",
            "sampled: 1 block in 4, so a single slow block may be missed",
            "the marks changed the time by +1.4% (+1.1% to +1.7%); an SM holds 1 block with them, and 2 without; \
             they spill 16 B in each thread; to spare registers, klab left out 3 waits",
        ];
        assert_eq!(lines(&timeline), want);
    }
}
