//! Computes the expected values of `matmul: [a, b]`, and of a `gemm` of fp8.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::ExpectedElements;
use crate::diagnostic::{Code, Diagnostic};
use crate::expr::{roundoff, summation_error};
use crate::tensor::{DType, MatmulShape, Number, specialise};

/// One parallel task computes this many rows and columns of the result. It widens this much of k to f64 at a time, so
/// that its operands stay in the cache.
const ROWS: usize = 128;
const COLUMNS: usize = 256;
const DEPTH: usize = 256;
/// Beyond this k, a product of narrow operands gets more slack.
const TRUNCATION_DEPTH: f64 = 8192.0;
/// Sums of integers below this lose nothing in f64.
const EXACT_IN_F64: f64 = (1u64 << 52) as f64;

/// Hopper's tensor cores keep 13 bits when they add fp8 products, and kernels move the sum to f32 after 128 of them.
/// Each of those loses up to 2⁻¹³ of a running sum that averages half the final one, which makes 2⁻⁷ of that.
const FP8_SUM_ERROR: f64 = 1.0 / 128.0;

/// The factors of an fp8 product, for its rows and for its columns. Each list has one for each, or one for all.
pub struct Fp8Scales(pub [Vec<f32>; 2]);

impl Fp8Scales {
    fn at(&self, row: usize, column: usize) -> f64 {
        let [rows, columns] = &self.0;
        f64::from(rows[row % rows.len()]) * f64::from(columns[column % columns.len()])
    }
}

/// Each operand is its type and its packed bytes. Floats are added up in f64, and integers exactly.
pub fn matmul(
    shape: MatmulShape,
    (a_type, a): (DType, &[u8]),
    (b_type, b): (DType, &[u8]),
    fp8: Option<&Fp8Scales>,
    out: DType,
    default_tolerance: bool,
    cancelled: &AtomicBool,
) -> Result<ExpectedElements, Diagnostic> {
    let [batch, m, n, k, size] =
        [shape.batch, shape.m, shape.n, shape.k, out.size()].map(|count| count as usize);
    let mut bytes = vec![0; batch * m * n * size];
    if bytes.is_empty() || k == 0 {
        return Ok(ExpectedElements { bytes, slack: None });
    }
    let mut slack = (default_tolerance && out.is_float()).then(|| vec![0.0; batch * m * n]);
    let rights = Vec::from_iter(b.chunks(k * n * b_type.size() as usize).map(|b| Matrix::new(b_type, b, n)));
    let right_norms: Vec<_> = rights.par_iter().map(Matrix::column_norms).collect();

    let mut slacks =
        slack.iter_mut().flat_map(|all| all.chunks_mut(m * n)).flat_map(|one| one.chunks_mut(ROWS * n));
    let mut blocks = Vec::new();
    for (matrix, bytes) in bytes.chunks_mut(m * n * size).enumerate() {
        for (bytes, first_row) in bytes.chunks_mut(ROWS * n * size).zip((0..).step_by(ROWS)) {
            blocks.push(Block {
                matrix,
                first_row,
                dtype: out,
                bytes,
                slack: slacks.next().unwrap_or_default(),
            });
        }
    }
    let failure = blocks.into_par_iter().find_map_first(|block| {
        let [left, right] =
            [shape.a_batched, shape.b_batched].map(|batched| if batched { block.matrix } else { 0 });
        let row = k * a_type.size() as usize;
        let rows = &a[(left * m + block.first_row) * row..][..ROWS.min(m - block.first_row) * row];
        block.fill(&Matrix::new(a_type, rows, k), &rights[right], &right_norms[right], fp8, cancelled).err()
    });
    failure.map_or(Ok(ExpectedElements { bytes, slack }), Err)
}

/// Up to `ROWS` rows of one matrix of the result.
struct Block<'a> {
    matrix: usize,
    first_row: usize,
    dtype: DType,
    bytes: &'a mut [u8],
    slack: &'a mut [f32],
}

impl Block<'_> {
    fn fill(
        self,
        a: &Matrix,
        b: &Matrix,
        column_norms: &[f64],
        fp8: Option<&Fp8Scales>,
        cancelled: &AtomicBool,
    ) -> Result<(), Diagnostic> {
        let (k, n, out) = (a.columns, b.columns, self.dtype);
        let integers = !a.dtype.is_float() && !b.dtype.is_float();
        // Tensor cores truncate their sums, so their error keeps growing with k where that of rounding levels off.
        let truncated = [a, b].iter().all(|operand| operand.dtype.size() < 4);
        let growth = if truncated { (k as f64 / TRUNCATION_DEPTH).max(1.0) } else { 1.0 };
        let row_norms = a.row_norms();
        let strips: Option<Vec<Vec<f64>>> =
            b.strips().map(|columns| a.times(b, columns, cancelled)).collect();
        let strips = strips.ok_or_else(|| Diagnostic::error(Code::Cancelled, "cancelled"))?;
        let places = (0..a.rows).flat_map(|row| (0..n).map(move |column| (row, column)));
        for (index, (row, column)) in places.enumerate() {
            let product = strips[column / COLUMNS][row * COLUMNS + column % COLUMNS];
            let scale = fp8.map_or(1.0, |scales| scales.at(self.first_row + row, column));
            let product = product * scale;
            // By Cauchy-Schwarz no partial sum is larger than this.
            let ceiling = row_norms[row] * column_norms[column] * scale.abs();
            let exact = if integers && ceiling >= EXACT_IN_F64 { a.exact_dot(row, b, column) } else { None };
            let bits = out.encode(exact.unwrap_or(Number::Float(product))).map_err(|error| {
                let message = format!(
                    "{}, in row {}, column {column} of the product",
                    error.message,
                    self.first_row + row
                );
                Diagnostic { message, ..error }
            })?;
            out.store(bits, &mut self.bytes[index * out.size() as usize..]);
            if let Some(slack) = self.slack.get_mut(index) {
                let norm = ceiling / (k as f64).sqrt();
                let mut error = growth * roundoff(out) * summation_error(k as u64, product.abs(), norm);
                if fp8.is_some() {
                    error += FP8_SUM_ERROR * (product.abs() + norm);
                }
                *slack = if (error as f32).is_finite() { error as f32 } else { 0.0 };
            }
        }
        Ok(())
    }
}

/// Packed elements, in rows.
struct Matrix<'a> {
    dtype: DType,
    bytes: &'a [u8],
    rows: usize,
    columns: usize,
}

/// Cuts `0..length` into ranges of at most `size`.
fn ranges(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(size).map(move |start| start..length.min(start + size))
}

impl<'a> Matrix<'a> {
    fn new(dtype: DType, bytes: &'a [u8], columns: usize) -> Self {
        Self { dtype, bytes, rows: bytes.len() / dtype.size() as usize / columns, columns }
    }

    /// Returns the columns of each parallel task.
    fn strips(&self) -> impl IndexedParallelIterator<Item = Range<usize>> {
        Vec::from_iter(ranges(self.columns, COLUMNS)).into_par_iter()
    }

    /// Replaces `values` by a part of the matrix, row by row.
    fn widen(&self, rows: Range<usize>, columns: Range<usize>, values: &mut Vec<f64>) {
        values.clear();
        specialise!(self.dtype, TYPE => {
            let size = TYPE.size() as usize;
            for row in rows {
                let bytes = &self.bytes[(row * self.columns + columns.start) * size..][..columns.len() * size];
                values.extend(bytes.chunks_exact(size).map(|element| TYPE.to_f64(TYPE.bits(element))));
            }
        })
    }

    fn row_norms(&self) -> Vec<f64> {
        let norm = |values: &mut Vec<f64>, row: usize| {
            self.widen(row..row + 1, 0..self.columns, values);
            values.iter().map(|value| value * value).sum::<f64>().sqrt()
        };
        (0..self.rows).into_par_iter().map_init(Vec::new, norm).collect()
    }

    fn column_norms(&self) -> Vec<f64> {
        let norms = |columns: Range<usize>| {
            let mut squares = vec![0.0; columns.len()];
            let mut values = Vec::new();
            for rows in ranges(self.rows, DEPTH) {
                self.widen(rows, columns.clone(), &mut values);
                for row in values.chunks(columns.len()) {
                    for (total, value) in squares.iter_mut().zip(row) {
                        *total += value * value;
                    }
                }
            }
            squares.into_iter().map(f64::sqrt)
        };
        self.strips().flat_map_iter(norms).collect()
    }

    /// Returns the product with one strip of `right`, in rows that are `COLUMNS` apart, or `None` if it is cancelled.
    fn times(&self, right: &Self, columns: Range<usize>, cancelled: &AtomicBool) -> Option<Vec<f64>> {
        let (m, n) = (self.rows, columns.len());
        let mut product = vec![0.0; m * COLUMNS];
        let (mut a, mut b) = (Vec::new(), Vec::new());
        for depths in ranges(self.columns, DEPTH) {
            if cancelled.load(Ordering::Relaxed) {
                return None;
            }
            let k = depths.len();
            // The first sums are stored, because adding them to zero would lose the sign of a negative zero.
            let kept = if depths.start == 0 { 0.0 } else { 1.0 };
            self.widen(0..m, depths.clone(), &mut a);
            right.widen(depths, columns.clone(), &mut b);
            assert!(a.len() == m * k && b.len() == k * n && n <= COLUMNS);
            let (a, b, c) = (a.as_ptr(), b.as_ptr(), product.as_mut_ptr());
            let [a_pitch, b_pitch, c_pitch] = [k, n, COLUMNS].map(|pitch| pitch as isize);
            // SAFETY: `a`, `b` and `c` hold m × k, k × n and m × COLUMNS values, which is all that these strides
            // reach, and `c` is an allocation of its own.
            unsafe { matrixmultiply::dgemm(m, k, n, 1.0, a, a_pitch, 1, b, b_pitch, 1, kept, c, c_pitch, 1) };
        }
        Some(product)
    }

    /// Returns the exact product of a row and a column of integers, or `None` if it overflows i128.
    fn exact_dot(&self, row: usize, right: &Self, column: usize) -> Option<Number> {
        let at = |matrix: &Self, row, column| {
            matrix.dtype.load(matrix.bytes, row * matrix.columns + column).as_integer()
        };
        let add = |total: i128, step| {
            total.checked_add(at(self, row, step)?.checked_mul(at(right, step, column)?)?)
        };
        (0..self.columns).try_fold(0, add).map(Number::Int)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::testing::Names;
    use crate::plan::Tolerance;
    use crate::reference::random::Stream;
    use crate::reference::{compare, expected};

    fn product(
        a: (DType, &[u8], &[u64]),
        b: (DType, &[u8], &[u64]),
        out: (DType, &[u64]),
    ) -> Result<ExpectedElements, Diagnostic> {
        matmul(
            MatmulShape::of(a.2, b.2, out.1)?,
            (a.0, a.1),
            (b.0, b.1),
            None,
            out.0,
            true,
            &AtomicBool::new(false),
        )
    }

    #[test]
    fn products_of_every_rank_equal_their_sums() {
        for (a, b, out, term) in [
            (&[130, 7][..], &[7, 5][..], &[130, 5][..], "a[i0, k] * b[k, i1]"),
            (&[2, 300], &[300, 270], &[2, 270], "a[i0, k] * b[k, i1]"),
            (&[3, 4, 7], &[3, 7, 2], &[3, 4, 2], "a[i0, i1, k] * b[i0, k, i2]"),
            (&[3, 4, 7], &[7, 2], &[3, 4, 2], "a[i0, i1, k] * b[k, i2]"),
            (&[4, 7], &[3, 7, 2], &[3, 4, 2], "a[i1, k] * b[i0, k, i2]"),
            (&[4, 7], &[7], &[4], "a[i, k] * b[k]"),
            (&[7], &[7, 4], &[4], "a[k] * b[k, i]"),
        ] {
            let fill = |shape: &[u64], seed| {
                Vec::from_iter(
                    (0..shape.iter().product()).map(|index| Stream::new(seed).below(256, index) as u8),
                )
            };
            let (x, y) = (fill(a, 1), fill(b, 2));
            let names = Names::default().buffer("a", DType::I8, a, &x).buffer("b", DType::U8, b, &y);
            let formula = names.formula(&format!("sum(k, {}, {term})", a[a.len() - 1]), out).unwrap();
            let got = product((DType::I8, &x, a), (DType::U8, &y, b), (DType::I32, out));
            assert_eq!(got, expected(&formula, DType::I32, true, &names.inputs()), "{term}");
        }
    }

    #[test]
    fn a_long_product_of_narrow_floats_has_room_for_truncation() {
        let slack = |dtype: DType, k: u64| {
            let ones = dtype.float_bits(1.0).to_le_bytes()[..dtype.size() as usize].repeat(k as usize);
            product((dtype, &ones, &[k]), (dtype, &ones, &[k]), (DType::F32, &[1])).unwrap().slack.unwrap()[0]
        };
        assert_eq!(slack(DType::F16, 4096), slack(DType::F32, 4096));
        assert_eq!(slack(DType::F16, 65536), 8.0 * slack(DType::F32, 65536));
    }

    #[test]
    fn scales_multiply_an_fp8_product_whose_slack_still_sees_one_term() {
        let k = 1024;
        let signs = |period: usize| {
            Vec::from_iter((0..2 * k).map(|at| {
                DType::F8E4M3.float_bits(if (at / period).is_multiple_of(2) { 1.0 } else { -1.0 }) as u8
            }))
        };
        // The first row is all 1 and the second all -1, and so are the columns.
        let (a, b) = (signs(k), signs(1));
        let shape = MatmulShape::of(&[2, k as u64], &[k as u64, 2], &[2, 2]).unwrap();
        let scaled = |b: &[u8], scales| {
            let (a, b) = ((DType::F8E4M3, &a[..]), (DType::F8E4M3, b));
            matmul(shape, a, b, Some(&Fp8Scales(scales)), DType::F32, true, &AtomicBool::new(false)).unwrap()
        };
        let got: Vec<f32> = bytemuck::pod_collect_to_vec(&scaled(&b, [vec![1.0, 3.0], vec![0.5]]).bytes);
        assert_eq!(got, [512.0, -512.0, -1536.0, 1536.0]);
        let cancelling = scaled(&signs(2), [vec![1.0], vec![1.0]]).slack.unwrap();
        assert!(cancelling.iter().all(|slack| (0.25..0.5).contains(slack)), "{cancelling:?}");
    }

    #[test]
    fn wide_integers_stay_exact() {
        let big = (DType::I64, &((1i64 << 30) + 1).to_le_bytes()[..], &[1][..]);
        assert_eq!(
            product(big, big, (DType::I64, &[1])).unwrap().bytes,
            ((1i64 << 60) + (1 << 31) + 1).to_le_bytes()
        );
        assert!(product(big, big, (DType::I32, &[1])).unwrap_err().message.contains("does not fit in i32"));
    }

    #[test]
    fn f32_accumulation_passes_and_a_dropped_tile_fails() {
        let (side, k) = (8, 4096);
        for low in [-1.0, 0.0] {
            let fill = |seed| {
                Vec::from_iter(
                    (0..side * k).map(|index| (low + (1.0 - low) * Stream::new(seed).unit(index)) as f32),
                )
            };
            let (a, b) = (fill(1), fill(2));
            let operand = |values, shape| (DType::F32, bytemuck::cast_slice(values), shape);
            let wanted =
                product(operand(&a, &[8, 4096][..]), operand(&b, &[4096, 8]), (DType::F32, &[8, 8])).unwrap();
            let failures = |depth: usize| {
                let got: Vec<f32> = (0..64)
                    .map(|at| (0..depth).map(|step| a[at / 8 * 4096 + step] * b[step * 8 + at % 8]).sum())
                    .collect();
                let tolerance = Tolerance { rtol: 1.3e-6, atol: 1e-5 };
                compare(
                    DType::F32,
                    bytemuck::cast_slice(&got),
                    &wanted.bytes,
                    wanted.slack.as_deref(),
                    tolerance,
                    0,
                )
                .failed
            };
            assert_eq!(failures(4096), 0);
            assert!(failures(4096 - 8) > 60);
        }
    }
}
