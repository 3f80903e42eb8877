//! Tests that the GPU's buffer checks give the same answers as the host's on the same bytes.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::errors::call;
use super::{Cuda, Mode, release_context};
use crate::device::{
    BufferChecks, Command, Contents, Control, Device, DeviceMemory, GPU_IN_TESTS, Values, host,
    pattern_bytes, read_vec,
};
use crate::plan::Tolerance;
use crate::tensor::DType;

const COUNT: u64 = 70_001;
const PATTERN: u64 = 0x0123_4567_89ab_cdef;

fn noise(seed: &str, bytes: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes as usize];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut noise);
    noise
}

/// Copies bytes to the GPU at `offset` into an allocation, so that they are aligned only to their element size.
fn upload(gpu: &mut Cuda, bytes: &[u8], offset: u64) -> u64 {
    let address = gpu.allocate(bytes.len() as u64 + offset, "").unwrap() + offset;
    gpu.write(address, bytes).unwrap();
    address
}

/// Compares two sums, which may differ slightly because they were added in different orders.
fn assert_near(a: f64, b: f64, scale: f64) {
    assert!(is_near(a, b, scale), "{a} and {b}");
}

/// A value that is not finite is near only to itself, and a scale that is not finite allows no difference.
fn is_near(a: f64, b: f64, scale: f64) -> bool {
    let same = a == b || (a.is_nan() && b.is_nan());
    same || (scale.is_finite() && (a - b).abs() <= 1e-9 * scale)
}

#[test]
fn a_sum_that_is_not_finite_is_near_only_to_itself() {
    assert!(is_near(1.0, 1.0 + 1e-12, 1.0) && is_near(f64::INFINITY, f64::INFINITY, 1.0));
    assert!(!is_near(f64::NAN, 1.0, 1.0) && !is_near(1.0, f64::INFINITY, f64::INFINITY));
    assert!(!is_near(1.0, 2.0, f64::INFINITY));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_kernels_equal_the_reference() {
    let _alone = GPU_IN_TESTS.lock();
    let mut gpu = Cuda::open(0, Mode::Normal, &Default::default()).unwrap();
    checks_agree_for_every_type(&mut gpu);
    fills_copies_and_differences_are_exact_at_any_alignment(&mut gpu);
    drop(gpu);
    assert!(has_context());
    release_context(0).unwrap();
    assert!(!has_context());
}

fn has_context() -> bool {
    let (mut flags, mut is_active) = (0, 0);
    // SAFETY: the call writes to these locals.
    unsafe { call!(cuDevicePrimaryCtxGetState(0, &mut flags, &mut is_active)) }.unwrap();
    is_active != 0
}

fn checks_agree_for_every_type(gpu: &mut Cuda) {
    let slack = upload(gpu, bytemuck::cast_slice(&Vec::from_iter((0..COUNT).map(|i| (i % 3) as f32))), 0);
    for dtype in DType::ALL {
        let size = dtype.size();
        let mut want = noise("want", COUNT * size);
        if dtype == DType::F64 {
            // Sums of arbitrary doubles overflow, and whether they do depends on the order.
            for element in want.chunks_exact_mut(8) {
                element[7] = element[7] & 0x83 | 0x40;
            }
        }
        // Mostly equal, with nudges to low bytes and to exponents, and a stretch of poison.
        let nudges = noise("nudges", COUNT * size);
        let mut got: Vec<u8> =
            want.iter().zip(nudges).map(|(byte, nudge)| byte ^ if nudge < 8 { nudge } else { 0 }).collect();
        got[800..1600].copy_from_slice(&pattern_bytes(PATTERN, size + 800, 800));
        let (got, want) =
            (Values { dtype, address: upload(gpu, &got, size), count: COUNT }, upload(gpu, &want, size));

        let (mut on_gpu, on_host) = (gpu.survey(got).unwrap(), host::survey(gpu, got).unwrap());
        assert_near(on_gpu.sum, on_host.sum, on_host.max.unwrap() * COUNT as f64);
        on_gpu.sum = on_host.sum;
        assert_eq!(format!("{on_gpu:?}"), format!("{on_host:?}"), "{dtype:?}");

        for (tolerance, slack) in
            [(Tolerance { rtol: 0.0, atol: 0.0 }, None), (Tolerance { rtol: 0.01, atol: 0.5 }, Some(slack))]
        {
            let mut on_gpu = gpu.compare(got, want, slack, tolerance).unwrap();
            let on_host = host::compare(gpu, got, want, slack, tolerance).unwrap();
            assert!(on_host.failed > 0);
            assert_near(on_gpu.squared_error, on_host.squared_error, on_host.squared_error);
            assert_near(on_gpu.squared_expected, on_host.squared_expected, on_host.squared_expected);
            (on_gpu.squared_error, on_gpu.squared_expected) =
                (on_host.squared_error, on_host.squared_expected);
            assert_eq!(format!("{on_gpu:?}"), format!("{on_host:?}"), "{dtype:?}");
            assert!(
                gpu.mismatches(got, want, slack, tolerance).unwrap()
                    == host::mismatches(gpu, got, want, slack, tolerance).unwrap()
            );
        }
        for second in [None, Some((got.address, PATTERN)), Some((want, PATTERN))] {
            assert_eq!(
                gpu.count_poisoned(got, PATTERN, second).unwrap(),
                host::count_poisoned(gpu, got, PATTERN, second).unwrap()
            );
        }
        let indices: Vec<u64> =
            (0..COUNT).rev().step_by(5).take(if size == 4 { 11_000 } else { 50 }).collect();
        assert!(gpu.gather(got, &indices).unwrap() == host::gather(gpu, got, &indices).unwrap());
    }
}

fn fills_copies_and_differences_are_exact_at_any_alignment(gpu: &mut Cuda) {
    let (cancelled, progress) = (AtomicBool::new(false), |_| {});
    let control = Control { timeout: Duration::from_secs(5), cancelled: &cancelled, progress: &progress };
    for (offset, bytes) in [(0, 100_000), (16, 4099), (3, 4099), (8, 9)] {
        let (to, copy) = (
            upload(gpu, &vec![0; bytes as usize + 1], offset),
            upload(gpu, &vec![0; bytes as usize], offset),
        );
        let commands = [
            Command::Fill { to, bytes, pattern: PATTERN, poison: false },
            Command::Copy { to: copy, from: to, bytes },
        ];
        gpu.execute(&commands, &control).unwrap();
        assert!(
            read_vec(gpu, to, bytes + 1).unwrap() == [pattern_bytes(PATTERN, to, bytes), vec![0]].concat()
        );
        let befores = [Contents::Pattern(PATTERN), Contents::At(copy)];
        assert_eq!(befores.map(|before| gpu.differences(to, bytes, before).unwrap()), [None, None]);
        gpu.write(to + 5, &[0]).unwrap();
        gpu.write(to + bytes - 2, &[0]).unwrap();
        assert_eq!(
            befores.map(|before| gpu.differences(to, bytes, before).unwrap()),
            [Some(5..bytes - 1), Some(5..bytes - 1)]
        );
    }
}
