//! Decodes the modifiers of `mma`, `wmma.mma` and `wgmma` into their fragments and their arithmetic, and
//! executes the product.

use super::arithmetic::{Arithmetic, FP8_FRACTION_BITS, FRACTION_BITS, Summation};
use super::fragment::{Element, Fragment};
use super::kind::{BlockScales, Kind, ROW_BITS, ScaleType};
use super::terms::Factors;
use crate::device::cpu::alu::{Format, Rounding, with_vector_units};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::Reg;
use crate::device::cpu::registers::{LANES, Registers, Slot};

const F16: Element = Element::Float(Format::F16);
const S32: Element = Element::Integer { bits: 32, signed: true };

/// The shape of Volta's `mma`, which has layouts of its own.
const VOLTA_SHAPE: Shape = Shape { m: 8, n: 8, k: 4 };

/// One warp's share of a matrix product.
pub struct Product {
    pub a: Fragment,
    /// The layout of B, or `None` for `wgmma`, which reads B from shared memory.
    pub b: Option<Fragment>,
    pub c: Fragment,
    pub d: Fragment,
    pub arithmetic: Arithmetic,
    /// Whether A is sparse, so that its fragment holds only half of its elements.
    pub sparse: bool,
    /// The type of the scale factors and the number of blocks along K, if the product is block-scaled.
    pub scaling: Option<(ScaleType, usize)>,
}

/// The dimensions of a product, as a modifier such as `.m16n8k16` gives them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// The operands that say which elements a sparse A holds.
#[derive(Clone, Copy)]
pub struct Sparsity {
    pub metadata: Slot,
    /// Which of every four lanes supply the metadata.
    pub selector: usize,
}

/// The operands that give the scale factors of A or of B.
#[derive(Clone, Copy)]
pub struct ScaleOperand {
    pub factors: Slot,
    /// The byte of that register at which they start.
    pub byte: Reg,
    /// Which of every four lanes supply them.
    pub selector: Reg,
}

/// Where a product finds B.
#[derive(Clone, Copy)]
enum BLocation {
    Registers,
    SharedMemory,
}

impl Shape {
    pub fn named(name: &str) -> Option<Self> {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let size = |text: &str, max| text.parse().ok().filter(|size| (4..=max).contains(size));
        Some(Self { m: size(m, 64)?, n: size(n, 256)?, k: size(k, 256)? })
    }
}

impl Product {
    /// Decodes the modifiers of `mma`.
    pub fn mma(modifiers: &mut Modifiers) -> Option<Self> {
        let shape = modifiers.take_with(Shape::named)?;
        let sparse = modifiers.take_one_of(&["sp", "sp::ordered_metadata"]).is_some();
        let a_by_rows = modifiers.take_one_of(&["row", "col"])? == "row";
        let b_by_rows = modifiers.take_one_of(&["row", "col"])? == "row";
        let is_row_col = a_by_rows && !b_by_rows;
        if let Some(kind) = modifiers.take_with(Kind::named) {
            return if is_row_col { Self::of_kind(kind, shape, sparse, modifiers) } else { None };
        }
        let [d, a, b, c] = [(); 4].map(|()| modifiers.take_with(Element::named));
        let mut arithmetic = decode_arithmetic([d?, a?, b?, c?], shape.k, modifiers)?;
        if shape == VOLTA_SHAPE && arithmetic.a == F16 && !sparse {
            arithmetic.summation = Summation::PlainF32;
            return Some(Self::quad_pairs(arithmetic, [a_by_rows, b_by_rows]));
        }
        // Every other shape exists only as `.row.col`, with eight columns.
        if !is_row_col || shape.n != 8 {
            return None;
        }
        if matches!(arithmetic.a, Element::Float(Format::E4M3 | Format::E5M2)) {
            arithmetic.summation = Summation::ThroughF16;
        }
        Self::tiled(arithmetic, shape, sparse, BLocation::Registers)
    }

    /// Decodes the remaining modifiers of an `mma` that has a `.kind`.
    fn of_kind(kind: Kind, shape: Shape, sparse: bool, modifiers: &mut Modifiers) -> Option<Self> {
        let blocks = kind.take_scale_count(modifiers)?;
        let d = modifiers.take_with(Element::named)?;
        let mut take_factor = || match (kind, modifiers.take_with(Format::named_narrow)?) {
            (Kind::MxF4 | Kind::MxF4NvF4, format) => {
                (format == Format::E2M1).then_some(Element::Float(format))
            }
            (Kind::F8F6F4 | Kind::MxF8F6F4, format) if format.bits() < 8 => Some(Element::Padded(format)),
            (Kind::F8F6F4 | Kind::MxF8F6F4, format) => Some(Element::Float(format)),
            _ => None,
        };
        let (a, b) = (take_factor()?, take_factor()?);
        let c = modifiers.take_with(Element::named)?;
        let scaling = match blocks {
            0 => None,
            _ => Some((
                modifiers.take_with(ScaleType::named).filter(|ty| kind.takes_scales(*ty, blocks))?,
                blocks,
            )),
        };
        let k = (ROW_BITS / a.bits()) << u32::from(sparse);
        let has_accumulator = c == d && (d == Element::Float(Format::F32) || (d == F16 && blocks == 0));
        if !has_accumulator || shape != (Shape { m: 16, n: 8, k }) {
            return None;
        }
        let product = Self::tiled(kind.arithmetic([a, b, d], false), shape, sparse, BLocation::Registers)?;
        Some(Self { scaling, ..product })
    }

    /// Decodes the modifiers of `wmma.mma`.
    pub fn wmma(modifiers: &mut Modifiers) -> Option<Self> {
        // Fragments are the same whichever way they lay in memory.
        modifiers.ignore(&["row", "col"]);
        let shape = modifiers.take_with(Shape::named)?;
        // An f16 product names only the types of D and C.
        let types = match [(); 4].map(|()| modifiers.take_with(Element::named)) {
            [d, c, None, None] => [d?, F16, F16, c?],
            [d, a, b, c] => [d?, a?, b?, c?],
        };
        // A tf32 `wmma` adds its products four at a time, and any other adds all K at once.
        let terms = if types[1] == Element::Float(Format::TF32) { 4 } else { shape.k };
        let sparse = false;
        Self::tiled(decode_arithmetic(types, terms, modifiers)?, shape, sparse, BLocation::Registers)
    }

    /// Decodes the modifiers of `wgmma.mma_async`. Each of the four warps computes 16 of its 64 rows.
    pub fn wgmma(modifiers: &mut Modifiers) -> Option<Self> {
        let shape = modifiers.take_with(Shape::named).filter(|shape| shape.m == 64)?;
        let sparse = modifiers.take("sp");
        let [d, a, b] = [(); 3].map(|()| modifiers.take_with(Element::named));
        let arithmetic = decode_arithmetic([d?, a?, b?, d?], shape.k, modifiers)?;
        Self::tiled(arithmetic, Shape { m: 16, ..shape }, sparse, BLocation::SharedMemory)
            .filter(|product| product.a.registers() == 4)
    }

    /// Builds a product whose fragments have the layout of `Fragment::tiled`.
    fn tiled(
        arithmetic: Arithmetic,
        Shape { m, n, k }: Shape,
        sparse: bool,
        b_location: BLocation,
    ) -> Option<Self> {
        let a = Fragment::factor_a(arithmetic.a, m, if sparse { k / 2 } else { k })?;
        if sparse && (m != 16 || !matches!(a.registers(), 2 | 4) || !(4..=32).contains(&a.element.bits())) {
            return None;
        }
        let b = match b_location {
            BLocation::Registers => Some(Fragment::factor_b(arithmetic.b, k, n)?),
            BLocation::SharedMemory => None,
        };
        let c = Fragment::accumulator(arithmetic.c, m, n)?;
        let d = Fragment::accumulator(arithmetic.d, m, n)?;
        Some(Self { a, b, c, d, arithmetic, sparse, scaling: None })
    }

    /// Builds Volta's `m8n8k4`, which is four independent products. Quad pair `q` computes one of them, with
    /// lanes `4q` to `4q + 3` and the lanes 16 above those. The fragments stack the four one under another.
    fn quad_pairs(arithmetic: Arithmetic, [a_by_rows, b_by_rows]: [bool; 2]) -> Self {
        let pair = |lane: usize| lane / 4 % 4;
        let upper_half_offset = |lane: usize| lane / 16 * 4;
        // This gives the row of A or the column of B, and the index along K. A lane holds four neighbouring
        // elements in whichever direction the layout modifier names.
        let outer_and_k = |along_k: bool, lane: usize, nth: usize| {
            if along_k {
                (upper_half_offset(lane) + lane % 4, nth)
            } else {
                (upper_half_offset(lane) + nth, lane % 4)
            }
        };
        let a = Fragment::new(F16, 32, 4, |lane, nth| {
            let (row, k) = outer_and_k(a_by_rows, lane, nth);
            (8 * pair(lane) + row, k)
        });
        let b = Fragment::new(F16, 16, 8, |lane, nth| {
            let (column, k) = outer_and_k(!b_by_rows, lane, nth);
            (4 * pair(lane) + k, column)
        });
        let [c, d] = [arithmetic.c, arithmetic.d].map(|element| {
            Fragment::new(element, 32, 8, |lane, nth| match element {
                F16 => (8 * pair(lane) + upper_half_offset(lane) + lane % 4, nth),
                _ => (
                    8 * pair(lane) + upper_half_offset(lane) + (lane & 1) + (nth & 2),
                    (nth & 5) + (lane & 2),
                ),
            })
        });
        Self { a, b: Some(b), c, d, arithmetic, sparse: false, scaling: None }
    }

    /// Returns how many of every four lanes it takes to hold the sparsity metadata of their two rows.
    pub fn metadata_lanes(&self) -> usize {
        self.a.registers() / if self.a.element.bits() >= 16 { 2 } else { 1 }
    }

    /// Writes A × B + C to the registers in `d`.
    pub fn execute(
        &self,
        registers: &mut Registers,
        d: &[Slot],
        [a, b, mut sums]: [Vec<u32>; 3],
        sparsity: Option<Sparsity>,
        scales: Option<[ScaleOperand; 2]>,
    ) {
        let b_rows = match sparsity {
            Some(Sparsity { metadata, selector }) => Some(self.b_rows(registers.narrow(metadata), selector)),
            None if self.arithmetic.summation == Summation::PlainF32 => {
                // Each of the four stacked products has 32 elements of A, and four rows of B of its own.
                Some((0..128).map(|i| i / 32 * 4 + i % 4).collect())
            }
            None => None,
        };
        let scales = scales.and_then(|operands| self.read_scales(registers, operands));
        let (k, n) = (self.a.columns, self.d.columns);
        let factors =
            Factors { a: &a, b: &b, k, n, b_rows: b_rows.as_deref(), scales: scales.as_ref(), c_shift: 0 };
        with_vector_units(
            #[inline(always)]
            || self.arithmetic.accumulate(&factors, &mut sums),
        );
        self.d.write(registers, d, &sums);
    }

    /// Gathers the scale factors. Four lanes share rows r and r + 8 of A, and a column of B.
    fn read_scales(&self, registers: &Registers, [a, b]: [ScaleOperand; 2]) -> Option<BlockScales> {
        let (ty, blocks) = self.scaling?;
        let selector = |operand: ScaleOperand| operand.selector.get(registers, 0) as usize;
        let read = |operand: ScaleOperand, lane: usize| {
            registers.narrow(operand.factors)[lane] >> (8 * (operand.byte.get(registers, lane) % 4))
        };
        Some(BlockScales {
            ty,
            blocks,
            a: (0..self.d.rows).map(|row| read(a, row % 8 * 4 + selector(a) % 2 * 2 + row / 8)).collect(),
            b: (0..self.d.columns).map(|column| read(b, column * 4 + selector(b) % 4)).collect(),
        })
    }

    /// Returns, for each element of a sparse A, the row of B that it multiplies.
    fn b_rows(&self, metadata: &[u32; LANES], selector: usize) -> Vec<u8> {
        sparse_rows(self.a.element, self.a.rows, self.a.columns, |unit_bits, row, unit| {
            // The metadata of rows r and r + 8 is in the same four lanes. With 16-bit units each register has
            // a half for either row, and otherwise the rows take alternate lanes.
            let (lane, shift) = match unit_bits {
                16 => (unit / 8, row / 8 * 16 + unit % 8 * 2),
                _ => (unit / 16 * 2 + row / 8, unit % 16 * 2),
            };
            (metadata[row % 8 * 4 + selector * self.metadata_lanes() + lane] >> shift & 3) as usize
        })
    }
}

/// Returns, for each element of a sparse A with this many `rows` and stored `columns`, the row of B that it multiplies.
///
/// Each two bits of metadata give the position of one *unit* of A among four. A unit is an element, half of a tf32, or
/// two 4-bit elements. `place` returns that position, given the bits in a unit, the row, and the unit's index in it.
pub fn sparse_rows(
    element: Element,
    rows: usize,
    columns: usize,
    place: impl Fn(usize, usize, usize) -> usize,
) -> Vec<u8> {
    let bits = element.bits();
    let unit_bits = bits.clamp(8, 16);
    let b_row = |index: usize| {
        let (row, term) = (index / columns, index % columns);
        let (unit, within) = (term * bits / unit_bits, term * bits % unit_bits);
        // A keeps two units of every four.
        (((unit / 2 * 4 + place(unit_bits, row, unit)) * unit_bits + within) / bits) as u8
    };
    (0..rows * columns).map(b_row).collect()
}

/// Chooses the arithmetic for these element types, or returns `None` if no instruction has them. `terms` is
/// how many products the hardware adds at once.
fn decode_arithmetic(
    [d, a, b, c]: [Element; 4],
    terms: usize,
    modifiers: &mut Modifiers,
) -> Option<Arithmetic> {
    let accumulates_in = |elements: &[Element]| elements.contains(&c) && elements.contains(&d);
    let summation = match (a, b) {
        _ if a.bits() != b.bits() => return None,
        (Element::Integer { bits, .. }, Element::Integer { .. }) if bits <= 8 && accumulates_in(&[S32]) => {
            if bits == 1 && modifiers.take("popc") && modifiers.take_one_of(&["and", "xor"])? == "xor" {
                Summation::Xor
            } else {
                Summation::Integers { saturating: modifiers.take("satfinite") }
            }
        }
        (Element::Float(Format::F64), _) if accumulates_in(&[a]) => {
            Summation::FusedF64(modifiers.take_rounding().unwrap_or(Rounding::Nearest))
        }
        (Element::Float(Format::F32 | Format::F64), _) => return None,
        (Element::Float(_), Element::Float(_)) if accumulates_in(&[F16, Element::Float(Format::F32)]) => {
            Summation::Aligned {
                terms,
                fraction_bits: if a.bits() == 8 { FP8_FRACTION_BITS } else { FRACTION_BITS },
            }
        }
        _ => return None,
    };
    Some(Arithmetic { a, b, c, d, summation })
}
