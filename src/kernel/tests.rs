//! Tests what the readers of whole files find in real ones, and that no damage makes them panic.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::cubin::Cubin;
use super::flow::Usage;
use super::source::Input;
use super::{Artifact, Format, SourceFile, inference, ptx, read};
use crate::dependencies::WatchList;
use crate::diagnostic::Failure;
use crate::gpu::{Arch, Dim3, Geometry, Gpu};
use crate::tensor::Number;

const CUBIN: &[u8] = include_bytes!("../../tests/data/binaries/sample.cubin");
const LZ4: &[u8] = include_bytes!("../../tests/data/binaries/speed.fatbin");
const ZSTD: &[u8] = include_bytes!("../../tests/data/binaries/size.fatbin");
const CODE_OBJECT: &[u8] = include_bytes!("../../tests/data/binaries/saxpy.hsaco");
const PTX: [&str; 3] = [
    include_str!("../../kernels/saxpy.ptx"),
    include_str!("../../kernels/tma_scale.ptx"),
    include_str!("../../kernels/batched.ptx"),
];

fn binary(bytes: &[u8], capability: u32) -> Result<Artifact, Failure> {
    read::from_binary(&SourceFile::new("k", bytes), None, &Arch::Nvidia(capability))
}

#[test]
fn every_form_of_one_kernel_has_the_same_signature() {
    for (bytes, gpu, format, target) in [
        (CUBIN, 90, Format::Cubin, "sm_90a"),
        (LZ4, 86, Format::Cubin, "sm_80"),
        (ZSTD, 80, Format::Cubin, "sm_80"),
        (ZSTD, 90, Format::Ptx, "sm_80"),
    ] {
        let artifact = binary(bytes, gpu).unwrap();
        assert_eq!((artifact.format, artifact.target.as_deref()), (format, Some(target)));
        let entry = artifact.entry(Some("heat::step<64>")).unwrap();
        let layout: Vec<_> = entry.params.iter().map(|param| (param.offset, param.size)).collect();
        assert_eq!(layout, [(0, 8), (8, 8), (16, 1), (24, 16)]);
        assert_eq!((entry.bounds.max_threads, entry.resources.static_shared), (Some(128), 256));
        assert_eq!(entry.resources.registers().is_some(), format == Format::Cubin);
        assert_eq!(artifact.global("size").unwrap().value, Some(Number::Int(16)));
        assert_eq!(artifact.global("taps").unwrap().size, 20);
    }
    let unsuited = binary(ZSTD, 75).unwrap().runs_on(&Gpu::named("t4").unwrap()).unwrap_err();
    assert!(unsuited.message.contains("sm_80, compute_80"), "{unsuited:?}");
}

#[test]
fn machine_code_covers_constants_but_not_the_tools_notes() {
    let flipped = |at: usize| [&CUBIN[..at], &[CUBIN[at] ^ 1], &CUBIN[at + 1..]].concat();
    let places = |text: &'static [u8]| (0..CUBIN.len()).filter(move |&at| CUBIN[at..].starts_with(text));
    let hash = |bytes: &[u8]| Cubin::parse(bytes).map(|cubin| cubin.machine_code(&cubin.entries()[0].name));
    let is_other_size = |bytes: &Vec<u8>| {
        Cubin::parse(bytes)
            .is_ok_and(|cubin| cubin.globals().iter().any(|global| global.value == Some(Number::Int(17))))
    };
    assert_eq!(hash(&flipped(places(b"Cuda compilation tools").next().unwrap())), hash(CUBIN));
    assert_ne!(hash(&places(b"\x10\0\0\0").map(flipped).find(is_other_size).unwrap()), hash(CUBIN));
}

fn meanings(params: &str, body: &str, functions: &str) -> Vec<String> {
    let registers = ".reg .b64 %a<9>; .reg .b32 %r<9>; .reg .b16 %h<9>;";
    let text =
        format!(".version 8.0\n.target sm_80\n{functions}\n.entry k({params}) {{ {registers} {body} }}");
    let artifact = read::from_ptx("k.ptx", text.as_bytes()).unwrap();
    inference::infer(&artifact, &[&artifact.entries[0]])[0]
        .param_kinds
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn parameters_are_known_by_their_use() {
    let two = ".param .u64 p, .param .u64 q";
    let load = "ld.param.u64 %a0, [p]; ld.param.u64 %a1, [q];";
    let callee =
        ".func f(.param .b64 x) { .reg .b64 %a; ld.param.u64 %a, [x]; st.f64 [%a], 0d0000000000000000; }";
    for (body, expected) in [
        // A byte offset reaches the same address as its pointer.
        (
            "cvta.to.global.u64 %a2, %a1; add.u64 %a3, %a0, %a2; ld.global.s8 %r0, [%a3];",
            ["i64", "pointer to i8, read"],
        ),
        // Untyped bits take the type of what uses or makes them.
        (
            "ld.global.b32 %r0, [%a0]; mov.b32 {%h0, %h1}, %r0; cvt.f32.bf16 %r1, %h0; cvt.rn.f16.f32 %h2, %r1; st.global.b16 [%a1], %h2;",
            ["pointer to bf16, read", "pointer to f16, written"],
        ),
        // One register serves both.
        (
            "ld.global.f32 %r0, [%a0]; mov.u64 %a0, %a1; red.global.add.f32 [%a0], %r0;",
            ["pointer to f32, read", "pointer to f32, updated atomically"],
        ),
        // By way of the stack, as in a debug build, and of a call.
        (
            ".local .b8 d[8]; mov.u64 %a2, d; st.u64 [%a2], %a0; ld.u64 %a3, [%a2]; { .param .b64 x; st.param.b64 [x], %a3; call f, (x); }",
            ["pointer to f64, written", "i64"],
        ),
        (
            "ld.global.u64 %a2, [%a0]; st.u32 [%a2], 1; shl.b64 %a3, %a1, 2;",
            ["pointer to pointers, read", "i64"],
        ),
    ] {
        assert_eq!(meanings(two, &format!("{load} {body}"), callee), expected, "{body}");
    }
    let by_value =
        "ld.param.b32 %r0, [s+16]; neg.f32 %r0, %r0; ld.param.u64 %a0, [s+8]; st.global.b32 [%a0], %r0;";
    let found = meanings(".param .align 8 .b8 s[24], .param .u32 u", by_value, "");
    assert_eq!(found, ["struct: pointer to f32, written at 8; f32 at 16", "unused"]);
}

#[test]
fn shared_memory_is_found_at_any_depth_of_calls_and_with_no_declaration() {
    let calls = ".func g() { st.shared.u32 [s], 1; } .func f() { call g; } .entry k() { call f; }";
    for (text, fixed, dynamic) in [
        (format!(".shared .b32 s[3]; .shared .b32 unused; {calls}"), 12, false),
        (format!(".extern .shared .b32 s[]; {calls}"), 0, true),
        (".entry k() { st.shared.u32 [0], 1; }".into(), 0, true),
    ] {
        let artifact =
            read::from_ptx("k.ptx", format!(".version 8.0 .target sm_80 {text}").as_bytes()).unwrap();
        let entry = &artifact.entries[0];
        let threads = inference::infer(&artifact, &[entry]).remove(0).launch_use.unwrap();
        assert_eq!((entry.resources.static_shared, threads.dynamic_shared), (fixed, dynamic), "{text}");
    }
}

#[test]
fn only_the_pointer_behind_a_non_coherent_load_is_marked() {
    let text = ".version 8.0 .target sm_80 .entry k(.param .u64 p, .param .u64 q) { .reg .b64 %a<3>; .reg .b32 r;
        ld.param.u64 %a0, [p]; ld.param.u64 %a1, [q]; add.u64 %a2, %a1, 4; ld.global.nc.u32 r, [%a2]; st.u32 [%a0], r; }";
    let artifact = read::from_ptx("k.ptx", text.as_bytes()).unwrap();
    let marked: Vec<_> = artifact.entries[0].params.iter().map(|param| param.read_only_cached).collect();
    assert_eq!(marked, [false, true]);
}

/// Does everything that the commands do with a file before any device sees it.
fn examine(artifact: Result<Artifact, Failure>) {
    let Ok(artifact) = artifact else { return };
    let gpu = artifact.suitable_gpu().unwrap_or_else(|| Gpu::for_arch(&Arch::Nvidia(90)));
    inference::infer(&artifact, &artifact.entries.iter().collect::<Vec<_>>());
    for entry in &artifact.entries {
        assert_eq!(artifact.entry(Some(&entry.name)).map_or(&entry.name, |found| &found.name), &entry.name);
        gpu.cliffs(
            &entry.resources,
            &Geometry::new(Dim3::ONE, entry.bounds.required_block.unwrap_or(Dim3::ONE)),
        );
    }
}

fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_damage_to_a_binary_panics(
        sample in prop::sample::select(&[CUBIN, LZ4, ZSTD, CODE_OBJECT][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0xff), any::<u8>()], 1..9usize), 1..12),
        cut in prop::option::weighted(0.1, any::<prop::sample::Index>()),
    ) {
        let mut bytes = sample.to_vec();
        for (at, byte, run) in edits {
            bytes.iter_mut().skip(at.index(sample.len())).take(run).for_each(|old| *old = byte);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(sample.len())));
        examine(binary(&bytes, 80));
    }

    /// Moving words about keeps much of the text parsing, and so reaches the analysis behind the parser.
    #[test]
    fn no_damage_to_ptx_panics(
        sample in prop::sample::select(&PTX[..]),
        moves in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut words: Vec<&str> = sample.split_inclusive([' ', '\t', ',', ';', '[', ']', '+']).collect();
        for (to, from, kind) in moves {
            let to = to.index(words.len());
            let alike: Vec<&str> = words.iter().copied().filter(|word| word.chars().last() == words[to].chars().last()).collect();
            words[to] = match kind {
                0..16 => "",
                16..32 => "18446744073709551615]",
                _ if alike.is_empty() => "",
                _ => *from.get(&alike),
            };
        }
        examine(read::from_ptx("k.ptx", words.concat().as_bytes()));
    }
}

#[test]
fn a_pointer_is_only_read_if_all_its_uses_were_followed() {
    let write_through_q = "st.global.u32 [q], n;";
    for (uses, access) in [
        ("", Some("read")),
        ("cp.async.bulk.prefetch.L2.global [p], 256;", Some("read")),
        ("multimem.st.relaxed.sys.global.b32 [p], n;", None),
        (&format!("st.shared.u64 [common], p; ld.shared.u64 q, [common]; {write_through_q}"), None),
        (
            &format!(
                "mov.u64 q, own; st.local.u64 [q], p; cvt.u64.u32 i, n; add.u64 q, q, i; ld.local.u64 q, [q]; {write_through_q}"
            ),
            None,
        ),
    ] {
        let text = format!(
            ".version 8.5\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 a) {{\n\
             .reg .b64 p, q, i; .reg .b32 n; .shared .align 8 .b8 common[8]; .local .align 8 .b8 own[16];\n\
             ld.param.u64 p, [a]; ld.global.u32 n, [p]; {uses} ret; }}"
        );
        let module = ptx::parse("k.ptx", &text).unwrap();
        let usage = Usage::of(&module, module.definition("k").unwrap());
        assert_eq!(usage.fields(|_| Some(true))[0].pointee.unwrap().access(), access, "{uses}");
    }
}

#[test]
fn the_ptx_beside_a_cubin_is_taken_only_if_triton_wrote_both() {
    let folder = tempfile::tempdir().unwrap();
    let cubin = folder.path().join("k.cubin");
    fs::write(&cubin, CUBIN).unwrap();
    fs::write(cubin.with_extension("ptx"), PTX[0]).unwrap();
    for (json, is_taken) in [("{}", false), (r#"{"num_warps": 4, "shared": 0}"#, true)] {
        fs::write(cubin.with_extension("json"), json).unwrap();
        assert_eq!(Input::read(&cubin, &mut WatchList::default()).unwrap().ptx.is_some(), is_taken, "{json}");
    }
}
