//! Defines the graph of values, whose edges say how one value becomes another. A *value* is the result of one
//! instruction, or all that one register may hold.

use super::textures::TextureUse;
use crate::kernel::ptx::scalar_type;
use crate::tensor::DType;

/// An index in `Graph::values`.
pub type ValueId = usize;

/// The value that stands for all of shared memory. `Graph::new` adds it before any other.
pub const SHARED_MEMORY: ValueId = 0;

/// The values of an entry and of the functions that it calls.
pub struct Graph {
    pub values: Vec<Value>,
    /// The accesses to memory other than local and shared memory.
    pub accesses: Vec<Access>,
    /// Each read of one of the entry's parameters.
    pub param_reads: Vec<ParamRead>,
    /// The tensor copies whose map is one of the entry's parameters.
    pub tensor_copies: Vec<TensorCopy>,
}

/// One node of the graph, with what its uses reveal.
#[derive(Default)]
pub struct Value {
    pub successors: Vec<(ValueId, Edge)>,
    pub predecessors: Vec<(ValueId, Edge)>,
    /// The type of the instruction that made the value.
    pub made_as: Option<DType>,
    /// The types that instructions read the value as.
    pub read_as: Vec<DType>,
    /// The accesses whose address is this value, as indices in `Graph::accesses`.
    pub access_indices: Vec<usize>,
    /// Whether `cvta` converts the value to or from a global address, as it does only to pointers.
    pub converted_to_global: bool,
    /// Whether the value is multiplied, shifted or divided, as only numbers are.
    pub scaled: bool,
    /// Whether the value goes where it is not followed, such as to memory or to code outside the module.
    pub escapes: bool,
    /// The accesses to a texture or a surface whose handle is this value.
    pub texel_accesses: Vec<TexelAccess>,
}

impl Value {
    pub fn is_stored_in_shared(&self) -> bool {
        self.successors.contains(&(SHARED_MEMORY, Edge::ViaShared))
    }
}

/// How one value becomes another.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// The value is unchanged.
    Copy,
    /// Something was added, so a pointer still points into its buffer.
    Offset,
    /// The value was packed, unpacked or permuted, so its elements keep their type.
    Repack,
    /// The value went into or out of shared memory, where it cannot be told from the kernel's other values.
    ViaShared,
}

/// One instruction that reads or writes memory.
#[derive(Default)]
pub struct Access {
    pub reads: bool,
    pub writes: bool,
    pub atomic: bool,
    /// Whether the access is an `ld.global.nc`, which goes through the read-only cache.
    pub non_coherent: bool,
    /// Whether the access touches one scalar, with no offset from its address.
    pub is_scalar_at_address: bool,
    /// The type that the instruction states, or `None` for untyped bits.
    pub dtype: Option<DType>,
    /// The size of one scalar, or `None` for a bulk copy.
    pub bytes: Option<u64>,
    /// The values that were loaded or stored.
    pub values: Vec<ValueId>,
}

/// One `tex`, `tld4`, `suld` or `sust`.
pub struct TexelAccess {
    /// What the instruction itself says of the texture.
    pub texture: TextureUse,
    /// The channels that were fetched.
    pub fetched: Vec<ValueId>,
}

/// One load from a parameter of the entry.
pub struct ParamRead {
    pub param: usize,
    pub offset: u32,
    pub bytes: u32,
    pub dtype: Option<DType>,
    pub value: ValueId,
}

/// One `cp.async.bulk.tensor`.
pub struct TensorCopy {
    /// The index of the parameter that is or holds the tensor map, and the map's offset in it.
    pub param: usize,
    pub offset: u32,
    /// The number of the tensor's dimensions, from a modifier such as `.2d`.
    pub dimensions: usize,
    /// The bytes that it moves, if the code shows that.
    pub box_bytes: Option<u64>,
    /// Whether the copy goes to global memory.
    pub writes: bool,
}

impl Graph {
    /// Makes a graph whose only value is `SHARED_MEMORY`.
    pub fn new() -> Self {
        let mut graph = Self {
            values: Vec::new(),
            accesses: Vec::new(),
            param_reads: Vec::new(),
            tensor_copies: Vec::new(),
        };
        let first = graph.add_value();
        debug_assert_eq!(first, SHARED_MEMORY);
        graph
    }

    pub fn add_value(&mut self) -> ValueId {
        self.values.push(Value::default());
        self.values.len() - 1
    }

    /// Records that `from` becomes `to`.
    pub fn link(&mut self, from: ValueId, to: ValueId, edge: Edge) {
        self.values[from].successors.push((to, edge));
        self.values[to].predecessors.push((from, edge));
    }

    /// Returns `start`, and every value that it becomes along edges of these kinds.
    pub fn descendants(&self, start: &[ValueId], edges: &[Edge]) -> Vec<&Value> {
        self.reachable(start, edges, |value| &value.successors)
            .into_iter()
            .map(|id| &self.values[id])
            .collect()
    }

    /// Returns `start`, and every value that it came from along edges of these kinds.
    pub fn ancestors(&self, start: &[ValueId], edges: &[Edge]) -> Vec<ValueId> {
        self.reachable(start, edges, |value| &value.predecessors)
    }

    /// Returns `start`, and every value that `neighbours` leads to along edges of these kinds.
    fn reachable(
        &self,
        start: &[ValueId],
        edges: &[Edge],
        neighbours: fn(&Value) -> &Vec<(ValueId, Edge)>,
    ) -> Vec<ValueId> {
        let mut seen = foldhash::HashSet::default();
        let mut pending = start.to_vec();
        let mut found = Vec::new();
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                found.push(id);
                pending.extend(
                    neighbours(&self.values[id])
                        .iter()
                        .filter(|(_, edge)| edges.contains(edge))
                        .map(|(id, _)| *id),
                );
            }
        }
        found
    }
}

/// Returns the element type that a PTX type names, packed or not. Untyped bits and other modifiers have none.
pub fn element_type(modifier: &str) -> Option<DType> {
    scalar_type(modifier.trim_end_matches("x2").trim_end_matches("x4"))
}
