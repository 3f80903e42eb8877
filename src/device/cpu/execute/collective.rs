//! Executes the *collectives*: shuffles, votes and the other instructions that wait for the lanes in a member
//! mask.
//!
//! Each lane leaves its value in the warp's *exchange*. It takes its result when all its members have
//! arrived, at this instruction or at another of the same kind.

use std::mem::{Discriminant, discriminant};

use super::fault::{ExecResult, ThreadFault};
use super::{Executor, Path, State};
use crate::device::cpu::observer::{Event, Observer, Shuffled};
use crate::device::cpu::program::{
    Action, Class, Collective, CollectiveKind, OpKind, Pc, Reg, Shuffle, Vote,
};
use crate::device::cpu::registers::{LANES, Mask, Registers, lanes};
use crate::device::cpu::rows;
use crate::diagnostic::Code;

/// What each lane of a warp brought to its latest collective. A 64-bit value is split into `low` and `high`.
#[derive(Clone, Default)]
pub struct Exchange {
    low: [u32; LANES],
    high: [u32; LANES],
    pub predicates: Mask,
    pub members: [Mask; LANES],
    /// What each waiting lane waits in.
    kinds: [Option<Rendezvous>; LANES],
}

/// What must be equal in two waiting lanes for their instructions to pair up.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Rendezvous {
    kind: Discriminant<CollectiveKind>,
    barrier: Option<u64>,
}

impl Exchange {
    /// Copies the active lanes' values and member masks into the exchange. An op with no member mask takes
    /// the active lanes as its members.
    #[inline(always)]
    fn deposit(&mut self, collective: &Collective, registers: &Registers, active: Mask) {
        let keep = |row: &mut [u32; LANES], values: &[u32; LANES]| rows::copy_lanes(row, values, active);
        keep(
            &mut self.members,
            collective.members.map_or(&[active; LANES], |members| registers.narrow(members.slot)),
        );
        let Reg { slot, class } = collective.value;
        match class {
            Class::Pred => self.predicates = self.predicates & !active | registers.predicate(slot) & active,
            Class::Narrow => keep(&mut self.low, registers.narrow(slot)),
            Class::Wide => {
                keep(&mut self.low, &registers.wide(slot).map(|value| value as u32));
                keep(&mut self.high, &registers.wide(slot).map(|value| (value >> 32) as u32));
            }
        }
    }

    /// Returns those lanes of `among` for which `test` holds.
    #[inline(always)]
    fn select(among: Mask, test: impl Fn(usize) -> bool) -> Mask {
        (0..LANES).fold(0, |found, lane| found | Mask::from(test(lane)) << lane) & among
    }
}

/// Returns the result of a vote among the lanes of `group`.
fn vote(vote: Vote, predicates: Mask, group: Mask) -> u32 {
    match vote {
        Vote::All => (predicates & group == group).into(),
        Vote::Any => (predicates & group != 0).into(),
        Vote::Uniform => (predicates & group == 0 || predicates & group == group).into(),
        Vote::Ballot => predicates & group,
        Vote::Count => (predicates & group).count_ones(),
    }
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    /// Deposits the active lanes' values. If all their members are among them, it completes the collective
    /// and returns `true`.
    #[inline(never)]
    pub(super) fn try_complete_collective(&mut self, collective: &Collective, active: Mask) -> bool {
        let warp = &mut *self.warp;
        warp.exchange.deposit(collective, &warp.registers, active);
        let absent = warp.live & !active;
        // A barrier waits for other warps too, so it never completes here.
        let completes = !matches!(collective.kind, CollectiveKind::Barrier { .. })
            && active & lanes_outside(&warp.exchange.members) == 0
            && (absent == 0
                || Exchange::select(active, |lane| warp.exchange.members[lane] & absent != 0) == 0);
        if completes {
            self.deliver(collective, active, active);
        }
        completes
    }

    /// Makes a path wait in a collective that `try_complete_collective` could not complete.
    pub(super) fn wait_for_members(&mut self, collective: &Collective, path: Path) -> ExecResult {
        if let Some(lane) = lanes(path.mask & lanes_outside(&self.warp.exchange.members)).next() {
            let members = self.warp.exchange.members[lane];
            let message = format!("lane {lane} is not in its own member mask, {members:#010x}");
            return Err(ThreadFault::new(Code::InvalidSynchronization, lane, message)
                .help("only the lanes that the mask names may run this instruction"));
        }
        if path.mask == self.warp.live {
            self.warp.spin.converged();
            return self.complete_path(collective, path, path.mask, true);
        }
        for lane in lanes(path.mask) {
            let barrier = match collective.kind {
                CollectiveKind::Barrier { id: Some(id), .. } => Some(id.get(&self.warp.registers, lane)),
                _ => None,
            };
            self.warp.exchange.kinds[lane] =
                Some(Rendezvous { kind: discriminant(&collective.kind), barrier });
        }
        self.warp.paths.insert(Path { state: State::AwaitingMembers, ..path });
        self.release_waiting_lanes()
    }

    /// Resumes the waiting lanes whose members have all arrived or exited. Lanes that name the same live
    /// members and wait in the same kind of collective form a group, which is complete once it includes all
    /// those members.
    pub(super) fn release_waiting_lanes(&mut self) -> ExecResult {
        let live = self.warp.live;
        if self.warp.paths.iter().any(|path| path.state == State::Converging && path.mask == live)
            && let Some(path) = self.warp.paths.take(State::Converging, live)
        {
            self.notify(Event::WarpSync(Mask::MAX));
            self.warp.paths.insert(path.resumed());
        }
        let mut waiting = self.warp.paths.lanes(State::AwaitingMembers);
        while let Some(first) = lanes(waiting).next() {
            let Exchange { members, kinds, .. } = &self.warp.exchange;
            let wanted = members[first] & live;
            let group = Exchange::select(waiting, |lane| {
                members[lane] & live == wanted && kinds[lane] == kinds[first]
            });
            waiting &= !group;
            if wanted & !group == 0 && matches!(kinds[first], Some(Rendezvous { barrier: Some(_), .. })) {
                self.check_alignment(group)?;
            }
            let mut is_first_path = true;
            while wanted & !group == 0
                && let Some(path) = self.warp.paths.take(State::AwaitingMembers, group)
                && let Action::Collective(collective) = &self.grid.program.ops[path.pc as usize].action
            {
                self.pc = path.pc;
                self.complete_path(collective, path, group, std::mem::take(&mut is_first_path))?;
            }
        }
        Ok(())
    }

    /// Fails if the lanes of `group` wait in different barrier instructions, and one of those is aligned.
    fn check_alignment(&mut self, group: Mask) -> ExecResult {
        let origins = &self.grid.program.origins;
        let is_aligned = |pc: Pc| origins[pc as usize].semantics.kind == OpKind::AlignedBarrier;
        let paths = self.warp.paths.iter().filter(|path| path.mask & group != 0);
        let mut paths: Vec<Path> = paths.copied().collect();
        paths.sort_by_key(|path| (!is_aligned(path.pc), path.pc));
        let Some(other) = paths.iter().find(|other| other.pc != paths[0].pc) else { return Ok(()) };
        if !is_aligned(paths[0].pc) {
            return Ok(());
        }
        let (lane, other_lane) = (paths[0].mask.trailing_zeros(), other.mask.trailing_zeros());
        let message = format!(
            "lanes of one warp wait at different barriers, which can hang a GPU: lane {other_lane} is at {}, \
             and lane {lane} is here",
            self.grid.program.describe(other.pc)
        );
        self.pc = paths[0].pc;
        Err(ThreadFault::new(Code::InvalidSynchronization, lane as usize, message)
            .help(
                "all the threads of a warp must reach the same `__syncthreads()`: move it out of the branch",
            )
            .related("the other barrier", other.pc))
    }

    /// Completes the collective for one path of the lanes that have `arrived`. At a barrier, the first path
    /// arrives for the whole warp.
    fn complete_path(
        &mut self,
        collective: &Collective,
        path: Path,
        arrived: Mask,
        is_first_path: bool,
    ) -> ExecResult {
        let CollectiveKind::Barrier { id, threads, waits, .. } = collective.kind else {
            self.deliver(collective, path.mask, arrived);
            self.warp.paths.insert(path.resumed());
            return Ok(());
        };
        self.warp.paths.insert(if waits { Path { state: State::AtBarrier, ..path } } else { path.resumed() });
        let lane = path.mask.trailing_zeros() as usize;
        let value = |reg: Reg| reg.get(&self.warp.registers, lane) as u32;
        if is_first_path {
            self.arrive_at_barrier(lane, id.map(value), threads.map(value), waits)
        } else {
            Ok(())
        }
    }

    /// Gives results to the `receivers`, from the values of the lanes that have `arrived`. Lanes may name
    /// different member masks, so each iteration serves those that share one.
    fn deliver(&mut self, collective: &Collective, mut receivers: Mask, arrived: Mask) {
        let Collective { kind, result, predicate_result, .. } = *collective;
        while let Some(first) = lanes(receivers).next() {
            let registers = &mut self.warp.registers;
            let Exchange { low, high, members, predicates, .. } = &self.warp.exchange;
            let same_members = receivers & rows::lanes_equal(members, members[first]);
            let group = members[first] & arrived;
            let exited_members = members[first] & !self.warp.live;
            let is_wide = collective.value.class == Class::Wide;
            // This gives the lanes of the group whose value equals that of lane `to`.
            let matching = |to: usize| {
                group
                    & rows::lanes_equal(low, low[to])
                    & if is_wide { rows::lanes_equal(high, high[to]) } else { group }
            };
            match kind {
                CollectiveKind::Sync | CollectiveKind::Barrier { .. } => {}
                CollectiveKind::Shuffle { mode, lane, clamp } => {
                    // Each value is at first the number of the lane to read, and then what that lane offers.
                    let mut values = [0; LANES];
                    let in_range =
                        shuffle(mode, registers.narrow(lane.slot), registers.narrow(clamp.slot), &mut values);
                    let shuffled =
                        Shuffled { pc: self.pc, receivers: same_members, sources: &values, members: group };
                    self.observer.shuffle(self.warp.index_in_cluster, &shuffled);
                    // A lane that has not arrived is read as zero.
                    let mut offered = *low;
                    rows::fill_inactive(&mut offered, arrived, 0);
                    for value in &mut values {
                        *value = offered[*value as usize % LANES];
                    }
                    rows::copy_lanes(registers.narrow_mut(result.slot), &values, same_members);
                    registers.set_predicate(predicate_result, in_range, same_members);
                }
                CollectiveKind::Vote(mode) => {
                    result.fill(registers, vote(mode, *predicates, group).into(), same_members)
                }
                CollectiveKind::MatchAny => {
                    for lane in lanes(same_members) {
                        result.set(registers, lane, matching(lane).into());
                    }
                }
                CollectiveKind::MatchAll => {
                    let all = if matching(first) == group { Mask::MAX } else { 0 };
                    result.fill(registers, (group & all).into(), same_members);
                    registers.set_predicate(predicate_result, all, same_members);
                }
                CollectiveKind::Reduce(reduction) => {
                    let total = reduction.of(lanes(group).map(|lane| low[lane]));
                    result.fill(registers, total.into(), same_members);
                }
                CollectiveKind::Elect => {
                    result.fill(registers, group.trailing_zeros().into(), same_members);
                    registers.set_predicate(predicate_result, 1 << group.trailing_zeros(), same_members);
                }
            }
            self.notify(Event::WarpSync(group | exited_members));
            receivers &= !same_members;
        }
    }
}

/// Returns the lane that `lane` reads in a shuffle with these operands.
pub fn shuffled_lane(mode: Shuffle, lane: usize, operand: u32, clamp: u32) -> usize {
    let mut sources = [0; LANES];
    shuffle(mode, &[operand; LANES], &[clamp; LANES], &mut sources);
    sources[lane] as usize
}

rows::vectorised! {
    /// Returns the lanes whose member mask leaves them out.
    fn lanes_outside(members: &[Mask; LANES]) -> Mask {
        (0..LANES).fold(0, |outside, lane| outside | !members[lane] & 1 << lane)
    }
}

rows::vectorised! {
    /// Finds the lane that each lane reads, and returns the lanes for which that was in range.
    fn shuffle(mode: Shuffle, operands: &[u32; LANES], clamps: &[u32; LANES], sources: &mut [u32; LANES]) -> Mask {
        // The mode is turned into masks, so that the loop has no branches and vectorises.
        let all_if = |wanted: Shuffle| -i32::from(mode == wanted);
        let [up, down, butterfly, indexed] = [Shuffle::Up, Shuffle::Down, Shuffle::Butterfly, Shuffle::Index].map(all_if);
        let mut in_range = 0;
        for index in 0..LANES {
            let lane = index as i32;
            let operand = operands[index] as i32 & 31;
            let clamp = clamps[index] as i32;
            // PTX packs two fields into the clamp operand: the last lane in bits 0 to 4, and in bits 8 to 12
            // a mask of the lane bits that select a segment of the warp.
            let segment = clamp >> 8 & 31;
            let bound = lane & segment | clamp & 31 & !segment;
            let source = (lane - operand) & up
                | (lane + operand) & down
                | (lane ^ operand) & butterfly
                | (lane & segment | operand & !segment) & indexed;
            // The bound is a minimum for `.up` and a maximum otherwise. Inverting both sides reverses the
            // test.
            let valid = (source ^ up) <= (bound ^ up);
            sources[index] = if valid { source } else { lane } as u32;
            in_range |= Mask::from(valid) << index;
        }
        in_range
    }
}
