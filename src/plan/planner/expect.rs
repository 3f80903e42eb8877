//! Plans the checks of a variant.

use super::Planner;
use super::data::{DataUse, Loaded};
use super::values::Allowed;
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic, unknown_name};
use crate::plan::{Access, Buffer, BufferId, Check, Element, Expected, Tolerance};
use crate::tensor::MatmulShape;
use crate::workspace::{Span, Text, model};

impl Planner<'_, '_> {
    /// Plans the workspace's expectations for the named variant, and the one that a `gemm` implies. A variant is never
    /// compared with itself.
    pub fn checks(&mut self, variant: Option<&str>) -> Option<Vec<Check>> {
        let is_reference = |expect: &model::Expect| matches!(&expect.expected.value, model::Expected::Variant(name) if Some(name.as_str()) == variant);
        let expects = self.workspace.expect.iter().filter(|(_, expect)| !is_reference(expect));
        let implied = self.implied.clone();
        // An explicit `expect` for the same buffer replaces the implied one.
        let has_no_explicit_expect =
            |(name, _): &&(Text, _)| self.workspace.expect.iter().all(|(own, _)| own.value != name.value);
        let implied =
            implied.as_ref().and_then(|implied| implied.check.as_ref()).filter(has_no_explicit_expect);
        self.each(expects.chain(implied), |planner, (name, expect)| planner.check(name, expect))
    }

    fn check(&mut self, name: &Text, expect: &model::Expect) -> Option<Check> {
        let mut amount = |text: &Option<Text>, what| {
            self.optional(text.as_ref(), |planner, text| planner.amount(text, what))
        };
        let rtol = amount(&expect.rtol, "`rtol`");
        let atol = amount(&expect.atol, "`atol`");
        let rel_l2 = amount(&expect.rel_l2, "`rel_l2`");
        let (id, buffer) = self.buffer_named(name)?;
        if buffer.access == Some(Access::Workspace) {
            let error = Diagnostic::error(
                Code::InvalidExpect,
                format!("`{}` has `access: workspace`, so it is never compared", buffer.name),
            );
            return self.refuse(name.span, error.help("remove this expectation, or change its `access`"));
        }
        let count = self.optional(expect.count.as_ref(), |planner, text| {
            let formula = planner.formula(text, &[], Allowed::Results)?;
            planner.check_reads(&formula, text.span)?;
            if formula.constant().is_some() {
                planner.whole_number(text, "`count`", 0..=buffer.len())?;
            }
            Some(formula)
        });
        let expected = match self.judge(expect)? {
            Some(judge) => Expected::Judge(judge),
            None => self.expected(expect, &buffer)?,
        };
        let sources = match &expected {
            Expected::Formula(formula) => formula.reads().iter().map(|read| read.buffer).collect(),
            Expected::Matmul(a, b) => vec![*a, *b],
            Expected::Fp8Matmul { factors, scales } => {
                factors.iter().chain(scales.iter().flatten()).copied().collect()
            }
            Expected::Judge(judge) => judge.inputs.clone(),
            Expected::Bytes(_) | Expected::Variant(_) => Vec::new(),
        };
        let rtol = rtol?;
        let atol = atol?;
        let (default_rtol, default_atol) = buffer.dtype().tolerance();
        let default_tolerance = rtol.or(atol).is_none();
        Some(Check {
            buffer: id,
            key: ContentId::of_value(&(
                &buffer.name,
                &buffer.element,
                &buffer.shape,
                &expected,
                default_tolerance,
                self.contents_hash(sources),
            )),
            expected,
            tolerance: Tolerance { rtol: rtol.unwrap_or(default_rtol), atol: atol.unwrap_or(default_atol) },
            default_tolerance,
            rel_l2: rel_l2?,
            any_order: expect.any_order,
            count: count?,
            place: self.place(name.span),
        })
    }

    fn expected(&mut self, expect: &model::Expect, buffer: &Buffer) -> Option<Expected> {
        let span = expect.expected.span;
        match &expect.expected.value {
            // With `count`, the data may end where the result does.
            model::Expected::Data(data) if expect.count.is_some() => {
                let Loaded { shape, content, .. } =
                    self.load(data, &buffer.name, Some(buffer.element.clone()), None, DataUse::Expect)?;
                let same_rows = shape.len() == 1 || shape.get(1..) == buffer.shape.get(1..);
                if !same_rows || shape.iter().product::<u64>() > buffer.len() {
                    let message = format!(
                        "the data has the shape {shape:?}, and `{}` has {:?}",
                        buffer.name, buffer.shape
                    );
                    let help = "with `count` it may be shorter than the buffer, and must otherwise match it";
                    return self.refuse(span, Diagnostic::error(Code::ShapeMismatch, message).help(help));
                }
                Some(Expected::Bytes(content))
            }
            model::Expected::Data(data) => {
                let (element, shape) = (buffer.element.clone(), buffer.shape.clone());
                Some(Expected::Bytes(
                    self.load(data, &buffer.name, Some(element), Some(shape), DataUse::Expect)?.content,
                ))
            }
            model::Expected::Variant(name) => {
                let names = self.workspace.variants.iter().map(|(name, _)| name.as_str());
                if !names.clone().any(|known| known == name.as_str()) {
                    return self.refuse(span, unknown_name("variant", name.as_str(), names));
                }
                Some(Expected::Variant(name.as_str().into()))
            }
            model::Expected::Expr(text) => {
                self.check_numeric(buffer, span)?;
                let formula = self.formula(text, &buffer.shape, Allowed::NothingElse)?;
                self.check_reads(&formula, span)?;
                Some(Expected::Formula(formula))
            }
            model::Expected::Matmul(names) => {
                let [lhs, rhs] = self.factors(names, buffer, span)?;
                Some(Expected::Matmul(lhs, rhs))
            }
            model::Expected::Fp8Matmul { factors, scales } => {
                let factors = self.factors(factors, buffer, span)?;
                let scales = self.scale_buffers(scales)?;
                self.each(scales.into_iter().flatten(), |planner, id| planner.check_initialised(id, span))?;
                Some(Expected::Fp8Matmul { factors, scales })
            }
        }
    }

    /// Returns the two buffers of a matrix product, whose shapes must make that of `product`.
    fn factors(&mut self, names: &[Text; 2], product: &Buffer, span: Span) -> Option<[BufferId; 2]> {
        self.check_numeric(product, span)?;
        let factors = self.each(names, |planner, name| {
            let (id, factor) = planner.buffer_named(name)?;
            planner.check_numeric(&factor, name.span)?;
            planner.check_initialised(id, name.span)?;
            Some((id, factor.shape))
        })?;
        let [(lhs, lhs_shape), (rhs, rhs_shape)] = [&factors[0], &factors[1]];
        self.accept(span, MatmulShape::of(lhs_shape, rhs_shape, &product.shape))?;
        Some([*lhs, *rhs])
    }

    fn check_numeric(&mut self, buffer: &Buffer, span: Span) -> Option<()> {
        if let Element::Scalar(_) = buffer.element {
            return Some(());
        }
        let error = Diagnostic::error(
            Code::InvalidExpect,
            format!("the elements of `{}` are not numbers", buffer.name),
        );
        self.refuse(span, error.help("for one field of a struct, use a view with `type` and `strides`"))
    }
}
