//! Chooses the rows of a trace.
//!
//! The tree grows level by level, so that a long chain cannot use up the rows of its siblings. A loop shows its last
//! round, and one row for all the rounds before. Of many values that were made alike, one is shown as an example.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::classes::{Class, Classes};
use super::wording::{MAX_OPERANDS, Wording, is_written_inline};
use super::{Arrays, Edge, Executed, Graph, Kind, Node, NodeId, Role};
use crate::diagnostic::{Place, ThreadPosition};
use crate::outcome::{Execution, Maker, Moment, Row, RowKind, Trace, TraceQuery};
use crate::text::counted;

/// A loop is folded only if that hides at least this many instructions.
const MIN_FOLDED: usize = 5;

/// Gives the position and the name of a moment's thread.
pub type ThreadNames<'a> = &'a dyn Fn(Moment) -> (ThreadPosition, String);

struct Folder<'a> {
    graph: &'a Graph,
    wording: Wording<'a>,
    classes: Classes,
    threads: ThreadNames<'a>,
    items: Vec<Item>,
    /// The nodes that have a row, and those that a loop's row stands for.
    shown: HashSet<NodeId>,
    /// The kinds of source that have a row somewhere, and so need no other example.
    exemplified: HashSet<(Role, Class)>,
}

/// A row in the growing tree.
struct Item {
    row: Row,
    parent: Option<usize>,
    children: Vec<usize>,
    /// The sources that have no rows yet.
    sources: Vec<Edge>,
    /// Its sources are many, so those that were made alike share rows.
    groups_sources: bool,
}

/// Returns the trace of a graph, for a subject of this name.
pub fn fold(
    graph: &Graph,
    subject: String,
    query: &TraceQuery,
    arrays: &Arrays,
    threads: ThreadNames,
) -> Trace {
    let mut folder = Folder {
        graph,
        wording: Wording { graph, arrays },
        classes: Classes::new(graph, arrays),
        threads,
        items: Vec::new(),
        shown: HashSet::new(),
        exemplified: HashSet::new(),
    };
    let chosen = query.root.filter(|root| (*root as usize) < graph.nodes.len());
    let roots = match chosen.or(graph.maker.map(|(maker, _)| maker)) {
        Some(root) => vec![root],
        None => graph.sources(Graph::SUBJECT).iter().map(|edge| edge.source).collect(),
    };
    let reached = graph.reachable(&roots);
    let value = graph.node(Graph::SUBJECT).value;
    let maker = graph.maker.map(|(maker, anomaly)| Maker {
        made: anomaly.name().into(),
        row: folder.plain_item(maker, None).row,
        route: route(graph, maker),
    });
    Trace {
        subject,
        dtype: value.dtype,
        value: value.number(),
        address: None,
        writer: graph.writer().map(|at| execution(at, arrays, threads)),
        maker,
        rows: folder.rows(&roots, query.rows),
        inputs: folder.wording.inputs(&reached),
        operations: folder.count(&reached),
        neighbours: Vec::new(),
        left_out: unfollowed(graph, &reached),
        fault: None,
    }
}

/// Describes an executed instruction in full.
pub fn execution(at: &Executed, arrays: &Arrays, threads: ThreadNames) -> Execution {
    let (thread, thread_name) = threads(at.moment);
    Execution {
        moment: at.moment,
        thread,
        thread_name,
        place: at.instruction.place().clone(),
        ptx: at.instruction.ptx.clone(),
        instruction: at.instruction.text.clone(),
        stage: arrays.visit_at(at.moment.time).stage.clone(),
    }
}

/// Returns the distinct lines on a shortest way from a node to the subject.
fn route(graph: &Graph, from: NodeId) -> Vec<Place> {
    let mut users = HashMap::new();
    let mut pending = VecDeque::from([Graph::SUBJECT]);
    while let Some(id) = pending.pop_front() {
        for edge in &graph.node(id).sources {
            users.entry(edge.source).or_insert_with(|| {
                pending.push_back(edge.source);
                id
            });
        }
    }
    let mut places = Vec::new();
    for id in std::iter::successors(users.get(&from), |id| users.get(id)) {
        let node = graph.node(*id);
        if let Some(at) = &node.executed
            && node.counts()
            && !places.contains(at.instruction.place())
        {
            places.push(at.instruction.place().clone());
        }
    }
    places
}

/// Counts the values that were not followed, for each reason.
fn unfollowed(graph: &Graph, nodes: &[NodeId]) -> Vec<String> {
    let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
    for &id in nodes {
        if let Kind::Unfollowed(why) = graph.node(id).kind {
            *counts.entry(why).or_default() += 1;
        }
    }
    counts
        .iter()
        .map(|(why, count)| format!("the sources of {}, because {why}", counted(*count, "value")))
        .collect()
}

impl Folder<'_> {
    /// Grows the tree to about `limit` rows, and returns them in reading order.
    fn rows(&mut self, roots: &[NodeId], limit: usize) -> Vec<Row> {
        for &root in roots {
            self.add_node(Edge { role: Role::Operand(0), source: root }, None);
        }
        let mut next = 0;
        while next < self.items.len() {
            let sources = std::mem::take(&mut self.items[next].sources);
            let groups = if self.items[next].groups_sources {
                self.group(&sources)
            } else {
                sources.iter().map(|edge| vec![*edge]).collect()
            };
            if self.items.len() + groups.len() <= limit && !self.is_beside_the_point(next) {
                for group in groups {
                    self.add_group(&group, next);
                }
            } else if !sources.is_empty() {
                self.cut(next, &sources);
            }
            next += 1;
        }
        let mut rows = Vec::new();
        let mut pending: Vec<usize> = (0..roots.len()).rev().collect();
        while let Some(index) = pending.pop() {
            rows.push(self.items[index].row.clone());
            pending.extend(self.items[index].children.iter().rev());
        }
        rows
    }

    /// Returns whether a row is a finite operand of a NaN or an infinity that another operand accounts for. Those of the
    /// first row always matter, because they are what it was made from.
    fn is_beside_the_point(&self, index: usize) -> bool {
        let is_anomalous = |index: &usize| {
            let row = &self.items[*index].row;
            row.value.is_some() && self.graph.node(row.node).value.anomaly().is_some()
        };
        let Some(parent) = self.items[index].parent.filter(|parent| *parent > 0) else { return false };
        !is_anomalous(&index) && is_anomalous(&parent) && self.items[parent].children.iter().any(is_anomalous)
    }

    fn count(&self, nodes: &[NodeId]) -> u64 {
        nodes.iter().filter(|&&id| self.graph.node(id).counts()).count() as u64
    }

    /// Makes a row stand for its sources, for which there is no room.
    fn cut(&mut self, index: usize, sources: &[Edge]) {
        let hidden = self.graph.reachable(&Vec::from_iter(sources.iter().map(|edge| edge.source)));
        let (count, origins) = (self.count(&hidden), self.wording.origins(&hidden));
        let row = &mut self.items[index].row;
        row.folded += count;
        row.text += &format!(" … {} left out{origins}", counted(count, "instruction"));
    }

    /// Puts together the sources that have the same role and class, with the most telling first: one that is
    /// not finite, or else the latest.
    fn group(&self, sources: &[Edge]) -> Vec<Vec<Edge>> {
        let mut groups: BTreeMap<(Role, Class), Vec<Edge>> = BTreeMap::new();
        let mut seen = HashSet::new();
        for edge in sources.iter().filter(|edge| seen.insert(edge.source)) {
            groups.entry((edge.role, self.classes.of(edge.source))).or_default().push(*edge);
        }
        let interest = |node: &Node| (node.value.anomaly().is_some(), node.time());
        let mut groups = Vec::from_iter(groups.into_values());
        // A constant that each round uses says little, but the one that a loop starts from may be the bug.
        groups.retain(|group| {
            let node = self.graph.node(group[0].source);
            !is_written_inline(node) || group.len() == 1 && node.kind != Kind::Bystander
        });
        for group in &mut groups {
            group.sort_by_key(|edge| std::cmp::Reverse(interest(self.graph.node(edge.source))));
        }
        groups
    }

    /// Adds rows for sources that were made alike: an example, unless there is one already, and a row for the rest.
    fn add_group(&mut self, group: &[Edge], parent: usize) {
        let first = group[0];
        let is_new = !self.exemplified.contains(&(first.role, self.classes.of(first.source)));
        let examples = if group.len() <= 2 { group.len() } else { usize::from(is_new) };
        for &example in &group[..examples] {
            self.add_node(example, Some(parent));
        }
        let rest: Vec<NodeId> = group[examples..].iter().map(|edge| edge.source).collect();
        let Some(&latest) = rest.first() else { return };
        let hidden = self.graph.reachable(&rest);
        let mut item = self.plain_item(latest, Some(parent));
        let node = self.graph.node(latest);
        let noun = match (&node.kind, &node.executed) {
            (Kind::Load, _) => "loads".into(),
            (Kind::Store, _) => "stores".into(),
            (Kind::Copy, _) => "copies".into(),
            (_, Some(at)) => format!("results of {}", at.instruction.mnemonic),
            (_, None) => "values".into(),
        };
        item.sources.clear();
        item.row = Row {
            kind: RowKind::Fold,
            value: None,
            text: format!("{} more {noun}{}", rest.len(), self.wording.origins(&hidden)),
            folded: self.count(&hidden),
            ..item.row
        };
        self.push(item);
    }

    fn add_node(&mut self, Edge { role, source: id }: Edge, parent: Option<usize>) {
        let mut item = self.plain_item(id, parent);
        self.exemplified.insert((role, self.classes.of(id)));
        if self.shown.contains(&id) && !item.sources.is_empty() {
            item.sources.clear();
            item.row.text += " (its sources are in another row)";
        } else if let Some((body, sources)) = self.earlier_rounds(id, parent) {
            item.row.kind = RowKind::Fold;
            item.row.text = self.wording.census(&body);
            item.row.folded = body.len() as u64;
            item.sources = sources;
            item.groups_sources = true;
            self.shown.extend(body);
        }
        if role == Role::Address {
            item.row.text.insert_str(0, "address: ");
        }
        self.shown.insert(id);
        self.push(item);
    }

    /// If a node repeats a row that it feeds, returns the nodes of that loop from there back, and their other sources.
    fn earlier_rounds(&self, id: NodeId, parent: Option<usize>) -> Option<(Vec<NodeId>, Vec<Edge>)> {
        let class = self.classes.of(id);
        let mut ancestors = std::iter::successors(parent, |&index| self.items[index].parent);
        ancestors.find(|&index| self.classes.of(self.items[index].row.node) == class)?;
        let in_loop = self.classes.loop_around(class);
        let mut body = vec![id];
        let mut seen = HashSet::from([id]);
        let mut others = Vec::new();
        let mut next = 0;
        while let Some(&node) = body.get(next) {
            for edge in self.graph.sources(node) {
                if !in_loop.contains(&self.classes.of(edge.source)) {
                    others.push(edge);
                } else if seen.insert(edge.source) {
                    body.push(edge.source);
                }
            }
            next += 1;
        }
        (body.len() >= MIN_FOLDED).then_some((body, others))
    }

    fn plain_item(&self, id: NodeId, parent: Option<usize>) -> Item {
        let node = self.graph.node(id);
        let (kind, text, mut sources) = self.wording.describe(id);
        let groups_sources = sources.len() > MAX_OPERANDS;
        sources.retain(|edge| self.graph.node(edge.source).kind != Kind::Bystander);
        sources.dedup_by_key(|edge| edge.source);
        let row = Row {
            depth: parent.map_or(0, |parent| self.items[parent].row.depth + 1),
            kind,
            value: node.value.bits.map(|_| self.wording.show(node.value, node.time())),
            text,
            execution: node.executed.as_ref().map(|at| execution(at, self.wording.arrays, self.threads)),
            folded: 0,
            node: id,
        };
        Item { row, parent, children: Vec::new(), sources, groups_sources }
    }

    fn push(&mut self, item: Item) {
        let index = self.items.len();
        if let Some(parent) = item.parent {
            self.items[parent].children.push(index);
        }
        self.items.push(item);
    }
}
