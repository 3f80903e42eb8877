//! Tries drafts on the CPU device, and changes them until the kernel runs without a fault.
//!
//! A *trial* is one such run, and after each that faults, `sizes` corrects the draft. The search starts with *roomy*
//! memory, so that few trials are spent on growing it. If that leads nowhere, it goes on with the less `informed`
//! guesses, and then with `variations`. Once a launch works, its memory starts again from the first guess, and grows
//! only as far as the kernel needs.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::draft::Draft;
use super::{sizes, variations};
use crate::diagnostic::{Diagnostic, Status};
use crate::files::absolute;
use crate::kernel::OpenedKernel;
use crate::lab::{Options, Session};
use crate::log::LogFailure;
use crate::runner;

/// No further trial of a series starts this long after its first trial ended.
const SIZING_BUDGET: Duration = Duration::from_secs(30);
/// The same for all the variations of one guess together.
const VARIATION_BUDGET: Duration = Duration::from_secs(15);
/// The same for all the entries after the first.
const ENTRY_BUDGET: Duration = Duration::from_secs(20);
const LAUNCH_TIMEOUT: &str = "2s";

/// How the trials of a draft went, from the worst to the best.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Outcome {
    Faulty,
    Untried,
    Idle,
    Worked,
}

/// Returns a draft for the first entry that can be made to run, or else for the first of all. Each
/// entry comes as its guesses, the best first.
pub fn settle(
    first: Vec<Draft>,
    others: impl Iterator<Item = Vec<Draft>>,
    opened: &OpenedKernel,
) -> (Draft, Outcome) {
    if first[0].verdict.is_some() {
        return (first[0].clone(), Outcome::Faulty);
    }
    let mut trials = opened.artifact.ptx.as_ref().and_then(|_| Trials::start(opened));
    let mut search = |mut guesses: Vec<Draft>| {
        guesses.iter_mut().for_each(sizes::shrink_to_fit);
        match trials.as_mut().and_then(|trials| trials.search(&guesses)) {
            Some((draft, ending)) => (draft, Some(ending)),
            None => (guesses.swap_remove(0), None),
        }
    };
    let (mut draft, ending) = search(first);
    if let Some(Ending::Error(_)) = ending {
        let started = Instant::now();
        for other in others.take_while(|_| started.elapsed() < ENTRY_BUDGET) {
            if let (mut other, Some(ending @ (Ending::Worked | Ending::Idle))) = search(other) {
                other.notes.push("The guesses for the file's first kernel faulted.".into());
                other.verdict = Some(ending.to_string());
                return (other, ending.outcome());
            }
        }
    }
    let outcome = ending.as_ref().map_or(Outcome::Untried, Ending::outcome);
    if outcome < Outcome::Idle {
        sizes::leave_room(&mut draft);
    }
    draft.verdict = Some(ending.map_or("It has not been tried.".into(), |ending| ending.to_string()));
    (draft, outcome)
}

/// How much memory the kernel gets in a series of trials.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    Plenty,
    AsNeeded,
}

/// How a trial ended.
enum Ending {
    Worked,
    /// The kernel ran to its end, but changed none of the buffers that it may write.
    Idle,
    Error(Box<Diagnostic>),
}

impl Ending {
    fn outcome(&self) -> Outcome {
        match self {
            Self::Error(_) => Outcome::Faulty,
            Self::Idle => Outcome::Idle,
            Self::Worked => Outcome::Worked,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worked => f.write_str("As written, it ran on the CPU device without a fault."),
            Self::Idle => {
                f.write_str("As written, it ran on the CPU device without a fault, but changed no buffer.")
            }
            Self::Error(error) => {
                // Trials name the kernel's files by absolute paths.
                let here = absolute("".as_ref()).join("").display().to_string();
                let message =
                    error.message.replace(&format!(" {here}"), " ").replace(&format!("({here}"), "(");
                write!(f, "A trial on the CPU device ended with: {message}")
            }
        }
    }
}

/// The CPU device, and the file that drafts are written to. Its methods return `None` if no trial could be made.
struct Trials {
    session: Session,
    file: NamedTempFile,
    /// The outputs that the last trial wrote only in part, with the number of elements that it wrote.
    partly_written: Vec<(String, u64)>,
}

impl Trials {
    fn start(opened: &OpenedKernel) -> Option<Self> {
        let file = tempfile::Builder::new()
            .suffix(".yaml")
            .tempfile()
            .or_log("create a file for a draft's trial")?;
        let options = Options {
            device: "cpu".into(),
            gpu: opened.gpu.name.clone(),
            route: Default::default(),
            overrides: Vec::new(),
            trust: false,
            run: runner::Mode::CheckOnly.into(),
            probes: Default::default(),
        };
        Some(Self { session: Session::new(options, false), file, partly_written: Vec::new() })
    }

    /// Returns a draft that runs, with no more memory than that takes.
    fn search(&mut self, guesses: &[Draft]) -> Option<(Draft, Ending)> {
        let (draft, ending) = self.find_launch(guesses)?;
        if matches!(ending, Ending::Error(_)) {
            return Some((draft, ending));
        }
        let first_guess = guesses.last()?;
        let mut tight = draft.clone();
        for (buffer, guessed) in tight.buffers.iter_mut().zip(&first_guess.buffers) {
            (buffer.shape, buffer.margin) = (guessed.shape, guessed.margin);
        }
        tight.launch.shared = first_guess.launch.shared;
        if self.correct_sizes(&mut tight, Room::AsNeeded, SIZING_BUDGET)?.outcome() != ending.outcome() {
            return Some((draft, ending));
        }
        let mut trimmed = tight.clone();
        if sizes::trim_outputs(&mut trimmed, &self.partly_written)
            && self.run(&trimmed)?.outcome() == ending.outcome()
        {
            return Some((trimmed, ending));
        }
        Some((tight, ending))
    }

    /// Returns a draft that works or, failing that, one that is idle. If there is neither, it returns the last guess with
    /// the sizes that its own trials reached.
    fn find_launch(&mut self, guesses: &[Draft]) -> Option<(Draft, Ending)> {
        let (base, better) = guesses.split_last()?;
        let mut best = None;
        let mut tried = HashSet::from([base.to_string()]);
        let better = better.iter().filter(|guess| tried.insert(guess.to_string())).cloned().collect();
        self.try_each(better, &mut best)?;
        if matches!(best, Some((_, Ending::Worked))) {
            return best;
        }
        let mut draft = base.clone();
        let ending = self.correct_sizes(&mut draft, Room::Plenty, SIZING_BUDGET)?;
        let variations = match &ending {
            Ending::Worked => return Some((draft, ending)),
            Ending::Idle => variations::of_idle(base),
            Ending::Error(error) => variations::of_faulty(base, error),
        };
        if !matches!(best, Some((_, Ending::Idle))) {
            best = Some((draft, ending));
        }
        self.try_each(variations, &mut best)?;
        // Each gets a budget of its own, because a slow kernel would use up a shared one on the first.
        for last_resort in variations::last_resorts(base) {
            if matches!(best, Some((_, Ending::Error(_)))) {
                self.try_each(vec![last_resort], &mut best)?;
            }
        }
        best
    }

    /// Tries drafts until one works, and keeps the first of those that end best.
    fn try_each(&mut self, drafts: Vec<Draft>, best: &mut Option<(Draft, Ending)>) -> Option<()> {
        let started = Instant::now();
        for mut draft in drafts {
            let Some(time_left) = VARIATION_BUDGET.checked_sub(started.elapsed()) else { break };
            let ending = self.correct_sizes(&mut draft, Room::Plenty, time_left / 3)?;
            let worked = matches!(ending, Ending::Worked);
            if best.as_ref().is_none_or(|(_, known)| ending.outcome() > known.outcome()) {
                *best = Some((draft, ending));
            }
            if worked {
                break;
            }
        }
        Some(())
    }

    fn correct_sizes(&mut self, draft: &mut Draft, room: Room, budget: Duration) -> Option<Ending> {
        let first_block = draft.launch.block;
        let mut blocks = sizes::smaller_blocks(draft).into_iter();
        let mut run = |draft: &mut Draft| {
            if room == Room::Plenty {
                sizes::make_roomy(draft);
            }
            self.run(draft)
        };
        let mut ending = run(draft)?;
        let started = Instant::now();
        while let Ending::Error(error) = &ending {
            if !sizes::adjust(draft, error, &mut blocks) || started.elapsed() > budget {
                draft.launch.block = first_block;
                break;
            }
            ending = run(draft)?;
        }
        Some(ending)
    }

    fn run(&mut self, draft: &Draft) -> Option<Ending> {
        std::fs::write(self.file.path(), format!("{draft}timeout: {LAUNCH_TIMEOUT}\n"))
            .or_log("write a draft for its trial")?;
        let report = self.session.run(self.file.path(), Vec::new(), Instant::now(), &|_| {}).ok()?;
        if report.status <= Status::Failed {
            let (buffers, reports) =
                (&report.prepared.as_ref()?.plan.variants.first()?.buffers, &report.results.first()?.buffers);
            let partly_written = buffers.iter().zip(reports).filter(|(_, report)| report.unwritten > 0);
            self.partly_written = partly_written
                .map(|(buffer, report)| {
                    (buffer.name.to_string(), report.survey.elements.saturating_sub(report.unwritten))
                })
                .collect();
            let may_write =
                draft.buffers.iter().any(|buffer| matches!(buffer.access, Some("write" | "read_write")));
            let wrote = report.results.iter().flat_map(|result| &result.buffers).any(|buffer| buffer.changed);
            return Some(if may_write && !wrote { Ending::Idle } else { Ending::Worked });
        }
        let mut diagnostics =
            report.results.iter().flat_map(|run| &run.diagnostics).chain(&report.diagnostics);
        let error = diagnostics.find(|diagnostic| diagnostic.is_error())?;
        tracing::debug!(
            "a trial with n = {} and the block {} ended with: {error}",
            draft.n,
            draft.launch.block
        );
        Some(Ending::Error(Box::new(error.clone())))
    }
}
