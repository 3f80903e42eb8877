//! Executes the warps of a cluster. This file has the interpreter's loop, and each submodule adds a family of
//! instructions.
//!
//! A *path* is a group of a warp's lanes that are at the same op. A warp runs for a *turn*: until it waits,
//! ends, has used up its budget or is pre-empted. A *round* gives a turn to each warp of a cluster that can
//! use one.
//!
//! - An *op* is one decoded instruction, and a `Pc` is its position in the program.
//! - A block's *rank* is its index within its cluster.
//! - As in PTX, a *strong* access is one that is volatile, atomic, relaxed, acquiring or releasing, and any
//!   other is *weak*.
//! - A *row* is one value for each of the 32 lanes. A *narrow* register has up to 32 bits, and a *wide* one
//!   has 64.

mod access;
mod atomic;
mod barrier;
mod call;
mod cluster;
mod collective;
mod copy;
mod deadlock;
mod extent;
mod external;
mod fault;
mod heap;
mod host_memory;
mod inspect;
mod launch_control;
mod matrix;
mod mbarrier;
mod order;
mod paths;
mod printf;
mod spin;
mod tcgen05;
mod tcgen05_allocation;
mod tcgen05_mma;
mod tensor;
mod texture;
mod transfer;
mod words;

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use parking_lot::Mutex;

use self::access::CheckedAccess;
pub use self::barrier::{ALL_BARRIERS, BARRIERS};
pub use self::cluster::{Cluster, RoundOutcome};
pub use self::collective::shuffled_lane;
use self::fault::{ExecResult, ThreadFault};
pub use self::heap::Heap;
pub use self::inspect::PathView;
pub use self::launch_control::Response;
pub use self::mbarrier::pending_count;
pub use self::order::{InOrder, Shuffler, WarpOrder};
use self::paths::State;
pub use self::paths::{Path, Paths};
pub use self::printf::PrintfOutput;
use self::spin::{Poll, SpinDetector};
use super::memory::Memory;
use super::observer::{Event, Observer};
use super::program::{Action, Op, Pc, Program, RareAction};
use super::registers::{Mask, Registers, lanes};
use super::shared::SharedLayout;
use super::special::LaunchShape;
use crate::diagnostic::Code;

/// The number of consecutive warps that execute a `wgmma` together.
pub const WARPS_PER_WARPGROUP: u32 = 4;

/// One launch, as all its threads see it.
pub struct Grid<'a> {
    pub program: &'a Program,
    pub memory: &'a Memory,
    pub heap: &'a Mutex<Heap>,
    pub printed: &'a Mutex<PrintfOutput>,
    pub params: &'a [u8],
    pub shape: LaunchShape,
    pub layout: &'a SharedLayout,
    /// The instant from which the clock registers count.
    pub epoch: Instant,
}

/// The state of one warp.
#[derive(Clone, Default)]
struct Warp {
    registers: Registers,
    /// The lanes that have not exited. Each is in one of `paths`, except while it runs.
    live: Mask,
    paths: Paths,
    spin: SpinDetector,
    stack: call::Stack,
    exchange: collective::Exchange,
    /// The rank of the warp's block.
    rank: u32,
    index_in_block: u32,
    index_in_cluster: u32,
}

/// What a warp works with during its turn.
struct Executor<'a, O: ?Sized> {
    grid: &'a Grid<'a>,
    cluster: &'a mut cluster::ClusterState,
    warp: &'a mut Warp,
    observer: &'a mut O,
    /// The position of the op being executed.
    pc: Pc,
}

/// Whether a warp keeps running after a branch or a call, or gives way to the cluster's other warps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Continues,
    Ends,
}

impl<O: Observer + ?Sized> Executor<'_, O> {
    /// Runs the warp's paths until none can run or the turn ends. `checked` is scratch space for loads and
    /// stores.
    ///
    /// The inner loop executes the ops after which all the lanes of the path are still together. It stops at
    /// `reconvergence_pc`, where the path catches up with another one and the two merge.
    #[inline(never)]
    fn run_turn(&mut self, order: &mut impl WarpOrder, checked: &mut CheckedAccess) -> ExecResult {
        let ops = &self.grid.program.ops[..];
        'paths: while let Some((mut path, reconvergence_pc)) = order.take_path(&mut self.warp.paths, ops) {
            while path.pc < reconvergence_pc {
                let op = &ops[path.pc as usize];
                if order.preempts(op) {
                    self.warp.paths.insert(path);
                    return Ok(());
                }
                let active = path.mask & self.warp.registers.predicate(op.guard);
                self.observer.instruction(
                    self.warp.index_in_cluster,
                    path.pc,
                    path.mask,
                    active,
                    &self.warp.registers,
                );
                self.pc = path.pc;
                path.pc += 1;
                match &op.action {
                    _ if active == 0 => {}
                    Action::Alu(run, slots) => run(&mut self.warp.registers, slots, active),
                    // These two guards do the access, and fall through to the general case if they cannot.
                    Action::Load(load)
                        if load.is_word && active == Mask::MAX && self.try_load_words(load) => {}
                    Action::Store(store)
                        if store.is_word && active == Mask::MAX && self.try_store_words(store) => {}
                    Action::Load(load) => self.load(load, active, checked)?,
                    Action::Store(store) => self.store(store, active, checked)?,
                    &Action::Branch(target) if active == path.mask => {
                        path.pc = target;
                        // A branch backwards ends an iteration of a loop.
                        if target <= self.pc && self.warp.spin.needs_inspection(self.warp.paths.is_empty()) {
                            if self.end_iteration(path) == Turn::Ends {
                                return Ok(());
                            }
                            continue 'paths;
                        }
                    }
                    Action::Rare(rare) => self.execute_rare(rare, active)?,
                    Action::Collective(collective) if self.try_complete_collective(collective, active) => {}
                    Action::Converge if active == self.warp.live => self.notify(Event::WarpSync(Mask::MAX)),
                    _ => {
                        // The lanes whose guard is false go on to the next op as a path of their own.
                        self.warp.paths.insert(Path { mask: path.mask & !active, ..path });
                        if self.execute_control(op, Path { pc: self.pc, mask: active, ..path })? == Turn::Ends
                        {
                            return Ok(());
                        }
                        continue 'paths;
                    }
                }
            }
            self.warp.paths.insert(path);
        }
        Ok(())
    }

    /// Executes an op that splits, stops or moves the lanes of `path`.
    fn execute_control(&mut self, op: &Op, path: Path) -> ExecResult<Turn> {
        match &op.action {
            &Action::Branch(target) => return Ok(self.jump(path, target)),
            Action::BranchTable(index, targets) => {
                let mut turn = Turn::Continues;
                for lane in lanes(path.mask) {
                    let index = index.get(&self.warp.registers, lane) as usize;
                    let Some(&target) = targets.get(index) else {
                        let message = format!("branch to target {index} of {}", targets.len());
                        return Err(ThreadFault::new(Code::KernelFault, lane, message));
                    };
                    if self.jump(Path { mask: 1 << lane, ..path }, target) == Turn::Ends {
                        turn = Turn::Ends;
                    }
                }
                return Ok(turn);
            }
            Action::Call(call) => {
                self.call(call, path)?;
                if self.warp.spin.spend_budget() {
                    return Ok(Turn::Ends);
                }
            }
            Action::Return => self.return_from_call(path),
            Action::Exit => self.exit(path.mask)?,
            Action::Collective(collective) => self.wait_for_members(collective, path)?,
            Action::Converge => {
                self.warp.paths.insert(Path { state: State::Converging, ..path });
                self.release_waiting_lanes()?;
            }
            Action::Pause => {
                self.warp.paths.insert(Path { pc: path.pc + 1, ..path });
                return Ok(Turn::Ends);
            }
            Action::ClusterWait => {
                self.warp.paths.insert(Path { state: State::AtClusterBarrier, ..path });
                self.leave_cluster_barrier();
            }
            Action::Allocation(allocation) => return self.change_allocation(allocation, path),
            Action::Alu(..) | Action::Load(_) | Action::Store(_) | Action::Rare(_) => {
                unreachable!("`run_turn` executes these itself")
            }
        }
        Ok(Turn::Continues)
    }

    /// Moves a path that has split off to `target`. A jump backwards ends an iteration of a loop.
    fn jump(&mut self, from: Path, target: Pc) -> Turn {
        let path = Path { pc: target, ..from };
        let is_only_path = false;
        if target <= from.pc && self.warp.spin.needs_inspection(is_only_path) {
            return self.end_iteration(path);
        }
        self.warp.paths.insert(path);
        Turn::Continues
    }

    /// Puts back a path that has completed an iteration of a loop, and decides whether the warp goes on.
    fn end_iteration(&mut self, path: Path) -> Turn {
        let verdict = self.warp.spin.end_iteration(self.warp.paths.is_empty());
        let state = if verdict.yields_to_other_paths { State::Yielded } else { State::Ready };
        self.warp.paths.insert(Path { state, ..path });
        if verdict.ends_turn { Turn::Ends } else { Turn::Continues }
    }

    /// Executes an op that is kept out of the loop in `run_turn`, so that the loop stays small.
    #[inline(never)]
    fn execute_rare(&mut self, rare: &RareAction, active: Mask) -> ExecResult {
        let registers = &mut self.warp.registers;
        match *rare {
            RareAction::Nothing => {}
            RareAction::Trap => {
                return Err(ThreadFault::new(Code::Trap, active.trailing_zeros() as usize, "trap"));
            }
            RareAction::RequireWholeWarp => self.require_whole_warp(active, "a matrix instruction")?,
            RareAction::ActiveMask(result) => result.fill(registers, active.into(), active),
            RareAction::Clock { result, rate, shift } => {
                let wall_clock = || self.grid.epoch.elapsed().as_nanos() as u64;
                let ticks = (self.observer.nanoseconds().unwrap_or_else(wall_clock) as f64 * rate) as u64;
                result.fill(registers, ticks >> shift, active);
                self.warp.spin.poll(Poll::SharedOrClock, spin::CLOCK_ADDRESS);
            }
            RareAction::Fence(_) => {
                fence(Ordering::SeqCst);
                self.notify(Event::Fence);
            }
            RareAction::Atomic(ref atomic) => self.atomic(atomic, active)?,
            RareAction::Mbarrier(ref mbarrier) => self.mbarrier(mbarrier, active)?,
            RareAction::ClusterArrive => self.arrive_at_cluster_barrier(active),
            RareAction::Copy(ref copy) => self.copy(copy, active)?,
            RareAction::TensorCopy(ref copy) => {
                for lane in lanes(active) {
                    self.tensor_copy(copy, lane)?;
                }
            }
            RareAction::CopyTensorMap { ref to, ref from } => {
                self.copy_tensor_map(to, from, active.trailing_zeros() as usize)?
            }
            RareAction::Texture(ref action) => self.texture(action, active)?,
            RareAction::Matrix(ref matrix) => self.matrix(matrix, active)?,
            RareAction::Tcgen05(ref action) => self.tcgen05(action, active)?,
            RareAction::TryCancel { ref response, ref mbarrier, multicast } => {
                for lane in lanes(active) {
                    self.try_cancel(response, mbarrier, multicast, lane)?;
                }
            }
            RareAction::Commit(queue) => self.notify(Event::Commit(queue)),
            RareAction::Wait(queue, pending) => self.notify(Event::Wait(queue, pending)),
            RareAction::Alloca { result, bytes, align } => self.alloca(result, bytes, align, active)?,
            RareAction::StackSave(result) => self.warp.stack.save(result, registers, active),
            RareAction::StackRestore(saved) => self.warp.stack.restore(saved, registers, active),
        }
        Ok(())
    }

    #[inline(always)]
    fn notify(&mut self, event: Event) {
        self.observer.event(self.warp.index_in_cluster, event);
    }

    #[inline(always)]
    fn notify_in_lanes(&mut self, lanes: Mask, event: Event) {
        self.observer.event_in_lanes(self.warp.index_in_cluster, lanes, event);
    }
}
