//! Plans the initial contents of a buffer, or of each field of a struct.

use super::Planner;
use super::buffers::BufferLayout;
use super::data::DataUse;
use super::values::Allowed;
use crate::blob::{Blob, ContentId};
use crate::diagnostic::{Code, Diagnostic, unknown_name};
use crate::expr::Formula;
use crate::plan::{BufferId, Element, Field, Init};
use crate::tensor::{DType, Number};
use crate::text::counted;
use crate::workspace::{Located, Span, Text, model};

/// The numbers that an init fills: a buffer's, or one field's.
struct Target<'a> {
    id: BufferId,
    /// The name seeds the random data, unless a `seed` is given.
    name: &'a str,
    dtype: DType,
    shape: &'a [u64],
}

impl Planner<'_, '_> {
    /// Plans a buffer's `init`, which must suit its element type.
    pub fn init(&mut self, init: &Located<model::Init>, id: BufferId, buffer: &BufferLayout) -> Option<Init> {
        let error = match (&buffer.element, &init.value) {
            (_, model::Init::Zeros) => return Some(Init::Fill(Number::Int(0))),
            (Element::Pointer, model::Init::Pointers(list)) => {
                return self.pointer_list(list, buffer, init.span);
            }
            (Element::Pointer, model::Init::PointerRule(rule)) => return self.pointer_rule(rule, buffer),
            (Element::Struct { fields, .. }, model::Init::Fields(inits)) => {
                return self.fields(fields, inits, id, buffer);
            }
            (Element::Scalar(dtype), _) => {
                return self.numeric_init(
                    init,
                    &Target { id, name: &buffer.name, dtype: *dtype, shape: &buffer.shape },
                );
            }
            (Element::Pointer, _) => Diagnostic::error(
                Code::InvalidInit,
                "a buffer of pointers takes `init: {pointers: ...}` or `zeros`",
            ),
            (Element::Struct { fields, .. }, _) => {
                Diagnostic::error(Code::InvalidInit, "a buffer of structs takes an init for each field").help(
                    format!("as `init: {{{}: ones}}`; fields that are left out are zero", fields[0].name),
                )
            }
        };
        self.refuse(init.span, error)
    }

    /// Plans an init for each field of a struct. Fields without one are zero.
    fn fields(
        &mut self,
        fields: &[Field],
        inits: &[(Text, Located<model::Init>)],
        id: BufferId,
        buffer: &BufferLayout,
    ) -> Option<Init> {
        let names = fields.iter().map(|field| field.name.as_str());
        let named = self.each(inits, |planner, (name, _)| {
            if !names.clone().any(|field| field == name.as_str()) {
                return planner.refuse(name.span, unknown_name("field", name.as_str(), names.clone()));
            }
            Some(())
        });
        let planned = self.each(fields, |planner, field| {
            let Some((_, init)) = inits.iter().find(|(name, _)| name.as_str() == field.name) else {
                return Some(Init::Fill(Number::Int(0)));
            };
            let mut shape = buffer.shape.clone();
            if field.count > 1 {
                shape.push(field.count);
            }
            let name = format!("{}.{}", buffer.name, field.name);
            planner.numeric_init(init, &Target { id, name: &name, dtype: field.dtype, shape: &shape })
        });
        named.and(planned).map(Init::Fields)
    }

    fn numeric_init(&mut self, init: &Located<model::Init>, target: &Target) -> Option<Init> {
        Some(match &init.value {
            model::Init::Zeros => Init::Fill(Number::Int(0)),
            model::Init::Ones => Init::Fill(Number::Int(1)),
            model::Init::Iota => Init::Iota,
            model::Init::Fill(value) => Init::Fill(self.element_value(value, target.dtype)?),
            model::Init::Uniform { range, seed } => {
                let seed = self.seed(seed.as_ref(), target);
                let bounds = self.bounds(range, target.dtype, init.span);
                let [low, high] = bounds?;
                Init::Uniform { low, high, seed: seed? }
            }
            model::Init::Normal { moments: [mean, deviation], seed } => {
                let mean = self.mean(mean);
                let deviation = self.amount(deviation, "the standard deviation");
                Init::Normal { seed: self.seed(seed.as_ref(), target)?, mean: mean?, deviation: deviation? }
            }
            model::Init::Expr(text) => {
                let formula = self.formula(text, target.shape, Allowed::NothingElse)?;
                if formula.reads().iter().any(|read| read.buffer == target.id) {
                    return self.refuse(
                        text.span,
                        Diagnostic::error(
                            Code::CircularDefinition,
                            format!("the init of `{}` reads itself", target.name),
                        ),
                    );
                }
                self.check_reads(&formula, text.span)?;
                Init::Formula(formula)
            }
            model::Init::Values { values, nesting } => {
                if nesting.len() > 1 && nesting.len() == target.shape.len() && nesting != target.shape {
                    let message = format!(
                        "these lists have the shape {nesting:?}, and `{}` has {:?}",
                        target.name, target.shape
                    );
                    return self.refuse(init.span, Diagnostic::error(Code::ShapeMismatch, message));
                }
                Init::Bytes(self.listed_values(values, target, init.span)?)
            }
            model::Init::Data(data) => {
                let (element, shape) = (Element::Scalar(target.dtype), target.shape.to_vec());
                Init::Bytes(self.load(data, target.name, Some(element), Some(shape), DataUse::Init)?.content)
            }
            model::Init::Pointers(_) | model::Init::PointerRule(_) | model::Init::Fields(_) => {
                return self.refuse(
                    init.span,
                    Diagnostic::error(Code::InvalidInit, "`pointers` needs a buffer of `type: ptr`"),
                );
            }
        })
    }

    /// Checks that every buffer whose initial contents the formula reads has some.
    pub fn check_reads(&mut self, formula: &Formula, span: Span) -> Option<()> {
        let initial = formula.reads().into_iter().filter(|read| !read.result);
        self.each(initial, |planner, read| planner.check_initialised(read.buffer, span))?;
        Some(())
    }

    /// Checks that a buffer starts with numbers, rather than poison or addresses.
    pub fn check_initialised(&mut self, id: BufferId, span: Span) -> Option<()> {
        let buffer = self.buffer_states[id].known()?;
        let error = match self.allocations[buffer.slice.allocation].init {
            Init::Poison => Diagnostic::error(
                Code::InvalidInit,
                format!("this reads the initial contents of `{}`, which has no `init`", buffer.name),
            )
            .help("give it one; `count` and `until` can read a result, as `got.NAME[0]`"),
            Init::Pointers(_) => Diagnostic::error(
                Code::InvalidInit,
                format!("`{}` holds addresses, which only the device knows", buffer.name),
            ),
            _ => return Some(()),
        };
        self.refuse(span, error)
    }

    /// Evaluates a number to be stored as `dtype`, and warns if it overflows to infinity.
    fn element_value(&mut self, text: &Text, dtype: DType) -> Option<Number> {
        let value = self.number(text)?;
        let bits = self.accept(text.span, dtype.encode(value))?;
        let stored = dtype.decode(bits);
        if value.as_f64().is_finite() && !stored.as_f64().is_finite() {
            let warning = Diagnostic::warning(
                Code::ValueDoesNotFit,
                format!("{value} does not fit in {dtype}, and becomes {stored}"),
            );
            self.report(text.span, warning.help("for infinity write `.inf`"));
        }
        match value.as_integer() {
            Some(integer) if !dtype.is_float() => Some(Number::Int(integer)),
            _ => Some(value),
        }
    }

    /// Evaluates the bounds of `uniform`.
    fn bounds(&mut self, [low, high]: &[Text; 2], dtype: DType, span: Span) -> Option<[Number; 2]> {
        let low = self.element_value(low, dtype);
        // `[0, 256]` for u8 can only mean the whole type.
        let past_end = dtype.integer_range().map(|range| range.end() + 1);
        let high = match self.number(high)?.as_integer() {
            Some(given) if Some(given) == past_end => Number::Int(given - 1),
            _ => self.element_value(high, dtype)?,
        };
        let low = low?;
        let width = high.as_f64() - low.as_f64();
        // Wide integers may differ by less than an f64 can tell.
        let is_reversed = matches!((low, high), (Number::Int(low), Number::Int(high)) if low > high);
        if is_reversed || !(0.0..f64::INFINITY).contains(&width) {
            let message =
                format!("`uniform` needs finite bounds with the low one first, not [{low}, {high}]");
            return self.refuse(span, Diagnostic::error(Code::InvalidInit, message));
        }
        Some([low, high])
    }

    fn mean(&mut self, text: &Text) -> Option<f64> {
        let mean = self.number(text)?.as_f64();
        if mean.is_finite() {
            Some(mean)
        } else {
            self.refuse(text.span, Diagnostic::error(Code::InvalidInit, "the mean must be finite"))
        }
    }

    /// Returns the given seed, or one from the target's name. The same name must give the same data in every release.
    fn seed(&mut self, seed: Option<&Text>, target: &Target) -> Option<u64> {
        let seed = match seed {
            Some(seed) => self.whole_number(seed, "the seed", 0..=u64::MAX),
            None => ContentId::of(target.name.as_bytes()).0.first_chunk().copied().map(u64::from_le_bytes),
        };
        // Buffers that share a seed, in order to hold the same data, still share one.
        Some(seed? ^ self.context.salt.unwrap_or(0))
    }

    fn listed_values(&mut self, values: &[Text], target: &Target, span: Span) -> Option<ContentId> {
        self.check_count(values.len(), "value", target.name, target.shape, span)?;
        let size = target.dtype.size() as usize;
        let mut bytes = Vec::with_capacity(values.len() * size);
        for text in values {
            let value = self.element_value(text, target.dtype)?;
            bytes.extend(&self.accept(text.span, target.dtype.encode(value))?.to_le_bytes()[..size]);
        }
        Some(self.context.blobs.insert(Blob::new(bytes)))
    }

    /// Checks that a list has an item for each element of `shape`.
    pub fn check_count(
        &mut self,
        count: usize,
        noun: &str,
        name: &str,
        shape: &[u64],
        span: Span,
    ) -> Option<()> {
        let needed: u64 = shape.iter().product();
        if count as u64 == needed {
            return Some(());
        }
        let message = format!(
            "this lists {}, and `{name}` has {}",
            counted(count as u64, noun),
            counted(needed, "element")
        );
        self.refuse(span, Diagnostic::error(Code::ShapeMismatch, message))
    }
}
