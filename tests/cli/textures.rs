//! Texture and surface arguments on the CPU device. The expected values come from a recording of an H200, or follow
//! from the formulas of the CUDA programming guide.

use crate::common::{Folder, Output, words};

/// Runs a kernel of one thread, which executes `body` with the handle in `t`, and stores `r0` to `r3`.
fn run(buffer: &str, argument: &str, body: &str, expected: &str) -> Output {
    let folder = Folder::new();
    let ptx = format!(
        ".version 7.0\n.target sm_70\n.address_size 64
        .entry fetch(.param .u64 handle, .param .u64 out) {{
            .reg .b64 t, p; .reg .f32 r<4>, c<4>; .reg .b32 n<4>;
            ld.param.u64 t, [handle]; ld.param.u64 p, [out];
            mov.f32 r1, 0.0; mov.f32 r2, 0.0; mov.f32 r3, 0.0;
            {body};
            st.global.v4.f32 [p], {{r0, r1, r2, r3}};
        }}"
    );
    let workspace = format!(
        "kernel: k.ptx\ngrid: 1\nblock: 1\nargs: [{argument}, out]
buffers:\n  a: {buffer}\n  out: {{type: f32, shape: 4}}\n  want: {{type: f32, shape: 4, init: {{values: {expected}}}}}
expect: {{out: {{expr: 'want[i]', atol: 0, rtol: 0}}}}"
    );
    folder.write("k.ptx", ptx).write("w.yaml", workspace).klab(&words("run w.yaml --sanitize"))
}

/// Returns instructions that fetch the first channel at each of four coordinates of a line.
fn along_a_line(coordinates: [f32; 4]) -> String {
    let fetch =
        |(index, x)| format!("mov.f32 c0, {x:?}; tex.1d.v4.f32.f32 {{r{index}, c1, c2, c3}}, [t, {{c0}}]");
    Vec::from_iter(coordinates.into_iter().enumerate().map(fetch)).join(";")
}

const LINE: &str = "{type: f32, shape: 4, init: {values: [256, 512, 768, 1024]}}";
const PLANE: &str = "{type: f32, shape: [2, 3], init: {expr: 10 * i0 + i1 + 1}}";

fn run_the_recording(device: &str) {
    let folder = Folder::new();
    folder.copy("tests/data/textures", "textures");
    let line = format!("run textures/fetch.yaml --no-timing --device {device}");
    folder.klab(&words(&line)).exits(0).says("results passed").says("(exact)");
}

#[test]
fn every_fetch_gives_the_bits_that_an_h200_gave() {
    run_the_recording("cpu");
}

#[test]
#[ignore = "needs an NVIDIA Hopper GPU"]
fn gpu_fetches_the_bits_that_an_h200_gave() {
    run_the_recording("cuda");
}

#[test]
fn each_address_mode_and_filter_follows_its_formula() {
    for (keys, coordinates, expected) in [
        ("filter: point", [-3.0, 0.99, 1.0, 9.0], "[256, 256, 512, 1024]"),
        ("address: border", [-0.01, 0.0, 3.99, 4.0], "[0, 256, 1024, 0]"),
        ("address: border, border: 1 / 4", [-0.01, 0.0, 3.99, 4.0], "[0.25, 256, 1024, 0.25]"),
        ("address: wrap, normalized: true", [-0.125, 0.25, 1.0, 2.5], "[1024, 512, 256, 768]"),
        ("address: mirror, normalized: true", [-0.125, 1.125, 1.875, 2.375], "[256, 1024, 256, 512]"),
        // A weight has 8 bits, so 0.1 becomes 26/256.
        ("filter: linear", [0.0, 1.0, 1.6, 3.75], "[256, 384, 538, 1024]"),
        ("filter: linear, address: border", [0.0, 0.25, 4.0, 4.5], "[128, 192, 512, 0]"),
        ("filter: linear, address: wrap, normalized: true", [0.0, 0.125, 0.5, 1.0], "[640, 256, 640, 640]"),
    ] {
        run(LINE, &format!("{{texture: {{buffer: a, {keys}}}}}"), &along_a_line(coordinates), expected)
            .exits(0);
    }
}

#[test]
fn each_shape_finds_its_texels() {
    let all = "{r0, r1, r2, r3}";
    let first = "{r0, c1, c2, c3}";
    let counted = |shape: &str| format!("{{type: f32, shape: {shape}, init: {{expr: i + 1}}}}");
    for (buffer, keys, body, expected) in [
        (LINE.into(), "", format!("tex.1d.v4.f32.s32 {first}, [t, {{2}}]"), "[768, 0, 0, 0]"),
        (
            PLANE.into(),
            ", filter: linear",
            format!("tex.2d.v4.f32.f32 {first}, [t, {{2.0, 0.75}}]"),
            "[5, 0, 0, 0]",
        ),
        (PLANE.into(), "", format!("tld4.r.2d.v4.f32.f32 {all}, [t, {{1.0, 1.0}}]"), "[11, 12, 2, 1]"),
        (
            counted("[2, 2, 2]"),
            ", filter: linear",
            format!("tex.3d.v4.f32.f32 {first}, [t, {{1.0, 1.0, 1.0, 0.0}}]"),
            "[4.5, 0, 0, 0]",
        ),
        // A line with a border on both axes of its plane is half border.
        (
            LINE.into(),
            ", filter: linear, address: [border, border]",
            format!("tex.1d.v4.f32.f32 {all}, [t, {{0.5}}]"),
            "[128, 0, 0, 0]",
        ),
        (
            counted("[5, 3]"),
            ", layout: layered",
            "txq.height.b32 n0, [t]; cvt.rn.f32.u32 r0, n0".into(),
            "[5, 0, 0, 0]",
        ),
        (
            counted("[2, 3]"),
            ", layout: layered",
            format!("tex.a1d.v4.f32.f32 {first}, [t, {{1, 1.5}}]"),
            "[5, 0, 0, 0]",
        ),
        // This points to face 3, at s = 0.75 and t = 0.25.
        (
            counted("[6, 2, 2]"),
            ", layout: cubemap",
            format!("tex.cube.v4.f32.f32 {first}, [t, {{1.0, -2.0, 1.0, 0.0}}]"),
            "[14, 0, 0, 0]",
        ),
        (
            "{type: i8, shape: [1, 4], init: {values: [[-128, -127, 0, 127]]}}".into(),
            ", channels: 4, read: normalized",
            format!("tex.1d.v4.f32.s32 {all}, [t, {{0}}]"),
            "[-1, -1, 0, 1]",
        ),
    ] {
        run(&buffer, &format!("{{texture: {{buffer: a{keys}}}}}"), &body, expected).exits(0);
    }
}

#[test]
fn a_surface_counts_bytes_and_has_three_kinds_of_edge() {
    let body = "sust.b.2d.b32.zero [t, {12, 0}], {0}; sust.b.2d.b32.clamp [t, {40, -1}], {0x42c80000};
        suld.b.2d.b32.trap {r0}, [t, {8, 0}]; suld.b.2d.v2.b32.trap {r1, r2}, [t, {0, 1}]; suld.b.2d.b32.zero {r3}, [t, {0, 2}]";
    run(PLANE, "{surface: a}", body, "[100, 11, 12, 0]").exits(0);
    let load = |x| {
        run(PLANE, "{surface: a}", &format!("suld.b.2d.b32.trap {{r0}}, [t, {{{x}, 0}}]"), "[0, 0, 0, 0]")
    };
    load(12).exits(3).says("out-of-bounds access at byte 12 of row 0");
    load(1).exits(3).says("counts bytes");
}

#[test]
fn misuse_is_explained() {
    let line = along_a_line([0.0; 4]);
    let zeros = "[0, 0, 0, 0]";
    run(LINE, "{texture: a}", &line, zeros).exits(3).says("tex1Dfetch");
    let by_index = "tex.1d.v4.f32.s32 {r0, r1, r2, r3}, [t, {0}]";
    run(LINE, "{texture: {buffer: a, filter: point}}", by_index, zeros).exits(3).says("tex1Dfetch");
    run("{type: f32, shape: [2, 2, 2], init: ones}", "{texture: a}", &line, zeros).exits(3).says("tex3D");
    run(LINE, "{surface: a}", &line, zeros).exits(3).says("is not the handle of a texture");
    run("{type: f32, shape: 4}", "{texture: {buffer: a, filter: point}}", &line, zeros)
        .exits(3)
        .says("nothing wrote");
    for (buffer, keys, message) in [
        (LINE, "address: wrap", "needs normalized coordinates"),
        (PLANE, "address: [clamp, clamp, border]", "give one mode, or one for each axis"),
        (LINE, "border: 1", "`border` needs `address: border`"),
        (LINE, "address: border, border: [1, 2]", "one for each channel"),
        ("{type: u8, shape: 4, init: ones}", "address: border, border: 256", "cannot be 256"),
        (LINE, "channels: 3", "1, 2 or 4 channels"),
        (PLANE, "channels: 2", "must hold the 2 channels"),
        (PLANE, "layout: cubemap", "no cubemap texture"),
        (LINE, "filter: liner", "did you mean `linear`?"),
        ("{type: f64, shape: 4, init: ones}", "filter: point", "a texel's type is one of"),
        ("{type: u8, shape: 4, init: ones}", "filter: linear", "read: normalized"),
    ] {
        run(buffer, &format!("{{texture: {{buffer: a, {keys}}}}}"), &line, zeros).exits(2).says(message);
    }
}
