//! Plans buffers: their types and shapes, and the allocations behind them.

use super::Planner;
use super::data::DataUse;
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic};
use crate::ids::AllocationId;
use crate::plan::{Access, Allocation, Buffer, BufferId, Element, Field, Init, Slice};
use crate::tensor::{DType, Rearrangement, Transform, element_count};
use crate::text;
use crate::workspace::{Located, Span, Text, model};

const MAX_AXES: usize = 16;
const MAX_FIELD_COUNT: u64 = 1 << 20;

/// How a buffer's elements are arranged. This is known before the buffer has an allocation.
#[derive(Clone)]
pub struct BufferLayout {
    pub name: String,
    pub element: Element,
    pub shape: Vec<u64>,
    pub strides: Option<Vec<u64>>,
    pub bytes: u64,
}

impl BufferLayout {
    pub fn of(buffer: &Buffer) -> Self {
        Self {
            name: buffer.name.clone(),
            element: buffer.element.clone(),
            shape: buffer.shape.clone(),
            strides: buffer.strides.clone(),
            bytes: buffer.slice.size,
        }
    }

    pub fn element_count(&self) -> u64 {
        self.shape.iter().product()
    }
}

impl Planner<'_, '_> {
    /// Plans a declared buffer, as a view of another buffer or with an allocation of its own.
    pub fn buffer(&mut self, id: BufferId) -> Option<Buffer> {
        let (name, declared) = &self.workspace.buffers[id.0];
        let declared = declared.as_ref()?;
        let element = self.optional(declared.element.as_ref(), Self::element);
        let shape = self.optional(declared.shape.as_ref(), Self::shape);
        match &declared.view {
            Some(viewed) => self.view(name, declared, viewed, element?, shape?),
            None => self.allocate(id, declared, element?, shape?),
        }
    }

    /// Plans an element type. A struct's fields are laid out as in C.
    fn element(&mut self, element: &model::Element) -> Option<Element> {
        let members = match element {
            model::Element::Struct(members) => members,
            model::Element::Named(text) => {
                let name = self.type_name(text)?;
                return match name.to_lowercase().as_str() {
                    "ptr" | "pointer" => Some(Element::Pointer),
                    _ => self.accept(text.span, DType::parse(&name)).map(Element::Scalar),
                };
            }
        };
        let mut size = 0u64;
        let mut align = 1;
        let fields = self.each(members, |planner, member| {
            let count = planner.optional(member.count.as_ref(), |planner, count| {
                planner.whole_number(count, "the count", 1..=MAX_FIELD_COUNT)
            });
            let dtype = planner.dtype(&member.dtype)?;
            let count = count?.unwrap_or(1);
            let offset = size.next_multiple_of(dtype.size());
            size = offset + count * dtype.size();
            align = align.max(dtype.size());
            Some(Field { name: member.name.as_str().into(), dtype, count, offset })
        })?;
        Some(Element::Struct { size: size.next_multiple_of(align), fields })
    }

    fn check_rank(&mut self, rank: usize, span: Span) -> Option<()> {
        if rank <= MAX_AXES {
            return Some(());
        }
        self.refuse(
            span,
            Diagnostic::error(
                Code::LimitExceeded,
                format!("this shape has {rank} axes; the limit is {MAX_AXES}"),
            ),
        )
    }

    fn shape(&mut self, axes: &Located<Vec<Text>>) -> Option<Vec<u64>> {
        self.check_rank(axes.value.len(), axes.span)?;
        let shape = self.each(&axes.value, |planner, axis| {
            planner.check_not_list(axis)?;
            planner.whole_number(axis, "the length", 1..=u64::MAX)
        })?;
        Some(if shape.is_empty() { vec![1] } else { shape })
    }

    /// Plans a buffer that has an allocation of its own. A missing type or shape may come from its `init`.
    fn allocate(
        &mut self,
        id: BufferId,
        declared: &model::Buffer,
        element: Option<Element>,
        shape: Option<Vec<u64>>,
    ) -> Option<Buffer> {
        let name = &self.workspace.buffers[id.0].0;
        let init = declared.init.as_ref();
        let shape_span = declared.shape.as_ref().map_or(name.span, |shape| shape.span);
        if let (Some(element), Some(shape)) = (&element, &shape) {
            self.dense_bytes(name, element, shape, shape_span)?;
        }
        let (element, shape, loaded) = match init.map(|init| &init.value) {
            Some(model::Init::Data(data)) => {
                let loaded = self.load(data, name.as_str(), element, shape, DataUse::Init)?;
                (Some(loaded.element), Some(loaded.shape), Some(Init::Bytes(loaded.content)))
            }
            Some(model::Init::Values { values, .. }) => {
                (element, shape.or(Some(vec![values.len() as u64])), None)
            }
            Some(model::Init::Pointers(pointers)) => {
                (element, shape.or(Some(vec![pointers.len() as u64])), None)
            }
            _ => (element, shape, None),
        };
        let (Some(element), Some(shape)) = (element.clone(), shape) else {
            let (key, example) =
                if element.is_none() { ("type", "f32") } else { ("shape", "[rows, columns]") };
            let error =
                Diagnostic::error(Code::MissingKey, format!("the buffer `{}` has no `{key}`", name.value));
            return self.refuse(name.span, error.help(format!("add one, as `{key}: {example}`")));
        };
        self.check_rank(shape.len(), shape_span)?;
        let bytes = self.dense_bytes(name, &element, &shape, shape_span)?;
        let mut layout = BufferLayout { name: name.as_str().into(), element, shape, strides: None, bytes };
        // The buffers that the init reads must be allocated first, so this one has no allocation yet.
        self.unallocated.insert(id, layout.clone());
        let init = match (loaded, init) {
            (Some(loaded), _) => Some(loaded),
            (None, Some(init)) => self.init(init, id, &layout),
            (None, None) => Some(Init::Poison),
        };
        let mut init = init?;
        if matches!(init, Init::Poison) && declared.access == Some(Access::Read) {
            let warning = Diagnostic::warning(
                Code::MissingInit,
                format!("`{}` is only read, and without an `init` it holds poison", name.value),
            );
            self.report(name.span, warning.help("add one, as `init: {uniform: [-1, 1]}`"));
        }
        let rearrangements = self.transforms(&declared.transforms, &layout)?;
        if let Some(last) = rearrangements.last() {
            let before = std::mem::replace(&mut layout.shape, last.shape.clone());
            // Contents that are the same in every element need no rearranging.
            if !matches!(init, Init::Poison | Init::Fill(_)) {
                init = Init::Transformed { init: Box::new(init), shape: before, steps: rearrangements };
            }
        }
        // The key identifies the initial contents, so it covers those of the buffers that the init reads.
        let sources = self.contents_hash(init.sources().into_iter().filter(|source| *source != id));
        let BufferLayout { name: buffer_name, element, shape, .. } = layout;
        let relocation = self.relocation(declared, &element, bytes)?;
        let key = ContentId::of_value(&(&buffer_name, &element, &shape, &init, sources, relocation));
        let slice = Slice { allocation: AllocationId(self.allocations.len()), offset: 0, size: bytes };
        self.allocations.push(Allocation { owner: id, bytes, init, relocation, key });
        Some(Buffer {
            name: buffer_name,
            element,
            shape,
            strides: None,
            slice,
            access: declared.access,
            place: self.place(name.span),
        })
    }

    /// Returns a hash that tells the initial contents of these buffers from any others.
    pub fn contents_hash(&self, ids: impl IntoIterator<Item = BufferId>) -> ContentId {
        let identity = |id: BufferId| {
            let buffer = self.buffer_states[id].known()?;
            let key = self.allocations[buffer.slice.allocation].key;
            Some((key, buffer.slice.offset, &buffer.element, &buffer.shape, &buffer.strides))
        };
        ContentId::of_value(&ids.into_iter().map(identity).collect::<Vec<_>>())
    }

    /// Returns the size of a dense buffer, which must be neither empty nor larger than the GPU's memory.
    pub fn dense_bytes(&mut self, name: &Text, element: &Element, shape: &[u64], span: Span) -> Option<u64> {
        let bytes = element_count(shape).and_then(|count| count.checked_mul(element.size()));
        let problem = match bytes {
            Some(0) => format!("`{}` has no elements", name.value),
            Some(bytes) if bytes <= self.gpu.memory => return Some(bytes),
            _ => format!(
                "`{}` takes {} × {} = {}; the memory of {} is {}",
                name.value,
                shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" × "),
                text::counted(element.size(), "byte"),
                bytes.map_or("more than 16 EiB".into(), text::bytes),
                self.gpu.name,
                text::bytes(self.gpu.memory)
            ),
        };
        self.refuse(span, Diagnostic::error(Code::InvalidBuffer, problem))
    }

    /// Checks that all the allocations together fit in the GPU's memory.
    pub fn check_memory(&mut self) -> Option<()> {
        let total =
            self.allocations.iter().fold(0u64, |total, allocation| total.saturating_add(allocation.bytes));
        if total <= self.gpu.memory {
            return Some(());
        }
        let largest = self.allocations.iter().max_by_key(|allocation| allocation.bytes)?;
        let buffer = self.buffer_states[largest.owner].known()?;
        let (total, memory) = (text::bytes(total), text::bytes(self.gpu.memory));
        let error = Diagnostic::error(
            Code::OutOfMemory,
            format!("the buffers take {total} together; the memory of {} is {memory}", self.gpu.name),
        )
        .help(format!("the largest is `{}`, at {}", buffer.name, text::bytes(largest.bytes)))
        .at(buffer.place.clone());
        self.refuse(Span::default(), error)
    }

    /// Resolves each `transform` against the shape that the one before it leaves.
    fn transforms(
        &mut self,
        declared: &[Located<model::Transform>],
        buffer: &BufferLayout,
    ) -> Option<Vec<Rearrangement>> {
        let mut steps: Vec<Rearrangement> = Vec::new();
        for Located { value, span } in declared {
            let transform = match value {
                _ if buffer.element == Element::Pointer => {
                    return self.refuse(
                        *span,
                        Diagnostic::error(Code::InvalidTransform, "pointers cannot be transformed"),
                    );
                }
                model::Transform::CudnnBias => Transform::CudnnBias,
                model::Transform::CudnnFilter(layout) => Transform::CudnnFilter(self.interpolate(layout)?),
                model::Transform::Reshape(shape) => {
                    Transform::Reshape(self.shape(&Located { value: shape.clone(), span: *span })?)
                }
                model::Transform::Transpose(axes) => {
                    Transform::Transpose(self.each(axes, |planner, axis| {
                        Some(planner.whole_number(axis, "the axis", 0..=MAX_AXES as u64)? as usize)
                    })?)
                }
            };
            let shape = steps.last().map_or(&buffer.shape, |step| &step.shape);
            steps.push(self.accept(*span, transform.resolve(shape))?);
        }
        Some(steps)
    }
}
