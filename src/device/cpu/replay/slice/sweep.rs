//! Reads a tape's entries, the latest first, and turns each that meets a want into a node.

use super::super::checkpoints::Page;
use super::super::places::{Byte, Holder};
use super::super::recording::{Recorded, Recording};
use super::super::tape::{Entry, Step};
use super::calls::Frames;
use super::explanation::{Explanation, Origin, Part, Source};
use super::tensor_memory::{self, Wanted};
use super::wants::{InRegister, Want, Wants};
use super::{reads, writes};
use crate::bytes::little_endian;
use crate::device::cpu::memory::Memory;
use crate::device::cpu::observer::AccessKind;
use crate::device::cpu::program::{Action, RareAction, Tcgen05};
use crate::device::cpu::registers::{LANES, Mask};
use crate::device::{Command, Reach};
use crate::outcome::Moment;
use crate::trace::{Anomaly, Edge, Executed, Graph, Kind, Node, NodeId, Value};

/// A hunt follows every source that is a NaN until it has split this often, and only one of each after that.
const MAX_FORKS: usize = 256;

pub struct Sweep<'a> {
    pub recording: &'a Recording,
    reach: Reach,
    pub graph: Graph,
    pub wants: Wants,
    pub frames: Frames,
    forks: usize,
    /// This is when the earliest maker so far was executed.
    maker_time: u64,
}

/// Puts together the wants that have the same key, in the order of their keys.
fn grouped<K: Ord + Copy>(mut wants: Vec<(K, Want)>) -> Vec<(K, Vec<Want>)> {
    wants.sort_by_key(|(key, want)| (*key, want.value.bytes));
    let groups = wants.chunk_by(|(a, one), (b, other)| a == b && one.value.bytes == other.value.bytes);
    groups.map(|group| (group[0].0, group.iter().map(|(_, want)| *want).collect())).collect()
}

/// Returns what several wants of the same bytes know about them. A float is the more telling type.
fn value_of(wants: &[Want]) -> Value {
    let values = wants.iter().map(|want| want.value);
    values.max_by_key(|value| (value.bits.is_some(), value.dtype.is_float())).expect("a group has a want")
}

impl<'a> Sweep<'a> {
    /// Starts a graph of a value, which `user` uses.
    pub fn new(recording: &'a Recording, reach: Reach, value: Value, user: Option<Executed>) -> Self {
        let subject = Node { kind: Kind::Move, value, executed: user, site: None, sources: Vec::new() };
        let graph = Graph { nodes: vec![subject], maker: None };
        Self {
            recording,
            reach,
            graph,
            wants: Wants::default(),
            frames: Frames::default(),
            forks: 0,
            maker_time: u64::MAX,
        }
    }

    pub fn want_subject(
        &mut self,
        memory: &Memory,
        Source { role, value, origin }: Source,
        thread: Option<Moment>,
    ) {
        let hunted = value.anomaly().filter(|_| self.reach != Reach::Writer);
        self.want(memory, Want { user: Graph::SUBJECT, role, value, hunted }, origin, thread);
    }

    /// Ends the graph. What is still wanted of global memory becomes a leaf of this kind.
    pub fn finish(mut self, memory: &Memory, kind: &Kind) -> Graph {
        for (at, want) in self.wants.take_all(None) {
            self.add_leaf(memory, want, kind.clone(), at);
        }
        self.graph
    }

    pub fn read(&mut self, memory: &Memory, time: u64, entry: &Entry) {
        let record = match entry {
            Entry::Op(record) => record,
            Entry::Host(command) => return self.read_host_command(memory, *command),
        };
        let step = Step { time, record, launched: self.recording.launch(record.warp.cluster) };
        if record.active != 0 {
            match &step.op().action {
                Action::Call(_) | Action::Return => self.pass_cells(memory, step),
                Action::Rare(rare) if matches!(**rare, RareAction::Atomic(_)) => {
                    self.read_atomic(memory, step)
                }
                Action::Rare(rare) if let RareAction::Tcgen05(action) = &**rare => {
                    self.meet_tensor_memory(memory, step, action);
                    self.meet_registers(memory, step, record.active);
                }
                _ => {
                    self.meet_registers(memory, step, record.active);
                    self.meet_memory(memory, step, Mask::MAX);
                }
            }
        }
        if step.launched.listing.has_calls {
            self.frames.note(step);
        }
        if record.is_first {
            for (at, want) in self.wants.take_all(Some(record.warp.cluster)) {
                self.add_leaf(memory, want, Kind::Unwritten, at);
            }
            self.frames.forget(record.warp.cluster);
        }
    }

    /// Reads an atomic lane by lane, because each lane finds what the one before it left.
    fn read_atomic(&mut self, memory: &Memory, step: Step) {
        for lane in (0..LANES).rev().filter(|lane| step.record.active >> lane & 1 != 0) {
            self.meet_memory(memory, step, 1 << lane);
            self.meet_registers(memory, step, 1 << lane);
        }
    }

    fn meet_registers(&mut self, memory: &Memory, step: Step, lanes: Mask) {
        let warp = step.record.warp;
        // All results are taken first, because a source that is wanted next may be the same register.
        let mut met = Vec::new();
        for &reg in &step.listed().writes {
            let taken = self.wants.take_register(warp, reg, lanes, |lane| self.frames.depth(warp, lane));
            if !taken.is_empty() {
                met.push((
                    reg,
                    grouped(taken.iter().map(|found| ((found.lane, found.offset), found.want)).collect()),
                ));
            }
        }
        for (reg, groups) in met {
            for ((lane, offset), wants) in groups {
                let explanation = reads::explain(step, Part { reg, lane, offset, value: value_of(&wants) });
                self.add_node(memory, step, lane, &wants, explanation);
            }
        }
    }

    fn meet_memory(&mut self, memory: &Memory, step: Step, lanes: Mask) {
        for touch in step.record.accesses.iter().rev().filter(|touch| touch.kind != AccessKind::Read) {
            // Of lanes that write the same bytes, the last is the one that counts.
            for lane in (0..LANES).rev().filter(|lane| (touch.lanes & lanes) >> lane & 1 != 0) {
                let Some(start) = step.start_of(touch, lane) else { continue };
                if writes::left_memory_alone(step, touch, lane) {
                    continue;
                }
                for (offset, wants) in grouped(self.wants.take_memory(start, touch.bytes.into())) {
                    let written = writes::Written { touch, lane, start, offset, value: value_of(&wants) };
                    let (lane, explanation) = writes::explain(step, written);
                    self.add_node(memory, step, lane, &wants, explanation.at(start.plus(offset)));
                }
            }
        }
    }

    fn meet_tensor_memory(&mut self, memory: &Memory, step: Step, action: &Tcgen05) {
        // All wants are taken first, because the op may read the cells that it writes.
        let places = self.wants.in_tensor_memory(step.record.warp.cluster).into_iter();
        let all = places.flat_map(|at| self.wants.take_at(at).into_iter().map(move |want| (at, want)));
        for (at, wants) in grouped(all.collect()) {
            let wanted = Wanted::new(at, value_of(&wants));
            match wanted.and_then(|wanted| tensor_memory::explain_write(step, action, wanted)) {
                Some((lane, explanation)) => self.add_node(memory, step, lane, &wants, explanation.at(at)),
                None => {
                    for want in wants {
                        self.wants.add_memory(at, want);
                    }
                }
            }
        }
    }

    fn read_host_command(&mut self, memory: &Memory, command: usize) {
        match self.recording.commands[command] {
            Recorded::Host(Command::Fill { to, bytes, .. }) => {
                for (offset, want) in self.wants.take_memory(Byte::global(to), bytes) {
                    let kind = Kind::Given("was cleared by `zero`");
                    self.add_leaf(memory, want, kind, Some(Byte::global(to + offset)));
                }
            }
            Recorded::Host(Command::Copy { to, from, bytes }) => {
                for (offset, want) in self.wants.take_memory(Byte::global(to), bytes) {
                    self.want(memory, want, Origin::Memory(Byte::global(from + offset)), None);
                }
            }
            _ => {}
        }
    }

    fn add_node(
        &mut self,
        memory: &Memory,
        step: Step,
        lane: usize,
        wants: &[Want],
        explanation: Explanation,
    ) {
        let Explanation { mut kind, value, site, mut sources } = explanation;
        // A stack mostly holds spilled registers and the arguments of calls.
        if site.is_some_and(|at| matches!(at.holder, Holder::Local(..)))
            && matches!(kind, Kind::Load | Kind::Store)
        {
            kind = Kind::Move;
        }
        if self.reach == Reach::ValuesAndAddresses && kind != Kind::Move && site.is_some() {
            sources.extend(step.address_source(lane));
        }
        let is_followed = !matches!(kind, Kind::Unfollowed(_));
        let moment = step.moment(lane);
        let executed = Some(Executed { moment, instruction: step.listed().instruction.clone() });
        let site = site.map(|at| at.site(Some(step.launched), memory));
        let id = self.push(Node { kind, value, executed, site, sources: Vec::new() }, wants);

        let hunted = wants.iter().find_map(|want| want.hunted);
        let hunted = hunted.filter(|_| value.bits.is_none() || value.anomaly() == hunted);
        let positions = |test: &dyn Fn(Value) -> bool| {
            Vec::from_iter((0..sources.len()).filter(|&at| hunted.is_some() && test(sources[at].value)))
        };
        let mut culprits = positions(&|value| value.anomaly() == hunted);
        let suspects = positions(&|value| value.bits.is_none());
        if self.forks >= MAX_FORKS {
            // An accumulator is the last operand, and its NaN is the older.
            culprits.drain(..culprits.len().saturating_sub(1));
        }
        self.forks += culprits.len().saturating_sub(1);
        if hunted.is_some() && culprits.is_empty() && suspects.is_empty() && is_followed {
            self.note_maker(id, value.anomaly(), step.time);
        }
        let skips_others = !culprits.is_empty() && wants.iter().all(|want| want.hunted.is_some());
        for (at, Source { role, value, origin }) in sources.into_iter().enumerate() {
            let hunted = hunted.filter(|_| culprits.contains(&at) || suspects.contains(&at));
            let origin =
                if skips_others && hunted.is_none() { Origin::Leaf(Kind::Bystander) } else { origin };
            self.want(memory, Want { user: id, role, value, hunted }, origin, Some(moment));
        }
    }

    /// Adds a want. `thread` gives the warp of a register.
    pub fn want(&mut self, memory: &Memory, want: Want, origin: Origin, thread: Option<Moment>) {
        match (origin, thread) {
            (Origin::Register { reg, lane, offset }, Some(Moment { warp, .. })) => {
                let depth = self.frames.depth(warp, lane);
                self.wants.add_register(warp, reg, InRegister { lane, depth, offset, want });
            }
            (Origin::Register { .. }, None) => unreachable!("a register belongs to a thread"),
            (Origin::Memory(at), _) if self.is_never_written(at, want.value.bytes) => {
                self.add_leaf(memory, want, Kind::Initial, Some(at));
            }
            (Origin::Memory(at), _) => self.wants.add_memory(at, want),
            (Origin::Leaf(kind), _) => self.add_leaf(memory, want, kind, None),
        }
    }

    fn is_never_written(&self, at: Byte, bytes: u8) -> bool {
        let (Holder::Global(window), Some(written)) = (at.holder, &self.recording.written) else {
            return false;
        };
        Page::covering(window, at.offset..at.offset.saturating_add(bytes.into()))
            .all(|page| !written.contains(&page))
    }

    pub fn add_leaf(&mut self, memory: &Memory, want: Want, kind: Kind, at: Option<Byte>) {
        let mut value = want.value;
        if let (Kind::Initial, None, Some(Byte { holder: Holder::Global(window), offset })) =
            (&kind, value.bits, at)
        {
            let bytes = self
                .recording
                .initial
                .get(&window)
                .and_then(|all| all.get(offset as usize..)?.get(..value.bytes.into()));
            value.bits = bytes.map(little_endian);
        }
        let is_maker =
            want.hunted.is_some() && value.anomaly() == want.hunted && !matches!(kind, Kind::Unfollowed(_));
        let launched = at.and_then(|at| self.recording.find_launch(at.holder.cluster()?));
        let site = at.map(|at| at.site(launched, memory));
        let id = self.push(Node { kind, value, executed: None, site, sources: Vec::new() }, &[want]);
        if is_maker {
            // The instruction that read it says more than the value alone.
            let user = self.graph.node(want.user);
            self.note_maker(
                if user.counts() && user.kind != Kind::Store { want.user } else { id },
                want.hunted,
                0,
            );
        }
    }

    fn push(&mut self, node: Node, wants: &[Want]) -> NodeId {
        let source = self.graph.nodes.len() as NodeId;
        self.graph.nodes.push(node);
        for want in wants {
            self.graph.nodes[want.user as usize].sources.push(Edge { role: want.role, source });
        }
        source
    }

    fn note_maker(&mut self, node: NodeId, anomaly: Option<Anomaly>, time: u64) {
        if let Some(anomaly) = anomaly
            && time <= self.maker_time
        {
            self.graph.maker = Some((node, anomaly));
            self.maker_time = time;
        }
    }
}
