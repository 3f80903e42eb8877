//! Reports a cluster that is stuck. Most of its threads only wait for the one that is at fault, so each wait gets
//! a *suspicion*, and the most suspect one is named first.

use super::barrier::BARRIERS;
use super::cluster::Cluster;
use super::fault::ThreadFault;
use super::mbarrier::MbarrierStatus;
use super::{Executor, Grid, Path, State};
use crate::device::cpu::observer::Unobserved;
use crate::device::cpu::program::{Action, Mbarrier, MbarrierKind, Pc, RareAction};
use crate::device::cpu::registers::{LANES, Mask, lanes};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::text::counted;

/// A deadlock or a timeout names at most this many of the places that threads are at.
const MAX_PLACES_SHOWN: usize = 4;
/// A waiting loop's mbarrier test is looked for within this many ops of its top.
const MAX_WAIT_LOOP_OPS: usize = 32;
/// A thread counts as a producer if it would start a copy within this many ops of its wait.
const MAX_PRODUCER_OPS: usize = 128;

/// How likely a wait is to be the cause of a deadlock, from the most likely to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    /// No other thread could end the wait, even if it were free to run.
    Hopeless,
    WrongPhase,
    SplitWarp,
    TooFewArrivals,
    /// A producer waits for a stage that nothing has used yet.
    FirstPhase,
    IdleMbarrier,
    Barrier,
    Running,
}

/// What one path waits for.
struct Wait {
    suspicion: Suspicion,
    activity: String,
    /// The remedy, if this wait is the cause.
    help: Option<&'static str>,
    /// Another instruction that has a part in it.
    related: Option<(&'static str, Pc)>,
}

impl Wait {
    fn on(suspicion: Suspicion, awaited: impl std::fmt::Display) -> Self {
        Self { suspicion, activity: format!("waiting for {awaited}"), help: None, related: None }
    }

    fn running() -> Self {
        Self { suspicion: Suspicion::Running, activity: "still running".into(), help: None, related: None }
    }

    fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }
}

impl Cluster {
    /// Reports a cluster that has not finished: where its warps are, and what they wait for. A timeout lists
    /// them in order, because any of them may be making progress.
    pub fn report_stuck(&mut self, grid: &Grid, code: Code, headline: &str, help: &str) -> Failure {
        let mut waits: Vec<(Pc, Wait, Diagnostic)> = Vec::new();
        for warp in &mut self.warps {
            for path in warp.paths.iter().copied().collect::<Vec<_>>() {
                let mut executor =
                    Executor { grid, cluster: &mut self.state, warp, observer: &mut Unobserved, pc: path.pc };
                let lane = path.mask.trailing_zeros() as usize;
                let wait = executor.wait_of(path, lane);
                let pc = executor.pc;
                if waits.iter().all(|known| known.0 != pc || known.1.suspicion != wait.suspicion) {
                    let diagnostic = executor.diagnose(*ThreadFault::new(code, lane, &wait.activity));
                    waits.push((pc, wait, diagnostic));
                }
            }
        }
        if code == Code::Deadlock {
            waits.sort_by_key(|(_, wait, _)| wait.suspicion);
        }
        let mut waits = waits.into_iter().take(MAX_PLACES_SHOWN);
        let Some((_, cause, diagnostic)) = waits.next() else {
            return Failure::faulted(Diagnostic::error(code, headline).help(help));
        };
        let mut diagnostic = diagnostic.help(help);
        diagnostic.message = format!("{headline}: {}", diagnostic.message);
        if let (Code::Deadlock, Some(help)) = (code, cause.help) {
            diagnostic = diagnostic.help(help);
        }
        if let Some((label, pc)) = cause.related {
            diagnostic = diagnostic.related(label, grid.program.place(pc));
        }
        for (pc, _, other) in waits {
            diagnostic = diagnostic.related(other.message, grid.program.place(pc));
        }
        Failure::faulted(diagnostic)
    }
}

impl Executor<'_, Unobserved> {
    /// Says what a path waits for, or returns `None` if it is still running.
    pub(super) fn describe_wait(&mut self, path: Path, lane: usize) -> Option<String> {
        let wait = self.wait_of(path, lane);
        (wait.suspicion != Suspicion::Running).then_some(wait.activity)
    }

    fn wait_of(&mut self, path: Path, lane: usize) -> Wait {
        let absent = |wanted: Mask| {
            let absent: Vec<_> = lanes(wanted & self.warp.live & !path.mask).collect();
            match absent[..] {
                [] => "lanes of its warp that give another member mask".into(),
                [lane] => format!("lane {lane} of its warp"),
                [first, ..] => format!("{} lanes of its warp, from lane {first}", absent.len()),
            }
        };
        match path.state {
            State::Converging => Wait::on(Suspicion::SplitWarp, absent(Mask::MAX))
                .help("this instruction is `.aligned`, so all the lanes of a warp must reach the same one"),
            State::AwaitingMembers => {
                Wait::on(Suspicion::SplitWarp, absent(self.warp.exchange.members[lane]))
            }
            State::AtClusterBarrier => Wait::on(Suspicion::Barrier, "the rest of its cluster"),
            State::AtBarrier => self.barrier_wait(),
            State::Ready
                if let Action::Allocation(allocation) = &self.grid.program.ops[path.pc as usize].action =>
            {
                Wait::on(Suspicion::Hopeless, self.describe_allocation(allocation))
            }
            State::Ready | State::Yielded => self.mbarrier_wait(lane).unwrap_or_else(Wait::running),
        }
    }

    fn barrier_wait(&self) -> Wait {
        let barriers = self.cluster.blocks[self.warp.rank as usize].barriers.iter().enumerate();
        let mut held = barriers.filter(|(_, barrier)| barrier.waiting >> self.warp.index_in_block & 1 != 0);
        let Some((id, barrier)) = held.next() else { return Wait::running() };
        let name = if id < BARRIERS { format!("barrier {id}") } else { "`wgmma.wait_group`".into() };
        let awaited =
            format!("{name}, which {} of {} threads have reached", barrier.arrived, barrier.expected);
        if barrier.expected > self.grid.shape.warps_per_block() * LANES as u32 {
            return Wait::on(Suspicion::Hopeless, awaited)
                .help("the barrier counts more threads than the block has");
        }
        Wait::on(Suspicion::Barrier, awaited)
    }

    /// Describes the wait of a path that spins on an mbarrier. Such a path stands at the top of its loop, so this
    /// also moves `pc` on to the test.
    fn mbarrier_wait(&mut self, lane: usize) -> Option<Wait> {
        if !self.warp.spin.awaits_mbarrier {
            return None;
        }
        let ops = &self.grid.program.ops[self.pc as usize..];
        for (op, pc) in ops.iter().zip(self.pc..).take(MAX_WAIT_LOOP_OPS) {
            if let Action::Rare(rare) = &op.action
                && let RareAction::Mbarrier(test @ Mbarrier { kind: MbarrierKind::Test { .. }, .. }) = &**rare
            {
                self.pc = pc;
                return Some(explain_mbarrier(&self.mbarrier_status(test, lane)?, self.is_producer()));
            }
        }
        None
    }

    /// Returns whether the code after the current wait starts a copy before it waits for another mbarrier.
    fn is_producer(&self) -> bool {
        for op in self.grid.program.ops[self.pc as usize + 1..].iter().take(MAX_PRODUCER_OPS) {
            let Action::Rare(rare) = &op.action else { continue };
            match &**rare {
                RareAction::Copy(_) | RareAction::TensorCopy(_) => return true,
                RareAction::Matrix(_)
                | RareAction::Mbarrier(Mbarrier { kind: MbarrierKind::Test { .. }, .. }) => {
                    return false;
                }
                _ => {}
            }
        }
        false
    }
}

/// Works out why an mbarrier's phase does not complete.
fn explain_mbarrier(status: &MbarrierStatus, is_producer: bool) -> Wait {
    let MbarrierStatus { pending, expected, history } = *status;
    let (announced, delivered) = (history.announced, history.delivered);
    let lacks = format!("an mbarrier that lacks {pending} of {expected} arrivals");
    let initialised = Some(("the mbarrier is initialised here", history.init));
    if pending == 0 {
        let awaited = format!(
            "an mbarrier that has all its arrivals, but expects {} and has received {delivered}",
            counted(announced, "byte")
        );
        let help = if announced > delivered {
            "a copy is missing, or `expect_tx` announces more bytes than the copies deliver; \
             a tensor copy delivers its whole box"
        } else {
            "`expect_tx` must announce the bytes of all the copies that signal this phase"
        };
        let related = history.last_expect.map(|pc| ("the bytes are announced here", pc));
        Wait { related, ..Wait::on(Suspicion::Hopeless, awaited).help(help) }
    } else if history.phases > 0 && !history.is_last_phase_seen {
        let awaited = format!(
            "the wrong phase: phase {} of its mbarrier is complete and no thread has seen that, \
             but this waits for phase {}",
            history.phases - 1,
            history.phases
        );
        Wait::on(Suspicion::WrongPhase, awaited)
            .help("wait with parity 0 for an mbarrier's first phase, and flip the parity after each phase")
    } else if pending < expected {
        let help = "the count given to `mbarrier.init` must equal the arrivals that each phase gets";
        Wait { related: initialised, ..Wait::on(Suspicion::TooFewArrivals, lacks).help(help) }
    } else if history.phases == 0 && is_producer {
        Wait::on(Suspicion::FirstPhase, "the first phase of an mbarrier at which nothing has arrived").help(
            "a producer's first wait for an empty stage must pass at once: start it with parity 1, \
             or have the consumers arrive first",
        )
    } else {
        let help =
            "no thread arrives in this phase: check that as many phases are signalled as are waited for";
        let awaited = format!("{lacks} in phase {}", history.phases);
        Wait { related: initialised, ..Wait::on(Suspicion::IdleMbarrier, awaited).help(help) }
    }
}
