//! Blackwell's types and tensor maps in workspaces, and what Triton makes for it.

use crate::common::{Folder, Output, words};

const RUN: &str = "run w.yaml --device cpu --gpu b200 --sanitize";

/// Runs one tensor copy into 256 zeroed bytes of shared memory, and stores those. `BYTES` is what the copy delivers.
const COPY: &str = "
.version 8.8
.target sm_100a
.address_size 64
.visible .entry k(.param .align 64 .b8 map[128], .param .u64 out) {
    .shared .align 1024 .b8 tile[256]; .shared .align 8 .b64 bar; .reg .b64 %map, %out; .reg .pred %done;
    .reg .b32 %tile; mov.u32 %tile, tile; .reg .b16 %zero, %two; mov.b16 %zero, 0; mov.b16 %two, 2;
    mov.u64 %map, map; cvta.param.u64 %map, %map; ld.param.u64 %out, [out];
    st.bulk.weak.shared::cta [%tile], 256, 0; mbarrier.init.shared.b64 [bar], 1; fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], BYTES;
    cp.async.bulk.tensor.FORM.shared::cta.global.mbarrier::complete_tx::bytes OPERANDS;
    WAIT: mbarrier.try_wait.parity.shared.b64 %done, [bar], 0; @!%done bra WAIT;
    cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 256;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
}";

fn copy(form: &str, operands: &str, bytes: u32, workspace: &str) -> Folder {
    let folder = Folder::new();
    let kernel =
        COPY.replace("FORM", form).replace("OPERANDS", operands).replace("BYTES", &bytes.to_string());
    folder.write("k.ptx", kernel).write("w.yaml", format!("kernel: k.ptx\ngrid: 1\nblock: 1\n{workspace}"));
    folder
}

/// A filter of 3 by 3, with one row of padding above and below. The copy starts at its second position, and takes the
/// pixels under its top right corner.
pub fn im2col() -> Folder {
    let workspace = "
args: [{tensor_map: {buffer: x, im2col: {channels: 4, pixels: 16, lower_corner: [-1, 0], upper_corner: [-1, -2]}}}, y]
buffers:
  x: {type: i32, shape: [2, 3, 5, 4], init: {expr: i + 1}}
  y: {type: i32, shape: [16, 4]}
expect:
  y: {expr: 'if((i0 + 1) % 9 < 3, 0, x[(i0 + 1) // 9, (i0 + 1) % 9 // 3 - 1, (i0 + 1) % 3 + 2, i1])'}";
    copy("4d.im2col", "[tile], [%map, {0, 1, -1, 0}], [bar], {%two, %zero}", 256, workspace)
}

#[test]
fn an_im2col_copy_follows_the_filter_through_the_images() {
    let folder = im2col();
    folder.klab(&words(RUN)).exits(0).says("correct");
    for (old, new, message) in [
        ("pixels: 16", "pixels: 1025", "the limit is 1024"),
        ("[-1, 0]", "[-129, 0]", "from -128 to 127"),
        ("[-1, 0]", "[-1]", "each of the 2 axes"),
        ("[-1, -2]", "[-1, -5]", "no position on axis 2"),
        ("im2col:", "box: [1, 1, 1, 4], im2col:", "not both"),
    ] {
        im2col().replace("w.yaml", old, new).klab(&words(RUN)).exits(2).says(message);
    }
    folder.replace("k.ptx", ".im2col", "").replace("k.ptx", ", {%two, %zero}", "");
    folder.klab(&words(RUN)).exits(3).says("its map is for im2col");
}

#[test]
#[ignore = "needs an sm_90 GPU"]
fn gpu_gives_an_im2col_copy_the_same_pixels() {
    let folder = im2col();
    folder.replace("k.ptx", "sm_100a", "sm_90").replace(
        "k.ptx",
        "st.bulk.weak.shared::cta [%tile], 256, 0;",
        "",
    );
    folder.klab(&words("run w.yaml --device cuda")).exits(0).says("correct");
}

#[test]
fn a_gather_takes_four_rows() {
    let workspace = "
args: [{tensor_map: {buffer: x, box: [1, 16]}}, y]
buffers:
  x: {type: i32, shape: [8, 32], init: {expr: i + 1}}
  y: {type: i32, shape: [4, 16]}
expect:
  y: {expr: 'if(i0 == 2, 0, x[if(i0 == 0, 5, 1), i1 + 4])'}";
    copy("2d.tile::gather4", "[tile], [%map, {4, 5, 1, 8, 1}], [bar]", 256, workspace)
        .klab(&words(RUN))
        .exits(0)
        .says("correct");
}

#[test]
fn packed_elements_are_padded_in_shared_memory() {
    for (element, map, bytes) in [("f4e2m1", "b4x16_p64", 8), ("f6e3m2", "b6x16_p32", 12)] {
        let workspace = format!(
            "
args: [{{tensor_map: {{buffer: x, type: {map}, box: [2, 128]}}}}, y]
buffers:
  values: {{type: {element}, shape: [2, 128], init: {{uniform: [-6, 6]}}}}
  x: {{type: u8, shape: [2, 8 * {bytes}], init: {{expr: packed(values)}}}}
  back: {{type: f32, shape: [2, 128], init: {{expr: 'unpacked(x, {element})'}}}}
  y: {{type: u8, shape: [16, 16]}}
expect:
  y: {{expr: 'if(i1 < {bytes}, x[i0 * {bytes} + i1], 0)'}}
  back: {{expr: 'values[i]'}}"
        );
        let folder = copy("2d", "[tile], [%map, {0, 0}], [bar]", 16 * bytes, &workspace);
        folder.klab(&words(RUN)).exits(0).says("correct");
        folder
            .replace("w.yaml", "box: [2, 128]", "box: [2, 64]")
            .klab(&words(RUN))
            .exits(2)
            .says("needs 128");
    }
}

#[test]
fn buffers_round_to_narrow_types_as_cvt_does() {
    let kernel = "
.version 8.8
.target sm_100a
.address_size 64
.visible .entry k(.param .u64 x, .param .u64 y) {
    .reg .b64 %x, %y; .reg .b32 %t, %low, %high; .reg .b16 %pair;
    ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; mov.u32 %t, %tid.x;
    mad.wide.u32 %x, %t, 8, %x; mad.wide.u32 %y, %t, 2, %y; ld.global.v2.b32 {%low, %high}, [%x];
    cvt.rn.satfinite.FORMATx2.f32 %pair, %high, %low; st.global.b16 [%y], %pair;
}";
    for format in ["e2m3", "e3m2"] {
        let workspace = format!(
            "kernel: k.ptx\ngrid: 1\nblock: 1024\nargs: [x, y]
buffers:
  x: {{type: f32, shape: 2048, init: {{expr: (i - 1024) / 32}}}}
  y: {{type: f6{format}, shape: 2048}}
expect:
  y: {{expr: 'f6{format}(x[i])'}}"
        );
        let folder = Folder::new();
        folder.write("k.ptx", kernel.replace("FORMAT", format)).write("w.yaml", workspace);
        folder.klab(&words(RUN)).exits(0).says("correct");
        // No value of these types is NaN, and an element that nothing wrote must still be wrong.
        folder
            .replace("w.yaml", "block: 1024", "block: 1023")
            .klab(&words(RUN))
            .exits(1)
            .says("2 of 2048 elements never written");
    }
}

#[test]
#[ignore = "needs python3 with Triton"]
fn tritons_products_are_right_and_free_of_races() {
    let folder = Folder::new();
    folder.copy("tests/triton", ".");
    for workspace in ["blackwell_products.yaml", "blackwell_scaled.yaml"] {
        let mut command =
            folder.command(&["run", workspace, "--device", "cpu", "--gpu", "b200", "--sanitize", "--json"]);
        let report =
            Output::of(command.env("TRITON_CACHE_DIR", folder.path(".cache/triton"))).exits(0).json();
        for run in report["runs"].as_array().unwrap() {
            assert_eq!(run["status"], "passed", "{run}");
            assert!(!run.to_string().contains("\"race\""), "{run}");
        }
    }
}
