//! Samples the stalls of a recording's watched launches, and repeats it until each has enough samples.

use std::time::{Duration, Instant};

use super::api::{Api, failed};
use super::player::Player;
use super::sampler::{Sampler, Tally};
use crate::device::Result;
use crate::outcome::{InstructionStalls, Stalls};

/// With this many samples, a line's share is known to about half a percent of the whole.
const ENOUGH_SAMPLES: u64 = 10_000;
/// A few samples may fall in the driver's own code.
const MOST_STRAY_SAMPLES: u64 = 100;
/// The repeats stop after this many launches, or after this long.
const MAX_LAUNCHES: u32 = 64;
const REPEAT_TIME: Duration = Duration::from_millis(100);
/// The period aims at this many samples from the shortest launch, and at no more than these from the longest.
const AIMED_SAMPLES: f64 = 30_000.0;
const MAX_SAMPLES: f64 = 500_000.0;
/// These are powers of two. The hardware drops samples that come much faster than the first.
const PERIODS: std::ops::RangeInclusive<f64> = 7.0..=31.0;
/// Any GPU's clock is near enough to this for choosing a period.
const CYCLES_PER_MICROSECOND: f64 = 1500.0;

pub fn sample(api: &Api, player: &mut Player, sms: u32) -> Result<Vec<Stalls>> {
    let recording = player.recording;
    let positions = Vec::from_iter(recording.watched.iter().map(|watched| watched.position));
    let mut sm_cycles = Vec::new();
    for (&position, microseconds) in positions.iter().zip(player.rehearse()?) {
        let blocks = recording.commands[position].launch().map_or(1, |launch| launch.geometry.grid.count());
        sm_cycles.push(microseconds * CYCLES_PER_MICROSECOND * blocks.min(sms.into()) as f64);
    }
    let period = period(&sm_cycles);
    let has_graphs = positions.iter().any(|&position| player.is_library_call(position));

    player.stop_if_cancelled()?;
    let started = Instant::now();
    let most_samples = sm_cycles.iter().map(|&cycles| cycles as usize >> period).max().unwrap_or(0);
    let mut sampler = Sampler::begin(api, period, most_samples, has_graphs)?;
    tracing::debug!("began to sample every 2^{period} cycles after {:?}", started.elapsed());
    let mut tallies = Vec::from_iter(positions.iter().map(|_| Tally::default()));
    let mut launches = vec![0; positions.len()];
    // The first round starts the hardware, which may take longer than all the others.
    let mut first_ended: Option<Instant> = None;
    for _ in 0..MAX_LAUNCHES {
        player.rewind()?;
        let mut played = 0;
        for ((&position, tally), launches) in positions.iter().zip(&mut tallies).zip(&mut launches) {
            if !has_enough(tally) {
                player.play(played..position)?;
                played = position + 1;
                sampler.sample(tally, || player.play(position..played))?;
                *launches += 1;
                if tally.unplaced > placed(tally).max(MOST_STRAY_SAMPLES) {
                    return Err(failed("CUPTI does not know the kernel that it sampled"));
                }
            }
        }
        if tallies.iter().all(has_enough)
            || first_ended.get_or_insert_with(Instant::now).elapsed() > REPEAT_TIME
        {
            break;
        }
    }
    drop(sampler);
    tracing::debug!("sampled {launches:?} launches after {:?}", started.elapsed());

    let mut all = Vec::new();
    for ((&position, tally), launches) in positions.iter().zip(tallies).zip(launches) {
        let mut instructions = Vec::new();
        for ((function, offset), samples) in tally.instructions {
            if samples.total() > 0 {
                instructions.push(InstructionStalls {
                    function,
                    offset,
                    source: None,
                    ptx_line: None,
                    samples,
                });
            }
        }
        all.push(Stalls { instructions, launches, dropped: tally.dropped, cubin: player.cubin(position) });
    }
    Ok(all)
}

fn placed(tally: &Tally) -> u64 {
    tally.instructions.values().map(|samples| samples.total()).sum()
}

fn has_enough(tally: &Tally) -> bool {
    placed(tally) >= ENOUGH_SAMPLES
}

/// Chooses the cycles between an SM's samples, as a power of two. Each of `sm_cycles` is a launch's cycles, summed
/// over its SMs.
fn period(sm_cycles: &[f64]) -> u32 {
    let shortest = sm_cycles.iter().copied().fold(f64::INFINITY, f64::min);
    let longest = sm_cycles.iter().copied().fold(0.0, f64::max);
    let period = (shortest / AIMED_SAMPLES).log2().floor().max((longest / MAX_SAMPLES).log2().ceil());
    period.clamp(*PERIODS.start(), *PERIODS.end()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_suits_the_shortest_launch_unless_the_longest_would_overflow() {
        let on_an_h100 = |microseconds: f64| microseconds * CYCLES_PER_MICROSECOND * 132.0;
        assert_eq!(period(&[on_an_h100(300.0)]), 10);
        assert_eq!(period(&[on_an_h100(300.0), on_an_h100(1000.0)]), 10);
        assert_eq!(period(&[on_an_h100(3.0), on_an_h100(1e6)]), 19);
        assert_eq!((period(&[0.0]), period(&[1e30])), (7, 31));
    }
}
