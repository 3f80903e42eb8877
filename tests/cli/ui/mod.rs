//! Tests the UI through the real binary, on a pseudo-terminal and the CPU device.

mod closing;
mod debugging;
mod history;
pub mod session;
mod zoomed_out;

use std::fs;
use std::os::unix::fs::symlink;

use session::Session;

use crate::common::{self, Folder};

const WORKSPACE: &str = "\
# Each thread writes its index.
kernel: k.ptx
vars: {n: 256, tile: 64}  # keep me
grid: cdiv(n, tile)
block: tile
args: [out]
buffers:
  out: {type: u32, shape: n}
expect:
  out: {expr: i}
";

const KERNEL: &str = "\
.version 7.0
.target sm_75
.address_size 64
.visible .entry count(.param .u64 out)
{
  .reg .b32 %r<4>;
  .reg .b64 %rd<3>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r3, %r0, %r1, %r2;
  ld.param.u64 %rd0, [out];
  mul.wide.u32 %rd1, %r3, 4;
  add.u64 %rd2, %rd0, %rd1;
  st.global.u32 [%rd2], %r3;
  ret;
}
";

/// Returns a kernel whose output is right in the first block only.
fn wrong_kernel() -> String {
    KERNEL.replace("[%rd2], %r3", "[%rd2], %r2")
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("w.yaml", WORKSPACE).write("k.ptx", KERNEL);
    folder
}

fn open_and_wait_for_run(folder: &Folder) -> Session {
    let mut session = Session::klab(folder, &["w.yaml"]);
    session.next_run("✓ correct");
    session
}

#[test]
fn an_edit_a_rerun_a_reload_a_fault_and_the_recovery() {
    let folder = folder();
    let mut ui = open_and_wait_for_run(&folder);
    ui.shows("block tile 64").press("+").next_run("✓ correct").shows("block tile 128");
    assert_eq!(folder.read("w.yaml"), WORKSPACE.replace("tile: 64", "tile: 128"));

    ui.press("\r32 * 33").shows("1056").shows("save anyway").press("\x15tile // 2").shows("= 64");
    ui.press("\r").next_run("✗ wrong").shows("128 unwritten");
    ui.press("u").next_run("✓ correct").press("r").next_run("✓ correct");

    folder.write("k.ptx", wrong_kernel());
    ui.next_run("✗ wrong").shows("128 wrong").press("4n").shows("[128] = 0 ✗ expected 128");

    folder.write("k.ptx", KERNEL.replace("%r3;\n  ret", "%oops;\n  ret"));
    ui.next_run("✗ invalid").shows("k.ptx:15 st.global.u32 [%rd2], %oops;").shows("stale");

    folder.write("k.ptx", KERNEL.replace("[%rd2]", "[%rd1]"));
    ui.next_run("✗ faulted").shows("k.ptx:15").shows("stale");

    folder.write("k.ptx", KERNEL);
    ui.next_run("✓ correct").hides("stale").shows("[128] = 128 ✓");
    assert!(ui.press("q").wait_for_exit().success());
}

#[test]
fn the_buffers_on_screen_outlive_their_worker() {
    let folder = folder();
    let mut ui = Session::start(&folder, common::binary(), &["w.yaml"], &[("KLAB_EXPLAIN", "off")]);
    ui.next_run("✓ correct");
    common::wait_until("a spare started", || ui.descendants().len() == 3);
    // A fault on a GPU would end the worker like this. The first descendant is the supervisor.
    let worker = ui.descendants()[1];
    common::signal(worker, libc::SIGKILL);
    common::wait_until("it was reaped", || !ui.descendants().contains(&worker));
    ui.press("4w\r").shows("wrote out.npy");
    assert!(fs::read(folder.path("out.npy")).unwrap().ends_with(&255u32.to_le_bytes()));
}

/// Asserts that the UI reloads k.ptx each time that `save` writes a kernel.
fn assert_saves_are_seen(folder: &Folder, save: impl Fn(&str)) {
    let mut ui = open_and_wait_for_run(folder);
    save(&wrong_kernel());
    ui.next_run("✗ wrong");
    save(KERNEL);
    ui.next_run("✓ correct");
}

/// Makes a folder whose k.ptx is a symbolic link to far/real.ptx.
fn folder_with_symlink() -> Folder {
    let folder = folder();
    folder.write("far/real.ptx", KERNEL);
    fs::remove_file(folder.path("k.ptx")).unwrap();
    symlink("far/real.ptx", folder.path("k.ptx")).unwrap();
    folder
}

#[test]
fn a_save_by_renaming_is_seen() {
    let folder = folder();
    assert_saves_are_seen(&folder, |text| {
        fs::rename(folder.write("k.tmp", text).path("k.tmp"), folder.path("k.ptx")).unwrap();
    });
}

#[test]
fn a_save_that_first_empties_the_file_is_seen() {
    let folder = folder();
    assert_saves_are_seen(&folder, |text| {
        folder.write("k.ptx", "").write("k.ptx", text);
    });
}

#[test]
fn a_save_that_first_removes_the_file_is_seen() {
    let folder = folder();
    assert_saves_are_seen(&folder, |text| {
        fs::remove_file(folder.path("k.ptx")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        folder.write("k.ptx", text);
    });
}

#[test]
fn a_save_to_a_symlinks_target_is_seen() {
    let folder = folder_with_symlink();
    assert_saves_are_seen(&folder, |text| {
        folder.write("far/real.ptx", text);
    });
}

#[test]
fn a_symlink_that_gets_a_new_target_is_seen() {
    let folder = folder_with_symlink();
    assert_saves_are_seen(&folder, |text| {
        let target = format!("far/{}.ptx", text == KERNEL);
        symlink(&target, folder.write(&target, text).path("link")).unwrap();
        fs::rename(folder.path("link"), folder.path("k.ptx")).unwrap();
    });
}

/// A write through a hard link in another folder sends the watched folder no event, as on a network mount.
#[test]
fn a_save_that_sends_no_event_is_seen() {
    let folder = folder();
    fs::create_dir(folder.path("far")).unwrap();
    fs::hard_link(folder.path("k.ptx"), folder.path("far/same.ptx")).unwrap();
    assert_saves_are_seen(&folder, |text| {
        folder.write("far/same.ptx", text);
    });
}

#[test]
fn the_workspace_and_an_input_file_reload_too_unless_paused() {
    let folder = folder();
    let counting: Vec<u8> = (0..256u32).flat_map(u32::to_le_bytes).collect();
    let mut ui = open_and_wait_for_run(&folder);
    folder.write("want.bin", &counting).replace("w.yaml", "{expr: i}", "{file: want.bin}");
    ui.next_run("✓ correct").shows("watching 3 files");
    folder.write("want.bin", [0; 1024]);
    ui.next_run("✗ wrong").press("p").shows("paused");
    folder.write("want.bin", &counting);
    ui.press("p").next_run("✓ correct");
}

#[test]
fn keys_work_while_a_kernel_hangs_and_c_ends_it() {
    let folder = folder();
    let mut ui = open_and_wait_for_run(&folder);
    folder.write("k.ptx", KERNEL.replace("ret;", "again: bra again;"));
    ui.shows("c cancels").press("?").shows("Pin this run").press("qc").shows("cancelled");
    folder.write("k.ptx", KERNEL);
    ui.next_run("✓ correct");
}

#[test]
fn verifying_finds_a_size_and_leaves_the_buffers_on_screen_alone() {
    let folder = folder();
    folder.write("w.yaml", format!("{WORKSPACE}verify: {{over: {{n: [128]}}}}\n"));
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("F").shows("none failed").shows("n=128").press("q").hides("none failed");
    ui.press("4zG").shows("255").press("z");
    // The kernel has no bounds test.
    folder.replace("w.yaml", "[128]", "[128, 65]");
    ui.next_run("✓ correct").hides("trials passed");
    ui.press("F").shows("at n=65").shows("klab verify w.yaml --seed").press("q").shows("✗ fails a trial");
}

#[test]
fn verifying_is_cancelled_by_its_key_and_yields_to_a_save() {
    let folder = folder();
    let hangs_in_small_blocks =
        "  .reg .pred %p;\n  setp.lt.u32 %p, %r1, 64;\nagain:\n  @%p bra again;\n  ret;";
    folder.replace("k.ptx", "  ret;", hangs_in_small_blocks);
    folder.write("w.yaml", format!("{WORKSPACE}verify: {{over: {{tile: [32]}}}}\n"));
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("F").shows("verifying: trial 2").press("c").shows("verifying was stopped");
    ui.press("F").shows("verifying: trial 2");
    folder.write("k.ptx", wrong_kernel());
    ui.next_run("✗ wrong").hides("verifying: trial");
}

#[test]
fn a_signal_leaves_the_terminal_as_it_was() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let folder = folder();
        let mut ui = open_and_wait_for_run(&folder);
        assert!(ui.is_raw() && !ui.screen_is_restored());
        assert!(ui.signal(signal).wait_for_exit().signal().is_some());
    }
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_back() {
    let folder = folder();
    let binary = common::binary();
    let env = [("PS1", "ready>"), ("KLAB", binary.to_str().unwrap()), ("HISTFILE", "")];
    let mut shell = Session::start(&folder, "bash", &["--norc", "-i"], &env);
    shell.shows("ready>").press("\"$KLAB\" w.yaml\r").next_run("✓ correct");
    shell.press("\x1a").shows("Stopped").wait_for("the screen back", Session::screen_is_restored);
    shell.press("stty -a | grep -c ' icanon' | sed s/^/cooked=/\r").shows("cooked=1");
    shell.press("fg\r").shows("1 Launch").press("r").next_run("✓ correct");
    shell.press("q").hides("1 Launch").press("echo status=$?\r").shows("status=0");
}

#[test]
fn the_editor_gets_the_terminal_and_its_keys() {
    let folder = folder();
    folder.write("editor", "printf 'tile? '; read tile; sed -i \"s/tile: 64/tile: $tile/\" \"$1\"");
    let mut ui = Session::start(&folder, common::binary(), &["w.yaml"], &[("EDITOR", "sh editor")]);
    ui.next_run("✓ correct").press("e").shows("tile?");
    assert!(ui.screen_is_restored() && !ui.is_raw());
    ui.press("32\r").next_run("✓ correct").shows("block tile 32");
}

#[test]
fn a_paste_is_text_and_a_click_and_a_resize_are_followed() {
    let folder = folder();
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("\x1b[200~qd\x1b[201~E\x1b[200~# quit\r# not\r\x1b[201~\x13").next_run("✓ correct");
    assert_eq!(folder.read("w.yaml"), WORKSPACE.replace("block:", "# quit\n# not\nblock:"));
    ui.press("\x1b").shows("1 Launch").press("\x1b[<0;70;15M").shows("i index");
    ui.resize(8, 30).shows("klab needs").resize(24, 80).shows("4 Buffers 5 Log 6 Code");
}

#[test]
fn a_buffer_is_exported_and_no_file_is_replaced() {
    let folder = folder();
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("4w\r").shows("wrote out.npy").press("w\r").shows("out.npy exists");
    ui.press("\x15map.png\r").shows("wrote map.png");
    folder.klab(&["run", "w.yaml", "--out", "headless"]).exits(0);
    assert_eq!(fs::read(folder.path("out.npy")).unwrap(), fs::read(folder.path("headless/out.npy")).unwrap());
    let mut picture = png::Decoder::new(std::io::Cursor::new(fs::read(folder.path("map.png")).unwrap()))
        .read_info()
        .unwrap();
    let mut pixels = vec![0; picture.output_buffer_size().unwrap()];
    picture.next_frame(&mut pixels).unwrap();
    assert!(pixels[0] < pixels[pixels.len() - 3], "the ramp runs from dark to light");
}

#[test]
fn a_buffer_is_shown_before_its_transform_and_after_a_step() {
    let folder = folder();
    let turned =
        "buffers:\n  t: {type: u32, shape: [2, 3, 4], init: iota, transform: {transpose: [2, 0, 1]}}\n";
    folder.replace("w.yaml", "buffers:\n", turned);
    folder.replace("w.yaml", "args: [out]", "args: [out]\nsteps: [{name: half, grid: 2}, {name: all}]");
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("4i127\r").shows("[127] = 127").press("Lafter half\r").shows("after half").press("i128\r");
    ui.shows("[128] =").hides("[128] = 128");
    ui.press("]")
        .shows("u32[4, 2, 3]")
        .shows("0 0 4 8")
        .press("Lbefore\r")
        .shows("u32[2, 3, 4]")
        .shows("1 4 5 6 7");
}

#[test]
fn the_picker_opens_a_workspace_then_an_example() {
    let folder = folder();
    folder.write("other.yaml", "name: no workspace\n");
    let mut ui = Session::klab(&folder, &[]);
    assert!(!ui.shows("w.yaml Each thread writes its index.").text().contains("other.yaml"));
    ui.press("\r")
        .next_run("✓ correct")
        .press("oexample saxpy\r")
        .shows("klab saxpy.yaml")
        .next_run("✓ correct");
}

#[test]
fn a_bare_kernel_gets_a_workspace_beside_it() {
    let folder = folder();
    // An installed ptxas would make the occupancy exact.
    let no_toolkit = [("KLAB_TOOLKIT", "nowhere")];
    let mut ui = Session::start(&folder, crate::common::binary(), &["k.ptx"], &no_toolkit);
    ui.next_run("✓ ran, unchecked").shows("klab k.yaml").shows("occupancy ≤");
    assert!(folder.read("k.yaml").contains("kernel: k.ptx"));
}

#[test]
fn the_sanitizer_and_the_profile_have_their_keys() {
    let folder = folder();
    let racy = ".shared .u32 word;\n  st.shared.u32 [word], %r3;\n  ret;";
    folder.write("k.ptx", KERNEL.replace("ret;", racy).replace("%r3, 4", "%r3, 32"));
    folder.replace("w.yaml", "shape: n", "shape: 8 * n").replace("w.yaml", "expect:\n  out: {expr: i}", "");
    let mut ui = Session::klab(&folder, &["w.yaml"]);
    ui.next_run("✓ ran").press("S").next_run("✗ faulted").shows("k.ptx:17").press("S").next_run("✓ ran");
    ui.press("P").next_run("✓ ran").shows("32.0 sectors").shows("% !15 st.global");
}

#[test]
fn a_missing_device_is_said_and_another_can_be_chosen() {
    let folder = folder();
    let mut ui = open_and_wait_for_run(&folder);
    ui.press("Dother\r99\r").next_run("✗ unavailable").shows("stale");
    ui.press("Dcpu\r").next_run("✓ correct").hides("stale");
}

#[test]
fn line_info_finds_its_source_beside_the_ptx() {
    let folder = Folder::with_examples();
    let mut ui = Session::klab(&folder, &["workspaces/saxpy.yaml", "--set", "n=256"]);
    ui.next_run("✓ correct");
    folder.replace("kernels/saxpy.ptx", "[%rd7], %f4", "[%rd5], %f4");
    ui.next_run("✗ faulted").shows("saxpy.cu:4 if").shows("saxpy.cu PTX SASS");
}

fn drive_in_tmux(device: &str) {
    let mut script = std::process::Command::new(common::root().join("scripts/drive_ui.py"));
    let output = script.arg(common::binary()).args(["--device", device]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs tmux and Python"]
fn the_tmux_script_passes_on_the_cpu() {
    drive_in_tmux("cpu");
}

#[test]
#[ignore = "needs an NVIDIA GPU, tmux and Python"]
fn the_tmux_script_passes_on_a_gpu() {
    drive_in_tmux("cuda");
}

#[test]
fn no_color_leaves_no_colour_and_keeps_the_badge() {
    let folder = folder();
    let mut ui = Session::start(&folder, common::binary(), &["w.yaml"], &[("NO_COLOR", "1")]);
    let screen = ui.next_run("✓ correct").shows("▓").screen();
    let mut cells = (0..40).flat_map(|row| (0..120).filter_map(move |column| screen.cell(row, column)));
    assert!(cells.all(|cell| (cell.fgcolor(), cell.bgcolor()) == Default::default()));
    assert!(screen.cell(1, 3).unwrap().inverse());
}

#[test]
fn what_cannot_open_says_why_on_the_plain_terminal() {
    let folder = folder();
    folder.klab(&["w.yaml"]).exits(2).says("klab run w.yaml");
    assert_eq!(
        Session::klab(&folder, &["missing.yaml"]).shows("missing.yaml").wait_for_exit().exit_code(),
        2
    );
}

#[test]
fn a_sweep_runs_through_via_and_writes_a_row() {
    let folder = Folder::new();
    let klab = common::binary().display().to_string();
    let sweep = "sweep: {over: {tile: [32, 128, 2048]}}\n";
    folder.write("k.ptx", KERNEL).write("w.yaml", format!("{WORKSPACE}{sweep}"));
    let mut session = Session::klab(&folder, &["w.yaml", "--via", "env", "--remote-klab", &klab]);
    session.shows("correct").press("T").shows("done in").shows("2 correct, 1 dropped");
    session
        .press("j")
        .shows("tile=128")
        .press("\r")
        .shows("wrote tile=128")
        .press("q")
        .hides("done in")
        .shows("run 2");
    assert!(folder.read("w.yaml").contains("tile: 128}  # keep me"));
    assert!(session.press("q").wait_for_exit().success());
}
