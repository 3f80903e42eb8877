//! Textures, surfaces, and im2col and packed tensor maps, on the CPU device and on a GPU.

use super::{Driver, Project, assert_has};
use crate::common::{Folder, Output, words};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.copy("tests/cli/capture/objects.cu", "objects.cu");
    folder
}

fn textures_become_arguments(device: &str) {
    let folder = folder();
    let klab = |line: &str| folder.klab(&words(&line.replacen(' ', &format!(" --device {device} "), 1)));
    klab("capture -k brighten --steps 2 -- objects.cu textures").exits(0).says("which passes its replay");
    let text = folder.read("captures/brighten/brighten.yaml");
    let colours = "channels: 4, read: normalized, filter: point, address: [mirror, wrap], normalized: true}";
    assert_has(
        &text,
        &[colours, "surface: {buffer: ", "texture: {buffer: table}", "type: u8, shape: [12, 20, 4]"],
    );
    assert_has(&text, &["pitched: {type: f32, shape: [12, 20]", "kernel: ../../objects.cu", "name: fetch"]);
    klab("run captures/brighten --no-timing --strict").exits(0);
    folder.replace("objects.cu", "x + 1.5f", "x + 0.5f");
    klab("run captures/brighten --no-timing").exits(1);
    klab("capture -- objects.cu border").exits(0).says("which passes its replay");
    assert_has(&folder.read("captures/fetch/fetch.yaml"), &["address: border, border: [1.0]"]);
}

#[track_caller]
fn captured_map(flags: &str, scenario: &str) -> String {
    let folder = folder();
    let line = format!("capture {flags} -- objects.cu {scenario}");
    Output::of(&mut folder.command(&words(&line))).exits(0).says("which passes its replay");
    folder.read("captures/mapped/mapped.yaml")
}

const IM2COL: &str =
    "im2col: {channels: 32, pixels: 16, lower_corner: [0, -1], upper_corner: [-1, -2]}, swizzle: 64";

#[test]
#[ignore = "needs nvcc and NVRTC"]
fn textures_and_surfaces_become_arguments() {
    textures_become_arguments("cpu");
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn textures_and_surfaces_are_taken_from_a_gpu() {
    textures_become_arguments("cuda");
}

#[test]
#[ignore = "needs nvcc and NVRTC"]
fn im2col_and_packed_maps_are_written_as_such() {
    assert_has(&captured_map("--device cpu", "im2col"), &[IM2COL, "type: f16, shape: [2, 6, 8, 32]"]);
    let packed = captured_map("--device cpu --gpu b200", "packed");
    assert_has(
        &packed,
        &["box: [4, 128], swizzle: 128, swizzle_atom: 32, type: b4x16_p64", "shape: [8, 64]"],
    );
}

#[test]
#[ignore = "needs an sm_90 GPU and nvcc"]
fn an_im2col_map_is_taken_from_a_gpu() {
    assert_has(&captured_map("--device cuda", "im2col"), &[IM2COL]);
}

#[test]
#[ignore = "needs nvcc and g++"]
fn the_driver_is_asked_about_textures_and_watched_as_it_encodes_maps() {
    let project = Project::new(Driver::StandIn);
    project.capture("--kernel sample --kernel beside_map", "objects");
    let sample = project.passing("sample");
    assert_has(
        &sample,
        &[
            "{texture: {buffer: texture, filter: point, address: [border, clamp], border: [0.5]}}",
            "texture: {type: f32, shape: [3, 8]",
        ],
    );
    assert_has(&project.passing("beside_map"), &["im2col: {channels: 32, pixels: 8, lower_corner: [-1]"]);
}
