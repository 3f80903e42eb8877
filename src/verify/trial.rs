//! Says what one trial changes, and packs that into the number that `--seed` takes.

use std::hash::{BuildHasher, RandomState};

use crate::blob::ContentId;
use crate::reference::Poison;
use crate::runner::Relaunch;
use crate::workspace::model::Verify;

/// A seed holds the changes in its lowest bits, then the size, and then the round.
const CHANGE_BITS: u32 = Change::ALL.len() as u32;
const SIZE_BITS: u32 = (Verify::MAX_SIZES + 1).ilog2();
/// The sanitizer is slow and finds much the same each time, so only one round in this many uses it.
const SANITIZER_PERIOD: u64 = 16;
/// The rounds go through this many poisons.
const POISONS: usize = 5;

/// One way in which a trial differs from a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Inputs,
    Addresses,
    Poison,
    Schedule,
    Sanitizer,
}

/// A set of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trial {
    /// This is the size's position among the workspace's sizes.
    pub size: usize,
    pub changes: Changes,
    /// This alone decides what each change draws, so leaving one change out does not alter the others.
    round: u64,
}

/// Where the trials' random numbers come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seeds {
    /// Every search makes the same trials.
    Fixed,
    /// This number was drawn for one search, so no kernel can have been written with its inputs in mind.
    Secret(u32),
}

impl Seeds {
    pub fn secret() -> Self {
        // The standard library takes a hasher's keys from the operating system.
        Self::Secret(RandomState::new().hash_one(()) as u32)
    }
}

impl Change {
    pub const ALL: [Self; 5] = [Self::Inputs, Self::Addresses, Self::Poison, Self::Schedule, Self::Sanitizer];

    /// Returns the change's name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Inputs => "inputs",
            Self::Addresses => "addresses",
            Self::Poison => "poison",
            Self::Schedule => "schedule",
            Self::Sanitizer => "sanitizer",
        }
    }

    /// Returns the words for it in a report.
    pub fn words(self) -> &'static str {
        match self {
            Self::Inputs => "new random inputs",
            Self::Addresses => "other addresses",
            Self::Poison => "another poison",
            Self::Schedule => "a shuffled schedule",
            Self::Sanitizer => "the sanitizer",
        }
    }
}

impl Changes {
    pub fn has(self, change: Change) -> bool {
        self.0 & (1 << change as u32) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Change> {
        Change::ALL.into_iter().filter(move |change| self.has(*change))
    }

    pub fn filter(self, keep: impl Fn(Change) -> bool) -> Self {
        self.iter().filter(|change| keep(*change)).collect()
    }

    /// Returns every subset but the whole, the smallest first.
    pub fn proper_subsets(self) -> Vec<Self> {
        let mut subsets: Vec<Self> = (0..self.0).filter(|bits| bits & !self.0 == 0).map(Self).collect();
        subsets.sort_by_key(|subset| subset.0.count_ones());
        subsets
    }
}

impl FromIterator<Change> for Changes {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        Self(changes.into_iter().fold(0, |bits, change| bits | 1 << change as u32))
    }
}

impl Trial {
    /// The first this many rounds make every kind of change.
    pub const ESSENTIAL_ROUNDS: u64 = 3;

    /// Returns the trial that a round makes at a size.
    pub fn of_round(round: u64, size: usize) -> Self {
        use Change::{Addresses, Inputs, Poison, Sanitizer, Schedule};
        let changes: &[Change] = if round == 0 {
            &[]
        } else if round % SANITIZER_PERIOD == 2 {
            &[Inputs, Sanitizer]
        } else if round.is_multiple_of(3) {
            // A partly written buffer with no `expect` can be compared only while its poison is the same.
            &[Inputs, Addresses, Schedule]
        } else {
            &[Inputs, Addresses, Poison, Schedule]
        };
        Self { size, changes: changes.iter().copied().collect(), round }
    }

    /// Returns the trial that any seed names in a workspace with this many sizes.
    pub fn of_seed(seed: u64, sizes: usize) -> Self {
        Self {
            changes: Changes(seed % (1 << CHANGE_BITS)),
            size: ((seed >> CHANGE_BITS) % (1 << SIZE_BITS)) as usize % sizes,
            round: seed >> (CHANGE_BITS + SIZE_BITS),
        }
    }

    pub fn seed(self) -> u64 {
        let round = if self.changes.is_empty() { 0 } else { self.round };
        (round << SIZE_BITS | self.size as u64) << CHANGE_BITS | self.changes.0
    }

    /// Returns the trial that makes the same changes, with the same kind of poison, from these seeds.
    pub fn with_seeds(self, seeds: Seeds) -> Self {
        match seeds {
            Seeds::Fixed => self,
            Seeds::Secret(secret) => Self { round: self.round + u64::from(secret) * POISONS as u64, ..self },
        }
    }

    pub fn with_changes(self, changes: Changes) -> Self {
        Self { changes, ..self }
    }

    /// Returns the random number that a change draws, if the trial makes that change.
    pub fn draw(self, change: Change) -> Option<u64> {
        if !self.changes.has(change) {
            return None;
        }
        let hash = ContentId::of_value(&(self.round, change.name()));
        hash.0.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn poison(self) -> Option<Poison> {
        let bits = self.draw(Change::Poison)?;
        let poisons: [_; POISONS] =
            [Poison::Highest, Poison::Zeros, Poison::Second, Poison::Lowest, Poison::Random(bits)];
        Some(poisons[(self.round % poisons.len() as u64) as usize])
    }

    pub fn relaunch(self, launches: u32) -> Relaunch {
        Relaunch {
            launches,
            addresses: self.draw(Change::Addresses),
            poison: self.poison(),
            schedule: self.draw(Change::Schedule),
            sanitize: self.changes.has(Change::Sanitizer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_names_its_trial() {
        for round in 0..40 {
            for size in [0, 1, Verify::MAX_SIZES] {
                let trial = Trial::of_round(round, size);
                assert_eq!(Trial::of_seed(trial.seed(), Verify::MAX_SIZES + 1), trial);
            }
        }
    }

    #[test]
    fn a_secret_trial_draws_other_values_and_has_a_seed_that_json_can_hold() {
        let fixed = Trial::of_round(1, Verify::MAX_SIZES);
        let secret = fixed.with_seeds(Seeds::Secret(u32::MAX));
        assert_ne!(secret.draw(Change::Inputs), fixed.draw(Change::Inputs));
        assert_eq!((secret.changes, secret.poison()), (fixed.changes, fixed.poison()));
        assert_eq!(Trial::of_seed(secret.seed(), Verify::MAX_SIZES + 1), secret);
        assert!(secret.seed() < 1 << f64::MANTISSA_DIGITS);
    }

    #[test]
    fn the_essential_rounds_make_every_change() {
        let made = (0..Trial::ESSENTIAL_ROUNDS).flat_map(|round| Trial::of_round(round, 0).changes.iter());
        assert_eq!(made.collect::<Changes>(), Change::ALL.into_iter().collect());
    }

    #[test]
    fn subsets_come_smallest_first() {
        assert_eq!(Changes(0b1011).proper_subsets(), [0, 1, 2, 8, 3, 9, 10].map(Changes));
    }
}
