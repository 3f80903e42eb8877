//! Tests `klab trace`: each way that a value can travel, NaNs, unwritten elements, faults and bad requests.

use serde_json::{Value, json};

use crate::common::{Folder, Output, binary, words};
use crate::cuda::Machine;

/// Makes w.yaml for a kernel of traced.cu, whose `x` counts from 0. `settings` may be anything but `buffers`.
pub fn small(entry: &str, settings: &str, y_init: &str) -> Folder {
    let folder = Folder::new();
    folder.copy("tests/cli/data/traced.cu", "traced.cu").copy("tests/cli/data/traced.ptx", "traced.ptx");
    let buffers = format!("x: {{type: f32, shape: 128, init: iota}}, y: {{type: f32, shape: 64{y_init}}}");
    folder
        .write("w.yaml", format!("kernel: traced.ptx\nentry: {entry}\n{settings}\nbuffers: {{{buffers}}}\n"));
    folder
}

pub const ONE_WARP: &str = "grid: 1\nblock: 32\nargs: [x, y]";
pub const ZEROS: &str = ", init: zeros";

/// Makes a folder with the broken kernels of docs/debugging.md.
pub fn broken() -> Folder {
    let folder = Folder::new();
    folder.copy("tests/data/debugging", ".");
    folder
}

#[track_caller]
fn trace(folder: &Folder, line: &str) -> Value {
    folder.klab(&words(&format!("trace {line} --json"))).exits(0).json()
}

fn texts(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

fn inputs(document: &Value) -> Vec<String> {
    texts(&document["inputs"], "elements")
}

#[test]
fn without_an_element_the_first_wrong_one_is_traced_to_the_wrong_index() {
    let folder = broken();
    let traced = trace(&folder, "matmul.yaml");
    let first =
        &folder.klab(&["run", "matmul.yaml", "--json"]).exits(1).json()["runs"][0]["checks"][0]["first"];
    let writer = &traced["writer"];
    assert_eq!((&writer["file"], &writer["line"]), (&json!("matmul.cu"), &json!(17)));
    assert_eq!((&writer["value"], &traced["want"]), (&first["got"], &first["want"]));
    assert_eq!((&traced["run_status"], &traced["differs"]), (&json!("failed"), &json!(false)));
    assert_eq!(inputs(&traced), ["a[0, 0:256]", "b[0:16, 0]"]);

    let writer = &trace(&folder, "matmul.yaml --element c[21,-2]")["writer"];
    assert_eq!((&writer["block"], &writer["thread"]), (&json!([1, 1, 0]), &json!([14, 5, 0])));
}

#[test]
fn a_long_dot_product_is_folded_into_a_few_rows_that_account_for_all_of_it() {
    let folder = broken();
    folder.replace("matmul.yaml", "m: 32, n: 32, k: 256", "m: 16, n: 16, k: 4096");
    let said = folder.klab(&["trace", "matmul.yaml", "--element", "c[3, 7]"]).exits(0);
    let said = said.says("4095 more fma instructions").says("4095 more loads, from a[3, 0:4095]");
    assert!(said.stdout.lines().count() < 25, "{}", said.stdout);
    said.says("load a[3, 4095], an input")
        .says("store shared as[63], by thread (15, 3)")
        .says("a[3, 0:4096]");

    let cut = trace(&folder, "matmul.yaml --rows 2");
    assert_eq!(cut["rows"][1]["folded"].as_u64().unwrap() + 2, cut["instructions"]);
    assert!(texts(&cut["rows"], "text")[1].contains("instructions left out, from a[0, 0:4096], b[0:16, 0]"));
}

#[test]
fn a_value_is_followed_each_way_that_it_can_travel() {
    for (entry, settings, element, value, wanted) in [
        ("shuffles", ONE_WARP, "y[31]", "28.0", &["x[28]"][..]),
        // The lane three below is in another segment, so this one keeps its own value.
        ("shuffles", ONE_WARP, "y[9]", "9.0", &["x[9]"]),
        ("recurses", ONE_WARP, "y[31]", "21.0625", &["x[31:40:2]"]),
        ("copies_asynchronously", ONE_WARP, "y[5]", "121.0", &["x[121]"]),
        // The copy fills the last word of each chunk with zeros.
        ("copies_asynchronously", ONE_WARP, "y[7]", "0.0", &[]),
        ("adds_atomically", "grid: 2\nblock: 64\nargs: [x, y]", "y[1]", "4096.0", &["x[1:128:2]", "y[1]"]),
        ("waits_for_the_next_block", "grid: 6\nblock: 32\nargs: [x, y]", "y[2]", "18.0", &["x[2:6]"]),
        ("builds_a_list", "grid: 1\nblock: 1\nargs: [x, y]", "y[0]", "9.0", &["x[9]"]),
        ("counts_long", "grid: 1\nblock: 32\nargs: [x, y, 20000]", "y[35]", "6.0", &["x[3]"]),
        ("counts_long", "grid: 1\nblock: 32\nargs: [x, y, 20000]", "y[3]", "20000.0", &["y[3]"]),
    ] {
        let traced = trace(&small(entry, settings, ZEROS), &format!("w.yaml --element {element}"));
        assert_eq!(traced["writer"]["value"], value, "{entry}: {traced}");
        assert_eq!(inputs(&traced), wanted, "{entry}: {traced}");
        assert_eq!(traced["left_out"], json!([]), "{entry}");
    }
}

#[test]
fn each_lane_of_an_atomic_finds_what_the_one_before_it_left() {
    let folder = small("adds_atomically", "grid: 2\nblock: 64\nargs: [x, y]", ZEROS);
    folder
        .klab(&words("trace w.yaml --element y[1]"))
        .exits(0)
        .says("(3969.0, 127.0) on y[1]")
        .says("63 more");
}

#[test]
fn one_half_of_a_register_is_not_taken_for_the_other() {
    let folder = small("swaps_halves", ONE_WARP, "");
    folder.replace("w.yaml", "f32", "f16").replace("w.yaml", "f32", "f16");
    assert_eq!(inputs(&trace(&folder, "w.yaml --element y[6]")), ["x[7 and 71]"]);
}

#[test]
fn a_replay_sees_the_same_clock_each_time() {
    let traced = trace(&small("reads_the_clock", ONE_WARP, ""), "w.yaml --element y[3]");
    let value: f64 = traced["value"].as_str().unwrap().parse().unwrap();
    assert_eq!(inputs(&traced), [format!("x[{value}]")]);
}

#[test]
fn matrix_instructions_and_tensor_copies_lead_to_one_row_and_one_column() {
    for (case, element, wanted) in [
        ("tensor/triton_matmul_f16", "c[21,37]", &["a[21, 0:128]", "b[0:128, 37]"][..]),
        ("tensor/triton_matmul_i8", "c[21,37]", &["a[21, 0:128]", "b[0:128, 37]"]),
        ("tensor/wmma", "c[21,37]", &["a[21, 0:64]", "b[37, 0:64]"]),
        ("hopper/triton_wgmma_f16", "c[53,37]", &["a[53, 0:128]", "b[0:128, 37]"]),
        ("core/sgemm_debug", "c[21,37]", &["a[21, 0:64]", "b[0:64, 37]"]),
        ("hopper/tma_tile", "out[37]", &["a[1, 1]"]),
        ("hopper/cluster_ring", "y[37]", &["x[90]"]),
        ("hopper/grid_sync", "a[37]", &["a[397]"]),
    ] {
        let folder = Folder::new();
        folder.copy(&format!("tests/data/corpus/{case}"), ".");
        assert_eq!(inputs(&trace(&folder, &format!("case.yaml --element {element}"))), wanted, "{case}");
    }
    let traced = trace(
        &Folder::with_examples(),
        "workspaces/tma_scale.yaml --set rows=40 --set columns=72 --element out[35,69]",
    );
    assert_eq!(inputs(&traced), ["a[35, 69]"]);
}

#[test]
fn a_value_is_followed_through_earlier_rounds_and_swapped_buffers() {
    let folder = Folder::with_examples();
    folder.replace("workspaces/jacobi.yaml", "repeat: 100\n    until: got.changed[0] == 0", "repeat: 3");
    let traced = trace(&folder, "workspaces/jacobi.yaml --set n=16 --element u[0,0]");
    assert_eq!((&traced["writer"]["round"], &traced["differs"]), (&json!(2), &json!(false)));
    // Three sweeps reach two cells from the corner in `f`, and three in `u`.
    assert_eq!(inputs(&traced)[0], "f[0, 0:3], f[1, 0:2], f[2, 0]");
    assert_eq!((&traced["inputs"][1]["name"], &traced["inputs"][1]["count"]), (&json!("u"), &json!(6)));
}

#[test]
fn a_nan_leads_to_the_operation_that_made_it() {
    let folder = broken();
    let traced = trace(&folder, "softmax.yaml");
    assert_eq!((&traced["subject"], &traced["writer"]["line"]), (&json!("y[5, 70]"), &json!(10)));
    assert_eq!(
        (&traced["maker"]["line"], &traced["maker"]["text"]),
        (&json!(9), &json!("mul.f32(0.0, inf)"))
    );
    // The finite terms of the sum are not opened.
    let loads = texts(&traced["rows"], "text").into_iter().filter(|text| text.starts_with("load"));
    assert_eq!(Vec::from_iter(loads), ["load x[5, 70], an input"; 2], "{traced}");

    // This one passes through a shuffle reduction from another thread's input.
    folder.replace("softmax.yaml", ", 95, ", ", sqrt(-1.0), ");
    let maker = &trace(&folder, "softmax.yaml --element y[5,0]")["maker"];
    assert_eq!((&maker["text"], &maker["thread"]), (&json!("load x[5, 70], an input"), &json!([6, 0, 0])));
}

#[test]
fn an_unwritten_element_shows_who_wrote_its_neighbours() {
    let traced = trace(&small("skips_some", ONE_WARP, ""), "w.yaml");
    assert_eq!((&traced["subject"], &traced["writer"]), (&json!("y[3]"), &Value::Null));
    assert_eq!(texts(&traced["neighbours"], "element"), ["y[1]", "y[2]", "y[4]", "y[5]"]);
    assert_eq!(traced["neighbours"][2]["thread"], json!([4, 0, 0]));

    let folder = small("reads_unwritten", ONE_WARP, "");
    folder
        .klab(&words("trace w.yaml --element y[31]"))
        .says("load shared tile[32], which nothing had written");
}

#[test]
fn a_fault_or_a_finding_has_its_address_traced_and_a_deadlock_its_warps_listed() {
    let folder = small("overruns", ONE_WARP, "");
    folder.klab(&["trace", "w.yaml"]).exits(0).says("is that of x[130]").says("mul.lo.s32(%tid.x = 26, 5)");
    folder.klab(&words("trace w.yaml --element y[0]")).exits(0).says("the trace ends early");

    let traced = trace(&small("races", "grid: 1\nblock: 64\nargs: [x, y]", ZEROS), "w.yaml --sanitize");
    assert_eq!(traced["incident"]["code"], "race");
    assert_eq!(traced["writer"]["thread"], traced["incident"]["fault"]["thread"]);

    let traced = trace(&broken(), "pipeline.yaml");
    assert_eq!(traced["incident"]["code"], "deadlock");
    let waiting = texts(&traced["warps"], "waiting");
    assert!(waiting.len() == 2 && waiting.iter().all(|what| what.contains("received 928")), "{traced}");
}

#[test]
fn a_finding_is_found_in_the_step_that_touches_its_buffer() {
    let steps = "grid: 1\nblock: 32\nsteps: [{name: first, args: [x, y], stream: a}, {name: second, args: [y, x], stream: b}]";
    let traced = trace(&small("shuffles", steps, ZEROS), "w.yaml --sanitize");
    assert_eq!(
        (&traced["incident"]["code"], &traced["writer"]["step"]),
        (&json!("race"), &json!(1)),
        "{traced}"
    );
}

#[test]
fn a_trace_that_reaches_its_limit_says_how_much_it_left() {
    let folder = small("counts_long", "grid: 1\nblock: 32\nargs: [x, y, 140000]", ZEROS);
    let traced = trace(&folder, "w.yaml --element y[0]");
    assert_eq!(traced["left_out"], json!(["the sources of 1 value, because the trace reached its limit"]));
    assert_eq!((&traced["writer"]["value"], &traced["inputs"]), (&json!("140000.0"), &json!([])));
}

#[test]
fn a_kernel_that_times_out_is_shown_where_it_still_runs() {
    let folder = small("counts_long", "grid: 1\nblock: 32\nargs: [x, y, 2000000000]\ntimeout: 200ms", ZEROS);
    let traced = trace(&folder, "w.yaml");
    assert_eq!(
        (&traced["incident"]["code"], &traced["warps"][0]["lanes"]),
        (&json!("timeout"), &json!(u32::MAX))
    );
}

#[test]
fn a_value_is_followed_through_tensor_memory() {
    let folder = Folder::new();
    folder.copy("tests/data/tensor-memory", ".");
    let traced = trace(&folder, "w.yaml --gpu b200 --element c[77,37]");
    assert_eq!(inputs(&traced), ["a[77, 0:384]", "b[0:384, 37]"]);
    assert!(texts(&traced["rows"], "text").contains(&"load tensor memory[77, 37]".into()), "{traced}");
}

#[test]
fn addresses_are_followed_only_on_request() {
    let folder = Folder::with_examples();
    let line = "trace workspaces/saxpy.yaml --set n=1000 --element y[300]";
    assert!(!folder.klab(&words(line)).exits(0).stdout.contains("%tid"));
    let said = folder.klab(&words(&format!("{line} --addresses"))).exits(0);
    said.says("&x[300]").says("mad.lo.s32(%ctaid.x = 1, %ntid.x = 256, %tid.x = 44)");
}

#[test]
fn the_trace_that_a_run_suggests_has_the_runs_flags() {
    let folder = Folder::with_examples();
    folder.replace("workspaces/saxpy.yaml", "2 * x[i]", "3 * x[i]");
    let flags = "workspaces/saxpy.yaml --set n=64 --device cpu --gpu a100";
    folder.klab(&words(&format!("run {flags}"))).exits(1).says(&format!("run: klab trace {flags}\n"));
}

#[test]
fn it_works_through_another_machine() {
    let klab = binary().display().to_string();
    let args = ["trace", "matmul.yaml", "--via", "env", "--remote-klab", &klab];
    Output::of(&mut broken().command(&args)).exits(0).says("b[0:16, 0]");
}

#[test]
fn a_bad_request_says_how_to_mend_it() {
    let folder = broken();
    for (flags, message) in [
        ("--element cc[0]", "did you mean `c`?"),
        ("--element c[32,0]", "is not in `c`, which is f32[32, 32]"),
        ("--element c[1,2,3]", "give an index for each axis"),
        ("--element c[x]", "as in `y[12, 40]`"),
        ("--variant fast", "the workspace has no variants"),
        ("--set k=16", "add `--element 'c[0, 0]'`"),
        ("--set k=oops", "oops"),
    ] {
        folder.klab(&words(&format!("trace matmul.yaml {flags}"))).exits(2).says(message);
    }
}

#[test]
#[ignore = "needs c++ and CUDA's wheels"]
fn a_trace_of_the_drivers_run_says_when_the_cpu_device_differs() {
    let machine = Machine::new("13.0", 90);
    let line = "trace workspaces/saxpy.yaml --set n=1000 --element y[300] --json";
    let traced = machine.klab(line).exits(0).json();
    assert!(traced["differs"] == false && traced["got"] == traced["writer"]["value"], "{traced}");

    // The stand-in runs its own build of the kernel, and so misses this change.
    machine.folder.replace("kernels/saxpy.ptx", "%f4, %f2, %f1, %f3", "%f4, %f3, %f1, %f2");
    let traced = machine.klab(line).exits(0).json();
    assert!(traced["differs"] == true && traced["got"] != traced["writer"]["value"], "{traced}");
    assert!(traced["diagnostics"][0]["message"].as_str().unwrap().contains("on the GPU"), "{traced}");
}
