//! Plans the `init` of a buffer of pointers.

use super::Planner;
use super::buffers::BufferLayout;
use super::values::Allowed;
use crate::diagnostic::{Code, Diagnostic};
use crate::expr::Inputs;
use crate::plan::{BufferId, Init};
use crate::tensor::DType;
use crate::workspace::{Span, Text, model};

const MAX_POINTERS: u64 = 1 << 20;

impl Planner<'_, '_> {
    /// Plans a list that has a pointer, or null, for each element.
    pub fn pointer_list(
        &mut self,
        list: &[Option<model::Pointer>],
        buffer: &BufferLayout,
        span: Span,
    ) -> Option<Init> {
        self.check_count(list.len(), "pointer", &buffer.name, &buffer.shape, span)?;
        let pointers = self.each(list, |planner, pointer| {
            planner.optional(pointer.as_ref(), |planner, pointer| {
                if let Some(stride) = &pointer.stride {
                    return planner.refuse(
                        stride.span,
                        Diagnostic::error(Code::InvalidInit, "one pointer of a list has no `stride`"),
                    );
                }
                let id = planner.resolve_buffer(&pointer.buffer)?;
                let target = planner.layout_of(id)?;
                let offset = planner.optional(pointer.offset.as_ref(), |planner, offset| {
                    planner.whole_number(offset, "the offset", 0..=u64::MAX)
                })?;
                Some((id, planner.pointer_into(&target, offset.unwrap_or(0).into(), pointer.buffer.span)?))
            })
        });
        pointers.map(Init::Pointers)
    }

    /// Plans pointers at `offset + i * stride`. With neither key, the pointers divide their target evenly.
    pub fn pointer_rule(&mut self, rule: &model::Pointer, buffer: &BufferLayout) -> Option<Init> {
        let span = rule.buffer.span;
        let count = buffer.element_count();
        let id = self.resolve_buffer(&rule.buffer)?;
        let target = self.layout_of(id)?;
        if count > MAX_POINTERS {
            return self.refuse(
                span,
                Diagnostic::error(
                    Code::LimitExceeded,
                    format!("these are {count} pointers; the limit is {MAX_POINTERS}"),
                ),
            );
        }
        self.context.spend(count as usize * size_of::<Option<(BufferId, u64)>>() / 8)?;
        let stride = match (&rule.stride, &rule.offset, &target.strides) {
            (Some(stride), ..) => self.whole_number(stride, "the stride", 0..=u64::MAX)?,
            (_, Some(_), _) => 0,
            (.., Some(strides)) if target.shape[0] == count => strides[0],
            (.., None) if target.element_count().is_multiple_of(count) => target.element_count() / count,
            _ => {
                let message = format!(
                    "{count} pointers do not divide `{}`, of shape {:?}, evenly",
                    target.name, target.shape
                );
                return self.refuse(
                    span,
                    Diagnostic::error(Code::InvalidInit, message).help("give a `stride` or an `offset`"),
                );
            }
        };
        let offsets =
            self.optional(rule.offset.as_ref(), |planner, text| planner.offsets(text, &buffer.shape))?;
        let mut pointers = Vec::new();
        for index in 0..count {
            let offset = offsets.as_ref().map_or(0, |offsets| offsets[index as usize]);
            let element = i128::from(offset) + i128::from(index) * i128::from(stride);
            pointers.push(Some((id, self.pointer_into(&target, element, span)?)));
        }
        Some(Init::Pointers(pointers))
    }

    /// Evaluates a pointer rule's `offset` for each element of `shape`.
    fn offsets(&mut self, text: &Text, shape: &[u64]) -> Option<Vec<i64>> {
        let formula = self.formula(text, shape, Allowed::NothingElse)?;
        if !formula.reads().is_empty() {
            return self.refuse(
                text.span,
                Diagnostic::error(Code::InvalidInit, "a pointer's `offset` cannot read a buffer"),
            );
        }
        let mut bytes = vec![0; 8 * formula.element_count() as usize];
        self.accept(text.span, formula.evaluate(&Inputs::default(), DType::I64, &mut bytes, &mut []))?;
        Some(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
    }

    /// Returns the byte offset of an element of `target`. As in C, a pointer may be just past the end.
    fn pointer_into(&mut self, target: &BufferLayout, element: i128, span: Span) -> Option<u64> {
        let elements = target.bytes / target.element.size();
        match u64::try_from(element) {
            Ok(element) if element <= elements => Some(element * target.element.size()),
            _ => {
                let message =
                    format!("a pointer is at element {element} of `{}`, which has {elements}", target.name);
                self.refuse(span, Diagnostic::error(Code::InvalidInit, message))
            }
        }
    }
}
