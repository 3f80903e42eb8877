//! Says in words what one node did, and what many nodes depend on.

use std::collections::{BTreeMap, BTreeSet};

use super::{Arrays, Edge, Graph, Kind, Node, NodeId, Role, Site, Value, slices};
use crate::outcome::{Elements, RowKind};
use crate::text::counted;

/// An operation's operands are written out if it has at most this many.
pub const MAX_OPERANDS: usize = 4;
/// A row that stands for many nodes names at most this many kinds of instruction, and this many inputs.
const MAX_NAMED: usize = 3;
/// The lanes and the columns of a block's tensor memory.
const TENSOR_MEMORY_SHAPE: [u64; 2] = [128, 512];

pub struct Wording<'a> {
    pub graph: &'a Graph,
    pub arrays: &'a Arrays<'a>,
}

/// Returns whether an operation's own row says all that there is to say about this operand.
pub fn is_written_inline(node: &Node) -> bool {
    matches!(node.kind, Kind::Constant | Kind::Named(_) | Kind::Bystander)
}

impl Wording<'_> {
    /// Writes a value that was used at a time, or `?` if it is not known. A pointer is written as the element it points to.
    pub fn show(&self, value: Value, time: u64) -> String {
        if let Some(address) = value.bits
            && value.bytes == 8
            && !value.dtype.is_float()
            && let Some(element) = self.arrays.name_at(address, time)
        {
            return format!("&{element}");
        }
        value.number().map_or("?".into(), |number| value.dtype.show(number))
    }

    /// Describes a node, and returns those of its sources that need rows of their own.
    pub fn describe(&self, id: NodeId) -> (RowKind, String, Vec<Edge>) {
        let node = self.graph.node(id);
        let mut sources = self.graph.sources(id);
        let mnemonic = node.executed.as_ref().map_or("", |at| &at.instruction.mnemonic);
        let site = self.site(node);
        let (kind, text) = match &node.kind {
            Kind::Operation | Kind::Update => {
                let target = if site.is_empty() { site } else { format!(" on {site}") };
                (
                    RowKind::Operation,
                    format!("{mnemonic}{}{target}", self.operands(&mut sources, node.time())),
                )
            }
            Kind::Load => match self.take_initial(&mut sources) {
                Some((kind, text)) => (kind, format!("load {text}")),
                None => (RowKind::Transfer, format!("load {site}")),
            },
            Kind::Copy => match self.take_initial(&mut sources) {
                Some((kind, text)) => (kind, format!("copy to {site} from {text}")),
                None => {
                    let from = sources.first().map(|edge| self.site(self.graph.node(edge.source)));
                    let from = from.filter(|from| !from.is_empty()).map(|from| format!(" from {from}"));
                    (RowKind::Transfer, format!("copy to {site}{}", from.unwrap_or_default()))
                }
            },
            Kind::Store => (RowKind::Transfer, format!("store {site}")),
            Kind::Shuffle(lane) => (RowKind::Transfer, format!("shuffle from lane {lane}")),
            Kind::Move => (RowKind::Transfer, mnemonic.into()),
            Kind::Initial if !self.is_unwritten(node) => (RowKind::Input, format!("{site}, an input")),
            Kind::Initial | Kind::Unwritten => {
                let site = if site.is_empty() { "a register" } else { &site };
                (RowKind::Unwritten, format!("{site}, which nothing had written"))
            }
            Kind::Constant => (RowKind::Input, "a constant".into()),
            Kind::Named(name) => (RowKind::Input, name.to_string()),
            Kind::Given(why) => (RowKind::Input, [&site, *why].join(" ").trim().into()),
            Kind::Unfollowed(why) => (
                RowKind::Unfollowed,
                format!("{mnemonic} {site} (not followed: {why})").trim().replace("  ", " "),
            ),
            Kind::Bystander => (RowKind::Unfollowed, "(not followed: it is finite)".into()),
        };
        (kind, text, sources)
    }

    /// Writes an operation's operands, and removes from `sources` those that need no more.
    fn operands(&self, sources: &mut Vec<Edge>, time: u64) -> String {
        let operands = sources.iter().filter(|edge| edge.role != Role::Address);
        let operands: Vec<&Node> = operands.map(|edge| self.graph.node(edge.source)).collect();
        if operands.len() > MAX_OPERANDS {
            return format!(" of {} values", operands.len());
        }
        sources.retain(|edge| !is_written_inline(self.graph.node(edge.source)));
        let written = operands.iter().map(|operand| match &operand.kind {
            Kind::Named(name) => format!("{name} = {}", self.show(operand.value, time)),
            _ => self.show(operand.value, time),
        });
        format!("({})", written.collect::<Vec<_>>().join(", "))
    }

    /// If a transfer's one source is memory that no thread wrote, removes that source and describes it.
    fn take_initial(&self, sources: &mut Vec<Edge>) -> Option<(RowKind, String)> {
        let mut values = sources.iter().filter(|edge| edge.role != Role::Address);
        let (only, None) = (values.next()?.source, values.next()) else { return None };
        if !matches!(self.graph.node(only).kind, Kind::Initial | Kind::Unwritten) {
            return None;
        }
        sources.retain(|edge| edge.role == Role::Address);
        let (kind, text, _) = self.describe(only);
        Some((kind, text))
    }

    fn is_unwritten(&self, node: &Node) -> bool {
        match node.site {
            Some(Site::Buffer(address)) if node.kind == Kind::Initial => {
                self.arrays.element_at(address, 0).is_some_and(|(buffer, _)| self.arrays.lacks_init(buffer))
            }
            _ => node.kind == Kind::Unwritten,
        }
    }

    /// Names the memory that holds a node's value, or returns no text if it is in a register.
    fn site(&self, node: &Node) -> String {
        let Some((name, shape, indices)) = self.elements(node) else { return String::new() };
        slices::describe(&name, &shape, &indices)
    }

    /// Returns the name and the shape of the memory that holds a node's value, and the elements that it covers.
    fn elements(&self, node: &Node) -> Option<(String, Vec<u64>, Vec<u64>)> {
        let bytes = u64::from(node.value.bytes);
        match node.site.as_ref()? {
            Site::Variable(name, offset) => Some((name.to_string(), Vec::new(), vec![offset / bytes])),
            Site::TensorMemory { lane, column } => Some((
                "tensor memory".into(),
                TENSOR_MEMORY_SHAPE.into(),
                vec![lane * TENSOR_MEMORY_SHAPE[1] + column],
            )),
            Site::Buffer(address) => {
                let time = node.time();
                let (id, first) = self.arrays.element_at(*address, time)?;
                let buffer = &self.arrays.variant.buffers[id];
                let mut indices = BTreeSet::from([first]);
                for further in (0..bytes).step_by(buffer.dtype().size() as usize).skip(1) {
                    let found = self.arrays.element_at(address + further, time);
                    indices.extend(found.filter(|(other, _)| *other == id).map(|(_, index)| index));
                }
                Some((buffer.name.clone(), buffer.scalar_shape(), indices.into_iter().collect()))
            }
        }
    }

    /// Lists the memory, among these nodes, that no thread wrote.
    pub fn inputs(&self, nodes: &[NodeId]) -> Vec<Elements> {
        let mut sets: BTreeMap<(String, bool), (Vec<u64>, BTreeSet<u64>)> = BTreeMap::new();
        for node in nodes.iter().map(|&id| self.graph.node(id)) {
            if matches!(node.kind, Kind::Initial | Kind::Unwritten)
                && let Some((name, shape, indices)) = self.elements(node)
            {
                let key = (name, self.is_unwritten(node));
                sets.entry(key).or_insert((shape, BTreeSet::new())).1.extend(indices);
            }
        }
        let describe =
            |((name, unwritten), (shape, indices)): ((String, bool), (Vec<u64>, BTreeSet<u64>))| {
                let indices = Vec::from_iter(indices);
                let text = slices::describe(&name, &shape, &indices);
                Elements { name, text, count: indices.len() as u64, unwritten }
            };
        sets.into_iter().map(describe).collect()
    }

    /// Returns the words that end a row which stands for these nodes, as in `, from a[3, 0:4096]`.
    pub fn origins(&self, nodes: &[NodeId]) -> String {
        let inputs = self.inputs(nodes);
        let name =
            |input: &Elements| format!("{}{}", if input.unwritten { "unwritten " } else { "" }, input.text);
        let mut names: Vec<String> = inputs.iter().take(MAX_NAMED).map(name).collect();
        if inputs.len() > MAX_NAMED {
            names.push(counted((inputs.len() - MAX_NAMED) as u64, "other buffer"));
        }
        if nodes.iter().any(|&id| matches!(self.graph.node(id).kind, Kind::Unfollowed(_))) {
            names.push("values that were not followed".into());
        }
        if names.is_empty() { String::new() } else { format!(", from {}", names.join(", ")) }
    }

    /// Counts the instructions among these nodes by their opcodes, as in `62 more instructions: 31 add, 31 shfl`.
    pub fn census(&self, nodes: &[NodeId]) -> String {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for at in nodes.iter().filter_map(|&id| self.graph.node(id).executed.as_ref()) {
            *counts.entry(at.instruction.opcode()).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        if let [(opcode, count)] = counts[..] {
            return format!("{count} more {opcode} instructions");
        }
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let mut parts: Vec<String> =
            counts.iter().take(MAX_NAMED).map(|(opcode, count)| format!("{count} {opcode}")).collect();
        if counts.len() > MAX_NAMED {
            parts.push(counted(
                counts[MAX_NAMED..].iter().map(|(_, count)| *count as u64).sum::<u64>(),
                "other",
            ));
        }
        format!("{} more instructions: {}", nodes.len(), parts.join(", "))
    }
}
