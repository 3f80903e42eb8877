//! Plans views. A *view* is a buffer that lies within another buffer's bytes, and so has no allocation of its own.

use super::Planner;
use crate::diagnostic::{Code, Diagnostic};
use crate::plan::{Access, Buffer, Element, Slice};
use crate::tensor::Layout;
use crate::text;
use crate::workspace::{Text, model};

const MAX_STRIDE: u64 = 1 << 48;

impl Planner<'_, '_> {
    /// Plans a buffer that is a view of the buffer `viewed`. It takes that buffer's type if it gives none.
    /// Without a shape it takes that buffer's too, or is flat if it has an offset or another element size.
    pub fn view(
        &mut self,
        name: &Text,
        declared: &model::Buffer,
        viewed: &Text,
        element: Option<Element>,
        shape: Option<Vec<u64>>,
    ) -> Option<Buffer> {
        let offset = self.optional(declared.offset.as_ref(), |planner, offset| {
            planner.whole_number(offset, "the offset", 0..=u64::MAX)
        });
        let strides = self.optional(declared.strides.as_ref(), |planner, strides| {
            planner.each(&strides.value, |planner, stride| {
                planner.whole_number(stride, "the stride", 0..=MAX_STRIDE)
            })
        });
        let (_, parent) = self.buffer_named(viewed)?;
        let offset = offset?.unwrap_or(0);
        let strides = strides?;
        if parent.strides.is_some() {
            let error = Diagnostic::error(
                Code::InvalidBuffer,
                format!("`{}` has strides, so it cannot be viewed", parent.name),
            );
            return self.refuse(viewed.span, error.help("view the buffer that it views"));
        }
        let element = element.unwrap_or_else(|| parent.element.clone());
        let size = element.size();
        let parent_bytes = parent.slice.size;
        let start = offset.saturating_mul(parent.element.size());
        let shape = match shape {
            Some(shape) => shape,
            None if start == 0 && size == parent.element.size() => parent.shape.clone(),
            None => vec![(parent_bytes.saturating_sub(start) / size).max(1)],
        };
        if let Some(given) = &declared.strides
            && given.value.len() != shape.len()
        {
            let message =
                format!("the shape {shape:?} needs a stride for each axis, not {}", given.value.len());
            return self.refuse(given.span, Diagnostic::error(Code::InvalidBuffer, message));
        }
        // A stride of 0 repeats elements, so the view may be far larger than its bytes.
        let dense = self.dense_bytes(name, &element, &shape, name.span)?;
        // A strided view covers the bytes from its first element to its last.
        let bytes = strides.as_ref().map_or(dense, |strides| {
            let last_offset = |(length, stride): (&u64, &u64)| (length - 1).saturating_mul(*stride);
            shape.iter().zip(strides).map(last_offset).fold(1, u64::saturating_add).saturating_mul(size)
        });
        let end = start.saturating_add(bytes);
        if end > parent_bytes {
            let message = format!(
                "`{}` covers bytes {start} to {end} of `{}`, which has {parent_bytes}",
                name.value, parent.name
            );
            let help = format!(
                "`offset` counts elements of `{}`, {} each",
                parent.name,
                text::counted(parent.element.size(), "byte")
            );
            return self.refuse(name.span, Diagnostic::error(Code::InvalidBuffer, message).help(help));
        }
        let slice =
            Slice { allocation: parent.slice.allocation, offset: parent.slice.offset + start, size: bytes };
        if !slice.offset.is_multiple_of(element.align()) {
            let message = format!(
                "`{}` starts at byte {}, and its type needs a multiple of {}",
                name.value,
                slice.offset,
                element.align()
            );
            return self.refuse(
                declared.offset.as_ref().unwrap_or(viewed).span,
                Diagnostic::error(Code::InvalidBuffer, message),
            );
        }
        let row_major = Layout::new(&shape, None, 1).strides;
        Some(Buffer {
            name: name.as_str().into(),
            strides: strides.filter(|strides| *strides != row_major),
            // A view of scratch space is scratch space too. No other access is inherited.
            access: declared.access.or(parent.access.filter(|access| *access == Access::Workspace)),
            place: self.place(name.span),
            element,
            shape,
            slice,
        })
    }
}
