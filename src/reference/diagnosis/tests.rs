//! Tests the help for made-up wrong answers. The tests of the command line try real kernels.

use super::*;
use crate::gpu::{Dim3, Geometry};
use crate::plan::Tolerance;
use crate::reference::random::Stream;
use crate::reference::{BitSet, compare};
use crate::tensor::Number;

fn positions(shape: &[u64], blocks: u32, is_wrong: impl Fn(u64) -> bool) -> String {
    let elements: u64 = shape.iter().product();
    let mut set = BitSet(vec![0; elements.div_ceil(32) as usize]);
    for index in (0..elements).filter(|&index| is_wrong(index)) {
        set.0[index as usize / 32] |= 1 << (index % 32);
    }
    let launch = Geometry::new(Dim3([blocks, 1, 1]), Dim3([256, 1, 1]));
    Positions::find(&set, shape, Some(&launch)).map_or("scattered".into(), |found| found.to_string())
}

#[test]
fn positions_are_named_as_a_person_would() {
    let is =
        |found: String, words: &str| assert!(found.ends_with(words), "{found:?} does not end with {words:?}");
    is(positions(&[8, 300], 1, |i| i % 300 >= 256), "is columns 256 and up");
    is(positions(&[8, 300], 1, |i| i / 300 == 7), "is row 7, the last");
    is(positions(&[64, 64], 1, |i| i / 64 >= 32 && i % 64 < 16), "is rows 32 and up of the first 16 columns");
    is(positions(&[3, 8, 8], 1, |i| i >= 64), "is positions 1 and up along axis 0");
    is(positions(&[1048], 3, |i| i >= 1024), "is the last 24 elements");
    is(positions(&[1048], 4, |i| i >= 1024), "is the last 24 elements (the grid has only 1024 threads)");
    is(positions(&[1048], 5, |i| i >= 1024), "is the last 24 elements (the last block)");
    is(positions(&[1000], 4, |i| i >= 256), "is elements 256 and up (every block but the first)");
    is(positions(&[32, 32], 4, |i| i / 32 >= 16 || i % 32 >= 16), "every block but the first");
    is(positions(&[1000], 4, |i| i % 2 == 1), "index modulo 2 is 1");
    is(positions(&[4096], 16, |i| i % 32 >= 16), "index modulo 32 is 16 to 31");
    is(positions(&[1000], 4, |_| true), "every element is wrong");
    is(positions(&[1000], 4, |i| i > 0), "nearly every element is wrong");
    is(positions(&[1000], 4, |i| i >= 900 && i % 3 > 0), "lies in elements 901 to 998");
    is(positions(&[1000], 4, |i| Stream::new(1).unit(i) < 0.3), "scattered");
}

#[test]
fn a_transpose_is_undone_for_any_shape() {
    // The answer is [[0, 1, 2], [3, 4, 5]], and each element holds its own index.
    let held =
        |misplacement: Misplacement| Vec::from_iter((0..6).map(|index| misplacement.source(index, &[2, 3])));
    assert_eq!(held(Misplacement::Transposed), [0, 3, 1, 4, 2, 5]);
    assert_eq!(held(Misplacement::NotTransposed), [0, 2, 4, 1, 3, 5]);
    assert_eq!(held(Misplacement::ShiftedRows(-1)), [3, 4, 5, 0, 1, 2]);
}

/// Returns the help for 1,000 f32 elements. `got` is given the index, the right value and a random one in [-1, 1).
fn help_for(ptx: Option<&str>, got: impl Fn(u64, f64, f64) -> f64) -> String {
    let random = |seed, index| 2.0 * Stream::new(seed).unit(index) - 1.0;
    let want: Vec<f32> = (0..1000).map(|index| 8.0 * random(1, index) as f32).collect();
    let got: Vec<f32> =
        (0..1000).map(|index| got(index, want[index as usize].into(), random(2, index)) as f32).collect();
    let tolerance = Tolerance { rtol: 1.3e-6, atol: 1e-5 };
    let comparison =
        &compare(DType::F32, bytemuck::cast_slice(&got), bytemuck::cast_slice(&want), None, tolerance, 0);
    let pair = |(&got, &want): (&f32, &f32)| Pair {
        got: Number::Float(got.into()),
        want: Number::Float(want.into()),
    };
    let spread: Vec<Pair> = got.iter().zip(&want).map(pair).collect();
    let wrong =
        spread.iter().copied().filter(|pair| !crate::reference::matches(pair.got, pair.want, tolerance, 0.0));
    let arithmetic = ptx.map(|ptx| {
        let mut arithmetic = Arithmetic::default();
        arithmetic.add(ptx);
        arithmetic
    });
    help(&Evidence {
        dtype: DType::F32,
        comparison,
        judged_by_rel_l2: false,
        unwritten: 0,
        arithmetic,
        positions: None,
        wrong: wrong.collect(),
        spread,
        misplacement: None,
    })
}

const F32: Option<&str> = Some("fma.rn.f32 %f1, %f2, %f3, %f4; // not tf32");
const TF32: Option<&str> =
    Some("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%f1}, {%r1}, {%r2}, {%f1};");
const F16_INPUTS: Option<&str> =
    Some("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f1}; cvt.f32.f16 %f1, %h1;");
const F16_SUMS: Option<&str> = Some("{fma.rn.f16x2 %r1, %r2, %r3, %r1;}");
const TO_BF16: Option<&str> = Some("cvt.rn.bf16.f32 %h1, %f1;");

#[test]
fn conversions_explain_errors_that_go_one_way_only_up_to_one_truncation() {
    let truncated = |want: f64| f64::from(f32::from_bits((want as f32).to_bits() & 0xffff_0000));
    assert!(help_for(TO_BF16, |_, want, _| truncated(want)).contains("rounded to bf16"));
    assert!(help_for(TO_BF16, |_, want, random| want * (1.0 + 0.025 * random)).contains("rounded to bf16"));
    assert_eq!(help_for(TO_BF16, |_, want, _| want - 3e-3 * want * want), "the values are too low");
    assert_eq!(
        help_for(TO_BF16, |_, want, _| want - 3e-3 * want * want.abs()),
        "the values are too near zero"
    );
    assert!(help_for(F16_SUMS, |_, want, _| want - 3e-3 * want * want.abs()).contains("f16 accumulation"));
}

#[test]
fn rounding_is_named_and_gets_a_tolerance() {
    for (ptx, size, cause) in [
        (F32, 5e-5, "order of additions"),
        (TF32, 2e-3, "tf32"),
        (F16_SUMS, 5e-2, "f16 accumulation"),
        (None, 2e-3, "perhaps"),
    ] {
        let help = help_for(ptx, |_, want, random| want + size * random);
        assert!(help.contains(cause) && help.contains("would pass with `atol"), "{help}");
    }
}

#[test]
fn a_bug_is_described_and_gets_no_tolerance() {
    type Got = fn(u64, f64, f64) -> f64;
    let cases: [(Option<&str>, Got, &str); 10] = [
        (F32, |_, want, _| 2.0 * want, "a constant factor of 2"),
        (F32, |_, want, _| want * 1024.0 / 1023.0, "a constant factor of 1.000978"),
        (F16_SUMS, |_, want, _| want * 1.01, "a constant factor of 1.01"),
        (F32, |_, want, _| -want, "the wrong sign"),
        (F32, |_, want, _| want - 0.25, "too low by a constant 0.25"),
        (F32, |_, _, _| 0.0, "all zero"),
        (F32, |_, _, _| 7.0, "all hold 7"),
        (F32, |_, want, random| want + 2e-3 * random, "rounding does not explain"),
        (F16_INPUTS, |_, want, random| want + 2e-3 * random, "rounding does not explain"),
        (
            TF32,
            |index, want, random| want + if index == 77 { 0.3 } else { 1e-3 * random },
            "rounding does not explain",
        ),
    ];
    for (ptx, got, words) in cases {
        let help = help_for(ptx, got);
        assert!(help.contains(words) && !help.contains("would pass"), "{help:?} should say {words:?}");
    }
}
