//! Decodes `ldmatrix`, `stmatrix`, `movmatrix`, `mma`, `wmma` and `wgmma`, and binds their fragments to
//! registers.

use std::sync::Arc;

use super::copy::decode_commit_or_wait;
use super::operand::Binding;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::alu::{self, Slots};
use crate::device::cpu::matrix::packing::padded_bits;
use crate::device::cpu::matrix::{CHUNK, Element, Fragment, Product, ScaleOperand, Shape, Sparsity};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{
    Action, AsyncQueue, Class, CollectiveKind, Matrix, ProductFlow, RareAction, Space, WgmmaOperands,
    WmmaLoadStore,
};
use crate::device::cpu::refusal::{Decoded, Refusal, invalid, unsupported};
use crate::device::cpu::registers::{Registers, Slot};
use crate::kernel::ptx::Operand;

const F16: Element = Element::Float(alu::Format::F16);

/// `wmma` keeps an f16 factor in this many registers whatever its shape, and repeats elements to fill them.
const WMMA_F16_REGISTERS: usize = 8;

impl From<Matrix> for Action {
    fn from(matrix: Matrix) -> Self {
        RareAction::Matrix(matrix).into()
    }
}

impl Decoder<'_> {
    pub(super) fn decode_matrix(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let opcode = modifiers.opcode;
        modifiers.ignore(&["sync", "aligned"]);
        self.emit(Action::Converge);
        match opcode {
            "ldmatrix" | "stmatrix" => self.decode_ldmatrix_or_stmatrix(modifiers, operands),
            "movmatrix" => self.decode_movmatrix(modifiers, operands),
            "mma" => self.bind_product(take_product(modifiers, Product::mma)?, operands),
            "wmma" if modifiers.take("mma") => {
                self.bind_product(take_product(modifiers, Product::wmma)?, operands)
            }
            "wmma" => self.decode_wmma_load_or_store(modifiers, operands),
            // The rest are the forms of `wgmma`.
            _ if modifiers.take("mma_async") => {
                self.bind_wgmma(take_product(modifiers, Product::wgmma)?, operands)
            }
            // A `wgmma` is computed at once here, so its registers need no fence.
            _ if modifiers.take("fence") => Ok(RareAction::Nothing.into()),
            _ if modifiers.take("commit_group") => Ok(RareAction::Commit(AsyncQueue::Matrix).into()),
            _ => {
                let Some(wait) = decode_commit_or_wait(AsyncQueue::Matrix, modifiers, operands) else {
                    return Err(Refusal::UnknownInstruction);
                };
                self.emit(wait?);
                Ok(self.warpgroup_barrier())
            }
        }
    }

    /// Returns the barrier that ends `wgmma.wait_group`. Each warp computes its own share of a `wgmma`, but
    /// kernels let one thread release the operands as soon as it has waited, so all four must be done.
    fn warpgroup_barrier(&mut self) -> Action {
        let kind = CollectiveKind::Barrier { id: None, threads: None, waits: true, vote: None };
        Action::Collective(Box::new(self.whole_warp_collective(kind)))
    }

    /// Makes an action that works on all 32 lanes, and emits the check that they are all there.
    fn whole_warp_action(&mut self, execute: impl Fn(&mut Registers) + Send + Sync + 'static) -> Action {
        self.emit(RareAction::RequireWholeWarp.into());
        Action::Alu(Arc::new(move |registers, _, _| execute(registers)), Slots::default())
    }

    /// Binds the registers of a fragment.
    fn fragment_slots(
        &mut self,
        operand: &Operand,
        fragment: &Fragment,
        binding: Binding,
    ) -> Decoded<Vec<Slot>> {
        let repeats = fragment.element == F16
            && matches!(operand, Operand::Vector(items) if items.len() == WMMA_F16_REGISTERS);
        let count = if repeats { fragment.registers().max(WMMA_F16_REGISTERS) } else { fragment.registers() };
        let (ty, class) = match fragment.element {
            Element::Float(alu::Format::F64) => ("f64", Class::Wide),
            Element::Float(alu::Format::F32) => ("f32", Class::Narrow),
            _ => ("b32", Class::Narrow),
        };
        let registers = self.vector_operand(operand, ty, count, binding)?;
        if registers.iter().any(|reg| reg.class != class) {
            return invalid(format!("a register does not match `.{ty}`"));
        }
        Ok(registers.iter().map(|reg| reg.slot).collect())
    }

    fn decode_ldmatrix_or_stmatrix(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let stores = modifiers.opcode == "stmatrix";
        let [first, second] = exact_operands(operands)?;
        let (registers, address) = if stores { (second, first) } else { (first, second) };
        let count = modifiers.take_with(|word| match word {
            "x1" => Some(1),
            "x2" => Some(2),
            "x4" => Some(4),
            _ => None,
        });
        let shape = modifiers.take_one_of(&["m8n8", "m16n16", "m8n16", "m16n8"]);
        let ty = modifiers.take_one_of(&["b16", "b8", "b8x16"]);
        let padded_bits = if ty == Some("b8x16") { modifiers.take_with(padded_bits) } else { None };
        let has_bytes = ty == Some("b8") || (padded_bits.is_some() && !stores);
        let fragment = match (shape, count, modifiers.take("trans")) {
            (Some("m8n8"), Some(count), transposed) if ty == Some("b16") => {
                Fragment::stacked_tiles(count, transposed)
            }
            (Some("m16n16"), Some(count @ ..=2), true) if has_bytes && !stores => {
                Fragment::stacked_byte_tiles(count, 16, true)
            }
            (Some("m8n16"), Some(count), false) if has_bytes && padded_bits.is_some() => {
                Fragment::stacked_byte_tiles(count, 8, false)
            }
            (Some("m16n8"), Some(count), true) if has_bytes && stores => {
                Fragment::stacked_byte_tiles(count, 8, true)
            }
            _ => return unsupported("this shape, type and number of tiles"),
        };
        let slots = self.fragment_slots(
            registers,
            &fragment,
            if stores { Binding::Source } else { Binding::Result },
        )?;
        let address = self.address(address, modifiers.take_space())?;
        Ok(Matrix::Tiles { address, fragment, slots, stores, padded_bits }.into())
    }

    fn decode_movmatrix(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let [to, from] = exact_operands(operands)?;
        let to = self.result(to, "b32")?.slot;
        let from = self.source(from, "b32")?.slot;
        modifiers.ignore(&["m8n8", "trans", "b16"]);
        let [plain, transposed] = [false, true].map(|transposed| Fragment::stacked_tiles(1, transposed));
        Ok(self.whole_warp_action(move |registers| {
            transposed.write(registers, &[to], &plain.read(registers, &[from]))
        }))
    }

    fn decode_wmma_load_or_store(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let stores = modifiers.take_one_of(&["load", "store"]) == Some("store");
        let role = modifiers.take_one_of(&["a", "b", "c", "d"]);
        let by_columns = modifiers.take_one_of(&["row", "col"]) == Some("col");
        let fragment = match (role, modifiers.take_with(Shape::named), modifiers.take_with(Element::named)) {
            (Some("a"), Some(shape), Some(element)) if !stores => {
                Fragment::factor_a(element, shape.m, shape.k)
            }
            (Some("b"), Some(shape), Some(element)) if !stores => {
                Fragment::factor_b(element, shape.k, shape.n)
            }
            (Some("c" | "d"), Some(shape), Some(element)) => Fragment::accumulator(element, shape.m, shape.n),
            _ => None,
        };
        let Some(fragment) = fragment else {
            return invalid("it needs `.a`, `.b`, `.c` or `.d`, and a shape that exists for its type");
        };
        let ([first, second], stride) = split_operands(operands)?;
        let (registers, address) = if stores { (second, first) } else { (first, second) };
        let line_elements = if by_columns { fragment.rows } else { fragment.columns };
        let stride = match stride.first() {
            Some(stride) => self.source(stride, "u32")?,
            None => self.literal(line_elements as u64, Class::Narrow),
        };
        let slots = self.fragment_slots(
            registers,
            &fragment,
            if stores { Binding::Source } else { Binding::Result },
        )?;
        let address = self.address(address, modifiers.take_space())?;

        // A GPU loads a factor from shared memory with `ldmatrix`, which can transpose only 16-bit elements.
        let bits = fragment.element.bits();
        // K runs along the rows of A, and down the columns of B.
        let lines_along_k = by_columns == (role == Some("b"));
        let uses_ldmatrix = address.space == Space::Shared
            && matches!(role, Some("a" | "b"))
            && (bits == 16 || (bits == 8 && lines_along_k))
            && (line_elements * bits / 8).is_multiple_of(CHUNK);
        let ldmatrix_scratch = uses_ldmatrix.then(|| self.temporary(Class::Narrow));
        let align = line_alignment(&fragment, if by_columns { fragment.columns } else { 1 });
        let lines =
            WmmaLoadStore { address, stride, align, by_columns, fragment, slots, stores, ldmatrix_scratch };
        Ok(Matrix::Wmma(lines).into())
    }

    /// Binds the operands of `mma` or `wmma.mma`, whose four matrices are all in registers.
    fn bind_product(&mut self, product: Product, operands: &[Operand]) -> Decoded<Action> {
        let ([d, a, b, c], rest) = split_operands(operands)?;
        let Some(b_fragment) = &product.b else { return Err(Refusal::UnknownInstruction) };
        let a = self.fragment_slots(a, &product.a, Binding::Source)?;
        let b = self.fragment_slots(b, b_fragment, Binding::Source)?;
        let c = self.fragment_slots(c, &product.c, Binding::Source)?;
        let d = self.fragment_slots(d, &product.d, Binding::Result)?;
        let (sparsity, rest) = self.bind_sparsity(&product, rest)?;
        let scales = if product.scaling.is_some() {
            let [a_factors, a_selectors, b_factors, b_selectors] = exact_operands(rest)?;
            Some([self.bind_scales(a_factors, a_selectors)?, self.bind_scales(b_factors, b_selectors)?])
        } else {
            exact_operands::<0>(rest)?;
            None
        };
        let product = Arc::new(product);
        let slots = [&a, &b, &c, &d].map(Vec::clone);
        self.body.origin.flow.product = Some(Box::new(ProductFlow { product: product.clone(), slots }));
        Ok(self.whole_warp_action(move |registers| {
            let Some(b_fragment) = &product.b else { return };
            let matrices = [
                product.a.read(registers, &a),
                b_fragment.read(registers, &b),
                product.c.read(registers, &c),
            ];
            product.execute(registers, &d, matrices, sparsity, scales);
        }))
    }

    /// Binds the scale factors of A or of B, and the pair of operands that selects among them.
    fn bind_scales(&mut self, factors: &Operand, selectors: &Operand) -> Decoded<ScaleOperand> {
        let selectors = self.vector_operand(selectors, "u16", 2, Binding::Source)?;
        Ok(ScaleOperand {
            // CUTLASS writes the register in braces.
            factors: self.vector_operand(factors, "b32", 1, Binding::Source)?[0].slot,
            byte: selectors[0],
            selector: selectors[1],
        })
    }

    /// Binds the metadata and the selector at the front of `operands` if the product is sparse, and returns
    /// the operands that remain.
    fn bind_sparsity<'o, 'text>(
        &mut self,
        product: &Product,
        operands: &'o [Operand<'text>],
    ) -> Decoded<(Option<Sparsity>, &'o [Operand<'text>])> {
        if !product.sparse {
            return Ok((None, operands));
        }
        let ([metadata, selector], rest) = split_operands(operands)?;
        let choices = 4 / product.metadata_lanes();
        let selector = match *selector {
            Operand::Int(selector @ 0..4) if (selector as usize) < choices => selector as usize,
            _ => return invalid(format!("its sparsity selector must be a number less than {choices}")),
        };
        Ok((Some(Sparsity { metadata: self.source(metadata, "b32")?.slot, selector }), rest))
    }

    /// Binds the operands of `wgmma.mma_async`.
    fn bind_wgmma(&mut self, product: Product, operands: &[Operand]) -> Decoded<Action> {
        self.program.uses_descriptors = true;
        let ([d, a, b], rest) = split_operands(operands)?;
        let (sparsity, rest) = self.bind_sparsity(&product, rest)?;
        let ([accumulates], immediates) = split_operands(rest)?;
        let (a_descriptor, a_slots) = match a {
            Operand::Vector(_) => (None, self.fragment_slots(a, &product.a, Binding::Source)?),
            _ => (Some(self.source(a, "b64")?), Vec::new()),
        };
        // The immediates are the scales of A and B, and then whether each is transposed. If A is in
        // registers, only B has a transpose flag.
        let (scales, transposes) = immediates.split_at(immediates.len().min(2));
        let equals = |operand: Option<&Operand>, number| matches!(operand, Some(&Operand::Int(found)) if found == number);
        let group = WgmmaOperands {
            accumulators: self.fragment_slots(d, &product.d, Binding::Result)?,
            a_slots,
            a_descriptor,
            b_descriptor: self.source(b, "b64")?,
            accumulates: self.predicate(accumulates)?,
            negates: equals(scales.first(), -1) != equals(scales.get(1), -1),
            transposed: [
                transposes.len() == 2 && equals(transposes.first(), 1),
                equals(transposes.last(), 1),
            ],
            addresses: self.temporary(Class::Narrow),
            sparsity,
            product,
        };
        // The accumulators are read as well as written.
        let flow = &mut self.body.origin.flow;
        flow.sources.extend(&flow.results);
        let negates_or_transposes = group.negates || group.transposed.contains(&true);
        match group.product.a.element {
            Element::Integer { .. } if negates_or_transposes => {
                invalid("integer matrices cannot be negated or transposed")
            }
            element if element.bits() != 16 && !transposes.is_empty() => {
                invalid("only matrices of 16-bit types can be transposed")
            }
            _ => Ok(Matrix::Wgmma(Box::new(group)).into()),
        }
    }
}

/// Decodes a product from the modifiers, and refuses the instruction if any are left over.
fn take_product(
    modifiers: &mut Modifiers,
    decode: fn(&mut Modifiers) -> Option<Product>,
) -> Decoded<Product> {
    let product = decode(modifiers);
    modifiers.finish(product)
}

/// Returns the alignment that each row or column of a `wmma.load` or a `wmma.store` needs. Without it, a GPU faults or
/// rounds the stride down. PTX asks for more. `step` is the distance, in the row-major matrix, between elements that
/// are neighbours in memory.
fn line_alignment(fragment: &Fragment, step: usize) -> u32 {
    // A lane moves its neighbouring elements in one access, and 16-bit ones always move in pairs.
    let first_lane = fragment.positions().iter().map(|positions| usize::from(positions[0]));
    let neighbours = first_lane.enumerate().take_while(|(nth, position)| *position == nth * step).count();
    let bits = fragment.element.bits();
    (if bits == 16 { 32 } else { neighbours * bits }).div_ceil(8) as u32
}
