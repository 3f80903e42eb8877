//! Finds the line to name for a cause.

use std::collections::{BTreeMap, HashMap};

use super::Launch;
use crate::diagnostic::Place;
use crate::kernel::sass::{self, Kind};
use crate::kernel::{SourceFile, ptx};
use crate::outcome::{Counts, StallReason};

/// A line is named only if it has this share of the growth of all lines.
const MIN_LINE_SHARE: f64 = 0.4;

/// What lines cost, in any one unit. A line may occur several times.
pub type Costs = Vec<(Place, f64)>;

/// Some of a launch's samples, with the instruction that they are due to. A warp that waits for a load is sampled at the
/// instruction that needs the value, but the blame is the load's.
pub struct Blame {
    pub reason: StallReason,
    pub kind: Kind,
    pub place: Option<Place>,
    /// This is the share of all the launch's samples.
    pub share: f64,
}

/// What a line is known by in two versions of a file, where it may have moved.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Text(String),
    Number(String, u32),
}

/// Lists a launch's samples. It is empty if there are too few.
pub fn blames(launch: &Launch) -> Vec<Blame> {
    let Some(stalls) = launch.stalls() else { return Vec::new() };
    let total = stalls.total().total() as f64;
    let place_of = |source: &Option<Place>, ptx_line: Option<u32>| {
        source.clone().or_else(|| Some(Place::line(&launch.ptx?.name, ptx_line?)))
    };
    let mut functions = HashMap::new();
    let mut blames = Vec::new();
    for sampled in &stalls.instructions {
        let code = functions.entry(&sampled.function).or_insert_with(|| {
            let code = stalls.cubin.as_ref().map(|cubin| sass::read(cubin.bytes(), &sampled.function));
            code.unwrap_or_default().with_file_names_of(&launch.ptx.map(SourceFile::text).unwrap_or_default())
        });
        let offset = u32::try_from(sampled.offset).unwrap_or(u32::MAX);
        let own_kind = code.at(offset).map_or(Kind::Other, |instruction| instruction.kind);
        let producers = code.producers(offset);
        for (reason, count) in sampled.samples.iter() {
            // A wait for copies is itself the line to name, whatever else it waits for.
            let producer = producers
                .iter()
                .find(|producer| own_kind != Kind::AsyncWait && stalls_as(producer.kind, reason));
            let (kind, place) = match producer {
                Some(producer) => (producer.kind, place_of(&producer.source, producer.ptx_line)),
                None => (own_kind, place_of(&sampled.source, sampled.ptx_line)),
            };
            blames.push(Blame { reason, kind, place, share: count as f64 / total });
        }
    }
    blames
}

/// Returns whether a warp that waits for an instruction of this kind is sampled with this reason.
fn stalls_as(kind: Kind, reason: StallReason) -> bool {
    match kind {
        Kind::GlobalLoad | Kind::GlobalStore | Kind::GlobalAtomic | Kind::Local | Kind::AsyncWait => {
            reason == StallReason::LongScoreboard
        }
        Kind::Shared => reason == StallReason::ShortScoreboard,
        Kind::Barrier | Kind::Other => false,
    }
}

/// Returns a measure of each line in the CPU profile: each source line, or each PTX line if there is no line info.
pub fn profile_costs(launch: &Launch, cost: impl Fn(&Counts) -> f64) -> Option<Costs> {
    let profile = launch.figures.profile.as_ref()?;
    let lines = if profile.source.is_empty() { &profile.ptx } else { &profile.source };
    Some(lines.iter().map(|line| (line.place.clone(), cost(&line.counts))).collect())
}

/// Replaces lines of the PTX with the source lines that they came from, where those are known.
pub fn in_source(launch: &Launch, mut costs: Costs) -> Costs {
    let Some(file) = launch.ptx.filter(|_| !costs.is_empty()) else { return costs };
    let text = file.text();
    let Ok(module) = ptx::parse(&file.name, &text) else { return costs };
    let mut sources = HashMap::new();
    for instruction in module.functions.iter().flat_map(|function| function.instructions()) {
        if let Some(source) = instruction.location.and_then(|location| module.source(location)) {
            sources.insert(instruction.position.line, source);
        }
    }
    for (place, _) in &mut costs {
        if let Some((file, line)) = sources.get(&place.line) {
            *place = Place::line(*file, *line);
        }
    }
    costs
}

/// Returns the line of the slow launch whose cost exceeds that of the same line in the fast launch by most. There is
/// none if the growth is spread over many lines.
pub fn most_grown([slow, fast]: [&Launch; 2], [slow_costs, fast_costs]: [Costs; 2]) -> Option<Place> {
    let by_line = |costs: Costs| {
        let mut sums = BTreeMap::<_, f64>::new();
        for (place, cost) in costs.into_iter().filter(|(_, cost)| *cost > 0.0) {
            *sums.entry((place.file, place.line)).or_default() += cost;
        }
        sums.into_iter().map(|((file, line), cost)| (Place::line(file, line), cost))
    };
    let mut earlier = BTreeMap::<_, f64>::new();
    for (place, cost) in by_line(fast_costs) {
        *earlier.entry(identity(fast, &place)).or_default() += cost;
    }
    let mut grown = Vec::new();
    for (place, cost) in by_line(slow_costs) {
        // Lines that read the same share what their text cost before.
        let before = earlier.entry(identity(slow, &place)).or_default();
        grown.push((place, (cost - *before).max(0.0)));
        *before = (*before - cost).max(0.0);
    }
    let total: f64 = grown.iter().map(|(_, growth)| growth).sum();
    let (place, most) = grown.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (most > 0.0 && most >= MIN_LINE_SHARE * total).then_some(place)
}

/// Returns where a line of `from` is in the files of `to`, if it is still there.
pub fn counterpart(place: &Place, from: &Launch, to: &Launch) -> Option<Place> {
    let Identity::Text(wanted) = identity(from, place) else {
        // With no text to go by, only the same PTX is sure to have the same lines.
        let is_same = from.ptx.zip(to.ptx).is_some_and(|(from, to)| from.text.id() == to.text.id());
        return is_same.then(|| place.clone());
    };
    let text = file_named(to, &place.file)?.text();
    let same_lines = (1u32..).zip(text.lines()).filter(|(_, line)| line.trim() == wanted);
    let (line, _) = same_lines.min_by_key(|(line, _)| line.abs_diff(place.line))?;
    Some(Place::line(&place.file, line))
}

fn identity(launch: &Launch, place: &Place) -> Identity {
    let index = (place.line as usize).wrapping_sub(1);
    let text = file_named(launch, &place.file)
        .and_then(|file| Some(file.text().lines().nth(index)?.trim().to_owned()));
    text.map_or_else(|| Identity::Number(place.file.clone(), place.line), Identity::Text)
}

fn file_named<'a>(launch: &Launch<'a>, name: &str) -> Option<&'a SourceFile> {
    launch.sources.iter().chain(launch.ptx).find(|file| file.name == name)
}
