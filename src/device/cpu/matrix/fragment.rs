//! Describes how the elements of a matrix are spread over the registers of a warp.
//!
//! Outside the registers, a matrix is a row-major list of 32-bit *words*. An f64 takes two words, and any other element
//! takes one.
//!
//! A *tile* here is the unit of a fragment layout, 8 rows that take one register or two of each lane. It has
//! nothing to do with the tile of a tensor copy.

use crate::device::cpu::alu::Format;
use crate::device::cpu::registers::{LANES, Registers, Slot};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float(Format),
    /// A float of 4 or 6 bits in a byte of its own. Its sign is in bit 5.
    Padded(Format),
    Integer {
        bits: u32,
        signed: bool,
    },
}

impl Element {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "b1" | "u4" | "s4" | "u8" | "s8" | "s32" => {
                Some(Self::Integer { bits: name[1..].parse().ok()?, signed: name.starts_with('s') })
            }
            _ => Format::named(name).map(Self::Float),
        }
    }

    /// Returns how many bits an element takes up in a register or in memory.
    pub fn bits(self) -> usize {
        match self {
            Self::Float(Format::TF32) => 32,
            Self::Float(format) => format.bits() as usize,
            Self::Padded(_) => 8,
            Self::Integer { bits, .. } => bits as usize,
        }
    }

    /// Returns how many bits of a padded element hold its value.
    pub fn padded_bits(self) -> Option<usize> {
        match self {
            Self::Padded(format) => Some(format.bits() as usize),
            _ => None,
        }
    }

    /// Returns how many of an element's low bits are no part of its value.
    #[inline(always)]
    pub fn ignored_bits(self) -> u32 {
        match self {
            Self::Float(Format::TF32) => 13,
            Self::Padded(Format::E2M1) => 2,
            _ => 0,
        }
    }

    /// Flips the sign of each float in `matrix`.
    pub fn negate(self, matrix: &mut [u32]) {
        let sign_bit = 1 << if matches!(self, Self::Padded(_)) { 5 } else { self.bits() - 1 };
        for bits in matrix {
            *bits ^= sign_bit;
        }
    }

    /// Returns how many elements one register holds.
    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }

    /// Reads a matrix from `bytes`, which hold `lines` packed rows, or columns if `as_columns` is set.
    #[inline(always)]
    pub fn unpack(self, bytes: &[u8], lines: usize, as_columns: bool) -> Vec<u32> {
        let words: Vec<u32> = match self.bits() {
            8 => bytes.iter().map(|&byte| byte.into()).collect(),
            16 => bytes.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes).into()).collect(),
            32 | 64 => bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect(),
            bits => {
                let element = |bit: usize| u32::from(bytes[bit / 8]) >> (bit % 8) & ((1 << bits) - 1);
                (0..bytes.len() * 8).step_by(bits).map(element).collect()
            }
        };
        if as_columns { self.transpose(&words, lines) } else { words }
    }

    /// Does the reverse of `unpack`, for elements of whole bytes.
    pub fn pack(self, matrix: &[u32], rows: usize, as_columns: bool) -> Vec<u8> {
        let words = if as_columns { &self.transpose(matrix, rows) } else { matrix };
        words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(self.bits() / 8)).collect()
    }

    #[inline(always)]
    fn transpose(self, matrix: &[u32], rows: usize) -> Vec<u32> {
        if self.bits() < 64 {
            return transpose_words(matrix, rows);
        }
        let values = matrix.as_chunks::<2>().0;
        let columns = values.len() / rows;
        (0..values.len()).flat_map(|index| values[index % rows * columns + index / rows]).collect()
    }
}

/// Transposes a matrix whose sides are multiples of 4, a square of that size at a time.
#[inline(always)]
fn transpose_words(matrix: &[u32], rows: usize) -> Vec<u32> {
    let (down, across) = (rows / 4, matrix.len() / rows / 4);
    let mut transposed = vec![[0; 4]; matrix.len() / 4];
    for (band, from) in matrix.as_chunks::<4>().0.chunks_exact(4 * across).enumerate() {
        for (column, to) in transposed.chunks_exact_mut(4 * down).enumerate() {
            let square = transpose_square([0, 1, 2, 3].map(|row| from[row * across + column]));
            for (nth, line) in square.into_iter().enumerate() {
                to[nth * down + band] = line;
            }
        }
    }
    transposed.into_flattened()
}

/// The compiler does not find the shuffles for this by itself.
#[inline(always)]
fn transpose_square(square: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        let [mut a, mut b, mut c, mut d] = square.map(bytemuck::cast);
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        [a, b, c, d].map(bytemuck::cast)
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::array::from_fn(|column| square.map(|row| row[column]))
}

/// The layout of one matrix in the registers of a warp.
pub struct Fragment {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    /// `positions[nth][lane]` is the index in the matrix of that lane's nth element.
    positions: Vec<[u16; LANES]>,
    /// Whether each two registers of four neighbouring lanes hold eight neighbouring words, as in an accumulator.
    has_runs: bool,
}

impl Fragment {
    /// Builds a layout from `position`, which maps `(lane, nth)` to the row and column of that lane's nth
    /// element.
    pub fn new(
        element: Element,
        rows: usize,
        columns: usize,
        position: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let index = |(row, column)| (row * columns + column) as u16;
        let positions = (0..rows * columns / LANES)
            .map(|nth| std::array::from_fn(|lane| index(position(lane, nth))))
            .collect();
        Self::with_positions(element, rows, columns, positions)
    }

    fn with_positions(element: Element, rows: usize, columns: usize, positions: Vec<[u16; LANES]>) -> Self {
        let (pairs, rest) = positions.as_chunks();
        let is_in_run = |[even, odd]: &[[u16; LANES]; 2], lane: usize| {
            even[lane] == even[lane / 4 * 4] + 2 * (lane % 4) as u16 && odd[lane] == even[lane] + 1
        };
        let has_runs = element.bits() == 32
            && rest.is_empty()
            && pairs.iter().all(|pair| (0..LANES).all(|lane| is_in_run(pair, lane)));
        Self { element, rows, columns, positions, has_runs }
    }

    /// Builds the layout that all tensor cores use since Turing, or returns `None` if the shape does not fit
    /// it.
    ///
    /// A tile has 8 rows. Each row is shared by 4 lanes, which hold `per_lane` neighbouring elements each.
    /// Tiles go down a band of `band` rows, then along the band, and then on to the next band.
    pub fn tiled(
        element: Element,
        rows: usize,
        columns: usize,
        per_lane: usize,
        band: usize,
    ) -> Option<Self> {
        if !rows.is_multiple_of(band) || !band.is_multiple_of(8) || !columns.is_multiple_of(4 * per_lane) {
            return None;
        }
        let tiles_down = band / 8;
        let tiles_along = columns / (4 * per_lane);
        Some(Self::new(element, rows, columns, |lane, nth| {
            let tile = nth / per_lane;
            let row = tile / (tiles_down * tiles_along) * band + tile % tiles_down * 8 + lane / 4;
            let column = (tile / tiles_down % tiles_along * 4 + lane % 4) * per_lane + nth % per_lane;
            (row, column)
        }))
    }

    /// Builds the layout of `ldmatrix`: `count` tiles of 8 × 8 elements, one under another, with one tile in
    /// each register.
    pub fn stacked_tiles(count: usize, transposed: bool) -> Self {
        Self::new(Element::Float(Format::F16), 8 * count, 8, |lane, nth| {
            let top = nth / 2 * 8;
            let across = lane / 4;
            let along = lane % 4 * 2 + nth % 2;
            if transposed { (top + along, across) } else { (top + across, along) }
        })
    }

    /// Builds the layout of `count` tiles of bytes, one under another, each with `rows` rows of a chunk. Four lanes share a
    /// row or, if the tile is `transposed`, two columns.
    pub fn stacked_byte_tiles(count: usize, rows: usize, transposed: bool) -> Self {
        Self::new(Element::Integer { bits: 8, signed: false }, rows * count, 16, |lane, nth| {
            // A lane holds a quarter of each of its columns, and all of one comes before the other.
            let run = rows / 4;
            let (top, nth) = (nth / (2 * run) * rows, nth % (2 * run));
            if transposed {
                (top + lane % 4 * run + nth % run, lane / 4 + nth / run * 8)
            } else {
                (top + lane / 4, lane % 4 * 4 + nth)
            }
        })
    }

    /// Builds the layout of A.
    pub fn factor_a(element: Element, m: usize, k: usize) -> Option<Self> {
        Self::tiled(element, m, k, element.per_register(), m.min(16))
    }

    /// Builds the layout of B. With N = 32 it has the bands of A, because `wmma` computes a product that is
    /// wider than it is tall by swapping the factors.
    pub fn factor_b(element: Element, k: usize, n: usize) -> Option<Self> {
        Self::tiled(element, n, k, element.per_register(), if n == 32 { 16 } else { 8 }).map(Self::transposed)
    }

    /// Builds the layout of C or D.
    pub fn accumulator(element: Element, m: usize, n: usize) -> Option<Self> {
        match (m, n) {
            // `wmma` computes this shape with its factors swapped, which transposes the result.
            (8, 32) => Self::accumulator(element, n, m).map(Self::transposed),
            _ if element.bits() < 16 => None,
            _ => Self::tiled(element, m, n, 2, m.min(16)),
        }
    }

    /// Returns the same registers as a fragment of the transposed matrix.
    pub fn transposed(mut self) -> Self {
        let (rows, columns) = (self.rows as u16, self.columns as u16);
        for position in self.positions.as_flattened_mut() {
            *position = *position % columns * rows + *position / columns;
        }
        Self::with_positions(self.element, self.columns, self.rows, self.positions)
    }

    /// Returns, for each of a lane's elements, its index in the matrix in each lane.
    pub fn positions(&self) -> &[[u16; LANES]] {
        &self.positions
    }

    /// Returns how many registers each lane needs.
    pub fn registers(&self) -> usize {
        self.positions.len() / self.element.per_register()
    }

    /// Gathers the matrix from the registers in `slots`. Any slots beyond those that the fragment needs hold
    /// copies, and are not read.
    #[inline(always)]
    pub fn read(&self, registers: &Registers, slots: &[Slot]) -> Vec<u32> {
        let bits = self.element.bits();
        let mut matrix = vec![0; self.rows * self.columns * bits.div_ceil(32)];
        if self.has_runs {
            for (positions, slots) in self.positions.iter().step_by(2).zip(slots.as_chunks::<2>().0) {
                let [even, odd] = slots.map(|slot| registers.narrow(slot).as_chunks::<4>().0);
                for row in 0..8 {
                    let ([a, c, e, g], [b, d, f, h]) = (even[row], odd[row]);
                    matrix[positions[4 * row].into()..][..8].copy_from_slice(&[a, b, c, d, e, f, g, h]);
                }
            }
            return matrix;
        }
        for (positions, &slot) in self.positions.chunks(self.element.per_register()).zip(slots) {
            for (part, positions) in positions.iter().enumerate() {
                if bits == 64 {
                    for (&position, &value) in positions.iter().zip(registers.wide(slot)) {
                        matrix.as_chunks_mut::<2>().0[usize::from(position)] = bytemuck::cast(value);
                    }
                    continue;
                }
                for (&position, word) in positions.iter().zip(registers.narrow(slot)) {
                    matrix[usize::from(position)] = word >> (part * bits) & u32::MAX >> (32 - bits);
                }
            }
        }
        matrix
    }

    /// Scatters `matrix` to the registers in `slots`. Any slots beyond those that the fragment needs get
    /// copies.
    #[inline(always)]
    pub fn write(&self, registers: &mut Registers, slots: &[Slot], matrix: &[u32]) {
        if self.has_runs {
            for (positions, slots) in self.positions.iter().step_by(2).cycle().zip(slots.as_chunks::<2>().0) {
                let mut pairs = [0u64; LANES];
                for (row, run) in pairs.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                    bytemuck::cast_slice_mut(run).copy_from_slice(&matrix[positions[4 * row].into()..][..8]);
                }
                for (nth, &slot) in slots.iter().enumerate() {
                    for (word, pair) in registers.narrow_mut(slot).iter_mut().zip(&pairs) {
                        *word = (pair >> (32 * nth)) as u32;
                    }
                }
            }
            return;
        }
        let bits = self.element.bits();
        for (positions, &slot) in self.positions.chunks(self.element.per_register()).cycle().zip(slots) {
            if bits == 64 {
                let values = matrix.as_chunks::<2>().0;
                *registers.wide_mut(slot) =
                    positions[0].map(|position| bytemuck::cast(values[usize::from(position)]));
                continue;
            }
            let mut words = [0; LANES];
            for (part, positions) in positions.iter().enumerate() {
                for (word, &position) in words.iter_mut().zip(positions) {
                    *word |= matrix[usize::from(position)] << (part * bits);
                }
            }
            *registers.narrow_mut(slot) = words;
        }
    }
}
