//! Tells an entry's pointers from its numbers, and finds what each pointer leads to.
//!
//! A *field* is a parameter, or a member of one, that the kernel reads. A *pointee* is the buffer behind a pointer.

use std::collections::{BTreeMap, HashSet};

use super::builder;
use super::graph::{Access, Edge, Graph, SHARED_MEMORY, TensorCopy, Value, ValueId};
use super::textures::TextureUse;
use crate::kernel::ptx::{Function, Module};
use crate::tensor::DType;

/// The edges along which a pointer still points into its buffer.
const POINTER_EDGES: &[Edge] = &[Edge::Copy, Edge::Offset];
const POINTER_BYTES: u32 = 8;
/// The size of a pointer with 32-bit addressing.
const SHORT_POINTER_BYTES: u32 = 4;

/// How one entry uses its parameters.
pub struct Usage {
    graph: Graph,
}

/// A parameter, or a member of one, that the kernel reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub param: usize,
    pub offset: u32,
    pub bytes: u32,
    /// The type, if the field is read as a float.
    pub float: Option<DType>,
    /// What the field points to, if it is a pointer.
    pub pointee: Option<Pointee>,
    /// What the field stands for, if it is the handle of a texture or a surface.
    pub texture: Option<TextureUse>,
}

/// The buffer behind a pointer, and what the kernel does with it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pointee {
    pub dtype: Option<DType>,
    pub read: bool,
    pub written: bool,
    pub atomic: bool,
    /// Whether the kernel may reach the buffer in ways that were not followed.
    pub escapes: bool,
    /// Whether only the first element is touched.
    pub only_first_element: bool,
    pub holds_pointers: bool,
}

impl Pointee {
    /// Returns the value for a workspace's `access` key, or `None` where that is not certain.
    pub fn access(&self) -> Option<&'static str> {
        match (self.read, self.written) {
            (true, true) => Some("read_write"),
            _ if self.escapes => None,
            (true, false) => Some("read"),
            (false, true) => Some("write"),
            (false, false) => None,
        }
    }
}

/// How a kernel uses a tensor map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorUse {
    /// The number of the tensor's dimensions.
    pub rank: usize,
    /// The bytes of one copy, if the code shows that.
    pub box_bytes: Option<u64>,
    pub read: bool,
    pub written: bool,
    pub dtype: Option<DType>,
}

/// A field, before it is known whether it is a pointer.
struct Candidate<'g> {
    field: Field,
    /// The value of each read of the field.
    values: Vec<ValueId>,
    /// Those values, and all that they become along `POINTER_EDGES`.
    derived: Vec<&'g Value>,
    /// Whether the field is a pointer, where the signature or an address conversion settles that.
    is_pointer: Option<bool>,
    /// Whether the field is multiplied, shifted or divided, as only numbers are.
    scaled: bool,
}

impl Usage {
    pub fn of<'a>(module: &Module<'a>, entry: &Function<'a>) -> Self {
        Self { graph: builder::graph(module, entry) }
    }

    /// Lists the parameters whose buffers are read with `ld.global.nc`.
    pub fn read_only_cached(&self) -> impl Iterator<Item = usize> {
        let Graph { values, accesses, param_reads, .. } = &self.graph;
        let is_cached_address =
            |id: &ValueId| values[*id].access_indices.iter().any(|&access| accesses[access].non_coherent);
        let addresses: Vec<ValueId> = (0..values.len()).filter(is_cached_address).collect();
        let origins: HashSet<ValueId> = self.graph.ancestors(&addresses, POINTER_EDGES).into_iter().collect();
        param_reads.iter().filter(move |read| origins.contains(&read.value)).map(|read| read.param)
    }

    /// Lists the fields by parameter and offset. `declared` says whether a whole parameter is a pointer, where its
    /// signature tells.
    pub fn fields(&self, declared: impl Fn(usize) -> Option<bool>) -> Vec<Field> {
        let mut reads = BTreeMap::<_, (Vec<ValueId>, Option<DType>)>::new();
        for read in &self.graph.param_reads {
            let (values, dtype) = reads.entry((read.param, read.offset, read.bytes)).or_default();
            values.push(read.value);
            *dtype = dtype.or(read.dtype);
        }
        let candidate = |((param, offset, bytes), (values, dtype)): (_, (Vec<ValueId>, Option<DType>))| {
            let copies = self.graph.descendants(&values, &[Edge::Copy]);
            let mut types =
                dtype.into_iter().chain(copies.iter().flat_map(|copy| copy.read_as.iter().copied()));
            let float = types.find(|ty| ty.is_float() && ty.size() == u64::from(bytes));
            Candidate {
                field: Field { param, offset, bytes, float, pointee: None, texture: self.texture(&copies) },
                derived: self.graph.descendants(&values, POINTER_EDGES),
                is_pointer: declared(param)
                    .or(copies.iter().any(|copy| copy.converted_to_global).then_some(true)),
                scaled: copies.iter().any(|copy| copy.scaled),
                values,
            }
        };
        let mut candidates: Vec<_> = reads.into_iter().map(candidate).collect();
        // A byte offset reaches the same addresses as its pointer, so the likelier of the two claims them first.
        candidates.sort_by_key(|candidate| {
            (candidate.is_pointer != Some(true), candidate.scaled, candidate.field.bytes < POINTER_BYTES)
        });
        let mut claimed: HashSet<usize> = HashSet::new();
        let mut fields = Vec::new();
        for Candidate { mut field, values, derived, is_pointer, scaled } in candidates {
            let field_accesses: Vec<usize> =
                derived.iter().flat_map(|value| value.access_indices.iter().copied()).collect();
            let is_number = field.float.is_some() || field.bytes < SHORT_POINTER_BYTES || scaled;
            // With nothing to settle it, a field is a pointer if it explains an access that no likelier field did.
            let explains_an_access = field_accesses.iter().any(|access| !claimed.contains(access));
            if is_pointer.unwrap_or(!is_number && explains_an_access) {
                field.pointee = Some(self.pointee(&values, &derived));
                claimed.extend(field_accesses);
            }
            fields.push(field);
        }
        fields.sort_by_key(|field| (field.param, field.offset));
        fields
    }

    /// Returns the tensor maps that a parameter is or holds, by their offsets in it.
    pub fn tensors(&self, param: usize) -> BTreeMap<u32, TensorUse> {
        let mut tensors = BTreeMap::new();
        for copy in self.graph.tensor_copies.iter().filter(|copy| copy.param == param) {
            let tensor: &mut TensorUse = tensors.entry(copy.offset).or_insert_with(|| self.tensor(copy));
            tensor.box_bytes = tensor.box_bytes.or(copy.box_bytes);
            tensor.read |= !copy.writes;
            tensor.written |= copy.writes;
        }
        tensors
    }

    /// A tensor copy names no type, so the type is that of the values which pass through shared memory.
    fn tensor(&self, &TensorCopy { dimensions, writes, .. }: &TensorCopy) -> TensorUse {
        let edges = [Edge::Copy, Edge::Repack, Edge::ViaShared];
        let types = if writes {
            self.types_made_as(&[SHARED_MEMORY], &edges)
        } else {
            self.types_read_as(&[SHARED_MEMORY], &edges)
        };
        let dtype = most_common_type(types, None);
        TensorUse { rank: dimensions, box_bytes: None, read: !writes, written: writes, dtype }
    }

    /// Describes the texture or the surface whose handle these values are, if any.
    fn texture(&self, handles: &[&Value]) -> Option<TextureUse> {
        let is_used = |channel: &ValueId| {
            let copies = self.graph.descendants(&[*channel], &[Edge::Copy]);
            let is_passed_on = |value: &Value| value.successors.iter().any(|(_, edge)| *edge != Edge::Copy);
            copies.iter().any(|copy| copy.escapes || !copy.read_as.is_empty() || is_passed_on(copy))
        };
        let accesses = handles.iter().flat_map(|handle| &handle.texel_accesses);
        let mut texture = accesses.clone().next()?.texture;
        for access in accesses {
            texture.written |= access.texture.written;
            let last_used = access.fetched.iter().take(4).rposition(is_used).unwrap_or(0) as u64;
            texture.channels = texture.channels.max((last_used + 1).next_power_of_two());
        }
        Some(texture)
    }

    /// Returns the accesses whose address is one of these values.
    fn accesses(&self, values: &[&Value]) -> impl Iterator<Item = &Access> {
        values.iter().flat_map(|value| &value.access_indices).map(|&access| &self.graph.accesses[access])
    }

    /// Describes the buffer behind a pointer. `values` are the reads of the pointer, and `derived` is every address
    /// made from them.
    fn pointee(&self, values: &[ValueId], derived: &[&Value]) -> Pointee {
        let accesses: Vec<_> = self.accesses(derived).collect();
        let first_element_accesses = self
            .accesses(&self.graph.descendants(values, &[Edge::Copy]))
            .filter(|access| access.is_scalar_at_address)
            .count();
        // The buffer holds pointers if something of their size is loaded from it and used as an address.
        let loaded: Vec<ValueId> = accesses
            .iter()
            .filter(|access| access.reads && access.bytes == Some(POINTER_BYTES.into()))
            .flat_map(|access| access.values.clone())
            .collect();
        Pointee {
            dtype: self.infer_element_type(&accesses),
            read: accesses.iter().any(|access| access.reads),
            written: accesses.iter().any(|access| access.writes),
            atomic: accesses.iter().any(|access| access.atomic),
            escapes: derived.iter().any(|value| value.escapes || value.is_stored_in_shared()),
            only_first_element: first_element_accesses > 0 && first_element_accesses == accesses.len(),
            holds_pointers: self
                .graph
                .descendants(&loaded, &[Edge::Copy])
                .iter()
                .any(|value| value.converted_to_global || !value.access_indices.is_empty()),
        }
    }

    /// Infers a buffer's element type. Compilers move floats as untyped bits, so the instructions that use or make
    /// the values count for more than the loads and stores.
    fn infer_element_type(&self, accesses: &[&Access]) -> Option<DType> {
        let stated = most_common_type(accesses.iter().filter_map(|access| access.dtype).collect(), None);
        if stated.is_some_and(DType::is_float) {
            return stated;
        }
        let bytes = accesses.iter().filter_map(|access| access.bytes).min();
        let values = |reads| {
            accesses
                .iter()
                .filter(move |access| access.reads == reads)
                .flat_map(|access| access.values.clone())
        };
        let (loaded, stored): (Vec<_>, Vec<_>) = (values(true).collect(), values(false).collect());
        let evidence = |edges: &[Edge]| {
            [self.types_read_as(&loaded, edges), self.types_made_as(&stored, edges)].concat()
        };
        // Values from all buffers mix in shared memory, so what passes through it is only the second choice.
        let used = most_common_type(evidence(&[Edge::Copy, Edge::Repack]), bytes)
            .or_else(|| most_common_type(evidence(&[Edge::Copy, Edge::Repack, Edge::ViaShared]), bytes));
        let by_size =
            [DType::U8, DType::F16, DType::F32, DType::F64].into_iter().find(|ty| Some(ty.size()) == bytes);
        match (used, stated) {
            // Loads and stores of whole words say `u` whatever the sign.
            (None, Some(DType::U32)) => Some(DType::I32),
            // Small integers are widened as they are loaded, so only the access tells their size.
            (Some(used), Some(stated)) if !used.is_float() && stated.size() < 4 => Some(stated),
            _ => used.or(stated).or(by_size),
        }
    }

    /// Lists the types that these values, and all that they become, are read as.
    fn types_read_as(&self, values: &[ValueId], edges: &[Edge]) -> Vec<DType> {
        self.graph.descendants(values, edges).iter().flat_map(|value| value.read_as.clone()).collect()
    }

    /// Lists the types that these values, and all that they came from, were made as.
    fn types_made_as(&self, values: &[ValueId], edges: &[Edge]) -> Vec<DType> {
        self.graph
            .ancestors(values, edges)
            .into_iter()
            .filter_map(|id| self.graph.values[id].made_as)
            .collect()
    }
}

/// Picks the most common of the types that fit an access of `bytes`. Floats come before integers, which also serve
/// to move bits. An f32 that was accessed as two bytes is taken for a bf16.
fn most_common_type(mut types: Vec<DType>, bytes: Option<u64>) -> Option<DType> {
    for ty in types.iter_mut().filter(|ty| bytes == Some(2) && **ty == DType::F32) {
        *ty = DType::Bf16;
    }
    let fits = |ty: &DType| bytes.is_none_or(|bytes| ty.size() <= bytes);
    let count = |ty: DType| types.iter().filter(|other| **other == ty).count();
    let found = DType::ALL.into_iter().rev().filter(fits).filter(|&ty| count(ty) > 0);
    found.max_by_key(|&ty| (ty.is_float(), count(ty)))
}
