//! Says where each warp of a halted block is, for `klab trace` and for the debugger.

use crate::outcome::{PathState, Stop};
use crate::text::columns;

/// A set of lanes is written as at most this many ranges.
const MAX_RANGES: usize = 4;

/// Some neighbouring warps, or some lanes of them, that are at one place.
pub struct WarpRow {
    pub who: String,
    pub place: String,
    pub activity: Activity,
}

pub enum Activity {
    Ready,
    /// This has the words for the wait.
    Waiting(String),
    Exited,
}

impl Activity {
    pub fn words(&self) -> &str {
        match self {
            Self::Ready => "ready",
            Self::Waiting(words) => words,
            Self::Exited => "exited",
        }
    }
}

/// Returns the table as aligned lines.
pub fn lines(stop: &Stop) -> Vec<String> {
    let cells = |row: WarpRow| [row.who, row.place, row.activity.words().into()];
    columns(&Vec::from_iter(table(stop).into_iter().map(cells)))
}

/// Returns a row for each place that a warp is at.
pub fn table(stop: &Stop) -> Vec<WarpRow> {
    let mut rows = Vec::new();
    for alike in stop.warps.chunk_by(|one, next| one.paths == next.paths && one.rank == next.rank) {
        let (first, last) = (&alike[0], &alike[alike.len() - 1]);
        let mut name = if alike.len() == 1 {
            format!("warp {}", first.index)
        } else {
            format!("warps {}-{}", first.index, last.index)
        };
        name.extend(first.rank.map(|rank| format!(" of rank {rank}")));
        if first.paths.is_empty() {
            rows.push(WarpRow { who: name.clone(), place: String::new(), activity: Activity::Exited });
        }
        for PathState { lanes, place, waiting } in &first.paths {
            let who = if *lanes == u32::MAX { name.clone() } else { format!("{name}, {}", lane_set(*lanes)) };
            let activity = waiting.clone().map_or(Activity::Ready, Activity::Waiting);
            rows.push(WarpRow { who, place: place.without_folder(), activity });
        }
    }
    rows
}

/// Writes a mask of lanes as ranges, as in `lanes 0-15, 31`, or in hexadecimal if it has many.
pub fn lane_set(mask: u32) -> String {
    let lanes = Vec::from_iter((0..32).filter(|lane| mask >> lane & 1 != 0));
    let range = |run: &[u32]| {
        if let [only] = run { only.to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) }
    };
    let ranges = Vec::from_iter(lanes.chunk_by(|lane, next| lane + 1 == *next).map(range));
    match lanes.len() {
        0 => "no lane".into(),
        1 => format!("lane {}", lanes[0]),
        _ if ranges.len() > MAX_RANGES => format!("lanes {mask:#010x}"),
        _ => format!("lanes {}", ranges.join(", ")),
    }
}
