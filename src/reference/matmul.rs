//! The expected value of `matmul: [a, b]`.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Wanted;
use crate::diagnostic::Diagnostic;
use crate::expr::{roundoff, summation_error};
use crate::tensor::{DType, Number, element_count, specialise};

/// Rows of the result in one task.
const ROWS: usize = 128;

/// `out[batch, m, n] = a[batch, m, k] × b[batch, k, n]`, all row-major. An operand that is not batched serves every batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MatmulShape {
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub a_batched: bool,
    pub b_batched: bool,
}

impl MatmulShape {
    /// As in NumPy, a vector is a row on the left and a column on the right.
    pub fn of(a: &[u64], b: &[u64], out: &[u64]) -> Result<Self, Diagnostic> {
        let refuse =
            |why: String, help: &str| Err(Diagnostic::error(format!("{a:?} × {b:?} {why}")).help(help));
        let ((a_batch, m, k), (b_batch, depth, n)) = match (a, b) {
            ([k], [depth]) => ((&[][..], 1, *k), (&[][..], *depth, 1)),
            ([k], [batch @ .., depth, n]) => ((&[][..], 1, *k), (batch, *depth, *n)),
            ([batch @ .., m, k], [depth]) => ((batch, *m, *k), (&[][..], *depth, 1)),
            ([a_batch @ .., m, k], [b_batch @ .., depth, n]) => ((a_batch, *m, *k), (b_batch, *depth, *n)),
            _ => return refuse("is no matrix product".into(), "give both a shape"),
        };
        if k != depth {
            let help = "it takes [m, k] and [k, n]; for an operand stored transposed, name a view of it with `strides`";
            return refuse(format!("is no matrix product: the inner sizes {k} and {depth} differ"), help);
        }
        let long_axes = |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|length| *length != 1));
        let (a_batched, b_batched) = (!long_axes(a_batch).is_empty(), !long_axes(b_batch).is_empty());
        if a_batched && b_batched && a_batch != b_batch {
            return refuse(
                "has two different batch shapes".into(),
                "make them equal, or leave one operand without",
            );
        }
        let batch = if a_batched { a_batch } else { b_batch };
        let product = [batch, &[m, n]].concat();
        let flat = long_axes(out).len() == 1 && element_count(out) == element_count(&product);
        if long_axes(out) != long_axes(&product) && !flat {
            return refuse(
                format!("gives {product:?}, and the buffer is {out:?}"),
                "check the order of the operands",
            );
        }
        Ok(Self { batch: batch.iter().product(), m, n, k, a_batched, b_batched })
    }
}

/// Each operand is its type and its packed bytes. Floats are added up in f64, and integers exactly.
///
/// The slack of `c[i, j]` is `summation_error(k, |c[i, j]|, ‖a[i, :]‖ ‖b[:, j]‖ / √k)` roundoffs.
pub fn matmul(
    shape: MatmulShape,
    (a_type, a): (DType, &[u8]),
    (b_type, b): (DType, &[u8]),
    out: DType,
    default_tolerance: bool,
    cancelled: &AtomicBool,
) -> Result<Wanted, Diagnostic> {
    let [batch, m, n, k, size] =
        [shape.batch, shape.m, shape.n, shape.k, out.size()].map(|count| count as usize);
    let mut wanted = Wanted { bytes: vec![0; batch * m * n * size], slack: None };
    if wanted.bytes.is_empty() || k == 0 {
        return Ok(wanted);
    }
    let mut slack = vec![0.0; if default_tolerance && out.is_float() { batch * m * n } else { 0 }];
    let b_values = widen(b_type, b);
    let b_norms: Vec<Vec<f64>> = b_values.par_chunks(k * n).map(|matrix| column_norms(matrix, n)).collect();
    let mut slacks = slack.chunks_mut(m * n).flat_map(|matrix| matrix.chunks_mut(ROWS * n));
    let blocks = wanted.bytes.chunks_mut(m * n * size).enumerate().flat_map(|(matrix, bytes)| {
        bytes.chunks_mut(ROWS * n * size).enumerate().map(move |(block, bytes)| (matrix, block * ROWS, bytes))
    });
    let tasks: Vec<_> = blocks.map(|block| (block, slacks.next().unwrap_or_default())).collect();

    let failure = tasks.into_par_iter().map(|((matrix, first_row, bytes), slack)| {
        if cancelled.load(Ordering::Relaxed) {
            return Err(Diagnostic::error("cancelled"));
        }
        let (a_row, b_matrix) =
            (usize::from(shape.a_batched) * matrix * m + first_row, usize::from(shape.b_batched) * matrix);
        let row_bytes = k * a_type.size() as usize;
        let a = &a[a_row * row_bytes..][..bytes.len() / size / n * row_bytes];
        let a_values = widen(a_type, a);
        let products = multiply(&a_values, &b_values[b_matrix * k * n..][..k * n], k, n);
        let a_norms: Vec<f64> =
            a_values.chunks(k).map(|row| row.iter().map(|x| x * x).sum::<f64>().sqrt()).collect();
        for (index, (element, product)) in bytes.chunks_exact_mut(size).zip(products).enumerate() {
            let (row, column) = (index / n, index % n);
            // By Cauchy-Schwarz no partial sum is larger than this.
            let ceiling = a_norms[row] * b_norms[b_matrix][column];
            let value = if !a_type.is_float() && !b_type.is_float() && ceiling >= 2f64.powi(52) {
                let operands = |step| {
                    (a_type.load(a, row * k + step), b_type.load(b, (b_matrix * k + step) * n + column))
                };
                exact_dot((0..k).map(operands)).unwrap_or(Number::Float(product))
            } else {
                Number::Float(product)
            };
            let place = |error: Diagnostic| Diagnostic {
                message: format!(
                    "{}, in row {}, column {column} of the product",
                    error.message,
                    first_row + row
                ),
                ..error
            };
            out.store(out.encode(value).map_err(place)?, element);
            if let Some(slack) = slack.get_mut(index) {
                let error =
                    roundoff(out) * summation_error(shape.k, product.abs(), ceiling / (k as f64).sqrt());
                *slack = Some(error as f32).filter(|error| error.is_finite()).unwrap_or(0.0);
            }
        }
        Ok(())
    });
    if let Some(error) = failure.find_map_first(Result::err) {
        return Err(error);
    }
    wanted.slack = Some(slack).filter(|slack| !slack.is_empty());
    Ok(wanted)
}

fn widen(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    specialise!(dtype, TYPE => bytes.chunks_exact(TYPE.size() as usize).map(|element| TYPE.to_f64(TYPE.bits(element))).collect())
}

fn column_norms(matrix: &[f64], n: usize) -> Vec<f64> {
    let mut squares = vec![0.0; n];
    for row in matrix.chunks(n) {
        squares.iter_mut().zip(row).for_each(|(total, value)| *total += value * value);
    }
    squares.into_iter().map(f64::sqrt).collect()
}

fn multiply(a: &[f64], b: &[f64], k: usize, n: usize) -> Vec<f64> {
    assert_eq!(b.len(), k * n);
    let m = a.len() / k;
    let mut c = vec![0.0; m * n];
    let (k_stride, n_stride) = (k as isize, n as isize);
    // SAFETY: `a`, `b` and `c` are distinct, and hold at least m × k, k × n and m × n values, which is all that these strides reach.
    unsafe {
        matrixmultiply::dgemm(
            m,
            k,
            n,
            1.0,
            a.as_ptr(),
            k_stride,
            1,
            b.as_ptr(),
            n_stride,
            1,
            0.0,
            c.as_mut_ptr(),
            n_stride,
            1,
        );
    }
    c
}

/// `None` beyond i128.
fn exact_dot(mut pairs: impl Iterator<Item = (Number, Number)>) -> Option<Number> {
    pairs
        .try_fold(0i128, |total, (a, b)| total.checked_add(a.whole()?.checked_mul(b.whole()?)?))
        .map(Number::Int)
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
    ) -> Result<Wanted, Diagnostic> {
        matmul(
            MatmulShape::of(a.2, b.2, out.1)?,
            (a.0, a.1),
            (b.0, b.1),
            out.0,
            true,
            &AtomicBool::new(false),
        )
    }

    #[test]
    fn products_of_every_rank_equal_their_sums() {
        for (a, b, out, term) in [
            (&[130, 7][..], &[7, 5][..], &[130, 5][..], "a[i0, k] * b[k, i1]"),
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
            let formula = names.formula(&format!("sum(k, 7, {term})"), out).unwrap();
            let got = product((DType::I8, &x, a), (DType::U8, &y, b), (DType::I32, out));
            assert_eq!(got, expected(&formula, DType::I32, true, &names.inputs()), "{term}");
        }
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
    fn shapes_that_make_no_product_are_refused() {
        for (a, b, out, words) in [
            (&[2, 3][..], &[2, 3][..], &[2, 3][..], "3 and 2 differ"),
            (&[2, 3], &[3, 4], &[4, 2], "gives [2, 4]"),
            (&[5, 2, 3], &[6, 3, 4], &[5, 2, 4], "batch shapes"),
        ] {
            assert!(MatmulShape::of(a, b, out).unwrap_err().message.contains(words));
        }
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
