//! Plans what only a step that klab generated has: scratch buffers, and tensor maps with axes of their own.
//!
//! Such a step may come from an untrusted record, so none of its numbers is taken on trust.

use super::Planner;
use super::names::{Name, State};
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic};
use crate::plan::{Access, Allocation, AllocationId, Buffer, BufferId, Element, Init, Relocation, Slice};
use crate::tensor::DType;
use crate::workspace::Span;
use crate::workspace::model::{Kernel, MapLayout, StepKeys};

/// The effort of one scratch buffer.
const EFFORT_OF_SCRATCH: usize = 1024;

impl Planner<'_, '_> {
    /// Allocates the scratch buffers that a generated step asks for, and makes their names known.
    pub fn declare_scratch(&mut self, keys: &StepKeys) -> Option<()> {
        let Some(Kernel::Builtin { scratch, span, .. }) = &keys.kernel else { return Some(()) };
        for wanted in scratch {
            self.context.spend(EFFORT_OF_SCRATCH)?;
            let dtype = self.accept(*span, DType::parse(&wanted.dtype))?;
            let fits = (1..=self.gpu.memory / dtype.size()).contains(&wanted.elements);
            if !fits || self.names.contains_key(wanted.name.as_str()) {
                let message = format!("cannot allocate `{}`, with {} elements", wanted.name, wanted.elements);
                return self.refuse(*span, Diagnostic::error(Code::InvalidBuffer, message));
            }
            let id = self.add_scratch(wanted.name.clone(), dtype, wanted.elements, Init::Poison, *span);
            self.names.insert(wanted.name.as_str().into(), Name::Buffer(id));
        }
        Some(())
    }

    /// Adds a buffer of scratch memory that the workspace does not declare.
    pub fn add_scratch(
        &mut self,
        name: String,
        dtype: DType,
        elements: u64,
        init: Init,
        span: Span,
    ) -> BufferId {
        let id = BufferId(self.buffer_states.len());
        let bytes = elements * dtype.size();
        let slice = Slice { allocation: AllocationId(self.allocations.len()), offset: 0, size: bytes };
        let key = ContentId::of_value(&(&name, dtype, bytes, &init));
        self.allocations.push(Allocation { owner: id, bytes, init, relocation: Relocation::default(), key });
        self.buffer_states.push(State::Known(Buffer {
            name,
            element: Element::Scalar(dtype),
            shape: vec![elements],
            strides: None,
            slice,
            access: Some(Access::Workspace),
            place: self.place(span),
        }));
        id
    }

    /// Returns the buffer with the axes of `layout`, which must stay within its bytes.
    pub fn with_map_layout(&mut self, buffer: Buffer, layout: &MapLayout, span: Span) -> Option<Buffer> {
        let MapLayout { shape, strides } = layout.clone();
        let reach = |end: u64, (length, stride): (&u64, &u64)| {
            end.checked_add(length.checked_sub(1)?.checked_mul(*stride)?)
        };
        let end = shape.iter().zip(&strides).try_fold(1, reach);
        if shape.len() != strides.len()
            || end.is_none_or(|end| end > buffer.slice.size / buffer.element.size())
        {
            let message = format!("the layout of a tensor map does not fit in `{}`", buffer.name);
            return self.refuse(span, Diagnostic::error(Code::InvalidTensorMap, message));
        }
        Some(Buffer { shape, strides: Some(strides), ..buffer })
    }
}
